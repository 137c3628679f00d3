"""A table of macros, and their expansion. Values are stored as written and expanded on use."""

from collections.abc import Mapping
from typing import NamedTuple

from .errors import SourceError
from .references import MAX_DEPTH, Call, Reference, Template, parse_template, substitute, unparse

MAX_VALUE_LENGTH = 4 << 20
MAX_REFERENCES = 100_000

_STEPS_PER_CALL = 4
_CHARACTERS_READ_PER_STEP = 16
_CHARACTERS_COPIED_PER_STEP = 1024
_TOO_LONG = f"the value grows past {MAX_VALUE_LENGTH >> 20} MiB. Look for macros that repeat one another."


class Definition(NamedTuple):
    name: str
    text: str
    place: str


class ReadRecord:
    """What reading left behind, apart from the macros."""

    def __init__(self) -> None:
        self.files: list[str] = []
        self.warnings: list[str] = []
        self.template_places: set[str] = set()
        self.central: dict[str, Definition] = {}  # What the central settings have set.


class Macros:
    """Keys are names in lower case. A dialect adds its built-in names by overriding `find`."""

    def __init__(self, environ: Mapping[str, str], cwd: str) -> None:
        self.environ, self.cwd = environ, cwd
        self.definitions: dict[str, Definition] = {}
        self.used: set[str] = set()
        # Names that were referred to, with no default, but never set; and where.
        self.unset: dict[str, str] = {}
        # Set by an expansion whose result may be different next time.
        self.varied = False
        # The work of all expansions so far, in references. Calls and long texts count as several.
        self.steps = 0
        self._open: list[Definition] = []
        self._place = ""
        self._references_left = MAX_REFERENCES

    def find(self, key: str) -> Definition | None:
        return self.definitions.get(key)

    def self_reference_keys(self, key: str) -> list[str]:
        """The names that mean "my value so far" in an assignment to `key`, most specific first."""
        return [key]

    def earlier_text(self, key: str) -> str:
        found = (self.find(own) for own in self.self_reference_keys(key))
        return next((definition.text for definition in found if definition), "")

    def assign(self, name: str, text: str, place: str) -> None:
        key = name.lower()
        if len(text) > MAX_VALUE_LENGTH:
            raise SourceError(place, f"the value is over {MAX_VALUE_LENGTH >> 20} MiB long. Shorten it.")
        if "$" in text:
            template = self.parse(text, place)
            keys = self.self_reference_keys(key)
            lowered = text.lower()
            if mentions := sum(lowered.count(f"$({own}{end}") for own in keys for end in ":)"):
                earlier = self.earlier_text(key)
                if len(text) + mentions * len(earlier) > MAX_VALUE_LENGTH:
                    raise SourceError(place, _TOO_LONG)
                text = unparse(substitute(template, set(keys), earlier))
        self.definitions[key] = Definition(name, text, place)

    def parse(self, text: str, place: str) -> Template:
        try:
            return parse_template(text)
        except ValueError as error:
            raise SourceError(place, str(error)) from None

    def expand(self, text: str, place: str) -> str:
        return self.expand_template(self.parse(text, place), place) if "$" in text else text

    def expand_template(self, template: Template, place: str) -> str:
        self._open.clear()
        self._place = place
        self._references_left = MAX_REFERENCES
        try:
            return self._render(template, 0)
        except ValueError as error:
            raise SourceError(place, str(error)) from None
        finally:
            self.steps += MAX_REFERENCES - self._references_left

    def value(self, name: str, depth: int) -> str | None:
        """The expanded value of a macro, from within an expansion."""
        key = name.lower()
        if key == "dollar":
            return "$"
        self.used.add(key)
        definition = self.find(key)
        if definition is None:
            return None
        if "$" not in definition.text:
            return definition.text
        if definition in self._open:
            loop = " -> ".join(
                step.name for step in [*self._open[self._open.index(definition) :], definition]
            )
            raise SourceError(
                definition.place, f"macros refer to each other in a loop ({loop}). Give one a plain value."
            )
        self._open.append(definition)
        text = self._render(parse_template(definition.text), depth + 1)
        self._open.pop()
        return text

    def _render(self, template: Template, depth: int) -> str:
        if depth > MAX_DEPTH:
            raise ValueError(f"macros are nested more than {MAX_DEPTH} deep. Shorten the chain.")
        pieces = []
        length = 0
        for part in template:
            if isinstance(part, str):
                piece = part
            else:
                self._references_left -= 1
                if self._references_left < 0:
                    raise ValueError(
                        f"the value takes over {MAX_REFERENCES:,} macro references to expand. "
                        "Look for macros that repeat one another."
                    )
                if isinstance(part, Call):
                    piece = self._call(part.function, self._render(part.arguments, depth + 1), depth + 1)
                else:
                    piece = self._refer(part, depth)
            length += len(piece)
            if length > MAX_VALUE_LENGTH:
                raise ValueError(_TOO_LONG)
            pieces.append(piece)
        self.steps += length // _CHARACTERS_COPIED_PER_STEP
        return "".join(pieces)

    def _refer(self, reference: Reference, depth: int) -> str:
        name = self._render(reference.name, depth + 1)
        text = self.value(name, depth)
        if not text and reference.default is not None:
            return self._render(reference.default, depth + 1)
        if text is None:
            self.unset.setdefault(name, self._open[-1].place if self._open else self._place)
        return text or ""

    def _call(self, function: str, arguments: str, depth: int) -> str:
        from . import functions

        if function.startswith("RANDOM_"):
            self.varied = True
        self.steps += _STEPS_PER_CALL + len(arguments) // _CHARACTERS_READ_PER_STEP

        def operand(name: str) -> str | None:
            text = self.value(name, depth + 1)
            self.steps += len(text or "") // _CHARACTERS_READ_PER_STEP
            return text

        return functions.call(function, arguments, functions.MacroContext(operand, self.environ, self.cwd))
