"""DAGs on a real pool."""

import re
import shutil
from pathlib import Path

import pytest

from pycondor.classad import ClassAd
from pycondor.client import Description, JobsHeldError
from pycondor.client._dag.failures import failures_of
from pycondor.protocol.formats.dag_lock import is_running
from pycondor.protocol.formats.file_notes import suffix_for
from tests.dags.steps import codes, finish, signs, start, write, write_step_files
from tests.pool.harness import until

BY_HAND = """universe = scheduler
executable = /nowhere/condor_dagman
output = t.dag.lib.out
error = t.dag.lib.err
log = t.dag.dagman.log
My.OtherJobRemoveRequirements = "DAGManJobId =?= $(cluster)"
on_exit_remove = (ExitSignal =?= 11 || (ExitCode =!= UNDEFINED && ExitCode >=0 && ExitCode <= 2))
copy_to_spool = False
arguments = "-p 0 -f -l . -Lockfile t.dag.lock -Dag t.dag -MaxJobs 1 -CsdVersion $Version:' '23' '$ {}"
environment = "_CONDOR_DAGMAN_LOG=elsewhere.out _CONDOR_MAX_DAGMAN_LOG=0"
queue
"""


@pytest.fixture(autouse=True)
def files(workplace):
    write_step_files()


def test_nodes_run_in_order_with_their_variables_scripts_and_retries(cli, live):
    write(
        "JOB D {\nexecutable = step\narguments = $(JOB) $(Process) $(DAG_PARENT_NAMES)\nqueue 2\n}",
        "JOB skipped step.sub NOOP\nJOB old step.sub DONE\nJOB E step.sub",
        "PARENT A old CHILD B\nPARENT B CHILD C\nPARENT C skipped CHILD D\nPARENT D CHILD E",
        'VARS A more="one $(RETRY)" +Colour="\\"red\\""\nRETRY A 2',
        "SCRIPT DEFER 5 0 PRE B step pre $NODE\nSCRIPT POST B step post $RETURN $PRE_SCRIPT_RETURN",
        "SCRIPT PRE E step skip\nPRE_SKIP E 4",
        nodes="A B C",
    )
    codes(A=[1, 1], pre=[5], B=[3], skip=[4])
    ad = finish(live, dag := start(cli))
    assert signs()[:8] == ["A one 0", "A one 1", "A one 2", "pre B", "pre B", "B", "post 3 0", "C"]
    assert sorted(signs()[8:]) == ["D 0 C,skipped", "D 1 C,skipped", "skip"]
    assert (ad["ExitCode"], ad["DAG_NodesDone"], ad["DAG_NodeStates"]) == (0, 7, "d" * 7)
    jobs = live.history(constraint=f'DAGManJobId == {dag} && DAGNodeName == "A"')
    assert {(job["Colour"], job["JobBatchName"]) for job in jobs} == {("red", f"t.dag+{dag}")}
    assert cli("wait", "t.dag.dagman.log").status == cli("wait", "t.dag.nodes.log").status == 0
    assert "WARNING" not in (log := Path("t.dag.dagman.out").read_text()) and log.endswith("STATUS 0\n")
    assert "-force" in cli("submit-dag", "t.dag").err


def test_a_backslash_in_a_dags_path_is_not_doubled(cli, live):
    """On Windows that would break the path of a share."""
    write(nodes="A", name=(name := "a\\b.dag"))
    assert cli("submit-dag", name).status == 0
    live.wait(timeout_s=60)
    assert Path(f"{name}.dagman.out").read_text().endswith("STATUS 0\n")


def test_a_failed_dag_goes_on_from_its_rescue_file_and_force_begins_afresh(cli, live):
    write("PARENT A CHILD B\nPARENT B CHILD C\nRETRY B 5 UNLESS-EXIT 3", nodes="A B C D")
    codes(B=[1, 3])
    ad = finish(live, dag := start(cli))
    assert [ad[name] for name in ("ExitCode", "DAG_NodesFailed", "DAG_NodesFutile", "DAG_Status")] == [
        1,
        1,
        1,
        2,
    ]
    ((node, step, job, code, _),) = failures_of(ad)
    assert (node, step, code) == ("B", "JOB", 3) and live.history(job)[0]["DAGManNodeRetry"] == 1
    assert cli("watch", dag).out == f"t.dag+{dag}: 4 of 4 done (1 failed, 1 not run)\n"
    assert cli("watch", f"t.dag+{dag}") == cli("watch", dag)
    assert finish(live, start(cli))["ExitCode"] == 0
    assert sorted(signs()) == ["A", "B", "B", "B", "C", "D"]
    finish(live, start(cli, "-f"))
    assert len(signs()) == 10 and Path("t.dag.rescue001.old").exists()


