"""`pycondor watch`"""

import re
import time
from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Protocol

from ....classad import ClassAd, Expr, dags, endings
from ....classad.endings import Ending
from ....classad.printing import quote
from ....classad.vocabulary import JobId, JobStatus
from ....protocol.commands.queue import QueryJobs
from ....protocol.identity import Service
from ..._display.job_columns import ACTIVE, unmaterialized
from ..._display.table import text, whole
from ..._display.terminal import (
    Style,
    columns,
    one_line,
    paint,
    rows,
    say,
    takes_escapes,
    write,
    write_styled,
)
from ..._jobs.operations import collect
from ..._jobs.selection import Jobs, OwnJobs, select
from ..._pool import Pool
from ..._rpc.transport import run_blocking
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import NAME, constraint, schedd_name, selectors
from ..output.queue_tables import NOTE_ATTRIBUTES, PROJECTIONS, count_statuses, reason_notes

_DAG_COUNTS = [dags.FAILED, dags.FUTILE, dags.RUNNING, dags.HELD]
_ATTRIBUTES = PROJECTIONS["batch"] + NOTE_ATTRIBUTES + _DAG_COUNTS + [endings.RERUN_OF_CLUSTER]
_FELL_SHORT = f"({endings.HAS_FAILED}) || JobStatus == {JobStatus.REMOVED}"
_LEAST_INTERVAL_S = 0.25
_REST_PER_QUERY = 4  # A long queue is asked for less often, so that watching never keeps the schedd busy.
_EXIT_RULE = re.compile(r"(all|any|none),(active|done|idle|held)(?:,([0-9]{1,3}))?", re.IGNORECASE)
_GROUPINGS = ("batch", "cluster", "log")
_DISPLAY_SWITCHES = (
    *("table", "progress", "row-progress", "summary", "updated-at", "abbreviate"),
    *("display-exited", "decay-start-at-read"),
)
_MAX_NAME_WIDTH = 24
_MIN_BAR_WIDTH, _MAX_BAR_WIDTH = 10, 60


@dataclass
class Batch:
    name: str
    total: int = 0
    running: int = 0
    idle: int = 0
    held: int = 0
    # These are among the done.
    failed: int = 0
    removed: int = 0  # By a person.
    not_run: int = 0  # A DAG's nodes that never will be.

    @property
    def active(self) -> int:
        return self.running + self.idle + self.held

    @property
    def done(self) -> int:
        return self.total - self.active


@dataclass
class _Cluster:
    owner: str
    name: str
    total: int
    is_dag: bool
    counted_done: int = 0  # How many were done when the failures were last counted.
    failed: int = 0  # Of a DAG's nodes, as is the next.
    not_run: int = 0
    # By the job that first had each one's work: those that failed or were removed, and those that are reruns.
    short: dict[JobId, Ending | None] = field(default_factory=dict)
    reruns: set[JobId] = field(default_factory=set)


class _Source(Protocol):
    notes: list[str]

    def refresh(self) -> list[Batch]: ...


