"""How the archives of a `python_environment` reach the submit node, and from there a machine."""

import re

from ...classad.python_environment import DIGEST
from ..identity import Access
from ..wire.command import Command, Done, command
from ..wire.lazy_dataclass import dataclass


def _check(*digests: str) -> None:
    if not all(re.fullmatch(DIGEST, each) for each in digests):  # They become files' names.
        raise ValueError("an archive is named by its SHA-256")


@dataclass
class ArchivesLacking:
    digests: list[str]


@command(Access.WRITE)
class OfferArchives(Command[ArchivesLacking]):
    """From a client to the schedd, which then keeps these archives while the connection lasts."""

    digests: list[str]

    def __post_init__(self) -> None:
        _check(*self.digests)


@command(Access.WRITE)
class UploadArchive(Command[Done]):
    """From a client to the schedd. Items: a transfer of one file. Answered when it is on disk."""

    digest: str

    def __post_init__(self) -> None:
        _check(self.digest)


@command(Access.LINK)
class FindArchives(Command[ArchivesLacking]):
    """From the schedd to a shadow, like the next two. Those that it has count as just used."""

    digests: list[str]


@command(Access.LINK)
class StoreArchive(Command[Done]):
    """Items: a transfer of one file, which is called `draft` until it has been checked."""

    digest: str
    draft: str


@dataclass
class ArchivesLeft:
    count: int
    dropped: int


@command(Access.LINK)
class DropArchives(Command[ArchivesLeft]):
    """Delete the archives that are not needed, if nobody has used them for that long."""

    needed: list[str]
    unused_s: float


@command(Access.SECRET)
class FetchArchive(Command[Done]):
    """From a starter to an attempt's shadow. Items from the shadow: a transfer of one file."""

    attempt: str
    digest: str
