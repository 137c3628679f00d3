"""The words of a command that is given in place of a submit file, as in `pycondor run -- COMMAND`."""

import os
from collections.abc import Callable, Iterator

from ..host import may_read
from ..references import NAME, Call, Part, Template, plain_key
from . import literals


def with_known_macros(template: Template, is_known: Callable[[str], bool]) -> Template:
    """Turns the references to all other names into plain text, so that a shell still gets its `$(date)`."""
    return tuple(_parts(template, is_known))


def _parts(template: Template, is_known: Callable[[str], bool]) -> Iterator[Part]:
    for part in template:
        if isinstance(part, str):
            yield literals.mark(part)
        elif isinstance(part, Call):
            first = part.arguments[0] if part.arguments else ""
            name = NAME.match(first.lstrip()) if isinstance(first, str) else None
            if name and is_known(name[0].lower()) and part.function != "ENV":
                yield part
            else:
                yield from _parts((f"${part.function}(", *part.arguments, ")"), is_known)
        elif is_known(plain_key(part) or ""):
            yield part
        else:
            default = () if part.default is None else (":", *part.default)
            yield from _parts(("$(", *part.name, *default, ")"), is_known)


def is_own_program(name: str, cwd: str) -> bool:
    """Whether the program is in the user's folder and so travels with the job, or is each machine's own."""
    if os.path.isabs(name):
        return os.path.normpath(name).startswith(os.path.join(cwd, ""))
    return bool(os.path.dirname(name))


def named_files(words: list[str], folder: str) -> list[str]:
    """The files in or below the folder that are a word, or the value in one such as `--data=FILE`."""
    names = (os.path.normpath(name) for word in words for name in (word, word.partition("=")[2]) if name)
    return [name for name in dict.fromkeys(names) if _is_inside(name) and _is_readable(folder, name)]


def _is_inside(name: str) -> bool:
    return not os.path.splitdrive(name)[0] and name.split(os.sep)[0] not in ("", os.pardir)


def can_be_listed(name: str) -> bool:
    return name.isprintable() and name == name.strip() and "," not in name and "$$(" not in name


def _is_readable(folder: str, name: str) -> bool:
    return os.path.isfile(path := os.path.join(folder, name)) and may_read(path)
