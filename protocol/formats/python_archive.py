"""An archive of Python packages. It is a zip file, and is named by its SHA-256.

    pycondor.json   the format's version
    site/           what goes on the import path
    scripts/        what goes on the PATH
    data/           what packages look for under sys.prefix

It holds no links, and the same files always give the same bytes.
"""

import errno
import hashlib
import json
import os
import shutil
import stat
import zipfile
import zlib
from collections.abc import Iterable
from typing import IO

from ...config.paths import HERE
from ..host import long_path

SITE, SCRIPTS, DATA = "site", "scripts", "data"
FILE_TIME_S = 1_000_000_000  # Of every unpacked file, so that the bytecode in an archive is up to date.
_FORMAT = 1
_HEADER = "pycondor.json"
_CHUNK_BYTES = 1024 * 1024
_LONGEST_HEADER = 4096


def digest_of(path: str) -> str:
    with open(path, "rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_archive(file: IO[bytes], entries: Iterable[tuple[str, str | bytes]]) -> None:
    """Each entry is a name, with a file's path or its contents. Raises OSError."""
    with zipfile.ZipFile(file, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        archive.writestr(_info(_HEADER, is_program=False), json.dumps({"format": _FORMAT}))
        for name, source in entries:
            is_script = name.startswith(f"{SCRIPTS}/")
            if isinstance(source, bytes):
                archive.writestr(_info(name, is_program=is_script), source)
                continue
            with open(long_path(source), "rb") as original:
                status = os.fstat(original.fileno())
                # Windows has no run bit, and packages keep their programs in files with no ending.
                has_no_ending = HERE.ignores_case and "." not in name.rpartition("/")[2]
                info = _info(name, is_program=is_script or has_no_ending or bool(status.st_mode & 0o100))
                info.file_size = status.st_size
                with archive.open(info, "w") as copy:
                    shutil.copyfileobj(original, copy, _CHUNK_BYTES)


def _info(name: str, *, is_program: bool) -> zipfile.ZipInfo:
    info = zipfile.ZipInfo(name)
    info.compress_type, info.create_system = zipfile.ZIP_DEFLATED, 3
    info.external_attr = (stat.S_IFREG | (0o555 if is_program else 0o444)) << 16
    setattr(info, "_compresslevel", 1)  # noqa: B010  It has a public name only from Python 3.13.
    return info


def unpack_archive(path: str, digest: str, folder: str, most_bytes: int) -> None:
    """Writes its files, read-only, into an empty folder. Raises OSError, also if the archive is unsound."""
    if digest_of(path) != digest:
        raise OSError(errno.EIO, "its archive is damaged. Submit the job again")
    try:
        # With an encoding, no codec has to be imported, which a starter cannot do this late.
        with zipfile.ZipFile(path, metadata_encoding="utf-8") as archive:
            with archive.open(_HEADER) as header:
                _check_format(json.loads(header.read(_LONGEST_HEADER)))
            entries = [each for each in archive.infolist() if each.filename != _HEADER]
            if sum(each.file_size for each in entries) > most_bytes:
                raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
            for entry in entries:
                _unpack_entry(archive, entry, long_path(folder))
    except (zipfile.BadZipFile, zlib.error, EOFError, KeyError, ValueError, RuntimeError) as error:
        raise OSError(errno.EINVAL, f"its archive cannot be read ({error})") from None


def _check_format(header: object) -> None:
    if not isinstance(header, dict) or header.get("format") != _FORMAT:
        raise OSError(errno.EINVAL, "its archive is from a later pycondor. Upgrade this machine")


def _unpack_entry(archive: zipfile.ZipFile, entry: zipfile.ZipInfo, folder: str) -> None:
    parts = entry.filename.split("/")
    if len(parts) < 2 or parts[0] not in (SITE, SCRIPTS, DATA) or {"", ".", ".."} & set(parts):
        raise ValueError(f"the name {entry.filename!r:.200} could leave its folder")
    for cause in filter(None, map(HERE.why_unfit, parts)):
        raise OSError(errno.EINVAL, f"it has a file named {entry.filename!r:.200}, and {cause}")
    path = os.path.join(folder, *parts)
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with archive.open(entry) as source, open(path, "xb") as copy:
        shutil.copyfileobj(source, copy, _CHUNK_BYTES)
    os.utime(path, (FILE_TIME_S, FILE_TIME_S))
    os.chmod(path, 0o555 if entry.external_attr >> 16 & 0o100 else 0o444)
