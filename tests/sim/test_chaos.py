"""A few seeds of random faults, and planted bugs that show that the simulator's checks work."""

import asyncio
import logging

import pytest

from pycondor.daemons.schedd.claims import driver as schedd_driver
from pycondor.daemons.shadow import daemon as shadow
from pycondor.daemons.startd.claims.driver import ClaimDriver
from pycondor.protocol.commands.claims import ClaimReleased
from pycondor.protocol.transfer.staging import Staging
from tests.sim import faults
from tests.sim.chaos import QUICK_SEEDS, play
from tests.sim.processes import World
from tests.sim.simulation import Simulation


@pytest.mark.parametrize("seed", range(QUICK_SEEDS))
def test_every_job_ends_once_and_nothing_leaks_whatever_goes_wrong(seed):
    play(seed)


def test_a_killed_process_runs_no_finally_block(sim):
    process, steps = World(sim.add_machine(), None, "victim"), []

    async def work():
        try:
            steps.append("began")
            await asyncio.sleep(10)
        finally:
            steps.append("cleaned up")

    process.loop.create_task(work())
    sim.run_for(1)
    process.kill()
    sim.run_for(100)
    assert steps == ["began"]


def test_a_warning_in_a_healthy_run_fails_with_the_seed_and_the_story():
    with pytest.raises(AssertionError, match="something odd") as failure, Simulation(seed=42) as sim:
        sim.add_machine()
        sim.story.add("startd", "something odd", logging.WARNING)
    assert "Seed 42" in failure.value.__notes__[0]
    assert "The startd of machine1 joined" in failure.value.__notes__[0]


def test_a_planted_bug_that_repeats_events_is_caught(monkeypatch):
    append = shadow.append_events
    monkeypatch.setattr(shadow, "append_events", lambda *first: append(*first[:-1], doubtful=0))
    with pytest.raises(AssertionError, match="the log of"), Simulation() as sim:
        sim.add_machine()
        user = sim.add_user()
        job = user.submit()
        sim.run_until(lambda: len(job.events) == 2)
        user.node.kill("schedd")
        sim.finish()


def test_a_planted_bug_that_forgets_the_lease_is_caught(monkeypatch):
    async def take_for_granted(*arguments):
        return ClaimReleased()

    monkeypatch.setattr(schedd_driver.ClaimDriver, "release", take_for_granted)
    with pytest.raises(AssertionError, match="two copies"), Simulation() as sim:
        sim.add_machine(cores=2)
        job = sim.add_user().submit(runs_for_s=60)
        sim.run_for(1)
        job.hold()
        sim.run_for(10)
        job.release()
        sim.finish()


def test_a_planted_bug_that_leaves_outputs_unsynced_is_caught(monkeypatch):
    def run():
        with Simulation() as sim:
            sim.add_machine()
            user = sim.add_user()
            faults.settle_disks(sim)
            jobs = user.submit_many(3, runs_for_s=1)
            sim.run_until(lambda: jobs[-1].is_completed)
            faults.pull_the_plug(sim, user.node)
            sim.finish()

    run()
    monkeypatch.setattr(Staging, "make_durable", lambda *arguments: None)
    with pytest.raises(AssertionError, match="stale result"):
        run()


def test_a_planted_bug_that_never_pauses_a_job_in_place_is_caught(monkeypatch):
    monkeypatch.setattr(ClaimDriver, "suspend", lambda *arguments: None)
    with pytest.raises(AssertionError, match="writing at home"), Simulation(FILESYSTEM_DOMAIN="lab") as sim:
        sim.add_machine(), sim.add_machine()
        job = sim.add_user().submit(runs_for_s=1000, should_transfer_files="NO")
        sim.run_for(5)
        sim.cut_off(job.machine)
        sim.run_for(60)
