"""The queue statement: how many jobs, and the item that each gets."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from ...classad import lazy_re
from ..errors import SourceError, shown
from ..reading import MAX_LINES, decode_lines, read_file, read_standard_input
from ..statements import Queue
from .values import integer
from .variables import SubmitMacros

MAX_ITEM_LINES = 2_000_000
MAX_PATTERN_CHARACTERS = 1024
MAX_PATTERN_FOLDERS = 100

_SAMPLE_ROWS = 100
_KEYWORD = lazy_re.compile(r"(?:^|\s)(in|from|matching)(?=[\s(\[]|$)", re.I)
_VARIABLE = lazy_re.compile(r"\+?[^\W\d][\w.]*")
_KIND = lazy_re.compile(r"(files|dirs|any)(?=[\s(\[]|$)\s*", re.I)
_BOUND = r"\s*+(-?[0-9]{1,18})?\s*+"
_SLICE = lazy_re.compile(rf"\[{_BOUND}:{_BOUND}(?::{_BOUND})?\]\s*")
_SEPARATOR = lazy_re.compile(r"\s*+,\s*+|\s++")
_TABLE = lazy_re.compile(r"table(?:\(([^()]*)\)\s*|\s+|$)", re.I)
_FORMS = "Write 'queue 5', 'queue x in (a, b)', 'queue x from FILE' or 'queue x matching *.dat'."


class Items(NamedTuple):
    """`repeats` jobs for each of `size` rows. A row is its position before slicing, and its fields."""

    place: str
    repeats: int
    variables: Sequence[str] = ()
    size: int = 1
    rows: Iterable[tuple[int, Sequence[str]]] = ((0, ()),)
    is_literal: bool = False  # Otherwise a field may refer to macros.
    named_by_header: bool = False
    why_no_table: str = ""  # For a .csv or .tsv file that is read as a list.


def variable_key(name: str) -> str:
    return "my." + name[1:].lower() if name.startswith("+") else name.lower()


def read_items(queue: Queue, macros: SubmitMacros, warnings: list[str]) -> Items:
    place = queue.place
    text = macros.expand(queue.text, place).strip()
    keyword = _KEYWORD.search(text)
    if keyword is None:
        if queue.text and not text:
            warnings.append(f"{place}: {shown(queue.text)} is empty, so one job is queued. Define the macro.")
        return Items(place, _count(text, place))
    count, named = _count_and_variables(text[: keyword.start()], place)
    mode, rest = keyword[1].lower(), text[keyword.end() :].strip()
    kind, selection, rest = _options(mode, rest, place)
    if table := _TABLE.match(rest) if mode == "from" and (rest.lower() != "table" or queue.rows) else None:
        _, later, rest = _options(mode, rest[table.end() :], place)
        selection = selection if later == slice(None) else later
    if queue.rows is None and not rest:
        raise SourceError(place, f"nothing follows '{mode}'. {_FORMS}")
    lines = queue.rows if queue.rows is not None else _inline(rest, place)
    if table:
        return _table_from(rest, lines, table[1], named, selection, macros, place, warnings)._replace(
            repeats=count
        )
    if mode == "from":
        return _rows_from(rest, lines, named, selection, macros, place, warnings)._replace(repeats=count)
    words = [word for word in re.split(r"[,\s]+", rest if lines is None else " ".join(lines)) if word]
    if mode == "matching":
        words = _matching(words, kind, macros.cwd, place)
    if len(named) > 1:
        warnings.append(f"{place}: '{mode}' sets only the first variable. Use 'from' to set several.")
    chosen = range(len(words))[selection]
    fields = ((index, [words[index]]) for index in chosen)
    return Items(place, count, named or ["item"], len(chosen), fields, is_literal=mode == "matching")


def _rows_from(
    source: str,
    lines: list[str] | None,
    named: list[str],
    selection: slice,
    macros: SubmitMacros,
    place: str,
    warnings: list[str],
) -> Items:
    """The items of `queue from`, one job each. `lines` are those of an inline list, if it is one."""
    variables = named or ["item"]
    doubts: list[str] = []
    if lines is None:
        lines = _read_lines(source, selection != slice(None), macros, place)
        if source.lower().endswith((".csv", ".tsv")):
            from .tables import TableFile

            file = TableFile(source, lines, selection, doubts)
            table = file.read_variables(named) if named else file.read_all_columns(macros.unset_references())
            warnings += doubts
            if table is not None:
                items = Items(place, 1, table.variables, len(table.rows), table.rows)
                return items._replace(is_literal=True, named_by_header=list(table.variables) != variables)
            lines = file.lines_of_a_list
    # A spreadsheet saves an empty row as its separators.
    rows = [row for line in lines if (row := line.strip()).strip(",; \t")]
    chosen = range(len(rows))[selection]
    doubt = _check_list([rows[index] for index in chosen[:_SAMPLE_ROWS]], variables, place)
    if doubt and not doubts:
        warnings.append(f"{place}: {doubt}")
    fields = ((index, _fields(rows[index], len(variables))) for index in chosen)
    return Items(place, 1, variables, len(chosen), fields, why_no_table=doubts[-1] if doubts else "")


def _table_from(
    source: str,
    lines: list[str] | None,
    options: str | None,
    named: list[str],
    selection: slice,
    macros: SubmitMacros,
    place: str,
    warnings: list[str],
) -> Items:
    """The items of `queue from table`. With no options, a file's header and separator are recognised."""
    from .stated_tables import parse_form, read_table
    from .tables import TableFile

    form, table = parse_form(options or "", bool(named), place), None
    if lines is None:
        lines = _read_lines(source, selection != slice(None), macros, place)
    if lines and not options:
        file = TableFile(source or place, lines, slice(None), warnings)
        table = file.read_variables(named) if named else file.read_all_columns(macros.unset_references())
    table = table or read_table(lines, form, named, place)
    rows = table.rows[selection]
    return Items(place, 1, table.variables, len(rows), rows, True, not named and form.header is not None)


