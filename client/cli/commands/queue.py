"""`pycondor q`"""

import time
from collections import Counter
from collections.abc import Callable, Iterable

from ....classad import ClassAd
from ....classad.vocabulary import JobStatus
from ....protocol.commands.queue import QueryJobs, ScheddInfo, Selection, Tally
from ....protocol.identity import Service
from ..._display.job_columns import job_id
from ..._display.table import Table, as_text
from ..._display.terminal import columns, on_terminal, one_line, say, write_styled
from ..._jobs.operations import query
from ..._jobs.selection import OwnJobs, select
from ..._rpc.transport import run_blocking
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import CONSTRAINT, JOBS, NAME, constraint, expression, schedd_name, selectors
from ..output import queue_tables as tables
from ..output.listing import (
    FORM_FLAGS,
    FORM_NAMES,
    RARE_FORM_FLAGS,
    TABLE_FLAGS,
    Form,
    added_columns,
    chosen_form,
    chosen_width,
    joined,
    local_node,
    print_jobs,
    print_schedd_warnings,
)
from ..output.node_tables import NODE_ATTRIBUTES, NODES_FLAG, failed_node_notes, node_table, nodes_of

_STATES = {
    "idle": "JobStatus == 1",
    "run": "JobStatus == 2 || JobStatus == 6 || JobStatus == 7",
    "hold": "JobStatus == 5",
    "hold-codes": "JobStatus == 5",
}
_IS_WAITING = f"{_STATES['idle']} || {_STATES['hold']}"
_IS_OF_FACTORY = "JobMaterializeNextProcId =!= undefined"
_LAYOUTS = ("batch", "totals", "nodes", "dag", "io", "factory")
_ELSEWHERE = ("global", "schedd-constraint", "userlog", "jobads")
# The views whose lines can be made only when all the jobs have come.
_ARRANGED: dict[str, Callable[[list[ClassAd]], Iterable[ClassAd]]] = {
    "dag": tables.under_their_dags,
    "hold-codes": tables.first_of_each_hold_code,
    "factory": tables.factories,
}


class _Tables:
    """The table that the flags ask for, with its banner and totals."""

    def __init__(
        self, options: Options, request: QueryJobs, form: Form | None = None, view: str = ""
    ) -> None:
        """A `form` takes the table's place, and a `view` that of the one that the flags ask for."""
        self._request, self._form = request, form
        state, time_flag = options.one_of(*_STATES), options.one_of(*tables.TIME_COLUMNS)
        layout = options.one_of(*_LAYOUTS)
        options.one_of("hold-codes", *_LAYOUTS)
        if layout in ("batch", "totals", "nodes"):
            options.one_of(layout, "nobatch")
            options.one_of(layout, "aaf")
        is_by_job = "nobatch" in options or "aaf" in options or time_flag
        self.view = "form" if form else view or layout or state or ("nobatch" if is_by_job else "batch")
        if time_flag and self.view not in ("nobatch", "dag", "run"):
            raise UsageError(
                f"-{time_flag} changes RUN_TIME, which -{self.view} does not show. Leave it out."
            )
        self._most_rows = None
        if self.view in ("factory", "hold-codes"):  # A line stands for many jobs, and needs them all.
            self._most_rows, request.limit = request.limit, None
        self._time, for_time = tables.TIME_COLUMNS[time_flag or "cumulative-time"]
        self._added, for_added = added_columns(options)
        is_cut = self.view in ("nobatch", "dag") and on_terminal() and "wide" not in options
        self._width = max(columns(), 80) if is_cut and not self._added else chosen_width(options)

        notes = tables.NOTE_ATTRIBUTES + tables.CLAIM_ATTRIBUTES + NODE_ATTRIBUTES if on_terminal() else []
        request.projection = joined(
            form.projection if form else [],
            tables.PROJECTIONS["totals" if form else self.view],
            notes,
            for_time,
            for_added,
        )
        request.selection.with_nodes = layout in ("dag", "batch") or (
            not (layout or form) and "nobatch" not in options
        )
        request.is_summary = self.view in ("batch", "totals")

    def new_table(self) -> Table | None:
        return tables.job_table(self.view, self._width, self._time, self._added)

    def show(self, source: ScheddInfo | str, jobs: list[ClassAd], filled: Table | None = None) -> bool:
        """`source` is the schedd, or the title of a file. `filled` is a `new_table` that has the jobs."""
        request = self._request
        is_whole = (
            not request.selection.jobs and request.selection.constraint is None and request.limit is None
        )
        title = source if isinstance(source, str) else f"Schedd: {source.name} : {source.address}"
        lines = ["", "", one_line(f"-- {title} @ {time.strftime('%m/%d/%y %H:%M:%S')}")]
        if form := self._form:
            # Its separators may be any characters, so it is not written with the styled lines.
            write_styled(as_text(lines) if form.has_title else "")
            has_reader = form.show(form.add(jobs) + form.end())
            if not form.has_totals:
                return has_reader
            lines = [""]
        elif self.view == "batch":
            lines += [*tables.batch_lines(jobs, whole_clusters=is_whole, max_width=self._width), ""]
        elif self.view == "nodes":
            lines += [*node_table(self._width).lines(nodes_of(jobs)), ""]
        elif filled:
            lines += [*filled.lines(), ""]
        elif table := self.new_table():
            rows = list(_ARRANGED[self.view](jobs)) if self.view in _ARRANGED else jobs
            lines += [*table.lines(rows[: self._most_rows]), ""]

        statuses = tables.count_statuses(jobs)
        lines.append(tables.totals_line("query", statuses))
        if isinstance(source, ScheddInfo):
            if request.selection.mine and is_whole:
                lines.append(one_line(tables.totals_line(source.caller, statuses)))
            lines.append(tables.totals_line("all users", _all_statuses(source.all_users)))
        return write_styled(as_text([*lines, "", *(self._notes(jobs) if on_terminal() else ())]))

    def _notes(self, jobs: list[ClassAd]) -> list[str]:
        notes = [] if self.view == "idle" else tables.reason_notes(jobs, JobStatus.IDLE)
        notes += [] if self.view in ("hold", "hold-codes") else tables.reason_notes(jobs, JobStatus.HELD)
        notes += tables.claim_notes(jobs) + ([] if self.view == "nodes" else failed_node_notes(jobs))
        return [*notes, ""] if notes else []


