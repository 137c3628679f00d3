"""Whose jobs a caller's are, and whether the caller may also change other people's."""

from collections.abc import Callable
from functools import cache
from typing import NamedTuple

from ...classad import ClassAd
from ...classad.privacy import public_view
from ...protocol.auth.tokens import Claims
from ...protocol.identity import Access, Peer, Role
from ...protocol.rpc.dispatch import Dispatcher
from ..core.jobs.accounts import Accounts, foreign_user, is_foreign_user, person_of
from ..core.runtime.context import Context
from .holds.known_accounts import KnownAccounts
from .queue.model import Cluster

View = Callable[[str, ClassAd], ClassAd]  # From a job's owner and its ad to what one caller may see of it.


class Caller(NamedTuple):
    """Who sent a command, as far as the queue's jobs are concerned."""

    owner: str  # Of the jobs that they submit now.
    person: str  # As `person_of` gives it.
    account: str  # That person's on this node, if any.
    by_name_only: bool

    def is_user_of(self, owner: str) -> bool:
        """Whether that owner's jobs are this person's, to list, hold, release and remove."""
        return owner in (self.owner, self.account) or (is_foreign_user(owner) and self._is_same_person(owner))

    def owns(self, owner: str) -> bool:
        """Whether they may also read those jobs' files, and change what the jobs run."""
        return owner == self.owner or (not self.by_name_only and self.is_user_of(owner))

    def _is_same_person(self, owner: str) -> bool:
        return f"{owner}:".startswith(f"{self.person}:")


def from_there(peer: Peer, cluster: Cluster) -> str:
    """Ends a refusal with the remedy, for someone who is refused a job that bears their own name."""
    if not peer.by_name_only or peer.user != cluster.owner_name:
        return ""
    return f" from {peer.host}, which shares no accounts with this node; do it where the job was submitted"


class Owners:
    def __init__(
        self,
        context: Context,
        accounts: Accounts,
        known_accounts: KnownAccounts,
        node: Claims,
        dispatcher: Dispatcher,
    ) -> None:
        self._context, self._accounts, self._dispatcher = context, accounts, dispatcher
        self._domain = node.domain.lower()
        self._known_accounts = known_accounts

    def owner(self, peer: Peer) -> str:
        """From afar, only an ordinary user of this node's own domain acts as the local account."""
        if peer.by_name_only:
            return f"{self._as_foreign_user(peer)}:{peer.host}"
        if not peer.node:
            is_local = not self._context.is_shared or self._can_act_as(peer.account)
        else:
            is_local = self._has_account(peer)
        return peer.account if is_local else self._as_foreign_user(peer)

    def caller(self, peer: Peer) -> Caller:
        owner = self.owner(peer)
        account = peer.account if peer.by_name_only and self._has_account(peer) else ""
        return Caller(owner, person_of(owner, self._domain), account, peer.by_name_only)

    def lends_account_to(self, peer: Peer) -> bool:
        """Whether the caller's jobs run under a spare account here, as root's do on a shared node."""
        return self._context.is_shared and not self._accounts.can_run_as(self.owner(peer))

    def _as_foreign_user(self, peer: Peer) -> str:
        return foreign_user(f"{peer.account}@{peer.domain.lower()}")

    def _has_account(self, peer: Peer) -> bool:
        is_ours = peer.domain.lower() == self._domain and peer.account not in self._accounts.withdrawn
        return is_ours and self._accounts.can_run_as(peer.account)

    def _can_act_as(self, name: str) -> bool:
        account = self._context.world.find_account(name)
        return account is not None and not account.needs_password and name not in self._accounts.withdrawn

    def is_admin(self, peer: Peer) -> bool:
        return self._has_level(peer, Access.ADMINISTRATOR)

    def view_for(self, peer: Peer) -> View:
        """Every ad that is sent to a caller, or that their constraint is tried on, must go through this."""
        if self.is_admin(peer):
            return lambda owner, ad: ad
        # An execute node may take any name, and so give its guests the names of this node's users.
        if Role.USER not in peer.roles and not self._has_level(peer, Access.WRITE):
            return lambda owner, ad: public_view(ad)
        owns = cache(self.caller(peer).owns)
        is_earlier = self._known_accounts.is_from_earlier_account
        return lambda owner, ad: ad if owns(owner) and not is_earlier(owner, ad) else public_view(ad)

    def _has_level(self, peer: Peer, level: Access) -> bool:
        policy = self._dispatcher.policy
        return policy is not None and policy.allows(peer, level)
