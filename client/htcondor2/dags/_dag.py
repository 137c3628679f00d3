"""A DAG that is being built: its nodes, and the settings of the whole."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, TypeVar

from ._edges import BaseEdge, ManyToMany
from ._nodes import BaseNode, FinalNode, NodeLayer, Nodes, PathName, SubDAG, WalkOrder, walk
from .exceptions import DAGsException, DuplicateNodeName

_Node = TypeVar("_Node", bound=BaseNode)


@dataclass
class DotConfig:
    """The settings of a DOT line."""

    path: PathName
    update: bool = False
    overwrite: bool = True
    include_file: PathName | None = None


@dataclass
class NodeStatusFile:
    """The settings of a NODE_STATUS_FILE line."""

    path: PathName
    update_time: int | None = None
    always_update: bool | None = False


class DAG:
    """Layers and sub-DAGs, and the edges between them. `write_dag` turns it into files."""

    def __init__(
        self,
        dagman_config: Mapping[str, Any] | None = None,
        dagman_job_attributes: Mapping[str, Any] | None = None,
        max_jobs_by_category: Mapping[str, int] | None = None,
        dot_config: DotConfig | None = None,
        jobstate_log: PathName | None = None,
        node_status_file: NodeStatusFile | None = None,
    ) -> None:
        self.dagman_config = dict(dagman_config or {})
        self.dagman_job_attrs = dict(dagman_job_attributes or {})
        self.max_jobs_per_category = dict(max_jobs_by_category or {})
        self.dot_config, self.node_status_file = dot_config, node_status_file
        self.jobstate_log = None if jobstate_log is None else Path(jobstate_log)
        self._nodes: dict[str, BaseNode] = {}
        self._final_node: FinalNode | None = None

    def layer(self, **kwargs: Any) -> NodeLayer:
        """Adds a layer that has no parents or children yet."""
        return self._add(NodeLayer(self, **kwargs))

    def subdag(self, **kwargs: Any) -> SubDAG:
        """Adds a sub-DAG that has no parents or children yet."""
        return self._add(SubDAG(self, **kwargs))

    def final(self, **kwargs: Any) -> FinalNode:
        """Sets the final node."""
        node = FinalNode(self, **kwargs)
        self._check_name(node.name)
        self._final_node = node
        return node

    @property
    def nodes(self) -> Nodes:
        """All but the final node."""
        return Nodes(self._nodes.values())

    @property
    def roots(self) -> Nodes:
        return self.select(lambda node: not node._parents)

    @property
    def leaves(self) -> Nodes:
        return self.select(lambda node: not node._children)

    @property
    def edges(self) -> Iterator[tuple[BaseNode, BaseNode]]:
        """Each pair of a parent and a child."""
        return ((parent, child) for parent in self.nodes for child in parent._children)

    @property
    def node_to_children(self) -> dict[BaseNode, Nodes]:
        return {node: node.children for node in self.nodes}

    @property
    def node_to_parents(self) -> dict[BaseNode, Nodes]:
        return {node: node.parents for node in self.nodes}

    def select(self, selector: Callable[[BaseNode], bool]) -> Nodes:
        return Nodes(filter(selector, self._nodes.values()))

    def glob(self, pattern: str) -> Nodes:
        """The nodes whose names match a shell pattern."""
        return self.select(lambda node: fnmatchcase(node.name, pattern))

    def walk(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        """The roots and their descendants."""
        return walk(self.roots, lambda node: node._children, order)

    def walk_ancestors(self, node: BaseNode, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        return node.walk_ancestors(order)

    def walk_descendants(
        self, node: BaseNode, order: WalkOrder = WalkOrder.DEPTH_FIRST
    ) -> Iterator[BaseNode]:
        return node.walk_descendants(order)

    def describe(self) -> str:
        """A table with a row for each layer and sub-DAG."""
        rows = [("Type", "Name", "# Nodes", "# Children", "Parents")]
        for node in self.walk(WalkOrder.BREADTH_FIRST):
            kind, size = ("Layer", str(len(node))) if isinstance(node, NodeLayer) else ("SubDAG", "")
            parents = ", ".join(f"{parent.name}[{edge}]" for parent, edge in node._parents.items())
            rows.append((kind, node.name, size, str(len(node._children)), parents))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)

    def __contains__(self, node: object) -> bool:
        return node in self.nodes

    def _add(self, node: _Node) -> _Node:
        self._check_name(node.name)
        self._nodes[node.name] = node
        return node

    def _check_name(self, name: str) -> None:
        if name in self._nodes or (self._final_node is not None and self._final_node.name == name):
            raise DuplicateNodeName(f"this DAG has a node named {name!r} already. Choose another name.")

    def _link(self, parent: BaseNode, child: BaseNode, edge: BaseEdge | None) -> None:
        for node in (parent, child):
            if self._nodes.get(node.name) is not node:
                raise DAGsException(f"{node} is a final node or another DAG's, so it can have no edge here.")
        parent._children[child] = child._parents[parent] = ManyToMany() if edge is None else edge
