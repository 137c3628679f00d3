"""The Pythons that jobs can have, and the virtual environment that a job gets around one of them."""

import glob
import os
import re
import shutil

from ....config.host import IS_WINDOWS

_OLDEST = 8  # uv installs for no earlier one.
_PATH_FILE = "_pycondor.pth"
# It stands for python.exe in a virtual environment. Python 3.13 renamed it.
_LAUNCHERS = (r"Lib\venv\scripts\nt\venvlauncher.exe", r"Lib\venv\scripts\nt\python.exe")


def version_of(program: str) -> str | None:
    """Such as 3.11, if this path without links is an interpreter with its library. It runs nothing."""
    folder, name = os.path.split(program)
    if IS_WINDOWS:
        names = os.listdir(folder) if name.lower() == "python.exe" and _launcher(program) else []
        found = [match[1] for each in names if (match := re.fullmatch(r"(?i)python3(\d+)\.dll", each))]
    else:
        libraries = (os.path.join(folder, os.pardir, each, name, "os.py") for each in ("lib", "lib64"))
        is_whole = os.access(program, os.X_OK) and any(map(os.path.isfile, libraries))
        found = re.findall(r"^python3\.(\d+)$", name) if is_whole else []
    return f"3.{found[0]}" if found and int(found[0]) >= _OLDEST else None


def programs_at(place: str) -> list[str]:
    """The real paths of what may be Pythons: a program, or those in a folder or in its `bin`."""
    names, folder = "python.exe" if IS_WINDOWS else "python3*", glob.escape(place)
    inside = sorted(
        path
        for each in (folder, os.path.join(folder, "bin"))
        for path in glob.glob(os.path.join(each, names))
    )
    return list(map(os.path.realpath, [place, *inside])) if os.path.isabs(place) else []


def programs_folder(venv: str) -> str:
    return os.path.join(venv, "Scripts" if IS_WINDOWS else "bin")


def python_in(venv: str) -> str:
    return os.path.join(programs_folder(venv), "python.exe" if IS_WINDOWS else "python")


def make_venv(venv: str, program: str, version: str, sites: list[str]) -> None:
    """Makes one with no packages of its own, which imports from `sites`. Raises OSError."""
    site = os.path.join(venv, *(["Lib"] if IS_WINDOWS else ["lib", f"python{version}"]), "site-packages")
    os.makedirs(site)
    os.mkdir(programs := programs_folder(venv))
    with open(os.path.join(venv, "pyvenv.cfg"), "wb") as file:
        home = os.path.dirname(program)
        file.write(os.fsencode(f"home = {home}\ninclude-system-site-packages = false\nversion = {version}\n"))
    with open(os.path.join(site, _PATH_FILE), "wb") as file:
        # All are on the path before any .pth file of theirs is run, as in one folder.
        code = f"import site, sys; sys.path += [each for each in {sites!a} if each not in sys.path]"
        file.write(f"{code}; list(map(site.addsitedir, {sites!a}))\n".encode())
    for name in ("python", "python3", f"python{version}"):
        if IS_WINDOWS:
            shutil.copyfile(_launcher(program) or program, os.path.join(programs, f"{name}.exe"))
        else:
            os.symlink(program, os.path.join(programs, name))
    if not IS_WINDOWS:
        os.symlink("lib", os.path.join(venv, "lib64"))


def _launcher(program: str) -> str | None:
    paths = (os.path.join(os.path.dirname(program), each) for each in _LAUNCHERS)
    return next(filter(os.path.isfile, paths), None)
