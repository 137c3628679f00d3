"""The examples for R and Matlab, on a worker that shares no files with the user."""

import itertools
import shutil
import subprocess
from pathlib import Path

import pytest

from pycondor.classad.vocabulary import JobStatus
from pycondor.client import Description
from pycondor.protocol.formats.event_log import EventType
from tests.pool.harness import PATIENCE_S, until
from tests.pool.site import Site

EXAMPLES = Path(__file__).resolve().parents[3] / "examples"
JOBS_PATH = "/usr/local/bin:/usr/bin:/bin"
ENDLESS = 10**9


def needs(program, package):
    return pytest.mark.skipif(not shutil.which(program, path=JOBS_PATH), reason=f"install {package}")


@pytest.fixture(scope="module")
def site(plain_environment):
    with Site() as site:
        site.found(MATLAB_LIMIT=2)
        site.join("worker", MEMORY=16000)
        yield site
        assert not site.complaints()


def example(site, name):
    user = site.user(site.manager)
    shutil.copytree(EXAMPLES / name, user.folder, dirs_exist_ok=True)
    return user


def submit(user, name, *before):
    submitted = user.pool.submit(Description.from_file(name, cwd=user.folder, before=before))
    assert not submitted.warnings
    return submitted


def evict_twice(user, job, arguments):
    """It has no end, until the `arguments` of its third run say that it has done enough."""
    for starts, words in ((1, b"Starting"), (2, b"Resuming")):
        until(lambda starts=starts: user.pool.jobs(job, constraint=f"NumJobStarts == {starts}"))
        until(lambda words=words: words in b"".join(user.pool.tail(job)))
        if starts == 2:
            user.pool.edit(job, {"Args": arguments})
        user.pool.vacate_jobs(job)
    assert user.finished(job)["ExitCode"] == 0


def steps_at_each_resumption(text):
    first, second = (int(line.split()[2]) for line in text.splitlines()[1:])
    assert text.startswith("Starting\n") and 0 < first < second
    return second


@needs("Rscript", "r-base-core")
def test_r_resumes_from_its_file_and_gets_what_an_unbroken_run_does(site, tmp_path):
    user = example(site, "r")
    job, other = submit(user, "bootstrap.sub", f"draws={ENDLESS}").job_ids
    user.pool.remove(other)
    evict_twice(user, job, "bootstrap.R 1 0")
    draws = steps_at_each_resumption(user.read("bootstrap-1.out"))
    subprocess.run(["Rscript", user.folder / "bootstrap.R", "1", str(draws)], cwd=tmp_path, check=True)
    assert user.read("slope-1.csv") == (tmp_path / "slope.csv").read_text()
    assert user.read("bootstrap-1.err") == ""


@needs("octave-cli", "octave")
def test_octave_keeps_within_its_licences_and_resumes_from_its_file(site, tmp_path):
    user = example(site, "matlab")
    jobs = submit(user, "ising.sub", "octave=yes", f"sweeps={ENDLESS}").job_ids
    until(lambda: len(user.pool.jobs(constraint='regexp("MATLAB_LIMIT is 2", WaitReason)')) == 2)
    two_of_each = [JobStatus.RUNNING] * 2 + [JobStatus.IDLE] * 2  # The reasons may come before the claims.
    until(lambda: [ad["JobStatus"] for ad in user.pool.jobs()] == two_of_each)
    user.pool.edit(jobs[2:], {"Args": "--no-history --eval ising(3,1)"})
    evict_twice(user, jobs[0], "--no-history --eval ising(2.0,0)")
    user.pool.wait(jobs[2:], timeout_s=PATIENCE_S)
    user.pool.remove(jobs[1])

    change = {EventType.EXECUTE: 1, EventType.JOB_EVICTED: -1, EventType.JOB_TERMINATED: -1}
    events = user.pool.events(user.folder / "ising.log", timeout_s=0)
    assert max(itertools.accumulate(change.get(event.type, 0) for event in events)) == 2
    sweeps = steps_at_each_resumption(user.read("ising-2.0.out"))
    call = ["--path", user.folder, "--eval", f"ising(2.0,{sweeps})"]
    subprocess.run(["octave-cli", "--no-history", *call], cwd=tmp_path, check=True)
    assert user.read("magnetisation-2.0.csv") == (tmp_path / "magnetisation.csv").read_text()
    assert user.read("ising-2.0.err") == ""