def test_an_abort_removes_the_others_and_final_decides(cli, live):
    write("ABORT-DAG-ON B 9 RETURN 7\nRETRY B 3\nPARENT B CHILD C", nodes="A B C")
    Path("A.stop").touch(), codes(B=[9, 9])
    assert finish(live, start(cli))["ExitCode"] == 7 and "C" not in signs()
    write("ABORT-DAG-ON B 9", 'FINAL F step.sub\nVARS F more="$(DAG_STATUS) $(FAILED_COUNT)"', nodes="A B C")
    assert finish(live, start(cli))["ExitCode"] == 0 and signs()[-1] == "F 3 1"


def test_one_failed_job_fails_its_node_and_a_bad_description_does_too(cli, live):
    Path("0.stop").touch(), codes(**{"1": [6]})
    write(
        "JOB many {\nexecutable = step\narguments = $(Process)\nqueue 2\n}",
        "SCRIPT POST many step post $RETURN",
        "JOB bad {\nexecutable = absent\n}\nJOB late late.sub\nSCRIPT PRE late /bin/cp step.sub late.sub",
    )
    ad = finish(live, start(cli))
    assert ad["DAG_NodesFailed"] == 1 and {"post 6", "late"} <= set(signs())
    assert failures_of(ad) == [("bad", "SUBMIT", "", -1001, f"{Path.cwd()}/t.dag.dagman.out")]
    assert "Node bad cannot be submitted: t.dag:7, inline:1" in Path("t.dag.dagman.out").read_text()


def test_siblings_may_finish_and_a_rescue_runs_only_the_jobs_that_failed(cli, live):
    def run():
        Path("signs").write_text("")
        return finish(live, start(cli)), sorted(signs())

    def declare(items):
        write(
            "JOB many {\nexecutable = step\narguments = $(Item) $(Process)\nerror = e.$(Cluster)\n"
            f"queue in {items}\n}}\nTOLERANCE many 25% WAIT\nSCRIPT POST many post $RETURN $EXIT_CODE_LIST"
        )

    Path("post").write_text('#!/bin/sh\necho "post $2" >> signs; exit $1'), Path("post").chmod(0o755)
    declare("a b c d"), codes(b=[3, 4], d=[3, 5, 6])
    ad, signed = run()
    post, first, second = failures_of(ad)
    assert signed == ["a 0", "b 1", "c 2", "d 3", "post 0,3,0,3"] and post[:4] == ("many", "POST", "", 3)
    error_file = f"{Path.cwd()}/e.{first.job.split('.')[0]}{suffix_for(1)}"
    line = f"Node many: job {first.job} failed with exit code 3. See {error_file}"
    assert line in Path("t.dag.dagman.out").read_text() and line in Path("t.dag.rescue001").read_text()
    ad, signed = run()
    assert signed == ["b 1", "d 3", "post 0,4,0,5"]
    assert {each.error_file for each in failures_of(ad)[1:]} == {error_file, second.error_file}
    declare("a mended c d")
    ad, signed = run()
    assert signed == ["d 3", "mended 1", "post 0,0,0,6"] and ad["ExitCode"] == 0


@pytest.mark.parametrize(
    ("flags", "limit"),
    [(["-MaxJobs", 1], ""), ([], "CATEGORY ALL_NODES c\nMAXJOBS c 1"), ([], "CONFIG conf")],
)
def test_throttled_nodes_go_by_priority(cli, live, flags, limit):
    Path("conf").write_text("DAGMAN_MAX_JOBS_SUBMITTED = 1\n"), Path("C.stop").touch()
    write(limit, "PRIORITY C 5\nPRIORITY A -1", nodes="A B C D")
    dag = start(cli, *flags)
    until(lambda: live.jobs(dag, constraint="DAG_NodesReady == 3 && DAG_JobsRunning == 1"))
    assert [job["JobPrio"] for job in live.jobs(constraint="DAGManJobId > 0")] == [5]
    Path("C.stop").unlink(), finish(live, dag)
    assert signs() == ["C", "B", "D", "A"]


def test_held_jobs_count_as_idle_and_run_the_hold_script(cli, live):
    write('VARS ALL_NODES hold="true"\nSCRIPT HOLD ALL_NODES step held $JOB', nodes="A B C")
    dag = start(cli, "-maxidle", 2)
    until(lambda: sorted(signs()) == ["held A", "held B"])
    assert len(live.jobs()) == 3
    until(lambda: live.release(constraint="JobStatus == 5") and not live.jobs(dag))


