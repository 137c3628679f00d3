"""Keeps generated submit and configuration files from running programs or seeing outside one folder."""

import builtins
import errno
import io
import os
import pwd
import sys
from contextlib import contextmanager

from pycondor.config import program_output

_TAKE_A_PATH = [
    (builtins, "open"),
    (io, "open"),
    *((os, name) for name in ("access", "listdir", "lstat", "readlink", "scandir", "stat")),
]
_FORBIDDEN_EVENTS = (
    *("ctypes.", "shutil.", "socket.", "subprocess."),
    *("os.exec", "os.fork", "os.kill", "os.posix_spawn", "os.spawn", "os.system"),
    *("os.chmod", "os.chown", "os.link", "os.mkdir", "os.remove", "os.rename", "os.rmdir", "os.symlink"),
    *("os.truncate", "os.utime"),
)
_folder = None


class Escape(BaseException):
    """A parser used an entry point that is not replaced. No parser's `except` can swallow this."""


def _is_inside(path):
    """Judged by the text alone, as the folder holds no links."""
    if not (path + "/").startswith(_folder + "/"):
        return False
    depth = 0
    for step in path[len(_folder) :].split("/"):
        depth += -1 if step == ".." else step not in ("", ".")
        if depth < 0:
            return False
    return True


def _only_inside(function):
    def guarded(path=".", *arguments, **options):
        if _is_inside(os.fsdecode(path)):
            return function(path, *arguments, **options)
        if function.__name__ == "access":
            return False
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), path)

    return guarded


def _echo(arguments, *_):
    """Every program prints its arguments, one a line, and `false` fails."""
    printed = os.fsencode("\n".join(arguments[1:]))
    return int(arguments[0] == "false"), printed, printed


def _no_account(name):
    raise KeyError(name)  # A real look-up may ask a directory server.


@contextmanager
def confined(folder):
    global _folder
    replacements = [
        *((module, name, _only_inside(getattr(module, name))) for module, name in _TAKE_A_PATH),
        (program_output, "_run", _echo),
        (pwd, "getpwnam", _no_account),
        (sys, "stdin", io.TextIOWrapper(io.BytesIO(b"a, 1\nb, 2\n"))),
    ]
    originals = [(module, name, getattr(module, name)) for module, name, _ in replacements]
    _folder = str(folder)
    try:
        for replacement in replacements:
            setattr(*replacement)
        yield
    finally:
        _folder = None
        for original in originals:
            setattr(*original)


def forbid_side_effects(event, arguments):
    """An audit hook, for the entry points that a parser may come to use. It cannot be removed again."""
    if _folder is None:
        return
    if event.startswith(_FORBIDDEN_EVENTS):
        raise Escape(event)
    if event == "open":
        path, _, flags = arguments
        is_import = str(path).endswith((".py", ".pyc"))
        if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT) or not (is_import or _is_inside(str(path))):
            raise Escape(f"open {path}")
