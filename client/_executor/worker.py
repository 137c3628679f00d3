"""One run of a worker, as its executor sees it: the calls that it has been given, and what it says of them.

It does no I/O of its own. The dispatcher carries its `stream`, and the scheduler acts on what it collects.
"""

import codecs
import os
import pickle
import sys
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any, TextIO

from ...protocol.commands.workers import Kind
from ...protocol.transfer.sending import CHUNK_BYTES
from ...protocol.wire.resumable import ResumableStream
from . import local_modules
from .calls import Call, Outcome
from .pickling import Pickled, Piece
from .worker_main import LENGTH_BYTES, MARKER, framed, python_version

# The first line that it reads is the text of `worker_main`, whose imports no file in its folder may hide.
ARGUMENTS = (
    "\"-c 'import sys; sys.path[:] = filter(None, sys.path); "
    "exec(eval(sys.stdin.buffer.readline()), dict(__name__=__name__))'\""
)
_PROGRAM = f"{files(__package__).joinpath('worker_main.py').read_text('utf-8')!a}\n".encode()
_SHOWN_ERROR_BYTES = 2000
_ALWAYS_CACHED_BYTES = 4 * 1024 * 1024  # A smaller piece is worth a place in the cache only if it is shared.


@dataclass
class Setup:
    """What every worker of an executor is told before its calls."""

    initializer: Pickled | None
    has_own_python: Callable[[], bool]  # The workers run the caller's interpreter, and see its files.
    import_path: list[str] = field(default_factory=list)  # The caller's. A change makes a new list.


