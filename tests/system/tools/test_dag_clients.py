"""Unmodified programs that run DAGs through the shims."""

import subprocess
import sys
import venv
from pathlib import Path

from tests.dags.steps import signs, write, write_step_files
from tests.pool.harness import until
from tests.system.tools.test_run import jobs_once_gone, report_of


def test_nipype(pool, monkeypatch):
    """It waits ten seconds, looks for the .condor.sub, and then waits until the lock file has gone."""
    monkeypatch.setenv("NIPYPE_NO_ET", "1")  # Or it asks a server for its latest version.
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")
    venv.create("own")
    install = [sys.executable, "-m", "uv", "pip", "install", "-q", "--python", "own/bin/python"]
    subprocess.run([*install, "nipype>=1.10,<1.12"], check=True)
    assert report_of("with_nipype.py", Path("own/bin/python").absolute()) == {"total": 25}
    assert [job["ExitCode"] for job in jobs_once_gone(pool)] == [0] * 5


def test_a_script_that_calls_condor_dagman_runs_the_dag_and_is_removed_with_its_nodes(pool):
    write_step_files(), write("PARENT A CHILD B", nodes="A B")
    Path("B.stop").touch()
    Path("wrapper").write_text('#!/bin/sh\nexec condor_dagman "$@"\n'), Path("wrapper").chmod(0o755)
    commands = {"universe": "scheduler", "executable": "wrapper", "getenv": "true", "error": "err"}
    job = pool.submit(commands | {"arguments": "-f -l . -Lockfile t.dag.lock -Dag t.dag"})
    until(lambda: signs() == ["A", "B"])
    pool.remove(job)
    assert len(jobs_once_gone(pool)) == 3 and Path("err").read_text() == ""
    assert "DONE A" in Path("t.dag.rescue001").read_text() and not Path("t.dag.lock").exists()
