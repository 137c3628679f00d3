"""Credentials: public claims, and a secret that is their HMAC under a key that the verifier holds.

A token is signed with the pool key. A ticket is signed with the token secret of the node it is for.
The secret is never sent to the verifier, which computes it again from the claims.
"""

import hmac
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from ..errors import Cause, Dismissed, Refused
from ..identity import Peer, Role
from ..wire.codec import decode, encode
from ..wire.frames import pack, unpack
from .credential import Credential as Credential
from .credential import Kind as Kind

CLAIMS_FORMAT = 1
SECRET_BYTES = 32
_REQUIRED = ("key_id", "token_id", "host", "roles")


@dataclass(frozen=True)
class Claims:
    key_id: str  # Of the pool key; in a ticket, the `ticket_key_id` of the callee's token.
    token_id: str
    host: str
    roles: list[Role]
    uid_domain: str = ""  # The domain whose users a submit node may speak for.
    parent_id: str = ""  # The join token that was traded for this one.
    user: str = ""  # `name@domain` for a person, and empty for a node's daemons.
    expires: float | None = None
    alias: str = ""  # The name in DNS when the node joined; for a manager, its CONDOR_HOST.
    format: int = CLAIMS_FORMAT
    subnets: str = ""  # In a ticket for the broker, which sees the caller's address as the collector does.
    # The domain of the pool's users, for a manager or a submit node that was given no `uid_domain`.
    # Unlike that, it gives nobody the use of an account on another node. Pools founded by 0.1.0 have none.
    pool_domain: str = ""

    @property
    def ticket_key_id(self) -> str:
        return f"{self.token_id}.{self.key_id}"

    @property
    def domain(self) -> str:
        return self.uid_domain or self.pool_domain or self.host

    def peer(self) -> Peer:
        user = self.user or (f"condor@{self.host}" if self.host else f"token@{self.token_id}")
        by_name_only = bool(self.user and self.pool_domain and not self.uid_domain)
        roles = frozenset(self.roles)
        return Peer(user, roles, self.host, self.token_id, alias=self.alias, by_name_only=by_name_only)


def read_claims(packed: bytes) -> Claims:
    claims = decode(Claims, unpack(packed))
    if claims.format != CLAIMS_FORMAT:
        raise Refused(
            Cause.DENIED, f"the credential has format {claims.format}, which this version cannot read"
        )
    return claims


def derive_secret(kind: Kind, key: bytes, claims: bytes) -> bytes:
    return hmac.digest(key, kind.encode() + b"\0" + claims, "sha256")


def sign(kind: Kind, key: bytes, claims: Claims) -> Credential:
    # Without what is left at its default, so that a join token stays short.
    packed = pack(
        {
            name: value
            for name, value in encode(claims).items()
            if value not in ("", None) or name in _REQUIRED
        }
    )
    return Credential(kind, packed, derive_secret(kind, key, packed))


def prove(attempt_key: bytes, transcript: bytes) -> bytes:
    """Shows possession of an attempt's key on one connection only, so that many attempts can share it."""
    return derive_secret(Kind.ATTEMPT, attempt_key, transcript)


class Verification(NamedTuple):
    """What follows from claims, if the caller turns out to know their secret."""

    secret: bytes
    peer: Peer
    objection: Dismissed | None = None


# Given the claims and the caller's address.
Judge = Callable[[Claims, str], Dismissed | None]


class Verifier:
    """Gives the secret and the identity behind claims of one kind, for the handshake to test."""

    def __init__(
        self,
        kind: Kind,
        keys: Mapping[str, bytes],
        now: Callable[[], float],
        judge: Judge = lambda claims, ip: None,
    ) -> None:
        self._kind, self._keys, self._now, self._judge = kind, keys, now, judge

    def __call__(self, kind: Kind, packed: bytes, ip: str) -> Verification:
        if kind is not self._kind:
            raise Refused(Cause.DENIED, f"this daemon takes a {self._kind}, not a {kind}")
        claims = read_claims(packed)
        if claims.key_id not in self._keys:
            owner = "pool" if kind is Kind.TOKEN else "node"
            raise Refused(Cause.DENIED, f"the {kind} was made for another {owner}, or with a retired key")
        objection = self._judge(claims, ip)
        if not objection and claims.expires is not None and claims.expires <= self._now():
            objection = Dismissed(f"the {kind} has expired")
        secret = derive_secret(kind, self._keys[claims.key_id], packed)
        return Verification(secret, claims.peer()._replace(claims=packed), objection)
