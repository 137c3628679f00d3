"""Which copy of pycondor a master runs, which it restarts into, and which it could go back to."""

import asyncio
import contextlib
import json
import logging
import os
import sys
import tempfile
from dataclasses import dataclass, field, replace
from functools import partial
from typing import IO, NamedTuple

from ....config import Config, ConfigError, knobs
from ....config.home import ON_DEMAND_VARIABLE
from ....config.pinning import HANDOVER, PIN, pin, unpin
from ....protocol.errors import Cause, ProtocolError, Refused
from ....protocol.host import python_command
from ....protocol.util.files import last_output
from ....protocol.wire.codec import decode, encode
from ...core.platform.world import Program
from ...core.runtime.context import Context, monotonic
from ...core.runtime.run_program import run_to_end
from ...host.system import restarting
from ..config_check import check_node
from . import snapshot
from .snapshot import CodeCopy

_AUDITION_TIMEOUT_S = 300.0  # It may have to compile everything, beside busy jobs and a virus scanner.
_PASS_LASTS_S = 15.0
_SHOWN_CHARACTERS = 500
_MOST_OUTPUT_BYTES = 16 * 1024 * 1024  # Far more than an audition's result takes.


@dataclass
class AuditionResult:
    """What audition.py found. Like Handover, it passes between versions, so a new field needs a default."""

    version: str = ""  # Empty if it could not even say.
    code: CodeCopy | None = None
    error: str = ""
    warnings: list[str] = field(default_factory=list)


@dataclass
class Handover:
    code: CodeCopy | None = None  # None for a master that runs the installed files themselves.
    previous: CodeCopy | None = None  # Until `code` has shown that it works.
    off: list[str] = field(default_factory=list)  # Daemons that are to stay so.
    rejected: AuditionResult | None = None  # A later version, which did not work here.


class _PassedAudition(NamedTuple):
    result: AuditionResult
    stamp: str
    at: float


