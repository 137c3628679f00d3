"""Each system's rules for paths, usable on any system. A job's paths follow those of the submitter's."""

import ntpath
import os
import posixpath
import re

from ..classad import lazy_re
from .host import IS_WINDOWS

NULL_FILE = "/dev/null"  # As an ad spells it, on every system.

_LONG, _LONG_UNC, _DEVICES = "\\\\?\\", "\\\\?\\UNC\\", "\\\\.\\"
_WINDOWS_ROOT = lazy_re.compile(r"[A-Za-z]:[\\/]|\\\\")
_FORBIDDEN = lazy_re.compile(r'[<>:"/\\|?*\x00-\x1f]')
_DEVICE = lazy_re.compile(r"(?i)(con|prn|aux|nul|conin\$|conout\$|(?:com|lpt)[0-9¹²³]) *(?:\.|\Z)")


class PathRules:
    """Linux's."""

    system, ignores_case = "Linux", False

    def join(self, folder: str, path: str) -> str:
        return posixpath.join(folder, path)

    def split(self, path: str) -> tuple[str, str]:
        return posixpath.split(path)

    def normal(self, path: str) -> str:
        return posixpath.normpath(self.with_slashes(path))

    def leads_outside(self, path: str) -> bool:
        return not self.is_relative(path) or self.normal(path).partition("/")[0] == ".."

    def is_absolute(self, path: str) -> bool:
        return path.startswith("/")

    def is_relative(self, path: str) -> bool:
        return not path.startswith("/")

    def is_null(self, path: str) -> bool:
        return path in (NULL_FILE, "NUL")

    def with_slashes(self, path: str) -> str:
        return path

    def identity(self, path: str) -> str:
        """The same for all spellings of a path, links aside."""
        return posixpath.normpath(path)

    def why_unfit(self, name: str) -> str:
        """Why no file can have this name; empty if one can."""
        return ""


class _WindowsRules(PathRules):
    system, ignores_case = "Windows", True

    def join(self, folder: str, path: str) -> str:
        return ntpath.join(folder, path)

    def split(self, path: str) -> tuple[str, str]:
        return ntpath.split(path)

    def is_absolute(self, path: str) -> bool:
        return bool(_WINDOWS_ROOT.match(path))

    def is_relative(self, path: str) -> bool:
        return not path.startswith(("/", "\\")) and path[1:2] != ":"

    def is_null(self, path: str) -> bool:
        return self.with_slashes(path).lower() in (NULL_FILE, "nul", "nul:", "//./nul")

    def with_slashes(self, path: str) -> str:
        return path.replace("\\", "/")

    def identity(self, path: str) -> str:
        return ntpath.normpath(path).lower()

    def why_unfit(self, name: str) -> str:
        if found := _FORBIDDEN.search(name):
            return f"Windows allows no {found[0] if found[0].isprintable() else ascii(found[0])} in a name"
        if device := _DEVICE.match(name):
            return f"Windows keeps the name {device[1]} for a device, whatever its ending"
        if name.endswith((".", " ")) and name not in (".", ".."):
            return "Windows allows no dot or space at the end of a name"
        if not name.isprintable() and re.search("[\ud800-\udfff]", name):
            return "Windows allows no name that is not UTF-8 text"
        return ""


LINUX, WINDOWS = PathRules(), _WindowsRules()
HERE = WINDOWS if IS_WINDOWS else LINUX


def rules_of(folder: str) -> PathRules:
    """Those of the system that an absolute path is from."""
    return WINDOWS if WINDOWS.is_absolute(folder) else LINUX


def why_unfit_here(path: str) -> str:
    """As `why_unfit`, for each name in a path that was written on this system."""
    below_root = ntpath.splitdrive(path)[1] if WINDOWS.is_absolute(path) else path
    return next(filter(None, map(HERE.why_unfit, HERE.with_slashes(below_root).split("/"))), "")


def long_path(path: str) -> str:
    """On Windows, the form that may pass 260 characters, and in which no name stands for a device."""
    if not IS_WINDOWS:
        return path
    path = plain_path(path)
    if not all(os.path.splitdrive(path)) or not os.path.isabs(path):
        path = os.path.abspath(path)
    path = os.path.normpath(path)  # Unlike abspath, it keeps a name that Windows would not have made.
    if path.startswith((_DEVICES, _LONG)):
        return path
    return _LONG_UNC + path[2:] if path.startswith("\\\\") else _LONG + path


def plain_path(path: str) -> str:
    """A long path as people write it."""
    if not IS_WINDOWS:
        return path
    if path.startswith(_LONG_UNC):
        return "\\\\" + path.removeprefix(_LONG_UNC)
    return path.removeprefix(_LONG) if path[5:6] == ":" else path
