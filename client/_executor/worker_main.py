"""The program that a PoolExecutor's worker runs. It is sent as text, so it must not import pycondor.

Messages are pickled tuples, each after its length. They come on standard input and leave on standard output.

    To the worker                               From it
                                                MARKER, then ("hello", python)
    ("path", folders) or ("local names", names)
    ("start", initializer)                      ("ready",) or ("broken", outcome)
    ("calls", [(number, pickled), ...])         ("done", number, seconds, outcome) for each
    ("stay", whether pieces are on their way)
    ("recall",)                                 ("recalled", numbers), of those that it had not begun
    ("module", files)                           in answer to ("import", name)
    ("leave",)                                  ("left",), which it also says when it has been idle

This file keeps to Python 3.7, so that one of the wrong version can say hello.
"""

import functools
import importlib
import io
import os
import pickle
import queue
import sys
import threading
import time
import traceback
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from importlib.machinery import ModuleSpec, PathFinder
from types import FunctionType, SimpleNamespace
from typing import Any

MARKER = b"\0pycondor worker\0"  # What comes before it was printed by a wrapper around the interpreter.
LENGTH_BYTES = 8
_FOLDER = os.path.join(os.environ.get("_CONDOR_SCRATCH_DIR", ""), ".condor_worker")
_MODULES = os.path.join(_FOLDER, "modules")
_DEFINITIONS = (FunctionType, type)  # A notebook may replace these.
_IDLE_S, _LONGEST_IDLE_S = 5.0, 60.0  # A worker that was slow to start waits as long as that took.


def python_version() -> str:
    """Pickled code runs only under the same."""
    return f"{sys.implementation.name} {sys.version_info[0]}.{sys.version_info[1]}"


def framed(*message: object) -> bytes:
    data = pickle.dumps(message, 4)
    return len(data).to_bytes(LENGTH_BYTES, "big") + data


class Client:
    """The worker's end of the connection. A thread listens, so that a recall need not wait for a call."""

    def __init__(self) -> None:
        self._input, self._output = open(os.dup(0), "rb"), open(os.dup(1), "wb")  # noqa: SIM115
        self._line: deque[Any] = deque()
        self._modules: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._changed, self._sending, self._asking = threading.Condition(), threading.Lock(), threading.Lock()
        self._pid = os.getpid()
        self._output.write(MARKER)
        threading.Thread(target=self._listen, daemon=True).start()

    @property
    def is_fork(self) -> bool:
        return os.getpid() != self._pid

    def send(self, *message: object) -> None:
        data = framed(*message)
        with self._sending:
            self._output.write(data)
            self._output.flush()

    def next(self, timeout_s: "float | None") -> Any:
        with self._changed:
            return (
                self._line.popleft() if self._changed.wait_for(lambda: self._line, timeout_s) else ("leave",)
            )

    def ask_for_module(self, name: str) -> Any:
        with self._asking:
            self.send("import", name)
            return self._modules.get()

    def _listen(self) -> None:
        while True:
            size = int.from_bytes(self._input.read(LENGTH_BYTES), "big")
            if not size:
                os._exit(1)
            message = pickle.loads(self._input.read(size))
            with self._changed:
                if message[0] == "module":
                    self._modules.put(message[1])
                elif message[0] == "recall":
                    self.send("recalled", [each[1] for each in self._line if each[0] == "call"])
                    self._line = deque(each for each in self._line if each[0] != "call")
                elif message[0] == "calls":
                    self._line.extend(("call", *call) for call in message[1])
                else:
                    self._line.append(message)
                self._changed.notify()


class ClientsModules:
    """An import finder for the client's own modules, each of which is sent when it is first imported.

    One comes before the worker's own finders, for the names that the client has listed, and one after them.
    """

    def __init__(self, client: Client) -> None:
        self.names: set[str] | None = None  # If it is asked for only these.
        self._client = client

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> "ModuleSpec | None":
        if path is not None or self._client.is_fork or (self.names is not None and name not in self.names):
            return None
        files = self._client.ask_for_module(name)
        if isinstance(files, str):
            raise ImportError(files, name=name)
        for relative, data in files.items():
            os.makedirs(os.path.dirname(os.path.join(_MODULES, relative)), exist_ok=True)
            with open(os.path.join(_MODULES, relative), "wb") as file:
                file.write(data)
        if not files:
            return None
        importlib.invalidate_caches()
        return PathFinder.find_spec(name, [_MODULES])


class Parts(io.RawIOBase):
    """Reads a pickle whose large parts are files, without a copy of them in memory."""

    def __init__(self, parts: "list[bytes | str]") -> None:
        self._parts = deque(parts)
        self._file: io.BufferedIOBase = io.BytesIO()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        count = self._file.readinto(buffer)
        while not count and self._parts:
            self._file.close()
            self._file = _opened(self._parts.popleft())
            count = self._file.readinto(buffer)
        return count

    def close(self) -> None:
        self._file.close()


def _opened(part: "bytes | str") -> io.BufferedIOBase:
    return open(os.path.join(_FOLDER, part), "rb") if isinstance(part, str) else io.BytesIO(part)


class Unpickler(pickle.Unpickler):
    """Leaves some classes as they are. cloudpickle would set all their attributes to the sender's."""

    def __init__(self, file: Any, is_settled: "Callable[[type], bool]") -> None:
        super().__init__(file)
        self._is_settled = is_settled

    def find_class(self, module: str, name: str) -> Any:
        found, is_settled = super().find_class(module, name), self._is_settled
        if name == "_class_setstate":
            return lambda kind, state: kind if is_settled(kind) else found(kind, state)
        return found


