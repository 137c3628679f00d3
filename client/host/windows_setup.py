"""What a bundle's install.cmd and uninstall.cmd run, with the bundle's own Python.

It asks nothing, but for the token when `--join` has no value.
"""

import contextlib
import ctypes
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from ...config.errors import SourceError
from ...protocol.auth.join_token import read_join_token
from ...protocol.host import lock
from ...protocol.host.windows_service import installed_home
from .._display.terminal import say, say_on_stderr
from .._errors import PoolError
from ..cli.args.flags import Flag, Options, Subcommand, UsageError
from ..cli.commands.service import SERVICE, service_options
from . import windows_listing, windows_service
from .bundles import Bundle, Installation, Installed, Release, read_bundle

_MODULE = "pycondor.client.host.windows_setup"
_LOG, _LOCK, _MOST_LOG_BYTES = "install.log", "install.lock", 2**20
_EXIT_TIMEOUT_S = 10.0
# Its last line is read whole, and `(goto)` then leaves the file, or cmd.exe would look for it again.
_UNINSTALLER = """@"{python}" -I -B -m {module} uninstall %*\r
@if errorlevel 1 exit /b 1\r
@if exist "%~dp0installed.json" exit /b 0\r
@cd /d "%SystemRoot%"\r
@(goto) 2>nul & rmdir /s /q "{folder}"\r
"""
_SERVICE_FLAGS = [flag for flag in SERVICE.flags if flag.name != "help"]