def test_listings_show_a_dag_and_rm_takes_its_sub_dags_jobs_too(cli, live):
    Path("sub").mkdir(), Path("X.stop").touch()
    write("JOB X ../step.sub", name="sub/inner.dag")
    write("JOB Y step.sub\nJOB Z step.sub\nPARENT Y CHILD Z", name="part.dag")
    write(
        "SPLICE S part.dag\nSUBDAG EXTERNAL inner inner.dag DIR sub\nPARENT S CHILD inner\nFINAL F step.sub"
    )
    dag = start(cli)
    until(lambda: "X" in signs() and live.jobs(dag, constraint="DAG_NodesDone == 2 && DAG_JobsRunning == 1"))
    assert "running already" in cli("submit-dag", "t.dag").err
    (row,) = (line.split() for line in cli("q", dag).out.splitlines() if "t.dag+" in line)
    assert row[4:8] == ["2", "1", "_", "4"]
    listing = cli("q", "-dag", dag).out
    assert "DAG t.dag: 2 of 4 nodes done" in listing and " |-inner " in listing and "  |-X " in listing
    assert cli("watch", "-exit", "any,active").out == f"t.dag+{dag}: 2 of 4 done, 1 running, 1 idle\n"
    assert cli("rm", dag).status == 0
    assert finish(live, dag)["JobStatus"] == 3 and signs() == ["S+Y", "S+Z", "X", "F"]
    Path("X.stop").unlink()
    assert finish(live, start(cli))["ExitCode"] == 0 and signs()[4:] == ["X", "F"]


def test_a_held_dag_lets_its_jobs_go_on_and_a_broken_file_holds_it(cli, live):
    write("PARENT A CHILD B\nPARENT B CHILD C", nodes="A B C"), Path("A.stop").touch(), Path("B.stop").touch()
    dag = live.submit(Description.from_dag("t.dag")).cluster
    until(signs), live.hold(dag), until(lambda: not live.jobs(dag, constraint="RemoteHost =!= undefined"))
    Path("A.stop").unlink(), until(lambda: len(live.jobs()) == 1)
    assert "which is held" in cli("submit-dag", "t.dag").err
    Path("t.dag").rename("aside"), live.release(dag)
    until(lambda: live.jobs(dag, constraint='regexp("cannot go on.*does not exist", HoldReason)'))
    Path("aside").rename("t.dag"), live.release(dag), until(lambda: "B" in signs())
    live.hold(dag), until(lambda: not live.jobs(dag, constraint="RemoteHost =!= undefined"))
    live.remove(dag), live.wait(timeout_s=40), Path("B.stop").unlink()
    finish(live, start(cli))
    assert signs() == ["A", "B", "B", "C"]


def test_a_node_that_ends_while_its_dag_is_held_stays_done_after_a_removal(cli, live):
    write("PARENT A CHILD C\nDOT absent/t.dot", nodes="A B C"), codes(B=[1])
    Path("A.stop").touch(), Path("B.stop").touch()
    dag = start(cli)
    until(lambda: len(signs()) == 2), live.hold(dag)
    until(lambda: not live.jobs(dag, constraint="RemoteHost =!= undefined"))
    Path("A.stop").unlink(), Path("B.stop").unlink(), until(lambda: len(live.jobs()) == 1)
    live.remove(dag), live.wait(timeout_s=40)
    assert finish(live, start(cli))["ExitCode"] == 0 and sorted(signs()) == ["A", "B", "B", "C"]


def test_the_example_runs(cli, live, monkeypatch):
    shutil.copytree(Path(__file__).parents[2] / "examples", "examples")
    monkeypatch.chdir("examples/dag")
    assert cli("submit-dag", "words.dag").status == cli("wait", "words.dag.dagman.log").status == 0
    words = [word for path in Path("../folders/texts").iterdir() for word in path.read_text().split()]
    assert int(Path("total.out").read_text()) == len(words)


def test_a_job_waits_for_a_dag_and_goes_on_when_its_rescue_succeeds(cli, live):
    write(nodes="A"), codes(A=[1]), Path("A.stop").touch()
    dag = start(cli)
    job = live.submit({"executable": "step", "arguments": "next", "+AfterJobs": f'"t.dag+{dag}"'})
    Path("A.stop").unlink()
    with pytest.raises(JobsHeldError, match=f"job {dag}.0, which exited with code 1"):
        live.wait(job, timeout_s=60)
    start(cli), live.wait(timeout_s=60)
    assert signs() == ["A", "A", "next"]


