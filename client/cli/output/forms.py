"""The forms of output that any listing offers in place of its table, such as -af, -format and -long."""

import re
from abc import abstractmethod
from collections.abc import Callable, Sequence

from ....classad import ERROR, UNDEFINED, ClassAd, Expr
from ....classad.printing import format_json, format_long, format_value
from ..._display.job_columns import ID, job_id
from ..._display.table import Column, Table, as_text, date, duration
from ..._jobs.selection import projection_for
from ..args.flags import Options, UsageError
from ..args.selectors import expression
from .listing import Form, chosen_target

_LETTERS = "jlrntgh,VTY"
_VALUE_LETTERS = "VrTY"
_CONVERSION = re.compile(r"%%|%([-+ #0]*\d{0,4}(?:\.\d{0,4})?)[hlL]{0,2}(.?)", re.DOTALL)
_ESCAPE = re.compile(r"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|.)")
_ESCAPED = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True))
_WHOLE, _REAL, _TEXT = "diuoxXc", "eEfFgG", "svVrRTY"


def form_from(options: Options, *, of_jobs: bool) -> Form:
    chosen = options.one_of("autoformat", "format", "print-format", "json", "jsonl", "xml")
    target = chosen_target(options)
    if chosen in ("autoformat", "format", "print-format"):
        options.one_of(chosen, "long", "attributes")
    if chosen == "autoformat":
        sources = [source for use in options.uses["autoformat"] for source in use[1:]]
        return _AutoFormat(options.letters("autoformat"), sources, of_jobs, target)
    if chosen == "format":
        return _Formats(options.uses["format"], target)
    if chosen == "print-format":
        from .print_format import PrintFormat

        return PrintFormat(options.values("print-format")[0], target)
    names = None
    if "attributes" in options:
        names = " ".join(options.values("attributes")).replace(",", " ").split()
        if not names:
            raise UsageError("-attributes lacks a value. Write -attributes Owner,Cmd")
    syntax = options.letters("long").lower()
    if syntax and syntax not in _SYNTAXES:
        raise UsageError(f"-long has no form {syntax!r}. Choose from {', '.join(_SYNTAXES)}.")
    if syntax and chosen and syntax != chosen:
        raise UsageError(f"-long:{syntax} and -{chosen} cannot be used together. Choose one.")
    return _SYNTAXES[chosen or syntax or "long"](names)


def appended_columns(options: Options) -> tuple[list[Column], list[str] | None]:
    """The columns of -aaf, and the attributes that they need."""
    columns, exprs, target = [], [], chosen_target(options)
    for letters, *sources in options.uses["aaf"]:
        _check_letters("aaf", letters, _VALUE_LETTERS)
        for source in sources:
            exprs.append(expression(source, "aaf"))
            columns.append(_column(source, exprs[-1], letters, target))
    return columns, projection_for(exprs)


def _check_letters(flag: str, letters: str, known: str) -> None:
    for letter in letters:
        if letter not in known:
            raise UsageError(f"-{flag} has no letter {letter!r}. Choose from {known}")


def _column(source: str, expr: Expr, letters: str, target: ClassAd | None) -> Column:
    kind = next((letter for letter in "rVTY" if letter in letters), "v")
    if kind == "r":
        return Column(source, lambda ad: _unevaluated(expr, ad))
    return Column(source, lambda ad: as_shown(expr.evaluate(ad, target), kind))


def as_shown(value: object, kind: str) -> str:
    """A value as the conversion %v, %V, %T (a length of time) or %Y (a date) shows it."""
    if kind in "TY" and isinstance(value, int | float) and not isinstance(value, bool) and abs(value) < 2**63:
        return duration(value) if kind == "T" else date(int(value))
    return value if isinstance(value, str) and kind != "V" else format_value(value, old_syntax=True)


class _WholeAds(Form):
    def __init__(self, names: list[str] | None) -> None:
        self.projection = names

    def _trimmed(self, ads: list[ClassAd]) -> list[ClassAd]:
        """A projection also brings what it refers to."""
        if self.projection is None:
            return ads
        wanted = {name.lower() for name in self.projection}
        return [ClassAd({name: ad[name] for name in ad if name.lower() in wanted}) for ad in ads]


class _Long(_WholeAds):
    def add(self, ads: list[ClassAd]) -> str:
        return "".join(format_long(ad) + "\n" for ad in self._trimmed(ads))


class _Enclosed(_WholeAds):
    """One document, however many lots its ads come in."""

    opening, separator, closing = "", "", ""
    _begun = False

    @abstractmethod
    def _written(self, ad: ClassAd) -> str: ...

    def add(self, ads: list[ClassAd]) -> str:
        if not ads:
            return ""
        before, self._begun = self.separator if self._begun else self.opening, True
        return before + self.separator.join(map(self._written, self._trimmed(ads)))

    def end(self) -> str:
        return ("\n" if self._begun else self.opening) + self.closing


class _Json(_Enclosed):
    opening, separator, closing = "[\n", "\n,\n", "]\n"

    def _written(self, ad: ClassAd) -> str:
        return _json_object(ad)


class _New(_Enclosed):
    opening, separator, closing = "{\n", "\n,\n", "}\n"

    def _written(self, ad: ClassAd) -> str:
        return format_value(ad)


