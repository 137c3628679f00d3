"""Deleting the hidden files that jobs of long ago were given: frozen executables, and what `run` kept."""

import os
import re
import time
from contextlib import suppress

from ...protocol.commands.queue import QueryJobs
from .._errors import PoolError
from .._rpc.connect import LocalNode
from .operations import list_jobs

_KEPT_S = 30 * 86400
_PATHS = ["Cmd", "In", "Out", "Err"]


async def delete_old_files(node: LocalNode, folder: str, pattern: str) -> None:
    """The files and folders whose names match, unless a job in the queue uses them. It raises nothing."""
    with suppress(OSError, PoolError):
        if not (old := await node.transport.offload(lambda: _old_names(folder, pattern))):
            return
        jobs = await list_jobs(node, QueryJobs, None, None, _PATHS, None)
        old -= {part for job in jobs for name in _PATHS for part in str(job.get(name)).split(os.sep)}
        for path in (os.path.join(folder, name) for name in old):
            with suppress(OSError):
                _delete(path)


def _delete(path: str) -> None:
    import shutil  # It is slow to import.

    (shutil.rmtree if os.path.isdir(path) else os.unlink)(path)


def _old_names(folder: str, pattern: str) -> set[str]:
    names = filter(re.compile(pattern).fullmatch, os.listdir(folder))
    return {name for name in names if os.lstat(os.path.join(folder, name)).st_mtime < time.time() - _KEPT_S}
