"""The syntax that configuration files and submit descriptions share: lines in, statements out."""

import re
from collections.abc import Iterator
from typing import NamedTuple, TypeAlias

from ..classad import lazy_re
from .errors import SourceError, closest, shown

MAX_IF_DEPTH = 100

_ASSIGNMENT = lazy_re.compile(
    r"(\+?(?>[\w./]|\$\([\w.:]+\))++)\s*(=|@=|\+(?:[,;|&*]|&&|\|\|)?=)\s*(.*)", re.S
)
_DIRECTIVE = lazy_re.compile(r"@?(include|use|error|warning)\b([^:=]*):\s*(.*)", re.I)
_CONDITIONAL = lazy_re.compile(r"(if|elif|else\s+if|else|endif)\b\s*(.*)", re.I)
_QUEUE = lazy_re.compile(r"queue(?:\s+(.*))?", re.I)
_OPEN_LIST = lazy_re.compile(
    r"(?:^|\s)(?:in|from|matching)\s*+(?>(?:files|dirs|any|table)\s*+|\[[^]\[]*\]\s*+)*+\(", re.I
)
_SECTION = lazy_re.compile(r"\[\S*\]")


class MacroAssignment(NamedTuple):
    place: str
    name: str
    text: str
    joiner: str | None = None  # What `+=` and its kin put after the earlier value.


class Directive(NamedTuple):
    place: str
    keyword: str
    options: str
    text: str


class Branch(NamedTuple):
    place: str
    condition: str | None
    body: list["Statement"]


class Conditional(NamedTuple):
    branches: list[Branch]


class Queue(NamedTuple):
    place: str
    text: str
    rows: list[str] | None = None  # Of a list over several lines; `text` stops before its "(".


class Malformed(NamedTuple):
    """A fault only if its branch is taken, so that `if version` can guard newer syntax."""

    place: str
    message: str


Statement: TypeAlias = MacroAssignment | Directive | Conditional | Queue | Malformed
_Lines: TypeAlias = Iterator[tuple[str, str]]


def parse_statements(lines: list[str], name: str, *, submit: bool, numbered: bool = True) -> list[Statement]:
    source = (
        (f"{name}:{number}" if numbered else name, line.replace("\xa0", " ").strip())
        for number, line in enumerate(lines, 1)
    )
    statements: list[Statement] = []
    unclosed: list[Conditional] = []
    for place, line in source:
        if not line or line.startswith("#"):
            continue
        line = _join_continuations(line, source)
        if not line or _SECTION.fullmatch(line):
            continue
        body = unclosed[-1].branches[-1].body if unclosed else statements
        if (match := _CONDITIONAL.fullmatch(line)) and not match[2].startswith("="):
            _structure(match[1].lower(), match[2], place, body, unclosed)
            continue
        statement = _parse_line(line, place, source, submit)
        if isinstance(statement, Malformed) and not unclosed:
            raise SourceError(*statement)
        if isinstance(statement, Queue) and unclosed:
            raise SourceError(
                place, "queue cannot be inside an if. Set a macro in each branch, and queue after the endif."
            )
        body.append(statement)
    if unclosed:
        raise SourceError(unclosed[-1].branches[0].place, "this if is never closed. Add an endif.")
    return statements


def _join_continuations(line: str, source: _Lines) -> str:
    pieces = []
    while line.endswith("\\"):
        pieces.append(line[:-1])
        line = next((following for _, following in source if not following.startswith("#")), "")
    return "".join([*pieces, line]).strip()


def _structure(word: str, rest: str, place: str, body: list[Statement], unclosed: list[Conditional]) -> None:
    takes_condition = word not in ("else", "endif")
    if takes_condition and not rest:
        raise SourceError(place, f"{word} has no condition. Add one, such as 'defined NAME'.")
    if not takes_condition and rest and not rest.startswith("#"):
        raise SourceError(place, f"{shown(rest)} cannot follow {word}. Put it on a line of its own.")
    branch = Branch(place, rest if takes_condition else None, [])
    if word == "if":
        if len(unclosed) == MAX_IF_DEPTH:
            raise SourceError(place, f"ifs are nested more than {MAX_IF_DEPTH} deep. Flatten them with elif.")
        unclosed.append(Conditional([branch]))
        body.append(unclosed[-1])
    elif not unclosed:
        raise SourceError(place, f"this {word} has no if before it. Add the if, or remove this line.")
    elif word == "endif":
        unclosed.pop()
    elif unclosed[-1].branches[-1].condition is None:
        raise SourceError(place, f"this {word} comes after the else. Make the else the last branch.")
    else:
        unclosed[-1].branches.append(branch)


def _parse_line(line: str, place: str, source: _Lines, submit: bool) -> Statement:
    if match := _ASSIGNMENT.fullmatch(line):
        name, operator, text = match.groups()
        if name.startswith("+") and not submit:
            return Malformed(place, f"{shown(name)} is submit file syntax. Remove the +.")
        if submit and name.lower() == "queue":
            return Malformed(place, f"queue takes no equals sign. Write {shown('queue ' + text)}.")
        if operator == "@=":
            return MacroAssignment(place, name, _block(text, place, source))
        separator = operator[1:-1]
        joiner = None if operator == "=" else f" {separator} " if len(separator) == 2 else separator or " "
        return MacroAssignment(place, name, text, joiner)
    if match := _DIRECTIVE.fullmatch(line):
        return Directive(place, match[1].lower(), match[2].strip(), match[3])
    if submit and (match := _QUEUE.fullmatch(line)):
        return _queue(match[1] or "", place, source)
    return Malformed(place, _diagnose(line, submit))


def _block(tag: str, place: str, source: _Lines) -> str:
    lines: list[str] = []
    for _, line in source:
        if line == "@" + tag:
            return "\n".join(lines)
        if line and not line.startswith("#"):
            lines.append(line)
    raise SourceError(place, f"this value is never closed. End it with the line {shown('@' + tag)}.")


def _queue(text: str, place: str, source: _Lines) -> Queue:
    opening = _OPEN_LIST.search(text)
    if opening is None or text.count("(") <= text.count(")"):
        return Queue(place, text)
    rows = [text[opening.end() :].strip()]
    for _, line in source:
        if line.startswith(")"):
            if line[1:].strip()[:1] not in ("", "#"):
                raise SourceError(place, f"{shown(line[1:])} follows this list's closing ')'. Remove it.")
            return Queue(place, text[: opening.end() - 1], [row for row in rows if row and row[0] != "#"])
        rows.append(line)
    raise SourceError(place, "this list of items is never closed. End it with ')' on a line of its own.")


def _diagnose(line: str, submit: bool) -> str:
    name, equals, _ = line.partition("=")
    first, *rest = re.split(r"[\s:]+", line, maxsplit=1)
    if first.lower() in ("include", "use"):
        example = "include : FILE" if first.lower() == "include" else "use CATEGORY : TEMPLATE"
        return f"{shown(line)} has no colon. Write '{example}'."
    if equals:
        repaired = re.sub(r"[\s-]+", "_", name.strip())
        remedy = f"Did you mean {repaired}?" if repaired.isidentifier() else "Use letters, digits and _."
        return f"{shown(name.strip())} before the equals sign is not a name. {remedy}"
    if submit and closest(first, ["queue"], cutoff=0.65):
        return f"{shown(line)} is not a statement. Did you mean queue, with a space before any count?"
    example = shown(f"{first} = {''.join(rest) or 'VALUE'}")
    return f"{shown(line)} has no equals sign. Write {example}, or start a comment with #."
