"""Results that must outlast a restart, a time limit, an eviction or a neighbour that fills the disk."""

import os

import pytest

from pycondor.classad.vocabulary import HoldCode
from tests.pool.harness import PATIENCE_S, SANDBOXED, names, until
from tests.system.pool.test_full_disks import disks  # noqa: F401


def kill(user, daemon):
    process = user.node.daemons()[daemon]
    process.kill()
    until(lambda: user.node.daemons().get(daemon) not in (process, None))


def test_jobs_that_end_one_after_another_keep_their_results_across_restarts(new_node, user_of):
    user = user_of(new_node(NUM_CPUS=1).start())
    body = "pause gate$1; mkdir results; echo $1 > results/x"
    jobs = user.submit(body, count=3, arguments="$(Process)", **SANDBOXED)
    for proc, daemon in enumerate([None, "shadow", "schedd"]):
        user.paused(f"gate{proc}")
        if daemon:
            kill(user, daemon)
        user.resume(f"gate{proc}")
    user.finished(jobs)
    assert [user.read(f"results/x{suffix}") for suffix in ("", ".proc1", ".proc2")] == ["0\n", "1\n", "2\n"]
    until(lambda: not list(user.node.home.glob("spool/jobs/*/*")))


def test_a_stopped_jobs_streams_come_home_after_a_time_limit_or_the_death_of_its_shadow(new_node, user_of):
    user = user_of(new_node(PERIODIC_EXPR_INTERVAL=1).start())
    late = user.submit("echo slow; echo late >&2; pause never", allowed_execute_duration=1, **SANDBOXED)
    assert user.held(late)["HoldReasonCode"] == HoldCode.JOB_EXECUTE_EXCEEDED
    assert (user.read("out"), user.read("err")) == ("slow\n", "late\n")

    body = "trap 'pause leaving; echo last; exit' TERM; seq 500000; pause working"
    job = user.submit(body, job_max_vacate_time=PATIENCE_S, **SANDBOXED)
    user.paused("working")
    user.pool.remove(job)
    user.paused("leaving")
    kill(user, "shadow")
    user.resume("leaving")
    user.finished(job)
    assert user.read("out").split()[-2:] == ["500000", "last"]


def test_a_job_that_is_killed_at_once_still_sends_a_large_output(user):
    job = user.submit(
        "trap '' TERM; head -c 50000000 /dev/zero; pause never", job_max_vacate_time=0, **SANDBOXED
    )
    user.paused("never")
    user.pool.remove(job)
    user.finished(job)
    assert (user.folder / "out").stat().st_size == 50_000_000
    (user.folder / "out").unlink()


def test_a_held_spooled_job_shows_and_returns_its_streams(user):
    user.write("out", "an older run")
    commands = {
        "executable": user.script("echo said; pause never"),
        "output": "out",
        "initialdir": user.folder,
    }
    job = user.pool.submit({name: str(value) for name, value in commands.items()}, spool=True)
    user.paused("never")
    user.pool.hold(job)
    user.held(job)
    assert b"".join(user.pool.tail(job.job_ids[0])) == b"said\n"
    user.pool.transfer_data(job)
    assert user.read("out") == "said\n"


def test_a_spooled_job_that_its_policy_removes_keeps_its_streams_until_they_are_fetched(new_node, user_of):
    user = user_of(new_node(PERIODIC_EXPR_INTERVAL=1).start())
    script = user.script("echo said; echo warned >&2; echo x > half; pause never")
    limit = "periodic_remove = time() - JobCurrentStartExecutingDate > 1"
    user.write("job.sub", f"executable = {script}\noutput = out\nerror = err\nlog = log\n{limit}\nqueue\n")
    ran = user.node.command("pycondor", "run", "-spool", "job.sub", cwd=user.folder)
    assert "1 failed, removed by policy" in ran.stderr and "left behind half (" in ran.stderr
    assert (user.read("out"), user.read("err"), user.events()) == ("said\n", "warned\n", [0, 1, 9])
    assert not user.pool.jobs()

    user.node.command("pycondor", "submit", "-spool", "job.sub", cwd=user.folder)
    user.pool.wait(timeout_s=PATIENCE_S)
    assert b"".join(user.pool.tail("2.0", "stderr")) == b"warned\n"
    user.node.command("pycondor", "rm", "2")
    until(lambda: not list(user.node.home.glob("spool/jobs/*/*")))


def test_a_parallel_job_that_is_removed_returns_every_nodes_streams(user):
    body = "echo from $_CONDOR_PROCNO; touch half; [ $_CONDOR_PROCNO = 1 ] || pause never"
    job = user.submit(body, universe="parallel", machine_count=3, log="log", **SANDBOXED)
    user.paused("never", times=2)
    until(lambda: 15 in user.events())
    user.pool.remove(job)
    ad = user.finished(job)
    assert [user.read(f"out{suffix}") for suffix in ("", ".node1", ".node2")] == [
        f"from {n}\n" for n in range(3)
    ]
    assert [(each["Name"], each["Files"]) for each in ad["FilesLeft"]] == [("half", 2)]


def test_results_in_folders_outlast_an_eviction_and_software_still_stays(user):
    body = """
        if [ -e results/first ]; then cat tool/program > results/second; [ ! -e env ]; exit; fi
        mkdir results tool env; echo 1 > results/first; touch env/pyvenv.cfg
        echo software > tool/program; touch -d 2001-01-01 tool/program; echo made > tool/made
        trap 'exit 85' TERM; pause working
    """
    job = user.submit(body, checkpoint_exit_code=85)
    user.paused("working")
    user.started(job)
    user.pool.vacate_jobs(job)
    ad = user.finished(job)
    assert (ad["NumJobStarts"], ad["ExitCode"]) == (2, 0)
    assert (user.read("results/first"), user.read("results/second")) == ("1\n", "software\n")
    assert names(user.folder / "tool") == ["made"]
    assert [each["Name"] for each in ad["FilesLeft"]] == ["tool/program"]


@pytest.mark.skipif(os.geteuid() != 0, reason="mounting needs root")
@pytest.mark.parametrize("enforces", ["true", "false"])
def test_a_job_whose_neighbour_filled_the_disk_runs_again(disks, new_node, user_of, enforces):  # noqa: F811
    node = new_node(STARTD_ENFORCE_DISK_LIMITS=enforces, UPDATE_INTERVAL=1000)
    node.prefix = disks.prefix
    disks.mount(node.home / "execute")
    user = user_of(node.start())
    printing = user.submit("seq 1000; pause full; seq 1001 20000; pause cleared; true", **SANDBOXED)
    user.paused("full")
    # It lets its neighbour go on once the disk is full, and stays until that has printed.
    body = """
        pause start; echo greedy; yes > big; touch "$SIGNS/full"
        until [ -e "$SIGNS/cleared.reached" ]; do sleep 0.03; done
    """
    startd = node.daemons()["startd"]
    greedy = user.submit(body, output="greedy", **SANDBOXED)
    user.paused("start")
    startd.suspend()  # Or it might hold the job before the disk is full.
    user.resume("start")
    user.paused("cleared")
    startd.resume()
    assert user.held(greedy)["HoldReasonCode"] == HoldCode.JOB_OUT_OF_RESOURCES
    assert user.read("greedy") == "greedy\n"
    user.resume("cleared")
    assert user.finished(printing)["NumJobStarts"] == 2
    assert len(user.read("out").split()) == 20000
