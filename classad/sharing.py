"""Doing once, for a cluster's ad, the work that would come out the same for each of its jobs.

A result is kept on the ad until one of its attributes is set or removed. So this is not for an ad whose lists
or nested ads are changed in place, and nobody may alter a result.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from functools import wraps
from operator import attrgetter
from typing import Any, TypeVar

from .ad import ClassAd
from .names import KEYS, Key
from .values import SCALARS

T = TypeVar("T")

_MOST_DIFFERENCES = 20
_COMPARABLE = (str, int)
_own_values = attrgetter("_values")


def derived(root: ClassAd, compute: Callable[[ClassAd], T]) -> T:
    """For an ad with no parent, or with one that never changes."""
    if root._derived is None:
        root._derived = {}
    if compute not in root._derived:
        root._derived[compute] = compute(root)
    result: T = root._derived[compute]
    return result


def layers(ad: ClassAd) -> tuple[ClassAd, dict[Key, Any]]:
    """The outermost parent, and all that is set over it."""
    root = ad._parent
    if root is None:
        return ad, {}
    own = ad._values
    while root._parent is not None:
        root, own = root._parent, root._values | own
    return root, own


def reads_only(names: Iterable[str]) -> Callable[[Callable[[ClassAd], T]], Callable[[ClassAd], T]]:
    """Marks a function of an ad as depending on these attributes alone, so that siblings share its result."""
    listed = tuple(names)

    def relevant(root: ClassAd) -> frozenset[str] | None:
        from .matching import _follow  # Commands that never get here start sooner.

        uses = _follow(root, listed)
        return None if uses.volatile or uses.computes_names else uses.names

    def share(compute: Callable[[ClassAd], T]) -> Callable[[ClassAd], T]:
        @wraps(compute)
        def shared(ad: ClassAd) -> T:
            root, own = layers(ad)
            if root is not ad and (depends_on := derived(root, relevant)) and depends_on.isdisjoint(own):
                return derived(root, compute)
            return compute(ad)

        return shared

    return share


def changes(old: ClassAd, new: ClassAd) -> tuple[ClassAd, list[str]]:
    """What has to be set on `old`, and what removed from it, to make it `new`."""
    before, after, changed = old._flattened(), new._flattened(), ClassAd()
    changed._values = {
        key: value
        for key, value in after.items()
        # To Python, 1, 1.0 and true are equal.
        if (was := before.get(key)) is not value and (type(was) is not type(value) or was != value)
    }
    return changed, [key.spelling for key in before if key not in after]


def over(base: ClassAd | None, ad: ClassAd) -> ClassAd:
    """An equal of `ad` whose parent is `base`, if they differ little, or else `ad`. Neither has a parent."""
    if base is None or not base._values.keys() <= ad._values.keys():
        return ClassAd(parent=ad)
    layer, earlier = ClassAd(parent=base), base._values.get
    layer._values = {key: value for key, value in ad._values.items() if earlier(key) is not value}
    return layer if len(layer._values) <= _MOST_DIFFERENCES else ClassAd(parent=ad)


def factored(earlier: ClassAd, ad: ClassAd) -> ClassAd:
    """An equal of `ad` whose parent has what it has in common with `earlier`, or else `ad` if that is little.

    `ad` has no parent. If `earlier` has one, only that counts, and it is used again if all of it is shared.
    """
    base, values = earlier._parent or earlier, ad._values
    common = {
        key: value
        for key, value in base._values.items()
        if (own := values.get(key)) is value
        or (type(own) is type(value) and type(own) in _COMPARABLE and own == value)
        or (type(own) is type(value) is float and own.hex() == value.hex())  # 0.0 is not -0.0.
    }
    if len(values) - len(common) > _MOST_DIFFERENCES:
        return ad
    if base is earlier or len(common) < len(base._values):
        base = ClassAd()
        base._values = common
    layer = ClassAd(parent=base)
    layer._values = {key: value for key, value in values.items() if key not in common}
    return layer


def inherit_all(ads: Iterable[ClassAd], names: frozenset[str]) -> Iterator[bool]:
    """For each ad, whether it leaves all of these lower-cased names to its parent."""
    return map(names.isdisjoint, map(_own_values, ads))


def are_alike(a: ClassAd, b: ClassAd, names: frozenset[str]) -> bool:
    """Whether two siblings store the same under each of these lower-cased names."""
    if a._parent is not b._parent:
        return False
    for key in (a._values.keys() | b._values.keys()) & names:
        ours, theirs = a._values.get(key), b._values.get(key)
        is_comparable = type(ours) is type(theirs) and type(ours) in _COMPARABLE
        if ours is not theirs and not (is_comparable and ours == theirs):
            return False
    return True


def names_set_by(ads: Iterable[ClassAd]) -> set[str]:
    """The lower-cased names that any of the ads sets itself."""
    return set().union(*map(_own_values, ads))


def own_names(ad: ClassAd) -> Iterable[str]:
    """The lower-cased names that the ad sets itself."""
    return ad._values


def differences_in(ad: ClassAd, names: frozenset[str], base: ClassAd) -> ClassAd:
    """An ad over `base` that evaluates as `ad` does in these lower-cased names.

    `base` has those attributes as the parent of `ad` has them, and they refer to no others.
    """
    layer = ClassAd(parent=base)
    for key, value in ad._values.items():
        if key in names and (type(inherited := base._find(key)) is not type(value) or inherited != value):
            layer._values[key] = value
    if not SCALARS.issuperset(map(type, layer._values.values())):
        from .matching import closure

        for name in sorted(closure(ad, layer._values) - names):
            if (value := ad._find(name)) is not None:
                layer._values[KEYS[name]] = value
    return layer


def remove(ad: ClassAd, names: Iterable[str]) -> None:
    """Removes those of these attributes that the ad itself has."""
    values, ad._derived = ad._values, None
    for name in names:
        values.pop(KEYS[name], None)


def without(ad: ClassAd, names: frozenset[str], parent: ClassAd | None) -> ClassAd:
    """Its own attributes, apart from those lower-cased names, over another parent."""
    kept = ClassAd(parent=parent)
    kept._values = {key: value for key, value in ad._values.items() if key not in names}
    return kept
