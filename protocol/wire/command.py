"""A command is declared once; its encoding, checking, access level and reply type follow from that."""

from collections.abc import Callable
from typing import Any, ClassVar, Generic, TypeVar, dataclass_transform, get_args

from ..identity import Access, Role
from .lazy_dataclass import dataclass, field

Reply = TypeVar("Reply")


class Command(Generic[Reply]):
    """A request, with the type of its reply. Its class name and its field names are the wire format."""

    __slots__ = ()
    access: ClassVar[Access]
    caller_role: ClassVar[Role | None]
    reply_type: ClassVar[type[Any]]


C = TypeVar("C", bound=Command[Any])


@dataclass_transform(field_specifiers=(field,))
def command(access: Access, role: Role | None = None) -> Callable[[type[C]], type[C]]:
    """Declares a command, and the access that its caller needs.

    `role` narrows a level that several roles share, such as DAEMON.
    """

    def declare(kind: type[C]) -> type[C]:
        kind.access, kind.caller_role = access, role
        (kind.reply_type,) = get_args(kind.__dict__["__orig_bases__"][0])
        return dataclass(kind, repr=False)  # No repr: commands carry secrets.

    return declare


@dataclass
class Done:
    """The reply to a command that has nothing to report."""


@command(Access.LINK)
class Ping(Command[Done]):
    """Either end of a connection to the other, to learn whether it is alive. Any answer will do."""
