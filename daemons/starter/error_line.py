"""The last line of a failed job's standard error, by which `pycondor report` groups failures."""

import contextlib
import os
import stat
from functools import partial

from ...protocol.host import open_promptly
from ..core.jobs.file_servers import SLOW_S, file_call_timeout
from ..core.jobs.job_files import STDERR, STDOUT
from .job import JobContext

_READ_BYTES = 8192


async def last_error_line(job: JobContext) -> str:
    """Empty if the job has none, or it cannot be read at once."""
    files = job.files
    stream, name = (files.stdout, STDOUT) if files.merges_stderr else (files.stderr, STDERR)
    if path := job.workspace.path_of(stream, name):
        with contextlib.suppress(OSError):
            async with file_call_timeout(SLOW_S):
                return await job.exec_disk.at(path).run(partial(_last_line, path))
    return ""


def _last_line(path: str) -> str:
    if not stat.S_ISREG(os.stat(path).st_mode):  # Opening a pipe would disturb its other end.
        return ""
    with open(path, "rb", opener=open_promptly) as file:
        file.seek(max(0, os.fstat(file.fileno()).st_size - _READ_BYTES))
        lines = file.read(_READ_BYTES).decode(errors="replace").strip().splitlines()
    return lines[-1].strip() if lines else ""
