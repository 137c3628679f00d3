"""`pycondor history`"""

from ....classad import ClassAd, endings
from ....classad.endings import Ending, ending_of, has_exited
from ....classad.parallel import NODES
from ....protocol.commands.queue import QueryHistory
from ..._display.job_columns import OWNER, STATUS, job_id, run_time, shown_command
from ..._display.table import Column, Table, as_text, date, text, whole
from ..._display.terminal import Style, on_terminal, write_styled
from ..._jobs.selection import only_failed, select
from ..args.flags import Flag, Options, Subcommand
from ..args.selectors import CONSTRAINT, JOBS, NAME, constraint, schedd_name, selectors
from ..output.listing import FORM_FLAGS, Form, chosen_form, local_node, print_jobs
from ..output.node_tables import NODE_ATTRIBUTES, NODES_FLAG, failed_node_notes, node_table, nodes_of
from ..output.queue_tables import CLAIM_ATTRIBUTES, claim_notes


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
    def __init__(self) -> None:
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
            ]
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
    def __init__(self) -> None:
        super().__init__()
        self.projection, self._table = NODE_ATTRIBUTES, node_table()

    def add(self, ads: list[ClassAd]) -> str:
        return super().add(nodes_of(ads))


def _history(options: Options) -> int:
    form = chosen_form(options, "nodes", of_jobs=True) or (
        NodeTable() if "nodes" in options else HistoryTable()
    )
    narrowing = only_failed(constraint(options)) if "failed" in options else constraint(options)
    selection = select(selectors(options.words) or None, narrowing)
    print_jobs(local_node(schedd_name(options)), QueryHistory(selection, limit=options.count("limit")), form)
    return 0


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
        Flag("limit N", "At most N jobs.", also=["match"]),
        NODES_FLAG,
        *FORM_FLAGS,
    ],
    examples=[
        "-limit 10",
        "12 -af:jh ExitCode RemoteWallClockTime MemoryUsage",
        "-failed 12",
    ],
)
