"""Join tokens and the pool key, written once for Pool and AsyncPool."""

from collections.abc import Callable, Iterable
from typing import Any

from ...protocol.commands.membership import (
    JOINABLE_ROLES,
    CreateToken,
    ListTokens,
    Readmit,
    RenewToken,
    RetireKeys,
    RevokeToken,
    RotateKey,
    TokenEntry,
    TokenListed,
)
from ...protocol.commands.revocations import ConfirmRestore
from ...protocol.host import own_person
from ...protocol.identity import Role, Service
from ...protocol.wire.codec import decode
from ...protocol.wire.command import Command, Reply
from .._admin_results import NewToken, RestoredRecord, Token
from .._errors import PoolError
from .._jobs.selection import as_list
from .._rpc.connect import LocalNode

_DAY_S = 24 * 3600
NODE_TOKEN_LIFE_S, USER_TOKEN_LIFE_S = 7 * _DAY_S, 365 * _DAY_S


async def create(
    node: LocalNode,
    role: str,
    lifetime_s: float | None,
    max_uses: int | None,
    subnets: Iterable[str],
    user: str,
    uid_domain: str,
    addresses: Iterable[str],
    note: str,
    group: str,
) -> NewToken:
    roles = _roles(role)
    if lifetime_s is None:
        lifetime_s = USER_TOKEN_LIFE_S if Role.USER in roles else NODE_TOKEN_LIFE_S
    request = CreateToken(
        roles,
        None if lifetime_s == float("inf") else lifetime_s,
        max_uses,
        as_list(subnets),
        user,
        uid_domain,
        as_list(addresses),
        note,
        group=group,
        person=own_person(),
    )
    created = await ask(node, request)
    return NewToken(
        **vars(_token(created.entry, "valid")), text=created.token, managers=tuple(created.managers)
    )


async def listing(node: LocalNode) -> list[Token]:
    found: list[TokenListed] = []
    await ask(node, ListTokens(), lambda item: found.append(decode(TokenListed, item)))
    return [_token(each.entry, each.state, each.is_reset) for each in found]


async def revoke(node: LocalNode, which: str, keep_nodes: bool) -> list[str]:
    return (await ask(node, RevokeToken(which, keep_nodes))).nodes


async def renew(node: LocalNode, which: str, lifetime_s: float | None) -> Token:
    lifetime_s = NODE_TOKEN_LIFE_S if lifetime_s is None else lifetime_s
    entry = (await ask(node, RenewToken(which, None if lifetime_s == float("inf") else lifetime_s))).entry
    return _token(entry, entry.state(entry.created))


async def readmit(node: LocalNode, which: str) -> None:
    await ask(node, Readmit(which))


async def confirm_restore(node: LocalNode, is_dry_run: bool) -> RestoredRecord | None:
    report = await ask(node, ConfirmRestore(is_dry_run))
    if report.backup_date is None:
        return None
    return RestoredRecord(
        backup_date=report.backup_date,
        known_until=report.known_until,
        witnesses=tuple(report.witnesses),
        with_other_key=tuple(report.with_other_key),
        disabled_users=tuple(report.disabled_users),
    )


async def rotate_key(node: LocalNode) -> int:
    return (await ask(node, RotateKey())).behind


async def retire_keys(node: LocalNode) -> int:
    return (await ask(node, RetireKeys())).behind


async def ask(
    node: LocalNode,
    request: Command[Reply],
    on_item: Callable[[Any], object] | None = None,
    *,
    what: str = "tokens",
    listing: str = "token list",
) -> Reply:
    if node.has_role and Role.MANAGER not in node.roles:
        raise PoolError(
            f"{what} are kept by the pool's manager, and this node is not it. Run the command there."
        )
    return await node.call(
        Service.COLLECTOR, request, on_item=on_item, advice=f"See with `pycondor {listing}` what was done."
    )


def _roles(text: str) -> list[Role]:
    words = text.lower().replace(",", " ").split() or [""]
    if unknown := [word for word in words if word not in JOINABLE_ROLES]:
        raise ValueError(f"a token's role is execute, submit, both of those, or user; not {unknown[0]!r:.40}")
    return [Role(word) for word in words]


def _token(entry: TokenEntry, state: str, is_reset: bool = False) -> Token:
    return Token(
        id=entry.id,
        roles=tuple(role.value for role in entry.roles),
        state=state,
        key_id=entry.image_key_id if is_reset else entry.key_id,
        created=entry.created,
        expires=entry.expires,
        uses=entry.uses,
        max_uses=entry.most_uses,
        subnets=tuple(entry.subnets),
        user=entry.user,
        uid_domain=entry.uid_domain,
        note=entry.note,
        parent=entry.parent,
        node=entry.name,
        joined_from=entry.joined_from,
        group=entry.group,
        revoked=entry.revoked,
        is_reset=is_reset,
    )
