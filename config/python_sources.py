"""Reads the file that `python_environment` names, far enough to tell what it is and whether it is sound."""

import os
import re
import tomllib
from enum import Enum, auto
from typing import Any, NamedTuple

from packaging.specifiers import InvalidSpecifier, SpecifierSet

from .errors import SubmitError, shown
from .reading import decode_lines, read_file

_ACTIVATE = "activate the environment and set python_environment = current"
_UNREADABLE = {
    r"poetry\.lock": f"Name the pyproject.toml beside it, or {_ACTIVATE}",
    r"pdm\.lock": f"Make a requirements file with `pdm export`, or {_ACTIVATE}",
    r"pipfile(\.lock)?": f"Make a requirements file with `pipenv requirements`, or {_ACTIVATE}",
    r"setup\.(py|cfg)": "Name a requirements file that has the line `-e .`",
    r".*\.ya?ml|pixi\.(lock|toml)": f"Pack a conda environment as examples/python-env does, or {_ACTIVATE}",
    r".*\.(ipynb|json|whl|zip|gz)": f"Name a requirements file, or {_ACTIVATE}",
}
_OPENING, _CLOSING = "# /// script", "# ///"


class Kind(Enum):
    REQUIREMENTS = auto()
    PROJECT = auto()
    SCRIPT = auto()
    UV_LOCK = auto()
    PYLOCK = auto()


class PythonSource(NamedTuple):
    path: str
    kind: Kind
    lines: list[str]
    table: dict[str, Any]  # Of a TOML file, or of a script's metadata.
    requires_python: SpecifierSet

    def allows(self, version: str) -> bool:
        """Whether some release of a minor version of Python will do."""
        return any(self.requires_python.contains(f"{version}.{patch}") for patch in range(40))


def read_source(path: str, place: str) -> PythonSource:
    """`place` is where the file was named. Raises SourceError."""
    name = os.path.basename(path).lower()
    if os.path.isdir(path):
        raise SubmitError(
            place,
            f"python_environment names the folder {shown(path, 300)}. "
            f"Name a requirements file or a pyproject.toml, or {_ACTIVATE}.",
        )
    for pattern, remedy in _UNREADABLE.items():
        if re.fullmatch(pattern, name):
            raise SubmitError(place, f"python_environment cannot read {shown(name)}. {remedy}.")
    lines = decode_lines(read_file(path, "python_environment", place), path)
    if name.endswith(".py") or lines[0].startswith("#!") or _OPENING in lines:
        kind, table = Kind.SCRIPT, _table(path, script_metadata(lines, path))
    elif name.endswith(".toml") or name == "uv.lock":
        table = _table(path, lines)
        kind = Kind.UV_LOCK if name == "uv.lock" else Kind.PYLOCK if "lock-version" in table else Kind.PROJECT
    else:
        kind, table = Kind.REQUIREMENTS, {}
    if kind is Kind.PROJECT and (name != "pyproject.toml" or not {"project", "build-system"} & set(table)):
        raise SubmitError(
            path,
            "this is neither a lock file nor a pyproject.toml with a [project] table. Name another file.",
        )
    project = table.get("project") if kind is Kind.PROJECT else table
    wanted = project.get("requires-python", "") if isinstance(project, dict) else ""
    try:
        return PythonSource(path, kind, lines, table, SpecifierSet(str(wanted)))
    except InvalidSpecifier:
        message = f'requires-python = {shown(str(wanted))} is not valid. Write something like ">=3.11".'
        raise SubmitError(path, message) from None


def script_metadata(lines: list[str], path: str) -> list[str]:
    """The TOML of a script's PEP 723 block, after empty lines that keep its line numbers."""
    lines = [line.rstrip() for line in lines]
    if _OPENING not in lines:
        raise SubmitError(
            path,
            f"this script has no `{_OPENING}` block that lists its dependencies. "
            "Add one, or name a requirements file in python_environment.",
        )
    start = end = lines.index(_OPENING) + 1
    while end < len(lines) and (lines[end] == "#" or lines[end].startswith("# ")):
        end += 1
    while end > start and lines[end - 1] != _CLOSING:
        end -= 1
    if end == start:
        raise SubmitError(f"{path}:{start}", f"this block has no end. Close it with a line `{_CLOSING}`.")
    return [""] * start + [line[2:] for line in lines[start : end - 1]]


def _table(path: str, lines: list[str]) -> dict[str, Any]:
    try:
        return tomllib.loads("\n".join(lines))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        raise SubmitError(path, f"this is not valid TOML: {error}. Correct it.") from None
