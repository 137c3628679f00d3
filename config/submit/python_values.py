"""Commands and items that are given as Python values: lists, mappings and iterators."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Generic, TypeVar

from .. import knobs
from ..errors import SubmitError, shown
from ..job_text import quote_words
from .budget import MAX_LENGTH
from .commands import BY_SPELLING
from .items import Items, variable_key
from .variables import ListValue

T = TypeVar("T")

_FILE_LISTS = ("transfer_input_files", "transfer_output_files", "transfer_checkpoint_files")


def as_list(key: str, value: object) -> ListValue | None:
    """The elements of a list or a mapping, and how the command `key` joins them."""
    if not isinstance(value, list | tuple | Mapping):
        return None
    command = BY_SPELLING.get(key.lower())
    name = command.name if command else ""
    if not isinstance(value, Mapping):
        if name in ("arguments", "environment"):
            return ListValue(list(map(str, value)), quote_words)
        return ListValue(list(map(str, value)), _join_files if name in _FILE_LISTS else ", ".join)
    elements = [_plain_text(each) for pair in value.items() for each in pair]
    if name == "environment":
        return ListValue(elements, _join_variables)
    return ListValue(elements, _join_remaps) if name == "transfer_output_remaps" else None


def is_other_collection(value: object) -> bool:
    """Whether it is a set, a generator, an array or the like, whose `str` is no use as a command's value."""
    return isinstance(value, Iterable) and not isinstance(value, str | list | tuple | Mapping)


def as_text(key: str, value: object) -> str:
    """A value as a submit file would have it. Raises ValueError."""
    if isinstance(value, str | int):
        return str(value)
    listed = as_list(key, value)
    return listed.join(listed.elements) if listed else _plain_text(value)


def _plain_text(value: object) -> str:
    return "" if value is None else str(value)


def _pairs(elements: list[str]) -> Iterator[tuple[str, str]]:
    return zip(elements[::2], elements[1::2], strict=True)


def _join_files(names: list[str]) -> str:
    for name in names:
        if "," in name or "\n" in name or name != name.strip():
            raise ValueError(
                f"{shown(name)} cannot be in a list of files, as it has a comma, a line break or a blank at "
                "either end. Give each file an element of its own, or give the whole list as one string."
            )
    return ", ".join(filter(None, names))


def _join_variables(elements: list[str]) -> str:
    for name in elements[::2]:
        if not name or "=" in name:
            raise ValueError(f"{shown(name)} cannot name an environment variable. Give a name without '='.")
    return quote_words(f"{name}={value}" for name, value in _pairs(elements))


def _join_remaps(elements: list[str]) -> str:
    escaped = [re.sub("[;=]", r"\\\g<0>", element) for element in elements]
    return '"' + " ; ".join(f"{name} = {target}" for name, target in _pairs(escaped)) + '"'


class Supply(Generic[T]):
    """What an iterable gives, read no further than a submission could use, as it may be endless.

    It is read at once up to the usual limit on jobs, and beyond that only for a pool that allows more.
    """

    def __init__(self, source: Iterable[T], what: str, place: str, jobs_each: int = 1) -> None:
        self._source, self._what, self._place = iter(source), what, place
        self._jobs_each = max(1, jobs_each)
        self._taken: list[T] = []
        self._is_broken = False
        self._read(int(knobs.MAX_JOBS_PER_SUBMISSION.default))

    def all(self, max_jobs: int) -> list[T]:
        self._read(max_jobs)
        if len(self._taken) * self._jobs_each > max_jobs:
            raise SubmitError(
                self._place,
                f"the {self._what} make over {max_jobs:,} jobs, which is the limit for one submission. "
                "Check that they end; then submit them in parts, or raise MAX_JOBS_PER_SUBMISSION.",
            )
        return self._taken

    def _read(self, max_jobs: int) -> None:
        # A generator that has raised an exception seems to have ended, and its rest would be lost unseen.
        if self._is_broken:
            raise SubmitError(self._place, f"reading the {self._what} failed before. Describe the jobs anew.")
        self._is_broken = True
        self._taken += islice(self._source, max(0, max_jobs // self._jobs_each + 1 - len(self._taken)))
        self._is_broken = False


class PythonItems:
    """`count` jobs for each item. A mapping names its variables, and anything else is `$(Item)`."""

    def __init__(self, items: Iterable[object], count: int, place: str) -> None:
        self._count, self._place = count, place
        self._rows = Supply(self._as_rows(items), "items", place, count)

    def read(self, max_jobs: int) -> Items:
        rows = self._rows.all(max_jobs)
        variables = list({key: None for row in rows for key in row})
        fields = ((index, [row.get(key, "") for key in variables]) for index, row in enumerate(rows))
        return Items(self._place, self._count, variables, len(rows), fields, is_literal=True)

    def _as_rows(self, items: Iterable[object]) -> Iterator[dict[str, str]]:
        length = 0
        for index, item in enumerate(items):
            row = {}
            for key, value in item.items() if isinstance(item, dict | Mapping) else (("item", item),):
                try:
                    text = row[variable_key(str(key))] = as_text(str(key), value)
                except ValueError as error:
                    raise SubmitError(f"items[{index}][{key!r}]", str(error)) from None
                length += len(text)
            if length > MAX_LENGTH:
                raise SubmitError(
                    self._place,
                    f"the items add up to over {MAX_LENGTH >> 30} GiB, the limit for one submission. "
                    "Check that they end, and pass large data in input files.",
                )
            yield row
