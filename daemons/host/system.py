"""This system's way of doing each thing that the daemons need."""

import sys

if sys.platform == "win32":
    from .windows import advice, folders, process, restarting
    from .windows.world import WindowsWorld as HostWorld
else:
    from .linux import advice, folders, process, restarting
    from .linux.world import LinuxWorld as HostWorld

__all__ = ["HostWorld", "advice", "folders", "process", "restarting"]
