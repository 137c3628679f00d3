"""The commands that change who belongs to the pool, and the keys that prove it."""

import asyncio
import contextlib
import dataclasses
import hashlib
import hmac
import math
from collections.abc import Callable
from functools import lru_cache, partial

from ....config import knobs
from ....protocol.auth.join_token import JoinToken
from ....protocol.auth.tokens import (
    Claims,
    Credential,
    Kind,
    Verifier,
    derive_secret,
    prove,
    read_claims,
    sign,
)
from ....protocol.commands.membership import (
    CheckIn,
    CreateToken,
    Enrol,
    Identity,
    KeysChanged,
    ListTokens,
    Readmit,
    Rekey,
    RenewToken,
    RetireKeys,
    RevokeToken,
    RotateKey,
    Started,
    TokenCreated,
    TokenEntry,
    TokenListed,
    TokenRenewed,
    TokensRevoked,
)
from ....protocol.errors import Cause, Dismissed, Refused
from ....protocol.host import own_person
from ....protocol.identity import Peer, Role
from ....protocol.net.addresses import LOOPBACK, Address, is_loopback
from ....protocol.net.network import outward_ips
from ....protocol.rpc.connection import Incoming
from ....protocol.rpc.dispatch import Dispatcher
from ....protocol.wire.codec import encode
from ....protocol.wire.command import Done
from ...core.pool.manager_address import condor_host
from ...core.runtime.context import Context, wait_for
from ...core.storage import keys
from .registry import JoinRequest, Registry, claims_of, is_reset, needed_keys
from .sessions import DaemonSessions, spread_for
from .token_store import REGISTRY_FILE, TokenStore
from .users import Founder, UserHandlers

_MOST_ADDRESSES = 6
_LONGEST_SLEEP_S = 3600.0  # The time of day can jump.
_LEAST_NONCE_BYTES = 16
_DNS_TIMEOUT_S = 1.5
_BURST_S = 0.1  # A classroom that enrols at once gets one review.


