"""What `pycondor-master --policy` chose. Its template is read before any file, which can then refine it."""

import os

from .errors import ConfigError
from .home import read_versioned

POLICY_FILE = "policy"
POLICY_FORMAT = 1
POLICIES = {"desktop": "Desktop", "dedicated": None}  # The knobs' defaults are those of a dedicated machine.


def read_policy(home: str | os.PathLike[str]) -> str | None:
    path = os.path.join(home, POLICY_FILE)
    match read_versioned(path, POLICY_FORMAT):
        case None:
            return None
        case {"policy": str(name)} if name in POLICIES:
            return name
    raise ConfigError(path, "it is damaged. Start pycondor-master with --policy once.")


def policy_text(name: str) -> str:
    import json

    return json.dumps({"format": POLICY_FORMAT, "policy": name}) + "\n"
