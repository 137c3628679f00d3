"""`why`, `story`, `userprio`, GPUs and growing memory, with real daemons and commands."""

import os
import shlex
import subprocess
import sys

from tests.pool.harness import until

HUNGRY = (
    f"exec {sys.executable} -c 'import sys, time; data = b\"x\" * int(sys.argv[1]) * 2**20; time.sleep(1)' $1"
)


def said(node, *words):
    done = node.command("pycondor", *words)
    assert (done.returncode, done.stderr) == (0, ""), done
    return done.stdout


def test_the_command_that_why_prints_lets_the_job_run(user):
    job = user.submit("true", count=3, requirements='Memroy > 1 && OpSys == "LINUX"', request_cpus=9)
    until(lambda: "9 cores" in said(user.node, "q", "-idle"))
    answer = said(user.node, "why", job.cluster)
    assert answer == said(user.node, "q", "-better-analyze") and "and 2 more are idle" in answer
    assert "did you mean Memory?" in answer and "the largest machine has 4 cores" in answer
    assert "none of the 3 waiting" in said(user.node, "why", user.pool.ads()[0]["Name"])
    said(user.node, *shlex.split(answer.rpartition(": pycondor ")[2]))
    user.pool.edit(job, user.pool.why(job.job_ids[1]).changes)
    user.finished(job)
    assert said(user.node, "why", job.cluster) == f"Cluster {job.cluster} has 3 jobs: 3 succeeded.\n"
    for subject, words in (("999.0", "neither the queue"), ("nowhere.example.org", "no one machine")):
        assert words in user.node.command("pycondor", "why", subject).stderr


def test_submit_warns_of_a_hopeless_job_on_a_terminal_only(user):
    def warning(cores, **streams):
        user.write("job.sub", f"executable = /bin/true\nrequest_cpus = {cores}\nqueue\n")
        command = user.node._command("pycondor", "submit", user.folder / "job.sub")
        return subprocess.run(
            command, env=user.node._environment(), stderr=subprocess.PIPE, text=True, **streams
        ).stderr

    near, far = os.openpty()
    assert "No machine in the pool can run this job: it asks for 99 cores" in warning(99, stdout=far)
    assert warning(1, stdout=far) == warning(99, stdout=subprocess.PIPE) == ""
    os.close(near), os.close(far)


def test_a_story_and_priorities_reach_a_submit_node_from_the_other_nodes(site):
    manager, desk = site.found("manager"), site.join("desk", "submit")
    # The job leaves signs outside its sandbox, which a worker that is not root would keep it from.
    site.join("worker", UNCONFINED_USERS="*" if os.geteuid() else "")
    user = site.user(desk)
    job = user.submit(
        "pause gate", accounting_group="bio", accounting_group_user="one", should_transfer_files="YES"
    )
    user.paused(), user.started(job), user.pool.vacate_jobs(job)
    user.paused(times=2), user.resume(), user.finished(job)
    story = user.pool.story(job.job_ids[0])
    assert {f"{each.daemon}@{each.node}" for each in story} == {
        "schedd@desk",
        "shadow@desk",
        "startd@worker",
        "starter@worker",
    }
    text = said(desk, "story", job.cluster)
    steps = (
        "jobs submitted",
        "busy with attempt",
        "evicting",
        "running -> idle",
        "exited with code 0",
        "-> completed",
    )
    assert sorted(map(text.index, steps)) == list(map(text.index, steps))

    assert "may not send SetPriority" in desk.command("pycondor", "userprio", "-resetall").stderr
    assert "bio.one@cm is now 20" in said(manager, "userprio", "-setfactor", "bio.one", 20)
    assert "not 'x'" in manager.command("pycondor", "userprio", "-setprio", "bio.one", "x").stderr
    manager.daemons()["negotiator"].kill()
    until(
        lambda: (
            desk.command("pycondor", "userprio").stdout.split()[7:11]
            == ["bio.one@cm", "10.00", "0.50", "20.00"]
        )
    )


def test_a_job_over_its_memory_runs_again_with_more_and_its_siblings_learn(user):
    job = user.submit(HUNGRY, count=7, arguments=150, request_memory=128, request_cpus=2, log="log")
    user.finished(job)
    ads = user.pool.history(job)
    assert {(ad["ExitCode"], ad["RequestMemory"], ad["OriginalRequestMemory"]) for ad in ads} == {
        (0, 256, 128)
    }
    assert [ad["NumJobStarts"] for ad in ads].count(1) >= 3
    assert "request_memory goes from 128 to 256 MiB" in user.read(
        "log"
    ) and "siblings went over" in user.read("log")
