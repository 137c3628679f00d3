"""Real Unix users in a pool with no settings: one name for each, on two submit nodes and a laptop."""

import os
import re

import pytest

from tests.pool.harness import PATIENCE_S, until
from tests.pool.site import Site
from tests.system.pool.unix_users import UnixUsers

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


class Department:
    def __init__(self, site):
        self.site, self.users = site, UnixUsers(site, "user1", "user2", "user3")
        self.cm = site.found("manager,submit,execute")
        self.desk = site.join("desk", "submit")
        self.laptop = site.join("laptop", token=site.token("user", user="user1"), SCHEDD_HOST="desk")

    def say(self, name, node, *words, status=0):
        """`name` is an account, or None for root."""
        done = self.users.pycondor(name, node, *words) if name else node.command("pycondor", *map(str, words))
        assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
        return done.stdout + done.stderr

    def submit(self, name, node, *flags, count=1, **commands):
        commands = {"shell": "id -u", "output": "out"} | commands
        lines = "".join(f"{command} = {value}\n" for command, value in commands.items())
        self.users.write(name, "job.sub", f"{lines}queue {count}\n")
        return int(re.search(r"cluster (\d+)", self.say(name, node, "submit", *flags, "job.sub"))[1])

    def spool_from_laptop(self, **commands):
        description = {"shell": "id -u", "initialdir": self.site.root, **commands}
        return self.laptop.pool.submit(description, spool=True).cluster


@pytest.fixture(scope="module")
def shared_department():
    with Site() as site:
        yield Department(site)


@pytest.fixture
def pool(shared_department):
    yield shared_department
    for node in (shared_department.cm, shared_department.desk):
        node.pool.remove(constraint="true")
        node.pool.wait(timeout_s=PATIENCE_S)
    assert not any(
        "Traceback" in log for node in shared_department.site.nodes for log in node.logs().values()
    )


def test_she_is_one_user_on_her_laptop_and_on_the_submit_node(pool):
    here, there = pool.submit("user1", pool.desk, hold=True), pool.spool_from_laptop(hold=True)
    assert pool.say("user1", pool.desk, "q", "-af", "User") == "user1@cm\n" * 2
    assert "owned by user1@cm" in pool.say("user2", pool.desk, "rm", there, status=1)
    pool.say("user1", pool.desk, "rm", there)
    assert len(pool.laptop.pool.remove(here).changed) == 1


def test_another_submit_node_gives_her_name_but_not_her_account(pool):
    home = pool.submit("user1", pool.cm, hold=True)
    assert "shares no accounts with cm" in pool.say(
        "user1", pool.desk, "submit", "-name", "cm", "job.sub", status=1
    )
    for words in (["qedit", home, "Args", '"other"'], ["tail", f"{home}.0"]):
        assert "shares no accounts" in pool.say("user1", pool.desk, *words, "-name", "cm", status=1)
    sent = pool.submit("user1", pool.desk, "-remote", "cm")
    assert pool.say("user1", pool.desk, "q", "-name", "cm", "-af", "ClusterId") == f"{home}\n{sent}\n"
    pool.say("user1", pool.desk, "rm", "-name", "cm", home)

    # The manager has an account user1, and runs neither this job under it nor one from the other queue.
    until(lambda: pool.cm.pool.jobs(sent, constraint="JobStatus == 4"))
    spare = int(pool.say("user1", pool.cm, "tail", f"{sent}.0"))
    pool.desk.pool.wait(pool.submit("user1", pool.desk), timeout_s=PATIENCE_S)
    assert int((pool.users.folder("user1") / "out").read_text()) == spare != pool.users.uids["user1"]
    assert [ad["Name"] for ad in pool.cm.pool.priorities()] == ["user1@cm"]
    assert [(row.user, row.runs) for row in pool.cm.pool.usage(by=["user"]).rows] == [("user1@cm", 2)]


def test_root_of_a_submit_node_is_no_administrator_though_a_rule_lists_its_name(pool):
    roots = pool.site.user(pool.cm).submit("true", hold="true").cluster
    pool.cm.configure("ALLOW_ADMINISTRATOR = root@cm, user2@cm/desk\n")
    pool.say(None, pool.cm, "reconfig")
    assert "root@cm" in pool.say(None, pool.desk, "reconfig", "cm", status=1)
    assert "not to be changed" in pool.say(None, pool.desk, "rm", "-name", "cm", roots, status=1)
    pool.say("user2", pool.desk, "rm", "-name", "cm", roots)
    pool.cm.configure("ALLOW_ADMINISTRATOR =\n")
    pool.say(None, pool.cm, "reconfig")
