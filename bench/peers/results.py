"""The figures of a run, and how they stand against the targets."""

import json
import math
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import median

US = "pycondor"


@dataclass(frozen=True)
class Row:
    """Its title may name the fields of `Sizes`."""

    title: str
    unit: str
    targets: dict[str, float] = field(default_factory=dict)  # The least ratio, by peer.
    under: float | None = None  # The limit, for a row without peers.


ROWS = {
    "noop": Row("No-op jobs", "jobs/s", {"HTCondor": 15, "HyperQueue": 2, "Slurm": 2, "xargs": 0.7}),
    "script": Row("A script with output and error files", "jobs/s", {"HyperQueue": 2}),
    "files": Row("A script, one input, one output", "jobs/s", {"HTCondor": 15, "HyperQueue": 1}),
    "one.command": Row("One job, `submit` and `wait`", "ms", {"HTCondor": 1}),
    "one.run": Row("One job, `run` against the commands", "ms"),
    "one.api": Row("One job, API against the commands", "ms", {"HTCondor": 10}),
    "submits": Row("{submits:,} separate submits by the API and one wait, for each job", "ms"),
    "held.submit": Row("Submit {held_jobs:,} held jobs", "s", {"HTCondor": 10}),
    "held.q": Row("`q` on {held_jobs:,} jobs", "s", {"HTCondor": 5}),
    "held.nobatch": Row("`q -nobatch` on {held_jobs:,} jobs", "s", {"HTCondor": 1.5}),
    "held.rm": Row("`rm` {held_jobs:,} jobs", "s", {"HTCondor": 5}),
    "held.gone": Row("`rm`, until `q` shows none", "s"),
    "empty": Row("`q` on an empty queue", "ms", {"HTCondor": 1 / 3}),
    "bare": Row("A bare interpreter, `python -c pass`", "ms"),
    "over_bare": Row("`q` on an empty queue, beyond a bare interpreter", "ms", under=20),
    "memory": Row("Submit-node PSS for each running job", "KiB", {"HTCondor": 50}),
    "big.in": Row("{big_mib:,} MiB in", "s", {"HTCondor": 1}),
    "big.out": Row("{big_mib:,} MiB out", "s", {"HTCondor": 1}),
    "small.in": Row("{small_files:,} small files in", "s", {"HTCondor": 1}),
    "small.out": Row("{small_files:,} small files out", "s", {"HTCondor": 1}),
    "chain": Row("A DAG: a chain of {chain_nodes:,} nodes", "s", {"HTCondor": 10}),
    "fan": Row("A DAG: a fan of {fan_nodes:,} nodes", "s", {"HTCondor": 10}),
    "idle.new_cpu": Row("Idle pool before any job, CPU", "% of a core", under=1),
    "idle.new_pss": Row("Idle pool before any job, PSS", "MiB", under=200),
    "idle.used_cpu": Row("Idle pool after one job, CPU", "% of a core", under=1),
    "idle.used_pss": Row("Idle pool after one job, PSS", "MiB", under=200),
    "sleepers": Row("A node with {resting_jobs:,} sleeping jobs, CPU", "% of a core", under=3),
    "long": Row("Growth of the daemons' PSS over {long_jobs:,} jobs, from the first tenth", "%", under=10),
    "cpu": Row("CPU time for each no-op job", "ms"),
}
# Rows that the run names, such as cpu.schedd.
PARTS = {
    "long": Row("PSS after {} jobs", "MiB"),
    "cpu": Row("Of that, {}", "ms"),
    "sleepers": Row("Of that, {}", "% of a core"),
}


@dataclass(frozen=True)
class Comparison:
    """A ratio says how many times better pycondor is: faster, or smaller."""

    title: str
    unit: str
    peer: str
    ours: list[float]
    theirs: list[float]
    target: float | None

    @property
    def ratio(self) -> float:
        return self._better(median(self.ours), median(self.theirs))

    @property
    def ratios(self) -> list[float]:
        """One for each round."""
        return list(map(self._better, self.ours, self.theirs))

    @property
    def met(self) -> bool | None:
        return None if self.target is None else self.ratio >= self.target

    def _better(self, ours: float, theirs: float) -> float:
        if self.unit == "jobs/s":
            return ours / theirs
        return theirs / ours if ours > 0 else math.inf  # Memory may not grow measurably.


@dataclass
class Results:
    machine: str
    sizes: dict
    forms: dict[str, str] = field(default_factory=dict)
    figures: dict[str, dict[str, list[float]]] = field(default_factory=dict)  # By row, system and round.

    def add(self, system: str, form: str, figures: dict[str, float]) -> None:
        self.forms[system] = form
        for row, value in figures.items():
            self.figures.setdefault(row, {}).setdefault(system, []).append(value)

    def save(self, path: Path) -> None:
        path.write_text(json.dumps(asdict(self), indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Results":
        return cls(**json.loads(path.read_text()))

    def comparisons(self) -> list[Comparison]:
        return [
            Comparison(
                row.title.format(**self.sizes), row.unit, peer, figures[US], theirs, row.targets.get(peer)
            )
            for key, row in ROWS.items()
            if (figures := self.figures.get(key))
            for peer, theirs in figures.items()
            if peer != US
        ]

    def alone(self) -> list[tuple[Row, str, list[float]]]:
        """The rows that no peer ran, with their titles and figures."""
        found = []
        for key, row in ROWS.items():
            if list(self.figures.get(key, ())) != [US]:
                continue
            found.append((row, row.title.format(**self.sizes), self.figures[key][US]))
            for name, figures in self.figures.items():
                whole, _, part = name.partition(".")
                if whole == key and part:
                    found.append((PARTS[key], PARTS[key].title.format(part), figures[US]))
        return found
