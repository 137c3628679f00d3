"""Describing a DAG's job with `submit-dag -no_submit`, whose flags are `Submit.from_dag`'s options."""

import os
import subprocess
import sys
import warnings
from collections.abc import Mapping

from ...protocol.host import python_command
from .._dag.launching import PYTHON_VARIABLE
from ._errors import HTCondorException

# An option is named as its flag, or as here.
_FLAGS = {
    "addtoenv": "insert_env",
    "appendfile": "insert_sub_file",
    "appendlines": "append",
    "batchname": "batch-name",
    "configfile": "config",
    "dagmanpath": "dagman",
    "debuglevel": "debug",
    "dorecovery": "dorecov",
    "getfromenv": "include_env",
    "importenv": "import_env",
    "outfiledir": "outfile_dir",
    "postrun": "alwaysrunpost",
    "recurse": "do_recurse",
    "runvalgrind": "valgrind",
    "savefile": "load_save",
    "suppressnotification": "suppress_notification",
    "updatesubmit": "update_submit",
}
# The flags that take no value, each with the one that says the opposite, if that is not the default.
_SWITCHES = {
    "alwaysrunpost": "dontalwaysrunpost",
    "suppress_notification": "dont_suppress_notification",
    **dict.fromkeys(("allowversionmismatch", "do_recurse", "dorecov", "force", "import_env", "late-files")),
    **dict.fromkeys(("no_recurse", "update_submit", "usedagdir", "valgrind", "verbose")),
}
_TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def dag_job_text(path: str, options: Mapping[str, int | bool | str]) -> str:
    """Writes PATH.condor.sub, and gives its text. Raises HTCondorException for a faulty DAG or option."""
    if not isinstance(options, Mapping):
        raise TypeError(f"options is a dict, not {type(options).__name__}")
    flags = [word for name, value in options.items() for word in _words(name, value)]
    command, variables = python_command("pycondor.client")
    file = os.path.join(os.curdir, path) if path.startswith("-") else path
    python = f"{PYTHON_VARIABLE}={sys.executable}"
    done = subprocess.run(
        [*command, "submit-dag", "-no_submit", "-insert_env", python, *flags, file],
        env={**os.environ, **variables, "PYTHONIOENCODING": "utf-8"},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        encoding="utf-8",
        errors="replace",
    )
    if done.returncode:
        raise HTCondorException(f"Submit.from_dag: {done.stderr.strip().removeprefix('ERROR: ')}")
    for line in done.stderr.splitlines():
        warnings.warn(line.removeprefix("WARNING: "), stacklevel=3)
    with open(f"{path}.condor.sub", encoding="utf-8", errors="surrogateescape") as written:
        text = written.read()
    if "-verbose" in flags:
        print(text)
    return text


def _words(name: str, value: int | bool | str) -> list[str]:
    if not isinstance(name, str) or not isinstance(value, int | str | os.PathLike):
        raise TypeError(f"an option is a str with an int, a bool or a str, and not {name!r}: {value!r}")
    flag = _FLAGS.get(name.lower(), name.lower())
    if flag not in _SWITCHES:
        return [f"-{flag}", str(int(value) if isinstance(value, bool) else value)]
    if (is_on := _TRUTHS.get(str(value).lower())) is None:
        raise ValueError(f"the option {name} is True or False, not {value!r}")
    chosen = flag if is_on else _SWITCHES[flag]
    return [f"-{chosen}"] if chosen else []
