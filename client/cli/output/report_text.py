"""A `Report` in words, for `report`, `run`, `wait` and `why`."""

import itertools
import os
import shlex
import sys
from collections.abc import Iterable, Iterator

from ....classad.vocabulary import HoldCode, JobId
from ..._jobs.run_files import is_run_file
from ..._report_results import Report, ResourceUse, Trouble

_MOST_GROUPS, _MOST_GROUPS_IN_SHORT = 20, 5
_MOST_RANGES = 8
_BARS, _PLAIN_BARS = " ▁▂▃▄▅▆▇█", " .:-=+*%#"


def short_form(report: Report, jobs: str) -> list[str]:
    """What went wrong, and what to do next. `jobs` are the words that select them in a command."""
    lines = [
        *_troubles("failed", report.failures, _MOST_GROUPS_IN_SHORT),
        *_troubles("held", report.holds, _MOST_GROUPS_IN_SHORT),
    ]
    return [*lines, *_advice(report, jobs)]


def long_form(report: Report, jobs: str) -> list[str]:
    names = f"{', '.join(report.names[:_MOST_RANGES])}: " if report.names else ""
    clusters = f"cluster{'s' * (len(report.clusters) > 1)} {_ranges(report.clusters)}"
    heading = [f"{names}{report.total} job(s) in {clusters}: {report.counts}."]
    if report.reruns:
        heading.append(
            f"{len(report.reruns)} were rerun, and count by their latest run: {ids(report.reruns)}"
        )
    if restarts := report.restarts:
        heading.append(
            f"{len(restarts)} started again, {sum(restarts.values())} time(s) in all: {ids(restarts)}"
        )
    requests = [f"  {name} = {value}" for name, value in report.next_requests.items()]
    parts = [
        heading,
        [*_troubles("failed", report.failures, _MOST_GROUPS), *_troubles("held", report.holds, _MOST_GROUPS)],
        _use_table(report.uses),
        requests
        and ["Next time, ask for:" if not report.unfinished else "So far, these would fit:", *requests],
        list(_advice(report, jobs)),
    ]
    return [line for part in filter(None, parts) for line in ("", *part)][1:]


def ids(jobs: Iterable[JobId]) -> str:
    """Such as `12.0-3 12.7 14.2`."""
    runs = [
        f"{cluster}.{each}"
        for cluster, found in itertools.groupby(sorted(jobs), lambda job: job.cluster)
        for each in _runs([job.proc for job in found])
    ]
    return _cut(runs, " ")


def _ranges(numbers: list[int]) -> str:
    return _cut(list(_runs(numbers)), ", ")


def _runs(numbers: list[int]) -> Iterator[str]:
    for _, pairs in itertools.groupby(enumerate(numbers), lambda pair: pair[1] - pair[0]):
        first, *rest = (number for _, number in pairs)
        yield f"{first}-{rest[-1]}" if rest else str(first)


def _cut(words: list[str], gap: str) -> str:
    return gap.join(words[:_MOST_RANGES]) + (" and more" if words[_MOST_RANGES:] else "")


def _troubles(state: str, groups: list[Trouble], most: int) -> Iterator[str]:
    for group in groups[:most]:
        yield f"{len(group.jobs)} {state}, {group.cause.rstrip('.')}: {ids(group.jobs)}"
        yield from (f"    {line}" for line in group.nodes[:most])
        if group.error_line:
            yield f"    {group.error_line}"
        if is_run_file(group.error_file):
            continue  # `run` has shown it, and deleted it.
        if group.error_file:
            yield f"    See {group.error_file.removeprefix(os.getcwd() + os.sep)}"
        elif (
            state == "failed"
            and not (group.nodes or group.detached_dag)
            and not group.cause.startswith("removed")
        ):
            yield "    To keep their messages, set `error` in the submit file."
    if others := groups[most:]:
        yield f"{sum(len(group.jobs) for group in others)} more {state}, in {len(others)} other way(s)."


def _advice(report: Report, jobs: str) -> Iterator[str]:
    detached = [each.detached_dag for each in report.failures if each.detached_dag]
    for path in detached[:_MOST_GROUPS_IN_SHORT]:
        word = shlex.quote(path.removeprefix(os.getcwd() + os.sep))
        yield f"`pycondor submit-dag {word}`, with its earlier flags, goes on where that DAG stopped."
    if report.failed and not detached:  # `rerun` refuses jobs among which there is such a DAG.
        yield f"`pycondor rerun {jobs}` runs the failed jobs again."
    if report.held and any(each.hold_code != HoldCode.PREREQUISITE_FAILED for each in report.holds):
        yield f"`pycondor release {jobs}` tries the held jobs again, and `pycondor rm {jobs}` removes them."
    if report.forgotten:
        yield "To remember more jobs, raise MAX_HISTORY_LOG on the submit node."


def _use_table(uses: list[ResourceUse]) -> list[str]:
    if not uses:
        return []
    rows = [("", "least", "median", "most", "requested", "jobs, from 0 to the most")]
    for use in uses:
        amounts = (use.least, use.median, use.most, use.requested)
        least, median, most, requested = (amount(use.resource, each) for each in amounts)
        rows.append((use.resource, least, median, most, requested, f"|{_bars(use.histogram)}|"))
    return ["{:6} {:>10} {:>10} {:>10} {:>10}  {}".format(*row) for row in rows]


def amount(resource: str, size: float | None) -> str:
    if size is None:
        return "-"
    if resource == "cores":
        return f"{size:.1f}".removesuffix(".0")
    steps = {"time": ((3600, "h"), (60, "min"), (1, "s"))}.get(resource, ((1024, "GiB"), (1, "MiB")))
    per_unit, unit = next((step for step in steps if size >= step[0]), steps[-1])
    scaled = size / per_unit
    return f"{scaled:.0f} {unit}" if scaled >= 100 else f"{round(scaled, 2):.3g} {unit}"


def _bars(histogram: list[int]) -> str:
    is_unicode = sys.stdout is not None and sys.stdout.encoding.lower().startswith("utf")
    bars, most = _BARS if is_unicode else _PLAIN_BARS, max(histogram)
    return "".join(bars[-(-count * (len(bars) - 1) // most)] for count in histogram)
