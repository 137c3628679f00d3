"""Adding to the timeline and saving it, which is all that the server does while nobody looks."""

import threading
import time
from pathlib import Path

from ...config import ConfigError
from .._display.terminal import say_on_stderr
from . import timeline_file
from .machines import Census
from .sharing import Shared
from .timeline import SAMPLE_GAP_S, Timeline

_SAVE_GAP_S = 120.0


class Sampler:
    def __init__(self, path: Path) -> None:
        self._path, self._may_save, self._has_warned = path, True, False
        self._stopping, self._saving = threading.Event(), threading.Lock()
        try:
            self.timeline = Timeline(timeline_file.load(path))
        except ConfigError as error:
            self.timeline, self._may_save = Timeline(), False
            say_on_stderr(f"WARNING: the charts start afresh, and are not saved. {error}")

    def start(self, census: Shared[Census]) -> None:
        threading.Thread(target=self._run, args=(census,), daemon=True).start()

    def stop(self) -> None:
        self._stopping.set()
        self._save()
        self._may_save = False  # The process must not end in the middle of another save.

    def _run(self, census: Shared[Census]) -> None:
        save_at = time.monotonic() + _SAVE_GAP_S
        while not self._stopping.is_set():
            found = census.get(SAMPLE_GAP_S).value
            self.timeline.record(time.time(), found)
            if time.monotonic() >= save_at:
                self._save()
                save_at = time.monotonic() + _SAVE_GAP_S
            self._stopping.wait(SAMPLE_GAP_S)

    def _save(self) -> None:
        with self._saving:
            try:
                if self._may_save:
                    timeline_file.save(self._path, self.timeline.copy())
                self._has_warned = False
            except OSError as error:
                if not self._has_warned:
                    say_on_stderr(f"WARNING: the charts cannot be saved in {self._path}: {error.strerror}.")
                self._has_warned = True
