"""Which paths lead to a file server, found without a call that the server would have to answer."""

import os
from pathlib import Path

import win32file

from ...config.paths import plain_path
from .windows_files import is_link

_MOST_LINKS = 63  # Windows follows no more.


def has_file_servers() -> bool:
    """Any path may name a share."""
    return True


def file_server_of(path: str) -> str | None:
    """The share or mapped drive that an absolute path leads to; None if it stays local."""
    try:
        for _ in range(_MOST_LINKS):
            whole = Path(os.path.abspath(plain_path(path)))
            if _is_remote(whole.anchor):
                return whole.anchor
            steps = (*reversed(whole.parents[:-1]), whole)
            if not (link := next((step for step in steps if is_link(str(step))), None)):
                break
            path = os.path.join(link.parent, os.readlink(link), whole.relative_to(link))
    except (OSError, ValueError):
        pass  # Whoever uses the path meets the fault, and reports it.
    return None


def _is_remote(root: str) -> bool:
    if root.startswith(("\\\\.\\", "\\\\?\\")):  # A device, or a volume without a letter.
        return False
    return root.startswith("\\\\") or win32file.GetDriveType(root) == win32file.DRIVE_REMOTE
