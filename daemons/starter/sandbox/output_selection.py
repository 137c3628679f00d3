"""Which of the files that a job has written go home, and which are left, with the reason for each."""

import os
import posixpath
import stat
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property

from ....config.transfer_names import is_pattern, matches
from ....protocol.formats.file_notes import MOST_NOTES, FileNotes, LeftFile, RenamedFile, summed
from ....protocol.host import mode_to_send
from ....protocol.transfer import Source
from ....protocol.transfer.job_files import unused_name
from ....protocol.transfer.staging import STAGING_PREFIX
from ...core.jobs.job_files import JobFiles
from .folder import OURS, TEMPORARY_FOLDERS, Sandbox, stream_names
from .listing import Entry
from .software_folders import ENVIRONMENT, installed_at_the_top, is_archive, kind_of_software

TEMPORARY = "temporary"
_UNPACKED = "unpacked, and older than the job"
_NOT_LISTED = "not in transfer_output_files"
_NO_FILE = "a link or a special file"
_DEEPEST_NAME = 8  # In folders. What is further down is named by the folder above it.
_LONGEST_NAME = 300


@dataclass
class Selection:
    sources: list[Source] = field(default_factory=list)
    notes: FileNotes = field(default_factory=FileNotes)


@dataclass
class _Sorted:
    """What becomes of one file or folder."""

    home: list[Entry] = field(default_factory=list)  # A folder among them goes with all that is in it.
    left: list[LeftFile] = field(default_factory=list)
    has_inputs: bool = False  # Untouched ones, which neither go nor count as left.


