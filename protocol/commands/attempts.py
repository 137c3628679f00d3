"""The commands of an attempt, which is one run of one job.

In the usual order:

    startd -> starter   AddAttempts      Be ready for this attempt's shadow.
    schedd -> shadow    RunAttempt       Run it; the reply is its Outcome.
    shadow -> starter   Attach           Inputs go out; Progress and outputs come back.
    schedd -> shadow    PublishOutputs   The outcome is committed, so rename the outputs into place.
    startd -> starter   RemoveAttempt    Delete its sandbox. A later AddAttempts can do this too.

For jobs of the local and scheduler universes, the schedd takes the startd's part.
"""

import json
import re
from enum import StrEnum

from ...classad import ClassAd
from ..errors import MAX_REASON_CHARACTERS
from ..formats.file_notes import FileNotes
from ..identity import Access
from ..wire.codec import Sibling
from ..wire.command import Command, Done, command
from ..wire.lazy_dataclass import dataclass, field
from .queue import Excerpt, Visit, VisitEnded

_LONGEST_ERROR_LINE = 300
_ATTEMPT = re.compile(r"[0-9a-z.-]{1,100}")


@dataclass
class Post:
    """Where one of a parallel job's nodes runs. The schedd tells each node of all the others."""

    slot: str
    ip: str  # Its machine's own.
    cpus: int


def roster_of(posts: list[Post]) -> str:
    """Gives the text of `Assignment.roster`."""
    return json.dumps([(post.slot, post.ip, post.cpus) for post in posts])


def posts_in(roster: str) -> list[Post]:
    """Reads an `Assignment.roster`."""
    return [Post(*fields) for fields in json.loads(roster)]


@dataclass
class Assignment:
    """An attempt as the schedd describes it: to the shadow, and through the startd to the starter.

    Only those know its key, with which the shadow proves itself to the starter.
    """

    omits_defaults = True

    attempt: str
    key: bytes = field(repr=False)
    job: Sibling
    in_place: bool  # The job runs in its Iwd, and no file is transferred.
    machine_ahead_s: float = 0.0  # How far the machine's clock is ahead of the submit node's.
    node: int | None = None  # Its number in a parallel job, which starts only on a cue.
    roster: str = ""  # The posts of all that job's nodes. As text, it is cheap to send to each of a thousand.

    def __post_init__(self) -> None:
        if not _ATTEMPT.fullmatch(self.attempt):  # It becomes part of folders' names.
            raise ValueError("an attempt's id holds only digits, small letters, dots and hyphens")


@dataclass
class SandboxActivity:
    """What a starter sees of a running job's files, so that the owner can tell whether it is stuck."""

    files: int  # With folders.
    stdout_silent_s: float | None = None  # None if it is not written in the sandbox.
    stderr_silent_s: float | None = None


@dataclass
class Usage:
    """What an attempt has used so far. A starter measures it, for the startd's policy and the job's ad."""

    omits_defaults = True

    wall_s: float = 0.0
    user_cpu_s: float = 0.0
    system_cpu_s: float = 0.0
    peak_memory_kib: int = 0
    disk_kib: int = 0
    processes: int = 0  # At present.
    read_blocks: int = 0  # Of 512 bytes, by the processes that have ended.
    written_blocks: int = 0
    sandbox: SandboxActivity | None = None  # While the job runs.


@dataclass
class Exit:
    """How a process ended: with a code, or by a signal."""

    code: int | None = None
    signal: int | None = None

    def __str__(self) -> str:
        return (
            f"exited with code {self.code}" if self.signal is None else f"was killed by signal {self.signal}"
        )


@dataclass
class Hold:
    """Why a job is to be held. Whichever daemon finds the fault passes this towards the schedd."""

    code: int
    subcode: int
    reason: str

    def __post_init__(self) -> None:
        self.reason = self.reason[:MAX_REASON_CHARACTERS]  # A machine's words go into the job's ad.


