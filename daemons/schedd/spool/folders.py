"""Spooled files and checkpoints. The schedd makes each owner's folder; only their shadow goes inside."""

import asyncio
import contextlib
import itertools
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from urllib.parse import unquote

from ....classad.vocabulary import JobId
from ....protocol.commands.spool import (
    AskSpoolRoom,
    ClearSpool,
    FetchEvents,
    FetchOutputs,
    ListSpool,
    SendEvents,
    SendOutputs,
    SpoolPart,
    SpoolRoomGiven,
    StoreInputs,
)
from ....protocol.errors import Cause, PeerError, Refused
from ....protocol.formats.home_locks import BACKUP_LOCK, is_locked
from ....protocol.rpc.connection import Incoming
from ....protocol.transfer import returned_files
from ....protocol.transfer.checkpoints import FOLDER_NAME, folder_name
from ....protocol.util.private_folders import ensure_private_folder
from ....protocol.wire.codec import decode
from ....protocol.wire.command import Command, Done
from ...core.jobs.accounts import Accounts
from ...core.runtime.context import Backoff, CannotRun, Context
from ...core.runtime.user_processes import UserProcesses
from ...core.storage.spool_layout import ARCHIVE_PREFIX, OWNERS_FOLDER, owner_folder
from ..authorization import Owners, from_there
from ..queue.model import Cluster, Job
from ..queue.state import JobQueue
from ..storage.event_outbox import Outbox
from .quota import SpoolQuota

_RESERVE_KIB = 128 * 1024  # The queue is on the same disk, and must go on being written.
_BACKUP_CHECK_S = 0.5
_ITEMS_PER_CHECK = 16
_PROCS_PER_CALL = 10_000
_UNLIMITED_BYTES = 2**62


