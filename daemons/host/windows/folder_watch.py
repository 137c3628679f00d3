"""Learning from Windows that something in a folder may have changed."""

import pywintypes
import win32event
import win32file

_CHANGES = 0x1 | 0x2 | 0x4 | 0x8 | 0x10  # Of a file's name, a folder's name, attributes, size or contents.


class WindowsFolderWatch:
    def __init__(self, folder: str) -> None:
        """Raises OSError."""
        try:
            self._handle = win32file.FindFirstChangeNotification(folder, True, _CHANGES)
        except pywintypes.error as error:
            raise OSError(0, error.strerror, folder, error.winerror) from None

    def has_news(self) -> bool:
        if win32event.WaitForSingleObject(self._handle, 0) == win32event.WAIT_TIMEOUT:
            return False
        win32file.FindNextChangeNotification(self._handle)  # type: ignore[no-untyped-call]
        return True

    def close(self) -> None:
        win32file.FindCloseChangeNotification(self._handle)
