"""Selecting jobs in the client: among ads from a file, or up to some point in the history."""

import time
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress

from ...classad import ClassAd, Expr
from ...classad.matching import is_true
from ...protocol.commands.queue import QueryHistory, ScheddInfo, Selection
from ...protocol.identity import Service
from .._display.job_columns import job_id
from .._display.table import text
from .._rpc.connect import LocalNode
from .operations import query
from .selection import projection_for

_NAMES = ("Owner", "User", "JobBatchName")


class Scan:
    """Goes through ads in lots, and picks those that are selected.

    It is over when it has picked `limit`, has read `most_read`, or meets any ad of which `stop` is true.
    """

    def __init__(
        self, selection: Selection, limit: int | None, stop: Expr | None = None, most_read: int | None = None
    ) -> None:
        self.selection, self.limit, self.stop, self.most_read = selection, limit, stop, most_read
        self._ids, self._words = {*selection.jobs, *selection.clusters}, set(selection.owners)
        self._read = self._picked = 0
        self._has_stopped = False
        self.caller: str | None = None  # As Owner or User. If set, a word names only that person's batches.

    @property
    def is_over(self) -> bool:
        return self._has_stopped or self._picked == self.limit or self._read == self.most_read

    def take(self, ads: Iterable[ClassAd]) -> list[ClassAd]:
        picked, now = [], time.time()
        for ad in ads:
            self._has_stopped |= self.stop is not None and is_true(self.stop.evaluate(ad, now=now))
            if self.is_over:
                break
            self._read += 1
            constraint = self.selection.constraint
            if self._is_named(ad) and (constraint is None or is_true(constraint.evaluate(ad, now=now))):
                self._picked += 1
                picked.append(ad)
        return picked

    def take_all(self, latest_first: Iterable[ClassAd], *, is_forwards: bool) -> list[ClassAd]:
        """In either direction, `stop` leaves out the latest ad of which it is true, and all before that."""
        if not is_forwards:
            return self.take(latest_first)
        return self.take(reversed(Scan(Selection(), None, self.stop).take(latest_first)))

    def _is_named(self, ad: ClassAd) -> bool:
        if not (self._ids or self._words):
            return True
        job = job_id(ad)
        owner, user, batch = (text(ad, name) for name in _NAMES)
        if job in self._ids or job.cluster in self._ids or owner in self._words or user in self._words:
            return True
        return batch in self._words and self.caller in (None, owner, user)


class _Over(Exception):
    pass


async def scan_history(
    node: LocalNode,
    scan: Scan,
    projection: list[str] | None,
    on_ads: Callable[[list[ClassAd]], bool],
    *,
    is_forwards: bool,
) -> ScheddInfo | None:
    """Hands over what the scan picks, until `on_ads` gives False. Gives None if it hung up on the schedd."""
    if scan.stop is None and scan.most_read is None:
        # No other job matters, so the schedd can select.
        request = QueryHistory(scan.selection, projection)
        kept, scan = deque[ClassAd](maxlen=scan.limit), Scan(Selection(), scan.limit)
    else:
        needed = projection_for(filter(None, (scan.stop, scan.selection.constraint)))
        wanted = None if projection is None or needed is None else [*projection, *needed, *_NAMES]
        request = QueryHistory(Selection(), wanted and [*wanted, "ClusterId", "ProcId"])
        kept = deque(maxlen=scan.most_read)
        if scan.selection.owners:
            schedd = await query(node, Service.SCHEDD, QueryHistory(Selection(), [], 0), kept.extend)
            scan.caller = schedd.caller or None

    recent = Scan(Selection(), None, scan.stop)

    def keep(ads: list[ClassAd]) -> None:
        kept.extend(recent.take(ads))
        if recent.is_over:
            raise _Over

    def hand_over(ads: list[ClassAd]) -> None:
        if not on_ads(scan.take(ads)) or scan.is_over:
            raise _Over

    answered = None
    with suppress(_Over):
        answered = await query(node, Service.SCHEDD, request, keep if is_forwards else hand_over)
    if is_forwards:
        on_ads(scan.take(reversed(kept)))
    return answered
