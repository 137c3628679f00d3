"""The cells that the tables of jobs share."""

import time
from collections.abc import Iterable, Sequence

from ...classad import ClassAd
from ...classad.parallel import NODE_PLACEHOLDER
from ...classad.vocabulary import JobId, JobStatus
from ...config.signals import NAMES as SIGNAL_NAMES
from ...protocol.commands.queue import ALIKE, LAST_PROC
from .table import Column, date, duration, real, text, text_column, whole
from .terminal import Style

ACTIVE = (JobStatus.RUNNING, JobStatus.TRANSFERRING_OUTPUT, JobStatus.SUSPENDED)
_LETTERS = dict(enumerate("IRXCH>S", JobStatus.IDLE))
_LETTER_STYLES = {"I": Style.YELLOW, "C": Style.GREEN, "H": Style.RED, "X": Style.RED, "": Style.CYAN}


def job_id(ad: ClassAd) -> JobId:
    return JobId(whole(ad, "ClusterId"), whole(ad, "ProcId"))


def how_many(ads: Iterable[ClassAd]) -> int:
    """In a summary, one ad stands for several jobs."""
    return sum(whole(ad, ALIKE) or 1 for ad in ads)


def last_job_id(ad: ClassAd) -> JobId:
    return JobId(whole(ad, "ClusterId"), whole(ad, LAST_PROC) or whole(ad, "ProcId"))


def status_letter(ad: ClassAd) -> str:
    return _LETTERS.get(whole(ad, "JobStatus"), "?")


def run_time(ad: ClassAd) -> str:
    """Of all its runs."""
    return duration(real(ad, "RemoteWallClockTime") + _seconds_running(ad))


def current_run_time(ad: ClassAd) -> str:
    """Of this run, or else of the last."""
    is_active = whole(ad, "JobStatus") in ACTIVE
    return duration(_seconds_running(ad) if is_active else real(ad, "LastRemoteWallClockTime"))


def cpu_time(ad: ClassAd) -> str:
    return duration(real(ad, "RemoteUserCpu") + real(ad, "RemoteSysCpu"))


def _seconds_running(ad: ClassAd) -> float:
    if whole(ad, "JobStatus") in ACTIVE and (started := real(ad, "JobCurrentStartDate")):
        return max((real(ad, "ServerTime") or time.time()) - started, 0)
    return 0


def unmaterialized(cluster: Sequence[ClassAd]) -> int:
    """How many more jobs max_idle or max_materialize holds back, given those that are in the queue."""
    born = max((whole(job, "JobMaterializeNextProcId") for job in cluster), default=0)
    return max(whole(cluster[0], "TotalSubmitProcs") - born, 0) if born else 0


def shown_command(ad: ClassAd, program: str) -> str:
    if description := text(ad, "JobDescription"):
        return f"({description})"
    return f"{program} {text(ad, 'Arguments') or text(ad, 'Args')}".rstrip().replace(
        NODE_PLACEHOLDER, "$(Node)"
    )


def ending(ad: ClassAd) -> str:
    """Of a program that has failed."""
    return f"{'was killed by' if ad.get('ExitBySignal') else 'failed with'} {exit_words(ad)}"


def exit_words(ad: ClassAd) -> str:
    """Such as `exit code 3`, or `signal 9 (SIGKILL)`."""
    if not ad.get("ExitBySignal"):
        return f"exit code {whole(ad, 'ExitCode')}"
    number = whole(ad, "ExitSignal")
    return f"signal {number}" + (f" ({SIGNAL_NAMES[number - 1]})" if 0 < number <= len(SIGNAL_NAMES) else "")


ID = Column(" ID", lambda ad: f"{whole(ad, 'ClusterId'):4}.{whole(ad, 'ProcId')}", 8)
OWNER = text_column("OWNER", "Owner", 14)
SUBMITTED = Column("SUBMITTED", lambda ad: date(whole(ad, "QDate")), 11, right=True)
RUN_TIME = Column("RUN_TIME", run_time, 12, right=True)
STATUS = Column("ST", status_letter, styles=_LETTER_STYLES)
