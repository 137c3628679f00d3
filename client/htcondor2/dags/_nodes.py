"""Layers, sub-DAGs and sets of them, and how they are related."""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import KW_ONLY, InitVar, dataclass
from enum import StrEnum
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeAlias, TypeVar

from .._submit import Submit
from ._edges import BaseEdge
from .exceptions import UnrecognizedWalkOrder

if TYPE_CHECKING:
    from ._dag import DAG

PathName: TypeAlias = str | os.PathLike[str]
_Node = TypeVar("_Node", bound="BaseNode")


class WalkOrder(StrEnum):
    """Whether a node's children or its siblings are visited next."""

    DEPTH_FIRST = "DEPTH"
    BREADTH_FIRST = "BREADTH"


class Script:
    """A PRE or POST script. With `retry`, it runs again `retry_delay` seconds after a `retry_status`."""

    def __init__(
        self,
        executable: PathName,
        arguments: Iterable[object] | None = None,
        retry: bool = False,
        retry_status: int = 1,
        retry_delay: int = 0,
    ) -> None:
        self.executable, self.arguments = executable, list(map(str, arguments or ()))
        self.retry, self.retry_status, self.retry_delay = retry, retry_status, retry_delay


@dataclass
class DAGAbortCondition:
    """The exit code with which a node ends the whole DAG, and the DAG's own code if it is to differ."""

    node_exit_value: int
    dag_return_value: int | None = None


