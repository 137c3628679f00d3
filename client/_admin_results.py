"""What the API returns to administrators. The everyday commands load only `_results.py`."""

from pathlib import Path

from ..protocol.wire.lazy_dataclass import dataclass, field


@dataclass(frozen=True, kw_only=True)
class Usage:
    """One row of `pycondor usage`. A name is None if the rows are not divided by it."""

    month: str | None  # As "2027-01", in UTC.
    group: str | None  # Empty for jobs outside any.
    user: str | None
    schedd: str | None
    runs: int
    core_hours: float
    cpu_hours: float
    gpu_hours: float
    wasted_core_hours: float
    wasted_gpu_hours: float


@dataclass(frozen=True, kw_only=True)
class UsageReport:
    rows: list[Usage]
    schedds: list[str]  # Those whose jobs it covers.
    missing: dict[str, str]  # Why each of the others is left out.


@dataclass(frozen=True, kw_only=True)
class Backup:
    """One that has been made of the node in `home`, or restored there."""

    path: Path
    home: Path
    created: int  # In seconds since 1970.
    host: str
    roles: list[str]  # Empty for a personal pool.
    jobs: int  # In the queue.
    notes: list[str]  # What was left out or put aside, and after a restore, what its age means.


@dataclass(frozen=True, kw_only=True)
class RestoredRecord:
    """How far a restored manager has been able to bring its record of tokens, nodes and users up to date."""

    backup_date: float  # In seconds since 1970.
    known_until: float | None  # The last change since that a node could show, if any.
    witnesses: tuple[str, ...]  # The nodes that have returned their list of revocations.
    with_other_key: tuple[str, ...]  # Those that claim a pool key from after the backup.
    disabled_users: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class Finding:
    """One line of `pycondor doctor`. A step may have several."""

    step: str  # "configuration", "name look-up", "port", "token", "authorisation", "daemons", "route", ...
    status: str  # "ok", "warning", "failed" or "skipped".
    detail: str
    fix: str = ""


@dataclass(frozen=True, kw_only=True)
class Token:
    """A join token or, if it has a `parent`, the identity that a node got for one."""

    id: str
    roles: tuple[str, ...]
    state: str  # "valid", "connected", "used up", "expired", "revoked", or "retired" with its pool key.
    key_id: str
    created: float
    expires: float | None = None
    uses: int = 0
    max_uses: int | None = None
    subnets: tuple[str, ...] = ()
    user: str = ""
    uid_domain: str = ""
    note: str = ""
    parent: str = ""
    node: str = ""
    joined_from: str = ""
    group: str = ""
    revoked: float | None = None
    is_reset: bool = False  # The node's disk is put back to an image, and `key_id` is the image's.


@dataclass(frozen=True, kw_only=True)
class NewToken(Token):
    text: str = field(repr=False)  # For `pycondor-master --join`. It cannot be had again.
    managers: tuple[str, ...]


@dataclass(frozen=True, kw_only=True)
class CentralRevision:
    """One version of a group's central settings."""

    group: str
    number: int
    text: str
    created: float
    author: str
    warnings: tuple[str, ...] = ()  # Of the check, when it has just been set.


@dataclass(frozen=True, kw_only=True)
class CentralNode:
    """What a node last said of its central settings."""

    node: str
    group: str
    is_connected: bool
    state: str  # "current", "behind", "on trial", "needs restart", "refused", "rolled back" or "no consent".
    revision: int | None  # The one in force there, if it is this group's.
    reason: str = ""  # Why the newest failed.
    waiting: tuple[str, ...] = ()  # Settings that apply once no job runs there.
    overridden: tuple[str, ...] = ()  # Settings that the node sets itself too.
    warnings: tuple[str, ...] = ()


@dataclass(frozen=True, kw_only=True)
class NodeResult:
    """What came of `control`, `vacate`, `drain`, `cancel_drain` or `wake` on one node."""

    node: str
    # "on", "off", "restarted", "reconfigured", "vacated", "waking" or "failed"; "draining" while jobs may be
    # ending, and "drained" after a drain that waited for them.
    state: str
    error: str = ""  # Why it failed.
    daemons: tuple[str, ...] = ()  # Those concerned; "master" stands for the whole node.
    jobs: int = 0  # How many a vacate or a drain found there.
    is_away: bool = False  # It was not reached, and the manager keeps the order until it is back.
    applied: tuple[str, ...] = ()  # The changed settings that are now in force.
    needs_restart: dict[str, str] = field(default_factory=dict)  # The others, and the daemon to restart.
    warnings: tuple[str, ...] = ()
