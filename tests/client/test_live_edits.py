"""Editing jobs, and looking at them while they run."""

import asyncio
import subprocess
from pathlib import Path

import pytest

from pycondor.classad import Expr
from pycondor.client import AsyncPool, JobId, RefusedError
from pycondor.client.cli.commands.watch import Batch, picture
from pycondor.protocol.host import own_account
from tests.client.commands import COLOUR, COMMAND, on_terminal, write_submit_file

HELD = {"executable": "/bin/true", "hold": "true"}
EXITS = {"executable": "/bin/sh", "arguments": "\"-c 'exit $(Process)'\""}


def values(pool, jobs, name):
    return [job.evaluate(name) for job in pool.jobs(jobs)]


@pytest.fixture
def talker(live):
    """A job in a sandbox that writes a little, and ends with a last line once the file `go` exists."""
    Path("talk.sh").write_text(
        "#!/bin/sh\necho note > notes.txt; echo oops >&2; echo first\n"
        f"until [ -e '{Path.cwd()}/go' ]; do sleep 0.05; done; echo last\n"
    )
    Path("talk.sh").chmod(0o755)
    job = {"executable": "talk.sh", "output": "out", "error": "err", "should_transfer_files": "YES"}
    return live.submit(job).job_ids[0]


def test_edit_stores_values_as_they_are_and_expressions_as_expressions(live):
    held = live.submit(HELD, count=2)
    result = live.edit(held, {"Note": "1 + 1", "Sum": Expr.parse("ProcId + 1")}, constraint="ProcId == 1")
    assert (result.changed, result.refused) == ([held.job_ids[1]], {})
    assert (values(live, held, "Note")[1], values(live, held, "Sum")[1]) == ("1 + 1", 2)
    assert "Note" not in live.jobs(held)[0]
    with pytest.raises(RefusedError, match="Owner"):
        live.edit(held, {"Owner": "user2"})
    with pytest.raises(ValueError, match="name the jobs"):
        live.edit(None, {"Note": 1})


def test_qedit_reports_as_htcondor_does(live, cli):
    cluster = live.submit(HELD, count=3).cluster
    assert cli("qedit", cluster, "Foo", "-5", 'Bar="x y"') == (
        0,
        'Set attribute "Bar" for 3 matching jobs.\nSet attribute "Foo" for 3 matching jobs.\n',
        "",
    )
    assert cli("qedit", own_account(), "Foo", "Foo2 ?: 1").status == 0
    assert cli("qedit", "-constraint", "ProcId == 1", "Foo2", "2").status == 0
    assert cli("qedit", f"{cluster}.2", "-owner", own_account(), "Foo=3").status == 0
    assert (values(live, cluster, "Foo"), values(live, cluster, "Bar")) == ([1, 2, 3], ["x y"] * 3)
    assert cli("qedit", "9999.0", "Foo", "1") == (1, "", "Job 9999.0 not found\n")
    assert "No job in the queue matches" in cli("qedit", "-constraint", "false", "Foo", "1").err
    assert cli("qedit", cluster, "ClusterId", "1").status == 1


def test_prio_sets_and_changes_in_silence(live, cli):
    cluster = live.submit(HELD, count=3).cluster
    for words in (["-p", "5", f"{cluster}.0"], ["+2", cluster], ["-3", f"{cluster}.1"], ["-a", "+1"]):
        assert cli("prio", *words) == (0, "", "")
    assert [job["JobPrio"] for job in live.jobs(cluster)] == [8, 0, 3]
    assert cli("prio", "-p", "-1", "9999") == (1, "", "Cluster 9999 not found\n")


def test_tail_follows_a_job_to_its_end_and_then_reads_what_came_back(talker, live, cli):
    with subprocess.Popen(
        [*COMMAND, "tail", "-f", str(talker)], stdout=subprocess.PIPE, text=True
    ) as follower:
        try:
            assert follower.stdout.readline() == "first\n"
            assert cli("tail", talker.cluster) == (0, "first\n", "")
            assert cli("tail", "-maxbytes", "3", talker).out == "st\n"
            assert cli("tail", "-stderr", "-no-stdout", talker).out == "oops\n"
            assert cli("tail", talker, "notes.txt").out == "note\n"
            assert "missing.txt" in cli("tail", talker, "missing.txt").err
        finally:
            Path("go").touch()
        assert follower.stdout.read() == "last\n"
    assert follower.returncode == 0
    live.wait(talker)
    assert cli("tail", "-f", "-maxbytes", "5", talker) == (0, "last\n", "")
    assert "missing.txt is not there" in cli("tail", talker, "missing.txt").err


