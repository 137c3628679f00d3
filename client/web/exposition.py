"""The metrics, in Prometheus's text format. Their names and labels are public: docs/pool.md lists them."""

import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from ...protocol.commands.master import DescribeNode
from ...protocol.commands.metrics import NodeFigures, ReportFigures
from ...protocol.identity import Service
from .._errors import PoolError
from .._rpc.connect import LocalNode, as_pool_errors
from .._rpc.gather import gather
from .._rpc.transport import BlockingTransport, run_blocking
from .machines import Census
from .sharing import Shared

if TYPE_CHECKING:
    from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"

# A daemon's name for a figure: the metric's name after `pycondor_`, and its help.
_FIGURES = {
    "up": ("daemon_up", "Whether a daemon that should be running answers its master."),
    "start_time": ("daemon_start_time_seconds", "When the daemon started, in Unix time."),
    "cpu": ("daemon_cpu_seconds_total", "The daemon's own processor time."),
    "memory": ("daemon_resident_memory_bytes", "The daemon's resident memory."),
    "restarts": ("daemon_restarts_total", "Times that the daemon ended unasked."),
    "connections": ("daemon_connections", "The daemon's open connections."),
    "processes": ("daemon_processes", "Shadows or starters that are running."),
    "ads": ("collector_ads", "Live ads."),
    "rounds": ("negotiator_rounds_total", "Rounds of matching."),
    "round_seconds": ("negotiator_round_seconds_total", "Time spent in rounds of matching."),
    "matches": ("negotiator_matches_total", "Slots offered to schedds."),
    "relays": ("ccb_relays", "Connections that the broker is relaying."),
    "relayed_bytes": ("ccb_relayed_bytes_total", "Bytes that the broker has relayed."),
    "jobs_submitted": ("schedd_jobs_submitted_total", "Jobs submitted."),
    "jobs_started": ("schedd_jobs_started_total", "Attempts to run a job."),
    "jobs_completed": ("schedd_jobs_completed_total", "Jobs that ran to their end, with any exit code."),
    "queue_unwritable": ("schedd_queue_unwritable", "Whether the queue cannot be written to its disk."),
    "activations": ("startd_jobs_started_total", "Attempts that the machine has taken."),
}
_JOBS = ("schedd_jobs", "Jobs in the queue.")
_NODE_TIMEOUT_S = 4.0
_SCRAPE_TIMEOUT_S = 5.0  # With the census, within Prometheus's usual 10 s.
_REMEMBERED_S = 86400.0


class _Scrape:
    def __init__(self) -> None:
        self._families: dict[str, CounterMetricFamily | GaugeMetricFamily] = {}

    def add(self, name: str, help: str, value: float, **labels: str) -> None:
        if name not in self._families:
            from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

            kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
            self._families[name] = kind(f"pycondor_{name}", help, labels=list(labels))
        self._families[name].add_metric(
            [each.encode(errors="replace").decode() for each in labels.values()], value
        )

    def collect(self) -> "Iterator[Metric]":
        return iter(self._families.values())


def exposition(census: Census | None, nodes: Mapping[str, NodeFigures | None]) -> bytes:
    from prometheus_client import generate_latest

    scrape = _Scrape()
    scrape.add("pool_up", "Whether the collector answers.", bool(census))
    if census:
        scrape.add("machines_asleep", "Machines that sleep, and can be woken.", len(census.asleep))
    for machine in census.present if census else ():
        scrape.add("machine_cores", "Cores offered to the pool.", machine.total["cores"], node=machine.name)
        scrape.add(
            "machine_claimed_cores", "Cores that are claimed.", machine.used["cores"], node=machine.name
        )
    for node, figures in sorted(nodes.items()):
        scrape.add("node_up", "Whether the node's master answers.", bool(figures), node=node)
        for (daemon, figure), value in _summed(figures or NodeFigures([])).items():
            if figure in ("jobs_idle", "jobs_running", "jobs_held"):
                scrape.add(*_JOBS, value, node=node, daemon=daemon, state=figure.removeprefix("jobs_"))
            elif figure in _FIGURES:  # A later version may report more.
                scrape.add(*_FIGURES[figure], value, node=node, daemon=daemon)
    return generate_latest(scrape)


def _summed(figures: NodeFigures) -> dict[tuple[str, str], float]:
    """A schedd and a startd both have starters."""
    sums: dict[tuple[str, str], float] = defaultdict(float)
    for daemon in figures.daemons:
        for figure in daemon.figures:
            sums[daemon.service.value, figure.name] += figure.value
    return sums


class Figures:
    """Asks every node's master for its daemons' figures."""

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
