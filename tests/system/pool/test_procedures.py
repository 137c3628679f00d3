"""The admin guide's procedures, run as they are written, by root and by a real Unix user."""

import contextlib
import os
import re
import shlex
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from pycondor.client import AdType
from tests.pool.harness import until
from tests.pool.site import ON_FREE_PORTS
from tests.pool.terminals import Window
from tests.system.pool.unix_users import UnixUsers

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="needs root")

GUIDE = (Path(__file__).parents[3] / "docs" / "admin.md").read_text()


class Department:
    """Types each line on the machine that the comment above it names, and pastes the last token if asked."""

    def __init__(self, site, windows):
        self.site, self.users, self._windows, self._token = site, UnixUsers(site, "user1"), windows, ""
        self.machines = {
            "manager": site.node("cm", **ON_FREE_PORTS),
            "worker": site.node("worker7"),
            "laptop": self.users.give("user1", site.node("laptop")),
        }

    def follow(self, heading):
        """Gives what the commands printed."""
        section = GUIDE.partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
        (procedure,) = re.findall(r"(?s)```sh\n(# On .*?)```", section)
        said = ""
        for line in procedure.splitlines():
            if line.startswith("#"):
                (place,) = (name for name in self.machines if name in line)
            else:
                said += self._type(place, *shlex.split(line, comments=True))
        return said

    def as_user(self, place, *words):
        if place == "laptop":
            return self.machines[place].command("pycondor", *words)
        return self.users.pycondor("user1", self.machines[place], *words)

    def _type(self, place, *words):
        node, has_sudo = self.machines[place], words[0] == "sudo"
        program, *words = words[has_sudo:]
        if program == "pycondor-master":
            assert has_sudo == (place != "laptop")
            return self._start_master(node, words)
        ran = node.command(program, *words, cwd=self.site.root) if has_sudo else self.as_user(place, *words)
        assert (ran.returncode, ran.stderr) == (0, ""), ran.stdout
        if words[:2] == ["token", "create"]:
            self._token = ran.stdout
        return ran.stdout

    def _start_master(self, node, words):
        if "--join" not in words:
            node.start(*words)
            return ""
        window = self._windows.enter_context(Window(node, *words, cwd="/", program="pycondor-master"))
        self._windows.callback(window.process.wait)
        self._windows.callback(window.process.terminate)
        window.expect("Paste the join token")
        window.type(self._token)
        window.expect("is ready")
        return window.screen


def test_a_pool_is_opened_a_machine_retired_and_a_person_removed(site):
    with contextlib.ExitStack() as windows:
        department = Department(site, windows)
        users, pool = department.users, department.machines["manager"].pool
        said = department.follow("Opening a pool to users")
        assert "Nothing failed." in said and "slot1@worker7" in said and "WARNING" not in said
        assert (site.root / "pool.backup").exists()

        # Its output waits in the user's folder, where no other user may read it.
        look = ("sh", "-c", "stat -c %a .pycondor-run-*; exit 3")
        ran = department.as_user("manager", "run", "universe=local", "--", *look)
        assert (ran.returncode, ran.stdout) == (3, "700\n"), ran.stderr

        gate = site.root / "gate"
        users.write("user1", "job.sh", '#!/bin/sh\nuntil [ -e "$1" ]; do sleep 0.05; done; echo finished\n')
        users.write("user1", "job.sub", f"executable = job.sh\narguments = {gate}\noutput = out\nqueue\n")
        assert department.as_user("manager", "submit", "job.sub").returncode == 0
        until(lambda: pool.jobs(2, constraint="NumJobStarts == 1"))
        with ThreadPoolExecutor(1) as terminal:
            retiring = terminal.submit(department.follow, "Retiring a machine")
            try:
                until(lambda: "being retired" in department.as_user("manager", "status", "-out").stdout)
                assert not retiring.done()
            finally:
                gate.touch()
            retiring.result()
        assert [(ad["NumJobStarts"], ad["ExitCode"]) for ad in until(lambda: pool.history(2))] == [(1, 0)]
        assert (users.folder("user1") / "out").read_text() == "finished\n"
        until(lambda: not pool.ads() and not pool.ads(AdType.OUTAGE))

        assert department.as_user("manager", "submit", "job.sub").returncode == 0
        assert "has left" in department.follow("Removing a person")
        until(lambda: not pool.jobs())
        assert "has left" in department.as_user("manager", "submit", "job.sub").stderr
        assert "has left" in department.as_user("laptop", "q").stderr