def test_tail_says_why_there_is_nothing_to_show(live, cli):
    assert "neither the queue nor the history" in cli("tail", "9999.0").err
    cluster = live.submit(HELD).cluster
    status, out, err = cli("tail", cluster)
    assert (status, out) == (1, "")
    assert f"is not running. `pycondor tail -f {cluster}.0` waits" in err
    live.release(cluster)
    live.wait(cluster)
    assert "kept no stdout. Set `output`" in cli("tail", cluster).err


def test_the_async_pool_edits_and_tails(talker, live):
    async def scenario():
        pool, seen = AsyncPool(live.home), b""
        assert (await pool.edit(talker, {"Note": 1})).changed == [talker]
        async for piece in pool.tail(talker, follow=True, max_bytes=None):
            seen += piece
            Path("go").touch()
        with pytest.raises(RefusedError):
            await anext(pool.tail(JobId(9999, 0)))
        return seen

    assert asyncio.run(scenario()) == b"first\nlast\n"


def test_watch_prints_plain_lines_until_the_jobs_have_finished(live, cli):
    assert cli("watch") == (0, "There are no jobs to watch.\n", "")
    cluster = live.submit(EXITS | {"hold": "true", "batch_name": "sweep"}, count=3).cluster
    status, out, _ = cli("watch", "-batches", "sweep", "-exit", "any,held,7")
    assert (status, out.splitlines()[0]) == (7, "sweep: 0 of 3 done, 3 held")
    with subprocess.Popen([*COMMAND, "watch"], stdout=subprocess.PIPE, text=True) as watcher:
        try:
            assert watcher.stdout.readline() == "sweep: 0 of 3 done, 3 held\n"
        finally:
            live.release(cluster)
        assert watcher.stdout.read().endswith("sweep: 3 of 3 done (2 failed)\n")
    assert watcher.returncode == 0
    shown = COLOUR.sub("", on_terminal("watch", str(cluster)))
    assert f"sweep [{'#' * 8}{'x' * 18}] 3 of 3 done (2 failed)\n" in shown


@pytest.mark.parametrize(("width", "height"), [(79, 23), (30, 3), (8, 1)])
def test_the_bars_fit_the_window_and_running_batches_stay_in_view(width, height):
    batches = [Batch("a long name " * 9, total=10**6, idle=10**6) for _ in range(40)]
    lines = picture([*batches, Batch("b", total=4, running=4)], ["a note " * 50], width, height)
    assert len(lines) == height
    assert max(map(len, lines)) <= width
    assert lines[0].startswith("b ")


def test_jobs_that_are_held_back_do_not_count_as_done(live, cli):
    cluster = live.submit(
        {"executable": "/bin/true", "requirements": "false", "max_idle": 2}, count=9
    ).cluster
    (row,) = [line for line in cli("q").out.splitlines() if f"ID: {cluster}" in line]
    assert row.split()[5:9] == ["_", "_", "2", "9"]
    assert cli("watch", "-exit", "all,idle").out.startswith(f"ID: {cluster}: 0 of 9 done, 9 idle\n")
    counts = []
    with pytest.raises(TimeoutError):
        live.wait(cluster, timeout_s=0, progress=counts.append)
    assert counts[0].idle == 9


def test_run_judges_jobs_that_stay_in_the_queue_by_their_own_success_code(live, cli):
    lines = ["executable = /bin/false", "leave_in_queue = true"]
    status, _, err = cli("run", write_submit_file(*lines, "queue"))
    assert (status, "1 failed, exit code 1" in err) == (1, True)
    status, out, _ = cli("run", write_submit_file(*lines, "success_exit_code = 1", "queue 2"))
    assert (status, "All 2 job(s) succeeded" in out) == (0, True)
    assert "Total for all users: 3 jobs; 3 completed, 0 removed" in cli("q").out


@pytest.mark.parametrize("words", [["q"], ["q", "-nobatch"], ["status"], ["history"]], ids=" ".join)
def test_colour_changes_nothing_else_and_can_be_turned_off(live, cli, monkeypatch, words):
    live.submit(HELD)
    coloured = on_terminal(*words)
    assert COLOUR.search(coloured)
    piped = cli(*words).out
    heading = next(line for line in piped.splitlines() if "OWNER" in line or "OpSys" in line)
    assert heading.replace(" ST COMPLETED", " ENDED     COMPLETED") in COLOUR.sub("", coloured).splitlines()
    monkeypatch.setenv("NO_COLOR", "1")
    assert "\x1b" not in piped + on_terminal(*words)
