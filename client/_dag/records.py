"""What a DAG keeps beside its file: its latest run's progress, rescue files and save points."""

import json
import os
import re
from pathlib import Path
from typing import NamedTuple

from ...config.dag import Dag
from ...config.dag.lines import Line, read_lines
from ...protocol.formats.dag_progress import FORMAT, DagProgress, DoneJobs, progress_path
from ...protocol.host import replace, sync
from ...protocol.util.files import write_whole
from .._display.terminal import one_line
from .failures import DagFailure, failure_line

_RANGE = re.compile(r"[0-9]{1,9}(-[0-9]{1,9})?")


class Done(NamedTuple):
    """What a DAG's next run need not repeat."""

    nodes: set[str]
    jobs: dict[str, DoneJobs]  # Of other nodes.


def log_path(dag_path: str) -> str:
    return f"{dag_path}.dagman.out"


def begin_progress(dag_path: str, job: str, done: Done) -> DagProgress:
    heading = json.dumps({"format": FORMAT, "job": job, "done": sorted(done.nodes), "done_jobs": done.jobs})
    write_whole(Path(progress_path(dag_path)), heading, None)
    return DagProgress(job, done.nodes, {}, {}, done.jobs)


def note_progress(dag_path: str, *entry: object, is_urgent: bool = True) -> None:
    """One that is not urgent could be worked out again, from the others and the history."""
    with open(progress_path(dag_path), "ab") as file:
        file.write(b"\n" + json.dumps(entry).encode())
    if is_urgent:
        sync(progress_path(dag_path))


def rescue_path(dag_path: str, number: int) -> str:
    return f"{dag_path}.rescue{number:03d}"


def rescue_numbers(dag_path: str) -> list[int]:
    folder, name = os.path.split(dag_path)
    found = (
        re.fullmatch(rf"{re.escape(name)}\.rescue([0-9]{{3,6}})", each) for each in os.listdir(folder or ".")
    )
    return sorted(int(each[1]) for each in found if each)


def read_rescue(path: str, dag: Dag) -> Done:
    """HTCondor's own too. Its RETRY lines are passed over, so every node gets all its retries again."""
    done = Done(set(), {})
    for line in read_lines(path, os.path.basename(path), path):
        if line.command not in ("DONE", "DONE_JOBS", "RETRY"):
            raise line.error(
                f"a rescue file has no {line.command}. Remove the line, or use -force to begin afresh."
            )
        if line.command == "RETRY":
            continue
        if (name := line.word("a node")) not in dag.nodes:
            dag.warnings.append(f"{line.place}: the DAG no longer has the node {name}.")
        elif line.command == "DONE":
            done.nodes.add(name)
        else:
            done.jobs[name] = _read_done_jobs(line)
    return done


def _read_done_jobs(line: Line) -> DoneJobs:
    found = re.fullmatch(r"(\S+) CLUSTER ([0-9]{1,18}) DIGEST (\w+)", " ".join(line.rest().split()))
    if not found or not all(map(_RANGE.fullmatch, found[1].split(","))):
        raise line.error(
            "this is not as the DAG wrote it. Remove the line, and all the node's jobs run again."
        )
    return DoneJobs(found[1], int(found[2]), found[3])


def write_rescue(dag_path: str, done: Done, failed: list[str], total: int, failures: list[DagFailure]) -> str:
    lines = [
        f"# Submit {os.path.basename(dag_path)!a} again, and the nodes and jobs below are not run again.",
        f"# Of {total} nodes, {len(done.nodes)} are done and {len(failed)} failed: {' '.join(failed[:100])}",
        *(f"# {one_line(failure_line(each))}" for each in failures),
        *(f"DONE {name}" for name in sorted(done.nodes)),
        *(
            f"DONE_JOBS {name} {jobs.ranges} CLUSTER {jobs.cluster} DIGEST {jobs.digest}"
            for name, jobs in done.jobs.items()
        ),
    ]
    path = rescue_path(dag_path, max(rescue_numbers(dag_path), default=0) + 1)
    write_whole(Path(path), os.linesep.join(lines) + os.linesep, None)
    return path


def save_path(dag_path: str, cwd: str, name: str) -> str:
    """Where a save point is. One whose name has no folder is in `save_files`, beside the DAG's file."""
    return os.path.join(
        cwd if os.path.dirname(name) else os.path.join(os.path.dirname(dag_path), "save_files"), name
    )


def write_save_point(path: str, done: list[str]) -> None:
    """It reads as a rescue file. An earlier one is kept, as `.old`."""
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if os.path.exists(path):
        replace(path, f"{path}.old")
    lines = [
        "# `pycondor submit-dag -load_save` runs all but these nodes.",
        *(f"DONE {name}" for name in done),
    ]
    write_whole(Path(path), os.linesep.join(lines) + os.linesep, None)


def retire_rescues(dag_path: str, after: int) -> None:
    for path in (rescue_path(dag_path, number) for number in rescue_numbers(dag_path) if number > after):
        replace(path, f"{path}.old")
