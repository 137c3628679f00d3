"""Imports this installation into another environment's program, without changing what that program finds.

Our packages and their libraries are loaded under a private root, as `_pycondor.client` and
`_pycondor.msgpack`. Each of their modules has its own `__import__`, which leads `import msgpack` there.
Nothing is added to `sys.path`. This file is loaded by its path, so it imports nothing of ours.
"""

import builtins
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec, spec_from_file_location
from types import ModuleType
from typing import Any

# HTCondor's name, and our module in `client`.
MODULES = {
    "htcondor2": "htcondor2",
    "classad2": "htcondor2.classad",
    "htcondor": "htcondor",
    "classad": "htcondor.classad",
}
PACKAGES = ("classad", "config", "protocol", "client")
LIBRARIES = ("msgpack", "packaging", "psutil", "regex", "uv", "webencodings")
_WITH_SUBMODULES = ("htcondor", "htcondor2")
# It looks up and registers modules under msgpack's usual name. Without it, msgpack uses its Python code.
_NEVER_LOADED = "msgpack._cmsgpack"


class _Alias:
    """Loads a module by putting another, which keeps its own name, in its place."""

    def __init__(self, target: str) -> None:
        self._target = target

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(self._target)


class _PrivateLoader(SourceFileLoader):
    """Runs a module with the built-in names that it is given."""

    def __init__(self, name: str, path: str, built_in: dict[str, Any]) -> None:
        super().__init__(name, path)
        self._built_in = built_in

    def exec_module(self, module: ModuleType) -> None:
        vars(module)["__builtins__"] = self._built_in
        super().exec_module(module)


class Importer:
    """Finds the modules under the private root, and the submodules of `htcondor` and `htcondor2`."""

    def __init__(self, root: str, folders: Mapping[str, str], other_folders: Callable[[], list[str]]) -> None:
        self._root, self._folders, self._other_folders = root, folders, other_folders
        self._built_in = {**vars(builtins), "__import__": self._import}
        self._unloadable: set[str] = set()
        # A program that can import this installation itself must get the same classes by either name.
        self.is_shared = _is_importable(folders["client"])

    def provide(self, module: ModuleType) -> None:
        """Gives a module that has one of HTCondor's names the contents of ours."""
        ours = import_module(f"{self._root}.client.{MODULES[module.__name__]}")
        names = vars(module)
        names.update({name: getattr(ours, name) for name in ours.__all__})
        names.update(__all__=list(ours.__all__), __doc__=ours.__doc__, __getattr__=ours.__getattr__)
        if module.__name__ in _WITH_SUBMODULES:
            names["__path__"] = []

    def find_spec(
        self, name: str, path: Sequence[str] | None = None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        top, _, rest = name.partition(".")
        if top == self._root and rest:
            return _alias(name, f"pycondor.{rest}") if self.is_shared else self._private(name, rest, path)
        if top in _WITH_SUBMODULES and rest.partition(".")[0] == "dags":
            return _alias(name, f"{self._root}.client.htcondor2.{rest}")
        if top in _WITH_SUBMODULES and rest == "htchirp":
            return self._htchirp(name)
        return None

    def _private(self, name: str, rest: str, path: Sequence[str] | None) -> ModuleSpec | None:
        if rest == _NEVER_LOADED:
            raise ModuleNotFoundError(f"{name} is left out", name=name)
        if rest in self._folders:
            spec = spec_from_file_location(name, os.path.join(self._folders[rest], "__init__.py"))
        else:
            spec = PathFinder.find_spec(name, path)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _PrivateLoader(name, spec.loader.path, self._built_in)
        return spec

    def _htchirp(self, name: str) -> ModuleSpec | None:
        """Jobs use the copy of htchirp in HTCondor's distribution, which the shims must not hide."""
        within = [
            os.path.join(each, package) for package in _WITH_SUBMODULES for each in self._other_folders()
        ]
        return PathFinder.find_spec(name, within) or _alias(name, "htchirp")

    def _import(
        self,
        name: str,
        globals: Mapping[str, object] | None = None,
        locals: Mapping[str, object] | None = None,
        fromlist: Sequence[str] = (),
        level: int = 0,
    ) -> ModuleType:
        top = name.partition(".")[0]
        if level or top not in LIBRARIES:
            return __import__(name, globals, locals, fromlist, level)
        if top not in self._unloadable:
            try:
                library = import_module(f"{self._root}.{top}")
            except (ImportError, OSError):  # Such as one that was compiled for another Python.
                self._unloadable.add(top)
            else:
                module = __import__(f"{self._root}.{name}", fromlist=fromlist)
                return module if fromlist else library
        try:
            return __import__(name, globals, locals, fromlist)
        except ImportError:
            raise ImportError(
                f"pycondor needs {top} for this, and {sys.executable} cannot load the copy in its "
                f"installation, which may be for another version. Install {top} for this Python.",
                name=top,
            ) from None


def install(
    root: str, python: str, folders: Mapping[str, str], other_folders: Callable[[], list[str]]
) -> Importer:
    """Makes the packages in `folders` importable under `root`. `python` is the one that has them."""
    importer = Importer(root, folders, other_folders)
    sys.meta_path.insert(0, importer)
    if not importer.is_shared:
        import_module(f"{root}.protocol.host").use_python(python)
    return importer


def _alias(name: str, target: str) -> ModuleSpec | None:
    loader: Any = _Alias(target)
    return find_spec(target) and ModuleSpec(name, loader)


def _is_importable(client_folder: str) -> bool:
    """Whether `pycondor.client` is in that folder. PyPI's unrelated `pycondor` is never imported here."""
    top = find_spec("pycondor")
    if top is None or top.origin not in (None, "namespace"):
        return False
    client = find_spec("pycondor.client")
    origin = client.origin if client else None
    return origin is not None and os.path.realpath(os.path.dirname(origin)) == os.path.realpath(client_folder)
