"""Checks on the files that a job names, remembered across the jobs of one submission.

Each raises ValueError with a cause and a remedy.
"""

import os
import re
import stat
from contextlib import suppress

from ..errors import closest, shown
from ..host import SCRIPTS_NEED_UNIX_LINE_ENDS, may_read, may_write
from ..paths import HERE, long_path, why_unfit_here

_WINDOWS_SCRIPTS = (".py", ".ps1", ".bat", ".cmd")

# Past this many outputs in one folder, listing it once is cheaper than looking for each.
_LOOKUPS_BEFORE_LISTING = 64


class FileChecks:
    def __init__(self) -> None:
        self._sizes: dict[str, int] = {}
        self._programs: dict[str, int] = {}
        self._frozen: dict[str, str] = {}
        self._on_path: dict[str, str | None] = {}
        self._folders: set[str] = set()
        self._output_folders: dict[tuple[str, str], _OutputFolder] = {}

    def initial_dir(self, path: str) -> None:
        if path not in self._folders:
            if not path.isprintable() and re.search("[\ud800-\udfff]", path):
                raise ValueError(f"the name of the folder {_named(path)} is not UTF-8 text. Rename it.")
            if not stat.S_ISDIR(_status(path, "the folder", "Create it, or correct initialdir.").st_mode):
                raise ValueError(f"{_named(path)} is a file. Give initialdir a folder.")
            if not os.access(long_path(path), os.X_OK):  # Windows lets everyone pass through a folder.
                raise ValueError(f"you may not enter the folder {_named(path)}. Change its permissions.")
            self._folders.add(path)

    def program_size(self, path: str, name: str, *, has_python: bool = False) -> int:
        """With `has_python`, a Python script is given to the job's own, so its first line does not matter."""
        if path not in self._programs:
            remedy = "Correct the name; it is relative to the folder you submit from."
            if not os.path.lexists(path) and not os.path.dirname(name) and (found := self.on_path(name)):
                remedy = f"PATH is not searched, so write {found} if you mean that one."
            status = _status(path, "the executable", remedy)
            if not stat.S_ISREG(status.st_mode) or not status.st_size:
                kind = "a folder" if stat.S_ISDIR(status.st_mode) else "empty"
                raise ValueError(f"the executable {_named(path)} is {kind}. Name the program to run.")
            if not (has_python and is_python_script(path)):
                _check_script(path)
            self._programs[path] = status.st_size
        return self._programs[path]

    def frozen_copy(self, path: str, cwd: str) -> str:
        if path not in self._frozen:
            from .frozen_copies import freeze

            self._frozen[path] = freeze(path, cwd)
        return self._frozen[path]

    def on_path(self, name: str) -> str | None:
        """Where this process's PATH has a program."""
        if name not in self._on_path:
            self._on_path[name] = _which(name)
        return self._on_path[name]

    def input_size(self, folder: str, name: str) -> int:
        """The bytes in a file, or in a folder and all below it."""
        path = os.path.join(folder, name)
        if path not in self._sizes:
            remedy = "Correct the name, or set initialdir to the folder that holds it."
            if "*" in name or "?" in name:
                remedy = "Wildcards are not expanded here: list the files, or name their folder."
            elif " " in name and os.path.exists(os.path.join(folder, name.split()[0])):
                remedy = "Separate the files with commas, and put comments on lines of their own."
            status = _status(path, "the input file", remedy)
            if not may_read(long_path(path)):
                raise ValueError(f"you may not read the input file {_named(path)}. Change its permissions.")
            self._sizes[path] = _tree_size(path) if stat.S_ISDIR(status.st_mode) else status.st_size
        return self._sizes[path]

    def output(self, initial_dir: str, name: str, *, may_be_folder: bool = False) -> None:
        if cause := why_unfit_here(name):
            raise ValueError(f"{cause}. Change {_named(name)}.")
        head, slash, tail = HERE.with_slashes(name).rpartition("/")
        folder = self._output_folders.get((initial_dir, head + slash))
        if folder is None:
            folder = _OutputFolder(
                os.path.join(initial_dir, head + slash if head.endswith(":") else head or slash)
                if slash
                else initial_dir
            )
            self._output_folders[initial_dir, head + slash] = folder
        folder.check(tail, may_be_folder)

    def make_output_folders(self) -> None:
        """Creates those that are missing."""
        for folder in self._output_folders.values():
            try:
                if folder.is_missing:
                    os.makedirs(long_path(folder.path), exist_ok=True)
            except OSError as error:
                cause = f"the folder {_named(folder.path)} cannot be created ({error.strerror})"
                raise ValueError(f"{cause}. Create it first, or correct the name.") from None


