"""A job's ad as those who may not see its secrets get it: no environment, error line or URL's credentials.

Constraints, projections and matches are evaluated against this view, so no expression can probe for a secret.
"""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from .ad import ClassAd
from .expr import Expr
from .names import Key
from .sharing import derived, layers
from .tree import Literal
from .unparse import NEW
from .values import FIXED_SIZE

HIDDEN = "***"
PRIVATE_NAMES = frozenset({"environment", "env", "lasterrorline"})
# A URL runs from :// to a blank, or to the next URL unless that is in its query.
_URL_IN_TEXT = r"://(?:(?!://)[^\s?])*(?:\?\S*)?"
# In these attributes a URL may have blanks.
_URL_IN = {
    "transferinput": r"://[^,\n]*",
    **dict.fromkeys(("in", "containerimage", "outputdestination"), r"(?s)://.*"),
}
_PARAMETERS = r"(?s)^([^/?#;]*);\w+=.*"  # As in sqlserver://host;password=x
_STRING_LITERAL = r"""(?s)"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'"""
_CLOSING_MARKS = "'\".,;:)"


def public_view(job: ClassAd) -> ClassAd:
    """Nobody may alter the result, as the part that comes from the cluster's ad is shared."""
    root, own = layers(job)
    shared = derived(root, _public_copy)
    if root is job:
        return shared
    view = ClassAd(parent=shared)
    view._values = _public_values(own)
    return view


def public_text(text: str) -> str:
    """The text with the credentials and the query of each URL in it hidden."""
    return _hide_urls(text, _URL_IN_TEXT) if "://" in text else text


def public_url(url: str) -> str:
    """Hides its query and parameters, and the name and password before its host."""
    scheme, separator, rest = url.partition("://")
    if not separator:
        return url
    rest = re.sub(_PARAMETERS, rf"\1;{HIDDEN}", rest)
    if length := _credentials_length(rest):
        rest = HIDDEN + rest[length:]
    if query := re.search("[?#]", rest):
        rest = rest[: query.end()] + HIDDEN
    return scheme + separator + rest


def has_credentials(url: str) -> bool:
    return _credentials_length(url.partition("://")[2]) > 0


def _credentials_length(address: str) -> int:
    """Of what comes before the host's @, in a URL without its scheme. 0 if there is nothing."""
    address = re.sub(r"@sha\d+:[0-9a-f]+\W*$", "", address)  # An image's digest.
    authority = re.split("[/?#]", address, maxsplit=1)[0]
    before_query = address.partition("?")[0]
    # A name and a password with a bare / ? or # look like a host and a port.
    if re.fullmatch(r"[\w-]+:\d*", authority) and not authority.startswith("localhost:"):
        return max(0, before_query.rfind("@"))
    if "@" not in authority and re.fullmatch(r"(?:\[[^]]*\]|[^:]*)(?::\d+)?", authority):
        return 0
    return max(0, (before_query if "@" in before_query else address).rfind("@"))


def _hide_urls(text: str, pattern: str) -> str:
    def hide(found: re.Match[str]) -> str:
        url = found[0].rstrip(_CLOSING_MARKS)
        return public_url(url) + found[0][len(url) :]

    return re.sub(pattern, hide, text)


def _public_copy(ad: ClassAd) -> ClassAd:
    copy = ClassAd()
    copy._values = _public_values(ad._flattened())
    return copy


def _public_values(values: Mapping[Key, Any]) -> dict[Key, Any]:
    public = dict(values)
    for key, value in values.items():
        if key in PRIVATE_NAMES:
            del public[key]
        elif type(value) not in FIXED_SIZE and (type(value) is not str or "://" in value):
            public[key] = _public_value(value, _URL_IN.get(key, _URL_IN_TEXT))
    return public


def _public_value(value: Any, pattern: str) -> Any:
    if isinstance(value, str):
        return _hide_urls(value, pattern)
    if isinstance(value, Expr):
        return _public_expression(value) if "://" in str(value) else value
    if isinstance(value, list):
        return [_public_value(item, pattern) for item in value]
    return _public_copy(value) if isinstance(value, ClassAd) else value  # Such as a parallel job's group.


def _public_expression(expression: Expr) -> Expr:
    def hide(found: re.Match[str]) -> str:
        text = Expr.parse(found[0]).evaluate()  # Undefined for a name in single quotes.
        return NEW.text(Literal(public_text(text))) if isinstance(text, str) else found[0]

    return Expr.parse(re.sub(_STRING_LITERAL, hide, str(expression)))
