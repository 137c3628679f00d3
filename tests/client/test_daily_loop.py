"""Seeing what failed and running it again, against real daemons."""

import itertools
import os
from pathlib import Path

import pytest

from pycondor.classad import ClassAd, Expr
from pycondor.classad.endings import HAS_FAILED, Ending, ending_of
from pycondor.classad.privacy import public_view
from pycondor.client import (
    Description,
    JobId,
    JobsFailedError,
    JobsHeldError,
    RefusedError,
    ResourceUse,
    SubmitError,
)
from pycondor.client._jobs import rerun
from pycondor.client._jobs.report import summarise
from pycondor.client._jobs.selection import select
from pycondor.client._rpc.transport import run_blocking
from tests.client.commands import COLOUR, on_terminal

# It fails as its argument says, until the file `mended` exists.
SCRIPT = """#!/bin/sh
echo "ran $1" > "result.$1"
[ -e "$MENDED" ] && exit 0
case $1 in
  1|3) printf 'reading\\ncannot open %s.dat\\n\\n' "$1" >&2; exit 3;;
  2) kill -9 $$;;
esac
"""
names = (f"batch {number}" for number in itertools.count())


def submit(pool, script=SCRIPT, count=5, spool=None, **commands):
    Path("job.sh").write_text(script)
    os.chmod("job.sh", 0o755)
    usual = {"executable": "job.sh", "arguments": "$(Process)", "error": "err.$(Process)", "log": "log"}
    usual["environment"] = {"MENDED": os.path.abspath("mended")}
    submitted = pool.submit(usual | commands, count=count, spool=spool)
    pool.wait(submitted)
    return submitted.cluster


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_failures_are_reported_by_cause_and_rerun_until_all_have_succeeded(live, cli, transfer):
    cluster = submit(live, batch_name=(name := next(names)), should_transfer_files=transfer)
    report = live.report(name)
    assert (report.succeeded, report.failed, report.clusters) == (2, 3, [cluster])
    assert [(each.cause, [job.proc for job in each.jobs], each.error_line) for each in report.failures] == [
        ("exit code 3", [1, 3], "cannot open 1.dat"),
        ("signal 9 (SIGKILL)", [2], ""),
    ]
    shown = cli("report", cluster).out
    assert f"2 failed, exit code 3: {cluster}.1 {cluster}.3\n    cannot open 1.dat\n    See err.1\n" in shown
    assert f"Cluster {cluster} has 5 jobs: 2 succeeded, 3 failed." in cli("why", cluster).out
    assert live.why(str(cluster)).reason == "2 succeeded, 3 failed"
    assert sorted(cli("history", "-failed", name, "-af", "ProcId").out.split()) == ["1", "2", "3"]
    assert cli("wait", "log").status == 0
    for waited in (cli("wait", "-check", name), cli("wait", "-check", "log")):
        assert (waited.status, waited.out) == (
            1,
            "All jobs done.\n",
        ) and "2 failed, exit code 3" in waited.err

    once = live.rerun(cluster)
    assert list(once.jobs) == [JobId(cluster, proc) for proc in (1, 2, 3)]
    with pytest.raises(JobsFailedError, match="3 failed"):
        live.wait(cluster, check=True)
    Path("mended").touch()
    assert "3 job(s) submitted" in cli("rerun", name, "request_memory=200MB").out
    assert cli("wait", "-check", name) == cli("wait", "-check", "log") == (0, "All jobs done.\n", "")
    assert live.report(cluster).counts == "5 succeeded"
    assert [(ad["Args"], ad["RequestMemory"]) for ad in live.history(JobId(cluster + 2, 2))] == [("3", 200)]
    assert sorted(path.name for path in Path().glob("result*")) == [f"result.{n}" for n in range(5)]
    assert Path(f"err.3.{cluster}.3-1").read_text() == "reading\ncannot open 3.dat\n\n"
    assert "No job has failed" in cli("rerun", cluster).out
    assert len(live.rerun(cluster, all_jobs=True).jobs) == 5


