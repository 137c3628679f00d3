import pytest

from pycondor.classad import ClassAd
from pycondor.classad.vocabulary import AdType
from pycondor.daemons.collector.ads import AdStore
from pycondor.daemons.core.pool.collector_client import differences
from pycondor.protocol.commands.collector import AdChange
from pycondor.protocol.errors import Refused
from pycondor.protocol.identity import Peer, Role, Service
from pycondor.protocol.net.addresses import Address

KEY = (AdType.MACHINE, "slot1@machine1")


def execute_node(name):
    return Peer(f"condor@{name}", frozenset({Role.EXECUTE}), name, f"token-of-{name}")


@pytest.fixture
def ad_store():
    return AdStore(on_change=lambda key: None)


def advertise(ad_store, node, **attributes):
    startd = ad_store.admit(execute_node(node), Service.STARTD, Address(node, 1))
    ad_store.apply(startd, AdChange(*KEY, ClassAd(attributes)), now=0)
    return startd


@pytest.mark.parametrize("attributes", [ClassAd({"Cpus": 64}), None])
def test_a_node_can_neither_replace_nor_delete_anothers_ad(ad_store, attributes):
    advertise(ad_store, "machine1", Cpus=1)
    other = ad_store.admit(execute_node("machine2"), Service.STARTD, Address("", 0))
    with pytest.raises(Refused, match="not its name"):
        ad_store.apply(other, AdChange(*KEY, attributes), now=0)
    assert ad_store.ads[KEY]["Cpus"] == 1


@pytest.mark.parametrize("service", [Service.SCHEDD, Service.NEGOTIATOR, Service.COLLECTOR, Service.STARTER])
def test_a_node_cannot_advertise_beyond_its_role(ad_store, service):
    with pytest.raises(Refused, match="lacks that role"):
        ad_store.admit(execute_node("machine1"), service, Address("", 0))


def test_a_daemon_advertises_only_its_own_type(ad_store):
    with pytest.raises(Refused, match="as a startd"):
        ad_store.apply(advertise(ad_store, "machine1"), AdChange(AdType.SCHEDULER, "x", ClassAd()), now=0)


def test_an_ad_bears_the_identity_of_its_sender_whatever_it_says(ad_store):
    advertise(ad_store, "machine1", NodeId="other", AuthenticatedIdentity="other", Name="other")
    stamped = [ad_store.ads[KEY][name] for name in ("NodeId", "AuthenticatedIdentity", "Name")]
    assert stamped == ["token-of-machine1", "condor@machine1", "slot1@machine1"]


def test_the_late_end_of_an_earlier_connection_leaves_a_restarted_daemons_ads(ad_store):
    earlier, later = advertise(ad_store, "machine1", Old=True), advertise(ad_store, "machine1")
    ad_store.withdraw(earlier)
    assert "Old" not in ad_store.ads[KEY]
    ad_store.withdraw(later)
    assert ad_store.ads == {}


def test_differences_carry_only_what_changed_and_rebuild_the_ad(ad_store):
    old, new = ClassAd({"Cpus": 4, "Memory": 1, "JobId": "1.0"}), ClassAd({"Cpus": 3, "Memory": 1})
    startd = advertise(ad_store, "machine1", **old)
    (change,) = differences({KEY: old}, {KEY: new})
    assert (dict(change.attributes), change.removed) == ({"Cpus": 3}, ["JobId"])
    ad_store.apply(startd, change, now=1)
    assert [ad_store.ads[KEY].get(name) for name in old] == [3, 1, None]


def test_an_ad_cannot_grow_past_the_limit_by_small_steps_but_may_change_for_ever(ad_store):
    startd = advertise(ad_store, "machine1")
    for number in range(100):
        ad_store.apply(startd, AdChange(*KEY, ClassAd({"Note": str(number) * 20_000})), now=0)
    with pytest.raises(Refused, match="the limit is"):
        for number in range(100):
            ad_store.apply(startd, AdChange(*KEY, ClassAd({f"Note{number}": "x" * 20_000})), now=0)
    assert "Note5" not in ad_store.ads[KEY]
