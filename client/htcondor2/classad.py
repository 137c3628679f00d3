"""What scripts need of `classad2` to work with the ads that `htcondor2` gives and takes."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, MutableMapping
from enum import IntEnum
from typing import TYPE_CHECKING, Any

from ... import classad as core
from ...classad import printing, tree
from ...classad.ad import tree_to_stored
from ._errors import Partial, missing

__all__ = ["ClassAd", "ClassAdException", "ExprTree", "Value", "quote"]


class ClassAdException(Exception):
    """Text that is not an ad or an expression."""


class Value(IntEnum):
    """The two values that Python has no type for."""

    Error = 1
    Undefined = 2


class ExprTree(Partial):
    """An expression. It does not remember the ad that it came from: pass that to `eval` as `scope`."""

    def __init__(self, expr: str | ExprTree | None = None) -> None:
        try:
            self._expr = core.Expr.parse("undefined" if expr is None else str(expr))
        except core.ClassAdSyntaxError as error:
            raise ClassAdException(str(error)) from None

    @classmethod
    def _around(cls, expr: core.Expr) -> ExprTree:
        wrapper = cls()
        wrapper._expr = expr
        return wrapper

    def eval(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Any:
        my = None if scope is None else scope._ad
        return _shown(self._expr.evaluate(my, None if target is None else target._ad))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExprTree) and self._expr == other._expr

    def __repr__(self) -> str:
        return str(self._expr)


class ClassAd(Partial, MutableMapping[str, Any]):
    """Maps names, in any case, to Python values for literals and to ExprTrees for the rest."""

    def __init__(self, input: str | Mapping[str, Any] | None = None) -> None:
        try:
            self._ad: core.ClassAd = (
                core.ClassAd.parse(input) if isinstance(input, str) else core.ClassAd(_stored(input or {}))
            )
        except core.ClassAdSyntaxError as error:
            raise ClassAdException(str(error)) from None

    @classmethod
    def _around(cls, ad: core.ClassAd) -> ClassAd:
        wrapper = cls()
        wrapper._ad = ad
        return wrapper

    def eval(self, attr: str) -> Any:
        """The attribute's value. Raises KeyError if there is no such attribute."""
        if attr not in self._ad:
            raise KeyError(attr)
        return _shown(self._ad.evaluate(attr))

    def lookup(self, attr: str) -> ExprTree:
        """The attribute as an expression, even if it is a literal."""
        return ExprTree(printing.format_value(self._ad[attr]))

    def printOld(self) -> str:
        """One `Name = value` line for each attribute."""
        return printing.format_long(self._ad)

    def printJson(self) -> str:
        """A JSON object."""
        return printing.format_json([self._ad]).strip()[1:-1].strip()

    formatOld, formatJson = printOld, printJson

    def __getitem__(self, key: str) -> Any:
        return _shown(self._ad[key])

    def __setitem__(self, key: str, value: Any) -> None:
        self._ad[key] = _stored(value)

    def __delitem__(self, key: str) -> None:
        del self._ad[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._ad)

    def __len__(self) -> int:
        return len(self._ad)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ClassAd) and self._ad == other._ad

    def __repr__(self) -> str:
        return str(self._ad)

    def __str__(self) -> str:
        return printing.format_new(self._ad)


def quote(input: str) -> str:
    """The string as a literal, for use in an expression."""
    return printing.quote(input)


def _shown(stored: Any) -> Any:
    if stored is core.UNDEFINED or stored is core.ERROR:
        return Value.Undefined if stored is core.UNDEFINED else Value.Error
    if isinstance(stored, core.Expr):
        if isinstance(stored._tree, tree.List):
            return [_shown(tree_to_stored(item)) for item in stored._tree.children]
        return ExprTree._around(stored)
    if isinstance(stored, core.ClassAd):
        return ClassAd._around(stored)
    return [_shown(item) for item in stored] if isinstance(stored, list) else stored


def _stored(shown: Any) -> Any:
    if isinstance(shown, Value):
        return core.UNDEFINED if shown is Value.Undefined else core.ERROR
    if isinstance(shown, ExprTree):
        return shown._expr
    if isinstance(shown, Mapping):
        return {name: _stored(value) for name, value in shown.items()}
    return [_stored(item) for item in shown] if isinstance(shown, list | tuple) else shown


if not TYPE_CHECKING:

    def __getattr__(name):
        raise missing(f"classad2.{name}")
