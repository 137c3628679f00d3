"""`run -- COMMAND`, `submit -- COMMAND` and `copy_to_spool`, in a real pool."""

import os
import re
import signal
import subprocess
from pathlib import Path

import pytest

from pycondor.client import Description, JobsHeldError
from tests.client.commands import COMMAND, in_child

WORDS = ["a b", "", "it's", '"q"', "$HOME", "#x", "one\ntwo", "$$(Name)", "$(date)", " é\\"]
PLACES = {"in place": [], "sandbox": ["should_transfer_files=YES"], "spooled": ["-spool"]}


def left_over(pool):
    return sorted(path.name for folder in (Path(), pool.home / "streams") for path in folder.iterdir())


@pytest.mark.parametrize("place", PLACES)
def test_a_command_gets_its_words_and_input_and_gives_its_bytes_and_code(live, place):
    script = 'cat; printf "[%s]" "$@" "$MARK"; printf "\\377\\0" >&2; exit 3'
    ran = subprocess.run(
        [*COMMAND, "run", *PLACES[place], "success_exit_code=3", "--", "sh", "-c", script, "-", *WORDS],
        input=b"\xff\r\n",
        env=os.environ | {"MARK": "set"},
        capture_output=True,
    )
    assert ran.stdout == b"\xff\r\n" + "".join(f"[{word}]" for word in [*WORDS, "set"]).encode()
    assert (ran.returncode, ran.stderr, left_over(live), live.jobs()) == (3, b"\xff\0", [], [])


@pytest.mark.parametrize("place", ["in place", "spooled"])
def test_output_comes_while_the_job_runs_and_an_interruption_ends_it(live, place):
    words = [*COMMAND, "run", *PLACES[place], "--", "sh", "-c", "echo first; exec sleep 100"]
    with subprocess.Popen(words, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"first\n"
        child.terminate()
        assert child.stdout.read() == b""
    assert (child.returncode, left_over(live), live.jobs()) == (128 + signal.SIGTERM, [], [])


def test_a_sweep_gives_each_jobs_output_whole_and_in_order_and_the_highest_code(live, cli):
    for name, code in (("a b.dat", "exit 0"), ("c.dat", "kill -9 $$"), ("d.dat", "exit 2")):
        Path(name).write_text(f'echo "$0"; echo end; {code}')
    status, out, err = cli("run", "-queue", "f matching *.dat", "--", "sh", "$(f)")
    assert (status, out) == (137, "a b.dat\nend\nc.dat\nend\nd.dat\nend\n")
    assert "1 failed, signal 9" in err and ".pycondor-run" not in err
    assert err.endswith("3 job(s): 1 succeeded, 2 failed.\n")


def test_a_program_that_is_missing_ends_as_in_a_shell(live, cli):
    status, _, err = cli("run", "--", "no-such-program")
    assert (status, "does not exist" in err, live.jobs()) == (127, True, [])


def test_a_command_after_a_failure_is_given_up_and_promised_nothing(live, cli):
    live.wait(failed := live.submit({"executable": "/bin/false"}).cluster)
    status, _, err = cli("run", "-after", failed, "--", "true")
    assert status == 1 and f"job {failed}.0, which exited with code 1" in err and "goes on" not in err


def test_after_starts_no_temporary_pool(cli, monkeypatch):
    monkeypatch.setenv("PYCONDOR_HOME", os.path.abspath("home"))
    assert "a temporary one has no jobs to wait for" in cli("run", "-after", "1", "--", "true").err


def test_run_takes_a_script_and_its_arguments(live, cli):
    Path("fit.sh").write_text('#!/bin/sh\necho "$@"\n')
    assert cli("run", "fit.sh", "a", "request_cpus=1", "b") == (0, "a b\n", "")


def test_the_api_returns_or_raises(live):
    ran = live.run(["sh", "-c", "cat; kill $$"], input=b"in")
    assert (ran.exit_code, ran.stdout, ran.stderr) == (-signal.SIGTERM, b"in", b"")
    with pytest.raises(TypeError, match="use submit and wait"):
        live.run(Description.from_mapping({"executable": "/bin/true"}))
    with pytest.raises(JobsHeldError, match="/no/such"):
        live.run(["/no/such"])
    for kept in (live.home / "streams").iterdir():  # The input of the job that failed.
        kept.unlink()


def test_submit_says_where_the_output_goes_and_that_it_passes_on_no_input(live):
    status, out, err = in_child("submit", "--", "echo", "hi", stdin="unread")
    live.wait()
    (path,) = Path().glob("pycondor-*.0.out")
    assert (status, path.read_text(), f"goes to {path}," in out) == (0, "hi\n", True)
    assert "do not get this command's standard input" in err


def test_a_frozen_executable_outlasts_its_original_and_old_copies_go_unless_in_use(live):
    def submit(word, mode):
        Path("fit.sh").write_text(f"#!/bin/sh\necho {word}\n")
        commands = {"executable": "fit.sh", "output": word, "should_transfer_files": mode}
        return live.submit(commands | {"copy_to_spool": True, "hold": True})

    unused = Path(".fit.frozen-0123456789ab.sh")
    unused.touch()
    first = submit("one", "NO")
    for path in Path().glob(".fit.frozen-*.sh"):
        os.utime(path, (0, 0))
    second = submit("two", "YES")
    Path("fit.sh").unlink()
    live.release([first, second])
    live.wait([first, second])
    assert (Path("one").read_text(), Path("two").read_text(), unused.exists()) == ("one\n", "two\n", False)


def test_a_program_of_the_systems_is_frozen_in_the_users_folder(live):
    live.wait(live.submit({"executable": "/usr/bin/true", "copy_to_spool": True}), check=True)
    assert len(list(Path().glob(".true.frozen-*"))) == 1


def test_a_rerun_of_a_command_has_its_input_and_writes_files(live, cli):
    assert live.run(["sh", "-c", "cat; test -e mended"], input=b"in").exit_code == 1
    cluster = live.history(limit=1)[0]["ClusterId"]
    Path("mended").touch()
    again = cli("rerun", "-wait", cluster)
    assert again.status == 0 and f"such as pycondor-{cluster}.0.out and" in again.out
    assert Path(f"pycondor-{cluster}.0.out").read_text() == "in"


@pytest.mark.parametrize(
    ("queue", "items"),
    [
        (["x in a b", "request_memory=77MB", "unused=1"], ["a", "b"]),
        (["x", "in", "a=1", "b=2", "request_memory=77MB"], ["a=1", "b=2"]),
        (["x in", "a=1", "REQUEST_MEMORY = 77MB"], ["a=1"]),
        (["2", "x=c", "request_memory=77MB"], ["c", "c"]),
    ],
)
def test_settings_may_follow_the_queue_statement(cli, queue, items):
    ads = cli("submit", "-dry-run", "-", "-queue", *queue, "--", "echo", "$(x)").out
    assert re.findall(r'(?m)^Arg\w* = "(.+)"', ads) == items
    assert ads.count("RequestMemory = 77\n") == len(items)