class _OutputFolder:
    def __init__(self, path: str) -> None:
        nearest = _nearest_folder(path)
        if not stat.S_ISDIR(_status(nearest, "the folder", "Create it first, or correct the name.").st_mode):
            raise ValueError(f"{_named(nearest)} is a file, not a folder. Correct the name.")
        self.path, self.is_missing = path, nearest != path
        self.is_writable = may_write(long_path(nearest))
        if self.is_missing and not self.is_writable:
            raise ValueError(f"you may not create the folder {_named(path)}. Correct the name.")
        self.lookups = 0
        self.existing: set[str] | None = None

    def check(self, name: str, may_be_folder: bool) -> None:
        self.lookups += 1
        if self.lookups == _LOOKUPS_BEFORE_LISTING:
            with suppress(OSError):
                self.existing = {"", ".", "..", *os.listdir(self.path)}
        if self.existing is None or name in self.existing or len(name) > 60:
            path = os.path.join(self.path, name)
            try:
                mode = os.stat(long_path(path)).st_mode
            except FileNotFoundError:
                pass
            except OSError as error:
                raise ValueError(
                    f"{_named(path)} cannot be used ({error.strerror}). Change the name."
                ) from None
            else:
                if stat.S_ISDIR(mode) and not may_be_folder:
                    raise ValueError(f"{_named(path)} is a folder. Name a file in it.")
                if not may_write(long_path(path)):
                    raise ValueError(f"you may not write {_named(path)}. Change its permissions or the name.")
                if not stat.S_ISREG(mode):
                    return
        if not self.is_writable:
            raise ValueError(
                f"you may not write in the folder {_named(self.path)}. Change its permissions or the name."
            )


def _nearest_folder(path: str) -> str:
    """Gives the part of a path that exists. A part that is surely a mistake is not to be created."""
    nearest = path
    while not os.path.lexists(long_path(nearest)) and (parent := os.path.dirname(nearest)) != nearest:
        name = os.path.basename(nearest)
        if name == "~" or name.startswith(('"', "'")) or " #" in name:
            return path
        nearest = parent
    return nearest


def _named(path: str) -> str:
    return shown(path, 300)


def _status(path: str, what: str, remedy: str) -> os.stat_result:
    try:
        return os.stat(long_path(path))
    except (FileNotFoundError, NotADirectoryError):
        hint = _hint(path)
        raise ValueError(f"{what} {_named(path)} does not exist. {remedy}{hint}") from None
    except OSError as error:
        if why_unfit_here(path):
            raise ValueError(f"{what} {_named(path)} does not exist. {remedy}") from None
        raise ValueError(
            f"{what} {_named(path)} cannot be reached ({error.strerror}). Check its name and permissions."
        ) from None


def _hint(path: str) -> str:
    folder, name = os.path.split(path.rstrip("/"))
    if os.path.islink(path):
        return " It is a link to something that is missing."
    if name.startswith(('"', "'")) or name.endswith(('"', "'")):
        return " Quotes are part of the name here, so leave them out."
    if "~" in path.split(os.sep):
        return " A ~ is not expanded here: write $ENV(HOME)."
    if " #" in name:
        return " A # starts a comment only at the start of a line."
    with suppress(OSError):
        # Numbered siblings, such as run0 beside a missing run1, are not misspellings.
        digits = [c for c in name if c.isdigit()]
        similar = (
            other for other in os.listdir(folder)[:2000] if [c for c in other if c.isdigit()] == digits
        )
        if match := closest(name, similar):
            return f" Did you mean {shown(match)}?"
    return ""


def is_python_script(path: str) -> bool:
    try:
        if not os.path.isfile(path):
            return False
        with open(path, "rb") as file:
            first_line = file.readline(256).removeprefix(b"\xef\xbb\xbf")
    except (OSError, ValueError):
        return False
    return path.lower().endswith(".py") or (first_line.startswith(b"#!") and b"python" in first_line)


def _check_script(path: str) -> None:
    try:
        with open(long_path(path), "rb") as file:
            first_line = file.readline(512)
    except OSError as error:
        raise ValueError(
            f"the executable {_named(path)} cannot be read ({error.strerror}). Change its permissions."
        ) from None
    if not SCRIPTS_NEED_UNIX_LINE_ENDS and (
        b"python" in first_line or path.lower().endswith(_WINDOWS_SCRIPTS)
    ):
        return  # Windows can run it. Any other #! script must be for Linux.
    if first_line.startswith((b"\xef\xbb\xbf#!", b"\xff\xfe#\0!\0")):
        raise ValueError(
            f"the script {_named(path)} has a byte order mark before its #!, so it cannot start. "
            "Save it as UTF-8 without one, or run dos2unix on it."
        )
    if first_line.startswith(b"#!") and b"\r" in first_line:
        raise ValueError(
            f"the script {_named(path)} has Windows (CRLF) line endings, so it cannot start. "
            "Save it with Unix line endings, or run dos2unix on it."
        )


def _tree_size(root: str) -> int:
    total = 0
    for folder, _, names in os.walk(long_path(root)):
        for name in names:
            with suppress(OSError):
                total += os.stat(os.path.join(folder, name)).st_size
    return total


def _which(name: str) -> str | None:
    import shutil  # It is slow to import.

    return shutil.which(name)
