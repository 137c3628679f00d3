"""The arguments of HTCondor's `condor_dagman`, as a submit file that was not written here gives them."""

import os
import re
from collections.abc import Mapping, Sequence

from ...config.errors import SubmitError, shown
from ...protocol.formats.dag_lock import lock_path
from .options import LIMITS, DagOptions

_PLACE = "condor_dagman"
_NUMBERS = (*LIMITS, "maxhold", "priority", "debug", "dorescuefrom", "autorescue")
_TEXTS = ("dag", "lockfile", "config", "outfile_dir", "load_save")
_SWITCHES = (
    *("force", "usedagdir", "alwaysrunpost", "dontalwaysrunpost"),
    *("suppress_notification", "dont_suppress_notification"),
)
# These ask for what is always so here, or repeat what the rest of the submit file says.
_GRANTED = (
    "f",
    "t",
    "allowversionmismatch",
    "dorecovery",
    "dorecov",
    "verbose",
    "update_submit",
    "import_env",
)
_GRANTED_WITH_VALUE = (
    *("p", "l", "csdversion", "dagman", "notification", "batch-name", "batch-id"),
    *("include_env", "insert_env", "submitmethod"),
)


def options_from(words: Sequence[str], environ: Mapping[str, str]) -> tuple[DagOptions, list[str]]:
    """Gives the options, and warnings. Their paths start from the job's folder. Raises SubmitError."""
    given, files = _read(words)
    if not files:
        raise SubmitError(_PLACE, "its arguments name no DAG file. Add -Dag FILE.")
    numbers = {name: _number(name, text) for name, text in given.items() if name in _NUMBERS}
    options = DagOptions(
        files[0],
        force="force" in given,
        rescue=numbers.get("dorescuefrom") or (None if numbers.get("autorescue", 1) else 0),
        priority=numbers.get("priority", 0),
        config_file=given.get("config", ""),
        settings={key: numbers[flag] for flag, key in LIMITS.items() if flag in numbers},
        more_files=files[1:],
        uses_dag_dirs="usedagdir" in given,
        log_file=environ.get("_CONDOR_DAGMAN_LOG", ""),
        save_file=given.get("load_save", ""),
        suppresses_mail=_last(given, "suppress_notification", "dont_suppress_notification") or False,
    )
    options.debug_level = numbers.get("debug", options.debug_level)
    options.max_hold = numbers.get("maxhold", options.max_hold)
    if (always_run_post := _last(given, "alwaysrunpost", "dontalwaysrunpost")) is not None:
        options.settings["always_run_post"] = always_run_post
    if "outfile_dir" in given:
        options.log_in(given["outfile_dir"])
    lock = lock_path(options.file)
    if os.path.basename(given.get("lockfile", lock)) == os.path.basename(lock):
        return options, []
    return options, [f"{_PLACE}: -Lockfile has no effect, because the lock is always {lock}."]


def _read(words: Sequence[str]) -> tuple[dict[str, str], list[str]]:
    """Gives each flag's last value, in the order of their last uses, and the DAG files."""
    given, files, rest = dict[str, str](), [], iter(words)
    for word in rest:
        name, value = word.lstrip("-").lower() if word.startswith("-") else "", ""
        if name in (*_NUMBERS, *_TEXTS, *_GRANTED_WITH_VALUE):
            if not (value := next(rest, "")):
                raise SubmitError(_PLACE, f"its argument {word} lacks a value. Add one.")
        elif name not in (*_SWITCHES, *_GRANTED):
            raise SubmitError(_PLACE, f"its argument {shown(word)} is not supported. Remove it.")
        files += [value] * (name == "dag")
        given.pop(name, None)
        given[name] = value
    return given, files


def _number(name: str, text: str) -> int:
    if name == "autorescue" and text.lower() in ("true", "false"):
        return text.lower() == "true"
    if not re.fullmatch("-?[0-9]{1,9}" if name == "priority" else "[0-9]{1,9}", text):
        raise SubmitError(_PLACE, f"its argument -{name} is {shown(text)}. Write a whole number.")
    return int(text)


def _last(given: Mapping[str, str], yes: str, no: str) -> bool | None:
    """Which of two opposite flags came last, if either did."""
    return next((name == yes for name in reversed(list(given)) if name in (yes, no)), None)
