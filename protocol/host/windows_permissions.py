"""Who may use a new file or folder. Its access list comes from its folder, and a mode says only "read-only".

Python's own `mkdir` makes an exception for mode 700, with a list that names the owner and not the user. What
an elevated process makes is owned by Administrators, so that list shuts its user out afterwards.
"""

import os
import stat
from pathlib import Path

from . import windows_access as access
from .modes import unless_refused


def create_folder(path: str, mode: int) -> None:
    """It takes its access list from the folder above, whatever `mode` is."""
    os.mkdir(path)


def create_private_folder(path: str | Path) -> None:
    access.create_private(Path(path))


def set_mode(path: str | Path, mode: int, among: int = 0o777) -> bool:
    """Gives whether it differed. Does nothing where modes are refused."""
    if differs := bool((os.stat(path).st_mode ^ mode) & among & stat.S_IWRITE):
        with unless_refused():
            os.chmod(path, mode)
    return differs


def has_default_acl(folder: str) -> bool:
    """False, as a mode has no bearing on an access list."""
    return False


def hand_down_like(folder: str, model: str) -> None:
    """Has what is made in `folder` get the access list that it would get in `model`, if allowed."""
    with unless_refused():
        access.copy_own_list(Path(model), Path(folder), with_own_access=True)


def make_private(place: Path) -> list[Path]:
    """A file, or a folder and its files. Gives what others had access to, as after a careless copy."""
    return access.keep_private(place)


def is_open_to_others(path: Path, moved_to: Path | None = None) -> bool:
    """Whether all users may read a folder, or a new file, which has its folder's access list.

    `moved_to` makes no difference, as Windows asks for no right to the folders above a file.
    """
    return access.all_may_read(path if path.is_dir() else path.parent)
