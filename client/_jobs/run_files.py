"""The hidden files that hold the standard streams of a command that is run, until they have been shown."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress

from ...classad import ClassAd
from ...config.errors import SubmitError
from ...config.host import may_write
from ...config.references import literal
from ...protocol.util.private_folders import ensure_private_folder
from .._rpc.connect import LocalNode
from .._spool.path_signature import users_home

NAME_PATTERN = r"\.pycondor-run-[0-9a-f]{12}\.(.*)"
MOST_INPUT_BYTES = 1 << 30
_FOLDER = "streams"


class RunFiles:
    """They are kept out of the user's folder, unless a job on another machine may have to open them.

    `node` is the user's usual one, whose home outlasts a temporary pool. It blocks.
    """

    def __init__(self, node: LocalNode, *, is_spooled: bool) -> None:
        self.folder = os.getcwd()
        if is_spooled or not (node.has_role or node.schedd) or not may_write(self.folder):
            with suppress(OSError):
                ensure_private_folder(node.home, parents=True)
                ensure_private_folder(home := users_home(node.home), parents=True)
                ensure_private_folder(home / _FOLDER)
                self.folder = str(home / _FOLDER) if may_write(home / _FOLDER) else self.folder
        name, self._place = f".pycondor-run-{os.urandom(6).hex()}.", self.folder
        if self.folder == os.getcwd():  # Others may be able to read there.
            with suppress(OSError):  # A share that has no modes.
                ensure_private_folder(place := os.path.join(self.folder, f"{name}d"))
                self._place = place
        self._prefix = os.path.join(self._place, name)
        self.input: str | None = None

    def commands(self) -> dict[str, str]:
        """The submit commands that name them."""
        start = literal(self._prefix)
        streams = {"output": f"{start}$(ProcId).out", "error": f"{start}$(ProcId).err"}
        return streams | ({"input": literal(self.input)} if self.input else {})

    def path_of(self, proc: int, attribute: str) -> str:
        """`attribute` is Out or Err."""
        return f"{self._prefix}{proc}.{attribute.lower()}"

    def has(self, path: object) -> bool:
        return isinstance(path, str) and path.startswith(self._prefix)

    def write_input(self, chunks: Iterable[bytes]) -> None:
        """Makes no file for an empty input."""
        path = f"{self._prefix}in"
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            for chunk in chunks:
                file.write(chunk)
                if file.tell() > MOST_INPUT_BYTES:
                    raise SubmitError(
                        "standard input",
                        f"it has over {MOST_INPUT_BYTES >> 30} GiB, so nothing was queued. "
                        "Check that it ends; then save it in a file, and name that with input=FILE.",
                    )
            self.input = path if file.tell() else None

    def delete(self, *, keeps_input: bool) -> None:
        with suppress(OSError):
            for path in (os.path.join(self._place, name) for name in os.listdir(self._place)):
                if self.has(path) and not (keeps_input and path == self.input):
                    with suppress(OSError):
                        os.unlink(path)
            if self._place != self.folder:
                os.rmdir(self._place)


def is_run_file(path: str) -> bool:
    """Whether a job's output or error went to the command that ran it, and so is in no file any more."""
    return bool(re.fullmatch(NAME_PATTERN, os.path.basename(path)))


def kept_streams(job: ClassAd) -> dict[str, str]:
    """For another run of a job of `run --`: the Out and Err that `submit --` would have given it."""
    names = {
        name: re.fullmatch(NAME_PATTERN, os.path.basename(str(job.get(name)))) for name in ("Out", "Err")
    }
    return {name: f"pycondor-{job['ClusterId']}.{found[1]}" for name, found in names.items() if found}
