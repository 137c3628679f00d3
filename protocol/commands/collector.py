"""Served by the collector. The master serves QueryAds too, passing it on for local users."""

from ...classad import ClassAd, Expr
from ...classad.vocabulary import AdType
from ..auth.credential import Credential
from ..identity import Access, Role, Service
from ..wire.command import Command, Done, command
from ..wire.lazy_dataclass import dataclass, field

MAX_AD_BYTES = 128 * 1024
ADS_PER_MESSAGE = 30  # As many of the largest as fit in a frame.
MOST_ADS_EACH = 20_000
AD_COUNT = "AdCount"


@dataclass
class AdChange:
    """A new ad, what changed in a known one, or (with no `attributes`) the end of one."""

    type: AdType
    name: str
    attributes: ClassAd | None = None
    removed: list[str] = field(default_factory=list)

    def applied_to(self, known: ClassAd | None) -> ClassAd:
        """Gives the ad as it is after the change, and leaves the `known` one as it was."""
        ad = known.copy() if known else ClassAd()
        for name in self.removed:
            ad.pop(name, None)
        ad.update(self.attributes or ())
        return ad


@command(Access.DAEMON)
class Advertise(Command[Done]):
    """Ads last as long as the connection that sent them, whose heartbeats stand for theirs."""

    service: Service
    host: str  # Its own end of this connection.
    port: int  # Where it listens; 0 if it does not.
    changes: list[AdChange]
    now: float | None = None  # By the sender's clock. It becomes the ads' MyCurrentTime.


@command(Access.READ)
class QueryAds(Command[Done]):
    """Items from the collector: lists of wire ads. A projection brings what it refers to."""

    type: AdType | None = None
    constraint: Expr | None = None
    projection: list[str] | None = None
    limit: int | None = None
    # In place of the live ads: the slots of silent machines or, for schedds, the submit nodes that are off.
    absent: bool = False
    # One ad, with an AD_COUNT, for all that have the same strings under the projection's names.
    tallied: bool = False


@dataclass
class AdChanges:
    changes: list[AdChange]
    more: bool  # Whether the next item belongs to the same moment.
    are_differences: bool = False  # From the ads that were sent before, if any were. Or else they are whole.


@command(Access.READ)
class WatchAds(Command[Done]):
    """Items from the collector, without end: encoded AdChanges, at first with all the ads."""

    types: list[AdType]
    own: bool = False  # Only those of the caller's node.
    takes_differences: bool = False  # An ad that the caller has already need not be sent whole.


@dataclass
class Located:
    node: str
    name: str
    host: str  # Empty for the manager, which each node reaches by its own address for it.
    port: int
    ticket: Credential


@command(Access.READ)
class Locate(Command[Located]):
    """By the node's id or else its name; with neither, the pool's only such daemon.

    With `account`, the ticket is for that user of the caller's node, who may be its administrator.
    """

    service: Service
    node: str = ""
    name: str = ""
    account: str = ""
    is_admin: bool = False


@dataclass
class Silences:
    seconds: list[float]  # For each node. Never more than the collector's own age, less PoolNews.spread_s.


@command(Access.DAEMON, Role.SUBMIT)
class AskSilence(Command[Silences]):
    """How long the collector has not heard these nodes' startds."""

    nodes: list[str]