class _Batches:
    """Keeps count of batches of jobs, also after their jobs have left the queue."""

    def __init__(self, pool: Pool, named: Jobs | None, constraint: Expr | None, is_by_cluster: bool) -> None:
        self._pool, self._named, self._constraint = pool, named, constraint
        self._is_by_cluster = is_by_cluster
        self._clusters: dict[int, _Cluster] = {}
        self._in_dags: set[int] = set()  # Their nodes are counted by their own jobs.
        self.notes: list[str] = []

    def recall(self, cluster: int) -> bool:
        """Whether the cluster exists. One that has already finished is shown too."""
        return any(
            self._meet(find(cluster, constraint=self._constraint, attributes=_ATTRIBUTES, limit=1))
            for find in (self._pool.jobs, self._pool.history)
        )

    def recall_batch(self, name: str) -> None:
        """Has the finished clusters of the caller's batch of that name shown too, if there is one."""
        request = QueryJobs(select(name, self._constraint), _ATTRIBUTES, is_summary=True)
        queued = run_blocking(collect(self._pool._node, Service.SCHEDD, request))
        if any(text(job, "JobBatchName") != name for job in queued):
            return  # It names an owner.
        is_in_batch = f"JobBatchName =?= {quote(name)}" + (
            f" && ({self._constraint})" if self._constraint else ""
        )
        past = self._pool.history(name, constraint=is_in_batch, attributes=_ATTRIBUTES)
        self._meet(sorted([*queued, *past], key=lambda job: whole(job, "ClusterId")))

    def refresh(self) -> list[Batch]:
        request = QueryJobs(select(self._named, self._constraint), _ATTRIBUTES, is_summary=True)
        request.selection.with_nodes = True
        jobs = run_blocking(collect(self._pool._node, Service.SCHEDD, request))
        queued = self._meet(jobs)
        self.notes = reason_notes(jobs, JobStatus.IDLE) + reason_notes(jobs, JobStatus.HELD)
        has_many_owners = len({cluster.owner for cluster in self._clusters.values()}) > 1
        batches: dict[str, Batch] = {}
        members: dict[str, dict[int, _Cluster]] = {}
        for number, cluster in sorted(self._clusters.items()):
            count = self._count_nodes if cluster.is_dag else self._count_jobs
            running, idle, held = count(number, cluster, queued.get(number, []))
            name = f"{cluster.owner}: {cluster.name}" if has_many_owners else cluster.name
            batch = batches.setdefault(name, Batch(name))
            members.setdefault(name, {})[number] = cluster
            batch.running += running
            batch.idle += idle
            batch.held += held
        for name, clusters in members.items():
            _count_endings(batches[name], clusters)
        return list(batches.values())

    def _count_jobs(self, number: int, cluster: _Cluster, jobs: list[ClassAd]) -> tuple[int, int, int]:
        statuses = count_statuses(jobs)
        running, held = sum(statuses[status] for status in ACTIVE), statuses[JobStatus.HELD]
        idle = statuses[JobStatus.IDLE] + unmaterialized(jobs)
        cluster.total = max(cluster.total, running + idle + held)
        if (done := cluster.total - running - idle - held) != cluster.counted_done:
            short = self._find(number, _FELL_SHORT)
            cluster.counted_done = done
            cluster.short = {first: endings.ending_of(job) for first, job in short.items()}
        return running, idle, held

    def _count_nodes(self, number: int, cluster: _Cluster, jobs: list[ClassAd]) -> tuple[int, int, int]:
        if not jobs and cluster.counted_done:
            return 0, 0, 0
        ad = next(iter(jobs or self._pool.history(number, attributes=_ATTRIBUTES)), ClassAd())
        cluster.total = whole(ad, dags.TOTAL) or cluster.total
        left = max(0, cluster.total - whole(ad, dags.DONE))
        cluster.failed = min(left, whole(ad, dags.FAILED))
        left -= cluster.failed
        if not jobs:
            cluster.counted_done, cluster.not_run = cluster.total, left
            return 0, 0, 0
        cluster.not_run = min(left, whole(ad, dags.FUTILE))
        left -= cluster.not_run
        held = left if whole(ad, "JobStatus") == JobStatus.HELD else min(left, whole(ad, dags.HELD))
        running = min(left - held, whole(ad, dags.RUNNING))
        return running, left - held - running, held

    def _meet(self, jobs: Iterable[ClassAd]) -> dict[int, list[ClassAd]]:
        by_cluster: dict[int, list[ClassAd]] = {}
        for job in jobs:
            by_cluster.setdefault(whole(job, "ClusterId"), []).append(job)
        for number, (first, *_) in by_cluster.items():
            if number not in self._clusters and whole(first, dags.PARENT_JOB) not in self._in_dags:
                name = (not self._is_by_cluster and text(first, "JobBatchName")) or f"ID: {number}"
                self._clusters[number] = _Cluster(
                    text(first, "Owner"), name, whole(first, "TotalSubmitProcs"), dags.TOTAL in first
                )
                if endings.RERUN_OF_CLUSTER in first and dags.TOTAL not in first:
                    self._clusters[number].reruns = set(self._find(number, None))
            self._in_dags.update([number] if dags.TOTAL in first else [])
        return by_cluster

    def _find(self, cluster: int, constraint: str | None) -> dict[JobId, ClassAd]:
        """Its jobs, by the job that first had each one's work."""
        # The queue first: a job that leaves it meanwhile is then in the history.
        return {
            endings.first_job(job): job
            for find in (self._pool.jobs, self._pool.history)
            for job in find(cluster, constraint=constraint, attributes=endings.ATTRIBUTES)
        }


def _count_endings(batch: Batch, clusters: dict[int, _Cluster]) -> None:
    """Sets its total and its failures. A rerun takes the place of the job that it runs again."""
    short, rerun = dict[JobId, Ending | None](), set[JobId]()
    for cluster in clusters.values():
        batch.total += cluster.total - sum(job.cluster in clusters or job in rerun for job in cluster.reruns)
        batch.failed += cluster.failed
        batch.not_run += cluster.not_run
        rerun |= cluster.reruns
        short |= dict.fromkeys(cluster.reruns) | cluster.short
    batch.total = max(batch.total, batch.active)
    ended = Counter(short.values())  # Some may have ended since the queue was counted.
    batch.failed = min(batch.failed + ended[Ending.FAILED], batch.done)
    batch.removed = min(ended[Ending.REMOVED], batch.done - batch.failed)


