"""The classes that differ from `htcondor2`'s only in their exceptions, their ads and how they print."""

from enum import IntEnum
from typing import Any

from .. import htcondor2
from ._errors import HTCondorLocateError, as_older_errors, with_older_errors
from .classad import ClassAd


class _PrintsName(IntEnum):
    def __str__(self) -> str:
        return self.name

    def __format__(self, spec: str) -> str:
        return format(int(self), spec) if spec else self.name


def _printing_names(newer: type[IntEnum]) -> Any:
    """The same members, as the older binding has them. Scripts compare what `str` gives."""
    make: Any = _PrintsName
    older = make(
        newer.__name__, {name: int(each) for name, each in newer.__members__.items()}, module=__name__
    )
    older.names, older.values = dict(older.__members__), {int(each): each for each in older}
    return older


JobEventType = _printing_names(htcondor2.JobEventType)
FileTransferEventType = _printing_names(htcondor2.FileTransferEventType)


class Collector(htcondor2.Collector):
    """The collector that the node in PYCONDOR_HOME belongs to."""

    _ad_class = ClassAd

    __init__ = with_older_errors(htcondor2.Collector.__init__)
    query = with_older_errors(htcondor2.Collector.query)

    def locate(self, daemon_type: htcondor2.DaemonType, name: str | None = None) -> htcondor2.classad.ClassAd:
        """Where the daemon is. Raises HTCondorLocateError if there is none."""
        with as_older_errors(HTCondorLocateError):
            found = super().locate(daemon_type, name)
        if found is None:
            raise HTCondorLocateError(f"the pool has no {daemon_type.name.lower()} named {name!r}")
        return found


class Credd(htcondor2.Credd):
    """Has no Kerberos or OAuth credentials, and refuses to take any."""

    add_password = with_older_errors(htcondor2.Credd.add_password)
    delete_password = with_older_errors(htcondor2.Credd.delete_password)
    _stored_at = with_older_errors(htcondor2.Credd._stored_at)


class JobEvent(htcondor2.JobEvent):
    """One event. Its keys, which ignore case, depend on its type."""

    _types = JobEventType


class JobEventLog(htcondor2.JobEventLog):
    """An iterator over a log's events."""

    _event_class = JobEvent

    __init__ = with_older_errors(htcondor2.JobEventLog.__init__)
