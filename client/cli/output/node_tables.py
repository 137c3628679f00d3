"""What `q`, `history` and `run` say about the nodes of parallel jobs."""

from collections.abc import Iterable

from ....classad import ClassAd
from ....classad.parallel import NODES, RENAMED_OUTPUTS, renaming_note
from ..._display.job_columns import ID, ending, job_id
from ..._display.table import Column, Table, number_column, text, text_column, whole
from ..._display.terminal import Style, one_line
from ..args.flags import Flag

NODES_FLAG = Flag("nodes", "A line for each node of parallel jobs, with its machine and how it ended.")
NODE_ATTRIBUTES = ["ClusterId", "ProcId", NODES, RENAMED_OUTPUTS]
_MOST_NOTES = 3


def _status(node: ClassAd) -> str:
    if node.get("ExitBySignal"):
        return f"signal {whole(node, 'ExitSignal')}"
    return str(node.get("ExitCode", ""))


def node_table(max_width: int | None = None) -> Table:
    return Table(
        [
            ID,
            number_column("NODE", "Node"),
            text_column(
                "STATE", "State", 8, styles={"failed": Style.RED, "done": Style.GREEN, "": Style.CYAN}
            ),
            Column("EXIT", _status, 9),
            text_column("HOST", "RemoteHost"),
        ],
        max_width=max_width,
    )


def nodes_of(jobs: Iterable[ClassAd]) -> list[ClassAd]:
    """Of each job's latest run."""
    return [
        ClassAd({**node.own(), "ClusterId": job_id(job).cluster, "ProcId": job_id(job).proc})
        for job in jobs
        if isinstance(job.get(NODES), list)
        for node in job[NODES]
        if isinstance(node, ClassAd)
    ]


def failed_node_notes(jobs: Iterable[ClassAd]) -> list[str]:
    failed = [node for node in nodes_of(jobs) if text(node, "State") == "failed"]
    notes = [
        one_line(f"Job {job_id(node)}: node {whole(node, 'Node')}, on {text(node, 'RemoteHost')}, ")
        + (f"{ending(node)}." if _status(node) else "could not run.")
        for node in failed[:_MOST_NOTES]
    ]
    if others := failed[_MOST_NOTES:]:
        notes.append(f"Another {len(others)} node(s) failed. `q -nodes` and `history -nodes` list them.")
    return notes


def renaming_notes(jobs: Iterable[ClassAd]) -> list[str]:
    counts = ((job_id(job), whole(job, RENAMED_OUTPUTS)) for job in jobs)
    return [f"Job {job}: {renaming_note(count)}" for job, count in counts if count][:_MOST_NOTES]
