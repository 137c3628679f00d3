"""Matching ads, and finding what a match depends on."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from . import tree
from .ad import ClassAd, to_tree
from .expr import Expr, from_tree
from .limits import MAX_STEPS, STEPS_PER_PARSED_CHARACTER
from .scope import CURRENT_TIME, SCOPE_NAMES
from .values import NUMBERS, SCALARS, ClassAdSyntaxError, fold

_COMPARISONS = frozenset({"<", "<=", ">", ">=", "==", "=?=", "is"})
_ALWAYS_VOLATILE = frozenset({"time", "currenttime", "daytime", "timezoneoffset", "random"})
_VOLATILE_WITHOUT_ARGUMENTS = frozenset({"formattime", "abstime"})


def is_true(value: object) -> bool:
    return value is True or (type(value) in NUMBERS and value != 0)


def accepts(my: ClassAd, target: ClassAd, now: float | None = None) -> bool:
    """Whether the Requirements of `my` hold for `target`. An ad without any accepts nothing."""
    return is_true(my.evaluate("Requirements", target, now=now))


def matches(a: ClassAd, b: ClassAd, now: float | None = None) -> bool:
    return accepts(a, b, now) and accepts(b, a, now)


def rank(my: ClassAd, target: ClassAd, now: float | None = None) -> float:
    """How much `my` likes `target`. Never NaN, which would spoil a sort."""
    value = my.evaluate("Rank", target, now=now)
    return float(value) if isinstance(value, int | float) and value == value else 0.0


def conjuncts(expr: Expr) -> list[Expr]:
    """The clauses that `&&` joins at the top level, through any parentheses."""
    clauses, pending = [], [expr._tree]
    while pending:
        node = tree.without_parentheses(pending.pop())
        if isinstance(node, tree.Chain) and node.operators[0] == "&&":
            pending.extend(reversed(node.children))
        else:
            clauses.append(from_tree(node))
    return clauses


def comparison(expr: Expr) -> tuple[Expr, str, Expr] | None:
    """The sides and the operator, if that is all there is to the expression."""
    node = tree.without_parentheses(expr._tree)
    if isinstance(node, tree.Chain) and len(node.operators) == 1 and node.operators[0] in _COMPARISONS:
        return from_tree(node.children[0]), node.operators[0], from_tree(node.children[1])
    return None


def bare_name(expr: Expr) -> str | None:
    """As it is spelt, if the expression is one attribute, with or without MY or TARGET."""
    match tree.without_parentheses(expr._tree):
        case tree.Name(name=name):
            return name
        case tree.Select(name=name, base=tree.Name(name=scope)) if fold(scope) in SCOPE_NAMES:
            return name
    return None


def literals(expr: Expr) -> list[Any]:
    found, pending = [], [expr._tree]
    while pending:
        node = pending.pop()
        found += [node.value] if isinstance(node, tree.Literal) else []
        pending += reversed(node.children)
    return found


def references(expr: Expr) -> frozenset[str]:
    """The lower-cased names that the expression may look up in either ad, whatever their prefix."""
    return _uses_of(expr).names


def closure(ad: ClassAd, names: Iterable[str]) -> frozenset[str]:
    """`names` and all that they refer to through `ad`, lower-cased, including names that `ad` lacks.

    If some name is computed at run time, this includes every name in `ad`.
    """
    return _follow(ad, names).names


def all_references(ad: ClassAd) -> frozenset[str] | None:
    """The lower-cased names that any of its own expressions may look up. None if one is computed."""
    uses = [_uses_of(value) for value in ad._values.values() if type(value) not in SCALARS]
    if any(each.computes_names for each in uses):
        return None
    return frozenset[str]().union(*(each.names for each in uses))


def is_volatile(ad: ClassAd, names: Iterable[str]) -> bool:
    """Whether the value of one of `names` may change while the ads do not."""
    return _follow(ad, names).volatile


def computes_names(ad: ClassAd) -> bool:
    """Whether it may look up an attribute that none of its expressions spells out."""
    return all_references(ad) is None


class Uses(NamedTuple):
    names: frozenset[str]
    computes_names: bool
    volatile: bool


def uses(expr: Expr, ad: ClassAd) -> Uses:
    """What the value of an expression depends on, when it is evaluated in `ad`."""
    own = _uses_of(expr)
    names, computes_names, volatile = _follow(ad, own.names)
    return Uses(names, computes_names or own.computes_names, volatile or own.volatile)


def _follow(ad: ClassAd, names: Iterable[str]) -> Uses:
    found: set[str] = set(map(fold, names))
    pending = list(found)
    computes_names = volatile = False
    while pending:
        stored = ad._find(pending.pop())
        if stored is None or type(stored) in SCALARS:
            continue
        uses = _uses_of(stored)
        volatile |= uses.volatile
        fresh = set(uses.names - found)
        if uses.computes_names and not computes_names:
            computes_names = True
            fresh.update(str(key) for key in ad._flattened() if key not in found)
        found |= fresh
        pending += fresh
    return Uses(frozenset(found), computes_names, volatile or CURRENT_TIME in found)


def _uses_of(stored: Any) -> Uses:
    if not isinstance(stored, Expr):
        return _scan(to_tree(stored))
    if stored._uses is None:
        stored._uses = _scan(stored._tree)
    return stored._uses


def _scan(root: tree.Node) -> Uses:
    names: set[str] = set()
    computes_names = volatile = False
    characters_left = MAX_STEPS // STEPS_PER_PARSED_CHARACTER
    pending = [root]
    while pending:
        node = pending.pop()
        match node:
            case tree.Name():
                names.add(fold(node.name))
                # A whole ad used as a value can have any of its attributes read.
                computes_names |= fold(node.name) in SCOPE_NAMES
            case (
                tree.Select(name=name, base=base)
                | tree.Subscript(index=tree.Literal(value=str(name)), base=base)
            ):
                names.add(fold(name))
                computes_names |= fold(name) in SCOPE_NAMES
                if not (isinstance(base, tree.Name) and fold(base.name) in SCOPE_NAMES):
                    pending.append(base)
                continue
            case tree.Call() if fold(node.name) == "eval":
                match node.children:
                    case [tree.Literal(value=str(text))] if len(text) <= characters_left:
                        characters_left -= len(text)
                        pending += _parse_if_valid(text)
                    case _:  # The text could say anything, even time().
                        computes_names = volatile = True
            case tree.Call():
                name = fold(node.name)
                volatile |= name in _ALWAYS_VOLATILE
                volatile |= name in _VOLATILE_WITHOUT_ARGUMENTS and not node.children
        pending += node.children
    return Uses(frozenset(names), computes_names, volatile)


def _parse_if_valid(text: str) -> list[tree.Node]:
    try:
        return [Expr.parse(text)._tree]
    except ClassAdSyntaxError:
        return []
