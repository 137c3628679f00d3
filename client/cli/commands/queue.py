"""`pycondor q`"""

import time
from collections import Counter
from functools import partial

from ....classad import ClassAd
from ....classad.vocabulary import JobStatus
from ....protocol.commands.queue import QueryJobs, ScheddInfo, Tally
from ....protocol.identity import Service
from ..._display.table import Table, as_text
from ..._display.terminal import columns, on_terminal, one_line, say, write_styled
from ..._jobs.operations import query
from ..._jobs.selection import OwnJobs, select
from ..._rpc.transport import run_blocking
from ..args.flags import Flag, Options, Subcommand, UsageError
from ..args.selectors import CONSTRAINT, JOBS, NAME, constraint, schedd_name, selectors
from ..output import queue_tables as tables
from ..output.listing import FORM_FLAGS, chosen_form, local_node, print_jobs, print_schedd_warnings
from ..output.node_tables import NODE_ATTRIBUTES, NODES_FLAG, failed_node_notes, node_table, nodes_of

_STATES = {
    "idle": "JobStatus == 1",
    "run": "JobStatus == 2 || JobStatus == 6 || JobStatus == 7",
    "hold": "JobStatus == 5",
}
_OTHER_VIEWS = ("batch", "nobatch", "totals", "nodes", "dag", "global", "limit", "wide")


def _queue(options: Options) -> int:
    state = options.one_of(*_STATES)
    form = chosen_form(options, "batch", "totals", "nodes", "dag", of_jobs=True)
    named = selectors([*options.words, *options.values("submitter")])
    if "allusers" in options and any(isinstance(selector, str) for selector in named):
        raise UsageError("-allusers and an owner's name cannot be used together. Choose one.")
    only_mine = not named and "allusers" not in options
    whose = OwnJobs() if only_mine else named or None
    request = QueryJobs(
        select(whose, constraint(options, state and _STATES[state])), limit=options.count("limit")
    )
    if "better-analyze" in options:
        from .why import explain_jobs

        options.one_of("better-analyze", *_OTHER_VIEWS, *(flag.name for flag in FORM_FLAGS))
        if not explain_jobs(local_node(schedd_name(options)), request.selection):
            say("No such job is in the queue.")
        return 0
    layout = options.one_of("batch", "dag" if "dag" in options else "nobatch", "totals", "nodes")
    request.selection.with_nodes = layout == "dag" or (not form and layout in (None, "batch"))
    view = state if state and layout in (None, "nobatch") else layout or "batch"
    notes = tables.NOTE_ATTRIBUTES + tables.CLAIM_ATTRIBUTES + NODE_ATTRIBUTES if on_terminal() else []
    request.projection = form.projection if form else tables.PROJECTIONS[view] + notes
    request.is_summary = not form and view in ("batch", "totals")

    is_cut = view in ("nobatch", "dag") and on_terminal() and "wide" not in options
    new_table = partial(tables.job_table, view, max(columns(), 80) if is_cut else None)

    def show(schedd: ScheddInfo, jobs: list[ClassAd], filled: Table | None = None) -> bool:
        print_schedd_warnings(schedd)
        if form:
            return form.show(form.add(jobs))
        if (table := filled or new_table()) and not filled:
            table.add(tables.under_their_dags(jobs) if view == "dag" else jobs)
        return write_styled(as_text(_report(request, schedd, jobs, view, table)))

    if options.one_of("global", "name") == "global":
        from .every_schedd import EverySchedd

        answers = EverySchedd(request)
        if all(show(*answer) for answer in answers) and form:
            form.show(form.end())
        return 1 if answers.has_failed else 0
    node = local_node(schedd_name(options))
    if form:
        print_jobs(node, request, form)
    else:
        jobs: list[ClassAd] = []
        table = None if view == "dag" else new_table()

        def take(lot: list[ClassAd]) -> None:
            jobs.extend(lot)
            if table:  # Meanwhile the schedd prepares the next lot.
                table.add(lot)

        show(run_blocking(query(node, Service.SCHEDD, request, take)), jobs, table)
    return 0


def _report(
    request: QueryJobs, schedd: ScheddInfo, jobs: list[ClassAd], view: str, table: Table | None
) -> list[str]:
    is_whole = not request.selection.jobs and request.selection.constraint is None and request.limit is None

    lines = [
        "",
        "",
        one_line(f"-- Schedd: {schedd.name} : {schedd.address} @ {time.strftime('%m/%d/%y %H:%M:%S')}"),
    ]
    if view == "batch":
        lines += [*tables.batch_lines(jobs, whole_clusters=is_whole), ""]
    elif view == "nodes":
        lines += [*node_table().lines(nodes_of(jobs)), ""]
    elif table:
        lines += [*table.lines(), ""]

    statuses = tables.count_statuses(jobs)
    lines.append(tables.totals_line("query", statuses))
    if request.selection.mine and is_whole:
        lines.append(one_line(tables.totals_line(schedd.caller, statuses)))
    lines += [tables.totals_line("all users", _all_statuses(schedd.all_users)), ""]

    if on_terminal():
        notes = [] if view == "idle" else tables.reason_notes(jobs, JobStatus.IDLE)
        notes += [] if view == "hold" else tables.reason_notes(jobs, JobStatus.HELD)
        notes += tables.claim_notes(jobs) + ([] if view == "nodes" else failed_node_notes(jobs))
        lines += [*notes, ""] if notes else []
    return lines


def _all_statuses(tally: Tally) -> Counter[int]:
    return Counter(
        {
            JobStatus.IDLE: tally.idle,
            JobStatus.RUNNING: tally.running - tally.suspended,
            JobStatus.SUSPENDED: tally.suspended,
            JobStatus.HELD: tally.held,
            JobStatus.REMOVED: tally.leaving + tally.removed,
            JobStatus.COMPLETED: tally.completed,
        }
    )


Q = Subcommand(
    "q",
    _queue,
    arguments=JOBS,
    about="By default it shows your own, with a line for each batch. On a terminal it adds why jobs "
    "are idle or held. Finished jobs are in `pycondor history`.",
    flags=[
        Flag("batch", "A line for each batch name, or cluster without one."),
        Flag("nobatch", "A line for each job. ST is I idle, R running, H held, C completed or X removed."),
        Flag("idle", "Only idle jobs, with what they request and why they wait."),
        Flag("run", "Only running jobs, with where they run.", also=["running"]),
        Flag("hold", "Only held jobs, with the reasons.", also=["held"]),
        NODES_FLAG,
        Flag("dag", "A line for each job, with each DAG's nodes beneath it."),
        Flag("totals", "Only the totals."),
        Flag("better-analyze", "Why they wait, as `pycondor why` says it.", also=["analyze"]),
        Flag("allusers", "Everyone's jobs."),
        Flag("submitter OWNER", "That owner's jobs.", repeats=True),
        NAME,
        Flag("global", "Every submit node's queue. It exits 1 if one of them does not answer."),
        CONSTRAINT,
        Flag("limit N", "At most N jobs."),
        Flag("wide", "Do not cut commands at the terminal's edge."),
        *FORM_FLAGS,
    ],
    examples=[
        "",
        "-nobatch 12",
        "-hold",
        "-constraint 'RequestMemory > 1024' -af:jh Cmd RequestMemory",
        "12.0 -long",
    ],
)
