"""What HTCondor's tools expect of a DAG: its lock, its submit file, its status file, services and flags."""

import re
from pathlib import Path

import pytest

from pycondor.classad import ClassAd
from pycondor.protocol.formats.dag_lock import DagLock, is_running, remove_unused_lock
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


def status_ads():
    text = Path("status").read_text() if Path("status").exists() else ""
    return [ClassAd.parse(each) for each in re.findall(r"(?ms)^\[$.*?^\]$", text)]


def test_a_lock_keeps_two_apart_and_its_file_stays_until_the_dag_has_ended():
    with DagLock("t.dag"):
        with pytest.raises(BlockingIOError), DagLock("t.dag", patience_s=0):
            pass
        remove_unused_lock("t.dag")
        assert is_running("t.dag")
    assert Path("t.dag.lock").exists() and not is_running("t.dag")
    remove_unused_lock("t.dag")
    assert not Path("t.dag.lock").exists()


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


def test_several_files_are_one_dag_and_sub_dags_get_their_submit_files(cli):
    Path("b").mkdir()
    write(nodes="A")
    write("JOB A inner.dag.condor.sub", name="b/u.dag"), write("JOB A none NOOP", name="b/inner.dag")
    Path("lines").write_text("+Colour = 3\n")
    flags = ["-no_submit", "-usedagdir", "-do_recurse", "-insert_sub_file", "lines", "-notification", "never"]
    assert "2 node(s)" in cli("submit-dag", *flags, "t.dag", "b/u.dag").out
    assert Path("t.dag.condor.sub").read_text().endswith("notification = never\n+Colour = 3\nqueue\n")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-Valgrind", "does not support HTCondor's -valgrind"),
        ("-schedd-address-file f", "with -name"),
        ("-SubmitMethod 0", "can only be 1"),
        ("-debug 8", "from 0 to 7"),
        ("-force -DoRecovery", "cannot be used together"),
        ("-outfile_dir missing", "Make that folder"),
        ("-load_save missing", "missing"),
        ("-append queue", "no queue line"),
        ("-notification sometimes", "sometimes"),
    ],
)
def test_a_faulty_flag_leaves_nothing_written(cli, flags, words):
    write(nodes="A")
    status, _, err = cli("submit-dag", "-no_submit", *flags.split(), "t.dag")
    assert status == 1 and words in err and not Path("t.dag.condor.sub").exists()
