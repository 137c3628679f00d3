"""Disabling and enabling people, written once for Pool and AsyncPool."""

from contextlib import suppress
from dataclasses import dataclass

from ...config import knobs
from ...config.errors import suggestion
from ...protocol.commands.users import (
    DescribeUser,
    DisableUser,
    EnableUser,
    ListDisabledUsers,
    UserEntries,
    UserEntry,
    ids_of,
)
from ...protocol.identity import Role, Service
from ...protocol.wire.command import Command
from .._errors import PoolError, RefusedError
from .._rpc.connect import LocalNode
from .._rpc.gather import gather
from .priorities import priorities
from .tokens import ask as ask_token
from .tokens import listing as list_tokens

_IN_THE_POOL = ("valid", "connected")


@dataclass(frozen=True, kw_only=True)
class DisabledUser:
    name: str  # `name@domain`, or `name` for that name in every domain.
    since: float
    by: str
    reason: str


@dataclass(frozen=True, kw_only=True)
class UserChange:
    """What disabling or enabling has done on the submit nodes that answered."""

    names: list[str]  # With their domains: the users that the pool knows by that name.
    jobs: int  # Held, or released.
    running: int
    unreached: dict[str, str]  # The other submit nodes, and why. Each follows when it hears of it.


class _Survey:
    """What the pool knows of a name."""

    def __init__(self, name: str) -> None:
        self.name, self.everyone = name, set[str]()
        self.held = self.running = 0
        self.unreached: dict[str, str] = {}

    @property
    def names(self) -> list[str]:
        return sorted(user for user in self.everyone if self.name in ids_of(user))

    def change(self, jobs: int) -> UserChange:
        unreached = dict(sorted(self.unreached.items()))
        return UserChange(names=self.names, jobs=jobs, running=self.running, unreached=unreached)


async def disabled_users(node: LocalNode) -> list[DisabledUser]:
    entries = await _ask(node, ListDisabledUsers())
    return [
        DisabledUser(name=each.id, since=each.changed, by=each.by, reason=each.reason) for each in entries
    ]


async def disable(node: LocalNode, name: str, reason: str, force: bool) -> UserChange:
    name, listed = _as_id(name), await _ask(node, ListDisabledUsers())
    if not force and all(entry.id != name for entry in listed):
        await _check_known(node, await _survey(node, name, []))
    after = await _survey(node, name, await _ask(node, DisableUser(name, reason)))
    return after.change(after.held)


async def enable(node: LocalNode, name: str) -> UserChange:
    name = _as_id(name)
    await _ask(node, ListDisabledUsers())
    before = await _survey(node, name, [])
    after = await _survey(node, name, await _ask(node, EnableUser(name)))
    return after.change(max(0, before.held - after.held))


def _as_id(name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a user's name is a str, not {type(name).__name__}")
    return ids_of(name)[0] if "@" in name else name


async def _ask(node: LocalNode, request: Command[UserEntries]) -> list[UserEntry]:
    return (await ask_token(node, request, what="users", listing="user list")).entries


async def _check_known(node: LocalNode, survey: _Survey) -> None:
    if survey.names:
        return
    with suppress(PoolError):  # It also knows those whose submit node is off.
        survey.everyone.update(ad["Name"] for ad in await priorities(node) if not ad["IsAccountingGroup"])
    if not survey.names:
        known = {id for user in survey.everyone for id in ids_of(user)}
        absent = f" (not asked: {', '.join(sorted(survey.unreached))})" if survey.unreached else ""
        remedy = suggestion(survey.name, known, "Check the spelling.")
        raise RefusedError(
            f"nobody was disabled: no token, job or account on a submit node{absent} has the name "
            f"{survey.name!r:.80}. {remedy} To disable that name all the same, add -force."
        )


async def _survey(node: LocalNode, name: str, changes: list[UserEntry]) -> _Survey:
    survey, tokens = _Survey(name), await list_tokens(node)
    survey.everyone.update(token.user for token in tokens if token.user)
    config = await node.transport.offload(node.config)
    timeout_s = config[knobs.Q_QUERY_TIMEOUT]
    joined = (each for each in tokens if each.node and each.state in _IN_THE_POOL)
    schedds: list[str | None] = [each.node for each in joined if Role.SUBMIT in each.roles]
    if not node.has_role or Role.SUBMIT in node.roles:
        schedds.append(None)

    async def ask(schedd: str | None) -> None:
        there, request = node.with_schedd(schedd, timeout_s), DescribeUser(name, changes)
        try:
            described = await there.call(Service.SCHEDD, request, timeout_s=timeout_s)
        except PoolError as error:
            survey.unreached[schedd or config.text("FULL_HOSTNAME") or "this node"] = str(error).rstrip(".")
            return
        survey.everyone.update(described.names)
        survey.held += described.held
        survey.running += described.running

    await gather(node.transport, ask, schedds)
    return survey
