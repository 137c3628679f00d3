"""Faults that need more than a kill or a cut: power cuts, slow links, clock jumps and repeated commands."""

import asyncio
import contextlib

import pytest

from pycondor.protocol.errors import PeerError
from pycondor.protocol.rpc.dispatch import Dispatcher

# A retry on a new connection can overtake the first try. On a private link, a repeat comes in order.
_REPEATED_LATE = {"RequestClaim", "ActivateClaim", "ReleaseClaim", "RenewClaims", "OfferSlot", "ExplainWaits"}
_REPEATED_LATE |= {"ExtendRun", "RecallRun"}
_REPEATED_AT_ONCE = {"AddAttempts", "RemoveAttempt", "PublishOutputs", "DiscardOutputs", "Advertise"}


def settle_disks(sim):
    sim.disk.settle(sim.root)


def pull_the_plug(sim, node=None):
    node = node or sim.random.choice(sim.nodes)
    node.crash()
    sim.fault(f"{node} loses what it had not synced")
    for folder in (node.home, *(user.folder for user in sim.users if user.node is node)):
        sim.disk.lose_unsynced(folder)
    node.boot()


def slow_down(sim):
    node, delay_s = sim.random.choice(sim.nodes), sim.random.choice((0, 0.1, 0.7, 4))
    sim.fault(f"what {node} sends or gets takes up to {delay_s} s more")
    sim.wires.delays_s[node.name] = delay_s


def jump_the_clock(sim):
    node, jump_s = sim.random.choice(sim.nodes), sim.random.choice((-7200, -40, 40, 7200))
    sim.fault(f"the clock of {node} jumps by {jump_s} s")
    node.clock_error_s += jump_s


def cut_one_way(sim):
    source, destination = sim.random.sample(sim.nodes, 2)
    sim.fault(f"nothing gets from {source} to {destination}")
    sim.wires.one_way_cuts.add((source.name, destination.name))


@contextlib.contextmanager
def repeating_commands(sim, share):
    dispatch, repeats = Dispatcher.__call__, set()

    async def repeat(dispatcher, name, fields, call, delay_s):
        await asyncio.sleep(delay_s)
        with contextlib.suppress(PeerError):
            await dispatch(dispatcher, name, fields, call)

    async def dispatch_with_repeats(dispatcher, name, fields, call):
        if name in _REPEATED_LATE and sim.random.random() < share:
            delay_s = sim.random.choice((0, 0.002, 0.1, 20))
            repeats.add(asyncio.create_task(repeat(dispatcher, name, fields, call, delay_s)))
        elif name in _REPEATED_AT_ONCE and sim.random.random() < share:
            await dispatch(dispatcher, name, fields, call)
        return await dispatch(dispatcher, name, fields, call)

    sim.fault("some commands come twice")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Dispatcher, "__call__", dispatch_with_repeats)
        yield
