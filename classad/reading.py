"""Whole ads from text, in long, new or JSON form."""

from __future__ import annotations

import re

from .ad import ClassAd, tree_to_stored
from .expr import Expr
from .lexer import tokenize
from .parser import parse_records
from .values import ClassAdSyntaxError

# `[]` could be either; it is how an empty JSON array is printed, whereas an empty ad is printed `[  ]`.
_JSON_START = re.compile(r'\s*+(?:\[\s*+\{|\{\s*+"|\[(?>\r?\n)*+\]\s*+\Z)')
_NEW_START = re.compile(r"(?>\s++|//[^\n]*+|/\*.*?\*/)*+[\[{]", re.DOTALL)
_NOT_TEXT = re.compile("[\0\udc80-\udcff]")
_ASSIGNMENT = re.compile(r"\s*+([A-Za-z_]\w*+|'(?>[^'\\]|\\.)++')\s*+=\s*+", re.ASCII)


def read_ads(source: str | bytes) -> list[ClassAd]:
    text = _decode(source) if isinstance(source, bytes) else source.removeprefix("\ufeff")
    if _JSON_START.match(text):
        from .json_form import read_json

        return read_json(text)
    if _NEW_START.match(text):
        return [tree_to_stored(record) for record in parse_records(text.replace("\r\n", "\n"))]
    return _read_long(text)


def _decode(data: bytes) -> str:
    """Decodes as the byte order mark says, or else as UTF-8. Only a comment line may hold other bytes."""
    import webencodings

    try:
        text = webencodings.decode(data, "utf-8", "surrogateescape")[0]
    except UnicodeDecodeError:
        raise ClassAdSyntaxError("the text is not valid UTF-16; save it as UTF-8") from None
    for number, line in enumerate(text.split("\n"), 1):
        if _NOT_TEXT.search(line) and not line.lstrip().startswith(("#", "//")):
            raise ClassAdSyntaxError("this line is not UTF-8; save the file as UTF-8", number)
    return text


def _read_long(text: str) -> list[ClassAd]:
    ads = [ClassAd()]
    for number, line in enumerate(text.split("\n"), 1):
        content = line.strip()
        if not content or content.startswith("***"):  # History files put that banner between ads.
            if ads[-1]:
                ads.append(ClassAd())
        elif not content.startswith("#"):
            _read_assignment(line, number, ads[-1])
    return ads if ads[-1] else ads[:-1]


def _read_assignment(line: str, number: int, ad: ClassAd) -> None:
    match = _ASSIGNMENT.match(line)
    if match is None:
        hint = "; if this is a UTF-16 file, pass its bytes" if "\0" in line else ""
        raise ClassAdSyntaxError(f"expected 'Name = value', but found {line.strip()[:40]!r}{hint}", number)
    name, start = match[1], match.start(1)
    try:
        if name.startswith("'"):
            name = next(tokenize(name))[1]
        start = match.end()
        ad[name] = Expr.parse(line[start:], old_syntax=True)
    except ClassAdSyntaxError as error:
        raise ClassAdSyntaxError(error.reason, number, start + error.column) from None
