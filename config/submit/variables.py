"""A submit description's macros, with the variables that change from job to job."""

import time
from collections.abc import Callable, Iterator, Mapping
from typing import TypeAlias

from .. import knobs
from ..host import FACTS
from ..macros import Definition, Macros
from ..references import Reference, Template, literal, plain_key
from ..settings import Config
from ..version import CONDOR_VERSION

_COUNTERS = ("process", "procid", "step", "row", "itemindex")
_FROM_CONFIG = frozenset(name.lower() for name in FACTS if name.startswith(("ARCH", "OPSYS", "IS")))
_MOST_PIECES = 200

Renderer: TypeAlias = Callable[[], str]


class SubmitMacros(Macros):
    """Item variables hide the user's macros, which hide the built-in ones."""

    def __init__(
        self, config: Config, environ: Mapping[str, str], cwd: str, *, name: str, cluster: int, now: float
    ) -> None:
        super().__init__(environ, cwd)
        self.counters = dict.fromkeys(_COUNTERS, "0")
        self.item: dict[str, str] = {}
        self.item_place = name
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

    def specialise(self, definition: Definition) -> str | Renderer:
        """A value's text if all jobs of this queue statement share it, or else a quick way to get it."""
        place = definition.place
        template: Template = (Reference((definition.name,), None),)
        self.varied = False
        text = self.expand_template(template, place).strip()
        if not self.varied:
            return text
        pieces = list(self._pieces(template, place))
        if len(pieces) > _MOST_PIECES:
            return lambda: self.expand_template(template, place).strip()
        return lambda: "".join([piece if isinstance(piece, str) else piece() for piece in pieces]).strip()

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
        general = self._general((Reference((key,), None),), place)
        return lambda: general() if "$" in variables[key] else variables[key]

    def _general(self, template: Template, place: str) -> Renderer:
        return lambda: self.expand_template(template, place)
