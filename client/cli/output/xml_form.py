"""Ads in the XML of HTCondor's `-xml`."""

import re
from html import escape

from ....classad import ERROR, UNDEFINED, ClassAd
from ....classad.printing import format_value

_NOT_IN_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def as_xml(ad: ClassAd) -> str:
    return "\n".join(["<c>", *(f"    {attribute}" for attribute in _attributes(ad)), "</c>"])


def _attributes(ad: ClassAd) -> list[str]:
    return [
        f'<a n="{_text(name, quote=True)}">{_element(ad[name])}</a>' for name in sorted(ad, key=str.lower)
    ]


def _element(value: object) -> str:
    if value is UNDEFINED or value is ERROR:
        return "<un/>" if value is UNDEFINED else "<er/>"
    match value:
        case bool():
            return f'<b v="{"t" if value else "f"}"/>'
        case int():
            return f"<i>{value}</i>"
        case float():
            return f"<r>{value:.15E}</r>"
        case str():
            return f"<s>{_text(value)}</s>"
        case list():
            return f"<l>{''.join(map(_element, value))}</l>"
        case ClassAd():
            return f"<c>{''.join(_attributes(value))}</c>"
    return f"<e>{_text(format_value(value))}</e>"


def _text(text: str, *, quote: bool = False) -> str:
    """One job's control character must not make the whole listing unreadable."""
    escaped = escape(_NOT_IN_XML.sub("\ufffd", text), quote)
    return escaped.replace("\r", "&#13;")  # A parser would make it a line feed.