def _count(text: str, place: str) -> int:
    try:
        count = integer(text) if text else 1
    except ValueError:
        count = -1
    if count < 0:
        remedy = "Move the # comment to a line of its own." if "#" in text else _FORMS
        if text.isascii() and text.isdigit():
            raise SourceError(place, f"{shown(text)} jobs are more than any pool can hold. Lower the count.")
        raise SourceError(place, f"{shown(text)} is not a number of jobs. {remedy}")
    return count


def _count_and_variables(text: str, place: str) -> tuple[int, list[str]]:
    words = list(re.finditer(r"[^\s,]+", text))
    variables: list[str] = []
    while words and _VARIABLE.fullmatch(words[-1].group()):
        variables.append(variable_key(words.pop().group()))
    if len(set(variables)) < len(variables):
        raise SourceError(place, "a variable is named twice. Give each column its own name.")
    return _count(text[: words[-1].end()].strip() if words else "", place), variables[::-1]


def _options(mode: str, rest: str, place: str) -> tuple[str, slice, str]:
    kind, selection = "any", slice(None)
    for _ in range(2):
        if mode == "matching" and (match := _KIND.match(rest)):
            kind, rest = match[1].lower(), rest[match.end() :]
        elif match := _SLICE.match(rest):
            start, stop, step = (int(bound) if bound else None for bound in match.groups())
            if step is not None and step < 1:
                raise SourceError(place, f"the slice's step is {step}. Use a step of 1 or more.")
            selection, rest = slice(start, stop, step), rest[match.end() :]
    if mode != "matching" and re.match(r"\[[-0-9:,\s]*\]\s*\S", rest):
        raise SourceError(place, f"{shown(rest)} does not start with a slice. Write [start:stop:step].")
    return kind, selection, rest


def _inline(rest: str, place: str) -> list[str] | None:
    if not rest.startswith("("):
        return None
    if not rest.endswith(")"):
        raise SourceError(place, "the list of items does not end with ')'. Remove whatever follows it.")
    return [rest[1:-1]]


