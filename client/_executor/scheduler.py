"""A PoolExecutor's decisions: how many jobs it wants, which worker gets a call, and what a job's end means.

It does no I/O, and takes the time as an argument. The dispatcher carries out `to_submit`, `to_remove` and
`to_fetch`. A call's fate, when the job that runs it ends:

    The job                                 The call that was running       Those behind it
    left in good order                      (none)                          run elsewhere
    exited, or was killed                   fails, or uses up a retry       run elsewhere
    was evicted, lost or held by a person   runs elsewhere                  run elsewhere
    was held or removed by a policy         fails if it was the job's       run elsewhere
                                            first, or else gets a new job
    was removed by a person                 fails                           fail, if no job is left
"""

import logging
import math
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import Any

from ...classad.vocabulary import JobId, JobStatus
from ...protocol.commands.workers import ABANDONED, WorkerJob
from .._errors import PoolError, RefusedError
from .backlog import Backlog
from .calls import Call, Task
from .worker import Setup, Worker

_AHEAD_S = 0.1  # A worker is sent this much work, and gives it back if one call takes longer.
_MOST_AHEAD, _MOST_AHEAD_BYTES = 2000, 2 * 1024 * 1024
_RECALL_TIMEOUT_S = 1.0  # A call that holds the interpreter's lock keeps its worker from answering.
_OUTPUTS_WAIT_S = 1.0  # For how long a worker goes on once its calls have left outputs in its sandbox.
_MOST_PRINTED_BYTES = 64 * 1024 * 1024  # They stay in its sandbox.
_START_S = 0.2  # A job is worth starting for this much work.
_DISPATCH_S = 50e-6  # What a call costs here, which bounds how many workers can be kept busy.
_FIRST_JOBS, _JOBS_PER_WORKER, _MOST_IDLE_JOBS = 8, 4, 1000
_SURPLUS_S = 1.0  # For how long jobs wait for a slot when no call does.
_STAY_FACTOR, _LONGEST_STAY_S = 5, 60.0  # A worker that is asked to leave first earns back its start.
_FAILED_STARTS, _PAUSE_S, _LONG_PAUSE_S = 3, 0.2, 10.0

_log = logging.getLogger("pycondor.client")


@dataclass
class Limits:
    workers: int | None
    calls_per_worker: float
    retries: int
    life_s: float  # After which a worker takes no more calls.
    jobs_per_submit: int


@dataclass(eq=False)
class Job:
    state: WorkerJob
    worker: Worker | None = None
    has_worked: bool = False  # One of its runs got ready.
    is_dismissed: bool = False  # It is of no more use, and is on its way out of the queue.

    @property
    def takes_calls(self) -> bool:
        """Now or later."""
        return not self.is_dismissed and not (self.worker and self.worker.is_leaving)


