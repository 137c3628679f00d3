"""The starter's commands. A job's path is `_add` (from the startd), `_attach` (from a shadow), `_remove`."""

import asyncio
import contextlib
import hmac
import os
from functools import cache

from ...protocol.auth.acl import Policy
from ...protocol.auth.tokens import Kind, Verification, prove
from ...protocol.commands.attempts import (
    AddAttempts,
    AskAttendance,
    AskCache,
    Attach,
    AttemptRemoved,
    Attendance,
    CacheTerms,
    ConfineAttempt,
    HoldAttempt,
    LeaveWhenSaved,
    MeasureAttempt,
    NewAttempt,
    NoteFullDisk,
    NoteSuspension,
    ReadExcerpt,
    RecallAttempts,
    RemoveAttempt,
    RunVisit,
    Turns,
    Usage,
)
from ...protocol.commands.broker import CallBack
from ...protocol.commands.file_waits import NoteFileWait
from ...protocol.commands.parallel import Cue, TakeCue
from ...protocol.commands.queue import VisitEnded
from ...protocol.errors import Cause, PeerError, Refused
from ...protocol.identity import Peer, Service
from ...protocol.net.addresses import Address
from ...protocol.rpc.connection import Incoming
from ...protocol.rpc.dispatch import Dispatcher
from ...protocol.rpc.endpoint import describe
from ...protocol.wire.command import Done
from ..core.jobs.file_servers import FileServers
from ..core.runtime.context import CannotRun, Context, monotonic
from ..core.runtime.user_processes import report_to_parent
from .access.exec import run_command
from .access.interactive import InteractiveShell
from .access.tail import send_excerpt
from .access.worker import Worker
from .attempt import Attempt
from .cgroup_barrier import CgroupBarrier
from .checkpoint.upload import CheckpointHook
from .parallel.node import ParallelNode
from .run import ReportBatch, Run
from .sandbox.folder import Sandbox
from .sandbox.input_cache import GrantedCache, InputCache
from .sandbox.python_trees import PythonTrees

_SHADOW = Peer("a shadow", frozenset())


