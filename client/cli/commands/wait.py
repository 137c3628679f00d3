"""`pycondor wait`"""

import os
import time
from collections.abc import Iterator
from contextlib import suppress

from ....classad.printing import quote
from ....classad.vocabulary import JobId
from ....protocol.commands.queue import AskMissingEvents, MissingEvents
from ....protocol.commands.spool import FETCHED, SUBMIT_LOG
from ....protocol.formats.event_log import EventType, JobEvent
from ....protocol.identity import Service
from ..._display.job_columns import job_id
from ..._display.table import text
from ..._display.terminal import is_piped_shim, on_terminal, one_line, say, say_on_stderr, write
from ..._errors import JobsHeldError, NoPoolError, PoolError
from ..._jobs.event_log import POLL_INTERVAL_S, EventLog, deadline_after
from ..._jobs.operations import Stranded, query, wait
from ..._jobs.selection import Jobs, OwnJobs, parse_selector
from ..._pool import Pool
from ..._results import JobCounts
from ..._rpc.transport import run_blocking
from ..args.flags import Flag, Options, Subcommand, UsageError
from ..args.selectors import NAME, is_batch, schedd_name
from ..output.progress import describe_counts
from ..output.trouble import tell_of_trouble

_LEAST_PAUSE_S, _ASK_AGAIN_S = 0.002, 0.25
_FIRST_LOSS_CHECK_S, _LONGEST_LOSS_CHECK_S = 1.0, 30.0
_ENDINGS = (EventType.JOB_TERMINATED, EventType.JOB_ABORTED)
_STATUS_WORDS: dict[int, str] = {
    EventType.SUBMIT: "submitted",
    EventType.JOB_EVICTED: "evicted",
    EventType.JOB_TERMINATED: "completed",
    EventType.JOB_ABORTED: "aborted",
    EventType.JOB_SUSPENDED: "suspended",
    EventType.JOB_UNSUSPENDED: "continued",
    EventType.JOB_HELD: "held",
    EventType.JOB_RELEASED: "released",
}


def _job_or_cluster(word: str) -> JobId | int | None:
    try:
        selector = parse_selector(word.removesuffix(".0") if word.count(".") == 2 else word)
    except ValueError:
        return None
    return None if isinstance(selector, str) else selector


def _wait(options: Options) -> int:
    if not options.words:
        raise UsageError("name an event log or a job, as in `pycondor wait job.log` or `pycondor wait 12`.")
    pool, first = Pool(schedd=schedd_name(options)), options.words[0]
    is_log = os.path.isfile(first) or (_job_or_cluster(first) is None and not is_batch(pool, first))
    ids: list[JobId | int] = []
    for word in options.words[is_log:]:
        if (selector := _job_or_cluster(word)) is not None:
            ids.append(selector)
        elif is_batch(pool, word):
            from ..._jobs.report import clusters_of_batch

            ids += run_blocking(clusters_of_batch(pool._node, word))
        else:
            raise UsageError(
                f"{word!r} is not a cluster (12), a job (12.3) or a batch. Only one log can be given."
            )
    logged, is_check = _LoggedJobs(first, ids, options) if is_log else None, "check" in options
    try:
        say(_read_log(pool, logged, ids, options) if logged else _ask_schedd(pool, ids, options))
    except Stranded as error:
        say_on_stderr(one_line(str(error)))
    except JobsHeldError:
        pass
    except TimeoutError:
        say("Time expired.")
        return 1
    if is_piped_shim() and not is_check:
        return 0
    return int(tell_of_trouble(pool, ids, logged.trouble if logged else None, is_check=is_check) and is_check)


def _ask_schedd(pool: Pool, ids: list[JobId | int], options: Options) -> str:
    if flag := options.one_of("num") or options.one_of("echo"):
        raise UsageError(
            f"-{flag} needs an event log. Name it first, as in `pycondor wait job.log {ids[0]}`."
        )
    timeout_s, noted = options.seconds("wait"), set()
    for each in _unknown(pool, ids):
        raise UsageError(f"{each} is in neither the queue nor the history. `pycondor q` lists your jobs.")

    def show(counts: JobCounts) -> None:
        if "status" in options:
            say(describe_counts(counts))
        reasons = {"held": counts.held_reason, "idle": counts.idle_reason, "stalled": counts.stalled_reason}
        if "check" in options and not (counts.idle or counts.running):
            return  # The report is about to say it.
        for state, reason in reasons.items():
            if reason and (on_terminal() or state == "held") and state not in noted:
                noted.add(state)
                _note(f"A job is {state}: {reason}")

    is_check = "check" in options
    run_blocking(wait(pool._node, ids, None, timeout_s, show, not is_check, is_check=is_check))
    return "All jobs done."


def _note(line: str) -> None:
    """In a pipe, standard output has only what condor_wait prints."""
    if on_terminal():
        say(line)
    elif not is_piped_shim():
        say_on_stderr(one_line(line))


