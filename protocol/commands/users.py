"""Disabling people. The collector keeps the record, and each schedd acts on it."""

from ..command import Command, command
from ..identity import Access
from ..light import dataclass


@dataclass
class UserEntry:
    """The last word on a person. It is kept when they are enabled, so that the later of two can be told."""

    id: str  # `name@domain`, or `name` for that name in every domain.
    is_disabled: bool
    changed: float
    by: str
    reason: str = ""


def ids_of(user: str) -> tuple[str, str]:
    """Those of the entries that apply to `name@domain`."""
    account, _, domain = user.rpartition("@")
    return f"{account}@{domain.lower()}", account


@dataclass
class UserEntries:
    entries: list[UserEntry]


@command(Access.ADMINISTRATOR)
class DisableUser(Command[UserEntries]):
    name: str
    reason: str = ""


@command(Access.ADMINISTRATOR)
class EnableUser(Command[UserEntries]):
    """Gives the entries that it has changed."""

    name: str


@command(Access.ADMINISTRATOR)
class ListDisabledUsers(Command[UserEntries]):
    """The oldest first."""
