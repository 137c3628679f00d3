"""Finds the `$(NAME)` references and `$FUNCTION(...)` calls in a value."""

import re
from functools import lru_cache
from typing import NamedTuple, TypeAlias

MAX_DEPTH = 100

NAME = re.compile(r"[\w./]+")
_OPENING = re.compile(
    r"\$\$|\$(ENV|INT|REAL|STRING|EVAL|SUBSTR|CHOICE|RANDOM_CHOICE|RANDOM_INTEGER|BASENAME|DIRNAME"
    r"|F[fpduwnxbqa]*)?\("
)
_PARENTHESIS = re.compile(r"[()]")


# These fields are Templates. Were a whole annotation in quotes, `typing` would spend 1 ms on compiling it.
class Reference(NamedTuple):
    name: tuple["Part", ...]
    default: tuple["Part", ...] | None


class Call(NamedTuple):
    function: str
    arguments: tuple["Part", ...]


Part: TypeAlias = str | Reference | Call
Template: TypeAlias = tuple[Part, ...]


def literal(text: str) -> str:
    """The value that expands to exactly `text`."""
    return text.replace("$", "$(DOLLAR)")


@lru_cache(maxsize=4096)
def parse_template(text: str) -> Template:
    """Anything that is not a whole reference or call stays as text, as do `$$(X)`, `$X` and `${X}`."""
    return _parse(text, 0, len(text), _closing_positions(text), 0)


def unparse(template: Template) -> str:
    pieces = []
    for part in template:
        if isinstance(part, str):
            pieces.append(part)
        elif isinstance(part, Call):
            pieces.append(f"${part.function}({unparse(part.arguments)})")
        else:
            default = "" if part.default is None else ":" + unparse(part.default)
            pieces.append(f"$({unparse(part.name)}{default})")
    return "".join(pieces)


def substitute(template: Template, keys: set[str], value: str) -> Template:
    """Replaces the references to any of the lower-case `keys`, and leaves the rest for later."""
    parts: list[Part] = []
    for part in template:
        if isinstance(part, str):
            parts.append(part)
        elif isinstance(part, Call):
            parts.append(Call(part.function, substitute(part.arguments, keys, value)))
        else:
            default = part.default and substitute(part.default, keys, value)
            if plain_key(part) not in keys:
                parts.append(Reference(substitute(part.name, keys, value), default))
            else:
                parts.extend((value,) if value else default or ())
    return tuple(parts)


def plain_key(reference: Reference) -> str | None:
    """The name in lower case, unless other macros have to be expanded to learn it."""
    first = reference.name[0]
    return first.lower() if isinstance(first, str) and len(reference.name) == 1 else None


def _closing_positions(text: str) -> dict[int, int]:
    closing: dict[int, int] = {}
    unclosed: list[int] = []
    for match in _PARENTHESIS.finditer(text):
        if match.group() == "(":
            unclosed.append(match.start())
        elif unclosed:
            closing[unclosed.pop()] = match.start()
    return closing


def _parse(text: str, start: int, end: int, closing: dict[int, int], depth: int) -> Template:
    if depth > MAX_DEPTH:
        raise ValueError(f"macros are nested more than {MAX_DEPTH} deep. Simplify the value.")
    parts: list[Part] = []
    position = start
    while match := _OPENING.search(text, position, end):
        position = match.end()
        close = closing.get(position - 1)
        if close is None:
            continue
        part: Part
        if match[1]:
            part = Call(match[1], _parse(text, position, close, closing, depth + 1))
        else:
            name_end = _end_of_name(text, position, close, closing)
            if name_end == position or text[name_end] not in ":)":
                continue
            default = _parse(text, name_end + 1, close, closing, depth + 1) if name_end < close else None
            part = Reference(_parse(text, position, name_end, closing, depth + 1), default)
        if match.start() > start:
            parts.append(text[start : match.start()])
        parts.append(part)
        start = position = close + 1
    if start < end:
        parts.append(text[start:end])
    return tuple(parts)


def _end_of_name(text: str, position: int, end: int, closing: dict[int, int]) -> int:
    while True:
        if match := NAME.match(text, position, end):
            position = match.end()
        elif (match := _OPENING.match(text, position, end)) and match.end() - 1 in closing:
            position = closing[match.end() - 1] + 1
        else:
            return position
