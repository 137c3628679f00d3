"""The variables that tell pip and uv where packages come from, as they may go in a job's ad."""

import re
from collections.abc import Mapping

_PREFIXES = ("PIP_", "UV_")
_OTHERS = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "SSL_CERT_FILE", "HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY"),
    # These lead to pip's and uv's settings. Without them, a public index would stand in for a private one.
    *("XDG_CONFIG_HOME", "XDG_CONFIG_DIRS", "NETRC"),
)


def without_credentials(variables: Mapping[str, str]) -> dict[str, str]:
    """Takes names and passwords out of pip's and uv's variables, and leaves the others as they are."""
    return {
        name: _without_login(value) if name.upper().startswith(_PREFIXES) else value
        for name, value in variables.items()
        if not name.upper().startswith(_PREFIXES)
        or not name.upper().endswith(("PASSWORD", "TOKEN", "USERNAME"))
    }


def for_building(environ: Mapping[str, str]) -> dict[str, str]:
    """What another process needs to build a python_environment as this one would, but for credentials."""
    return {
        name: _without_login(value)
        for name, value in without_credentials(environ).items()
        if (name.upper().startswith(_PREFIXES) or name.upper() in _OTHERS) and value.isprintable()
    }


def _without_login(value: str) -> str:
    return re.sub(r"(?<=://)[^/\s]*@", "", value)
