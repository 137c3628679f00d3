"""An environment that is a copy of the user's own. uv fetches only what would not run on the machine."""

import os
import shutil
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from functools import cached_property, partial
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from packaging.version import InvalidVersion, Version

from ...classad.python_environment import Target
from ...config.errors import SubmitError
from ...protocol.formats.python_archive import SITE
from .installed import Distribution, Files, distributions_in, entries_of, files_of, files_under
from .local_projects import (
    build_inputs,
    editable_modules,
    module_files,
    modules_in,
    path_file_lines,
    stamps_of,
)
from .machines import Platform, own_platform
from .recipe import Built
from .resolver import Resolver, constraints
from .store import Entries, Store, key_of

_PLACE = "python_environment = current"
_PROBE = """
import os, sys
kind = sys.implementation.name + getattr(sys, "abiflags", "").strip("m")
endings = ("site-packages", "dist-packages", os.path.join(".tree", "site"))  # The last is a job's.
sites = [each for each in sys.path if each.endswith(endings)]
sys.stdout.buffer.write(("\\0" + "\\0".join([kind, "%d.%d" % sys.version_info[:2], sys.prefix] + sites))
    .encode("utf-8", "surrogateescape"))
"""
_OF_THE_VENV = ("_virtualenv.py", "_virtualenv.pth", "_pycondor.pth")


def active_python(environ: Mapping[str, str]) -> str:
    """The interpreter of the activated environment, or else the one that `python` would start."""
    if prefix := environ.get("VIRTUAL_ENV") or environ.get("CONDA_PREFIX"):
        path = os.pathsep.join(os.path.join(prefix, each) for each in ("bin", "Scripts", ""))
        if found := shutil.which("python", path=path):
            return found
        raise SubmitError(_PLACE, f"the active environment, {prefix}, has no python. Activate another.")
    usual = (shutil.which(name, path=environ.get("PATH")) for name in ("python", "python3"))
    return next((each for each in usual if each and "WindowsApps" not in each), sys.executable)


