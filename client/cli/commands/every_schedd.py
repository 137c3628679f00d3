"""`q -global`: asking every schedd at once, so that one that is down or slow hides no other."""

import threading
from collections.abc import Iterator
from concurrent.futures import Future, as_completed, wait

from ....classad import ClassAd, Expr
from ....classad.vocabulary import AdType
from ....config import knobs
from ....protocol.commands.queue import QueryJobs, ScheddInfo
from ....protocol.identity import Service
from ..._display.terminal import one_line, say_on_stderr
from ..._errors import PoolError
from ..._jobs.operations import list_ads, query, submit_nodes
from ..._rpc.transport import run_blocking
from ..output.listing import local_node

_WAIT_FOR_ORDER_S = 1.0

Answer = tuple[ScheddInfo, list[ClassAd]]


class EverySchedd:
    """Gives the answers in the order of the schedds' names, and then those that were late."""

    def __init__(self, request: QueryJobs, constraint: Expr | None = None) -> None:
        """With a constraint, it asks only the schedds whose ads satisfy that."""
        self.has_failed = False
        self._request, self._node = request, local_node()
        self._timeout_s = self._node.config()[knobs.Q_QUERY_TIMEOUT]
        self._names = run_blocking(submit_nodes(self._node))
        if not self._names:
            raise PoolError("no schedd is running in the pool. Start a node with the submit role.")
        if constraint is not None:
            ads = run_blocking(list_ads(self._node, AdType.SCHEDULER, constraint, ["Name"], None))
            self._names = [str(ad["Name"]) for ad in ads]

    def __iter__(self) -> Iterator[Answer]:
        asked = {self._ask(name): name for name in self._names}
        prompt, late = wait(asked, _WAIT_FOR_ORDER_S)
        for futures in (sorted(prompt, key=asked.__getitem__), as_completed(late)):
            for future in futures:
                try:
                    yield future.result()
                except PoolError as error:
                    self.has_failed = True
                    say_on_stderr(one_line(f"-- Failed to fetch the jobs of {asked[future]}: {error}"))

    def _ask(self, name: str) -> Future[Answer]:
        future: Future[Answer] = Future()

        def ask() -> None:
            node, jobs = self._node.with_schedd(name, self._timeout_s), list[ClassAd]()
            try:
                info = run_blocking(query(node, Service.SCHEDD, self._request, jobs.extend))
                future.set_result((info, jobs))
            except Exception as error:
                future.set_exception(error)

        threading.Thread(target=ask, daemon=True).start()  # So that Ctrl-C waits for none of them.
        return future
