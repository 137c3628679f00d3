"""Each user's quota in the spool, which bounds their files, their jobs' ads and their undelivered events.

Files are counted before they are written, and the count is then corrected by measuring the owner's folder. So
no crash can leave it wrong. The journal counts the ads and the events.
"""

import asyncio
import contextlib
import errno
import math
from collections import Counter, defaultdict, deque
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from ....classad import ClassAd
from ....classad.job_attributes import RECORDED
from ....classad.vocabulary import HoldCode, JobId, JobStatus
from ....classad.wire import to_wire
from ....config import knobs
from ....protocol.commands.attempts import Outcome
from ....protocol.errors import Cause, Refused
from ....protocol.wire.frames import pack
from ...core.jobs.accounts import person_of
from ...core.jobs.attributes import number, text
from ...core.runtime.context import Context, monotonic, wait_for
from ...core.storage.spool_layout import ENTRY_BYTES, item_bytes, measure_folder, owner_folder, shown_size
from ..queue.model import ON_A_MACHINE, Job
from ..queue.state import JobQueue
from ..storage.group_commit import Journal

# The default is the lesser of these. A user thus leaves free at least as much as they take.
_SHARE_OF_DISK, _SHARE_OF_ROOM = 0.2, 0.5
_SHARE_OF_MEMORY = 0.25  # For ads and events, which the schedd also keeps in memory.
_UNCOUNTED_ROW_BYTES = 2**20  # So that a user whose files fill the quota can still queue a few plain jobs.
_SHARE_FOR_RESULTS = 0.75  # Then no more jobs start. The rest is for those that send more than expected.
_DISCARD_GAP_S = 30.0  # Time for the negotiator to see whether the slot that came free was enough.
_SHORTEST_GAP_S = 0.5
_SHARE_OF_TIME = 0.05  # A folder of many files is measured less often.
_RECHECK_S = 60.0  # Checkpoints may be deleted by hand, and other files on the disk come and go.
_CLEARING_TIMEOUT_S = 5.0
_RUNS_REMEMBERED, _PROGRAMS_REMEMBERED = 10, 100
REMEDY = "Fetch finished jobs with `pycondor transfer-data`, or remove jobs"


class ExpectedOutputs:
    """How much a user's running spooled jobs are likely to send home.

    A job is expected to send as much as the largest of its executable's last few runs.
    """

    def __init__(self) -> None:
        self._program_of: dict[JobId, str] = {}  # For each running job.
        self._running: Counter[str] = Counter()  # By program.
        self._sizes: dict[str, deque[int]] = {}  # By program, the least recently ended first.

    def total_bytes(self) -> int:
        return sum(self._running[program] * max(sizes) for program, sizes in self._sizes.items())

    def add(self, job: Job) -> None:
        self.discard(job)
        program = self._program_of[job.id] = text(job.ad, "Cmd")
        self._running[program] += 1

    def discard(self, job: Job) -> None:
        if (program := self._program_of.pop(job.id, None)) is not None:
            self._running[program] -= 1
            if not self._running[program]:
                del self._running[program]

    def learn(self, job: Job, size_bytes: int) -> None:
        program = text(job.ad, "Cmd")
        sizes = self._sizes.pop(program, None) or deque(maxlen=_RUNS_REMEMBERED)
        sizes.append(size_bytes)
        self._sizes[program] = sizes
        if len(self._sizes) > _PROGRAMS_REMEMBERED:
            del self._sizes[next(iter(self._sizes))]

    def learn_from_ad(self, job: Job) -> None:
        """Learns what the job last sent home, if anything."""
        if isinstance(stats := job.ad.get("TransferOutputStats"), ClassAd):
            files, size = number(stats, "CedarFilesCountLastRun"), number(stats, "CedarSizeBytesLastRun")
            self.learn(job, int(size + files * ENTRY_BYTES))


