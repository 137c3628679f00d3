from collections import Counter
from random import Random

import pytest

from pycondor.classad import ClassAd
from pycondor.classad.matching import matches
from pycondor.classad.vocabulary import AdType, JobId
from pycondor.config import load_config
from pycondor.daemons.core.jobs.resources import NOTHING, Resources, share_for
from pycondor.daemons.core.pool.clock_skew import Clocks
from pycondor.daemons.negotiator.analysis.empty_pool import EmptyPool
from pycondor.daemons.negotiator.analysis.wait_reasons import explain
from pycondor.daemons.negotiator.fairshare.accountant import Accountant
from pycondor.daemons.negotiator.fairshare.groups import AccountingGroups
from pycondor.daemons.negotiator.fairshare.shares import Shares
from pycondor.daemons.negotiator.matching.gang_placement import place
from pycondor.daemons.negotiator.matching.matchmaker import Matchmaker
from pycondor.daemons.negotiator.matching.preemption import in_the_way
from pycondor.daemons.negotiator.matching.reservation import reserve
from pycondor.daemons.negotiator.pool_view import PendingMatch, PoolView
from pycondor.daemons.negotiator.request import Holding, Request
from pycondor.protocol.commands.collector import AdChange
from pycondor.protocol.commands.matching import Demand, Group
from tests.daemons.samples import WORK, job_ad, machine


def request(ad, count=1, priority=0, cluster=1, avoid=()):
    demand = Demand("shape", ad["User"], ad, count, priority, JobId(cluster, 0), list(avoid))
    return Request("submit1", demand, count)


def free(*machines):
    return [slot.ad for each in machines for slot in each.slots.values() if slot.ad["State"] == "Unclaimed"]


def shares_of(cores=None):
    config = load_config(environ={"PYCONDOR_HOME": WORK})
    holdings = [Holding(*each) for each in (cores or {}).items()]
    return Shares(config, AccountingGroups(config), Accountant(), 100, holdings)


def negotiate(slots, *requests, cores=None):
    return [match for match in Matchmaker(slots, list(requests), shares_of(cores), now=0).steps() if match]


def test_the_user_with_fewer_cores_catches_up_first():
    requests = [request(job_ad(owner), count=10) for owner in ("user1", "user2")]
    found = negotiate(free(machine(cpus=6)), *requests, cores={"user1@lab": 2})
    assert Counter(match.request.demand.user for match in found) == {"user1@lab": 2, "user2@lab": 4}


def test_small_nodes_do_not_crowd_out_the_large_ones_of_their_own_job():
    gang = request(job_ad())
    gang.demand.groups = [Group(job_ad(cpus=1), 2), Group(job_ad(cpus=3), 2)]
    slots = free(machine(cpus=4), machine(cpus=4))
    slots[1]["Name"] = "slot1@other"
    assert [match.share.cpus for match in place(gang, slots, now=0)] == [1, 1, 3, 3]


@pytest.fixture
def sums(monkeypatch):
    """An entry for each time that two amounts of resources are added or subtracted."""
    made, plus = [], Resources.plus
    monkeypatch.setattr(Resources, "plus", lambda *arguments: made.append(1) or plus(*arguments))
    return made


def test_room_on_a_large_machine_is_reserved_with_a_few_sums_for_each_node(sums):
    gang, (slot,) = request(job_ad()), free(machine(cpus=200, memory_mib=200 * 128))
    gang.demand.groups = [Group(job_ad(), 150)]
    job = {"RemoteUser": "user2@lab", "JobStart": 0, "Cpus": 1, "Memory": 128, "Disk": 1024}
    name = slot["Name"].replace("@", "_{}@")
    running = [ClassAd(job | {"Name": name.format(n), "ExpectedJobDuration": n + 1}) for n in range(200)]
    assert reserve(gang, [slot], [], running, now=0).gap_s == 150
    assert len(sums) < 10 * 150


def test_victims_are_chosen_with_a_few_sums_for_each(sums):
    assert in_the_way(Resources(150, 150, 150), NOTHING, [Resources(1, 1, 1)] * 200) == list(range(150))
    assert len(sums) < 3 * 150


def test_a_job_is_spared_if_it_frees_nothing_that_is_lacking():
    small, with_gpu, large = Resources(1, 1, 1), Resources(1, 1, 1, gpus=("a",)), Resources(4, 4, 4)
    held = [small, with_gpu, small, large, large]
    assert in_the_way(large, NOTHING, held) == [3]
    assert in_the_way(large._replace(gpus=("a",)), NOTHING, held) == [1, 3]
    assert in_the_way(large, large, held) == []
    assert in_the_way(Resources(99, 1, 1), NOTHING, held) == [0, 1, 2, 3, 4]


