"""The classes that differ from `htcondor2`'s only in their exceptions and their ads."""

from .. import htcondor2
from ._errors import HTCondorLocateError, as_older_errors, with_older_errors
from .classad import ClassAd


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


class JobEventLog(htcondor2.JobEventLog):
    """An iterator over a log's events."""

    __init__ = with_older_errors(htcondor2.JobEventLog.__init__)
