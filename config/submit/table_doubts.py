"""Signs that a table's row is not data, or that a cell does not say what its author meant.

Such a row still becomes a job, exactly as it is written: these only lead to warnings.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from typing import TypeAlias

Cells: TypeAlias = tuple[str, ...]

NUMBER = re.compile(r"[-+]?[0-9.,]*[0-9]\.?(?:[eE][-+]?[0-9]+)?%?")

_NUMBER_WITH_COMMA = re.compile(r"[-+]?[0-9][0-9.\xa0\u202f]*+,[0-9][0-9,.]*+(?:[eE][-+]?[0-9]+)?%?")
_FAILED_FORMULA = re.compile(r"#(?:DIV/0!|N/A|NAME\?|NULL!|NUM!|REF!|VALUE!)")
_TOTAL = re.compile(r"(?:grand |sub)?totals?:?|sum:?", re.I)
_WORDS = re.compile(r"[^\W\d_](?:[^\W\d]|[ ()%-])*")
_FILE_NAME = re.compile(r".*\w\.[A-Za-z]\w*")
_ROWS_AT_EACH_END = 3


def filled(cells: Cells) -> int:
    return len(cells) - cells.count("")


def _is_above(kind: re.Pattern[str], row: Cells, rows: Sequence[Cells]) -> bool:
    """Whether the row has no cell of that kind, though one of its cells has only such cells beneath it."""
    if any(map(kind.fullmatch, row)):
        return False
    for column, cell in enumerate(row):
        beneath = [cells[column] for cells in rows if column < len(cells) and cells[column]]
        if cell and beneath and all(map(kind.fullmatch, beneath)):
            return True
    return False


def looks_like_headings(row: Cells, rows: Sequence[Cells]) -> bool:
    """Whether the row stands out from those beneath it: above numbers or file names, or by its capitals."""

    def has_capitals(cells: Cells) -> bool:
        return len(cells) > 1 and all(cell[:1].isupper() for cell in cells)

    if _is_above(NUMBER, row, rows) or _is_above(_FILE_NAME, row, rows):
        return True
    return bool(rows and has_capitals(row) and not any(map(has_capitals, rows)))


def may_be_headings(row: Cells, rows: Sequence[Cells]) -> bool:
    """Whether nothing shows a first row to be data: its cells are words, and none recurs in its column."""
    recurs = any(cell == other for cells in rows for cell, other in zip(row, cells, strict=False))
    return bool(rows) and all(map(_WORDS.fullmatch, row)) and not recurs


def is_title(row: Cells, headings: Cells, data: Sequence[Cells]) -> bool:
    """Whether a row above the header is plainly no data."""
    if filled(row) < filled(headings) or row[0].startswith("#"):
        return True
    # A title is as wide as a table of one column, but may be the only row of several words.
    return len(headings) == 1 and " " in row[0] and not any(" " in cells[0] for cells in data)


def doubts(rows: Sequence[Cells], columns: Collection[int]) -> Iterator[tuple[int, str]]:
    """Gives a row's index, and what follows its text in a warning. `columns` are those that jobs get."""
    is_mostly_full = 2 * sum(filled(cells) > 1 for cells in rows) > len(rows)
    for index, cells in enumerate(rows):
        is_at_an_end = min(index, len(rows) - 1 - index) < _ROWS_AT_EACH_END
        text = "".join(cells)
        # This keeps a long table quick to check: no sign applies to any other row.
        if not (is_at_an_end or "" in cells or "," in text or "#" in text):
            continue
        first = next(filter(None, cells))
        is_lone_cell = is_mostly_full and filled(cells) == 1
        is_note = is_lone_cell and (" " in first or (index == 0 and _WORDS.fullmatch(first)))
        used = [cell for column, cell in enumerate(cells) if column in columns]
        if cells[0].startswith("#"):
            yield index, "becomes a job, because an item file has no comments. Remove it."
        elif is_note or ((is_at_an_end or "" in cells) and _TOTAL.fullmatch(first)):
            yield index, "becomes a job. If it is a title, a total or a note, remove it."
        elif index == 0 and not cells[0] and _is_above(NUMBER, cells, rows[1:]):
            yield index, "becomes a job. If it holds units or further headings, remove it."
        if any(map(_NUMBER_WITH_COMMA.fullmatch, used)):
            yield index, "has a number with a comma, which the job gets as it is. Most programs need 1234.5."
        if any(map(_FAILED_FORMULA.fullmatch, used)):
            yield index, "has a formula's error in place of a value. Correct the spreadsheet."
