"""The attempt's state machine, under random answers to its actions."""

from random import Random
from typing import NamedTuple

import pytest

from pycondor.daemons.schedd.claims import attempt_state as state
from pycondor.daemons.schedd.claims.attempt_state import Do, Lifecycle, Signal, State
from pycondor.daemons.schedd.queue.model import Attempt
from pycondor.protocol.commands.attempts import Exit, Outcome, Progress, Published, Step
from pycondor.protocol.commands.claims import ClaimReleased
from tests.effort import rounds

LEASE_S = 60.0


class Facts(NamedTuple):
    monotonic_now: float = 0.0
    step: Step = Step.CONNECT
    is_wanted: bool = True
    why_unwanted: str = "it was held"
    is_removed_by_force: bool = False
    is_cut_off: bool = False
    silence: str | None = None
    is_recalled: bool = False
    is_behind: bool = False


FACTS = Facts()


def new_machine(*, is_inherited=False, publishes_outputs=True, is_follower=False):
    attempt = Attempt("1.0-1-abc", b"", "claim", 1, in_place=False, is_follower=is_follower)
    machine = Lifecycle(
        attempt, "slot1@machine1", LEASE_S, is_inherited=is_inherited, publishes_outputs=publishes_outputs
    )
    return attempt, machine


def exited(**fields):
    return Outcome(Progress(started=True, exit=Exit(code=0)), **fields)


class RandomRun:
    """Stands in for the driver, with a machine, a shadow and a user who do anything that they might."""

    def __init__(self, seed):
        self.random = random = Random(seed)
        self.may_be_running, self.publishes = random.random() < 0.3, random.random() < 0.8
        self.attempt, self.machine = new_machine(
            is_inherited=self.may_be_running,
            publishes_outputs=self.publishes,
            is_follower=random.random() < 0.4,
        )
        self.attempt.started = self.may_be_running and random.random() < 0.5
        self.facts, self.performed, self.states = FACTS, [], set()

    def play(self):
        actions = self.machine.start()
        for _ in range(1000):
            self.performed += actions
            self.states.add(self.machine.state)
            if self.machine.state is State.ENDED:
                return self
            event = self.answer(actions[-1])
            actions = self.machine.step(event, self.facts)
        raise AssertionError("it never ended")

    def answer(self, action):
        random = self.random
        self.facts = self.facts._replace(
            monotonic_now=self.facts.monotonic_now + random.choice((0.01, 0.01, 3, 40))
        )
        if random.random() < 0.15:
            changes = [{}, {"is_removed_by_force": True}]
            changes = [{**each, "is_wanted": False} for each in changes]
            self.facts = self.facts._replace(
                **random.choice([*changes, {"is_cut_off": True}, {"silence": "s"}, {"is_recalled": True}])
            )
            if self.machine.is_supervised and random.random() < 0.7:
                return Signal.INTERRUPTED
        match action:
            case Do.ACTIVATE:
                self.facts = self.facts._replace(step=Step.ACTIVATE)
                faults = [state.ContactLost("no route", False, False), state.ActivationRefused("no", False)]
                return random.choice([*faults, *[state.Activated(None)] * 6])
            case state.Attend() | state.AwaitQuota():
                return self.attend()
            case state.Stop():
                self.may_be_running = False
                return state.Stopped(ClaimReleased(), random.choice([None, exited(staged=True)]))
            case Do.PUBLISH_OUTPUTS:
                return Published()
        assert action in (Do.COMMIT, Do.DISCARD_OUTPUTS) or isinstance(action, state.Sleep)
        return Signal.DONE

    def attend(self):
        self.facts = self.facts._replace(step=Step.INPUTS)
        self.machine.step(Signal.SHADOW_ASKED, self.facts)
        if self.random.random() < 0.2:
            return state.ContactLost("no starter", True, False)
        self.may_be_running = True
        if self.random.random() < 0.7:
            self.attempt.started = True
            self.machine.step(Signal.PROGRESSED, self.facts)
        if self.random.random() < 0.3:
            return state.ContactLost("hung up", False, False)
        self.may_be_running = False
        evicted = Outcome(Progress(evicted="its owner came back"))
        endings = [exited(staged=True), exited(lacks_room=True), exited(refused_bytes=1), evicted]
        return state.Reported(self.random.choice(endings))


@pytest.mark.parametrize("first_seed", range(0, 100 * rounds(10), 100))
def test_an_attempt_ends_once_with_its_job_stopped_and_its_writes_in_order(first_seed):
    for seed in range(first_seed, first_seed + 100):
        run = RandomRun(seed).play()
        kinds = [action if isinstance(action, Do) else type(action) for action in run.performed]
        assert (kinds[0], kinds[-1], kinds.count(state.End)) == (Do.COMMIT, state.End, 1), seed
        assert not run.may_be_running, seed
        if state.RecordOutcome in kinds:
            assert kinds[-4:] == [state.RecordOutcome, Do.COMMIT, Do.PUBLISH_OUTPUTS, state.End], seed
            assert state.Stop not in kinds or run.performed[-1].outcome.progress.evicted, seed
        if Do.PUBLISH_OUTPUTS in kinds:
            assert run.publishes and kinds[-3:] == [Do.COMMIT, Do.PUBLISH_OUTPUTS, state.End], seed
        if state.Stop in kinds:
            assert Do.ACTIVATE not in kinds[kinds.index(state.Stop) :], seed


def test_the_random_runs_reach_every_state():
    assert set().union(*(RandomRun(seed).play().states for seed in range(1000))) == set(State)


def test_a_job_that_succeeds_leaves_its_last_commit_to_the_next_job():
    (_, machine), outcome = new_machine(), exited(staged=True)
    events = [Signal.DONE, state.Activated("run"), state.Reported(outcome), Published()]
    assert [machine.start(), *(machine.step(event, FACTS) for event in events)] == [
        [Do.COMMIT],
        [Do.ACTIVATE],
        [state.Attend("run")],
        [state.RecordOutcome(outcome), Do.COMMIT, Do.PUBLISH_OUTPUTS],
        [state.End(outcome, None)],
    ]


def test_a_follower_that_cannot_have_started_goes_back_and_leaves_the_claim_alone():
    for event in (state.ContactLost("no route", False, False), state.ActivationRefused("no", True)):
        _, machine = new_machine(is_follower=True)
        machine.step(Signal.DONE, FACTS)
        end = machine.step(event, FACTS)[-1]
        assert (end.outcome.is_declined, end.failure, machine.state) == (True, None, State.ENDED)


def test_a_follower_leaves_the_giving_up_to_the_attempt_before_it():
    _, machine = new_machine(is_inherited=True, is_follower=True)
    lost = state.ContactLost("no route", False, False)
    for now in (0, 10_000):
        machine.step(Signal.DONE, FACTS)
        machine.step(lost, Facts(now, is_behind=True))
        assert machine.state is State.RECONNECTING
    machine.step(Signal.DONE, FACTS)
    machine.step(lost, Facts(10_001))
    assert machine.state is State.STOPPING


def test_a_stored_outcome_is_published_without_asking_the_machine():
    attempt, machine = new_machine(is_inherited=True)
    attempt.outcome = exited(staged=True)
    assert machine.step(Signal.DONE, FACTS)[-1] is Do.PUBLISH_OUTPUTS
