"""`use template : NAME(ARGUMENTS)`, whose text is the knob SUBMIT_TEMPLATE_<NAME>."""

import re
from collections.abc import Iterator

from .. import knobs
from ..errors import SourceError, shown, suggestion
from ..functions import split_at_commas
from ..settings import Config
from ..templates import split_requests

_ARGUMENT = re.compile(r"\$\(([0-9])(?:([?+#])|:([^()]*(?:\([^()]*\)[^()]*)*))?\)")
_MOST_ARGUMENTS = 100


def texts_of(config: Config, category: str, requests: str, place: str) -> Iterator[tuple[str, str]]:
    """Yields the name and text of each template that one `use` line asks for."""
    if category.lower() != "template":
        raise SourceError(place, f"a submit file cannot use {shown(category)}. Write 'use template : NAME'.")
    known = config[knobs.SUBMIT_TEMPLATE_NAMES]
    for name, arguments in split_requests(requests, place):
        text = config.raw(knobs.SUBMIT_TEMPLATE.named(name).name)
        if name.lower() not in map(str.lower, known) or not text:
            remedy = f"Set SUBMIT_TEMPLATE_{name} in the configuration, and list it in SUBMIT_TEMPLATE_NAMES."
            raise SourceError(place, f"there is no template {shown(name)}. {suggestion(name, known, remedy)}")
        yield name, _filled(text, arguments)


def _filled(text: str, arguments: str) -> str:
    given = (
        [each.strip() for each in split_at_commas(arguments, _MOST_ARGUMENTS)] if arguments.strip() else []
    )

    def value(match: re.Match[str]) -> str:
        rest = given[max(0, int(match[1]) - 1) :]
        chosen = ",".join(rest if match[2] == "+" or match[1] == "0" else rest[:1])
        if match[2] == "#":
            return str(len(rest))
        return str(int(bool(chosen))) if match[2] == "?" else chosen or match[3] or ""

    return _ARGUMENT.sub(value, text)
