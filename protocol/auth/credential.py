"""The record that carries a token or a ticket. It is apart from `tokens.py`, which is slow to import."""

from enum import StrEnum

from ..wire.lazy_dataclass import dataclass, field


class Kind(StrEnum):
    TOKEN = "token"
    TICKET = "ticket"
    ATTEMPT = "attempt"  # The claims are an attempt's id, and the secret is its key.


@dataclass(frozen=True)
class Credential:
    kind: Kind
    claims: bytes
    secret: bytes = field(repr=False)
