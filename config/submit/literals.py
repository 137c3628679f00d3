"""Keeps a literal item's characters from being taken for the syntax of the command that it lands in.

Macros are text, so `O'Brien` would close the quotes of `arguments = "'$(name)'"`. While a value is expanded,
an item's quotes and the like are therefore replaced by marks, which no syntax acts on. Once the value is
whole, one of the `finish_` functions writes them in the form that its command needs.
"""

import re
from collections.abc import Callable
from typing import TypeAlias

from ..host import IS_WINDOWS
from ..job_text import quote_words, unquote_words
from .commands import BY_SPELLING

Finisher: TypeAlias = Callable[[str], str]

# The marks are lone surrogates, which valid text never holds.
_MARKS = {character: chr(0xD800 + ord(character)) for character in "\"'$`\\"}
_DOUBLE_QUOTE, _SINGLE_QUOTE, _DOLLAR = _MARKS['"'], _MARKS["'"], _MARKS["$"]

# Few submits need these patterns, so they are compiled at their first use.
_MATCH_REFERENCE = rf"(?:{_DOLLAR}[${_DOLLAR}]|\${_DOLLAR})(?=\()"
_STRING = r'"(?>\\"(?!$)|[^"])*+"'
_SHELL_QUOTING = r"""(?s)\\.|'[^']*+'|"(?>\\.|[^"\\])*+\""""
_SPECIAL_IN_DOUBLE_QUOTES = "[" + "".join(_MARKS[character] for character in '"$`\\') + "]"

needs_marks = re.compile(f"[{re.escape(''.join(_MARKS))}]").search


def mark(text: str) -> str:
    for character, marked in _MARKS.items():
        text = text.replace(character, marked)
    return text


def unmark(text: str) -> str:
    for character, marked in _MARKS.items():
        text = text.replace(marked, character)
    return text


def finish_text(text: str) -> str:
    """For a string attribute, in which the schedd would fill in `$$(Name)` from the matched machine."""
    return unmark(re.sub(_MATCH_REFERENCE, "$$(DOLLARDOLLAR)", text))


def finish_words(text: str) -> str:
    """For `arguments` and `environment`. Only the new syntax has quotes for an item to disturb."""
    if not text.startswith('"'):
        return finish_text(text)
    try:
        return quote_words(map(finish_text, unquote_words(text)))
    except ValueError:
        return finish_text(text)


def finish_expression(text: str) -> str:
    """An item's quotes are part of the string that it stands in. Outside one, it is an expression itself."""
    escaped = re.sub(_STRING, lambda string: string[0].replace(_DOUBLE_QUOTE, '\\"'), text)
    return finish_text(escaped) if re.fullmatch(_STRING, unmark(escaped)) else unmark(escaped)


def finish_shell(text: str) -> str:
    """For /bin/sh. An item stays text inside either kind of quotes. Outside them, it is a command itself."""

    def escape(quoted: re.Match[str]) -> str:
        if quoted[0].startswith('"'):
            return re.sub(_SPECIAL_IN_DOUBLE_QUOTES, r"\\\g<0>", quoted[0])
        return quoted[0].replace(_SINGLE_QUOTE, r"'\''") if quoted[0].startswith("'") else quoted[0]

    return finish_text(re.sub(_SHELL_QUOTING, escape, text))


def finisher_for(key: str) -> Finisher:
    """`key` is a command, in lower case and in any of its spellings."""
    command = BY_SPELLING.get(key)
    name = command.name if command else key
    if name in ("arguments", "environment"):
        return finish_words
    if name == "shell" and not IS_WINDOWS:
        return finish_shell
    if name == "log":  # The schedd never fills in its name.
        return unmark
    if name.startswith("my.") or name in ("requirements", "require_gpus"):
        return finish_expression
    return finish_expression if command and command.reader in ("expression", "duration") else finish_text
