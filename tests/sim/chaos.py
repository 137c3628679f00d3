"""Random faults and user commands, thrown at a busy pool."""

import contextlib

from pycondor.classad.vocabulary import JobStatus
from pycondor.protocol.commands.machine import Drain, Pace, Vacate
from pycondor.protocol.commands.queue import JobAction
from pycondor.protocol.errors import PeerError
from pycondor.protocol.formats.event_log import EventType
from pycondor.protocol.identity import Service
from tests.sim import faults
from tests.sim.simulation import Simulation

QUICK_SEEDS = 3  # `make test` plays the first seeds, and `make test-system` goes on from there.
_FAULTS = 12
_SHARED = {"FILESYSTEM_DOMAIN": "lab"}


def play(seed):
    """Runs one seed's faults, checks that every job ends once, and gives the story."""
    with Simulation(seed) as sim:
        run_with_faults(sim)
        assert all(job.has_left for user in sim.users for job in user.jobs)
        return str(sim.story)


def run_with_faults(sim):
    random = sim.random
    sim.add_machine(cores=3, **_SHARED)
    sim.add_machine(cores=2, NUM_SLOTS=2, **_SHARED)
    users = sim.add_user(), sim.add_user(**_SHARED)
    faults.settle_disks(sim)
    kinds = [_kill, _kill, _kill, _partition, _reconnect, _restart, _meddle, _meddle, faults.pull_the_plug]
    kinds += [faults.slow_down, faults.jump_the_clock, faults.cut_one_way, _steer, _reclaim]
    has_parallel_jobs, has_runs = sim.seed % 2, sim.seed % 3 < 2
    for user in users:
        if has_parallel_jobs:
            user.submit_parallel(
                random.randint(2, 4),
                runs_for_s=random.choice((0.2, 5, 50)),
                exit_code=random.randrange(2),
                ignores_signals=random.random() < 0.3,
                job_lease_duration=random.choice((20, 120)),
                should_transfer_files="NO" if user is users[1] and random.random() < 0.4 else "YES",
            )
        for _ in range(2 if has_parallel_jobs else 3):
            user.submit_many(
                random.randint(1, 4),
                runs_for_s=random.choice((0.01, 0.2, 5, 50)),
                exit_code=random.randrange(3),
                ignores_signals=random.random() < 0.3,
                request_cpus=random.choice((1, 1, 2)),
                job_lease_duration=random.choice((20, 120)),
                should_transfer_files="NO" if user is users[1] and random.random() < 0.4 else "YES",
            )
        runs_for_s = random.choice((5, 15, 40))
        user.submit_many(
            2,
            runs_for_s=runs_for_s,
            saves_every_s=runs_for_s / random.choice((2, 5)),
            saving_takes_s=random.choice((0.01, 0.5)),
            ignores_signals=random.random() < 0.3,
            job_lease_duration=random.choice((20, 120)),
            priority=random.choice((0, 1)),
        )
    with faults.repeating_commands(sim, share=random.choice((0, 0.3))):
        for _ in range(_FAULTS):
            _pause(sim)
            if has_runs and random.random() < 0.3:
                _begin_runs(sim)
            random.choice(kinds)(sim)
        _pause(sim)
    _repair(sim)
    sim.finish()


def _pause(sim):
    """Mostly until just after something has happened, as that is when there is most to get wrong."""
    if sim.random.random() < 0.2:
        sim.run_for(sim.random.choice((1, 10, 100)) * sim.random.random())
    told, limit = len(sim.story.entries), sim.now + 30
    sim.run_until(lambda: len(sim.story.entries) > told or sim.now > limit)
    sim.run_moments(sim.random.randrange(40))


def _begin_runs(sim):
    """Submits brief jobs with a few longer ones among them, and goes on until some have been sent ahead."""
    random, user = sim.random, sim.random.choice(sim.users)
    in_place = user is sim.users[1] and random.random() < 0.5
    alike = {"priority": 2, "should_transfer_files": "NO" if in_place else "YES"}
    with contextlib.suppress(PeerError):  # Its schedd may be down.
        for count, runs_for_s in ((12, 0.01), (2, random.choice((0.1, 8))), (10, 0.01)):
            user.submit_many(count, runs_for_s=runs_for_s, **alike)
    told, limit, batches = len(sim.story.entries), sim.now + 60, random.randint(1, 4)

    def are_sent():
        nonlocal told, batches
        batches -= sum("next come attempts" in each.message for each in sim.story.entries[told:])
        told = len(sim.story.entries)
        return batches <= 0 or sim.now > limit

    sim.run_until(are_sent)
    sim.run_moments(random.randrange(60))


def _kill(sim):
    node, service = sim.random.choice(
        [(node, service) for node in sim.nodes for service in Service if node.daemons(service)]
    )
    node.kill(service)
    if service is Service.MASTER:
        node.boot()


def _partition(sim):
    node = sim.random.choice(sim.nodes)
    sim.cut_off(node, sim.random.sample(sim.nodes, sim.random.randint(2, len(sim.nodes))))


def _reconnect(sim):
    sim.reconnect(sim.random.choice(sim.nodes))


def _restart(sim):
    node = sim.random.choice(sim.nodes)
    if len(node.daemons(Service.MASTER)) == 1 and sim.random.random() < 0.5:
        sim.fault(f"{node} is restarted")
        node.stop()
    else:
        node.crash()
    _pause(sim)
    node.boot()


def _meddle(sim):
    job = sim.random.choice([job for user in sim.users for job in user.jobs])
    running = [job for user in sim.users for job in user.jobs if job.is_running]
    sent = "".join(entry.message for entry in sim.story.about("next come attempts")[-2:])
    ahead = [job for user in sim.users for job in user.jobs if f" {job.id}-" in sent and not job.has_left]
    job = sim.random.choice(running + ahead or [job])
    with contextlib.suppress(PeerError):  # Its schedd may be down.
        for command in sim.random.choice(([job.hold], [job.hold, job.release], [job.remove])):
            command()


def _steer(sim):
    running = [job for user in sim.users for job in user.jobs if job.is_running]
    actions = (JobAction.SUSPEND, JobAction.SUSPEND, JobAction.VACATE, JobAction.VACATE_FAST)
    for job in sim.random.sample(running, min(2, len(running))):
        with contextlib.suppress(PeerError):
            job.user.act(sim.random.choice(actions), job)


def _reclaim(sim):
    machine, pace = sim.random.choice(sim.machines), sim.random.choice(list(Pace))
    request = sim.random.choice((Drain(pace, resumes=True), Vacate()))
    sim.note(f"{machine} is told {type(request).__name__} {vars(request)}")
    with contextlib.suppress(PeerError):
        machine.command(Service.STARTD, lambda startd: startd.call(request))


def _repair(sim):
    sim.wires.delays_s.clear()
    for node in sim.nodes:
        sim.reconnect(node)
    sim.run_for(30)
    for node in sim.nodes:
        if not node.daemons(Service.MASTER):  # A master gives up on a daemon that keeps dying as it starts.
            node.start()
    for user in sim.users:
        ads = {(ad["ClusterId"], ad["ProcId"]): ad for ad in user.queue()}
        held = {job_id: ad for job_id, ad in ads.items() if ad["JobStatus"] == JobStatus.HELD}
        for job in user.jobs:
            if job.id in ads and ads[job.id]["JobStatus"] == JobStatus.SUSPENDED:
                user.act(JobAction.CONTINUE, job)
            if job.id in held:
                assert "condor_hold" in held[job.id]["HoldReason"], "a fault must not hold a job"
                assert job.release() is None
                assert EventType.JOB_RELEASED in job.events
