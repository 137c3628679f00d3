"""Jobs that wait for others, through a kill of the schedd at any moment."""

import itertools

import pytest

from pycondor.protocol.formats.event_log import EventType as Event
from pycondor.protocol.identity import Service
from tests.sim.simulation import Simulation
from tests.sim.test_after import FAILED, after, rerun, state
from tests.system.sim.test_kills import STRIDE


@pytest.mark.parametrize("is_rerun", [False, True])
def test_no_moment_of_a_kill_starts_a_job_too_soon_or_leaves_it_waiting(is_rerun):
    for moment in itertools.count(0, STRIDE):
        with Simulation(moment, MAX_HISTORY_LOG="1024") as sim:
            user = sim.add_personal_pool(cores=2)
            _, bad = user.submit_many(2, runs_for_s=0.05, exit_code="$(Process)", hold="$(Process) == 1")
            dependant = user.submit(runs_for_s=0.05, **after(1, name="AfterAnyJobs"), **after(bad.id))
            bad.release()
            if is_rerun:
                sim.run_until(lambda dependant=dependant: Event.JOB_HELD in dependant.events)
                rerun(user, bad, runs_for_s=0.05)
            sim.run_moments(moment)
            if dependant.has_left or (not is_rerun and Event.JOB_HELD in dependant.events):
                return
            user.node.kill(Service.SCHEDD)
            if not is_rerun:
                sim.run_for(30)
                assert state(dependant)[0] == FAILED and not dependant.runs
                rerun(user, bad, runs_for_s=0.05)
            sim.run_until(lambda dependant=dependant: dependant.has_left, within_s=40)
            assert dependant.is_completed and dependant.events.count(Event.JOB_HELD) == 1
