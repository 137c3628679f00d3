"""What the schedd and a shadow both know of where spooled files are, and of what they count for."""

import contextlib
import os
from pathlib import Path
from urllib.parse import quote

from ....config.paths import HERE
from ....protocol.host import is_link, stored_bytes
from .files import tree_size_kib

OWNERS_FOLDER = "jobs"
INPUTS, LOG = "inputs", "log"
ARCHIVE_PREFIX = "python-"  # Of the files in an owner's folder that hold Python packages.
ENTRY_BYTES = 4096  # For each file or folder, so that a quota also bounds how many there are.


def owner_folder(spool: str, owner: str) -> Path:
    name = quote(owner, safe="" if HERE.why_unfit(":") else ":", errors="surrogateescape")
    if HERE.why_unfit(name):
        name = "".join(f"%{byte:02X}" for byte in owner.encode("utf-8", "surrogateescape"))
    return Path(spool, OWNERS_FOLDER, name)


def item_bytes(item: object) -> int:
    """What an item of a transfer adds to the spool."""
    if type(item) is not list:
        return 0
    is_entry = item[:1] in (["file"], ["folder"])
    return sum(len(part) for part in item if type(part) is bytes) + (ENTRY_BYTES if is_entry else 0)


def measure_folder(folder: Path, skipped: set[str]) -> tuple[int, int]:
    """The bytes in an owner's folder, and those of them that are outputs and checkpoints.

    It opens no file and follows no link.
    """
    size = results = 0
    for top in _entries(str(folder)):
        if top.name in skipped:
            continue
        if not _is_folder(top):
            size += _size_bytes(top)
            continue
        for entry in _entries(top.path):
            size += (entry_size := _size_bytes(entry))
            results += 0 if entry.name in (INPUTS, LOG) else entry_size
    return size, results


def shown_size(size_bytes: int) -> str:
    power = min(3, max(1, (size_bytes.bit_length() - 1) // 10))
    return f"{size_bytes / 1024**power:.1f} {'KMG'[power - 1]}iB"


def _entries(folder: str) -> list[os.DirEntry[str]]:
    with contextlib.suppress(OSError), os.scandir(folder) as entries:  # Files come and go.
        return list(entries)
    return []


def _is_folder(entry: os.DirEntry[str]) -> bool:
    with contextlib.suppress(OSError):
        return entry.is_dir(follow_symlinks=False) and not is_link(entry.path)
    return False


def _size_bytes(entry: os.DirEntry[str]) -> int:
    if _is_folder(entry):
        return tree_size_kib(entry.path, ENTRY_BYTES) * 1024
    with contextlib.suppress(OSError):
        return stored_bytes(os.lstat(entry.path))  # On Windows the entry lags behind an open file.
    return 0
