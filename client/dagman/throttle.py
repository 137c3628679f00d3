"""Which of the nodes that are ready may be submitted now. No I/O."""

import heapq
import itertools
from collections import Counter

from ...config.dag import DagNode

_MOST_IN_FLIGHT = 64


class Throttle:
    def __init__(self, max_jobs: int, max_idle: int, category_limits: dict[str, int]) -> None:
        self.idle = self.in_flight = self.queued = 0  # Idle counts jobs, and the others nodes.
        self._max_jobs, self._max_idle, self._limits = max_jobs, max_idle, category_limits
        self._lines: dict[str, list[tuple[int, int, DagNode]]] = {}
        self._arrivals, self._by_category = itertools.count(), Counter[str]()

    def offer(self, node: DagNode) -> None:
        category = node.category if node.category in self._limits else ""
        heapq.heappush(self._lines.setdefault(category, []), (-node.priority, next(self._arrivals), node))

    def count(self, node: DagNode, change: int) -> None:
        if node.is_service:  # It stays until the others are done, so it must not take their place.
            return
        self.queued += change
        self._by_category[node.category] += change

    def take(self) -> DagNode | None:
        """It is then counted, and in flight."""
        if 0 < self._max_jobs <= self.queued or 0 < self._max_idle <= self.idle + self.in_flight:
            return None
        open_ones = [name for name in self._lines if not name or self._by_category[name] < self._limits[name]]
        if not open_ones or self.in_flight >= _MOST_IN_FLIGHT:
            return None
        category = min(open_ones, key=lambda name: self._lines[name][0])
        node = heapq.heappop(self._lines[category])[-1]
        if not self._lines[category]:
            del self._lines[category]
        self.count(node, +1)
        self.in_flight += 1
        return node

    def clear(self) -> None:
        self._lines.clear()
