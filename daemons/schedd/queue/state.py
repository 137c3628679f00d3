"""The job queue as a state machine. It does no I/O: it tells a Recorder, and time is an argument.

    Idle --begin--> Running --end--> Completed, or Held, or Idle again
    Running <--its machine's word--> Suspended, which is otherwise like Running
    Idle, Running --hold--> Held --release--> Idle
    Idle, Running, Held --remove--> Removed

A job that is held or removed while it runs keeps its attempt until the machine has stopped it. Until then it
is not matched again and does not leave the queue. Completed and Removed jobs then go to the history, unless
leave_in_queue keeps them. A job that max_idle or max_materialize holds back is unmaterialized: stored, but
neither listed nor logged until there is room for it.

A job that is *sent ahead* has an attempt, and stays Idle until its turn on the slot comes. If it is called
back before that, it waits for a slot again, and its ad shows no trace of the attempt.

A job that waits for others, with `after`, is Idle and is not matched. If one of those fails it is held.

A job that came from a backup is unconfirmed until its machine reports it running or a person releases it.
Whatever else would make it idle holds it.

Each transition yields events (`events.py`), which are announced when it is complete. So no subscriber sees
the queue half changed, and what a subscriber records is still committed with its cause.
"""

import logging
import math
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from functools import partial, wraps
from operator import attrgetter
from typing import Concatenate, ParamSpec, Protocol, TypeVar

from ....classad import ClassAd
from ....classad.endings import REMOVED_BY_POLICY
from ....classad.job_attributes import UNCONFIRMED
from ....classad.parallel import is_parallel
from ....classad.sharing import names_set_by
from ....classad.vocabulary import AWAITED, NOT_WAITING, HoldCode, JobId, JobStatus
from ....protocol.commands.attempts import Exit, Hold, Outcome, Progress
from ....protocol.formats import event_log
from ....protocol.formats.event_log import JobEvent
from ....protocol.transfer.checkpoints import CheckpointPlan
from ...core.jobs.attributes import number, text
from ...core.jobs.timing import has_schedule
from . import cron, events, job_attributes, policy, spooled_ads
from .model import (
    CHECKPOINT_MARK,
    FIRST_MEMORY,
    MAIL_NAMES,
    MATERIALIZE_LIMITS,
    ON_A_MACHINE,
    UNMATERIALIZED_MARK,
    Allowance,
    Attempt,
    Cluster,
    Extra,
    Job,
    StartBlock,
    no_counts,
)
from .waiting_jobs import Presorted, WaitingJobs

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_NOTES = "SubmitEventNotes"
_NOTABLE_GROWTH = 1.1
_SHORT_REASON_CHARACTERS = 600
_AHEAD = (JobStatus.IDLE,)
_WORDS = {status: status.name.lower() for status in JobStatus}


class Recorder(Protocol):
    """Where changes are stored: the `Journal`, or a `Draft` for it."""

    def save_cluster(self, cluster: Cluster) -> None: ...
    def save_job(self, job: Job) -> None: ...
    def move_to_history(self, job: Job) -> None: ...
    def add_event(self, job: Job, make: Callable[[], JobEvent]) -> None: ...


class Rules(Protocol):
    """What a transition has to ask of the rest of the schedd. `Schedd` (daemon.py) answers."""

    def bar(self, cluster: Cluster) -> StartBlock | None:
        """Gives what keeps a cluster's jobs from starting, such as a disabled user."""

    def awaited(self, job: Job) -> str:
        """Says which other jobs it waits for."""

    def objection_to_release(self, job: Job) -> str | None:
        """Says why a held job cannot be released, if it cannot."""

    def may_grow(self, job: Job, size_bytes: int) -> bool:
        """Whether its owner's spool quota has room for its ad to grow."""

    def waits_for_files(self, job: Job) -> bool:
        """Whether it is waiting for a file server."""

    def retry_reason(self, job: Job, attempt: Attempt, progress: Progress) -> str | None:
        """Says why the job gets another attempt, if it does: more memory, or a better machine."""


