"""Turning a DAG into a DAG file, and the submit files of its layers."""

import os
from collections.abc import Iterator
from pathlib import Path

from .._submit import Submit
from ._dag import DAG
from ._edges import BaseEdge, End, JoinFactory, JoinNode, Links
from ._names import NodeNameFormatter, SimpleFormatter
from ._nodes import BaseNode, FinalNode, NodeLayer, PathName, SubDAG, WalkOrder
from .exceptions import DAGsException

DEFAULT_DAG_FILE_NAME = "dagfile.dag"
CONFIG_FILE_NAME = "dagman.config"
JOIN_LAYER = "__JOIN__"


def write_dag(
    dag: DAG,
    dag_dir: PathName,
    dag_file_name: str | None = DEFAULT_DAG_FILE_NAME,
    node_name_formatter: NodeNameFormatter | None = None,
) -> Path:
    """Writes the files into a folder, which it creates, and gives the DAG file's path."""
    folder, name = Path(dag_dir).absolute(), dag_file_name or DEFAULT_DAG_FILE_NAME
    writer = _Writer(dag, folder, node_name_formatter or SimpleFormatter())
    lines = list(writer.lines())  # First, so that a faulty DAG leaves the folder as it was.
    folder.mkdir(parents=True, exist_ok=True)
    for file, text in {**writer.files, name: "".join(f"{line}\n" for line in lines)}.items():
        (folder / file).write_text(text, "utf-8", "surrogateescape")
    return folder / name


