"""Drains and `off`s lose no work, last until they are lifted, and are listed with every other cause."""

import pytest

from pycondor.classad.vocabulary import AdType
from pycondor.classad.wire import from_wire
from pycondor.daemons.collector.outages import OUTAGES_FILE
from pycondor.daemons.core.pool import outages as kept
from pycondor.protocol.commands.collector import QueryAds
from pycondor.protocol.commands.machine import AskDrain, CancelDrain, Drain
from pycondor.protocol.commands.master import Manner, Restart, TurnOff, TurnOn
from pycondor.protocol.commands.membership import RevokeToken
from pycondor.protocol.commands.outages import Change, ChangeOutage, Outage, Pace
from pycondor.protocol.errors import Refused
from pycondor.protocol.identity import Role, Service
from tests.sim.classroom import PC, tell_boots_apart
from tests.sim.processes import EPOCH, World
from tests.sim.sleepers import all_fall_asleep, classroom
from tests.sim.test_owner import running


def outages(sim):
    async def talk(master):
        with master.open(QueryAds(AdType.OUTAGE)) as call:
            return [from_wire(ad) async for batch in call for ad in batch]

    return sim.manager.command(Service.MASTER, talk)


def listed(sim):
    return sorted((ad["Machine"], ad["State"], ad["Reason"]) for ad in outages(sim))


def take_out(machine, how):
    if how == "Drained":
        machine.ask(Service.STARTD, Drain(reason="new disk"))
    else:
        machine.ask(Service.MASTER, TurnOff(reason="new disk"))


def bring_back(machine, how):
    machine.ask(*((Service.STARTD, CancelDrain()) if how == "Drained" else (Service.MASTER, TurnOn())))


def restart_collector(sim):
    sim.manager.kill(Service.COLLECTOR)
    sim.run_for(10)


def test_a_plain_drain_lets_every_job_finish_or_leave_with_all_its_work(sim):
    machine = sim.add_machine(cores=4, MachineMaxVacateTime=5, MaxJobRetirementTime=60)
    plain = running(sim, runs_for_s=600)
    asked = running(sim, runs_for_s=600, saves_every_s=9000, saving_takes_s=20, checkpoint_interval=180)
    unasked = running(sim, runs_for_s=600, saves_every_s=300, saving_takes_s=3)
    sim.add_machine(cores=4)
    sim.run_for(100)
    assert machine.ask(Service.STARTD, Drain()).jobs == 3
    sim.run_for(110)
    assert asked.runs[-1].node is not machine and asked.runs[-1].resumed_from_s >= 100
    assert [(ad["State"], ad["RunningJobs"]) for ad in outages(sim)] == [("Draining", 2)]
    assert not machine.ask(Service.STARTD, AskDrain()).is_empty
    sim.run_for(600)
    assert plain.is_completed and asked.is_completed and unasked.is_completed
    assert len(plain.runs) == 1 and not plain.runs[0].signals and not unasked.runs[0].signals
    assert unasked.runs[1].node is not machine and unasked.runs[1].resumed_from_s == 300
    assert unasked.evictions[0].startswith("(1) Job was checkpointed.")
    assert machine.ask(Service.STARTD, AskDrain()).is_empty


def test_a_plain_drain_does_not_signal_a_job_before_its_checkpoint_interval(sim):
    machine = sim.add_machine()
    job = running(sim, runs_for_s=100, checkpoint_exit_code=85, checkpoint_interval=5000)
    machine.ask(Service.STARTD, Drain(resumes=True))
    sim.finish()
    assert [run.signals for run in job.runs] == [[]] and job.is_completed


def test_a_job_stays_at_its_checkpoint_once_the_drain_is_cancelled(sim):
    machine = sim.add_machine()
    job = running(sim, runs_for_s=300, saves_every_s=100, saving_takes_s=1)
    machine.ask(Service.STARTD, Drain())
    machine.ask(Service.STARTD, CancelDrain())
    sim.finish()
    assert not job.evictions


def test_a_second_drain_can_only_hurry_the_first_and_keeps_its_reason(sim):
    machine = sim.add_machine()
    job = running(sim, runs_for_s=5000, ignores_signals=True)
    machine.ask(Service.STARTD, Drain(reason="new\ndisk \x1b[2J"))
    sim.run_for(200)
    assert not job.runs[0].signals
    machine.ask(Service.STARTD, Drain(Pace.QUICK))
    machine.ask(Service.STARTD, Drain())
    sim.run_for(10)
    assert job.runs[0].signals == ["SIGTERM"] and job.runs[0].is_running
    assert "stays so" in machine.ask(Service.STARTD, Drain(Pace.FAST, resumes=True)).warnings[0]
    sim.run_for(100)
    (ad,) = outages(sim)
    assert (ad["State"], ad["Reason"], ad["User"]) == ("Drained", "new disk [2J", "condor@machine1")
    assert ad["Since"] < EPOCH + sim.now - 300 and len(job.runs) == 1 and not job.runs[0].is_running


