"""A loaded configuration: typed knobs, plain text, and where each value came from."""

from __future__ import annotations

import re
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

from .errors import ConfigError, SourceError, shown
from .home import as_path
from .knob import TABLE, Knob, folders
from .macros import ReadRecord
from .scope import DEFAULT, ConfigMacros, knob_named

if TYPE_CHECKING:
    from pathlib import Path

T = TypeVar("T")


class Config:
    """Names ignore case. Values are expanded once, so a `$RANDOM_INTEGER` keeps its first result."""

    def __init__(self, home: str | Path, macros: ConfigMacros, record: ReadRecord) -> None:
        self.home_name = str(home)
        self._macros, self._record = macros, record
        self._texts: dict[str, str | None] = {}

    @cached_property
    def home(self) -> Path:
        return as_path(self.home_name)

    def __getitem__(self, knob: Knob[T]) -> T:
        text = (self.text(knob.name) or "").strip()
        if not text and knob.read is not folders:  # An empty list of folders is a choice.
            text = self._expand(knob.default, DEFAULT).strip()
        try:
            return knob.read(text)
        except ValueError as error:
            remedy = "Move the # comment to a line of its own." if " #" in text else "Correct the value."
            raise self.error(
                knob.name, f"{knob.name} is {shown(text)}, but must be {error}. {remedy}"
            ) from None

    def text(self, name: str) -> str | None:
        """The expanded value, or None if it is unset or empty."""
        key = name.lower()
        if key not in self._texts:
            definition = self._macros.find(key)
            self._texts[key] = (definition and self._expand(definition.text, definition.place)) or None
        return self._texts[key]

    def raw(self, name: str) -> str | None:
        definition = self._macros.find(name.lower())
        return definition.text if definition else None

    def origin(self, name: str) -> str:
        """Where the value was set: "file:line", "environment" or "default"."""
        definition = self._macros.find_set(name.lower())
        return definition.place if definition else DEFAULT

    def is_set(self, name: str) -> bool:
        """Whether a file or the environment gives the name a value that is not empty."""
        definition = self._macros.find_set(name.lower())
        return bool(definition and definition.text)

    def names(self) -> list[str]:
        """Every name that is set, built in or a knob, in alphabetical order."""
        defaults = (*self._macros.built_in_names(), *(name for name in TABLE if "<" not in name))
        spellings = {key: definition.name for key, definition in self._macros.definitions.items()}
        spellings |= {name.lower(): name for name in defaults}
        return [spellings[key] for key in sorted(spellings)]

    def numbers(self, family: Knob[T]) -> list[int]:
        """The numbers for which a `<N>` knob is set."""
        pattern = re.compile(re.escape(family.name.lower()).replace("<n>", "([1-9][0-9]{0,8})"))
        matches = (
            pattern.fullmatch(key.removeprefix(self._macros.prefix)) for key in self._macros.definitions
        )
        return sorted({int(match[1]) for match in matches if match and self.is_set(match[0])})

    def words(self, family: Knob[Any]) -> list[str]:
        """The words for which a `<NAME>` knob is set, as they were spelt."""
        prefix, found = self._macros.prefix, {}
        for key, definition in self._macros.definitions.items():
            name = definition.name[len(prefix) :] if key.startswith(prefix) else definition.name
            if (word := family.word_in(name)) and self.is_set(name):
                knob = knob_named(name)  # GROUP_QUOTA_DYNAMIC_a is no GROUP_QUOTA_<NAME>.
                found.update({word.lower(): word} if knob and knob.help == family.help else {})
        return [found[key] for key in sorted(found)]

    def seen_by(self, subsystem: str) -> Config:
        """The same reading, with another daemon's prefix."""
        import copy

        macros = copy.copy(self._macros)
        macros.prefix = f"{subsystem.lower()}."
        return Config(self.home_name, macros, self._record)

    def error(self, name: str, message: str) -> ConfigError:
        return ConfigError(self.origin(name), message)

    def check(self) -> None:
        """Reads every knob, so that a bad value is reported at start-up rather than on first use."""
        for name, knob in TABLE.items():
            members = list(map(knob.numbered, self.numbers(knob))) if "<N>" in name else [knob]
            for member in map(knob.named, self.words(knob)) if "<NAME>" in name else members:
                self[member]

    @property
    def files(self) -> list[str]:
        """The files that were read, in order."""
        return list(self._record.files)

    @cached_property
    def warnings(self) -> list[str]:
        from .audit import idle_settings

        return [*self._record.warnings, *idle_settings(self._macros, self._record.template_places)]

    def _expand(self, text: str, place: str) -> str:
        try:
            return self._macros.expand(text, place)
        except SourceError as error:
            raise ConfigError(error.place, error.message) from None
