import contextlib
from random import Random

import pytest

from pycondor.classad import ClassAd
from pycondor.classad.vocabulary import VacateCode
from pycondor.daemons.startd.claims.state import (
    SILENCE,
    UNUSED_CLAIM_S,
    ClaimState,
    ClaimTable,
    HandOver,
    Recall,
    StopJobAndFreeSlot,
    TellStarter,
)
from pycondor.protocol.commands.claims import ClaimKey
from pycondor.protocol.errors import Refused
from tests.daemons.samples import job_ad, machine
from tests.daemons.startd.claim_samples import KEY, activate, at, extend, grant


@pytest.fixture
def claims():
    return ClaimTable(machine())


def test_a_claim_needs_its_secret(claims):
    grant(claims)
    with pytest.raises(Refused, match="is wrong"):
        claims.find(ClaimKey(KEY.id, b"another"))


def test_a_repeated_activation_is_harmless_and_a_late_one_is_refused(claims):
    claim = grant(claims)
    assert activate(claim, 1, "first")
    assert not activate(claim, 1, "first")
    assert activate(claim, 2, "second")
    with pytest.raises(Refused, match="later attempt"):
        activate(claim, 1, "first")


@pytest.mark.parametrize(
    ("job", "message"), [(job_ad("user2"), "user1's jobs only"), (job_ad(cpus=2), "asks")]
)
def test_a_claim_takes_only_its_owners_jobs_that_fit(claims, job, message):
    with pytest.raises(Refused, match=message):
        activate(grant(claims), 1, "first", job)


@pytest.fixture
def busy(claims):
    claim = grant(claims)
    activate(claim, 1, "job1")
    claim.sent_to_starter(claim.starter_found(object(), str))
    return claim


def test_each_follower_is_admitted_for_itself(busy):
    cluster = job_ad()
    small, large = (ClassAd({"RequestCpus": cpus}, parent=cluster) for cpus in (1, 2))
    with pytest.raises(Refused, match="asks"):
        extend(busy, [2, 3, 4], jobs=[small, small.copy(), large])
    assert list(busy.run) == ["job1"]


def test_a_starter_cannot_give_the_slot_to_a_job_that_is_no_longer_watched(busy):
    extend(busy, [2, 3])
    sent = ["job1", "job2", "job3"]
    busy.recalled(sent, "job2", at(1))
    busy.recalled(sent, "job3", at(2))
    assert busy.may_be_running == ["job2"]


def test_a_suspension_covers_the_followers_until_the_starter_has_called_them_off(busy):
    extend(busy, [2, 3])
    assert any(isinstance(action, Recall) for action in busy.suspend("a test", at(0)))
    assert busy.may_be_running == ["job1", "job2", "job3"]
    with pytest.raises(Refused, match="not running"):
        extend(busy, [4])


def test_an_unused_claim_lapses_soon_even_if_it_is_renewed(claims):
    claim = grant(claims)
    claim.renew(10)
    assert StopJobAndFreeSlot(0, None) in claim.check_deadline(at(UNUSED_CLAIM_S))


def test_a_used_claim_lapses_with_its_lease(claims):
    claim = grant(claims)
    activate(claim, 1, "first", now=10)
    claim.renew(50)
    assert not claim.check_deadline(at(149))
    assert StopJobAndFreeSlot(0, None) in claim.check_deadline(at(150))


def test_a_claim_that_is_released_with_no_reason_ends_like_any_other(claims):
    claim = grant(claims)
    claim.vacate("", at(0))
    claims.free(claim, None, at(0))
    assert not claims


_RUNNING = {"Busy", "Retiring", "Suspended"}
_ACTIVITIES = {
    ClaimState.IDLE: {"Idle"},
    ClaimState.STARTING: _RUNNING,
    ClaimState.BUSY: _RUNNING,
    ClaimState.VACATING: {"Vacating"},
    ClaimState.KILLING: {"Killing"},
}


@pytest.mark.parametrize("seed", range(50))
def test_in_any_order_of_events_a_job_is_handed_over_once_and_a_claim_emptied_once(claims, seed):
    random, claim = Random(seed), grant(claims)
    handed, serials, emptied, now = [], [0], 0, 0

    def next_job():
        serials.append(serial := max(1, max(serials) + random.choice((-3, -1, 0, 1, 1))))
        return activate(claim, serial, f"job{serial}", now=now)

    def next_followers():
        first = max(1, max(serials) + random.choice((-3, 1, 1)))
        serials.extend(new := range(first, first + random.randint(1, 3)))
        return extend(claim, new, first_needed=first - random.randrange(4), now=now)

    def send_jobs():
        if claim.is_ending:
            return []
        new = claim.starter_found(object(), str)
        claim.sent_to_starter(new)
        assert claim.sandboxes.keys() == claim.run.keys()
        assert not {each.assignment.attempt for each in new} & set(handed)
        handed.extend(each.assignment.attempt for each in new)
        return claim.starter_accepted()

    events = {
        next_job: 6,
        next_followers: 6,
        send_jobs: 10,
        lambda: claim.recalled(list(claim.sandboxes), random.choice(["", *claim.sandboxes]), at(now)): 3,
        lambda: claim.suspend(random.choice((SILENCE, "a test")), at(now)): 4,
        lambda: claim.resume(random.choice((SILENCE, "a test")), at(now)): 6,
        lambda: claim.displace(random.choice(("", "", "it is wanted")), now + 10, at(now)): 2,
        lambda: claim.check_deadline(at(now)): 2,
        lambda: claim.vacate("it is done", at(now), random.choice((0, 5, 50))): 1,
        lambda: claim.evict(VacateCode.STARTD_DRAINING, "a drain", at(now), random.choice((0, 5, 50))): 1,
        lambda: claim.grace_ended(at(now)) if claim.is_ending else []: 1,
    }
    for now in range(60):  # noqa: B007
        was_ending, kill_at, was_silenced = claim.is_ending, claim.kill_at, SILENCE in claim.suspended_for
        actions = []
        with contextlib.suppress(Refused):
            actions = random.choices(list(events), list(events.values()))[0]()
        for action in actions:
            if isinstance(action, HandOver):
                assert not was_ending
            elif isinstance(action, StopJobAndFreeSlot):
                emptied += 1
                assert not was_silenced or (claim.stays_frozen and not action.grace_s)
            elif isinstance(action, TellStarter):
                assert action.message.attempt == claim.sent_attempt
        assert emptied == claim.is_ending
        assert set(claim.may_be_running) <= claim.run.keys()
        assert not was_ending or claim.kill_at <= kill_at
        assert claim.suspension_serial % 2 == claim.is_suspended  # The other daemons read it so.
        assert claim.slot.ad["Activity"] in _ACTIVITIES[claim.state]
    claim.vacate("it is done", at(now))
    claims.free(claim, None, at(now))
    assert not claims and not claim.vacate("it is done", at(now))
