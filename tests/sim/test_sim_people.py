"""How people are named, in a new pool and in one that 0.1.0 founded, and which queue a command means."""

import dataclasses

import pytest

from pycondor.daemons.core import keys
from pycondor.protocol.commands.master import Reach
from pycondor.protocol.commands.membership import RevokeToken
from pycondor.protocol.errors import Refused
from pycondor.protocol.identity import Role, Service
from pycondor.protocol.tokens import Kind, sign
from tests.sim.processes import World


def test_a_new_pool_keeps_its_users_names_when_the_manager_is_renamed(sim):
    assert sim.add_user().submit().ad()["User"] == "user1@manager"
    sim.fault("the manager is renamed")
    sim.manager.stop()
    sim.manager.reconfigure(FULL_HOSTNAME="renamed")
    sim.manager.start()
    assert keys.read_membership(sim.manager.home).claims.host == "renamed"
    assert sim.add_user().submit().ad()["User"] == "user2@manager"
    assert sim.new_token(Role.USER, user="user1").entry.user == "user1@manager"
    with pytest.raises(Refused, match="on submit1, user1 is user1@manager"):
        sim.new_token(Role.USER, user="user1@submit1")


def test_a_pool_that_has_no_domain_on_record_goes_on_naming_users_by_node(sim):
    sim.add_machine()
    sim.manager.stop()
    home, installer = sim.manager.home, World(sim.manager, None, "installer")
    claims = dataclasses.replace(keys.read_membership(home).claims, pool_domain="")
    token = sign(Kind.TOKEN, keys.read_pool_keys(home)[claims.key_id], claims)
    keys.write_membership(installer, home, keys.Membership(token))
    installer.kill()
    sim.manager.start()
    assert sim.add_user().submit().ad()["User"] == "user1@submit1"


def test_a_submit_node_that_is_off_still_makes_the_queue_a_choice(sim):
    sim.add_user()
    sim.add_user().node.stop()
    for _ in range(2):
        with pytest.raises(Refused, match=r"Choose with -name from: submit1, submit2 \(not running\)"):
            sim.manager.ask(Service.MASTER, Reach(Service.SCHEDD))
        sim.manager.kill(Service.COLLECTOR)
        sim.run_for(15)
    sim.administer(RevokeToken("submit2"))
    assert sim.manager.ask(Service.MASTER, Reach(Service.SCHEDD)).name == "submit1"