class MembershipService:
    def __init__(
        self, context: Context, manager: Claims, sessions: DaemonSessions, collector_port: Callable[[], int]
    ) -> None:
        self._context, self._world, self._manager = context, context.world, manager
        self.sessions, self._collector_port = sessions, collector_port
        self.pool_keys = keys.read_pool_keys(context.home)  # By id, the newest last.
        self._manager_key_id = manager.key_id
        self.has_saved = asyncio.Event()  # Set when the registry or the keys have been written.
        self._store = TokenStore(context.world, context.home / REGISTRY_FILE)
        self.registry = Registry(self._store.load(), self._save, manager)
        self._founder = Founder(context)
        self._founder.remember(own_person())
        self._announce_manager_users()
        self.users = UserHandlers(context, self._store, manager)
        self.verify = Verifier(Kind.TOKEN, self.pool_keys, context.world.now, self._objection)
        self._needs_review = asyncio.Event()
        self._reviewed: tuple[set[str], list[str]] | None = None
        self._review()
        self._earlier_spread_s = spread_for(len(self.registry.entries) - len(self.dismissed()))
        context.spawn(self._review_at_expiry(), "expire tokens")

    def serve(self, dispatcher: Dispatcher) -> None:
        self.users.serve(dispatcher)
        dispatcher.add(CheckIn, self._check_in)
        dispatcher.add(Enrol, self._enrol)
        dispatcher.add(Started, self._started)
        dispatcher.add(Rekey, self._rekey)
        dispatcher.add(CreateToken, self._create)
        dispatcher.add(ListTokens, self._list)
        dispatcher.add(RevokeToken, self._revoke)
        dispatcher.add(RenewToken, self._renew)
        dispatcher.add(Readmit, self._readmit)
        dispatcher.add(RotateKey, self._rotate)
        dispatcher.add(RetireKeys, self._retire)

    def amend(self, entries: list[TokenEntry]) -> None:
        """Takes in what happened after the backup that the record came from. Raises Refused."""
        self.registry.commit(*entries)
        self._review()
        self._needs_review.set()

    def allow_for_outage(self, outage_s: float) -> None:
        """Allows for nodes that were kept out that long after the collector's start, and may be running."""
        self._earlier_spread_s += math.ceil(outage_s)

    def dismissed(self) -> set[str]:
        return self.registry.dismissed(self._world.now())

    def spread_s(self, was_seen: bool) -> float:
        """The longest that a machine has been told to wait before it comes back."""
        return self.sessions.spread_s if was_seen else self._earlier_spread_s

    def secret_of(self, node: Peer) -> bytes:
        return derive_secret(Kind.TOKEN, self.pool_keys[token_of(node).key_id], node.claims)

    def subnets_of(self, node: Peer) -> list[str]:
        entry = self.registry.entries.get(node.node)
        return entry.subnets if entry else []

    @property
    def _key_id(self) -> str:
        return next(reversed(self.pool_keys))

    def _save(self, entries: list[TokenEntry]) -> None:
        self._store.save(entries)
        self.has_saved.set()

    def _sign(self, claims: Claims) -> Credential:
        return sign(Kind.TOKEN, self.pool_keys[claims.key_id], claims)

    def _objection(self, claims: Claims, ip: str) -> Dismissed | None:
        return self.registry.objection(claims, ip, self._world.now())

    async def _check_in(self, request: CheckIn, call: Incoming) -> Done:
        # Only this shows that a node has its new token on disk.
        if token_of(call.peer).key_id == self._key_id and len(self.pool_keys) > 1:
            if call.peer.node == self._manager.token_id:
                self._manager_key_id = self._key_id
            self.registry.rekeyed(call.peer.node, self._key_id)
            self._needs_review.set()
        return await self.sessions.check_in(request, call)

    async def _enrol(self, request: Enrol, call: Incoming) -> Identity:
        """Trades a join token for a node's own token. A repeated request gets the same identity."""
        if len(request.nonce) < _LEAST_NONCE_BYTES:
            raise Refused(Cause.INVALID, f"the nonce is shorter than {_LEAST_NONCE_BYTES} bytes")
        parent, ip = token_of(call.peer), call.peer.ip
        alias = await self._name_in_dns(ip)
        seed = b"node\0" + call.peer.claims + request.nonce
        node_id = hmac.digest(self.pool_keys[parent.key_id], seed, "sha256")[:8].hex()
        machine = hashlib.sha256(request.machine).digest()[:16].hex() if request.machine else ""
        former_id = self._proven_former_id(request, call)
        self.registry.check_gives(parent.token_id, request.roles)
        if Role.USER in (token := self.registry.entries[parent.token_id]).roles:
            self.users.check(token.user or f"{request.account}@{request.host}")
        if node_id not in self.registry.entries:
            earlier = await self._former_identity(parent.token_id, machine, former_id)
            if earlier and earlier.parent == parent.token_id and not earlier.takes_passwords:
                return self._restore_identity(earlier.id, ip)
            former_id = earlier.id if earlier else former_id
        joining = JoinRequest(request.host, request.account, ip, alias, former_id, machine)
        entry = self.registry.enrol(parent.token_id, node_id, joining, self._key_id, self._world.now())
        roles = " and ".join(entry.roles)
        self._context.log.info("%s enrolled from %s, as %s, by token %s", entry.name, ip, roles, entry.parent)
        if entry.expires or former_id:  # A review looks at every node.
            self._needs_review.set()
        return self._issue_identity(entry)

    def _issue_identity(self, entry: TokenEntry) -> Identity:
        if entry.machine:
            self.sessions.expect(entry.id)
        return Identity(self._sign(claims_of(entry, self._key_id)), entry.group)

    async def _former_identity(self, parent_id: str, machine: str, former_id: str) -> TokenEntry | None:
        """Finds the identity that the machine had. Not one that is running: then two machines look alike."""
        for entry in self.registry.former_identities(parent_id, machine, self._world.now()):
            if former_id and entry.id != former_id and entry.parent != parent_id:
                continue  # It has said which identity it gives up.
            is_given_up = entry.id == former_id and entry.parent != parent_id
            if is_given_up or not await self.sessions.is_running(entry.id, self._earlier_spread_s):
                self.registry.former_identities(parent_id, machine, self._world.now())  # Barred meanwhile?
                return entry
        return None

    def _restore_identity(self, node_id: str, ip: str) -> Identity:
        log, was_known = self._context.log, self.registry.entries[node_id].reset_at is not None
        entry = self.registry.restore_identity(node_id, ip, self._world.now())
        log.info("%s came back from %s with a reset disk, and has its identity again", entry.name, ip)
        if not was_known and self.registry.entries[entry.parent].expires:
            log.warning(
                "%s needs the join token after each reset, and that token expires. "
                "To keep it: pycondor token renew %s -expires never",
                *(entry.name, entry.parent),
            )
        return self._issue_identity(entry)

    async def _started(self, request: Started, call: Incoming) -> Done:
        if self.registry.started(token_of(call.peer).token_id, request, self._world.now()):
            self._context.log.info("The disk of %s has been reset since it last started", call.peer.host)
            self._needs_review.set()
        return Done()

    async def _name_in_dns(self, ip: str) -> str:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_DNS_TIMEOUT_S):
                return "" if is_loopback(ip) else await self._world.offload(partial(self._world.name_of, ip))
        return ""

    def _proven_former_id(self, request: Enrol, call: Incoming) -> str:
        former = request.former and read_claims(request.former)
        if not former or not former.parent_id or former.key_id not in self.pool_keys:
            return ""
        secret = derive_secret(Kind.TOKEN, self.pool_keys[former.key_id], request.former)
        expected = prove(secret, call.connection.established.transcript)
        return former.token_id if hmac.compare_digest(expected, request.proof) else ""

    async def _rekey(self, request: Rekey, call: Incoming) -> Identity:
        return Identity(self._sign(dataclasses.replace(token_of(call.peer), key_id=self._key_id)))

    async def _create(self, request: CreateToken, call: Incoming) -> TokenCreated:
        config = self._context.config
        if self._context.launch.is_personal:
            raise Refused(
                Cause.INVALID,
                "a personal pool cannot be reached by other machines. "
                "Stop it, and start it with: pycondor-master --role manager,submit,execute",
            )
        managers, token_id = self._addresses(request.addresses), self._world.random.randbytes(8).hex()
        domain = config[knobs.UID_DOMAIN] if config.is_set(knobs.UID_DOMAIN.name) else ""
        if request.user:
            self.users.check(self.registry.full_name(request.user))
        if request.node_lifetime_s:
            self.registry.forget_pilots(self._world.now(), self._store.delete)
        entry = self.registry.create(request, token_id, self._key_id, domain, self._world.now())
        roles = " and ".join(entry.roles)
        self._context.log.info("%s made the join token %s, for %s", call.peer, entry.id, roles)
        is_root_here = not call.peer.claims and Role.ADMIN in call.peer.roles
        if is_root_here and self._founder.remember(request.person):
            self._announce_manager_users()
        self._needs_review.set()
        token = JoinToken(managers, self._sign(claims_of(entry, self._key_id)))
        return TokenCreated(entry, token.text(), [str(address) for address in managers])

    def _announce_manager_users(self) -> None:
        names = filter(None, (self._world.account, self._founder.name))
        self.sessions.announce_manager_users([f"{name}@{self._manager.domain.lower()}" for name in names])

    def _addresses(self, chosen: list[str]) -> list[Address]:
        port = self._collector_port()
        if len(chosen) > _MOST_ADDRESSES:
            raise Refused(Cause.INVALID, f"a token can hold at most {_MOST_ADDRESSES} addresses")
        try:
            if chosen:
                return [Address.parse(text, port) for text in chosen]
        except ValueError as error:
            raise Refused(Cause.INVALID, str(error)) from None
        if configured := condor_host(self._context.config, port):
            return [configured]
        if host := self._context.launch.interface.host:
            return [Address(host, port)]
        # The name last: it may be unknown elsewhere, but it outlives a change of address.
        hosts = outward_ips(self._world.network)[: _MOST_ADDRESSES - 1] or [LOOPBACK]
        with contextlib.suppress(ValueError):
            hosts.append(Address.parse(self._manager.host, port).host)
        return [Address(host, port) for host in hosts]

    async def _list(self, request: ListTokens, call: Incoming) -> Done:
        for entry in list(self.registry.entries.values()):
            state = entry.state(now := self._world.now())
            if state == "valid":
                state = "retired" if entry.key_id not in self.pool_keys else state
                state = "connected" if self.sessions.is_present(entry.id) else state
                state = "disabled" if self._context.disabled_users.why(entry.user) else state
            await call.send(encode(TokenListed(entry, state, is_reset(entry, now))))
        return Done()

    async def _revoke(self, request: RevokeToken, call: Incoming) -> TokensRevoked:
        entry, nodes = self.registry.revoke(request.which, self._world.now(), keep_nodes=request.keep_nodes)
        names = [node.name for node in nodes]
        self._context.log.info(
            "%s revoked the token %s, and %d nodes: %s", call.peer, entry.id, len(names), names[:20]
        )
        self._review()
        return TokensRevoked(entry, names)

    async def _renew(self, request: RenewToken, call: Incoming) -> TokenRenewed:
        entry = self.registry.renew(request.which, request.lifetime_s, self.pool_keys, self._world.now())
        self._context.log.info("%s renewed the join token %s", call.peer, entry.id)
        self._needs_review.set()
        return TokenRenewed(entry)

    async def _readmit(self, request: Readmit, call: Incoming) -> TokenRenewed:
        entry = self.registry.readmit(request.which)
        self._context.log.info("%s lets the machine of %s join again", call.peer, entry.name)
        return TokenRenewed(entry)

    async def _rotate(self, request: RotateKey, call: Incoming) -> KeysChanged:
        self._replace_keys(self.pool_keys | keys.new_pool_key(self._world))
        self._context.log.info("%s made the new pool key %s", call.peer, self._key_id)
        self._review()
        return KeysChanged(self._key_id, len(self._behind()))

    async def _retire(self, request: RetireKeys, call: Incoming) -> KeysChanged:
        if self._manager_key_id != self._key_id:
            raise Refused(Cause.UNAVAILABLE, "the manager itself has yet to take the new key. Try again")
        changed = KeysChanged(self._key_id, len(self._behind()))
        self._retire_older_keys()
        self._review()
        return changed

    def _behind(self) -> list[TokenEntry]:
        older, now = self.pool_keys.keys() - {self._key_id}, self._world.now()
        return [each for each in self.registry.behind(self._key_id, now) if needed_keys(each, now) & older]

    def _retire_older_keys(self) -> None:
        if older := list(self.pool_keys)[:-1]:
            self._replace_keys({self._key_id: self.pool_keys[self._key_id]})
            self._context.log.info("Retired the pool keys %s", ", ".join(older))

    def _replace_keys(self, pool_keys: dict[str, bytes]) -> None:
        try:
            keys.write_pool_keys(self._world, self._context.home, pool_keys)
        except OSError as error:
            raise Refused(Cause.UNAVAILABLE, f"the manager cannot write its keys: {error.strerror}") from None
        self.pool_keys.clear()  # In place, for the verifier.
        self.pool_keys.update(pool_keys)
        self.has_saved.set()

    def _review(self) -> None:
        """Acts on what has been revoked, has expired or has re-keyed."""
        if len(self.pool_keys) > 1 and self._manager_key_id == self._key_id and not self._behind():
            with contextlib.suppress(Refused):  # The next review tries again.
                self._retire_older_keys()
        dismissed = self.registry.dismissed(self._world.now())
        if self._reviewed == (dismissed, list(self.pool_keys)):
            return
        self._reviewed = dismissed, list(self.pool_keys)

        def is_invalid(peer: Peer) -> bool:
            return bool(peer.node) and (peer.node in dismissed or token_of(peer).key_id not in self.pool_keys)

        self._context.endpoint.cut("its token is no longer valid", is_invalid)
        dismissed_nodes = {id for id in dismissed if self.registry.entries[id].parent}
        self.sessions.announce(list(self.pool_keys), dismissed_nodes)

    async def _review_at_expiry(self) -> None:
        while True:
            expiry = self.registry.next_expiry(now := self._world.now())
            await wait_for(self._needs_review, expiry and min(expiry - now + 0.01, _LONGEST_SLEEP_S))
            await asyncio.sleep(_BURST_S)
            self._needs_review.clear()
            self._review()


def token_of(peer: Peer) -> Claims:
    if not peer.claims:
        raise Refused(Cause.DENIED, f"{peer} has no token; this command is for a node's daemons")
    return _read_known_claims(peer.claims)


_read_known_claims = lru_cache(maxsize=2**15)(read_claims)
