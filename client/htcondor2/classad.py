"""HTCondor's `classad2`: ads and expressions, and reading them from text."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import IO, TYPE_CHECKING, Any, Self, TypeVar

from ... import classad as core
from ...classad import matching, printing, tree
from ...classad.ad import to_stored, tree_to_stored
from ...config.version import HTCONDOR_VERSION
from ._errors import Partial, missing, unsupported

__all__ = [
    "ClassAd",
    "ClassAdException",
    "ExprTree",
    "Parser",
    "ParserType",
    "Value",
    "parseAds",
    "parseNext",
    "parseOne",
    "quote",
    "unquote",
    "version",
]

_Ad = TypeVar("_Ad", bound="ClassAd")


class ClassAdException(Exception):
    """Text that is not an ad or an expression."""


class _Valueless(IntEnum):
    """The base of both bindings' `Value`."""


class Value(_Valueless):
    """The two values that Python has no type for."""

    Error = 1
    Undefined = 2


class ParserType(IntEnum):
    """The form that ads are written in."""

    Auto = -1
    Old = 0
    XML = 1
    JSON = 2
    New = 3
    FileAuto = 4


Parser = ParserType


class ExprTree(Partial):
    """An expression. It does not remember the ad that it came from: pass that to `eval` as `scope`."""

    _syntax_error: type[ClassAdException] = ClassAdException

    def __init__(self, expr: str | ExprTree | None = None) -> None:
        with _reading(self._syntax_error):
            self._expr = core.Expr.parse("undefined" if expr is None else str(expr))

    @classmethod
    def _around(cls, expr: core.Expr) -> Self:
        wrapper = cls()
        wrapper._expr = expr
        return wrapper

    def eval(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Any:
        my = ClassAd() if scope is None else _checked(scope, "scope")
        other = None if target is None else _checked(target, "target")._ad
        return my._shown(self._expr.evaluate(my._ad, other))

    def simplify(self, scope: ClassAd | None = None, target: ClassAd | None = None) -> Self:
        """Its value, as a literal."""
        return type(self)(_literal(self.eval(scope, target)))

    def __eq__(self, other: object) -> bool:
        return isinstance(other, ExprTree) and self._expr == other._expr

    def __repr__(self) -> str:
        return str(self._expr)


class ClassAd(Partial, MutableMapping[str, Any]):
    """Maps names, in any case, to Python values for literals and to ExprTrees for the rest."""

    _syntax_error: type[ClassAdException] = ClassAdException
    _values: type[_Valueless] = Value

    def __init__(self, input: str | Mapping[str, Any] | None = None) -> None:
        with _reading(self._syntax_error):
            self._ad: core.ClassAd = (
                core.ClassAd.parse(input) if isinstance(input, str) else core.ClassAd(_stored(input or {}))
            )

    @classmethod
    def _around(cls, ad: core.ClassAd) -> Self:
        wrapper = cls()
        wrapper._ad = ad
        return wrapper

    def eval(self, attr: str) -> Any:
        """The attribute's value. Raises KeyError if there is no such attribute."""
        if attr not in self._ad:
            raise KeyError(attr)
        return self._shown(self._ad.evaluate(attr))

    def lookup(self, attr: str) -> ExprTree:
        """The attribute as an expression, even if it is a literal."""
        return self._expression(core.Expr.parse(printing.format_value(self._ad[attr])))

    def matches(self, ad: ClassAd) -> bool:
        """Whether the Requirements of `ad` hold for this ad."""
        return matching.accepts(_checked(ad, "ad")._ad, self._ad)

    def symmetricMatch(self, ad: ClassAd) -> bool:
        """Whether the Requirements of each ad hold for the other."""
        return matching.matches(_checked(ad, "ad")._ad, self._ad)

    def printOld(self) -> str:
        """One `Name = value` line for each attribute."""
        return printing.format_long(self._ad)

    def printJson(self) -> str:
        """A JSON object."""
        return printing.format_json([self._ad]).strip()[1:-1].strip()

    formatOld, formatJson = printOld, printJson

    def __getitem__(self, key: str) -> Any:
        return self._shown(self._ad[key])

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

    def __copy__(self) -> Self:
        return self._around(self._ad.copy())

    def _expression(self, expr: core.Expr) -> ExprTree:
        return ExprTree._around(expr)

    def _shown(self, stored: Any) -> Any:
        if stored is core.UNDEFINED or stored is core.ERROR:
            return self._values["Undefined" if stored is core.UNDEFINED else "Error"]
        if isinstance(stored, core.Expr):
            if isinstance(stored._tree, tree.List):
                return [self._shown(tree_to_stored(item)) for item in stored._tree.children]
            return self._expression(stored)
        if isinstance(stored, core.ClassAd):
            return self._around(stored)
        return [self._shown(item) for item in stored] if isinstance(stored, list) else stored


def quote(input: str) -> str:
    """The string as a literal, for use in an expression."""
    return printing.quote(input)


def unquote(input: str) -> str:
    """The string that a literal stands for."""
    return _unquoted(ExprTree(input), ValueError)


def parseAds(input: str | IO[str], parser: ParserType = ParserType.Auto) -> Iterator[ClassAd]:
    """The ads in a text, or in the rest of a file. Their form is recognised from the text."""
    return iter(_all_ads(ClassAd, input, parser))


def parseOne(input: str | IO[str], parser: ParserType = ParserType.Auto) -> ClassAd:
    """One ad with the attributes of all those in the input, of which the later ones win."""
    return _merged_ads(ClassAd, input, parser)


def parseNext(input: str | IO[str], parser: ParserType = ParserType.Auto) -> ClassAd | None:
    """A text's first ad, or a file's next one. None if there is no other."""
    return _next_ad(ClassAd, input, parser)


def version() -> str:
    """The HTCondor release whose language pycondor follows."""
    return ".".join(map(str, HTCONDOR_VERSION))


def _unquoted(literal: ExprTree, fault: type[ValueError]) -> str:
    text = tree_to_stored(literal._expr._tree)
    if not isinstance(text, str):
        raise fault(f"{str(literal)[:200]} is not a string in quotes")
    return text


def _all_ads(kind: type[_Ad], input: str | IO[str], parser: ParserType) -> list[_Ad]:
    if parser == ParserType.XML:
        raise unsupported("ParserType.XML")
    with _reading(kind._syntax_error):
        ads = core.parse_ads(input if isinstance(input, str | bytes) else input.read())
    return list(map(kind._around, ads))


def _merged_ads(kind: type[_Ad], input: str | IO[str], parser: ParserType) -> _Ad:
    merged = kind()
    for ad in _all_ads(kind, input, parser):
        merged._ad.update(ad._ad)
    return merged


def _next_ad(kind: type[_Ad], input: str | IO[str], parser: ParserType) -> _Ad | None:
    if isinstance(input, str | bytes):
        return next(iter(_all_ads(kind, input, parser)), None)
    text = ""
    while line := input.readline():
        text += line
        # An ad in brackets may end at any bracket, and one in long form ends at a blank line.
        if line.rstrip().endswith("]") if text.lstrip().startswith(("[", "/")) else not line.strip():
            with suppress(ClassAdException):
                if _all_ads(kind, text, parser):
                    break
    ads = _all_ads(kind, text, parser)
    if len(ads) > 1:
        raise unsupported("parseNext on a file whose ads share a line or a JSON list (use parseAds)")
    return next(iter(ads), None)


@contextmanager
def _reading(syntax_error: type[Exception]) -> Iterator[None]:
    try:
        yield
    except core.ClassAdSyntaxError as error:
        raise syntax_error(str(error)) from None


def _checked(ad: ClassAd, name: str) -> ClassAd:
    if not isinstance(ad, ClassAd):
        raise TypeError(f"{name} is a ClassAd, not {type(ad).__name__}")
    return ad


def _literal(shown: Any) -> str:
    return printing.format_value(to_stored(_stored(shown)))


def _stored(shown: Any) -> Any:
    if isinstance(shown, _Valueless):
        return core.UNDEFINED if shown.name == "Undefined" else core.ERROR
    if isinstance(shown, str | bytes):
        return shown if isinstance(shown, str) else shown.decode(errors="surrogateescape")
    if isinstance(shown, ExprTree):
        return shown._expr
    if isinstance(shown, Mapping):
        return {name: _stored(value) for name, value in shown.items()}
    return [_stored(item) for item in shown] if isinstance(shown, Iterable) else shown


if not TYPE_CHECKING:

    def __getattr__(name):
        raise missing(f"classad2.{name}")
