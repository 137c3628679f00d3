"""Asking every node's master for its daemons' figures."""

import threading
import time
from contextlib import closing
from pathlib import Path

from ...protocol.commands.master import DescribeNode
from ...protocol.commands.metrics import NodeFigures, ReportFigures
from ...protocol.identity import Service
from .._errors import PoolError
from .._rpc.connect import LocalNode, as_pool_errors
from .._rpc.gather import gather
from .._rpc.transport import BlockingTransport, run_blocking
from .machines import Census
from .sharing import Shared

_NODE_TIMEOUT_S = 4.0
_SCRAPE_TIMEOUT_S = 5.0  # With the census, within Prometheus's usual 10 s.
_REMEMBERED_S = 86400.0


class Figures:
    def __init__(self, home: Path) -> None:
        self._node = LocalNode(home, BlockingTransport())
        self._node.query_timeout_s = _NODE_TIMEOUT_S
        self._sweep = Shared(self._ask_all)
        self._lock = threading.Lock()
        self._listed: list[str] = []
        self._listed_at: dict[str, float] = {}
        self._latest: dict[str, NodeFigures | None] = {}

    def of_nodes(self, census: Census | None) -> dict[str, NodeFigures | None]:
        """None for a node that does not answer. A sweep that takes long leaves some as they last were."""
        now = time.monotonic()
        with self._lock:
            asleep = census.asleep if census else set()
            self._listed = listed = [name for name in census.nodes if name not in asleep] if census else []
            self._listed_at = {name: at for name, at in self._listed_at.items() if at + _REMEMBERED_S > now}
            self._listed_at.update(dict.fromkeys(listed, now))
            missing = self._listed_at.keys() | {
                machine.name for machine in (census.machines if census else ())
            }
        self._sweep.get(_SCRAPE_TIMEOUT_S)
        # Without the collector nothing is known of the other nodes, which is not to say that they are down.
        gone = dict.fromkeys(missing - set(listed) if census else ())
        return {name: each for name, each in (self._latest | gone).items() if name not in asleep}

    def _ask_all(self) -> None:
        try:
            here = run_blocking(
                self._node.call(Service.MASTER, DescribeNode(), timeout_s=_NODE_TIMEOUT_S)
            ).name
        except PoolError:
            self._latest = {}
            raise
        names = dict.fromkeys([here, *self._listed])
        self._latest = latest = {name: each for name, each in self._latest.items() if name in names}

        async def ask(name: str) -> None:
            node = self._node
            try:
                with as_pool_errors(Service.MASTER):
                    channel = await (
                        node.connect(Service.MASTER) if name == here else node.reach(Service.MASTER, name)
                    )
                    with closing(channel):
                        latest[name] = await channel.call(
                            ReportFigures(), next_timeout_s=lambda: _NODE_TIMEOUT_S
                        )
            except PoolError:
                latest[name] = None

        run_blocking(gather(self._node.transport, ask, list(names)))
