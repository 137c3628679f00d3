"""Real Unix users on two submit nodes and a laptop: their names, disabling them, and deleting accounts."""

import contextlib
import os
import re
import shutil
import time

import pytest

from tests.pool.harness import PATIENCE_S, until
from tests.pool.site import Site
from tests.system.pool.unix_users import UnixUsers

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


class Department:
    def __init__(self, site):
        self.site, self.users = site, UnixUsers(site, "user1", "user2", "user3")
        self.users.let_run_python()
        self.users.use_directory("user2")
        self.cm = site.found("manager,submit,execute", MAX_SPOOL_PER_OWNER="1 MB")
        self.desk = site.join("desk", "submit,execute", MISSING_ACCOUNT_PATIENCE=1, START="OnDesk =?= true")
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

    def reasons(self, node, cluster):
        return [ad.get("HoldReason") for ad in node.pool.jobs(cluster)]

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
    for words in (["qedit", home, "Arguments", '"other"'], ["tail", f"{home}.0"]):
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


def test_she_has_one_spool_quota_from_wherever_she_submits(pool):
    pool.users.write("user1", "data", os.urandom(300_000).hex())
    pool.submit("user1", pool.cm, "-spool", hold=True, transfer_input_files="data")
    assert "do not fit" in pool.say("user1", pool.desk, "submit", "-remote", "cm", "job.sub", status=1)


def test_root_of_a_submit_node_is_no_administrator_though_a_rule_lists_its_name(pool):
    roots = pool.site.user(pool.cm).submit("true", hold="true").cluster
    pool.cm.configure("ALLOW_ADMINISTRATOR = root@cm, user2@cm/desk\n")
    pool.say(None, pool.cm, "reconfig")
    assert "root@cm" in pool.say(None, pool.desk, "reconfig", "cm", status=1)
    assert "not to be changed" in pool.say(None, pool.desk, "rm", "-name", "cm", roots, status=1)
    pool.say("user2", pool.desk, "rm", "-name", "cm", roots)
    pool.cm.configure("ALLOW_ADMINISTRATOR =\n")
    pool.say(None, pool.cm, "reconfig")


def test_one_command_disables_her_everywhere_and_another_undoes_it(pool):
    folder = pool.users.folder("user1")
    waiting = pool.submit("user1", pool.cm, count=2, requirements="false")
    own, others = (
        pool.submit("user1", pool.cm, hold=True),
        pool.submit("user2", pool.cm, requirements="false"),
    )
    pool.users.write("user1", "a.sub", "shell = true\nrequirements = Go =?= true\nqueue\n")
    pool.users.write("user1", "b.sub", "shell = echo done\noutput = b.out\nqueue\n")
    pool.users.write("user1", "two.dag", "JOB a a.sub\nJOB b b.sub\nPARENT a CHILD b\n")
    pool.say("user1", pool.desk, "submit-dag", "two.dag")
    until(lambda: len(pool.desk.pool.jobs()) == 2)
    unused = pool.site.token("user", user="user1")

    assert "Did you mean user1?" in pool.say(None, pool.cm, "user", "disable", "usre1", status=1)
    assert "cannot be disabled" in pool.say(None, pool.cm, "user", "disable", "root", "-force", status=1)
    assert "ADMINISTRATOR" in pool.say("user2", pool.cm, "user", "disable", "user1", status=1)
    said = pool.say(None, pool.cm, "user", "disable", "user1", "-reason", "has left")
    assert said == "Disabled user1 (user1@cm). 4 job(s) are held.\n"
    reason = "user1@cm was disabled by root@cm: has left"
    assert pool.reasons(pool.cm, [waiting, others]) == [reason, reason, None]
    assert re.search(r"user1 .* root@cm +has left", pool.say(None, pool.cm, "user", "list"))
    for node, words in (
        (pool.cm, ["release", waiting]),
        (pool.desk, ["submit", "job.sub"]),
        (pool.desk, ["submit", "-remote", "cm", "job.sub"]),
    ):
        assert reason in pool.say("user1", node, *words, status=1)
    assert reason in pool.say(None, pool.cm, "release", waiting, status=1)
    assert reason in pool.say(None, pool.laptop, "q", status=1)
    assert reason in pool.site.node("laptop2").refusal("--join", unused.text)

    assert pool.cm.pool.enable_user("user1").jobs == 4
    assert "is not disabled" in pool.say(None, pool.cm, "user", "enable", "user1", status=1)
    assert pool.reasons(pool.cm, [waiting, own]) == [None, None, "submitted on hold at user's request"]
    pool.laptop.pool.edit(None, {"Go": True}, constraint='DAGNodeName == "a"')
    pool.desk.pool.wait(timeout_s=PATIENCE_S)
    assert (folder / "b.out").read_text() == "done\n"


@contextlib.contextmanager
def down(directory):
    away = directory.rename(directory.with_suffix(".away"))
    try:
        yield
    finally:
        away.rename(directory)


