"""HTCondor's older Python binding, `htcondor`, as a layer over `htcondor2`.

`pycondor shims` makes it importable under that name. Only the names in `__all__`, and `dags`, are public.
"""

from typing import TYPE_CHECKING

from ..htcondor2 import (
    AdTypes,
    CredCheck,
    CredTypes,
    DaemonTypes,
    HTCondorException,
    JobAction,
    JobStatus,
    QueryOpts,
    SubmitResult,
    TransactionFlags,
    param,
    platform,
    reload_config,
    version,
)
from . import classad
from ._errors import (
    HTCondorEnumError,
    HTCondorInternalError,
    HTCondorIOError,
    HTCondorLocateError,
    HTCondorReplyError,
    HTCondorTypeError,
    HTCondorValueError,
)
from ._others import Collector, Credd, FileTransferEventType, JobEvent, JobEventLog, JobEventType
from ._schedd import BlockingMode, QueryIterator, Schedd
from ._submit import Submit
from ._transaction import Transaction

__all__ = [
    "AdTypes",
    "BlockingMode",
    "Collector",
    "CredCheck",
    "CredTypes",
    "Credd",
    "DaemonTypes",
    "FileTransferEventType",
    "HTCondorEnumError",
    "HTCondorException",
    "HTCondorIOError",
    "HTCondorInternalError",
    "HTCondorLocateError",
    "HTCondorReplyError",
    "HTCondorTypeError",
    "HTCondorValueError",
    "JobAction",
    "JobEvent",
    "JobEventLog",
    "JobEventType",
    "JobStatus",
    "QueryIterator",
    "QueryOpts",
    "Schedd",
    "Submit",
    "SubmitResult",
    "Transaction",
    "TransactionFlags",
    "classad",
    "param",
    "platform",
    "reload_config",
    "version",
]

if not TYPE_CHECKING:

    def __getattr__(name):
        from ..htcondor2._errors import missing

        if name == "dags":
            from ..htcondor2 import dags

            return dags
        raise missing(f"htcondor.{name}")
