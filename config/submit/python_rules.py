"""Rules for `python_environment`: what it names, and which of the user's modules go with the job.

The environment itself is built later, by `client/_python/`, and so never in a dry run.
"""

import os
import re
from typing import Any

from ...classad.parallel import NODE_PLACEHOLDER
from ...classad.python_environment import CURRENT
from ...classad.vocabulary import PYTHON_ENVIRONMENT, PYTHON_MODULES
from ..errors import shown
from ..job_text import parse_arguments, url_scheme
from ..paths import HERE
from ..python_sources import read_source
from ..transfer_names import listed_name
from . import values
from .checks import is_python_script
from .command_words import named_files
from .file_rules import initial_dir, inputs, transfer_mode
from .job import JobCursor
from .local_imports import LocalImports
from .program_rules import PYTHON, program, universe

_COMMAND = "python_environment"
_IN_AN_IMAGE = "a job in a container has the image's Python. Install the packages in the image"
_ON_THE_SUBMIT_NODE = "such a job runs on the submit node. Name your environment's python as its executable"
_UNFIT = {
    "container": _IN_AN_IMAGE,
    "docker": _IN_AN_IMAGE,
    "standard": "its checkpoints would refer to files in one machine's cache. Use checkpoint_exit_code",
    "local": _ON_THE_SUBMIT_NODE,
    "scheduler": _ON_THE_SUBMIT_NODE,
}


def source(job: JobCursor) -> dict[str, Any]:
    name = values.unquoted(job.text(_COMMAND))
    if not name:
        return {}
    if cause := _UNFIT.get(kind := job.derive(universe)):
        raise job.fault(_COMMAND, f"{_COMMAND} cannot be used in the {kind} universe: {cause}.")
    if "$$(" in name or NODE_PLACEHOLDER in name:
        raise job.fault(_COMMAND, f"{_COMMAND} is built at submit, so it cannot depend on the machine.")
    if name.lower() == CURRENT:
        return {PYTHON_ENVIRONMENT: CURRENT}
    path = os.path.abspath(os.path.join(job.context.cwd, name))
    checked = job.context.memos.setdefault(_COMMAND, set())
    if path not in checked:
        read_source(path, job.place(_COMMAND))
        checked.add(path)
    return {PYTHON_ENVIRONMENT: path}


def modules(job: JobCursor) -> dict[str, Any]:
    """Lists each file or folder that the job's scripts import, with its name in a sandbox."""
    if not job.text(_COMMAND) or job.derive(transfer_mode) == "NO":
        return {}
    imports: LocalImports = job.context.memos.setdefault(PYTHON_MODULES, LocalImports())
    folder, keeps_folders = job.derive(initial_dir), bool(job.read("preserve_relative_paths", values.boolean))
    listed = {
        listed_name(HERE, name, keeps_folders=keeps_folders): os.path.join(folder, name)
        for name in job.derive(inputs).names
        if not url_scheme(name)
    }
    scripts = {name: path for name, path in listed.items() if name.endswith(".py")}
    found: dict[str, str] = {}
    executable = job.derive(program)
    if executable.is_transferred and is_python_script(executable.command):
        scripts[os.path.basename(executable.command)] = executable.command
    elif re.fullmatch(PYTHON, executable.command):
        option, word = _what_python_runs(job.read("arguments", parse_arguments) or [])
        if option:
            code = word if option == "c" else f"import {word}, {word}.__main__"
            found |= imports.of_code(code, folder)
        elif HERE.with_slashes(os.path.normpath(word)) not in listed:
            for name in named_files([word], folder):
                found[HERE.with_slashes(name)] = scripts[HERE.with_slashes(name)] = os.path.join(folder, name)
    for name, path in scripts.items():
        beside = name[: name.rfind("/") + 1]
        found |= {beside + module: place for module, place in imports.of_script(path).items()}
    for name in (name for name in found if not name.isprintable()):
        raise job.fault(_COMMAND, f"the module {shown(name)} cannot be sent under that name. Rename it.")
    folders = tuple(f"{name}/" for name in listed)
    pairs = [[path, name] for name, path in sorted(found.items()) if not f"{name}/".startswith(folders)]
    return {PYTHON_MODULES: pairs} if pairs else {}


def _what_python_runs(words: list[str]) -> tuple[str, str]:
    """Gives "c" and the code, "m" and the module, or nothing and the script."""
    remaining = iter(words)
    for word in remaining:
        if not word.startswith("-"):
            return "", word
        if match := re.fullmatch(r"(?s)-[bBdEiIOPqsSuvx]*([cmWX])(.*)", word):
            value = match[2] or next(remaining, "")
            if match[1] in "cm":
                return match[1], value
    return "", ""