def test_a_directory_service_that_is_down_for_longer_than_a_local_account_may_be_loses_nothing(pool):
    uid, folder = pool.users.uids["user2"], pool.users.folder("user2")
    on_desk = {"+OnDesk": "true", "requirements": 'Machine == "desk"'}
    job = pool.submit("user2", pool.desk, "-spool", hold=True, **on_desk)
    with down(pool.site.root / "directory"):
        until(lambda: list(pool.desk.home.glob("spool/jobs.without-account/user2.*")))
        pool.desk.pool.release(job)
        past_patience = time.monotonic() + 2
        while time.monotonic() < past_patience:
            assert "cannot be found" in pool.desk.pool.why(f"{job}.0").reason
            time.sleep(0.2)
    pool.desk.pool.wait(job, timeout_s=PATIENCE_S)
    pool.say("user2", pool.desk, "transfer-data", job)
    assert int((folder / "out").read_text()) == uid


def test_a_worker_that_has_lost_its_directory_service_declines_jobs_until_its_patience_ends(pool):
    uid, out = pool.users.uids["user2"], pool.users.folder("user2") / "out"
    worker = pool.site.node("worker", UID_DOMAIN="cm", MISSING_ACCOUNT_PATIENCE=1, START="OnWorker =?= true")
    worker.environment["DIRECTORY"] = shutil.copy(pool.site.root / "directory", pool.site.root / "replica")
    worker.start("--join", pool.site.token().text)

    def submit():
        until(lambda: "Claimed" not in str(pool.cm.pool.ads(attributes=["State"])))
        return pool.submit("user2", pool.cm, requirements='Machine == "worker"', **{"+OnWorker": "true"})

    pool.cm.pool.wait(submit(), timeout_s=PATIENCE_S)
    assert int(out.read_text()) == uid
    with down(pool.site.root / "replica"):
        job = submit()
        until(lambda: "the account user2 cannot be found just now" in pool.cm.logs()["SchedLog"])
        assert [(ad["JobStatus"], ad["NumJobStarts"]) for ad in pool.cm.pool.jobs(job)] == [(1, 0)]
        worker.configure((worker.home / "condor_config").read_text() + "DIRECTORY_OUTAGE_PATIENCE = 1\n")
        pool.say(None, worker, "reconfig")
        pool.cm.pool.wait(job, timeout_s=PATIENCE_S)
    assert int(out.read_text()) not in (0, uid)
    worker.stop()


def test_a_deleted_accounts_jobs_are_held_and_a_namesake_does_not_inherit_them(pool):
    uid, folder = pool.users.uids["user3"], pool.users.folder("user3")
    on_desk = {"+OnDesk": "true", "requirements": 'Machine == "desk"', "log": "log"}
    pool.desk.pool.wait(pool.submit("user3", pool.desk, **on_desk), timeout_s=PATIENCE_S)
    job = pool.submit(
        "user3", pool.desk, requirements="false", environment="KEY=secret", periodic_release=True
    )
    pool.users.set_uid("user3", None)
    assert "user3 was deleted" in until(lambda: pool.reasons(pool.desk, job)[0])
    assert "no account user3" in pool.say(None, pool.desk, "release", job, status=1)

    pool.users.set_uid("user3", uid)
    assert "An administrator can" in pool.say("user3", pool.desk, "release", job, status=1)
    pool.users.set_uid("user3", uid + 500)
    assert "secret" not in pool.say("user3", pool.desk, "q", "-allusers", "-long")
    for words in (["release", job], ["submit", "job.sub"]):
        assert "an earlier account" in pool.say("user3", pool.desk, *words, status=1)

    pool.say(None, pool.desk, "rm", "user3")
    pool.desk.pool.wait(pool.submit("user3", pool.desk, **on_desk), timeout_s=PATIENCE_S)
    assert int((folder / "out").read_text()) == uid + 500
    assert "secret" in pool.say(None, pool.desk, "history", job, "-long")
    assert "secret" not in pool.say("user3", pool.desk, "history", job, "-long")


def test_commands_keep_to_a_personal_pool_that_is_stopped_though_the_machine_has_a_queue(pool):
    job = pool.submit("user1", pool.cm, hold=True)
    own = pool.users.give("user1", pool.site.node("own"))
    mounting = 'mount -t tmpfs tmpfs /var/lib; mkdir /var/lib/pycondor; mount --bind "$0" /var/lib/pycondor'
    unsetting = 'exec env -u PYCONDOR_HOME XDG_STATE_HOME="$HOME" "$@"'
    place = len(pool.site.prefix)
    own.prefix[place:place] = ["sh", "-ec", f"{mounting}; {unsetting}", pool.cm.home]
    assert pool.say(None, own, "q", "-af", "ClusterId") == f"{job}\n"
    own.start().stop()
    said = pool.say(None, own, "rm", job, status=1)
    assert "your personal pool" in said
    assert len(pool.cm.pool.jobs(job)) == 1
    os.unlink(re.search(r"delete (\S+)\.", said)[1])
    pool.say(None, own, "rm", job)
