"""What a knob is: a name, a default, and a reader that turns its text into a typed value."""

from __future__ import annotations

import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeGuard, TypeVar

from ..classad import ClassAd, ClassAdSyntaxError, Expr
from .home import as_path

if TYPE_CHECKING:
    from pathlib import Path

T = TypeVar("T")

TABLE: dict[str, Knob[object]] = {}


class Knob(Generic[T]):
    """`read` gets the expanded text, and raises ValueError with what it expected.

    A name with `<N>` stands for a family, such as `SLOT_TYPE_1`; `numbered` gives one member.
    In one with `<NAME>` any word may stand there, and `named` gives the member.
    """

    def __init__(self, name: str, read: Callable[[str], T], default: str, help: str, unit: str = "") -> None:
        self.name, self.read, self.default, self.help, self.unit = name, read, default, help, unit

    def numbered(self, number: int) -> Knob[T]:
        name, default = (part.replace("<N>", str(number)) for part in (self.name, self.default))
        return Knob(name, self.read, default, self.help, self.unit)

    def named(self, word: str) -> Knob[T]:
        return Knob(self.name.replace("<NAME>", word), self.read, self.default, self.help, self.unit)

    def word_in(self, name: str) -> str | None:
        """What stands for `<NAME>` in a member's name."""
        before, _, after = map(re.escape, self.name.partition("<NAME>"))
        match = re.fullmatch(rf"{before}([A-Za-z_][\w.]*){after}", name, re.I | re.A)
        return match[1] if match else None


def declare(name: str, read: Callable[[str], T], default: str, help: str, unit: str = "") -> Knob[T]:
    TABLE[name.upper()] = Knob(name, read, default, help, unit)
    return Knob(name, read, default, help, unit)


def text(value: str) -> str:
    return value


def path(value: str) -> Path:
    if not (result := as_path(value)).is_absolute():
        raise ValueError("an absolute path")
    return result


def names(value: str) -> list[str]:
    return [name for name in re.split(r"[,\s]+", value) if name]


def folders(value: str) -> list[str]:
    listed = names(value.strip('"'))  # HTCondor's MOUNT_UNDER_SCRATCH may be in quotes.
    if not all(name.startswith("/") and name.strip("/.") for name in listed):
        raise ValueError("a list of absolute paths, other than / itself")
    return listed


def users(value: str) -> list[str]:
    """With their domains in small letters."""
    listed = names(value)
    if not all(name == "*" or re.fullmatch(r"[^*]+@[\w.-]+", name) for name in listed):
        raise ValueError("a list of users, each as NAME@DOMAIN, or * for everyone")
    return [name + at + domain.lower() for name, at, domain in (each.rpartition("@") for each in listed)]


def expression(value: str) -> Expr:
    try:
        return Expr.parse(value)
    except ClassAdSyntaxError as error:
        raise ValueError(f"a ClassAd expression ({error})") from None


def message(value: str) -> Expr:
    try:
        return Expr.parse(value)
    except ClassAdSyntaxError as error:
        raise ValueError(f"text in double quotes, or an expression that gives text ({error})") from None


def _constant(value: str) -> object:
    try:
        return Expr.parse(value).evaluate()
    except ClassAdSyntaxError:
        return None


def boolean(value: str) -> bool:
    result = {"yes": True, "no": False}.get(value.lower(), _constant(value))
    if not isinstance(result, int):
        raise ValueError("true or false")
    return bool(result)


def _is_between(value: object, minimum: float, maximum: float) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and minimum <= value <= maximum


def integer(minimum: int, maximum: int = 2**62) -> Callable[[str], int]:
    def read(value: str) -> int:
        result = int(value) if value.isascii() and value.isdigit() and len(value) < 20 else _constant(value)
        if not _is_between(result, minimum, maximum):
            upper = f"to {maximum}" if maximum < 2**62 else "upwards"
            raise ValueError(f"a whole number from {minimum} {upper}")
        return int(result)

    return read


def real(minimum: float, maximum: float = 1e18) -> Callable[[str], float]:
    def read(value: str) -> float:
        result = _constant(value)
        if not _is_between(result, minimum, maximum):
            upper = f"to {maximum:g}" if maximum < 1e18 else "upwards"
            raise ValueError(f"a number from {minimum:g} {upper}")
        return float(result)

    return read


def record(value: str) -> ClassAd:
    result = _constant(value if value.startswith("[") else f"[{value}]")
    if not isinstance(result, ClassAd):
        raise ValueError("attributes, as in [Capability = 8.0; GlobalMemoryMb = 40000]")
    return result


def inventory(value: str) -> int | list[str]:
    if not re.fullmatch(r"[\w:./, \t-]*", value, re.A) or len(set(ids := names(value))) < len(ids):
        raise ValueError("a number, or a list of different ids")
    return integer(0, 10**9)(value) if re.fullmatch(r"[-\d.]+", value) else ids


def number_range(minimum: int, maximum: int) -> Callable[[str], range]:
    def read(value: str) -> range:
        written = re.fullmatch(r"([0-9]{1,18}) *- *([0-9]{1,18})", value)
        if not written or not minimum <= int(written[1]) < int(written[2]) <= maximum:
            raise ValueError(f"two rising numbers from {minimum} to {maximum}, joined by a hyphen")
        return range(int(written[1]), int(written[2]) + 1)

    return read


def choice(*words: str) -> Callable[[str], str]:
    def read(value: str) -> str:
        if value.lower() not in words:
            raise ValueError(f"{', '.join(words[:-1])} or {words[-1]}")
        return value.lower()

    return read


def optional(read: Callable[[str], T]) -> Callable[[str], T | None]:
    return lambda value: read(value) if value else None


optional_path = optional(path)


def size(minimum: int) -> Callable[[str], int]:
    def read(value: str) -> int:
        if written := re.fullmatch(r"([0-9]{1,9}) *([KMG])i?B?", value, re.IGNORECASE):
            value = str(int(written[1]) * 1024 ** ("KMG".index(written[2].upper()) + 1))
        return integer(minimum)(value)

    return read
