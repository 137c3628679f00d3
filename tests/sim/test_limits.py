"""What the daemons do with the kernel's findings, which these tests dictate."""

import errno

import pytest

from pycondor.daemons.core.platform.job_limits import CannotConfine, Caps, Reading
from pycondor.daemons.starter.sandbox.folder import Sandbox
from pycondor.protocol.formats.event_log import EventType
from pycondor.protocol.identity import Service
from tests.sim.processes import Run, World

MIB = 1024


class Kernel:
    """A Confiner, for a machine that runs one job at a time."""

    place = "cgroups, in /cgroup"

    def __init__(self, sim):
        self.sim, self.reading, self.caps, self.story = sim, Reading(MIB, 1), {}, []

    def add(self, attempt, starter_pid, caps):
        self.caps[attempt] = caps

    def drop(self, attempt):
        del self.caps[attempt]

    def survey(self):
        return dict.fromkeys(self.caps, self.reading) if self.sim.machines[0].runs() else {}

    def exact_memory_kib(self, attempt):
        return self.reading.memory_kib

    def available_memory_kib(self):
        return 2048 * MIB

    def nameless_files_kib(self, attempt, folder):
        return 0

    def kill(self, attempt):
        for run in self.sim.machines[0].runs():
            run.kill()

    def enclose(self, attempt):
        self.story.append("enclose")

    def close(self, attempt):
        self.story.append("close")
        return self.reading

    def _nothing(self, *arguments):
        pass

    freeze = wake = admit_starter = dismiss_starter = dissolve = _nothing


@pytest.fixture
def kernel(sim, monkeypatch):
    kernel = Kernel(sim)
    monkeypatch.setattr(World, "watch_jobs", lambda world: kernel, raising=False)
    monkeypatch.setattr(World, "confine_jobs", lambda world, node: kernel, raising=False)
    monkeypatch.setattr(Run, "resume", lambda run: kernel.story.append("resume"), raising=False)
    return kernel


def running_job(sim, knobs, **commands):
    sim.add_machine(**{"ENFORCE_LIMITS": "auto", **knobs})
    job = sim.add_user().submit(retry_request_memory=False, **commands)
    sim.run_until(lambda: EventType.EXECUTE in job.events)
    return job


def held(sim, job):
    sim.run_until(lambda: EventType.JOB_HELD in job.events, within_s=60)
    assert len(job.runs) == 1
    return job.ad()


def test_a_confined_job_goes_on_only_once_it_is_enclosed(sim, kernel):
    running_job(sim, {}).user.submit()
    sim.finish()
    assert (kernel.story, kernel.caps) == (["enclose", "resume", "close"] * 2, {})
    assert sim.story.about("enforced by cgroups, in /cgroup")


@pytest.mark.usefixtures("ahead_on_one_slot")
def test_jobs_that_are_sent_ahead_are_confined_though_the_starter_refuses_one(sim, kernel, monkeypatch):
    def create(sandbox, job, *more):
        if job["ProcId"] in unlucky:
            unlucky.remove(job["ProcId"])
            raise OSError(errno.EMFILE, "Too many open files", sandbox.path)
        usual(sandbox, job, *more)

    usual, unlucky = Sandbox.create, {12, 23, 34}
    monkeypatch.setattr(Sandbox, "create", create)
    sim.add_machine(ENFORCE_LIMITS="auto")
    sim.add_user().submit_many(40, runs_for_s=0.02)
    sim.finish(within_s=60)
    assert sim.story.about("the starter took no more jobs")
    assert (kernel.story.count("enclose"), kernel.caps) == (40, {})


def test_a_job_is_enclosed_again_after_each_checkpoint(sim, kernel):
    running_job(sim, {}, saves_every_s=4)
    sim.finish()
    assert kernel.story == ["enclose", "resume"] * 3 + ["close"]


def test_a_job_that_the_kernel_kills_is_held_not_completed(sim, kernel):
    job = running_job(sim, {}, request_memory=200)
    kernel.reading = Reading(256 * MIB, 0, hit_memory_cap=True)
    job.runs[0].kill()
    ad = held(sim, job)
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"], ad["MemoryUsage"]) == (34, 102, 256)
    assert ad["HoldReason"] == (
        "The job reached 256 MiB of memory on machine1, and needed more than its limit of 256 MiB. "
        "Raise request_memory; for this job, try `pycondor qedit 1.0 RequestMemory 384` "
        "and `pycondor release 1.0`."
    )


@pytest.mark.parametrize("method", ["cgroup", "watch"])
def test_the_hold_arrives_though_the_starter_dies_before_reporting_it(sim, kernel, method):
    job = running_job(sim, {"ENFORCE_LIMITS": method}, request_memory=128)
    kernel.freeze = lambda attempt: job.machine.kill(Service.STARTER)
    kernel.reading = Reading(300 * MIB, 1)
    ad = held(sim, job)
    assert (ad["HoldReasonCode"], ad["MemoryUsage"], job.is_running) == (34, 300, False)


