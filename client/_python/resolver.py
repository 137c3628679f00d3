"""Runs uv."""

import contextlib
import os
import re
import subprocess
import sys
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from ...classad.privacy import public_text
from ...config.errors import SubmitError
from ...protocol.host import remove_tree
from .installed import Distribution, distributions_in
from .local_projects import stamps_of
from .machines import OWN_VERSION, Platform, own_platform
from .pip_settings import for_uv, path_at, pip_settings

_PROCESSORS = {"X86_64": "x86_64", "aarch64": "aarch64", "INTEL": "i686"}
_MANYLINUX = (217, 228, *range(231, 241))  # Those that uv has a name for.
_OUT_OF_REACH = r"error sending request|Request failed after|HTTP status server error|No space left"
_NOISE = r"Using |Resolved |warning: The .* is experimental"
_LONGEST_REASON = 4000
# These would change where uv installs, or which Python it takes.
_IGNORED = ("UV_PYTHON", "UV_SYSTEM_PYTHON", "UV_MANAGED_PYTHON", "UV_COMPILE_BYTECODE", "UV_LOCKED")


class Unresolved(Exception):
    """The packages cannot be had for one kind of machine. The text is the reason."""


class Resolver:
    """`prefix` is the environment whose pip.conf counts. `lines` are those of the requirements, if any."""

    def __init__(self, place: str, folder: str, environ: Mapping[str, str], prefix: str, lines: str) -> None:
        self._place, self._folder = place, folder
        self._for_builds: dict[str, str] = {}
        has_own_index = bool(re.search(r"(?m)^\s*(-i|--index-url|default *= *true)", lines))
        self._tables = _uv_settings(environ, folder)
        has_own_index |= "UV_INDEX_URL" in environ or _has_index_for_uv(self._tables)
        self.options, variables = for_uv(pip_settings(environ, prefix), has_own_index=has_own_index)
        if "UV_EXTRA_INDEX_URL" in variables or "--extra-index-url" in lines:
            variables["UV_INDEX_STRATEGY"] = "unsafe-best-match"  # As pip chooses.
        self._environ = variables | {name: value for name, value in environ.items() if name not in _IGNORED}
        # A lock file takes none, and uv would drop the variable for any that is given as an option.
        self._limits = self._environ.pop("UV_CONSTRAINT", "").split()
        self.constraints = [f"--constraints={each}" for each in self._limits]

    def settings(self) -> list[object]:
        """All that bears on which packages are chosen."""
        chosen = sorted(
            each
            for each in self._environ.items()
            if re.match("UV_.*(INDEX|LINKS|EXCLUDE|OVERRIDE|RESOLUTION|PRERELEASE|TORCH)", each[0])
        )
        named = filter(None, map(path_at, [*self._limits, *self._environ.get("UV_OVERRIDE", "").split()]))
        files = [os.path.join(self._folder, each) for each in named]
        return [*self.options, *self.constraints, *chosen, *self._tables, *stamps_of(files)]

    def install(self, words: list[str], platform: Platform, version: str, prefix: Path) -> list[Distribution]:
        """Installs for another machine. Raises Unresolved."""
        # In a project's usual build folder, setuptools would keep files that have been deleted or replaced.
        build = f"build/pycondor-{os.urandom(4).hex()}"
        (settings := prefix.with_suffix(".cfg")).write_text(f"[build]\nbuild_base = {build}\n", "ascii")
        self._for_builds = {"DIST_EXTRA_CONFIG": str(settings)}
        self._install(words, platform, version, prefix)
        found = distributions_in(_sites(prefix))
        for left in (Path(each.local_path, build) for each in found if each.local_path):
            with contextlib.suppress(OSError):
                remove_tree(str(left))
                left.parent.rmdir()
        # uv takes a wheel that is named by its path if it suits this machine.
        fitting = "win" if platform.opsys == "WINDOWS" else f".*linux.*_{_PROCESSORS[platform.arch]}"
        for each in (each for each in found if each.source_url and each.platforms not in ([], ["local"])):
            if not any(re.match(fitting, tag) for tag in each.platforms):
                raise Unresolved(f"{each.name} comes as a wheel for {each.platforms[0]}.")
        return found

    def _install(self, words: list[str], platform: Platform, version: str, prefix: Path) -> None:
        words = [*words, *self.options, "--prefix", str(prefix), "--no-editable"]
        words += ["--python-version", version, "--python-platform", _platform_name(platform)]
        own = own_platform()
        if (platform[:2], version) != (own[:2], OWN_VERSION) or platform.glibc < own.glibc:
            # uv would sooner compile the latest release here than take an earlier one's wheel for there.
            with contextlib.suppress(Unresolved):
                self.run(["pip", "install", *words, "--only-binary", ":all:"])
                return
        is_compiled_here = platform[:2] == own[:2] and version != OWN_VERSION
        self.run(
            ["pip", "install", *words], self._local_python(version) if is_compiled_here else sys.executable
        )

    def _local_python(self, version: str) -> str:
        """The one to compile a package with: of that version, if this machine has it."""
        with contextlib.suppress(Unresolved):
            return self.run(["python", "find", "--system", "--no-project", version], None).strip()
        return sys.executable

    def run(self, words: list[str], python: str | None = sys.executable) -> str:
        """Gives what it prints. Raises Unresolved, or SubmitError if another machine would fare no better."""
        try:
            from uv import find_uv_bin  # Most submits need only what the store has.

            command = [
                find_uv_bin(),
                *words,
                *(["--python", python] if python else []),
                "--no-python-downloads",
            ]
        except (ImportError, FileNotFoundError):
            raise SubmitError(self._place, "uv is missing. Install pycondor again.") from None
        done = subprocess.run(
            [*command, "--no-progress", "--color", "never"],
            cwd=self._folder,
            env=self._for_builds | self._environ | {"UV_NO_WRAP": "1"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
        )
        if not done.returncode:
            return done.stdout
        said = [line for line in done.stderr.splitlines() if line.strip() and not re.match(_NOISE, line)]
        reason = public_text("\n".join(said))[-_LONGEST_REASON:] or f"uv exited with {done.returncode}"
        if re.search(_OUT_OF_REACH, reason):
            raise SubmitError(
                self._place, f"its packages cannot be fetched, so nothing was queued.\n{reason}"
            )
        raise Unresolved(reason)


def constraints(path: Path, pins: Mapping[str, str]) -> list[str]:
    """Writes a file, and gives the words that hold uv to these versions."""
    path.write_text("".join(f"{name}=={version}\n" for name, version in pins.items()), "utf-8")
    return ["-c", path.as_uri()]  # uv would split a path at its blanks.


def _sites(prefix: Path) -> list[str]:
    found = [*prefix.glob("[Ll]ib*/site-packages"), *prefix.glob("lib*/python*/site-packages")]
    return sorted({os.path.realpath(each) for each in found})


def _platform_name(platform: Platform) -> str:
    if platform.arch not in _PROCESSORS:
        raise Unresolved(f"uv cannot install for a processor of the kind {platform.arch}")
    if platform.opsys == "WINDOWS":
        return f"{_PROCESSORS[platform.arch]}-pc-windows-msvc"
    glibc = max((each for each in _MANYLINUX if each <= platform.glibc), default=_MANYLINUX[0])
    return f"{_PROCESSORS[platform.arch]}-manylinux_2_{glibc % 100}"


def _settings_files(environ: Mapping[str, str], folder: str) -> Iterator[Path]:
    """Where uv looks for its own."""
    users = environ.get("APPDATA") or environ.get("XDG_CONFIG_HOME") or f"{environ.get('HOME')}/.config"
    yield from (
        Path(folder, environ.get("UV_CONFIG_FILE", "")),
        Path(users, "uv/uv.toml"),
        Path("/etc/uv/uv.toml"),
    )
    for each in (Path(folder), *Path(folder).parents):
        yield from (each / "uv.toml", each / "pyproject.toml")


def _uv_settings(environ: Mapping[str, str], folder: str) -> list[Any]:
    tables = []
    for path in _settings_files(environ, folder):
        with contextlib.suppress(OSError, ValueError, KeyError, TypeError):  # uv reports a fault.
            table = tomllib.loads(path.read_text("utf-8-sig"))
            tables.append(table["tool"]["uv"] if path.name == "pyproject.toml" else table)
    return tables


def _has_index_for_uv(tables: list[Any]) -> bool:
    """Whether uv's settings name the default index, which pip's must then not replace."""
    for table in tables:
        with contextlib.suppress(AttributeError, TypeError):
            is_default = any(each.get("default") for each in table.get("index", ()))
            if is_default or "index-url" in table or "index-url" in table.get("pip", ()):
                return True
    return False
