"""Where each of a DAG's nodes stands. No I/O."""

import json
from collections import Counter
from enum import Enum, IntEnum

from ...classad import dags
from ...config.dag import Dag, DagNode
from .._dag.failures import MOST_FAILURES, DagFailure, failures_text

_LARGEST_GRAPH_BYTES = 128 * 1024


class NodeState(Enum):
    UNREADY = "w"
    READY = "t"  # It waits for a throttle.
    PRERUN = "s"
    QUEUED = "q"
    POSTRUN = "p"
    DONE = "d"
    FAILED = "f"
    FUTILE = "x"  # An ancestor has failed.


class DagStatus(IntEnum):
    OK = 0
    ERROR = 1
    NODE_FAILED = 2
    ABORTED = 3
    REMOVED = 4


class NodeStates:
    def __init__(self, dag: Dag, done: set[str]) -> None:
        self.status, self._dag, self._ordered = DagStatus.OK, dag, dag.in_order()
        self.states = {
            node: NodeState.DONE
            if node.is_done or (node.name in done and node is not dag.final)
            else NodeState.UNREADY
            for node in self._ordered
        }
        self.retries: dict[DagNode, int] = {}  # Of the nodes that have had any.
        self._failures: list[list[DagFailure]] = []  # For each of the first nodes to fail.
        self.counts = Counter(self.states[node] for node in dag.nodes.values())
        self._awaited = {
            node: sum(self.states[each] is not NodeState.DONE for each in node.parents)
            for node in self._ordered
        }

    def first_nodes(self) -> list[DagNode]:
        return self._release(
            [node for node in self._ordered if not self._awaited[node] and node is not self._dag.final]
        )

    def enter(self, node: DagNode, state: NodeState) -> None:
        if not node.is_join and not node.is_service:
            self.counts[self.states[node]] -= 1
            self.counts[state] += 1
        self.states[node] = state

    def succeed(self, node: DagNode) -> list[DagNode]:
        """Gives the nodes that can now begin."""
        self.enter(node, NodeState.DONE)
        for child in node.children:
            self._awaited[child] -= 1
        return self._release([child for child in node.children if not self._awaited[child]])

    def fail(self, node: DagNode, failures: list[DagFailure]) -> None:
        if len(self._failures) < MOST_FAILURES:
            self._failures.append(failures)
        self.enter(node, NodeState.FAILED)
        self.status, doomed = max(self.status, DagStatus.NODE_FAILED), list(node.children)
        while doomed:
            if self.states[each := doomed.pop()] is NodeState.UNREADY:
                self.enter(each, NodeState.FUTILE)
                doomed += each.children

    def names(self, state: NodeState) -> list[str]:
        return [name for name, node in self._dag.nodes.items() if self.states[node] is state]

    def failures(self) -> list[DagFailure]:
        """Node by node. If they are too many, each node keeps its first ones."""
        places = sorted((rank, at) for at, own in enumerate(self._failures) for rank in range(len(own)))
        return [
            self._failures[at][rank] for at, rank in sorted(each[::-1] for each in places[:MOST_FAILURES])
        ]

    def attributes(self) -> dict[str, object]:
        counts = {f"DAG_Nodes{state.name.title()}": self.counts[state] for state in NodeState}
        failures = {dags.FAILURES: failures_text(self.failures())} if self._failures else {}
        return {**counts, **failures, dags.TOTAL: len(self._dag.nodes), dags.STATUS: int(self.status)}

    def graph(self) -> str | None:
        places = {node: place for place, node in enumerate(self._ordered)}
        rows = [[node.name, [places[each] for each in node.parents]] for node in self._ordered]
        return text if len(text := json.dumps(rows, separators=(",", ":"))) <= _LARGEST_GRAPH_BYTES else None

    def letters(self, queued: dict[str, str]) -> str:
        """`queued` has r for the nodes with a running job, and h for those with a held one."""
        return "".join(queued.get(node.name) or self.states[node].value for node in self._ordered)

    def _release(self, nodes: list[DagNode]) -> list[DagNode]:
        released = []
        for node in (each for each in nodes if self.states[each] is NodeState.UNREADY):
            if node.is_join:
                released += self.succeed(node)
            else:
                self.enter(node, NodeState.READY)
                released.append(node)
        return released
