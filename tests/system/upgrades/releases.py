"""This checkout under other version numbers, and environments to install those into."""

import compileall
import importlib.util
import os
import re
import shutil
import struct
import subprocess
import sys
import sysconfig
import tomllib
import venv
import zipfile
from functools import cache
from pathlib import Path

from pycondor.config.version import VERSION
from tests.pool.harness import PATIENCE_S, until

ROOT = Path(__file__).resolve().parents[3]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))
_MODULES = {"pycondor": "pycondor.client", "pycondor-master": "pycondor.daemons.master"}
QUICKLY = {
    "MASTER_NEW_BINARY_RESTART": "peaceful",
    "MASTER_CHECK_NEW_EXEC_INTERVAL": 0.5,
    "MASTER_NEW_BINARY_DELAY": 1,
}


@cache
def _sources():
    found = {}
    for folder in PROJECT["tool"]["setuptools"]["package-dir"].values():
        compileall.compile_dir(ROOT / folder, quiet=1)
        found |= {
            path.relative_to(ROOT).as_posix(): path.read_bytes() for path in ROOT.glob(f"{folder}/**/*.py")
        }
    return found


def files_of(version, edits):
    """A wheel's. `edits` maps a source file to a text in it and its replacement. setuptools takes seconds."""
    files = dict(_sources())
    for name, (old, new) in {"config/version.py": (f'"{VERSION}"', f'"{version}"'), **edits}.items():
        assert old.encode() in files[name], f"{name} has changed"
        files[name] = files[name].replace(old.encode(), new.encode(), 1)
    files = {f"pycondor/{name}": data for name, data in files.items()}
    receipt = f"pycondor_pool-{version}.dist-info"
    files[f"{receipt}/METADATA"] = (
        f"Metadata-Version: 2.1\nName: pycondor-pool\nVersion: {version}\n".encode()
    )
    files[f"{receipt}/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    files[f"{receipt}/RECORD"] = "".join(f"{name},,\n" for name in [*files, f"{receipt}/RECORD"]).encode()
    return files


class Installation:
    """A virtual environment with its own pycondor, and the libraries of the one that runs the tests."""

    def __init__(self, folder, version):
        venv.create(folder, symlinks=True)
        self.folder, self.python = folder, folder / "bin/python"
        self.site = folder / f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"
        (self.site / "libraries.pth").write_text(sysconfig.get_path("purelib"))
        self.install(version)

    def pip_install(self, version):
        with zipfile.ZipFile(wheel := self.folder / f"pycondor_pool-{version}-py3-none-any.whl", "w") as file:
            for name, data in files_of(version, {}).items():
                file.writestr(name, data)
        pip = Path(importlib.util.find_spec("pip").origin).with_name("__pip-runner__.py")
        flags = ["--quiet", "--no-index", "--no-deps", "--no-compile", "--isolated"]
        done = subprocess.run([self.python, pip, "install", *flags, wheel], capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        self._lend_bytecode()

    def install(self, version, edits=None):
        """With pip's result, in a fraction of its time. As there, the list of files comes last."""
        for receipt in self.site.glob("pycondor_pool-*"):
            shutil.rmtree(receipt)
        for name, data in files_of(version, edits or {}).items():
            if not (path := self.site / name).exists() or path.read_bytes() != data:
                path.parent.mkdir(parents=True, exist_ok=True)
                Path(importlib.util.cache_from_source(path)).unlink(missing_ok=True)
                path.write_bytes(data)
        self._lend_bytecode()

    def serve(self, node):
        """Its master and its commands then come from here."""
        node._command = lambda name, *words: [self.python, "-P", "-m", _MODULES[name], *map(str, words)]
        return node

    def _lend_bytecode(self):
        """Saves seconds of compiling: a file that is as in the checkout gets the checkout's bytecode."""
        for name, data in _sources().items():
            cached = Path(importlib.util.cache_from_source(path := self.site / "pycondor" / name))
            if not cached.exists() and path.read_bytes() == data:
                compiled = Path(importlib.util.cache_from_source(ROOT / name)).read_bytes()
                header = compiled[:8] + struct.pack("<II", int(path.stat().st_mtime), len(data))
                cached.parent.mkdir(exist_ok=True)
                cached.with_suffix(".draft").write_bytes(header + compiled[16:])
                os.replace(cached.with_suffix(".draft"), cached)
                path.chmod(0o644)  # A master sees that the installer is still at work.


def logged(node, text, times=1, since=None):
    """In MasterLog, after the last `since` in it."""

    def count():
        log = node.logs()["MasterLog"]
        return (log.rpartition(since)[2] if since else log).count(text)

    until(lambda: count() >= times, 2 * PATIENCE_S)


def is_ready_with(node, version):
    logged(node, f"pycondor {version}, pid")
    logged(node, "The node is ready", since="is starting")


def versions_started(node, log):
    texts = (text for name, text in node.logs().items() if name.startswith(log))
    return re.findall(r"is starting \(pycondor (\S+),", "".join(texts))