def _queue(options: Options) -> int:
    if {"better-analyze", "reverse-analyze", "machine"} & options.uses.keys():
        return _analyze(options)
    form = chosen_form(
        options, *_LAYOUTS, "hold-codes", *tables.TIME_COLUMNS, of_jobs="autocluster" not in options
    )
    if "stream-results" in options and not form:
        raise UsageError("-stream-results needs -af, -format, -long or -json. A table needs all its rows.")
    limit = options.count("limit")
    if "autocluster" in options:
        form, limit = _autoclusters(options, form, limit), None
    request = QueryJobs(
        _selection(options, form.constraint if form else None), form.projection if form else None, limit
    )
    output = form if form and not (form.has_title or form.has_totals) else _Tables(options, request, form)

    is_global = "global" in options or "schedd-constraint" in options
    place = options.one_of(
        "global" if "global" in options else "schedd-constraint", "name", "userlog", "jobads"
    )
    if is_global:
        return _list_every_queue(options, request, output)
    if place in ("userlog", "jobads"):
        _list_file(options, request, output)
    elif isinstance(output, Form):
        print_jobs(local_node(schedd_name(options)), request, output)
    else:
        _list_queue(options, request, output)
    return 0


def _autoclusters(options: Options, form: Form | None, limit: int | None) -> Form:
    from ..output.autoclusters import Autoclusters

    of_jobs = (*_LAYOUTS, *tables.TIME_COLUMNS, "nobatch", "hold-codes", "aaf", "print-format", "userlog")
    for other in (*of_jobs, "global", "schedd-constraint", "stream-results"):
        options.one_of("autocluster", other)
    return Autoclusters(form, limit, chosen_width(options))


def _selection(options: Options, condition: str | None = None) -> Selection:
    state = options.one_of(*_STATES)
    named = selectors([*options.words, *options.values("submitter")])
    if "allusers" in options and any(isinstance(selector, str) for selector in named):
        raise UsageError("-allusers and an owner's name cannot be used together. Choose one.")
    only_mine = not named and "allusers" not in options
    of_factory = _IS_OF_FACTORY if "factory" in options else None
    narrowing = constraint(options, state and _STATES[state], of_factory, condition)
    return select(OwnJobs() if only_mine else named or None, narrowing)


def _list_queue(options: Options, request: QueryJobs, output: _Tables) -> None:
    jobs: list[ClassAd] = []
    table = None if output.view in _ARRANGED else output.new_table()

    def take(lot: list[ClassAd]) -> None:
        jobs.extend(lot)
        if table:  # Meanwhile the schedd prepares the next lot.
            table.add(lot)

    schedd = run_blocking(query(local_node(schedd_name(options)), Service.SCHEDD, request, take))
    print_schedd_warnings(schedd)
    output.show(schedd, jobs, table)


def _list_every_queue(options: Options, request: QueryJobs, output: Form | _Tables) -> int:
    from .every_schedd import EverySchedd

    source = options.value("schedd-constraint")
    answers = EverySchedd(request, None if source is None else expression(source, "schedd-constraint"))
    for schedd, jobs in answers:
        print_schedd_warnings(schedd)
        if not (output.show(output.add(jobs)) if isinstance(output, Form) else output.show(schedd, jobs)):
            break
    else:
        if isinstance(output, Form):
            output.show(output.end())
    return 1 if answers.has_failed else 0


