"""Commands for another node's queue, and from a user's own machine."""

import asyncio
import json
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from pycondor.client import AdType, AsyncPool, Pool, RefusedError, htcondor2
from tests.pool.harness import PATIENCE_S, is_alive, until
from tests.pool.site import Site
from tests.web.served import Web


@pytest.fixture(scope="module")
def two_queues(plain_environment):
    """A held job of the local user's in each of two queues, and an execute node."""
    with Site() as site:
        manager = site.found()
        desk = site.join("desk", token=site.token("submit", uid_domain="annex"))
        nodes = manager, desk, site.join("worker")
        for node, name in zip(nodes, ("first", "second"), strict=False):
            site.user(node).submit("true", hold="true", batch_name=name)
        yield site, *nodes


@pytest.fixture
def laptop(site):
    site.found()
    node = site.join("laptop", token=site.token("user", user="user1"))
    node.stop()
    yield node
    if node.pool.is_running():
        stop(master_of(node))


def master_of(node):
    return psutil.Process(int((node.home / "run" / "master.lock").read_text()))


def stop(process):
    process.terminate()
    until(lambda: not is_alive(process))


def said(node, *words, status=0):
    done = node.command("pycondor", *words)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stderr
    return done.stdout + done.stderr


def test_name_chooses_the_queue(two_queues):
    _, manager, desk, _ = two_queues
    assert said(manager, "q", "-name", "desk", "-allusers", "-af", "JobBatchName") == "second\n"
    assert said(manager, "q", "-name", "cm", "-af", "JobBatchName") == "first\n"
    assert "-- Schedd: cm" in said(desk, "q", "-name", "cm")
    assert "The pool has: cm, desk" in said(desk, "history", "-name", "nowhere", status=1)
    found = asyncio.run(AsyncPool(desk.home, schedd="cm").jobs())
    assert [ad["JobBatchName"] for ad in found] == ["first"]


def test_pool_may_name_the_manager_on_any_node(two_queues):
    _, manager, desk, worker = two_queues
    [collector] = manager.pool.ads(AdType.COLLECTOR)
    address = f"127.0.0.1:{collector['MyAddress'].strip('<>').rpartition(':')[2]}"
    assert said(desk, "q", "-pool", "cm", "-af", "JobBatchName") == "second\n"
    assert (
        said(worker, "status", "-pool", address, "-submitters", "-af", "Machine", "HeldJobs")
        == "cm 1\ndesk 1\n"
    )
    assert "whose manager is cm:" in said(worker, "status", "-pool", "127.0.0.1:1", status=1)


def test_a_namesake_from_another_domain_neither_sees_nor_changes_the_job_as_its_own(two_queues):
    _, manager, desk, _ = two_queues
    [job] = manager.pool.jobs()
    assert said(desk, "q", "-name", "cm", "-af", "Owner") == ""
    assert said(desk, "rm", "-name", "cm", "-all") == "You have no jobs in the queue\n"
    for words in (["rm", "1.0"], ["release", "1"], ["qedit", "1", "A", "1"], ["prio", "+1", "1"]):
        assert "owned by" in said(desk, *words, "-name", "cm", status=1)
    assert "may not read" in said(desk, "tail", "-name", "cm", "1.0", status=1)
    remote = Pool(desk.home, schedd="cm")
    assert len(remote.jobs(job["Owner"])) == len(remote.jobs(job["User"])) == 1
    assert remote.jobs(f"{job['Owner']}@annex") == []


def test_the_administrator_changes_jobs_in_any_queue(two_queues):
    _, manager, desk, _ = two_queues
    said(manager, "prio", "-name", "desk", "-p", "7", "1")
    assert desk.pool.jobs()[0]["JobPrio"] == 7


def test_a_node_without_a_schedd_uses_the_one_that_is_configured(two_queues):
    *_, worker = two_queues
    assert "Choose with -name from: cm, desk" in said(worker, "q", status=1)
    for knob in ("SCHEDD_HOST", "SCHEDD_NAME"):
        worker.environment = {f"_CONDOR_{knob}": "desk"}
        assert said(worker, "q", "-allusers", "-af", "JobBatchName") == "second\n"
    worker.environment = {}