class Spool:
    def __init__(
        self,
        context: Context,
        queue: JobQueue,
        shadows: UserProcesses,
        accounts: Accounts,
        owners: Owners,
        quota: SpoolQuota,
        outbox: Outbox,
    ) -> None:
        self._context, self._queue, self._shadows = context, queue, shadows
        self._accounts, self._owners, self._quota = accounts, owners, quota
        self._outbox, self._root = outbox, Path(self._context.launch.spool, OWNERS_FOLDER)
        self._users: Counter[str] = Counter()
        self._arriving: set[str] = set()
        self._unwanted: dict[str, dict[str, set[int]]] = {}  # By owner and folder.
        self._recording: set[int] = set()  # Clusters that may have a record of the files they returned.
        self.on_archives_found: Callable[[str], None] = lambda owner: None  # By the sweep.

    def is_busy(self, owner: str) -> bool:
        return bool(self._users[owner]) or owner in self._unwanted

    @contextlib.contextmanager
    def new_folder(self, owner: str, cluster: int) -> Iterator[Path]:
        """It goes again at the end of the block, unless its cluster has been queued."""
        # The number of a submit that failed can be given out again.
        name = f"{cluster}-{self._context.world.random.randbytes(4).hex()}"
        self._arriving.add(name)
        try:
            with self.using_folder(owner) as folder:
                yield folder / name
        finally:
            self._arriving.remove(name)
            if not self._is_wanted(name):
                self._clear(owner, name, [])

    @contextlib.contextmanager
    def using_folder(self, owner: str) -> Iterator[Path]:
        """Gives the owner's folder, and keeps their shadow meanwhile. Raises Refused."""
        with self._in_use(owner):
            yield self._make_owners_folder(owner)

    async def store_inputs(self, owner: str, name: str, call: Incoming) -> None:
        await self.store(owner, name, StoreInputs(name), call)

    async def store(self, owner: str, name: str, request: Command[Done], call: Incoming) -> None:
        """Passes a transfer on to the shadow, which writes it under `name`. Raises Refused."""
        try:
            shadow = await self._shadows.get(owner)
            with self._quota.uploading(owner, name) as admit, shadow.link.open(request) as storing:
                count = 0
                async for item in call:
                    await admit(item)
                    if not count % _ITEMS_PER_CHECK:
                        self._check_space()
                    count += 1
                    await storing.send(item)
                storing.end()
                await storing.reply()
        except PeerError as error:
            cause = error.cause if isinstance(error, Refused) else Cause.UNAVAILABLE
            raise Refused(cause, f"nothing was queued, because {error}.") from None

    async def give_room(self, request: AskSpoolRoom, call: Incoming) -> SpoolRoomGiven:
        shadows = self._shadows.registered()
        owner = next((each.launch.account for each in shadows if each.link is call.connection), None)
        if owner is None:
            raise Refused(Cause.DENIED, f"{call.peer} is not a shadow that was launched here")
        if not 0 <= request.least_bytes <= request.most_bytes:
            raise Refused(Cause.INVALID, "the sizes that room was asked for are out of order")
        if not self._quota.applies_to(owner):
            return SpoolRoomGiven(_UNLIMITED_BYTES)
        size = await self._quota.take_for_results(owner, request.least_bytes, request.most_bytes)
        return SpoolRoomGiven(0, self._quota.described(owner)) if size is None else SpoolRoomGiven(size)

    async def fetch_outputs(self, request: FetchOutputs, call: Incoming) -> Done:
        job = self._own_job(request.job, call)
        if job.attempt:
            raise Refused(Cause.UNAVAILABLE, "it is running")
        self._queue.record(job, {"StageOutStart": int(self._context.world.now())})
        return await self._relay(job, SendOutputs(job.cluster.spool, job.id.proc, request.node), call)

    async def fetch_events(self, request: FetchEvents, call: Incoming) -> Done:
        job = self._own_job(request.job, call)
        await self._outbox.flushed({job.cluster.owner})
        return await self._relay(job, SendEvents(job.cluster.spool), call)

    def expect_checkpoints(self, job: Job) -> None:
        with contextlib.suppress(Refused):  # The shadow meets the fault, and reports it with the job.
            self._make_owners_folder(job.cluster.owner)

    def job_left(self, job: Job) -> None:
        if job.may_have_checkpoints:
            self._clear(job.cluster.owner, folder_name(job.ad), [])
        if job.cluster.spool:
            self._clear(job.cluster.owner, job.cluster.spool, [job.id.proc])
        if not job.cluster.jobs and job.cluster.id in self._recording:
            self._recording.remove(job.cluster.id)
            self._clear(job.cluster.owner, returned_files.folder_name(job.ad), [])

    def sweep(self, *, keeps_unknown: bool) -> None:
        """Clears what a crash has left, unless files that no job knows of may be those of lost jobs."""
        for folder in [] if keeps_unknown else sorted(self._root.glob("*")):
            try:
                folder.rmdir()  # So that no shadow is started for an owner who has nothing here.
            except OSError:
                self._context.spawn(self._sweep(unquote(folder.name, errors="surrogateescape")), "sweep")
        for job in self._queue.jobs():
            if job.attempt and job.may_have_checkpoints:
                self.expect_checkpoints(job)
        self._quota.recall_jobs()
        self._quota.review_all()

    def expect_outputs(self, job: Job) -> None:
        """Prepares for a job that is about to get a sandbox, and so may return files."""
        cluster = job.cluster
        if cluster.id not in self._recording and not cluster.spool and returned_files.has_siblings(job.ad):
            self._recording.add(cluster.id)
            with contextlib.suppress(Refused):  # The shadow meets the fault, and reports it with the job.
                self._make_owners_folder(cluster.owner)

    def objection_to_release(self, job: Job) -> str | None:
        """Or holding and releasing a job again and again would add events without end."""
        if not job.event_log or not (job.cluster.spool or self._outbox.is_failing(job)):
            return None
        self._quota.changed(job.cluster.owner)
        excess = self._quota.why_exceeded(job.cluster.owner)
        return excess and f"not released, as its events are kept in the spool and {excess}"

    def _make_owners_folder(self, owner: str) -> Path:
        folder = owner_folder(self._context.launch.spool, owner)
        try:
            is_new = not folder.exists()
            if self._context.is_shared:
                self._context.world.folders.make_room_for_users(self._root, "SPOOL")
            ensure_private_folder(self._root)
            ensure_private_folder(folder)
            if account := self._accounts.for_files(owner):
                self._context.world.folders.private_folder(folder, account)
            for path in (folder, self._root, self._root.parent) if is_new else ():
                self._context.world.sync(path)
        except (OSError, CannotRun) as error:
            raise Refused(
                Cause.UNAVAILABLE, f"nothing was queued: the spool cannot be used ({error})."
            ) from None
        return folder

    def _check_space(self) -> None:
        if self._context.world.free_disk_kib(self._root) < _RESERVE_KIB:
            raise Refused(
                Cause.UNAVAILABLE,
                "the submit node's disk is full. Send less, or fetch or remove finished jobs",
            )

    def _own_job(self, job_id: JobId, call: Incoming) -> Job:
        job = self._queue.find(job_id)
        if not job or not job.cluster.spool:
            raise Refused(Cause.UNKNOWN, "it has no files in the spool")
        if not self._owners.caller(call.peer).owns(job.cluster.owner):
            whose = f"{job.cluster.owner_name}{from_there(call.peer, job.cluster)}"
            raise Refused(Cause.DENIED, f"{call.peer} may not read the files of {whose}")
        return job

    async def _relay(self, job: Job, request: Command[Done], call: Incoming) -> Done:
        with self._in_use(job.cluster.owner):
            return await (await self._shadows.get(job.cluster.owner)).link.relay(request, call)

    @contextlib.contextmanager
    def _in_use(self, owner: str) -> Iterator[None]:
        self._users[owner] += 1
        try:
            yield
        finally:
            self._users[owner] -= 1

    def _is_wanted(self, name: str) -> bool:
        if match := FOLDER_NAME.fullmatch(name):
            job = self._queue.find(JobId(int(match[1]), int(match[2])))
            return job is not None and folder_name(job.ad) == name
        cluster = self._queue.clusters.get(_cluster_of(name))
        if cluster and name in (cluster.spool, returned_files.folder_name(_any_job(cluster).ad)):
            return True
        return name in self._arriving

    async def _sweep(self, owner: str) -> None:
        try:
            with (await self._shadows.get(owner)).link.open(ListSpool()) as listing:
                async for item in listing:
                    part = decode(SpoolPart, item)
                    if part.name == ARCHIVE_PREFIX:
                        self.on_archives_found(owner)
                        continue
                    cluster = _cluster_of(part.name)
                    gone = [proc for proc in part.procs or () if not self._queue.find(JobId(cluster, proc))]
                    if gone or not self._is_wanted(part.name):
                        self._clear(owner, part.name, gone)
                    elif cluster in self._queue.clusters:
                        self.expect_outputs(_any_job(self._queue.clusters[cluster]))
        except PeerError as error:
            self._context.log.info("The spool of %s was not swept: %s", owner, error)

    def _clear(self, owner: str, name: str, procs: list[int]) -> None:
        """Those jobs' outputs, or the whole folder if no job needs it."""
        if owner not in self._unwanted:
            self._quota.clearing[owner] = self._context.spawn(
                self._clear_all(owner), f"clear the spool of {owner}"
            )
        self._unwanted.setdefault(owner, {}).setdefault(name, set()).update(procs)

    async def _clear_all(self, owner: str) -> None:
        backoff = Backoff(0.1, 60.0)
        while unwanted := self._unwanted[owner]:
            self._unwanted[owner] = {}
            parts = [part for name, procs in unwanted.items() for part in self._parts(name, sorted(procs))]
            await self._outbox.flushed({owner})  # The jobs' leaving must be on disk before their files go.
            while is_locked(self._context.home / BACKUP_LOCK):  # Its copy of the queue may still have them.
                await asyncio.sleep(_BACKUP_CHECK_S)
            while parts:
                try:
                    await (await self._shadows.get(owner)).link.call(ClearSpool(parts[-1]), None)
                    parts.pop()
                except PeerError:
                    await asyncio.sleep(backoff.next_s())
            self._quota.changed(owner)
        del self._unwanted[owner], self._quota.clearing[owner]

    def _parts(self, name: str, procs: list[int]) -> list[SpoolPart]:
        if not self._is_wanted(name):
            return [SpoolPart(name)]
        starts = range(0, len(procs), _PROCS_PER_CALL)
        return [SpoolPart(name, procs[start : start + _PROCS_PER_CALL]) for start in starts]


def set_files_aside(context: Context) -> None:
    """A new queue knows none of the jobs that they belong to, so its sweep would delete them all."""
    root = Path(context.launch.spool, OWNERS_FOLDER)
    if any(root.glob("*/*")):
        names = (root.with_name(f"{OWNERS_FOLDER}.without-queue.{number}") for number in itertools.count(1))
        root.rename(aside := next(name for name in names if not name.exists()))
        context.world.sync(root.parent)
        context.log.warning(
            "The queue is missing or empty, so a new one begins. The old one's spooled files and checkpoints "
            "have been moved to %s; delete that when nobody needs them",
            aside,
        )


def _any_job(cluster: Cluster) -> Job:
    return next(iter(cluster.jobs.values()))


def _cluster_of(name: str) -> int:
    number = name.partition("-")[0]
    return int(number) if number.isascii() and number.isdigit() else 0
