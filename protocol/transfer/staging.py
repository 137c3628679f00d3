"""Outputs land in two steps, so that a crash or a stale attempt never leaves half a result.

Each is first written into a folder named for the attempt, inside the folder where it belongs and so on the
same file system. Once the schedd has committed the completion, they are renamed into place. The staging
folders follow from the job's ad alone, so any later shadow can finish or undo the work.
"""

import contextlib
import errno
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import Protocol

from ...classad import ClassAd
from ...classad.endings import RERUN_OF, RERUN_SINCE, first_job
from ...config.paths import HERE, why_unfit_here
from ...config.transfer_names import matches
from ..formats.file_notes import MOST_RETURNED, FileNotes, RenamedFile, returned_files
from ..host import create_folder, hand_down_like, is_link, move_onto, plain_path, remove_tree
from .earlier_errors import EARLIER_ERROR, kept_name
from .job_files import STDERR, STDOUT, JobFiles
from .name_collisions import NameCollisions
from .names import Names, UnfitName
from .returned_files import ReturnedFiles, Writer, shares_folder
from .sending import USUAL_UMASK, leads_to_another_server, real_path

STAGING_PREFIX = ".pycondor-"
_UNWANTED = STAGING_PREFIX + "unwanted-"  # Bound for the null device.
# Holds outputs whose target is an existing folder: a file goes into it, and a folder merges with it.
_JOINING = STAGING_PREFIX + "joining"
_NUMBER_AT_END = re.compile(r"\.[0-9]+$")  # From `unused_name`.
RENAMING_REMEDY = "It needs another name, from the job or from transfer_output_remaps"


class SyncMany(Protocol):
    def __call__(self, *paths: str) -> None: ...


@dataclass
class _Moves:
    destinations: list[str] = field(default_factory=list)
    emptied: list[str] = field(default_factory=list)  # Each before its parent.
    errors: list[OSError] = field(default_factory=list)


