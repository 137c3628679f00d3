#!/usr/bin/env python3
"""Builds a folder that installs pycondor, with a Python of its own, on Windows PCs that have no network.

It runs on Linux or Windows, with pip. The bundle's Python has the minor version of the one that runs this.
"""

import argparse
import compileall
import hashlib
import json
import os
import platform
import py_compile
import runpy
import shutil
import subprocess
import sys
import tempfile
import time
import tomllib
import zipfile
from collections.abc import Iterable, Iterator
from importlib import metadata
from pathlib import Path

CHECKOUT = Path(__file__).resolve().parents[2]
MANIFEST, FORMAT = "bundle.json", 1  # As client/host/bundles.py reads it.
PYTHON_VERSION = "{}.{}".format(*sys.version_info)
PYTHON_NAME = "python{}{}".format(*sys.version_info)
WINDOWS = {
    "os_name": "nt",
    "sys_platform": "win32",
    "platform_system": "Windows",
    "platform_machine": "AMD64",
    "platform_release": "10",
}
UNUSED_MODULES = {
    *("__pycache__", "site-packages", "test", "tests", "idlelib", "lib2to3"),
    *("tkinter", "turtle.py", "turtledemo", "ensurepip", "venv"),
}
# Windows 10 has the first two itself.
UNUSED_LIBRARIES = ("api-ms-win-", "ucrtbase", "tcl", "tk", "_tkinter", "_test", "_ctypes_test", "xxlimited")
# pip's scripts are for the machine that builds. The rest is pywin32's editor, manual and samples.
UNUSED_IN_PACKAGES = (
    "bin",
    "Scripts",
    "pythonwin",
    "PyWin32.chm",
    "adodbapi",
    "isapi",
    "win32/Demos",
    "win32/test",
)
SETUP = """@"%~dp0python\\python.exe" -I -B -m pycondor.client.host.windows_setup {} %*\r
@exit /b %errorlevel%\r
"""
BY_HASH = py_compile.PycInvalidationMode.UNCHECKED_HASH  # Copying changes files' times.


class Failure(Exception):
    pass


def build(output: Path | None, python: Path | None, extras: list[str]) -> Path:
    version = runpy.run_path(str(CHECKOUT / "config/version.py"))["VERSION"]
    output = (output or CHECKOUT / "dist" / f"pycondor-{version}-windows").absolute()
    if os.path.lexists(output):
        raise Failure(f"{output} exists, and PCs may be installing from it. Delete it, or name a new folder.")
    project = tomllib.loads((CHECKOUT / "pyproject.toml").read_text("utf-8"))
    wanted = list(for_windows([*project["project"]["dependencies"], *extras], ()))
    output.parent.mkdir(parents=True, exist_ok=True)
    # Beside it, so that the bundle appears whole. Not by mkdtemp, whose access list Windows would hand down.
    draft = output.with_name(f".{output.name}.{os.getpid()}")
    try:
        with tempfile.TemporaryDirectory(prefix="pycondor-bundle-") as scratch:
            add_python(python or find_python(Path(scratch)), draft / "python", Path(scratch))
            packages = draft / "python/Lib/site-packages"
            add_libraries(wanted, packages)
            add_pycondor(project, packages, Path(scratch))
            add_launcher(draft, Path(scratch))
        # Jobs' accounts cannot write there, so each of their processes would compile all that it imports.
        compileall.compile_dir(packages, quiet=2, force=True, stripdir=str(draft), invalidation_mode=BY_HASH)
        for verb in ("install", "uninstall"):
            (draft / f"{verb}.cmd").write_bytes(SETUP.format(verb).encode())
        write_manifest(draft, version)
        draft.rename(output)
    finally:
        shutil.rmtree(draft, ignore_errors=True)
    return output


