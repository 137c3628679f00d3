"""A sandboxed job's own /tmp, under a master that is root."""

import os
import secrets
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


def test_a_job_that_runs_in_place_has_the_machines_tmp(user):
    user.folder.chmod(0o777)
    with tempfile.TemporaryDirectory(dir="/tmp") as other:
        assert user.run(f"test -d {other}", should_transfer_files="NO")["ExitCode"] == 0