@pytest.mark.parametrize("spool", [False, True], ids=["local", "spooled"])
def test_a_rerun_replaces_its_own_files_and_none_of_a_siblings(live, spool):
    script = "#!/bin/sh\nmkdir out; echo $1 $RUN > out/own$1\n[ $1$RUN = 1 ] && exit 1\necho $1 > out/sum\n"
    cluster = submit(live, script, 2, spool, should_transfer_files="YES")
    if spool:
        with pytest.raises(RefusedError, match="transfer-data"):
            live.rerun(cluster)
        live.transfer_data(cluster)
    again = live.rerun(cluster, {"environment": {"RUN": "again"}}).submitted
    live.wait(again, check=True)
    if spool:
        live.transfer_data(again)
    assert {path.name: path.read_text() for path in Path("out").iterdir()} == {
        "own0": "0\n",
        "own1": "1 again\n",
        "sum": "0\n",
        "sum.proc1": "1\n",
    }


@pytest.mark.parametrize("name", ["TransferInput", "In", "Cmd", "Out", "SUBMIT_Iwd"])
def test_a_rerun_sends_no_file_that_the_submit_node_chose(live, name, monkeypatch):
    cluster = submit(live, "#!/bin/sh\nexit 1\n", 1, True)
    live.transfer_data(cluster)
    Path("secret").touch()
    read = rerun.from_queue_and_history

    async def altered(*arguments):
        ads = await read(*arguments)
        ads[0][name] = os.path.abspath("secret")
        return ads

    monkeypatch.setattr(rerun, "from_queue_and_history", altered)
    with pytest.raises(RefusedError, match="cannot be shown to have got its files from here"):
        live.rerun(cluster)


@pytest.mark.parametrize("how", ["NO", "YES", "spooled"])
def test_the_standard_error_of_each_failed_run_is_kept_through_retries(live, how):
    script = '#!/bin/sh\necho >> "$MENDED"; echo "try $(wc -l < "$MENDED")" >&2; exit 1\n'
    transfer = "NO" if how == "NO" else "YES"
    cluster = submit(live, script, 1, how == "spooled", max_retries=2, should_transfer_files=transfer)
    live.transfer_data(cluster)
    assert {path.name: path.read_text() for path in Path().glob("err*")} == {
        **{f"err.0.{cluster}.0-{run}": f"try {run}\n" for run in (1, 2)},
        "err.0": "try 3\n",
    }
    assert live.report(cluster).restarts == {JobId(cluster, 0): 2}
    (ad,) = live.history(cluster)
    assert ad["LastErrorLine"] == "try 3" and "LastErrorLine" not in public_view(ad)


def test_a_parallel_job_is_rerun_with_all_its_groups(live, cli):
    lines = (
        "universe = parallel\nexecutable = /bin/sh\narguments = \"-c 'test -e mended'\"\nmachine_count = 1\n"
    )
    Path("job.sub").write_text(f"{lines}queue\nmachine_count = 2\nqueue\n")
    live.wait(cluster := live.submit("job.sub"))
    Path("mended").touch()
    live.wait(again := live.rerun(cluster).submitted, check=True)
    assert [len(ad["ParallelNodes"]) for ad in live.history(again)] == [3]


def test_a_held_job_is_named_by_wait_and_ends_a_check(live, cli):
    cluster = live.submit({"executable": "/bin/true", "log": "log", "input": "/bin/true"}).cluster
    live.wait(cluster)
    held = live.submit({"executable": "/bin/true", "log": "log", "hold": True}).cluster
    assert cli("wait", "-check", cluster) == (0, "All jobs done.\n", "")
    waited = cli("wait", "-check", cluster, held)
    assert (waited.status, waited.out) == (
        1,
        "",
    ) and f"1 held, submitted on hold at user's request: {held}.0" in waited.err
    assert "1 job(s) have not ended" in cli("rerun", held).out


def test_the_history_shows_how_each_job_ended_on_a_terminal_only(live, cli):
    cluster = submit(live, count=3)
    shown = COLOUR.sub("", on_terminal("history", str(cluster)))
    assert all(word in shown for word in ("ENDED", " ok ", " exit 3 ", " signal 9 "))
    assert " ST " in cli("history", cluster).out


