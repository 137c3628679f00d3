"""Splitting a job's `Args`, `Arguments` and `Environment` into words, in HTCondor's two syntaxes."""

from . import lazy_re

_PLAIN_WORD = lazy_re.compile(r"[^ \t\r\n]+")
_WORD = lazy_re.compile(r"(?>[^ \t\r\n']++|'[^']*+')++|'")
_QUOTED = lazy_re.compile(r"'((?>[^']++|'')*+)'")


def split_old_arguments(text: str) -> list[str]:
    """Splits at blanks. The old syntax has no quoting."""
    return _PLAIN_WORD.findall(text)


def split_words(text: str) -> list[str]:
    """Splits at blanks outside single quotes, inside which `''` is one quote. Raises ValueError."""
    if "'" not in text:
        return split_old_arguments(text)
    words = _WORD.findall(text)
    if "'" in words:
        raise ValueError("a single quote is never closed")
    return [_QUOTED.sub(lambda match: match[1].replace("''", "'"), word) for word in words]
