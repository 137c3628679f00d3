"""How long a terminal or another device has not been read."""

import os
import time
from collections.abc import Callable


class DeviceIdleness:
    """A device's access time is a date, so it is looked at only when it changes. Uptime counts from there."""

    def __init__(self, uptime_s: Callable[[], float]) -> None:
        self._uptime_s = uptime_s
        self._last_uses: dict[str, tuple[float, float]] = {}  # Each device's, as a date and as an uptime.

    def idle_s(self, path: str | os.PathLike[str]) -> float:
        """Raises OSError."""
        name, accessed = os.fspath(path), os.stat(path).st_atime
        known_date, used_s = self._last_uses.get(name, (None, 0.0))
        if accessed != known_date:
            used_s = self._uptime_s() - max(0.0, time.time() - accessed)
            self._last_uses[name] = accessed, used_s
        return self._uptime_s() - used_s