def _list_file(options: Options, request: QueryJobs, output: Form | _Tables) -> None:
    from ..._jobs.scan import Scan
    from ..args.ad_files import read_jobs, read_logged_jobs

    if (path := options.value("userlog")) is not None:
        title, every = f"Userlog: {path}", read_logged_jobs(path)
    else:
        syntax, path = options.uses["jobads"][0]
        title, every = f"File: {path}", sorted(read_jobs(path, "jobads", syntax), key=job_id)
    jobs = Scan(request.selection, request.limit).take(every)
    if isinstance(output, Form):
        output.show(output.add(jobs) + output.end())
    else:
        output.show(title, jobs)


def _analyze(options: Options) -> int:
    from .why import explain_jobs, explain_machines

    flag = next(each for each in ("better-analyze", "reverse-analyze", "machine") if each in options)
    others = (
        *_LAYOUTS,
        *_ELSEWHERE,
        *tables.TIME_COLUMNS,
        *FORM_NAMES,
        "nobatch",
        "limit",
        "aaf",
        "hold-codes",
    )
    for other in (*others, "autocluster", "wide", "stream-results"):
        options.one_of(flag, other)
    ways = {
        _way_to_analyze(word) for use in options.uses.get("better-analyze", ()) for word in use[0].split(",")
    }
    node = local_node(schedd_name(options))
    if "reverse" in ways or "reverse-analyze" in options:
        if options.words or {*_STATES, "constraint", "submitter"} & options.uses.keys() or "summary" in ways:
            raise UsageError(
                "a reverse analysis is of machines, against all waiting jobs. Give only -machine."
            )
        explain_machines(node, options.values("machine"))
    elif "machine" in options:
        raise UsageError("-machine needs -reverse-analyze. A job is always analysed against every machine.")
    elif "summary" in ways:
        request = QueryJobs(_selection(options, _IS_WAITING))
        _list_queue(options, request, _Tables(options, request, view="idle"))
    elif not explain_jobs(node, _selection(options)):
        say("No such job is in the queue.")
    return 0


def _way_to_analyze(word: str) -> str:
    """`priority` asks for what every analysis does."""
    for way in ("priority", "summary", "reverse"):
        if way.startswith(word.lower()):
            return way
    raise UsageError(f"-analyze has no qualifier {word!r}. Choose from priority, summary and reverse.")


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
        Flag(
            "better-analyze[:HOW]",
            "Why they wait, as `pycondor why` says it. HOW is summary, for a line each, or reverse.",
            also=["analyze", "analyse", "better-analyse"],
        ),
        Flag("allusers", "Everyone's jobs.", also=["all-users"]),
        Flag("submitter OWNER", "That owner's jobs.", repeats=True),
        NAME,
        Flag("global", "Every submit node's queue. It exits 1 if one of them does not answer."),
        CONSTRAINT,
        Flag("limit N", "At most N jobs."),
        *FORM_FLAGS,
    ],
    rare_flags=[
        *TABLE_FLAGS,
        *RARE_FORM_FLAGS,
        Flag("currentrun", "A line for each job, with the time of only its current or last run."),
        Flag("cumulative-time", "A line for each job, with the time of all its runs, as usual."),
        Flag("cputime", "A line for each job, with its processor time."),
        Flag("io", "A line for each job, with the bytes that were transferred."),
        Flag("hold-codes", "The first held job of each hold code and subcode."),
        Flag("factory", "A line for each cluster that has max_idle or max_materialize."),
        Flag("autocluster", "A line, or an ad, for each group of jobs that ask the same of a machine."),
        Flag("reverse-analyze", "Why machines are idle, as `pycondor why MACHINE` says it."),
        Flag("machine NAME", "With -reverse-analyze, only that machine.", repeats=True),
        Flag("userlog FILE", "The jobs of that event log, in place of a queue's. It needs no pool."),
        Flag("jobads[:FORM] FILE", "The ads in FILE (- for stdin), as -long or -json wrote them."),
        Flag("schedd-constraint EXPR", "As -global, for the schedds whose ads satisfy EXPR."),
        Flag("stream-results", "Print ads as they arrive, as -af, -format, -long and -json always do."),
        POOL,
    ],
    refused={
        "expert": "Errors have only one form.",
        "goodput": "`pycondor report` and `pycondor usage` show time that was lost.",
        "grid": "There is no grid universe.",
        "jobset": "There are no job sets. Group jobs with `submit -batch-name`.",
        "unmatchable": "-idle gives each job's reason, also when no machine can run it.",
        "verbose": "-better-analyze already names the machines. For whole ads, use -long.",
        **dict.fromkeys(
            ("mconstraint", "slotads", "userprios", "nouserprios"),
            "The negotiator does the analysis, with the pool's real machines and priorities.",
        ),
    },
    examples=[
        "",
        "-nobatch 12",
        "-hold",
        "-constraint 'RequestMemory > 1024' -af:jh Cmd RequestMemory",
        "12.0 -long",
    ],
)
