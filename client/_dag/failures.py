"""Why a DAG's nodes failed, as its job's ad has it and in words."""

import json
from collections.abc import Iterable
from typing import NamedTuple

from ...classad import ClassAd, dags
from ...protocol.commands.dags import REMOVED
from .._display.job_columns import ending

MOST_FAILURES = 100
_STEPS = ("PRE", "JOB", "POST", "SUBMIT")


class DagFailure(NamedTuple):
    node: str
    step: str  # PRE, JOB, POST or SUBMIT.
    job: str  # Such as 12.3. Only the step JOB has one.
    code: int  # Negative for a signal. It is -1001 for a submit, and -1002 for a job that was removed.
    error_file: str  # A full path, or empty.


def failures_of(dag_job: ClassAd) -> list[DagFailure]:
    """The failures in the ad of a DAG's job. Its owner can edit that, so what is malformed is left out."""
    text = dag_job.get(dags.FAILURES)
    try:
        entries = json.loads(text) if isinstance(text, str) else []
    except (ValueError, RecursionError):
        return []
    failures = []
    for entry in entries[:MOST_FAILURES] if isinstance(entries, list) else ():
        match entry:
            case {
                "node": str(node),
                "step": step,
                "job": str(job),
                "code": int(code),
                "error_file": str(path),
            }:
                if step in _STEPS:
                    failures.append(DagFailure(node, step, job, int(code), path))
    return failures


def failures_text(failures: Iterable[DagFailure]) -> str:
    """The value of the attribute that `failures_of` reads."""
    return json.dumps([each._asdict() for each in failures], separators=(",", ":"))


def failure_line(failure: DagFailure) -> str:
    """Such as `Node left: job 12.3 failed with exit code 2. See /work/left.err`."""
    node, step, job, code, error_file = failure
    if step == "SUBMIT":
        what = "its jobs could not be submitted"
    elif step == "JOB" and code == REMOVED:
        what = f"job {job} was removed"
    else:
        how = ending(ClassAd({"ExitBySignal": code < 0, "ExitCode": code, "ExitSignal": -code}))
        what = f"job {job} {how}" if step == "JOB" else f"its {step} script {how}"
    return f"Node {node}: {what}" + (f". See {error_file}" if error_file else "")
