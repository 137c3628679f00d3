"""`pycondor shims`"""

import os
import shlex
import shutil
import sys
from contextlib import suppress
from functools import partial
from pathlib import Path

from ....config.host import IS_WINDOWS
from ....protocol.host import replace
from ..._display.terminal import say, say_on_stderr
from ...shims.importer import MODULES
from ...shims.modules import module_texts
from ..args.flags import Options, Subcommand, UsageError
from .shim_names import COMMANDS_BY_SHIM

# A shim is known by how it begins, so these must never change.
_OPENING = (
    b"@rem Written by `pycondor shims`, which may replace it.\r\n"
    if IS_WINDOWS
    else b"#!/bin/sh\n# Written by `pycondor shims`, which may replace it.\n"
)
_MODULE_OPENING = b"# Written by `pycondor shims`, which may replace it.\n"
_ENDING = ".cmd" if IS_WINDOWS else ""


def _shims(options: Options) -> int:
    if len(options.words) != 1 or not options.words[0]:
        raise UsageError("name one folder, as in `pycondor shims ~/pycondor-bin`.")
    folder = Path(os.path.abspath(os.path.expanduser(options.words[0])))
    if os.path.lexists(folder) and not folder.is_dir():
        raise UsageError(f"{folder} is not a folder. Name a folder, or one to create.")
    commands = {name + _ENDING: _OPENING + _line(command) for name, command in COMMANDS_BY_SHIM.items()}
    modules = {name: _MODULE_OPENING + text.encode() for name, text in module_texts().items()}
    for name in [*commands, *modules]:
        _check_free(folder / name)
    for name in modules:
        _check_not_a_package(folder / name.removesuffix(".py"))
    _write(folder, commands | modules)
    say(f"Wrote {len(commands)} commands, and the Python modules {', '.join(MODULES)}, into {folder}.")
    _advise(folder)
    return 0


def _check_free(path: Path) -> None:
    if os.path.lexists(path) and not _is_shim(path):
        raise UsageError(
            f"{path} exists and is not one of pycondor's shims, so nothing was written. "
            "Choose another folder, or move that file away."
        )


def _check_not_a_package(path: Path) -> None:
    if os.path.exists(path / "__init__.py"):
        raise UsageError(
            f"Python would import {path} in place of the shim of that name, so nothing was written. "
            "Choose another folder."
        )


def _advise(folder: Path) -> None:
    """Says how to set each variable that does not lead to the folder yet."""
    found = shutil.which("condor_submit")
    if found is None or not os.path.samefile(found, folder / f"condor_submit{_ENDING}"):
        if found and not _is_shim(Path(found)):
            say_on_stderr(
                f"WARNING: PATH leads to another condor_submit, {found}. The line below would hide it."
            )
        say(f"To use the commands: {_prepending('PATH', folder)}")
    imported = [os.path.realpath(each) for each in os.environ.get("PYTHONPATH", "").split(os.pathsep) if each]
    if os.path.realpath(folder) not in imported:
        say(f"To use the modules: {_prepending('PYTHONPATH', folder)}")


def _prepending(variable: str, folder: Path) -> str:
    """An empty entry would stand for the current folder, so an unset variable is not referred to."""
    is_set = bool(os.environ.get(variable))
    if IS_WINDOWS:
        return f'set "{variable}={folder};%{variable}%"' if is_set else f'set "{variable}={folder}"'
    return f"export {variable}={shlex.quote(str(folder))}" + f':"${variable}"' * is_set


def _is_shim(path: Path) -> bool:
    if path.is_symlink() or not path.is_file() or not os.access(path, os.R_OK):
        return False
    opening = _MODULE_OPENING if path.suffix == ".py" else _OPENING
    with open(path, "rb") as file:
        return file.read(len(opening)) == opening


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


def _write(folder: Path, contents: dict[str, bytes]) -> None:
    """Writes every file under another name first, so that a full disk leaves the old ones as they were."""
    drafts = {name: folder / f".{name}.{os.getpid()}" for name in contents}
    path = folder
    try:
        folder.mkdir(parents=True, exist_ok=True)
        for name, draft in drafts.items():
            path, mode = folder / name, 0o666 if name.endswith(".py") else 0o777
            with open(draft, "xb", opener=partial(os.open, mode=mode)) as file:
                file.write(contents[name])
        for name, draft in drafts.items():
            path = folder / name
            replace(draft, path)  # A tool may be running the old one.
    except OSError as error:
        for draft in drafts.values():
            with suppress(OSError):
                draft.unlink()
        raise UsageError(
            f"{path} could not be written: {error.strerror}. Choose a folder of your own."
        ) from None
    # Python tells old bytecode only by the size of its source, and by its time in whole seconds.
    for name in contents:
        for compiled in folder.glob(f"__pycache__/{name.removesuffix('.py')}.*.pyc"):
            with suppress(OSError):
                compiled.unlink()


SHIMS = Subcommand(
    "shims",
    _shims,
    arguments="DIR",
    about="With DIR on PATH and PYTHONPATH, tools made for HTCondor use this installation, and the pool in "
    "PYCONDOR_HOME. It replaces only its own files. Run it again if the installation moves.",
    examples=["~/pycondor-bin"],
)
