"""Unmodified clients of HTCondor's Python binding, in an environment that has HTCondor's and not pycondor."""

import os
import shutil
import subprocess
import venv
from pathlib import Path

import pytest
from uv import find_uv_bin

from tests.system.tools.test_run import PROGRAMS, jobs_once_gone, output_of

CLIENTS = ["snakemake~=9.27.0", "snakemake-executor-plugin-htcondor~=0.3.0", "ezdag~=0.5.0", "htcondor<25"]


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The folder of the clients' programs."""
    folder = tmp_path_factory.mktemp("clients")
    venv.create(folder, symlinks=True)
    subprocess.run([find_uv_bin(), "pip", "install", "-q", "--python", folder, *CLIENTS], check=True)
    return folder / "bin"


@pytest.fixture(autouse=True)
def workflow(programs, pool, shims, monkeypatch):
    monkeypatch.setenv("PATH", os.pathsep.join([str(shims), str(programs), os.defpath]))
    monkeypatch.setenv("PYTHONPATH", str(shims))
    Path("numbers").mkdir()
    for n in (3, 4):
        Path(f"numbers/{n}.txt").write_text(f"{n}\n")


def script(name, body):
    Path(name).write_text(f"#!/bin/sh\n{body}\n")
    Path(name).chmod(0o755)


@pytest.mark.parametrize("is_shared", [True, False])
def test_snakemake(pool, is_shared):
    shutil.copy(PROGRAMS / "Snakefile", ".")
    flags = ["--executor", "htcondor", "--jobs", "2", "--seconds-between-status-checks", "1"]
    flags += ["--scheduler", "greedy", "--default-resources", "getenv=True", "request_memory='512MB'"]
    if not is_shared:  # The plugin would otherwise transfer a bare interpreter.
        script("wrapper.sh", 'HOME=$PWD exec snakemake "$@"')
        flags += ["job_wrapper='wrapper.sh'", "--shared-fs-usage", "none"]
    output_of(["snakemake", "--htcondor-held-timeout", "0", *flags])
    total, folder = Path("results/total.txt").read_text().splitlines()
    assert total == "25"
    assert Path(folder).is_relative_to(Path.cwd() if is_shared else pool.home)
    assert [job["ExitCode"] for job in jobs_once_gone(pool)] == [0, 0, 0]


def test_ezdag(pool):
    script("square.sh", "n=$(cat $1); echo $((n * n)) > $2")
    script("total.sh", "echo $(($(cat $1) + $(cat $2))) > $3")
    cluster = int(output_of(["python", PROGRAMS / "with_ezdag.py"]))
    pool.wait(cluster, check=True, timeout_s=60)
    assert Path("total.txt").read_text() == "25\n"
    assert [job["ExitCode"] for job in jobs_once_gone(pool)] == [0, 0, 0, 0]


def test_the_older_binding_answers_as_htcondors(monkeypatch):
    command = ["python", "-W", "ignore", PROGRAMS / "older_answers.py"]
    ours = output_of(command)
    monkeypatch.delenv("PYTHONPATH")
    monkeypatch.setenv("CONDOR_CONFIG", os.devnull)
    assert ours.splitlines() == output_of(command).splitlines()
