"""Finding the manager and each other: IPv6, names, several addresses, chosen ports."""

import time

from pycondor.protocol.auth.join_token import JoinToken
from pycondor.protocol.rpc.endpoint import CONNECT_TIMEOUT_S
from tests.system.networks.lab import DROPPED, MANAGER_PORTS, PRIVATE_IP, Errand, last_route, ways


def joined_in_a_moment(lab, role, host, **options):
    began = time.monotonic()
    [node] = lab.join(role, host, **options)
    assert time.monotonic() - began < CONNECT_TIMEOUT_S
    return node


def test_every_way_works_with_ipv6_alone(lab):
    lab.found(lab.host("cm", families=[6]))
    [submitter] = lab.join("submit", lab.host("desk", families=[6]))
    hosts = {way: lab.host(way, families=[6]) for way in ("direct", "reversed", "relayed")}
    hosts["reversed"].filter("closed", "input", "iifname eth0 ct state new meta l4proto tcp drop")
    lab.wall_off(hosts["relayed"])
    for way, worker in zip(hosts, lab.join("execute", *hosts.values()), strict=True):
        Errand(lab, submitter, worker).check()
        assert ways(submitter) == (way, way)
    assert lab.complaints() == []


def test_a_managers_name_works_when_one_of_its_families_drops_packets(lab):
    manager = lab.found(lab.host("cm", families=[4, 6]), CONDOR_HOST="cm.pool.test").host
    nodes = []
    for role, broken in (("submit", 4), ("execute", 6)):
        host, token = lab.host(role, families=[4, 6]), lab.token(role)
        assert JoinToken.parse(token).managers == [("cm.pool.test", 9718)]
        host.learn("cm.pool.test", manager.ipv4, manager.ipv6)
        lab.router.filter(role, "forward", f"iifname {host.link} meta nfproto ipv{broken} {DROPPED}")
        nodes.append(joined_in_a_moment(lab, role, host, token=token))
    Errand(lab, *nodes).check()
    assert ways(nodes[0]) == ("relayed", "relayed")  # They have no family in common.
    assert lab.router.counted("submit") and lab.router.counted("execute")
    assert lab.complaints() == []


def test_a_manager_is_found_at_the_one_of_its_addresses_that_answers(lab):
    host = lab.host("cm")
    others = [lab.connect(host, f"eth{number}")[0] for number in (1, 2)]
    host.ip(f"route replace default via {others[1].removesuffix('2')}1")
    lab.router.filter(
        "closed",
        "forward",
        f"ip daddr {host.ipv4} {DROPPED}",
        f"ip daddr {others[0]} counter reject",
    )
    manager = lab.found(host, "manager,submit")
    assert [each.host for each in JoinToken.parse(lab.token("execute")).managers] == [
        host.ipv4,
        *others,
        "cm",
    ]
    worker = joined_in_a_moment(lab, "execute", lab.host_behind_nat("worker"))
    Errand(lab, manager, worker).check()
    assert ways(manager) == ("reversed", "reversed")
    assert lab.complaints() == []


def test_the_port_range_and_interface_confine_every_listener(lab):
    """Each host has a second interface, which is closed."""
    low, high = 20000, 20007
    confined = {"NETWORK_INTERFACE": "eth0", "LOWPORT": low, "HIGHPORT": high}
    hosts = [lab.host(name) for name in ("cm", "desk", "worker")]
    for host in hosts:
        lab.connect(host, "eth1")
        ports = [f"{low}-{high}", *[MANAGER_PORTS] * (host.name == "cm")]
        opened = (f"ip daddr {host.ipv4} tcp dport {each} accept" for each in ports)
        host.filter("closed", "input", "iifname lo accept", "ct state established accept", *opened, DROPPED)
    manager = lab.found(hosts[0], **confined)
    [submitter] = lab.join("submit", hosts[1], **confined)
    [worker] = lab.join("execute", hosts[2], **confined)
    Errand(lab, submitter, worker).check()
    assert (*ways(submitter), last_route(manager, "schedd").way) == ("direct",) * 3
    [hidden] = lab.join("execute", lab.host_behind_nat("hidden"))
    Errand(lab, submitter, hidden).check()
    assert ways(submitter) == ("reversed", "reversed")
    for host in hosts:
        ips, ports = map(set, zip(*host.listeners(), strict=True))
        assert ips == {host.ipv4}
        assert ports - set(range(low, high + 1)) == ({9718, 9719} if host.name == "cm" else set())
        assert not host.counted("closed")
    assert lab.complaints() == []


def test_a_private_address_that_leads_to_the_wrong_daemon_is_passed_over(lab):
    """Both nodes have one address, and the same few ports, so each that dials the other finds itself."""
    lab.found()
    few = {"LOWPORT": 20000, "HIGHPORT": 20005}
    nodes = lab.join("submit,execute", lab.host_behind_nat("home1"), lab.host_behind_nat("home2"), **few)
    for submitter, worker in (nodes, nodes[::-1]):
        Errand(lab, submitter, worker).check()
        assert ways(submitter) == ("relayed", "relayed")
    # The daemon that is called by mistake cannot tell that from an intruder.
    assert lab.complaints()
    assert all(f"Dropped the connection from {PRIVATE_IP}: " in each for each in lab.complaints())
