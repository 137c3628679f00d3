"""The commands against real daemons."""

import json
import re
import signal
import subprocess
from pathlib import Path

import pytest

from pycondor.client._rpc.transport import BlockingTransport
from pycondor.protocol.host import own_account
from tests.client.commands import COLOUR, COMMAND, in_child, on_terminal, write_submit_file

SLEEPER = ("executable = /bin/sleep", "arguments = 600")
MIXED = (
    "executable = /bin/sh",
    "arguments = \"-c '$(script)'\"",
    "error = err.$(Process)",
    "queue script from (\nexit 0\nexit 3\nkill -9 $(DOLLAR)$(DOLLAR)\n)",
)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Where temporary pools go."""
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "scratch"))
    return tmp_path / "scratch"


@pytest.fixture
def connections(monkeypatch):
    """The daemons that this process has connected to, once for each time."""
    made, connect = [], BlockingTransport.connect

    def counted(self, home, service):
        made.append(service)
        return connect(self, home, service)

    monkeypatch.setattr(BlockingTransport, "connect", counted)
    return made


def run_until_running():
    name = write_submit_file(*SLEEPER, "queue")
    child = subprocess.Popen(
        [*COMMAND, "run", name], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
    )
    assert any("1 running" in line for line in child.stdout)
    return child


def test_submit_wait_and_history(live, cli):
    status, out, err = in_child("submit", stdin="executable = /bin/true\nlog = ./job.log\nqueue 2")
    cluster = int(out.split()[-1].removesuffix("."))
    assert (status, out, err) == (0, f"Submitting job(s)..\n2 job(s) submitted to cluster {cluster}.\n", "")
    assert cli("wait", "job.log") == cli("wait", cluster) == (0, "All jobs done.\n", "")
    assert sorted(cli("history", cluster, "-af", "ProcId", "ExitCode").out.splitlines()) == ["0 0", "1 0"]
    _, row = cli("history", cluster, "-match", 1).out.splitlines()
    assert (row.split()[5], row.split()[-1]) == ("C", "/bin/true")
    assert "neither the queue nor the history" in cli("wait", 10**9).err


def test_wait_looks_up_many_jobs_and_clusters_together(live, cli, connections):
    jobs = live.submit({"executable": "/bin/true", "hold": True}, count=30)
    clusters = [live.submit({"executable": "/bin/true", "hold": True}).cluster for _ in range(3)]
    live.remove([*jobs.job_ids[1:], clusters[0]])
    connections.clear()
    assert cli("wait", "-wait", 0, *jobs.job_ids, *clusters)[:2] == (1, "Time expired.\n")
    assert len(connections) == 3  # The queue, the history and the wait.
    assert f"{jobs.cluster}.30 is in neither" in cli("wait", *jobs.job_ids, f"{jobs.cluster}.30").err


def test_many_clusters_are_changed_together_and_reported_apart(live, cli, connections):
    waiting = {"executable": "/bin/true", "requirements": "false"}
    first, held, last = (live.submit(waiting | {"hold": n == 1}).cluster for n in range(3))
    connections.clear()
    status, out, err = cli("hold", last, held, 10**9, first, last)
    assert len(connections) == 1
    assert out.splitlines() == [f"All jobs in cluster {each} have been held" for each in (last, first)]
    assert status == 1
    assert err.splitlines() == [
        f"Couldn't find/hold all jobs in cluster {held}",
        f"Job {held}.0 already held",
        f"Couldn't find/hold all jobs in cluster {10**9}",
    ]


def test_wait_is_not_misled_by_the_finished_jobs_of_an_earlier_submit(live, cli):
    live.wait(live.submit({"executable": "/bin/true", "log": "job.log"}))
    live.submit({"executable": "/bin/true", "log": "job.log", "hold": True})
    assert cli("wait", "-wait", 0, "job.log") == (1, "Time expired.\n", "")


def test_the_queue_as_other_tools_parse_it(live, cli):
    name = write_submit_file(*SLEEPER, "hold = true", "queue 2")
    first, dash, last = cli("submit", "--terse", name).out.split()
    assert (dash, last) == ("-", first[:-1] + "1")
    assert cli("q", first, last, "-af:jr", "JobStatus") == (0, f"{first} 5\n{last} 5\n", "")
    assert json.loads(cli("q", first, "-json").out)[0]["Cmd"] == "/bin/sleep"
    lines = cli("q", "-nobatch").out.splitlines()
    start = next(index for index, line in enumerate(lines) if line.startswith(" ID "))
    rows = [line.split() for line in lines[start + 1 : lines.index("", start)]]
    assert [(row[0], row[5]) for row in rows] == [(first, "H"), (last, "H")]
    assert (
        f"Total for {own_account()}: 2 jobs; 0 completed, 0 removed, 0 idle, 0 running, 2 held"
        in cli("q").out
    )
    assert f"** Proc {int(first[:-2]) + 1}.1:\n" in cli("submit", "-verbose", name).out


def test_a_terminal_also_gets_the_reasons_but_no_escape_sequences(live, cli):
    cluster = live.submit({"executable": "/bin/true", "requirements": "false"}).cluster
    live.hold(cluster, reason="see \x1b[2J me")
    shown = COLOUR.sub("", on_terminal("q"))
    assert f"Job {cluster}.0 is held: see" in shown
    assert "\x1b" not in shown + on_terminal("q", "-af", "HoldReason")
    assert "is held" not in cli("q").out


def test_hold_release_and_rm_report_as_htcondor_does(live, cli):
    cluster = live.submit({"executable": "/bin/true", "requirements": "false"}, count=3).cluster
    job = f"{cluster}.0"
    assert cli("hold", job, "-reason", "for lunch") == (0, f"Job {job} held\n", "")
    assert "for lunch" in cli("q", "-hold").out
    status, _, err = cli("hold", job)
    assert status == 1
    assert err.startswith(f"Job {job} ") and "already held" in err
    assert cli("release", cluster) == (0, f"All jobs in cluster {cluster} have been released\n", "")
    assert cli("release", cluster).err.startswith(f"Couldn't find/release all jobs in cluster {cluster}\n")
    assert cli("rm", "-forcex", job).status == 1
    assert cli("rm", job, f"{cluster}.9") == (
        1,
        f"Job {job} marked for removal\n",
        f"Job {cluster}.9 not found\n",
    )
    assert cli("rm", "-const", "ProcId==1").out == (
        "All jobs matching constraint (ProcId==1) have been marked for removal\n"
    )
    assert cli("rm", "-all") == (0, "All jobs have been marked for removal\n", "")
    live.wait()
    assert cli("rm", "-all") == (0, "There are no jobs in the queue\n", "")


def test_status_lists_slots_and_daemons(live, cli):
    slot = live.ads(constraint="PartitionableSlot")[0]
    assert cli("status").out.splitlines()[2].split()[:3] == [slot["Name"], slot["OpSys"], slot["Arch"]]
    assert slot["Name"] in cli("status", slot["Machine"].split(".")[0], "-af", "Name").out.split()
    assert cli("status", "no-such-machine") == (0, "", "")
    assert "TotalIdleJobs" in cli("status", "-schedd").out
    assert {"Machine", "Scheduler"} <= set(cli("status", "-any", "-af", "MyType").out.split())


def test_history_goes_forwards_and_stops_at_a_job(live, cli):
    held = {"executable": "/bin/true", "hold": True}
    first, second, third = (
        live.submit(held | {"batch_name": name}).cluster for name in ("one", "one", "two")
    )
    for cluster in (first, second, third):
        live.remove(cluster)
        live.wait(cluster)

    def listed(*words):
        return [int(word) for word in cli("history", *words, "-af", "ClusterId").out.split()]

    assert listed("-since", first) == listed("-scanlimit", 2) == [third, second]
    assert listed("-since", second, first, third, "-constraint", "JobStatus == 3") == [third]
    assert listed("-since", first, "one") == [second]
    assert listed("-forwards", "-limit", 2, first, second, third) == [first, second]
    assert listed("-forwards", "-since", first) == [second, third]
    assert listed("-completedsince", "time() + 9") == []


def test_pool_takes_any_name_of_the_own_manager_and_no_other(live, cli):
    (collector,) = live.ads("Collector")
    port = int(collector["MyAddress"].strip("<>").rpartition(":")[2])
    for name in (collector["Machine"].upper(), collector["MyAddress"], "localhost", f"127.0.0.1:{port}"):
        assert cli("q", "-pool", name, "-af", "ClusterId") == (0, "", "")
    job = live.submit({"executable": "/bin/true", "hold": True})
    status, _, err = cli("rm", "-pool", f"127.0.0.1:{port - 1}", job.cluster)
    assert status == 1 and "is not this node's pool" in err and "PYCONDOR_HOME" in err
    assert live.jobs(job)[0]["JobStatus"] == 5


def test_the_rarer_views_of_a_pool(live, cli):
    name = write_submit_file(*SLEEPER, "requirements = false", "input = missing", "queue 2")
    assert cli("submit", name).status == 1
    cluster = cli("submit", "-terse", "-factory", "-disable", name).out.partition(".")[0]
    assert re.search(rf"{cluster}\. .* 2 +0 +2 +0 +2 Done\n", cli("q", "-factory", "-limit", 1).out)
    assert re.search(rf" {cluster}\.1 .*Vanilla", cli("q", "-analyze:summary").out)
    assert cli("q", "-schedd-constraint", "true", "-af", "ProcId").out == "0\n1\n"
    assert cli("q", "-schedd-constraint", "false", "-af", "ProcId") == (0, "", "")
    user, machine = live.jobs()[0]["User"], live.ads()[0]["Machine"]
    assert cli("status", "-submitters", "-af", "Name", "IdleJobs").out == f"{user} 2\n"
    assert cli("status", "-submitters").out.split()[-4:] == ["Total", "0", "2", "0"]
    assert cli("status", "-compact", "-direct", machine).out.splitlines()[2].split()[::3][:2] == [
        machine,
        "4",
    ]
    assert cli("q", "-reverse-analyze").out.startswith(machine)
    assert cli("reschedule") == (0, 'Sent "Reschedule" command to local schedd\n', "")
    assert cli("reschedule", "-all").status == 0


def test_condor_run_and_condor_ssh_to_job_give_their_lines_to_a_shell(live):
    line = "x=b; echo \"a $x $(echo c) \\$(Process)\" '$$(Cpus)' | tr b B; cat; exit 3"
    assert in_child("run-shell", "-a", "x = 1", line, stdin="not read")[:2] == (
        3,
        "a B c $(Process) $$(Cpus)\n",
    )
    job = live.submit({"executable": "/bin/sleep", "arguments": "600"}).job_ids[0]
    done = in_child(
        "ssh-to-job", "-auto-retry", "-shells", "no-such,sh", f"{job}.0", "tr -d b;", "exit 4", stdin="abc"
    )
    assert done[:2] == (4, "ac")


def test_run_names_the_failed_jobs(live):
    status, _, err = in_child("run", write_submit_file(*MIXED))
    assert status == 1
    assert re.search(r"1 failed, exit code 3: \d+\.1\n(    .*\n)?    See err.1\n", err)
    assert re.search(r"1 failed, signal 9 \(SIGKILL\): \d+\.2\n(    .*\n)?    See err.2\n", err)
    assert err.endswith("3 job(s): 1 succeeded, 2 failed.\n")


def test_run_stops_when_only_held_jobs_remain(live):
    status, _, err = in_child("run", write_submit_file(*SLEEPER, "hold = true", "queue"))
    assert status == 1
    assert "1 held, submitted on hold" in err
    assert "pycondor release" in err


def test_an_interrupted_run_leaves_its_jobs_in_a_standing_pool(live, cli):
    with run_until_running() as child:
        child.terminate()
        assert "The jobs go on" in child.communicate()[1]
    (job,) = live.jobs()
    assert job["RemoteHost"] in cli("q", "-run").out


def test_run_starts_a_temporary_pool_and_leaves_nothing(scratch):
    name = write_submit_file("executable = /bin/echo", "arguments = hi", "output = out", "queue")
    shown = on_terminal("run", name)
    assert "] 1 of 1 done" in shown
    assert "All 1 job(s) succeeded" in shown
    assert Path("out").read_text() == "hi\n"
    assert list(scratch.iterdir()) == []


def test_a_terminated_run_takes_its_temporary_pool_with_it(scratch):
    with run_until_running() as child:
        child.terminate()
        assert "Stopping the temporary pool" in child.communicate()[1]
    assert child.returncode == 128 + signal.SIGTERM
    assert list(scratch.iterdir()) == []


def test_run_gives_up_on_a_job_that_a_temporary_pool_cannot_match(scratch):
    status, _, err = in_child("run", write_submit_file(*SLEEPER, "request_cpus = 100000", "queue"))
    assert status == 1
    assert "Gave up on 1 job(s) that this machine cannot run: " in err


def test_run_shows_why_a_temporary_pool_did_not_start(scratch, monkeypatch):
    monkeypatch.setenv("_CONDOR_NUM_CPUS", "lots of")
    status, _, err = in_child("run", write_submit_file(*SLEEPER, "queue"))
    assert status == 1
    assert "NUM_CPUS" in err
    assert list(scratch.iterdir()) == []
