"""Keeps a literal item's characters from being taken for the syntax of the command that it lands in.

Macros are text, so `O'Brien` would close the quotes of `arguments = "'$(name)'"`. While a value is expanded,
an item's quotes and dollar signs are therefore replaced by marks, which no syntax acts on. Once the value is
whole, one of the `finish_` functions writes them in the form that its command needs.
"""

import re
from collections.abc import Callable
from typing import TypeAlias

from ..job_text import quote_words, unquote_words
from .commands import BY_SPELLING

Finisher: TypeAlias = Callable[[str], str]

# Lone surrogates, which valid text never holds.
_DOUBLE_QUOTE, _DOLLAR, _SINGLE_QUOTE = "\ud822", "\ud824", "\ud827"
_MATCH_REFERENCE = re.compile(rf"(?:{_DOLLAR}[${_DOLLAR}]|\${_DOLLAR})(?=\()")
_STRING = re.compile(r'"(?:\\"(?!$)|[^"])*+"')

needs_marks = re.compile("[\"$']").search


def mark(text: str) -> str:
    return text.replace('"', _DOUBLE_QUOTE).replace("$", _DOLLAR).replace("'", _SINGLE_QUOTE)


def unmark(text: str) -> str:
    return text.replace(_DOUBLE_QUOTE, '"').replace(_DOLLAR, "$").replace(_SINGLE_QUOTE, "'")


def finish_text(text: str) -> str:
    """For a string attribute, in which the schedd would fill in `$$(Name)` from the matched machine."""
    return unmark(_MATCH_REFERENCE.sub("$$(DOLLARDOLLAR)", text))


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
    escaped = _STRING.sub(lambda string: string[0].replace(_DOUBLE_QUOTE, '\\"'), text)
    return finish_text(escaped) if _STRING.fullmatch(unmark(escaped)) else unmark(escaped)


def finisher_for(key: str) -> Finisher:
    """`key` is a command, in lower case and in any of its spellings."""
    command = BY_SPELLING.get(key)
    name = command.name if command else key
    if name in ("arguments", "environment"):
        return finish_words
    if name == "log":  # The schedd never fills in its name.
        return unmark
    if name.startswith("my.") or name in ("requirements", "require_gpus"):
        return finish_expression
    return finish_expression if command and command.reader == "expression" else finish_text
