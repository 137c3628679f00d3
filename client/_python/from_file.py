"""An environment that uv resolves from a requirements file, a project, a script or a lock file."""

import contextlib
import json
import os
import re
import sys
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

from ...classad.python_environment import Target
from ...config.errors import SubmitError
from ...config.python_sources import Kind, read_source, script_metadata
from ...config.reading import decode_lines, read_file
from .installed import Distribution, entries_of, files_of
from .local_projects import build_inputs, is_project, names_in_wheel, stamps_of
from .machines import OWN_VERSION, Platform
from .recipe import Built
from .resolver import Resolver, Unresolved, constraints
from .store import Entries, Store, key_of

_INCLUDE = r"""\s*(?:-[rc]|--requirement|--constraint)[ =]*["']?(.+?)["']?(?:\s+#.*|\s*)"""
_RELATIVE_PATH = r"(?m)^\s*(?:-e[ =]*|--editable[ =]+)?((?:\.|\w[\w.-]*/)[^\s\[;#]*)"
_PATH_IN_TOML = r'(\bpath = )("(?:[^"\\]|\\.)*")'


class FromFile:
    preferred_version = OWN_VERSION
    remedy = "Correct the file, or your settings for the package index."

    def __init__(self, path: str, store: Store, environ: Mapping[str, str]) -> None:
        self.place, self._store = path, store
        source = self._source = read_source(path, "python_environment")
        files = {path: source.lines}
        if source.kind is Kind.REQUIREMENTS:
            _add_included(files, path, environ)
        elif source.kind is Kind.SCRIPT:
            files[path] = list(filter(None, script_metadata(source.lines, path)))
        text = "\n".join(line for lines in files.values() for line in lines)
        self._folder = _base_folder(path, text) if source.kind is Kind.REQUIREMENTS else os.path.dirname(path)
        prefix = environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX") or sys.prefix
        self._resolver = Resolver(path, self._folder, environ, prefix, text)
        # uv would ask for hashes of the constraints too.
        requires_hashes = bool(re.search(r"(?m)^\s*--require-hashes", text))
        self._is_locked = source.kind in (Kind.UV_LOCK, Kind.PYLOCK) or requires_hashes
        # With the dates, `touch` has a file resolved anew. A script is edited for other reasons.
        dates = [] if source.kind is Kind.SCRIPT else [os.stat(each).st_mtime_ns for each in files]
        self.key = key_of(path, _expanded(text, environ), dates, self._resolver.settings())

    def allows(self, version: str) -> bool:
        return self._source.allows(version)

    def stamp(self, record: dict[str, Any]) -> str:
        paths, shipped = record.get("local", {}).values(), set(record.get("shipped", ()))
        return key_of(stamps_of(each for path in paths for each in build_inputs(path, shipped)))

    def build(self, platform: Platform, version: str, record: dict[str, Any]) -> Built:
        known = record.setdefault("local", {})
        with self._store.work_folder() as work:
            install = partial(self._install, self._words(work), platform, version, record)
            found = install(work / "first")
            local = {each.name: each.local_path for each in found if each.local_path}
            shipped = {name for each in found if _is_own(each) for name in names_in_wheel(each)}
            if not (local.items() <= known.items() and shipped <= set(record.get("shipped", ()))):
                # uv may have taken these from its cache, and an edit since the last stamp would not show.
                known |= local
                record["shipped"] = sorted(shipped.union(record.get("shipped", ())))
                record["stamp"] = self.stamp(record)
                found = install(work / "second")
            own = list(filter(_is_own, found))
            others = [each for each in found if each not in own]
            layers = [layer for layer in (own, others) if layer] or [[]]
            archives = tuple(_archive_of(self._store, layer, platform) for layer in layers)
            glibc = max((each.glibc for each in found), default=0)
        record.setdefault("pins", {}).update(
            {each.name: each.version for each in found if not each.local_path}
        )
        packages = [f"{each.name}=={each.version}" for each in found]
        return Built(Target(platform.opsys, platform.arch, version, glibc, archives), packages)

    def _install(
        self, words: list[str], platform: Platform, version: str, record: dict[str, Any], prefix: Path
    ) -> list[Distribution]:
        # uv would build a local package again only if its pyproject.toml had changed.
        words = [*words, *(f"--reinstall-package={name}" for name in record["local"])]
        if not self._is_locked:
            words += self._resolver.constraints
            words += constraints(prefix.with_suffix(".txt"), record["pins"]) if record.get("pins") else []
        return self._resolver.install(words, platform, version, prefix)

    def _words(self, work: Path) -> list[str]:
        """How `uv pip install` is told what to install."""
        source = self._source
        match source.kind:
            case Kind.PROJECT if "build-system" in source.table:
                return [self._folder]
            case Kind.UV_LOCK:
                return self._pylock(work, self._exported())
            case Kind.PYLOCK:
                return self._pylock(work, "\n".join(source.lines))
            case Kind.SCRIPT if not source.path.endswith(".py") or not _is_plain(source.path):
                (work / "script.py").write_text("\n".join(source.lines), "utf-8")
                return ["-r", str(work / "script.py")]
        return ["-r", source.path]

    def _exported(self) -> str:
        try:
            return self._resolver.run(["export", "--frozen", "--no-default-groups", "--format=pylock.toml"])
        except Unresolved as error:
            raise SubmitError(self.place, f"uv cannot read this lock file.\n{error}") from None

    def _pylock(self, work: Path, text: str) -> list[str]:
        """uv knows such a file by its name, and takes the paths in it from its folder."""

        def absolute(match: re.Match[str]) -> str:
            with contextlib.suppress(ValueError):
                path = os.path.normpath(os.path.join(self._folder, json.loads(match[2])))
                return match[1] + json.dumps(path, ensure_ascii=False)
            return match[0]

        (work / "pylock.toml").write_text(re.sub(_PATH_IN_TOML, absolute, text), "utf-8")
        return ["-r", str(work / "pylock.toml")]


