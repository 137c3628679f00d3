"""Where this node keeps its configuration, keys, spool, sandboxes and logs, and what it is to its pool.

The everyday commands name the home by a string, as `pathlib` takes 4 ms to import.
"""

import os
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from pathlib import Path

ROLES_FILE = "roles"
ROLES_FORMAT = 1
# An empty file. Commands keep to a personal pool that has it while that is stopped, so that job ids stay its.
PREFERRED_FILE = "run/preferred"
CONSENT_FILE, CENTRAL_FILE = "central-consent", "central-settings"
ON_DEMAND_VARIABLE = "_PYCONDOR_ON_DEMAND"  # Set for a master that a command has started.
# Set for a temporary pool: the home whose cluster numbers it continues, and the one that gets its history.
NUMBERS_HOME_VARIABLE, HISTORY_HOME_VARIABLE = "_PYCONDOR_NUMBERS_HOME", "_PYCONDOR_HISTORY_HOME"


class Roles(NamedTuple):
    """What a node that is no personal pool remembers, and lets every local user read."""

    roles: list[str]
    name: str = ""  # Given by the manager, in place of a host name that others may have too.
    uid_domain: str = ""


def as_path(name: str) -> "Path":
    """Makes a Path, in a module that must not import `pathlib` before it needs one."""
    from pathlib import Path

    return Path(name)


def node_home(environ: Mapping[str, str]) -> "Path":
    return as_path(node_home_name(environ))


def own_home(environ: Mapping[str, str]) -> "Path":
    return as_path(_own_home_name(environ))


def machine_home(environ: Mapping[str, str]) -> "Path":
    """Of a node that serves all of the machine's users."""
    return as_path(_machine_home_name(environ))


def node_home_name(environ: Mapping[str, str]) -> str:
    if chosen := environ.get("PYCONDOR_HOME"):
        return _absolute(chosen)
    own = _own_home_name(environ)
    signs_of_use = (ROLES_FILE, "run/master.sock", PREFERRED_FILE)
    is_in_use = any(os.path.exists(os.path.join(own, name)) for name in signs_of_use)
    return own if is_in_use or not has_machine_node(environ) else _machine_home_name(environ)


def has_machine_node(environ: Mapping[str, str]) -> bool:
    """Whether an administrator has set up a node for all of the machine's users."""
    shared = _machine_home_name(environ)
    roles = os.path.join(shared, ROLES_FILE)
    if not os.path.exists(roles):
        return False
    from .host import is_made_by_administrator

    return all(map(is_made_by_administrator, (shared, roles)))


def _own_home_name(environ: Mapping[str, str]) -> str:
    return _absolute(os.path.join(_state_folder(environ), "pycondor"))


def _machine_home_name(environ: Mapping[str, str]) -> str:
    if sys.platform == "win32":
        return os.path.normpath(os.path.join(environ.get("PROGRAMDATA") or "C:\\ProgramData", "pycondor"))
    return "/var/lib/pycondor"


def read_versioned(path: str | os.PathLike[str], newest_format: int) -> dict[str, Any] | None:
    """Reads one of the home's JSON files. Gives None if there is none, and no fields if it is damaged.

    Raises ConfigError if it cannot be read, or has a later format.
    """
    if not os.path.exists(path):
        return None
    import json

    from .errors import ConfigError

    try:
        with open(path, "rb") as file:
            fields = json.loads(file.read())
    except FileNotFoundError:
        return None
    except OSError as error:
        raise ConfigError(str(path), f"it cannot be read ({error.strerror}). Let everyone read it.") from None
    except (ValueError, RecursionError):
        return {}
    match fields:
        case {"format": int(version)} if version > newest_format:
            raise ConfigError(str(path), "it was written by a later pycondor. Upgrade this one.")
    return fields if isinstance(fields, dict) else {}


def read_roles(home: str | os.PathLike[str]) -> Roles | None:
    """Gives None for a personal pool, or a home that is not in use. Raises ConfigError."""
    path = os.path.join(home, ROLES_FILE)
    match read_versioned(path, ROLES_FORMAT):
        case None:
            return None
        case {"roles": [*roles], "name": str(name), "uid_domain": str(domain)}:
            return Roles([str(role) for role in roles], name, domain)
    from .errors import ConfigError

    raise ConfigError(path, "it is damaged. Delete it, and start pycondor-master with --role once.")


def roles_text(roles: Roles) -> str:
    import json

    return json.dumps({"format": ROLES_FORMAT, **roles._asdict()}) + "\n"


def _absolute(path: str) -> str:
    return os.path.abspath(os.path.expanduser(path))


def _state_folder(environ: Mapping[str, str]) -> str:
    if sys.platform == "win32":
        return environ.get("LOCALAPPDATA") or os.path.join("~", "AppData", "Local")
    state = environ.get("XDG_STATE_HOME", "")
    return state if os.path.isabs(state) else os.path.join(environ.get("HOME") or "~", ".local", "state")
