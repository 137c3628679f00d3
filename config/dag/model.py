"""A workflow as its file describes it, with its splices taken in."""

from dataclasses import dataclass, field
from typing import NamedTuple

from ..errors import SubmitError

_MOST_NAMED = 10


class Script(NamedTuple):
    words: list[str]
    defer: tuple[int, int] | None = None  # At this exit code it runs again, so many seconds later.
    debug: tuple[str, str] | None = None  # A file, and which streams go there: STDOUT, STDERR or ALL.


class Variable(NamedTuple):
    place: str
    name: str
    text: str
    is_appended: bool | None  # None for the configured default.


class Tolerance(NamedTuple):
    """How many of a node's jobs may fail, and what becomes of the others when more do."""

    amount: int = 0
    is_percent: bool = False
    removes_siblings: bool | None = None  # None for the configured default.

    def most_failures(self, jobs: int) -> int:
        return jobs * self.amount // 100 if self.is_percent else self.amount


class StatusFile(NamedTuple):
    path: str
    gap_s: int  # The least time between two updates.
    is_always_updated: bool  # Even if nothing has changed.


@dataclass(eq=False)
class DagNode:
    name: str
    place: str
    source: str = ""  # A submit or DAG file, or the place of an inline description. A join has none.
    inline: str | None = None
    folder: str = ""
    is_subdag: bool = False
    is_noop: bool = False
    is_done: bool = False
    is_service: bool = False
    save_file: str | None = None  # Of its SAVE_POINT_FILE. Empty for the usual name.
    parents: dict["DagNode", str] = field(default_factory=dict, repr=False)  # With the place that says so.
    children: list["DagNode"] = field(default_factory=list, repr=False)
    scripts: dict[str, Script] = field(default_factory=dict)  # By PRE, POST or HOLD.
    variables: dict[str, Variable] = field(default_factory=dict)
    retries: int = 0
    unless_exit: int | None = None
    pre_skip: int | None = None
    tolerance: Tolerance | None = None
    priority: int = 0
    category: str = ""
    abort_on: tuple[int, int] | None = None  # At this exit code the DAG ends, with that one.

    @property
    def is_join(self) -> bool:
        """It stands between many parents and many children, so that each needs only one edge."""
        return not self.source

    def real_parents(self) -> list["DagNode"]:
        groups = (parent.parents if parent.is_join else [parent] for parent in self.parents)
        return list(dict.fromkeys(each for group in groups for each in group))


@dataclass
class Dag:
    nodes: dict[str, DagNode] = field(default_factory=dict)  # FINAL too, but no joins or services.
    services: dict[str, DagNode] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # As they were named, without what they take in.
    joins: list[DagNode] = field(default_factory=list)
    final: DagNode | None = None
    category_limits: dict[str, int] = field(default_factory=dict)
    config_file: str = ""
    dot_file: str = ""
    status_file: StatusFile | None = None
    attributes: dict[str, str] = field(default_factory=dict)  # For the DAG's own job, as are these two.
    copied_variables: list[str] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)

    def find(self, name: str) -> DagNode | None:
        return self.nodes.get(name) or self.services.get(name)

    def link(self, parents: list[DagNode], children: list[DagNode], place: str) -> None:
        if len(parents) * len(children) > 2 * (len(parents) + len(children)):
            self.joins.append(join := DagNode("", place))
            self.link(parents, [join], place)
            parents = [join]
        for child in children:
            for parent in (each for each in parents if each not in child.parents):
                child.parents[parent] = place
                parent.children.append(child)

    def in_order(self) -> list[DagNode]:
        """Parents first, and with the joins. Raises SubmitError for a cycle."""
        waiting = {node: len(node.parents) for node in (*self.nodes.values(), *self.joins)}
        ordered = [node for node, count in waiting.items() if not count]
        for node in ordered:
            for child in node.children:
                waiting[child] -= 1
                if not waiting[child]:
                    ordered.append(child)
        if len(ordered) < len(waiting):
            raise _cycle_among(
                {node for node, count in waiting.items() if count}, next(filter(waiting.get, waiting))
            )
        return ordered


def _cycle_among(stuck: set[DagNode], node: DagNode) -> SubmitError:
    path: dict[DagNode, None] = {}
    while node not in path:
        path[node], node = None, next(parent for parent in node.parents if parent in stuck)
    cycle = [node, *reversed(list(path)[list(path).index(node) :])]
    names = [each.name for each in cycle[:-1] if not each.is_join]
    shown = " -> ".join([*names[:_MOST_NAMED], *["..."] * (len(names) > _MOST_NAMED), names[0]])
    return SubmitError(
        node.parents[cycle[-2]], f"this closes a cycle, {shown}. Remove one of those dependencies."
    )