@dataclass
class _Use:
    file_bytes: int = 0
    result_bytes: int = 0  # The part of them that is outputs and checkpoints.
    added_bytes: int = 0  # Only ever grows, so that a measurement can tell what came while it ran.
    added_result_bytes: int = 0
    uploads: dict[str, int] = field(default_factory=dict)  # Bytes so far, by folder. These are not measured.
    arriving_row_bytes: int = 0  # Of submits that are under way.
    waiting_jobs: int = 0  # Those whose outputs found no room.
    expected: ExpectedOutputs = field(default_factory=ExpectedOutputs)
    discarded: set[JobId] = field(default_factory=set)  # Held, as their outputs never found room.
    next_discard: float = 0.0
    may_exceed: bool = False  # While outputs arrive that can wait on their machine no longer.
    measurements: int = 0  # That have begun.
    is_measured: bool = False
    is_stale: asyncio.Event | None = None  # While a task follows it.
    measured: asyncio.Event = field(default_factory=asyncio.Event)
    measuring: asyncio.Lock = field(default_factory=asyncio.Lock)
    delivering: asyncio.Lock = field(default_factory=asyncio.Lock)

    def add(self, size_bytes: int, *, result_bytes: int) -> None:
        self.file_bytes += size_bytes
        self.added_bytes += size_bytes
        self.result_bytes += result_bytes
        self.added_result_bytes += result_bytes