def test_priority_comes_before_age_and_a_job_that_cannot_match_blocks_nothing():
    old, young = request(job_ad(), cluster=1), request(job_ad(), cluster=2)
    urgent, huge = request(job_ad(), priority=1, cluster=3), request(job_ad(cpus=99), priority=2)
    assert [match.request for match in negotiate(free(machine(cpus=2)), young, huge, old, urgent)] == [
        urgent,
        old,
    ]


@pytest.mark.parametrize(
    ("wish", "chosen"),
    [
        (request(job_ad()), "small"),
        (request(job_ad(Rank="Cpus")), "large"),
        (request(job_ad(), avoid=["small"]), "large"),
    ],
)
def test_a_job_takes_the_tightest_fit_unless_it_has_a_reason(wish, chosen):
    (match,) = negotiate(free(machine("large", cpus=8), machine("small", cpus=2)), wish)
    assert match.slot["Machine"] == chosen


def test_a_slot_holds_out_for_the_jobs_that_it_ranks_higher_and_then_takes_others():
    other, favoured = request(job_ad("user1"), count=9), request(job_ad("user2"), count=3)
    found = negotiate(free(machine(Rank='Owner == "user2"')), other, favoured)
    assert [match.request for match in found] == [favoured] * 3 + [other]


@pytest.mark.parametrize(
    ("job", "reason"),
    [
        (job_ad(), "the machines that can run it are busy"),
        (job_ad(memory_mib=9000), "the largest slot has 8192; lower request_memory"),
        (job_ad(cpus=8, memory_mib=8192), "no slot that suits it has all the cores, memory and disk"),
        (job_ad(Requirements="Cpus > 0 && Memroy > 1"), "neither the job nor any machine has memroy"),
        (job_ad(Requirements="Cpus == 8 && Memory == 8192"), "no machine meets them all"),
    ],
)
def test_a_waiting_job_is_told_why(job, reason):
    slots = free(machine("wide", cpus=8), machine("deep", memory_mib=8192))
    waiting = request(job)
    assert reason in explain(waiting, EmptyPool(slots, [waiting], now=0), shares_of(), []).reason.lower()


def test_a_pending_match_is_not_offered_again_or_counted_twice():
    view, slots, name = PoolView(), machine(), "slot1@machine1"
    view.apply(AdChange(AdType.MACHINE, name, slots.slots[name].ad))
    view.add_pending(match := PendingMatch(name, Holding("user1@lab", 3), Resources(3, 128, 1024)))
    granted = slots.reserve(name, job_ad(cpus=3), Clocks(0, 0))
    assert not view.confirm(match, granted.generation)
    assert ([ad["Cpus"] for ad in view.free_slots()], list(view.holdings().elements())) == (
        [1],
        [("user1@lab", 3, "")],
    )
    for slot in slots.slots.values():
        view.apply(AdChange(AdType.MACHINE, slot.name, slot.ad))
    assert ([ad["Cpus"] for ad in view.free_slots()], list(view.holdings().elements())) == (
        [1],
        [("user1@lab", 3, "")],
    )


@pytest.mark.parametrize("seed", range(40))
def test_the_machines_grant_every_match_and_no_possible_match_is_left(seed):
    random = Random(seed)
    machines = {
        name: machine(
            name,
            cpus=random.choice((2, 4, 8)),
            static_slots=random.choice((0, 0, 2)),
            Start=random.choice(("true", 'Owner != "user1"')),
            Rank=random.choice(("0", "RequestCpus", 'Owner == "user2"')),
        )
        for name in ("a", "b", "c", "d")
    }
    requests = [
        request(
            job_ad(
                f"user{random.randint(1, 3)}",
                random.randint(1, 4),
                random.randint(1, 2500),
                Requirements=random.choice(("true", 'Machine != "a"', "Memory > 2000", "Cpus < 3")),
                Rank=random.choice(("0", "Memory", "-Cpus")),
            ),
            count=random.randint(1, 4),
            priority=random.randint(0, 1),
        )
        for _ in range(6)
    ]
    for match in negotiate(free(*machines.values()), *requests):
        owner = machines[match.slot["Machine"]]
        reserved = owner.reserve(match.slot["Name"], match.request.demand.ad, Clocks(0, 0))
        assert reserved.slot.free == match.share
    for job in (each.demand.ad for each in requests if each.unmatched):
        assert not any(matches(job, slot, 0) and share_for(job, slot) for slot in free(*machines.values()))
