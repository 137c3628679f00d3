"""Outputs that have one name: two of a job's own, those of a cluster's jobs, or those of a job's nodes.

The first keeps the name. Another gets a suffix, unless it is empty or a copy of the first, and is dropped.
"""

import contextlib
import filecmp
import os
import stat
from collections.abc import Callable, Iterable, Mapping
from typing import Protocol

from ..formats.file_notes import suffix_for
from ..host import is_link
from .returned_files import SEVERAL_JOBS, Fingerprint, ReturnedFiles, Writer


class Staged(Protocol):
    def staged(self) -> Iterable[tuple[str, str]]:
        """Each staged file and folder, after its parent, and where it would go."""


class NameCollisions:
    """Finds the places for one attempt's outputs. Its methods block, and may raise OSError.

    `returned` is its cluster's record, if it has siblings. For a rerun, `is_anothers` says whether a file
    that is not in that record must be kept too.
    """

    def __init__(
        self,
        writer: Writer,
        returned: ReturnedFiles | None,
        is_anothers: Callable[[str, os.stat_result], bool] | None = None,
    ) -> None:
        self._is_anothers = is_anothers
        self.renamed: dict[str, str] = {}  # Where each file went whose place was taken.
        self.to_sync: tuple[str, ...] = ()  # For what it has entered in the record.
        self._writer, self._returned = writer, returned
        self._suffix = suffix_for(writer.proc)

    def separate_own_files(self, staging: Staged, streams: dict[str, str], reserved: list[str]) -> bool:
        """Makes sure that no two staged files are bound for one place, and none for a `reserved` one.

        `streams` has the staged standard output and error by their places, which they have first claim to.
        Gives whether anything has been renamed or dropped.
        """
        taken = {os.path.normcase(final): staged for final, staged in streams.items()}
        taken |= dict.fromkeys(map(os.path.normcase, reserved), "")
        places = {}
        has_changed = False
        for staged, final in staging.staged():
            other = taken.setdefault(os.path.normcase(final), staged)
            if other == staged or (os.path.isdir(staged) and os.path.isdir(other)):
                places[staged] = final
                continue
            has_changed = True
            if _is_empty(staged) or _is_copy(staged, other):
                os.unlink(staged)
            elif _is_empty(other):
                os.replace(staged, other)
            else:
                extra = self._suffix
                while os.path.lexists(staged + extra) or os.path.normcase(final + extra) in taken:
                    extra += self._suffix
                os.rename(staged, staged + extra)
                taken[os.path.normcase(final + extra)] = staged + extra
                places[staged + extra] = final + extra
                self.renamed[final] = final + extra
        self._record_staged(places)
        return has_changed

    def lock(self, final: str) -> contextlib.AbstractContextManager[object]:
        """Gives the lock to hold from `place_for` until the file is there."""
        return self._returned.lock(final) if self._returned else contextlib.nullcontext()

    def place_for(self, staged: str, final: str) -> str | None:
        """Gives where a staged file or folder that belongs at `final` is to go, or None to drop it."""
        if not self._is_taken(final, staged):
            return final
        place = final + self._suffix
        # An earlier run's file there must be replaced, or it would pass for this one's.
        if not os.path.lexists(place):
            if _is_empty(staged) and os.path.isfile(final):
                return None
            if _is_copy(staged, final):
                self._add(Writer(SEVERAL_JOBS, ""), [Fingerprint.of(final, os.lstat(final))])
                return None
        while self._is_taken(place, staged) or os.path.lexists(staged + place.removeprefix(final)):
            place += self._suffix
        self._add(self._writer, [Fingerprint.of(place, os.lstat(staged))], {final: place})
        self.renamed[final] = place
        return place

    def note_synced(self) -> None:
        if self._returned:
            self._returned.note_synced(self.to_sync)
        self.to_sync = ()

    def recall(self) -> None:
        """Takes up what an earlier process has renamed, which was stopped before it could say so."""
        if self._returned:
            self.renamed = self._returned.renamed_for(self._writer.attempt)

    def _is_taken(self, place: str, staged: str) -> bool:
        """Whether a staged file or folder must keep away from `place`.

        A folder merges with a folder, and a file replaces a file that is not the cluster's own.
        """
        try:
            status = os.lstat(place)
        except OSError:  # If it is more than absent, the rename says so.
            return False
        is_folder = stat.S_ISDIR(status.st_mode) and not is_link(place)
        if os.path.isdir(staged):
            return not is_folder
        if is_folder:
            return True
        writer = self._returned.writer_of(Fingerprint.of(place, status)) if self._returned else None
        if not status.st_size:
            return False
        if not writer:
            return bool(self._is_anothers and self._is_anothers(place, status))
        is_of_an_earlier_run = writer.proc == self._writer.proc and writer.attempt != self._writer.attempt
        return not is_of_an_earlier_run

    def _record_staged(self, places: dict[str, str]) -> None:
        if not self._returned:
            return
        statuses = ((final, os.lstat(staged)) for staged, final in places.items())
        files = [
            Fingerprint.of(final, status)
            for final, status in statuses
            if stat.S_ISREG(status.st_mode) and status.st_size  # An empty one has nothing to lose.
        ]
        if files:
            self._add(self._writer, files)

    def _add(self, writer: Writer, files: list[Fingerprint], renamed: dict[str, str] | None = None) -> None:
        if self._returned:
            self._returned.add(writer, files, renamed)
            self.to_sync = self._returned.paths


def keep_apart(
    stagings: Mapping[int, Staged], sync: Callable[[str], None], since: float | None = None
) -> int:
    """Adds `.nodeN` to the name of a node's file if an earlier node's file has that name.

    Files that were written in place `since` that time come before any node's.

    All of this is durable before anything is published, so both steps may be repeated. Gives how many
    have such a name. Blocks.
    """
    taken: dict[str, str] = {}
    renamed = 0

    def holder_of(final: str) -> str | None:
        return taken.get(os.path.normcase(final)) or (final if _is_fresh(final, since) else None)

    for node, staging in sorted(stagings.items()):
        for staged, final in staging.staged():
            if holder_of(final) and _is_empty(staged):
                os.unlink(staged)
                sync(os.path.dirname(staged))
                continue
            while (other := holder_of(final)) and not _can_share(other, staged):
                extra = f".node{node}"
                while os.path.lexists(staged + extra):
                    extra += "_"
                os.rename(staged, staged + extra)
                sync(os.path.dirname(staged))
                staged, final = staged + extra, final + extra
            taken.setdefault(os.path.normcase(final), staged)
            renamed += final.rstrip("_").endswith(f".node{node}")
    return renamed


def _is_fresh(path: str, since: float | None) -> bool:
    if since is None or not os.path.isfile(path):
        return False
    return os.path.getsize(path) > 0 and os.path.getmtime(path) >= since


def _can_share(one: str, other: str) -> bool:
    if os.path.isdir(one) or os.path.isdir(other):
        return os.path.isdir(one) and os.path.isdir(other)
    return _is_copy(one, other)


def _is_empty(path: str) -> bool:
    return os.path.isfile(path) and not os.path.getsize(path)


def _is_copy(one: str, other: str) -> bool:
    return os.path.isfile(one) and os.path.isfile(other) and filecmp.cmp(one, other, shallow=False)
