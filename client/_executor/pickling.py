"""Calls as pickles, in which each large part that several calls have is kept, and sent, only once.

A call is several pickles that share their objects: the function, each argument, and last the whole call,
which only refers to those. So an argument's bytes do not depend on its neighbours, though its identity holds.
"""

import importlib
import io
import os
import pickle
import sys
import threading
import zlib
from collections import deque
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import cloudpickle  # type: ignore[import-untyped]

_PROTOCOL = 5
_SMALLEST_PIECE_BYTES = 128 * 1024
_GATHERED_PIECE_BYTES = 4 * 1024 * 1024  # Of one that is made of many small objects.
_REMEMBERED_BYTES = 256 * 1024 * 1024  # Of pieces that no call needs, in case the next does.
_SAMPLES = 4096
_ATOMS = frozenset({int, float, bool, type(None)})


@dataclass(eq=False, repr=False)
class Piece:
    key: str
    data: bytes
    is_shared: bool = False  # By more than one call.


class Pickled(NamedTuple):
    pickles: int
    parts: list[bytes | Piece]

    @property
    def pieces(self) -> list[Piece]:
        return [part for part in self.parts if isinstance(part, Piece)]

    def share(self) -> None:
        """Notes that it will be sent more than once."""
        for piece in self.pieces:
            piece.is_shared = True

    def for_worker(self) -> tuple[int, bytes | list[bytes | str]]:
        named = [part.key if isinstance(part, Piece) else part for part in self.parts]
        is_plain = all(isinstance(part, bytes) for part in named)
        return self.pickles, b"".join(named) if is_plain else named  # type: ignore[arg-type]


class Pieces:
    """Recognises a piece by its contents, so an argument that has been changed makes a new one."""

    def __init__(self) -> None:
        self._known: WeakValueDictionary[tuple[int, int], Piece] = WeakValueDictionary()
        self._recent: deque[Piece] = deque()
        self._recent_bytes, self._lock = 0, threading.Lock()

    def of(self, data: bytes | memoryview) -> Piece:
        sample = len(data), zlib.crc32(bytes(data[:: len(data) // _SAMPLES | 1]))
        with self._lock:
            if (known := self._known.get(sample)) and known.data.startswith(data):
                known.is_shared = True
                return known
            while self._recent_bytes > _REMEMBERED_BYTES:
                self._recent_bytes -= len(self._recent.popleft().data)
            piece = self._known[sample] = Piece(os.urandom(16).hex(), bytes(data))
            self._recent.append(piece)
            self._recent_bytes += len(data)
            return piece


class _Splitter:
    """The file that a pickler writes to. A large string or array comes in one write of its own."""

    def __init__(self, pieces: Pieces) -> None:
        self.parts: list[bytes | Piece] = []
        self._pieces, self._gathered = pieces, io.BytesIO()

    def write(self, written: bytes | bytearray | pickle.PickleBuffer) -> None:
        data = written if isinstance(written, bytes) else pickle.PickleBuffer(written).raw()
        if len(data) >= _SMALLEST_PIECE_BYTES:
            self.end_part()
            self.parts.append(self._pieces.of(data))
        elif self._gathered.write(data) and self._gathered.tell() >= _GATHERED_PIECE_BYTES:
            self.end_part()

    def end_part(self) -> None:
        if data := self._gathered.getvalue():
            self.parts.append(data if len(data) < _SMALLEST_PIECE_BYTES else self._pieces.of(data))
            self._gathered = io.BytesIO()


class PickledFunction:
    """A function as it is now, to which any number of calls' arguments can be added. Pickle's errors pass."""

    def __init__(self, function: Callable[..., object], pieces: Pieces) -> None:
        self._function, self._pieces = function, pieces
        self._file = _Splitter(pieces)
        self._pickler = cloudpickle.Pickler(self._file, _PROTOCOL)
        self._pickler.globals_ref[id(vars(sys.modules["__main__"]))] = _ScriptsGlobals()
        self._pickler.dump(function)
        self._file.end_part()
        self.parts, self._file.parts = self._file.parts, []

    def only_call(self, arguments: tuple[Any, ...], keywords: Mapping[str, Any]) -> Pickled:
        rest = self._add(self._pickler, self._file, [arguments], keywords, is_chunk=False)
        return self.with_arguments(rest)

    def arguments_of_chunk(self, rows: Sequence[tuple[Any, ...]]) -> Pickled:
        pickler = cloudpickle.Pickler(file := _Splitter(self._pieces), _PROTOCOL)
        pickler.memo, pickler.globals_ref = self._pickler.memo, dict(self._pickler.globals_ref)
        return self._add(pickler, file, rows, {}, is_chunk=True)

    def with_arguments(self, arguments: Pickled) -> Pickled:
        return Pickled(1 + arguments.pickles, self.parts + arguments.parts)

    def _add(
        self,
        pickler: pickle.Pickler,
        file: _Splitter,
        rows: Sequence[tuple[Any, ...]],
        keywords: Mapping[str, Any],
        *,
        is_chunk: bool,
    ) -> Pickled:
        values: Iterable[object] = chain(*rows, keywords.values())
        objects = [value for value in values if type(value) not in _ATOMS]
        for each in (*objects, (self._function, rows, keywords, is_chunk)):
            pickler.dump(each)
            file.end_part()
        return Pickled(len(objects) + 1, file.parts)


class _ScriptsGlobals:
    """Is unpickled as the globals of the worker's `__main__`, where cloudpickle would make a copy of ours."""

    def __reduce__(self) -> tuple[Any, ...]:
        package = {"__package__": getattr(sys.modules["__main__"], "__package__", None)}
        return vars, (_Script(),), None, None, iter(package.items())


class _Script:
    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, ("__main__",)