def _transition(
    method: Callable[Concatenate["JobQueue", Arguments], Result],
) -> Callable[Concatenate["JobQueue", Arguments], Result]:
    """Announces a method's events after it has returned, unless it is a part of another transition."""

    @wraps(method)
    def run(queue: "JobQueue", /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Result:
        queue._depth += 1
        try:
            result = method(queue, *args, **kwargs)
        finally:
            queue._depth -= 1
        if queue._events and not queue._depth:
            happened, queue._events = queue._events, []
            for event in happened:
                queue._on_event(event)
        return result

    return run


class JobQueue:
    def __init__(
        self,
        recorder: Recorder,
        rules: Rules,
        on_event: Callable[[events.QueueEvent], None],
        log: logging.Logger,
    ) -> None:
        self.clusters: dict[int, Cluster] = {}
        self.counts = no_counts()
        self.totals = Counter(jobs_submitted=0, jobs_started=0, jobs_completed=0)  # Since the schedd began.
        self.sizes: Counter[Allowance] = Counter()
        self.full_spools: dict[str, str] = {}  # Why each of these owners' jobs may not add to the spool.
        self.address = ""  # The schedd's, for submit events.
        self.waiting = WaitingJobs()
        self._recorder, self._rules, self._on_event, self._log = recorder, rules, on_event, log
        self._events: list[events.QueueEvent] = []
        self._depth = 0  # Of transitions within transitions.

    def jobs(self) -> list[Job]:
        return [job for cluster in self.clusters.values() for job in cluster.jobs.values()]

    def find(self, job_id: JobId) -> Job | None:
        cluster = self.clusters.get(job_id.cluster)
        return cluster.jobs.get(job_id.proc) if cluster else None

    def dag_of(self, cluster: Cluster) -> Job | None:
        dag = self.find(JobId(cluster.dag, 0))
        return dag if dag and dag.cluster.is_dag and dag.cluster.owner == cluster.owner else None

    @_transition
    def restore(self, cluster: Cluster, presorted: Presorted | None = None) -> None:
        """Takes a stored cluster into the queue."""
        self.clusters[cluster.id] = cluster
        job_attributes.add_missing_counters(cluster)
        spooled_ads.drop_expiry(cluster)
        jobs = list(cluster.jobs.values())
        self._events.append(events.ClusterQueued(cluster))
        names = cluster.own_names = names_set_by(map(attrgetter("ad"), jobs))
        cluster.has_policy = policy.has_periodic_policy(cluster.ad) or policy.sets_periodic_policy(names)
        cluster.may_want_mail = bool(cluster.ad.get("JobNotification")) or not names.isdisjoint(MAIL_NAMES)
        cluster.is_dependant = bool(cluster.ad.get(AWAITED))
        self.sizes[cluster.allowance] += len(jobs)
        if cluster.materializes_late:
            cluster.unmaterialized.extend(job for job in jobs if job.is_unmaterialized)
            jobs = [job for job in jobs if not job.is_unmaterialized]
        cluster.counts.update(Counter(map(attrgetter("status"), jobs)))
        cluster.counts[Extra.UNMATERIALIZED] = len(cluster.unmaterialized)
        if cluster.counts[JobStatus.REMOVED]:
            cluster.counts[Extra.KEPT_REMOVED] = sum(Extra.KEPT_REMOVED in job.counted_as for job in jobs)
        for count, jobs_in_it in cluster.counts.items():
            self.counts[count] += jobs_in_it
        idle = JobStatus.IDLE
        if self._is_barred(cluster):
            return
        if cluster.is_dependant:
            jobs = [job for job in jobs if not job.waits_for_others]
        if cluster.owner in self.full_spools:
            jobs = [job for job in jobs if not job.would_add_to_spool]
        if waiting := [job for job in jobs if job.status is idle and not job.attempt]:
            self.waiting.add_siblings(waiting, presorted)
            is_news = not all(job.autocluster and job.autocluster.reason for job in waiting)
            self._demand_changed(is_urgent=is_news)

    def draft(self, cluster: Cluster, recorder: Recorder, now: float) -> Iterator[None]:
        """Records a new cluster, a job at each step, before anything else can see it. `submit` follows."""
        recorder.save_cluster(cluster)
        for job in cluster.jobs.values():
            if cluster.materializes_late:
                job.ad[UNMATERIALIZED_MARK] = True
            else:
                notes = text(job.ad, _NOTES) if _NOTES in job.ad else ""
                recorder.add_event(job, partial(event_log.submitted, job.id, now, self.address, notes))
            recorder.save_job(job)
            yield

    @_transition
    def submit(self, cluster: Cluster, now: float, presorted: Presorted | None = None) -> None:
        """Queues a new cluster, whose `draft` the recorder has adopted."""
        self.restore(cluster, presorted)
        self.totals["jobs_submitted"] += len(cluster.jobs)
        self._log.info("Cluster %d: %d jobs submitted by %s", cluster.id, len(cluster.jobs), cluster.owner)
        if cluster.counts[JobStatus.HELD]:
            self._events.append(events.SubmittedOnHold(cluster))
        self._materialize_more(cluster, now)

    @_transition
    def edit(self, job: Job, attributes: ClassAd, now: float) -> None:
        """Changes a job's attributes. A run that is under way goes on as it began, except for policies."""
        if attempt := job.attempt:
            as_it_began = job.ad_for(attempt)
            attempt.overrides = ClassAd(attempt.overrides or ())
            attempt.overrides.update({name: as_it_began.get(name) for name in attributes})
        self.waiting.discard(job)
        job.ad.update(attributes)
        if has_schedule(attributes):
            cron.defer_again(job.ad, now)
        if "RequestMemory" in attributes:
            job.ad.pop(FIRST_MEMORY, None)
        job.cluster.has_policy |= policy.has_periodic_policy(job.ad)
        job.cluster.may_want_mail |= "JobNotification" in attributes
        self._update_waiting(job)
        self._recorder.save_job(job)
        self._log.info("Job %s: edited %s", job.id, ", ".join(attributes))
        if job.is_kept:
            self.leave_unless_kept(job, now)

    @_transition
    def record(self, job: Job, facts: dict[str, object]) -> None:
        """Adds to the ad what the schedd has seen. The job's requirements may refer to it."""
        self.waiting.discard(job)
        job.ad.update(facts)
        self._update_waiting(job)
        self._recorder.save_job(job)

    @_transition
    def set_spool_full(self, owner: str, reason: str | None) -> None:
        """Notes why an owner's spool is full, or that it is not. Jobs that it keeps back wait for no slot."""
        was_full = self.full_spools.pop(owner, None) is not None
        if reason:
            self.full_spools[owner] = reason
        if was_full != bool(reason):
            self._log.info("Spool quota: %s", reason or f"the jobs of {owner} may start again")
            for cluster in self.clusters.values():
                for job in cluster.jobs.values() if cluster.owner == owner else ():
                    if job.status is JobStatus.IDLE and bool(job.autocluster) == bool(
                        self.why_kept_back(job)
                    ):
                        self._update_waiting(job)
            self._demand_changed()

    @_transition
    def recheck_bar(self, job: Job) -> None:
        """Has an idle job wait for a slot, or stop waiting, after its cluster's bar has changed."""
        if bool(job.autocluster) == bool(self.why_kept_back(job)):
            self._update_waiting(job)

    def why_kept_back(self, job: Job) -> str | None:
        if bar := self._rules.bar(job.cluster):
            return bar.reason
        if job.waits_for_others:
            return self._rules.awaited(job)
        reason = self.full_spools.get(job.cluster.owner)
        return reason if reason and job.would_add_to_spool else None

    @_transition
    def hold(self, job: Job, hold: Hold, now: float) -> str | None:
        """Holds a job. Like `release` and `remove`, it returns why not, or None once it is done."""
        # A person's hold replaces one that would end by itself.
        if job.status is JobStatus.HELD and not (
            job.is_held_for_others and hold.code == HoldCode.USER_REQUEST
        ):
            return "already held"
        if job.status is JobStatus.COMPLETED:
            return "already completed"
        if refusal := _is_past_changing(job):
            return refusal
        self._hold(job, hold, now)
        return None

    @_transition
    def release(self, job: Job, reason: str, now: float) -> str | None:
        """A job that is held because another has failed then waits for no other job."""
        was_held_for_others = job.is_held_for_others
        refusal = self._release(job, reason, now)
        if was_held_for_others and not refusal:
            self.record(job, {NOT_WAITING: True})
        return refusal

    def _release(self, job: Job, reason: str, now: float) -> str | None:
        if job.status is not JobStatus.HELD:
            return "not held to be released"
        if (bar := self._rules.bar(job.cluster)) and bar.hold:
            return f"not released: {bar.reason}"
        if objection := self._rules.objection_to_release(job):
            return objection
        job.ad["ReleaseReason"] = reason = self._fitted(job, reason)
        job.ad.pop(UNCONFIRMED, None)
        for name in ("HoldReason", "HoldReasonCode", "HoldReasonSubCode"):
            job.ad[f"Last{name}"] = job.ad.get(name)
            job.ad.pop(name, None)
        self._enter(job, JobStatus.IDLE, now, f"released {reason}")
        self.log_event(job, event_log.released, now, reason)
        return None

    @_transition
    def release_by_rule(self, job: Job, reason: str, now: float) -> None:
        """Releases a held job with no person having asked, unless it is unconfirmed."""
        self._release_unless_unconfirmed(job, reason, now)

    @_transition
    def release_dependant(self, job: Job, reason: str, now: float) -> None:
        """Ends the hold of a job that was held for others. Something else may still keep it held."""
        if (bar := self._rules.bar(job.cluster)) and bar.hold:
            self._hold(job, bar.hold, now)
        elif objection := self._release_unless_unconfirmed(job, reason, now):
            self._hold(job, Hold(HoldCode.UNSPECIFIED.value, 0, f"It was {objection}"), now)

    def _release_unless_unconfirmed(self, job: Job, reason: str, now: float) -> str | None:
        if UNCONFIRMED not in job.ad:
            return self._release(job, reason, now)
        self._hold_unconfirmed(job, "it would now be released, but may have ended since", now)
        return None

    @_transition
    def catch_up(
        self, job: Job, status: JobStatus, facts: Mapping[str, object], now: float, *, has_left: bool = False
    ) -> None:
        """Puts a job from a backup in its present state, with no event. Its attempt is over."""
        if attempt := job.attempt:
            self._drop_attempt(job)
            if not attempt.is_ahead:
                job_attributes.attempt_ended(job.ad, attempt, Outcome(Progress()), now)
        if job.is_unmaterialized and status in (JobStatus.COMPLETED, JobStatus.REMOVED):
            self.materialize(job, now, is_logged=True)
        if status is not job.status:
            job.ad.update(facts)  # For mail.
            self._enter(job, status, now, "after a restore")
        self.record(job, dict(facts))
        if has_left:
            self._leave(job)
        elif job.is_kept:
            self.leave_unless_kept(job, now)

    @_transition
    def complete_unstarted(self, job: Job, ending: Exit, now: float) -> None:
        """Ends an idle job whose work was done elsewhere, as a detached DAG's is."""
        job_attributes.note_exit(job.ad, ending)
        self._exited(job, ending, (0, 0), now)

    @_transition
    def remove(self, job: Job, reason: str, now: float, *, is_by_policy: bool = False) -> str | None:
        if job.status is JobStatus.REMOVED and spooled_ads.awaits_fetch(job):  # A policy had removed it.
            job.ad["RemoveReason"] = reason
            self._leave(job)
            return None
        # Outputs that wait for a file server are put in place when it answers, with or without their job.
        is_stuck = job.status in ON_A_MACHINE and self._rules.waits_for_files(job)
        if not is_stuck and (refusal := _is_past_changing(job)):
            return refusal
        if job.is_unmaterialized:
            self.materialize(job, now)
        reason = self._fitted(job, reason)
        job.ad["RemoveReason"] = reason
        if is_by_policy:
            job.ad[REMOVED_BY_POLICY] = True
        had_ended = job.status is JobStatus.COMPLETED
        self._enter(job, JobStatus.REMOVED, now, reason)
        if had_ended:  # Its log has its last event already.
            self.leave_unless_kept(job, now)
        elif not job.attempt:
            self._finish_removal(job, now)
        return None

    @_transition
    def force_remove(self, job: Job, now: float) -> str | None:
        """Has a removed job leave now, despite leave_in_queue or a machine that has yet to stop it."""
        if job.status is not JobStatus.REMOVED:
            return "not in `X' state to be forcibly removed"
        if job.attempt:
            self.end(job, job.attempt, Outcome(Progress(evicted="it was removed by force")), now)
        if self.find(job.id):
            self._leave(job)
        return None

    @_transition
    def leave_unless_kept(self, job: Job, now: float) -> None:
        if not policy.stays_in_queue(job.ad, now):
            self._leave(job)

    @_transition
    def send_ahead(self, job: Job, attempt: Attempt) -> None:
        """Gives an idle job an attempt that has to wait for its turn. `begin` follows when that comes."""
        assert job.status is JobStatus.IDLE and not job.attempt
        job.attempt, attempt.is_ahead = attempt, True
        self._update_waiting(job)
        self._recorder.save_job(job)

    @_transition
    def begin(self, job: Job, attempt: Attempt, slot: ClassAd, now: float) -> None:
        """Marks an idle job as running, with this attempt on `slot`."""
        assert job.status is JobStatus.IDLE and (not job.attempt or job.attempt is attempt)
        job.attempt, attempt.is_ahead = attempt, False
        if attempt.overrides:
            job.ad.update(item for item in attempt.overrides.items() if item[0].startswith("MATCH_"))
        if not attempt.in_place and CheckpointPlan.of(job.ad):
            job.ad[CHECKPOINT_MARK] = True
            self._events.append(events.CheckpointsExpected(job))
        self.totals["jobs_started"] += 1
        job_attributes.attempt_began(job.ad, attempt, slot, now)
        if "FirstJobMatchDate" not in job.ad and "LastMatchTime" in job.ad:
            self._note_first_match(job, now)
        self._enter(job, JobStatus.RUNNING, now, f"attempt {attempt.id} on {job.ad['RemoteHost']}")

    def progressed(self, job: Job, attempt: Attempt, progress: Progress, address: str, now: float) -> None:
        """Records what the job's machine has reported. `address` is that machine's."""
        if progress.started and self.is_wanted(job, attempt) and not attempt.is_ahead:
            self._running(job, attempt, progress, address, now)
            if progress.suspension_serial:
                self.suspension_seen(job, attempt, progress.suspension_serial, now)

    @_transition
    def _running(self, job: Job, attempt: Attempt, progress: Progress, address: str, now: float) -> None:
        job.ad.pop(UNCONFIRMED, None)
        if not attempt.started:
            attempt.started = True
            job_attributes.job_started(job.ad, attempt, progress, now)
            self.log_event(job, event_log.executing, now, address, text(job.ad, "RemoteHost"))
            self._events.append(events.JobStarted(job))
        if progress.usage.peak_memory_kib > number(job.ad, "ImageSize") * _NOTABLE_GROWTH:
            self.log_event(job, event_log.grown, now, progress.usage.peak_memory_kib)
        job_attributes.progress_seen(job.ad, attempt, progress, now)
        if progress.checkpoint:
            self.checkpointed(job, attempt, progress, now)
        self._recorder.save_job(job)

    @_transition
    def suspension_seen(self, job: Job, attempt: Attempt, serial: int, now: float) -> None:
        """Suspends or continues the job. Both startd and starter tell of that, and so in any order."""
        if serial <= attempt.suspension_serial or not attempt.started or not self.is_wanted(job, attempt):
            return
        attempt.suspension_serial = serial
        if attempt.is_suspended and job.status is JobStatus.RUNNING:
            job_attributes.suspended(job.ad, now)
            self._enter(job, JobStatus.SUSPENDED, now, "its machine has stopped it")
            self.log_event(job, event_log.suspended, now)
        elif not attempt.is_suspended and job.status is JobStatus.SUSPENDED:
            self._enter(job, JobStatus.RUNNING, now, "its machine has let it go on")
            self.log_event(job, event_log.unsuspended, now)

    @_transition
    def checkpointed(self, job: Job, attempt: Attempt, progress: Progress, now: float) -> None:
        if progress.checkpoint and job.attempt is attempt:
            job_attributes.checkpoint_seen(job.ad, attempt, progress.checkpoint, now)
            self._recorder.save_job(job)
            self._events.append(events.CheckpointReported(job))

    def record_outcome(self, job: Job, attempt: Attempt, outcome: Outcome) -> None:
        """Makes a staged outcome final: neither a hold, a removal nor a crash undoes it."""
        assert self.is_wanted(job, attempt)
        attempt.outcome = outcome
        self._recorder.save_job(job)

    @_transition
    def end(self, job: Job, attempt: Attempt, outcome: Outcome, now: float) -> None:
        """Ends an attempt, and so completes, holds or requeues its job. A stale attempt is ignored.

        By now its processes are gone, and its outputs are in place or discarded.
        """
        if job.attempt is not attempt:
            return
        if attempt.is_ahead:  # Whatever it did, its job was held or removed before that was known.
            outcome = Outcome(Progress())
        progress, was_wanted = outcome.progress, self.is_wanted(job, attempt)
        progress.started = attempt.started or bool(progress.exit)  # Whatever a faulty machine says.
        self._drop_attempt(job)
        is_declined = outcome.is_declined and not progress.started
        if is_declined:
            job_attributes.attempt_declined(job.ad, attempt)
        elif not attempt.is_ahead:
            job_attributes.attempt_ended(job.ad, attempt, outcome, now)
        job_attributes.record_files(job, attempt, outcome)
        self._events.append(events.AttemptEnded(job, attempt, outcome, was_wanted))
        run_bytes = (outcome.output_bytes, outcome.input_bytes)
        if job.status is JobStatus.REMOVED:
            self._recorder.save_job(job)  # It may be kept, and then has no attempt.
            self._finish_removal(job, now)
        elif not was_wanted or (attempt.is_ahead and UNCONFIRMED not in job.ad):
            self._update_waiting(job)
            self._recorder.save_job(job)
        elif UNCONFIRMED in job.ad and not progress.exit:
            self._hold_unconfirmed(job, "the run that it had then is over, so it may have ended since", now)
        elif reason := self._rules.retry_reason(job, attempt, progress):
            self._evicted(job, attempt, progress, run_bytes, reason, now)
        elif progress.hold:
            self._hold(job, progress.hold, now)
        elif progress.exit:
            self._exited(job, progress.exit, run_bytes, now)
        elif is_declined:
            self._enter(job, JobStatus.IDLE, now, progress.evicted or "its machine declined it")
        else:
            self._evicted(job, attempt, progress, run_bytes, progress.evicted or "its machine was lost", now)

    def is_wanted(self, job: Job, attempt: Attempt) -> bool:
        """Whether it is the job's attempt, and the job has been neither held nor removed."""
        return job.attempt is attempt and job.status in (_AHEAD if attempt.is_ahead else ON_A_MACHINE)

    def why_unwanted(self, job: Job) -> str:
        return f"job {job.id} was held or removed"

    def _note_first_match(self, job: Job, now: float) -> None:
        if len(job.cluster.jobs) == 1:  # A job with no siblings is spared the write of its cluster.
            job.ad["FirstJobMatchDate"] = int(now)
        else:
            job.cluster.ad["FirstJobMatchDate"] = int(now)
            self._recorder.save_cluster(job.cluster)

    def _evicted(
        self, job: Job, attempt: Attempt, progress: Progress, run_bytes: tuple[int, int], why: str, now: float
    ) -> None:
        job_attributes.vacated(job.ad, progress, why, now)
        self._enter(job, JobStatus.IDLE, now, why)
        if attempt.started:  # Tools take this event to mean that the job had been running.
            self.log_event(job, event_log.evicted, now, job.ad, run_bytes, why, _why_unsaved(job, progress))

    def _exited(self, job: Job, ending: Exit, run_bytes: tuple[int, int], now: float) -> None:
        if hold := policy.exit_hold(job.ad, now):
            self._hold(job, hold, now)
        elif reason := policy.why_run_again(job.ad, now):
            self._enter(job, JobStatus.IDLE, now, f"it {ending}. {reason}")
            self.log_event(job, event_log.requeued, now, job.ad, run_bytes, reason)
        else:
            job.ad["CompletionDate"] = int(now)
            self.totals["jobs_completed"] += 1
            self._enter(job, JobStatus.COMPLETED, now, f"it {ending}")
            self.log_event(job, event_log.terminated, now, job.ad, run_bytes)
            self.leave_unless_kept(job, now)

    def _materialize_more(self, cluster: Cluster, now: float) -> None:
        """Materializes the jobs that the cluster's limits now have room for.

        It runs before a job's last event, so that the log never shows the cluster empty too soon.
        """
        while cluster.unmaterialized:
            most_waiting, most_present = (
                max(1, number(cluster.ad, name, math.inf)) for name in MATERIALIZE_LIMITS
            )
            waiting = cluster.counts[JobStatus.IDLE] + cluster.counts[JobStatus.HELD]
            running = cluster.counts[JobStatus.RUNNING] + cluster.counts[JobStatus.SUSPENDED]
            if waiting >= most_waiting or waiting + running >= most_present:
                return
            if (job := cluster.unmaterialized.popleft()).is_unmaterialized:
                self.materialize(job, now)

    @_transition
    def materialize(self, job: Job, now: float, *, is_logged: bool = False) -> None:
        cluster = job.cluster
        self._count(job, -1)
        del job.ad[UNMATERIALIZED_MARK]
        job.ad["JobMaterializeDate"] = int(now)
        self._count(job, +1)
        materialized = number(cluster.ad, "TotalSubmitProcs") - cluster.counts[Extra.UNMATERIALIZED]
        cluster.ad["JobMaterializeNextProcId"] = int(materialized)
        self._update_waiting(job)
        self._recorder.save_cluster(cluster)
        self._recorder.save_job(job)
        if is_logged:
            return
        self.log_event(job, event_log.submitted, now, self.address, text(job.ad, _NOTES))
        if (code := job.ad.get("HoldReasonCode")) in (HoldCode.USER_REQUEST, HoldCode.PREREQUISITE_FAILED):
            job_attributes.held(job.ad, code)
            self.log_event(job, event_log.held, now, text(job.ad, "HoldReason"), code, 0)

    def _count(self, job: Job, change: int) -> None:
        for count in job.counted_as:
            self.counts[count] += change
            job.cluster.counts[count] += change

    def _drop_attempt(self, job: Job) -> None:
        job.attempt = None
        if job.status is JobStatus.REMOVED:
            self.counts[Extra.KEPT_REMOVED] += 1
            job.cluster.counts[Extra.KEPT_REMOVED] += 1

    def _fitted(self, job: Job, reason: str) -> str:
        """Cuts a long reason short if the spool quota has no room for it, in the ad and in an event."""
        is_whole = len(reason) <= _SHORT_REASON_CHARACTERS or self._rules.may_grow(job, 2 * len(reason))
        return reason if is_whole else reason[:_SHORT_REASON_CHARACTERS]

    def _hold(self, job: Job, hold: Hold, now: float) -> None:
        hold = Hold(hold.code, hold.subcode, self._fitted(job, hold.reason))
        job.ad.update(HoldReason=hold.reason, HoldReasonCode=hold.code, HoldReasonSubCode=hold.subcode)
        if not job.is_unmaterialized:
            job_attributes.held(job.ad, hold.code)
        self._enter(job, JobStatus.HELD, now, hold.reason)
        self.log_event(job, event_log.held, now, hold.reason, hold.code, hold.subcode)

    def _hold_unconfirmed(self, job: Job, cause: str, now: float) -> None:
        self._hold(job, policy.restore_hold(number(job.ad, UNCONFIRMED), cause), now)

    def _finish_removal(self, job: Job, now: float) -> None:
        self._events.append(events.RemovalFinished(job))
        self.log_event(job, event_log.aborted, now, text(job.ad, "RemoveReason"))
        self.leave_unless_kept(job, now)

    def _enter(self, job: Job, status: JobStatus, now: float, cause: str) -> None:
        """Changes a job's status."""
        self._count(job, -1)
        old, job.status = job.status, status
        self._count(job, +1)
        job.ad.update({"JobStatus": int(status), "LastJobStatus": int(old), "EnteredCurrentStatus": int(now)})
        if old is JobStatus.SUSPENDED:
            job_attributes.suspension_ended(job.ad, now)
        if status is JobStatus.IDLE:
            cron.defer_again(job.ad, now)
        self._update_waiting(job)
        self._recorder.save_job(job)
        self._log.info("Job %s: %s -> %s: %s", job.id, _WORDS[old], _WORDS[status], cause)
        if job.attempt and (old in ON_A_MACHINE or job.attempt.is_ahead) and status not in ON_A_MACHINE:
            self._events.append(events.AttemptUnwanted(job.attempt))
        self._events.append(events.StatusChanged(job, old, status))
        if job.cluster.unmaterialized:
            self._materialize_more(job.cluster, now)

    def _update_waiting(self, job: Job) -> None:
        """Adds the job to those that wait for a slot, or takes it out, as its state asks."""
        is_ready = job.status is JobStatus.IDLE and not job.attempt and not job.is_unmaterialized
        is_ready = is_ready and not self._is_barred(job.cluster) and not job.waits_for_others
        if is_ready and not (self.full_spools and self.why_kept_back(job)):
            self.waiting.add(job)
            self._demand_changed()
        elif autocluster := job.autocluster:
            self.waiting.discard(job)
            if autocluster.has_room_kept:
                self._demand_changed()

    def _is_barred(self, cluster: Cluster) -> bool:
        bar = self._rules.bar(cluster)
        if bar and bar.hold:
            self._events.append(events.ClusterBarred(cluster))
        return bar is not None

    def _leave(self, job: Job) -> None:
        self._recorder.move_to_history(job)
        self._count(job, -1)
        del job.cluster.jobs[job.id.proc]
        if not job.cluster.jobs:
            del self.clusters[job.cluster.id]
        self.sizes[job.cluster.allowance] -= 1
        self._events.append(events.JobLeft(job))

    def _demand_changed(self, *, is_urgent: bool = True) -> None:
        self._events.append(events.DemandChanged(is_urgent, was_idle=len(self.waiting) <= 1))

    def log_event(self, job: Job, make: Callable[..., JobEvent], now: float, *details: object) -> None:
        """Adds an entry to the job's event log."""
        if not job.is_unmaterialized:
            self._recorder.add_event(job, partial(make, job.id, now, *details))


def _why_unsaved(job: Job, progress: Progress) -> str | None:
    if news := progress.checkpoint:
        return None if news.is_current else news.why_not or "it was stopped before it had saved"
    if is_parallel(job.ad):
        return "a parallel job takes no checkpoints"
    if CheckpointPlan.of(job.ad):
        return "its machine was gone before a checkpoint could come home"
    return "it sets neither checkpoint_exit_code nor ON_EXIT_OR_EVICT"


def _is_past_changing(job: Job) -> str | None:
    if job.status is JobStatus.REMOVED:
        return "already removed"
    return (
        "already finished; its outputs are being put in place"
        if job.attempt and job.attempt.outcome
        else None
    )
