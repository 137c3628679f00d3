"""Files that are no longer needed, over which those that arrive are written.

That saves deleting one file and creating another. Where both happen hundreds of times a second, ext4 without
a journal takes longer to find a free inode than all else in a small transfer.
"""

import contextlib
import os
import stat

_OVERWRITING = os.O_WRONLY | getattr(os, "O_NOFOLLOW", 0) | getattr(os, "O_BINARY", 0)


class SpareFiles:
    """They are in the folder that a transfer writes to, and have no other names. The methods block."""

    def __init__(self, files: dict[str, os.stat_result]) -> None:
        self._files = files  # By path.

    def take(self, path: str, mode: int, size: int) -> int | None:
        """Moves one that has `mode` to `path`, and opens it to be overwritten with `size` bytes.

        If none suits, all are deleted, so that none is in the way of a new file.
        """
        if not self._files:
            return None
        if spare := self._choose(path, stat.S_IFREG | mode):
            with contextlib.suppress(OSError):
                return self._open_as(spare, path, size)
        self.clear()
        return None

    def clear(self) -> None:
        while self._files:
            with contextlib.suppress(OSError):
                os.unlink(self._files.popitem()[0])

    def _choose(self, path: str, mode: int) -> str | None:
        # One that has the name must be the one to go there, also on a file system that ignores case.
        named = [path] if path in self._files else [p for p in self._files if p.lower() == path.lower()]
        for spare in named or self._files:
            if self._files[spare].st_mode == mode:
                return spare
        return None

    def _open_as(self, spare: str, path: str, size: int) -> int:
        descriptor = os.open(spare, _OVERWRITING)
        try:
            # Not emptied, as ext4 then writes the file to disk when it is closed.
            if size < self._files[spare].st_size:
                os.ftruncate(descriptor, size)
            if spare != path:
                os.replace(spare, path)
        except OSError:
            os.close(descriptor)
            raise
        del self._files[spare]
        return descriptor
