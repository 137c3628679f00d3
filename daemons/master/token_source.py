"""Where a join token comes from, and who else might see it there."""

import os
from collections.abc import Callable

from ...config.errors import ConfigError, SourceError
from ...config.reading import decode_text
from ...protocol.joining import MAX_TOKEN_CHARACTERS, JoinToken
from ..host.system import advice, folders, process

VARIABLE = "PYCONDOR_JOIN"
_REMEDY = "Copy the whole line that `pycondor token create` printed on the manager."


def read_token(argument: str | None, say: Callable[[str], None]) -> tuple[JoinToken | None, list[str]]:
    """Also gives warnings. Takes the token out of the environment. Raises ConfigError."""
    from_environment = os.environ.pop(VARIABLE, "").strip()
    if argument is None and not from_environment:
        return None, []
    place, text = (VARIABLE, from_environment) if argument is None else ("--join", argument.strip())
    if is_file := text.startswith("@"):
        place = text[1:]
        text, warnings = _read_file(place)
    else:
        warnings = process.token_warnings(text)
    try:
        token = JoinToken.parse(text)
    except ValueError as error:
        raise ConfigError(place, f"this is no join token: {error}. {_REMEDY}") from None
    if argument and not is_file and advice.ON_A_TYPED_TOKEN:
        say(advice.ON_A_TYPED_TOKEN)
    return token, warnings


def _read_file(path: str) -> tuple[str, list[str]]:
    try:
        with open(os.path.expanduser(path), "rb") as file:
            data, is_exposed = file.read(4 * MAX_TOKEN_CHARACTERS + 8), folders.is_open_to_all(file.name)
        text = decode_text(data, path)
    except OSError as error:
        raise ConfigError(path, f"the token's file cannot be read ({error.strerror}).") from None
    except SourceError as error:
        raise ConfigError(error.place, error.message) from None
    warning = f"Any user or job here may read the join token in {path}. {advice.to_guard_file(path)}"
    return text, [warning] * is_exposed
