"""Ads, and the values that they store."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from typing import Any, TypeAlias

from . import tree
from .expr import Expr, from_tree
from .limits import MAX_NESTING
from .names import KEYS, Key
from .scope import evaluate
from .unparse import NEW
from .values import MAX_INT, MIN_INT, SCALARS, UNDEFINED, ClassAdSyntaxError, Special

_STORED_AS_GIVEN = SCALARS - {int}
_IMMUTABLE = SCALARS | {Expr}
_TOO_DEEP = f"the value is nested more than {MAX_NESTING} levels deep"


class ClassAd(MutableMapping[str, Any]):
    """A mapping from names, in any case, to Python values (for literals) and Exprs (for the rest).

    What the ad lacks is read from `parent`, and evaluated as if it were the ad's own.
    """

    __slots__ = ("_derived", "_parent", "_values")

    def __init__(
        self,
        attributes: Mapping[str, Any] | Iterable[tuple[str, Any]] = (),
        *,
        parent: ClassAd | None = None,
    ) -> None:
        self._values: dict[Key, Any] = {}
        self._parent = parent
        self._derived: dict[object, Any] | None = None  # See sharing.py.
        if attributes:
            self.update(attributes)

    @staticmethod
    def parse(text: str | bytes) -> ClassAd:
        """Read one ad in long, new or JSON form. Text with no ad in it gives an empty one."""
        ads = parse_ads(text)
        if len(ads) > 1:
            raise ClassAdSyntaxError(f"expected one ad but found {len(ads)}; read several with parse_ads")
        return ads[0] if ads else ClassAd()

    @property
    def parent(self) -> ClassAd | None:
        return self._parent

    def own(self) -> dict[str, Any]:
        """The attributes set on this ad itself."""
        return {key.spelling: value for key, value in self._values.items()}

    def copy(self) -> ClassAd:
        """An independent ad with the same parent."""
        duplicate = ClassAd(parent=self._parent)
        duplicate._values = self._values.copy()
        if not _IMMUTABLE.issuperset(map(type, self._values.values())):
            for key, value in self._values.items():
                if type(value) not in _IMMUTABLE:
                    duplicate._values[key] = to_stored(value)
        return duplicate

    def evaluate(self, name: str, target: ClassAd | None = None, *, now: float | None = None) -> Value:
        """The value of an attribute when matched against `target`; UNDEFINED if there is none."""
        key = KEYS[name]
        ad: ClassAd | None = self
        while ad is not None:  # As in `_find`, whose call would take as long again.
            if (stored := ad._values.get(key)) is not None:
                value: Value = stored if type(stored) in SCALARS else evaluate(stored, self, target, now)
                return value
            ad = ad._parent
        return UNDEFINED

    def _find(self, key: Any) -> Any:
        """What is stored under a lower-cased name. None, which is never stored, if nothing is."""
        ad = self
        while (value := ad._values.get(key)) is None and ad._parent is not None:
            ad = ad._parent
        return value

    def _flattened(self) -> Mapping[Key, Any]:
        return self._values if self._parent is None else {**self._parent._flattened(), **self._values}

    def __getitem__(self, name: str) -> Any:
        value = self._find(KEYS[name])
        if value is None:
            raise KeyError(name)
        return value

    def get(self, name: str, default: Any = None) -> Any:
        key, ad = KEYS[name], self
        while (value := ad._values.get(key)) is None:
            if ad._parent is None:
                return default
            ad = ad._parent
        return value

    def __contains__(self, name: object) -> bool:
        if not isinstance(name, str):
            return False
        key, ad = KEYS[name], self
        while key not in ad._values:
            if ad._parent is None:
                return False
            ad = ad._parent
        return True

    def __setitem__(self, name: str, value: Any) -> None:
        key = KEYS[name]
        if not key:
            raise ValueError("an attribute name cannot be empty")
        kind, self._derived = type(value), None
        is_plain = kind in _STORED_AS_GIVEN or (kind is int and MIN_INT <= value <= MAX_INT)
        self._values[key] = value if is_plain else to_stored(value)

    def update(self, attributes: Any = (), /, **more: Any) -> None:
        values, self._derived = self._values, None
        for name, value in attributes.items() if hasattr(attributes, "items") else attributes:
            kind = type(value)
            if (key := KEYS[name]) and (
                kind in _STORED_AS_GIVEN or (kind is int and MIN_INT <= value <= MAX_INT)
            ):
                values[key] = value
            else:
                self[name] = value
        if more:
            self.update(more)

    def __delitem__(self, name: str) -> None:
        self._derived = None
        if self._values.pop(KEYS[name], None) is None:
            raise KeyError(name)

    def pop(self, name: str, /, *default: Any) -> Any:
        """Remove one of the ad's own attributes. An inherited one counts as missing."""
        value = self._values.pop(KEYS[name], None)
        if value is not None:
            self._derived = None
            return value
        if default:
            return default[0]
        raise KeyError(name)

    def popitem(self) -> tuple[str, Any]:
        key, value = self._values.popitem()
        self._derived = None
        return key.spelling, value

    def __iter__(self) -> Iterator[str]:
        return iter([key.spelling for key in self._flattened()])

    def __len__(self) -> int:
        return len(self._flattened())

    def __bool__(self) -> bool:
        return bool(self._values or self._parent)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, ClassAd):
            return self._flattened() == other._flattened()
        return super().__eq__(other)

    def __str__(self) -> str:
        return NEW.text(to_tree(self))

    def __repr__(self) -> str:
        return f"ClassAd.parse({str(self)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return _restore, (self.own(), self._parent)


