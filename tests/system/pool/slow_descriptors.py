"""A node that may open only 256 files, and has more callers than that."""

import asyncio
import contextlib
import os
import resource
import socket
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pycondor.client import AsyncPool, Pool, PoolError
from pycondor.protocol.auth.local_handshake import local_address
from pycondor.protocol.errors import Unreachable
from pycondor.protocol.identity import Service
from pycondor.protocol.rpc.blocking import BlockingConnection
from tests.pool.harness import PATIENCE_S, SANDBOXED, until

LIMIT, CALLERS = 256, 300


def limited(hard=LIMIT):
    return {"preexec_fn": lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (LIMIT, hard))}


@contextlib.contextmanager
def many_waiting(home, job):
    """Each has been answered before the block begins, and must see the job end."""
    answered = set()

    async def wait(number):
        await AsyncPool(home).wait(job, timeout_s=PATIENCE_S, progress=lambda _: answered.add(number))

    async def wait_all():
        await asyncio.gather(*map(wait, range(CALLERS)))

    with ThreadPoolExecutor(1) as thread:
        waiting = thread.submit(asyncio.run, wait_all())
        until(lambda: len(answered) == CALLERS or waiting.done())
        yield
        waiting.result()


@pytest.mark.parametrize("hard", [LIMIT, 4096])
def test_waiting_clients_lock_nobody_out_and_all_see_the_end(new_node, user_of, hard):
    node = new_node().start(**limited(hard))
    user = user_of(node)
    job = user.submit("ulimit -Sn; ulimit -Hn; pause gate", hold="true", log="log", **SANDBOXED)
    with many_waiting(node.home, [job, blocker := user.submit("true", requirements="false")]):
        node.daemons()["shadow"].kill()  # Its successor needs descriptors too.
        user.pool.release(job)
        user.paused()
        assert node.command("pycondor", "q").returncode == 0
        assert user.run("true", output="other", universe="local")["ExitCode"] == 0
        user.resume()
        assert user.finished(job)["NumJobStarts"] == 1
        user.pool.remove(blocker)
    assert user.read("out").split() == [str(LIMIT), str(hard)]
    others = [each for each in node.complaints() if "shadow" not in each and "handshakes" not in each]
    assert all("schedd is short of file descriptors" in each for each in others)
    assert bool(others) == (hard == LIMIT)


def test_a_master_that_forwards_waiting_clients_goes_on_serving(site):
    user = site.user(site.found())
    gateway = site.node("pc").start("--join", site.token().text, **limited())
    job = user.submit("true", requirements="false")
    with many_waiting(gateway.home, job):
        assert Pool(gateway.home).ads()
        user.pool.remove(job)
    assert any("master is short of file descriptors" in each for each in gateway.complaints())


def test_idle_and_silent_callers_lock_nobody_out_of_any_daemon(new_node, user_of):
    node = new_node().start(**limited())
    user = user_of(node)
    job = user.submit("pause gate")
    user.paused()
    daemons = node.daemons()
    with contextlib.ExitStack() as held:
        for service in (Service.MASTER, Service.SCHEDD):
            for _ in range(CALLERS):
                held.enter_context(until(lambda: connected(node.home, service)))  # noqa: B023
                silent = held.enter_context(socket.socket(socket.AF_UNIX))
                silent.connect(str(local_address(node.home, service)))
        for name in ("collector", "negotiator", "schedd", "startd", "starter"):
            for listener in daemons[name].net_connections():
                for _ in range(CALLERS if listener.status == psutil.CONN_LISTEN else 0):
                    held.enter_context(socket.create_connection(("127.0.0.1", listener.laddr.port)))
        assert node.pool.ads()
        assert user.run("true", output="other", **SANDBOXED)["ExitCode"] == 0
    user.resume()
    assert user.finished(job)["NumJobStarts"] == 1
    assert node.daemons() == daemons


def connected(home, service):
    with contextlib.suppress(Unreachable):
        return BlockingConnection(home, service)


def test_a_daemon_with_one_descriptor_left_says_so_and_does_not_mistake_its_owner(new_node, monkeypatch):
    monkeypatch.setattr("pycondor.client._rpc.connect.RESTART_TIMEOUT_S", 0.2)
    node = new_node().start()
    schedd = node.daemons()["schedd"]
    usual = schedd.rlimit(psutil.RLIMIT_NOFILE)

    def is_named():
        """The schedd opens and closes files meanwhile, so it may take several tries to leave it just one."""
        used = set(map(int, os.listdir(f"/proc/{schedd.pid}/fd")))
        first_free = min(set(range(len(used) + 1)) - used)
        schedd.rlimit(psutil.RLIMIT_NOFILE, (first_free + 1, usual[1]))
        try:
            node.pool.jobs()
        except PoolError as error:
            assert "admits only its owner" not in str(error)
            return "cannot look up who is calling: Too many open files" in str(error)

    until(is_named)
    schedd.rlimit(psutil.RLIMIT_NOFILE, usual)
    assert node.pool.jobs() == []


def test_more_jobs_than_descriptors_move_large_files_at_once(new_node, user_of):
    count = 80
    node = new_node(NUM_CPUS=count, MEMORY=count * 1024)
    user = user_of(node.start(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (72, 72))))
    user.write("in", "x" * 1_500_000)
    os.mkfifo(gate := user.signs / "gate")
    job = user.submit(
        'cp in copy$1; exec 3< "$SIGNS/gate"; echo $$ >> "$SIGNS/ready"; cat <&3',
        count=count,
        arguments="$(Process)",
        output="out$(Process)",
        error="/dev/null",
        transfer_input_files="in",
        **SANDBOXED,
    )
    with open(gate, "r+b", buffering=0):  # They all end when it is closed.
        user.processes("ready", count)
    user.pool.wait(job, timeout_s=PATIENCE_S)
    assert [path.stat().st_size for path in user.folder.glob("copy*")] == [1_500_000] * count