class OutputSelector:
    """Looks at a sandbox once, when it is made. All of it blocks."""

    def __init__(self, sandbox: Sandbox, files: JobFiles) -> None:
        """Raises OSError if the sandbox cannot be listed."""
        self._sandbox, self._files, self._inputs = sandbox, files, sandbox.inputs
        self._top = sandbox.listing()
        self._temporary = sandbox.temporary_listings()
        program = files.executable
        self._executable = files.arrival_name(program.path) if program.is_transferred else None
        self._installed = installed_at_the_top(self._top, sandbox.real_path)

    @cached_property
    def _has_archive(self) -> bool:
        return any(map(is_archive, self._inputs))

    @cached_property
    def _input_versions(self) -> set[tuple[int, int]]:
        return {(size, mtime_ns) for _, size, mtime_ns in self._inputs.values()}

    @cached_property
    def _input_times(self) -> set[int]:
        return {each[2] for path, each in self._inputs.items() if not is_archive(path)}

    def outputs(self) -> Selection:
        """Selects the outputs of a job that has exited."""
        return self._found_outputs() if self._files.outputs is None else self._listed_outputs()

    def nothing(self, reason: str) -> Selection:
        """Selects no file, and notes each as left for that reason."""
        return Selection(notes=self._notes(self._sort_top(lambda entry: reason).left))

    def checkpoint(self) -> list[Source]:
        """Selects what would go home now, and what was unpacked beside it: half a folder could mislead."""
        sources: list[Source] = []
        for top in self._top.children.values():
            if entries := self._sort(top, self._why_left).home:
                if entries != [top]:
                    entries = self._sort(top, self._why_not_saved).home
                sources += map(self._source, entries)
        return sources

    def matches_so_far(self) -> list[str]:
        """The paths of what the job has written that its wildcards stand for."""
        return [
            entry.path
            for pattern in self._files.output_patterns
            for entry in _matching(self._top, pattern)
            if entry.is_folder or (self._is_file(entry) and not self._is_untouched(entry))
        ]

    def _found_outputs(self) -> Selection:
        found = self._sort_top(self._why_left)
        # Of two that are bound for one place the first gets it, which should be the one remapped there.
        entries = sorted(found.home, key=lambda entry: entry.path not in self._files.remaps)
        return Selection(list(map(self._source, entries)), self._notes(found.left))

    def _listed_outputs(self) -> Selection:
        outputs = _ListedOutputs(self._sandbox, self._top)
        files, streams = self._files, stream_names(self._files)
        # Those with a name of their own come first, so that they keep it.
        for path in sorted(files.output_names, key=lambda path: not self._is_plain(path)):
            if self._is_plain(path):
                # A stream has another name here, but a user who lists it means the same file.
                if path not in streams or self._sandbox.holds(path):
                    outputs.add(path, files.output_names[path])
            elif is_pattern(path) and not self._sandbox.holds(path):
                self._add_matches(outputs, path)
            else:
                outputs.add_contents(path, files.output_names[path])
        left = self._sort_top(outputs.why_left).left
        return Selection(outputs.sources, self._notes(left, outputs.renamed))

    def _is_plain(self, path: str) -> bool:
        """Whether a listed output stands for one file or folder, which keeps its name."""
        return bool(self._files.output_names[path]) and (not is_pattern(path) or self._sandbox.holds(path))

    def _add_matches(self, outputs: "_ListedOutputs", pattern: str) -> None:
        means_contents = pattern.endswith("/")
        found = [each for each in _matching(self._top, pattern) if each.is_folder or not means_contents]
        if not found:
            outputs.add(pattern, self._files.output_names[pattern])  # The transfer reports it as missing.
        for entry in found:
            if outputs.covers(entry.path) or self._is_untouched(entry):
                continue
            if means_contents:
                outputs.add_contents(entry.path, self._files.listed_name(f"{entry.path}/"))
            elif entry.is_folder or self._is_file(entry):
                outputs.add(entry.path, self._files.listed_name(entry.path))

    def _sort_top(self, why_left: Callable[[Entry], str]) -> _Sorted:
        return _combined(self._sort(entry, why_left) for entry in self._top.children.values())

    def _sort(self, entry: Entry, why_left: Callable[[Entry], str]) -> _Sorted:
        """Decides what of an entry goes home. `why_left` gives why a file or a whole folder stays."""
        if not entry.is_folder:
            if self._is_untouched(entry):
                return _Sorted(has_inputs=True)
            if reason := why_left(entry):
                size = entry.status.st_size if stat.S_ISREG(entry.status.st_mode) else 0
                return _Sorted(left=[LeftFile(entry.path, reason, 1, size)])
            return _Sorted(home=[entry])
        reason = why_left(entry)
        if entry.fault:
            return _Sorted(left=[LeftFile(f"{entry.path}/", reason or entry.fault, 0)])
        for_children = (lambda _: reason) if reason else why_left
        inside = _combined([self._sort(child, for_children) for child in entry.children.values()])
        inside.has_inputs |= entry.path in self._inputs
        if not entry.children and (reason or self._is_unpacked(entry)):
            inside.has_inputs = True  # It holds nothing that could be named.
        if not inside.left and not inside.has_inputs:
            return _Sorted(home=[entry])
        if inside.left and not inside.home and entry.path not in self._inputs:
            inside.left = [summed(f"{entry.path}/", inside.left)]
        return inside

    def _why_left(self, entry: Entry) -> str:
        if reason := self._why_not_saved(entry):
            return reason
        return _UNPACKED if not entry.is_folder and self._is_unpacked(entry) else ""

    def _why_not_saved(self, entry: Entry) -> str:
        is_new_at_the_top = "/" not in entry.path and entry.path not in self._inputs
        if entry.name.startswith(STAGING_PREFIX):
            return "its name is kept for pycondor's own use"
        if self._sandbox.hides_new_dot_files and is_new_at_the_top and entry.path.startswith("."):
            return "hidden, in an interactive job"
        if entry.is_folder:
            return kind_of_software(entry)
        if entry.path in self._installed:
            return ENVIRONMENT
        if entry.path == self._executable:
            return "the job's executable"
        if not self._is_file(entry):
            return _NO_FILE
        if "/" in entry.path and not os.access(self._sandbox.real_path(entry.path), os.R_OK):
            return "it cannot be read"  # At the top that holds the job, as it may well be the result.
        return ""

    def _is_file(self, entry: Entry) -> bool:
        """A link to one of the sandbox's own files counts, and goes home as a copy."""
        return stat.S_ISREG(entry.status.st_mode) or self._sandbox.links_to_own_file(entry.path)

    def _is_untouched(self, entry: Entry) -> bool:
        if entry.path == self._executable and entry.path not in self._inputs:
            return True  # The copy that a job in place is run from, if its program lacks the run bit.
        return not entry.is_folder and self._inputs.get(entry.path) == entry.signature

    def _is_unpacked(self, entry: Entry) -> bool:
        status = entry.status
        if stat.S_ISLNK(status.st_mode):
            status = os.stat(self._sandbox.real_path(entry.path))
        # If the clock has been set back, the time of the last change to its inode is early too.
        if not status.st_mtime_ns < self._sandbox.began_ns <= status.st_ctime_ns:
            return False
        # An input that has been moved, copied or compressed may have kept its time.
        if (
            status.st_mtime_ns in self._input_times
            or (status.st_size, status.st_mtime_ns) in self._input_versions
        ):
            return False
        # So may a download, and the top is where results usually are.
        return "/" in entry.path or self._has_archive

    def _source(self, entry: Entry) -> Source:
        folder, modes = self._top, []
        for name in entry.path.split("/")[:-1]:
            folder = folder.children[name]
            modes.append(mode_to_send(folder.status))
        return Source(self._sandbox.real_path(entry.path), entry.path, entry.path, tuple(modes))

    def _notes(self, left: list[LeftFile], renamed: Iterable[RenamedFile] = ()) -> FileNotes:
        if self._files.modules:  # Their bytecode would be named after every run.
            left = [each for each in left if "__pycache__" not in each.name.split("/")]
        temporary = [
            each for listing in self._temporary for each in self._sort(listing, lambda entry: TEMPORARY).left
        ]
        if temporary:
            left = [*left, summed(f"{TEMPORARY_FOLDERS[0]}/", temporary)]
        return FileNotes(_by_folders(left) if left else [], list(renamed))