Value: TypeAlias = bool | int | float | str | list[Any] | ClassAd | Special


def _restore(attributes: dict[str, Any], parent: ClassAd | None) -> ClassAd:
    return ClassAd(attributes, parent=parent)


def parse_ads(text: str | bytes) -> list[ClassAd]:
    """Read any number of ads in long, new or JSON form, from text or from a file's bytes."""
    from .reading import read_ads

    return read_ads(text)


def to_stored(value: Any, depth: int = 1) -> Any:
    """Check a value and give it the form an ad keeps. Lists and ads are copied."""
    if type(value) in _STORED_AS_GIVEN:
        return value
    if isinstance(value, int):
        if not MIN_INT <= value <= MAX_INT:
            raise ValueError("a ClassAd integer must fit in 64 bits")
        return int(value)
    if isinstance(value, Expr):
        if depth > 1 and depth - 1 + value._tree.height > MAX_NESTING:
            raise ValueError(_TOO_DEEP)
        return tree_to_stored(value._tree) if tree.is_literal(value._tree) else value
    if value is None:
        return UNDEFINED
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    if not isinstance(value, list | tuple | Mapping):
        raise TypeError(f"a ClassAd cannot hold a value of type {type(value).__name__}")
    if value and depth >= MAX_NESTING:
        raise ValueError(_TOO_DEEP)
    if isinstance(value, Mapping):
        ad = ClassAd()
        for name, item in value.items():
            if name == "":
                raise ValueError("an attribute name cannot be empty")
            ad._values[KEYS[name]] = to_stored(item, depth + 1)
        return ad
    items = [to_stored(item, depth + 1) for item in value]
    return from_tree(to_tree(items)) if Expr in map(type, items) else items


def tree_to_stored(node: tree.Node) -> Any:
    if isinstance(node, tree.Literal):
        return node.value
    if isinstance(node, tree.Record):
        ad = ClassAd()
        for name, child in zip(node.names, node.children, strict=True):
            ad._values[KEYS[name]] = tree_to_stored(child)
        return ad
    return list(map(tree_to_stored, node.children)) if tree.is_literal(node) else from_tree(node)


def to_tree(stored: Any) -> tree.Node:
    if type(stored) in SCALARS:
        return tree.Literal(stored)
    if isinstance(stored, Expr):
        return stored._tree
    if type(stored) is list:
        return tree.List(list(map(to_tree, stored)))
    if isinstance(stored, ClassAd):
        values = stored._flattened()
        return tree.Record([key.spelling for key in values], list(map(to_tree, values.values())))
    return to_tree(to_stored(stored))
