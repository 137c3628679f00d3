"""Writing to stdout and stderr, whether they are terminals, files, or pipes that have been closed."""

import errno
import os
import sys
from enum import Enum
from typing import TextIO

# Users' text reaches other users' screens, where an escape sequence could hide or forge what is shown.
_CONTROLS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160)) if chr(code) not in "\n\t"}
_CONTROLS |= {code: f"\\x{code - 0xDC00:02x}" for code in range(0xDC80, 0xDD00)}


class Style(Enum):
    BOLD = 1
    DIM = 2
    RED = 31
    GREEN = 32
    YELLOW = 33
    CYAN = 36


def on_terminal() -> bool:
    return sys.stdout is not None and sys.stdout.isatty()


def takes_escapes() -> bool:
    if not on_terminal() or os.environ.get("TERM") == "dumb":
        return False
    from ...protocol.host import enable_escapes

    return enable_escapes()


def in_colour() -> bool:
    return takes_escapes() and not os.environ.get("NO_COLOR")


def paint(text: str, style: Style | None) -> str:
    """For `write_styled`. Plain, unless colour is wanted."""
    return f"\x1b[{style.value}m{text}\x1b[0m" if style and text.strip() and in_colour() else text


def columns() -> int:
    return _size().columns or 80


def rows() -> int:
    return _size().lines or 24


def _size() -> os.terminal_size:
    try:
        return os.get_terminal_size(sys.stdout.fileno())
    except OSError:
        return os.terminal_size((0, 0))


def is_piped_shim() -> bool:
    """Some callers of the shims take any word on standard error for a fault. Shims start Python with -P."""
    return sys.orig_argv[1:2] == ["-P"] and not on_terminal()


def one_line(text: str) -> str:
    """With escapes for whatever is not printable."""
    return text if text.isprintable() else "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def write(text: str) -> bool:
    """Returns False if the reader has just gone. That is no error, and later output is dropped."""
    return _emit(sys.stdout, text.translate(_CONTROLS) if on_terminal() else text)


def write_styled(text: str) -> bool:
    """Lets escape sequences through, so whatever users wrote must have passed through `one_line`."""
    return _emit(sys.stdout, text)


def write_bytes(data: bytes, *, is_error: bool = False) -> bool:
    stream = sys.stderr if is_error else sys.stdout
    return stream is not None and _emit_bytes(stream, data)


def say(line: str) -> None:
    write(one_line(line) + "\n")


def say_on_stderr(text: str) -> None:
    _emit(sys.stderr, text.translate(_CONTROLS) + "\n")


def redraw(line: str) -> None:
    """Replaces the terminal's current line."""
    _emit(sys.stdout, f"\r{one_line(line)[: columns() - 1]}\x1b[K")


def _emit(stream: TextIO | None, text: str) -> bool:
    if stream is None:
        return False
    try:
        data = text.encode(stream.encoding, "surrogateescape")
    except UnicodeEncodeError:
        data = text.encode(stream.encoding, "backslashreplace")
    return _emit_bytes(stream, data)


def _emit_bytes(stream: TextIO, data: bytes) -> bool:
    try:
        stream.buffer.write(data)
        stream.buffer.flush()
    except OSError as error:
        # Otherwise Python flushes again as it exits, and reports the failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        is_windows_pipe = sys.platform == "win32" and error.errno == errno.EINVAL
        if not isinstance(error, BrokenPipeError) and not is_windows_pipe:
            raise OSError(error.errno, error.strerror, "the output could not be written") from None
        return False
    return True
