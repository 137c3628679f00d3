"""What the schedd tells a client that waits."""

import pytest

from pycondor.classad import ClassAd, Expr
from pycondor.protocol.commands.queue import EditJobs, Selection, Tally, WatchJobs
from pycondor.protocol.identity import Service
from pycondor.protocol.wire.codec import decode

WANTED = Selection(constraint=Expr.parse("Wanted =?= true"))


def watch(user, request, meanwhile=None):
    async def talk(schedd):
        tallies = []
        with schedd.open(request) as call:
            async for item in call:
                tallies.append(decode(Tally, item))
                if meanwhile and len(tallies) == 1:
                    await schedd.call(meanwhile)
        return tallies

    return user.node.command(Service.SCHEDD, talk)


@pytest.mark.parametrize("wants_progress", [True, False])
def test_only_a_client_that_shows_progress_hears_of_it(sim, wants_progress):
    sim.add_machine(cores=1)
    user = sim.add_user()
    jobs = user.submit_many(4, runs_for_s=2, **{"+Wanted": "true"})
    other = user.submit(runs_for_s=1000)
    totals = [tally.total for tally in watch(user, WatchJobs(WANTED, wants_progress))]
    assert list(dict.fromkeys(totals)) == ([4, 3, 2, 1, 0] if wants_progress else [4, 0])
    assert all(job.is_completed for job in jobs) and not other.has_left


@pytest.mark.parametrize("wants_progress", [True, False])
def test_a_wait_ends_when_its_jobs_no_longer_match(sim, wants_progress):
    user = sim.add_user()
    user.submit_many(3, **{"+Wanted": "true"})
    edit = EditJobs(Selection(), ClassAd({"Wanted": False}))
    assert [tally.idle for tally in watch(user, WatchJobs(WANTED, wants_progress), edit)] == [3, 0]
