"""`pycondor rerun`"""

import os

from ..._display.terminal import one_line, say
from ..._errors import NoPoolError
from ..._jobs.rerun import Plan, carry_out, plan_rerun
from ..._jobs.run_files import kept_streams
from ..._jobs.selection import select
from ..._pool import Pool
from ..._report_results import Rerun
from ..._rpc.connect import LocalNode
from ..._rpc.transport import run_blocking
from ..args.flags import Flag, Options, Subcommand, UsageError
from ..args.selectors import CONSTRAINT, NAME, constraint, schedd_name, selectors
from ..output.listing import local_node
from ..output.report_text import ids
from .submit import warn


def _rerun(options: Options) -> int:
    pairs = (word.partition("=") for word in options.words if "=" in word)
    commands = {name.strip(): value.strip() for name, _, value in pairs}
    named, narrowing = selectors(word for word in options.words if "=" not in word), constraint(options)
    if not named and narrowing is None:
        raise UsageError(
            "name a cluster or a batch, as in `pycondor rerun 12`. `pycondor history -failed` lists them."
        )
    node, is_for_all = local_node(schedd_name(options)), "all" in options
    plan = run_blocking(plan_rerun(node, select(named or None, narrowing), commands, is_for_all=is_for_all))
    unfinished = f" {plan.unfinished} job(s) have not ended." if plan.unfinished else ""
    if not plan.clusters:
        say(f"No job has {'ended' if is_for_all else 'failed'}, so none was queued.{unfinished}")
        return 0
    if "wait" in options:
        from .run import in_some_pool, wait_and_report

        def work(pool: Pool, is_temporary: bool) -> int:
            return wait_and_report(pool, _queue(pool._node, plan, unfinished).submitted, is_temporary)

        return in_some_pool(Pool(schedd=node.schedd), work)
    if not (node.has_role or node.schedd or node.is_running()):
        raise NoPoolError(
            "no pool is running. Start `pycondor-master`, or add -wait to run the jobs in a temporary pool."
        )
    _queue(node, plan, unfinished)
    return 0


def _queue(node: LocalNode, plan: Plan, unfinished: str) -> Rerun:
    rerun = run_blocking(carry_out(node, plan))
    warn(map(one_line, rerun.warnings))
    for each in rerun.submitted:
        old = [old for old, new in rerun.jobs.items() if new.cluster == each.cluster]
        say(f"{each.count} job(s) submitted to cluster {each.cluster}, in place of {ids(old)}.")
    if files := kept_streams(plan.clusters[0][0]):
        say(f"The output now goes to files, such as {' and '.join(files.values())}.")
    if kept := rerun.kept_errors:
        more = f" and {len(kept) - 1} more such file(s)" if kept[1:] else ""
        say(f"The earlier standard error is kept in {kept[0].removeprefix(os.getcwd() + os.sep)}{more}.")
    if unfinished:
        say(unfinished.strip())
    return rerun


RERUN = Subcommand(
    "rerun",
    _rerun,
    arguments="[CLUSTER | CLUSTER.PROC | BATCH]... [NAME=VALUE]...",
    about="It queues the failed jobs again, with the arguments and file names that they had. A NAME=VALUE "
    "is a submit command that changes them. A job that has been rerun counts by its latest run, so the same "
    "command can be repeated until all have succeeded.",
    flags=[
        Flag("all", "Also the jobs that succeeded or were removed."),
        Flag("wait", "Wait for them as `run` does, in a temporary pool if none is running."),
        NAME,
        CONSTRAINT,
    ],
    examples=["12", "sweep request_memory=8GB", "-all 12.3"],
)
