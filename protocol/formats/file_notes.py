"""What a run has to say about its files: those that did not come home, and those that got another name.

The notes travel with the run's outcome, are kept in the job's ad, and are shown by the log and by `run`.
"""

from ...classad import ClassAd, lazy_re
from ...config.errors import shown
from ..wire.lazy_dataclass import dataclass, field

FILES_LEFT, FILES_RENAMED, NUM_FILES_RENAMED = "FilesLeft", "FilesRenamed", "NumFilesRenamed"
# True if the job's last run ended without its standard output and error coming home.
STREAMS_LEFT = "StreamsLeft"
ATTRIBUTES = (FILES_LEFT, FILES_RENAMED, NUM_FILES_RENAMED, STREAMS_LEFT)
# Set at submit: which of Out and Err were given a suffix, as an earlier job of the cluster has the name.
RENAMED_STREAMS = "RenamedStreams"
# Set at submit, if several jobs of the cluster list one output.
SHARES_OUTPUTS = "JobsShareOutputs"
# Where a job with siblings has put files, from its initialdir, if it failed or found a name taken.
# A rerun may replace those, but none that a sibling may have returned.
FILES_RETURNED = "FilesReturned"

MOST_NOTES, MOST_RETURNED = 20, 200
WHOLE_SANDBOX = "./"
_OF_A_STREAM = "a standard stream, "
_SUFFIX = lazy_re.compile(r"\.proc[0-9]+$")
_LONGEST_TEXT = 1000
_UNITS = (("GiB", 2**30), ("MiB", 2**20), ("KiB", 2**10))


@dataclass
class LeftFile:
    name: str  # Its path in the sandbox. One that ends in a slash stands for files in that folder.
    reason: str
    file_count: int = 1
    byte_count: int = 0

    def __post_init__(self) -> None:
        self.name, self.reason = _printable(self.name), _printable(self.reason)

    @property
    def is_stream(self) -> bool:
        """Whether it is the standard output or error, rather than a file in the sandbox of the same name."""
        return self.reason.startswith(_OF_A_STREAM)


@dataclass
class RenamedFile:
    name: str
    saved_as: str  # From the job's initialdir.

    def __post_init__(self) -> None:
        self.name, self.saved_as = _printable(self.name), _printable(self.saved_as)


@dataclass
class FileNotes:
    left: list[LeftFile] = field(default_factory=list)
    renamed: list[RenamedFile] = field(default_factory=list)
    renamed_count: int = 0  # Only the first few are listed.

    def __post_init__(self) -> None:
        self.renamed_count = max(self.renamed_count, len(self.renamed))
        self.renamed = self.renamed[:MOST_NOTES]
        if len(self.left) > MOST_NOTES:
            largest_first = sorted(self.left, key=lambda each: -each.byte_count)
            rest = summed(WHOLE_SANDBOX, largest_first[MOST_NOTES - 1 :])
            self.left = [*largest_first[: MOST_NOTES - 1], rest]


def suffix_for(proc: int) -> str:
    """What is added to the name of a job's file when another file has that name."""
    return f".proc{proc}"


def left_stream(path: str, reason: str, byte_count: int = 0) -> LeftFile:
    return LeftFile(path, _OF_A_STREAM + reason, 1, byte_count)


def summed(name: str, files: list[LeftFile]) -> LeftFile:
    """One entry that stands for all of `files`."""
    reasons = dict.fromkeys(reason for each in files for reason in each.reason.split("; "))
    file_count = sum(each.file_count for each in files)
    byte_count = sum(each.byte_count for each in files)
    return LeftFile(name, "; ".join(reasons), file_count, byte_count)


def joined(*parts: FileNotes | None) -> FileNotes | None:
    """All of the notes in one, or None if they say nothing."""
    present = [notes for notes in parts if notes and (notes.left or notes.renamed_count)]
    if not present:
        return None
    return FileNotes(
        [each for notes in present for each in notes.left],
        [each for notes in present for each in notes.renamed],
        sum(notes.renamed_count for notes in present),
    )