@dataclass
class Checkpointing:
    """Where a job that saves itself stands.

    The starter and the shadow each fill in their part for the schedd.
    """

    number: int | None = None  # Of the newest checkpoint at home.
    error: str | None = None  # What last went wrong at home; empty once a checkpoint has been stored since.
    is_current: bool = False  # The job was evicted, and that checkpoint has all of its work.
    why_not: str = ""
    # In the standard universe:
    platform: str = ""  # What the attempt's checkpoints need of a machine.
    undumpable: str = ""  # Why the last try made no image.
    unrestorable: str = ""  # How the attempt failed to resume.

    def __post_init__(self) -> None:
        for name in ("why_not", "platform", "undumpable", "unrestorable"):
            setattr(self, name, getattr(self, name)[:MAX_REASON_CHARACTERS])
        self.error = self.error and self.error[:MAX_REASON_CHARACTERS]


def means_suspended(serial: int) -> bool:
    """Whether a job is stopped. Its suspension serial counts its stops and its continuations."""
    return serial % 2 == 1


@dataclass
class Progress:
    """A starter's report on an attempt, which the shadow passes on to the schedd. Each replaces the last."""

    omits_defaults = True

    started: bool = False
    usage: Usage = field(default_factory=Usage)
    exit: Exit | None = None
    hold: Hold | None = None
    evicted: str | None = None  # Why the machine stopped the job.
    vacate_code: int = 0  # The same as a VacateCode, if there is one for it.
    input_s: float | None = None  # How long the inputs took, which a shadow adds to the first report.
    suspension_serial: int = 0  # See `means_suspended`.
    is_disk_full: bool = False  # That is why, and the job is not to blame.
    offer: int | None = None  # The number of a checkpoint, which follows.
    checkpoint: Checkpointing | None = None
    is_ready: bool = False  # A node has its inputs, and waits for its cue.
    was_stopped: bool = False  # A node was still running when its job ended.
    has_streams: bool = False  # It was stopped, yet its standard output and error follow.
    files: FileNotes | None = None
    has_umask: bool = False  # The job ran with its submitter's, so its files' modes are the ones it chose.
    is_recalled: bool = False  # It was called off as it waited for its turn, which is nobody's fault.
    is_uploading: bool = False  # Its program has ended, and its outputs are on their way to URLs.
    error_line: str = ""  # The last of its standard error, if it has failed.

    def __post_init__(self) -> None:
        self.evicted = self.evicted and self.evicted[:MAX_REASON_CHARACTERS]
        self.error_line = self.error_line[:_LONGEST_ERROR_LINE]

    def is_success(self, job: ClassAd) -> bool:
        return bool(self.exit and not self.hold and self.exit.code == job.get("JobSuccessExitCode", 0))

    @property
    def is_over(self) -> bool:
        return bool(self.exit or self.hold or self.evicted)


class Step(StrEnum):
    """The steps from a match to a running job, by which a failure to start is described."""

    CONNECT = "connecting to the startd"
    REQUEST = "requesting the slot"
    ACTIVATE = "activating the claim"
    SHADOW = "starting the shadow"
    STARTER = "reaching the starter"
    INPUTS = "sending the inputs"


@dataclass
class FalseStart:
    """A shadow's word to the schedd that it gave up before the starter had all it needs for the job."""

    step: Step
    cause: str


@dataclass
class Overrun:
    """The startd's finding that an attempt has passed a limit, for the starter and the schedd to report."""

    attempt: str
    hold: Hold
    memory_kib: int = 0
    disk_kib: int = 0

    def apply_to(self, progress: Progress) -> None:
        progress.hold, usage = self.hold, progress.usage
        usage.peak_memory_kib = self.memory_kib or usage.peak_memory_kib
        usage.disk_kib = self.disk_kib or usage.disk_kib


@dataclass
class Outcome:
    """A shadow's reply to RunAttempt: how the attempt ended, and what became of its files."""

    omits_defaults = True

    progress: Progress
    input_bytes: int = 0
    output_bytes: int = 0
    input_files: int | None = None  # These two are None if there was no such transfer.
    output_files: int | None = None
    output_s: float = 0.0
    staged: bool = False  # Outputs are on disk under the attempt's name, waiting for PublishOutputs.
    false_start: FalseStart | None = None
    lacks_room: bool = False  # For the outputs, which the machine still has. The hold is for giving up.
    refused_bytes: int = 0  # Of outputs that the spool quota had no room for. The machine still has them.
    missing: list[str] = field(default_factory=list)  # Listed outputs, if that is the hold's only cause.
    returned: list[str] = field(default_factory=list)  # The schedd adds this from `Published`.
    is_declined: bool = False  # The machine turned the job away, as after a failed prolog.


