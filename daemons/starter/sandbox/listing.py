"""A listing of all that is in a sandbox. It follows no link."""

import os
import stat
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, field

from ....protocol.host import is_link
from ....protocol.transfer.problems import MAX_DEPTH

Signature = tuple[int, int, int]


def signature_of(status: os.stat_result) -> Signature:
    """Differs once the file has been changed or replaced."""
    return status.st_ino, status.st_size, status.st_mtime_ns


@dataclass(slots=True)
class Entry:
    path: str  # From the top of the sandbox, with `/` between its parts. The top's own is empty.
    status: os.stat_result
    is_folder: bool
    children: dict[str, "Entry"] = field(default_factory=dict)
    fault: str = ""  # Why a folder's contents are not listed.

    @property
    def name(self) -> str:
        return self.path.rpartition("/")[2]

    @property
    def signature(self) -> Signature:
        return signature_of(self.status)

    def descendants(self, is_entered: Callable[["Entry"], bool] = lambda folder: True) -> Iterator["Entry"]:
        pending = [self]
        while pending:
            children = pending.pop().children.values()
            yield from children
            pending += (child for child in children if child.children and is_entered(child))

    def find(self, path: str) -> "Entry | None":
        """What is at a normalised path below this folder."""
        entry: Entry | None = self
        for name in path.split("/") if path != os.curdir else ():
            entry = entry and entry.children.get(name)
        return entry


def list_tree(top: str, leave_out: Container[str]) -> Entry:
    """Lists a tree, but for some names at its top. Blocks, and raises OSError if the top cannot be read."""
    root = Entry("", os.lstat(top), is_folder=True)
    if not stat.S_ISDIR(root.status.st_mode) or is_link(top):
        raise NotADirectoryError(top)
    _list_folder(root, top, leave_out)
    pending = [child for child in root.children.values() if child.is_folder]
    while pending:
        folder = pending.pop()
        if folder.path.count("/") >= MAX_DEPTH:
            folder.fault = f"over {MAX_DEPTH} folders deep"
            continue
        try:
            _list_folder(folder, os.path.join(top, *folder.path.split("/")), ())
        except OSError as error:
            folder.children.clear()
            folder.fault = f"it cannot be read: {error.strerror}"
        pending += (child for child in folder.children.values() if child.is_folder)
    return root


def _list_folder(folder: Entry, real_path: str, leave_out: Container[str]) -> None:
    prefix = folder.path and f"{folder.path}/"
    for name in sorted(os.listdir(real_path)):
        if name not in leave_out:
            status = os.lstat(path := f"{real_path}{os.sep}{name}")
            is_folder = stat.S_ISDIR(status.st_mode) and not is_link(path)
            folder.children[name] = Entry(prefix + name, status, is_folder)
