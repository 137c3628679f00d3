"""Telling that a job is at rest, which is far cheaper than reading about its processes in /proc.

A process cannot grow, fork, write or exit without using processor time, and anyone may read that clock.
"""

from time import clock_gettime_ns

_LONGEST_REST_S = 60.0  # Other processes can change a job too, as by writing in its sandbox.


class RestWatch:
    """Says when some processes need another look. Ask `is_at_rest` before each, and `follow` what it finds.

    The clocks are read before the look, so whatever a process does during the look calls for another. So does
    finding a new process. Thus none is missed, even if its parent has come and gone between two looks.
    """

    def __init__(self) -> None:
        self._clocks: list[int] = []
        self._used_ns: list[int] = []
        self._ends_s = 0.0

    def follow(self, pids: list[int]) -> None:
        clocks = [~pid << 3 | 2 for pid in pids]  # As clock_getcpuclockid(3) gives them.
        if clocks != self._clocks:
            self._clocks, self._used_ns = clocks, []

    def is_at_rest(self, now_s: float) -> bool:
        """Whether the last look still holds. Without a process it never does."""
        try:
            used_ns = list(map(clock_gettime_ns, self._clocks))
        except OSError:  # One has gone.
            used_ns = []
        if used_ns and used_ns == self._used_ns and now_s < self._ends_s:
            return True
        self._used_ns, self._ends_s = used_ns, now_s + _LONGEST_REST_S
        return False