def _read_lines(source: str, is_sliced: bool, macros: SubmitMacros, place: str) -> list[str]:
    # Twice the jobs allowed leaves room for empty rows. A slice may take a few rows of a long list.
    max_lines = max(MAX_LINES if is_sliced else MAX_ITEM_LINES, 2 * macros.max_jobs)
    if source == "-":
        data, source = read_standard_input(place, max_lines), "standard input"
    elif source.endswith("|"):
        from ..program_output import read_program

        data = read_program(source[:-1].strip(), macros.cwd, macros.environ, place, max_lines)
    else:
        data = read_file(os.path.join(macros.cwd, source), "the item file", place, max_lines)
    return decode_lines(data, source, has_comments=False)


def _fields(row: str, width: int) -> list[str]:
    if width == 1:
        return [row]
    # HTCondor's own tools write the unit separator between fields that hold commas or blanks.
    return row.split("\x1f", width - 1) if "\x1f" in row else _SEPARATOR.split(row, width - 1)


def _check_list(rows: list[str], variables: list[str], place: str) -> str | None:
    """Refuses a list that HTCondor's rule certainly misreads, and gives a warning if it probably does."""
    width = len(variables)
    if not rows:
        return None
    if width > 1 and all(row.count(";") >= width - 1 and ";" in _fields(row, width)[0] for row in rows):
        message = (
            f"the items seem to be separated by semicolons, as in {shown(rows[0])}. Use commas or blanks."
        )
        if any(len(_fields(row, width)) < width for row in rows):
            raise SourceError(place, message)
        return message
    if [field.strip('"').lower() for field in _fields(rows[0], width)] == variables and len(rows) > 1:
        return f"the first item, {shown(rows[0])}, looks like a heading. To skip it, write 'from [1:] FILE'."
    return next(_doubts(rows, width), None)


def _doubts(rows: list[str], width: int) -> Iterator[str]:
    """Signs that a list was written for a reader with other rules than HTCondor's."""
    table = [_fields(row, width) for row in rows]
    for row, fields in zip(rows, table, strict=True):
        if row.startswith("#"):
            yield f"{shown(row)} becomes a job, because an item file has no comments. Remove it."
        if any(field.startswith('"') for field in fields[:-1]):
            yield f"the quotes in {shown(row)} are kept, and do not group a field. Leave them out."
    if len(table) > 2 and len(table[0]) < width == len(table[1]) == len(table[2]):
        yield f"the first item, {shown(rows[0])}, has too few fields. If it is a title, remove it."
    if all(fields[-1].endswith(",") for fields in table):
        yield f"the comma that ends {shown(rows[0])} is part of the last variable. Remove it from each row."


def _matching(patterns: list[str], kind: str, cwd: str, place: str) -> list[str]:
    found: dict[str, None] = {}
    for pattern in dict.fromkeys(patterns):
        # glob recurses for each folder, and takes quadratic time over unclosed brackets.
        if len(pattern) > MAX_PATTERN_CHARACTERS or len(re.findall(r"[/\\]", pattern)) > MAX_PATTERN_FOLDERS:
            raise SourceError(
                place,
                f"the pattern {shown(pattern)} is over {MAX_PATTERN_CHARACTERS:,} characters long or "
                f"{MAX_PATTERN_FOLDERS} folders deep. Shorten it.",
            )
        found.update(dict.fromkeys(sorted(_matches(pattern, kind, cwd), key=os.fsencode)))
    for name in found:
        if not name.isprintable() and re.search("[\n\ud800-\udfff]", name):
            raise SourceError(
                place, f"the name {shown(name)} is not one line of UTF-8 text. Rename the file."
            )
    return list(found)


def _matches(pattern: str, kind: str, cwd: str) -> Iterator[str]:
    import glob

    for name in glob.iglob(pattern, root_dir=cwd):
        if "\\" not in pattern:  # As it was written, which a job on Linux can use too.
            name = name.replace(os.sep, "/")
        if not os.path.isdir(os.path.join(cwd, name)):
            if kind != "dirs":
                yield name
        elif kind != "files":
            yield name.rstrip("/" + os.sep) + "/"
