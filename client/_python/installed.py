"""The distributions that are installed in some folders, and their files as an archive has them."""

import contextlib
import csv
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from importlib import metadata
from urllib.parse import urlsplit
from urllib.request import url2pathname

from packaging.utils import canonicalize_name

from ...config.host import glibc_version
from ...protocol.formats.python_archive import DATA, FILE_TIME_S, SCRIPTS, SITE

Files = dict[str, str | bytes]  # By name in the archive: a path, or the contents.

_OLD_MANYLINUX = {"manylinux1": 205, "manylinux2010": 212, "manylinux2014": 217}
# They tell of this machine's paths and clock, or of an index's address.
_NOT_SENT = ("direct_url.json", "uv_cache.json", "uv_build.json")
_WHEEL_INSTALLERS = ("pip", "uv", "poetry", "pdm", "hatch")
_FIRST_LINE = rb"#![^\n]*python[^\n]*\n|#!/bin/sh\n'''exec' [^\n]*python[^\n]*\n' '''\n"
_ANY_PYTHON = b"#!/usr/bin/env python\n"
_ENTRY_POINT = """import sys
from {module} import {first}
if __name__ == "__main__":
    sys.exit({function}())
"""


class Distribution:
    def __init__(self, site: str, info: str) -> None:
        """`info` is the name of its dist-info or egg-info."""
        self.site, self.info = site, info
        self.metadata = metadata.Distribution.at(os.path.join(site, info))
        headers = self.text("METADATA") or self.text("PKG-INFO") or self.text("")
        name, version = (re.search(rf"(?m)^{each}: *(\S+)", headers) for each in ("Name", "Version"))
        self.name = str(canonicalize_name(name[1] if name else re.split(r"[-.]", info)[0]))
        self.version = version[1] if version else "0"

    def text(self, name: str) -> str:
        with contextlib.suppress(OSError, ValueError):
            return self.metadata.read_text(name) or ""
        return ""

    @cached_property
    def paths(self) -> list[str]:
        """Of its files, from the folder of packages, with `/` between their parts."""
        if record := self.text("RECORD"):
            return [row[0].replace("\\", "/") for row in csv.reader(record.splitlines()) if row]
        tops = {self.info, *(self.text("top_level.txt").split() or [self.name.replace("-", "_")])}
        names = [name for name in os.listdir(self.site) if name in tops or name.partition(".")[0] in tops]
        return [each for name in names for each in files_under(os.path.join(self.site, name), name)]

    @property
    def stable_record(self) -> bytes:
        """Its RECORD, without the lines that differ from one install to the next."""
        lines = self.text("RECORD").splitlines(keepends=True)
        return "".join(
            sorted(each for each in lines if not any(f"/{name}," in each for name in _NOT_SENT))
        ).encode()

    @cached_property
    def _origin(self) -> dict[str, object]:
        with contextlib.suppress(ValueError, TypeError):
            return dict(json.loads(self.text("direct_url.json")))
        return {}

    @property
    def local_path(self) -> str:
        """The folder or the file on this machine that it was installed from, if any."""
        url = urlsplit(str(self._origin.get("url", "")))
        return url2pathname(url.path) if url.scheme == "file" and "vcs_info" not in self._origin else ""

    @property
    def is_from_a_wheel(self) -> bool:
        """Others, such as conda's, link to libraries outside the package."""
        return self.text("INSTALLER").lower().startswith(_WHEEL_INSTALLERS)

    @property
    def source_url(self) -> str:
        """What it was installed from, as a requirement has it. It is empty for an index."""
        url = str(self._origin.get("url", ""))
        if not self.is_from_a_wheel and not os.path.isdir(self.local_path):  # It is the packager's.
            return ""
        match self._origin.get("vcs_info"):
            case {"vcs": str(kind), "commit_id": str(commit)}:
                url = f"{kind}+{url}@{commit}"
        return f"{url}#subdirectory={inner}" if (inner := self._origin.get("subdirectory")) else url

    @property
    def is_editable(self) -> bool:
        return isinstance(found := self._origin.get("dir_info"), dict) and bool(found.get("editable"))

    @cached_property
    def platforms(self) -> list[str]:
        """Its wheel's platform tags. There are none if it runs anywhere."""
        tags = re.findall(r"(?m)^Tag: *[^-]+-[^-]+-(\S+)", self.text("WHEEL"))
        if not tags:
            return ["local"] if any(path.endswith((".so", ".pyd")) for path in self.paths) else []
        return [] if "any" in tags else [each for tag in tags for each in tag.split(".")]

    @property
    def glibc(self) -> int:
        """The oldest that it runs with. What was compiled here needs this machine's."""
        needs = [_OLD_MANYLINUX.get(tag.partition("_")[0]) for tag in self.platforms]
        needs += [200 + int(each) for each in re.findall(r"manylinux_2_(\d+)", " ".join(self.platforms))]
        is_for_linux = any(not tag.startswith("win") for tag in self.platforms)
        return min(filter(None, needs), default=glibc_version() if is_for_linux else 0)

    def own_files(self) -> Files:
        """Those in the folder of packages."""
        inside = (path for path in self.paths if not path.startswith(("../", "/")) and ":" not in path)
        found = {f"{SITE}/{path}": os.path.join(self.site, *path.split("/")) for path in inside}
        return {name: path for name, path in found.items() if os.path.isfile(path)}

    def other_files(self, *, is_for_windows: bool) -> Files:
        """Its scripts and data. A script runs the first python on the PATH, which is the job's."""
        files: Files = {}
        scripts: dict[str, bytes] = {}
        for entry in self.metadata.entry_points:
            if entry.group in ("console_scripts", "gui_scripts") and ":" in entry.value:
                function = entry.attr
                code = _ENTRY_POINT.format(
                    module=entry.module, first=function.split(".")[0], function=function
                )
                scripts[os.path.basename(entry.name)] = code.encode()
        for path in (path for path in self.paths if path.startswith("../")):
            real, name = os.path.normpath(os.path.join(self.site, path)), re.sub(r"^(\.\./)+", "", path)
            folder, _, script = name.partition("/")
            if not os.path.isfile(real):
                continue
            if folder not in ("bin", "Scripts") or "/" in script:
                files[f"{DATA}/{name}"] = real
            elif re.sub(r"(\.exe|-script\.pyw?)$", "", script) not in scripts:
                with open(real, "rb") as file:
                    if first := re.match(_FIRST_LINE, opening := file.read(4096)):
                        scripts[script] = opening[first.end() :] + file.read()
                    else:
                        files[f"{SCRIPTS}/{script}"] = real
        for name, body in scripts.items():
            if is_for_windows:
                files[f"{SCRIPTS}/{name}-script.py"] = body
                files[f"{SCRIPTS}/{name}.cmd"] = b'@python "%~dpn0-script.py" %*\r\n'
            else:
                files[f"{SCRIPTS}/{name}"] = _ANY_PYTHON + body
        return files


