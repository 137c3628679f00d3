"""Central settings, written once for Pool and AsyncPool."""

import os
from collections.abc import Callable, Iterable
from typing import Any

from ...config.central import consent_text
from ...config.home import CONSENT_FILE, read_roles
from ...config.reading import decode_lines
from ...protocol.commands.central import (
    MAX_SETTINGS_BYTES,
    ListMembers,
    ListRevisions,
    MemberListed,
    MoveNodes,
    Revision,
    SetSettings,
    UndoSettings,
)
from ...protocol.commands.master import Reconfigure
from ...protocol.identity import Role, Service
from ...protocol.util.files import write_whole
from ...protocol.wire.codec import decode
from ...protocol.wire.command import Command, Reply
from .._admin_results import CentralNode, CentralRevision
from .._errors import PoolError
from .._jobs.selection import as_list
from .._rpc.connect import LocalNode
from .tokens import ask


async def store(node: LocalNode, group: str, text: str, source: str) -> CentralRevision:
    text = "\n".join(decode_lines(text, source))
    if len(text.encode(errors="replace")) > MAX_SETTINGS_BYTES:
        raise PoolError(f"{source} is over {MAX_SETTINGS_BYTES >> 10} KiB, the limit for a group's settings.")
    stored = await _ask(node, SetSettings(group, text, source))
    return _revision(stored.revision, stored.warnings)


async def undo(node: LocalNode, group: str) -> CentralRevision:
    return _revision((await _ask(node, UndoSettings(group))).revision)


async def revisions(node: LocalNode, group: str | None) -> list[CentralRevision]:
    found: list[Revision] = []
    await _ask(node, ListRevisions(group or ""), lambda item: found.append(decode(Revision, item)))
    return list(map(_revision, found))


async def nodes(node: LocalNode, group: str | None) -> list[CentralNode]:
    found: list[MemberListed] = []
    await _ask(node, ListMembers(group or ""), lambda item: found.append(decode(MemberListed, item)))
    return list(map(_member, sorted(found, key=lambda each: (each.group, each.name))))


async def move(node: LocalNode, group: str | None, which: Iterable[str]) -> list[str]:
    return (await _ask(node, MoveNodes(as_list(which), group or ""))).nodes


async def consent(node: LocalNode, accepts: bool) -> None:
    """It is a file and no command, so that nobody can consent from afar."""
    roles, path = read_roles(node.home), node.home / CONSENT_FILE
    if not roles or not roles.name or Role.USER in roles.roles:
        raise PoolError("only an execute or submit node that has joined a pool takes central settings.")

    text = consent_text(accepts)
    try:
        await node.transport.offload(lambda: write_whole(path, text, 0o644, suffix=f".{os.getpid()}"))
    except OSError as error:
        raise PoolError(
            f"{path} cannot be written ({error.strerror}). Run this as the account that runs the master."
        ) from None
    if node.is_running():
        try:
            await node.call(Service.MASTER, Reconfigure())
        except PoolError as error:
            if accepts:  # A withdrawal needs no order, which central settings might forbid.
                raise PoolError(f"the consent counts from the next reconfig or start, as: {error}") from None


async def _ask(
    node: LocalNode, request: Command[Reply], on_item: Callable[[Any], object] | None = None
) -> Reply:
    return await ask(node, request, on_item, what="central settings", listing="central status")


def _revision(revision: Revision, warnings: Iterable[str] = ()) -> CentralRevision:
    return CentralRevision(
        group=revision.group,
        number=revision.number,
        text=revision.text,
        created=revision.created,
        author=revision.author,
        warnings=tuple(warnings),
    )


def _member(member: MemberListed) -> CentralNode:
    report = member.report
    return CentralNode(
        node=member.name,
        group=member.group,
        is_connected=member.is_connected,
        state=member.state.value,
        revision=report.number if report.revision and report.group == member.group else None,
        reason=member.reason,
        waiting=tuple(report.waiting),
        overridden=tuple(report.overridden),
        warnings=tuple(report.warnings),
    )