class _Setup:
    def __init__(self) -> None:
        programs = os.environ.get("PROGRAMW6432") or os.environ["PROGRAMFILES"]
        self._place = Installation(Path(programs, "pycondor"))
        self._is_logging = False

    def tell(self, line: str) -> None:
        """Nobody may be watching, so it is logged too."""
        say_on_stderr(line) if line.startswith("ERROR") else say(line)
        if self._is_logging:
            with contextlib.suppress(OSError), open(self._place.folder / _LOG, "a", encoding="utf-8") as log:
                log.write(f"{time.strftime('%Y-%m-%d %H:%M:%S')} {line}\n")

    def install(self, options: Options) -> int:
        service_options(options)
        if "no-service" in options and (stray := [each for each in _SERVICE_FLAGS if each.name in options]):
            raise UsageError(f"-{stray[0].name} is for the service. Leave it out, or leave out -no-service.")
        windows_service.check_elevation()
        bundle = read_bundle(Path(sys.prefix).parent)
        with self._alone():
            try:
                self._install(bundle, options)
            finally:
                self._place.prune(
                    [*windows_service.running_programs().values(), windows_service.interpreter()]
                )
        return 0

    def uninstall(self, options: Options) -> int:
        windows_service.check_elevation()
        folder = self._place.folder
        if not folder.exists():
            self.tell("pycondor is not installed.")
            return 0
        with self._alone():
            if self._has_the_service():
                for line in windows_service.remove():
                    self.tell(line)
            self._check_unused()
            windows_listing.withdraw(self._place.commands)
            (folder / "installed.json").unlink(missing_ok=True)
        self._is_logging = False
        if not Path(sys.prefix).is_relative_to(folder):  # Or the script that started this one does it.
            shutil.rmtree(folder)
        self.tell(f"pycondor is uninstalled from {folder}.")
        return 0

    def _install(self, bundle: Bundle, options: Options) -> None:
        place, release, current = self._place, bundle.release, self._place.current()
        if current and release.is_older_than(current.release) and "force" not in options:
            raise PoolError(
                f"this bundle, {release.name}, is older than the installed {current.release.name}. "
                "To go back to it, add --force."
            )
        if "no-service" in options and self._has_the_service():
            raise UsageError("this PC has the service, which would be left behind. Leave out -no-service.")
        if place.add(bundle):
            self.tell(f"Copied pycondor {release.name} to {place.folder}.")
        elif "force" in options and (damaged := place.damaged_files(bundle)):
            place.mend(bundle, damaged)
            self.tell(f"Replaced {len(damaged)} damaged or missing file(s), such as {damaged[0]}.")
        words = [] if "no-service" in options else self._settle_service(release, current, options)
        place.make_current(Installed(release, words))
        script = _UNINSTALLER.format(python=place.python(release), module=_MODULE, folder=place.folder)
        place.put(uninstaller := place.folder / "uninstall.cmd", script.encode("oem"))
        windows_listing.announce(release.version, place.commands, uninstaller)
        if "no-fast-startup" in options:
            windows_service.turn_off_fast_startup()
        self.tell(f"pycondor {release.name} is installed.")

    def _settle_service(self, release: Release, current: Installed | None, options: Options) -> list[str]:
        """Gives its options. The same command at every boot must neither evict jobs nor join again."""
        words = [
            word
            for flag in _SERVICE_FLAGS
            for values in options.uses.get(flag.name, ())
            for word in (f"--{flag.name}", *values)
            if flag.name != "join"
        ]
        earlier, token = current.service_words if current else [], options.value("join")
        words = words if words or token is not None else earlier
        joins = token is not None and ("force" in options or not windows_service.has_joined())
        if joins or words != earlier or not self._has_the_service():
            text = read_join_token(token).text() if joins and token is not None else ""
            joining = ["--join"] if text else []
            self._run(release, "pycondor.client", "service", "install", *words, *joining, stdin=text)
        else:
            self._run(release, _MODULE, "take-over", *["--now"] * ("now" in options))
        return words

    def take_over(self, options: Options) -> int:
        for line in windows_service.take_over(evicts="now" in options):
            self.tell(line)
        return 0

    def _run(self, release: Release, module: str, *words: str, stdin: str = "") -> None:
        """With the Python that has been installed, which the service is then tied to."""
        result = subprocess.run(
            [self._place.python(release), "-I", "-X", "utf8", "-m", module, *words],
            input=stdin,
            capture_output=True,
            encoding="utf-8",
            errors="replace",
            check=False,
        )
        for line in result.stdout.splitlines():
            self.tell(line)
        if result.returncode:
            cause = result.stderr.strip().removeprefix("ERROR: ")
            raise PoolError(cause or f"the installed Python ended with status {result.returncode}.")

    def _has_the_service(self) -> bool:
        """And not one that was installed with another Python."""
        return bool(installed_home()) and windows_service.interpreter().is_relative_to(self._place.folder)

    def _check_unused(self) -> None:
        deadline = time.monotonic() + _EXIT_TIMEOUT_S
        while users := [
            pid
            for pid, path in windows_service.running_programs().items()
            if path.is_relative_to(self._place.folder)
        ]:
            if time.monotonic() > deadline:
                raise PoolError(
                    f"programs from {self._place.folder} are running (pid {', '.join(map(str, users))}), "
                    "so the files stay. End those, and uninstall again."
                )
            time.sleep(0.2)

    @contextlib.contextmanager
    def _alone(self) -> Iterator[None]:
        folder = self._place.folder
        if folder.exists() and any(folder.iterdir()) and not (folder / _LOCK).exists():
            raise PoolError(f"{folder} was not installed from a bundle. Move it away, and try again.")
        folder.mkdir(exist_ok=True)
        with open(folder / _LOCK, "ab") as file:
            try:
                lock(file.fileno())
            except BlockingIOError:
                raise PoolError("another bundle is being installed or removed. Wait for that.") from None
            with contextlib.suppress(OSError):
                if (folder / _LOG).stat().st_size > _MOST_LOG_BYTES:
                    os.replace(folder / _LOG, folder / f"{_LOG}.1")
            self._is_logging = True
            yield


def main(verb: str, *words: str) -> int:
    ctypes.windll.kernel32.SetErrorMode(0x8003)  # No dialog, here or in a child, even for a missing library.
    setup, now = _Setup(), Flag("now", "Upgrade at once, and evict running jobs.")
    flags = [
        *_SERVICE_FLAGS,
        Flag("no-service", "Only the commands, as for a laptop or a personal pool."),
        Flag("no-fast-startup", "Turn Fast Startup off, so that `Shut down` lets jobs save."),
        now,
        Flag("force", "Allow an older bundle, mend damaged files, and with --join join again."),
    ]
    command = {
        "install": Subcommand("install.cmd", setup.install, flags=flags),
        "uninstall": Subcommand("uninstall.cmd", setup.uninstall),
        "take-over": Subcommand("take-over", setup.take_over, flags=[now]),
    }[verb]
    try:
        options = command.parse(["-help" if word == "/?" else word for word in words])
        if "help" not in options:
            return command.run(options)
        for flag in command.flags:
            say(f"  --{flag.spelling:18}{flag.help}")
        return 0
    except (UsageError, PoolError, SourceError) as error:
        setup.tell(f"ERROR: {error}".replace(f"`pycondor {command.name}", f"`{command.name}"))
    except OSError as error:
        setup.tell(f"ERROR: {f'{error.filename}: ' if error.filename else ''}{error.strerror or error}.")
    return 1


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