def _unknown(pool: Pool, ids: list[JobId | int]) -> Iterator[JobId | int]:
    """Yields those that are in neither the queue nor the history."""
    places = (pool.jobs, pool.history)  # In this order, as a job may leave the queue meanwhile.
    # A cluster may be large, so its first job stands for it. Only if that is gone are the others looked for.
    samples = {each: each if isinstance(each, JobId) else JobId(each, 0) for each in ids}
    unseen = set(samples.values())
    for find in places:
        if unseen:
            ads = find(unseen, attributes=["ClusterId", "ProcId"])
            unseen -= {JobId(ad["ClusterId"], ad["ProcId"]) for ad in ads}
    for each, sample in samples.items():
        if sample in unseen and (
            isinstance(each, JobId) or not any(find(each, attributes=["ProcId"], limit=1) for find in places)
        ):
            yield each


class _LoggedJobs:
    """What a log has said so far about the chosen jobs."""

    def __init__(self, path: str, ids: list[JobId | int], options: Options) -> None:
        self._log, self._ids, self._options = EventLog(path), set(ids), options
        self.unfinished: set[JobId] = set()
        self.finished = 0
        self.path = path
        self.held: dict[JobId, str] = {}
        self.trouble: dict[JobId, str] = {}  # How each job stands that is held, or did not exit with code 0.

    def catch_up(self) -> None:
        while events := self._log.read():
            for event in events:
                if not self._ids or event.job in self._ids or event.job.cluster in self._ids:
                    self._record(event)

    def _record(self, event: JobEvent) -> None:
        if event.type == EventType.SUBMIT:
            self.unfinished.add(event.job)
        elif event.type in _ENDINGS:
            self.unfinished.discard(event.job)
            self.finished += 1
        if event.type in (*_ENDINGS, EventType.JOB_HELD, EventType.JOB_RELEASED):
            self._note_state(event)
        if "echo" in self._options:
            write(str(event))
        if "status" in self._options:
            if event.type == EventType.EXECUTE:
                say(f"{event.job}.0 executing on host {event.summary.partition(': ')[2]}")
            elif event.type in _STATUS_WORDS:
                say(f"{event.job}.0 {_STATUS_WORDS[event.type]}")

    def _note_state(self, event: JobEvent) -> None:
        detail = event.details[0].strip() if event.details else ""
        self.held.pop(event.job, None)
        self.trouble.pop(event.job, None)
        if event.type == EventType.JOB_HELD:
            self.held[event.job], self.trouble[event.job] = detail, "held"
        elif event.type == EventType.JOB_ABORTED:
            self.trouble[event.job] = "removed"
        elif event.type == EventType.JOB_TERMINATED and not detail.endswith("(return value 0)"):
            self.trouble[event.job] = "failed"


class _LossWatch:
    """Asks the schedd now and then whether it has lost clusters that the log shows as unfinished.

    It asks in a thread, as the log must be followed even if the pool does not answer.
    """

    def __init__(self, pool: Pool, path: str) -> None:
        self.lost: frozenset[int] = frozenset()
        self._pool, self._path = pool, path
        self._gap_s = _FIRST_LOSS_CHECK_S
        self._due: float | None = time.monotonic() + self._gap_s  # None while a question is open.

    def ask_if_due(self, unfinished: set[JobId]) -> None:
        if unfinished and self._due is not None and time.monotonic() >= self._due:
            import threading  # A short wait does without it, and so exits sooner.

            self._due = None
            clusters = sorted({job.cluster for job in unfinished})
            threading.Thread(target=self._ask, args=(clusters,), daemon=True).start()

    def _ask(self, clusters: list[int]) -> None:
        missing = _missing_events(self._pool, self._path, clusters)
        if not missing.are_waiting:
            self.lost = frozenset(missing.lost_clusters)
        self._gap_s = min(2 * self._gap_s, _LONGEST_LOSS_CHECK_S)
        self._due = time.monotonic() + self._gap_s


def _missing_events(pool: Pool, path: str, clusters: list[int]) -> MissingEvents:
    request = AskMissingEvents([os.path.abspath(path), os.path.realpath(path)], clusters)
    with suppress(PoolError):
        if pool._node.is_running():  # A user's own node would be started by the question.
            return run_blocking(query(pool._node, Service.SCHEDD, request, lambda ads: None))
    return MissingEvents(are_waiting=False, lost_clusters=[])


