"""Leads from the shims' folder to the installation that wrote it.

`pycondor shims` copies this file there as `_pycondor.py`, and adds a call of `start`. A job that inherits
PYTHONPATH may import it with any Python 3, on a machine that lacks the installation.
"""

import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec, spec_from_file_location
from typing import Any

__path__: "list[str]" = []  # The installation's packages are imported as this module's.
_FOLDER = os.path.dirname(os.path.realpath(__file__))
_importer: Any = None
_obstacle = ""


def start(python: str, folders: "dict[str, str]") -> None:
    """Loads the importer. `folders` has the place of each of the installation's packages."""
    global _importer, _obstacle
    path = os.path.join(folders["client"], "shims", "importer.py")
    spec = spec_from_file_location(f"{__name__}._importer", path)
    if sys.version_info < (3, 11):  # noqa: UP036
        _obstacle = f"they need Python 3.11 or later, and {sys.executable} is older. Use a later one."
    elif spec is None or spec.loader is None or not os.access(path, os.R_OK):
        _obstacle = f"{path} cannot be read. If pycondor has moved, run `pycondor shims` again."
    else:
        module = module_from_spec(spec)
        spec.loader.exec_module(module)
        _importer = module.install(__name__, python, folders, other_folders)


def other_folders() -> "list[str]":
    """The import path without any folder of shims."""
    return [each for each in sys.path if not os.path.isfile(os.path.join(each, f"{__name__}.py"))]


def provide(name: str) -> None:
    """Fills in the module that is being imported under one of HTCondor's names."""
    if _importer is not None:
        _importer.provide(sys.modules[name])
        return
    # Only a job falls back on HTCondor's own module. Anything else might then submit to the wrong pool.
    spec = PathFinder.find_spec(name, other_folders()) if "_CONDOR_JOB_AD" in os.environ else None
    if spec is None or spec.loader is None:
        raise ImportError(f"{name} cannot come from pycondor's shims in {_FOLDER}: {_obstacle}", name=name)
    sys.modules[name] = module_from_spec(spec)
    spec.loader.exec_module(sys.modules[name])
