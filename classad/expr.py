"""Expressions."""

from __future__ import annotations

from functools import lru_cache
from typing import TYPE_CHECKING, Any

from .limits import MAX_NESTING
from .scope import Program, evaluate
from .tree import Chain, Node, Parentheses
from .unparse import NEW
from .values import ClassAdSyntaxError

if TYPE_CHECKING:
    from .ad import ClassAd, Value
    from .matching import Uses

_SHORT_TEXT = 1024
_LONG_TEXT = 64 * 1024


class Expr(Program):
    """An immutable expression. Two are equal when their normalised text is."""

    __slots__ = ("_text", "_uses")
    _text: str | None
    _uses: Uses | None

    def __init__(self) -> None:
        raise TypeError("make an expression with Expr.parse(text)")

    @staticmethod
    def parse(text: str, *, old_syntax: bool = False) -> Expr:
        """Read an expression, or raise ClassAdSyntaxError.

        With `old_syntax`, as in submit files, a backslash in a string escapes nothing but a quote.
        """
        if len(text) <= _SHORT_TEXT:
            return _parse_short(text, old_syntax)
        return (_parse_long if len(text) <= _LONG_TEXT else _parse)(text, old_syntax)

    def evaluate(
        self, my: ClassAd | None = None, target: ClassAd | None = None, *, now: float | None = None
    ) -> Value:
        """Evaluate as an attribute of `my`, matched against `target`. `now` stands in for the clock."""
        if my is None:
            from .ad import ClassAd

            my = ClassAd()
        value: Value = evaluate(self, my, target, now)
        return value

    def __str__(self) -> str:
        if self._text is None:
            self._text = NEW.text(self._tree)
        return self._text

    def __repr__(self) -> str:
        return f"Expr.parse({str(self)!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Expr):
            return NotImplemented
        return self is other or str(self) == str(other)

    def __hash__(self) -> int:
        return hash(str(self))

    def __reduce__(self) -> tuple[Any, ...]:
        return Expr.parse, (str(self),)


def from_tree(tree: Node) -> Expr:
    expr = object.__new__(Expr)
    expr._tree = tree
    expr._code = expr._text = expr._uses = None
    return expr


def _parse(text: str, old_syntax: bool) -> Expr:
    from .parser import parse_expression

    return from_tree(parse_expression(text, old_syntax))


@lru_cache(maxsize=2048)
def _parse_short(text: str, old_syntax: bool) -> Expr:
    return _parse_in_two(text, old_syntax) or _parse(text, old_syntax)


def _parse_in_two(text: str, old_syntax: bool) -> Expr | None:
    """Reads `(clause) && rest` with a cached `rest`. Gives None for any other text, or a faulty one.

    The requirements of a sweep's jobs differ in the user's clause, and share all that submit adds to it.
    """
    end = text.find(") && ") if text.startswith("(") and "//" not in text else -1
    while end >= 0 and text.count("(", 0, end) != text.count(")", 0, end + 1):
        end = text.find(") && ", end + 1)
    if end < 0:
        return None
    try:
        clause = _parse(text[: end + 1], old_syntax)
        rest = _parse_rest(text[end + len(") && ") :], old_syntax)
    except ClassAdSyntaxError:
        return None
    first, others = clause._tree, rest._tree
    if not isinstance(first, Parentheses) or first.height > MAX_NESTING // 2:
        return None
    if not isinstance(others, Chain) or others.operators[0] != "&&":
        return None
    whole = from_tree(Chain([first, *others.children], ["&&", *others.operators]))
    whole._text = f"{clause} && {rest}"
    return whole


_parse_rest = lru_cache(maxsize=64)(_parse)
# Long texts get few places, so that they cannot fill the memory.
_parse_long = lru_cache(maxsize=16)(_parse)
