"""The executor's scheduler against a made-up pool, in which anything may happen to a job at any time."""

import itertools
import math
import pickle
import random
from collections import Counter, deque
from dataclasses import replace

import pytest

from pycondor.classad.vocabulary import JobId, JobStatus
from pycondor.client import PoolError
from pycondor.client._executor.calls import CallFuture
from pycondor.client._executor.pickling import Pickled
from pycondor.client._executor.scheduler import Limits, Scheduler
from pycondor.client._executor.worker import Setup
from pycondor.client._executor.worker_main import LENGTH_BYTES, MARKER, framed, python_version
from pycondor.protocol.commands.workers import Kind, WorkerJob

STEP_S = 0.02


class Run:
    """A worker's program. A call's pickle is only its name, such as `plain 7`."""

    def __init__(self, pool, state, worker):
        self.pool, self.state, self.worker = pool, state, worker
        self.line, self.said, self.call, self.has_ended, self.count = deque(), deque(), None, False, 0
        self.has_written, self.fate = [], replace(state, status=JobStatus.COMPLETED, attempt="", is_gone=True)
        worker.stream._unsent.popleft()
        self.said.append((Kind.DATA, MARKER + framed("hello", python_version())))

    def say(self, *message):
        self.said.append((Kind.DATA, framed(*message)))

    def end(self, status):
        self.has_ended, self.call = True, None
        self.said.append((Kind.ENDED, status))

    def step(self, rng):
        while self.worker.stream._unsent and not self.has_ended and rng.random() < 0.7:
            kind, *details = pickle.loads(self.worker.stream._unsent.popleft()[1][LENGTH_BYTES:])
            if kind == "recall":
                self.say("recalled", [each[0] for each in self.line if each])
                self.line = deque(each for each in self.line if not each)
            elif kind == "start":
                self.say("ready")
            elif kind in ("calls", "leave"):
                self.line += details[0] if details else [None]
        for _ in range(rng.randrange(8)):
            if not self.has_ended:
                self.work(rng)

    def work(self, rng):
        if not self.call and self.line:
            if not (taken := self.line.popleft()):
                self.say("left")
                self.end(0)
                return
            self.call, self.count = (taken[0], taken[1][1].decode()), self.count + 1
            self.pool.starts[self.call[1]] += 1
        kind = self.call[1].split()[0] if self.call else "endless"
        if kind == "greedy":
            self.fate = replace(self.state, status=JobStatus.HELD, attempt="", reason="too large")
        if kind in ("killer", "greedy"):
            self.end(-9)
        elif kind != "endless" and (kind != "slow" or rng.random() < 0.03):
            if kind == "writer":
                self.has_written.append(self.call[1])
                self.said.append((Kind.WROTE, None))
            self.say(
                "done", self.call[0], 0.5 if kind == "slow" else 1e-4, (pickle.dumps(self.call[1]), "", "")
            )
            self.call = None


class FakePool:
    def __init__(self, rng, limits, is_calm):
        self.rng, self.is_calm, self.now, self.ids = rng, is_calm, 1.0, itertools.count(1)
        self.scheduler = Scheduler(limits, Setup(None, lambda: True))
        self.states, self.runs, self.starts, self.files = {}, {}, Counter(), set()

    def change(self, state):
        self.states[state.job] = state
        if not state.attempt:
            self.runs.pop(state.job, None)
        if state.is_gone:
            del self.states[state.job]
        self.scheduler.jobs_changed([state], self.now)

    def step(self):
        rng, scheduler = self.rng, self.scheduler
        self.now += STEP_S
        scheduler.tick(self.now)
        for job in [job for job in scheduler.to_remove if rng.random() < 0.5]:
            if scheduler.to_remove.pop(job) and job in self.states:
                self.change(WorkerJob(job, JobStatus.REMOVED, is_by_person=True, is_gone=True))
        if count := scheduler.to_submit(self.now):
            scheduler.submitted(cluster := next(self.ids), count)
            for proc in range(count):
                self.change(WorkerJob(JobId(cluster, proc), JobStatus.IDLE))
        for job, state in list(self.states.items()):
            if state.status is JobStatus.IDLE and len(self.runs) < 3 and rng.random() < 0.3:
                self.change(state := WorkerJob(job, JobStatus.RUNNING, attempt=str(next(self.ids))))
                if worker := scheduler.jobs[job].worker:
                    self.runs[job] = Run(self, state, worker)
        for job, run in list(self.runs.items()):
            run.step(rng)
            while run.said and rng.random() < 0.8:
                scheduler.heard(scheduler.jobs[job], *run.said.popleft(), self.now)
            if run.has_ended and not run.said:
                self.files.update(run.has_written if run.fate.status is JobStatus.COMPLETED else ())
                self.change(run.fate)
            elif rng.random() < 0.01:
                self.change(replace(run.state, must_leave=True))
            elif not self.is_calm and rng.random() < 0.02:
                self.change(WorkerJob(job, rng.choice([JobStatus.IDLE, JobStatus.HELD]), is_by_person=True))


@pytest.mark.parametrize("seed", range(40))
def test_every_call_gets_its_own_outcome(seed):
    rng, is_calm = random.Random(seed), seed % 2
    limits = Limits(rng.choice([None, 1, 2, 5]), rng.choice([math.inf, math.inf, 1, 7]), 0, math.inf, 100)
    pool, futures, early = FakePool(rng, limits, is_calm), {}, []
    kinds = (
        ["plain"] * 30
        + ["slow", "killer"]
        + (["greedy", "endless", "writer", "writer"] if not is_calm else [])
    )

    def check_file(future):
        if future.name.startswith("writer") and future.name not in pool.files:
            early.append(future.name)

    for _ in range(20_000):
        if len(futures) < 100 and rng.random() < 0.2:
            names = [f"{rng.choice(kinds)} {len(futures) + n}" for n in range(rng.randrange(1, 20))]
            futures |= (added := {name: CallFuture(name, Pickled(1, [name.encode()])) for name in names})
            for future in added.values():
                future.add_done_callback(check_file)
            pool.scheduler.add(list(added.values()), pool.now)
        pool.step()
        waiting = [future for future in futures.values() if not future.done()]
        for future in waiting:
            if future.name.startswith("endless") and rng.random() < 0.05 and future.cancel():
                pool.scheduler.cancelled([future], pool.now)
        assert all(run.count <= limits.calls_per_worker for run in pool.runs.values())
        if is_calm:
            assert sum(bool(run.call) for run in pool.runs.values()) <= (limits.workers or 3)
        if len(futures) >= 100 and not waiting:
            break
    for name, future in futures.items():
        if name.startswith(("killer", "greedy")):
            assert isinstance(future.exception(0), PoolError) and name in str(future.exception())
        elif not name.startswith("endless"):
            assert future.result(0) == name
    assert early == []
    assert not is_calm or set(pool.starts.values()) == {1}
    for _ in range(200):
        pool.scheduler.dismiss_all("it is over", pool.now)
        pool.step()
    assert pool.scheduler.jobs == pool.states == {}
