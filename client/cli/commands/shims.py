"""`pycondor shims`"""

import os
import shlex
import shutil
import sys
from pathlib import Path

from ....config.host import IS_WINDOWS
from ....protocol.host import replace
from ..._display.terminal import say, say_on_stderr
from ..args.flags import Options, Subcommand, UsageError
from .shim_names import COMMANDS_BY_SHIM

# A shim is known by how it begins, so this must never change.
_OPENING = (
    b"@rem Written by `pycondor shims`, which may replace it.\r\n"
    if IS_WINDOWS
    else b"#!/bin/sh\n# Written by `pycondor shims`, which may replace it.\n"
)
_ENDING = ".cmd" if IS_WINDOWS else ""


def _shims(options: Options) -> int:
    if len(options.words) != 1 or not options.words[0]:
        raise UsageError("name one folder, as in `pycondor shims ~/.local/bin`.")
    folder = Path(os.path.abspath(os.path.expanduser(options.words[0])))
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name a folder, or one to create.")
    commands = {name + _ENDING: command for name, command in COMMANDS_BY_SHIM.items()}
    for name in commands:
        if os.path.lexists(folder / name) and not _is_shim(folder / name):
            raise UsageError(
                f"{folder / name} exists and is not one of pycondor's shims, so nothing was written. "
                "Choose another folder, or move that file away."
            )
    folder.mkdir(parents=True, exist_ok=True)
    for name, command in commands.items():
        _write(folder / name, command)
    say(f"Wrote {len(COMMANDS_BY_SHIM)} commands into {folder}.")
    found = shutil.which("condor_submit")
    if found is None or not os.path.samefile(found, folder / f"condor_submit{_ENDING}"):
        if found and not _is_shim(Path(found)):
            say_on_stderr(
                f"WARNING: PATH leads to another condor_submit, {found}. The line below would hide it."
            )
        if IS_WINDOWS:
            say(f'To use them: set "PATH={folder};%PATH%"')
        else:
            say(f'To use them: export PATH={shlex.quote(str(folder))}:"$PATH"')
    return 0


def _is_shim(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return False
    with open(path, "rb") as file:
        return file.read(len(_OPENING)) == _OPENING


def _line(command: str) -> bytes:
    """With -P, files in the caller's folder are not imported."""
    words = f"-P -m pycondor.client {command}"
    if not IS_WINDOWS:  # Through sh, as a #! line cannot hold a space.
        return os.fsencode(f'exec {shlex.quote(sys.executable)} {words} "$@"\n')
    try:  # cmd.exe reads a file in the console's code page.
        return f'@"{sys.executable.replace("%", "%%")}" {words} %*\r\n'.encode("oem")
    except UnicodeEncodeError:
        raise UsageError(
            f"a .cmd file cannot name {sys.executable}. Install pycondor in a folder with a plainer name."
        ) from None


def _write(path: Path, command: str) -> None:
    line = _line(command)
    draft = path.with_name(f".{path.name}.{os.getpid()}")
    try:
        with open(draft, "xb", opener=lambda name, flags: os.open(name, flags, 0o777)) as file:
            file.write(_OPENING + line)
        replace(draft, path)  # A tool may be running the old one.
    except OSError as error:
        draft.unlink(missing_ok=True)
        raise UsageError(
            f"{path} could not be written: {error.strerror}. Choose a folder of your own."
        ) from None


SHIMS = Subcommand(
    "shims",
    _shims,
    arguments="DIR",
    about="With DIR on PATH, tools made for HTCondor use this installation, and the pool in PYCONDOR_HOME. "
    "It replaces only its own files. Run it again if the installation moves.",
    examples=["~/.local/bin"],
)
