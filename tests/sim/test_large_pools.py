"""What a large pool does differently, with the thresholds lowered to suit a few machines."""

import pytest

from pycondor.classad.vocabulary import AdType
from pycondor.daemons.collector.membership import handlers, sessions
from pycondor.daemons.negotiator import offers as negotiators_offers
from pycondor.daemons.schedd.claims import leases
from pycondor.daemons.schedd.matching import offers
from pycondor.protocol.commands.collector import AdChanges, WatchAds
from pycondor.protocol.identity import Service
from pycondor.protocol.rpc import connection
from pycondor.protocol.wire.codec import decode


@pytest.fixture
def as_if_large(monkeypatch):
    for module in (sessions, handlers):
        monkeypatch.setattr(module, "spread_for", lambda nodes: 32)
    monkeypatch.setattr(leases, "_RENEWALS_PER_S", 0.01)
    monkeypatch.setattr(leases, "_NODES_PER_TURN", 2)
    monkeypatch.setattr(offers, "_STARTS_AT_ONCE", 1)
    monkeypatch.setattr(offers, "_ADOPTIONS_AT_ONCE", 1)


def busy_pool(sim, count):
    machines, user = [sim.add_machine() for _ in range(count)], sim.add_user()
    jobs = [user.submit(runs_for_s=150) for _ in machines]
    sim.run_until(lambda: all(job.runs for job in jobs), within_s=10)
    return machines, jobs


def test_machines_return_a_few_at_a_time_after_a_restart_and_keep_their_jobs(sim, as_if_large):
    machines, jobs = busy_pool(sim, 6)
    sim.manager.kill(Service.COLLECTOR)
    sim.manager.kill(Service.CCB)
    back = []
    for _ in range(8):
        sim.run_for(5)
        back.append(len({slot["Machine"] for slot in sim.slots(["Machine"])}))
    assert back[0] < back[-1] == len(machines)
    assert len(set(back)) > 2
    sim.finish()
    assert [len(job.runs) for job in jobs] == [1] * len(jobs)


def test_a_machine_that_is_really_gone_is_given_up_once_its_time_to_return_is_over(sim, as_if_large):
    _, (job, *_) = busy_pool(sim, 3)
    sim.add_machine()
    sim.run_for(5)
    lost, since = job.machine, sim.now
    sim.cut_off(lost)
    sim.run_until(lambda: len(job.runs) == 2, within_s=75)
    assert sim.now - since > 55
    sim.reconnect(lost)
    sim.finish()


def test_a_watch_can_be_kept_to_the_callers_own_node(sim):
    sim.add_machine()

    async def talk(collector):
        with collector.open(WatchAds([AdType.MASTER, AdType.MACHINE], own=True)) as watch:
            return decode(AdChanges, await watch.receive()).changes

    assert [change.name for change in sim.manager.command(Service.COLLECTOR, talk)] == [sim.manager.name]


def test_the_differences_that_a_watch_is_sent_add_up_to_the_ads(sim):
    sim.add_machine(cores=2)
    sim.add_user().submit_many(3, runs_for_s=40)

    async def talk(collector):
        ads, partial_ads = {}, 0
        with (
            collector.open(WatchAds([AdType.MACHINE])) as plain,
            collector.open(WatchAds([AdType.MACHINE], takes_differences=True)) as brief,
        ):
            for _ in range(10):
                wholes, differences = [decode(AdChanges, await each.receive()) for each in (plain, brief)]
                for whole, difference in zip(wholes.changes, differences.changes, strict=True):
                    known = ads.pop(whole.name, None)
                    if whole.attributes is None:
                        assert difference.attributes is None
                        continue
                    ads[whole.name] = difference.applied_to(known)
                    assert ads[whole.name] == whole.attributes
                    partial_ads += len(difference.attributes) < len(whole.attributes) / 2
        return partial_ads

    assert sim.manager.command(Service.COLLECTOR, talk) > 2


def test_a_user_may_run_more_jobs_than_a_peer_may_have_calls_in_flight(sim, monkeypatch):
    for module in (connection, negotiators_offers):
        monkeypatch.setattr(module, "MAX_CALLS_IN_FLIGHT", 12)
    _, jobs = busy_pool(sim, 16)
    sim.run_for(100)
    assert not sim.story.about("out of touch")
    assert [len(job.runs) for job in jobs] == [1] * 16
