"""Outputs land in two steps, so that a crash or a stale attempt never leaves half a result.

Each is first written into a folder named for the attempt, inside the folder where it belongs and so on the
same file system. Once the schedd has committed the completion, they are renamed into place. The staging
folders follow from the job's ad alone, so any later shadow can finish or undo the work.
"""

import contextlib
import errno
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import Protocol

from ...classad import ClassAd
from ...config.paths import HERE, why_unfit_here
from ..host import is_link, move_onto, plain_path, remove_tree
from .job_files import STDERR, STDOUT, JobFiles
from .names import Names, UnfitName
from .sending import real_path

_PREFIX = ".pycondor-"
_UNWANTED = _PREFIX + "unwanted-"  # Bound for the null device, or for the place of the event log.
# Holds outputs whose target is an existing folder: a file goes into it, and a folder merges with it.
_JOINING = _PREFIX + "joining"
RENAMING_REMEDY = "It needs another name, from the job or from transfer_output_remaps"


class Sync(Protocol):
    def __call__(self, *paths: str) -> None: ...


@dataclass
class _Moves:
    destinations: list[str] = field(default_factory=list)
    emptied: list[str] = field(default_factory=list)  # Each before its parent.
    errors: list[OSError] = field(default_factory=list)


class Staging:
    def __init__(self, sync: Sync, attempt: str, job: ClassAd) -> None:
        self.files = files = JobFiles.of(job)
        self._sync, self._name = sync, _PREFIX + attempt
        self._event_log = log if isinstance(log := job.get("UserLog"), str) else ""
        self._folders: dict[str, None] = {}
        self._places: dict[str, str] = {}
        self._real_paths: dict[str, str] = {}
        self._moves = _Moves()
        self._names = Names(RENAMING_REMEDY)
        declared = {files.listed_name(path): path for path in files.outputs or ()}
        self._takes_any_name = files.outputs is None or "" in declared
        # Where the user has said that a name goes. Only these paths may lead through links.
        tops = (name.partition("/")[0] for name in declared if name)
        self._targets = {top: top for top in tops}
        self._targets |= {
            name: files.remaps[path] for name, path in declared.items() if name and path in files.remaps
        }
        self._targets |= {name.rstrip("/"): target for name, target in files.remaps.items()}
        for name, stream in ((STDOUT, files.stdout), (STDERR, files.stderr)):
            if stream.is_transferred:
                self._targets[name] = stream.path

    @property
    def has_begun(self) -> bool:
        return bool(self._folders)

    def home_paths(self) -> list[str]:
        """The paths that any of its methods may look at, besides those named like an output in the Iwd."""
        return [self.files.iwd, *map(self.files.at_home, self._targets.values()), self._event_log]

    def place(self, parts: list[str]) -> str:
        length = next((n for n in range(len(parts), 1, -1) if "/".join(parts[:n]) in self._targets), 1)
        output = "/".join(parts[:length])
        self._names.check(parts[length:])
        if output not in self._places:
            self._places[output] = self._place_output(output)
        return self._names.claim(os.path.join(self._places[output], *parts[length:]), "/".join(parts))

    def make_durable(self, paths: list[str], sync: Sync | None = None) -> None:
        """Blocks."""
        (sync or self._sync)(*dict.fromkeys((*paths, *map(os.path.dirname, (*paths, *self._folders)))))

    def publish(self) -> None:
        """Blocks, and may be repeated. What cannot be moved stays staged, and the first error is raised."""
        self.move()
        self.settle(self._sync)

    def move(self) -> None:
        """The first half of `publish`."""
        self._moves = _Moves()
        for folder in self._possible_folders():
            if os.path.isdir(folder):
                self._move_contents(folder, os.path.dirname(folder))

    def settle(self, sync: Sync) -> None:
        """The second half. The staging folders go last, as they tell a successor what it has yet to sync."""
        sync(*dict.fromkeys(self._moves.destinations))
        for folder in self._moves.emptied:
            os.rmdir(folder)
        if self._moves.errors:
            raise self._moves.errors[0]

    def staged(self) -> Iterator[tuple[str, str]]:
        """Each staged file and folder, after its parent, and where it would go. Blocks."""
        pending = [(each, os.path.dirname(each)) for each in self._possible_folders() if os.path.isdir(each)]
        while pending:
            source, destination = pending.pop()
            for name in sorted(os.listdir(source)):
                staged, final = os.path.join(source, name), os.path.join(destination, name)
                is_folder = os.path.isdir(staged)
                if is_folder and _JOINING in (name, os.path.basename(source)):
                    pending.append((staged, destination))
                elif not name.startswith(_UNWANTED):
                    yield staged, final
                    pending += [(staged, final)] * os.path.isdir(staged)  # Unless the caller has moved it.

    def discard(self) -> None:
        """Blocks."""
        for folder in self._possible_folders():
            with contextlib.suppress(OSError):
                if os.path.lexists(folder):
                    remove_tree(folder)
        self._folders.clear()

    def _place_output(self, output: str) -> str:
        name, target = output.rpartition("/")[2], self._targets.get(output)
        if target and HERE.is_null(target):
            return self._unwanted()
        if target and (cause := why_unfit_here(target)):
            raise UnfitName(cause, RENAMING_REMEDY)
        if not target or _names_a_folder(target):
            self._names.check([name])
        if target:
            final = self._resolve(target, name)
        elif self._takes_any_name and not os.path.normcase(name).startswith(_PREFIX):
            final = os.path.join(self._iwd, name)
        else:
            raise OSError(errno.EPERM, "it is not one of the job's outputs")
        if os.path.normcase(final) == os.devnull or self._is_event_log(final):
            return self._unwanted()
        if target and os.path.isdir(final):
            if output in (STDOUT, STDERR):
                raise OSError(errno.EISDIR, f"{plain_path(final)} is a folder")
            self._names.check([name])
            # Not beside it: it may be a mount point, or in a folder that the user cannot write.
            joining = self._staged(final, _JOINING)
            os.makedirs(joining, exist_ok=True)
            return os.path.join(joining, name)
        if os.access(final, os.F_OK) and not (os.path.isfile(final) or os.path.isdir(final)):
            raise OSError(errno.EINVAL, f"{plain_path(final)} is neither a file nor a folder")
        return self._staged(*os.path.split(final))

    def _unwanted(self) -> str:
        return self._staged(self._iwd, f"{_UNWANTED}{len(self._places)}")

    @cached_property
    def _iwd(self) -> str:
        return real_path(self.files.iwd)

    def _is_event_log(self, path: str) -> bool:
        return bool(self._event_log) and os.path.normcase(path) == os.path.normcase(
            self._real_path(self._event_log)
        )

    def _real_path(self, path: str) -> str:
        if path not in self._real_paths:
            folder, _, name = path.rpartition(os.sep)
            # Most are in the Iwd, which is resolved already. Windows also mends a name's spelling.
            is_plain = folder == self.files.iwd and name not in ("", os.curdir, os.pardir) and not os.altsep
            is_plain = is_plain and not is_link(path)
            self._real_paths[path] = os.path.join(self._iwd, name) if is_plain else real_path(path)
        return self._real_paths[path]

    def _resolve(self, target: str, name: str) -> str:
        path = self._real_path(self.files.at_home(target))
        # `a = results/` puts a inside results.
        return os.path.join(path, name) if _names_a_folder(target) else path

    def _staged(self, parent: str, name: str) -> str:
        folder = os.path.join(parent, self._name)
        if folder not in self._folders:
            try:
                os.mkdir(folder, 0o700)
            except FileExistsError:  # From a transfer that was cut short.
                remove_tree(folder)
                os.mkdir(folder, 0o700)
            except OSError as error:
                raise OSError(error.errno, f"{error.strerror} ({plain_path(parent)})") from None
            self._folders[folder] = None
        return os.path.join(folder, name)

    def _possible_folders(self) -> list[str]:
        finals = [
            self._resolve(target, name.rpartition("/")[2])
            for name, target in self._targets.items()
            if not HERE.is_null(target) and not why_unfit_here(target)
        ]
        parents = {*finals, *map(os.path.dirname, finals), self._iwd}
        return [os.path.join(parent, self._name) for parent in sorted(parents)]

    def _move_contents(self, source: str, destination: str) -> None:
        is_joining, errors = os.path.basename(source) == _JOINING, self._moves.errors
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

    def _move(self, staged: str, final: str) -> None:
        try:
            move_onto(staged, final)
        except OSError as error:
            if error.errno not in (errno.ENOTEMPTY, errno.EEXIST):
                raise
            self._move_contents(staged, final)  # Into a folder that is already there.


def _names_a_folder(target: str) -> bool:
    return HERE.with_slashes(target).endswith("/")
