"""The Windows service, which `pycondor service install` registers. It keeps a master running."""

import argparse
import contextlib
import os
import sys
import threading
import time
import traceback
from functools import partial
from pathlib import Path
from typing import IO, Any

import servicemanager
import win32service

from ....config import Config, ConfigError, knobs, load_config
from ....protocol.host import make_private, open_promptly
from ....protocol.host.windows_service import LOG_FILE, NAME, TOKEN_FILE, guard_home, opened
from . import power
from .restarting import Relauncher

_ACCEPTED = win32service.SERVICE_ACCEPT_STOP | win32service.SERVICE_ACCEPT_PRESHUTDOWN
_ENDINGS = (win32service.SERVICE_CONTROL_STOP, win32service.SERVICE_CONTROL_PRESHUTDOWN)
_PROGRESS_GAP_S, _PROGRESS_HINT_MS = 2.0, 30_000
_OTHER_DAEMONS, _MARGIN_S = 4, 120
_MOST_LOG_BYTES = 2**20
_manager: Any = servicemanager


def stopping_time_s(config: Config) -> int:
    """The longest that a master takes: the startd stops, and then each of the others."""
    graceful_s = config[knobs.SHUTDOWN_GRACEFUL_TIMEOUT]
    return (
        max(graceful_s, config[knobs.SHUTDOWN_CHECKPOINT_TIMEOUT]) + _OTHER_DAEMONS * graceful_s + _MARGIN_S
    )


class Service:
    """The methods with capitals are pywin32's."""

    def __init__(self, arguments: list[str]) -> None:
        self._options, self._master_words = _parser().parse_known_args()
        self._relauncher = Relauncher()
        self._stopping = threading.Event()
        self._relauncher_gone = threading.Event()
        self._handle = _manager.RegisterServiceCtrlHandler(NAME, self._control, True)

    def SvcRun(self) -> None:
        self._report(win32service.SERVICE_RUNNING)
        reporter = threading.Thread(target=self._report_progress, daemon=True)
        reporter.start()
        try:
            status = self._run(Path(self._options.home))
        except Exception as error:  # There is nowhere else to say it.
            _manager.LogErrorMsg(str(error) if isinstance(error, OSError) else traceback.format_exc())
            status = 1
        if status and not self._stopping.is_set():
            os._exit(status)  # Windows restarts a service that ends without a word.
        self._stopping.set()
        self._relauncher_gone.set()
        reporter.join()

    def _run(self, home: Path) -> int:
        guard_home(home)
        os.environ["PYCONDOR_HOME"] = str(home)
        if self._options.keep_awake:
            os.environ[power.KEEP_AWAKE] = "1"
        words, token = ["--as-service", *self._master_words], home / TOKEN_FILE
        make_private(token)  # One that was put there by hand, for an image, may have brought its own list.
        with _open_log(home / LOG_FILE) as log:
            first_words = [*words, "--join", f"@{token}"] if token.exists() else words
            return self._relauncher.run(
                first_words, words, output=log, before_each=partial(_prepare_life, token)
            )

    def _control(self, control: int, event: int, data: object) -> None:
        if control in _ENDINGS:
            self._stopping.set()
            self._relauncher.stop()

    def _report_progress(self) -> None:
        self._stopping.wait()
        for step in range(1, sys.maxsize):
            self._report(win32service.SERVICE_STOP_PENDING, step)
            if self._relauncher_gone.wait(_PROGRESS_GAP_S):
                return

    def _report(self, state: int, step: int = 0) -> None:
        accepted, hint_ms = (0, _PROGRESS_HINT_MS) if step else (_ACCEPTED, 0)
        status: Any = (win32service.SERVICE_WIN32_OWN_PROCESS, state, accepted, 0, 0, step, hint_ms)
        win32service.SetServiceStatus(self._handle, status)


def _prepare_life(token: Path, has_joined: bool) -> None:
    if has_joined:
        token.unlink(missing_ok=True)
    with contextlib.suppress(ConfigError), opened() as service:  # The master reports that error.
        limit_ms = min(stopping_time_s(load_config("MASTER")) * 1000, 2**31 - 1)
        win32service.ChangeServiceConfig2(service, win32service.SERVICE_CONFIG_PRESHUTDOWN_INFO, limit_ms)


def _open_log(path: Path) -> IO[bytes]:
    with contextlib.suppress(OSError):
        if path.stat().st_size > _MOST_LOG_BYTES:
            os.replace(path, f"{path}.1")
    log = open(path, "ab", 0, opener=open_promptly)  # noqa: SIM115
    log.write(time.strftime("%Y-%m-%d %H:%M:%S The service is starting\n").encode())
    return log


def _parser() -> argparse.ArgumentParser:
    """Any other words are the master's."""
    parser = argparse.ArgumentParser(NAME, allow_abbrev=False)
    parser.add_argument("--home", required=True)
    parser.add_argument("--keep-awake", action="store_true")
    return parser


if __name__ == "__main__":
    _manager.Initialize(NAME, None)
    _manager.PrepareToHostSingle(Service)
    try:
        _manager.StartServiceCtrlDispatcher()
    except win32service.error:
        sys.exit("Windows starts this program. Run `pycondor service install`.")