class Worker:
    def __init__(self, attempt: str, setup: Setup, now: float) -> None:
        self.attempt, self.began_at, self.ready_at = attempt, now, 0.0
        self.stream = ResumableStream()
        self.line: deque[Call] = deque()  # Those that it has not answered. The first is running.
        self.line_bytes = self.answered = self.printed_bytes = 0
        self.running_since = now
        self.answers: list[tuple[Call, Outcome]] = []
        self.busy_s = 0.0  # That the answers took.
        self.returned: list[Call] = []  # Those that it will not run after all.
        self.recalled_at = 0.0  # While a recall is unanswered.
        self.wrote_at = 0.0  # When its calls first left outputs in its sandbox.
        self.is_wanted_back = False  # By its machine.
        self.is_leaving = False  # It gets no more calls.
        self.has_left = False  # In good order, and not in the middle of a call.
        self.status: int | None = None  # Once its program has ended.
        self.fault = ""  # Why it is of no use.
        self.initializer_error: Outcome | None = None
        self.last_errors = b""
        self._setup, self._import_path = setup, setup.import_path
        self._out, self._err = (codecs.getincrementaldecoder("utf-8")("replace") for _ in range(2))
        self._heard, self._has_greeted, self._has_started = bytearray(), False, False
        self._is_ignored = False
        self._given, self._unsent = 0, deque[Call]()  # The end of the line, which waits for pieces.
        self._offered: dict[str, Piece] = {}
        self._stored: set[str] = set()
        self.stream.put(Kind.DATA, _PROGRAM)

    @property
    def running(self) -> Call | None:
        return self.line[0] if len(self.line) > len(self._unsent) and not self.has_left else None

    def give(self, call: Call, now: float) -> None:
        """Adds a call to the line. `send_calls` sends those that have been added."""
        self._given = call.number = self._given + 1
        if not self.line:
            self.running_since = now
        self.line.append(call)
        self._unsent.append(call)
        self.line_bytes += _size(call)
        self._offer(call.pickled)

    def send_calls(self) -> None:
        if self._has_started and self._import_path is not self._setup.import_path:
            self._send_imports()
        calls = []
        while self._unsent and self._has_all(self._unsent[0].pickled):
            call = self._unsent.popleft()
            calls.append((call.number, call.pickled.for_worker()))
        if calls:
            self._send("calls", calls)
            self.line[0].task.is_executing = True

    def recall(self, now: float) -> None:
        """Asks for the calls back that it has not begun."""
        self._take_back({call.number for call in self._unsent})
        self._unsent.clear()
        if len(self.line) > 1 and not self.recalled_at:
            self.recalled_at = now
            self._send("recall")

    def leave(self, now: float) -> None:
        """Has it end after the call that it is running."""
        if not self.is_leaving:
            self.is_leaving = True
            self.recall(now)
            self._send("leave")

    def take_line(self, but_first: bool = False) -> list[Call]:
        """Gives the unanswered calls of a worker that has ended."""
        self._unsent.clear()
        self._take_back({call.number for call in list(self.line)[but_first:]})
        calls, self.returned = self.returned, []
        return calls

    def withdraw(self, calls: list[Call]) -> None:
        """Takes away calls whose fate is decided. The worker is ending, and its answers no longer count."""
        self._is_ignored, gone = True, set(calls)
        self.answers = [answer for answer in self.answers if answer[0] not in gone]
        self.line = deque(call for call in self.line if call not in gone)
        self.returned = [call for call in self.returned if call not in gone]
        self._unsent = deque(self.line)

    def hear(self, kind: int, value: Any, now: float) -> None:
        """Takes an item of its stream."""
        match kind:
            case Kind.DATA if not self._is_ignored:
                self._heard += value
                self._read_messages(now)
            case Kind.OUT:
                self.printed_bytes += len(value)
                _relay(self._out.decode(value), sys.stdout)
            case Kind.ERR:
                self.printed_bytes += len(value)
                self.last_errors = (self.last_errors + value)[-_SHOWN_ERROR_BYTES:]
                _relay(self._err.decode(value), sys.stderr)
            case Kind.WROTE if self.ready_at:
                self.wrote_at = self.wrote_at or now
            case Kind.LEAVE:
                self.is_wanted_back = bool(value)
            case Kind.WANTED:
                self._put_in_chunks(self._offered[value].data, value)
            case Kind.STORED if not self._is_ignored:
                self._stored.add(value)
                self._start()
                self.send_calls()
                self._send("stay", len(self._stored) < len(self._offered))
            case Kind.STOPPING:  # What a call makes of the signal is not its outcome.
                self.leave(now)
                self._is_ignored = True
            case Kind.ENDED:
                self.status, self.is_leaving = value, True
                self.stream.confirm()

    def _read_messages(self, now: float) -> None:
        if not self._has_greeted:
            printed, marker, rest = self._heard.partition(MARKER)
            if not marker:
                return
            self._has_greeted = True
            _relay(self._out.decode(printed), sys.stdout)
            self._heard = rest
        start, answered = 0, self.answered
        with memoryview(self._heard) as heard:
            while (body := start + LENGTH_BYTES) <= len(heard):
                if (end := body + int.from_bytes(heard[start:body])) > len(heard):
                    break
                self._take(pickle.loads(heard[body:end]), now)
                start = end
        del self._heard[:start]
        if self.answered > answered:
            self.running_since = now
            if call := self.running:
                call.task.is_executing = True

    def _take(self, message: tuple[Any, ...], now: float) -> None:
        match message:
            case "done", _, seconds, outcome:
                self.answers.append((call := self.line.popleft(), Outcome(*outcome)))
                self.line_bytes -= _size(call)
                self.answered, self.busy_s = self.answered + 1, self.busy_s + seconds
            case "recalled", numbers:
                self.recalled_at = 0.0
                self._take_back(set(numbers))
            case "import", name:
                self._send("module", local_modules.files_of(name))
            case "hello", version if version != python_version():
                self.fault = f"its Python is {version}, and calls from {python_version()} need the same"
            case "hello", _:
                self._send_imports()
                if self._setup.initializer:
                    self._offer(self._setup.initializer)
                self._start()
            case ("ready",):
                self.ready_at = now
            case "broken", outcome:
                self.initializer_error = Outcome(*outcome)
            case ("left",):
                self.has_left = self.is_leaving = True

    def _start(self) -> None:
        initializer = self._setup.initializer
        if not self._has_started and (not initializer or self._has_all(initializer)):
            self._has_started = True
            self._send("start", initializer and initializer.for_worker())

    def _send_imports(self) -> None:
        self._import_path = self._setup.import_path
        if self._setup.has_own_python():
            # An entry that is no path may be the name of an editable package's hook.
            paths = [
                os.path.abspath(each) if os.path.exists(each or ".") else each for each in self._import_path
            ]
            self._send("path", paths)
        else:
            self._send("local names", local_modules.local_names())

    def _take_back(self, numbers: set[int]) -> None:
        if numbers:
            returned = [call for call in self.line if call.number in numbers]
            self.line = deque(call for call in self.line if call.number not in numbers)
            self.line_bytes -= sum(map(_size, returned))
            self.returned += returned

    def _offer(self, pickled: Pickled) -> None:
        """Offers the pieces that the worker lacks, and makes room for them."""
        if not (new := {each.key: each for each in pickled.pieces if each.key not in self._offered}):
            return
        needed = {piece.key for call in self.line for piece in call.pickled.pieces}
        for key in self._stored - needed:
            self._stored.remove(key)
            del self._offered[key]
            self.stream.put(Kind.DROP, key)
        self._offered |= new
        self._send("stay", True)
        for key, piece in new.items():
            self.stream.put(
                Kind.OFFER, [key, size := len(piece.data), piece.is_shared or size >= _ALWAYS_CACHED_BYTES]
            )

    def _has_all(self, pickled: Pickled) -> bool:
        return all(piece.key in self._stored for piece in pickled.pieces)

    def _send(self, *message: object) -> None:
        self._put_in_chunks(framed(*message))

    def _put_in_chunks(self, data: bytes, key: str = "") -> None:
        for start in range(0, len(data), CHUNK_BYTES):
            chunk = memoryview(data)[start : start + CHUNK_BYTES]
            self.stream.put(*((Kind.PIECE, [key, chunk]) if key else (Kind.DATA, chunk)))


def _size(call: Call) -> int:
    """Gives what it counts for in a line. A piece counts as much as the most that may be sent in a call."""
    return sum(len(part) if isinstance(part, bytes) else CHUNK_BYTES for part in call.pickled.parts)


def _relay(text: str, stream: TextIO | None) -> None:
    if text and stream:
        with suppress(OSError, ValueError):  # A closed stream must not cost the result.
            stream.write(text)
