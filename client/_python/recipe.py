"""What the two sources of an environment, a file and the current one, have in common."""

from typing import Any, NamedTuple, Protocol

from ...classad.python_environment import Target
from .machines import Platform


class Built(NamedTuple):
    target: Target
    packages: list[str]  # Each as NAME==VERSION.


class Recipe(Protocol):
    """Its methods block. `record` is what the store keeps for it, from one submit to the next."""

    place: str  # For messages.
    remedy: str  # For packages that cannot be had.
    key: str  # Changes when the user asks for other packages.
    preferred_version: str

    def allows(self, version: str) -> bool:
        """Whether it can be built for that minor version of Python."""

    def stamp(self, record: dict[str, Any]) -> str:
        """Changes when one of the user's own packages is edited."""

    def build(self, platform: Platform, version: str, record: dict[str, Any]) -> Built:
        """Raises Unresolved or SubmitError."""
