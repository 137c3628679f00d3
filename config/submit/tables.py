"""Reads a `.csv` or `.tsv` item file as a table, however a spreadsheet saved it.

A table either has a header that names the variables, or has one cell for each variable in every row. Any
other file is a plain list, which `items.py` splits by HTCondor's rule.
"""

import csv
import re
from collections.abc import Collection, Iterator, Sequence
from itertools import islice
from typing import NamedTuple, TypeAlias

from ..errors import SourceError, shown
from .table_doubts import NUMBER, Cells, doubts, filled, is_title, looks_like_headings, may_be_headings

# How many rows are looked at to find the separator and the header.
SAMPLE_ROWS = 100
# Some programs leave out the empty cells at the end of a row.
MAX_MISSING_CELLS = 100

_SEPARATOR_NAMES = {",": "commas", ";": "semicolons", "\t": "tabs"}
_SEPARATOR_LINE = re.compile(r'"?sep=([^\w" ])"?[,;\t ]*', re.I)

# A row that is not empty: its first line and the line after its last, counted from 0, and its cells.
Row: TypeAlias = tuple[int, int, Cells]


class Table(NamedTuple):
    variables: Sequence[str]
    # The position of each chosen row, and a cell for each variable.
    rows: list[tuple[int, Cells]]


class _Header(NamedTuple):
    separator: str
    position: int
    sample: list[Row]

    @property
    def line(self) -> int:
        return self.sample[self.position][0]

    @property
    def headings(self) -> Cells:
        return self.sample[self.position][2]


def column_name(heading: str) -> str:
    """The variable that a heading stands for: `Dose (mg)` is `dose_mg`."""
    return re.sub(r"[^\w.]+", "_", heading.lower()).strip("_")


