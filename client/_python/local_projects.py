"""The user's own projects: whether one has been edited, and which files an editable install stands for."""

import ast
import contextlib
import os
import re
from collections.abc import Container, Iterable, Iterator
from pathlib import Path

from ...protocol.formats.python_archive import SITE
from .installed import Distribution, files_under

_PROJECT_FILES = ("pyproject.toml", "setup.py", "setup.cfg")
_SOURCES = (".py", ".pyi", ".pyx", ".pxd", ".c", ".cc", ".cpp", ".cu", ".h", ".hpp", ".f", ".f90", ".rs")
_SETTINGS = (
    *_PROJECT_FILES,
    "MANIFEST.in",
    "CMakeLists.txt",
    "meson.build",
    "Cargo.toml",
    "requirements.txt",
)
_PRODUCTS = ("build", "dist", "target", "node_modules")
_WRITTEN_BY_BUILDS = ("_version.py", "version.py", "__version__.py")  # So their dates tell nothing.


def is_project(path: str) -> bool:
    return any(os.path.isfile(os.path.join(path, name)) for name in _PROJECT_FILES)


def stamps_of(paths: Iterable[str]) -> list[object]:
    """What changes when one of the files does."""
    stamps: list[object] = []
    for path in sorted(paths):
        with contextlib.suppress(OSError):
            status = os.stat(path)
            is_rewritten = os.path.basename(path) in _WRITTEN_BY_BUILDS
            stamps.append(
                (path, status.st_size, Path(path).read_bytes() if is_rewritten else status.st_mtime_ns)
            )
    return stamps


def names_in_wheel(distribution: Distribution) -> set[str]:
    """Those of its top folders and of its files, by which their sources are known in its project."""
    paths = (path.split("/") for path in distribution.paths if not path.startswith(distribution.info))
    return {name for parts in paths for name in (parts[0], parts[-1])}


def build_inputs(
    path: str, shipped: Container[str] = (), above: tuple[str, ...] = (), *, is_in_package: bool = False
) -> Iterator[str]:
    """The files that a project's wheel may be made of. Jobs' outputs in its folder are not among them."""
    if (real := os.path.realpath(path)) in above:
        return
    try:
        entries = list(os.scandir(path))
    except OSError:  # It is a wheel, or has gone.
        yield path
        return
    names = {entry.name for entry in entries}
    if names & {"pyvenv.cfg", "conda-meta"}:
        return
    is_in_package |= ("__init__.py" in names and not is_project(path)) or os.path.basename(path) == "src"
    for entry in entries:
        name = entry.name
        if (name[0] == "." and name not in shipped) or name.endswith(".egg-info") or name == "__pycache__":
            continue
        is_sent = is_in_package or name in shipped
        if os.path.isdir(entry):
            if is_sent or not (name in _PRODUCTS or entry.is_symlink()):
                yield from build_inputs(entry.path, shipped, (*above, real), is_in_package=is_sent)
        elif is_sent or name.endswith(_SOURCES) or name in _SETTINGS:
            yield entry.path


def path_file_lines(path: str) -> tuple[list[str], list[str]]:
    """A .pth file's folders that lie outside its own, and its other lines."""
    site, folders, others = os.path.dirname(path), [], []
    with open(path, encoding="utf-8-sig", errors="surrogateescape") as file:
        for line in map(str.rstrip, file):
            folder = os.path.normpath(os.path.join(site, line))
            if line.startswith(("#", "import ", "import\t")) or (folder + os.sep).startswith(site + os.sep):
                others += [line] if line and not line.startswith("#") else []
            else:
                folders.append(folder)
    return folders, others


def modules_in(folder: str, likely: Iterable[str] = ()) -> dict[str, str]:
    """What can be imported from a folder on the path. Of a project's top folder, only the `likely` names."""
    found = {}
    with contextlib.suppress(OSError):
        for entry in os.scandir(folder):
            if entry.name.endswith((".py", ".so", ".pyd", ".egg-info")):
                found[entry.name] = entry.path
            elif entry.is_dir() and entry.name.isidentifier() and entry.name != "__pycache__":
                is_package = os.path.isfile(os.path.join(entry.path, "__init__.py"))
                if is_package or entry.name in likely or os.path.basename(folder) == "src":
                    found[entry.name] = entry.path
    named = {name: path for name, path in found.items() if name.partition(".")[0].lower() in likely}
    return named if named and is_project(folder) else found


def editable_modules(distribution: Distribution) -> dict[str, str] | None:
    """Their paths by their names in a folder of packages. None if only its own import hook knows them."""
    likely = {*distribution.text("top_level.txt").lower().split(), distribution.name.replace("-", "_")}
    modules: dict[str, str] = {}
    for name in distribution.paths:
        path = os.path.join(distribution.site, name)
        if name.endswith(".pth") and os.path.isfile(path):
            folders, others = path_file_lines(path)
            if any("__editable__" not in line and "nspkg" not in name for line in others):
                return None
            for folder in folders:
                modules |= modules_in(folder, likely)
        elif re.fullmatch(r"__editable__.*_finder\.py", name):
            with open(path, encoding="utf-8") as file:
                if not (mapping := re.search(r"(?m)^MAPPING\b[^=]*= *(\{.*\})$", file.read())):
                    return None
            for module, place in ast.literal_eval(mapping[1]).items():
                ending = "" if os.path.isdir(place) else ".py"
                modules[module.replace(".", "/") + ending] = place.removesuffix(ending) + ending
    return modules or None


def module_files(modules: dict[str, str]) -> dict[str, str]:
    """Without hidden files, such as .git or a .env with passwords."""
    files: dict[str, str] = {}
    for name, path in modules.items():
        files |= files_under(path, f"{SITE}/{name}")
    return {name: path for name, path in files.items() if "/." not in name}
