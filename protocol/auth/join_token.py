"""A join token as one line of text: the manager's addresses, the credential, and a check against typos."""

import base64
import contextlib
import getpass
import os
import re
import sys
import zlib
from dataclasses import dataclass

from ...config.errors import ConfigError, SourceError
from ...config.reading import decode_text
from ..errors import PeerError
from ..net.addresses import Address
from ..wire.frames import pack, unpack
from .tokens import Credential, Kind, read_claims

_PREFIX = "pycondor1."
MAX_TOKEN_CHARACTERS = 8192
HOW_TO_RENEW = "Once you have a new token, run `pycondor-master --join`."
_MOST_BYTES = 4 * MAX_TOKEN_CHARACTERS + 8
_COPY_IT = "Copy the whole line that `pycondor token create` printed on the manager."


@dataclass(frozen=True)
class JoinToken:
    managers: list[Address]
    credential: Credential

    @property
    def id(self) -> str:
        return read_claims(self.credential.claims).token_id

    def text(self) -> str:
        addresses = [str(address).strip("<>") for address in self.managers]
        body = pack([addresses, self.credential.claims, self.credential.secret])
        return _PREFIX + base64.urlsafe_b64encode(body + _check(body)).decode().rstrip("=")

    @classmethod
    def parse(cls, text: str) -> "JoinToken":
        """Forgives quotes, and the line breaks that mail adds. Raises ValueError, which never quotes it."""
        if len(text) > MAX_TOKEN_CHARACTERS:
            raise ValueError(f"it is over {MAX_TOKEN_CHARACTERS} characters long")
        text = "".join(text.split()).replace("\u200b", "").lstrip("\ufeff").strip("'\"`")
        if not text.lower().startswith(_PREFIX):
            if re.match(r"pycondor\d+\.", text):
                raise ValueError("it was made by a later pycondor; upgrade this one")
            raise ValueError(f"it does not begin with {_PREFIX}" if text else "it is empty")
        try:
            data = base64.urlsafe_b64decode(text[len(_PREFIX) :] + "===")
            if len(data) < 5 or _check(data[:-4]) != data[-4:]:
                raise ValueError
            match unpack(data[:-4]):
                case [[_, *_] as addresses, bytes(claims), bytes(secret), *_] if _are_texts(addresses):
                    read_claims(claims)
                    managers = [Address.parse(address) for address in addresses]
                    return cls(managers, Credential(Kind.TOKEN, claims, secret))
                case _:
                    raise ValueError
        except (ValueError, PeerError):
            raise ValueError("it was cut short or altered on its way here") from None


def _are_texts(values: list[object]) -> bool:
    return all(type(value) is str for value in values)


def _check(body: bytes) -> bytes:
    return zlib.crc32(body).to_bytes(4)


def read_join_token(value: str, place: str = "--join") -> JoinToken:
    """Reads the join token that `--join` names: from its value, a file, standard input or a prompt.

    `value` is the token, `@FILE`, or empty to ask for it. Raises ConfigError.
    """
    if value.startswith("@"):
        place = value[1:] or place
        text = _read(os.path.expanduser(value[1:]), place)
    elif value:
        text = value
    elif sys.stdin is not None and sys.stdin.isatty():
        text = _prompt(place)
    else:
        text = _read(0, "standard input")
        if not text.strip():
            remedy = "Run it in a terminal, pipe the token in, or write --join @FILE."
            raise ConfigError(place, f"there is no token on standard input. {remedy}")
    try:
        return JoinToken.parse(text)
    except ValueError as error:
        raise ConfigError(place, f"this is no join token: {error}. {_COPY_IT}") from None


def _prompt(place: str) -> str:
    try:
        return getpass.getpass("Paste the join token (it is not shown), and press Enter: ")
    except (EOFError, KeyboardInterrupt, UnicodeError):
        raise ConfigError(place, f"no token was given, so nothing has changed. {_COPY_IT}") from None


def _read(source: str | int, place: str) -> str:
    """Stops at a whole token, as a pipe may stay open: under `ssh` with no terminal, say."""
    data = b""
    try:
        with open(source, "rb", buffering=0, closefd=isinstance(source, str)) as file:
            while not _is_whole(data) and (more := file.read(_MOST_BYTES - len(data))):
                data += more
        return decode_text(data, place)
    except OSError as error:
        raise ConfigError(place, f"the token cannot be read from it ({error.strerror}).") from None
    except SourceError as error:
        raise ConfigError(error.place, error.message) from None


def _is_whole(data: bytes) -> bool:
    with contextlib.suppress(SourceError, ValueError):
        JoinToken.parse(decode_text(data, ""))
        return True
    return False
