"""Checking a DAG, and describing the job that runs it."""

import os
import re
from collections.abc import Mapping
from fnmatch import fnmatch
from functools import lru_cache
from pathlib import Path

from ...classad import dags
from ...classad.printing import format_value
from ...config import Config
from ...config.dag import Dag, DagNode, read_dag
from ...config.dag.parser import MAX_NESTING
from ...config.errors import SourceError, SubmitError
from ...config.index_variables import for_building
from ...config.job_text import quote_words
from ...config.reading import read_file
from ...config.references import literal
from ...config.submit import SubmitDescription
from ...protocol.formats.dag_lock import is_running
from ...protocol.formats.dag_progress import read_progress
from ...protocol.host import python_command
from .options import DagOptions
from .records import Done, read_rescue, rescue_numbers, rescue_path, save_path

_COPIED = "PYCONDOR_CONFIG, _CONDOR_*, PATH, PYTHONPATH, PERL*, PEGASUS_*, TZ, HOME, USER, LANG, LC_ALL"
PYTHON_VARIABLE = "_PYCONDOR_PYTHON"  # What `python_environment = current` means, if not the active one.
_MANAGER_MODULE = "pycondor.client.dagman"  # Queued jobs name it, so it cannot change.
_RESTARTS_BEFORE_HOLD = 20
_TIME_FOR_FINAL_S = 600


def checked_dag(options: DagOptions, cwd: str, config: Config) -> Dag:
    """For a new run. Raises SubmitError."""
    dag, path = options.read(cwd), os.path.join(cwd, options.file)
    try:
        options.resolve(dag, cwd, config)
        if not os.access(folder := os.path.dirname(path), os.W_OK):
            raise SubmitError(
                options.file,
                f"a DAG keeps its progress beside it, but you may not write in {folder!r}. Copy it.",
            )
        if not os.access(folder := os.path.dirname(options.log_path(cwd)), os.W_OK):
            raise SubmitError(options.file, f"its log cannot be written in {folder!r}. Make that folder.")
        if is_running(path):
            raise SubmitError(options.file, "this DAG is running already. Wait for it, or remove its job.")
        progress = None if options.force else read_progress(path)
        is_repeatable = options.rescue or options.save_file or options.depth
        if progress and progress.facts.get("over") == 0 and not is_repeatable:
            raise SubmitError(
                options.file, "this DAG has already succeeded. Use -force to run all of it again."
            )
        done = rescued(options, cwd, dag).nodes | (
            progress.done if progress and "over" not in progress.facts else set()
        )
        check_files(dag, cwd, done, late_files=options.late_files)
    except SourceError as error:
        raise SubmitError(error.place, error.message) from None
    return dag


def rescued(options: DagOptions, cwd: str, dag: Dag) -> Done:
    """What the rescue file or save point that the DAG starts from has as done."""
    path, number = os.path.join(cwd, options.file), options.rescue
    if options.save_file:
        return read_rescue(save_path(path, cwd, options.save_file), dag)
    if number is None and not options.force:
        number = max(rescue_numbers(path), default=0)
    return read_rescue(rescue_path(path, number), dag) if number else Done(set(), {})


def check_files(dag: Dag, cwd: str, done: set[str], *, late_files: bool, outer: tuple[str, ...] = ()) -> None:
    """Only a node's PRE script may still write its submit file. Any earlier node may write a sub-DAG."""
    checked = set()
    for node in (*dag.nodes.values(), *dag.services.values()):
        folder = os.path.join(cwd, node.folder)
        path = os.path.join(folder, node.source)
        if node.is_done or node.is_noop or node.name in done or "PRE" in node.scripts or path in checked:
            continue
        if (late_files or node.is_subdag) and (node.parents or node is dag.final):
            continue
        checked.add(path)
        if node.inline is None and not os.path.exists(path):
            remedy = "If an earlier node writes it, use -late-files." if node.parents else "Correct the name."
            raise SubmitError(
                node.place, f"{os.path.normpath(path)!r}, for node {node.name}, does not exist. {remedy}"
            )
        if not node.is_subdag:
            description_of(node, cwd)
        elif (real := os.path.realpath(path)) in outer or len(outer) >= MAX_NESTING:
            raise SubmitError(node.place, f"the sub-DAG {node.source} runs itself. Remove this line.")
        else:
            check_files(
                read_dag(node.source, folder), folder, set(), late_files=late_files, outer=(*outer, real)
            )


