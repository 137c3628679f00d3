"""Modes that a file does not get as asked.

Some file systems, such as SMB shares, refuse a call although the file itself can be written. And a folder's
default ACL takes the place of the umask.
"""

import errno
import stat

_REFUSALS = frozenset(
    {errno.EPERM, errno.EACCES, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL}
)


def is_refusal(error: OSError) -> bool:
    """Unlike a fault of the disk or the server."""
    return error.errno in _REFUSALS


class unless_refused:
    """For setting a mode, a time or a group where the file is of use without it.

    A class, as it is entered for every file that arrives, and `contextmanager` costs more than the call.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, OSError) and is_refusal(error)


def mode_under_default_acl(mode: int, umask: int) -> int:
    """The mode with which to create a file, so that its folder's default ACL takes the place of `umask`.

    Those who may read get back the writing that `umask` took. Nobody gets reading, as a private file looks
    the same whether the umask or its maker chose that. A mode that `umask` does not explain is kept.
    """
    if mode & 0o066 != 0o066 & ~umask or not mode & stat.S_IWUSR:
        return mode
    return mode | (mode & 0o044) >> 1
