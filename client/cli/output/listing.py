"""What `q`, `history` and `status` share: the flags that choose a form, and printing ads as they arrive."""

from abc import ABC, abstractmethod
from contextlib import suppress

from ....classad import ClassAd
from ....protocol.commands.queue import QueryHistory, QueryJobs, ScheddInfo
from ....protocol.identity import Service
from ..._display.terminal import one_line, say_on_stderr, write
from ..._jobs.operations import query
from ..._rpc.connect import LocalNode
from ..._rpc.transport import BlockingTransport, run_blocking
from ..args.flags import Flag, Options

FORM_FLAGS = [
    Flag(
        "autoformat[:LETTERS] EXPR...",
        "Print these attributes or expressions, a line for each ad. Letters: j job id first, h headings, "
        "l labels, V quoted strings, r unevaluated, t tabs, a comma for commas, n a line for each value, "
        "g a blank line before each ad and no spaces.",
        also=["af"],
        repeats=True,
    ),
    Flag(
        "format FORMAT EXPR", "Print EXPR through a printf format. May be repeated.", also=["f"], repeats=True
    ),
    Flag("long", "Print whole ads, with a line for each attribute.", also=["l"]),
    Flag("json", "Print whole ads as a JSON array."),
    Flag("attributes A,B", "Print only these attributes, with -long or -json.", repeats=True),
]


class Form(ABC):
    """A way to print ads. They are added a lot at a time, so that a long listing need not be held whole."""

    projection: list[str] | None = None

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
    given = [flag.name for flag in FORM_FLAGS if flag.name in options]
    if not given:
        return None
    options.one_of(given[0], *table_flags)
    from .forms import form_from

    return form_from(options, of_jobs=of_jobs)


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