def test_a_batch_name_selects_only_that_batch(live, cli):
    held = {"executable": "/bin/true", "hold": True}
    name, other = next(names), live.submit(held).cluster
    parts = [live.submit(held | {"batch_name": name}).cluster for _ in range(2)]
    live.edit(JobId(renamed := live.submit(held, count=2).cluster, 1), {"JobBatchName": name})
    assert cli("q", name, "-af:j", "JobPrio").out.split()[::2] == [
        f"{parts[0]}.0",
        f"{parts[1]}.0",
        f"{renamed}.1",
    ]
    assert cli("qedit", name, "priority", "4").status == 0
    assert cli("rm", name).out == f'All jobs in batch "{name}" have been marked for removal\n'
    assert [(ad["ClusterId"], ad["JobPrio"]) for ad in live.jobs()] == [(other, 0), (renamed, 0)]
    assert [ad["JobPrio"] for ad in live.history(name)] == [4, 4, 4]
    assert live.report(name).counts == "3 removed"


@pytest.mark.parametrize(
    ("words", "attribute", "value"),
    [
        (["request_memory", "4GB"], "RequestMemory", "4096"),
        (["RequestDisk=1 GB"], "RequestDisk", "1048576"),
        (["request_cpus", "1"], "RequestCpus", "1"),
        (["batch_name", "second try"], "JobBatchName", "second try"),
        (
            ["max_retries", "5"],
            "OnExitRemove",
            "NumJobCompletions > JobMaxRetries || ExitCode =?= 0 || ExitCode == 7",
        ),
        (["arguments", "a b"], "Args", "a b"),
        (["environment=A=1"], "Environment", "A=1"),
        (["+RequestMemry", "5"], "RequestMemry", "5"),
    ],
)
def test_qedit_takes_submit_names_and_units(live, cli, words, attribute, value):
    job = {"executable": "/bin/true", "hold": True, "request_cpus": 2, "on_exit_remove": "ExitCode == 7"}
    assert cli("qedit", cluster := live.submit(job).cluster, *words).status == 0
    assert str(live.jobs(cluster)[0][attribute]) == value


def test_an_edited_request_for_a_gpu_keeps_the_jobs_own_requirements(live):
    job = live.submit({"executable": "/bin/true", "hold": True, "requirements": "Memory > 7"})
    live.edit(job, {"request_gpus": 1})
    written = str(live.jobs(job)[0]["Requirements"])
    assert "Memory > 7" in written and "TARGET.GPUs >= RequestGPUs" in written


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("RequestMemry", "Did you mean RequestMemory?"),
        ("request_memroy", "Did you mean request_memory?"),
        ("next_job_start_delay", "would have no effect"),
        ("universe", "cannot be changed"),
        ("copy_to_spool", "cannot be changed"),
        ("cpus", "Did you mean request_cpus?"),
        ("getenv", "sets no variable"),
        ("hold", "pycondor release"),
        ("Args", "reads Arguments in its place"),
    ],
)
def test_an_edit_that_would_have_no_effect_is_refused(live, name, cause):
    job = live.submit({"executable": "/bin/true", "hold": True, "arguments": ["a b"]})
    before = live.jobs(job)
    with pytest.raises(SubmitError, match=cause.replace("?", "")):
        live.edit(job, {name: 5})
    assert [ad["Requirements"] for ad in live.jobs(job)] == [before[0]["Requirements"]]


def test_an_amount_that_python_gives_as_text_is_read_with_its_unit(live):
    live.edit(job := live.submit({"executable": "/bin/true", "hold": True}), {"RequestMemory": "4GB"})
    assert live.jobs(job)[0]["RequestMemory"] == 4096


def test_a_rerun_adds_variables_to_those_that_the_job_had(live, monkeypatch):
    monkeypatch.setenv("KEPT", "it's here")
    live.wait(first := live.submit(Description.from_command(["sh", "-c", "echo $KEPT $NEW; exit 1"])))
    monkeypatch.delenv("KEPT")
    live.wait(live.rerun(first, {"environment": "NEW=too"}).submitted)
    assert Path(f"pycondor-{first.cluster}.0.out").read_text() == "it's here too\n"


def test_of_two_reruns_at_once_only_one_is_queued(live):
    cluster, node = submit(live, "#!/bin/sh\nexit 1\n", 2), live._node
    slower = run_blocking(rerun.plan_rerun(node, select(cluster, None), {}, is_for_all=False))
    (quicker,) = live.rerun(JobId(cluster, 1), {"hold": True}).submitted
    with pytest.raises(RefusedError, match=f"job {quicker.cluster}.0 is already running this work again"):
        run_blocking(rerun.carry_out(node, slower))
    assert list(live.rerun(cluster).jobs) == [JobId(cluster, 0)]


