"""Where a spooled job's outputs go is read from an ad that another machine has kept.

So the submitter marks those places with a key that never leaves here, and believes only what bears the mark.
"""

import contextlib
import hmac
import json
import os
import tempfile
from pathlib import Path

from ..classad import ClassAd
from ..config.home import own_home
from ..config.host import IS_WINDOWS, may_write
from ..protocol.commands.spool import SEAL
from ..protocol.host import make_private
from ..protocol.transfer.job_files import JobFiles
from ._errors import PoolError

_FILE = Path("keys", "seal.json")
_FORMAT = 1
_STATE_VARIABLE = "LOCALAPPDATA" if IS_WINDOWS else "XDG_STATE_HOME"


def users_home(home: Path) -> Path:
    """Where this user's client keeps things: not in the home of a node that serves several users."""
    return home if may_write(home) else own_home(os.environ)


class Seal:
    """Blocks."""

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

    def of(self, job: ClassAd, files: JobFiles) -> str:
        assert self._key
        log = job.get("UserLog", "")
        places = [
            files.iwd,
            files.at_home(log) if log and isinstance(log, str) else "",
            [file.path if file.is_transferred else "" for file in (files.stdout, files.stderr)],
            [files.outputs, files.remaps, files.keeps_folders],
        ]
        return hmac.digest(self._key, json.dumps(places).encode(), "sha256").hex()[:32]

    def is_on(self, job: ClassAd) -> bool:
        try:
            return bool(self._key) and hmac.compare_digest(self.of(job, JobFiles.of(job)), job.get(SEAL, ""))
        except (ValueError, TypeError):
            return False


def _create(path: Path) -> None:
    path.parent.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    path.parent.mkdir(mode=0o700, exist_ok=True)
    make_private(path.parent)  # Windows may ignore the mode.
    with tempfile.NamedTemporaryFile("w", encoding="ascii", dir=path.parent) as draft:
        json.dump({"format": _FORMAT, "key": os.urandom(32).hex()}, draft)
        draft.flush()
        os.fsync(draft.fileno())
        with contextlib.suppress(FileExistsError):  # Of two submits at once, the first makes the key.
            os.link(draft.name, path)
    make_private(path)


def _read(path: Path) -> bytes:
    with contextlib.suppress(ValueError):
        match json.loads(path.read_bytes()):
            case {"format": int(version), "key": str(key)} if version == _FORMAT and key.strip():
                return bytes.fromhex(key)
    raise PoolError(
        f"{path} is damaged, or from a later pycondor. If you delete it, "
        "the outputs of jobs that are already spooled come back into folders of their own."
    )
