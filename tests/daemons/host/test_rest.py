"""The survey spares a job that is at rest, and misses nothing that it does on waking."""

import os
import signal
import subprocess
import sys

import pytest

from pycondor.daemons.core.platform.job_limits import Caps
from pycondor.daemons.host.linux import procfs, rest
from pycondor.daemons.host.linux.limits_by_polling import PollingMonitor
from pycondor.daemons.host.linux.marks import mark_of
from tests.pool.harness import until

# It starts one job, which runs each line of its input, and then another process of that job's on a signal.
STARTER = """
import ctypes, os, resource, signal, sys, time
ctypes.CDLL(None).prctl(36, 1, 0, 0, 0)
resource.setrlimit(10, (int(sys.argv[1]), -1))
signal.signal(signal.SIGUSR1, lambda *_: os.fork() or time.sleep(600))
if os.fork():
    time.sleep(600)
for line in sys.stdin:
    exec(line)
    print(flush=True)
"""


class Job:
    def __init__(self, starter):
        self.starter, self.monitor = starter, PollingMonitor()
        self.monitor.add("1.0", starter.pid, Caps())
        self.monitor.add("1.1", starter.pid, Caps())  # It has yet to start.

    def run(self, line):
        print(line, file=self.starter.stdin, flush=True)
        self.starter.stdout.readline()

    def reading(self):
        readings = self.monitor.survey()
        assert list(readings) == ["1.0"]
        return readings["1.0"]

    def come_to_rest(self):
        until(lambda: self.reading().is_at_rest)


@pytest.fixture
def job():
    words, pipe = [sys.executable, "-S", "-c", STARTER, str(mark_of("1.0"))], subprocess.PIPE
    with subprocess.Popen(words, stdin=pipe, stdout=pipe, text=True, start_new_session=True) as starter:
        try:
            job = Job(starter)
            job.run("pass")
            job.come_to_rest()
            yield job
        finally:
            os.killpg(starter.pid, signal.SIGKILL)


def test_a_job_at_rest_keeps_its_reading_and_is_not_read_about(job, monkeypatch):
    monkeypatch.delattr(procfs, "footprint")
    monkeypatch.delattr(procfs, "file_lock_limit")
    assert job.reading().tasks == 1


def test_the_next_survey_sees_the_memory_that_it_takes_on_waking(job):
    job.run("kept = b'x' * 50_000_000")
    reading = job.reading()
    assert reading.memory_kib > 48_000 and not reading.is_at_rest


def test_a_process_counts_though_its_parent_came_and_went_between_two_surveys(job):
    job.run("os.wait() if os.fork() else os._exit(0) if os.fork() else time.sleep(600)")
    assert job.reading().tasks == 2
    job.come_to_rest()
    assert job.reading().tasks == 2


def test_a_process_that_the_starter_adds_counts_though_the_others_rest(job):
    job.starter.send_signal(signal.SIGUSR1)
    until(lambda: len(procfs.children(job.starter.pid)) == 2)
    assert job.reading().tasks == 2


def test_a_rest_ends_after_a_minute(job, monkeypatch):
    later_s = procfs.uptime_s() + rest._LONGEST_REST_S + 1
    monkeypatch.setattr(procfs, "uptime_s", lambda: later_s)
    assert not job.reading().is_at_rest