@pytest.mark.parametrize("how", ["Drained", "Off"])
def test_a_machine_stays_out_through_everything_until_it_is_brought_back(sim, monkeypatch, how):
    tell_boots_apart(monkeypatch)
    user, token = sim.add_user(), sim.new_token(Role.EXECUTE, lifetime_s=None).token
    pc = PC(sim, "pc")
    empty_image = pc.freeze()
    pc.switch_on(token)
    joined_image = pc.freeze()
    take_out(pc, how)
    job, (before,) = user.submit(), outages(sim)

    def lose_the_managers_copy():
        sim.manager.stop()
        for path in sim.manager.home.glob(f"{OUTAGES_FILE}*"):
            path.unlink()
        sim.manager.start()

    for event in (
        lambda: pc.kill(Service.STARTD),
        lambda: (pc.crash(), pc.start()),
        lambda: (pc.stop(), pc.start()),
        lambda: pc.ask(Service.MASTER, Restart()),
        lambda: pc.ask(Service.MASTER, Restart([Service.STARTD])),
        lambda: pc.reconfigure(RANK=1),
        lambda: restart_collector(sim),
        lose_the_managers_copy,
        lambda: (pc.reset(joined_image), pc.switch_on()),
        lambda: (pc.reset(empty_image), pc.switch_on(token)),
    ):
        event()
        sim.run_for(20)
        (ad,) = outages(sim)
        assert (ad["State"], ad["Reason"], ad["Since"]) == (how, "new disk", before["Since"])
        assert not job.ad().get("NumShadowStarts")
    out_image = pc.freeze()
    bring_back(pc, how)
    sim.finish(within_s=200)
    pc.reset(out_image)
    pc.switch_on()
    user.submit()
    sim.finish(within_s=200)
    assert not outages(sim)


@pytest.mark.parametrize(("out", "back"), [(Change.DRAIN, Change.CANCEL_DRAIN), (Change.OFF, Change.ON)])
def test_the_manager_keeps_an_order_for_a_machine_that_is_down(sim, out, back):
    machine, user = sim.add_machine(), sim.add_user()
    machine.stop()
    job = user.submit()
    assert not sim.administer(ChangeOutage("MACHINE1", out, "no fan")).may_run_jobs
    restart_collector(sim)
    assert [(ad["Reason"], ad["Responding"]) for ad in outages(sim)] == [("no fan", False)]
    machine.start()
    sim.run_for(100)
    assert not job.ad().get("NumShadowStarts")
    machine.crash()
    sim.run_for(60)
    assert sim.administer(ChangeOutage("machine1", back)).may_run_jobs
    machine.start()
    sim.finish(within_s=200)
    with pytest.raises(Refused, match="Did you mean machine1"):
        sim.administer(ChangeOutage("machin1", out))


def test_a_drain_that_is_given_out_of_touch_reaches_the_manager_later(sim):
    sim.clock_errors_s["machine1"] = 86400
    machine = sim.add_machine()
    sim.cut_off(machine)
    assert "manager has yet to hear" in machine.ask(Service.STARTD, Drain(reason="new disk")).warnings[0]
    sim.run_for(100)
    sim.reconnect(machine)
    sim.run_for(100)
    assert listed(sim) == [("machine1", "Drained", "new disk")]
    sim.administer(ChangeOutage("machine1", Change.CANCEL_DRAIN))
    sim.run_for(1)
    assert not machine.ask(Service.STARTD, AskDrain()).is_drained


def test_a_sleeper_that_is_drained_is_not_woken_for_jobs(sim):
    classroom(sim, 1)
    all_fall_asleep(sim)
    sim.administer(ChangeOutage("machine1", Change.DRAIN, "new disk"))
    restart_collector(sim)
    job = (sim.users[0] if sim.users else sim.add_user()).submit()
    sim.run_for(600)
    assert not sim.story.about("Waking") and "(new disk)" in job.ad()["LastRejMatchReason"]
    sim.administer(ChangeOutage("machine1", Change.CANCEL_DRAIN))
    sim.finish(within_s=600)


