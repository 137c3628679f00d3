"""Reads a node's configuration: central settings, the main file, local ones, then the environment."""

import os
import re
from collections.abc import Callable, Mapping

from . import knobs
from .errors import ConfigError, SourceError, shown
from .home import CENTRAL_FILE, as_path, node_home_name, read_roles
from .knob import Knob, names
from .macros import Definition, ReadRecord
from .owner_policy import POLICIES, read_policy
from .references import NAME
from .scope import ENVIRONMENT, ConfigMacros
from .settings import Config

_PREFIX = "_CONDOR_"


def load_config(
    subsystem: str | None = None,
    environ: Mapping[str, str] | None = None,
    facts: Mapping[str, str] | None = None,
    *,
    offered: bool = False,
) -> Config:
    """`subsystem` selects settings such as `SCHEDD.NAME`; `facts` replaces what would be detected.

    With `offered`, the central settings are those that the master is checking, and not those in force.
    """
    environ = dict(os.environ if environ is None else environ)
    home = node_home_name(environ)
    facts = dict(facts or {})
    if roles := read_roles(home):
        granted = {"FULL_HOSTNAME": roles.name, "UID_DOMAIN": roles.uid_domain}
        facts |= {name: value for name, value in granted.items() if value}
    return _load(home, ConfigMacros(subsystem, environ, home, facts), offered)


def load_offered(like: Config) -> Config:
    """A new reading for the same daemon, with the central settings that are on offer."""
    import copy

    macros = copy.copy(like._macros)
    macros.definitions, macros.used, macros.unset = {}, set(), {}
    return _load(like.home_name, macros, offered=True)


def overridden(config: Config) -> dict[str, Definition]:
    """The central settings that the node has set again itself, by their names in lower case."""
    definitions = config._macros.definitions
    return {key: each for key, each in config._record.central.items() if definitions[key] is not each}


def _load(home: str, macros: ConfigMacros, offered: bool) -> Config:
    try:
        return _Loader(home, macros).load(offered)
    except SourceError as error:
        raise ConfigError(error.place, error.message) from None


class _Loader:
    def __init__(self, home: str, macros: ConfigMacros) -> None:
        self.home, self.macros = home, macros
        self.record = ReadRecord()
        self.visited: set[tuple[str, str]] = set()

    def load(self, offered: bool) -> Config:
        if (policy := read_policy(self.home)) and (template := POLICIES[policy]):
            from .interpreter import Interpreter

            Interpreter(self.macros, self.record, submit=False).use("POLICY", template, f"--policy {policy}")
        if os.path.exists(os.path.join(self.home, CENTRAL_FILE)):
            from .central import read_central

            self.record.central = read_central(as_path(self.home), self.macros, self.record, offered=offered)
        if chosen := self.macros.environ.get("PYCONDOR_CONFIG"):
            self._read(os.path.abspath(chosen), "the configuration file", "PYCONDOR_CONFIG")
        elif os.path.lexists(usual := os.path.join(self.home, "condor_config")):
            self._read(usual, "the configuration file", usual)
        self._read_local()
        self._apply_environment()
        return self._so_far()

    def _read(self, source: str, what: str, place: str, *, is_command: bool = False) -> None:
        # A personal pool has no files, so its commands need not load the parser.
        from .interpreter import Interpreter

        Interpreter(self.macros, self.record, submit=False).read(source, what, place, is_command=is_command)

    def _so_far(self) -> Config:
        return Config(self.home, self.macros, self.record)

    def _apply_environment(self) -> None:
        for variable, text in sorted(self.macros.environ.items()):
            name = variable[len(_PREFIX) :]
            if variable.upper().startswith(_PREFIX) and NAME.fullmatch(name):
                self.macros.assign(name, text.strip(), ENVIRONMENT)

    def _read_local(self) -> None:
        """A local file may name further ones, so this goes on until nothing new is named."""
        count = -1
        while count < len(self.record.files):
            count = len(self.record.files)
            self._read_each(knobs.LOCAL_CONFIG_DIR, self._read_folder)
            self._read_each(knobs.LOCAL_CONFIG_FILE, self._read_file)

    def _read_each(self, knob: Knob[str], read: Callable[[str, str], None]) -> None:
        config = self._so_far()
        text, place = config.text(knob.name) or "", config.origin(knob.name)
        # The environment comes last, yet has to be able to name files too.
        if overriding := self.macros.environ.get(_PREFIX + knob.name):
            text, place = self.macros.expand(overriding, ENVIRONMENT), ENVIRONMENT
        for entry in self._split_paths(text.strip()):
            if (knob.name, entry) not in self.visited:
                self.visited.add((knob.name, entry))
                read(entry, place)

    def _split_paths(self, text: str) -> list[str]:
        if text.endswith("|") or (text and os.path.exists(os.path.join(self.home, text))):
            return [text]
        # The home is one path, whatever spaces and commas it has.
        return [entry.replace("\0", self.home) for entry in names(text.replace(self.home, "\0"))]

    def _read_file(self, entry: str, place: str) -> None:
        path = os.path.join(self.home, entry)
        if entry.endswith("|"):
            self._read(entry[:-1].strip(), "the command", place, is_command=True)
        elif os.path.exists(path) or self._so_far()[knobs.REQUIRE_LOCAL_CONFIG_FILE]:
            self._read(path, "the local configuration file", place)

    def _read_folder(self, entry: str, place: str) -> None:
        folder = os.path.join(self.home, entry)
        try:
            file_names = sorted(os.listdir(folder), key=os.fsencode)
        except FileNotFoundError:
            return
        except (OSError, ValueError) as error:
            if not os.path.lexists(folder):
                return
            raise SourceError(
                place,
                f"the folder {shown(folder, 300)} cannot be listed ({getattr(error, 'strerror', error)}). "
                "Correct LOCAL_CONFIG_DIR, or the folder's permissions.",
            ) from None
        for name in file_names:
            path = os.path.join(folder, name)
            if not self._is_excluded(name) and os.path.isfile(path):
                self._read(path, "the local configuration file", place)

    def _is_excluded(self, file_name: str) -> bool:
        config, knob = self._so_far(), knobs.LOCAL_CONFIG_DIR_EXCLUDE_REGEXP
        if not config.is_set(knob.name):
            return bool(re.search(config[knob], file_name))
        # Slower to load than `re`, but it bounds the time that a pattern takes.
        from ..classad import ClassAd, Expr

        found = Expr.parse("regexp(Pattern, Name)").evaluate(
            ClassAd({"Pattern": config[knob], "Name": file_name})
        )
        if not isinstance(found, bool):
            raise config.error(
                knob.name,
                f"{knob.name} is not a regular expression, or takes too long to match. Correct the value.",
            )
        return found
