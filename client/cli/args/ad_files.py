"""Reading ads from the files that flags name."""

import os
import re
import sys

from ....classad import ClassAd, ClassAdSyntaxError, parse_ads
from .flags import UsageError

_SYNTAXES = ("", "auto", "long", "json", "new")  # They are told apart by how they begin.
_HISTORY_BANNER = rb"(?m)^\*\*\*.*$"  # It ends each ad in HTCondor's history files.


def read_ads(path: str, flag: str, syntax: str = "") -> list[ClassAd]:
    """The ads in a file, or with `-` on stdin."""
    if syntax.lower() not in _SYNTAXES:
        raise UsageError(f"-{flag} cannot read the form {syntax!r}. It reads long, json and new.")
    if path == "-":
        data = sys.stdin.buffer.read() if sys.stdin else b""
    else:
        with open(path, "rb") as file:
            data = file.read()
    try:
        return parse_ads(re.sub(_HISTORY_BANNER, b"", data))
    except ClassAdSyntaxError as error:
        raise UsageError(
            f"{'stdin' if path == '-' else path}, line {error.line}: {error.reason}. "
            f"-{flag} takes ads as -long or -json prints them."
        ) from None


def read_target(path: str) -> ClassAd:
    if len(ads := read_ads(path, "target")) != 1:
        raise UsageError(
            f"{path} has {len(ads)} ads, and -target takes one. `pycondor q JOB -long` prints one."
        )
    return ads[0]


def read_logged_jobs(path: str) -> list[ClassAd]:
    from .logged_jobs import LoggedJobs

    size = os.stat(path).st_size  # To a follower, a missing log is only one that has no events yet.
    if not (jobs := LoggedJobs(path).read()) and size:
        raise UsageError(
            f"{path} has no job's events. -userlog takes the file that a submit file's `log` names."
        )
    return jobs
