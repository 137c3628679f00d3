"""The manager's check of central settings. Each node checks them again, with its own facts and files."""

import re
from collections.abc import Iterable, Iterator
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TypeVar

from ....config import Config, knobs
from ....config.central import carry_out
from ....config.errors import SourceError
from ....config.knob import Knob, optional_path, path
from ....config.macros import Definition, ReadRecord
from ....config.scope import ConfigMacros, knob_named
from ....protocol.auth.acl import rules_in
from ...core.pool.manager_address import condor_host

T = TypeVar("T")

MOST_SETTINGS = 1000
_MOST_WARNINGS = 50
# Large, so that sums such as $(DETECTED_CPUS) - 2 are not judged by the manager's own size.
_MACHINE = {"FULL_HOSTNAME": "node.example.org", "DETECTED_CPUS": "1024", "DETECTED_MEMORY": str(2**22)}
_SYSTEMS = (
    {"OPSYS": "LINUX", "ISLINUX": "true", "ISWINDOWS": "false"},
    {"OPSYS": "WINDOWS", "ISLINUX": "false", "ISWINDOWS": "true"},
)
_READERS = ("MASTER", "STARTD", "SCHEDD", "TOOL")
_FOR_THE_MANAGER = re.compile(
    r"""GROUP_.* | .*_LIMIT | CONCURRENCY_LIMIT_.* | PRIORITY_HALFLIFE | \w+_PRIO_FACTOR
    | ACCOUNTING_DELEGATES | NEGOTIATOR_CONSIDER_PREEMPTION | PREEMPTION_REQUIREMENTS
    | (ABSENT|OFFLINE)_EXPIRE_ADS_AFTER""",
    re.VERBOSE,
)


class _OnAnySystem(Config):
    def __getitem__(self, knob: Knob[T]) -> T:
        text = self.text(knob.name) or ""
        is_path = knob.read in (path, optional_path)
        if is_path and any(kind(text).is_absolute() for kind in (PurePosixPath, PureWindowsPath)):
            return knob.read(str(self.home))
        return super().__getitem__(knob)


def validate_settings(text: str, source: str, home: Path) -> list[str]:
    """Reads the settings as each system and daemon would. Gives warnings. Raises SourceError."""
    warnings: list[str] = []
    for system in _SYSTEMS:
        for reader in _READERS:
            macros, record = ConfigMacros(reader, {}, str(home), _MACHINE | system), ReadRecord()
            if len(own := carry_out(text, source, macros, record)) > MOST_SETTINGS:
                raise SourceError(
                    source, f"a group may have at most {MOST_SETTINGS:,} settings. Remove some."
                )
            config = _OnAnySystem(home, macros, record)
            config.check()
            condor_host(config, 1)
            for knob in (*knobs.ALLOW.values(), *knobs.DENY.values()):
                rules_in(config, knob)
        warnings += (*config.warnings, *_meant_for_the_manager(own.values(), text))
    return list(dict.fromkeys(warnings))[:_MOST_WARNINGS]


def _meant_for_the_manager(definitions: Iterable[Definition], text: str) -> Iterator[str]:
    referred_to = set(re.findall(r"\$\w*\((\w+)", text.upper()))  # Any macro's name may end in _LIMIT.
    for each in definitions:
        name = each.name.upper()
        if _FOR_THE_MANAGER.fullmatch(name) and knob_named(name) and name not in referred_to:
            yield f"{each.place}: {name} has no effect on a group's nodes. Set it in the manager's own files."
