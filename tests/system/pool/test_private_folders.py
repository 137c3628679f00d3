"""A sandboxed job's own /tmp, under a master that is root."""

import contextlib
import os
import secrets
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from tests.pool.harness import SANDBOXED, until
from tests.pool.site import Site

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")

FOLDERS = ("/tmp", "/var/tmp", "/dev/shm")


@pytest.fixture(scope="module")
def node(plain_environment):
    """Its jobs run under a spare account, one at a time."""
    with Site() as site:
        site.found("manager,submit,execute", NUM_CPUS=1)
        yield site


@pytest.fixture
def user(node):
    return node.user(node.manager)


def test_what_a_job_leaves_in_temporary_folders_is_seen_by_nobody_and_goes_with_it(user):
    paths = " ".join(f"{folder}/{secrets.token_hex(8)}" for folder in FOLDERS)
    body = "cp /bin/true /tmp/tool; "
    body += f"ls {paths} 2>/dev/null; touch {paths} && grep CapPrm /proc/self/status && pause gate"
    job = user.submit(body, count=2, output="out.$(Process)", **SANDBOXED)
    user.paused()
    assert not any(map(os.path.exists, paths.split()))
    seen = user.node.command("pycondor", "exec", f"{job.cluster}.0", "ls", paths.split()[0])
    assert seen.stdout.split() == paths.split()[:1]
    assert user.node.command("pycondor", "exec", f"{job.cluster}.0", "/tmp/tool").returncode == 0
    user.resume()
    user.finished(job)
    assert [user.read(f"out.{proc}") for proc in (0, 1)] == ["CapPrm:\t0000000000000000\n"] * 2
    until(lambda: not user.node.sandboxes())


def test_short_jobs_that_follow_each_other_see_nothing_that_was_left_or_shown_before(user):
    with tempfile.TemporaryDirectory(dir="/tmp") as named:
        os.chmod(named, 0o755)
        Path(named, "shown").touch()
        body = "ls /tmp/*/shown /tmp/left /dev/shm; stat -c %a /dev/shm; grep ^Uid /proc/self/status; $1"
        deeds = ["true", "true", "true", "touch /dev/shm/left", "true", "chmod 700 /dev/shm", "true"]
        deeds += [f"test -d {named}", "true", "true", "touch /tmp/left"]
        items = [{"deed": deed} for deed in deeds * 4]
        commands = {"executable": user.script(body), "arguments": "\"'$(deed)'\"", "output": "out.$(Process)"}
        job = user.pool.submit({"initialdir": user.folder, **commands, **SANDBOXED}, items=items)
        user.finished(job)
        seen = [user.read(f"out.{proc}") for proc in range(len(items))]
    name = os.path.basename(named)
    assert [name in each for each in seen] == [named in item["deed"] for item in items]
    assert len({each for each in seen if name not in each}) == 1
    assert len(set(seen[0].split()[-4:])) == 1  # All of its user ids.


def test_it_counts_against_the_jobs_disk(user):
    ad = user.run("head -c 3000000 /dev/zero > /var/tmp/big", request_disk="10MB", **SANDBOXED)
    assert ad["DiskUsage"] > 2900


def test_a_job_sees_what_it_names_in_the_machines_tmp_and_nothing_else(user):
    with (
        tempfile.NamedTemporaryFile("w", dir="/tmp", prefix="with space") as named,
        tempfile.TemporaryDirectory(dir="/tmp") as other,
    ):
        Path(named.name).write_text("data")
        os.chmod(named.name, 0o644)
        ad = user.run(f'cat "$DATA"; test ! -e {other}', environment=f"\"DATA='{named.name}'\"", **SANDBOXED)
        assert (user.read("out"), ad["ExitCode"], Path(named.name).read_text()) == ("data", 0, "data")


