"""`-print-format`: a table that a file describes, in HTCondor's language of SELECT, WHERE and GROUP BY."""

import re
from collections.abc import Iterator

from ....classad import ERROR, UNDEFINED, ClassAd, Expr
from ..._display.terminal import one_line
from ..._jobs.selection import projection_for, sort_key
from ..args.flags import UsageError
from ..args.selectors import expression
from .forms import Format, as_shown
from .listing import Form, joined
from .print_functions import FUNCTIONS

_WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\S)+""")
_NUMBER = re.compile("-?[0-9][0-9.]*")
_ESCAPES = {"\\n": "\n", "\\r": "\r", "\\t": "\t"}
_COLUMN_SWITCHES = ("FIT", "TRUNCATE", "LEFT", "RIGHT", "NOPREFIX", "NOSUFFIX")
_COLUMN_VALUES = ("AS", "WIDTH", "PRINTF", "PRINTAS", "OR")
_SELECT_SWITCHES = ("NOTITLE", "NOHEADER", "NOSUMMARY", "BARE", "LABEL")
_SEPARATORS = {
    "SEPARATOR": " = ",
    "RECORDPREFIX": "",
    "RECORDSUFFIX": "\n",
    "FIELDPREFIX": "",
    "FIELDSUFFIX": " ",
}


def _settings(
    words: Iterator[str], switches: tuple[str, ...], with_values: tuple[str, ...]
) -> dict[str, str]:
    settings = {}
    for word in words:
        if word in switches:
            settings[word] = ""
        elif word not in with_values:
            raise UsageError(f"{word!r} is not supported here. Use {', '.join(switches + with_values)}.")
        elif (value := next(words, None)) is None:
            raise UsageError(f"{word} lacks a value.")
        else:
            value = value[1:-1] if value[0] in "'\"" and value[1:].endswith(value[0]) else value
            settings[word] = re.sub(r"\\[nrt]", lambda match: _ESCAPES[match[0]], value)
    return settings


class _Field:
    """One column, from a line such as `Owner AS USER WIDTH -14`."""

    def __init__(self, line: str, target: ClassAd | None) -> None:
        keywords = (word for word in _WORD.finditer(line) if word[0] in _COLUMN_SWITCHES + _COLUMN_VALUES)
        end = next((word.start() for word in keywords), len(line))
        self.settings = settings = _settings(
            iter(_WORD.findall(line[end:])), _COLUMN_SWITCHES, _COLUMN_VALUES
        )
        source, self._target = line[:end].strip(), target
        self._expr, self.heading = expression(source, "print-format"), settings.get("AS", source)
        formatted = Expr.parse("Shown") if "PRINTAS" in settings else self._expr
        self._format = Format(settings["PRINTF"], formatted, target) if "PRINTF" in settings else None
        if (name := settings.get("PRINTAS")) is not None and name not in FUNCTIONS:
            raise UsageError(f"PRINTAS {name} is not supported. Use one of {', '.join(sorted(FUNCTIONS))}.")
        self._function = None if name is None else FUNCTIONS[name]
        self.projection = projection_for([self._expr], *(self._function.attributes if self._function else ()))
        if not re.fullmatch("AUTO|-?[0-9]{1,4}", width := settings.get("WIDTH", "AUTO")):
            raise UsageError(f"WIDTH takes a number or AUTO, not {width!r}.")
        self.width = 0 if width == "AUTO" else abs(int(width))
        is_right = (self.width and width[0] != "-") or re.match("%[0-9]", settings.get("PRINTF", ""))
        self._is_right = "RIGHT" in settings or (is_right and "LEFT" not in settings)

    def cell(self, ad: ClassAd) -> str:
        value = self._expr.evaluate(ad, self._target)
        is_missing = (value is UNDEFINED or value is ERROR) and not (
            self._function and self._function.attributes
        )
        if is_missing and (mark := self.settings.get("OR")):
            return mark[0] * (max(self.width, 1) if mark[1:] else 1)
        if self._function:
            value = "" if is_missing else self._function.show(value, ad)
            ad = ClassAd({"Shown": value})
        return self._format.apply(ad, one_line) if self._format else one_line(as_shown(value, "v"))

    def padded(self, cells: list[str], *, has_heading: bool) -> list[str]:
        """Numbers go to the right, unless the column says otherwise."""
        is_plain = not {"LEFT", "PRINTF"} & self.settings.keys() and not self.width
        is_right = self._is_right or (is_plain and all(map(_NUMBER.fullmatch, cells)))
        cells = [self.heading] * has_heading + cells
        if self.width and "TRUNCATE" in self.settings:
            cells = [cell[: self.width] for cell in cells]
        width = max(self.width, max(map(len, cells), default=0))
        return [cell.rjust(width) if is_right else cell.ljust(width) for cell in cells]


class PrintFormat(Form):
    def __init__(self, path: str, target: ClassAd | None) -> None:
        self._target, self._section = target, ""
        self._settings: dict[str, str] = dict(_SEPARATORS)
        self._fields: list[_Field] = []
        self._keys: list[tuple[Expr, bool]] = []  # Each with whether it descends.
        self._held_back: list[ClassAd] = []  # The order and the widths depend on every ad.
        with open(path, encoding="utf-8-sig", errors="replace") as file:
            for number, line in enumerate(map(str.strip, file), 1):
                try:
                    if line and not line.startswith("#"):
                        self._read(line)
                except UsageError as error:
                    raise UsageError(f"{path}, line {number}: {error}") from None
        if not self._section:
            raise UsageError(
                f"{path} has no SELECT line. Begin with one, and give each column a line below it."
            )
        self.has_title = not {"NOTITLE", "BARE"} & self._settings.keys()
        self.has_totals = not {"NOSUMMARY", "BARE"} & self._settings.keys()
        for_order = projection_for(key for key, _ in self._keys)
        self.projection = joined(for_order, *(field.projection for field in self._fields))

    def _read(self, line: str) -> None:
        first, *words = _WORD.findall(line)
        rest = line.removeprefix(first).strip()
        if (first == "SELECT") == bool(self._section):
            raise UsageError("there has to be one SELECT line, before all others.")
        if first == "SELECT":
            self._section = first
            self._settings |= _settings(iter(words), _SELECT_SWITCHES, tuple(_SEPARATORS))
        elif first in ("WHERE", "AND"):
            clause = f"({expression(rest, 'print-format')})"
            self.constraint = f"{self.constraint} && {clause}" if self.constraint else clause
        elif first == "SUMMARY":
            if "NONE" in _settings(iter(words), ("STANDARD", "NONE"), ()):
                self._settings["NOSUMMARY"] = ""
        elif first == "GROUP" and words[:1] == ["BY"]:
            self._section = first
            if words[1:]:
                self._read(rest.removeprefix("BY").strip())
        elif self._section == "GROUP":
            source = re.sub(r"\s(ASC|DESC)ENDING$", "", line)
            self._keys.append((expression(source, "print-format"), line.endswith("DESCENDING")))
        else:
            self._fields.append(_Field(line, self._target))

    def add(self, ads: list[ClassAd]) -> str:
        self._held_back += ads
        return ""

    def end(self) -> str:
        ads, self._held_back, settings = self._held_back, [], self._settings
        for key, descends in reversed(self._keys):
            ads.sort(key=sort_key([key], self._target), reverse=descends)
        has_heading = not {"NOHEADER", "BARE", "LABEL"} & settings.keys()
        columns = []
        for field in self._fields:
            cells = [field.cell(ad) for ad in ads]
            if "LABEL" in settings:
                cells = [field.heading + settings["SEPARATOR"] + cell for cell in cells]
            else:
                cells = field.padded(cells, has_heading=has_heading)
            prefix = "" if "NOPREFIX" in field.settings else settings["FIELDPREFIX"]
            is_last = field is self._fields[-1]
            suffix = "" if is_last or "NOSUFFIX" in field.settings else settings["FIELDSUFFIX"]
            columns.append([prefix + cell + suffix for cell in cells])
        rows = ("".join(row).rstrip(" ") for row in zip(*columns, strict=True))
        return "".join(settings["RECORDPREFIX"] + row + settings["RECORDSUFFIX"] for row in rows)
