"""Reading a DAG's progress file: a line of JSON for its job, and one for each step that has ended."""

import contextlib
import json
from typing import Any, NamedTuple

from ...classad.vocabulary import JobId
from ...config.errors import SubmitError

FORMAT = 2  # The first had neither "done_jobs" nor the step PLAN.


class DoneJobs(NamedTuple):
    """The jobs that have succeeded, of a node that has not."""

    ranges: str  # Of $(Process), such as 0-2,5.
    cluster: int  # The value that $(Cluster) had.
    digest: str  # Of their programs, arguments and files.


class DagProgress(NamedTuple):
    job: str  # Its GlobalJobId.
    done: set[str]
    steps: dict[tuple[str, int, str], Any]  # By node, retry, and SAVE, PRE, PLAN, JOB or POST.
    # "aborted" and "over", each with an exit code. A detached manager also writes "detached" and "forced".
    facts: dict[str, int]
    done_jobs: dict[str, DoneJobs]  # By node, from earlier runs.

    @property
    def job_id(self) -> JobId:
        return JobId(*map(int, self.job.split("#")[-2].split(".")))


def progress_path(dag_path: str) -> str:
    return f"{dag_path}.progress"


def read_progress(dag_path: str) -> DagProgress | None:
    try:
        with open(path := progress_path(dag_path), "rb") as file:
            first, *lines = file.read().split(b"\n")
        header = json.loads(first)
        if header["format"] > FORMAT:
            raise SubmitError(path, "a later pycondor wrote this. Upgrade, or use -force to begin afresh.")
        done_jobs = {node: DoneJobs(*each) for node, each in dict(header.get("done_jobs", {})).items()}
        progress = DagProgress(header["job"], set(header["done"]), {}, {}, done_jobs)
    except FileNotFoundError:
        return None
    except (ValueError, KeyError, TypeError):
        raise SubmitError(
            path, "this record of the DAG's progress is damaged. Use -force to begin afresh."
        ) from None
    for line in lines:
        with contextlib.suppress(ValueError):  # A crash may have torn it.
            match json.loads(line):
                case ["done", str(node)]:
                    progress.done.add(node)
                case [str(fact), int(code)]:
                    progress.facts[fact] = code
                case [str(node), int(retry), str(step), result]:
                    progress.steps[node, retry, step] = result
    return progress
