"""Clusters that have their numbers, and are queued when a `with` block ends."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from ...config.submit import Submission
from ...protocol.commands.queue import ClusterReserved
from ...protocol.identity import Service
from .._description import Description, ExpansionInputs
from .._jobs.submit import check_submission, reserve_cluster, submit_reserved
from .._pool import Pool
from .._rpc.transport import Channel, run_blocking
from ._errors import HTCondorValueError, as_older_errors

_CLUSTERS_PER_CHANNEL = 500  # The schedd forgets a connection's earlier numbers after 1,000.


@dataclass
class Cluster:
    """One that waits for the transaction's end. `submission` makes its ads."""

    channel: Channel
    reserved: ClusterReserved
    inputs: ExpansionInputs
    spool: bool
    submission: Callable[[], Submission]


class Transaction:
    """Queues its clusters as the block ends, and none if the block raises. It does not cover edits."""

    def __init__(self, pool: Pool) -> None:
        self._pool = pool
        self._clusters: list[Cluster] = []
        self._channels: list[Channel] = []
        self._depth = 0
        self._is_aborted = False

    def __enter__(self) -> Self:
        self._depth += 1
        return self

    def __exit__(self, kind: type[BaseException] | None, *exception: object) -> None:
        self._depth -= 1
        self._is_aborted |= kind is not None
        if self._depth:
            return
        clusters, is_aborted = self._clusters, self._is_aborted
        self._clusters, self._is_aborted = [], False
        try:
            if kind is None and is_aborted:
                raise HTCondorValueError(
                    "nothing was queued, as a block that continued this transaction raised an exception. "
                    "Leave out continue_txn to let that block fail alone."
                )
            if kind is None:
                with as_older_errors():
                    self._commit(clusters)
        finally:
            while self._channels:
                self._channels.pop().close()

    def _add(self, description: Description, spool: bool = False) -> Cluster:
        """Reserves a number, and expands the description at once, so that its faults are raised here."""
        if not self._depth:
            raise HTCondorValueError(
                "the transaction is not open. Write `with schedd.transaction() as txn:`."
            )
        node = self._pool._node
        if len(self._clusters) >= len(self._channels) * _CLUSTERS_PER_CHANNEL:
            self._channels.append(run_blocking(node.connect(Service.SCHEDD)))
        reserved = run_blocking(reserve_cluster(self._channels[-1]))
        inputs = ExpansionInputs(node.config(), reserved.cluster, reserved.owner, dry_run=False)
        submission = description._expand(inputs)
        check_submission(submission)
        self._clusters.append(Cluster(self._channels[-1], reserved, inputs, spool, lambda: submission))
        return self._clusters[-1]

    def _commit(self, clusters: list[Cluster]) -> None:
        """The schedd takes one cluster at a time. If it refuses one, those before it are removed."""
        ready = [(cluster, cluster.submission()) for cluster in clusters]
        queued: list[int] = []
        doubts: list[str] = []
        try:
            for cluster, submission in ready:
                doubts += self._send(cluster, submission)
                queued.append(cluster.reserved.cluster)
        except BaseException:
            if queued:
                self._pool.remove(queued, reason="the rest of its transaction failed")
            raise
        for warning in dict.fromkeys(doubts):
            warnings.warn(warning, stacklevel=3)

    def _send(self, cluster: Cluster, submission: Submission) -> tuple[str, ...]:
        """Gives the warnings."""
        node, config, spool = self._pool._node, cluster.inputs.config, cluster.spool or None
        sending = submit_reserved(
            node, cluster.channel, cluster.reserved, lambda _: submission, config, spool
        )
        return run_blocking(sending).warnings