class Staging:
    """One attempt's outputs on their way home. The order is `place` for each, `make_durable`, `publish`."""

    def __init__(
        self, sync: SyncMany, attempt: str, job: ClassAd, returned: ReturnedFiles | None = None
    ) -> None:
        """`returned` is the record of the job's cluster, if that has other jobs."""
        self.files = files = JobFiles.of(job)
        self._sync = sync
        self._name = STAGING_PREFIX + attempt
        # The places that no output may take: the event log's, and those of another job's streams.
        self._reserved = list(map(files.at_home, files.shared_streams))
        if isinstance(log := job.get("UserLog"), str) and log:
            self._reserved.append(log)
        self._folders: dict[str, None] = {}
        self._places: dict[str, str] = {}
        self._finals: dict[str, str] = {}  # Where each output goes, unless that is the null device.
        self._joined_modes: dict[str, int] = {}  # By staged folder. See `mode_of_joined`.
        self._matched: list[str] = []  # The parts of the folder that was last matched.
        self._real_iwd = ""
        self._possible: dict[str, str] = {}  # See `_possible_folders`.
        self._real_paths: dict[str, str] = {}
        self._resolved: dict[tuple[str, str], str] = {}
        self._moves = _Moves()
        self._names = Names(RENAMING_REMEDY)
        self._job = job
        proc = first_job(job).proc if RERUN_OF in job else job.get("ProcId")
        writer = Writer(proc if type(proc) is int else 0, attempt)
        self._collisions = NameCollisions(
            writer, returned, self._may_be_a_siblings if RERUN_SINCE in job else None
        )
        self.returned: list[str] = []  # Where its files have gone, if other jobs' may be beside them.
        self._streams: dict[str, str] = {}  # The staged standard output and error, by their places.
        self._staged_paths: set[str] = set()
        self._is_prepared = self._were_names_changed = False
        declared = {name: path for path, name in files.output_names.items()}
        self._takes_any_name = files.outputs is None or "" in declared
        # Where the user has said that a name goes. Only these paths may lead through links.
        tops = (name.partition("/")[0] for name in declared if name)
        self._targets = {top: top for top in tops}
        self._targets |= {name.rstrip("/"): target for name, target in files.remaps.items()}
        self._own_names: dict[str, str] = {}  # Of outputs that are sent under another.
        for name, path in declared.items():
            if name != files.listed_name(path):
                self._targets[name] = self._own_names[name] = files.listed_name(path)
            if name and (target := files.remap_of(path)):
                self._targets[name] = target
        for name, stream in ((STDOUT, files.stdout), (STDERR, files.stderr)):
            if stream.is_transferred:
                self._targets[name] = stream.path

    @property
    def has_begun(self) -> bool:
        return bool(self._folders)

    @property
    def umask(self) -> int:
        """The umask that the outputs' modes reflect."""
        return USUAL_UMASK if self.files.umask is None else self.files.umask

    def mode_of_joined(self, folder: str) -> int:
        """The mode of the existing folder that will get a staged folder's contents. 0 if there is none."""
        return self._joined_modes.get(folder, 0)

    def home_paths(self) -> list[str]:
        """The paths that any of its methods may look at, besides those named like an output in the Iwd."""
        return [self.files.iwd, *map(self.files.at_home, self._targets.values()), *self._reserved]

    def place(self, parts: list[str]) -> str:
        """Gives the staged path for a received name, and makes its staging folder. Raises OSError."""
        length = next((n for n in range(len(parts), 1, -1) if self._target_of("/".join(parts[:n]))), 1)
        output = "/".join(parts[:length])
        self._names.check(parts[length:])
        if output not in self._places:
            self._places[output] = self._place_output(output)
        if len(parts) > length and parts[:-1] != self._matched and output in self._finals:
            self._match_folders(self._places[output], self._finals[output], parts[length:-1])
            self._matched = parts[:-1]
        return self._names.claim(os.path.join(self._places[output], *parts[length:]), "/".join(parts))

    def prepare(self) -> None:
        """Once all has arrived, keeps apart the job's own files that have one name. Blocks."""
        self._is_prepared = True
        reserved = list(map(self._real_path, self._reserved))
        self._were_names_changed = self._collisions.separate_own_files(self, self._streams, reserved)

    def make_durable(self, paths: list[str], sync: SyncMany | None = None) -> None:
        """Syncs the staged `paths` and their folders, after which the outcome may be committed. Blocks."""
        if not self._is_prepared:
            self.prepare()
        if self._were_names_changed:
            paths = [staged for staged, _ in self.staged()]
        folders = map(os.path.dirname, (*paths, *self._folders))
        (sync or self._sync)(*dict.fromkeys((*paths, *folders, *self._collisions.to_sync)))
        self._collisions.note_synced()

    def take_notes(self) -> FileNotes | None:
        """Gives the files that have been given another name since this was last asked."""
        renamed, self._collisions.renamed = self._collisions.renamed, {}
        if not renamed:
            return None
        return FileNotes(renamed=[RenamedFile(*map(self._from_iwd, pair)) for pair in renamed.items()])

    def publish(self) -> None:
        """Renames the staged outputs into place, and syncs that. Blocks, and may be repeated.

        What cannot be moved stays staged, and the first error is raised.
        """
        self.move()
        self.settle(self._sync)

    def move(self) -> None:
        """Does the renames, which are the first half of `publish`."""
        self._moves = _Moves()
        if not self.has_begun:
            self._collisions.recall()
        for folder, parent in self._existing_folders():
            self._move_contents(folder, parent)

    def settle(self, sync: SyncMany) -> None:
        """Syncs the renames, which is the second half of `publish`.

        The staging folders go last, as they tell a successor what it has yet to sync.
        """
        sync(*dict.fromkeys((*self._moves.destinations, *self._collisions.to_sync)))
        for folder in self._moves.emptied:
            os.rmdir(folder)
        if self._moves.errors:
            raise self._moves.errors[0]

    def staged(self) -> Iterator[tuple[str, str]]:
        """Yields each staged file and folder, after its parent, and where it would go. Blocks."""
        pending = self._existing_folders()
        while pending:
            source, destination = pending.pop()
            with os.scandir(source) as entries:
                found = sorted([(entry.name, entry.path, entry.is_dir()) for entry in entries])
            for name, staged, is_folder in found:
                final = os.path.join(destination, name)
                if is_folder and _JOINING in (name, os.path.basename(source)):
                    pending.append((staged, destination))
                elif not name.startswith(_UNWANTED):
                    yield staged, final
                    if is_folder and os.path.isdir(staged):  # Unless the caller has moved it.
                        pending.append((staged, final))

    def discard(self) -> None:
        """Deletes all that is staged. Blocks."""
        for folder in self._possible_folders():
            with contextlib.suppress(OSError):
                if os.path.lexists(folder):
                    remove_tree(folder)
        self._folders.clear()

    def _match_folders(self, staged: str, final: str, below: list[str]) -> None:
        """Has what arrives in a staged folder get the group and ACL of the folder that it is bound for."""
        for name in ("", *below):
            if name:
                staged, final = os.path.join(staged, name), os.path.join(final, name)
            if staged not in self._joined_modes:
                self._joined_modes[staged] = 0
                if not leads_to_another_server(final, staged) and _is_folder(final):
                    with contextlib.suppress(FileNotFoundError):
                        self._joined_modes[staged] = os.stat(final).st_mode
                        hand_down_like(staged, final)
            if not self._joined_modes[staged]:
                return

    def _target_of(self, output: str) -> str | None:
        """Gives where the user has said that an output goes, if anywhere."""
        if output in self._targets:
            return self._targets[output]
        if self.files.stderr.path and (earlier := EARLIER_ERROR.fullmatch(output)):
            return kept_name(self.files.stderr.path, self._job, earlier[1])
        patterns = (each for each in self.files.output_patterns if self._fits(each, output))
        return next(filter(None, map(self.files.remap_of, patterns)), None)

    def _fits(self, pattern: str, output: str) -> bool:
        names = {output, _NUMBER_AT_END.sub("", output)}
        return any(matches(self.files.listed_name(pattern), name) for name in names)

    def _is_expected(self, name: str) -> bool:
        """Whether the job may bring this name into its initialdir."""
        if os.path.normcase(name).startswith(STAGING_PREFIX):
            return False
        if self._takes_any_name:
            return True
        tops = (self.files.listed_name(each).partition("/")[0] for each in self.files.output_patterns)
        return any(self._fits(top, name) for top in tops)

    def _last_name(self, output: str) -> str:
        return self._own_names.get(output, output).rpartition("/")[2]

    def _from_iwd(self, path: str) -> str:
        return plain_path(path.removeprefix(os.path.join(self._iwd, "")))

    def _place_output(self, output: str) -> str:
        """Works out where an output belongs, and gives its staged path. Raises OSError to refuse it."""
        name = self._last_name(output)
        target = self._target_of(output)
        if target and HERE.is_null(target):
            return self._unwanted()
        if target and (cause := why_unfit_here(target)):
            raise UnfitName(cause, RENAMING_REMEDY)
        if not target or _names_a_folder(target):
            self._names.check([name])
        if target:
            final = self._resolve(target, name)
        elif self._is_expected(name):
            final = os.path.join(self._iwd, name)
        else:
            raise OSError(errno.EPERM, "it is not one of the job's outputs")
        if os.path.normcase(final) == os.devnull:
            return self._unwanted()
        self._finals[output] = final
        # A later shadow could not work out where to look for what a wildcard has matched.
        is_match_in_folder = target and output not in self._targets and _names_a_folder(target)
        exists = os.access(final, os.F_OK)
        if exists and target and os.path.isdir(final) and not is_match_in_folder:
            if output in (STDOUT, STDERR):
                raise OSError(errno.EISDIR, f"{plain_path(final)} is a folder")
            self._names.check([name])
            # Not beside it: it may be a mount point, or in a folder that the user cannot write.
            joining = self._in_staging(final, _JOINING)
            os.makedirs(joining, exist_ok=True)
            return self._unused(os.path.join(joining, name), final)
        if exists and not (os.path.isfile(final) or os.path.isdir(final)):
            raise OSError(errno.EINVAL, f"{plain_path(final)} is neither a file nor a folder")
        parent, last_name = os.path.split(final)
        staged = self._unused(self._in_staging(parent, last_name), parent)
        if output in (STDOUT, STDERR):
            self._streams.setdefault(final, staged)
        return staged

    def _unused(self, staged: str, destination: str) -> str:
        """`staged`, or if another output has that, a path that is bound for the same place."""
        if staged in self._staged_paths:
            apart = os.path.join(
                self._in_staging(destination, _JOINING), f"{STAGING_PREFIX}{len(self._places)}"
            )
            os.makedirs(apart)
            staged = os.path.join(apart, os.path.basename(staged))
        self._staged_paths.add(staged)
        return staged

    def _unwanted(self) -> str:
        """Gives a staged path for an output that is bound for the null device."""
        return self._in_staging(self._iwd, f"{_UNWANTED}{len(self._places)}")

    @property
    def _iwd(self) -> str:
        # No cached_property: on Python 3.11 all objects share its lock, which a dead file server would hold.
        self._real_iwd = self._real_iwd or real_path(self.files.iwd)
        return self._real_iwd

    def _real_path(self, path: str) -> str:
        if path not in self._real_paths:
            folder, _, name = path.rpartition(os.sep)
            # Most are in the Iwd, which is resolved already. Windows also mends a name's spelling.
            is_plain = folder == self.files.iwd and name not in ("", os.curdir, os.pardir) and not os.altsep
            is_plain = is_plain and not is_link(path)
            self._real_paths[path] = os.path.join(self._iwd, name) if is_plain else real_path(path)
        return self._real_paths[path]

    def _resolve(self, target: str, name: str) -> str:
        if (target, name) not in self._resolved:
            path = self._real_path(self.files.at_home(target))
            # `a = results/` puts a inside results.
            self._resolved[target, name] = os.path.join(path, name) if _names_a_folder(target) else path
        return self._resolved[target, name]

    def _in_staging(self, parent: str, name: str) -> str:
        """Gives the path for `name` in the staging folder inside `parent`, which it makes if need be."""
        folder = os.path.join(parent, self._name)
        if folder not in self._folders:
            try:
                create_folder(folder, 0o700)
            except FileExistsError:  # From a transfer that was cut short.
                remove_tree(folder)
                create_folder(folder, 0o700)
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror} ({plain_path(parent)})") from None
            self._folders[folder] = None
        return os.path.join(folder, name)

    def _possible_folders(self) -> dict[str, str]:
        """Gives every staging folder that the job's ad allows for, existing or not, with its parent."""
        if self._possible:
            return self._possible
        finals = [
            self._resolve(target, self._last_name(name))
            for name, target in self._targets.items()
            if not HERE.is_null(target) and not why_unfit_here(target)
        ]
        parents = {*finals, *map(os.path.dirname, finals), self._iwd}
        self._possible = {os.path.join(parent, self._name): parent for parent in sorted(parents)}
        return self._possible

    def _existing_folders(self) -> list[tuple[str, str]]:
        # Most do not exist, which `access` tells without the cost of an exception.
        possible = self._possible_folders().items()
        return [
            (each, parent) for each, parent in possible if os.access(each, os.F_OK) and os.path.isdir(each)
        ]

    def _move_contents(self, source: str, destination: str) -> None:
        is_joining = os.path.basename(source) == _JOINING
        errors = self._moves.errors
        earlier_errors = len(errors)
        for name in os.listdir(source):
            staged, final = os.path.join(source, name), os.path.join(destination, name)
            try:
                if name.startswith(_UNWANTED):
                    remove_tree(staged)
                elif (name == _JOINING or is_joining) and os.path.isdir(staged):
                    self._move_contents(staged, destination)
                else:
                    self._move(staged, final)
            except OSError as error:
                errors.append(
                    OSError(error.errno, error.strerror, plain_path(staged), None, plain_path(final))
                )
        self._moves.destinations.append(destination)
        if len(errors) == earlier_errors:
            self._moves.emptied.append(source)

    def _files_in(self, staged: str, place: str) -> list[str]:
        """Where a staged file, or the first files in a staged folder, will be, from the Iwd."""
        inside = (os.path.join(folder, name) for folder, _, names in os.walk(staged) for name in names)
        paths = islice(
            inside if os.path.isdir(staged) else [staged], max(0, MOST_RETURNED - len(self.returned))
        )
        return [self._from_iwd(place + path.removeprefix(staged)) for path in paths]

    def _may_be_a_siblings(self, place: str, status: os.stat_result) -> bool:
        """Whether a file may have come from another job of the cluster that this job is a rerun of."""
        if not isinstance(since := self._job.get(RERUN_SINCE), int) or status.st_mtime < since:
            return False
        streams = (each.path for each in (self.files.stdout, self.files.stderr) if each.path)
        own = (*streams, *returned_files(self._job))
        return all(place != self._real_path(self.files.at_home(path)) for path in own)

    def _move(self, staged: str, final: str) -> None:
        with self._collisions.lock(final):
            place = self._collisions.place_for(staged, final)
            if place is None:
                os.unlink(staged)
                return
            try:
                # A rename would replace an empty folder, and so lose its owner, group and ACL.
                if not (os.path.isdir(staged) and _is_folder(place)):
                    files = self._files_in(staged, place) if shares_folder(self._job) else []
                    move_onto(staged, place)
                    self.returned += files
                    return
            except OSError as error:
                if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                    raise
        self._move_contents(staged, place)  # Into a folder that is already there.


def _is_folder(path: str) -> bool:
    return not is_link(path) and os.path.isdir(path)


def _names_a_folder(target: str) -> bool:
    return HERE.with_slashes(target).endswith("/")
