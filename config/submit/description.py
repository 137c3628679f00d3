"""A submit description, from a file, text or a mapping, and its expansion into jobs."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Self, TypeAlias

from ...classad.parallel import NODE_PLACEHOLDER
from ..errors import ConfigError, SourceError, SubmitError, shown
from ..interpreter import Interpreter
from ..job_text import quote_words
from ..macros import Definition, ReadRecord
from ..reading import decode_lines, read_file
from ..references import NAME
from ..settings import Config
from ..statements import MacroAssignment, Queue, Statement, parse_statements
from .commands import BY_SPELLING
from .expansion import ClusterBuilder, Submission
from .file_rules import SENDS_TO_URLS
from .items import Items, read_items
from .job import SubmitContext
from .name_clashes import shared_urls
from .policy_names import undefined_names
from .python_values import PythonItems, as_list, as_text, is_other_collection
from .unused import misspelt_references, unused_lines
from .variables import ListValue, SubmitMacros

PathName: TypeAlias = str | os.PathLike[str]

_COMMAND = "the command"
_OF_THE_PROGRAM = ("executable", "arguments", "shell")


@contextmanager
def _as_submit_errors() -> Iterator[None]:
    try:
        yield
    except (ConfigError, SubmitError):
        raise
    except SourceError as error:
        raise SubmitError(error.place, _with_node_macro(error.message)) from None


def _with_node_macro(fault: str) -> str:
    if NODE_PLACEHOLDER not in fault:
        return fault
    advice = "$(Node) has a value only as text, such as in arguments and file names."
    return f"{fault.replace(NODE_PLACEHOLDER, '$(Node)')} {advice}"


class SubmitDescription:
    """Parsed but not yet expanded: includes, conditions and item files are read by `expand`."""

    def __init__(
        self,
        name: str,
        cwd: PathName,
        statements: list[Statement],
        items: Items | PythonItems | None = None,
        lists: Mapping[str, ListValue] | None = None,
    ) -> None:
        self.name, self.cwd = name, os.path.abspath(cwd)
        self._statements, self._items = statements, items
        self._lists = lists or {}

    @classmethod
    def from_file(
        cls,
        path: PathName,
        *,
        cwd: PathName,
        before: Iterable[str] = (),
        append: Iterable[str] = (),
        queue: str | None = None,
    ) -> Self:
        name = os.fspath(path)
        with _as_submit_errors():
            data = read_file(os.path.join(cwd, name), "the submit file", name)
        return cls.from_text(data, name=name, cwd=cwd, before=before, append=append, queue=queue)

    @classmethod
    def from_text(
        cls,
        text: str | bytes,
        *,
        name: str,
        cwd: PathName,
        before: Iterable[str] = (),
        append: Iterable[str] = (),
        queue: str | None = None,
    ) -> Self:
        """`before` has name=value words, which the text overrides; `append` has lines that override it."""
        with _as_submit_errors():
            body = parse_statements(decode_lines(text, name), name, submit=True)
            appended = _command_line(append, "-append")
            queues = [statement for statement in appended if isinstance(statement, Queue)]
            appended = [statement for statement in appended if not isinstance(statement, Queue)]
            if queue is not None:
                queues += [
                    each for each in _command_line([f"queue {queue}"], "-queue") if isinstance(each, Queue)
                ]
            written = next((statement for statement in body if isinstance(statement, Queue)), None)
            if written and queues:
                raise SourceError(
                    written.place, "the command line gives a queue statement too. Remove one of the two."
                )
            statements = _command_line(before, "command line")
        for statement in body if written else [*body, *(queues or [Queue(name, "")])]:
            statements += [*appended, statement] if isinstance(statement, Queue) else [statement]
        return cls(name, cwd, statements)

    @classmethod
    def from_mapping(
        cls,
        commands: Mapping[str, object],
        *,
        cwd: PathName,
        count: int = 1,
        items: Iterable[Mapping[str, object] | str] | None = None,
    ) -> Self:
        """Queues `count` jobs for each item. A string is `$(Item)`; a mapping names its variables.

        An item's values are literal. Each element of a list stays one argument, variable or file.
        """
        name = "submit description"
        statements: list[Statement] = []
        lists: dict[str, ListValue] = {}
        for key, value in commands.items():
            if not NAME.fullmatch(key.removeprefix("+")) or key.lower() == "queue":
                raise SubmitError(name, f"{shown(key)} is not a command. Use count and items to queue jobs.")
            place = f"{name}[{key!r}]"
            if key.lower() in BY_SPELLING and is_other_collection(value):
                raise SubmitError(
                    place, f"the value is of type {type(value).__name__}. Give a list or a str."
                )
            if key.lower() in BY_SPELLING and (listed := as_list(key, value)):
                lists[key.lower()] = listed
                # A job's value comes from the list. This text serves references to it, as in $(arguments).
                text = listed.unexpanded()
            else:
                lists.pop(key.lower(), None)
                text = as_text(key, value)
            statements.append(MacroAssignment(place, key, text.strip()))
        if count < 0:
            raise SubmitError(name, f"the count is {count}. Give a number of jobs, from 0 upwards.")
        table = Items(name, count) if items is None else PythonItems(items, count, name)
        return cls(name, cwd, [*statements, Queue(name, "")], table, lists)

    def with_command(self, words: Sequence[str], append: Iterable[str], queue: str | None) -> Self:
        """Of a description from a mapping: the same, to run these words. The rest is as in `from_text`."""
        added = self.from_text("", name=_COMMAND, cwd=self.cwd, append=append, queue=queue)._statements
        own = [
            each._replace(place=_COMMAND) for each in self._statements if isinstance(each, MacroAssignment)
        ]
        for statement in (*own, *added):
            if isinstance(statement, MacroAssignment) and _command_of(statement) in _OF_THE_PROGRAM:
                raise SubmitError(
                    statement.place, f"{statement.name} cannot be set for a command. Put it in the command."
                )
        lists = {"executable": ListValue([words[0]], "".join, is_command=True)}
        lists |= {"arguments": ListValue(list(words[1:]), quote_words, is_command=True)} if words[1:] else {}
        program = [MacroAssignment(_COMMAND, key, listed.unexpanded()) for key, listed in lists.items()]
        has_queue = any(isinstance(statement, Queue) and statement.text for statement in added)
        items = None if has_queue else self._items
        return type(self)(_COMMAND, self.cwd, [*own, *program, *added], items, {**self._lists, **lists})

    def written(self, command: str) -> str | None:
        """The last text that a command is given, in any spelling, outside conditions and included files."""
        assignments = (each for each in reversed(self._statements) if isinstance(each, MacroAssignment))
        return next((each.text for each in assignments if _command_of(each) == command), None)

    def with_defaults(self, defaults: Mapping[str, str]) -> Self:
        """The same, with those of the commands that it does not set."""
        lacking = (name for name in defaults if self.written(name) is None)
        return self.with_lines((MacroAssignment(self.name, name, defaults[name]) for name in lacking), [])

    def with_lines(self, before: Iterable[MacroAssignment], append: Sequence[MacroAssignment]) -> Self:
        statements: list[Statement] = list(before)
        for statement in self._statements:
            statements += [*append, statement] if isinstance(statement, Queue) else [statement]
        return type(self)(self.name, self.cwd, statements, self._items, self._lists)

    def expand(
        self,
        config: Config,
        *,
        cluster: int,
        owner: str,
        environ: Mapping[str, str],
        now: float,
        dry_run: bool = False,
        needs_program: bool = True,
        checks_policies: bool = True,
    ) -> Submission:
        """A dry run does not check inputs and outputs, and only warns of what pycondor cannot run."""
        macros = SubmitMacros(config, environ, self.cwd, name=self.name, cluster=cluster, now=now)
        macros.lists = self._lists
        interpreter = Interpreter(macros, ReadRecord(), submit=True)
        interpreter.templates = partial(_templates, config)
        warnings = interpreter.record.warnings
        jobs = ClusterBuilder(
            SubmitContext(config, macros, warnings, owner, dry_run),
            {
                "MyType": "Job",
                "TargetType": "Machine",
                "ClusterId": cluster,
                "Owner": owner,
                "QDate": int(now),
                "EnteredCurrentStatus": int(now),
            },
        )
        jobs.context.needs_program = needs_program
        in_effect: dict[str, Definition] = {}
        variables: set[str] = set()
        place = self.name
        statements_left = sum(isinstance(statement, Queue) for statement in self._statements)
        with _as_submit_errors():
            for queue in interpreter.run(self._statements):
                place, in_effect = queue.place, dict(macros.definitions)
                if isinstance(self._items, PythonItems):
                    items = self._items.read(macros.max_jobs)
                else:
                    items = self._items or read_items(queue, macros, warnings)
                items = items._replace(is_literal=True) if macros.has_command else items
                variables.update(items.variables)
                statements_left -= 1
                try:
                    jobs.add(items, statements_left)
                except SourceError as error:  # Warnings are not shown then, and this one may be the cause.
                    raise SourceError(error.place, f"{error.message} {items.why_no_table}".rstrip()) from None
        if jobs.jobs:
            warnings += unused_lines(in_effect.values(), macros.used)
            warnings += misspelt_references(macros, variables)
            warnings += undefined_names(jobs.jobs, in_effect, place) if checks_policies else ()
        else:
            warnings.append(
                f"{place}: this queues no jobs. Check the count, and the list or pattern of items."
            )
        warnings += (
            f"{late.place}: {late.name} has no effect after the last queue statement. Move it above."
            for key, late in macros.definitions.items()
            if in_effect.get(key) is not late
        )
        try:
            warnings += shared_urls(jobs.jobs) if SENDS_TO_URLS in jobs.context.memos else ()
            jobs.context.files.make_output_folders()
        except ValueError as error:
            raise SubmitError(place, str(error)) from None
        return Submission(jobs.ad, jobs.jobs, list(dict.fromkeys(warnings)))


def _templates(config: Config, category: str, requests: str, place: str) -> Iterable[tuple[str, str]]:
    from .named_templates import texts_of

    return texts_of(config, category, requests, place)


def _command_of(assignment: MacroAssignment) -> str:
    command = BY_SPELLING.get(assignment.name.lower())
    return command.name if command else ""


def _command_line(lines: Iterable[str], option: str) -> list[Statement]:
    statements: list[Statement] = []
    for line in lines:
        place = f"{option} {shown(line.removeprefix('queue ') if option == '-queue' else line, 40)}"
        statements += parse_statements(decode_lines(line, place), place, submit=True, numbered=False)
    return statements