def test_off_of_the_master_or_a_schedd_lasts_and_a_plain_stop_does_not(sim):
    machine, submit = sim.add_machine(), sim.add_user().node
    machine.ask(Service.MASTER, TurnOff([Service.MASTER], reason="moving"))
    submit.ask(Service.MASTER, TurnOff([Service.SCHEDD]))
    sim.run_for(10)
    submit.stop()
    assert not machine.processes and listed(sim) == [("machine1", "Off", "moving"), ("submit1", "Off", "")]
    for node, service in (machine, Service.STARTD), (submit, Service.SCHEDD):
        node.start()
        assert not node.daemons(service)
        node.ask(Service.MASTER, TurnOn())
        node.stop()
        node.start()
        assert node.daemons(service)


def test_a_manager_starts_with_its_collector_off_and_can_be_turned_on(sim):
    sim.add_machine()
    sim.fault("the collector is off")
    sim.manager.ask(Service.MASTER, TurnOff([Service.COLLECTOR], Manner.FAST))
    sim.manager.stop()
    sim.manager.start()
    assert not sim.manager.daemons(Service.COLLECTOR)
    sim.manager.ask(Service.MASTER, TurnOn())
    sim.run_for(20)
    assert len(sim.slots()) == 1 and not outages(sim)


def test_one_listing_has_every_cause_also_after_the_collector_restarts(sim, monkeypatch):
    drained, off, stopped, dead, _, full, unseen = (sim.add_machine() for _ in range(7))
    take_out(drained, "Drained")
    take_out(off, "Off")
    stopped.stop()
    dead.crash()
    monkeypatch.setattr(World, "free_disk_kib", lambda world, folder: 0 if world.node is full else 2**30)
    sim.run_for(60)
    drained.crash()
    sim.run_for(5)
    before = {ad["Machine"]: ad["Since"] for ad in outages(sim)}
    sim.manager.crash()
    unseen.crash()
    sim.manager.start()
    sim.run_for(10)
    assert [row[:2] for row in listed(sim)] == [
        ("machine1", "Drained"),
        ("machine2", "Off"),
        ("machine3", "Stopped"),
        ("machine4", "Absent"),
        ("machine6", "DiskFull"),
        ("machine7", "Absent"),
    ]
    assert before.items() <= {ad["Machine"]: ad["Since"] for ad in outages(sim)}.items()
    for name in "machine1", "machine4":
        sim.administer(RevokeToken(name))
    successor = PC(sim, "successor", host="machine1").switch_on(sim.new_token(Role.EXECUTE).token)
    assert not successor.ask(Service.STARTD, AskDrain()).is_drained
    assert [row[0] for row in listed(sim)] == ["machine2", "machine3", "machine6", "machine7"]


def test_a_startd_that_cannot_start_is_listed(sim):
    machine = sim.add_machine()
    sim.story.expect_error("later pycondor")
    sim.fault("the startd's file is of a later version")
    (machine.home / kept.DRAIN_FILE).write_text('{"format": 9999}')
    machine.kill(Service.STARTD)
    sim.run_for(30)
    assert listed(sim) == [("machine1", "Down", "its startd is not running; see `pycondor logs machine1`")]


def test_a_damaged_order_keeps_the_machine_out_and_a_copied_one_does_not(sim):
    first, second = sim.add_machine(), sim.add_machine()
    take_out(first, "Drained")
    second.stop()
    (second.home / kept.DRAIN_FILE).write_bytes((first.home / kept.DRAIN_FILE).read_bytes())
    second.start()
    assert not second.ask(Service.STARTD, AskDrain()).is_drained
    second.stop()
    (second.home / kept.DRAIN_FILE).write_text('{"format": 1, "outage": {"serial": -1}}')
    second.start()
    sim.run_for(1)
    assert listed(sim)[1] == ("machine2", "Drained", f"{second.home / kept.DRAIN_FILE} cannot be read")


def test_a_drain_that_cannot_be_written_is_kept_by_the_manager(sim):
    machine = sim.add_machine()
    sim.fault("the disk is full")
    (machine.home / f"{kept.DRAIN_FILE}.new").mkdir()
    assert not machine.ask(Service.STARTD, Drain()).warnings
    machine.kill(Service.STARTD)
    sim.run_for(10)
    assert machine.ask(Service.STARTD, AskDrain()).is_drained
    sim.cut_off(machine)
    assert "A restart would undo this" in machine.ask(Service.STARTD, CancelDrain()).warnings[0]


def test_a_fault_keeps_an_administrators_reason_and_the_first_fault():
    drain = kept.drained(Outage(), 100, "root@cm", "new disk", Pace.QUICK, resumes=True)
    fault = kept.faulted(kept.faulted(drain, 50, "root@pc", "the epilog failed"), 300, "root@pc", "again")
    assert fault.reason == "the epilog failed; it was being drained (new disk)"
    assert (fault.since, fault.pace, fault.resumes) == (
        100,
        Pace.QUICK,
        False,
    ) and fault.serial > drain.serial
