"""`--join`: trading a join token for this node's own identity."""

import asyncio
import contextlib
import os
from collections.abc import Callable, Sequence

from ....config.central import read_consent
from ....config.home import CENTRAL_FILE, CONSENT_FILE, ROLES_FILE
from ....protocol.auth.join_token import JoinToken, read_join_token
from ....protocol.auth.tokens import SECRET_BYTES, prove
from ....protocol.commands.membership import CheckIn, Enrol, Identity
from ....protocol.errors import Cause, PeerError, Refused
from ....protocol.identity import Role
from ...core.pool.manager_address import dial_collector, manager_addresses
from ...core.runtime.context import Backoff, CannotRun, Context, monotonic
from ...core.storage import keys
from ...host.system import advice, folders, process
from .reimage_detection import MachineId, has_joined_elsewhere, note_machine
from .roles import settle_roles

TIMEOUT_S = 60.0
_CHECK_TIMEOUT_S = 10.0
TOKEN_VARIABLE = "PYCONDOR_JOIN"


def read_token(argument: str | None, say: Callable[[str], None]) -> tuple[JoinToken | None, list[str]]:
    """Gives the token, if there is one, and warnings. Takes it out of the environment. Raises ConfigError.

    `argument` is None without `--join`, and empty if that has no value.
    """
    from_environment = os.environ.pop(TOKEN_VARIABLE, "").strip()
    if argument is None and not from_environment:
        return None, []
    argument = (argument or "").strip()
    value = argument or from_environment
    place = TOKEN_VARIABLE if from_environment and not argument else "--join"
    token = read_join_token(value, place)
    if value.startswith("@"):
        return token, _file_warnings(value[1:])
    if argument and advice.ON_A_TYPED_TOKEN:
        say(advice.ON_A_TYPED_TOKEN)
    return token, process.token_warnings(value)


def _file_warnings(path: str) -> list[str]:
    if not folders.is_open_to_all(os.path.expanduser(path)):
        return []
    return [f"Any user or job here may read the join token in {path}. {advice.to_guard_file(path)}"]


class Joiner:
    """Runs in a master's place, before it. Joining again with the same token changes nothing."""

    def __init__(
        self,
        context: Context,
        token: JoinToken,
        host: str,
        say: Callable[[str], None],
        roles: Sequence[Role] = (),
        timeout_s: float = TIMEOUT_S,
        machine: MachineId | None = None,
        accepts_config: bool = False,
    ) -> None:
        self._timeout_s = timeout_s
        self._machine = machine or MachineId()
        self._accepts_config = accepts_config
        self._context, self._token, self._host, self._say = context, token, host, say
        self._roles = list(roles)

    async def run(self) -> None:
        context = self._context
        joining = context.spawn(self._join(), "join")
        joining.add_done_callback(lambda _: context.stop())
        await context.stopping.wait()
        if not joining.done():
            raise CannotRun("Stopped before the node had joined.")

    async def _join(self) -> None:
        context, home = self._context, self._context.home
        former = keys.find_membership(home)
        if former and not former.managers and (home / ROLES_FILE).exists():
            raise CannotRun(
                f"The node in {home} is a pool's manager, and its nodes would lose it. To run jobs here too, "
                "use --role manager,submit,execute; for a second node, set PYCONDOR_HOME to another folder."
            )
        is_member = former is not None and former.claims.parent_id == self._token.id
        # A submit node's queue is tied to its identity, so that stays with the disk.
        is_worker = former is not None and former.claims.roles == [Role.EXECUTE]
        is_moved = is_worker and has_joined_elsewhere(home, self._machine)
        if former and former.managers and (is_moved or await self._is_a_copy(former)):
            say = context.log.info if is_moved else context.log.warning
            say("This node is a copy of %s, so it takes an identity of its own", former.claims.host)
            former = None
        elif is_member:
            return
        try:
            identity = await self._enrol_with_retries(former)
        except Refused as error:
            if not (is_moved and is_member) or error.cause is Cause.DECLINED:
                raise CannotRun(f"The manager refused the token: {error}.") from None
            context.log.warning("It keeps the identity on its disk after all: %s", error)
            return
        membership = keys.StoredMembership(identity.token, tuple(self._token.managers))
        try:
            if not is_member:  # Any consent was given for another token, and perhaps another pool.
                (home / CONSENT_FILE).unlink(missing_ok=True)
                (home / CENTRAL_FILE).unlink(missing_ok=True)
            keys.write_membership(context.world, home, membership)
            note_machine(context.world, home, self._machine)
            settle_roles(context.world, home, membership.claims.roles)
        except OSError as error:
            raise CannotRun(f"Cannot write the node's identity in {home}: {error.strerror}.") from None
        claims = membership.claims
        roles = " and ".join(claims.roles)
        who = claims.user if Role.USER in claims.roles else f"{claims.host}, to {roles} jobs"
        context.log.info("Joined the pool as %s", who)
        self._say(f"Joined the pool as {who}. From now on, {advice.starter_of(home)} alone starts this node.")
        if identity.group and not (self._accepts_config or read_consent(home)):
            self._say(
                f"Note: it is in the group {identity.group}, but takes none of that group's settings. "
                "To let the manager configure it, and so run programs here: pycondor central accept"
            )

    async def _is_a_copy(self, membership: keys.StoredMembership) -> bool:
        context = self._context
        try:
            async with asyncio.timeout(_CHECK_TIMEOUT_S):
                link = await dial_collector(context, membership.managers, membership.token)
                with contextlib.closing(link):
                    await link.open(CheckIn(context.world.instance(context.home))).receive()
        except (PeerError, TimeoutError) as error:
            return isinstance(error, Refused) and error.cause is Cause.DUPLICATE
        return False

    async def _enrol_with_retries(self, former: keys.StoredMembership | None) -> Identity:
        """Enrols, retrying, as a classroom may boot before its manager does. Raises Refused too."""
        context, backoff = self._context, Backoff(0.2, 3.0)
        nonce = context.world.random.randbytes(SECRET_BYTES)
        deadline = monotonic() + self._timeout_s
        has_warned = False
        while True:
            try:
                return await self._enrol(nonce, former)
            except PeerError as error:
                if isinstance(error, Refused) and error.cause is not Cause.UNAVAILABLE:
                    raise
                port = manager_addresses(context, self._token.managers)[0].port
                advice = (
                    f"Check that the manager is running and that its port {port} is open; "
                    "if it has another address from here, set CONDOR_HOST."
                )
                if monotonic() >= deadline:
                    raise CannotRun(
                        f"Could not join within {self._timeout_s:g} s: {error}. {advice}"
                    ) from None
                if not has_warned:
                    context.log.warning("Cannot join yet, and still trying: %s. %s", error, advice)
                    has_warned = True
            await asyncio.sleep(backoff.next_s())

    async def _enrol(self, nonce: bytes, former: keys.StoredMembership | None) -> Identity:
        context, token = self._context, self._token
        with contextlib.closing(await dial_collector(context, token.managers, token.credential)) as collector:
            request = Enrol(self._host, context.world.account, nonce, roles=self._roles)
            request.machine = self._machine.secret(self._host, context.home)
            if former:
                request.former = former.token.claims
                request.proof = prove(former.token.secret, collector.established.transcript)
            return await collector.call(request)