@command(Access.SECRET)
class RegisterHelper(Command[Done]):
    """From a new shadow or starter to the daemon that launched it, which then sends it LINK commands."""

    secret: bytes
    port: int = 0


@dataclass
class CacheGrant:
    """The startd's word to a starter on where, and how far, it may keep large inputs for later attempts."""

    prefix: str  # Of the files' paths.
    room_kib: int
    submit_node: str


@dataclass
class NewAttempt:
    """All that a starter needs to prepare an attempt."""

    omits_defaults = True

    assignment: Assignment
    slot: Sibling
    sandbox: str
    is_confined: bool = False  # The job gets a cgroup, so a ConfineAttempt follows.
    cache: CacheGrant | None = None


@command(Access.LINK)
class AddAttempts(Command[Done]):
    """From the startd to a starter: prepare these attempts, and expect their shadow.

    They take the claim's slot in turn, after any that it has already. The sandboxes of the `released`
    attempts are needed no more.
    """

    claim: str
    attempts: list[NewAttempt]
    released: list[str] = field(default_factory=list)


@dataclass
class Turns:
    """A starter's reply to RecallAttempts. No attempt but the `holder` is running, or will ever start."""

    holder: str  # The attempt that has the slot, or had it last.
    attempts: list[str]  # All that the starter has on the claim.


@command(Access.LINK)
class RecallAttempts(Command[Turns]):
    """From the startd to a starter: call off the claim's attempts that are still waiting for its slot."""

    claim: str


@command(Access.LINK)
class ConfineAttempt(Command[Done]):
    """From the startd to a starter, so that it can put the job under its limits before it runs.

    The starter sends an item at certain moments, and waits for one in return. It is True whenever the job's
    program has started, paused, as it does again after each checkpoint. It is False when the job has ended,
    before that is reported.
    """

    attempt: str


@command(Access.LINK)
class HoldAttempt(Command[Done]):
    """From the startd to a starter: the job is about to be killed, and this is what to report."""

    overrun: Overrun


@dataclass
class AttemptRemoved:
    """A starter's reply to RemoveAttempt: what the job had used, and how it ended."""

    usage: Usage | None = None  # None if the job never started.
    exit: Exit | None = None  # If it ended by itself.
    is_held: bool = False
    vacate_code: int = 0


@command(Access.LINK)
class RemoveAttempt(Command[AttemptRemoved]):
    """From the startd to a starter: end this attempt. Answered once its processes and sandbox are gone."""

    attempt: str
    reason: str
    grace_s: float
    hold: Hold | None = None  # What the shadow is to be told, if the job is still running.
    vacate_code: int = 0
    keeps_sandbox: bool = False  # For the epilog. Another RemoveAttempt or an AddAttempts follows.


@command(Access.LINK)
class LeaveWhenSaved(Command[Done]):
    """From the startd to a starter: the job is evicted once a checkpoint has all of its work."""

    attempt: str
    reason: str  # Empty to call that off.


@command(Access.LINK)
class MeasureAttempt(Command[Usage]):
    """From the startd to a starter: say what the job has used. Refused unless the job is running."""

    attempt: str


@command(Access.LINK)
class NoteSuspension(Command[Done]):
    """From the startd to a starter: the job has been stopped or continued, which its Progress is to show."""

    attempt: str
    serial: int


@command(Access.LINK)
class NoteFullDisk(Command[Done]):
    """From the startd to a starter: the disk is full, or has just been, so a failure may not be the job's."""

    for_s: float = 10.0  # How long it may have been so.


@dataclass
class Attendance:
    """A starter's reply to AskAttendance."""

    has_started: bool
    alone_s: float  # For how long a job that has yet to start has been without a shadow.
    is_saved: bool = False  # It has checkpointed within its interval, and could again now.


@command(Access.LINK)
class AskAttendance(Command[Attendance]):
    """From the startd to a starter: say whether the job has started, has a shadow, and is checkpointed."""

    attempt: str


