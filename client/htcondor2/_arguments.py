"""The binding's ways to name jobs, attributes and limits, as `Pool` takes them."""

import re
from collections.abc import Iterable
from typing import TypeAlias

from ...classad import ClassAdSyntaxError, Expr
from ...classad.vocabulary import JobId
from ._enums import TransactionFlag
from ._errors import unsupported
from .classad import ExprTree

JobSpec: TypeAlias = list[str] | str | ExprTree | int
Selection: TypeAlias = tuple[list[JobId | int] | None, Expr | None]

_JOB = re.compile(r"([0-9]{1,18})(?:\.([0-9]{1,18}))?")


def expression(text: object) -> Expr:
    try:
        return Expr.parse(str(text))
    except ClassAdSyntaxError as error:
        raise ValueError(f"{str(text)[:200]!r} is not a ClassAd expression: {error}") from None


def constraint_of(constraint: str | ExprTree | bool | None) -> Expr | None:
    return None if constraint is None or not str(constraint).strip() else expression(constraint)


def attributes_of(projection: Iterable[str] | None) -> list[str] | None:
    """An empty projection asks for everything."""
    if isinstance(projection, str):
        raise TypeError(f"projection is a list of names: write [{projection!r}]")
    return list(projection or ()) or None


def limit_of(limit: int) -> int | None:
    return None if limit < 0 else limit


def check_flags(flags: int, method: str) -> None:
    """NonDurable only allows a change to be lost, so storing it as usual complies."""
    if others := int(flags) & ~int(TransactionFlag.NonDurable):
        raise unsupported(f"{method}(flags={TransactionFlag(others).name or others})")


def selection_of(job_spec: JobSpec) -> Selection:
    if isinstance(job_spec, list):
        return [_job_or_cluster(word) for word in job_spec], None
    if isinstance(job_spec, int) and not isinstance(job_spec, bool):
        return [job_spec], None
    if isinstance(job_spec, str) and _JOB.fullmatch(job_spec):
        return [_job_or_cluster(job_spec)], None
    if isinstance(job_spec, str | ExprTree):
        return None, expression(job_spec)
    raise TypeError(f"jobs are named by an int, a str, a list of str or an ExprTree, not by {job_spec!r}")


def _job_or_cluster(word: str) -> JobId | int:
    if not isinstance(word, str):
        raise TypeError(f"a list of jobs holds strings, such as '12' or '12.3', not {word!r}")
    if not (match := _JOB.fullmatch(word)):
        raise ValueError(f"{word!r} is not a cluster ('12') or a job ('12.3')")
    return int(match[1]) if match[2] is None else JobId(int(match[1]), int(match[2]))
