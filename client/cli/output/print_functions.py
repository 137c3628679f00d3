"""The functions that PRINTAS may name in the file of a `-print-format`."""

import os
from collections.abc import Callable
from typing import NamedTuple

from ....classad import ClassAd, dags
from ..._display.job_columns import job_id, run_time, shown_command, status_letter
from ..._display.table import size, text, whole
from .forms import as_shown
from .queue_tables import PROJECTIONS, size_mib, universe_name
from .rare_status_tables import CUT_ATTRIBUTES, activity_code, short_platform
from .status_tables import SLOTS, time_since


class Function(NamedTuple):
    show: Callable[[object, ClassAd], str]
    attributes: list[str]  # What it reads from the ad, besides the column's value.


def _of_job(show: Callable[[ClassAd], object], *more: str) -> Function:
    return Function(lambda _, ad: str(show(ad)), [*PROJECTIONS["dag"], *more])


def _of_value(kind: str) -> Function:
    return Function(lambda value, _: as_shown(value, kind), [])


def _readable(unit_bytes: int) -> Function:
    def show(value: object, _: ClassAd) -> str:
        return size(value * unit_bytes) if isinstance(value, int | float) and abs(value) < 2**63 else ""

    return Function(show, [])


def _command(ad: ClassAd) -> str:
    return shown_command(ad, os.path.basename(text(ad, "Cmd")))


FUNCTIONS = {
    "ACTIVITY_CODE": Function(lambda _, ad: activity_code(ad), CUT_ATTRIBUTES),
    "ACTIVITY_TIME": Function(
        lambda at, ad: time_since(ClassAd({"At": at}, parent=ad), "At"), SLOTS.attributes
    ),
    "BATCH_NAME": _of_job(
        lambda ad: text(ad, "JobBatchName") or f"ID: {whole(ad, 'ClusterId')}", "JobBatchName"
    ),
    "CPU_TIME": _of_job(run_time),  # In spite of its name, as in HTCondor.
    "DAG_OWNER": _of_job(lambda ad: text(ad, dags.NODE_NAME) or text(ad, "Owner")),
    "DATE": _of_value("Y"),
    "JOB_COMMAND": _of_job(lambda ad: _command(ClassAd({"JobDescription": ""}, parent=ad))),
    "JOB_DESCRIPTION": _of_job(_command),
    "JOB_ID": _of_job(job_id),
    "JOB_STATUS": _of_job(status_letter),
    "JOB_UNIVERSE": _of_job(universe_name, "JobUniverse"),
    "MEMORY_USAGE": _of_job(size_mib),
    "OWNER": _of_job(lambda ad: text(ad, "Owner")),
    "PLATFORM": Function(lambda _, ad: short_platform(ad), CUT_ATTRIBUTES),
    "QDATE": _of_value("Y"),
    "READABLE_BYTES": _readable(1),
    "READABLE_KB": _readable(2**10),
    "READABLE_MB": _readable(2**20),
    "REMOTE_HOST": _of_job(lambda ad: text(ad, "RemoteHost"), "RemoteHost"),
    "RUNTIME": _of_value("T"),
    "TIME": _of_value("T"),
}