class _Xml(_Enclosed):
    opening = '<?xml version="1.0"?>\n<!DOCTYPE classads SYSTEM "classads.dtd">\n<classads>\n'
    separator, closing = "\n", "</classads>\n"

    def _written(self, ad: ClassAd) -> str:
        from .xml_form import as_xml

        return as_xml(ad)


class _JsonLines(_WholeAds):
    def add(self, ads: list[ClassAd]) -> str:
        # A line break inside a string is an escape, so every real one is layout.
        return as_text(
            re.sub(r"\n *", "", _json_object(ad).replace(",\n", ", \n")) for ad in self._trimmed(ads)
        )


def _json_object(ad: ClassAd) -> str:
    return format_json([ad]).removeprefix("[\n").removesuffix("\n]\n")


_SYNTAXES: dict[str, Callable[[list[str] | None], Form]] = {
    "long": _Long,
    "auto": _Long,
    "new": _New,
    "json": _Json,
    "jsonl": _JsonLines,
    "xml": _Xml,
}


class _Formats(Form):
    def __init__(self, uses: Sequence[Sequence[str]], target: ClassAd | None) -> None:
        exprs = [expression(source, "format") for _, source in uses]
        self._formats = [Format(use[0], expr, target) for use, expr in zip(uses, exprs, strict=True)]
        self.projection = projection_for(exprs)

    def add(self, ads: list[ClassAd]) -> str:
        return "".join(each.apply(ad) for ad in ads for each in self._formats)


class _AutoFormat(Form):
    def __init__(self, letters: str, sources: Sequence[str], of_jobs: bool, target: ClassAd | None) -> None:
        _check_letters("af", letters, _LETTERS)
        if "h" in letters and ("l" in letters or "g" in letters):
            raise UsageError("-af:h makes a table, which has no place for the letters l and g. Remove them.")
        if "j" in letters and not of_jobs:
            raise UsageError("-af:j shows a job's id, but these ads are not jobs. Remove the j.")
        self._letters = letters
        exprs = [expression(source, "af") for source in sources]
        self.projection = projection_for(exprs, *(["clusterid", "procid"] if "j" in letters else []))
        self._columns = [
            _column(source, expr, letters, target) for source, expr in zip(sources, exprs, strict=True)
        ]
        if "j" in letters:
            self._columns.insert(0, ID if "h" in letters else Column("ID", job_id))
        ending = "\n" if "n" in letters else "," if "," in letters else ""
        self._gap = ending + ("\t" if "t" in letters else "" if "g" in letters else " ")
        self._held_back: list[ClassAd] = []

    def add(self, ads: list[ClassAd]) -> str:
        if "h" in self._letters:  # The widths depend on every row.
            self._held_back += ads
            return ""
        opening = "\n" if "g" in self._letters else ""
        return as_text(opening + self._gap.join(self._fields(ad)) for ad in ads)

    def _fields(self, ad: ClassAd) -> list[str]:
        if "l" in self._letters:
            return [f"{column.heading} = {column.cell(ad)}" for column in self._columns]
        return [str(column.cell(ad)) for column in self._columns]

    def end(self) -> str:
        return (
            as_text(Table(self._columns, self._gap, styled=False).lines(self._held_back))
            if self._held_back
            else ""
        )


def _unevaluated(expr: Expr, ad: ClassAd) -> str:
    source = str(expr)
    return format_value(ad.get(source, UNDEFINED) if source.isidentifier() else expr, old_syntax=True)


class Format:
    """One for `-format`: C's, with HTCondor's %v (any value), %V (quoted), %r (unevaluated), %T and %Y."""

    def __init__(self, pattern: str, expr: Expr, target: ClassAd | None) -> None:
        self._expr, self._target = expr, target
        expanded = _ESCAPE.sub(_unescape, pattern)
        conversions = [match for match in _CONVERSION.finditer(expanded) if match[0] != "%%"]
        if len(conversions) > 1:
            raise UsageError(f"-format {pattern!r} has several conversions. Give each its own -format.")
        self._before, self._options, self._kind, self._after = expanded, "", "", ""
        for match in conversions:
            self._options, self._kind = match.groups()
            if not self._kind or self._kind not in _WHOLE + _REAL + _TEXT:
                raise UsageError(
                    f"-format {pattern!r}: {match[0]!r} is no conversion. Use %s, %d, %f or %v, and %% for %."
                )
            self._before, self._after = expanded[: match.start()], expanded[match.end() :]
        self._before, self._after = self._before.replace("%%", "%"), self._after.replace("%%", "%")

    def apply(self, ad: ClassAd, escaped: Callable[[str], str] = str) -> str:
        """Nothing at all, not even the text around it, for a value that the conversion cannot show."""
        converted = self._convert(ad) if self._kind else ""
        return "" if converted is None else self._before + escaped(converted) + self._after

    def _convert(self, ad: ClassAd) -> str | None:
        kind = self._kind
        if kind in "rR":
            return f"%{self._options}s" % _unevaluated(self._expr, ad)
        value = self._expr.evaluate(ad, self._target)
        if kind in "sTY" and (value is UNDEFINED or value is ERROR):
            return None
        if kind in _TEXT:
            return f"%{self._options}s" % as_shown(value, kind)
        if not isinstance(value, int | float):
            return None
        try:
            return f"%{self._options}{kind}" % (int(value) if kind in _WHOLE else value)
        except (ValueError, OverflowError):
            return None


def _unescape(match: re.Match[str]) -> str:
    code = match[1]
    if code[0] in "01234567":
        return chr(int(code, 8))
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPED.get(code, match[0])