def find_python(scratch: Path) -> Path:
    if sys.platform == "win32":
        return Path(sys.base_prefix)
    if not shutil.which("micromamba"):
        raise Failure(
            "micromamba, which fetches Python for Windows, is not on PATH. Install it, "
            f"or give --python a copy of the folder of a 64-bit Python {PYTHON_VERSION} for Windows."
        )
    words = ["create", "-y", "-q", "-p", str(scratch / "python"), "--platform", "win-64", "-c", "conda-forge"]
    run("fetch Python", ["micromamba", *words, f"python={PYTHON_VERSION}"], CONDA_OVERRIDE_WIN="10")
    return scratch / "python"


def add_python(source: Path, target: Path, scratch: Path) -> None:
    """Without its own packages. The standard library becomes one file, which is quick to copy and to scan."""
    if not all((source / name).is_file() for name in ("python.exe", f"{PYTHON_NAME}.dll", "Lib/os.py")):
        raise Failure(
            f"{source} is not the folder of Python {PYTHON_VERSION} for Windows: it needs python.exe, "
            f"{PYTHON_NAME}.dll and Lib. For another version, run this script with that version."
        )
    if not is_for_x86_64(source / "python.exe"):
        raise Failure(f"{source} has a 32-bit or an ARM Python. Give --python one for x86-64.")
    (target / "DLLs").mkdir(parents=True)
    for folder, patterns in (
        (target, ("python*.exe", "*.dll", "LICENSE*")),
        (target / "DLLs", ("DLLs/*.pyd", "DLLs/*.dll", "Library/bin/*.dll")),
    ):
        for path in (path for pattern in patterns for path in source.glob(pattern)):
            if not path.name.lower().startswith(UNUSED_LIBRARIES) and not (target / path.name).exists():
                shutil.copyfile(path, folder / path.name)
    for path in source.glob("Lib/venv/scripts/nt/*.exe"):  # A job's python_environment starts through one.
        (target / path.relative_to(source)).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(path, target / path.relative_to(source))
    with zipfile.ZipFile(target / f"{PYTHON_NAME}.zip", "w") as archive:
        for path in sorted((source / "Lib").rglob("*.py")):
            if UNUSED_MODULES.isdisjoint((name := path.relative_to(source / "Lib")).parts):
                py_compile.compile(
                    str(path), str(scratch / "pyc"), str(name), True, invalidation_mode=BY_HASH
                )
                archive.writestr(zipfile.ZipInfo(f"{name.as_posix()}c"), (scratch / "pyc").read_bytes())


def is_for_x86_64(program: Path) -> bool:
    data = program.read_bytes()
    return data[int.from_bytes(data[0x3C:0x40], "little") :].startswith(b"PE\0\0\x64\x86")


def add_libraries(wanted: list[str], packages: Path) -> None:
    """pip judges conditions by the machine that it runs on, so it misses what only Windows needs."""
    while True:
        shutil.rmtree(packages, ignore_errors=True)
        binaries = ["--platform", "win_amd64", "--python-version", PYTHON_VERSION, "--only-binary=:all:"]
        pip("fetch the libraries", packages, *binaries, "--", *wanted)
        if not (lacking := sorted(unmet(wanted, packages) - set(wanted))):
            break
        wanted = [*wanted, *lacking]
    resolver = next(packages.glob("*/uv.exe")).rename(packages / "uv.exe")
    for path in (packages / name for name in UNUSED_IN_PACKAGES):
        shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)
    (packages / "bin").mkdir()  # Where uv's module looks.
    resolver.rename(packages / "bin/uv.exe")


def unmet(wanted: list[str], packages: Path) -> set[str]:
    from pip._vendor.packaging.requirements import Requirement

    lacking, seen, pending = set(), set(), list(wanted)
    while pending:
        if (text := pending.pop()) in seen:
            continue
        seen.add(text)
        need = Requirement(text)
        found = next(iter(metadata.distributions(name=need.name, path=[str(packages)])), None)
        if found and need.specifier.contains(found.version, prereleases=True):
            pending += for_windows(found.requires or (), need.extras)
        else:
            lacking.add(text)
    return lacking


