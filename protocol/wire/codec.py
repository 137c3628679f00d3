"""Dataclasses to and from msgpack values, checked against their annotations.

Unknown fields are ignored and missing ones take their defaults, so versions can mix.
"""

import math
from collections.abc import Callable
from enum import Enum
from functools import cache, lru_cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, get_args, get_origin

from ...classad import ClassAd, Expr
from ...classad.sharing import derived, layers
from ...classad.vocabulary import JobId
from ...classad.wire import from_wire, stored_to_wire, to_wire
from ..errors import ProtocolError
from .frames import pack, unpack
from .lazy_dataclass import REQUIRED, fields_of

R = TypeVar("R")
Convert = Callable[[Any], Any]
# An ad that shares its parent with many. The parent is packed once, and a receiver unpacks it once.
Sibling = Annotated[ClassAd, "sibling"]

_LARGEST_KEPT_PARENT_BYTES = 32 * 1024


class _Codec(NamedTuple):
    encode: Convert | None  # None where msgpack takes the value as it is.
    decode: Convert
    as_it_is: frozenset[type] = frozenset()  # The types that need no call of `decode`.


def encode(record: Any) -> dict[str, Any]:
    """Turns a record into a map that msgpack can pack."""
    kind: type = type(record)
    return _layout(kind).encode(record)


def decode(kind: type[R], data: object) -> R:
    """Builds a record from an unpacked map, checking each field's type. Raises ProtocolError."""
    try:
        record_type: type = kind
        record: R = _layout(record_type).decode(data)
        return record
    except ValueError as error:
        raise ProtocolError(f"a malformed {kind.__name__}: {error}") from None


class _Layout:
    """How one kind of record is encoded.

    A kind that has `omits_defaults` is sent so often that a field is left out while it has its default.
    """

    def __init__(self, kind: type) -> None:
        fields = fields_of(kind)
        codecs = {name: _codec(field.type) for name, field in fields.items()}
        omits_defaults = hasattr(kind, "omits_defaults")
        self._kind = kind
        self._encoders = [
            (name, codecs[name].encode, field.default if omits_defaults else REQUIRED)
            for name, field in fields.items()
        ]
        self._decoders = {name: (codec.decode, codec.as_it_is) for name, codec in codecs.items()}
        self._required = dict.fromkeys(
            name
            for name, each in fields.items()
            if each.default is REQUIRED and each.default_factory is REQUIRED
        ).keys()

    def encode(self, record: Any) -> dict[str, Any]:
        fields = {}
        for name, convert, omitted in self._encoders:
            if (value := getattr(record, name)) is not omitted:
                fields[name] = value if convert is None or value is None else convert(value)
        return fields

    def decode(self, data: object) -> Any:
        """Raises ValueError."""
        if type(data) is not dict:
            raise ValueError(f"expected a map, got {type(data).__name__}")
        values, decoders = {}, self._decoders
        try:
            for name, value in data.items():
                if name in decoders:
                    convert, as_it_is = decoders[name]
                    values[name] = value if type(value) in as_it_is else convert(value)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from None
        if not values.keys() >= self._required:
            raise ValueError(f"{next(name for name in self._required if name not in values)} is missing")
        return self._kind(**values)


_layout = cache(_Layout)


def _exactly(kind: type) -> Convert:
    """Gives a check that a value has this very type."""

    def check(value: Any) -> Any:
        if type(value) is not kind:
            raise ValueError(f"expected {kind.__name__}, got {type(value).__name__}")
        return value

    return check


_list, _map, _text, _bytes = _exactly(list), _exactly(dict), _exactly(str), _exactly(bytes)


def _integer(value: Any) -> int:
    if type(value) is not int or value >= 2**63:
        raise ValueError("expected a 64-bit integer")
    return value


def _real(value: Any) -> float:
    if type(value) not in (int, float) or not math.isfinite(value):
        raise ValueError("expected a finite number")
    return float(value)


def _job_id(value: Any) -> JobId:
    cluster, proc = _list(value)
    return JobId(_integer(cluster), _integer(proc))


def _encode_sibling(ad: ClassAd) -> object:
    root, own = layers(ad)
    return to_wire(ad) if root is ad else [derived(root, _packed), stored_to_wire(own)]


def _packed(ad: ClassAd) -> bytes:
    return pack(to_wire(ad))


def _decode_sibling(value: Any) -> ClassAd:
    if type(value) is dict:
        return from_wire(value)
    packed, own = _list(value)
    read = _recent_parent if len(_bytes(packed)) <= _LARGEST_KEPT_PARENT_BYTES else _parent
    return from_wire(own, read(packed))


def _parent(packed: bytes) -> ClassAd:
    return from_wire(unpack(packed))


_recent_parent = lru_cache(maxsize=256)(_parent)

_LEAVES: dict[object, _Codec] = {
    **{kind: _Codec(None, _exactly(kind), frozenset({kind})) for kind in (bool, bytes, str)},
    int: _Codec(None, _integer),
    float: _Codec(None, _real),
    JobId: _Codec(None, _job_id),
    Expr: _Codec(str, lambda value: Expr.parse(_text(value))),
    ClassAd: _Codec(to_wire, lambda value: from_wire(_map(value))),
    Sibling: _Codec(_encode_sibling, _decode_sibling),
}


def _for_each(convert: Convert, as_it_is: frozenset[type]) -> Convert:
    return lambda values: [value if type(value) in as_it_is else convert(value) for value in _list(values)]


def _member_of(kind: type[Enum]) -> Convert:
    # The type comes first, as Enum prints what it refuses, and a list may be nested too deeply to print.
    check = _exactly(type(next(iter(kind)).value))
    return lambda value: kind(check(value))


def _codec(kind: Any) -> _Codec:
    """Gives the conversions for a field with that annotation."""
    if kind in _LEAVES:
        return _LEAVES[kind]
    origin, arguments = get_origin(kind), get_args(kind)
    if origin is UnionType and arguments[1:] == (NoneType,):
        out, back, as_it_is = _codec(arguments[0])
        return _Codec(out, back, as_it_is | {NoneType})
    if origin is list:
        out, back, as_it_is = _codec(arguments[0])
        return _Codec(out and _for_each(out, as_it_is), _for_each(back, as_it_is))
    if isinstance(kind, type) and issubclass(kind, Enum):
        return _Codec(lambda member: member.value, _member_of(kind))
    if isinstance(kind, type) and fields_of(kind):
        return _Codec(encode, lambda value: _layout(kind).decode(value))
    raise TypeError(f"{kind} cannot be a field of a record")