@command(Access.SECRET)
class Attach(Command[Done]):
    """From a shadow to a starter: the one call that carries an attempt's files and reports.

    A later Attach takes over from an earlier one.

    To the starter: the input files, if `with_inputs`; a checkpoint, if `with_checkpoint`; an answer to each
    offered checkpoint, which is None or why it was not stored. The stream ends when the outputs are on disk,
    if any are to be sent.
    From the starter: an answer to each offered input; encoded Progress until it is over; then the output
    files, unless it was evicted and that does not say `has_streams`.
    """

    omits_defaults = True

    attempt: str
    proof: bytes
    with_inputs: bool
    with_checkpoint: bool = False
    next_checkpoint: int = 0  # The number for the attempt's first.
    takes_streams: bool = False  # The shadow knows of `Progress.has_streams`.
    is_stopping: bool = False  # The job has been held or removed, so only its streams are wanted.
    is_removed: bool = False  # Nor is a checkpoint.


@dataclass
class CacheTerms:
    """A starter's reply to AskCache: the largest input that it can keep."""

    largest_bytes: int


@command(Access.SECRET)
class AskCache(Command[CacheTerms]):
    """From a shadow to a starter, before the first large input: say what the input cache can take."""

    attempt: str
    proof: bytes


@command(Access.SECRET)
class ReadExcerpt(Command[Done]):
    """From a shadow to a starter: read part of a job's file, for `tail`. Items from the starter: bytes."""

    attempt: str
    proof: bytes
    excerpt: Excerpt


@command(Access.SECRET)
class RunVisit(Command[VisitEnded]):
    """From a shadow to a starter: run a command or a shell beside the job, for `exec`."""

    attempt: str
    proof: bytes
    visit: Visit


@command(Access.LINK)
class RunAttempt(Command[Outcome]):
    """From the schedd to a shadow: attach to the attempt's starter, and stay until the outputs are staged.

    Items from the shadow: encoded Progress.
    """

    omits_defaults = True

    assignment: Assignment
    node: str
    is_here: bool
    starter: str
    slot: str
    started: bool
    is_stopping: bool = False  # These are passed on in Attach.
    is_removed: bool = False


@command(Access.LINK)
class PeekAttempt(Command[Done]):
    """From the schedd to a shadow: pass a PeekJob on to the starter. Items from the shadow: bytes."""

    run: RunAttempt
    excerpt: Excerpt


@command(Access.LINK)
class VisitAttempt(Command[VisitEnded]):
    """From the schedd to a shadow: pass a VisitJob on to the starter."""

    run: RunAttempt
    visit: Visit


@command(Access.LINK)
class DropNodes(Command[Done]):
    """From the schedd to a shadow: cut the connections to these machines, which are of no more use."""

    nodes: list[str]
    reason: str = "the machine was revoked from the pool"


@dataclass
class Published:
    """A shadow's reply to PublishOutputs. It has a hold if an output could not be put in place."""

    hold: Hold | None = None
    renamed: int = 0  # Files that an earlier node of a parallel job had written too.
    files: FileNotes | None = None
    returned: list[str] = field(default_factory=list)  # If they were asked for. See FILES_RETURNED.


@command(Access.LINK)
class PublishOutputs(Command[Published]):
    """From the schedd to a shadow, once the outcome is committed: rename the staged outputs into place."""

    attempt: str
    job: Sibling
    lists_files: bool = False


@command(Access.LINK)
class DiscardOutputs(Command[Done]):
    """From the schedd to a shadow: delete the staged outputs of an attempt that does not count."""

    attempt: str
    job: ClassAd


@dataclass
class LogFailure:
    """Why a shadow could not write to an event log."""

    errno: int
    cause: str
    is_passing: bool  # A full disk, say: the events should be offered again.


@dataclass
class EventsAppended:
    """A shadow's reply to AppendEvents or SyncEvents."""

    failure: LogFailure | None = None
    was_empty: bool = False  # Before AppendEvents, which may therefore have created the log.


@command(Access.LINK)
class AppendEvents(Command[EventsAppended]):
    """From the schedd to a shadow: append to a job's event log, as its owner.

    The first `doubtful` events may be in the log already.
    """

    path: str
    events: list[bytes]
    doubtful: int
    umask: int | None = None  # For a log that has to be created.


@command(Access.LINK)
class SyncEvents(Command[EventsAppended]):
    """From the schedd to a shadow: put on disk what has been appended to an event log."""

    path: str
    with_folder: bool
