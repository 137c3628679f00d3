"""The small languages inside a job's strings: arguments, environment, file lists and remaps.

Each reader raises ValueError with a cause that a user can act on.
"""

import re
from collections.abc import Iterable
from functools import lru_cache

from ..classad import UNDEFINED, ClassAd, lazy_re
from ..classad.arguments import split_old_arguments, split_words
from .paths import WINDOWS

URL_SCHEMES = ("file", "http", "https")

_URL = lazy_re.compile(r"([A-Za-z][A-Za-z0-9+.-]+)://")
_NEEDS_QUOTES = lazy_re.compile(r"[ \t\r\n']|^$")
_REMAP_TOKEN = lazy_re.compile(r"\\[;=]|.", re.S)


def job_arguments(ad: ClassAd) -> list[str]:
    """The job's arguments, without the program."""
    if (text := _string(ad, "Arguments")) is not None:
        return split_words(text)
    return split_old_arguments(text) if (text := _string(ad, "Args")) else []


def job_environment(ad: ClassAd) -> dict[str, str]:
    """Its errors quote nothing, as they may become a hold reason that everyone can read."""
    text = _string(ad, "Environment")
    if text is not None:
        return dict(_variables(text))
    if not (text := _string(ad, "Env")):
        return {}
    home = _string(ad, "SUBMIT_Iwd") or _string(ad, "Iwd") or ""
    separator = _string(ad, "EnvDelim") or ("|" if WINDOWS.is_absolute(home) else ";")
    return parse_old_environment(text, separator, quotes_faults=False)


@lru_cache(maxsize=4)  # A cluster's jobs share theirs, which with `getenv` is long.
def _variables(text: str) -> dict[str, str]:
    return parse_variables(split_words(text), quotes_faults=False)


def url_scheme(name: str) -> str | None:
    url = _URL.match(name) if "://" in name else None
    return url[1].lower() if url else None


def split_file_list(text: str) -> list[str]:
    return [name for entry in re.split(r"[,\n]", text) if (name := entry.strip())]


def parse_plugins(text: str) -> dict[str, str]:
    """Reads `scheme, scheme = program; ...`, and gives each scheme's program."""
    plugins = {}
    for entry in filter(str.strip, text.split(";")):
        schemes, _, program = map(str.strip, entry.partition("="))
        for scheme in schemes.split(","):
            if not program or not url_scheme(f"{scheme.strip()}://"):
                raise ValueError('is not valid. Write "scheme = program; other, third = program2".')
            plugins[scheme.strip().lower()] = program
    return plugins


def parse_remaps(text: str) -> dict[str, str]:
    r"""Reads `name = new name; ...`, in which `\;` and `\=` are plain characters."""
    entries = [[""]]
    for token in _REMAP_TOKEN.findall(text):
        if token == ";":
            entries.append([""])
        elif token == "=" and len(entries[-1]) == 1:
            entries[-1].append("")
        else:
            entries[-1][-1] += token[-1]
    remaps = {}
    for entry in entries:
        sides = [side.strip() for side in entry]
        if sides == [""]:
            continue
        if len(sides) != 2 or not all(sides):
            raise ValueError(f"the remap {'='.join(entry).strip()[:80]!r} is not of the form name = new name")
        remaps[sides[0]] = sides[1]
    return remaps


def join_words(words: Iterable[str]) -> str:
    return " ".join(
        "'" + word.replace("'", "''") + "'" if _NEEDS_QUOTES.search(word) else word for word in words
    )


def quote_words(words: Iterable[str]) -> str:
    """The `arguments` or `environment` value that stands for exactly these words."""
    return '"' + join_words(words).replace('"', '""') + '"'


def unquote_words(text: str) -> list[str]:
    """The words of an `arguments` or `environment` value that starts with a double quote."""
    inner = text[1:-1]
    if len(text) < 2 or text[-1] != '"' or '"' in inner.replace('""', ""):
        raise ValueError(
            "starts with a double quote, so that quote must close at the very end. "
            'Inside it, group words with single quotes, and write "" for a double quote.'
        )
    try:
        return split_words(inner.replace('""', '"'))
    except ValueError:
        raise ValueError(
            "has a single quote that is never closed. For an apostrophe, double it inside single quotes: "
            "'don''t'."
        ) from None


def parse_arguments(text: str) -> list[str]:
    """The words of an `arguments` value as a person writes it, in the new syntax or the old."""
    if text.startswith('"'):
        return unquote_words(text)
    if '"' in text:
        if '"' in text.replace('\\"', ""):
            raise ValueError(
                "has a bare double quote. Wrap the whole value in double quotes and group words with single "
                "ones, as in \"--title 'my plot'\"."
            )
        text = text.replace('\\"', '"')
    return split_old_arguments(text)


def parse_old_environment(text: str, separator: str, *, quotes_faults: bool = True) -> dict[str, str]:
    entries = (entry.lstrip() for entry in text.split(separator) if entry.strip())
    return parse_variables(entries, quotes_faults=quotes_faults)


def parse_variables(entries: Iterable[str], *, quotes_faults: bool = True) -> dict[str, str]:
    variables = {}
    for position, entry in enumerate(entries, 1):
        name, equals, value = entry.partition("=")
        if not name or not equals:
            which = repr(entry[:80]) if quotes_faults else f"number {position}"
            raise ValueError(f"the environment entry {which} is not of the form NAME=value")
        variables[name] = value
    return variables


def _string(ad: ClassAd, name: str) -> str | None:
    value = ad.evaluate(name)
    if value is UNDEFINED:
        return None
    if not isinstance(value, str):
        raise ValueError(f"the job's {name} is not a string")
    if "\0" in value:
        raise ValueError(f"the job's {name} contains a NUL character")
    return value