class _ListedOutputs:
    """The sources for a list of outputs, no two of which arrive under one name."""

    def __init__(self, sandbox: Sandbox, top: Entry) -> None:
        self.sources: list[Source] = []
        self.renamed: list[RenamedFile] = []
        self._sandbox, self._top = sandbox, top
        self._paths_by_name = dict[str, str]()
        self._covered: set[str] = set()

    def add(self, path: str, name: str) -> None:
        normal = self._sandbox.name_of(path)
        self._covered.add(normal)
        rival = self._paths_by_name.get(name)
        if rival == normal:
            return
        if rival or (name in OURS and name != normal):
            ours, theirs = self._top.find(normal), self._top.find(rival or "")
            if ours and theirs and ours.is_folder and theirs.is_folder:
                self._merge(ours, theirs, name)
                return
            name = unused_name(name, self._paths_by_name)
            self.renamed.append(RenamedFile(normal, name))
        self._paths_by_name[name] = normal
        self.sources.append(Source(self._sandbox.inside(path), name, path))

    def add_contents(self, path: str, name: str) -> None:
        """Adds what is in `folder/`. `name` is empty unless preserve_relative_paths keeps the folder."""
        folder = self._top.find(self._sandbox.name_of(path))
        if name:
            self.add(path, name)
        elif not folder or not folder.is_folder or folder.fault:  # The transfer follows it, or says why not.
            self.sources.append(Source(self._sandbox.inside(path), "", path))
            self._covered.add(self._sandbox.name_of(path))
        else:
            for child in folder.children.values():
                self._add_child(child, child.name)

    def covers(self, path: str) -> bool:
        while path and path not in self._covered:
            path = posixpath.dirname(path)
        return bool(path)

    def why_left(self, entry: Entry) -> str:
        mode = entry.status.st_mode
        if stat.S_ISDIR(mode):
            return ""
        if not self.covers(entry.path):
            return _NOT_LISTED
        return "" if stat.S_ISREG(mode) or stat.S_ISLNK(mode) else _NO_FILE

    def _merge(self, ours: Entry, theirs: Entry, name: str) -> None:
        for child in theirs.children.values():
            self._paths_by_name.setdefault(f"{name}/{child.name}", child.path)
        for child in ours.children.values():
            self._add_child(child, f"{name}/{child.name}")

    def _add_child(self, child: Entry, name: str) -> None:
        """Adds an entry of a listed folder, unless it is a socket or a pipe."""
        self._covered.add(child.path)
        if not self.why_left(child):
            self.add(child.path, name)


def _matching(top: Entry, pattern: str) -> list[Entry]:
    def is_searched(folder: Entry) -> bool:
        """`**/*.png` does not mean the icons in an environment, but `env/**/*.png` does."""
        return not kind_of_software(folder) or folder.name in pattern.split("/")

    found = (entry for entry in top.descendants(is_searched) if matches(pattern, entry.path))
    return sorted(found, key=lambda entry: entry.path)


def _combined(parts: Iterable[_Sorted]) -> _Sorted:
    whole = _Sorted()
    for part in parts:
        whole.home += part.home
        whole.left += part.left
        whole.has_inputs |= part.has_inputs
    return whole


def _by_folders(left: list[LeftFile]) -> list[LeftFile]:
    """Names ever higher folders in place of what is in them, until the entries are few."""
    for depth in range(_DEEPEST_NAME, 0, -1):
        groups: dict[str, list[LeftFile]] = {}
        for each in left:
            groups.setdefault(_shortened(each.name, depth), []).append(each)
        left = [summed(name, files) for name, files in groups.items()]
        if len(left) <= MOST_NOTES:
            break
    return left


def _shortened(name: str, depth: int) -> str:
    """The name, or that of the folder above it at that depth, or higher still if that is long."""
    parts = name.removesuffix("/").split("/")
    kept = parts[:depth]
    while len(kept) > 1 and len("/".join(kept)) > _LONGEST_NAME:
        kept.pop()
    return name if kept == parts else "/".join(kept) + "/"