def _read_log(pool: Pool, logged: _LoggedJobs, ids: list[JobId | int], options: Options) -> str:
    """Raises TimeoutError, and with -check JobsHeldError."""
    path, wanted, deadline = logged.path, options.count("num"), deadline_after(options.seconds("wait"))
    has_looked_in_spool = has_told_of_hold = False
    began = time.monotonic()
    losses = _LossWatch(pool, path)
    while True:
        lost = losses.lost  # Before the log is read, which by then has all that it will get of them.
        logged.catch_up()
        losses.ask_if_due(logged.unfinished)
        if logged.held and not has_told_of_hold:
            has_told_of_hold = True
            _note(f"A job is held: {next(iter(logged.held.values()))}")
        if "check" in options and logged.held:
            _raise_if_held_for_good(pool, logged, ids)
        if not logged.unfinished and log_is_complete(pool, path, ids):
            logged.catch_up()
            if not logged.unfinished:
                if not has_looked_in_spool and _waited_for_spooled(pool, logged, ids, options, deadline):
                    return "All jobs done."
                has_looked_in_spool = True
                if not os.path.exists(path):
                    raise UsageError(
                        f"{path} does not exist. Name the file that `log` names in the submit file."
                    )
                if wanted is None and logged.finished:
                    return "All jobs done."
                if wanted is None:
                    which = " or ".join(map(str, ids)) or "any job"
                    raise UsageError(f"{path} does not mention {which}. Is it the file that `log` names?")
        if wanted is not None and logged.finished >= wanted:
            return f"Specified number of jobs ({wanted}) done."
        if lost and logged.unfinished and all(job.cluster in lost for job in logged.unfinished):
            raise PoolError(
                f"{len(logged.unfinished)} job(s), the first being {min(logged.unfinished)}, were lost when "
                "the queue was damaged, and will not end. `pycondor q` says more. Submit them again."
            )
        if deadline is not None and time.monotonic() >= deadline:
            raise TimeoutError
        longest_s = POLL_INTERVAL_S if logged.unfinished else _ASK_AGAIN_S
        time.sleep(min(longest_s, _LEAST_PAUSE_S + (time.monotonic() - began) / 10))


def _raise_if_held_for_good(pool: Pool, logged: _LoggedJobs, ids: list[JobId | int]) -> None:
    """Only the schedd knows whether a policy will release them, and whether the others wait for them."""
    are_all_held = logged.held.keys() >= logged.unfinished
    jobs: Jobs = list(logged.held) if are_all_held else ids or {job.cluster for job in logged.unfinished}
    try:
        run_blocking(wait(pool._node, jobs, None, 0, None, False, is_check=True))
    except TimeoutError:
        time.sleep(_ASK_AGAIN_S)
    except NoPoolError:
        if are_all_held:
            raise JobsHeldError from None


def _waited_for_spooled(
    pool: Pool, logged: _LoggedJobs, ids: list[JobId | int], options: Options, deadline: float | None
) -> bool:
    """Their events come only with their outputs, so the schedd is asked. False if there are none."""
    whose: Jobs = ids or OwnJobs()
    try:
        unfetched = pool.jobs(
            whose,
            constraint=f"{SUBMIT_LOG} =!= undefined && {FETCHED} =?= undefined",
            attributes=["ClusterId", "ProcId", SUBMIT_LOG],
        )
    except PoolError:
        return False
    spellings = {text(job, SUBMIT_LOG) for job in unfetched}
    same = [name for name in spellings if os.path.realpath(name) == os.path.realpath(logged.path)]
    if not same:
        return False
    if flag := options.one_of("num") or options.one_of("echo"):
        raise UsageError(
            f"-{flag} needs the events, and a spooled job's come only with its outputs. Leave it out."
        )
    logged.trouble |= {job_id(job): "not in the log" for job in unfetched if text(job, SUBMIT_LOG) in same}
    pool.wait(
        whose,
        constraint=" || ".join(f"{SUBMIT_LOG} =?= {quote(name)}" for name in same),
        timeout_s=None if deadline is None else deadline - time.monotonic(),
        progress=(lambda counts: say(describe_counts(counts))) if "status" in options else None,
        through_holds="check" not in options,
    )
    if on_terminal():
        say("Their outputs and events are on the submit node: `pycondor transfer-data` brings them.")
    return True


def log_is_complete(pool: Pool, path: str, ids: list[JobId | int]) -> bool:
    """Events reach the log a moment after a submit returns, so a pool that is running has the last word."""
    real_path, ending = os.path.realpath(path), quote(os.path.basename(path))
    try:
        same_name = pool.jobs(
            ids or None, constraint=f"substr(UserLog, -size({ending})) == {ending}", attributes=["UserLog"]
        )
        spellings = {os.path.abspath(path), real_path, *(text(job, "UserLog") for job in same_name)}
        writes_here = " || ".join(
            f"UserLog =?= {quote(name)}" for name in spellings if os.path.realpath(name) == real_path
        )
        pool.wait(ids or None, constraint=writes_here, timeout_s=0, through_holds=True)
    except TimeoutError:
        return False
    except PoolError:
        return True
    # Its folder may be away.
    return os.path.exists(path) or not _missing_events(pool, path, []).are_waiting


WAIT = Subcommand(
    "wait",
    _wait,
    arguments="[LOG] [CLUSTER | CLUSTER.PROC | BATCH]...",
    about="With a job event log it waits for the jobs in it, and needs no pool; with only ids it asks the "
    "schedd. It says on stderr if jobs failed or are held. Without -check it exits 0 once they have "
    "ended or been removed, whatever their exit codes.",
    flags=[
        Flag("check", "Exit 1 unless every job succeeded. Do not wait on once only held jobs remain."),
        Flag("wait TIME", "Give up after this long, and exit 1."),
        Flag("num N", "Wait only until N jobs in the log have finished."),
        Flag("status", "Print a line at each change."),
        Flag("echo", "Print the log's events."),
        NAME,
    ],
    examples=["job.log", "-wait 600 job.log 12.0", "-check 12"],
)