def distributions_in(sites: Iterable[str]) -> list[Distribution]:
    return [
        Distribution(site, name)
        for site in sites
        for name in sorted(os.listdir(site))
        if name.endswith((".dist-info", ".egg-info"))
    ]


def files_of(distributions: Iterable[Distribution], *, is_for_windows: bool) -> Files:
    files: Files = {}
    for each in distributions:
        files |= each.own_files() | each.other_files(is_for_windows=is_for_windows)
    return files


def files_under(path: str, name: str, ancestors: tuple[str, ...] = ()) -> dict[str, str]:
    """The paths of a file, or of those in a folder, by their names below `name`. It follows links."""
    if not os.path.isdir(path):
        return {name: path} if os.path.isfile(path) else {}
    if (real := os.path.realpath(path)) in ancestors:
        return {}
    files = {}
    with os.scandir(path) as entries:
        for entry in entries:
            if entry.is_file():
                files[f"{name}/{entry.name}"] = entry.path
            elif entry.name != "__pycache__":
                files |= files_under(entry.path, f"{name}/{entry.name}", (*ancestors, real))
    return files


def entries_of(files: Mapping[str, str | bytes], version: str = "") -> Iterator[tuple[str, str | bytes]]:
    """What an archive gets. With a `version`, that includes the bytecode which that Python has left."""
    for name, source in sorted(files.items()):
        folder, _, last = name.rpartition("/")
        if folder.endswith("__pycache__") or (folder.endswith(".dist-info") and last in _NOT_SENT):
            continue
        yield name, source
        if version and last.endswith(".py") and name.startswith(f"{SITE}/") and isinstance(source, str):
            cached = f"__pycache__/{last[:-3]}.cpython-{version.replace('.', '')}.pyc"
            if bytecode := _bytecode(source, os.path.join(os.path.dirname(source), cached)):
                yield f"{folder}/{cached}", bytecode


def _bytecode(source: str, cached: str) -> bytes | None:
    """If it is up to date. It is given the date that the source will have on a machine."""
    with contextlib.suppress(OSError), open(cached, "rb") as file:
        data, status = file.read(), os.stat(source)
        stamps = (0, int(status.st_mtime), status.st_size)
        if data[4:16] == b"".join((each & 0xFFFFFFFF).to_bytes(4, "little") for each in stamps):
            return data[:8] + FILE_TIME_S.to_bytes(4, "little") + data[12:]
    return None
