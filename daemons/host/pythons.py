"""Finding this machine's Pythons, by looking at files alone."""

import contextlib
import glob
import os
import stat
import sys
from collections.abc import Iterator

from ..core.platform.pythons import programs_at, version_of

if sys.platform == "win32":
    import winreg

    def _usual_folders() -> Iterator[str]:
        """Those that installers have registered, which is where the `py` launcher looks."""
        for hive in (winreg.HKEY_LOCAL_MACHINE, winreg.HKEY_CURRENT_USER):
            with contextlib.suppress(OSError), winreg.OpenKey(hive, r"Software\Python\PythonCore") as key:
                for tag in (winreg.EnumKey(key, index) for index in range(winreg.QueryInfoKey(key)[0])):
                    if "-" not in tag:  # As in 3.12-32, which is for another processor.
                        with contextlib.suppress(OSError):
                            yield winreg.QueryValue(key, rf"{tag}\InstallPath")

    def _is_open_to_all(program: str) -> bool:
        profiles = os.path.dirname(os.environ.get("PUBLIC", r"C:\Users\Public"))
        return not os.path.normcase(program).startswith(os.path.normcase(profiles) + os.sep)

else:

    def _usual_folders() -> Iterator[str]:
        yield from ("/usr/local/bin", "/usr/bin", *sorted(glob.glob("/opt/*/bin")))

    def _is_open_to_all(program: str) -> bool:
        is_open = bool(os.stat(program).st_mode & stat.S_IXOTH)
        return is_open and (program == os.sep or _is_open_to_all(os.path.dirname(program)))


def find_pythons(chosen: list[str], *, is_shared: bool) -> dict[str, str]:
    """Gives each one's version by its real path, the preferred first. `chosen` are programs or folders."""
    own = getattr(sys, "_base_executable", sys.executable)
    places = dict.fromkeys([*chosen, own, *_usual_folders(), *os.get_exec_path()])
    found = {}
    for program in dict.fromkeys(each for place in places for each in programs_at(place)):
        with contextlib.suppress(OSError):
            if (version := version_of(program)) and (not is_shared or _is_open_to_all(program)):
                found[program] = version
    return found
