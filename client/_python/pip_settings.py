"""Tells uv of the indexes that the user has set for pip, whose settings uv does not read."""

import configparser
import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from urllib.parse import urlsplit
from urllib.request import url2pathname

from ...config.errors import SubmitError
from ...config.host import IS_WINDOWS
from ...config.reading import decode_text

# pip's option, uv's variable, and what parts the values of a list there.
_VARIABLES = {
    "index-url": ("UV_DEFAULT_INDEX", ""),
    "extra-index-url": ("UV_EXTRA_INDEX_URL", " "),
    "find-links": ("UV_FIND_LINKS", ","),
    "trusted-host": ("UV_INSECURE_HOST", " "),
    "constraint": ("UV_CONSTRAINT", " "),
    "cert": ("SSL_CERT_FILE", ""),
    "client-cert": ("SSL_CLIENT_CERT", ""),
    "proxy": ("ALL_PROXY", ""),
}
_TRUE = ("1", "true", "yes", "on", "y", "t")


def pip_settings(environ: Mapping[str, str], prefix: str) -> dict[str, str]:
    """Those that `pip install` would use in the environment at `prefix`. Raises SubmitError."""
    parser = configparser.RawConfigParser(strict=False)
    for path in _files(environ, prefix):
        try:
            with contextlib.suppress(OSError), open(path, "rb") as file:
                parser.read_string(decode_text(file.read(), path), path)
        except configparser.Error:  # Its message would quote a line, which may have a password.
            raise SubmitError(path, "pip's settings cannot be read. `pip config list` says why.") from None
    given = [
        item for name in ("global", "install") if parser.has_section(name) for item in parser.items(name)
    ]
    given += [(name[4:], value) for name, value in environ.items() if name.startswith("PIP_") and value]
    return {name.lower().replace("_", "-").removeprefix("--"): value.strip() for name, value in given}


def for_uv(settings: Mapping[str, str], *, has_own_index: bool) -> tuple[list[str], dict[str, str]]:
    """Gives options and variables. What may hold a password is a variable, which `ps` does not show."""
    variables = {}
    for name, (variable, separator) in _VARIABLES.items():
        value = settings.get(name, "")
        values = value.split() if separator else [value] * bool(value)
        if name not in ("trusted-host", "proxy"):
            values = list(map(_absolute, values))
        if name in ("find-links", "extra-index-url"):  # pip passes over a missing folder, and uv fails.
            values = list(filter(_exists, values))
        if name in ("constraint", "extra-index-url"):  # uv would split a path at its blanks.
            values = [each if _is_url(each) else Path(each).as_uri() for each in values]
        if values and not (has_own_index and name == "index-url"):
            variables[variable] = separator.join(values)
    options = ["--no-index"] * (settings.get("no-index", "").lower() in _TRUE)
    return options + ["--prerelease=allow"] * (settings.get("pre", "").lower() in _TRUE), variables


def path_at(place: str) -> str:
    """The path that a setting's value stands for. That of a file on a server is empty."""
    if place.startswith("file:"):
        return url2pathname(urlsplit(place).path)
    return "" if _is_url(place) else place


def _is_url(place: str) -> bool:
    return "://" in place or place.startswith("file:")


def _absolute(place: str) -> str:
    """uv is run in another folder."""
    return place if _is_url(place) else os.path.abspath(os.path.expanduser(place))


def _exists(place: str) -> bool:
    return not (path := path_at(place)) or os.path.exists(path)


def _files(environ: Mapping[str, str], prefix: str) -> list[str]:
    """A later one overrides an earlier one."""
    chosen = environ.get("PIP_CONFIG_FILE", "")
    if chosen == os.devnull:
        return []
    home = environ.get("USERPROFILE" if IS_WINDOWS else "HOME") or os.path.expanduser("~")
    if IS_WINDOWS:
        name, machines = "pip.ini", [os.path.join(environ.get("PROGRAMDATA", r"C:\ProgramData"), "pip")]
        users = [os.path.join(home, "pip"), os.path.join(environ.get("APPDATA", home), "pip")]
    else:
        shared = (environ.get("XDG_CONFIG_DIRS") or "/etc/xdg").split(":")
        name, machines = "pip.conf", [*(f"{each}/pip" for each in shared), "/etc"]
        users = [f"{home}/.pip", f"{environ.get('XDG_CONFIG_HOME') or f'{home}/.config'}/pip"]
    folders = [*machines, *([] if os.path.exists(chosen) else users), prefix]
    return [*(os.path.join(folder, name) for folder in folders), *filter(None, [chosen])]
