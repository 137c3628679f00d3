"""What a page's address asks for."""

import time
from collections.abc import Collection, Mapping, Sequence
from typing import TypeVar

from ...classad.vocabulary import JobId
from .._jobs.selection import one_job
from .jobs import PAGE_SIZE, Json

T = TypeVar("T")
Query = Mapping[str, str]


class BadRequest(Exception):
    pass


def paging(count: int, query: Query) -> tuple[int, Json]:
    """The position of the page's first row, and what the pager shows."""
    pages = max(1, -(-count // PAGE_SIZE))
    page = max(1, min(_number(query, "page", 1), pages))
    return (page - 1) * PAGE_SIZE, {"paging": {"page": page, "pages": pages}}


def page_of(rows: Sequence[T], query: Query) -> tuple[Sequence[T], Json]:
    first, pager = paging(len(rows), query)
    return rows[first : first + PAGE_SIZE], pager


def since(query: Query) -> float:
    return time.time() - 3600 * _number(query, "hours", 1)


def state_among(states: Collection[str], query: Query) -> str:
    if (state := query.get("state", "")) and state not in states:
        raise BadRequest(f"state is one of: {', '.join(states)}.")
    return state


def job_in(word: str) -> JobId:
    try:
        return one_job(word if "." in word else f"{word}.0")
    except ValueError:
        raise BadRequest(f"{word[:40]!r} is not a job. Write its number, such as 12.3.") from None


def _number(query: Query, name: str, default: int) -> int:
    word = query.get(name, str(default))
    if not (word.isascii() and word.isdigit() and len(word) < 10):
        raise BadRequest(f"{name} takes a whole number, not {word[:40]!r}.")
    return int(word)