class Versions:
    def __init__(self, given: Handover | None = None, why_in_place: str = "") -> None:
        self.given, self.why_in_place = given or Handover(), why_in_place
        self.running = self.given.code
        self._next = Handover()
        self._passed: _PassedAudition | None = None  # Of what is installed.
        self._lock = asyncio.Lock()

    @classmethod
    def begin(cls, config: Config, log: logging.Logger, *, is_tied: bool) -> "Versions":
        """Takes the handover, or makes a first copy. A brief master (`is_tied`, or on demand) needs none."""
        with contextlib.suppress(ValueError, ProtocolError):
            given = decode(Handover, json.loads(os.environ.pop(HANDOVER, "")))
            if given.code and given.code.folder == os.environ.get(PIN):
                snapshot.remove_copies(config.home, but=[given.code, given.previous])
                return cls(given)
        is_brief = is_tied or ON_DEMAND_VARIABLE in os.environ
        if is_brief and not config.is_set(knobs.MASTER_NEW_BINARY_RESTART.name):
            return cls()
        if sys.flags.ignore_environment or os.pathsep in str(config.home):
            cause = f"this Python ignores PYTHONPATH, or its home's path has a {os.pathsep!r}"
        else:
            try:
                restarting.make_room_for_code(config.home / snapshot.COPIES)
                if PIN not in os.environ:  # Or this process may be running one of them.
                    snapshot.remove_copies(config.home, but=[])
                snapshot.enter(code := snapshot.copy_installed(config.home))
                return cls(Handover(code))
            except OSError as error:
                cause = f"{error.filename or config.home}: {error.strerror}"
        why = f"The node has no copy of pycondor of its own ({cause}). Stop it before you install another."
        log.warning("%s", why)
        return cls(why_in_place=why)

    async def try_installed(self, context: Context) -> AuditionResult:
        assert self.running
        async with self._lock:
            stamp = await context.world.offload(partial(snapshot.stamp_of, self.running.sources))
            result = await self._audition(context, None)
            self._passed = None if result.error else _PassedAudition(result, stamp, monotonic())
            await self._remove_unused_copies(context)
            return result

    async def check_restart(self, context: Context) -> list[str]:
        """Whether a new master could start with what is installed. Gives warnings. Raises Refused."""
        if not self.running:
            return await check_node(context)
        return _passing(await self.try_installed(context)).warnings

    async def prepare_restart(self, context: Context, off: list[str]) -> None:
        """Checks what is installed, and chooses it. The node is down, so a recent check is not repeated."""
        if not self.running:
            await check_node(context)
            return
        code = _passing(await self._recent_pass(context) or await self.try_installed(context)).code
        previous = self.running if code and code.digest != self.running.digest else None
        self._next = Handover(code, previous, off)

    async def prepare_same_version(self, context: Context, off: list[str]) -> None:
        """Chooses the version that runs, for a restart that only takes up settings. Raises Refused."""
        await check_node(context)
        self._next = replace(self.given, off=off)

    def choose_running(self) -> None:
        """Chooses the version that runs, still on probation if it is now."""
        self._next = self.given

    async def check_previous(self, context: Context) -> None:
        """Whether the previous version could still run the node. Raises Refused."""
        _passing(await self._audition(context, self.given.previous))

    def choose_previous(self, fault: str, off: list[str] | None = None) -> bool:
        """Chooses the previous version, if this one is still on probation."""
        if not self.running or not self.given.previous:
            return False
        rejected = AuditionResult(self.running.version, self.running, fault)
        self._next = Handover(self.given.previous, None, self.given.off if off is None else off, rejected)
        return True

    def hand_over(self) -> None:
        """Sets the variables with which the next master starts."""
        if self._next.code:
            pin(os.environ, self._next.code.folder)
            os.environ[HANDOVER] = json.dumps(encode(self._next))

    async def end_probation(self, context: Context) -> None:
        async with self._lock:
            self.given.previous = None
            await self._remove_unused_copies(context)

    async def _recent_pass(self, context: Context) -> AuditionResult | None:
        if not self.running or not (passed := self._passed) or monotonic() - passed.at > _PASS_LASTS_S:
            return None
        try:
            context.load_config().check()
        except ConfigError:
            return None
        stamp = await context.world.offload(partial(snapshot.stamp_of, self.running.sources))
        return passed.result if stamp == passed.stamp and passed is self._passed else None

    async def _remove_unused_copies(self, context: Context) -> None:
        passed = self._passed and self._passed.result.code
        in_use = [self.running, self.given.previous, self._next.code, passed]
        await context.world.offload(partial(snapshot.remove_copies, context.home, but=in_use))

    async def _audition(self, context: Context, of: CodeCopy | None) -> AuditionResult:
        """Runs audition.py from that copy, or with None from what is installed."""
        (_, *words), variables = python_command("pycondor.daemons.master.audition")
        python = restarting.installed_python()
        environment, name = {**os.environ, **variables}, f"audition-{os.urandom(4).hex()}"
        if of:
            pin(environment, of.folder)
        else:
            unpin(environment)
        try:
            with tempfile.TemporaryFile() as stdout, tempfile.TemporaryFile() as stderr:
                streams = None, stdout.fileno(), stderr.fileno()
                # As a job, or it would be ended as a stray whenever one of the daemons dies.
                program = Program(python, words, environment, ".", *streams, name, False)
                ending = await run_to_end(context.world.start_job, program, _AUDITION_TIMEOUT_S)
                last_error = _last_line(stderr)[-_SHOWN_CHARACTERS:] or f"it {ending}"
                return _read_result(_last_line(stdout), last_error)
        except TimeoutError:
            return AuditionResult(
                error=f"a new master took over {_AUDITION_TIMEOUT_S:g} s to check the node."
            )
        except OSError as error:
            return AuditionResult(error=f"a new master cannot be started ({error}). Check the installation.")


def _passing(result: AuditionResult) -> AuditionResult:
    if result.error:
        raise Refused(Cause.INVALID, result.error)
    return result


def _last_line(file: IO[bytes]) -> str:
    return last_output(file, _MOST_OUTPUT_BYTES).rpartition("\n")[2]


def _read_result(answer: str, last_error: str) -> AuditionResult:
    try:
        result = decode(AuditionResult, json.loads(answer))
    except (ValueError, ProtocolError):
        return AuditionResult(
            error=f"a new master cannot start ({last_error}). Install pycondor again, or another version."
        )
    # Its daemons' standard error came to us.
    result.error = result.error.replace("; the master's standard error has the details", f": {last_error}")
    return result
