"""Keeping a failed run's standard error, which the job's next run would write over."""

import os
import re
import shutil
import stat

from ...classad import ClassAd
from ..host import open_promptly, replace
from .job_files import STDERR

EARLIER_ERROR = re.compile(rf"{re.escape(STDERR)}\.([0-9]+)")  # Among a spooled job's outputs, with its run.


def kept_name(path: str, job: ClassAd, run: object) -> str:
    """Where the standard error of one of a job's runs is kept. Its runs count from 1."""
    return f"{path}.{job.get('ClusterId')}.{job.get('ProcId')}-{run}"


def keep_error_file(path: str, job: ClassAd) -> str | None:
    """Copies the standard error of the job's latest run. Gives the copy's path, or None if there is nothing.

    It blocks, may be repeated, and raises OSError. It does not rename, as the next run may have begun.
    """
    kept = kept_name(path, job, job.get("NumJobStarts"))
    if os.path.lexists(kept):
        return kept
    if not os.path.isfile(path) or not (status := os.stat(path)).st_size:
        return None

    def create(name: str, flags: int) -> int:
        # The job chose the mode, and the copy may be root's, so it must not be set-user-id.
        return os.open(name, flags, status.st_mode & 0o666 | stat.S_IWUSR)

    part = f"{kept}.{os.urandom(4).hex()}.part"  # Two reruns may be copying it at once.
    with open(path, "rb", opener=open_promptly) as source:
        try:
            with open(part, "xb", opener=create) as copy:
                shutil.copyfileobj(source, copy)
            replace(part, kept)
        except OSError:
            if os.path.lexists(part):
                os.unlink(part)
            raise
    return kept
