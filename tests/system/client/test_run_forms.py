"""The slower cases of `pycondor run`: commands and DAGs in a temporary pool, retries, and much output."""

import asyncio
import subprocess
from pathlib import Path

from pycondor.client import AsyncPool, Description, Pool
from tests.client.commands import COMMAND, in_child
from tests.client.conftest import live, module_pool  # noqa: F401


def test_a_command_needs_no_pool_and_says_nothing_of_its_own():
    assert in_child("run", "--", "sort", stdin="b\na\n") == (0, "a\nb\n", "")
    assert [*Path().iterdir(), *(Pool().home / "streams").iterdir()] == []


def test_a_dag_names_its_failed_node_and_goes_on_from_there():
    Path("a.sub").write_text("shell = echo ran >> a.runs\nqueue\n")
    Path("b.sub").write_text("shell = test -e mended\nerror = b.err\nqueue\n")
    Path("work.dag").write_text("JOB a a.sub\nJOB b b.sub\nPARENT a CHILD b\n")
    status, _, err = in_child("run", "work.dag")
    assert status == 1 and "Node b: job" in err and err.endswith("1 of 2 node(s) succeeded.\n"), err
    Path("mended").touch()
    status, out, _ = in_child("run", "work.dag")
    assert (status, "All 2 node(s) succeeded" in out, Path("a.runs").read_text()) == (0, True, "ran\n")


def test_a_job_that_starts_again_has_its_last_output_shown_whole(live):  # noqa: F811
    script = "test -e seen && echo second and longer && exit\n"
    script += "echo first; until test -e seen; do sleep 0.05; done; exit 1"
    words = [*COMMAND, "run", "max_retries=1", "input=/dev/null", "--", "sh", "-c", script]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as child:
        assert child.stdout.readline() == "first\n"
        Path("seen").touch()
        assert child.stdout.read() == "second and longer\n"
        assert "has begun its stdout anew" in child.stderr.read()
    assert [*(live.home / "streams").iterdir()] == []


def test_a_closed_pipe_ends_the_job(live):  # noqa: F811
    words = [*COMMAND, "run", "input=/dev/null", "--", "sh", "-c", "while echo y; do sleep 0.05; done"]
    with subprocess.Popen(words, stdout=subprocess.PIPE) as child:
        assert child.stdout.readline() == b"y\n"
        child.stdout.close()
    assert (child.returncode, live.jobs()) == (141, [])


def test_much_output_comes_whole_from_many_sandboxes_under_asyncio(live):  # noqa: F811
    sweep = Description.from_command(
        ["seq", "$(Process)", 100_000], {"should_transfer_files": "YES"}, count=30
    )
    ran = asyncio.run(AsyncPool().run(sweep))
    assert ran.stdout.decode() == "".join(f"{n}\n" for first in range(30) for n in range(first, 100_001))


def test_a_parallel_commands_nodes_follow_one_another(live):  # noqa: F811
    assert in_child("run", "universe=parallel", "machine_count=2", "--", "echo", "$(Node)") == (
        0,
        "0\n1\n",
        "",
    )