def for_windows(requirements: Iterable[str], extras: Iterable[str]) -> Iterator[str]:
    """Those that hold there, without their conditions."""
    try:
        from pip._vendor.packaging.requirements import InvalidRequirement, Requirement
    except ImportError:
        raise Failure(f"{sys.executable} has no pip. Run this in a virtual environment.") from None
    for text in requirements:
        try:
            need = Requirement(text)
        except InvalidRequirement:
            raise Failure(f"{text!r} is not a package. Write it as for pip, as in 'numpy>=2'.") from None
        if not need.marker or any(need.marker.evaluate(WINDOWS | {"extra": each}) for each in ("", *extras)):
            need.marker = None
            yield str(need)


def add_pycondor(project: dict, packages: Path, scratch: Path) -> None:
    """From a copy, as setuptools would take stale files from the checkout's build folder."""
    source, built = scratch / "source", scratch / "built"
    for folder in project["tool"]["setuptools"]["package-dir"].values():
        shutil.copytree(CHECKOUT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", project["project"]["readme"]):
        shutil.copyfile(CHECKOUT / name, source / name)
    pip("build pycondor", built, "--no-deps", str(source))
    shutil.copytree(
        built,
        packages,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns("bin", "Scripts", "direct_url.json"),
    )


def add_launcher(bundle: Path, scratch: Path) -> None:
    """The stub from which pip, too, makes a command's .exe."""
    pip("fetch the launcher", scratch / "distlib", "--no-deps", "distlib")
    shutil.copyfile(scratch / "distlib/distlib/t64.exe", bundle / "python/launcher.stub")


def write_manifest(bundle: Path, version: str) -> None:
    folder = bundle / "python"
    files = {
        path.relative_to(folder).as_posix(): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in sorted(folder.rglob("*"))
        if path.is_file()
    }
    fields = {"format": FORMAT, "version": version, "built": int(time.time()), "files": files}
    (bundle / MANIFEST).write_text(json.dumps(fields, indent=1) + "\n", "utf-8")


def pip(purpose: str, target: Path, *words: str) -> None:
    options = ["--quiet", "--no-compile", "--disable-pip-version-check", "--target", str(target)]
    run(purpose, [sys.executable, "-m", "pip", "install", *options, *words])


def run(purpose: str, command: list[str], **variables: str) -> None:
    print(f"Going to {purpose}.", flush=True)
    result = subprocess.run(
        command, env=os.environ | variables, capture_output=True, text=True, errors="replace", check=False
    )
    if result.returncode:
        raise Failure(
            f"could not {purpose}, so no bundle was made:\n{(result.stdout + result.stderr).strip()}"
        )


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "folder", nargs="?", type=Path, help="a new folder; dist/pycondor-VERSION-windows by default"
    )
    parser.add_argument(
        "--python",
        type=Path,
        metavar="FOLDER",
        help="a Python for Windows to copy; by default the one that runs this, or on Linux conda-forge's",
    )
    parser.add_argument(
        "--with",
        dest="extras",
        action="append",
        default=[],
        metavar="PACKAGE",
        help="also for jobs' Python scripts, as in --with numpy; may be repeated",
    )
    options = parser.parse_args()
    try:
        if platform.python_implementation() != "CPython":
            raise Failure("only CPython can compile the bundle's modules. Run this with that.")
        bundle = build(options.folder, options.python, options.extras)
    except (Failure, OSError, py_compile.PyCompileError) as error:
        print(f"ERROR: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 130
    size_mib = sum(path.stat().st_size for path in bundle.rglob("*")) / 2**20
    print(
        f"Built {bundle} ({size_mib:.0f} MiB). On each PC, as an administrator: install.cmd --join @token.txt"
    )
    return 0


if __name__ == "__main__":
    sys.exit(main())
