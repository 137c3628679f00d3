"""Finds the modules beside a script that it imports, directly or through each other. It runs none of them."""

import ast
import contextlib
import os
import re
import warnings
from collections.abc import Iterator

_IMPORTING_CALLS = ("import_module", "__import__")
_EXTENSION = r"(\.[\w-]+)?\.(so|pyd)"
_IMPORT_LINE = r"(?m)^[ \t]*(?:from[ \t]+([\w.]+)[ \t]+)?import[ \t]+(\([^()]*\)|[^\n#;]+)"


def imported_names(code: str | bytes) -> set[str]:
    """The dotted names that the code may import. A relative one begins with its dots."""
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(code)
    except (SyntaxError, ValueError, RecursionError, MemoryError):  # It may be for a later Python.
        return set(_names_in_lines(code if isinstance(code, str) else code.decode("utf-8-sig", "replace")))
    names: set[str] = set()
    for node in ast.walk(tree):
        match node:
            case ast.Import(names=aliases):
                names.update(each.name for each in aliases)
            case ast.ImportFrom(module=module, names=aliases, level=level):
                start = "." * level + (f"{module}." if module else "")
                names.update(start + each.name for each in aliases)
            case ast.Call(
                func=ast.Name(id=called) | ast.Attribute(attr=called),
                args=[ast.Constant(value=str(name)), *_],
            ) if called in _IMPORTING_CALLS:
                names.add(name)
    return names


def _names_in_lines(text: str) -> Iterator[str]:
    for module, listed in re.findall(_IMPORT_LINE, text):
        start = module if not module or module.endswith(".") else f"{module}."
        yield from (start + words[0] for part in listed.strip("()").split(",") if (words := part.split()))


class LocalImports:
    """It gives paths by their names below the script's folder, and reads each script only once."""

    def __init__(self) -> None:
        self._of_scripts: dict[str, dict[str, str]] = {}

    def of_script(self, path: str) -> dict[str, str]:
        if path not in self._of_scripts:
            folder = os.path.dirname(os.path.realpath(path))  # As Python has it.
            self._of_scripts[path] = self.of_code(_read(path), folder)
        return self._of_scripts[path]

    def of_code(self, code: str | bytes, folder: str) -> dict[str, str]:
        found: dict[str, str] = {}
        pending = [name for name in imported_names(code) if not name.startswith(".")]
        seen = set(pending)
        while pending:
            name = _locate(folder, pending.pop().split("."))
            if not name or name in found:
                continue
            found[name] = os.path.join(folder, *name.split("/"))
            for path in _python_files(found[name]):
                package = os.path.relpath(path, folder).split(os.sep)[:-1]
                new = {_absolute(each, package) for each in imported_names(_read(path))} - seen
                seen |= new
                pending += new
        return {part: place for name, path in found.items() for part, place in _unhidden(name, path).items()}


def _unhidden(name: str, path: str, above: tuple[str, ...] = ()) -> dict[str, str]:
    """A module or a package or, if it has hidden files such as .git or a .env with passwords, its others."""
    if not os.path.isdir(path) or (real := os.path.realpath(path)) in above:
        return {name: path}
    try:
        entries = {f"{name}/{each}": os.path.join(path, each) for each in os.listdir(path)}
    except OSError:  # Its transfer will report that.
        return {name: path}
    parts: dict[str, str] = {}
    for inner, place in entries.items():
        parts |= {} if "/." in inner else _unhidden(inner, place, (*above, real))
    return {name: path} if parts == entries else parts


def _locate(folder: str, parts: list[str]) -> str | None:
    """The module, or the outermost package, that a dotted name leads to."""
    for depth, part in enumerate(parts):
        parent = os.path.join(folder, *parts[:depth])
        if not part.isidentifier() or not os.path.isdir(parent):
            break
        if os.path.isfile(os.path.join(parent, part, "__init__.py")):
            return "/".join(parts[: depth + 1])
        with contextlib.suppress(OSError):
            beginning = sorted(name for name in os.listdir(parent) if name.startswith(f"{part}."))
            for name in beginning:
                if re.fullmatch(rf"\.py|{_EXTENSION}", name[len(part) :]):
                    return "/".join([*parts[:depth], name])
    return None


def _absolute(name: str, package: list[str]) -> str:
    level = len(name) - len(name.lstrip("."))
    return ".".join([*package[: max(0, len(package) - level + 1)], name[level:]]) if level else name


def _python_files(path: str) -> Iterator[str]:
    if path.endswith(".py"):
        yield path
    for parent, folders, names in os.walk(path):
        folders[:] = [each for each in folders if not each.startswith(".")]
        yield from (os.path.join(parent, name) for name in names if name.endswith(".py"))


def _read(path: str) -> bytes:
    """Nothing for a file that cannot be read, which its transfer will report."""
    with contextlib.suppress(OSError, ValueError):
        if os.path.isfile(path):
            with open(path, "rb") as file:
                return file.read()
    return b""
