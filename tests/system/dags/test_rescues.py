"""Which of a node's jobs a rescue runs again."""

from pathlib import Path

import pytest

from tests.dags.steps import codes, finish, signs, start, write, write_step_files
from tests.pool.harness import until


@pytest.fixture(autouse=True)
def files(workplace):
    write_step_files()
    Path("conf").write_text("DAGMAN_REMOVE_JOB_LIST_ON_FAILURE = false\n")


def declare(*lines, items="a b c", commands=""):
    node = f"JOB many {{\nexecutable = step\narguments = $(Item)\n{commands}\nqueue in {items}\n}}"
    write(node, "CONFIG conf", *lines)


def rescue(cli, live):
    Path("signs").write_text("")
    assert finish(live, start(cli))["ExitCode"] == 0
    return "".join(sorted(signs()))


@pytest.mark.parametrize(
    ("lines", "items", "expected"),
    [
        ([], "a b c", "b"),
        (["RETRY many 1"], "a b c", "b"),
        ([], "a b c d", "bd"),
        ([], "c b a", "abc"),
        ([], "b", "b"),
        (["SCRIPT PRE many /bin/true"], "a b c", "abc"),
    ],
)
def test_only_jobs_that_are_as_they_were_stay_done(cli, live, lines, items, expected):
    declare(*lines), codes(b=[1, 1] if "RETRY many 1" in lines else [1])
    assert finish(live, start(cli))["ExitCode"] == 1
    declare(*lines, items=items, commands="request_memory = 64")
    assert rescue(cli, live) == expected


def test_jobs_that_return_files_of_one_name_all_run_again(cli, live):
    Path("step").write_text(Path("step").read_text().replace("cd ", 'echo "$1" > result; cd '))
    declare(commands="should_transfer_files = YES"), codes(b=[1])
    assert finish(live, start(cli))["ExitCode"] == 1 and rescue(cli, live) == "abc"


def test_the_finished_jobs_of_a_removed_dag_stay_done_through_a_run_that_submits_nothing(cli, live):
    declare(), Path("c.stop").touch()
    dag = start(cli)
    until(lambda: len(signs()) == 3 and len(live.jobs()) == 2)
    live.remove(dag), finish(live, dag), Path("c.stop").unlink()
    declare(commands="transfer_input_files = absent")
    assert finish(live, start(cli))["ExitCode"] == 1
    declare()
    assert rescue(cli, live) == "c"


def test_a_dag_that_starts_again_during_a_rescue_knows_which_jobs_it_left_out(cli, live):
    declare(), codes(b=[1], c=[1, 1])
    finish(live, start(cli)), Path("c.stop").touch()
    dag = start(cli)
    until(lambda: len(signs()) == 5 and len(live.jobs()) == 2)
    live.hold(dag), until(lambda: not live.jobs(dag, constraint="RemoteHost =!= undefined"))
    live.release(dag), Path("c.stop").unlink()
    assert finish(live, dag)["ExitCode"] == 1 and rescue(cli, live) == "c"
