"""The forms of output that any listing offers in place of its table: -af, -format, -long and -json."""

import re
from collections.abc import Iterable, Sequence

from ....classad import ERROR, UNDEFINED, ClassAd, Expr
from ....classad.matching import closure
from ....classad.printing import format_json, format_long, format_value
from ..._display.job_columns import ID, job_id
from ..._display.table import Column, Table, as_text
from ..args.flags import Options, UsageError
from ..args.selectors import expression
from .listing import Form

_LETTERS = "jlrntgh,V"
_CONVERSION = re.compile(r"%%|%([-+ #0]*\d{0,4}(?:\.\d{0,4})?)[hlL]{0,2}(.?)", re.DOTALL)
_ESCAPE = re.compile(r"\\([0-7]{1,3}|x[0-9a-fA-F]{1,2}|.)")
_ESCAPED = dict(zip("abfnrtv\\'\"", "\a\b\f\n\r\t\v\\'\"", strict=True))
_WHOLE, _REAL, _TEXT = "diuoxXc", "eEfFgG", "svVrR"


def form_from(options: Options, *, of_jobs: bool) -> Form:
    chosen = options.one_of("autoformat", "format", "json")
    if chosen in ("autoformat", "format"):
        options.one_of(chosen, "long", "attributes")
    if chosen == "autoformat":
        uses = options.uses["autoformat"]
        letters = "".join(use[0] for use in uses)
        return _AutoFormat(letters, [source for use in uses for source in use[1:]], of_jobs)
    if chosen == "format":
        return _Formats(options.uses["format"])
    names = None
    if "attributes" in options:
        names = " ".join(options.values("attributes")).replace(",", " ").split()
        if not names:
            raise UsageError("-attributes lacks a value. Write -attributes Owner,Cmd")
    return _Json(names) if chosen == "json" else _Long(names)


def _projection(exprs: Iterable[Expr], *more: str) -> list[str] | None:
    # `closure` gives every name in the ad when an expression computes a name, and then all are needed.
    probe = ClassAd({" wanted": list(exprs), " unwanted": 0})
    names = closure(probe, [" wanted"])
    return None if " unwanted" in names else sorted({*names, *more} - {" wanted"})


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


class _Json(_WholeAds):
    _begun = False

    def add(self, ads: list[ClassAd]) -> str:
        if not ads:
            return ""
        opening, self._begun = "\n,\n" if self._begun else "[\n", True
        return opening + format_json(self._trimmed(ads)).removeprefix("[\n").removesuffix("\n]\n")

    def end(self) -> str:
        return "\n]\n" if self._begun else format_json([])


class _Formats(Form):
    def __init__(self, uses: Sequence[Sequence[str]]) -> None:
        exprs = [expression(source, "format") for _, source in uses]
        self._formats = [_Format(use[0], expr) for use, expr in zip(uses, exprs, strict=True)]
        self.projection = _projection(exprs)

    def add(self, ads: list[ClassAd]) -> str:
        return "".join(each.apply(ad) for ad in ads for each in self._formats)


class _AutoFormat(Form):
    def __init__(self, letters: str, sources: Sequence[str], of_jobs: bool) -> None:
        for letter in letters:
            if letter not in _LETTERS:
                raise UsageError(f"-af has no letter {letter!r}. Choose from {_LETTERS}")
        if "h" in letters and ("l" in letters or "g" in letters):
            raise UsageError("-af:h makes a table, which has no place for the letters l and g. Remove them.")
        if "j" in letters and not of_jobs:
            raise UsageError("-af:j shows a job's id, but these ads are not jobs. Remove the j.")
        self._letters = letters
        exprs = [expression(source, "af") for source in sources]
        self.projection = _projection(exprs, *(["clusterid", "procid"] if "j" in letters else []))
        self._columns = [self._column(source, expr) for source, expr in zip(sources, exprs, strict=True)]
        if "j" in letters:
            self._columns.insert(0, ID if "h" in letters else Column("ID", job_id))
        ending = "\n" if "n" in letters else "," if "," in letters else ""
        self._gap = ending + ("\t" if "t" in letters else "" if "g" in letters else " ")
        self._held_back: list[ClassAd] = []

    def _column(self, source: str, expr: Expr) -> Column:
        if "r" in self._letters:
            return Column(source, lambda ad: _unevaluated(expr, ad))
        if "V" in self._letters:
            return Column(source, lambda ad: format_value(expr.evaluate(ad), old_syntax=True))
        return Column(source, lambda ad: _plain(expr.evaluate(ad)))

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


def _plain(value: object) -> str:
    return value if isinstance(value, str) else format_value(value, old_syntax=True)


def _unevaluated(expr: Expr, ad: ClassAd) -> str:
    source = str(expr)
    return format_value(ad.get(source, UNDEFINED) if source.isidentifier() else expr, old_syntax=True)


class _Format:
    """One for `-format`: C's, with HTCondor's %v (any value), %V (quoted) and %r (unevaluated)."""

    def __init__(self, pattern: str, expr: Expr) -> None:
        self._expr = expr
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

    def apply(self, ad: ClassAd) -> str:
        """Nothing at all, not even the text around it, for a value that the conversion cannot show."""
        converted = self._convert(ad) if self._kind else ""
        return "" if converted is None else self._before + converted + self._after

    def _convert(self, ad: ClassAd) -> str | None:
        kind = self._kind
        if kind in "rR":
            return f"%{self._options}s" % _unevaluated(self._expr, ad)
        value = self._expr.evaluate(ad)
        if kind == "s" and (value is UNDEFINED or value is ERROR):
            return None
        if kind in _TEXT:
            return f"%{self._options}s" % (format_value(value, True) if kind == "V" else _plain(value))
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