class TableFile:
    """The lines of a `.csv` or `.tsv` file. `selection` counts all rows but empty ones, the header too."""

    def __init__(self, name: str, lines: list[str], selection: slice, warnings: list[str]) -> None:
        self._name, self._lines, self._selection, self._warnings = name, lines, selection, warnings
        stated = _SEPARATOR_LINE.fullmatch(lines[0])
        self._states_separator = bool(stated)
        if stated:
            self._separators = stated[1]
        else:
            self._separators = "\t,;" if name.lower().endswith(".tsv") else ",;\t"

    @property
    def lines_of_a_list(self) -> list[str]:
        """The lines to read by HTCondor's rule, if the file is no table."""
        return self._lines[1:] if self._states_separator and self._selection == slice(None) else self._lines

    def read_variables(self, variables: Sequence[str]) -> Table | None:
        """The table for `queue a, b from FILE`, or None if the file is a plain list."""
        names = [column_name(variable.removeprefix("my.")) for variable in variables]
        header = self._find_header(names, at_least=len(names))
        if header and self._has_only_a_title_above(header, is_certain=len(names) > 1):
            columns = self._columns(header, names)
            return Table(variables, self._rows_under(header, [columns[name] for name in names]))
        return self._read_by_position(variables)

    def read_all_columns(self, referenced: Collection[str]) -> Table | None:
        """The table for `queue from FILE`. `referenced` has the macros that are used but not set."""
        header = self._find_header(referenced, at_least=1)
        if header and not self._has_only_a_title_above(header, is_certain=False):
            header = None
        if header is None and "item" not in referenced:
            header = self._find_header_by_its_looks()
            if header is None:
                self._warn(0, "no header names the columns. Add one, or name them: queue a, b from FILE.")
        if header is None:
            return self._read_by_position(["item"])
        columns = self._columns(header, referenced)
        adds_text = "item" in referenced and "item" not in columns
        rows = self._rows_under(header, list(columns.values()), adds_text=adds_text)
        # As in a queue statement, +Name is an attribute of the job.
        attributes = {column_name(heading) for heading in header.headings if re.fullmatch(r"\+\w+", heading)}
        names = [f"my.{name}" if name in attributes else name for name in columns]
        return Table([*names, "item"] if adds_text else names, rows)

    # Splitting lines into cells

    def _parse(self, separator: str, *, strict: bool = True) -> Iterator[Row]:
        lines = self._lines
        first = 0
        if self._states_separator:
            yield 0, 1, (lines[0],)
            first = 1
        reader = csv.reader(
            (line + "\n" for line in islice(lines, first, None)),
            delimiter=separator,
            skipinitialspace=True,
            strict=strict,
        )
        start = first
        try:
            for raw in reader:
                end = first + reader.line_num
                cells = tuple(map(str.strip, raw))
                if '"' in lines[start]:
                    cells = _with_quoted_blanks(raw, "\n".join(lines[start:end]))
                if any(cells):
                    yield start, end, cells
                start = end
        except csv.Error as error:
            if not strict:
                return
            if "field limit" in str(error):
                cause = (
                    f"a cell is over {csv.field_size_limit():,} characters long, or its quote never closes"
                )
            else:
                cause = "a quoted cell never closes, or has text after its closing quote"
            raise self._error(start, f'{cause}. Inside quotes, write "" for a quote.') from None

    def _sample(self, separator: str) -> list[Row]:
        return list(islice(self._parse(separator, strict=False), SAMPLE_ROWS))

    # Tables with a header

    def _find_header(self, names: Collection[str], *, at_least: int) -> _Header | None:
        """The row that has the most of `names`, under the separator that suits the file best."""
        best, best_score = None, (0, 0, 0)
        wanted = set(names)
        for separator in self._separators:
            sample = self._sample(separator)
            matches = [len(wanted.intersection(map(column_name, set(cells)))) for _, _, cells in sample]
            if max(matches, default=0) < at_least:
                continue
            # A title, which is one cell, may happen to be a column's name too.
            position = max(range(len(sample)), key=lambda at: (matches[at], filled(sample[at][2]) > 1))
            width = len(sample[position][2])
            score = (matches[position], width, sum(len(cells) <= width for _, _, cells in sample))
            if score > best_score:
                best, best_score = _Header(separator, position, sample), score
        return best

    def _find_header_by_its_looks(self) -> _Header | None:
        """The first of the fullest rows, unless it holds a number."""
        candidates = []
        for separator in self._separators:
            if sample := self._sample(separator):
                position = max(range(len(sample)), key=lambda at: filled(sample[at][2]))
                candidates.append(_Header(separator, position, sample))
        header = max(candidates, key=lambda each: filled(each.headings), default=None)
        if header and all(heading.lstrip("+#")[:1].isalpha() for heading in header.headings if heading):
            return header
        return None

    def _has_only_a_title_above(self, header: _Header, *, is_certain: bool) -> bool:
        """Whether the rows above can be left out. If not, a row that is certainly a header is refused."""
        start, headings = header.line, header.headings
        above = header.sample[self._states_separator : header.position]
        if not above or (self._selection.start or 0) >= header.position:
            return True
        is_set_apart = above[-1][1] < start and (is_certain or not any(map(NUMBER.fullmatch, headings)))
        beneath = [cells for _, _, cells in header.sample[header.position + 1 :]]
        if is_set_apart or all(is_title(cells, headings, beneath) for _, _, cells in above):
            return True
        message = (
            f"{shown(self._lines[start])} looks like a header, but the rows above it look like data. "
            "If they are a title, put an empty row under them; otherwise move the header to the top."
        )
        if is_certain:
            raise self._error(start, message)
        self._warn(start, message)
        return False

    def _columns(self, header: _Header, needed: Collection[str]) -> dict[str, int]:
        """Where each named column is. Of two with one name the first counts, unless it is needed."""
        columns: dict[str, int] = {}
        for column, heading in enumerate(header.headings):
            name = heading and column_name(heading)
            if name and columns.setdefault(name, column) != column and name in needed:
                raise self._error(header.line, f"two columns are called {name}. Rename one of them.")
        return columns

    def _rows_under(
        self, header: _Header, columns: list[int], *, adds_text: bool = False
    ) -> list[tuple[int, Cells]]:
        """The chosen rows' cells in those columns. `adds_text` puts each row's own text after them."""
        headings = header.headings
        rows = list(self._parse(header.separator))
        chosen = range(len(rows))[self._selection]
        if header.position in chosen and self._selection.stop is not None and self._selection.stop > 0:
            first = header.position + 1
            self._warn(
                header.line, f"a slice counts this header, so the data start at [{first}:]. Start there."
            )
        # Without a slice there is nothing for positions to agree with, so they count the data alone.
        offset = header.position + 1 if self._selection == slice(None) else 0
        is_in_order = columns == list(range(len(headings)))
        short_rows: list[Row] = []
        picked = []
        for position in chosen:
            start, end, cells = row = rows[position]
            # Files that were joined together repeat their header.
            if position <= header.position or (cells == headings and len(headings) > 1):
                continue
            if cells[0] in headings and len(cells) > 1 and sorted(cells) == sorted(headings):
                raise self._error(start, "the header comes again, in another order. Give all rows one order.")
            if len(cells) != len(headings):
                self._check_width(row, len(headings))
                if len(cells) < len(headings):
                    short_rows.append(row)
                cells = (cells + ("",) * len(headings))[: len(headings)]
            if not is_in_order:
                cells = tuple([cells[column] for column in columns])
            if adds_text:
                cells += ("\n".join(self._lines[start:end]).strip(),)
            picked.append((position - offset, cells))
        for start, _, cells in short_rows[:1]:
            self._warn(
                start,
                f"this row has {len(cells)} cells and the header {len(headings)}, so the last are taken as "
                "empty. Check that none is missing in the middle.",
            )
        data = [rows[position] for position in chosen if position > header.position]
        self._point_out_doubts(data, set(columns))
        return picked

    def _check_width(self, row: Row, width: int) -> None:
        start, _, cells = row
        text = shown(self._lines[start])
        if any(cells[width:]):
            raise self._error(
                start,
                f"{text} has {len(cells)} cells, but the header has {width}. "
                "Put double quotes around a cell that holds the separator.",
            )
        if len(cells) == 1 or width - len(cells) > MAX_MISSING_CELLS:
            raise self._error(
                start,
                f"{text} has {len(cells)} of the header's {width} cells. Remove a note, or complete the row.",
            )

    # Tables without a header

    def _read_by_position(self, variables: Sequence[str]) -> Table | None:
        width = len(variables)
        sample_text = "".join(islice(filter(str.strip, self._lines), SAMPLE_ROWS))
        if "\x1f" in sample_text:  # HTCondor's own separator.
            return None
        if self._separators[0] == ",":  # A tab after a comma only aligns the cells.
            sample_text = re.sub(",[ \t]+", ",", sample_text)
        separators = [separator for separator in self._separators if separator in sample_text]
        if width == 1:
            separators = [self._separators[0]]
        readings = {}
        for separator in separators:
            if (reading := self._rows_of_width(separator, width)) is not None:
                readings[separator] = reading
        if not readings:
            self._explain_list(variables, separators)
            return None
        separator, *others = readings
        positions, rows = readings[separator]
        # A tab is never part of a cell by chance, as a comma may be.
        if rows and others and self._separators[0] != "\t" and readings[others[0]] != readings[separator]:
            raise self._error(
                rows[0][0],
                f"{shown(self._lines[rows[0][0]])} may be split at {_SEPARATOR_NAMES[separator]} or at "
                f"{_SEPARATOR_NAMES[others[0]]}. Add a header that names the variables, or a first line "
                f"such as sep={separator}",
            )
        self._check_for_another_header(variables, separator)
        self._point_out_doubts(rows, range(width))
        return Table(variables, [(position, row[2]) for position, row in zip(positions, rows, strict=True)])

    def _rows_of_width(self, separator: str, width: int) -> tuple[range, list[Row]] | None:
        """The chosen rows and their positions, if each has `width` cells apart from empty columns."""
        try:
            rows = list(self._parse(separator))
        except SourceError:
            return None
        chosen = range(len(rows))[self._selection]
        if self._states_separator and 0 in chosen:
            chosen = chosen[1:]
        rows = [rows[position] for position in chosen]
        if self._selection == slice(None):
            chosen = range(len(rows))
        if all(len(cells) == width for _, _, cells in rows):
            return chosen, rows
        spare = min(len(cells) for _, _, cells in rows) - width
        for left in range(min(spare, SAMPLE_ROWS) + 1):
            right = left + width
            if not any(any(cells[:left]) or any(cells[right:]) for _, _, cells in rows):
                return chosen, [(start, end, cells[left:right]) for start, end, cells in rows]
        return None

    def _explain_list(self, variables: Sequence[str], separators: list[str]) -> None:
        """Warns that a file which may be meant as a table is read as a list."""
        if not separators:
            if len(variables) > 1 and self._lines[0].count("|") == len(variables) - 1:
                self._warn(0, "rows are split at blanks. If | separates the cells, add a first line sep=|")
            return
        separator = max(separators, key=lambda each: sum(len(row[2]) for row in self._sample(each)))
        self._check_for_another_header(variables, separator)
        if len(variables) == 1:
            return
        try:
            rows = list(self._parse(separator))[self._selection]
        except SourceError as error:
            self._warnings.append(f"{error} Until then, rows are split at commas and blanks.")
            return
        for start, _, cells in islice((row for row in rows if len(row[2]) != len(variables)), 1):
            amount = "few" if len(cells) < len(variables) else "many"
            remedy = "Correct the row, or add a header that names the variables."
            if cells[0].startswith("#"):
                remedy = "Remove the row: an item file has no comments."
            self._warn(
                start,
                f"{shown(self._lines[start])} has too {amount} fields for a table, so every row is split at "
                f"commas and blanks, and quotes do not group. {remedy}",
            )

    def _check_for_another_header(self, variables: Sequence[str], separator: str) -> None:
        """Points out a header that does not name all the variables, which would become a job."""
        sample = self._sample(separator)
        names = [column_name(variable.removeprefix("my.")) for variable in variables]
        for position, (start, _, cells) in enumerate(sample):
            if filled(cells) < min(2, len(names)) or position < self._states_separator:
                continue
            if any(map(NUMBER.fullmatch, cells)):
                return
            headings = list(map(column_name, cells))
            missing = [name for name in names if name not in headings]
            is_mostly_named = 0 < len(missing) < len(names) / 2
            is_moved = any(name in headings and headings.index(name) != at for at, name in enumerate(names))
            text = shown(self._lines[start])
            beneath = [row[2] for row in sample[position + 1 :]]
            if (self._selection.start or 0) > position:
                if is_moved and missing:
                    self._warn(
                        start, f"{text} has no column {missing[0]}, so the columns are taken in order."
                    )
            elif is_mostly_named:
                raise self._error(start, f"the header {text} has no column {missing[0]}. Correct the name.")
            elif len(missing) < len(names) or looks_like_headings(cells, beneath):
                self._warn(
                    start,
                    f"{text} becomes a job, but looks like a heading. Name the variables as it does, "
                    f"or skip it with 'from [{position + 1}:] FILE'.",
                )
            elif len(cells) == len(names) and names != ["item"] and may_be_headings(cells, beneath):
                self._warn(
                    start,
                    f"{text} becomes a job. If it is a header, name the variables as it does. "
                    f"If not, put the header {shown(separator.join(names))} above it.",
                )
            return

    # Messages

    def _point_out_doubts(self, rows: list[Row], columns: Collection[int]) -> None:
        """Warns once of each kind of doubt."""
        first_lines: dict[str, int] = {}
        for index, message in doubts([cells for _, _, cells in rows], columns):
            first_lines.setdefault(message, rows[index][0])
        for message, line in first_lines.items():
            self._warn(line, f"{shown(self._lines[line])} {message}")

    def _warn(self, line: int, message: str) -> None:
        self._warnings.append(f"{self._name}:{line + 1}: {message}")

    def _error(self, line: int, message: str) -> SourceError:
        return SourceError(f"{self._name}:{line + 1}", message)


def _with_quoted_blanks(raw: list[str], text: str) -> Cells:
    """Strips the blanks around each cell, except those that the row's text has inside quotes."""
    return tuple([cell if cell == cell.strip() or _quoted(cell) in text else cell.strip() for cell in raw])


def _quoted(cell: str) -> str:
    return '"' + cell.replace('"', '""') + '"'
