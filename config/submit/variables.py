"""A submit description's macros, with the variables that change from job to job."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, TypeAlias

from ...classad import lazy_re
from .. import knobs
from ..errors import SourceError
from ..host import FACTS
from ..macros import Definition, Macros
from ..references import Reference, Template, literal, plain_key
from ..settings import Config
from ..version import CONDOR_VERSION
from . import literals
from .command_words import with_known_macros
from .commands import BY_SPELLING

_COUNTERS = ("process", "procid", "step", "row", "itemindex")
_FROM_CONFIG = frozenset(name.lower() for name in FACTS if name.startswith(("ARCH", "OPSYS", "IS")))
_MOST_PIECES = 200
_PIECES_PER_STEP = 8
_REFERRED_NAME = lazy_re.compile(r"(?<!\$)\$(?!env)[a-z_]*\(\s*([\w.]+)")
# These read their argument as an expression, so an item's quotes have to reach them unmarked.
_EVALUATING_FUNCTIONS = ("EVAL", "INT", "REAL", "STRING")

Renderer: TypeAlias = Callable[[], str]


class ListValue(NamedTuple):
    """A command's value whose elements are expanded one by one, so that none can turn into several."""

    elements: list[str]
    join: Callable[[list[str]], str]  # Raises ValueError.
    is_command: bool = False  # Then whatever names no macro of the user's stays as it is written.

    def unexpanded(self) -> str:
        try:
            return self.join(self.elements)
        except ValueError:  # A fault counts only if it is still there after expansion.
            return ", ".join(self.elements)


class SubmitMacros(Macros):
    """Item variables hide the user's macros, which hide the built-in ones."""

    def __init__(
        self, config: Config, environ: Mapping[str, str], cwd: str, *, name: str, cluster: int, now: float
    ) -> None:
        super().__init__(environ, cwd)
        self.counters = dict.fromkeys(_COUNTERS, "0")
        self.item: dict[str, str] = {}
        self.item_place = name
        # Whether the item's values are plain text, in which `$(X)` and quotes mean nothing.
        self.item_is_literal = False
        self.lists: Mapping[str, ListValue] = {}
        self._is_evaluating = False
        self.max_jobs = config[knobs.MAX_JOBS_PER_SUBMISSION]
        self._config = config
        today = time.localtime(now)
        self.built_in = {
            "cluster": str(cluster),
            "clusterid": str(cluster),
            "jobid": "$(ClusterId).$(ProcId)",
            "submit_file": literal(name),
            "submit_time": str(int(now)),
            "year": f"{today.tm_year}",
            "month": f"{today.tm_mon:02}",
            "day": f"{today.tm_mday:02}",
            "condorversion": literal(CONDOR_VERSION),
        }

    def find(self, key: str) -> Definition | None:
        if (variables := self._variables_with(key)) is not None:
            self.varied = True
            return Definition(key, variables[key], self.item_place)
        if key in self.definitions:
            return self.definitions[key]
        text = self._config.raw(key) if key in _FROM_CONFIG else self.built_in.get(key)
        return None if text is None else Definition(key, text, self.item_place)

    def value(self, name: str, depth: int) -> str | None:
        key = name.lower()
        if key in self.counters and self._variables_with(key) is self.counters:
            self.used.add(key)
            self.varied = True
            return self.counters[key]
        if not self.item_is_literal or key not in self.item:
            return super().value(name, depth)
        self.used.add(key)
        self.varied = True
        return self.item[key] if self._is_evaluating else literals.mark(self.item[key])

    @property
    def has_command(self) -> bool:
        """Whether the program and its arguments were given as a command's words."""
        return "executable" in self.lists and self.lists["executable"].is_command

    def unset_references(self) -> set[str]:
        """The names that the macros refer to and that nothing sets, in lower case."""
        texts = (definition.text.lower() for definition in self.definitions.values())
        names = {name for text in texts for name in _REFERRED_NAME.findall(text)}
        return {name for name in names if self.find(name) is None}

    def specialise(self, definition: Definition) -> str | Renderer:
        """A value's text if all jobs of this queue statement share it, or else a quick way to get it."""
        key, place = definition.name.lower(), definition.place
        if key in self.lists and (key not in self.item or self.lists[key].is_command):
            return self._specialise_list(self.lists[key], place)
        render = self._specialise((Reference((definition.name,), None),), place)
        if isinstance(render, str):
            return render.strip()
        if not self.item_is_literal:
            return lambda: render().strip()
        finish = literals.finisher_for(key)
        return lambda: text if (text := render().strip()).isascii() else finish(text)

    def _specialise_list(self, listed: ListValue, place: str) -> str | Renderer:
        templates = [self.parse(element, place) for element in listed.elements]
        if listed.is_command:
            templates = [with_known_macros(template, self._is_for_commands) for template in templates]
        elements = [self._specialise(template, place) for template in templates]

        def render() -> str:
            texts = [each if isinstance(each, str) else each() for each in elements]
            try:
                return listed.join([text if text.isascii() else literals.finish_text(text) for text in texts])
            except ValueError as error:
                raise SourceError(place, str(error)) from None

        return render() if all(isinstance(each, str) for each in elements) else render

    def _is_for_commands(self, key: str) -> bool:
        is_users = key in self.item or (key in self.definitions and key not in BY_SPELLING)
        return is_users or key in (*_COUNTERS, "cluster", "clusterid", "jobid", "node", "dollar")

    def _specialise(self, template: Template, place: str) -> str | Renderer:
        self.varied = False
        text = self.expand_template(template, place)
        if not self.varied:
            return text
        pieces = list(self._pieces(template, place))
        if len(pieces) > _MOST_PIECES:
            return self._general(template, place)
        steps = 1 + len(pieces) // _PIECES_PER_STEP

        def render() -> str:
            self.steps += steps
            return "".join([piece if isinstance(piece, str) else piece() for piece in pieces])

        return render

    def _call(self, function: str, arguments: str, depth: int) -> str:
        if function not in _EVALUATING_FUNCTIONS:
            return super()._call(function, arguments, depth)
        was_evaluating, self._is_evaluating = self._is_evaluating, True
        try:
            return super()._call(function, literals.unmark(arguments), depth)
        finally:
            self._is_evaluating = was_evaluating

    def _variables_with(self, key: str) -> dict[str, str] | None:
        if key in self.item:
            return self.item
        return self.counters if key in self.counters and key not in self.definitions else None

    def _pieces(self, template: Template, place: str) -> Iterator[str | Renderer]:
        for part in template:
            key = plain_key(part) if isinstance(part, Reference) and part.default is None else None
            if key and (variables := self._variables_with(key)) is not None:
                yield self._variable(variables, key, place)
            elif key and key != "dollar" and key in self.definitions:
                yield from self._pieces(self.parse(self.definitions[key].text, place), place)
            else:
                self.varied = False
                text = self.expand_template((part,), place)
                yield self._general((part,), place) if self.varied else text

    def _variable(self, variables: dict[str, str], key: str, place: str) -> Renderer:
        if self.item_is_literal and variables is self.item:
            return lambda: literals.mark(text) if literals.needs_marks(text := variables[key]) else text
        general = self._general((Reference((key,), None),), place)
        return lambda: general() if "$" in variables[key] else variables[key]

    def _general(self, template: Template, place: str) -> Renderer:
        return lambda: self.expand_template(template, place)