def test_reruns_keep_the_order_of_after_however_often_they_are_made(live):
    first = live.submit({"executable": "/bin/true"})
    live.wait(second := live.submit({"executable": "/bin/false", "after": first}))
    live.wait(alone := live.rerun(second).submitted)
    assert "AfterJobs" not in live.history(alone)[0]
    one, two = live.rerun([first, second], all_jobs=True).submitted
    live.wait(two)
    assert live.history(two)[0]["AfterJobs"] == str(one.cluster)
    (one,) = live.rerun(first, {"hold": True}, all_jobs=True).submitted
    assert live.jobs(live.rerun(second).submitted)[0]["AfterJobs"] == str(one.cluster)


def test_a_check_ends_when_its_jobs_wait_behind_a_failure(live, cli):
    step = {"executable": "/usr/bin/test", "arguments": "-e mended", "log": "log"}
    chain = [live.submit(step)]
    for _ in range(3):
        chain.append(live.submit(step | {"after": [chain[-1]]}))
    cause = f"It waits for job {chain[0].cluster}.0, which exited with code 1"
    with pytest.raises(JobsHeldError, match=cause):
        live.wait(chain[-1], check=True)
    for words in ([each.cluster for each in chain], ["log"]):
        assert (waited := cli("wait", "-check", *words)).status == 1 and cause in waited.err
    Path("mended").touch()
    live.rerun(chain[0])
    assert cli("wait", "-check", chain[-1].cluster).status == 0


def test_a_check_of_jobs_that_nobody_knows_does_not_pass(live):
    live.wait([], check=True)
    with pytest.raises(JobsFailedError, match="no such job"):
        live.wait("a mistyped batch", check=True)


@pytest.mark.parametrize(
    ("words", "status", "said"),
    [
        (["-batch-name", "12", "--", "true"], 0, "will not take '12' for a batch's name"),
        (["-batch-name", "lr=0.1", "--", "true"], 0, "will not take 'lr=0.1' for a batch's name"),
        (["--", "wc", "a,b"], 0, "'a,b' cannot be sent"),
        (["copy_to_spool=true", "--", "sh", "a,b"], 1, "freezes sh, and not the script"),
    ],
)
def test_a_submit_says_what_will_not_work_as_it_seems_to(cli, words, status, said):
    Path("a,b").touch()
    ran = cli("submit", "-dry-run", "-", *words)
    assert ran.status == status and said in ran.err


def test_a_rerun_can_replace_the_requirements(live):
    cluster = submit(live, "#!/bin/sh\nexit 1\n", 1, requirements="Memory > 7", request_cpus=2)
    again = live.rerun(cluster, {"requirements": "Memory > 9"}).submitted
    live.wait(again)
    old, new = (str(live.history(each)[0]["Requirements"]) for each in (cluster, again))
    assert sorted(new.split(" && ")) == sorted(old.replace("> 7", "> 9").split(" && "))


@pytest.mark.parametrize(
    ("text", "ending"),
    [
        ("JobStatus = 4; ExitCode = 0; ExitBySignal = false", Ending.SUCCEEDED),
        ("JobStatus = 4; ExitCode = 2; JobSuccessExitCode = 2", Ending.SUCCEEDED),
        ("JobStatus = 4; ExitCode = 0; JobSuccessExitCode = 2", Ending.FAILED),
        ("JobStatus = 4; ExitBySignal = true; ExitSignal = 9", Ending.FAILED),
        ("JobStatus = 4; ExitCode = 0; FailedNodes = {}", Ending.SUCCEEDED),
        ("JobStatus = 4; ExitCode = 0; FailedNodes = {1}", Ending.FAILED),
        ("JobStatus = 3; ExitCode = 0; CompletionDate = 5; RemovedByPolicy = true", Ending.SUCCEEDED),
        ("JobStatus = 3; ExitCode = 1", Ending.REMOVED),
        ('JobStatus = 3; RemoveReason = "too long"; RemovedByPolicy = true', Ending.FAILED),
        ('JobStatus = 3; RemoveReason = "The job attribute PeriodicRemove expression"', Ending.FAILED),
        ("JobStatus = 5; ExitCode = 1", None),
    ],
)
def test_the_constraint_for_failures_agrees_with_the_function(text, ending):
    ad = ClassAd.parse(f"[{text}]")
    assert ending_of(ad) is ending
    assert Expr.parse(HAS_FAILED).evaluate(ad) is (ending is Ending.FAILED)


