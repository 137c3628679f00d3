"""Readers for the values of submit commands. Each raises ValueError with a cause and a remedy."""

import math
import re
from collections.abc import Callable
from typing import TypeAlias

from ...classad import ClassAdSyntaxError, Expr, lazy_re
from ...classad.matching import references
from ..durations import FORMS, read_duration
from ..errors import closest, shown
from ..signals import NAMES, NO_SIGNAL

AttributeValue: TypeAlias = bool | int | float | str | Expr
Attributes: TypeAlias = dict[str, AttributeValue]

KIB, MIB = 1 << 10, 1 << 20
NOTIFICATIONS = ("NEVER", "ALWAYS", "COMPLETE", "ERROR", "START")

_INTEGER = lazy_re.compile(r"[-+]?[0-9]{1,18}")
_PLAIN_STRING = lazy_re.compile(r'"[^"\\]*"')
_SIZE = lazy_re.compile(
    r"\+?(?=\.?[0-9])([0-9]{0,30})(?:\.([0-9]{0,30}))?\s*(?:([KMGTP])(?:i?B|i)?|(B))?", re.I
)


def expression(text: str) -> AttributeValue:
    # Plain numbers and strings often differ in every job, and need no parser.
    if _INTEGER.fullmatch(text):
        return int(text)
    if _PLAIN_STRING.fullmatch(text):
        return text[1:-1]
    return parse(text)


def parse(text: str, remedy: str = "Correct it; text goes in double quotes.") -> Expr:
    try:
        return Expr.parse(text, old_syntax=True)
    except ClassAdSyntaxError as error:
        raise ValueError(f"is not a valid expression ({error}). {remedy}") from None


def _constant(text: str) -> object:
    try:
        return Expr.parse(text, old_syntax=True).evaluate()
    except ClassAdSyntaxError:
        return None


def boolean(text: str) -> bool:
    value = _constant(text)
    if not isinstance(value, int):
        raise ValueError("is not a boolean. Write true or false.")
    return bool(value)


def integer(text: str) -> int:
    value = int(text) if _INTEGER.fullmatch(text) else _constant(text)
    if isinstance(value, float) and value.is_integer() and abs(value) < 2**63:
        return int(value)
    if not isinstance(value, int) or isinstance(value, bool):
        raise ValueError("is not a whole number. Write one in plain digits.")
    return value


def unquoted(text: str) -> str:
    return text[1:-1] if len(text) > 1 and text[0] == text[-1] == '"' else text


def choice(text: str, allowed: tuple[str, ...]) -> str:
    by_spelling = {word.upper(): word for word in allowed}
    if text.upper() not in by_spelling:
        match = closest(text, allowed, cutoff=0.7)
        remedy = f"Did you mean {match}?" if match else f"Use one of {', '.join(allowed)}."
        raise ValueError(f"is not a known value. {remedy}")
    return by_spelling[text.upper()]


def _plain_size(text: str, unit: int) -> int | None:
    """A number with an optional unit, in multiples of `unit` bytes and rounded up."""
    match = _SIZE.fullmatch(text)
    if match is None:
        return None
    whole, fraction, prefix, in_bytes = match.groups("")
    scale = 1 if in_bytes else KIB << 10 * "KMGTP".index(prefix.upper()) if prefix else unit
    result: int = -(-int(whole + fraction) * scale // (10 ** len(fraction) * unit))
    if result >= 2**63:
        raise ValueError("is larger than any machine. Check the number and its unit.")
    return result


def size(text: str, unit: int) -> AttributeValue:
    plain = _plain_size(text, unit)
    if plain is not None:
        return plain
    if re.fullmatch(r"[0-9][0-9.]*(,[0-9.]+)+\s*[A-Za-z]*", text):
        raise ValueError(
            "has a comma, which HTCondor reads as a list of sizes to try in turn. "
            "Write a decimal point and no thousands separator, as in 1.5GB or 1500MB."
        )
    return amount(text, "Write a number with K, M, G or T, as in 2GB, or an expression.")


def is_size_list(text: str) -> bool:
    """Whether the commas plainly separate sizes, as in `1GB, 4GB`, and are not part of one number."""
    entries = text.split(",")
    return (
        len(entries) > 1
        and all(_SIZE.fullmatch(entry.strip()) for entry in entries)
        and (entries[0].strip()[-1].isalpha() or (entries[1][0] == " " and not text[-1].isalpha()))
    )


def amount(text: str, remedy: str = "Write a number, or an expression.") -> AttributeValue:
    """A number that is not negative, or an expression that may give one later."""
    if _INTEGER.fullmatch(text) and text[0] != "-":
        return int(text)
    try:
        parsed = Expr.parse(text, old_syntax=True)
    except ClassAdSyntaxError:
        raise ValueError(f"is not an amount. {remedy}") from None
    value = parsed.evaluate()
    is_amount = isinstance(value, int | float) and not isinstance(value, bool) and value >= 0
    if not is_amount and not references(parsed):
        raise ValueError(f"is not an amount of zero or more. {remedy}")
    return parsed


def whole_seconds(text: str) -> int | None:
    """A time with units or colons, rounded up. None for a plain number or an expression."""
    seconds = None if _INTEGER.fullmatch(text) else read_duration(text)
    return None if seconds is None else math.ceil(seconds)


def duration(text: str) -> AttributeValue:
    if (seconds := whole_seconds(text)) is not None:
        return seconds
    try:
        return expression(text)
    except ValueError:
        return parse(text, f"{FORMS} Inside an expression, write seconds.")


def cuda_version(text: str) -> int:
    """As CUDA numbers them: 12.1 is 12010."""
    if not (match := re.fullmatch(r"([0-9]{1,5})(?:\.([0-9]{1,2}))?", text)):
        raise ValueError("is not a CUDA version. Write one such as 12.1.")
    return int(match[1]) if int(match[1]) >= 1000 else int(match[1]) * 1000 + int(match[2] or 0) * 10


def signal(text: str) -> str:
    if text.upper() == NO_SIGNAL:
        return NO_SIGNAL
    if _INTEGER.fullmatch(text) and 1 <= int(text) <= len(NAMES):
        return NAMES[int(text) - 1]
    name = "SIG" + text.upper().removeprefix("SIG")
    if name not in NAMES:
        raise ValueError("is not a signal. Give a name such as SIGTERM, or its number.")
    return name


def limits(text: str) -> str:
    entries = sorted(entry for entry in re.split(r"[,\s]+", text.lower()) if entry)
    for entry in entries:
        if not re.fullmatch(r"[a-z_][\w.]*(:([0-9]{1,9}\.?[0-9]{0,9}|\.[0-9]{1,9}))?", entry):
            raise ValueError(f"has the entry {shown(entry)}. Write each as NAME or NAME:COUNT.")
    return ",".join(entries)


READERS: dict[str, Callable[[str], AttributeValue]] = {
    "boolean": boolean,
    "duration": duration,
    "expression": expression,
    "integer": integer,
    "kib": lambda text: size(text, KIB),
    "limits": limits,
    "cuda": cuda_version,
    "mib": lambda text: size(text, MIB),
    "name": unquoted,
    "notification": lambda text: NOTIFICATIONS.index(choice(text, NOTIFICATIONS)),
    "signal": signal,
    "text": str,
}
