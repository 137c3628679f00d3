"""Reading DAG files, and the decisions that need no pool."""

import codecs
from pathlib import Path
from random import Random

import pytest

from pycondor.classad import ClassAd
from pycondor.client import SubmitError
from pycondor.client._dag.failures import DagFailure, failure_line, failures_of
from pycondor.client._dag.records import Done, begin_progress, note_progress
from pycondor.client.dagman.node_states import NodeState, NodeStates
from pycondor.config import knobs, load_config
from pycondor.config.dag import read_dag
from pycondor.protocol.formats.dag_progress import read_progress

NODES = "JOB A a.sub\nJOB B a.sub\nJOB C a.sub\n"
EVERYTHING = """
# Relations may come before their nodes.
PARENT A CHILD B \\
   inner
JOB A a.sub DIR sub NOOP
SUBMIT-DESCRIPTION shared {
  executable = /bin/true
}
JOB B shared
NODE C @=end
  executable = /bin/false
@end DIR other
SPLICE inner inner.dag DIR sub
PARENT inner CHILD C
FINAL last a.sub
RETRY ALL_NODES 3
RETRY A 5 UNLESS-EXIT 7
VARS A APPEND one="say \\"hi\\"" +two="c:\\\\x"
SCRIPT DEFER 4 30 DEBUG post.out ALL POST B post.sh $JOB  $RETURN
ABORT-DAG-ON B 9 RETURN 1
MAXJOBS inner+few 7
"""
INNER = "JOB X x.sub\nJOB Y x.sub DIR y\nPARENT X CHILD Y\nCATEGORY X few\nCATEGORY Y +all\nMAXJOBS few 1\n"


def read(text):
    Path("t.dag").write_bytes(text if isinstance(text, bytes) else text.encode())
    return read_dag("t.dag", ".")


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: codecs.BOM_UTF8 + text.replace("\n", " \r\n").encode(),
        lambda text: text.encode("utf-16"),
        lambda text: text.replace("PARENT", "Parent").replace("RETRY", "\n\tretry").replace("ALL_N", "all_n"),
    ],
)
def test_every_command_is_read_however_the_file_was_saved(save):
    Path("sub").mkdir(), Path("sub/inner.dag").write_text(INNER)
    dag = read(save(EVERYTHING))
    a, b, c, x, y, last = dag.nodes.values()
    assert [each.name for each in (*a.children, *y.children)] == ["B", "inner+X", "C"]
    assert [each.retries for each in (a, b, x, last)] == [5, 3, 0, 0] and a.unless_exit == 7
    assert (a.is_noop, c.folder, Path(y.folder), dag.final) == (True, "other", Path("sub/y"), last)
    assert "/bin/true" in b.inline and "/bin/false" in c.inline
    assert [each[1:] for each in a.variables.values()] == [("one", 'say "hi"', True), ("+two", "c:\\x", True)]
    assert b.scripts["POST"] == (["post.sh", "$JOB", "$RETURN"], (4, 30), ("post.out", "ALL"))
    assert (b.abort_on, x.category, y.category) == ((9, 1), "inner+few", "+all")
    assert dag.category_limits == {"inner+few": 7}


@pytest.mark.parametrize(
    ("lines", "line", "words"),
    [
        ("PARENT A CHILD B\nPARENT B CHILD C\nPARENT C CHILD A", 6, "cycle, A -> B -> C -> A"),
        ("TOLERANCE A WAIT", 4, "how many jobs may fail"),
        ("TOLERANCE A 101%", 4, "up to 100%"),
        ("TOLERANCE A 1 WAITS", 4, "WAIT"),
        ("PARENT A CHILD A", 4, "cycle, A -> A"),
        ("PARENT A CHILD D", 4, "no node 'D'"),
        ("PARENT A B", 4, "CHILD"),
        ("JOB D missing.sub", 4, "missing.sub', for node D, does not exist"),
        ("SUBDAG EXTERNAL D t.dag", 4, "runs itself"),
        ("JOB A a.sub", 4, "already used at t.dag:1"),
        ("JOB a+b a.sub", 4, "cannot be a name"),
        ("RETRIES A 3", 4, "not a DAG command"),
        ("RETRY A many", 4, "whole number"),
        ("RETRY A 3 # often", 4, "Move the comment"),
        ("VARS A x=1", 4, 'Write name="value"'),
        ("SCRIPT PER A x.sh", 4, "Write PRE or POST or HOLD"),
        ("JOB D {\nexecutable = x", 4, "never closed"),
        ("INCLUDE t.dag", 4, "itself"),
        ("SPLICE S absent.dag", 4, "does not exist"),
        ("FINAL F a.sub\nPARENT A CHILD F", 5, "runs last"),
        ("FINAL F a.sub\nFINAL G a.sub", 5, "one only"),
        ("PROVISIONER S a.sub", 4, "not supported"),
        ("SERVICE S a.sub\nPARENT S CHILD A", 5, "neither a parent nor a child"),
        ("SERVICE S a.sub\nABORT-DAG-ON S 1", 5, "a SERVICE node cannot have"),
        ("SERVICE S missing.sub", 4, "does not exist"),
        ("NODE_STATUS_FILE status -1", 4, "at least 0"),
        ("NODE_STATUS_FILE status 5 ALWAYS", 4, "ALWAYS-UPDATE"),
        ("executable = x", 4, "looks like a submit file"),
        ("MAXJOBS few 0", 4, "at least 1"),
    ],
)
def test_a_fault_is_refused_up_front_with_its_line(cli, lines, line, words):
    Path("a.sub").write_text("executable = /bin/true\nqueue\n"), Path("t.dag").write_text(NODES + lines)
    status, _, err = cli("submit-dag", "-no_submit", "t.dag")
    assert status == 1 and err.startswith(f"ERROR: t.dag:{line}: ") and words in err
    assert sorted(path.name for path in Path().iterdir()) == ["a.sub", "t.dag"]


