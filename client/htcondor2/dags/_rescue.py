"""Marking as done the nodes that an earlier run has finished."""

import os
from pathlib import Path

from ..._dag.records import rescue_numbers, rescue_path
from ._dag import DAG
from ._names import NodeNameFormatter, SimpleFormatter
from ._nodes import PathName
from ._writing import DEFAULT_DAG_FILE_NAME
from .exceptions import NoRescueFileFound


def rescue(dag: DAG, rescue_file: PathName, formatter: NodeNameFormatter | None = None) -> None:
    """Sets each node's `done` to what the file says."""
    formatter = formatter or SimpleFormatter()
    lines = map(str.split, Path(rescue_file).read_text("utf-8", "surrogateescape").splitlines())
    done = {words[1] for words in lines if len(words) > 1 and words[0].upper() == "DONE"}
    for node in dag.nodes:
        node.done = {
            index: True for index in range(len(node)) if formatter.generate(node.name, index) in done
        }


def find_rescue_file(dag_dir: PathName, dag_file_name: str = DEFAULT_DAG_FILE_NAME) -> Path:
    """The DAG's latest rescue file."""
    path = os.path.join(dag_dir, dag_file_name)
    numbers = rescue_numbers(path) if os.path.isdir(dag_dir) else []
    if not numbers:
        raise NoRescueFileFound(f"{path} has no rescue file. One is written when a DAG fails or is removed.")
    return Path(rescue_path(path, numbers[-1]))