class _ExitRule:
    def __init__(self, source: str) -> None:
        if not (match := _EXIT_RULE.fullmatch(source)) or int(match[3] or 0) > 255:
            raise UsageError(
                f"-exit {source[:80]!r} is not a rule. Write all, any or none; then active, done, idle or "
                "held; then an exit status up to 255, as in -exit any,held,1"
            )
        self._how_many, self._state, self.status = match[1].lower(), match[2].lower(), int(match[3] or 0)

    def holds(self, batches: list[Batch]) -> bool:
        count = sum(getattr(batch, self._state) for batch in batches)
        if self._how_many == "all":
            return bool(count == sum(batch.total for batch in batches))
        return bool(count) == (self._how_many == "any")


def _watch(options: Options) -> int:
    rules = [_ExitRule(source) for source in [*options.values("exit"), "all,done"]]
    if (grouping := options.value("groupby") or "batch") not in _GROUPINGS:
        raise UsageError(f"-groupby takes one of {', '.join(_GROUPINGS)}, not {grouping!r}.")
    interval_s = max(options.seconds("interval") or 0, _LEAST_INTERVAL_S)
    if (collector := options.value("collector")) is not None:
        from ..args.pool_name import require_own_pool

        require_own_pool(collector)
    source: _Source
    if "files" in options:
        from .watch_logs import logged_batches

        source = logged_batches(options, is_by_log=grouping == "log")
    elif grouping == "log":
        raise UsageError("-groupby log needs -files. Name the logs, or group by batch or cluster.")
    else:
        source = _queued_batches(options, is_by_cluster=grouping == "cluster")
    redraws = takes_escapes() and "no-refresh" not in options
    return _follow(source, rules, _Screen().show if redraws else _Lines().show, interval_s)


def _queued_batches(options: Options, *, is_by_cluster: bool) -> _Batches:
    named: list[int | str] = []
    for selector in selectors([*options.words, *options.values("clusters"), *options.values("users")]):
        if isinstance(selector, JobId):
            raise UsageError(
                f"`pycondor watch` shows whole clusters. Write {selector.cluster}, "
                f"or use `pycondor wait -status {selector}`."
            )
        named.append(selector)
    if "allusers" in options and named:
        raise UsageError(f"-allusers and {str(named[0])!r} cannot be used together. Choose one.")
    by_name = " || ".join(f"JobBatchName =?= {quote(name)}" for name in options.values("batches"))
    whose = None if "allusers" in options else named or OwnJobs()
    pool = Pool(schedd=schedd_name(options, options.one_of("name", "schedd") or "name"))
    batches = _Batches(pool, whose, constraint(options, by_name), is_by_cluster)
    for each in named:
        if isinstance(each, str):
            batches.recall_batch(each)
        elif not batches.recall(each):
            raise UsageError(f"{each} is in neither the queue nor the history. `pycondor q` lists your jobs.")
    return batches


def _follow(
    batches: _Source,
    rules: list[_ExitRule],
    show: Callable[[list[Batch], list[str]], bool],
    interval_s: float,
) -> int:
    while True:
        began = time.monotonic()
        if not (current := batches.refresh()):
            say("There are no jobs to watch.")
            return 0
        if not show(current, batches.notes):
            return 0
        for rule in rules:
            if rule.holds(current):
                return rule.status
        time.sleep(max(interval_s, _REST_PER_QUERY * (time.monotonic() - began)))


def _counts(batch: Batch) -> str:
    others = {"running": batch.running, "idle": batch.idle, "held": batch.held}
    short = _listed({"failed": batch.failed, "removed": batch.removed, "not run": batch.not_run})
    done = f"{batch.done} of {batch.total} done" + (f" ({', '.join(short)})" if short else "")
    return ", ".join([done, *_listed(others)])


def _listed(counts: dict[str, int]) -> list[str]:
    return [f"{count} {state}" for state, count in counts.items() if count]


class _Lines:
    """For a file or a pipe: a line whenever a batch changes."""

    def __init__(self) -> None:
        self._said: set[str] = set()

    def show(self, batches: list[Batch], notes: list[str]) -> bool:
        lines = [one_line(f"{batch.name}: {_counts(batch)}") for batch in batches] + notes
        news, self._said = [line for line in lines if line not in self._said], set(lines)
        return write("".join(f"{line}\n" for line in news))


