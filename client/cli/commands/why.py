"""`pycondor why` and `pycondor story`"""

import shlex
import time
from dataclasses import replace

from ....classad.printing import format_value
from ....classad.vocabulary import WAIT_REASON, JobId
from ....protocol.commands.queue import QueryJobs, Selection
from ....protocol.identity import Service
from ..._display.job_columns import job_id
from ..._display.terminal import say
from ..._errors import PoolError
from ..._jobs.operations import collect
from ..._jobs.selection import OwnJobs, select
from ..._jobs.why import why
from ..._pool import Pool
from ..._results import Explanation
from ..._rpc.connect import LocalNode
from ..._rpc.transport import run_blocking
from ..args.flags import Options, Subcommand, UsageError
from ..args.selectors import NAME, is_batch, name_flag, one_job, schedd_name, selectors
from ..output.listing import local_node

_MOST_EXPLAINED = 5


def explain_jobs(node: LocalNode, selection: Selection) -> int:
    """One of each cluster's jobs for each reason that they have. Gives how many jobs were selected."""
    request = QueryJobs(selection, ["ClusterId", "ProcId", WAIT_REASON])
    ads = run_blocking(collect(node, Service.SCHEDD, request))
    alike: dict[tuple[int, object], list[JobId]] = {}
    for ad in [ad for ad in ads if WAIT_REASON in ad] or ads[:1]:
        alike.setdefault((ad["ClusterId"], ad.get(WAIT_REASON)), []).append(job_id(ad))
    for index, jobs in enumerate(list(alike.values())[:_MOST_EXPLAINED]):
        if index:
            say("")
        _show(run_blocking(why(node, jobs[0])), len(jobs) - 1, node.schedd)
    if others := list(alike.values())[_MOST_EXPLAINED:]:
        say(f"Another {sum(map(len, others))} job(s) wait too, such as {others[0][0]}. Name one to see why.")
    return len(ads)


def explain_machines(node: LocalNode, names: list[str]) -> None:
    """With no names, the pool's first few."""
    every = names or sorted({str(ad["Machine"]) for ad in Pool().ads(attributes=["Machine"])})
    for name in names or every[:_MOST_EXPLAINED]:
        _show(run_blocking(why(node, name)), schedd=node.schedd)
    if not names and (others := every[_MOST_EXPLAINED:]):
        say(f"There are {len(others)} more machine(s), such as {others[0]}. Name one with -machine.")


def _show(found: Explanation, more: int = 0, schedd: str | None = None) -> None:
    if found.state == "machine":
        say(f"{found.subject}: {found.reason}.")
    else:
        who = f"Job {found.subject}" + (f" and {more} more are" if more else " is")
        say(f"{who} {found.state}: {found.reason.rstrip('.')}.")
    for line in found.details:
        say(line)
    if found.changes:
        words = ["pycondor", "qedit", *name_flag(schedd), found.subject]
        words += [word for name, value in found.changes.items() for word in (name, format_value(value))]
        say(f"This makes that change: {shlex.join(words)}")


def _explain_group(node: LocalNode, word: str, jobs: JobId | int | str) -> None:
    """Of a cluster or a batch: how its jobs have fared, and why those that wait do."""
    from ..output.report_text import short_form

    report = Pool(schedd=node.schedd).report(jobs)
    if report.total <= 1:
        _show(run_blocking(why(node, str(report.clusters[0]) if report.total else word)), schedd=node.schedd)
        return
    if report.idle + report.held < report.total:
        kind = "Batch" if isinstance(jobs, str) else "Cluster"
        say(f"{kind} {word} has {report.total} jobs: {report.counts}.")
    # The explanations below tell of the held jobs.
    for line in short_form(replace(report, holds=[], held=0), shlex.join([*name_flag(node.schedd), word])):
        say(line)
    if report.idle or report.held:
        explain_jobs(node, select([jobs, *report.reruns], None))


def _why(options: Options) -> int:
    node = local_node(schedd_name(options))
    if not all(options.words):
        raise UsageError("a job or a machine is named by an empty word. Write `pycondor why 12.3`.")
    if not options.words and not explain_jobs(node, select(OwnJobs(), None)):
        say("You have no jobs in the queue. `pycondor why MACHINE` says why a machine is idle.")
    for word in options.words:
        if word.isascii() and word.isdigit():
            _explain_group(node, word, selectors([word])[0])
            continue
        if word.count(".") <= 1:
            selectors([word])
        try:
            _show(run_blocking(why(node, word)), schedd=node.schedd)
        except PoolError:  # It is no machine.
            if not is_batch(Pool(schedd=node.schedd), word):
                raise
            _explain_group(node, word, word)
    return 0


def _story(options: Options) -> int:
    pool = Pool(schedd=schedd_name(options))
    if len(options.words) != 1 or not (job := one_job(pool, options.words[0])):
        raise UsageError("name one job, as in `pycondor story 12.3`.")
    entries = pool.story(job)
    width = max((len(f"{each.daemon}@{each.node}") for each in entries), default=0)
    for each in entries:
        stamp = time.strftime("%m/%d %H:%M:%S", time.localtime(each.time))
        say(f"{stamp}.{int(each.time % 1 * 1000):03} {f'{each.daemon}@{each.node}':{width}}  {each.text}")
    return 0


WHY = Subcommand(
    "why",
    _why,
    arguments="[CLUSTER[.PROC] | BATCH | MACHINE]...",
    about="For a waiting job it counts the machines that each clause rejects, and gives the smallest change "
    "that would let it run. For a cluster or a batch it also says how its other jobs ended. "
    "With no argument it explains your own jobs.",
    flags=[NAME],
    examples=["", "12.3", "node7"],
)
STORY = Subcommand(
    "story",
    _story,
    arguments="CLUSTER[.PROC]",
    about="It gathers the lines about the job from the logs of its submit node and of every machine that "
    "ran it, and puts them on one clock.",
    flags=[NAME],
    examples=["12.3"],
)
