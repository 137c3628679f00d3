"""Learning from inotify that something in a folder may have changed."""

import contextlib
import os

from . import kernel

# IN_MODIFY, IN_ATTRIB, IN_CLOSE_WRITE, and all from IN_MOVED_FROM to IN_MOVE_SELF.
_CHANGES = 0x2 | 0x4 | 0x8 | 0xFC0
_EVENTS_BYTES = 65536


class LinuxFolderWatch:
    def __init__(self, folder: str) -> None:
        """Blocks. Raises OSError, as when the account has used up its watches."""
        self._events = kernel.call("inotify_init1", os.O_NONBLOCK | os.O_CLOEXEC)
        try:
            for path, _, _ in os.walk(folder):
                kernel.call("inotify_add_watch", self._events, os.fsencode(path), _CHANGES)
        except OSError:
            self.close()
            raise

    def has_news(self) -> bool:
        has_any = False
        with contextlib.suppress(BlockingIOError):
            while os.read(self._events, _EVENTS_BYTES):
                has_any = True
        return has_any

    def close(self) -> None:
        os.close(self._events)