def test_a_job_finds_what_it_reaches_in_tmp_by_a_link_an_option_or_a_variable(user):
    with contextlib.ExitStack() as made:
        built, included, agent = (
            Path(made.enter_context(tempfile.TemporaryDirectory(dir="/tmp"))) for _ in range(3)
        )
        listener = made.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(agent / "socket"))
        (built / "tool").write_text('#!/bin/sh\ntest -d "${1#-I}" -a -S "$SSH_AUTH_SOCK"')
        for path in (built, included, agent, built / "tool"):
            path.chmod(0o755)
        (link := user.folder.with_name("tool")).symlink_to(built / "tool")
        named = {"arguments": f"-I{included}", "environment": f"SSH_AUTH_SOCK={agent}/socket"}
        assert user.run(executable=link, transfer_executable=False, **named, **SANDBOXED)["ExitCode"] == 0


def test_the_starter_keeps_no_capability_and_the_job_is_its_child(user):
    body = "grep -h ^Cap[IPEA] /proc/$PPID/task/*/status | cut -f2 | sort -u; echo $PPID; ls /proc/$$/fd"
    user.run(body, **SANDBOXED)
    capabilities, parent, *files = user.read("out").split()
    assert (int(capabilities, 16), int(parent)) == (0, user.node.daemons()["starter"].pid)
    assert set(files) - {"10"} == {"0", "1", "2"}  # The shell reads its script on that one.


def test_a_job_sees_a_file_system_that_was_mounted_after_its_starter_began(node):
    worker = node.node("mounts")
    worker.prefix = ["unshare", "--mount", "sh", "-c", 'mount --make-rshared / && exec "$@"', "sh"]
    worker.start("--join", node.token().text)
    user = node.user(node.manager)
    before, during = (user.signs / name for name in ("before", "during"))

    def mount(folder):
        folder.mkdir()
        words = ["nsenter", "--mount", "-t", str(worker.master.pid), "mount", "-t", "tmpfs", "tmpfs", folder]
        subprocess.run(words, check=True)

    there = {"requirements": 'Machine == "mounts"', **SANDBOXED}
    user.run("true", **there)
    mount(before)
    job = user.submit(f"pause gate; mountpoint -q {before} && mountpoint -q {during}", **there)
    user.paused()
    mount(during)
    user.resume()
    assert user.finished(job)["ExitCode"] == 0
    worker.stop()


def test_a_job_begins_with_the_same_signals_and_limits_as_one_that_runs_in_place(user):
    user.folder.chmod(0o777)
    body = "grep '^Sig[IB]' /proc/self/status; grep -v locks /proc/self/limits; id; umask"
    user.run(body, should_transfer_files="NO", output="in_place")
    user.run(body, **SANDBOXED)
    assert "SigIgn" in user.read("out") and user.read("out") == user.read("in_place")


def test_a_program_that_cannot_start_is_held_with_the_cause(user):
    job = user.submit(executable=user.write("tool", "#!/no/such/shell\n", 0o755), **SANDBOXED)
    assert "/no/such/shell" in user.held(job)["HoldReason"]
    user.pool.remove(job)


def test_jobs_still_run_after_the_mounter_is_killed(user):
    user.run("true", **SANDBOXED)
    [mounter] = user.node.daemons()["starter"].children()
    mounter.kill()
    assert user.run("test -O /tmp", **SANDBOXED)["ExitCode"] == 0


def test_jobs_still_run_after_the_mounter_is_stopped(user):
    user.run("true", **SANDBOXED)
    [mounter] = user.node.daemons()["starter"].children()
    mounter.suspend()
    until(lambda: mounter.status() == "stopped")
    assert user.run("test -O /tmp", **SANDBOXED)["ExitCode"] == 0
    assert mounter.is_running()


def test_a_job_that_runs_in_place_has_the_machines_tmp(user):
    user.folder.chmod(0o777)
    with tempfile.TemporaryDirectory(dir="/tmp") as other:
        assert user.run(f"test -d {other}", should_transfer_files="NO")["ExitCode"] == 0


def test_the_two_knobs_give_a_sandboxed_job_the_machines_folders_again(plain_environment):
    with Site() as site, contextlib.ExitStack() as made:
        node = site.found("manager,submit,execute", MOUNT_UNDER_SCRATCH="", MOUNT_PRIVATE_DEV_SHM="false")
        others = [made.enter_context(tempfile.TemporaryDirectory(dir=each)) for each in FOLDERS]
        assert site.user(node).run(f"ls -d {' '.join(others)}", **SANDBOXED)["ExitCode"] == 0
        assert not node.daemons()["starter"].children()
