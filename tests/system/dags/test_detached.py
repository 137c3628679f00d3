"""DAGs whose managers run beside their submitters: on a laptop, and for root on a shared node."""

import contextlib
import os
import re

import psutil
import pytest

from pycondor.client import RefusedError
from pycondor.protocol.formats.dag_lock import is_running
from tests.pool.harness import PATIENCE_S, lines, until
from tests.pool.site import Site

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only a node under root lends accounts")

# A node signs its name, waits at its gate, adds its name to its input, and fails while NAME.fails is there.
STEP = 'echo $1 | tee -a "$SIGNS/runs" >&2; pause $1; echo $(cat $2) $1 > $1.txt; [ ! -e "$SIGNS/$1.fails" ]'


@pytest.fixture(scope="module")
def site():
    with Site() as site:
        site.found("manager,submit,execute", NUM_CPUS=4)
        site.laptop = site.join("laptop", token=site.token("user", user="visitor"))
        yield site
        assert not any("Traceback" in log for node in site.nodes for log in node.logs().values())


@pytest.fixture
def prepare(site):
    users = []

    def prepare(node, *dag, gates=""):
        users.append(user := site.user(node))
        (user.signs / "runs").touch(), (user.signs / "runs").chmod(0o666)
        user.write("in.txt", "in")
        user.write(
            "step.sub",
            f"executable = {user.script(STEP)}\narguments = $(JOB) $(from).txt\nerror = $(JOB).err\n"
            "transfer_input_files = $(from).txt\nshould_transfer_files = YES\nqueue\n",
        )
        user.write("t.dag", "\n".join(dag))
        for name in gates.split():
            user.resume(name)
        return user

    yield prepare
    for user in users:
        for process in managers(user):
            process.kill()
    site.manager.pool.remove(constraint="true")


def step(name, source):
    return f'JOB {name} step.sub\nVARS {name} from="{source}"'


def managers(user):
    """The detached managers that this test has started."""
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if "pycondor.client.dagman.detached" in process.cmdline() and process.cwd() == str(user.folder):
                found.append(process)
    return found


def say(user, *words, status=0):
    done = user.node.command("pycondor", *map(str, words), cwd=user.folder)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def submit(user, *flags):
    return int(re.search(r"to cluster (\d+)", say(user, "submit-dag", *flags, "t.dag"))[1])


def runs(user):
    return lines(user.signs / "runs")


def test_a_laptops_dag_outlasts_an_outage_a_hold_and_a_restart(site, prepare):
    user = prepare(site.laptop, step("A", "in"), "SUBDAG EXTERNAL inner u.dag", "PARENT A CHILD inner")
    user.write("u.dag", "\n".join([step("B", "A"), step("C", "B"), "PARENT B CHILD C"]))
    dag = submit(user)
    user.paused("A")
    assert "running already" in say(user, "submit-dag", "t.dag", status=1)
    user.pool.hold(dag)
    until(lambda: user.events("t.dag.dagman.log") == [0, 12])  # So that `wait` says that it is held.
    user.pool.release(dag)
    site.manager.daemons()["schedd"].kill()
    user.resume("A")

    user.paused("B")
    for process in managers(user):
        process.kill()
    until(lambda: not any(is_running(str(user.folder / name)) for name in ("t.dag", "u.dag")))
    user.resume("B"), user.resume("C")
    assert f"still job {dag}.0" in say(user, "submit-dag", "-force", "t.dag", status=1)
    assert submit(user) == dag
    say(user, "wait", "t.dag.dagman.log")
    assert (user.read("C.txt"), runs(user)) == ("in A B C\n", ["A", "B", "C"])
    assert user.pool.jobs() == [] and not list(user.folder.glob("*.lock"))
    (ad,) = user.pool.history(dag)
    assert (ad["ExitCode"], ad["NumJobStarts"]) == (0, 0) and "Environment" not in ad
    assert user.read("t.dag.lib.err") == user.read("u.dag.lib.err") == ""


def test_what_finished_while_the_laptop_was_off_outlasts_the_dags_removal(site, prepare):
    user = prepare(site.laptop, step("A", "in"), step("B", "A"), "PARENT A CHILD B", gates="B")
    dag = submit(user)
    user.paused("A")
    (manager,) = managers(user)
    manager.kill()
    user.resume("A")
    until(lambda: user.pool.jobs(constraint="JobStatus == 4"))
    user.pool.remove(dag)
    user.resume("B.fails")
    assert "Node B: job" in say(user, "run", "t.dag", status=1)
    assert user.events("t.dag.dagman.log") == [0, 9, 0, 5]  # Or `wait` never ends.
    assert f"See {user.folder}/B.err" in user.read("t.dag.rescue001")
    assert (user.read("B.txt"), runs(user)) == ("in A B\n", ["A", "B"])
    assert list(user.folder.glob("B.err.*"))
    failed = max(ad["ClusterId"] for ad in user.pool.history(constraint="DAG_File isnt undefined"))
    assert "submit-dag FILE" in say(user, "rerun", failed, status=1)
    advice = say(user, "wait", "-check", failed, status=1)
    assert "`pycondor submit-dag t.dag`" in advice and "rerun" not in advice


def test_roots_nodes_keep_a_spare_account_and_removal_runs_the_final_node(site, prepare):
    final = "FINAL last {\nshell = id -u\noutput = uid\n}"
    user = prepare(site.manager, step("A", "in"), step("B", "A"), "PARENT A CHILD B", final, gates="A")
    dag = submit(user, "-append", "hold = true")
    (manager,) = managers(user)
    manager.kill()
    until(lambda: not is_running(str(user.folder / "t.dag")))
    user.pool.release(dag)
    assert submit(user) == dag
    user.paused("B")
    assert f"t.dag+{dag}" in say(user, "q")
    user.pool.remove(dag)
    say(user, "wait", "t.dag.dagman.log")
    assert int(user.read("uid")) != 0 and "DONE A" in user.read("t.dag.rescue001")
    assert not (user.folder / "t.dag.lock").exists()


def test_a_fetched_output_is_not_fetched_again_and_a_held_dag_can_be_removed(site, prepare):
    user = prepare(site.laptop, step("A", "in"), step("B", "A"), "PARENT A CHILD B", gates="A")
    user.write("t.dag", user.read("t.dag") + '\nVARS A leave_in_queue="true"')
    dag = submit(user)
    user.paused("B")
    user.write("A.txt", "changed")
    user.pool.hold(dag)
    until(lambda: "Stopping for now" in user.read("t.dag.dagman.out"))
    user.pool.remove(dag)
    say(user, "wait", "t.dag.dagman.log")
    assert user.read("A.txt") == "changed" and "DONE A" in user.read("t.dag.rescue001")
    assert not (user.folder / "t.dag.lock").exists()
    user.pool.remove(constraint="LeaveJobInQueue", force=True)


def test_a_spooled_job_never_runs_on_the_submit_node(site):
    job = {"universe": "scheduler", "shell": "true", "initialdir": str(site.root)}
    with pytest.raises(RefusedError, match="can be spooled"):
        site.laptop.pool.submit(job)
    job |= {"MY.DAG_Host": '"laptop"', "MY.ShouldTransferFiles": '"YES"'}
    queued = site.laptop.pool.submit(job)
    until(lambda: "stays idle" in str(site.laptop.pool.jobs(queued)[0].get("WaitReason")), PATIENCE_S)
    site.laptop.pool.remove(queued)
