"""A classroom behind NAT, whose PCs sleep and wake each other."""

import json
import sys
from pathlib import Path
from types import SimpleNamespace

from pycondor.client.glidein.factory import Factory
from pycondor.client.glidein.order import PilotSpec
from pycondor.client.web.exposition import Figures
from pycondor.client.web.machines import take_census
from tests.pool.harness import until
from tests.system.networks.lab import Errand, output

STAND_IN = Path(__file__).with_name("stand_in_for_sleep.py")


def check_that_others_know_of_the_sleeper(manager, name):
    pool = manager.pool
    assert name not in [each.node for each in pool.vacate(constraint="true")]
    assert [each.node for each in pool.drain(constraint="true") if each.is_away or each.error] == [name]
    assert not any(each.error for each in pool.cancel_drain(constraint="true"))
    assert f"asleep, such as {name}" in output(manager, "doctor", name)
    census = take_census(pool)
    assert census.asleep == {name} and name not in Figures(manager.home).of_nodes(census)


def test_a_waiting_job_has_a_neighbour_wake_the_machine_that_it_needs(lab):
    manager = lab.found(roles="manager,submit")
    plugin, record = lab.root / "sleep", lab.root / "record"
    plugin.write_text(f'#!/bin/sh\nSLEEP_RECORD={record} exec {sys.executable} {STAND_IN} "$@"\n')
    plugin.chmod(0o755)
    sleepy = {"HIBERNATE": '"RAM"', "HIBERNATE_CHECK_INTERVAL": 2, "HIBERNATION_PLUGIN": plugin}
    # The home PC has an address in the same range, and no neighbour.
    *pcs, home = lab.join(
        "execute", *lab.hosts_behind_nat("pc1", "pc2"), lab.host_behind_nat("home"), **sleepy
    )

    def offline():
        return output(manager, "status", "-offline", "-af", "Machine", "HardwareAddress").split()

    until(offline)
    name, mac = offline()
    sleeper, neighbour = sorted(pcs, key=lambda pc: pc.host.name != name)
    for node in (neighbour, home):
        until(lambda node=node: "no other node is awake on 192.168.77.0/24" in node.logs()["StartLog"])
    assert "sleeps until a job needs it" in output(manager, "why", name)
    check_that_others_know_of_the_sleeper(manager, name)
    output(neighbour, "off", "-daemon", "startd")  # Or it might take the sleeper's turn.

    errand, said = Errand(lab, manager, sleeper), []
    Factory(manager.pool, SimpleNamespace(jobs=dict), "pilot-", PilotSpec(), said.append).round()
    assert said == ["Pilots: 0 running and 0 waiting."]
    errand.check()
    first = json.loads(record.read_text().splitlines()[0])
    frame = bytes.fromhex(first["frame"])
    assert first["words"] == ["set", "S3"]
    assert (
        frame[:6] == b"\xff" * 6 and frame[30:34] == bytes([192, 168, 77, 255]) and frame[36:38] == b"\0\x09"
    )
    assert frame[42:] == b"\xff" * 6 + bytes.fromhex(mac.replace(":", "")) * 16

    until(lambda: offline() == [name, mac])
    assert output(manager, "wake", name) == f"{name}: being woken.\n"
    until(lambda: len(record.read_text().splitlines()) == 2)
    assert [line for node in lab.nodes for line in node.complaints()] == []
