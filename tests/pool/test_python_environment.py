"""Jobs with a python_environment, in a real pool."""

import pytest

from pycondor.client import Description
from tests.pool.harness import PATIENCE_S, SANDBOXED, lines, names, until
from tests.pool.wheels import small_index


@pytest.fixture(scope="module")
def wheels(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        yield small_index(tmp_path_factory.mktemp("index") / "wheels", patch)


@pytest.fixture
def packages(wheels, user):
    return {"python_environment": user.write("requirements.txt", "greet<2\n")}


def trees(node):
    return list(node.home.glob("execute/cache_*.tree"))


def test_a_sweep_shares_one_copy_that_no_job_can_spoil_and_a_rerun_keeps_its_versions(user, packages):
    user.write("helper.py", "import greet")
    script = user.write("fit.py", "\ufeff#!/absent/python -B\r\nimport helper, sys\r\nprint(sys.prefix)")
    sweep = user.submit(executable=script, count=3, output="out$(Process)", **packages, **SANDBOXED)
    user.finished(sweep)
    ads = user.pool.history(sweep)
    (archive,), (tree,) = user.node.home.glob("spool/jobs/*/python-*"), trees(user.node)
    assert sum(ad["BytesSent"] > archive.stat().st_size for ad in ads) == 1
    assert {(ad["ExitCode"], ad["PythonPackages"]) for ad in ads} == {(0, "greet==1.0")}
    assert len({user.read(f"out{proc}") for proc in range(3)}) == 3
    assert not any(name.startswith(".") for name in names(user.folder)) and list(tree.rglob("greet.*.pyc"))

    uploaded = archive.stat().st_ino
    user.run("greet", **packages)
    (tree / "site/greet.py").chmod(0o644)  # As a job can that has no read-only mount.
    (tree / "site/greet.py").write_text("1 / 0")
    assert user.read("out") == "hello 1.0\n" and archive.stat().st_ino == uploaded
    user.write("requirements.txt", "greet==2.0\n")
    user.finished(user.pool.rerun(sweep.job_ids[0], all_jobs=True).submitted[0])
    ad = user.pool.history(limit=1)[0]
    assert (ad["ExitCode"], ad["PythonPackages"]) == (0, "greet==1.0")
    until(lambda: not tree.exists())


def test_a_job_in_place_and_a_command_beside_it_have_the_packages(user, packages):
    user.write("neighbour.py", "from greet import main")
    user.run(executable=user.write("fit.py", "import neighbour; neighbour.main()"), **packages)
    assert user.read("out") == "hello 1.0\n"
    job = user.submit("pause gate", **packages)
    user.paused(), user.started(job)
    assert user.node.command("pycondor", "exec", job.job_ids[0], "greet").stdout == "hello 1.0\n"
    user.resume()


def test_a_job_that_no_python_fits_is_told_so(user, wheels):
    script = user.write("fit.py", '# /// script\n# requires-python = "==3.8.*"\n# dependencies = []\n# ///\n')
    if "3.8" in user.pool.ads("Machine")[0]["PythonVersions"]:
        script.write_text(script.read_text().replace("3.8", "3.14"))
    job = user.submit(executable=script, python_environment=script)
    assert "no machine that the jobs may use has a fitting Python" in job.warnings[0]
    until(lambda: "its python_environment needs Python 3." in user.pool.jobs(job)[0].get("WaitReason", ""))
    user.pool.edit(job, {"Requirements": True})
    assert "for the job's python_environment" in user.node.command("pycondor", "why", job.cluster).stdout


def test_a_dags_retry_has_the_versions_of_its_first_try(user, packages):
    user.write("try.sh", "#!/bin/sh\ngreet >> said; echo greet > requirements.txt; exit $1\n", 0o755)
    user.write(
        "node.sub", "executable = try.sh\narguments = $(code)\npython_environment = requirements.txt\nqueue"
    )
    user.write("flow.dag", 'JOB A node.sub\nVARS A code="$INT(RETRY)1"\nRETRY A 1\n')
    user.pool.wait(user.pool.submit(Description.from_dag("flow.dag", cwd=user.folder)), timeout_s=PATIENCE_S)
    assert lines(user.folder / "said") == ["hello 1.0"] * 2, user.read("flow.dag.dagman.out")
