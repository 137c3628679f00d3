"""Values and ads as text."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from .ad import ClassAd, to_stored, to_tree
from .expr import Expr
from .names import Key
from .sharing import derived, layers
from .unparse import NEW, OLD, format_name, quote
from .values import SCALARS

__all__ = ["format_json", "format_long", "format_new", "format_sibling", "format_value", "quote"]

_LONGEST_KEPT = 200

_name = lru_cache(maxsize=1024)(format_name)


def format_value(value: Any, old_syntax: bool = False) -> str:
    """Source text, on one line, for anything that an ad can hold."""
    if type(value) not in SCALARS and not isinstance(value, Expr):
        value = to_stored(value)
    if type(value) is str:
        return OLD.last_string(value) if old_syntax else quote(value)
    if type(value) in SCALARS:
        return NEW.scalar(value)
    if isinstance(value, Expr):
        text = str(value)
        if not old_syntax or "\\" not in text:  # The two syntaxes differ only in their escapes.
            return text
    return (OLD if old_syntax else NEW).text(to_tree(value))


def format_long(ad: ClassAd, sort: bool = True) -> str:
    """One `Name = value` line for each attribute, as `-long` prints."""
    lines = _long_lines(ad._flattened())
    return "".join([lines[key] for key in sorted(lines)] if sort else lines.values())


def format_sibling(ad: ClassAd) -> str:
    """As `format_long` unsorted, for one of many that have the same parent."""
    root, own = layers(ad)
    lines = derived(root, _all_long_lines).copy()
    for key, value in own.items():
        is_short = type(value) is int or (type(value) is str and len(value) < _LONGEST_KEPT)
        lines[key] = (_usual_long_line if is_short else _long_line)(key.spelling, value)
    return "".join(lines.values())


def _all_long_lines(ad: ClassAd) -> dict[Key, str]:
    return _long_lines(ad._values)


def _long_lines(attributes: Mapping[Key, Any]) -> dict[Key, str]:
    return {key: _long_line(key.spelling, value) for key, value in attributes.items()}


def _long_line(name: str, value: Any) -> str:
    return f"{_name(name)} = {value if type(value) is int else format_value(value, True)}\n"


_usual_long_line = lru_cache(maxsize=512)(_long_line)  # Siblings' own attributes are mostly alike too.


def format_new(ad: ClassAd) -> str:
    """A bracketed ad with one attribute a line. Every value reads back exactly."""
    pairs = sorted(ad._flattened().items())
    lines = ";\n".join(f"  {format_name(key.spelling)} = {format_value(value)}" for key, value in pairs)
    return f"[\n{lines}\n]\n" if lines else "[  ]\n"


def format_json(ads: Iterable[ClassAd]) -> str:
    """An array of objects, as `-json` prints."""
    from .json_form import write_json

    return write_json(ads)
