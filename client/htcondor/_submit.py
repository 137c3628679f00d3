"""The older `Submit`, which queues its jobs in a transaction."""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from typing import Any
from weakref import WeakKeyDictionary

from ... import classad as core
from ...config.errors import SourceError
from ...config.statements import MacroAssignment, Queue, Statement
from ...config.submit import Submission, SubmitDescription
from ...config.submit.items import read_items
from ...protocol.host import own_account
from .. import htcondor2
from .._description import Description
from ..htcondor2._errors import unsupported
from ..htcondor2._param import configuration
from ..htcondor2._submit import FROM_QUEUE_STATEMENT, ItemData
from ._errors import HTCondorTypeError, as_older_errors, with_older_errors
from ._transaction import Cluster, Transaction
from .classad import ClassAd


@dataclass
class _Series:
    """Successive calls of one Submit's `queue`. They make one cluster, as a file's queue statements do."""

    submit: "Submit"
    cluster: Cluster
    cwd: str = field(default_factory=os.getcwd)
    environ: dict[str, str] = field(default_factory=lambda: dict(os.environ))
    statements: list[Statement] = field(default_factory=list)
    names: set[str] = field(default_factory=set)
    size: int = 0

    def continues(self, submit: "Submit", txn: Transaction) -> bool:
        is_last = bool(txn._clusters) and txn._clusters[-1] is self.cluster
        return (
            is_last and submit is self.submit and (os.getcwd(), dict(os.environ)) == (self.cwd, self.environ)
        )

    def add(self, count: int) -> None:
        """The ads are made on demand, as making all anew at each call would take quadratic time."""
        self.statements += self._next(count)
        self.names, self.size = set(self.submit), self.size + count
        if self.size > count:
            self.cluster.submission = cache(lambda: self._expand(self.statements))

    def check(self, count: int) -> None:
        """Raises for a fault in the jobs that are about to be added."""
        try:
            Description._parsed(self.submit._description(count))._expand(self.cluster.inputs)
        except SourceError:  # It may only be that their $(Process) started from 0.
            self._expand([*self.statements, *self._next(count)])

    def _next(self, count: int) -> list[Statement]:
        place = self.submit._queue.place
        deleted = [MacroAssignment(place, name, "") for name in self.names - set(self.submit)]
        return [*deleted, *self.submit._assignments(), Queue(place, str(count))]

    def _expand(self, statements: list[Statement]) -> Submission:
        config, cluster, owner, *_ = self.cluster.inputs
        whole = SubmitDescription(self.submit._queue.place, self.cwd, statements)
        return whole.expand(config, cluster=cluster, owner=owner, environ=self.environ, now=time.time())


class _QueuedAd(ClassAd):
    """A job's ad, which is taken from its cluster when it is first read."""

    def __init__(self, cluster: Cluster, proc: int) -> None:
        self._cluster, self._proc = cluster, proc

    @cached_property
    def _ad(self) -> core.ClassAd:  # type: ignore[override]
        with as_older_errors():
            return self._cluster.submission().jobs[self._proc].copy()

    @classmethod
    def _around(cls, ad: core.ClassAd) -> Any:
        return ClassAd._around(ad)

    def __reduce__(self) -> tuple[Any, ...]:
        return ClassAd._around, (self._ad,)


_LAST_SERIES: WeakKeyDictionary[Transaction, _Series] = WeakKeyDictionary()


class Submit(htcondor2.Submit):
    """Takes a value of any type, as its text."""

    def __init__(
        self, input: Mapping[str, object] | str | None = None, queue: str | None = None, **kwargs: object
    ) -> None:
        with as_older_errors():
            super().__init__(_as_texts(input) if isinstance(input, Mapping) else input, queue)
            self.update(_as_texts(kwargs))

    expand = with_older_errors(htcondor2.Submit.expand)
    setQArgs = with_older_errors(htcondor2.Submit.setQArgs)

    @classmethod
    def from_dag(
        cls, filename: str | os.PathLike[str], options: Mapping[str, int | bool | str] | None = None
    ) -> "Submit":
        """The job that runs a DAG."""
        with as_older_errors():
            return super().from_dag(filename, options)

    def queue(self, txn: Transaction, count: int = 0, ad_results: list[ClassAd] | None = None) -> int:
        """Adds jobs, and gives their cluster's number. `ad_results` gets their ads."""
        with as_older_errors():
            series = _LAST_SERIES.get(_checked(txn))
            has_items = super().itemdata() is not None
            if series and not has_items and series.continues(self, txn):
                cluster, first = series.cluster, series.size
                added = count or read_items(self._queue, self._macros(), []).repeats
                series.check(added)
                series.add(added)
            else:
                cluster, first = txn._add(Description._parsed(self._description(count))), 0
                added = len(cluster.submission().jobs)
                if not has_items:
                    _LAST_SERIES[txn] = _Series(self, cluster)
                    _LAST_SERIES[txn].add(added)
        if ad_results is not None:
            ad_results.extend(_QueuedAd(cluster, proc) for proc in range(first, first + added))
        return cluster.reserved.cluster

    def queue_with_itemdata(
        self, txn: Transaction, count: int = 1, itemdata: ItemData | None = None, spool: bool = False
    ) -> htcondor2.SubmitResult:
        """Adds a cluster with `count` jobs for each item: of `itemdata`, or else of the queue statement."""
        with as_older_errors():
            cluster = _checked(txn)._add(Description._parsed(self._for_items(count, itemdata)), spool)
        submission = cluster.submission()
        ad = ClassAd._around(submission.cluster_ad)
        return htcondor2.SubmitResult(cluster.reserved.cluster, len(submission.jobs), ad, spool)

    def jobs(
        self,
        count: int = 0,
        itemdata: ItemData | None = None,
        clusterid: int = 1,
        procid: int = 0,
        qdate: int = 0,
        owner: str = "",
    ) -> Iterator[ClassAd]:
        """The ads that the jobs would have. It needs no pool."""
        if procid:
            raise unsupported("Submit.jobs(procid=...)")
        with as_older_errors():
            submission = self._for_items(count, itemdata).expand(
                configuration(),
                cluster=clusterid,
                owner=owner or own_account(),
                environ=dict(os.environ),
                now=qdate or time.time(),
                dry_run=True,
            )
        return map(ClassAd._around, submission.jobs)

    def __setitem__(self, key: str, value: object) -> None:
        with as_older_errors():
            super().__setitem__(key, _as_text(value))

    def __str__(self) -> str:
        """Without a queue statement that has no arguments, so that a script can append its own."""
        text = self._file_text()
        return text.removesuffix("\n") if self.getQArgs() else text.removesuffix("queue\n")

    def _for_items(self, count: int, itemdata: ItemData | None) -> SubmitDescription:
        return self._description(count, itemdata=FROM_QUEUE_STATEMENT if itemdata is None else itemdata)


def _checked(txn: Transaction) -> Transaction:
    if not isinstance(txn, Transaction):
        raise HTCondorTypeError(f"txn comes from Schedd.transaction, and is not a {type(txn).__name__}")
    return txn


def _as_texts(commands: Mapping[str, object]) -> dict[str, str]:
    return {key: _as_text(value) for key, value in commands.items()}


def _as_text(value: object) -> str:
    if isinstance(value, htcondor2.classad.ClassAd):
        return repr(value)
    if isinstance(value, bytes):
        return os.fsdecode(value)
    return "undefined" if value is None else str(value)
