"""Whether somebody is using a Linux machine.

A terminal's access time says when it was last typed in. X and Wayland leave no such trace, so keyboards and
mice are held open, and asked only whether an event is waiting. No event is ever read.
"""

import contextlib
import errno
import os
import select
from pathlib import Path

from ...core.platform.world import Idleness
from ..portable import DeviceIdleness
from . import procfs
from .rest import RestWatch

_HAS_KEYS = 1 << 1  # Mice and touch screens have them too; accelerometers and jacks do not.
_FOR_ACCESS = "Run the master as root or in the group `input`, or set CONSOLE_DEVICES"
_FOR_ABSENCE = "If it is used only through terminals, set CONSOLE_DEVICES = console"


class LinuxIdleMonitor:
    def __init__(self, dev: Path = Path("/dev"), inputs: Path = Path("/sys/class/input")) -> None:
        self._dev, self._inputs = dev, inputs
        self._open: dict[str, int] = {}
        self._used_s = 0.0  # Since boot.
        self._devices = DeviceIdleness(procfs.uptime_s)
        self._inactive: dict[int, RestWatch] = {}  # By the starter's child from which the processes descend.

    def idleness(self, console_devices: list[str]) -> Idleness:
        try:
            if console_devices:
                console_s = min(self._devices.idle_s(self._dev / name) for name in console_devices)
            else:
                console_s = min([self._input_idle_s(), *self._terminals_idle_s("tty[0-9]*")])
        except OSError as error:
            remedy = _FOR_ACCESS if isinstance(error, PermissionError) else _FOR_ABSENCE
            remedy = "Correct CONSOLE_DEVICES" if console_devices else remedy
            return Idleness(0, 0, f"idle time cannot be read ({error.filename}: {error.strerror}). {remedy}")
        return Idleness(min([console_s, *self._terminals_idle_s("pts/[0-9]*")]), console_s)

    def own_load(self) -> float:
        starters, now_s = procfs.children(os.getpid()), procfs.uptime_s()
        load = sum(map(procfs.active_threads, starters))
        earlier, self._inactive = self._inactive, {}
        for root in (pid for starter in starters for pid in procfs.children(starter)):
            watch, active = earlier.get(root) or RestWatch(), 0
            if not watch.is_at_rest(now_s):
                watch.follow(pids := procfs.tree([root]))
                active = sum(map(procfs.active_threads, pids))
            if not active:  # One that waits for a disk counts, though it uses no processor time.
                self._inactive[root] = watch
            load += active
        return load

    def _terminals_idle_s(self, pattern: str) -> list[float]:
        times = []
        for terminal in self._dev.glob(pattern):
            with contextlib.suppress(OSError):  # It has just been closed.
                times.append(self._devices.idle_s(terminal))
        return times

    def _input_idle_s(self) -> float:
        waiting = select.poll()
        for descriptor in self._open.values():
            waiting.register(descriptor, select.POLLIN)
        stirred = {descriptor for descriptor, _ in waiting.poll(0)}
        for name in [name for name, descriptor in self._open.items() if descriptor in stirred]:
            os.close(self._open.pop(name))  # Which throws its events away.
            self._used_s = procfs.uptime_s()
        for name in os.listdir(self._inputs):
            if name.startswith("event") and name not in self._open and self._has_keys(name):
                self._open[name] = os.open(self._dev / "input" / name, os.O_RDONLY | os.O_NONBLOCK)
                self._used_s = procfs.uptime_s()  # Nothing is known of its past.
        if not self._open:  # As in a virtual machine, whose user may be at a keyboard that it cannot see.
            raise OSError(errno.ENODEV, "no keyboard or mouse is listed", str(self._inputs))
        return procfs.uptime_s() - self._used_s

    def _has_keys(self, name: str) -> bool:
        kinds = (self._inputs / name / "device/capabilities/ev").read_text("ascii")
        return bool(int(kinds.split()[-1], 16) & _HAS_KEYS)