class SpoolQuota:
    def __init__(self, context: Context, queue: JobQueue, journal: Journal, domain: str) -> None:
        """`domain` is that of this node's accounts."""
        self.clearing: dict[str, asyncio.Task[None]] = {}  # What deletes each owner's unwanted files.
        # Deletes an owner's files that are kept only in case, and gives whether there were any.
        self.free_room: Callable[[str], Awaitable[bool]] | None = None
        self._context, self._queue, self._journal = context, queue, journal
        self._uses: defaultdict[str, _Use] = defaultdict(_Use)
        self._domain = domain
        self._by_person: defaultdict[str, dict[str, _Use]] = defaultdict(dict)
        self._waits: dict[JobId, list[str]] = {}  # A parallel job may have several.
        context.on_reconfig.append(self.review_all)

    def applies_to(self, owner: str) -> bool:
        """By default, someone who runs the node under their own account has none."""
        context = self._context
        is_own_node = not context.is_shared and owner == context.world.account
        return not is_own_node or context.config[knobs.MAX_SPOOL_PER_OWNER] is not None

    def room_bytes(self, owner: str, scratch_bytes: int = 0) -> float:
        """What the owner may add, besides their local jobs' scratch files. Negative if they are over."""
        used = self._used_bytes(owner) + scratch_bytes
        return self._most_bytes(used) - used if self.applies_to(owner) else math.inf

    def job_changed(self, job: Job) -> None:
        """Notes whether a spooled job is now running, or held for the loss of its outputs."""
        if job.cluster.spool and self.applies_to(owner := job.cluster.owner):
            self._note(job)
            self._judge(owner)

    def attempt_ended(self, job: Job, outcome: Outcome) -> None:
        if job.cluster.spool and outcome.progress.exit and not outcome.refused_bytes:
            self._uses[job.cluster.owner].expected.learn_from_ad(job)
        if job.cluster.spool or job.may_have_checkpoints:
            self.changed(job.cluster.owner)

    def recall_jobs(self) -> None:
        """Notes the spooled jobs that were in the queue when the schedd started."""
        for cluster in self._queue.clusters.values():
            for job in cluster.jobs.values() if cluster.spool else ():
                self._note(job)
                if job.status is JobStatus.COMPLETED:
                    self._uses[cluster.owner].expected.learn_from_ad(job)

    def review_all(self) -> None:
        for owner in sorted({cluster.owner for cluster in self._queue.clusters.values()} | set(self._uses)):
            self._judge(owner)
            self.changed(owner)

    def changed(self, owner: str) -> None:
        """Has the owner's folder measured soon."""
        if not self.applies_to(owner):
            return
        use = self._uses[owner]
        if not use.is_stale:
            use.is_stale = asyncio.Event()
            self._context.spawn(self._follow(owner, use, use.is_stale), f"measure the spool of {owner}")
        use.is_stale.set()

    async def take_for_results(self, owner: str, least_bytes: int, most_bytes: int) -> int | None:
        """Counts files that are about to be written. Gives how much they may take, or None for no room."""
        use = self._uses[owner]
        await self._measure_unless_room(owner, least_bytes, may_exceed=use.may_exceed)
        if (room := self._room_for_results(owner, use.may_exceed)) < least_bytes:
            return None
        granted = int(min(room, most_bytes))
        use.add(granted, result_bytes=granted)
        self._judge(owner)
        return granted

    @contextlib.contextmanager
    def uploading(self, owner: str, folder_name: str) -> Iterator[Callable[[object], Awaitable[None]]]:
        """Gives what is to see each item of the transfer before it is stored, and may raise Refused."""
        use = self._uses[owner]

        async def admit(item: object) -> None:
            size = item_bytes(item)
            if size and self.applies_to(owner):
                await self._measure_unless_room(owner, size)
                if self.room_bytes(owner) < size:
                    raise self._upload_refusal(owner, use.uploads[folder_name], size)
            use.uploads[folder_name] += size

        use.uploads[folder_name] = 0
        try:
            yield admit
            use.add(use.uploads[folder_name], result_bytes=0)
        finally:
            del use.uploads[folder_name]

    @contextlib.contextmanager
    def submitting(self, owner: str) -> Iterator[Callable[[int], Awaitable[None]]]:
        """Gives what is to be told the size of a submit's ads as it grows, and may raise Refused."""
        use, taken = self._uses[owner], 0

        async def admit(size_bytes: int) -> None:
            nonlocal taken
            use.arriving_row_bytes += size_bytes - taken
            taken = size_bytes
            if not self._rows_fit(owner):
                await self._measure_after_clearing(owner, lambda: self._rows_fit(owner))
            if not self._rows_fit(owner):
                raise self._submit_refusal(owner, size_bytes)

        try:
            yield admit
        finally:
            use.arriving_row_bytes -= taken

    def objection_to_edit(self, job: Job, attributes: ClassAd) -> str | None:
        """A number may always be set that the job has already, or that the schedd or a fetch records."""
        if not self.applies_to(job.cluster.owner):
            return None
        names = [
            name
            for name, value in attributes.items()
            if not (isinstance(value, int | float) and (name in job.ad or name in RECORDED))
        ]
        replaced = ClassAd(job.ad.own())
        growth = len(pack(to_wire(attributes, names))) - len(pack(to_wire(replaced, names)))
        return self.objection_to_growth(job, growth)

    def objection_to_growth(self, job: Job, size_bytes: int) -> str | None:
        """Why the job's ad may not grow by that much. If it may, the growth counts from now."""
        if size_bytes <= 0 or not self.applies_to(owner := job.cluster.owner):
            return None
        self._journal.expect_growth(job, size_bytes)
        if self._rows_fit(owner):
            return None
        objection = f"its ad would not fit in its owner's {self._row_limit(owner)}. {REMEDY}"
        self._journal.expect_growth(job, -size_bytes)
        return objection

    def why_exceeded(self, owner: str) -> str | None:
        if self.room_bytes(owner) >= 0 and self._rows_fit(owner):
            return None
        return f"its owner is over their {self._row_limit(owner)}. {REMEDY}"

    def described(self, owner: str) -> str:
        return f"spool quota of {shown_size(self._most_bytes(self._used_bytes(owner)))} (MAX_SPOOL_PER_OWNER)"

    @contextlib.contextmanager
    def keeping_outputs(self, job: Job, size_bytes: int, reason: str) -> Iterator[None]:
        """The block lasts while a machine keeps outputs of the job's that found no room."""
        owner, reasons = job.cluster.owner, self._waits.setdefault(job.id, [])
        reasons.append(reason)
        self._uses[owner].expected.learn(job, size_bytes)
        self._uses[owner].waiting_jobs += 1
        self._judge(owner)
        try:
            yield
        finally:
            reasons.remove(reason)
            if not reasons:
                del self._waits[job.id]
            self._uses[owner].waiting_jobs -= 1
            self._judge(owner)

    async def wait_for_room(self, owner: str, size_bytes: int, timeout_s: float) -> None:
        """Unless that much fits, waits until the owner's folder has next been measured."""
        if self.room_bytes(owner) < size_bytes:
            await wait_for(self._uses[owner].measured, timeout_s)

    @contextlib.asynccontextmanager
    async def turn_to_deliver(self, owner: str, size_bytes: int, *, may_exceed: bool) -> AsyncIterator[bool]:
        """Gives whether there is room. Jobs deliver one at a time, or each might get a part of that."""
        use = self._uses[owner]
        if self._room_for_results(owner, may_exceed) < size_bytes:
            yield False
            return
        async with use.delivering:
            use.may_exceed = may_exceed
            try:
                yield self._room_for_results(owner, may_exceed) >= size_bytes
            finally:
                use.may_exceed = False

    def may_discard(self, owner: str) -> bool:
        """Lets one job at a time give up its outputs, as the negotiator asks for all the slots at once."""
        use = self._uses[owner]
        if monotonic() < use.next_discard:
            return False
        use.next_discard = monotonic() + _DISCARD_GAP_S
        return True

    def wait_of(self, job: Job) -> str | None:
        reasons = self._waits.get(job.id)
        return reasons[0] if reasons else None

    def has_waits(self) -> bool:
        return bool(self._waits)

    def _note(self, job: Job) -> None:
        use = self._uses[job.cluster.owner]
        if job.status in ON_A_MACHINE:
            use.expected.add(job)
        else:
            use.expected.discard(job)
        hold = job.ad.get("HoldReasonCode"), job.ad.get("HoldReasonSubCode")
        if job.status is JobStatus.HELD and hold == (HoldCode.TRANSFER_OUTPUT_ERROR, errno.EDQUOT):
            use.discarded.add(job.id)
        else:
            use.discarded.discard(job.id)

    def _sharing_with(self, owner: str) -> dict[str, _Use]:
        """All the owners that are the same person, and so have one quota."""
        sharing = self._by_person[person_of(owner, self._domain)]
        sharing[owner] = self._uses[owner]
        return sharing

    def _row_bytes(self, owner: str) -> int:
        sharing = self._sharing_with(owner).items()
        stored = sum(self._journal.stored_bytes[each] + use.arriving_row_bytes for each, use in sharing)
        return max(0, stored - _UNCOUNTED_ROW_BYTES)

    def _used_bytes(self, owner: str) -> int:
        uses = self._sharing_with(owner).values()
        return sum(use.file_bytes + sum(use.uploads.values()) for use in uses) + self._row_bytes(owner)

    def _most_bytes(self, used_bytes: int) -> int:
        if most := self._context.config[knobs.MAX_SPOOL_PER_OWNER]:
            return most
        world, spool = self._context.world, Path(self._context.launch.spool)
        return int(min(world.disk_size_kib(spool) * 1024 * _SHARE_OF_DISK, self._spare_bytes(used_bytes)))

    def _spare_bytes(self, used_bytes: int) -> float:
        """The most that a user can keep and still leave as much free."""
        free = self._context.world.free_disk_kib(Path(self._context.launch.spool)) * 1024
        return (free + used_bytes) * _SHARE_OF_ROOM

    def _room_for_results(self, owner: str, may_exceed: bool) -> float:
        if not may_exceed:
            return self.room_bytes(owner)
        used = self._used_bytes(owner)
        return max(self.room_bytes(owner), self._spare_bytes(used) - used)

    def _most_row_bytes(self) -> float:
        config = self._context.config
        is_set = config[knobs.MAX_SPOOL_PER_OWNER] is not None
        return math.inf if is_set else config[knobs.MEMORY] * 2**20 * _SHARE_OF_MEMORY

    def _rows_fit(self, owner: str) -> bool:
        if not self.applies_to(owner) or not (rows := self._row_bytes(owner)):
            return True
        return rows <= self._most_row_bytes() and self.room_bytes(owner) >= 0

    def _row_limit(self, owner: str) -> str:
        """Describes the limit that the owner's ads and events meet."""
        if self._row_bytes(owner) <= (most := self._most_row_bytes()):
            return self.described(owner)
        return f"quota of {shown_size(int(most))} for ads and events (MAX_SPOOL_PER_OWNER)"

    def _upload_refusal(self, owner: str, taken_bytes: int, next_bytes: int) -> Refused:
        used = self._used_bytes(owner)
        could_fit = taken_bytes + next_bytes <= self._most_bytes(used)
        advice = (
            f", of which {shown_size(used - taken_bytes)} is in use. {REMEDY}" if could_fit else ". Send less"
        )
        return Refused(Cause.INVALID, f"these inputs do not fit in your {self.described(owner)}{advice}")

    def _submit_refusal(self, owner: str, size_bytes: int) -> Refused:
        message = f"nothing was queued: these jobs' ads do not fit in your {self._row_limit(owner)}. "
        most = min(self._most_bytes(self._used_bytes(owner)), self._most_row_bytes())
        if size_bytes - _UNCOUNTED_ROW_BYTES > most:
            return Refused(Cause.INVALID, f"{message}Submit fewer at a time, and pass large data in files.")
        return Refused(Cause.UNAVAILABLE, f"{message}{REMEDY}, or wait for some to finish.")

    async def _measure_unless_room(self, owner: str, size_bytes: int, *, may_exceed: bool = False) -> None:
        def has_room() -> bool:
            return self._room_for_results(owner, may_exceed) >= size_bytes

        if not self._uses[owner].is_measured or not has_room():
            await self._measure_after_clearing(owner, has_room)

    async def _measure_after_clearing(self, owner: str, has_room: Callable[[], bool]) -> None:
        if clearing := self.clearing.get(owner):  # They may just have made room.
            await asyncio.wait([clearing], timeout=_CLEARING_TIMEOUT_S)
        await self._measure(owner)
        if not has_room() and self.free_room and await self.free_room(owner):
            await self._measure(owner)

    async def _measure(self, owner: str) -> None:
        use, folder = self._uses[owner], owner_folder(self._context.launch.spool, owner)
        asked_after = use.measurements
        async with use.measuring:
            if use.measurements > asked_after and use.is_measured:  # One that began meanwhile serves as well.
                return
            use.measurements += 1
            added, added_results = use.added_bytes, use.added_result_bytes
            size, results = await self._context.world.offload(
                partial(measure_folder, folder, set(use.uploads))
            )
            use.file_bytes = size + use.added_bytes - added
            use.result_bytes = results + use.added_result_bytes - added_results
            use.is_measured = True
        self._judge(owner)
        use.measured.set()
        use.measured = asyncio.Event()

    async def _follow(self, owner: str, use: _Use, is_stale: asyncio.Event) -> None:
        while self.applies_to(owner) and (is_stale.is_set() or owner in self._queue.full_spools):
            await wait_for(is_stale, _RECHECK_S)
            is_stale.clear()
            began = monotonic()
            await self._measure(owner)
            await asyncio.sleep(max(_SHORTEST_GAP_S, (monotonic() - began) / _SHARE_OF_TIME))
        use.is_stale = None

    def _judge(self, owner: str) -> None:
        for each in list(self._sharing_with(owner)):
            self._queue.set_spool_full(each, self._why_full(each))

    def _why_full(self, owner: str) -> str | None:
        """Says why the owner's jobs may not start, if they would add to the spool.

        Inputs alone never stop them: nothing could be fetched, and running the jobs is the way to free those.
        """
        uses, remedy = self._sharing_with(owner).values(), REMEDY
        results = sum(use.result_bytes for use in uses)
        expected = sum(use.expected.total_bytes() for use in uses)
        most = max(0, self.room_bytes(owner) + results) * _SHARE_FOR_RESULTS
        if discarded := sum(len(use.discarded) for use in uses):
            state = f"has {discarded} held job(s) whose outputs found no room in"
            remedy = f"{REMEDY}; then release or remove the held ones"
        elif any(use.waiting_jobs for use in uses):
            state = "has outputs that wait for room in"
        elif results > most:
            state = f"keeps {shown_size(self._used_bytes(owner))}, which leaves too little of"
        elif results + expected > most:
            state = "has running jobs whose outputs are likely to fill"
        else:
            return None
        user = "@".join(owner.split(":")[:2])
        return f"{user} {state} their {self.described(owner)}, so jobs that would add to it wait. {remedy}"
