"""What `q`, `history` and `status` share: the flags that choose a form, and printing ads as they arrive."""

from abc import ABC, abstractmethod
from contextlib import suppress

from ....classad import ClassAd
from ....protocol.commands.queue import QueryHistory, QueryJobs, ScheddInfo
from ....protocol.identity import Service
from ..._display.table import Column
from ..._display.terminal import one_line, say_on_stderr, write
from ..._jobs.operations import query
from ..._rpc.connect import LocalNode
from ..._rpc.transport import BlockingTransport, run_blocking
from ..args.flags import Flag, Options, UsageError

FORM_FLAGS = [
    Flag(
        "autoformat[:LETTERS] EXPR...",
        "Print these attributes or expressions, a line for each ad. Letters: j job id first, h headings, "
        "l labels, V quoted strings, r unevaluated, t tabs, a comma for commas, n a line for each value, "
        "g a blank line before each ad and no spaces, T numbers as lengths of time, Y numbers as dates.",
        also=["af"],
        repeats=True,
    ),
    Flag(
        "format FORMAT EXPR", "Print EXPR through a printf format. May be repeated.", also=["f"], repeats=True
    ),
    Flag("long[:FORM]", "Print whole ads, a line for each attribute. FORM: new, json or xml.", also=["l"]),
    Flag("json", "Print whole ads as a JSON array."),
    Flag("attributes A,B", "Print only these attributes, with -long or -json.", repeats=True),
]
RARE_FORM_FLAGS = [
    Flag("jsonl", "Print whole ads as JSON, one on each line."),
    Flag("xml", "Print whole ads as XML."),
    Flag("print-format FILE", "Print the table that FILE describes, with SELECT and WHERE.", shortest="pr"),
]
TABLE_FLAGS = [
    Flag(
        "aaf[:LETTERS] EXPR...",
        "Add these columns to the table. Letters: V, r, T and Y of -af.",
        repeats=True,
    ),
    Flag("wide[:WIDTH]", "Do not cut lines at the terminal's edge; or cut them at WIDTH.", shortest="w"),
]
FORM_NAMES = [flag.name for flag in (*FORM_FLAGS, *RARE_FORM_FLAGS)]


class Form(ABC):
    """A way to print ads. They are added a lot at a time, so that a long listing need not be held whole."""

    projection: list[str] | None = None
    constraint: str | None = None  # Which ads it is for, if not all.
    has_title = has_totals = False  # Whether it wants those of the command's own table.

    def show(self, text: str) -> bool:
        return write(text)

    @abstractmethod
    def add(self, ads: list[ClassAd]) -> str: ...

    def end(self) -> str:
        return ""


class _ReaderGone(Exception):
    pass


def chosen_form(options: Options, *table_flags: str, of_jobs: bool) -> Form | None:
    """None for the command's own table. `table_flags` make sense only with that table."""
    given = [name for name in FORM_NAMES if name in options]
    if not given:
        return None
    options.one_of(given[0], "aaf")
    for flag in table_flags:
        options.one_of(given[0], flag)
    if options.letters("wide"):
        raise UsageError(
            f"-wide:WIDTH cuts a table's lines, and -{given[0]} is never cut. Leave out the width."
        )
    from .forms import form_from

    return form_from(options, of_jobs=of_jobs)


def chosen_target(options: Options) -> ClassAd | None:
    """The ad of -target. Its file is read once, as it may be stdin."""
    if (path := options.value("target")) is None:
        return None
    if options.target is None:
        from ..args.ad_files import read_target

        options.target = read_target(path)
    return options.target


def chosen_width(options: Options) -> int | None:
    """That of -wide:WIDTH."""
    if not (width := options.letters("wide")):
        return None
    if not (width.isascii() and width.isdigit() and len(width) < 10 and int(width)):
        raise UsageError(f"-wide takes a number of columns after its colon, as in -wide:200, not {width!r}.")
    return int(width)


def added_columns(options: Options) -> tuple[list[Column], list[str] | None]:
    """Those of -aaf, and the attributes that they need, which are None if they may need any."""
    if "aaf" not in options:
        return [], []
    from .forms import appended_columns

    return appended_columns(options)


def joined(*projections: list[str] | None) -> list[str] | None:
    """None stands for every attribute."""
    return None if None in projections else [name for each in projections for name in each or ()]


def local_node(schedd: str | None = None) -> LocalNode:
    return LocalNode(None, BlockingTransport(), schedd)


def print_jobs(node: LocalNode, request: QueryJobs | QueryHistory, form: Form) -> None:
    def show(ads: list[ClassAd]) -> None:
        if not form.show(form.add(ads)):
            raise _ReaderGone

    request.projection = form.projection
    with suppress(_ReaderGone):
        print_schedd_warnings(run_blocking(query(node, Service.SCHEDD, request, show)))
        form.show(form.end())


def print_schedd_warnings(schedd: ScheddInfo) -> None:
    for warning in schedd.troubles:
        say_on_stderr(one_line(f"WARNING: On {schedd.name}, {warning}."))