def to_attributes(notes: FileNotes) -> dict[str, object]:
    attributes: dict[str, object] = {}
    if notes.left:
        attributes[FILES_LEFT] = [
            ClassAd(
                {
                    "Name": each.name,
                    "Reason": each.reason,
                    "Files": _bounded(each.file_count),
                    "Bytes": _bounded(each.byte_count),
                }
            )
            for each in notes.left
        ]
    if notes.renamed_count:
        renamed = [ClassAd({"Name": each.name, "SavedAs": each.saved_as}) for each in notes.renamed]
        attributes[FILES_RENAMED] = renamed
        attributes[NUM_FILES_RENAMED] = _bounded(notes.renamed_count)
    return attributes


def returned_files(job: ClassAd) -> list[str]:
    value = job.get(FILES_RETURNED)
    return [each for each in value if isinstance(each, str)] if isinstance(value, list) else []


def with_returned(job: ClassAd, paths: list[str]) -> dict[str, object]:
    """The attribute that adds these to what the job's earlier runs have returned."""
    return {FILES_RETURNED: list(dict.fromkeys([*paths, *returned_files(job)]))[:MOST_RETURNED]}


def left_files(job: ClassAd) -> list[LeftFile]:
    return [
        LeftFile(str(each.get("Name")), str(each.get("Reason")), _count(each, "Files"), _count(each, "Bytes"))
        for each in _listed(job, FILES_LEFT)
    ]


def renamed_streams(job: ClassAd) -> dict[str, str]:
    """The job's own names for its output and error, by the names that an earlier job of the cluster has."""
    if not isinstance(streams := job.get(RENAMED_STREAMS), str):
        return {}
    paths = (str(job.get(name)) for name in streams.split(",") if name in ("Out", "Err"))
    return {_SUFFIX.sub("", path): path for path in paths if _SUFFIX.search(path)}


def renamed_files(job: ClassAd) -> list[RenamedFile]:
    """Those that were renamed at submit, and then those that were renamed as they came home."""
    renamed = [RenamedFile(*pair) for pair in renamed_streams(job).items()]
    for each in _listed(job, FILES_RENAMED):
        renamed.append(RenamedFile(str(each.get("Name")), str(each.get("SavedAs"))))
    return renamed


def unlisted_renames(job: ClassAd) -> int:
    return max(0, _count(job, NUM_FILES_RENAMED) - MOST_NOTES)


def describe_left(left: LeftFile) -> str:
    facts = []
    if left.name.endswith("/") and left.file_count:
        facts.append(f"{left.file_count} file(s)")
    if left.byte_count:
        facts.append(_size(left.byte_count))
    return f"{left.name} ({', '.join([*facts, left.reason])})"


def describe_renamed(job: ClassAd) -> list[str]:
    lines = [f"Saved {each.name} as {each.saved_as}" for each in renamed_files(job)]
    if unlisted := unlisted_renames(job):
        lines.append(f"Saved another {unlisted} file(s) with such endings")
    return [f"{line}, as the name was taken." for line in lines]


def event_lines(job: ClassAd) -> list[str]:
    if FILES_LEFT not in job and FILES_RENAMED not in job and NUM_FILES_RENAMED not in job:
        return []
    lines = [f"Left behind {describe_left(each)}." for each in left_files(job)]
    return lines + describe_renamed(job)


def _listed(job: ClassAd, name: str) -> list[ClassAd]:
    value = job.get(name)
    return [each for each in value if isinstance(each, ClassAd)] if isinstance(value, list) else []


def _count(ad: ClassAd, name: str) -> int:
    value = ad.get(name)
    return value if type(value) is int else 0


def _bounded(count: int) -> int:
    """A machine's figure, within what an ad can hold."""
    return max(0, min(count, 2**62))


def _size(byte_count: int) -> str:
    for unit, size in _UNITS:
        if byte_count >= size:
            return f"{byte_count / size:.1f} {unit}"
    return f"{byte_count} B"


def _printable(text: str) -> str:
    """A job chooses its files' names, and they go into logs and onto terminals."""
    return shown(text, _LONGEST_TEXT)[1:-1]
