"""The last day's use of the pool and of each machine."""

import threading
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from .machines import Census, Machine

SAMPLE_GAP_S = 15.0
MOST_SAMPLES = int(86400 / SAMPLE_GAP_S)
RESOURCES = ("cores", "memory")
UNKNOWN = 255
_CHART_POINTS, _SPARKLINE_POINTS = 240, 60
_LONGEST_GAP_S = 4 * SAMPLE_GAP_S  # A sample is late when the collector is slow.


class Sample(NamedTuple):
    cores: float
    claimed: float
    running: float
    idle: float
    held: float
    lacks_a_queue: float = False


_FIGURES = Sample._fields[:-1]


@dataclass
class Samples:
    """Each list has an entry for each time."""

    times: list[float] = field(default_factory=list)
    of_pool: list[Sample | None] = field(default_factory=list)
    # By machine, the percentage claimed of each of the RESOURCES. In bytes, as machines may be thousands.
    percents: dict[str, list[bytearray]] = field(default_factory=dict)


class Timeline:
    def __init__(self, earlier: Samples | None = None) -> None:
        self._samples, self._lock = earlier or Samples(), threading.Lock()

    def record(self, now: float, census: Census | None) -> None:
        """An outage of the pool or of this server is kept as a gap, not as an empty pool."""
        present = {machine.name: machine for machine in census.present} if census else {}
        with self._lock:
            times, of_pool, percents = self._samples.times, self._samples.of_pool, self._samples.percents
            for name in present.keys() - percents.keys():
                percents[name] = [bytearray([UNKNOWN]) * len(times) for _ in RESOURCES]
            gap_s = now - times[-1] if times else 0
            if gap_s < 0:  # The clock was set back.
                times[:] = [time + gap_s - SAMPLE_GAP_S for time in times]
            missed = min(int(gap_s / SAMPLE_GAP_S) - 1, MOST_SAMPLES) if gap_s > _LONGEST_GAP_S else 0
            times += [now - SAMPLE_GAP_S * before for before in range(missed, -1, -1)]
            of_pool += [*[None] * missed, _sample(census) if census else None]
            del times[:-MOST_SAMPLES], of_pool[:-MOST_SAMPLES]
            for name, series in list(percents.items()):
                for resource, values in zip(RESOURCES, series, strict=True):
                    values += bytes([UNKNOWN]) * missed
                    values.append(_percent(present.get(name), resource))
                    del values[:-MOST_SAMPLES]
                if name not in present and series[0].count(UNKNOWN) == len(times):
                    del percents[name]

    def copy(self) -> Samples:
        with self._lock:
            percents = {name: list(map(bytearray, series)) for name, series in self._samples.percents.items()}
            return Samples(list(self._samples.times), list(self._samples.of_pool), percents)

    def of_pool(self, since: float) -> list[dict[str, float]]:
        with self._lock:
            points = []
            for part in self._parts(since, _CHART_POINTS):
                known = [sample for sample in self._samples.of_pool[part] if sample]
                means = dict(zip(_FIGURES, map(_mean, zip(*known, strict=True)), strict=False))
                flags = {"lacks_a_queue": True} if any(each.lacks_a_queue for each in known) else {}
                points.append({"time": self._samples.times[part][-1], **means, **flags})
            return points

    def of_machine(self, name: str, since: float, most: int = _CHART_POINTS) -> list[dict[str, float]]:
        """In percent. A point has only its time if the machine was away."""
        with self._lock:
            series, points = dict(zip(RESOURCES, self._samples.percents.get(name, ()), strict=False)), []
            for part in self._parts(since, most):
                known = {key: values[part].replace(bytes([UNKNOWN]), b"") for key, values in series.items()}
                means = {key: _mean(values) for key, values in known.items() if values}
                points.append({"time": self._samples.times[part][-1], **means})
            return points

    def sparkline(self, name: str, since: float) -> list[float | None]:
        return [point.get("cores") for point in self.of_machine(name, since, _SPARKLINE_POINTS)]

    def _parts(self, since: float, most: int) -> list[slice]:
        first, end = bisect_left(self._samples.times, since), len(self._samples.times)
        step = max(1, -((first - end) // most))
        return [slice(start, start + step) for start in range(first, end, step)]


def _sample(census: Census) -> Sample:
    present, jobs = census.present, census.jobs
    cores, claimed = sum(each.total["cores"] for each in present), sum(each.used["cores"] for each in present)
    return Sample(cores, claimed, jobs["running"], jobs["idle"], jobs["held"], not census.has_all_queues)


def _percent(machine: Machine | None, resource: str) -> int:
    if not machine:
        return UNKNOWN
    return max(0, min(100, round(100 * machine.used[resource] / (machine.total[resource] or 1))))


def _mean(values: Sequence[float]) -> float:
    return round(sum(values) / len(values), 1)
