"""Showing how jobs are getting on: one live line on a terminal, and a few plain ones elsewhere."""

import re
from collections.abc import Callable

from ..._display.terminal import on_terminal, redraw, say
from ..._results import JobCounts

_BAR_WIDTH = 24
_PLAIN_STEPS = 4


def describe_counts(counts: JobCounts) -> str:
    return f"{counts.running} running, {counts.idle} idle" + (f", {counts.held} held" if counts.held else "")


class DelayNotes:
    """Says once, through `note`, each thing that keeps jobs from finishing."""

    def __init__(self, note: Callable[[str], object]) -> None:
        self._note = note
        self._said: set[str] = set()

    def show(self, counts: JobCounts) -> None:
        if reason := counts.idle_reason:
            if reason.startswith("it waits for"):  # Other jobs, one after another, or a file server.
                self.once(reason.partition(";")[0], f"Not started yet: {reason}")
            else:
                kind = re.sub(r"[0-9.]+ [KMG]iB", "", reason)  # A size that has changed is no news.
                self.once(kind, f"Waiting for a machine: {reason}")
        if counts.held and counts.held < counts.total:
            self.once("held", f"A job is held: {counts.held_reason}")
        if counts.stalled_reason:
            self.once("stalled", f"A job is stalled: {counts.stalled_reason}")

    def once(self, kind: str, note: str) -> None:
        if kind not in self._said:
            self._said.add(kind)
            self._note(note)


class ProgressLine:
    def __init__(self) -> None:
        self._is_live = on_terminal()
        self._step = -1
        self.notes = DelayNotes(self._note)

    def show(self, done: int, total: int, counts: JobCounts, unit: str = "") -> None:
        line = f"{done} of {total} {unit}done, {describe_counts(counts)}"
        if self._is_live:
            filled = _BAR_WIDTH * done // total
            redraw(f"[{'#' * filled:-<{_BAR_WIDTH}}] {line}")
        elif (
            (done or counts.running) and done < total and (step := _PLAIN_STEPS * done // total) > self._step
        ):
            self._step = step
            say(line)

    def clear(self) -> None:
        if self._is_live:
            redraw("")

    def _note(self, note: str) -> None:
        self.clear()
        say(note)
