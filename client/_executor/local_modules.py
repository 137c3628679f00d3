"""The caller's modules that no installer has put in its environment, for workers that cannot see them."""

import os
import pkgutil
import site
import sys
import sysconfig
from importlib.machinery import PathFinder
from pathlib import Path

_ALWAYS_SENT = "cloudpickle"  # The worker may lack it, or have a version that pickles differently.
_MOST_BYTES = 256 * 1024 * 1024


def local_names() -> list[str]:
    """Gives the top-level names that this process would import from one of its own folders."""
    found = (module.name for module in pkgutil.iter_modules(_local_folders()))
    return [_ALWAYS_SENT, *(name for name in found if name not in sys.builtin_module_names and _places(name))]


def files_of(name: str) -> dict[str, bytes] | str:
    """Reads a local module or package, by relative path. Gives a message if it cannot be sent."""
    files: dict[str, bytes] = {}
    room = _MOST_BYTES
    try:
        for place in _places(name):
            for path in _files_in(place) if place.is_dir() else [place]:
                if (room := room - path.stat().st_size) < 0:
                    return (
                        f"{place} holds over {_MOST_BYTES >> 20} MiB, which is too much to send to a worker. "
                        "Move its data out, and list that in transfer_input_files."
                    )
                files.setdefault(path.relative_to(place.parent).as_posix(), path.read_bytes())
    except OSError as error:
        return f"{error.filename} cannot be sent to the worker: {error.strerror}."
    return files


def _files_in(package: Path) -> list[Path]:
    # Any folder can be imported, so only one with an __init__.py is taken to need its data.
    has_data, found = (package / "__init__.py").exists(), list[Path]()
    for folder, folders, names in os.walk(package, followlinks=True):
        folders[:] = [name for name in folders if not name.startswith(".") and name != "__pycache__"]
        wanted = (name for name in names if not name.startswith(".") and (has_data or name.endswith(".py")))
        found += filter(Path.is_file, (Path(folder, name) for name in wanted))
    return found


def _places(name: str) -> list[Path]:
    """Gives the file or folders from which a top-level name is imported, if they are local."""
    if not name.isidentifier() or not (spec := PathFinder.find_spec(name)):
        return []
    places = [Path(os.path.abspath(each)) for each in spec.submodule_search_locations or [spec.origin or ""]]
    return [each for each in places if name == _ALWAYS_SENT or str(each.parent) in _local_folders()]


def _local_folders() -> list[str]:
    installed = (*map(sysconfig.get_path, ("stdlib", "platstdlib")), *site.getsitepackages())
    within = tuple(os.path.join(each, "") for each in (*installed, site.getusersitepackages()))
    folders = (os.path.abspath(entry) for entry in sys.path)
    own_libraries = os.path.join(sys.base_prefix, "DLLs"), sys.base_prefix, sys.prefix  # On Windows.
    return [
        each
        for each in folders
        if each not in own_libraries and not os.path.join(each, "").startswith(within)
    ]
