"""Warnings about items whose values would not do what their author expects."""

import re

from ..errors import shown, suggestion
from .commands import BY_SPELLING, COMMANDS
from .items import Items
from .job import JobCursor, SubmitContext

_REFERENCE = re.compile(r"\$\(([\w.]+)\)")
_MOST_NAMES = 20


def unquoted_variables(job: JobCursor) -> list[str]:
    """The item's variables that stand among other words in `arguments`, with no quotes to hold them."""
    macros, source = job.context.macros, job.sources.get("arguments")
    if source is None or source.name.lower() in macros.lists or _REFERENCE.fullmatch(source.text):
        return []
    text = re.sub("'[^']*'", "", source.text) if source.text.startswith('"') else source.text
    return [name for name in dict.fromkeys(_REFERENCE.findall(text.lower())) if name in macros.item]


def check_one_word(context: SubmitContext, place: str, name: str) -> None:
    """Warns of an unquoted variable's value that is empty or has blanks, unless it looks like options."""
    value = context.macros.item[name]
    if value.startswith("-") and "'" not in value:
        return
    context.warn(
        place,
        f"words of {name}",
        f"$({name}) is {shown(value)} for a job, which makes {len(value.split())} arguments. "
        f"To pass one, write arguments = \"... '$({name})' ...\", or in Python give a list.",
    )


def check_variables(context: SubmitContext, items: Items) -> None:
    """Warns of a variable that nothing used, once the jobs of a queue statement are made."""
    if items.named_by_header:
        _check_columns(context, items)
        return
    for name in items.variables:
        if name not in context.macros.used and name != "item":
            remedy = suggestion(name, COMMANDS, f"Refer to it as $({name}), or leave it out.")
            context.warn(items.place, name, f"nothing uses the queue variable {name}. {remedy}")


def _check_columns(context: SubmitContext, items: Items) -> None:
    """A table may have spare columns. But the user did not choose their names, which may clash."""
    macros = context.macros
    columns = ", ".join(items.variables[:_MOST_NAMES])
    if macros.used.isdisjoint(items.variables):
        context.warn(
            items.place,
            "columns",
            f"the table's first row is taken for a header, but nothing uses its columns ({columns}). "
            "If it is data, name the variables: queue a, b from FILE.",
        )
    for name, place in list(macros.unset.items())[:_MOST_NAMES]:
        context.warn(place, name, f"$({name}) is empty, as it is not a column. Use one of {columns}.")
    for name in filter(macros.used.__contains__, items.variables):
        if name in macros.definitions or name in macros.counters or name in macros.built_in:
            effect = f"hides the macro $({name})"
        elif name in BY_SPELLING and "_" not in name and name not in ("arguments", "args"):
            effect = f"sets the submit command {BY_SPELLING[name].name}"
        else:
            continue
        context.warn(
            items.place,
            name,
            f"the column {name} {effect}. Rename the column or, if that is meant, name it: "
            f"queue {name}, ... from FILE.",
        )
