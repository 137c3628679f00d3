"""The calls that wait for a worker, in the order in which they are to run."""

from collections import OrderedDict, deque
from collections.abc import Iterable

from .calls import Call, Task


class Backlog:
    def __init__(self) -> None:
        self.suspects: deque[Call] = (
            deque()
        )  # Each was running when its job broke a limit, and needs a new one.
        self._returned: deque[Call] = deque()
        self._tasks: OrderedDict[Task, None] = OrderedDict()
        self._untaken = 0

    def __len__(self) -> int:
        """Without the suspects."""
        return len(self._returned) + self._untaken

    @property
    def name(self) -> str:
        """The name of the next call's function."""
        calls = self.suspects or self._returned
        return calls[0].task.name if calls else next((task.name for task in self._tasks), "")

    def add(self, task: Task) -> None:
        if task.untaken and not task.done():
            self._tasks[task] = None
            self._untaken += task.untaken

    def put_back(self, calls: Iterable[Call]) -> None:
        for call in reversed([call for call in calls if not call.task.done()]):
            call.task.is_executing = False
            self._returned.appendleft(call)

    def take(self) -> Call:
        if self._returned:
            return self._returned.popleft()
        task = next(iter(self._tasks))
        self._untaken -= 1
        if task.untaken == 1:
            del self._tasks[task]
        return task.take()

    def drop(self, cancelled: Iterable[Task]) -> None:
        for task in filter(self._tasks.__contains__, cancelled):
            self._untaken -= task.untaken
            del self._tasks[task]
        self._returned = deque(call for call in self._returned if not call.task.done())
        self.suspects = deque(call for call in self.suspects if not call.task.done())

    def fail_all(self, error: BaseException) -> None:
        calls, tasks = [*self.suspects, *self._returned], self._tasks
        self.suspects, self._returned, self._tasks, self._untaken = deque(), deque(), OrderedDict(), 0
        for call in calls:
            call.fail(error)
        for task in tasks:
            task.fail_untaken(error)
