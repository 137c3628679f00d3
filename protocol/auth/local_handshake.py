"""The handshake between processes of one machine, where the kernel says who is calling."""

import os
from collections.abc import Callable
from typing import TYPE_CHECKING

from ...config.home import as_path
from ..identity import Peer, Service
from ..wire.codec import decode, encode
from ..wire.frames import pack, unpack
from ..wire.lazy_dataclass import dataclass
from ..wire.session import VERSION, Established, check_version, read_answer

if TYPE_CHECKING:
    from pathlib import Path


def local_address_name(home: str | os.PathLike[str], service: Service) -> str:
    return os.path.join(home, "run", f"{service}.sock")


def local_address(home: str | os.PathLike[str], service: Service) -> "Path":
    return as_path(local_address_name(home, service))


@dataclass
class LocalHello:
    version: int


class LocalInitiator:
    def __init__(self, service: Service) -> None:
        self.result: Established | None = None
        self._service = service

    def opening(self) -> list[bytes]:
        return [pack(encode(LocalHello(VERSION)))]

    def receive(self, body: bytes) -> list[bytes]:
        check_version(decode(LocalHello, read_answer(body)).version)
        self.result = Established(Peer(f"the {self._service}", frozenset()))
        return []


class LocalResponder:
    def __init__(self, account: str, admit: Callable[[str], Peer]) -> None:
        self.result: Established | None = None
        self._account, self._admit = account, admit

    def opening(self) -> list[bytes]:
        return []

    def receive(self, body: bytes) -> list[bytes]:
        check_version(decode(LocalHello, unpack(body)).version)
        self.result = Established(self._admit(self._account))
        return [pack(encode(LocalHello(VERSION)))]
