"""A submit description that can be read and changed as a mapping."""

import os
import re
import time
from collections.abc import Iterable, Iterator, Mapping, MutableMapping
from contextlib import contextmanager
from typing import Any, Self, TypeAlias

from ...config.errors import SourceError
from ...config.interpreter import Interpreter
from ...config.macros import Definition, ReadRecord
from ...config.reading import decode_lines
from ...config.references import NAME
from ...config.statements import MacroAssignment, Queue, Statement, parse_statements
from ...config.submit import SubmitDescription
from ...config.submit.items import read_items, variable_key
from ...config.submit.variables import SubmitMacros
from ._dag_job import dag_job_text
from ._errors import Partial, as_htcondor_errors, unsupported
from ._param import configuration
from .classad import ClassAd, ExprTree

ItemData: TypeAlias = Iterable[str] | Iterable[Mapping[str, object]]

FROM_QUEUE_STATEMENT: Any = object()
_PLACE = "submit description"
_CREDENTIAL_COMMANDS = ("use_oauth_services", "use_oauth_service", "use_scitokens", "send_credential")


class Submit(Partial, MutableMapping[str, str]):
    """Submit commands, from a dict or a submit file's text, and the arguments of one queue statement.

    Keys ignore case, and `+Name` is kept as `MY.Name`. Keywords other than `queue` are further commands.
    """

    def __init__(
        self, input: Mapping[str, object] | str | None = None, queue: str | None = None, **kwargs: str
    ) -> None:
        self._definitions: dict[str, Definition] = {}
        self._queue = Queue(_PLACE, "")
        if isinstance(input, str):
            self._read(input)
        elif isinstance(input, Mapping):
            for key, value in input.items():
                self[key] = _as_text(key, value)
        elif input is not None:
            raise TypeError(f"a Submit is made from a dict or a str, not from {type(input).__name__}")
        self.update(kwargs)
        if queue is not None:
            self.setQArgs(queue)

    def expand(self, attr: str) -> str:
        """A command's value with its macros expanded, as for job 1.0."""
        with as_htcondor_errors():
            return self._macros().expand(self[attr], f"{_PLACE}[{attr!r}]")

    def getQArgs(self) -> str:
        """What follows the word `queue`. For items on lines of their own, that ends with `(`."""
        return self._queue.text if self._queue.rows is None else f"{self._queue.text}("

    def setQArgs(self, args: str) -> None:
        """Replaces the queue statement. `args` may begin with the word `queue`."""
        self._queue = _parse_queue(args)

    def itemdata(self, qargs: str | None = None) -> Iterator[dict[str, str]] | None:
        """The items of the queue statement, or of `qargs`, for `Schedd.submit`. None for a bare count."""
        queue, macros = self._queue if qargs is None else _parse_queue(qargs), self._macros()
        with as_htcondor_errors():
            items = read_items(queue, macros, [])
            words = re.findall(r"[+\w.]+", macros.expand(queue.text, queue.place))
        if not items.variables:
            return None
        spellings = {"item": "Item"} | {variable_key(word): word for word in reversed(words)}
        names = [spellings.get(key, key) for key in items.variables]
        blank = dict.fromkeys(names, "")
        return (blank | dict(zip(names, fields, strict=False)) for _, fields in items.rows)

    def issue_credentials(self) -> str | None:
        """Returns None, since a job needs no credentials. Raises if the description asks for some."""
        for command in _CREDENTIAL_COMMANDS:
            if self.get(command, "").strip().lower() not in ("", "false"):
                raise unsupported(f"issuing credentials for {command}")
        return None

    @classmethod
    def from_dag(
        cls, filename: str | os.PathLike[str], options: Mapping[str, int | bool | str] | None = None
    ) -> Self:
        """The job that runs a DAG. It checks the DAG, and writes FILE.condor.sub, as `submit-dag` does."""
        return cls(dag_job_text(os.fspath(filename), options or {}))

    def __getitem__(self, key: str) -> str:
        if definition := self._definitions.get(_name(key).lower()):
            return definition.text
        raise KeyError(key)

    def __setitem__(self, key: str, value: str) -> None:
        name = _name(key)
        if not isinstance(value, str):
            raise TypeError(f"the value of {key} must be a str, not {type(value).__name__}")
        if not NAME.fullmatch(name) or name.lower() == "queue":
            raise ValueError(f"{key!r} is not a command's name. A queue statement goes in setQArgs.")
        earlier = self._definitions.get(name.lower())
        with _as_value_errors():
            self._macros().assign(earlier.name if earlier else name, value, f"{_PLACE}[{key!r}]")

    def __delitem__(self, key: str) -> None:
        del self._definitions[_name(key).lower()]

    def __iter__(self) -> Iterator[str]:
        return iter([definition.name for definition in self._definitions.values()])

    def __len__(self) -> int:
        return len(self._definitions)

    def __str__(self) -> str:
        return self._file_text()

    def __repr__(self) -> str:
        return f"Submit({self})"

    def __copy__(self) -> Self:
        duplicate = type(self)()
        duplicate._definitions, duplicate._queue = dict(self._definitions), self._queue
        return duplicate

    def _file_text(self) -> str:
        lines = [f"{key} = {value}" for key, value in self.items()]
        rows = [] if self._queue.rows is None else [*self._queue.rows, ")"]
        return "\n".join([*lines, f"queue {self.getQArgs()}".strip(), *rows, ""])

    def _read(self, text: str) -> None:
        macros = self._macros()
        with _as_value_errors():
            statements = parse_statements(decode_lines(text, _PLACE), _PLACE, submit=True)
            queues = [index for index, each in enumerate(statements) if isinstance(each, Queue)]
            if len(queues) > 1:
                raise ValueError("a Submit holds one queue statement. Make one Submit for each.")
            for queue in Interpreter(macros, ReadRecord(), submit=True).run(statements):
                self._queue = queue
                break

    def _macros(self) -> SubmitMacros:
        macros = SubmitMacros(
            configuration(), os.environ, os.getcwd(), name=_PLACE, cluster=1, now=time.time()
        )
        macros.definitions = self._definitions
        return macros

    def _description(
        self, count: int, qargs: str | None = None, itemdata: ItemData | None = FROM_QUEUE_STATEMENT
    ) -> SubmitDescription:
        """With a `count` above 0, and `itemdata` if it is given, in place of the queue statement's own."""
        if count < 0:
            raise ValueError("count cannot be negative")
        if qargs is not None and (count or itemdata is not FROM_QUEUE_STATEMENT):
            raise ValueError("give either queue, or count and itemdata")
        if isinstance(itemdata, str | Mapping):
            raise TypeError("itemdata has an entry for each job, as in [{'n': '1'}, {'n': '2'}]")
        if itemdata is not FROM_QUEUE_STATEMENT:
            return SubmitDescription.from_mapping(self, cwd=os.getcwd(), count=count or 1, items=itemdata)
        queue = self._queue if qargs is None else _parse_queue(qargs)
        items = read_items(queue, self._macros(), [])._replace(repeats=count) if count else None
        return SubmitDescription(_PLACE, os.getcwd(), [*self._assignments(), queue], items=items)

    def _assignments(self) -> list[Statement]:
        return [
            MacroAssignment(place, name, text.strip()) for name, text, place in self._definitions.values()
        ]


@contextmanager
def _as_value_errors() -> Iterator[None]:
    try:
        yield
    except SourceError as error:
        raise ValueError(str(error)) from None


def _name(key: str) -> str:
    if not isinstance(key, str):
        raise TypeError(f"a command's name must be a str, not {type(key).__name__}")
    return f"MY.{key[1:]}" if key.startswith("+") else key


def _as_text(key: str, value: object) -> str:
    if isinstance(value, ClassAd | ExprTree):
        return repr(value)
    if not isinstance(value, str | int | float | os.PathLike):
        raise TypeError(f"the value of {key} must be a str, a number or a path, not {type(value).__name__}")
    return str(value).strip()


def _parse_queue(args: str) -> Queue:
    if not isinstance(args, str):
        raise TypeError(f"a queue statement's arguments must be a str, not {type(args).__name__}")
    text = "queue " + re.sub(r"(?i)^\s*queue(\s+|$)", "", args)
    with _as_value_errors():
        match parse_statements(text.splitlines(), _PLACE, submit=True, numbered=False):
            case [Queue() as queue]:
                return queue
    raise ValueError(f"{args!r} is not one queue statement")
