"""The parts of the schedd that a claim uses to run its jobs. Other parts are given just what they use."""

from collections.abc import Callable
from dataclasses import dataclass, field

from ..core.jobs.accounts import Accounts
from ..core.pool.collector_client import CollectorClient
from ..core.runtime.context import Context
from ..core.runtime.user_processes import UserProcesses
from .credentials.delivery import CredentialDelivery
from .metering import Metering
from .queue.model import Job
from .queue.state import JobQueue
from .spool.folders import Spool
from .spool.quota import SpoolQuota
from .storage.group_commit import Journal


@dataclass(frozen=True)
class Services:
    context: Context
    queue: JobQueue
    journal: Journal
    link: CollectorClient
    shadows: UserProcesses
    accounts: Accounts
    credentials: CredentialDelivery
    metering: Metering
    quota: SpoolQuota
    spool: Spool
    must_yield: Callable[[str, str], bool]  # Whether the negotiator wants a submitter's slots on a node.
    undelivered: dict[Job, str] = field(default_factory=dict)  # Why each one's machine keeps its outputs.