class FromCurrent:
    place = _PLACE
    remedy = "Use a virtual environment without that package, or name a requirements file."

    def __init__(self, python: str, store: Store, environ: Mapping[str, str]) -> None:
        self._store, self._environ = store, environ
        done = subprocess.run(
            [python, "-c", _PROBE], env=environ, stdin=subprocess.DEVNULL, capture_output=True
        )
        said = done.stdout.decode("utf-8", "surrogateescape").split("\0")[1:]
        if done.returncode or len(said) < 3 or said[0] != "cpython":
            cause = done.stderr.decode(errors="replace").strip()[-300:] or "it is not the usual CPython"
            raise SubmitError(_PLACE, f"{python} cannot be used: {cause}. Activate another environment.")
        self.preferred_version, self._prefix = said[1:3]
        self._sites = list(dict.fromkeys(map(os.path.realpath, filter(os.path.isdir, said[3:]))))
        # An install changes a folder of metadata. A package's own folder also changes when it is imported.
        tops = [each for site in self._sites for each in os.scandir(site) if each.name != "__pycache__"]
        dated = [each.path for each in tops if each.is_file() or each.name.endswith("-info")]
        self.key = key_of(self.preferred_version, sorted(each.path for each in tops), stamps_of(dated))

    def allows(self, version: str) -> bool:
        return version == self.preferred_version

    def stamp(self, record: dict[str, Any]) -> str:
        if "editable" not in record:
            record["editable"] = [each.info for each in self._distributions if each.is_editable]
        places = (os.path.join(site, info) for site in self._sites for info in record["editable"])
        editable = [Distribution(*os.path.split(each)) for each in places if os.path.exists(each)]
        files = module_files(self._own_modules(editable))
        hooked = (each.local_path for each in editable if editable_modules(each) is None)
        return key_of(stamps_of([*files.values(), *(path for each in hooked for path in build_inputs(each))]))

    def build(self, platform: Platform, version: str, record: dict[str, Any]) -> Built:
        is_for_windows = platform.opsys == "WINDOWS"
        copied = [each for each in self._distributions if _can_be_copied(each, platform)]
        editable = [each for each in copied if each.is_editable]
        left_out = [each for each in self._distributions if each not in copied or each in editable]

        own = files_of(editable, is_for_windows=is_for_windows)
        own = {name: path for name, path in own.items() if name.count("/") > 1 or not name.startswith(SITE)}
        own |= module_files(self._own_modules(editable))
        archives = []
        if own:
            key = key_of(self.key, is_for_windows, self.stamp(record))
            archives.append(self._store.archive(key, partial(entries_of, own)))
        with self._store.work_folder() as work:
            fetched = self._fetch(copied, platform, version, work)

            def installed_entries() -> Entries:
                """In one archive, as two distributions may share a package or each other's libraries."""
                files = self._site_files(left_out)
                for each in (each for each in copied if each not in editable):
                    files |= each.other_files(is_for_windows=is_for_windows)
                return entries_of(files | files_of(fetched, is_for_windows=is_for_windows), version)

            contents = [each.info for each in left_out], [each.stable_record for each in fetched]
            archives.append(
                self._store.archive(key_of(self.key, is_for_windows, contents), installed_entries)
            )
            glibc = max((each.glibc for each in (*copied, *fetched)), default=0)
        packages = [f"{each.name}=={each.version}" for each in (*copied, *fetched)]
        return Built(Target(platform.opsys, platform.arch, version, glibc, tuple(archives)), packages)

    @cached_property
    def _distributions(self) -> list[Distribution]:
        return distributions_in(self._sites)

    def _path_files(self) -> list[str]:
        return [each.path for site in self._sites for each in os.scandir(site) if each.name.endswith(".pth")]

    def _own_modules(self, editable: list[Distribution]) -> dict[str, str]:
        """Those of editable packages, and those in the other folders that .pth files add to the path."""
        modules: dict[str, str] = {}
        owned = {os.path.join(each.site, path) for each in editable for path in each.paths}
        for path in sorted(set(self._path_files()) - owned):
            for folder in path_file_lines(path)[0]:
                modules |= {} if os.path.realpath(folder) in self._sites else modules_in(folder)
        for each in editable:
            modules |= editable_modules(each) or {}
        return modules

    def _site_files(self, left_out: list[Distribution]) -> Files:
        """Also those that no distribution lists. Of two with one name, the first on the path counts."""
        files: Files = {}
        unwanted = {path for each in left_out for path in each.own_files().values()}
        for site in reversed(self._sites):
            found = {name: path for name, path in files_under(site, SITE).items() if path not in unwanted}
            packages = {name.split("/")[1] for name in found if name.split("/")[2:] == ["__init__.py"]}
            files = {name: path for name, path in files.items() if name.split("/")[1] not in packages} | found
        for path in set(self._path_files()) - unwanted:
            lines = path_file_lines(path)[1]
            files[f"{SITE}/{os.path.basename(path)}"] = "\n".join(lines).encode("utf-8", "surrogateescape")
        return {name: path for name, path in files.items() if name.partition("/")[2] not in _OF_THE_VENV}

    def _fetch(
        self, copied: list[Distribution], platform: Platform, version: str, work: Path
    ) -> list[Distribution]:
        """Installs the same versions of the other distributions, and what only that system needs."""
        have = {each.name for each in copied}
        others = {each.name: each for each in self._distributions if each.name not in have}
        is_same_system = platform[:2] == own_platform()[:2]
        if is_same_system and not others:
            return []
        needs = {each: _requirements(each) for each in self._distributions}
        needed = {canonicalize_name(need.name) for listed in needs.values() for need in listed}
        # What another package needs comes with that package's conditions, such as `sys_platform`.
        lines = [name for name in others if name not in needed]
        for need in (need for each in copied for need in needs[each]):
            name = canonicalize_name(need.name)
            if name in others or (name not in have and need.marker and not is_same_system):
                lines.append(f"{name} ; {need.marker}" if need.marker else name)
        # An index may have another package of that name and version.
        lines += [f"{name} @ {each.source_url}" for name, each in others.items() if each.source_url]
        if not lines:
            return []
        (work / "wanted.txt").write_text("\n".join(lines), "utf-8")
        pins = {
            each.name: each.version for each in reversed(self._distributions) if _is_version(each.version)
        }
        words = ["-r", str(work / "wanted.txt"), *constraints(work / "pins.txt", pins)]
        words += [f"--reinstall-package={name}" for name, each in others.items() if each.local_path]
        resolver = Resolver(_PLACE, str(work), self._environ, self._prefix, "")
        found = resolver.install(words, platform, version, work / "prefix")
        return [each for each in found if each.name not in have]


def _can_be_copied(distribution: Distribution, platform: Platform) -> bool:
    if distribution.is_editable and editable_modules(distribution) is None:
        return False
    if not distribution.platforms:
        return True
    is_same_system = platform[:2] == own_platform()[:2]
    return distribution.is_from_a_wheel and is_same_system and distribution.glibc <= platform.glibc


def _requirements(distribution: Distribution) -> list[Requirement]:
    """Without those of its extras."""
    found = []
    for text in distribution.metadata.requires or ():
        with suppress(InvalidRequirement):
            found.append(Requirement(text))
    return [each for each in found if "extra" not in str(each.marker)]


def _is_version(text: str) -> bool:
    with suppress(InvalidVersion):
        return bool(Version(text))
    return False
