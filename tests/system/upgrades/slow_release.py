"""The released version, from this repository's history, upgrades into this checkout."""

import io
import re
import subprocess
import tarfile

import pytest

from tests.pool.harness import SANDBOXED
from tests.pool.site import ON_FREE_PORTS, Site
from tests.system.upgrades import releases
from tests.system.upgrades.releases import QUICKLY, ROOT, Installation, is_ready_with

RELEASED, ITS_COMMIT = "0.1.0", "338f216"


def released_sources():
    command = ["git", "archive", ITS_COMMIT, "classad", "config", "protocol", "daemons", "client"]
    with tarfile.open(fileobj=io.BytesIO(subprocess.check_output(command, cwd=ROOT))) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive if each.name.endswith(".py")}


def without_newer_settings(node):
    path = node.home / "condor_config"
    path.write_text(re.sub(r"(?m)^\w+_INSTALL_PATH = false\n", "", path.read_text()))
    return node


@pytest.mark.parametrize("order", [1, -1], ids=["the worker first", "the manager first"])
def test_a_released_worker_and_manager_upgrade_and_run_jobs(plain_environment, monkeypatch, order):
    with Site() as site:
        with monkeypatch.context() as patch:
            patch.setattr(releases, "_sources", released_sources)
            patch.setattr(releases, "VERSION", RELEASED)
            patch.setattr(Installation, "_lend_bytecode", lambda self: None)
            at_cm, at_pc = (Installation(site.root / name, RELEASED) for name in ("env-cm", "env-pc"))
        cm = site.manager = at_cm.serve(without_newer_settings(site.node("cm", **ON_FREE_PORTS, **QUICKLY)))
        cm.start("--role", "manager,submit")
        pc = at_pc.serve(without_newer_settings(site.node("pc", **QUICKLY)))
        pc.start("--join", site.token(group="room").text, "--accept-config")
        user = site.user(cm)
        for installation, node in ((at_pc, pc), (at_cm, cm))[::order]:
            installation.pip_install("2.0")
            is_ready_with(node, "2.0")
            assert user.run("echo ran", **SANDBOXED)["ExitCode"] == 0 and user.read("out") == "ran\n"
            brief = {"executable": "/bin/true", "should_transfer_files": "YES"}  # Enough to be sent ahead.
            user.pool.wait(jobs := user.pool.submit(brief, count=200), timeout_s=60)
            ended = user.pool.history(jobs)
            assert [(ad["ExitCode"], ad["NumJobStarts"]) for ad in ended] == [(0, 1)] * 200
