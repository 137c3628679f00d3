"""HTCondor's older `classad`, whose expressions remember their ad and can be combined with operators."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import IO, TYPE_CHECKING, Any, TypeVar

from ... import classad as core
from ..htcondor2 import classad as newer
from ..htcondor2._errors import missing
from ..htcondor2.classad import ClassAdException, Parser, quote, version

__all__ = [
    "Attribute",
    "ClassAd",
    "ClassAdEnumError",
    "ClassAdEvaluationError",
    "ClassAdException",
    "ClassAdInternalError",
    "ClassAdOSError",
    "ClassAdParseError",
    "ClassAdTypeError",
    "ClassAdValueError",
    "ExprTree",
    "Function",
    "Literal",
    "Parser",
    "Value",
    "parseAds",
    "parseNext",
    "parseOne",
    "quote",
    "unquote",
    "version",
]

_Number = TypeVar("_Number", int, float)


class ClassAdParseError(ClassAdException, ValueError, SyntaxError, RuntimeError):
    """Text that is not an ad or an expression."""


class ClassAdValueError(ClassAdException, ValueError, RuntimeError, TypeError):
    """An expression's value is not the number that was asked for."""


class ClassAdEvaluationError(ClassAdException, TypeError, RuntimeError):
    """An expression that is used as a condition gives an error."""


class ClassAdEnumError(ClassAdException, TypeError):
    """Never raised here."""


class ClassAdInternalError(ClassAdException, ValueError, RuntimeError):
    """Never raised here."""


class ClassAdOSError(ClassAdException, OSError, RuntimeError):
    """Never raised here."""


class ClassAdTypeError(ClassAdException, TypeError, ValueError):
    """Never raised here."""


class Value(newer._Valueless):
    """The two values that Python has no type for. As a condition, Undefined is false and Error raises."""

    Error = 1
    Undefined = 2

    def __bool__(self) -> bool:
        if self is Value.Error:
            raise ClassAdEvaluationError("the value is an error, which is neither true nor false")
        return False

    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(self.name, spec)


def _operator(symbol: str, is_reflected: bool = False) -> Callable[[ExprTree, Any], Any]:
    def combine(self: ExprTree, other: Any) -> ExprTree:
        operands = [_operand(self), _operand(other)]
        combined = ExprTree(f" {symbol} ".join(reversed(operands) if is_reflected else operands))
        combined._scope = self._scope
        return combined

    return combine


class ExprTree(newer.ExprTree):
    """An expression. Python's operators, even `==`, make a larger one, and `bool` evaluates it."""

    _syntax_error = ClassAdParseError
    _scope: newer.ClassAd | None = None

    def eval(self, scope: newer.ClassAd | None = None, target: newer.ClassAd | None = None) -> Any:
        """Its value in `scope`, or else in the ad that it came from."""
        own = ClassAd() if self._scope is None else self._scope
        # The scope's class decides the value's, and the caller's ad may be of the newer one.
        my = ClassAd._around(newer._checked(own if scope is None else scope, "scope")._ad)
        return super().eval(my, target)

    def sameAs(self, other: newer.ExprTree) -> bool:
        """Whether the two have the same text."""
        return self._expr == other._expr

    and_, or_, is_, isnt_ = map(_operator, ("&&", "||", "=?=", "=!="))
    __eq__, __ne__, __lt__, __le__, __gt__, __ge__ = map(_operator, ("==", "!=", "<", "<=", ">", ">="))
    __add__, __sub__, __mul__, __truediv__, __mod__ = map(_operator, "+-*/%")
    __radd__, __rsub__, __rmul__, __rtruediv__, __rmod__ = (_operator(each, True) for each in "+-*/%")
    __and__, __or__, __xor__, __lshift__, __rshift__ = map(_operator, ("&", "|", "^", "<<", ">>"))
    __rand__, __ror__, __rxor__ = (_operator(each, True) for each in "&|^")

    def __bool__(self) -> bool:
        value = self.eval()
        if value is Value.Error:
            raise ClassAdEvaluationError(f"{self} gives an error, which is neither true nor false")
        return bool(value)

    def __int__(self) -> int:
        return self._number(int)

    def __float__(self) -> float:
        return self._number(float)

    def _number(self, kind: type[_Number]) -> _Number:
        value = self.eval()
        try:
            return kind(value.name if isinstance(value, Value) else value)
        except (TypeError, ValueError):
            raise ClassAdValueError(f"{self} gives {newer._literal(value)}, which is not a number") from None


class ClassAd(newer.ClassAd):
    """Maps names, in any case, to Python values for literals and to ExprTrees for the rest."""

    _syntax_error = ClassAdParseError
    _values = Value

    def _expression(self, expr: core.Expr) -> ExprTree:
        expression = ExprTree._around(expr)
        expression._scope = self
        return expression


def Attribute(name: str) -> ExprTree:
    """A reference to an attribute."""
    return ExprTree("'" + quote(name)[1:-1].replace("'", r"\'") + "'")


def Literal(obj: Any) -> ExprTree:
    """A Python value, or an expression's value, as an expression."""
    return ExprTree(newer._literal(obj.eval() if isinstance(obj, newer.ExprTree) else obj))


def Function(name: str, *args: Any) -> ExprTree:
    """A call of one of the language's functions."""
    return ExprTree(f"{name}({', '.join(map(newer._literal, args))})")


def unquote(input: str) -> str:
    """The string that a literal stands for."""
    return newer._unquoted(ExprTree(input), ClassAdParseError)


def parseAds(input: str | IO[str], parser: Parser = Parser.Auto) -> Iterator[ClassAd]:
    """The ads in a text, or in the rest of a file."""
    return iter(newer._all_ads(ClassAd, input, parser))


def parseOne(input: str | IO[str], parser: Parser = Parser.Auto) -> ClassAd:
    """One ad with the attributes of all those in the input."""
    return newer._merged_ads(ClassAd, input, parser)


def parseNext(input: str | IO[str], parser: Parser = Parser.Auto) -> ClassAd:
    """A text's first ad, or a file's next one. Raises StopIteration if there is no other."""
    if (ad := newer._next_ad(ClassAd, input, parser)) is None:
        raise StopIteration
    return ad


def _operand(value: Any) -> str:
    text = newer._literal(value)
    return f"({text})" if " " in text else text


if not TYPE_CHECKING:

    def __getattr__(name):
        raise missing(f"classad.{name}")
