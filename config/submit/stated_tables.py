"""`queue from table(OPTIONS) FILE`: a table whose form the statement gives."""

import csv
from collections.abc import Sequence
from typing import NamedTuple

from ..errors import SourceError, shown
from . import values
from .tables import Table, column_name

_OPTIONS = "csv, standard, header=ROW, header=none, skip=ROWS, sep=CHARACTER, comma_sep=BOOL and trim=BOOL"


class TableForm(NamedTuple):
    header: int | None = None  # The row with the columns' names, from 0.
    skip: int = 0  # Rows after it.
    separator: str = ","  # Empty for commas and blanks, as in a plain list.
    trims: bool = True
    may_have_header: bool = False  # It has, if its first row has the variables' names.


def parse_form(options: str, has_variables: bool, place: str) -> TableForm:
    form = TableForm(None if has_variables else 0, may_have_header=has_variables)
    for option in filter(None, map(str.strip, options.replace("sep=,", "csv").split(","))):
        name, _, value = (each.strip() for each in option.partition("="))
        try:
            match name.lower():
                case "csv" | "standard" if not value:
                    form = form._replace(separator="," if name.lower() == "csv" else "")
                case "header" if value.isdecimal() or value.lower() == "none":
                    form = form._replace(
                        header=int(value) if value.isdecimal() else None, may_have_header=False
                    )
                case "skip" if value.isdecimal():
                    form = form._replace(skip=int(value))
                case "sep" if len(separator := values.unquoted(value).replace(r"\t", "\t")) == 1:
                    form = form._replace(separator=separator)
                case "comma_sep":
                    form = form._replace(separator="," if values.boolean(value) else "")
                case "trim":
                    form = form._replace(trims=values.boolean(value))
                case _:
                    raise ValueError
        except ValueError:
            raise SourceError(
                place, f"{shown(option)} is no option of a table. They are {_OPTIONS}."
            ) from None
    return form


def read_table(lines: list[str], form: TableForm, variables: Sequence[str], place: str) -> Table:
    """Without a header, the last variable takes the rest of its row."""
    rows = [row for row in _rows(lines, form, place) if any(map(str.strip, row))]
    if form.may_have_header and rows and set(variables) <= set(map(column_name, rows[0])):
        form = form._replace(header=0)
    names, first = list(variables) or ["item"], form.skip
    columns = list(range(len(names)))
    if form.header is not None:
        if form.header >= len(rows):
            raise SourceError(place, f"the table has no row {form.header} for its header. Rows count from 0.")
        headings, first = [column_name(each) for each in rows[form.header]], first + form.header + 1
        names = list(variables) or headings
        for name in names:
            if headings.count(name.removeprefix("my.")) != 1 or not name:
                found = shown(", ".join(headings))
                raise SourceError(place, f"the header needs one column named {shown(name)}, and has {found}.")
        columns = [headings.index(name.removeprefix("my.")) for name in names]
    width = len(names) if form.header is None else len(rows[form.header])
    chosen = []
    for index in range(len(rows) - first):
        row = rows[first + index]
        if form.header is not None and any(row[width:]):
            cause = f"the row {shown(', '.join(row))} has more cells than the header"
            raise SourceError(place, f"{cause}. Quote those that hold a separator.")
        row = [*row[: width - 1], (form.separator or " ").join(row[width - 1 :]), *[""] * width]
        chosen.append((index, tuple(row[column] for column in columns)))
    return Table(names, chosen)


def _rows(lines: list[str], form: TableForm, place: str) -> list[list[str]]:
    if not form.separator:
        return [line.replace(",", " ").split() for line in lines]
    try:
        rows = list(
            csv.reader(
                (f"{line}\n" for line in lines),
                delimiter=form.separator,
                skipinitialspace=form.trims,
                strict=True,
            )
        )
    except (csv.Error, ValueError) as error:
        raise SourceError(place, f"the table cannot be read: {error}. Check its quotes.") from None
    return [[cell.strip() for cell in row] for row in rows] if form.trims else rows
