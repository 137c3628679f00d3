"""One attempt of a parallel job: its nodes start together, and end together.

    commit the attempt -> each node gets its inputs, and waits -> commit the start -> cue every node
    -> each ends, its outputs are staged, and its claim is released -> commit the outcome
    -> rename all the outputs -> commit the job's end

If a node is lost or evicted, the others are stopped, all outputs are discarded, and the job is idle again.
All that `_review` acts on is in the stored attempt or is reported again, so a new schedd carries on.
"""

import asyncio
import contextlib
import dataclasses

from .....classad import UNDEFINED, ClassAd
from .....classad.job_attributes import submitted_at
from .....classad.parallel import FAILED_NODES, NODES, RENAMED_OUTPUTS, mpi_of, node_ads, waits_for_all
from .....classad.vocabulary import HoldCode
from .....config import knobs
from .....protocol.auth.tokens import SECRET_BYTES
from .....protocol.commands.attempts import (
    Assignment,
    DiscardOutputs,
    Hold,
    Outcome,
    Post,
    Progress,
    Usage,
    roster_of,
)
from .....protocol.commands.parallel import Cue, CueNode, NodeOutputs, PublishNodes
from .....protocol.errors import PeerError
from .....protocol.formats import event_log
from .....protocol.formats.file_notes import joined
from .....protocol.net.addresses import Address
from .....protocol.wire.codec import encode
from ....core.jobs.attributes import number, text
from ....core.jobs.job_files import runs_in_place
from ....core.jobs.resources import requested
from ....core.runtime.context import Backoff, wait_for
from ...metering import new_meter
from ...queue.model import Attempt, Claim, Job, NodeRun, ParallelAttempt
from ...services import Services
from ...startd_client import Startd
from ..claim_backoff import ClaimFailure
from ..dollar_dollar import fixed_for_attempt
from ..driver import ClaimDriver
from ..placement import Placement
from ..shadow_client import call_shadow
from .kv_store import KeyValueStore
from .node_ads import part_streams
from .node_records import blamed, combined, file_notes_of, has_failed, record_of, total_usage

_TIME_TO_FINISH_S = 5.0


def begin(services: Services, job: Job, claims: list[Claim]) -> None:
    """Makes an attempt for an idle parallel job, with a claim for each node, in their order."""
    random, now = services.context.world.random, services.context.world.now()
    name = job.new_attempt_id(random)
    whole, ads, renamed = ParallelAttempt(name, b"", claims[0].key.id, 1, in_place=True), node_ads(job.ad), 0
    for index, (ad, claim) in enumerate(zip(ads, claims, strict=True)):
        attempt = Attempt(f"{name}-n{index}", random.randbytes(SECRET_BYTES), claim.key.id, 1, in_place=True)
        attempt.meter = new_meter(job, claim, now)
        whole.nodes.append(NodeRun(attempt, _post(ad, claim.slot)))
        try:
            ad.update(fixed_for_attempt(ad, claim.slot, now) or ())
        except ValueError as error:
            attempt.outcome = Outcome(Progress(hold=Hold(HoldCode.UNSPECIFIED.value, 0, str(error))))
            whole.culprit = index if whole.culprit is None else whole.culprit
    if not job.cluster.spool:
        with contextlib.suppress(ValueError):  # The shadow meets the same fault, and holds the job.
            renamed = part_streams(ads)
    for node, ad, in_place in zip(whole.nodes, ads, _in_place(ads, claims), strict=True):
        node.attempt.overrides, node.attempt.in_place = ClassAd(ad.own()), in_place
    hosts = ",".join(node.post.slot for node in whole.nodes)
    job.ad.update({"AllRemoteHosts": hosts, RENAMED_OUTPUTS: renamed})
    services.queue.begin(job, whole, claims[0].slot, now)


def _in_place(ads: list[ClassAd], claims: list[Claim]) -> list[bool]:
    """If one node needs file transfer, all that may use it do, so that they behave alike."""
    able = [
        runs_in_place(ad, claim.slot, as_owner=claim.as_owner) for ad, claim in zip(ads, claims, strict=True)
    ]
    if all(able):
        return able
    return [
        each and text(ad, "ShouldTransferFiles").upper() == "NO" for each, ad in zip(able, ads, strict=True)
    ]


