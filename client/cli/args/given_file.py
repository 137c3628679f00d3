"""Telling a submit file from a DAG file or a script that is given in its place."""

import os
import re
from enum import Enum, auto

from ....config.errors import SourceError
from ....config.host import IS_WINDOWS
from ....config.statements import Malformed, parse_statements

# For a script that does not name its own.
_INTERPRETERS = {".py": "python" if IS_WINDOWS else "python3", ".sh": "sh", ".r": "Rscript", ".pl": "perl"}
_PROGRAM_ENDINGS = (*_INTERPRETERS, ".bat", ".cmd", ".ps1", ".exe")
_DAG_LINE = rb"(?im)^[ \t]*(JOB|NODE|SUBDAG|SPLICE)[ \t]+[^\s=]+[ \t]+[^\s=]"
_SUBMIT_LINE = rb"(?im)^[ \t]*(queue([ \t]+[^\s=].*|\s*)$|(executable|shell)[ \t]*=)"
_SAMPLE_BYTES = 64 * 1024


class Kind(Enum):
    SUBMIT_FILE = auto()
    DAG = auto()
    SCRIPT = auto()


def kind_of(path: str) -> Kind:
    """Whatever works as a submit file is one, whatever its name or its first line."""
    start, ending = _start_of(path), os.path.splitext(path)[1].lower()
    is_submit_like = bool(re.search(_SUBMIT_LINE, start))
    if start.startswith((b"#!", b"\x7fELF")) or (start and ending in _PROGRAM_ENDINGS):
        is_for_condor = b"condor" in start.partition(b"\n")[0].rpartition(b"/")[2]
        return Kind.SUBMIT_FILE if is_for_condor or (is_submit_like and _parses(start)) else Kind.SCRIPT
    if re.search(_DAG_LINE, start) and not (is_submit_like and _parses(start)):
        return Kind.DAG
    return Kind.DAG if ending == ".dag" and not is_submit_like else Kind.SUBMIT_FILE


def script_command(path: str) -> list[str]:
    """The words that run a script."""
    interpreter = _INTERPRETERS.get(os.path.splitext(path)[1].lower())
    if interpreter and not _start_of(path).startswith(b"#!"):
        return [interpreter, path]
    return [path if os.path.dirname(path) else os.path.join(os.curdir, path)]


def has_sbatch_lines(path: str) -> bool:
    return b"\n#SBATCH" in _start_of(path)


def _start_of(path: str) -> bytes:
    """Empty for a pipe, which can be read only once."""
    try:
        if not os.path.isfile(path):
            return b""
        with open(path, "rb") as file:
            return file.read(_SAMPLE_BYTES)
    except OSError:
        return b""


def _parses(start: bytes) -> bool:
    if len(start) == _SAMPLE_BYTES:  # It is cut short, so its end proves nothing.
        return not start.startswith(b"\x7fELF")
    try:
        statements = parse_statements(start.decode(errors="replace").splitlines(), "", submit=True)
    except SourceError:
        return False
    return not any(isinstance(each, Malformed) for each in statements)