class Scheduler:
    def __init__(self, limits: Limits, setup: Setup) -> None:
        self.jobs: dict[JobId, Job] = {}
        self.backlog = Backlog()
        self.to_remove: dict[JobId, str] = {}  # With the reason.
        self.to_fetch: dict[JobId, Worker | None] = {}
        self._limits, self._setup = limits, setup
        self._idle: dict[
            Job, None
        ] = {}  # Those whose workers are ready and have no call. The latest is last.
        self._stopping: dict[Job, None] = {}  # Those that have been given a call that is cancelled.
        self._ready = self._failed_starts = self._last_cluster = 0
        self._call_s: float | None = None  # What a call takes, on average.
        self._moved_at = self._needed_at = self._paused_until = 0.0
        self._per_submit = limits.jobs_per_submit
        self._told: set[str] = set()

    # What the program does.

    def add(self, tasks: list[Task], now: float) -> None:
        if not self.backlog and len(self._idle) == self._ready:
            self._moved_at = now
        for task in tasks:
            self.backlog.add(task)
        self._feed_idle(now)

    def cancelled(self, tasks: list[Task], now: float) -> None:
        self.backlog.drop(tasks)
        for job in self.jobs.values():
            if job.worker and any(call.task.cancelled() for call in job.worker.line):
                self._stopping[job] = None
                job.worker.recall(now)
                self._review(job, now)

    def dismiss_all(self, reason: str, now: float) -> None:
        """Has the workers that have no call leave, and removes the other jobs."""
        for job in self.jobs.values():
            if (worker := job.worker) and worker.ready_at and not worker.line:
                worker.leave(now)
            elif job not in self._stopping:
                self._dismiss(job, reason)

    # What the workers say.

    def heard(self, job: Job, kind: int, value: Any, now: float) -> None:
        """Takes an item of a worker's stream. Raises BrokenProcessPool."""
        worker = job.worker
        assert worker
        was_ready, answered = worker.ready_at, worker.answered
        worker.hear(kind, value, now)
        if worker.initializer_error:
            error = worker.initializer_error.unpickled()[1]
            raise BrokenProcessPool(f"the initializer failed in job {job.state.job}: {error!r}") from error
        if worker.fault and not job.is_dismissed:
            self._dismiss(job, worker.fault)
            self._start_failed(PoolError(f"job {job.state.job} cannot run calls: {worker.fault}."), now)
        if worker.ready_at and not was_ready:
            job.has_worked, self._ready, self._failed_starts = True, self._ready + 1, 0
        if worker.answered > answered:
            latest_s, worker.busy_s = worker.busy_s / (worker.answered - answered), 0.0
            self._call_s = latest_s if self._call_s is None else 0.75 * self._call_s + 0.25 * latest_s
            self._moved_at = now
        self._review(job, now)

    def tick(self, now: float) -> None:
        for job in self.jobs.values():
            if (worker := job.worker) and worker.ready_at:
                if len(worker.line) > 1 and (stalled_s := now - worker.running_since) > _AHEAD_S:
                    self._call_s = max(self._call_s or 0, stalled_s)
                    worker.recall(now)
                self._review(job, now)
        if self.backlog or self.backlog.suspects:
            self._needed_at = now
        elif now - self._needed_at > _SURPLUS_S:
            for job in self.jobs.values():
                if not job.worker and job.state.status is JobStatus.IDLE:
                    self._dismiss(job, "its PoolExecutor has no call for it")

    def _review(self, job: Job, now: float) -> None:
        """Gives a worker its next calls, and passes on what it has answered and returned."""
        worker = job.worker
        if not worker or not worker.ready_at:
            return
        if worker.status is not None:
            self.backlog.put_back(worker.take_line(but_first=worker.running is not None))
        elif worker.returned:
            self.backlog.put_back(worker.returned)
            worker.returned = []
        if job in self._stopping:
            self._stop_cancelled(job, worker, now)
        self._idle.pop(job, None)
        if job.takes_calls and self._is_due_to_leave(job, worker, now):
            worker.leave(now)
        elif job.takes_calls and job not in self._stopping and not worker.recalled_at:
            self._feed(job, worker, now)
        if not worker.wrote_at:  # Or they count only once its outputs are home.
            self._settle(worker)
        self._feed_idle(now)

    def _stop_cancelled(self, job: Job, worker: Worker, now: float) -> None:
        """Removes a job whose running call is cancelled, once no other call can begin in it."""
        is_asking = worker.recalled_at and now - worker.recalled_at < _RECALL_TIMEOUT_S
        if (call := worker.running) and call.task.cancelled() and not is_asking:
            self._dismiss(job, "its future was cancelled")
        if job.is_dismissed or not any(call.task.cancelled() for call in worker.line):
            del self._stopping[job]

    def _is_due_to_leave(self, job: Job, worker: Worker, now: float) -> bool:
        if worker.answered >= self._limits.calls_per_worker or worker.printed_bytes > _MOST_PRINTED_BYTES:
            return True
        if worker.wrote_at and worker.answers:
            call, _ = worker.answers[-1]
            is_spent = call.is_suspect or (
                self.backlog.name != call.task.name and (self.backlog or not worker.line)
            )
            return bool(is_spent) or now + (self._call_s or 0) > worker.wrote_at + _OUTPUTS_WAIT_S
        if worker.answered and now - worker.began_at > self._limits.life_s:
            return True
        stay_s = min(_STAY_FACTOR * (worker.ready_at - worker.began_at), _LONGEST_STAY_S)
        return (job.state.must_leave or worker.is_wanted_back) and now - worker.ready_at > stay_s

    def _feed_idle(self, now: float) -> None:
        """The latest comes first, so that workers that are not needed stay idle, and leave."""
        while self._idle and self.backlog:
            job, _ = self._idle.popitem()
            if job.worker and job.takes_calls:
                self._feed(job, job.worker, now)

    def _feed(self, job: Job, worker: Worker, now: float) -> None:
        backlog, line = self.backlog, worker.line
        if backlog.suspects and not worker.answered and not line:
            worker.give(backlog.suspects.popleft(), now)
        is_stalled = line and now - worker.running_since > _AHEAD_S
        depth = min(_AHEAD_S / max(self._call_s or math.inf, 1e-9), _MOST_AHEAD, 4 * worker.answered)
        depth = min(1 if is_stalled else max(1, depth), self._limits.calls_per_worker - worker.answered)
        room = min(int(depth) - len(line), math.ceil(len(backlog) / self._ready))
        while room > 0 and backlog and worker.line_bytes < _MOST_AHEAD_BYTES:
            if worker.answers and worker.wrote_at and backlog.name != worker.answers[-1][0].task.name:
                break
            if not (call := backlog.take()).task.done():
                worker.give(call, now)
                room -= 1
        worker.send_calls()
        if not line:
            self._idle[job] = None

    def _settle(self, worker: Worker) -> None:
        answers, worker.answers = worker.answers, []
        for call, outcome in answers:
            if not (outcome.trace and self._retries(call)) and not call.task.done():
                call.task.settle(call.index, *outcome.unpickled())

    def _retries(self, call: Call) -> bool:
        if call.retries >= self._limits.retries:
            return False
        call.retries += 1
        self.backlog.put_back([call])
        return True

    # What the schedd says.

    def jobs_changed(self, states: list[WorkerJob], now: float) -> None:
        removal = None
        for state in states:
            self._last_cluster = max(self._last_cluster, state.job.cluster)
            job = self.jobs.setdefault(state.job, Job(state))
            job.state = state
            job.is_dismissed |= state.reason == ABANDONED  # This program was asleep, so it is a loss.
            if state.status is JobStatus.REMOVED and state.is_by_person and not job.is_dismissed:
                removal = state
            self._job_changed(job, now)
        if removal:
            self._paused_until = now + _PAUSE_S  # The same command may be removing others.
            if not any(job.takes_calls for job in self.jobs.values()):
                self.fail_all(PoolError(f"job {removal.job} was removed: {removal.reason}"))
        self._feed_idle(now)

    def _job_changed(self, job: Job, now: float) -> None:
        state = job.state
        if state.status in (JobStatus.HELD, JobStatus.REMOVED) and not job.is_dismissed:
            self._stopped(job, now)
        if job.worker and job.worker.attempt != state.attempt:
            self._run_ended(job, job.worker, now)
        if (
            state.status is JobStatus.COMPLETED and not job.is_dismissed and not job.worker
        ):  # Unseen, while we were away.
            job.is_dismissed = True
            if not state.is_gone:
                self.to_fetch[state.job] = None
        if state.is_gone:
            del self.jobs[state.job]
        elif state.attempt and not job.worker and not job.is_dismissed:
            job.worker = Worker(state.attempt, self._setup, now)
        elif state.status is JobStatus.IDLE and state.reason:
            self._tell(f"A PoolExecutor's job waits, as no machine can run it: {state.reason}")

    def _stopped(self, job: Job, now: float) -> None:
        """A person or a policy has held or removed the job."""
        state, worker = job.state, job.worker
        is_held = state.status is JobStatus.HELD
        how = f"was {'held' if is_held else 'removed'}: {state.reason}"
        if is_held:
            self._dismiss(job, f"its PoolExecutor has no use for it, as it {how}")
        job.is_dismissed = True
        if is_held and state.is_by_person:
            return
        if not job.has_worked and not state.is_by_person:
            self._start_failed(PoolError(f"job {state.job} {how}"), now)
        if not worker:
            return
        blamed = [] if worker.has_left else list(worker.line)[:1]
        is_first = worker.answered + len(blamed) == 1
        if not blamed and not state.is_by_person:  # Their outputs could not be sent.
            blamed = [call for call, _ in worker.answers]
        worker.withdraw(blamed)
        for call in blamed:
            if state.is_by_person or is_first:
                call.fail(PoolError(f"job {state.job} ({call.task.name}) {how}"))
            elif not call.task.done():
                call.is_suspect, call.task.is_executing = True, False
                self.backlog.suspects.append(call)

    def _run_ended(self, job: Job, worker: Worker, now: float) -> None:
        state, job.worker = job.state, None
        self._ready -= bool(worker.ready_at)
        self._idle.pop(job, None)
        self._stopping.pop(job, None)
        if state.status is not JobStatus.COMPLETED:
            self.backlog.put_back([*(call for call, _ in worker.answers), *worker.take_line()])
            return
        job.is_dismissed = True
        if not worker.ready_at and not worker.fault:
            self._start_failed(_death(f"job {state.job}", worker, "before it could take a call"), now)
        if worker.status is not None and (call := worker.running):
            worker.withdraw([call])
            if not self._retries(call):
                call.fail(_death(f"job {state.job} ({call.task.name})", worker, "and left no result"))
        self.backlog.put_back(worker.take_line())
        if state.is_gone:
            self._settle(worker)
        else:
            self.to_fetch[state.job] = worker

    def forget_jobs(self, now: float) -> None:
        """The schedd has been out of reach for so long that it will remove them."""
        self.jobs_changed([WorkerJob(job, JobStatus.IDLE, is_gone=True) for job in self.jobs], now)

    def fetched(self, job: JobId, error: PoolError | None, now: float) -> None:
        """A completed job's outputs are home, or cannot be brought here."""
        if (worker := self.to_fetch.pop(job, None)) and error:
            for call, _ in worker.answers:
                call.fail(error)
        elif worker:
            self._settle(worker)
        self._feed_idle(now)

    def fail_all(self, error: BaseException) -> None:
        for worker in filter(None, (job.worker for job in self.jobs.values())):
            calls = [*(call for call, _ in worker.answers), *worker.line, *worker.returned]
            worker.withdraw(calls)
            for call in calls:
                call.fail(error)
        self.backlog.fail_all(error)

    # Growing.

    def to_submit(self, now: float) -> int:
        """Gives how many more jobs are wanted."""
        if not (self.backlog or self.backlog.suspects) or now < self._paused_until:
            return 0
        usable = [job for job in self.jobs.values() if job.takes_calls]
        workers = [job.worker for job in self.jobs.values() if job.worker]
        calls = len(self.backlog) + sum(len(job.worker.line) for job in usable if job.worker)
        last_calls = sum(worker.is_leaving and worker.running is not None for worker in workers)
        most = (self._limits.workers or math.inf) - last_calls
        wanted = min(calls, self._jobs_worth_having(calls, len(workers), now))
        if self.backlog.suspects:
            used = sum(bool(job.worker and (job.worker.answered or job.worker.line)) for job in usable)
            wanted = max(wanted, used + len(self.backlog.suspects))
        idle_room = _MOST_IDLE_JOBS - sum(not job.worker for job in usable)
        return int(max(0, min(min(wanted, most) - len(usable), idle_room, self._per_submit)))

    def _jobs_worth_having(self, calls: int, workers: int, now: float) -> int:
        call_s = max(self._call_s or 0, now - self._moved_at)
        worth = min(calls * call_s / _START_S, 1 + call_s / _DISPATCH_S)
        # Jobs are added as the earlier ones get slots, and one a second for a pool that grows on demand.
        worth = min(worth, max(_FIRST_JOBS, _JOBS_PER_WORKER * workers, call_s))
        is_unknown = self._call_s is None or self._limits.calls_per_worker < calls
        return max(math.ceil(worth), _FIRST_JOBS if is_unknown else 1)

    def submitted(self, cluster: int, count: int) -> None:
        self._per_submit = min(2 * self._per_submit, self._limits.jobs_per_submit)
        if cluster > self._last_cluster:  # Or the schedd's word has come first.
            for job in (JobId(cluster, proc) for proc in range(count)):
                self.jobs[job] = Job(WorkerJob(job, JobStatus.IDLE))

    def submit_failed(self, error: Exception, count: int, now: float) -> None:
        if count > 1 and isinstance(error, RefusedError):  # There may be room for fewer.
            self._per_submit = count // 2
        elif any(job.takes_calls for job in self.jobs.values()):
            self._paused_until = now + _LONG_PAUSE_S
            self._tell(f"A PoolExecutor cannot add workers: {error}")
        else:
            self.backlog.fail_all(error)

    def _start_failed(self, error: PoolError, now: float) -> None:
        """Fails the waiting calls if several jobs in a row could not start, and no other has."""
        self._failed_starts += 1
        if self._failed_starts < _FAILED_STARTS:
            return
        if any(job.worker and job.takes_calls for job in self.jobs.values()):
            self._paused_until = now + _LONG_PAUSE_S
            if self._ready:
                self._tell(f"Some of a PoolExecutor's jobs cannot start, and others can: {error}", "starts")
        else:
            self._failed_starts, self._paused_until = 0, now
            self.backlog.fail_all(error)

    def _dismiss(self, job: Job, reason: str) -> None:
        if not job.is_dismissed:
            job.is_dismissed, self.to_remove[job.state.job] = True, reason

    def _tell(self, message: str, topic: str = "") -> None:
        if (topic or message) not in self._told:
            self._told.add(topic or message)
            _log.warning("%s", message)


def _death(job: str, worker: Worker, when: str) -> PoolError:
    status = worker.status or 0
    how = f"was killed by signal {-status}" if status < 0 else f"exited with status {status}"
    errors = worker.last_errors.decode(errors="replace").strip()
    return PoolError(f"{job} {how} {when}." + (f" It wrote:\n{errors}" if errors else ""))