def _is_own(distribution: Distribution) -> bool:
    """Whether it was built from a folder here."""
    return bool(distribution.local_path) and not os.path.isfile(distribution.local_path)


def _archive_of(store: Store, distributions: list[Distribution], platform: Platform) -> str:
    """For what uv has just installed, whose RECORD files have the hash of every other."""
    is_for_windows = platform.opsys == "WINDOWS"

    def entries() -> Entries:
        files = files_of(distributions, is_for_windows=is_for_windows)
        return entries_of(files | {f"site/{each.info}/RECORD": each.stable_record for each in distributions})

    # A wheel that was patched by hand keeps its RECORD.
    wheels = stamps_of(each.local_path for each in distributions if os.path.isfile(each.local_path))
    return store.archive(
        key_of(is_for_windows, wheels, [each.stable_record for each in distributions]), entries
    )


def _is_plain(path: str) -> bool:
    """Whether it is UTF-8 without a byte order mark, and has Linux's line ends."""
    data = Path(path).read_bytes()
    return data[:1].isascii() and b"\r" not in data


def _expanded(text: str, environ: Mapping[str, str]) -> str:
    return re.sub(r"\$\{(\w+)\}", lambda match: environ.get(match[1], match[0]), text)


def _add_included(files: dict[str, list[str]], path: str, environ: Mapping[str, str]) -> None:
    for number, line in enumerate(files[path], 1):
        match = re.fullmatch(_INCLUDE, _expanded(line, environ))
        if match and "://" not in match[1] and "${" not in match[1]:
            other = os.path.normpath(os.path.join(os.path.dirname(path), match[1]))
            if other not in files:
                files[other] = decode_lines(read_file(other, "the file", f"{path}:{number}"), other)
                _add_included(files, other, environ)


def _base_folder(path: str, text: str) -> str:
    """Where pip would be run, for lines such as `-e .`: the file's folder, or the nearest above that fits."""
    names = re.findall(_RELATIVE_PATH, text)
    for folder in Path(path).parents:
        if all(is_project(str(folder / name)) or (folder / name).is_file() for name in names):
            return str(folder)
    return os.path.dirname(path)
