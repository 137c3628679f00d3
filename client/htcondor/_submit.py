"""The older `Submit`, which queues its jobs in a transaction."""

import os
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from weakref import WeakKeyDictionary

from ...config.statements import MacroAssignment, Queue, Statement
from ...config.submit import Submission, SubmitDescription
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

    def continues(self, submit: "Submit", txn: Transaction) -> bool:
        is_last = bool(txn._clusters) and txn._clusters[-1] is self.cluster
        return (
            is_last and submit is self.submit and (os.getcwd(), dict(os.environ)) == (self.cwd, self.environ)
        )

    def add(self, count: int) -> None:
        place, names = self.submit._queue.place, set(self.submit)
        self.statements += [MacroAssignment(place, name, "") for name in self.names - names]
        self.statements += [*self.submit._assignments(), Queue(place, str(count))]
        self.names = names

    def submission(self) -> Submission:
        config, cluster, owner, *_ = self.cluster.inputs
        whole = SubmitDescription(self.submit._queue.place, self.cwd, self.statements)
        return whole.expand(config, cluster=cluster, owner=owner, environ=self.environ, now=time.time())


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
            description = Description._parsed(self._description(count))
            series = _LAST_SERIES.get(_checked(txn))
            has_items = super().itemdata() is not None
            if series and not has_items and series.continues(self, txn):
                cluster, added = series.cluster, len(description._expand(series.cluster.inputs).jobs)
                series.add(added)
                cluster.submission = series.submission
            else:
                cluster = txn._add(description)
                added = len(cluster.submission().jobs)
                if not has_items:
                    _LAST_SERIES[txn] = _Series(self, cluster)
                    _LAST_SERIES[txn].add(added)
            if ad_results is not None and added:
                ad_results.extend(ClassAd._around(job.copy()) for job in cluster.submission().jobs[-added:])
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
