"""The secret that viewers and Prometheus show, and the cookie that stands for it in a browser."""

import contextlib
import hmac
import os
import re
import secrets
from pathlib import Path

from ...config.home import own_home
from ...config.host import IS_WINDOWS, may_write
from ...protocol.host import make_private
from ...protocol.util.private_folders import ensure_private_folder
from .._errors import PoolError

SESSION_S = 30 * 86400
_WELL_FORMED = re.compile(rb"[A-Za-z0-9._~+/=-]{20,200}")


def own_folder(home: Path) -> Path:
    """Where the server keeps its files."""
    is_own = may_write(home) or not home.exists()  # Not on a node that serves several users.
    return home if is_own else own_home(os.environ)


def usual_token_file(home: Path) -> Path:
    return own_folder(home) / "web-token"


class ViewerToken:
    """It is made if the file does not exist."""

    def __init__(self, path: Path) -> None:
        remedy = "Delete it to have a new one made, or name another with -token-file."
        try:
            if not path.exists():
                _create(path)
            with path.open("rb") as file:
                secret, mode = file.read(1000).strip(), os.fstat(file.fileno()).st_mode
        except OSError as error:
            raise PoolError(
                f"the token file {path} cannot be used: {error.strerror}. Name another with -token-file."
            ) from None
        if not _WELL_FORMED.fullmatch(secret):
            raise PoolError(f"{path} must hold one token of 20 to 200 letters and digits. {remedy}")
        if mode & 0o006 and not IS_WINDOWS:  # Its group may be Prometheus's.
            raise PoolError(f"every account has access to the token in {path}. {remedy}")
        self.text, self._secret = secret.decode(), secret

    def matches(self, shown: str) -> bool:
        return hmac.compare_digest(self._sign(shown), self._sign(self.text))

    def new_session(self, now: float) -> str:
        """It outlives a restart of the server, and ends with the token."""
        return self._session(str(int(now + SESSION_S)))

    def admits_session(self, shown: str, now: float) -> bool:
        end = shown.partition(".")[0]
        return hmac.compare_digest(self._sign(shown), self._sign(self._session(end))) and int(end) > now

    def _session(self, end: str) -> str:
        return f"{end}.{self._sign(f'session until {end}').hex()}"

    def _sign(self, text: str) -> bytes:
        return hmac.digest(self._secret, text.encode(errors="replace"), "sha256")


def _create(path: Path) -> None:
    ensure_private_folder(path.parent, parents=True)
    with (
        contextlib.suppress(FileExistsError),
        open(path, "x", encoding="ascii", opener=lambda name, flags: os.open(name, flags, 0o600)) as file,
    ):
        try:
            make_private(path)  # Windows ignores the mode, and so do some shares.
        except OSError:
            file.close()
            path.unlink()
            raise
        file.write(secrets.token_urlsafe(32) + "\n")
