"""Reading ads from the files that flags name."""

import os
import sys

from ....classad import ClassAd, ClassAdSyntaxError, parse_ads
from ..._display.table import text
from .flags import UsageError

_SYNTAXES = ("", "auto", "long", "json", "new")  # They are told apart by how they begin.


def read_ads(path: str, flag: str, syntax: str = "") -> list[ClassAd]:
    """The ads in a file, or with `-` on stdin."""
    if syntax.lower() not in _SYNTAXES:
        raise UsageError(f"-{flag} cannot read the form {syntax!r}. It reads long, json and new.")
    try:
        return parse_ads(_contents(path))
    except ClassAdSyntaxError as error:
        raise UsageError(
            f"{'stdin' if path == '-' else path}, line {error.line}: {error.reason}. "
            f"-{flag} takes ads as -long or -json prints them."
        ) from None


def _contents(path: str) -> bytes:
    if path == "-":
        return sys.stdin.buffer.read() if sys.stdin else b""
    with open(path, "rb") as file:
        return file.read()


def read_jobs(path: str, flag: str, syntax: str = "") -> list[ClassAd]:
    """Leaves out ads of other types."""
    ads = read_ads(path, flag, syntax)
    if not (jobs := [ad for ad in ads if text(ad, "MyType", "Job").lower() == "job"]) and ads:
        raise UsageError(f"{path} has no job's ad. To list other ads, use `pycondor status -any -ads`.")
    return jobs


def read_target(path: str) -> ClassAd:
    if len(ads := read_ads(path, "target")) != 1:
        raise UsageError(
            f"{path} has {len(ads)} ads, and -target takes one. `pycondor q JOB -long` prints one."
        )
    return ads[0]


def read_logged_jobs(path: str) -> list[ClassAd]:
    from ....protocol.formats.event_log import parse_events
    from .logged_jobs import LoggedJobs, not_a_log

    log = LoggedJobs(path)
    if path != "-" and os.path.isfile(path):
        jobs, is_empty = log.read(), not os.path.getsize(path)
    else:  # Such as a pipe, which cannot be followed.
        data = _contents(path)
        jobs, is_empty = log.add(parse_events(data)[0]), not data
    if not jobs and not is_empty:
        raise not_a_log(path, "userlog")
    return jobs