def description_of(node: DagNode, cwd: str) -> SubmitDescription:
    """Read at each use, as a script may have changed it."""
    folder = os.path.join(cwd, node.folder)
    if node.inline is not None:
        return _parsed(node.inline, f"{node.source}, inline", folder)
    text = read_file(os.path.join(folder, node.source), "the submit file", node.place)
    return _parsed(text, os.path.join(node.folder, node.source), folder)


@lru_cache(maxsize=64)
def _parsed(text: str | bytes, name: str, folder: str) -> SubmitDescription:
    return SubmitDescription.from_text(text, name=name, cwd=folder)


def _for_nodes_python(dag: Dag, copied: list[str] | None) -> dict[str, str]:
    """The variables for a node's python_environment. One that the user has asked for is copied whole."""
    asked = ["*"] if copied is None else [*dag.copied_variables, *copied]
    variables = for_building(os.environ).items()
    return {name: value for name, value in variables if not any(fnmatch(name, each) for each in asked)}


def manager_text(
    options: DagOptions,
    dag: Dag,
    cwd: str,
    home: Path,
    variables: Mapping[str, str],
    copied: list[str] | None,
) -> str:
    """A submit description. `copied` names further variables to pass on, or is None for all of them."""
    (program, *words), needed = python_command(_MANAGER_MODULE)
    path, name = os.path.join(cwd, options.file), os.path.basename(options.file)
    environment = {
        **_for_nodes_python(dag, copied),
        **dag.environment,
        **variables,
        **needed,
        "PYCONDOR_HOME": str(home),
    }
    hold_reason = (
        f"The DAG's manager keeps ending too early. See {options.log_path(cwd)} and {name}.lib.err, "
        "then release it."
    )
    commands = {
        "universe": "scheduler",
        "executable": program,
        "arguments": quote_words([*words, options.as_text()]),
        "description": f"DAG {name}",
        "initialdir": cwd,
        "getenv": "true" if copied is None else ", ".join([_COPIED, *dag.copied_variables, *copied]),
        "environment": quote_words([f"{key}={value}" for key, value in environment.items()]),
        "output": f"{path}.lib.out",
        "error": f"{path}.lib.err",
        "log": f"{path}.dagman.log",
        "job_max_vacate_time": str(_TIME_FOR_FINAL_S),
        "on_exit_remove": f"{dags.IS_OVER} =?= true",
        "on_exit_hold": f"{dags.IS_OVER} =!= true && NumJobCompletions % {_RESTARTS_BEFORE_HOLD} == 0",
        "on_exit_hold_reason": format_value(hold_reason, old_syntax=True),
        f"MY.{dags.DAG_FILE}": format_value(path, old_syntax=True),
        f"MY.{dags.DEPTH}": str(options.depth),
        f"MY.{dags.TOTAL}": str(len(dag.nodes)),
    }
    if any(re.search("[\r\n]", value) for value in commands.values()):
        raise SubmitError(options.file, "its path, or a variable for it, has a line break. Remove that.")
    # A sub-DAG has its parent's.
    lines = [] if options.depth else [f"batch_name = {literal(name)}+$(ClusterId)"]
    lines += [f"{key} = {literal(value)}" for key, value in commands.items()]
    lines += [f"MY.{key} = {value}" for key, value in dag.attributes.items()]
    return "".join(f"{line}\n" for line in lines)
