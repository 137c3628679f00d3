"""Tables of ads, and the ways in which their cells show values."""

import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache

from ...classad import ClassAd
from .terminal import Style, in_colour, one_line, paint

_NUMBERS = (int, float)


class Column:
    """At least `width` wide, and wider if a cell needs it: nothing is cut, as programs read these too.

    `styles` gives a cell's colour from its text, or from "" for any other text.
    """

    def __init__(
        self,
        heading: str,
        cell: Callable[[ClassAd], object],
        width: int = 0,
        *,
        right: bool = False,
        styles: Mapping[str, Style] | None = None,
    ):
        self.heading, self.cell, self.right, self.styles = heading, cell, right, styles or {}
        self.width = max(width, len(heading))


class Table:
    """Rows may come in several lots; columns only ever grow. A `styled` table is for `write_styled`."""

    def __init__(
        self, columns: Sequence[Column], gap: str = " ", *, styled: bool = True, max_width: int | None = None
    ) -> None:
        self._columns, self._gap, self._max_width = columns, gap, max_width
        self._widths = [column.width for column in columns]
        self._cells: list[list[str]] = [[] for _ in columns]
        self._layout = self._lay_out()
        self._in_colour = styled and in_colour()

    def heading(self) -> str:
        line = self._line([column.heading for column in self._columns])
        return paint(line, Style.BOLD) if self._in_colour else line

    def add(self, ads: Iterable[ClassAd]) -> None:
        """They go before those of the next `rows` or `lines`."""
        listed = list(ads)
        for index, column in enumerate(self._columns):
            cells = list(map(str, map(column.cell, listed)))
            cells = cells if all(map(str.isprintable, cells)) else list(map(one_line, cells))
            self._cells[index] += cells
            self._widths[index] = max(self._widths[index], max(map(len, cells), default=0))

    def rows(self, ads: Iterable[ClassAd] = ()) -> list[str]:
        self.add(ads)
        columns, self._cells, self._layout = self._cells, [[] for _ in self._columns], self._lay_out()
        return list(map(self._painted if self._in_colour else self._line, zip(*columns, strict=True)))

    def lines(self, ads: Iterable[ClassAd] = ()) -> list[str]:
        rows = self.rows(ads)
        return [self.heading(), *rows]

    def _line(self, cells: Sequence[str]) -> str:
        return (self._layout % tuple(cells)).rstrip(" ")[: self._max_width]

    def _lay_out(self) -> str:
        pairs = zip(self._columns, self._widths, strict=True)
        return self._gap.join(f"%{width if column.right else -width}s" for column, width in pairs)

    def _painted(self, cells: Sequence[str]) -> str:
        """The plain line is laid out and cut first, as escape sequences take no room."""
        rest, painted = self._line(cells), ""
        for cell, column, width in zip(cells, self._columns, self._widths, strict=True):
            end = width + len(self._gap)
            painted += paint(rest[:end], column.styles.get(cell) or column.styles.get(""))
            rest = rest[end:]
        return painted


def as_text(lines: Iterable[str]) -> str:
    return "".join(f"{line}\n" for line in lines)


def text(ad: ClassAd, name: str, missing: str = "") -> str:
    value = ad.evaluate(name)
    return value if isinstance(value, str) else missing


def real(ad: ClassAd, name: str) -> float:
    """0 for anything but a number of sane size: users can set attributes to what they like."""
    value = ad.evaluate(name)
    return value if isinstance(value, _NUMBERS) and abs(value) < 2**63 else 0


def whole(ad: ClassAd, name: str) -> int:
    value = ad.evaluate(name)
    return value if type(value) is int else int(real(ad, name))


def text_column(heading: str, name: str, width: int = 0, styles: Mapping[str, Style] | None = None) -> Column:
    return Column(heading, lambda ad: text(ad, name, "?"), width, styles=styles)


def number_column(heading: str, name: str, width: int = 0) -> Column:
    return Column(heading, lambda ad: whole(ad, name), width, right=True)


def size(byte_count: float) -> str:
    """Such as `1.5 MB`, in powers of 1024."""
    power = min(max(int(byte_count).bit_length() - 1, 0) // 10, 4)
    return f"{byte_count / 1024**power:.1f} {('B', 'KB', 'MB', 'GB', 'TB')[power]}"


@lru_cache(maxsize=64)
def date(timestamp: int) -> str:
    """Two words, as parsers expect."""
    try:
        moment = time.localtime(timestamp)
    except (OverflowError, OSError, ValueError):
        return "??/?? ??:??"
    return f"{moment.tm_mon:2}/{moment.tm_mday:<2} {moment.tm_hour:02}:{moment.tm_min:02}"


@lru_cache(maxsize=64)
def duration(seconds: float) -> str:
    minutes, second = divmod(max(int(seconds), 0), 60)
    return f"{minutes // 1440}+{minutes // 60 % 24:02}:{minutes % 60:02}:{second:02}"
