"""Small disks that really fill up, in a mount namespace of the tests' own."""

import contextlib
import os
import subprocess
from pathlib import Path

import pytest

from pycondor.client import RefusedError
from tests.pool.harness import SANDBOXED, until

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")


class Disks:
    def __init__(self, holder):
        self.prefix = ["nsenter", f"--mount=/proc/{holder.pid}/ns/mnt"]
        self._root = Path(f"/proc/{holder.pid}/root")

    def mount(self, folder, size="8m"):
        folder.mkdir(exist_ok=True)
        mount = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", folder]
        subprocess.run([*self.prefix, *mount], check=True)

    def seen(self, path):
        return self._root / path.relative_to("/")

    def fill(self, folder, leave=0):
        with open(self.seen(folder / "filler"), "wb", buffering=0) as filler:
            with contextlib.suppress(OSError):
                while filler.write(bytes(65536)):
                    pass
            filler.truncate(filler.tell() - leave)

    def free(self, folder):
        self.seen(folder / "filler").unlink(missing_ok=True)


@pytest.fixture
def disks():
    command = ["unshare", "--mount", "sh", "-c", "echo; exec cat"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        assert holder.stdout.readline()
        yield Disks(holder)


def warnings(node):
    listed = node.command("pycondor", "q")
    assert listed.returncode == 0
    return listed.stderr


def test_jobs_outlast_a_full_spool_and_full_logs(disks, new_node, user_of):
    node = new_node(MAX_DEFAULT_LOG=1024, MAX_NUM_DEFAULT_LOG=20, NUM_CPUS=1)
    node.prefix, spool, logs = disks.prefix, node.home / "spool", node.home / "log"
    disks.mount(spool)
    disks.mount(logs)
    user = user_of(node.start())
    jobs = user.submit("pause gate; echo done", count=2, output="out$(Process)", log="log", **SANDBOXED)
    user.started(jobs)
    schedd = node.daemons()["schedd"]
    disks.fill(logs)

    def edit_is_first_to_find_it_full():
        """A late record of the job's start may come before it."""
        disks.free(spool)
        until(lambda: "cannot be written" not in warnings(node))
        disks.fill(spool)
        with pytest.raises(RefusedError, match=r"nothing was (queued|changed).*Free some space"):
            user.submit("true")
        with pytest.raises(RefusedError, match=r"not saved yet|nothing was changed") as refused:
            user.pool.edit(jobs, {"Padding": "x" * 500_000})
        return "not saved yet" in str(refused.value)

    until(edit_is_first_to_find_it_full)
    user.resume()
    assert "cannot be written (database or disk is full)" in warnings(node)
    with pytest.raises(RefusedError, match="nothing was changed"):
        user.pool.remove(jobs)
    assert user.pool.history() == []

    disks.free(logs)
    disks.free(spool)
    user.finished(jobs)
    assert [(ad["NumJobStarts"], len(ad["Padding"])) for ad in user.pool.history()] == [(1, 500_000)] * 2
    assert user.read("out0") == user.read("out1") == "done\n"
    assert user.events().count(5) == 2
    assert node.daemons()["schedd"] == schedd and not warnings(node)


def test_a_run_in_a_full_home_repeats_no_number_and_the_history_can_be_read(disks, new_node, user_of):
    node = new_node()
    node.prefix = disks.prefix
    disks.mount(node.home)
    job = user_of(node).write("job.sub", "executable = /bin/true\nqueue\n")
    assert "to cluster 1." in node.command("pycondor", "run", job).stdout
    disks.fill(node.home)
    assert node.command("pycondor", "history", "-af", "ClusterId").stdout == "1\n"
    second = node.command("pycondor", "run", job)
    assert "to cluster 2." in second.stdout and "history could not be kept" in second.stderr


def test_a_node_restarts_on_a_full_disk_or_says_why_not(disks, new_node):
    node = new_node()
    node.prefix, run = disks.prefix, node.home / "run"
    disks.mount(run, "64k")
    node.start().stop()
    disks.fill(run)
    node.start().stop()
    disks.seen(run / "collector.address").write_text("")
    disks.fill(run)
    assert "No space left on device. Free some space" in node.refusal()


def test_outputs_and_events_wait_for_room_in_the_users_folder(disks, new_node, user_of):
    node = new_node()
    user, node.prefix = user_of(node), disks.prefix
    disks.mount(user.folder)
    disks.fill(user.folder)
    node.start()
    job = user.submit("seq 5000", log="log", **SANDBOXED)
    assert "the event log" in until(lambda: "outputs is full" in (said := warnings(node)) and said)
    disks.free(user.folder)
    assert user.finished(job)["NumJobStarts"] == 1
    user.folder = disks.seen(user.folder)
    assert len(user.read("out").split()) == 5000
    assert until(lambda: user.events()[2:] and user.events()) == [0, 1, 5]


def test_a_full_worker_sends_jobs_away_and_holds_only_one_that_filled_it(disks, new_node, user_of):
    node = new_node(STARTD_ENFORCE_DISK_LIMITS="false", UPDATE_INTERVAL=1000)
    node.prefix, execute = disks.prefix, node.home / "execute"
    disks.mount(execute)
    user = user_of(node.start())
    user.write("input", "x" * 2**20)
    running = user.submit("pause gate; seq 200000; true", **SANDBOXED)
    user.paused()
    disks.fill(execute, leave=100_000)
    arriving = user.submit("wc -c < input", transfer_input_files="input", output="size", **SANDBOXED)
    user.resume()
    for job in (running, arriving):
        until(lambda job=job: user.pool.jobs(job, constraint='regexp("is full", LastClaimFailureReason)'))
    disks.free(execute)
    assert user.finished(running)["NumHolds"] == user.finished(arriving)["NumHolds"] == 0
    assert (len(user.read("out").split()), int(user.read("size"))) == (200000, 2**20)

    greedy = user.submit("yes > big; true", **SANDBOXED)
    assert "filled the disk" in user.held(greedy)["HoldReason"]


def test_the_cache_gives_way_without_hiding_that_a_job_met_a_full_disk(disks, new_node, user_of):
    node = new_node(STARTD_ENFORCE_DISK_LIMITS="false")
    node.prefix, execute = disks.prefix, node.home / "execute"
    disks.mount(execute, "16m")
    user = user_of(node.start())
    user.write("input", "x" * 2**21)
    body = "pause first; seq 200000; pause second"
    job = user.submit(body, transfer_input_files="input", **SANDBOXED)
    user.paused("first")
    assert list(disks.seen(execute).glob("cache_*"))
    (startd := node.daemons()["startd"]).suspend()
    disks.fill(execute)
    user.resume("first")
    user.paused("second")
    startd.resume()
    until(lambda: not list(disks.seen(execute).glob("cache_*")))
    disks.free(execute)
    user.resume("second")
    assert user.finished(job)["NumHolds"] == 0
    assert len(user.read("out").split()) == 200000
