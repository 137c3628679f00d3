"""Signs where a spooled job's inputs come from, and where its outputs go.

Those paths are read back from an ad that another machine has kept. So the submitter signs them with a key
that never leaves here, and believes only what bears the signature.
"""

import contextlib
import hmac
import json
import os
import tempfile
from pathlib import Path

from ...classad import UNDEFINED, ClassAd
from ...classad.printing import format_value
from ...classad.vocabulary import PYTHON_MODULES
from ...config.home import own_home
from ...config.host import IS_WINDOWS, may_write
from ...protocol.commands.spool import INPUT_SEAL, SEAL
from ...protocol.host import is_refusal, make_private, sync
from ...protocol.transfer.job_files import FILE_SWITCHES, PATH_ATTRIBUTES, JobFiles
from ...protocol.util.private_folders import ensure_private_folder
from .._errors import PoolError

_FILE = Path("keys", "seal.json")
_FORMAT = 1
_STATE_VARIABLE = "LOCALAPPDATA" if IS_WINDOWS else "XDG_STATE_HOME"


def users_home(home: Path) -> Path:
    """Where this user's client keeps things: not in the home of a node that serves several users."""
    return home if may_write(home) else own_home(os.environ)


class PathSigner:
    """Signs and verifies a job's paths with this user's key. It blocks."""

    def __init__(self, home: Path, *, create: bool) -> None:
        path = users_home(home) / _FILE
        try:
            if create and not path.exists():
                _create(path)
            self._key = _read(path) if path.exists() else None
        except OSError as error:
            raise PoolError(
                f"{path} cannot be used ({error.strerror}). Spooled jobs need that key: "
                f"put it right, or set {_STATE_VARIABLE} to a folder of your own."
            ) from None

    def sign(self, job: ClassAd, files: JobFiles) -> None:
        job[SEAL] = self._of_outputs(job, files)
        job[INPUT_SEAL] = self._of_inputs(job)

    def verifies(self, job: ClassAd) -> bool:
        """Whether the places of the outputs are as they were signed."""
        try:
            return bool(self._key) and hmac.compare_digest(
                self._of_outputs(job, JobFiles.of(job)), job.get(SEAL, "")
            )
        except (ValueError, TypeError):
            return False

    def verifies_all(self, job: ClassAd) -> bool:
        """Whether those of the inputs are too."""
        found = str(job.get(INPUT_SEAL)).encode("ascii", "replace")
        return self.verifies(job) and hmac.compare_digest(self._of_inputs(job).encode(), found)

    def _of_outputs(self, job: ClassAd, files: JobFiles) -> str:
        log = job.get("UserLog", "")
        return self._digest(
            files.iwd,
            files.at_home(log) if log and isinstance(log, str) else "",
            [file.path if file.is_transferred else "" for file in (files.stdout, files.stderr)],
            [files.outputs, files.remaps, files.keeps_folders],
        )

    def _of_inputs(self, job: ClassAd) -> str:
        names = (*PATH_ATTRIBUTES, *FILE_SWITCHES, SEAL, *[PYTHON_MODULES] * (PYTHON_MODULES in job))
        return self._digest(*(format_value(job.get(name, UNDEFINED)) for name in names))

    def _digest(self, *parts: object) -> str:
        assert self._key
        return hmac.digest(self._key, json.dumps(parts).encode(), "sha256").hex()[:32]


def _create(path: Path) -> None:
    ensure_private_folder(path.parent.parent, parents=True)
    ensure_private_folder(path.parent)
    make_private(path.parent)
    with tempfile.NamedTemporaryFile("w", encoding="ascii", dir=path.parent) as draft:
        make_private(Path(draft.name))
        draft.write(text := json.dumps({"format": _FORMAT, "key": os.urandom(32).hex()}))
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):  # Of two submits at once, the first makes the key.
            try:
                os.link(draft.name, path)
            except OSError as error:
                if not is_refusal(error):
                    raise
                _write_new(path, text)
    make_private(path)


def _write_new(path: Path, text: str) -> None:
    """For a file system without hard links."""
    with open(path, "x", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
        file.write(text)
    sync(path)


def _read(path: Path) -> bytes:
    with contextlib.suppress(ValueError):
        match json.loads(path.read_bytes()):
            case {"format": int(version), "key": str(key)} if version == _FORMAT and key.strip():
                return bytes.fromhex(key)
    raise PoolError(
        f"{path} is damaged, or from a later pycondor. If you delete it, "
        "the outputs of jobs that are already spooled come back into folders of their own."
    )