class _Writer:
    """Gives the DAG file's lines, and meanwhile collects the texts of the `files` that they name."""

    def __init__(self, dag: DAG, folder: Path, formatter: NodeNameFormatter) -> None:
        self._dag, self._folder, self._formatter = dag, folder, formatter
        self._joins = JoinFactory()
        self._stand_ins: dict[BaseNode, JoinNode] = {}
        self.files: dict[str, str] = {}

    def lines(self) -> Iterator[str]:
        yield from self._settings()
        # A cycle may have no root. Its nodes are written too, so that submitting the DAG reports it.
        for node in dict.fromkeys([*self._dag.walk(WalkOrder.BREADTH_FIRST), *self._dag.nodes]):
            for index in range(len(node)):
                yield from self._node(node, index)
            for child, edge in node._children.items():
                for above, below in self._links(node, child, edge):
                    parents, children = self._names(node, above), self._names(child, below)
                    if parents and children:
                        yield f"PARENT {parents} CHILD {children}"
        for join in self._joins.joins:
            self.files[f"{JOIN_LAYER}.sub"] = ""
            yield f"JOB {self._formatter.generate(JOIN_LAYER, join.id)} {JOIN_LAYER}.sub NOOP"
        if self._dag._final_node is not None:
            yield from self._node(self._dag._final_node, 0)

    def _links(self, parent: BaseNode, child: BaseNode, edge: BaseEdge) -> Links:
        if len(parent) and len(child):
            return edge.get_edges(parent, child, self._joins)
        list(edge.get_edges(parent, child, JoinFactory()))  # It may refuse their sizes.
        return [(self._whole(parent), self._whole(child))]

    def _whole(self, node: BaseNode) -> End:
        """A join node stands in for an empty layer, so that its children still wait for its parents."""
        if not len(node) and node not in self._stand_ins:
            self._stand_ins[node] = self._joins.get_join_node()
        return self._stand_ins.get(node, range(len(node)))

    def _settings(self) -> Iterator[str]:
        dag = self._dag
        if dag.dagman_config:
            self.files[CONFIG_FILE_NAME] = "".join(f"{k} = {v}\n" for k, v in dag.dagman_config.items())
            yield f"CONFIG {CONFIG_FILE_NAME}"
        if dag.jobstate_log is not None:
            yield _line("JOBSTATE_LOG", dag.jobstate_log)
        if status := dag.node_status_file:
            always = "ALWAYS-UPDATE" if status.always_update else None
            yield _line("NODE_STATUS_FILE", status.path, status.update_time, always)
        if dot := dag.dot_config:
            update = "UPDATE" if dot.update else "DONT-UPDATE"
            overwrite = "OVERWRITE" if dot.overwrite else "DONT-OVERWRITE"
            yield _line("DOT", dot.path, update, overwrite, _option("INCLUDE", dot.include_file))
        yield from (f"SET_JOB_ATTR {name} = {value}" for name, value in dag.dagman_job_attrs.items())
        yield from (f"MAXJOBS {category} {most}" for category, most in dag.max_jobs_per_category.items())

    def _node(self, node: BaseNode, index: int) -> Iterator[str]:
        name = node.name if isinstance(node, FinalNode) else self._formatter.generate(node.name, index)
        if name.split() != [name]:
            raise DAGsException(f"a DAG file cannot hold the node name {name!r}. Rename it, without spaces.")
        if isinstance(node, NodeLayer | FinalNode):
            command, source = "JOB" if isinstance(node, NodeLayer) else "FINAL", self._submit_file(node)
        elif isinstance(node, SubDAG):
            command, source = "SUBDAG EXTERNAL", os.fspath(node.dag_file)
        else:
            raise TypeError(f"{node} is not a layer, a sub-DAG or a final node")
        marks = [
            word
            for word, setting in (("NOOP", node.noop), ("DONE", node.done))
            if (setting if isinstance(setting, bool) else setting.get(index))
        ]
        yield _line(command, name, _word(source), _option("DIR", node.dir and _word(node.dir)), *marks)
        if isinstance(node, NodeLayer) and (macros := node.vars[index]):
            yield _line("VARS", name, *(f"{key}={_quoted(value)}" for key, value in macros.items()))
        yield from _properties(node, name)

    def _submit_file(self, node: NodeLayer | FinalNode) -> str:
        if not isinstance(node.submit_description, Submit):
            return os.path.abspath(node.submit_description)
        name = f"{node.name}.sub"
        if name not in self.files:
            for key, value in node.submit_description.items():
                if "\n" in value.strip():
                    raise ValueError(f"{name} cannot hold the line break in the value of {key}. Remove it.")
            self.files[name] = node.submit_description._file_text()
        return name if node.dir is None else str(self._folder / name)  # It is looked for in the node's DIR.

    def _names(self, node: BaseNode, end: End) -> str:
        if isinstance(end, JoinNode):
            return self._formatter.generate(JOIN_LAYER, end.id)
        indexes = list(end)
        for index in indexes:
            if not 0 <= index < len(node):
                raise DAGsException(
                    f"an edge names node {index} of {node}, which has {len(node)}. Correct it."
                )
        return " ".join(self._formatter.generate(node.name, index) for index in indexes)


def _properties(node: BaseNode, name: str) -> Iterator[str]:
    if node.retries is not None:
        yield _line("RETRY", name, node.retries, _option("UNLESS-EXIT", node.retry_unless_exit))
    for when, script in (("PRE", node.pre), ("POST", node.post)):
        if script is not None:
            defer = f"DEFER {script.retry_status} {script.retry_delay}" if script.retry else None
            yield _line("SCRIPT", defer, when, name, script.executable, *script.arguments)
    simple = {
        "PRE_SKIP": node.pre_skip_exit_code,
        "PRIORITY": node.priority or None,
        "CATEGORY": node.category,
    }
    yield from (_line(command, name, value) for command, value in simple.items() if value is not None)
    if abort := node.abort:
        yield _line("ABORT-DAG-ON", name, abort.node_exit_value, _option("RETURN", abort.dag_return_value))


def _line(*words: object) -> str:
    line = " ".join(str(word) for word in words if word is not None)
    if "\n" in line:
        raise DAGsException(f"a DAG file cannot hold the line break in {line[:200]!r}. Remove it.")
    return line


def _option(keyword: str, value: object) -> str | None:
    return None if value is None else f"{keyword} {value}"


def _word(path: PathName) -> str:
    text = os.fspath(path)
    return text if len(text.split()) == 1 else f'"{text}"'


def _quoted(value: object) -> str:
    return '"' + str(value).replace("\\", r"\\").replace('"', r"\"") + '"'