def test_a_starter_that_does_not_answer_is_killed_with_the_job(sim, kernel):
    job = running_job(sim, {"ENFORCE_LIMITS": "watch"}, request_memory=128, runs_for_s=1000)
    sim.fault("the starter hangs")
    (starter,) = job.machine.daemons(Service.STARTER)
    starter.loop.close()
    kernel.reading = Reading(300 * MIB, 1)
    assert held(sim, job)["HoldReasonCode"] == 34
    assert not starter.is_running and not job.is_running


def test_a_job_that_cannot_be_enclosed_runs_later_instead(sim, kernel):
    def fail(attempt):
        del kernel.enclose
        sim.fault("no cgroup can be made")
        raise OSError(errno.ENOSPC, "No space left on device", "/cgroup/job")

    kernel.enclose = fail
    job = running_job(sim, {})
    sim.finish()
    assert [run.exit.code for run in job.runs] == [None, 0]


@pytest.mark.parametrize(
    ("knobs", "commands", "caps"),
    [
        ({}, {"request_memory": 100}, Caps(128 * MIB, 10_000, 1)),
        ({"MAX_BORROWED_PERCENT": 50}, {}, Caps((128 + 1984) * MIB, 10_000, 1)),
        ({"MAX_BORROWED_PERCENT": 100}, {"request_memory": 0}, Caps(4096 * MIB, 10_000, 1)),
        (
            {"CGROUP_MEMORY_LIMIT_POLICY": "soft", "MAX_BORROWED_PERCENT": 100},
            {"request_memory": 100},
            Caps(4096 * MIB, 10_000, 1),
        ),
        ({"CGROUP_MEMORY_LIMIT_POLICY": "none", "MAX_PROCESSES_PER_JOB": 0}, {}, Caps(None, None, 1)),
        ({"cores": 2}, {"request_memory": 100, "request_cpus": 2}, Caps(128 * MIB, 10_000, 2)),
    ],
)
def test_the_caps_follow_the_request_and_the_knobs(sim, kernel, knobs, commands, caps):
    running_job(sim, knobs, **commands)
    assert list(kernel.caps.values()) == [caps]


def test_a_borrower_is_held_when_other_programs_have_the_memory(sim, kernel):
    job = running_job(sim, {}, runs_for_s=100)
    kernel.reading = Reading(1128 * MIB, 1)
    sim.run_for(10)
    assert job.is_running
    kernel.available_memory_kib = lambda: 100 * MIB
    assert "over the 1118 MiB that the machine could spare" in held(sim, job)["HoldReason"]


def test_a_borrower_is_held_before_the_disk_is_full(sim, kernel):
    job = running_job(sim, {"RESERVED_DISK": 100 * 1024 - 10})
    kernel.nameless_files_kib = lambda attempt, folder: 200 * MIB
    ad = held(sim, job)
    assert (ad["HoldReasonSubCode"], ad["DiskUsage"] // MIB) == (104, 200)
    assert "could spare. Set request_disk" in ad["HoldReason"]


@pytest.mark.parametrize(
    "knobs",
    [{"ENFORCE_LIMITS": "none"}, {"CGROUP_MEMORY_LIMIT_POLICY": "none", "STARTD_ENFORCE_DISK_LIMITS": False}],
)
def test_limits_can_be_turned_off(sim, kernel, knobs):
    kernel.reading, kernel.nameless_files_kib = Reading(9000 * MIB, 1), lambda attempt, folder: 9000 * MIB
    job = running_job(sim, knobs, request_memory=1, request_disk=1)
    sim.finish()
    assert job.is_completed


def test_without_cgroups_auto_watches_and_cgroup_refuses_to_run(sim, kernel, monkeypatch):
    def refuse(world, node):
        raise CannotConfine("/cgroup is not writable")

    monkeypatch.setattr(World, "confine_jobs", refuse)
    sim.add_machine(ENFORCE_LIMITS="auto")
    assert sim.story.about("not by cgroups, because /cgroup is not writable")
    with pytest.raises(AssertionError, match="ENFORCE_LIMITS is cgroup, but /cgroup is not writable"):
        sim.add_machine(ENFORCE_LIMITS="cgroup")
    sim.story.errors.clear()
    sim.fault("the startd has refused to run")


def test_the_sandbox_of_a_job_at_rest_is_measured_again_only_once_it_runs(sim, kernel):
    job = running_job(sim, {}, request_disk="100MB")
    kernel.reading = Reading(MIB, 1, is_at_rest=True)
    sim.run_for(2)
    kernel.nameless_files_kib = lambda attempt, folder: 200 * MIB
    sim.run_for(5)
    assert not sim.story.about("holding attempt")
    kernel.reading = Reading(MIB, 1)
    assert held(sim, job)["HoldReasonSubCode"] == 104
