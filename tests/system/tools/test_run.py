"""Unmodified workflow tools compute a result through the shims."""

import json
import os
import signal
import subprocess
import sys
import venv
from contextlib import suppress
from pathlib import Path

import pytest
from uv import find_uv_bin

from pycondor.client import JobStatus

PROGRAMS = Path(__file__).parent / "programs"
SUM_OF_SQUARES = 285


def output_of(command):
    """In a process group of its own, so that nothing that the tool starts can outlive the test."""
    with (
        open("program.out", "w") as out,
        subprocess.Popen(command, stdout=out, start_new_session=True) as child,
    ):
        try:
            assert child.wait(100) == 0
        finally:
            with suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)
    return Path("program.out").read_text()


def report_of(program, python=sys.executable):
    return json.loads(output_of([python, PROGRAMS / program]).splitlines()[-1])


def jobs_once_gone(pool):
    """The jobs submitted from this test's folder. The tool must have seen to their end itself."""
    pool.wait(timeout_s=60)
    assert pool.jobs() == []
    return [job for job in pool.history() if Path(job["Iwd"]).is_relative_to(Path.cwd())]


def test_dask_jobqueue(pool):
    report = report_of("with_dask.py")
    assert report["total"] == SUM_OF_SQUARES
    assert len(set(report["sandboxes"])) == 2
    jobs = jobs_once_gone(pool)
    assert [job.evaluate("RequestMemory") for job in jobs] == [512, 512]
    for job in jobs:
        assert job["DaskWorkerName"] == f"htcondor--{job['ClusterId']}.0--"
        assert "Start worker" in Path(f"logs/worker-{job['ClusterId']}.0.err").read_text()


def test_parsl(pool):
    report = report_of("with_parsl.py")
    assert report["total"] == SUM_OF_SQUARES
    assert Path(report["sandboxes"][0]).is_relative_to(pool.home)
    assert (report["states"], report["cancelled"]) == (["RUNNING"], [True])
    assert {job["JobStatus"] for job in jobs_once_gone(pool)} == {JobStatus.REMOVED}


def test_ipyparallel(pool):
    report = report_of("with_ipyparallel.py")
    assert report["total"] == SUM_OF_SQUARES
    assert len(set(report["sandboxes"])) == 2
    programs = sorted(Path(job["Cmd"]).name for job in jobs_once_gone(pool))
    assert programs == ["ipcontroller", "ipengine", "ipengine"]


@pytest.mark.parametrize("requirement", ["pycondor==0.6.1", "condorpy==0.7.0"])
def test_a_dag_builder_in_an_environment_of_its_own(pool, requirement):
    venv.create("own")
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "-p", "own/bin/python", requirement], check=True)
    for name, body in (
        ("square", "echo $(($1 * $1)) > $1.square"),
        ("total", "cat *.square | awk '{s += $1} END {print s}'"),
    ):
        Path(f"{name}.sh").write_text(f"#!/bin/sh\n{body}\n"), Path(f"{name}.sh").chmod(0o755)
    report = report_of(f"with_{requirement.partition('=')[0]}.py", "own/bin/python")
    assert report["total"] == SUM_OF_SQUARES and report.get("status", "Completed") == "Completed"
    assert report.get("nodes", {"Completed": 11})["Completed"] == 11
    assert {job["ExitCode"] for job in jobs_once_gone(pool)} == {0}
