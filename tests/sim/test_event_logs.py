"""An event log whose folder is away for seconds, for hours, or for good."""

import errno

import pytest

from pycondor.classad.vocabulary import HoldCode, JobStatus
from pycondor.daemons.schedd.storage import event_outbox
from pycondor.daemons.shadow import daemon as shadow
from pycondor.protocol.commands.attempts import SyncEvents
from pycondor.protocol.errors import PeerError
from pycondor.protocol.formats.event_log import EventType as Event
from pycondor.protocol.formats.event_log import parse_events
from pycondor.protocol.identity import Service
from tests.sim.faults import pull_the_plug
from tests.sim.invariants import check_nothing_leaked


class Folder:
    def __init__(self, user):
        self._sim, self._path = user.sim, user.folder / "logs"
        self._path.mkdir()

    def take_away(self):
        self._sim.fault("the log's folder is away")
        self._path.rename(self._path.with_name("away"))

    def bring_back(self):
        self._path.with_name("away").rename(self._path)

    def events_of(self, job):
        events, _ = parse_events((self._path / "log").read_bytes())
        return [each.type for each in events if each.job == job.id and each.type != Event.IMAGE_SIZE]


@pytest.fixture
def user(sim):
    return sim.add_personal_pool()


@pytest.fixture
def folder(user):
    return Folder(user)


@pytest.mark.parametrize("killed", [None, Service.SCHEDD, Service.SHADOW])
@pytest.mark.parametrize("away_s", [3, 200])
def test_jobs_go_on_and_their_events_are_written_once_when_the_log_is_back(sim, user, folder, away_s, killed):
    jobs = user.submit_many(3, runs_for_s=0.5, log="logs/log")
    folder.take_away()
    sim.run_for(away_s)
    if killed:
        assert user.node.kill(killed)
        sim.run_for(2)
    assert user.queue() == []
    folder.bring_back()
    sim.run_for(2)
    assert [folder.events_of(job) for job in jobs] == [
        [Event.SUBMIT, Event.EXECUTE, Event.JOB_TERMINATED]
    ] * 3
    check_nothing_leaked(sim)


@pytest.mark.parametrize("restarts", [False, True])
def test_idle_jobs_are_held_while_the_log_stays_away_and_then_released(sim, user, folder, restarts):
    first, second, own_hold = user.submit_many(3, runs_for_s=700, log="logs/log")
    folder.take_away()
    own_hold.hold()
    sim.run_for(event_outbox.HOLD_AFTER_S - 10)
    assert second.ad()["JobStatus"] == JobStatus.IDLE
    sim.run_for(200)
    assert first.ad()["JobStatus"] == JobStatus.COMPLETED
    assert second.ad()["HoldReasonCode"] == HoldCode.UNABLE_TO_INIT_USER_LOG
    folder.bring_back()
    if restarts:
        user.node.kill(Service.SCHEDD)
    sim.run_for(35)
    assert folder.events_of(second) == [Event.SUBMIT, Event.JOB_HELD, Event.JOB_RELEASED, Event.EXECUTE]
    assert own_hold.ad()["JobStatus"] == JobStatus.HELD


def test_held_jobs_are_released_though_the_first_sync_of_their_log_is_cut_off(sim, user, folder, monkeypatch):
    ask_shadow, cuts = event_outbox.Outbox._ask_shadow, [PeerError("the shadow has gone")]

    async def cut_off_once(outbox, owner, request):
        if isinstance(request, SyncEvents) and cuts:
            raise cuts.pop()
        return await ask_shadow(outbox, owner, request)

    monkeypatch.setattr(event_outbox, "MOST_KEPT_BYTES", 2000)
    jobs = user.submit_many(20, runs_for_s=1, log="logs/log")
    folder.take_away()
    sim.run_for(30)
    assert jobs[-1].ad()["JobStatus"] == JobStatus.HELD
    monkeypatch.setattr(event_outbox.Outbox, "_ask_shadow", cut_off_once)
    folder.bring_back()
    sim.run_for(40)
    assert not cuts and Event.JOB_RELEASED in folder.events_of(jobs[-1])


def test_a_large_backlog_holds_idle_jobs_at_once(sim, user, folder, monkeypatch):
    monkeypatch.setattr(event_outbox, "MOST_KEPT_BYTES", 2000)
    jobs = user.submit_many(20, runs_for_s=1, log="logs/log")
    folder.take_away()
    sim.run_for(30)
    assert jobs[-1].ad()["JobStatus"] == JobStatus.HELD
    folder.bring_back()
    sim.run_until(lambda: folder.events_of(jobs[-1])[-1] == Event.JOB_TERMINATED)


def test_the_events_of_a_log_that_never_comes_back_are_dropped_in_the_end(sim, user, folder, monkeypatch):
    monkeypatch.setattr(event_outbox, "KEPT_DAYS", 900 / 86400)
    user.submit(runs_for_s=1, log="logs/log")
    folder.take_away()
    sim.run_for(850)
    assert not sim.story.about("Dropped events")
    sim.run_for(100)
    assert sim.story.about("Dropped events that could not be written to /files-of-user1/logs/log")
    check_nothing_leaked(sim)


@pytest.mark.parametrize("after_s", [0, 0.05, 0.1, 0.15])
def test_events_that_a_power_cut_takes_from_the_log_are_written_again(sim, user, folder, after_s):
    sim.disk.settle(sim.root)
    jobs = [user.submit(log="logs/log", hold=True) for _ in range(3)]
    written = [folder.events_of(job) for job in jobs]
    assert all(written)
    sim.run_for(after_s)
    pull_the_plug(sim, user.node)
    sim.run_for(5)
    assert [folder.events_of(job) for job in jobs] == written


def test_a_log_that_is_deleted_before_its_sync_stays_deleted(sim, user, folder):
    user.submit(log="logs/log", hold=True).remove()
    (user.folder / "logs/log").unlink()
    sim.run_for(5)
    assert not (user.folder / "logs/log").exists()
    check_nothing_leaked(sim)


def test_a_log_that_cannot_be_synced_keeps_its_events(sim, user, folder, monkeypatch):
    def fail(path, sync, with_folder):
        raise OSError(errno.EIO, "Input/output error")

    sim.fault("the log's disk fails")
    with monkeypatch.context() as patch:
        patch.setattr(shadow, "sync_log", fail)
        job = user.submit(runs_for_s=1, log="logs/log")
        sim.run_for(30)
        assert sim.story.about("Cannot write") and not sim.story.about("can be written again")
    sim.run_for(5)
    assert folder.events_of(job) == [Event.SUBMIT, Event.EXECUTE, Event.JOB_TERMINATED]
    check_nothing_leaked(sim)