class _Related:
    """What a node and a set of nodes can both do. A set does it for each of its members."""

    def __iter__(self) -> Iterator[BaseNode]:
        raise NotImplementedError

    def child_layer(self, edge: BaseEdge | None = None, **kwargs: Any) -> NodeLayer:
        return self._make(lambda dag: dag.layer, self.add_children, edge, kwargs)

    def parent_layer(self, edge: BaseEdge | None = None, **kwargs: Any) -> NodeLayer:
        return self._make(lambda dag: dag.layer, self.add_parents, edge, kwargs)

    def child_subdag(self, edge: BaseEdge | None = None, **kwargs: Any) -> SubDAG:
        return self._make(lambda dag: dag.subdag, self.add_children, edge, kwargs)

    def parent_subdag(self, edge: BaseEdge | None = None, **kwargs: Any) -> SubDAG:
        return self._make(lambda dag: dag.subdag, self.add_parents, edge, kwargs)

    # HTCondor calls the edge `edge` for a node, and `type` for a set.
    def add_children(
        self, *nodes: Iterable[BaseNode], edge: BaseEdge | None = None, type: BaseEdge | None = None
    ) -> Self:
        for child in Nodes(*nodes):
            for parent in self:
                parent._dag._link(parent, child, edge or type)
        return self

    def add_parents(
        self, *nodes: Iterable[BaseNode], edge: BaseEdge | None = None, type: BaseEdge | None = None
    ) -> Self:
        Nodes(*nodes).add_children(self, edge=edge or type)
        return self

    def remove_children(self, *nodes: Iterable[BaseNode]) -> Self:
        for child in Nodes(*nodes):
            for parent in self:
                parent._children.pop(child, None)
                child._parents.pop(parent, None)
        return self

    def remove_parents(self, *nodes: Iterable[BaseNode]) -> Self:
        Nodes(*nodes).remove_children(self)
        return self

    def walk_ancestors(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        return (each for node in self for each in walk(node._parents, lambda it: it._parents, order))

    def walk_descendants(self, order: WalkOrder = WalkOrder.DEPTH_FIRST) -> Iterator[BaseNode]:
        return (each for node in self for each in walk(node._children, lambda it: it._children, order))

    def _make(
        self,
        maker: Callable[[DAG], Callable[..., _Node]],
        relate: Callable[..., object],
        edge: BaseEdge | None,
        settings: dict[str, Any],
    ) -> _Node:
        edge = settings.pop("type", edge)
        for member in self:
            node = maker(member._dag)(**settings)
            relate(node, edge=edge)
            return node
        raise ValueError(f"{settings.get('name')!r} cannot be related to an empty set of nodes. Use the DAG.")


@dataclass(eq=False, repr=False)
class BaseNode(_Related):
    """The settings that every kind of node has. `noop` and `done` may map indexes to values."""

    dag: InitVar[DAG]
    _: KW_ONLY
    name: str
    dir: PathName | None = None
    noop: bool | Mapping[int, bool] = False
    done: bool | Mapping[int, bool] = False
    retries: int | None = None
    retry_unless_exit: int | None = None
    pre: Script | None = None
    post: Script | None = None
    pre_skip_exit_code: int | None = None
    priority: int = 0
    category: str | None = None
    abort: DAGAbortCondition | None = None

    def __post_init__(self, dag: DAG) -> None:
        self._dag = dag
        self._children: dict[BaseNode, BaseEdge] = {}
        self._parents: dict[BaseNode, BaseEdge] = {}
        self.dir = None if self.dir is None else Path(self.dir)
        self.noop, self.done = self._by_index(self.noop), self._by_index(self.done)

    @property
    def children(self) -> Nodes:
        return Nodes(self._children)

    @property
    def parents(self) -> Nodes:
        return Nodes(self._parents)

    def __iter__(self) -> Iterator[BaseNode]:
        yield self

    def __len__(self) -> int:
        return 1

    def __lt__(self, other: BaseNode) -> bool:
        return self.name < other.name

    def __repr__(self) -> str:
        return f"{type(self).__name__}(name = {self.name})"

    def _by_index(self, setting: bool | Mapping[int, bool]) -> Mapping[int, bool]:
        return dict.fromkeys(range(len(self)), setting) if isinstance(setting, bool) else setting


class NodeLayer(BaseNode):
    """A node for each entry of `vars`, all with one description: a Submit, or a submit file's path."""

    def __init__(
        self,
        dag: DAG,
        *,
        submit_description: Submit | PathName | None = None,
        vars: Iterable[Mapping[str, object]] | None = None,
        **kwargs: Any,
    ) -> None:
        self.submit_description = _description(submit_description)
        self.vars: list[Mapping[str, object]] = [{}] if vars is None else list(vars)
        super().__init__(dag, **kwargs)

    def __len__(self) -> int:
        return len(self.vars)


class SubDAG(BaseNode):
    """A node that runs another DAG file."""

    def __init__(self, dag: DAG, *, dag_file: PathName, **kwargs: Any) -> None:
        self.dag_file = dag_file
        super().__init__(dag, **kwargs)


class FinalNode(BaseNode):
    """The node that runs last, whatever became of the others."""

    def __init__(self, dag: DAG, submit_description: Submit | PathName | None = None, **kwargs: Any) -> None:
        self.submit_description = _description(submit_description)
        super().__init__(dag, **kwargs)


class Nodes(_Related):
    """A set of nodes, in the order that they were given."""

    def __init__(self, *nodes: Iterable[BaseNode]) -> None:
        self._members = {node.name: node for group in nodes for each in group for node in each}

    def __iter__(self) -> Iterator[BaseNode]:
        return iter(self._members.values())

    def __len__(self) -> int:
        return len(self._members)

    def __contains__(self, node: object) -> bool:
        if isinstance(node, BaseNode):
            return self._members.get(node.name) is node
        return node in self._members

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Nodes) and self._members == other._members

    def __repr__(self) -> str:
        return f"Nodes({', '.join(map(repr, sorted(self)))})"


def walk(
    first: Iterable[BaseNode], onward: Callable[[BaseNode], Iterable[BaseNode]], order: WalkOrder
) -> Iterator[BaseNode]:
    """Gives the first nodes, and those that `onward` leads to, once each."""
    if not isinstance(order, WalkOrder):
        raise UnrecognizedWalkOrder(f"{order!r} is not an order. Use a member of WalkOrder.")
    waiting, visited = deque(first), set()
    take = waiting.pop if order is WalkOrder.DEPTH_FIRST else waiting.popleft
    while waiting:
        if (node := take()) not in visited:
            visited.add(node)
            waiting.extend(onward(node))
            yield node


def _description(given: Submit | PathName | None) -> Submit | PathName:
    if not isinstance(given, Submit | str | os.PathLike | None):
        raise TypeError(f"submit_description is a Submit or a path, not {type(given).__name__}")
    return Submit() if given is None else given
