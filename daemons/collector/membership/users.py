"""The people that the manager knows of: those who are disabled, and the one who runs it."""

from pathlib import Path

from ....protocol.auth.tokens import Claims
from ....protocol.commands.users import (
    DisableUser,
    EnableUser,
    ListDisabledUsers,
    UserEntries,
    UserEntry,
    ids_of,
)
from ....protocol.errors import Cause, Refused
from ....protocol.rpc.connection import Incoming
from ....protocol.rpc.dispatch import Dispatcher
from ...core.platform.world import World
from ...core.runtime.context import Context
from ...core.storage.keys import KEYS_FOLDER
from ...core.storage.state_files import damaged, read_stored, write_stored
from .registry import check_account, check_domain
from .token_store import TokenStore

_LONGEST_REASON = 200
_MOST_ENTRIES = 5000  # They all travel in one message.
FOUNDER_FILE = f"{KEYS_FOLDER}/founder.json"


class UserHandlers:
    def __init__(self, context: Context, store: TokenStore, manager: Claims) -> None:
        self._context, self._store, self._disabled = context, store, context.disabled_users
        self._administrator = f"{context.world.account}@{manager.domain}"
        self._disabled.replace(store.load_users())

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.add(DisableUser, self._disable)
        dispatcher.add(EnableUser, self._enable)
        dispatcher.add(ListDisabledUsers, self._list)

    def check(self, user: str) -> None:
        """Raises Refused if that `name@domain` is disabled."""
        if why := self._disabled.why(user):
            raise Refused(Cause.DENIED, why)

    def commit(self, entries: list[UserEntry]) -> None:
        """Stores them, and tells the submit nodes. Raises Refused."""
        self._store.save_users(entries)
        self._disabled.replace([*self._disabled.entries.values(), *entries])

    async def _disable(self, request: DisableUser, call: Incoming) -> UserEntries:
        name, reason = _checked_name(request.name), " ".join(request.reason.split())
        if name in (*ids_of(self._administrator), *ids_of(call.peer.user)):
            raise Refused(
                Cause.INVALID, f"{name} is you or the account that runs the manager, and cannot be disabled"
            )
        if len(reason) > _LONGEST_REASON or not reason.isprintable():
            raise Refused(Cause.INVALID, f"a reason is plain text, of at most {_LONGEST_REASON} characters")
        earlier = self._disabled.entries.get(name)
        if not earlier and len(self._disabled.entries) >= _MOST_ENTRIES:
            raise Refused(Cause.INVALID, f"the pool keeps a record of at most {_MOST_ENTRIES} disabled users")
        if earlier and earlier.is_disabled and not reason:
            return UserEntries([earlier])
        entry = UserEntry(name, True, self._time_of_change(name), call.peer.user, reason)
        self.commit([entry])
        self._context.log.info("%s disabled %s: %s", call.peer, name, reason or "no reason given")
        return UserEntries([entry])

    async def _enable(self, request: EnableUser, call: Incoming) -> UserEntries:
        name, disabled = _checked_name(request.name), [entry.id for entry in self._all_disabled()]
        if (account := ids_of(name)[1]) in disabled:
            raise Refused(
                Cause.INVALID, f"{account} is disabled in every domain. Run `pycondor user enable {account}`"
            )
        chosen = [each for each in disabled if name in (each, ids_of(each)[1])]
        if not chosen:
            raise Refused(Cause.UNKNOWN, f"{name} is not disabled. `pycondor user list` shows who is")
        entries = [UserEntry(each, False, self._time_of_change(each), call.peer.user) for each in chosen]
        self.commit(entries)
        self._context.log.info("%s enabled %s", call.peer, ", ".join(chosen))
        return UserEntries(entries)

    async def _list(self, request: ListDisabledUsers, call: Incoming) -> UserEntries:
        return UserEntries(sorted(self._all_disabled(), key=lambda entry: entry.changed))

    def _all_disabled(self) -> list[UserEntry]:
        return [entry for entry in self._disabled.entries.values() if entry.is_disabled]

    def _time_of_change(self, name: str) -> float:
        """After the last change, even if the clock has been set back."""
        earlier = self._disabled.entries.get(name)
        return max(self._context.world.now(), earlier.changed + 0.001 if earlier else 0)


def _checked_name(text: str) -> str:
    account, at, domain = text.rpartition("@")
    return f"{check_account(account)}@{check_domain(domain)}" if at else check_account(text)


class Founder:
    """The person who runs a manager whose master is root, or a Windows service.

    Workers that are not root give that person's jobs their account. Root can pose as anyone to them, so this
    trusts nobody new. It is remembered, as a service manager starts the master without saying for whom.
    """

    def __init__(self, context: Context) -> None:
        self.name = ""  # Of a local account; empty while none is known.
        self._context = context
        if context.is_shared and (context.home / FOUNDER_FILE).exists():
            name, uid = read_founder(context.home)
            account = context.world.find_account(name)
            if not account or account.uid == uid:  # Or the name has passed to someone else.
                self.name = name

    def remember(self, name: str) -> bool:
        """Takes someone who has just acted as root here, if they are the first. Says whether they are."""
        context, world = self._context, self._context.world
        if self.name or not context.is_shared or name in ("", world.account):
            return False
        if not (account := world.find_account(name)):
            return False
        self.name = name
        context.log.info("%s runs this manager, so workers that are not root trust that person's jobs", name)
        try:
            write_founder(world, context.home, name, account.uid)
        except OSError as error:
            context.log.warning("Cannot write %s: %s", context.home / FOUNDER_FILE, error.strerror)
        return True


def write_founder(world: World, home: Path, name: str, uid: int) -> None:
    write_stored(world, home / FOUNDER_FILE, {"name": name, "uid": uid})


def read_founder(home: Path) -> tuple[str, int]:
    fields = read_stored(home / FOUNDER_FILE)
    name, uid = fields.get("name"), fields.get("uid")
    if not isinstance(name, str) or not isinstance(uid, int):
        raise damaged(home / FOUNDER_FILE)
    return name, uid
