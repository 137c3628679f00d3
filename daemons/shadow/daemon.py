"""The shadow's commands. `_run_attempt` is on every job's path, and `_publish` follows it."""

import asyncio
import contextlib
import errno
import hmac
from collections.abc import Awaitable, Callable
from functools import partial

from ...classad import ClassAd
from ...classad.python_environment import archives_of
from ...classad.vocabulary import HoldCode
from ...protocol.auth.acl import Policy
from ...protocol.auth.tokens import Credential, Kind, prove
from ...protocol.commands.attempts import (
    AppendEvents,
    Assignment,
    DiscardOutputs,
    DropNodes,
    EventsAppended,
    FalseStart,
    Hold,
    LogFailure,
    Outcome,
    PeekAttempt,
    Progress,
    Published,
    PublishOutputs,
    RunAttempt,
    RunVisit,
    Step,
    SyncEvents,
    VisitAttempt,
)
from ...protocol.commands.broker import Introduce, Introduced, IntroduceShadow
from ...protocol.commands.file_waits import NoteFileWait, ReportFileWait
from ...protocol.commands.parallel import (
    Answer,
    AskQuestion,
    CueNode,
    NodeOutputs,
    PassQuestion,
    PublishNodes,
    TakeCue,
)
from ...protocol.commands.python_archives import FetchArchive
from ...protocol.commands.queue import VisitEnded
from ...protocol.commands.spool import AskSpoolRoom, SpoolRoomGiven
from ...protocol.errors import Cause, PeerError, Refused, Unreachable
from ...protocol.formats.event_log_writer import append_events, sync_log
from ...protocol.formats.file_notes import joined
from ...protocol.identity import Service
from ...protocol.net.addresses import Address
from ...protocol.rpc.connection import Connection, Incoming
from ...protocol.rpc.dispatch import Dispatcher
from ...protocol.rpc.routing import Callee, Router
from ...protocol.transfer.name_collisions import keep_apart
from ...protocol.transfer.staging import Staging
from ...protocol.wire.codec import decode
from ...protocol.wire.command import Done
from ..core.jobs.file_servers import SLOW_S, FileServers, JobDisk, file_call_timeout
from ..core.pool.connections import Connections, watch_own_address
from ..core.runtime.context import Context
from ..core.runtime.user_processes import report_to_parent
from .attempt import run_attempt
from .cache_keys import FileDigests
from .group_fsync import GroupFsync
from .last_states import LastStates
from .outputs import Outputs
from .python_archives import PythonArchives
from .spool import AnyStaging, Spool
from .streaming import excerpt_request
from .workspace import InPlace, InSandbox, Workspace

_TRANSIENT_ERRORS = {errno.ENOSPC, errno.EDQUOT, errno.EIO, errno.ESTALE, errno.EMFILE, errno.ENFILE}


