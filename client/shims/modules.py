"""The text of the Python modules that `pycondor shims` writes."""

import os
import sys
from importlib.util import find_spec
from pathlib import Path

from .importer import LIBRARIES, MODULES, PACKAGES

_ROOT = "_pycondor"  # Pickles name it, so it cannot change.


def module_texts() -> dict[str, str]:
    """Each file's text, by its name. The first is the one that the others import."""
    full_names = {name: f"pycondor.{name}" for name in PACKAGES} | {name: name for name in LIBRARIES}
    folders = {
        name: os.path.dirname(os.path.abspath(spec.origin))
        for name, full_name in full_names.items()
        if (spec := find_spec(full_name)) and spec.origin
    }
    entry = Path(__file__).with_name("entry.py").read_text("utf-8")
    texts = {f"{_ROOT}.py": f"{entry}\n\nstart({sys.executable!a}, {folders!a})\n"}
    return texts | {f"{name}.py": f'__import__("{_ROOT}").provide(__name__)\n' for name in MODULES}
