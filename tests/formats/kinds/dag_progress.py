from pycondor.client._dag import records
from pycondor.protocol.formats import dag_progress
from tests.formats.tools import raise_json_format

ROW, VERSION = "A [DAG's]", dag_progress.FORMAT
REFUSAL = "a later pycondor wrote this"
DONE_JOBS = {"C": dag_progress.DoneJobs("0", 5, "0123456789abcdef")}
PLAN = [5, "0000000100000002", "0"]


def make(folder):
    dag = str(folder / "work.dag")
    records.begin_progress(dag, "submit1#7.0#1800000000", records.Done({"rescued"}, DONE_JOBS))
    for entry in (
        ("A", 0, "PRE", 0),
        ("A", 0, "JOB", [0, 8]),
        ("done", "A"),
        ("B", 1, "POST", 2),
        ("C", 0, "PLAN", PLAN),
        ("over", 1),
    ):
        records.note_progress(dag, *entry)


def check(folder):
    progress = dag_progress.read_progress(str(folder / "work.dag"))
    assert (progress.job_id, progress.done, progress.facts) == ((7, 0), {"rescued", "A"}, {"over": 1})
    is_first = b'"format": 1' in (folder / "work.dag.progress").read_bytes()
    added = (progress.done_jobs, progress.steps.pop(("C", 0, "PLAN"), None))
    assert added == (({}, None) if is_first else (DONE_JOBS, PLAN))
    assert progress.steps == {("A", 0, "PRE"): 0, ("A", 0, "JOB"): [0, 8], ("B", 1, "POST"): 2}


def make_too_new(folder):
    raise_json_format(folder / "work.dag.progress")
