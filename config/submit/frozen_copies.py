"""`copy_to_spool`: a hidden copy of the executable, which the jobs run in its place.

It lies beside the original, so it is on the same shared disk, and a script still finds the files next to it.
Its name comes from its contents, so submitting the same program again adds nothing.
"""

import os
from contextlib import suppress

from ..errors import shown
from ..host import may_write

NAME_PATTERN = r"(?s)\..*\.frozen-[0-9a-f]{12}(\.[^.]*)?"
_SYSTEM_FOLDERS = (
    "/bin/",
    "/sbin/",
    "/usr/bin/",
    "/usr/sbin/",
    "/usr/local/bin/",
    "/usr/lib/",
    "/usr/libexec/",
)


def freeze(path: str, other_folder: str) -> str:
    """Gives the copy's path, in `other_folder` if the original's is no place for it. Raises ValueError."""
    import hashlib
    import shutil

    folder, name = os.path.split(path)
    is_the_systems = os.path.join(folder, "").startswith(_SYSTEM_FOLDERS)  # Root can write those.
    folder = folder if may_write(folder) and not is_the_systems else other_folder
    stem, ending = os.path.splitext(name)
    draft = os.path.join(folder, f".{stem}.frozen-{os.urandom(6).hex()}{ending}")
    try:
        with open(path, "rb") as original, open(draft, "xb+", opener=_private) as copy:
            shutil.copyfileobj(original, copy)
            copy.flush()
            os.fsync(copy.fileno())
            copy.seek(0)
            digest = hashlib.file_digest(copy, "sha256").hexdigest()
        with suppress(OSError):  # Some shares keep no modes.
            os.chmod(draft, os.stat(path).st_mode & 0o755 | 0o700)
        frozen = os.path.join(folder, f".{stem}.frozen-{digest[:12]}{ending}")
        try:
            os.replace(draft, frozen)  # This also renews its date, by which old copies are deleted.
        except PermissionError:  # A job on Windows is running that copy, or it is another user's.
            with open(frozen, "rb") as earlier:
                if hashlib.file_digest(earlier, "sha256").hexdigest() != digest:
                    raise
        return frozen
    except OSError as error:
        raise ValueError(
            f"the executable cannot be copied into {shown(folder, 300)} ({error.strerror}). "
            "Submit from a folder that you can write, or remove copy_to_spool."
        ) from None
    finally:
        with suppress(OSError):
            os.unlink(draft)


def _private(path: str, flags: int) -> int:
    return os.open(path, flags, 0o700)
