"""What a policy can know of the machine: whether it is in use, how loaded it is, and the time of day."""

import difflib
import math
import time
from collections.abc import Iterable
from functools import partial

from ....config import knobs
from ...core.platform.world import Idleness
from ...core.runtime.context import Context, monotonic

IDLE_NAMES = frozenset(("keyboardidle", "consoleidle"))
_NAMES = {name.lower(): name for name in ("KeyboardIdle", "ConsoleIdle", "ClockMin", "ClockDay", "LoadAvg")}
_LOAD_MEMORY_S = 60.0  # As in the kernel's load average, from which the jobs' is subtracted.


class ActivityMonitor:
    def __init__(self, context: Context) -> None:
        self._context, self._monitor = context, context.world.watch_owner()
        self.idleness, self.load, self.jobs_load = Idleness(0, 0), 0.0, 0.0
        self._measured_at, self._reported = monotonic(), ""
        self._spelling_checked = set(_NAMES)

    async def measure(self, *, has_jobs: bool) -> None:
        world, devices = self._context.world, self._context.config[knobs.CONSOLE_DEVICES]
        self.idleness = await world.offload(partial(self._monitor.idleness, devices))
        active = await world.offload(self._monitor.own_load) if has_jobs else 0.0
        kept = math.exp((self._measured_at - monotonic()) / _LOAD_MEMORY_S)
        self._measured_at = monotonic()
        self.jobs_load = self.jobs_load * kept + active * (1 - kept)
        self.load = world.load_average()

    def warn_of_misspellings(self, names: Iterable[str]) -> None:
        """Any name may be a job's, so only a near miss is suspect. It would make a policy never yield."""
        for name in sorted(set(names) - self._spelling_checked):
            self._spelling_checked.add(name)
            for meant in difflib.get_close_matches(name, _NAMES, 1, 0.85):
                if not name.startswith(meant):
                    self._context.log.warning(
                        "The policy refers to %s, which this machine lacks. Did you mean %s?",
                        name,
                        _NAMES[meant],
                    )

    def attributes(self, *, needs_idle_time: bool) -> dict[str, object]:
        local, idleness = time.localtime(self._context.world.now()), self.idleness
        fault = idleness.fault if needs_idle_time else ""
        if fault != self._reported:
            if fault:
                self._context.log.warning("The machine counts as in use, because %s.", fault)
            self._reported = fault
        return {
            "KeyboardIdle": int(idleness.keyboard_s),
            "ConsoleIdle": int(idleness.console_s),
            "ClockMin": local.tm_hour * 60 + local.tm_min,
            "ClockDay": (local.tm_wday + 1) % 7,
            "IdleTimeError": fault or None,
        }