def test_a_rerun_of_a_dag_runs_only_the_nodes_that_are_not_done(live, cli):
    Path("node.sub").write_text("executable = /usr/bin/test\narguments = -e $(needs)\nerror = err\nqueue\n")
    nodes = 'JOB a node.sub\nVARS a needs="."\nJOB b node.sub\nVARS b needs="mended"\n'
    Path("work.dag").write_text(f"{nodes}PARENT a CHILD b\n")
    dag = live.submit(Description.from_dag("work.dag", force=True)).cluster
    waited = cli("wait", "-check", dag)
    assert waited.status == 1 and f"Node b: job {dag + 2}.0 failed with exit code 1" in waited.err
    assert f"Use `pycondor rerun {dag}`" in cli("rerun", dag + 2).err
    Path("mended").touch()
    live.rerun(name := f"work.dag+{dag}")
    live.wait(name, check=True)
    assert [ad.get("DAGNodeName") for ad in live.history(name)] == [None, "b", None, "b", "a"]


def test_a_dag_that_is_submitted_again_under_its_name_counts_by_that_run(live, cli):
    Path("work.dag").write_text("JOB a {\nexecutable = /usr/bin/test\narguments = -e mended\n}\n")
    for status in (1, 0):
        assert cli("submit-dag", "-batch-name", "twice", "work.dag").status == 0
        assert cli("wait", "-check", "twice").status == status
        Path("mended").touch()


def test_a_nodes_standard_error_outlasts_its_retry_and_its_rescue(live):
    node = "executable = /bin/sh\narguments = \"-c 'echo try $(RETRY) >&2; exit 1'\"\nerror = err"
    Path("work.dag").write_text(f"JOB a {{\n{node}\n}}\nRETRY a 1\n")
    live.wait(dag := live.submit(Description.from_dag("work.dag")).cluster)
    assert [Path(f"err.{dag + number}.0-1").read_text() for number in (1, 2)] == ["try 0\n", "try 1\n"]


def job(proc, seconds, memory_mib, **more):
    usual = {
        "ClusterId": 1,
        "ProcId": proc,
        "JobStatus": 4,
        "ExitCode": 0,
        "NumJobStarts": 1,
        "RequestCpus": 1,
    }
    used = {"LastRemoteWallClockTime": seconds, "MemoryUsage": memory_mib, "CpusUsage": 1.0}
    return ClassAd(usual | used | more)


@pytest.mark.parametrize(
    ("facts", "requests"),
    [
        ({}, {"request_memory": "1536MB"}),
        ({"RequestMemory": 1200, "RequestMemoryStated": True}, {}),
        ({"RequestMemory": 1010, "RequestMemoryStated": True}, {"request_memory": "1536MB"}),
        (
            {"RequestMemory": 8192, "RequestMemoryStated": True, "MemoryUsage": 1700},
            {"request_memory": "2GB"},
        ),
        ({"MemoryUsage": 0, "AllowedExecuteDuration": 3100}, {"allowed_execute_duration": "128m"}),
        ({"MemoryUsage": 0, "RequestCpus": 8, "CpusUsage": 3.9}, {"request_cpus": "4"}),
    ],
)
def test_the_requests_for_next_time_leave_room_and_waste_little(facts, requests):
    report = summarise([job(0, 100, 10, **facts), job(1, 3000, 1000, **facts)])
    assert report.next_requests == requests
    assert report.uses[0] == ResourceUse(
        resource="time",
        least=100,
        median=1550,
        most=3000,
        requested=facts.get("AllowedExecuteDuration"),
        histogram=[1, 0, 0, 0, 0, 0, 0, 1],
    )


def test_a_new_log_is_in_the_jobs_folder_as_its_other_files_are(live):
    Path("work").mkdir()
    cluster = submit(live, "#!/bin/sh\nexit 1\n", 1, initialdir="work")
    live.wait(live.rerun(cluster, {"log": "second", "output": "out"}).submitted)
    assert Path("work/second").exists() and Path("work/out").exists()