def test_mangled_files_are_read_or_refused():
    random, words = Random(0), (EVERYTHING + NODES).replace("\n", " \n ").split(" ")
    for _ in range(300):
        mangled = [random.choice(words) if random.random() < 0.02 else word for word in words]
        try:
            assert read(" ".join(mangled).replace("SPLICE", "JOB")).nodes
        except SubmitError as error:
            assert error.place.startswith("t.dag")


@pytest.mark.parametrize("seed", range(20))
def test_a_node_begins_once_and_only_when_all_its_parents_are_done(seed):
    random, names = Random(seed), [f"n{index}" for index in range(30)]
    lines, parents = [f"JOB {name} a.sub" for name in names], {name: set() for name in names}
    for cut in random.sample(range(8, 22), 4):
        above, below = (random.sample(part, random.randint(1, 7)) for part in (names[:cut], names[cut:]))
        lines.append(f"PARENT {' '.join(above)} CHILD {' '.join(below)}")
        for name in below:
            parents[name].update(above)
    done = set(random.sample(names, 5))
    states = NodeStates(read("\n".join(lines)), set(done))
    ready, begun = states.first_nodes(), set()
    while ready:
        node = ready.pop(random.randrange(len(ready)))
        assert parents[node.name] <= done and node.name not in begun | done
        assert {each.name for each in node.real_parents()} == parents[node.name]
        begun.add(node.name)
        if random.random() < 0.1:
            states.fail(node, [])
        else:
            done.add(node.name)
            ready += states.succeed(node)
    futile = set(states.names(NodeState.FUTILE))
    assert futile == set(names) - begun - done and not any(parents[name] <= done for name in futile)


def test_progress_outlasts_a_torn_line_and_a_later_format_is_refused():
    begin_progress("t.dag", "job", Done({"A"}, {}))
    with open("t.dag.progress", "ab") as file:
        file.write(b'\n["done", "')
    note_progress("t.dag", "done", "B")
    assert read_progress("t.dag").done == {"A", "B"}
    Path("t.dag.progress").write_text('{"format": 99}')
    with pytest.raises(SubmitError, match="later pycondor"):
        read_progress("t.dag")


def test_a_folder_that_cannot_take_the_progress_is_refused(cli, monkeypatch):
    Path("t.dag").write_text("JOB A a.sub NOOP")
    monkeypatch.setattr("os.access", lambda *_: False)  # Root may write anywhere.
    assert "t.dag: a DAG keeps its progress beside it" in cli("submit-dag", "-no_submit", "t.dag").err


def test_waiting_parents_leave_room_for_their_sub_dags():
    start = load_config()[knobs.START_SCHEDULER_UNIVERSE]
    busy = ClassAd({"TotalSchedulerJobsRunning": 220, "OwnerJobsRunning": 220, "PlacesKeptForOthers": 0})
    jobs = ClassAd(), ClassAd({"DAG_Depth": 1}), ClassAd({"DAG_Depth": 2})
    assert [start.evaluate(busy, job) for job in jobs] == [False, False, True]


@pytest.mark.parametrize("text", [3, "", "{}", "[" * 10**5, '[1, {"node": "A"}, {"step": []}]'], ids=range(5))
def test_failures_that_are_garbage_are_left_out(text):
    assert failures_of(ClassAd({"DAG_Failures": text})) == []


def test_a_failure_is_worded_in_a_line():
    assert failure_line(DagFailure("A", "PRE", "", -9, "")) == (
        "Node A: its PRE script was killed by signal 9 (SIGKILL)"
    )
    assert failure_line(DagFailure("A", "JOB", "3.1", -1002, "/e")) == "Node A: job 3.1 was removed. See /e"