class Interpreter:
    """A script's functions share this process's `__main__`, whose globals each call sets to the caller's.

    The globals and classes that the initializer has used or set are left as they are.
    """

    def __init__(self) -> None:
        self._globals = vars(sys.modules["__main__"])
        self._lasting: list[str] = []
        self._classes: list[type] = []

    def initialize(self, pickled: Any) -> None:
        def note(kind: type) -> bool:
            self._classes.append(kind)
            return False

        own = set(self._globals)
        function, (arguments,), _, _ = load(pickled, note)
        definitions = {name: each for name, each in self._globals.items() if isinstance(each, _DEFINITIONS)}
        function(*arguments)
        self._lasting = [
            name
            for name, value in self._globals.items()
            if name not in own and not (name in definitions and definitions[name] is value)
        ]

    def call(self, pickled: Any) -> object:
        lasting = {name: self._globals[name] for name in self._lasting if name in self._globals}
        try:
            function, rows, keywords, is_chunk = load(pickled, self._classes.__contains__)
        finally:
            self._globals.update(lasting)
        results = [function(*arguments, **keywords) for arguments in rows]
        return results if is_chunk else results[0]


def load(pickled: Any, is_settled: "Callable[[type], bool]") -> Any:
    """Gives the last of several pickles that share their objects. See pickling.py."""
    count, parts = pickled
    with io.BytesIO(parts) if isinstance(parts, bytes) else io.BufferedReader(Parts(parts)) as file:
        unpickler = Unpickler(file, is_settled)
        for _ in range(count - 1):
            unpickler.load()
        return unpickler.load()


def _summary(error: BaseException) -> str:
    return "".join(traceback.format_exception_only(type(error), error)).strip()


def _outcome(run: Any, pickled: Any) -> "tuple[bytes, str, str]":
    """Gives the pickled result or exception; and for an exception, its summary and its traceback."""
    import cloudpickle  # type: ignore[import-untyped]

    try:
        value, what, trace = run(pickled), "", ""
    except BaseException as error:
        value, what, frames = error, _summary(error), error.__traceback__
        while frames and frames.tb_frame.f_globals is globals():
            frames = frames.tb_next
        trace = "".join(traceback.format_exception(type(error), error, frames))
    try:
        payload = cloudpickle.dumps(value)
    except Exception as error:
        failure = pickle.PicklingError(f"{describe(what)} cannot be pickled: {_summary(error)}")
        payload, trace = pickle.dumps(failure), trace or traceback.format_exc()
    for stream in (sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__):
        with suppress(Exception):  # The user's function may have closed it, or put anything in its place.
            stream.flush()  # type: ignore[union-attr]
    _c_library().fflush(None)
    return payload, what, trace


@functools.lru_cache(maxsize=None)  # noqa: UP033
def _c_library() -> Any:
    try:
        import ctypes
    except ImportError:  # A Python that was built without libffi.
        return SimpleNamespace(fflush=bool)
    return ctypes.CDLL("ucrtbase" if os.name == "nt" else None)


def describe(exception: str) -> str:
    return f"the function's exception ({exception})" if exception else "the function's result"


def _take_streams() -> Client:
    """Moves the connection out of the way of whatever the calls read and print."""
    sys.stdout.flush()
    client = Client()
    for number, path, mode in ((0, os.devnull, "rb"), (1, os.path.join(_FOLDER, "out"), "ab")):
        with open(path, mode) as file:
            os.dup2(file.fileno(), number)
    for stream in (sys.stdout, sys.stderr):  # As the caller reads them, whatever this machine's code page.
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding="utf-8", errors=stream.errors, newline="\n", line_buffering=True)
    return client


def main() -> None:
    _c_library()  # Before a module of the user's can hide any that it needs.
    client, interpreter, modules = _take_streams(), Interpreter(), None
    client.send("hello", python_version())
    idle_s, is_staying = _LONGEST_IDLE_S, False
    while True:
        kind, *details = client.next(None if is_staying else idle_s)
        began = time.perf_counter()
        if kind == "call":
            outcome = _outcome(interpreter.call, details[1])
            if client.is_fork:
                os._exit(0)
            client.send("done", details[0], time.perf_counter() - began, outcome)
        elif kind == "stay":
            is_staying = details[0]
        elif kind == "path":
            sys.path[:] = [*details[0], ""]  # The last is for modules that were sent to a sandbox.
            importlib.invalidate_caches()
        elif kind == "local names":
            if not modules:
                modules = ClientsModules(client)
                sys.meta_path[:] = [modules, *sys.meta_path, ClientsModules(client)]
                sys.path += [_MODULES, ""]  # The first is for programs that a call starts with this path.
            modules.names = set(details[0])
        elif kind == "start":
            outcome = _outcome(interpreter.initialize if details[0] else bool, details[0])
            client.send(*(("broken", outcome) if outcome[2] else ("ready",)))
            idle_s = min(max(_IDLE_S, time.perf_counter() - began), _LONGEST_IDLE_S)
        else:
            client.send("left")
            os._exit(0)  # With no waiting for threads that the calls have left running.


if __name__ == "__main__":
    main()