def _post(ad: ClassAd, slot: ClassAd) -> Post:
    try:
        ip = Address.parse(text(slot, "MyAddress")).host
    except ValueError:
        ip = ""
    return Post(text(slot, "Name"), ip, requested(ad, slot).cpus)  # A static slot may have more.


def _earliest_file_date(job: ClassAd) -> float:
    """The earliest date of a file that this run wrote. Unlike the job's, it ignores clock steps."""
    queued = number(job, "QDate")
    moved_s = queued - (submitted_at(job.get("GlobalJobId")) or queued)
    return number(job, "JobCurrentStartDate") - max(0, moved_s)


class NodeJob(Job):
    """A node as its driver sees it. It is in no queue."""

    def __init__(self, job: Job, whole: ParallelAttempt, number: int, roster: str) -> None:
        super().__init__(job.id, job.cluster, job.ad, job.status, whole.nodes[number].attempt)
        self.whole, self.number, self.roster = whole, number, roster

    def ad_for(self, attempt: Attempt) -> ClassAd:
        ad = ClassAd(attempt.overrides or (), parent=super().ad_for(self.whole))
        ad[NODES] = UNDEFINED  # Or the cost of starting a job would be the square of its size.
        return ad

    def assignment(self, attempt: Attempt, claim: Claim) -> Assignment:
        return dataclasses.replace(super().assignment(attempt, claim), node=self.number, roster=self.roster)


