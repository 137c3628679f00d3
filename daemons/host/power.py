"""Wake-on-LAN, and the administrator's own way to sleep. Each system adds its usual way."""

import asyncio
import contextlib
import ipaddress
import os
import socket
import time
from abc import ABC, abstractmethod

from ...protocol.commands.power import Adapter
from ...protocol.net.network import read_adapters
from ..core.platform.world import SleepState
from ..core.runtime.run_program import Start, output_of

_DISCARD_PORT = 9
_MAC_BYTES = 6
_TIMEOUT_S = 120.0
_LOOK_GAP_S = 1.0
_SHORTEST_SLEEP_S = 3.0


def magic_packet(mac: str) -> bytes:
    if len(address := bytes.fromhex(mac.replace(":", ""))) != _MAC_BYTES:
        raise ValueError(f"{mac!r:.40} is no hardware address")
    return b"\xff" * 6 + address * 16


class PortablePower(ABC):
    def __init__(self, start: Start) -> None:
        self._start = start

    def adapters(self) -> list[Adapter]:
        import psutil

        try:
            found, listed = [], read_adapters()
        except OSError:
            return []
        for addresses in listed.values():
            macs = [
                each.address.lower().replace("-", ":") for each in addresses if each.family == psutil.AF_LINK
            ]
            if not macs or not macs[0].strip("0:"):
                continue
            for each in (each for each in addresses if each.family == socket.AF_INET):
                with contextlib.suppress(ValueError):
                    subnet = ipaddress.IPv4Network(f"{each.address}/{each.netmask}", strict=False)
                    if subnet.num_addresses > 2 and not (subnet.is_loopback or subnet.is_link_local):
                        found.append(Adapter(each.address, str(subnet), macs[0]))
        return found

    def wake(self, mac: str, through: Adapter) -> None:
        everyone = ipaddress.IPv4Network(through.subnet).broadcast_address
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as sender:
            sender.setblocking(False)
            sender.setsockopt(socket.SOL_SOCKET, socket.SO_BROADCAST, 1)
            sender.bind((through.ip, 0))
            sender.sendto(magic_packet(mac), (str(everyone), _DISCARD_PORT))

    async def sleep(self, state: SleepState, plugin: str) -> None:
        """Most ways only ask, and return at once. A machine that then took jobs would sleep under them."""
        began, before_s = time.monotonic(), self._slept_s()
        await (self._run(plugin, "set", state) if plugin else self._ask_to_sleep(state))
        if plugin and state is not SleepState.SHUTDOWN and time.monotonic() - began > _SHORTEST_SLEEP_S:
            return
        deadline = time.monotonic() + _TIMEOUT_S
        while self._slept_s() < before_s + 0.5:
            if time.monotonic() > deadline:
                raise OSError(
                    f"it was still awake {_TIMEOUT_S:g} s after {plugin or 'the system'} had agreed. "
                    "The system's log may say why"
                )
            await asyncio.sleep(_LOOK_GAP_S)

    @abstractmethod
    async def _ask_to_sleep(self, state: SleepState) -> None: ...

    @abstractmethod
    def _slept_s(self) -> float:
        """Since it was switched on."""

    async def _run(self, *words: str) -> None:
        try:
            await output_of(self._start, list(words), dict(os.environ), timeout_s=None)
        except OSError as error:
            raise OSError(f"`{' '.join(words)}` failed: {error.strerror or error}") from None
