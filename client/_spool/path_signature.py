"""Signs where a spooled job's outputs go.

Those paths are read back from an ad that another machine has kept. So the submitter signs them with a key
that never leaves here, and believes only what bears the signature.
"""

import contextlib
import hmac
import json
import os
import tempfile
from pathlib import Path

from ...classad import ClassAd
from ...config.home import own_home
from ...config.host import IS_WINDOWS, may_write
from ...protocol.commands.spool import SEAL
from ...protocol.host import is_refusal, make_private, sync
from ...protocol.transfer.job_files import JobFiles
from ...protocol.util.private_folders import ensure_private_folder
from .._errors import PoolError

_FILE = Path("keys", "seal.json")
_FORMAT = 1
_STATE_VARIABLE = "LOCALAPPDATA" if IS_WINDOWS else "XDG_STATE_HOME"


def users_home(home: Path) -> Path:
    """Where this user's client keeps things: not in the home of a node that serves several users."""
    return home if may_write(home) else own_home(os.environ)


class PathSigner:
    """Signs and verifies a job's output paths with this user's key. It blocks."""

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

    def sign(self, job: ClassAd, files: JobFiles) -> str:
        assert self._key
        log = job.get("UserLog", "")
        places = [
            files.iwd,
            files.at_home(log) if log and isinstance(log, str) else "",
            [file.path if file.is_transferred else "" for file in (files.stdout, files.stderr)],
            [files.outputs, files.remaps, files.keeps_folders],
        ]
        return hmac.digest(self._key, json.dumps(places).encode(), "sha256").hex()[:32]

    def verifies_all(self, job: ClassAd) -> bool:
        return self.verifies(job)

    def verifies(self, job: ClassAd) -> bool:
        try:
            return bool(self._key) and hmac.compare_digest(
                self.sign(job, JobFiles.of(job)), job.get(SEAL, "")
            )
        except (ValueError, TypeError):
            return False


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
