"""What a listed file is called at the other end of a transfer, and which files a wildcard stands for."""

import posixpath
import re
from fnmatch import fnmatchcase

from ..classad import lazy_re
from .job_text import url_scheme
from .paths import PathRules

_WILDCARD = lazy_re.compile(r"[*?]|\[.+\]")
_CHOICES = lazy_re.compile(r"(?<![^,\n])([^,\n{}]*)\{([^,\n{}]*,[^\n{}]*)\}([^,\n{}]*)(?![^,\n])")


def arrival_name(rules: PathRules, path: str) -> str:
    """A path's last name; empty for `folder/`, which means its contents."""
    name = posixpath.basename(re.split("[?#]", path)[0]) if url_scheme(path) else rules.split(path)[1]
    return "" if name in (".", "..") else name


def can_keep_folders(rules: PathRules, path: str) -> bool:
    """Whether preserve_relative_paths applies to the path."""
    return not url_scheme(path) and not rules.leads_outside(path) and rules.normal(path) != "."


def listed_name(rules: PathRules, path: str, *, keeps_folders: bool) -> str:
    """What a listed input or output is called at the other end."""
    if keeps_folders and can_keep_folders(rules, path):
        return rules.normal(path)
    return arrival_name(rules, path)


def is_pattern(path: str) -> bool:
    return bool(_WILDCARD.search(path))


def with_choices_listed(text: str) -> str:
    """Turns `*.{png,pdf}` in a list of files into `*.png,*.pdf`, as its comma would cut it in two."""

    def listed(found: re.Match[str]) -> str:
        before, choices, after = found.groups()
        return ",".join(before + choice.strip() + after for choice in choices.split(","))

    return _CHOICES.sub(listed, text) if "{" in text else text


def matches(pattern: str, path: str) -> bool:
    """Whether a path fits a pattern as in a shell. Both have `/` between their parts.

    `**` stands for any number of folders, and no wildcard matches the dot that begins a hidden name.
    """
    names = path.split("/")
    reached = {0}  # How many of the names the parts so far can account for.
    for part in posixpath.normpath(pattern).split("/"):
        if part == "**":
            for count in range(len(names)):
                if count in reached and not names[count].startswith("."):
                    reached.add(count + 1)
        else:
            reached = {count + 1 for count in reached if count < len(names) and _fits(part, names[count])}
    return len(names) in reached


def _fits(part: str, name: str) -> bool:
    return fnmatchcase(name, part) and (part.startswith(".") or not name.startswith("."))
