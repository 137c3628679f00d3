"""Which job gets the mount namespace of an earlier one."""

import itertools
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import pytest

from pycondor.daemons.host.linux import kernel
from pycondor.daemons.host.linux.kept_namespaces import KeptNamespaces
from pycondor.daemons.host.linux.private_folders import enter_namespace

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can mount")


class Jobs:
    def __init__(self, folder):
        self.kept, self.home = KeptNamespaces(), os.open("/proc/self/ns/mnt", os.O_RDONLY)
        self.sandbox, self.marks, self.shown = folder / "sandbox", itertools.count(), []
        self.sandbox.mkdir()

    def run(self, deed=lambda: None):
        """Gives whether the job's namespace was that of the last, which leaves a date as a sign."""
        self.sandbox = self.sandbox.rename(f"{self.sandbox}+")
        self.kept.enter(
            self.home, next(self.marks), str(self.sandbox), {"/tmp": self.shown, "/dev/shm": []}, []
        )
        is_inherited = os.stat("/dev/shm").st_mtime == 1
        deed()
        os.utime("/dev/shm", (1, 1))
        enter_namespace(self.home)
        return is_inherited


def scenario(folder):
    jobs = Jobs(folder)
    assert [jobs.run() for _ in range(4)] == [False, False, True, True]
    for deed in (Path("/dev/shm/left").touch, lambda: kernel.mount_tmpfs("/var/tmp", 0o700)):
        assert [jobs.run(deed), jobs.run(), jobs.run()] == [True, False, True]
    jobs.shown = ["no such entry"]
    assert jobs.run()
    jobs.marks = itertools.repeat(-1)  # As for `pycondor exec`.
    assert [jobs.run(), jobs.run()] == [True, False]


def test_a_namespace_is_passed_on_only_as_it_was_made_and_only_to_another_job(tmp_path):
    with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as process:
        process.submit(scenario, tmp_path).result()
