"""Hiding other accounts' processes, and a token in their command lines, from all that this process starts."""

import contextlib
import os

from . import kernel

_NOSUID_NODEV_NOEXEC = 0xE


def hide_other_accounts() -> bool:
    """Gives whether it could, which takes root and Linux 5.8. Call it before any thread starts.

    The machine's own /proc stays as it is, and its later mounts, such as users' homes, still arrive here.
    """
    if os.geteuid() != 0:
        return False
    try:
        kernel.call("unshare", kernel.CLONE_NEWNS)
        kernel.mount("", "/", kernel.MS_REC | kernel.MS_SLAVE)
        # By name: older kernels, where the option would change every /proc, know it only by number.
        kernel.mount("proc", "/proc", _NOSUID_NODEV_NOEXEC, "proc", "hidepid=invisible")
    except OSError:
        return False
    return True


def token_warnings(text: str) -> list[str]:
    """The master starts itself again without the token, but it cannot do that for sudo or a shell."""
    import psutil

    with contextlib.suppress(psutil.Error):
        for parent in psutil.Process().parents():
            if text and any(text in word for word in parent.cmdline()):
                readers = (
                    "this machine's users, though not to jobs" if hide_other_accounts() else "users and jobs"
                )
                return [
                    f"The command line of {parent.name()} (pid {parent.pid}) shows the join token to "
                    f"{readers}. Once the node has joined, start it again without the token."
                ]
    return []
