"""Text to tokens."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from typing import Any

from .values import ERROR, UNDEFINED, from_bytes, syntax_error

# Kind, value and offset. An operator or a bracket is its own kind.
Token = tuple[str, Any, int]

NAME, NUMBER, STRING, CONSTANT, END = "name", "number", "string", "constant", "end"

_KEYWORDS: dict[str, tuple[str, Any]] = {
    "true": (CONSTANT, True),
    "false": (CONSTANT, False),
    "undefined": (CONSTANT, UNDEFINED),
    "error": (CONSTANT, ERROR),
    "is": ("=?=", None),
    "isnt": ("=!=", None),
}
_ESCAPES = {"a": "\a", "b": "\b", "f": "\f", "n": "\n", "r": "\r", "t": "\t", "v": "\v"}
_LONGEST_INTEGER = 19


@cache
def _token_pattern(old_syntax: bool) -> re.Pattern[str]:
    # In old syntax a backslash escapes only a quote, and not even that at the end of the text.
    escape = r'\\"(?!\s*+\Z)|\\' if old_syntax else r"\\."
    return re.compile(
        rf"""(?>\s++|//[^\n]*+|/\*.*?\*/)*+
        (?:(?P<word>[A-Za-z_]\w*+)
          |(?P<number>(?:\d++(?:\.\d++)?|\.\d++)(?:[eE][-+]?\d++)?)(?P<suffix>[\w.]*+)
          |(?P<operator>=\?=|=!=|>>>|<<|>>|[<>=!]=|&&|\|\||\?:|/(?!\*)|[-+*%<>=!~&|^?:;,.(){{}}\[\]])
          |"(?P<string>(?>[^"\\]++|{escape})*+)"
          |'(?P<quoted>(?>[^'\\]++|\\.)*+)'
          |(?P<stray>.|\Z))""",
        re.VERBOSE | re.DOTALL | re.ASCII,
    )


def tokenize(text: str, old_syntax: bool = False) -> Iterator[Token]:
    """Yield tokens on demand, so that a parser which gives up early has not paid for the rest."""
    # The syntaxes differ only in backslashes, so most commands compile just one of the two patterns.
    for match in _token_pattern(old_syntax and "\\" in text).finditer(text):
        group = match.lastgroup or "stray"
        source, offset = match[group], match.start(group)
        if group == "operator":
            yield source, None, offset
        elif group == "word":
            keyword = _KEYWORDS.get(source.lower())
            yield (NAME, source, offset) if keyword is None else (*keyword, offset)
        elif group == "suffix":
            offset = match.start("number")
            yield NUMBER, _number(match["number"], source, text, offset), offset
        elif group == "string":
            value = source.replace('\\"', '"') if old_syntax else _unescape(source, text, offset)
            yield STRING, value, offset - 1
        elif group == "quoted":
            yield NAME, _unescape(source, text, offset), offset - 1
        elif source:
            raise syntax_error(_describe_stray(source), text, offset)
        else:
            yield END, None, offset
            return


def _number(digits: str, suffix: str, text: str, offset: int) -> int | float:
    if suffix:
        reason = f"{(digits + suffix)[:40]!r} is not a number; write plain decimal digits, with no unit"
        raise syntax_error(reason, text, offset)
    if not digits.isdigit():
        return float(digits)
    if digits[0] == "0" and len(digits) > 1:
        raise syntax_error("an integer cannot start with 0", text, offset)
    if len(digits) > _LONGEST_INTEGER:
        raise syntax_error("this integer does not fit in 64 bits", text, offset)
    return int(digits)


def _unescape(source: str, text: str, offset: int) -> str:
    if "\\" not in source:
        return source

    def replace(match: re.Match[str]) -> str:
        octals, other = match.groups()
        if octals is None:
            return _ESCAPES.get(other, other)
        data = bytes(int(digits, 8) for digits in octals.split("\\")[1:])
        if 0 in data:
            raise syntax_error(r"a string cannot hold \0; write a backslash as \\", text, offset)
        return from_bytes(data)

    # Octal escapes are taken in runs, because several may make one UTF-8 character.
    return re.sub(r"(?s)((?>\\(?:[0-3][0-7]{0,2}|[4-7][0-7]?))++)|\\(.)", replace, source)


def _describe_stray(character: str) -> str:
    if character in "\"'":
        return f"this {character} is never closed"
    if character == "/":
        return "this comment is never closed"
    if character in "\u201c\u201d\u2018\u2019":
        return f'unexpected typographic quote {character}; use a plain "'
    return f"unexpected character {character!r}"