class Starter:
    def __init__(self, context: Context) -> None:
        self._context = context
        self._attempts: dict[str, Attempt] = {}
        self._real_path = cache(os.path.realpath)
        self._cache = InputCache(context)
        self._python_trees = PythonTrees(context)
        self._servers = FileServers(context, self._report_wait, starts_programs=True)
        self._shadows: dict[str, Incoming] = {}  # Each attempt's Attach call.
        self._runs: dict[str, Run] = {}  # By claim.
        self._reports = ReportBatch()
        self._cleaning: set[asyncio.Task[None]] = set()

    async def run(self) -> None:
        context = self._context
        for_shadows = Dispatcher(Policy(allow={}, deny={}), context.log)
        for_shadows.add(Attach, self._attach)
        for_shadows.add(AskCache, self._ask_cache)
        for_shadows.add(ReadExcerpt, self._tail)
        for_shadows.add(RunVisit, self._exec)
        for_shadows.add(TakeCue, self._start_or_stop_node)
        try:
            port = await context.endpoint.listen(Service.STARTER, self._verify, for_shadows)
        except OSError as error:
            raise CannotRun(f"Cannot listen: {describe(error)}.") from None
        for_parent = Dispatcher(None, context.log)
        for_parent.add(AddAttempts, self._add)
        for_parent.add(RecallAttempts, self._recall)
        for_parent.add(RemoveAttempt, self._remove)
        for_parent.add(LeaveWhenSaved, self._leave_when_saved)
        for_parent.add(MeasureAttempt, self._measure)
        for_parent.add(AskAttendance, self._status)
        for_parent.add(ConfineAttempt, self._confine)
        for_parent.add(HoldAttempt, self._note_overrun)
        for_parent.add(NoteSuspension, self._note_suspension)
        for_parent.add(NoteFullDisk, self._note_full_disk)
        for_parent.add(CallBack, self._call_back)
        await report_to_parent(context, for_parent, port)
        await context.stopping.wait()
        context.endpoint.close()
        attempts = list(reversed(self._attempts.values()))  # Those that wait, before they can get their turn.
        await asyncio.gather(*(each.stop("the starter is stopping", 0) for each in attempts))
        attempts += [each for run in self._runs.values() for each in run.spares]
        # The startd deletes the Python trees, which can take longer than a starter has to stop.
        await asyncio.gather(*(each.release() for each in attempts), *self._cleaning, self._cache.clear())

    def _verify(self, kind: Kind, claims: bytes, ip: str) -> Verification:
        attempt = self._attempts.get(claims.decode("ascii", "replace")) if kind is Kind.ATTEMPT else None
        if not attempt:
            raise Refused(Cause.DENIED, "the starter has no such attempt")
        return Verification(attempt.job.assignment.key, _SHADOW)

    async def _call_back(self, request: CallBack, call: Incoming) -> Done:
        await self._context.endpoint.call_back(
            Address(request.host, request.port), request.meeting, request.caller_ip
        )
        return Done()

    async def _add(self, request: AddAttempts, call: Incoming) -> Done:
        """Ends the released attempts, and makes the new ones, in the same folders where it can."""
        released = [self._attempts[each] for each in request.released if each in self._attempts]
        for earlier in reversed(released):
            if earlier.has_shadow or not earlier.job.over.is_set():
                await earlier.stop("its claim went on to another job", 0)
        for earlier in released:
            self._forget(earlier)
        run = self._runs.get(request.claim)
        spares = run.spares if run else []
        spares += released
        try:
            for new in request.attempts:
                if new.assignment.attempt not in self._attempts:
                    self._add_one(request.claim, new, spares)
        finally:
            if not run:  # These jobs are the first of theirs, and may be the only ones.
                self._release(spares)
        return Done()

    def _release(self, attempts: list[Attempt]) -> None:
        """Begins to delete their sandboxes, and empties the list."""
        while attempts:
            cleaning = self._context.spawn(attempts.pop().release(), "clean up")
            self._cleaning.add(cleaning)
            cleaning.add_done_callback(self._cleaning.discard)

    def _add_one(self, claim: str, new: NewAttempt, spares: list[Attempt]) -> None:
        """Makes an attempt and its sandbox, for which it takes the folder of one of the `spares`."""
        # Without links, so that what is inside it can be told from what is not.
        folder, name = os.path.split(new.sandbox)
        sandbox = Sandbox(os.path.join(self._real_path(folder), name))
        if spares and not (earlier := spares.pop()).recycle_sandbox(sandbox):
            self._release([earlier])
        inputs = GrantedCache(self._cache, new.cache) if new.cache else None
        run = self._runs.get(claim) or Run(claim, self._reports)
        attempt = Attempt(self._context, new, sandbox, inputs, self._servers, self._python_trees, run)
        self._attempts[attempt.id], self._runs[claim] = attempt, run
        run.add(attempt)

    def _forget(self, attempt: Attempt) -> None:
        if self._attempts.pop(attempt.id, None):
            attempt.run.remove(attempt)
            if not attempt.run.attempts:
                del self._runs[attempt.run.claim]
                self._release(attempt.run.spares)

    async def _recall(self, request: RecallAttempts, call: Incoming) -> Turns:
        if not (run := self._runs.get(request.claim)):
            return Turns("", [])
        self._release(run.spares)
        return run.recall()

    async def _attach(self, request: Attach, call: Incoming) -> Done:
        attempt = self._authorized(request, call)
        self._shadows[request.attempt] = call
        try:
            await attempt.serve(call, request)
        finally:
            if self._shadows.get(request.attempt) is call:
                del self._shadows[request.attempt]
        return Done()

    async def _remove(self, request: RemoveAttempt, call: Incoming) -> AttemptRemoved:
        attempt = self._attempts.get(request.attempt)
        if not attempt:
            return AttemptRemoved()
        progress = attempt.job.lifecycle.progress
        progress.vacate_code = progress.vacate_code or request.vacate_code
        await attempt.stop(request.reason, request.grace_s, request.hold)
        if not request.keeps_sandbox:
            await attempt.release()
            self._forget(attempt)
        usage = progress.usage if progress.started else None
        return AttemptRemoved(usage, progress.exit, bool(progress.hold), progress.vacate_code)

    async def _leave_when_saved(self, request: LeaveWhenSaved, call: Incoming) -> Done:
        for hook in self._find(request.attempt).job.hooks:
            hook.leave_when_saved(request.reason)
        return Done()

    async def _measure(self, request: MeasureAttempt, call: Incoming) -> Usage:
        attempt = self._find(request.attempt)
        if not attempt.job.is_running:
            raise Refused(Cause.UNKNOWN, "the job is not running")
        return await attempt.measure()

    async def _status(self, request: AskAttendance, call: Incoming) -> Attendance:
        attempt = self._find(request.attempt)
        lifecycle, checkpoints = attempt.job.lifecycle, attempt.job.hook(CheckpointHook)
        has_started = lifecycle.progress.started
        alone_s = 0.0 if attempt.has_shadow or has_started else monotonic() - attempt.detached_at
        can_save = attempt.has_shadow and lifecycle.is_active
        return Attendance(has_started, alone_s, bool(can_save and checkpoints and checkpoints.is_recent))

    async def _confine(self, request: ConfineAttempt, call: Incoming) -> Done:
        if not (barrier := self._find(request.attempt).job.hook(CgroupBarrier)):
            raise Refused(Cause.INVALID, "the attempt is not confined")
        await barrier.serve(call)
        return Done()

    async def _note_suspension(self, request: NoteSuspension, call: Incoming) -> Done:
        self._find(request.attempt).note_suspension(request.serial)
        return Done()

    async def _note_full_disk(self, request: NoteFullDisk, call: Incoming) -> Done:
        await asyncio.gather(*(attempt.note_full_disk(request.for_s) for attempt in self._attempts.values()))
        return Done()

    async def _note_overrun(self, request: HoldAttempt, call: Incoming) -> Done:
        if attempt := self._attempts.get(request.overrun.attempt):
            attempt.job.lifecycle.limit_exceeded(request.overrun)
        return Done()

    def _report_wait(self, attempt: str, path: str) -> None:
        if call := self._shadows.get(attempt):
            with contextlib.suppress(PeerError):
                call.connection.open(NoteFileWait(attempt, path)).let_finish()

    async def _ask_cache(self, request: AskCache, call: Incoming) -> CacheTerms:
        inputs = self._authorized(request, call).cache
        return CacheTerms(inputs.grant.room_kib * 1024 if inputs else 0)

    async def _tail(self, request: ReadExcerpt, call: Incoming) -> Done:
        await send_excerpt(self._authorized(request, call).job, call, request.excerpt)
        return Done()

    async def _exec(self, request: RunVisit, call: Incoming) -> VisitEnded:
        job = self._authorized(request, call).job
        if not job.process:
            raise Refused(Cause.UNAVAILABLE, "the job is not running")
        if request.visit.worker and (worker := job.hook(Worker)):
            return await worker.connect(call, request.visit)
        if request.visit.step and (shell := job.hook(InteractiveShell)):
            return await shell.connect(call, request.visit)
        return await run_command(job, call, request.visit)

    async def _start_or_stop_node(self, request: TakeCue, call: Incoming) -> Done:
        if not (node := self._authorized(request, call).job.hook(ParallelNode)):
            raise Refused(Cause.INVALID, "the attempt is no node of a parallel job")
        if request.cue is Cue.START:
            node.allow_start()
        else:
            node.stop(request.grace_s)
        return Done()

    def _find(self, attempt_id: str) -> Attempt:
        if attempt_id not in self._attempts:
            raise Refused(Cause.UNKNOWN, "the starter has no such attempt")
        return self._attempts[attempt_id]

    def _authorized(
        self, request: AskCache | Attach | ReadExcerpt | RunVisit | TakeCue, call: Incoming
    ) -> Attempt:
        """Gives the attempt that a shadow names, if the request proves that the shadow has its key."""
        attempt = self._find(request.attempt)
        proof = prove(attempt.job.assignment.key, call.connection.established.transcript)
        if not hmac.compare_digest(proof, request.proof):
            raise Refused(Cause.DENIED, f"{call.peer} does not have the key of attempt {request.attempt}")
        return attempt
