"""A large input that jobs share crosses the network once for each machine."""

import asyncio
import os
from pathlib import Path

import pytest

from pycondor.daemons.shadow import cache_keys
from pycondor.daemons.starter.daemon import Starter
from pycondor.daemons.starter.sandbox import file_copy
from pycondor.protocol.errors import Cause, Refused
from pycondor.protocol.identity import Service
from pycondor.protocol.transfer import sending
from tests.sim import processes
from tests.sim.test_routes import firewall

MIB = 2**20
IDLE_S = 700  # After this the starter has left.


@pytest.fixture(autouse=True)
def seen(monkeypatch):
    """What each run found in its input. It then spoils its copy."""
    monkeypatch.setattr(file_copy, "_STEP_BYTES", MIB // 2)
    found, start = [], processes.World.start_job

    def start_job(world, program):
        for path in Path(program.folder).glob("big*"):
            status, data = path.stat(), path.read_bytes()
            found.append((bytes(sorted(set(data[::4096]))), len(data)))
            with open(path, "r+b") as file:
                file.write(b"spoilt")
            os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
        return start(world, program)

    monkeypatch.setattr(processes.World, "start_job", start_job)
    return found


def write(user, letter=b"a", name="big", mib=2):
    """In place, and with the same modification time whatever it holds."""
    with open(os.open(user.folder / name, os.O_WRONLY | os.O_CREAT), "wb") as file:
        file.write(letter * mib * MIB)
    os.utime(user.folder / name, (10**9, 10**9))


def sent_mib(sim, user, count=1, name="big", **options):
    jobs = user.submit_many(count, transfer_input_files=name, **{"runs_for_s": 1} | options)
    sim.run_until(lambda: all(job.is_completed for job in jobs), within_s=200)
    return sum(job.ad()["BytesSent"] for job in jobs) // MIB


def cached(machine):
    return sorted(machine.home.glob("execute/cache_*"))


def finish(sim):
    sim.run_for(IDLE_S)
    sim.finish()


@pytest.mark.parametrize("way", ["direct", "relayed"])
def test_jobs_that_start_together_or_later_cause_one_transfer_for_each_machine(sim, seen, way):
    machines, user = [sim.add_machine(cores=3), sim.add_machine(cores=3)], sim.add_user()
    for machine in machines:
        firewall(sim, way, user, machine)
    write(user)
    assert sent_mib(sim, user, 12) == 4
    assert sent_mib(sim, user, 2) == 0
    assert seen == [(b"a", 2 * MIB)] * 14
    finish(sim)


def test_users_share_nothing(sim):
    machine, users = sim.add_machine(cores=2), [sim.add_user(), sim.add_user()]
    write(users[0])
    assert [sent_mib(sim, user, name=users[0].folder / "big") for user in users] == [2, 2]
    assert len(cached(machine)) == 2


def test_a_file_that_is_rewritten_with_the_same_size_and_time_is_sent_again(sim, seen):
    sim.add_machine()
    user = sim.add_user()
    for letter in (b"a", b"b"):
        write(user, letter)
        assert sent_mib(sim, user, 2) == 2
    assert [letters for letters, _ in seen] == [b"a", b"a", b"b", b"b"]


def test_a_file_that_changes_while_it_is_sent_is_sent_again_and_not_kept(sim, seen, monkeypatch):
    machine, user = sim.add_machine(), sim.add_user()
    write(user)
    changes, mode_to_send = [b"b"], sending.mode_to_send

    def meddle(status, opening=b""):
        if len(opening) == sending.CHUNK_BYTES and changes:
            write(user, changes.pop())
        return mode_to_send(status, opening)

    monkeypatch.setattr(sending, "mode_to_send", meddle)
    assert (sent_mib(sim, user), cached(machine)) == (4, [])
    assert sent_mib(sim, user, 2) == 2
    assert seen == [(b"b", 2 * MIB)] * 3


def test_a_job_shares_no_reading_that_began_before_it_asked(sim, seen, monkeypatch):
    sim.add_machine(cores=2)
    write(user := sim.add_user())
    sent_mib(sim, user)
    offload, readings = processes.World.offload, []

    async def with_a_slow_first_reading(world, work):
        result = await offload(world, work)
        if getattr(work, "func", None) is cache_keys._read_into:
            readings.append(work)
            await asyncio.sleep(5 if len(readings) == 1 else 0)
        return result

    monkeypatch.setattr(processes.World, "offload", with_a_slow_first_reading)
    user.submit(transfer_input_files="big", runs_for_s=1)
    sim.run_until(lambda: readings)
    write(user, b"b")
    assert sent_mib(sim, user) == 2
    assert sorted(letters for letters, _ in seen) == [b"a", b"a", b"b"]  # The last two start together.


def test_a_file_is_known_by_its_contents_whatever_its_name_and_times(sim):
    sim.add_machine()
    write(user := sim.add_user())
    assert sent_mib(sim, user) == 2
    write(user, name="copy")
    assert sent_mib(sim, user, name="copy") == 0


@pytest.mark.parametrize("harm", [os.unlink, lambda path: path.write_bytes(b"x" * 2 * MIB)])
def test_an_entry_that_is_lost_or_altered_is_fetched_again(sim, seen, harm):
    machine, user = sim.add_machine(cores=2), sim.add_user()
    write(user)
    sent_mib(sim, user)
    harm(*cached(machine))
    assert sent_mib(sim, user, 3) == 2
    assert seen == [(b"a", 2 * MIB)] * 4


def test_the_least_recently_used_goes_and_what_could_never_fit_displaces_nothing(sim):
    sim.add_machine(INPUT_CACHE_SIZE=2)
    user = sim.add_user()
    for name, mib in (("a", 1), ("b", 1), ("c", 1), ("d", 3)):
        write(user, name.encode(), name, mib)
    assert [sent_mib(sim, user, name=name) for name in "abacddacb"] == [1, 1, 0, 1, 3, 3, 0, 0, 1]


def test_the_bound_is_for_all_users_together(sim):
    machine, users = sim.add_machine(INPUT_CACHE_SIZE=3), [sim.add_user(), sim.add_user()]
    for user in users:
        write(user)
        sent_mib(sim, user)
    sim.run_until(lambda: len(cached(machine)) == 1, within_s=6)
    assert sent_mib(sim, users[1]) == 0


def test_a_bound_of_nothing_turns_the_cache_off(sim):
    machine = sim.add_machine(INPUT_CACHE_SIZE=0)
    write(user := sim.add_user())
    assert (sent_mib(sim, user, 2), cached(machine)) == (4, [])


def test_a_refused_question_about_the_cache_is_a_false_start_and_the_job_runs_later(sim, seen, monkeypatch):
    ask_cache, refusals = Starter._ask_cache, [Refused(Cause.UNKNOWN, "the starter has no such attempt")]

    async def refuse_once(*arguments):
        if refusals:
            raise refusals.pop()
        return await ask_cache(*arguments)

    monkeypatch.setattr(Starter, "_ask_cache", refuse_once)
    machine = sim.add_machine()
    write(user := sim.add_user())
    assert sent_mib(sim, user) == 2
    assert (refusals, seen, len(cached(machine))) == ([], [(b"a", 2 * MIB)], 1)


def test_the_cache_gives_way_to_a_short_disk_and_to_what_a_job_asks_for(sim, monkeypatch):
    machine, user = sim.add_machine(), sim.add_user()
    write(user)
    sent_mib(sim, user)
    sim.run_for(6)
    job = user.submit(request_disk="100G")
    sim.run_until(lambda: job.is_running, within_s=10)
    assert not cached(machine)
    sim.run_for(20)
    assert sent_mib(sim, user, 2) == 2
    sim.run_for(6)
    monkeypatch.setattr(processes.World, "free_disk_kib", lambda *_: 1024)
    sim.run_until(lambda: not cached(machine), within_s=1)


@pytest.mark.parametrize("victim", [Service.STARTER, Service.STARTD, None])
def test_nothing_is_left_after_a_crash(sim, victim):
    machine, user = sim.add_machine(), sim.add_user()
    write(user)
    sent_mib(sim, user)
    assert cached(machine)
    machine.kill(victim) if victim else (machine.crash(), machine.boot())
    sim.run_until(lambda: not cached(machine), within_s=20)


@pytest.mark.parametrize("victim", [Service.SHADOW, Service.STARTER, "the first job"])
@pytest.mark.parametrize("moments", [0, 12, 30])
def test_jobs_that_wait_for_a_transfer_outlive_its_end(sim, seen, victim, moments):
    machine, user = sim.add_machine(cores=3), sim.add_user()
    write(user)
    jobs = user.submit_many(3, runs_for_s=1, transfer_input_files="big")
    sim.run_until(lambda: list(machine.home.glob("execute/*/big")))
    sim.run_moments(moments)
    if victim == "the first job":
        cluster_proc = next(machine.home.glob("execute/*/big")).parent.name.split("_")[2].partition("-")[0]
        next(job for job in jobs if str(job.id) == cluster_proc).remove()
    else:
        (user.node if victim is Service.SHADOW else machine).kill(victim)
    sim.run_until(lambda: all(job.has_left for job in jobs), within_s=200)
    assert set(seen) == {(b"a", 2 * MIB)}
    assert len(cached(machine)) <= 1
