"""`pycondor rm`, `hold`, `release`, `vacate-job`, `suspend` and `continue`"""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from ....classad.vocabulary import HoldCode, JobId
from ..._display.terminal import one_line, say, say_on_stderr
from ..._pool import Pool
from ..._results import ActionResult
from ..args.flags import POOL, Flag, Options, Subcommand
from ..args.selectors import CONSTRAINT, JOBS, NAME, constraint, require_jobs, schedd_name, selectors

_MAX_REFUSALS_SHOWN = 3
_RESTORED = " held by a restore"
_REASON = Flag("reason TEXT", "Why, for the job's ad and event log.")


class _Wording(NamedTuple):
    command: str
    verb: str
    done: str


def _act(
    options: Options, wording: _Wording, method: Callable[..., ActionResult], *, is_restored: bool = False
) -> int:
    """With `is_restored`, only among the jobs that a restore has held."""
    among = f"HoldReasonCode == {HoldCode.RESTORED_FROM_BACKUP.value}" if is_restored else None
    named, narrowing = selectors(options.words), constraint(options, among)
    require_jobs(options, options.words, f"{wording.command} 12.0", is_narrowed=narrowing is not None)
    reason = {"reason": options.value("reason")} if "reason" in options else {}
    apply = partial(method, constraint=narrowing or (None if named else "true"), **reason)
    texts = options.values("constraint")
    matching = f" matching constraint ({') && ('.join(texts)})" if texts else ""
    matching = _RESTORED * is_restored + matching
    succeeded = []
    if jobs := list(dict.fromkeys(selector for selector in named if isinstance(selector, JobId))):
        succeeded.append(_report_each(jobs, apply(jobs), wording, matching))
    if clusters := [selector for selector in named if isinstance(selector, int)]:
        for cluster, result in _by_cluster(clusters, apply(clusters)).items():
            succeeded.append(_report_group(f" in cluster {cluster}{matching}", result, wording))
    for owner in dict.fromkeys(selector for selector in named if isinstance(selector, str)):
        kind = "in batch" if _is_queued_batch(_pool(options), owner) else "of user"
        succeeded.append(_report_group(f' {kind} "{owner}"{matching}', apply(owner), wording))
    if not named:
        succeeded.append(_report_group(matching, apply(), wording))
    return 0 if all(succeeded) else 1


def _is_queued_batch(pool: Pool, name: str) -> bool:
    first = pool.jobs(name, attributes=["JobBatchName", "Owner"], limit=1)
    return any(job.get("JobBatchName") == name != job.get("Owner") for job in first)


def _by_cluster(clusters: list[int], result: ActionResult) -> dict[int, ActionResult]:
    parts = {cluster: ActionResult(changed=[], refused={}) for cluster in clusters}
    for job in result.changed:
        parts[job.cluster].changed.append(job)
    for job, why in result.refused.items():
        parts[job.cluster].refused[job] = why
    return parts


def _report_each(jobs: list[JobId], result: ActionResult, wording: _Wording, matching: str) -> bool:
    changed = set(result.changed)
    for job in jobs:
        if job in changed:
            say(f"Job {job} {wording.done}")
        else:
            say_on_stderr(one_line(f"Job {job} {result.refused.get(job, 'not found' + matching)}"))
    return changed.issuperset(jobs)


def _report_group(which: str, result: ActionResult, wording: _Wording) -> bool:
    """As in HTCondor, a group succeeds if any of it changed: the rest may well be in that state already."""
    if result.changed:
        say(f"All jobs{which} have been {wording.done}")
        return True
    if which == _RESTORED and all(why.startswith("owned by ") for why in result.refused.values()):
        say(f"You have no jobs{which}")
        return True
    if not which and not result.refused:
        say("There are no jobs in the queue")
        return True
    if not which:  # Other people's jobs were not meant.
        own = {job: why for job, why in result.refused.items() if not why.startswith("owned by ")}
        if not own:
            say("You have no jobs in the queue")
            return True
        result = ActionResult(changed=[], refused=own)
    say_on_stderr(one_line(f"Couldn't find/{wording.verb} all jobs{which}"))
    for job, why in list(result.refused.items())[:_MAX_REFUSALS_SHOWN]:
        say_on_stderr(one_line(f"Job {job} {why}"))
    return False


def _pool(options: Options) -> Pool:
    return Pool(schedd=schedd_name(options))


def _remove(options: Options) -> int:
    force = "forcex" in options
    done = "removed locally (remote state unknown)" if force else "marked for removal"
    return _act(options, _Wording("rm", "remove", done), partial(_pool(options).remove, force=force))


def _release(options: Options) -> int:
    wording = _Wording("release", "release", "released")
    return _act(options, wording, _pool(options).release, is_restored="restored" in options)


def _vacate(options: Options) -> int:
    fast = "fast" in options
    wording = _Wording("vacate-job", "vacate", "fast-vacated" if fast else "vacated")
    return _act(options, wording, partial(_pool(options).vacate_jobs, fast=fast))


def _command(name: str, run: Callable[[Options], int], about: str, *flags: Flag) -> Subcommand:
    return Subcommand(
        name,
        run,
        arguments=JOBS,
        about=about,
        flags=[
            Flag("all", "Every job that you may change."),
            CONSTRAINT,
            NAME,
            *flags,
        ],
        rare_flags=[POOL],
        examples=[
            "12.3",
            "12 13" + " -reason 'wrong input file'" * (_REASON in flags),
            "-constraint 'JobBatchName == \"sweep\"'",
            "-all",
        ],
    )


RM = _command(
    "rm",
    _remove,
    "Running jobs are stopped, and all go to the history.",
    _REASON,
    Flag(
        "forcex", "Drop removed jobs (state X) that linger in the queue, without waiting for their machines."
    ),
)
HOLD = _command(
    "hold",
    lambda options: _act(options, _Wording("hold", "hold", "held"), _pool(options).hold),
    "A job that was running starts again from the beginning when it is released.",
    _REASON,
)
RELEASE = _command(
    "release",
    _release,
    "`pycondor q -hold` says why they were held: put that right first.",
    _REASON,
    Flag("restored", "The jobs that a restore has held: yours, or for an administrator everyone's."),
)
VACATE_JOB = _command(
    "vacate-job",
    _vacate,
    "They get their signal, and time to save and exit. They then run again, from any checkpoint.",
    _REASON,
    Flag("fast", "Kill them at once."),
)
SUSPEND = _command(
    "suspend",
    lambda options: _act(options, _Wording("suspend", "suspend", "suspended"), _pool(options).suspend),
    "They keep their slots and their memory until `pycondor continue`.",
)
CONTINUE = _command(
    "continue",
    lambda options: _act(options, _Wording("continue", "continue", "continued"), _pool(options).resume),
    "A job that its machine's policy has suspended goes on only when that policy says so.",
)
