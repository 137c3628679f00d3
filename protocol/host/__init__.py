"""What differs between Linux and Windows in this layer, for daemons and clients alike."""

# ruff: noqa: F403, F405

import sys
from typing import TYPE_CHECKING

if sys.platform == "win32":
    from . import windows as _system
else:
    from . import linux as _system

__all__ = [
    "DETACHED",
    "connect_locally",
    "copy_part",
    "create_folder",
    "create_private_folder",
    "enable_escapes",
    "file_server_of",
    "folder_for",
    "hand_down_like",
    "has_default_acl",
    "has_file_servers",
    "is_link",
    "is_open_to_others",
    "is_refusal",
    "lock",
    "long_path",
    "make_private",
    "mode_to_keep",
    "mode_to_send",
    "mode_under_default_acl",
    "move_onto",
    "open_promptly",
    "own_account",
    "own_person",
    "own_umask",
    "plain_path",
    "python_command",
    "remove_tree",
    "replace",
    "set_mode",
    "start_writing",
    "stored_bytes",
    "sync",
    "unless_refused",
    "use_python",
]

DETACHED = _system.DETACHED
connect_locally = _system.connect_locally
enable_escapes = _system.enable_escapes
own_account = _system.own_account
own_person = _system.own_person

_other_python: str | None = None


def use_python(python: str) -> None:
    """Names the interpreter that has pycondor, in a process whose own does not."""
    global _other_python
    _other_python = python


def python_command(module: str) -> tuple[list[str], dict[str, str]]:
    """The words that run one of our modules, and what they need in the environment."""
    return _system.python_command(module, _other_python)


if TYPE_CHECKING:
    from .disk import *
else:

    def __getattr__(name):
        # On demand, so that a command that only asks a daemon loads none of the calls on files.
        if name not in __all__:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        from . import disk

        globals()[name] = found = getattr(disk, name)
        return found