class Gang:
    """The `Tracker` of the nodes' attempts. Each claim runs one node, and nothing after it."""

    def __init__(self, services: Services, job: Job, claims: list[Claim], *, is_inherited: bool) -> None:
        """`claims` has at least those of the nodes that have yet to end."""
        assert isinstance(job.attempt, ParallelAttempt)
        self.job, self.whole = job, job.attempt
        self._services, self._context, self._queue = services, services.context, services.queue
        self.kv_store = KeyValueStore(self._context, self._queue, services.journal, job, self.whole)
        roster = roster_of([node.post for node in self.whole.nodes])
        self.nodes = [NodeJob(job, self.whole, index, roster) for index in range(len(self.whole.nodes))]
        by_id = {claim.key.id: claim for claim in claims}
        self.drivers = {
            number: self._node_driver(by_id[run.claim], self.nodes[number], is_inherited=is_inherited)
            for number, run in enumerate(self.whole.runs)
            if not run.outcome
        }
        self._records = [record_of(job.ad, index, node) for index, node in enumerate(self.whole.nodes)]
        self._usages = {index: each.progress.usage for index, each in self._outcomes().items()}
        self._is_shown = False
        self._ready: set[int] = set()
        self._cued: set[int] = set()
        self._is_ending, self._all_ended = asyncio.Event(), asyncio.Event()
        self._failures: list[tuple[str, ClaimFailure]] = []
        self._show_nodes()
        self._review()

    async def run(self) -> list[tuple[str, ClaimFailure]]:
        """Waits for all the nodes, and ends the attempt. Returns the machines where it could not start."""
        stopping = self._context.spawn(self._stop_stragglers(), f"end of {self.job.id}")
        await self._all_ended.wait()
        stopping.cancel()
        self._show_nodes()
        await self._services.journal.committed()
        if self.whole.outcome or not self._is_aborted:
            outcome = await self._deliver()
        else:
            outcome = await self._give_up()
        self._queue.end(self.job, self.whole, outcome, self._context.world.now())
        return self._failures

    def is_wanted(self, job: Job, attempt: Attempt) -> bool:
        return not self._is_aborted

    def record(self, job: Job, facts: dict[str, object]) -> None:
        if self.job.attempt is self.whole:
            self._queue.record(self.job, facts)

    def progressed(self, job: Job, attempt: Attempt, progress: Progress, address: str, now: float) -> None:
        assert isinstance(job, NodeJob)
        if self._is_aborted:
            return
        if progress.is_ready:
            self._ready.add(job.number)
            self._start_if_ready(now)
        elif progress.started and self.whole.started:  # Whatever a faulty machine says.
            if not attempt.started:
                attempt.started, slot = True, self.whole.nodes[job.number].post.slot
                self._queue.log_event(self.job, event_log.node_executing, now, job.number, address, slot)
                self._note(job.number)
            self._usages[job.number] = progress.usage
            self._queue.progressed(self.job, self.whole, Progress(True, self._usage()), address, now)
            self.suspension_seen(attempt, progress.suspension_serial, now)

    def suspension_seen(self, attempt: Attempt, serial: int, now: float) -> None:
        """The job counts as suspended while any of its nodes is."""
        attempt.suspension_serial = max(attempt.suspension_serial, serial)
        if any(run.is_suspended and not run.outcome for run in self.whole.runs) != self.whole.is_suspended:
            self._queue.suspension_seen(self.job, self.whole, self.whole.suspension_serial + 1, now)

    def end(self, job: Job, attempt: Attempt, outcome: Outcome, now: float) -> None:
        assert isinstance(job, NodeJob)
        was_aborted, progress = self._is_aborted, outcome.progress
        attempt.outcome = outcome
        if progress.usage != Usage():
            self._usages[job.number] = progress.usage
        if not was_aborted and ((progress.evicted and not progress.was_stopped) or not self.whole.started):
            self.whole.culprit = job.number
            for driver in self.drivers.values():
                driver.interrupt()
        self._note(job.number)
        if progress.exit and not self._is_aborted:
            record = ClassAd({"WasStopped": progress.was_stopped}, parent=self._records[job.number])
            run_bytes = outcome.output_bytes, outcome.input_bytes
            self._queue.log_event(self.job, event_log.node_terminated, now, job.number, record, run_bytes)
            self.suspension_seen(attempt, 0, now)
        self._review()

    @property
    def _is_aborted(self) -> bool:
        return self.whole.culprit is not None or not self._queue.is_wanted(self.job, self.whole)

    def why_unwanted(self, job: Job) -> str:
        if self.whole.culprit is None:
            return self._queue.why_unwanted(job)
        return f"node {self.whole.culprit} of job {self.job.id} cannot go on"

    def _node_driver(self, claim: Claim, node: NodeJob, *, is_inherited: bool) -> ClaimDriver:
        placement = Placement(
            Startd(self._services.link, claim),
            self,
            lambda _, failure: self._failures.append((claim.node, failure)),
            publishes_outputs=False,  # They stay staged until every node's are.
        )
        driver = ClaimDriver(self._services, claim, placement)
        driver.take_up(node, is_inherited=is_inherited)
        return driver

    def _outcomes(self) -> dict[int, Outcome]:
        return {index: each for index, node in enumerate(self.whole.nodes) if (each := node.attempt.outcome)}

    def _usage(self) -> Usage:
        return total_usage(self._usages.values())

    def _note(self, index: int) -> None:
        self._records[index] = record_of(self.job.ad, index, self.whole.nodes[index])
        self.record(self.job, {})  # What the node has done is stored at once.
        if self._is_shown:  # The list is long to copy, and news comes from many nodes together.
            self._is_shown = False
            asyncio.get_running_loop().call_soon(self._show_nodes)

    def _show_nodes(self) -> None:
        self._is_shown = True
        failed = [index for index, outcome in self._outcomes().items() if has_failed(self.job.ad, outcome)]
        self.record(self.job, {NODES: list(self._records), FAILED_NODES: failed})

    def _review(self) -> None:
        self.kv_store.wake()
        outcomes = self._outcomes()
        is_held = any(each.progress.hold and not each.missing for each in outcomes.values())
        # mpiexec would wait for ever for a helper that has failed.
        is_broken = mpi_of(self.job.ad) and any(has_failed(self.job.ad, each) for each in outcomes.values())
        if is_held or is_broken or (0 in outcomes and not waits_for_all(self.job.ad_for(self.whole))):
            self._is_ending.set()
        if len(outcomes) == len(self.nodes):
            self._all_ended.set()

    def _start_if_ready(self, now: float) -> None:
        if not self.whole.started and len(self._ready) == len(self.nodes):
            address = text(self.drivers[0].claim.slot, "MyAddress")
            self._queue.progressed(self.job, self.whole, Progress(started=True), address, now)
        if self.whole.started:
            for index in sorted(self._ready - self._cued):
                self._cued.add(index)
                self._context.spawn(self._cue(index, Cue.START), "cue")

    async def _stop_stragglers(self) -> None:
        await self._is_ending.wait()
        if not await wait_for(self._all_ended, _TIME_TO_FINISH_S):
            usual_s = self._context.config[knobs.JOB_DEFAULT_MAX_VACATE_TIME]
            grace_s = max(0, number(self.job.ad, "JobMaxVacateTime", usual_s))
            await asyncio.gather(*(self._cue(index, Cue.STOP, grace_s) for index in self.drivers))

    async def _cue(self, index: int, cue: Cue, grace_s: float = 0.0) -> None:
        """Tells a node to start or stop. Its driver deals with one that stays out of touch."""
        await self._services.journal.committed()
        driver, backoff = self.drivers[index], Backoff(0.02, 1.0)
        while not self.whole.nodes[index].attempt.outcome and not self._is_aborted:
            with contextlib.suppress(PeerError):
                if run := driver.reach(self.whole.nodes[index].attempt):
                    shadow = await self._services.shadows.get(driver.claim.owner)
                    await shadow.link.call(CueNode(run, cue, grace_s))
                    return
            await asyncio.sleep(backoff.next_s())

    def _staged(self) -> list[NodeOutputs]:
        return [
            NodeOutputs(node.number, run.attempt.id, node.ad_for(run.attempt))
            for node, run in zip(self.nodes, self.whole.nodes, strict=True)
            if run.attempt.outcome and run.attempt.outcome.staged
        ]

    async def _deliver(self) -> Outcome:
        if not (outcome := self.whole.outcome):
            ads = [node.ad_for(run.attempt) for node, run in zip(self.nodes, self.whole.nodes, strict=True)]
            self._queue.record_outcome(
                self.job, self.whole, outcome := combined(list(self._outcomes().values()), ads)
            )
            await self._services.journal.committed()
        await self._publish(outcome.progress)
        return outcome

    async def _publish(self, progress: Progress) -> None:
        if staged := self._staged():
            items = [encode(each) for each in staged]
            is_mixed = any(node.attempt.in_place for node in self.whole.nodes)
            request = PublishNodes(_earliest_file_date(self.job.ad) if is_mixed else None)
            published = await call_shadow(self._services, self.job.cluster.owner, request, items)
            progress.hold = progress.hold or published.hold
            progress.files = joined(progress.files, published.files)
            # Standard streams were parted before they were written, and are counted there too.
            renamed = max(int(number(self.job.ad, RENAMED_OUTPUTS)), published.renamed)
            self.record(self.job, {RENAMED_OUTPUTS: renamed})

    async def _give_up(self) -> Outcome:
        """Makes an aborted attempt's outcome. Staged outputs come home only if it is held or removed."""
        progress = Progress(usage=self._usage(), evicted=self.why_unwanted(self.job))
        if (index := self.whole.culprit) is not None:
            cause = self._outcomes()[index].progress
            progress.hold = cause.hold and blamed(index, cause.hold)
            progress.vacate_code = cause.vacate_code
            if cause.evicted:
                progress.evicted = f"node {index}, on {self.whole.nodes[index].post.slot}: {cause.evicted}"
        is_stopped = progress.hold or not self._queue.is_wanted(self.job, self.whole)
        if is_stopped and self.whole.started and self.job.attempt is self.whole:
            progress.files = file_notes_of(self._outcomes().values())
            progress.has_streams = bool(self._staged())
            await self._publish(progress)
        else:
            for each in self._staged():
                await call_shadow(
                    self._services, self.job.cluster.owner, DiscardOutputs(each.attempt, each.job)
                )
        return Outcome(progress, is_declined=index is not None and self._outcomes()[index].is_declined)
