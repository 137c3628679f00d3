"""Reads a file or standard input, within limits, and turns bytes into lines of text."""

import os
import sys
from typing import IO

from ..classad import lazy_re
from .errors import SourceError, shown

MAX_BYTES = 256 << 20
MAX_LINES = 20_000_000

_CHUNK_BYTES = 1 << 20
_SAVE_AS_UTF8 = "Save the file as plain text in UTF-8."
# How `decode_text` keeps a byte that is not UTF-8.
_STRAY_BYTE = lazy_re.compile("[\udc80-\udcff]")


class TooLong(Exception):
    """A source has passed a limit. The text continues a sentence that starts with the source's name."""

    def __init__(self, limit: str) -> None:
        super().__init__(f"gives over {limit}, which is the limit. Check that it ends, or split it up.")


def read_to_end(stream: IO[bytes], max_lines: int = MAX_LINES) -> bytes:
    """Reads all of a buffered stream. Raises TooLong as soon as it passes a limit."""
    chunks: list[bytes] = []
    size = lines = 0
    while True:
        chunk = stream.read(_CHUNK_BYTES)
        chunks.append(chunk)
        size += len(chunk)
        lines += max(chunk.count(b"\n"), chunk.count(b"\r"))
        if size > MAX_BYTES:
            raise TooLong(f"{MAX_BYTES >> 20} MiB")
        if lines > max_lines:
            raise TooLong(f"{max_lines:,} lines")
        # To read again would have a terminal wait for a second Ctrl-D.
        if len(chunk) < _CHUNK_BYTES:
            return b"".join(chunks)


def read_file(path: str, what: str, place: str, max_lines: int = MAX_LINES) -> bytes:
    """Reads a whole file. `what` says which kind of file it is, and `place` where it was named."""
    try:
        with open(path, "rb") as file:
            return read_to_end(file, max_lines)
    except TooLong as error:
        problem = str(error)
    except FileNotFoundError:
        problem = "does not exist. Correct the name, or create the file."
    except (OSError, ValueError) as error:
        if os.path.isdir(path):
            problem = "is a folder. Name a file in it."
        else:
            problem = f"cannot be read ({getattr(error, 'strerror', error)}). Check its name and permissions."
    raise SourceError(place, f"{what} {shown(path, 300)} {problem}")


def read_standard_input(place: str, max_lines: int = MAX_LINES) -> bytes:
    if sys.stdin is None:
        raise SourceError(place, "standard input is closed. Name a file instead.")
    try:
        return read_to_end(sys.stdin.buffer, max_lines)
    except TooLong as error:
        raise SourceError(place, f"standard input {error}") from None


def decode_text(data: bytes, name: str) -> str:
    """Decodes as the byte order mark says, or else as UTF-8. Stray bytes are kept for `is_text` to find."""
    if data.isascii():  # Most files are, and are spared an import of 1 ms.
        return data.decode()
    import webencodings

    try:
        return webencodings.decode(data, "utf-8", "surrogateescape")[0]
    except UnicodeDecodeError as error:
        number = error.object[: error.start].decode(error.encoding, "replace").count("\n") + 1
        raise SourceError(f"{name}:{number}", f"this is not valid UTF-16. {_SAVE_AS_UTF8}") from None


def is_text(decoded: str) -> bool:
    """Whether all of something that `decode_text` gave was valid text."""
    return "\0" not in decoded and (decoded.isascii() or not _STRAY_BYTE.search(decoded))


def decode_lines(data: bytes | str, name: str, *, has_comments: bool = True) -> list[str]:
    """Splits text at any kind of line ending. Refuses a line that is not text, unless it is a comment."""
    text = data if isinstance(data, str) else decode_text(data, name)
    text = text.replace("\r\r\n", "\n").replace("\r\n", "\n").replace("\r", "\n")
    # Files that were joined together have a byte order mark where each began, and DOS ends one with Ctrl-Z.
    text = text.removeprefix("\ufeff").replace("\n\ufeff", "\n").rstrip("\x1a")
    if (position := text.find("\0")) >= 0:
        number = text.count("\n", 0, position) + 1
        raise SourceError(
            f"{name}:{number}",
            "this is binary data, UTF-32, or UTF-16 without a byte order mark. "
            f"Check the file's name. {_SAVE_AS_UTF8}",
        )
    if text.startswith("{\\rtf"):
        raise SourceError(f"{name}:1", f"this file is rich text (RTF). {_SAVE_AS_UTF8}")
    lines = text.split("\n")
    if is_text(text):
        return lines
    return [_valid_line(line, f"{name}:{number}", has_comments) for number, line in enumerate(lines, 1)]


def _valid_line(line: str, place: str, has_comments: bool) -> str:
    if is_text(line):
        return line
    if has_comments and line.lstrip().startswith("#"):
        return _STRAY_BYTE.sub("\ufffd", line)
    escaped = _STRAY_BYTE.sub(lambda stray: f"\\x{ord(stray[0]) & 0xFF:02x}", line.strip())
    raise SourceError(place, f"{shown(escaped)} is not UTF-8. {_SAVE_AS_UTF8}")
