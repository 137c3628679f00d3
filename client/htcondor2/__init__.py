"""The commonly used part of HTCondor's Python binding, for the pool in PYCONDOR_HOME.

`pycondor shims` makes it importable as `htcondor2`. Only the names in `__all__`, and the package `dags`,
are public. A name that is left out raises AttributeError, and an argument NotImplementedError.
"""

from typing import TYPE_CHECKING

from ...classad.vocabulary import JobStatus
from . import classad
from ._collector import Collector
from ._credd import CredCheck, Credd
from ._enums import (
    AdType,
    CredType,
    DaemonType,
    FileTransferEventType,
    JobAction,
    JobEventType,
    QueryOpt,
    TransactionFlag,
)
from ._errors import HTCondorException
from ._event_log import JobEvent, JobEventLog
from ._param import param, platform, reload_config, version
from ._schedd import Schedd, SubmitResult
from ._submit import Submit

AdTypes = AdType
CredTypes = CredType
DaemonTypes = DaemonType
QueryOpts = QueryOpt
TransactionFlags = TransactionFlag

__all__ = [
    "AdType",
    "AdTypes",
    "Collector",
    "CredCheck",
    "CredType",
    "CredTypes",
    "Credd",
    "DaemonType",
    "DaemonTypes",
    "FileTransferEventType",
    "HTCondorException",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "QueryOpt",
    "QueryOpts",
    "Schedd",
    "Submit",
    "SubmitResult",
    "TransactionFlag",
    "TransactionFlags",
    "classad",
    "param",
    "platform",
    "reload_config",
    "version",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        from ._errors import missing

        raise missing(f"htcondor2.{name}")
