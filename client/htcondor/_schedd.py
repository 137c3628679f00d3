"""The older `Schedd`, with its transactions and its queries that give iterators."""

import threading
from collections.abc import Callable, Iterable
from enum import IntEnum
from typing import Any, Self

from ...protocol.commands.spool import SUBMIT_IWD
from .. import htcondor2
from .._description import Description
from ..htcondor2._arguments import check_flags
from ..htcondor2._errors import HTCondorException, Partial
from ..htcondor2._submit import FROM_QUEUE_STATEMENT, ItemData
from ..htcondor2.classad import ClassAd as AnyAd
from ..htcondor2.classad import ExprTree
from ._errors import HTCondorLocateError, as_older_errors, with_older_errors
from ._transaction import Transaction
from .classad import ClassAd


class BlockingMode(IntEnum):
    """Whether reading a query's results may wait. Here they have all arrived."""

    NonBlocking = 0
    Blocking = 1


class QueryIterator(Partial):
    """The ads that a query has found."""

    def __init__(self, ads: list[AnyAd], tag: str = "") -> None:
        self._unread, self._tag = ads[::-1], tag

    def nextAdsNonBlocking(self) -> list[AnyAd]:
        return list(self)

    def done(self) -> bool:
        return not self._unread

    def tag(self) -> str:
        """The name that was given to `xquery`."""
        return self._tag

    def __iter__(self) -> Self:
        return self

    def __next__(self, mode: BlockingMode = BlockingMode.Blocking) -> AnyAd:
        if not self._unread:
            raise StopIteration
        return self._unread.pop()

    next = __next__


class Schedd(htcondor2.Schedd):
    """The schedd that commands use, or the one at a `location_ad` from `Collector.locate`."""

    _ad_class = ClassAd

    def __init__(self, location_ad: AnyAd | None = None) -> None:
        with as_older_errors(HTCondorLocateError):
            super().__init__(location_ad)
        self._transactions: dict[int, Transaction] = {}  # The latest of each thread.

    act = with_older_errors(htcondor2.Schedd.act)
    edit = with_older_errors(htcondor2.Schedd.edit)
    retrieve = with_older_errors(htcondor2.Schedd.retrieve)
    reschedule = with_older_errors(htcondor2.Schedd.reschedule)

    def transaction(self, flags: int = 0, continue_txn: bool = False) -> Transaction:
        """A context manager for `Submit.queue`. With `continue_txn`, it joins the one that is open."""
        check_flags(flags, "Schedd.transaction")
        thread = threading.get_ident()
        if not continue_txn or thread not in self._transactions:
            self._transactions[thread] = Transaction(self._pool)
        return self._transactions[thread]

    def submit(  # type: ignore[override]
        self,
        description: htcondor2.Submit | AnyAd,
        count: int = 1,
        spool: bool = False,
        ad_results: list[AnyAd] | None = None,
        itemdata: ItemData | None = None,
    ) -> htcondor2.SubmitResult | int:
        """Queues a Submit's jobs, or `count` copies of a job's ad. An ad gives the cluster's number."""
        with as_older_errors():
            if isinstance(description, htcondor2.Submit):
                if ad_results is not None:
                    raise TypeError("ad_results goes with a ClassAd. For a Submit, use its method `jobs`.")
                return super().submit(
                    description, count, spool, FROM_QUEUE_STATEMENT if itemdata is None else itemdata
                )
            if itemdata is not None:
                raise TypeError("itemdata goes with a Submit, and not with a ClassAd")
            recording, jobs = Description.from_ads([ClassAd(description)._ad] * (count or 1))._recording()
            result = self._submit(recording, spool)
        if ad_results is not None:
            ad_results.extend(map(ClassAd._around, jobs))
        return result.cluster()

    def spool(self, ad_list: Iterable[AnyAd]) -> None:  # type: ignore[override]
        """Only checks that the jobs are queued: `submit(spool=True)` has sent their files already."""
        with as_older_errors():
            for cluster in {ad["ClusterId"] for ad in ad_list}:
                if not self.query(
                    f"ClusterId == {cluster} && {SUBMIT_IWD} =!= undefined", ["ProcId"], limit=1
                ):
                    raise HTCondorException(f"cluster {cluster} was not submitted with spool=True")

    def query(
        self,
        constraint: str | ExprTree | None = "true",
        projection: Iterable[str] = (),
        callback: Callable[[AnyAd], Any] | None = None,
        limit: int = -1,
        opts: int = 0,
        *,
        attr_list: Iterable[str] | None = None,
    ) -> list[Any]:
        """As `htcondor2`'s. `attr_list` is the former name of `projection`."""
        with as_older_errors():
            ads = super().query(constraint, projection if attr_list is None else attr_list, None, limit, opts)
        return [each for each in (map(callback, ads) if callback else ads) if each is not None]

    def xquery(
        self,
        constraint: str | ExprTree | None = "true",
        projection: Iterable[str] = (),
        limit: int = -1,
        opts: int = 0,
        name: str = "",
        *,
        requirements: str | ExprTree | None = None,
    ) -> QueryIterator:
        """As `query`. `requirements` is the former name of `constraint`."""
        wanted = constraint if requirements is None else requirements
        return QueryIterator(self.query(wanted, projection, limit=limit, opts=opts), name)

    def history(  # type: ignore[override]
        self,
        constraint: str | ExprTree | None = None,
        projection: Iterable[str] = (),
        match: int = -1,
        since: int | str | ExprTree | None = None,
        *,
        requirements: str | ExprTree | None = None,
    ) -> QueryIterator:
        """At most `match` jobs that have left the queue, the latest first."""
        wanted = constraint if requirements is None else requirements
        with as_older_errors():
            return QueryIterator(super().history(wanted, projection, match, since))
