"""Both pools against a scripted schedd that starts late, or goes away at the worst moment."""

import asyncio
import logging
from contextlib import asynccontextmanager
from random import Random

import pytest

from pycondor.client import AsyncPool, ConnectionLostError, JobCounts, Pool, RefusedError, SubmitError
from pycondor.client._rpc.connect import LocalNode
from pycondor.protocol.commands.queue import ClusterReserved, ScheddInfo, Tally
from pycondor.protocol.errors import Cause, Refused
from pycondor.protocol.identity import Peer, Service
from pycondor.protocol.net.network import SocketNetwork
from pycondor.protocol.rpc.endpoint import Endpoint
from pycondor.protocol.wire.codec import encode
from pycondor.protocol.wire.command import Done


@pytest.fixture(params=["blocking", "async"])
def ask(request):
    def call(method, *arguments, **options):
        if request.param == "async":
            return getattr(AsyncPool(), method)(*arguments, **options)
        return asyncio.to_thread(getattr(Pool(), method), *arguments, **options)

    return call


@asynccontextmanager
async def listening(script, services=(Service.MASTER, Service.SCHEDD)):
    home = Pool().home
    (home / "run").mkdir(parents=True, exist_ok=True)
    endpoint = Endpoint(SocketNetwork(), Random(0), logging.getLogger("scripted"))
    for service in services:
        await endpoint.listen_local(home, service, lambda account: Peer(account, frozenset()), script)
    try:
        yield
    finally:
        endpoint.close()


async def hang_up(call):
    call.connection.close()
    await asyncio.Event().wait()


def test_a_submit_that_is_cut_off_names_the_cluster_to_check(ask):
    async def script(name, fields, call):
        if name == "ReserveCluster":
            return ClusterReserved(7, "tester")
        async for _ in call:
            pass
        return await hang_up(call)

    async def scenario():
        async with listening(script):
            await ask("submit", {"executable": "/bin/true"})

    with pytest.raises(ConnectionLostError, match="check with `pycondor q 7`") as caught:
        asyncio.run(scenario())
    assert caught.value.cluster == 7


def test_a_schedd_that_would_ignore_after_gets_no_jobs(ask):
    async def script(name, fields, call):
        assert name == "ReserveCluster"
        return ClusterReserved(7, "tester")

    async def scenario():
        async with listening(script):
            await ask("submit", {"executable": "/bin/true", "after": "6"})

    with pytest.raises(SubmitError, match="too old to make jobs wait"):
        asyncio.run(scenario())


def test_a_query_waits_for_a_schedd_that_is_starting(ask, monkeypatch):
    async def script(name, fields, call):
        await call.send([{"ProcId": 0}])
        return ScheddInfo("name", "address", Tally())

    async def scenario():
        missed, loop, is_running = asyncio.Event(), asyncio.get_running_loop(), LocalNode.is_running
        monkeypatch.setattr(
            LocalNode, "is_running", lambda n: loop.call_soon_threadsafe(missed.set) and is_running(n)
        )
        async with listening(script, [Service.MASTER]):
            asking = asyncio.create_task(ask("jobs"))
            await missed.wait()
            async with listening(script, [Service.SCHEDD]):
                return await asking

    assert asyncio.run(scenario()) == [{"ProcId": 0}]


def test_a_wait_outlasts_a_restart_of_the_schedd(ask):
    tallies, seen = [Tally(running=1), Tally()], []

    async def script(name, fields, call):
        await call.send(encode(tallies.pop(0)))
        return await hang_up(call) if tallies else Done()

    async def scenario():
        async with listening(script):
            await ask("wait", 1, progress=seen.append)

    asyncio.run(scenario())
    assert seen == [JobCounts(running=1), JobCounts()]


def test_a_wait_times_out(ask):
    async def script(name, fields, call):
        await call.send(encode(Tally(idle=1)))
        await asyncio.Event().wait()

    async def scenario():
        async with listening(script):
            await ask("wait", 1, timeout_s=0.05)

    with pytest.raises(TimeoutError, match="had not left the queue"):
        asyncio.run(scenario())


def test_a_refusal_keeps_the_daemons_words(ask):
    async def script(name, fields, call):
        raise Refused(Cause.DENIED, "not for you")

    async def scenario():
        async with listening(script):
            await ask("hold", 1)

    with pytest.raises(RefusedError, match="not for you"):
        asyncio.run(scenario())