def test_global_lists_every_queue_and_names_the_one_that_is_silent(two_queues):
    _, manager, desk, worker = two_queues
    listed = json.loads(said(worker, "q", "-global", "-allusers", "-json"))
    assert [ad["JobBatchName"] for ad in listed] == ["first", "second"]
    assert said(worker, "q", "-global").count("-- Schedd:") == 2
    schedd, desk.environment = manager.daemons()["schedd"], {"_CONDOR_Q_QUERY_TIMEOUT": "2"}
    schedd.send_signal(signal.SIGSTOP)
    try:
        done = desk.command("pycondor", "q", "-global", "-allusers", "-af", "JobBatchName")
    finally:
        schedd.send_signal(signal.SIGCONT)
    assert (done.returncode, done.stdout) == (1, "second\n")
    assert "Failed to fetch the jobs of cm" in done.stderr


def test_global_misses_a_schedd_that_has_stopped_and_wait_outlasts_it(two_queues):
    _, manager, desk, worker = two_queues
    heard = threading.Event()

    def progress(counts):
        if counts.idle:
            raise LookupError
        heard.set()

    with ThreadPoolExecutor() as threads:
        remote = Pool(worker.home, schedd="desk")
        waiting = threads.submit(remote.wait, 1, progress=progress, through_holds=True, timeout_s=PATIENCE_S)
        assert heard.wait(PATIENCE_S)
        said(desk, "off", "-daemon", "schedd")
        until(lambda: len(manager.pool.ads(AdType.SCHEDULER)) == 1)
        listed = said(manager, "q", "-global", "-af", "JobBatchName", status=1)
        said(desk, "on", "-daemon", "schedd")
        desk.pool.edit(1, {"Requirements": False})
        desk.pool.release(1)
        assert isinstance(waiting.exception(), LookupError)
    assert listed.startswith("first\n-- Failed to fetch the jobs of desk")


def test_listings_name_a_submit_node_that_is_off_and_no_other_queue_stands_in_for_it(two_queues):
    _, manager, desk, worker = two_queues

    def answer(web, **query):
        return until(lambda: "pending" not in (page := web.page("job", id="1", **query)) and page)

    desk.stop()
    try:
        until(lambda: len(manager.pool.ads(AdType.MASTER)) == 2)
        listed = said(worker, "q", "-global", "-allusers", "-af", "JobBatchName", status=1)
        assert listed.startswith("first\n-- Failed to fetch the jobs of desk") and "revoke desk" in listed
        assert list(worker.pool.usage().missing) == ["desk"]
        with Web(worker) as web:
            assert "first" in str(answer(web, schedd="cm")["job"])
            assert "Choose with -name from: cm, desk (not running)" in answer(web)["error"]
            assert "no schedd called 'desk' is running" in answer(web, schedd="desk")["error"]
            assert "The jobs of desk are not shown" in str(web.page("overview")["problems"])
    finally:
        desk.start()
    with Web(desk) as web:
        assert "second" in str(answer(web)["job"])
        assert "first" in str(answer(web, schedd="cm")["job"])


def test_the_binding_follows_a_location(two_queues, monkeypatch):
    monkeypatch.setenv("PYCONDOR_HOME", str(two_queues[1].home))
    location = htcondor2.Collector().locate(htcondor2.DaemonType.Schedd, "desk")
    assert [ad["JobBatchName"] for ad in htcondor2.Schedd(location).query()] == ["second"]


def test_a_command_on_a_laptop_starts_a_master_that_leaves_when_idle(site, laptop):
    laptop.environment = {"_CONDOR_MASTER_IDLE_EXIT": "2"}
    assert "Total for user1@cm: 0 jobs" in said(laptop, "q")
    master = master_of(laptop)
    until(lambda: not is_alive(master))
    assert "No command has used" in laptop.logs()["MasterLog"]
    assert site.complaints() == []


def test_a_revoked_token_says_so_and_a_new_one_replaces_the_master_of_a_command(site, laptop):
    assert laptop.pool.jobs() == []
    master = master_of(laptop)
    laptop.start("--join", site.token("user", user="user2").text)
    assert not is_alive(master) and "user2@cm" in said(laptop, "q")
    site.manager.pool.revoke_token("laptop")
    until(lambda: "revoked" in laptop.logs()["MasterLog"])
    with pytest.raises(RefusedError, match=r"revoked.*--join"):
        laptop.pool.jobs()
    laptop.stop()
    with pytest.raises(RefusedError, match=r"revoked.*--join"):
        laptop.pool.jobs()
