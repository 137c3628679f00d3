"""Remedies in Linux's words."""

from pathlib import Path

HOSTS_FILE = "/etc/hosts"
AS_MASTER = "as that account"
TO_JOIN = "`pycondor-master --join`"
TO_STOP_SERVICE = "`systemctl stop`"
TO_SET_CLOCK = "timedatectl set-ntp true"
ON_A_TYPED_TOKEN = ""  # The master drops it from its command line.


def starter_of(home: Path) -> str:
    return "`pycondor-master`"


def to_guard_file(path: str) -> str:
    return f"Run: chmod 600 {path}"


def to_guard_folder(folder: Path) -> str:
    return f"Run: chmod -R go= {folder}"
