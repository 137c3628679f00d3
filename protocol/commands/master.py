"""Served by the master."""

from enum import StrEnum

from ..identity import Access, Service
from ..wire.command import Command, Done, command
from ..wire.lazy_dataclass import dataclass, field


@dataclass
class NodeReady:
    pid: int
    slots: int


@command(Access.READ)
class AwaitReady(Command[NodeReady]):
    """Answered once this node's daemons have all started and the collector has their ads."""


@dataclass
class Reached:
    name: str
    way: str
    is_here: bool = False


@command(Access.READ)
class Reach(Command[Reached]):
    """For local users. Every later command on this connection goes to that daemon, under the user's name.

    `name` is a node's; if it is empty, the pool must have only one such daemon.
    """

    service: Service
    name: str = ""


@dataclass
class NodeDescribed:
    name: str
    daemons: list[Service]  # On or off, and with the master.
    managers: list[str] = field(default_factory=list)  # The addresses at which it calls the collector.


@command(Access.READ)
class DescribeNode(Command[NodeDescribed]):
    """It needs no collector."""


class Manner(StrEnum):
    """How daemons stop, from the most patient to the least."""

    PEACEFUL = "peaceful"
    GRACEFUL = "graceful"
    FAST = "fast"


@dataclass
class Switching:
    """The order is accepted, and goes ahead whether or not the caller stays."""

    daemons: list[Service]  # The master stands for the whole node.
    awaits_jobs: bool = False
    warnings: list[str] = field(default_factory=list)


@command(Access.ADMINISTRATOR)
class TurnOn(Command[Switching]):
    """By default, every daemon. It calls off a peaceful stop that is still waiting."""

    daemons: list[Service] = field(default_factory=list)


@command(Access.ADMINISTRATOR)
class TurnOff(Command[Switching]):
    """By default, every daemon but those through which a TurnOn would come. It lasts until one does."""

    daemons: list[Service] = field(default_factory=list)
    manner: Manner = Manner.GRACEFUL
    reason: str = ""


@command(Access.ADMINISTRATOR)
class Restart(Command[Switching]):
    """By default, the master."""

    daemons: list[Service] = field(default_factory=list)
    manner: Manner = Manner.GRACEFUL


@dataclass
class Settled:
    running: list[Service]
    warnings: list[str] = field(default_factory=list)


@command(Access.ADMINISTRATOR)
class AwaitSettled(Command[Settled]):
    """Answered once each of these is off, or in the pool. A master that ends just closes the connection."""

    daemons: list[Service]


@dataclass
class Pending:
    setting: str
    daemon: Service  # The one to restart.


@dataclass
class Reconfigured:
    applied: list[str]
    pending: list[Pending]
    warnings: list[str] = field(default_factory=list)


@command(Access.ADMINISTRATOR)
class Reconfigure(Command[Reconfigured]):
    """If any of the node's daemons could not start with the new configuration, nothing changes."""


LOG_FILES = {
    "master": "MasterLog",
    "collector": "CollectorLog",
    "negotiator": "NegotiatorLog",
    "ccb": "CCBLog",
    "schedd": "SchedLog",
    "startd": "StartLog",
    "shadow": "ShadowLog",
    "starter": "StarterLog",
    "local-starter": "LocalStarterLog",
}
USERS_LOGS = ("shadow", "starter", "local-starter")  # There is one for each user.
MOST_LOG_LINES = 100_000


@command(Access.ADMINISTRATOR)
class ReadLog(Command[Done]):
    """Items from the master: lists of lines. They name every user's jobs and files, hence the level."""

    daemon: str
    user: str  # It may be empty if only one has such a log.
    lines: int
    follow: bool = False
