"""What a DAG's job says of its nodes. Its owner can write anything there, so all of it is checked."""

import json
from contextlib import suppress
from typing import Any

from ...classad import ClassAd, dags
from .._dag.failures import DagFailure, failure_line, failures_of
from .._display.table import text, whole

ATTRIBUTES = [dags.TOTAL, dags.DONE, dags.FAILED, dags.FUTILE, dags.GRAPH, dags.NODE_STATES, dags.FAILURES]


def dag_of(ad: ClassAd) -> dict[str, Any] | None:
    """None for any other job."""
    if dags.TOTAL not in ad:
        return None
    names = {"total": dags.TOTAL, "succeeded": dags.DONE, "failed": dags.FAILED, "futile": dags.FUTILE}
    return {key: whole(ad, name) for key, name in names.items()} | {
        "nodes": checked_graph(text(ad, dags.GRAPH)),
        "states": text(ad, dags.NODE_STATES),
        "failures": failure_rows(ad),
    }


def failure_rows(dag_job: ClassAd) -> list[dict[str, Any]]:
    return list(map(_failure_row, failures_of(dag_job)))


def _failure_row(failure: DagFailure) -> dict[str, Any]:
    line = failure_line(failure._replace(error_file=""))
    return failure._asdict() | {"what": line.removeprefix(f"Node {failure.node}: ")}


def checked_graph(source: str) -> list[Any] | None:
    with suppress(ValueError, TypeError, RecursionError):
        nodes = json.loads(source)
        if isinstance(nodes, list) and all(
            isinstance(name, str | None)
            and isinstance(parents, list)
            and all(type(parent) is int and 0 <= parent < place for parent in parents)
            for place, (name, parents) in enumerate(nodes)
        ):
            return nodes
    return None