class _Screen:
    """Redraws in place, which works only while the picture fits in the window."""

    def __init__(self) -> None:
        self._drawn: list[str] = []

    def show(self, batches: list[Batch], notes: list[str]) -> bool:
        lines = picture(batches, notes, columns() - 1, rows() - 1)
        if lines == self._drawn:
            return True
        back = f"\x1b[{len(self._drawn)}A" if self._drawn else ""
        self._drawn = lines
        frame = "".join(f"\x1b[K{line}\n" for line in lines)
        # Wrapping is off meanwhile: characters of double width would otherwise add lines.
        return write_styled(f"\r{back}\x1b[?7l{frame}\x1b[?7h\x1b[J")


def picture(batches: list[Batch], notes: list[str], width: int, height: int) -> list[str]:
    footer = []
    if len(batches) > height:
        # Those that are running are the ones to see, and then those that have yet to finish.
        ranked = sorted(batches, key=lambda batch: (not batch.running, not batch.active))
        batches = ranked[: max(height - 1, 1)]
        footer.append(f"... and {len(ranked) - len(batches)} more batches")
    names = [one_line(batch.name) for batch in batches]
    name_width = min(max(map(len, names)), _MAX_NAME_WIDTH, width // 4)
    spare = width - name_width - max(len(_counts(batch)) for batch in batches) - len(" [] ")
    bar_width = min(max(spare, _MIN_BAR_WIDTH), _MAX_BAR_WIDTH, width // 3)
    room = max(width - name_width - bar_width - len(" [] "), 0)
    lines = [
        f"{paint(name[:name_width].ljust(name_width), Style.BOLD)} [{_bar(batch, bar_width)}] "
        + _counts(batch)[:room]
        for name, batch in zip(names, batches, strict=True)
    ]
    return (lines + [line[:width] for line in footer + notes])[: max(height, 1)]


def _bar(batch: Batch, width: int) -> str:
    parts = [
        (batch.done - batch.failed - batch.removed - batch.not_run, "#", Style.GREEN),
        (batch.failed, "x", Style.RED),
        (batch.removed + batch.not_run, ".", Style.DIM),
        (batch.running, "=", Style.CYAN),
        (batch.idle, "-", Style.DIM),
        (batch.held, "!", Style.RED),
    ]
    bar, jobs, filled = "", 0, 0
    for count, mark, style in parts:
        jobs += count
        end = width * jobs // max(batch.total, 1)
        bar, filled = bar + paint(mark * (end - filled), style), end
    return bar + " " * (width - filled)


WATCH = Subcommand(
    "watch",
    _watch,
    arguments="[CLUSTER | BATCH | OWNER]...",
    about="By default it shows your own. In a bar, # is succeeded, x failed, . removed or not run, "
    "= running, - idle and ! held. It exits 0 when all have finished; Ctrl-C leaves them running. Piped, it "
    "prints a line for each change.",
    flags=[
        Flag("clusters CLUSTER...", "Those clusters.", repeats=True),
        Flag("users OWNER...", "Those owners' jobs.", repeats=True),
        NAME,
        Flag("allusers", "Everyone's jobs."),
        Flag("batches NAME...", "Only the batches with these names.", repeats=True),
        Flag(
            "exit RULE",
            "Exit sooner, or with another status. RULE is all|any|none,active|done|idle|held[,STATUS].",
            repeats=True,
        ),
    ],
    rare_flags=[
        Flag("files LOG...", "The jobs of these event logs. It needs no pool.", repeats=True),
        Flag("groupby WHAT", "A line for each batch, as usual, each cluster or, with -files, each log."),
        Flag("interval TIME", "Look only this often."),
        Flag("no-refresh", "Print a line for each change, also on a terminal."),
        Flag("schedd SCHEDD", "The same as -name."),
        Flag("collector HOST[:PORT]", "The same as -pool."),
        POOL,
    ],
    refused={
        **dict.fromkeys(
            (f"{no}{name}" for name in _DISPLAY_SWITCHES for no in ("", "no-")), "It has one layout."
        ),
        **dict.fromkeys(("summary-type", "exited-row-decay", "refresh"), "It has one layout."),
        **dict.fromkeys(("color", "no-color"), "A terminal gets colour, unless NO_COLOR is set."),
        **dict.fromkeys(("exit-on-key-press", "no-exit-on-key-press"), "Ctrl-C ends it, and no other key."),
    },
    examples=["", "12 13", "-batches sweep -exit any,held,1", "-files job.log"],
)
