"""The ways in which the nodes of one layer can wait for those of another."""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Sized
from dataclasses import dataclass, field
from typing import TypeAlias

from .exceptions import IncompatibleGrouper, OneToOneEdgeNeedsSameNumberOfVars


@dataclass(frozen=True)
class JoinNode:
    """A node without a job, through which many children wait for many parents."""

    id: int


@dataclass
class JoinFactory:
    """Numbers the join nodes of one DAG file."""

    joins: list[JoinNode] = field(default_factory=list)

    def get_join_node(self) -> JoinNode:
        self.joins.append(JoinNode(len(self.joins)))
        return self.joins[-1]


End: TypeAlias = Iterable[int] | JoinNode  # Indexes of a layer's nodes.
Links: TypeAlias = Iterable[tuple[End, End]]


class BaseEdge(ABC):
    """Subclass it for a pattern of your own."""

    @abstractmethod
    def get_edges(self, parent: Sized, child: Sized, join_factory: JoinFactory) -> Links:
        """Gives the parents and the children of each PARENT line."""

    def __repr__(self) -> str:
        settings = ", ".join(f"{name}={value!r}" for name, value in vars(self).items())
        return f"{type(self).__name__}({settings})" if settings else type(self).__name__


class ManyToMany(BaseEdge):
    """Every child waits for every parent."""

    def get_edges(self, parent: Sized, child: Sized, join_factory: JoinFactory) -> Links:
        parents, children = range(len(parent)), range(len(child))
        if 1 in (len(parents), len(children)):
            return [(tuple(parents), tuple(children))]
        return _through_join(parents, children, join_factory)


class OneToOne(BaseEdge):
    """Each child waits for the parent with its index."""

    def get_edges(self, parent: Sized, child: Sized, join_factory: JoinFactory) -> Links:
        if len(parent) != len(child):
            raise OneToOneEdgeNeedsSameNumberOfVars(
                f"{parent} has {len(parent)} nodes, and its child {child} has {len(child)}. "
                "Give them equally many, or use another kind of edge."
            )
        return Slicer().get_edges(parent, child, join_factory)


class Grouper(BaseEdge):
    """Divides each layer into groups. A group of children waits for the group of parents in its position."""

    def __init__(self, parent_chunk_size: int = 1, child_chunk_size: int = 1) -> None:
        self.parent_chunk_size, self.child_chunk_size = parent_chunk_size, child_chunk_size

    def get_edges(self, parent: Sized, child: Sized, join_factory: JoinFactory) -> Links:
        above, below = (
            self._groups(parent, self.parent_chunk_size),
            self._groups(child, self.child_chunk_size),
        )
        if len(above) != len(below):
            raise IncompatibleGrouper(
                f"{self} makes {len(above)} groups of {parent}, but {len(below)} of {child}. Change a size."
            )
        for parents, children in zip(above, below, strict=True):
            yield from _through_join(parents, children, join_factory)

    def _groups(self, layer: Sized, size: int) -> list[range]:
        if size < 1 or len(layer) % size:
            raise IncompatibleGrouper(
                f"the {len(layer)} nodes of {layer} do not make whole groups of {size}. Change that size."
            )
        return [range(first, first + size) for first in range(0, len(layer), size)]


class Slicer(BaseEdge):
    """Pairs the nodes of a slice of each layer, until either slice ends."""

    def __init__(self, parent_slice: slice = slice(None), child_slice: slice = slice(None)) -> None:
        self.parent_slice, self.child_slice = parent_slice, child_slice

    def get_edges(self, parent: Sized, child: Sized, join_factory: JoinFactory) -> Links:
        pairs = zip(range(len(parent))[self.parent_slice], range(len(child))[self.child_slice], strict=False)
        return [((above,), (below,)) for above, below in pairs]


def _through_join(parents: range, children: range, join_factory: JoinFactory) -> Links:
    join = join_factory.get_join_node()
    return [(tuple(parents), join), (join, tuple(children))]