class Shadow:
    """Handles one user's files. It keeps no state that matters, so a successor can take over any work."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self._starters: Connections[tuple[str, str]] = Connections()
        self._router = Router(context.endpoint, self._ask_broker, context.log)
        self._spool = Spool(context)
        self._archives = PythonArchives(context)
        self._archive_bytes: dict[str, int] = {}  # Sent for each attempt, besides its inputs.
        self._group_fsync = GroupFsync(context)
        self._servers = FileServers(context, self._report_wait)
        self._log_servers = FileServers(context, _ignore_wait)
        self._outputs = Outputs(self._spool, self._group_fsync, self._servers)
        self._digests = FileDigests(context.launch.lasting_secret)
        self._attempts: dict[str, tuple[RunAttempt, Connection]] = {}  # With the starter, by attempt.
        self._schedd: Connection | None = None
        self._own_address_watch: asyncio.Task[None] | None = None
        self._unreported: dict[str, ClassAd] = {}  # Attempts whose staged outputs nobody is counting on.
        self._nodes: dict[Incoming, Assignment] = {}  # Of parallel jobs, by the call that runs each.
        self._for_starters = Dispatcher(Policy(allow={}, deny={}), context.log)
        self._for_starters.add(AskQuestion, self._forward_kv_request)
        self._for_starters.add(NoteFileWait, self._forward_wait)
        self._for_starters.add(FetchArchive, self._send_archive)

    async def run(self) -> None:
        dispatcher = Dispatcher(None, self._context.log)
        dispatcher.add(RunAttempt, self._run_attempt)
        dispatcher.add(PeekAttempt, self._tail)
        dispatcher.add(VisitAttempt, self._exec)
        dispatcher.add(CueNode, self._start_or_stop_node)
        dispatcher.add(PublishOutputs, self._publish)
        dispatcher.add(PublishNodes, self._publish_nodes)
        dispatcher.add(DiscardOutputs, self._discard)
        dispatcher.add(AppendEvents, self._append_events)
        dispatcher.add(SyncEvents, self._sync_events)
        dispatcher.add(DropNodes, self._drop_nodes)
        self._spool.serve(dispatcher)
        self._archives.serve(dispatcher)
        LastStates(self._context, self._log_servers).serve(dispatcher)
        self._schedd = await report_to_parent(self._context, dispatcher)
        await self._context.stopping.wait()
        self._context.endpoint.close()
        # A successor would fetch them afresh, and there may never be one.
        discards = [self._discard_staged(attempt, job, SLOW_S) for attempt, job in self._unreported.items()]
        await asyncio.gather(*discards)

    async def _run_attempt(self, request: RunAttempt, call: Incoming) -> Outcome:
        """Connects to the attempt's starter, and sees the attempt through until its outputs are staged."""
        assignment = request.assignment
        try:
            staging = self._spool.staging(assignment.attempt, assignment.job, in_place=assignment.in_place)
        except PermissionError as error:
            reason = f"The job cannot be started: {error.strerror}. Submit it with -spool."
            return Outcome(Progress(hold=Hold(HoldCode.IWD_ERROR.value, errno.EPERM, reason)))
        try:
            starter = await self._starter(request)
        except PeerError as error:
            return Outcome(Progress(), false_start=FalseStart(Step.STARTER, str(error)))
        workspace = self._workspace(assignment, staging)
        if workspace.transfers_files:
            self._unreported[assignment.attempt] = assignment.job
        if assignment.node is not None:
            self._nodes[call] = assignment
        starter.dispatch = self._for_starters
        self._attempts[assignment.attempt] = entry = request, starter
        try:
            outcome = await run_attempt(request, starter, call, workspace)
        finally:
            self._nodes.pop(call, None)
            archive_bytes = self._archive_bytes.pop(assignment.attempt, 0)
            if self._attempts.get(assignment.attempt) is entry:
                del self._attempts[assignment.attempt]
        self._unreported.pop(assignment.attempt, None)
        if outcome.false_start:
            return outcome
        outcome.input_bytes += archive_bytes
        progress = outcome.progress
        if archive_bytes and progress.hold and not progress.started:
            for digest in archives_of(assignment.job):
                await self._archives.drop_if_damaged(digest)
        self._context.log.info(
            "Attempt %s on %s: %s; %d bytes in, %d out",
            assignment.attempt,
            request.slot,
            progress.hold.reason if progress.hold else progress.exit or f"stopped, as {progress.evicted}",
            outcome.input_bytes,
            outcome.output_bytes,
        )
        return outcome

    def _workspace(self, assignment: Assignment, staging: AnyStaging) -> Workspace:
        disk = self._servers.disk_for(assignment.attempt)
        if assignment.in_place:
            return InPlace(assignment, staging, disk)
        return InSandbox(
            assignment, staging, disk, self._context, self._outputs, self._digests, self._ask_room
        )

    async def _ask_room(self, request: AskSpoolRoom) -> SpoolRoomGiven:
        if not self._schedd:
            raise Unreachable("the shadow is not in touch with its schedd")
        return await self._schedd.call(request, None)

    async def _tail(self, request: PeekAttempt, call: Incoming) -> Done:
        starter = await self._starter(request.run)
        return await starter.relay(excerpt_request(starter, request.run.assignment, request.excerpt), call)

    async def _exec(self, request: VisitAttempt, call: Incoming) -> VisitEnded:
        starter, assignment = await self._starter(request.run), request.run.assignment
        proof = prove(assignment.key, starter.established.transcript)
        return await starter.relay_both_ways(RunVisit(assignment.attempt, proof, request.visit), call)

    async def _forward_kv_request(self, request: AskQuestion, call: Incoming) -> Answer:
        run, _ = self._attempts.get(request.attempt, (None, None))
        running = (*self._nodes.values(), run.assignment) if run else self._nodes.values()
        key = next((each.key for each in running if each.attempt == request.attempt), None)
        transcript = call.connection.established.transcript
        if not self._schedd or not key or not hmac.compare_digest(prove(key, transcript), request.proof):
            raise Refused(Cause.UNKNOWN, "this shadow attends no such job")
        return await self._schedd.call(PassQuestion(request.attempt, key, request.question), None)

    async def _forward_wait(self, request: NoteFileWait, call: Incoming) -> Done:
        run, starter = self._attempts.get(request.attempt, (None, None))
        if not run or starter is not call.connection:
            raise Refused(Cause.UNKNOWN, "this shadow attends no such attempt there")
        self._report_wait(request.attempt, request.path, machine=run.slot.rpartition("@")[2])
        return Done()

    async def _send_archive(self, request: FetchArchive, call: Incoming) -> Done:
        run, starter = self._attempts.get(request.attempt, (None, None))
        with contextlib.suppress(ValueError):
            if run and starter is call.connection and request.digest in archives_of(run.assignment.job):
                size = await self._archives.send(request.digest, call)
                if request.attempt in self._attempts:
                    self._archive_bytes[request.attempt] = self._archive_bytes.get(request.attempt, 0) + size
                return Done()
        raise Refused(Cause.UNKNOWN, "this shadow attends no attempt there that needs that archive")

    def _report_wait(self, attempt: str, path: str, machine: str = "") -> None:
        async def report(schedd: Connection) -> None:
            with contextlib.suppress(PeerError):  # It is repeated.
                if (await schedd.call(ReportFileWait(attempt, path, machine))).is_called_off:
                    self._servers.call_off(attempt)

        if self._schedd:
            self._context.spawn(report(self._schedd), "report a wait")

    async def _start_or_stop_node(self, request: CueNode, call: Incoming) -> Done:
        starter, assignment = await self._starter(request.run), request.run.assignment
        proof = prove(assignment.key, starter.established.transcript)
        return await starter.call(TakeCue(assignment.attempt, proof, request.cue, request.grace_s))

    async def _starter(self, request: RunAttempt) -> Connection:
        # By node too, so that no startd can have its attempts sent down the connection to another's starter.
        return await self._starters.get((request.node, request.starter), partial(self._dial, request))

    async def _dial(self, request: RunAttempt) -> Connection:
        try:
            address = Address.parse(request.starter)
        except ValueError as error:
            raise Unreachable(f"the startd gave a bad address for its starter: {error}") from None
        credential = Credential(Kind.ATTEMPT, request.assignment.attempt.encode(), request.assignment.key)
        if not request.is_here and not self._own_address_watch:
            self._own_address_watch = self._context.spawn(watch_own_address(self._context), "own address")
        return await self._router.connect(
            Callee(Service.STARTER, request.node, address, credential, request.is_here)
        )

    async def _ask_broker(self, request: Introduce) -> Introduced:
        if not self._schedd:
            raise Unreachable("the shadow is not in touch with its schedd")
        return await self._schedd.call(IntroduceShadow(request))

    async def _drop_nodes(self, request: DropNodes, call: Incoming) -> Done:
        for node in request.nodes:
            self._router.forget(node)
        self._starters.cut(request.reason, lambda key: key[0] in request.nodes)
        return Done()

    async def _publish(self, request: PublishOutputs, call: Incoming) -> Published:
        """Renames an attempt's staged outputs into place, now that the schedd has committed its outcome."""
        try:
            return await self._outputs.publish(request)
        except OSError as error:
            kept = f" It is kept as {error.filename}." if error.filename2 else ""
            output = error.filename2 or error.filename
            reason = f"The output {output} cannot be put in place: {error.strerror}.{kept}"
            self._context.log.info("Attempt %s: %s", request.attempt, reason)
            return Published(Hold(HoldCode.TRANSFER_OUTPUT_ERROR.value, error.errno or 0, reason))

    async def _publish_nodes(self, request: PublishNodes, call: Incoming) -> Published:
        nodes = [decode(NodeOutputs, item) async for item in call]
        try:
            renamed = await self._keep_nodes_apart(nodes, request.shared_since)
        except OSError as error:
            reason = f"The nodes' outputs cannot be put in place: {error.filename}: {error.strerror}."
            return Published(Hold(HoldCode.TRANSFER_OUTPUT_ERROR.value, error.errno or 0, reason))
        published, is_called_off = [], False
        for node in nodes:
            disk = self._servers.disk_for(node.attempt)
            if is_called_off:  # Or a removed job would wait for a dead server once for each node.
                disk.call_off()
            published.append(await self._publish(PublishOutputs(node.attempt, node.job), call))
            is_called_off = disk.is_called_off
        hold = next((each.hold for each in published if each.hold), None)
        return Published(hold, renamed, joined(*(each.files for each in published)))

    async def _keep_nodes_apart(self, nodes: list[NodeOutputs], shared_since: float | None) -> int:
        stagings = {each.node: self._spool.staging(each.attempt, each.job) for each in nodes}
        # In the spool each node has a folder of its own.
        at_home = {node: each for node, each in stagings.items() if isinstance(each, Staging)}
        paths = dict.fromkeys(path for staging in at_home.values() for path in staging.home_paths())
        disk = self._servers.disk_for(nodes[0].attempt).at(*paths)
        try:
            return await disk.offload(partial(keep_apart, at_home, self._context.world.sync, shared_since))
        except OSError:
            if disk.is_called_off:  # The job has been removed. Its outputs land when the server answers.
                for staging in at_home.values():
                    disk.run_later(staging.publish)
            raise

    async def _discard(self, request: DiscardOutputs, call: Incoming) -> Done:
        await self._discard_staged(request.attempt, request.job)
        return Done()

    async def _discard_staged(self, attempt: str, job: ClassAd, timeout_s: float | None = None) -> None:
        """Deletes staged outputs. If the wait for a file server is given up, that happens when it answers."""
        self._outputs.forget(attempt)
        with contextlib.suppress(OSError):
            staging = self._spool.staging(attempt, job)
            disk = self._outputs.disk_for(attempt, staging)
            async with file_call_timeout(None if disk.is_local else timeout_s):
                await disk.offload(staging.discard)
        self._unreported.pop(attempt, None)

    async def _append_events(self, request: AppendEvents, call: Incoming) -> EventsAppended:
        """Appends to one of the user's event logs."""

        async def append(disk: JobDisk, path: str) -> EventsAppended:
            work = partial(append_events, path, request.umask, request.events, request.doubtful)
            return EventsAppended(was_empty=await disk.run(work))

        return await self._use_log(request.path, append)

    async def _sync_events(self, request: SyncEvents, call: Incoming) -> EventsAppended:
        async def sync(disk: JobDisk, path: str) -> EventsAppended:
            work = partial(sync_log, path, with_folder=request.with_folder)
            await self._group_fsync.run(disk, None, work, is_small=True)
            return EventsAppended()

        return await self._use_log(request.path, sync)

    async def _use_log(
        self, name: str, work: Callable[[JobDisk, str], Awaitable[EventsAppended]]
    ) -> EventsAppended:
        try:
            if path := self._spool.log_path(name):
                disk = self._log_servers.disk_for(path).at(path)
                # The schedd must learn that the log is stuck. It then offers the events again, and that call
                # waits behind the first, and leaves out what the first has written.
                async with file_call_timeout(None if disk.is_local or disk.is_busy else SLOW_S):
                    return await work(disk, path)
        except OSError as error:
            is_transient = error.errno in _TRANSIENT_ERRORS or error.errno == errno.ECANCELED
            return EventsAppended(LogFailure(error.errno or 0, error.strerror or "", is_transient))
        return EventsAppended()


def _ignore_wait(log: str, path: str) -> None:
    """A wait for a log's file server needs no report, as the answer to AppendEvents tells of it."""
