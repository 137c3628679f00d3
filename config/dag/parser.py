"""From DAG files to a Dag. Nodes may be named before they are declared."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from ...classad.arguments import split_old_arguments
from ..errors import SourceError, SubmitError, shown, suggestion
from ..job_text import parse_variables
from .lines import Line, read_lines
from .model import Dag, DagNode, Script, StatusFile, Tolerance, Variable

MAX_NESTING = 50
MAX_NODES = 1_000_000
_MAX_FILES = 100_000
_ALL_NODES = "ALL_NODES"
_WITHOUT_EFFECT = ("JOBSTATE_LOG",)
_STATUS_GAP_S = 60
_UNSUPPORTED = ("PROVISIONER", "CONNECT", "PIN_IN", "PIN_OUT", "WEAK", "DATA")
Property = tuple[str, Callable[[DagNode], object]]

_NOT_FOR_FINAL = ("RETRY", "ABORT-DAG-ON", "ABORT_DAG_ON", "PRIORITY", "CATEGORY", "DONE")
_NOT_FOR_SERVICE = ("ABORT-DAG-ON", "ABORT_DAG_ON", "CATEGORY", "DONE", "SAVE_POINT_FILE")
_VARIABLE = re.compile(r'\s*(\+?[A-Za-z_][\w.]*+)\s*=\s*"((?>[^"\\]|\\.)*+)"', re.A)


@dataclass
class _Scope:
    """The top file or a splice, with what it includes."""

    prefix: str = ""
    folder: str = ""
    nodes: dict[str, DagNode] = field(default_factory=dict)
    # The first and the last nodes of each.
    splices: dict[str, tuple[list[DagNode], list[DagNode]]] = field(default_factory=dict)
    descriptions: dict[str, Line] = field(default_factory=dict)
    postponed: list[Line] = field(default_factory=list)

    @property
    def is_splice(self) -> bool:
        return self.prefix.endswith("+")


def read_dag(path: str, cwd: str, more: Sequence[str] = (), *, uses_dag_dirs: bool = False) -> Dag:
    """Raises SubmitError.

    With `more` files, each node's name begins with its file's number, as in `0.first`. With `uses_dag_dirs`,
    the paths in a file start from that file's folder.
    """
    reader = _Reader(cwd)
    reader.dag.files = [path, *more]
    try:
        for number, file in enumerate(reader.dag.files):
            folder, name = os.path.split(file) if uses_dag_dirs else ("", file)
            reader.read_scope(_Scope(f"{number}." if more else "", folder), name, file)
    except SourceError as error:
        raise SubmitError(error.place, error.message) from None
    if not reader.dag.nodes:
        raise SubmitError(path, "this DAG has no nodes. Add a line such as JOB first first.sub.")
    reader.dag.in_order()
    return reader.dag


class _Reader:
    def __init__(self, cwd: str) -> None:
        self.dag, self._cwd = Dag(), cwd
        self._open: list[str] = []
        self._files_read = 0
        self._declarations: dict[str, Callable[[_Scope, Line], None]] = {
            **dict.fromkeys(("JOB", "NODE", "FINAL", "SERVICE", "SUBDAG"), self._node),
            **dict.fromkeys(("SUBMIT-DESCRIPTION", "SUBMIT_DESCRIPTION"), self._description),
            **dict.fromkeys(("CONFIG", "DOT", "ENV", "SET_JOB_ATTR"), self._setting),
            "SPLICE": self._splice,
            "NODE_STATUS_FILE": self._status_file,
            "INCLUDE": lambda scope, line: self._read(scope, line.word("a file"), line.place),
        }

    def read_scope(self, scope: _Scope, path: str, place: str) -> None:
        self._read(scope, path, place)
        for node in scope.nodes.values():
            if named := scope.descriptions.get(node.source):
                node.source, node.inline = named.place, named.inline
        for line in scope.postponed:
            self._apply(scope, line)
            line.end()

    def _read(self, scope: _Scope, name: str, place: str) -> None:
        name = os.path.join(scope.folder, name)
        path, self._files_read = os.path.realpath(os.path.join(self._cwd, name)), self._files_read + 1
        if path in self._open:
            raise SubmitError(place, f"{shown(name)} includes or splices itself. Remove this line.")
        if len(self._open) >= MAX_NESTING or self._files_read > _MAX_FILES:
            limit = f"{MAX_NESTING} deep, or more than {_MAX_FILES:,} of them"
            raise SubmitError(place, f"files are taken in over {limit}. Use fewer, or SUBDAG EXTERNAL.")
        self._open.append(path)
        for line in read_lines(path, name, place):
            self._take(scope, line)
        self._open.pop()

    def _take(self, scope: _Scope, line: Line) -> None:
        command = line.command
        if command in self._declarations:
            self._declarations[command](scope, line)
            line.end()
        elif command in _PROPERTIES or command in ("PARENT", "MAXJOBS"):
            scope.postponed.append(line)
        elif command in _WITHOUT_EFFECT:
            self.dag.warnings.append(
                f"{line.place}: {command} is not supported and has no effect. Remove the line."
            )
        elif command == "REJECT":
            raise line.error("this file is marked REJECT, so it is not to be run. Remove the line to run it.")
        elif command in _UNSUPPORTED:
            raise line.error(f"{command} is not supported. docs/dags.md lists the commands that are.")
        elif "=" in command or line.rest().startswith("="):
            raise line.error(
                "this looks like a submit file. Use `pycondor submit`, or name it in a JOB line."
            )
        else:
            known = [*self._declarations, *_PROPERTIES, "PARENT", "MAXJOBS"]
            raise line.error(
                f"{shown(command)} is not a DAG command. {suggestion(command, known, 'Remove the line.')}"
            )

    def _new_name(self, scope: _Scope, line: Line) -> str:
        name = line.word("a name")
        if (
            name.upper() in ("PARENT", "CHILD", _ALL_NODES)
            or not re.fullmatch(r"[^\s\"+]{1,500}", name)
            or not name.isprintable()
        ):
            raise line.error(
                f"{shown(name)} cannot be a name. Choose one that is no keyword, and has no blank or +."
            )
        if name in scope.nodes or name in scope.splices:
            earlier = f" at {scope.nodes[name].place}" if name in scope.nodes else ""
            raise line.error(f"the name {name} is already used{earlier}. Choose another.")
        return name

    def _node(self, scope: _Scope, line: Line) -> None:
        if line.command == "SUBDAG":
            line.choice("EXTERNAL")
        name = self._new_name(scope, line)
        source = line.word("a file") if line.inline is None else line.place
        node = DagNode(
            scope.prefix + name, line.place, source, line.inline, scope.folder, line.command == "SUBDAG"
        )
        while option := line.takes("DIR", "NOOP", "DONE"):
            if option == "DIR":
                node.folder = os.path.join(scope.folder, line.word("a folder"))
            node.is_noop, node.is_done = node.is_noop or option == "NOOP", node.is_done or option == "DONE"
        if line.command == "FINAL":
            if self.dag.final or scope.is_splice or node.is_done:
                raise line.error("only the top file can have a FINAL node, one only, and it cannot be DONE.")
            self.dag.final = node
        node.is_service = line.command == "SERVICE"
        if node.is_service and node.is_done:
            raise line.error("a SERVICE node runs whenever its DAG does, so it cannot be DONE. Remove that.")
        scope.nodes[name] = node
        (self.dag.services if node.is_service else self.dag.nodes)[node.name] = node
        if len(self.dag.nodes) > MAX_NODES:
            raise line.error(f"the DAG has over {MAX_NODES:,} nodes. Split it with SUBDAG EXTERNAL.")

    def _description(self, scope: _Scope, line: Line) -> None:
        name = line.word("a name")
        if line.inline is None or name in scope.descriptions:
            raise line.error("a description needs a name of its own, and then { at the end of the line.")
        scope.descriptions[name] = line

    def _splice(self, scope: _Scope, line: Line) -> None:
        name, path, known = self._new_name(scope, line), line.word("a file"), len(self.dag.nodes)
        folder = os.path.join(scope.folder, line.word("a folder")) if line.takes("DIR") else scope.folder
        self.read_scope(_Scope(f"{scope.prefix}{name}+", folder), path, line.place)
        added = zip(range(len(self.dag.nodes) - known), reversed(self.dag.nodes.values()), strict=False)
        if not (nodes := [node for _, node in added][::-1]):
            raise line.error(f"{shown(path)} has no nodes. Remove this line.")
        scope.splices[name] = (
            [each for each in nodes if not each.parents],
            [each for each in nodes if not each.children],
        )

    def _status_file(self, scope: _Scope, line: Line) -> None:
        path = os.path.join(self._cwd, scope.folder, line.word("a file"))
        gap_s = line.takes_integer("the time between updates")
        is_always = line.has_more and bool(line.takes("ALWAYS_UPDATE") or line.choice("ALWAYS-UPDATE"))
        if self.dag.status_file:
            self.dag.warnings.append(
                f"{line.place}: a DAG has one NODE_STATUS_FILE, so this one has no effect. Remove the line."
            )
        else:
            self.dag.status_file = StatusFile(path, _STATUS_GAP_S if gap_s is None else gap_s, is_always)

    def _setting(self, scope: _Scope, line: Line) -> None:
        dag = self.dag
        if line.command == "CONFIG":
            path = os.path.join(scope.folder, line.word("a file"))
            if dag.config_file not in ("", path):
                raise line.error(f"the DAG has the CONFIG file {dag.config_file} already. Keep one.")
            dag.config_file = path
        elif line.command == "DOT":
            dag.dot_file = os.path.join(scope.folder, line.word("a file"))
            if options := line.rest():
                dag.warnings.append(
                    f"{line.place}: the picture is written once, so {shown(options)} has no effect."
                )
        elif line.command == "SET_JOB_ATTR":
            if not (found := re.fullmatch(r"([A-Za-z_]\w*)\s*=\s*(.+)", line.rest(), re.A)):
                raise line.error("this sets nothing. Write SET_JOB_ATTR Name = value.")
            dag.attributes[found[1]] = found[2]
        elif line.choice("GET", "SET") == "GET":
            dag.copied_variables += line.rest().replace(",", " ").split()
        else:
            try:
                dag.environment |= parse_variables(filter(None, map(str.strip, line.rest().split(";"))))
            except ValueError:
                raise line.error("this sets no variable. Write ENV SET NAME=value;OTHER=value.") from None

    def _apply(self, scope: _Scope, line: Line) -> None:
        if line.command == "PARENT":
            self._dependency(scope, line)
        elif line.command == "MAXJOBS":
            category = line.word("a category")
            self.dag.category_limits[_category(scope, category)] = line.integer("the most jobs", 1)
        else:
            name, change = _PROPERTIES[line.command](line)
            is_for_all = name.upper() == _ALL_NODES
            for node in scope.nodes.values() if is_for_all else [self._find(scope, line, name)]:
                is_special = node.is_service or node is self.dag.final
                refused = _NOT_FOR_SERVICE if node.is_service else _NOT_FOR_FINAL
                if not is_special or not (is_for_all or line.command in refused):
                    change(node)
                    if line.command == "CATEGORY":
                        node.category = _category(scope, node.category)
                elif not is_for_all:
                    kind = "a SERVICE" if node.is_service else "the FINAL"
                    raise line.error(f"{kind} node cannot have {line.command}. Remove the line.")

    def _dependency(self, scope: _Scope, line: Line) -> None:
        def side(end: int, is_over: Callable[[], object]) -> Iterator[DagNode]:
            while not is_over():
                name = line.word("the word CHILD, and the children")
                yield from (
                    scope.splices[name][end] if name in scope.splices else [self._find(scope, line, name)]
                )

        parents = list(side(1, lambda: line.takes("CHILD")))
        children = list(side(0, lambda: not line.has_more))
        if not parents or not children:
            raise line.error("this needs a node on each side, as in PARENT first CHILD second.")
        if self.dag.final in parents or self.dag.final in children:
            raise line.error(
                "the FINAL node runs last, and can be neither a parent nor a child. Remove it here."
            )
        if service := next((each for each in (*parents, *children) if each.is_service), None):
            raise line.error(
                f"{service.name} is a SERVICE node, and can be neither a parent nor a child. Remove it here."
            )
        self.dag.link(parents, children, line.place)

    def _find(self, scope: _Scope, line: Line, name: str) -> DagNode:
        if node := self.dag.find(scope.prefix + name):
            return node
        if name in scope.splices:
            raise line.error(
                f"{name} is a splice, and {line.command} is for nodes. Put it in that file, for ALL_NODES."
            )
        remedy = suggestion(name, list(scope.nodes)[:10_000], "Declare it with JOB.")
        raise line.error(f"there is no node {shown(name)}. {remedy}")


def _category(scope: _Scope, name: str) -> str:
    return name if name.startswith("+") else scope.prefix + name


def _assigning(name: str, **values: object) -> Property:
    return name, lambda node: vars(node).update(values)


def _retry(line: Line) -> Property:
    name, retries = line.word("a node"), line.integer("the number of retries", 0)
    unless_exit = line.integer("the exit code") if line.takes("UNLESS-EXIT", "UNLESS_EXIT") else None
    return _assigning(name, retries=retries, unless_exit=unless_exit)


def _abort(line: Line) -> Property:
    name, code = line.word("a node"), line.integer("the exit code")
    usual = code if 0 <= code < 256 else 1
    result = line.integer("the DAG's exit code", 0, 255) if line.takes("RETURN") else usual
    return _assigning(name, abort_on=(code, result))


def _tolerance(line: Line) -> Property:
    name, amount = line.word("a node"), line.word("how many jobs may fail, such as 0, 3 or 10%")
    if not (found := re.fullmatch(r"([0-9]{1,9})(%?)", amount)) or (found[2] and int(found[1]) > 100):
        raise line.error(
            f"the tolerance is {shown(amount)}. Write how many jobs may fail, such as 0 or 3, or up to 100%."
        )
    mode = (line.takes("FAIL_FAST") or line.choice("WAIT", "FAIL-FAST")) if line.has_more else None
    return _assigning(
        name, tolerance=Tolerance(int(found[1]), bool(found[2]), mode != "WAIT" if mode else None)
    )


def _save_point(line: Line) -> Property:
    name, file = line.word("a node"), line.word("a file") if line.has_more else ""
    return _assigning(name, save_file=file)


def _script(line: Line) -> Property:
    defer = (line.integer("the exit code"), line.integer("the delay", 0)) if line.takes("DEFER") else None
    debug = (line.word("a file"), line.choice("STDOUT", "STDERR", "ALL")) if line.takes("DEBUG") else None
    kind, name = line.choice("PRE", "POST", "HOLD"), line.word("a node")
    script = Script([line.word("a program"), *split_old_arguments(line.rest())], defer, debug)
    return name, lambda node: node.scripts.update({kind: script})


def _variables(line: Line) -> Property:
    name, when, text, at = line.word("a node"), line.takes("PREPEND", "APPEND"), line.rest(), 0
    variables: dict[str, Variable] = {}
    while at < len(text) or not variables:
        if not (found := _VARIABLE.match(text, at)) or found[1].lower().startswith("queue"):
            raise line.error(
                f'{shown(text[at:].strip())} is not a variable. Write name="value", with \\" for a quote, '
                "and a name that does not begin with queue."
            )
        value, at = re.sub(r'\\(["\\])', r"\1", found[2]), found.end()
        variables[found[1].lower()] = Variable(
            line.place, found[1], value, when == "APPEND" if when else None
        )
    return name, lambda node: node.variables.update(variables)


# The commands that say something of one node, or of ALL_NODES. Each gives the name, and the change.
_PROPERTIES: dict[str, Callable[[Line], Property]] = {
    "RETRY": _retry,
    "ABORT-DAG-ON": _abort,
    "ABORT_DAG_ON": _abort,
    "TOLERANCE": _tolerance,
    "SCRIPT": _script,
    "SAVE_POINT_FILE": _save_point,
    "VARS": _variables,
    "DONE": lambda line: _assigning(line.word("a node"), is_done=True),
    "PRE_SKIP": lambda line: _assigning(line.word("a node"), pre_skip=line.integer("the exit code", 1)),
    "PRIORITY": lambda line: _assigning(line.word("a node"), priority=line.integer("the priority")),
    "CATEGORY": lambda line: _assigning(line.word("a node"), category=line.word("a category")),
}
