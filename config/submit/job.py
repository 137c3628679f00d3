"""What a rule sees of the job that is being built, and which of its answers the next job can reuse."""

import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar, cast

from ...classad import ClassAdSyntaxError, Expr, lazy_re
from ..errors import SourceError, shown
from ..macros import Definition
from ..settings import Config
from .budget import Budget
from .checks import FileChecks
from .commands import BY_SPELLING, FEATURES, Support
from .variables import Renderer, SubmitMacros

T = TypeVar("T")

_UNSAFE_TEXT = lazy_re.compile("[\0\ud800-\udfff]")


class SubmitContext:
    """What all the jobs of one submission share."""

    def __init__(
        self, config: Config, macros: SubmitMacros, warnings: list[str], owner: str, dry_run: bool
    ) -> None:
        self.config, self.macros, self.warnings = config, macros, warnings
        self.owner, self.dry_run = owner, dry_run
        self.cwd: str = macros.cwd
        self.environ: Mapping[str, str] = macros.environ
        self.files = FileChecks()
        self.has_new_arguments = False
        self.needs_program = True
        self.budget = Budget(macros)
        self.memos: dict[str, Any] = {}  # What a rule keeps from one job to the next.
        self._warned: set[tuple[str, str]] = set()

    def warn(self, place: str, topic: str, message: str) -> None:
        """Once for each place and topic, however many jobs there are."""
        if (place, topic) not in self._warned:
            self._warned.add((place, topic))
            self.warnings.append(f"{place}: {message}")

    def refuse(self, place: str, topic: str, message: str) -> None:
        """For what HTCondor accepts but would not run properly here: a dry run only warns."""
        if not self.dry_run:
            raise SourceError(place, message)
        self.warn(place, topic, message)

    def admit(self, place: str, title: str, support: Support) -> None:
        if support is Support.WARN:
            self.warn(place, title, f"{title} is not supported yet and has no effect. Do not rely on it.")
        elif support is Support.REFUSE:
            self.refuse(
                place,
                title,
                f"{title} is not supported yet, and the job would run wrongly without it. "
                "Remove it, or run this job with HTCondor.",
            )


class JobCursor:
    """A cursor over the jobs of one queue statement.

    Rules read commands through `text` and each other through `derive`. A rule that reads nothing that depends
    on a per-job variable runs once for the whole statement.
    """

    def __init__(self, context: SubmitContext, place: str) -> None:
        self.context, self.queue_place = context, place
        macros = context.macros
        self.definitions = macros.definitions | {key: Definition(key, "", place) for key in macros.item}
        # By command name, or by lower-case macro name for `MY.X` and `request_X`.
        self.sources: dict[str, Definition] = {}
        for key, definition in self.definitions.items():
            if command := BY_SPELLING.get(key):
                written = (self.definitions[name] for name in command.spellings if name in self.definitions)
                self.sources[command.name] = next(written)
            elif key.startswith(("my.", "request_")):
                self.sources[key] = definition
        macros.used.update(definition.name.lower() for definition in self.sources.values())
        self._renderers: dict[str, Renderer] = {}
        self._shared: dict[object, Any] = {}
        self._own: dict[object, Any] = {}
        self._varied = False

    def advance(self) -> None:
        self._own.clear()

    def varies(self, step: "Callable[[JobCursor], object]") -> bool:
        return step not in self._shared

    def derive(self, step: "Callable[[JobCursor], T]") -> T:
        if step in self._shared:
            return cast(T, self._shared[step])
        if step not in self._own:
            outer, self._varied = self._varied, False
            result = step(self)
            if not self._varied:
                self._shared[step], self._varied = result, outer
                return result
            self._own[step] = result
        self._varied = True
        return cast(T, self._own[step])

    def text(self, name: str) -> str:
        """A command's expanded value; empty if it is not set."""
        if name not in self.sources:
            return ""
        text: str | None = self._shared.get(name)
        if text is not None:
            return text
        if name not in self._renderers:
            specialised = self.context.macros.specialise(self.sources[name])
            if isinstance(specialised, str):
                self._shared[name] = self._vet(name, specialised)
                return specialised
            self._renderers[name] = specialised
        self._varied = True
        text = self._own.get(name)
        if text is None:
            text = self._own[name] = self._vet(name, self._renderers[name]())
        return text

    def read(self, name: str, reader: Callable[[str], T]) -> T | None:
        text = self.text(name)
        try:
            value = reader(text) if text else None
        except ValueError as error:
            cause = str(error)
            if re.search(r"\s#", text):
                cause = (
                    "is not valid: a # after a value is part of it. Move the comment to a line of its own."
                )
            elif re.search("[\u2018\u2019\u201c\u201d]", text):
                cause = "has curly quotes. Type straight ones in their place."
            raise self.fault(name, f"{self.spelling(name)} = {shown(text)} {cause}") from None
        if isinstance(value, Expr):
            self.context.budget.count_parsing(text)
        return value

    def combine(self, name: str, text: str) -> Expr:
        """Parses an expression that was built around the command's own."""
        try:
            return Expr.parse(text)
        except ClassAdSyntaxError as error:
            raise self.fault(name, f"{name} is too complex to add to ({error}). Simplify it.") from None

    def spelling(self, name: str) -> str:
        return re.sub(r"(?i)^my\.", "+", self.sources[name].name)

    def place(self, name: str) -> str:
        return self.sources[name].place if name in self.sources else self.queue_place

    def fault(self, name: str, message: str) -> SourceError:
        return SourceError(self.place(name), message)

    def warn(self, name: str, topic: str, message: str) -> None:
        self.context.warn(self.place(name), topic, message)

    def uses(self, name: str, feature: str) -> None:
        self.context.admit(self.place(name), FEATURES[feature].title, FEATURES[feature].support)

    def _vet(self, name: str, text: str) -> str:
        try:
            self.context.budget.spend(len(text))
        except ValueError as error:
            raise self.fault(name, str(error)) from None
        if "$$(" in text:
            self.uses(name, "match_reference")
        if not text.isprintable() and _UNSAFE_TEXT.search(text):
            raise self.fault(name, f"{shown(text)} is not valid text. Use UTF-8, without NUL characters.")
        return text