def test_watch_counts_a_batch_by_its_latest_runs(cli, live):
    batch = {"executable": "step", "arguments": "$(Process)", "batch_name": "fit"}
    codes(**{"0": [1], "1": [1]}), Path("2.stop").touch()
    cluster = live.submit(batch, count=3).cluster
    live.remove(f"{cluster}.2"), live.wait(timeout_s=60)
    assert cli("watch", "fit").out == "fit: 3 of 3 done (2 failed, 1 removed)\n"
    live.wait(live.submit(batch | {"+RerunOf": f'"{cluster}.0"', "+RerunOfCluster": cluster}), timeout_s=60)
    assert cli("watch", "fit").out == "fit: 3 of 3 done (1 failed, 1 removed)\n"


def test_a_rescue_replaces_no_file_that_a_sandboxed_sibling_returned(cli, live):
    Path("job.sh").write_text('#!/bin/sh\n[ $1 = 0 ] || [ -e "$2" ] || exit 1\necho $1 > result\n')
    Path("job.sh").chmod(0o755)
    Path("node.sub").write_text(
        f"executable = job.sh\narguments = \"$(Process) '{Path('mended').absolute()}'\"\n"
        "should_transfer_files = YES\nqueue 2\n"
    )
    Path("work.dag").write_text("JOB a node.sub\nTOLERANCE a 0 WAIT\n")
    assert cli("submit-dag", "work.dag").status == 0
    live.wait()
    assert [path.read_text() for path in Path().glob("result*")] == ["0\n"]
    Path("mended").touch()
    assert cli("submit-dag", "work.dag").status == 0
    live.wait()
    assert sorted(path.read_text() for path in Path().glob("result*")) == ["0\n", "1\n"]


def status_ads():
    text = Path("status").read_text() if Path("status").exists() else ""
    return [ClassAd.parse(each) for each in re.findall(r"(?ms)^\[$.*?^\]$", text)]


def test_a_service_runs_beside_the_nodes_and_the_status_file_follows_them(cli, live):
    write(
        "SERVICE watcher step.sub\nNODE_STATUS_FILE status 0\nSAVE_POINT_FILE B\nRETRY B 1",
        "PARENT A CHILD B\nPARENT B CHILD C",
        nodes="A B C",
    )
    Path("watcher.stop").touch(), Path("A.stop").touch()
    codes(B=[1, 1])
    dag = start(cli, "-maxjobs", 1, "-maxidle", 1, "-update_submit")
    until(lambda: sorted(signs()) == ["A", "watcher"])
    until(lambda: [ad.get("StatusDetails") for ad in status_ads()] == [None, "not_idle", "", "", None])
    assert Path("t.dag.lock").exists() and Path("t.dag.condor.sub").exists()
    Path("A.stop").unlink()
    ad = finish(live, dag)
    assert (ad["ExitCode"], ad["DAG_NodesTotal"]) == (1, 3) and not Path("t.dag.lock").exists()
    assert live.history(constraint=f'DAGManJobId == {dag} && DAGNodeName == "watcher"')[0]["JobStatus"] == 3
    whole, *nodes, end = status_ads()
    assert [whole[name] for name in ("DagStatus", "NodesDone", "NodesFailed", "NodesFutile")] == [6, 1, 1, 1]
    states = [(each["Node"], each["NodeStatus"], each["RetryCount"]) for each in nodes]
    assert states == [("A", 5, 0), ("B", 6, 1), ("C", 7, 0)] and end["NextUpdate"] == 0
    assert Path("save_files/B-t.dag.save").read_text().splitlines()[1:] == ["DONE A"]
    assert (
        cli("submit-dag", "-no_submit", "-load_save", "B-t.dag.save", "-update_submit", "t.dag").status == 0
    )
    assert 'max_jobs"":1' in Path("t.dag.condor.sub").read_text()


def test_a_hand_written_job_is_a_dag_and_loses_its_lock_when_removed_on_hold(cli, live):
    write(nodes="A B")
    Path("A.stop").touch()
    Path("hand.sub").write_text(BY_HAND.format("-WaitForDebug"))
    assert "'-WaitForDebug' is not supported" in cli("submit", "hand.sub").err
    Path("hand.sub").write_text(BY_HAND.format("-Priority 4"))
    dag = live.submit(Path("hand.sub")).cluster
    until(lambda: signs() == ["A"])
    assert [job["JobPrio"] for job in live.jobs(constraint=f"DAGManJobId == {dag}")] == [4]
    live.hold(dag)
    until(lambda: "EXITING" in Path("elsewhere.out").read_text() and not is_running("t.dag"))
    assert Path("t.dag.lock").exists()
    live.remove(dag)
    finish(live, dag)
    until(lambda: not Path("t.dag.lock").exists())
