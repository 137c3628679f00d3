"""`pycondor history`"""

from collections.abc import Sequence
from contextlib import suppress

from ....classad import ClassAd, Expr, endings
from ....classad.endings import Ending, ending_of, has_exited
from ....classad.parallel import NODES
from ....classad.vocabulary import JobId, JobStatus
from ....protocol.commands.queue import QueryHistory, Selection
from ....protocol.identity import Role
from ..._display.job_columns import OWNER, STATUS, job_id, run_time, shown_command
from ..._display.table import Column, Table, as_text, date, text, whole
from ..._display.terminal import Style, on_terminal, write_styled
from ..._jobs.selection import parse_selector, select
from ..._rpc.connect import LocalNode
from ..._rpc.transport import run_blocking
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import CONSTRAINT, JOBS, NAME, constraint, expression, schedd_name, selectors
from ..output.listing import (
    FORM_FLAGS,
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
from ..output.queue_tables import CLAIM_ATTRIBUTES, claim_notes

# A removed job has no CompletionDate.
_END = (
    f"((CompletionDate ?: 0) > 0 || JobStatus != {JobStatus.REMOVED} ? CompletionDate : EnteredCurrentStatus)"
)


def _completion(ad: ClassAd) -> str:
    moment = whole(ad, "CompletionDate")
    return date(moment) if moment else ""


def _ended(ad: ClassAd) -> str:
    if not has_exited(ad):
        return "by policy" if ending_of(ad) is Ending.FAILED else "removed"
    if ad.get("ExitBySignal"):
        return f"signal {whole(ad, 'ExitSignal')}"
    if ending_of(ad) is Ending.SUCCEEDED:
        return "ok"
    code = whole(ad, "ExitCode")
    return "node failed" if code == whole(ad, "JobSuccessExitCode") else f"exit {code}"


_ENDED = Column("ENDED", _ended, 9, styles={"ok": Style.GREEN, "removed": Style.YELLOW, "": Style.RED})


class HistoryTable(Form):
    def __init__(self, max_width: int | None = None, added: Sequence[Column] = ()) -> None:
        self.projection = [
            "ClusterId", "ProcId", "Owner", "QDate", "RemoteWallClockTime", "JobStatus", "CompletionDate",
            "Cmd", "Arguments", "Args", "JobDescription", *CLAIM_ATTRIBUTES, *NODE_ATTRIBUTES,
            *(endings.ATTRIBUTES if on_terminal() else ()),
        ]  # fmt: skip
        self._table = Table(
            [
                Column(" ID", job_id, 7),
                OWNER,
                Column("SUBMITTED", lambda ad: date(whole(ad, "QDate")), 11),
                Column("RUN_TIME    ", run_time, right=True),
                _ENDED if on_terminal() else STATUS,
                Column("COMPLETED", _completion, 11),
                Column("CMD", lambda ad: shown_command(ad, text(ad, "Cmd"))),
                *added,
            ],
            max_width=max_width,
        )
        self._begun = False
        self._noteworthy: list[ClassAd] = []

    def show(self, text: str) -> bool:
        return write_styled(text)

    def add(self, ads: list[ClassAd]) -> str:
        lines = self._table.rows(ads) if self._begun else self._table.lines(ads)
        self._begun = True
        self._noteworthy += (ad for ad in ads if "NumClaimFailures" in ad or NODES in ad)
        return as_text(lines)

    def end(self) -> str:
        notes = claim_notes(self._noteworthy) + failed_node_notes(self._noteworthy) if on_terminal() else []
        return self.add([]) + as_text(["", *notes] if notes else [])


class NodeTable(HistoryTable):
    def __init__(self, max_width: int | None) -> None:
        super().__init__()
        self.projection, self._table = NODE_ATTRIBUTES, node_table(max_width)

    def add(self, ads: list[ClassAd]) -> str:
        return super().add(nodes_of(ads))


def _history(options: Options) -> int:
    form = chosen_form(options, "nodes", "extract", of_jobs=True) or _table(options)
    has_failed = endings.HAS_FAILED if "failed" in options else None
    narrowing = constraint(options, form.constraint, has_failed, _has_ended_since(options))
    selection = select(selectors(options.words) or None, narrowing)
    place = options.one_of("name", "local", "file", "userlog")
    if _is_forwards(options) or place in ("file", "userlog") or {"since", "scanlimit"} & options.uses.keys():
        _print_scanned(options, selection, form)
    else:
        print_jobs(_node(options), QueryHistory(selection, limit=_count(options, "limit")), form)
    return 0


def _table(options: Options) -> Form:
    if (path := options.value("extract")) is not None:
        from ..output.extract import Extract

        for other in ("nodes", "aaf", "wide"):
            options.one_of("extract", other)
        return Extract(path, options.value("file"), is_latest_first=not _is_forwards(options))
    if options.one_of("nodes", "aaf") == "nodes":
        return NodeTable(chosen_width(options))
    added, needed = added_columns(options)
    table = HistoryTable(chosen_width(options), added)
    table.projection = joined(table.projection, needed)
    return table


def _is_forwards(options: Options) -> bool:
    return options.one_of("forwards", "backwards") == "forwards" or (
        "userlog" in options and "backwards" not in options
    )


def _node(options: Options) -> LocalNode:
    node = local_node(schedd_name(options))
    if "local" in options and node.has_role and Role.SUBMIT not in node.roles:
        raise UsageError("-local needs a submit node, as only those keep a history. Leave it out.")
    return node


def _count(options: Options, flag: str) -> int | None:
    """As for condor_history, 0 and -1 are no limit."""
    return None if options.value(flag) == "-1" else options.count(flag) or None


def _has_ended_since(options: Options) -> str | None:
    """It is no place to stop at: a job that `leave_in_queue` kept comes after some that ended later."""
    if (source := options.value("completedsince")) is None:
        return None
    moment = expression(source, "completedsince").evaluate()
    if isinstance(moment, bool) or not isinstance(moment, int | float) or not abs(moment) < 2**63:
        raise UsageError(
            f"-completedsince takes seconds since 1970, such as 'time() - 3600', not {source!r}."
        )
    return f"{_END} > {moment}"


def _stop(options: Options) -> Expr | None:
    """What is true of the latest job that -since leaves out."""
    if (source := options.value("since")) is None:
        return None
    with suppress(ValueError):
        match parse_selector(source):
            case JobId(cluster, proc):
                return Expr.parse(f"ClusterId == {cluster} && ProcId == {proc}")
            case int(cluster):
                return Expr.parse(f"ClusterId == {cluster}")
    if not any(each.isalpha() or each in "=<>" for each in source):  # 2027-11-12 would be a subtraction.
        raise UsageError(
            f"-since takes a job, a cluster or a condition on jobs, not {source!r}. "
            "For a time, use -completedsince."
        )
    return expression(source, "since")


def _print_scanned(options: Options, selection: Selection, form: Form) -> None:
    """For what the schedd cannot do: read a file, go forwards, or stop at a job that is not selected."""
    from ..._jobs.scan import Scan, scan_history
    from ..args.ad_files import read_jobs, read_logged_jobs

    scan = Scan(selection, _count(options, "limit"), _stop(options), _count(options, "scanlimit"))

    def show(ads: list[ClassAd]) -> bool:
        return form.show(form.add(ads))

    is_forwards = _is_forwards(options)
    if (path := options.value("userlog")) is not None:
        show(scan.take_all(read_logged_jobs(path)[::-1], is_forwards=is_forwards))
    elif (path := options.value("file")) is not None:
        show(scan.take_all(read_jobs(path, "file")[::-1], is_forwards=is_forwards))
    else:
        history = scan_history(_node(options), scan, form.projection, show, is_forwards=is_forwards)
        if schedd := run_blocking(history):
            print_schedd_warnings(schedd)
    form.show(form.end())


HISTORY = Subcommand(
    "history",
    _history,
    arguments=JOBS,
    about="The latest comes first. On a terminal, ENDED says how each job ended. In a pipe, ST is C for "
    "a job that ended by itself, whatever its exit code, and X for one that was removed.",
    flags=[
        Flag("failed", "Only jobs that ended with a bad exit code or a signal, or that a policy removed."),
        NAME,
        CONSTRAINT,
        Flag("limit N", "At most N jobs. 0 is no limit.", also=["match"]),
        NODES_FLAG,
        *FORM_FLAGS,
    ],
    rare_flags=[
        *TABLE_FLAGS,
        *RARE_FORM_FLAGS,
        Flag("since JOB|EXPR", "Only what came after that job or cluster, or the last for which EXPR holds."),
        Flag("completedsince TIME", "Only jobs that ended after TIME, in seconds since 1970."),
        Flag("scanlimit N", "Look at only N jobs, whether or not they are selected."),
        Flag("forwards", "The earliest first."),
        Flag("backwards", "The latest first. This is the default."),
        Flag("userlog FILE", "The jobs of that event log, in the order of their ids. It needs no pool."),
        Flag("file FILE", "The ads in FILE (- for stdin): a history file of HTCondor's, or a saved -long."),
        Flag("extract FILE", "Write the jobs' whole ads to FILE, for -file, in place of listing them."),
        Flag("local", "This node's own history, and an error if it is no submit node."),
        Flag("schedd", "A schedd's history. This is the default."),
        Flag("stream-results", "Print jobs as they arrive. This is the default, except with -forwards."),
        POOL,
    ],
    refused={
        **dict.fromkeys(
            ("startd", "epochs", "transfer-history", "daemon", "type"),
            "The history has only jobs, each as it ended. `pycondor story JOB` shows a job's runs.",
        ),
        **dict.fromkeys(
            ("search", "directory", "no-librarian"),
            "The history is one database, with no rotated files or index. To read a file, use -file.",
        ),
        "diagnostic": "`pycondor doctor` checks the connection.",
        "inherit": "Only HTCondor's daemons use it.",
    },
    examples=[
        "-limit 10",
        "12 -af:jh ExitCode RemoteWallClockTime MemoryUsage",
        "-failed 12",
        "-since 12.3 -af:j ExitCode",
    ],
)
