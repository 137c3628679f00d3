"""Whose jobs this machine trusts with its account, and how it runs other people's.

A master that is not root has only its own account. Its owner's jobs get that as it is. Anyone else's starter
is confined, and their jobs are refused until a trial has shown that it can be.
"""

import asyncio
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

from ....classad import ClassAd, Expr
from ....classad.matching import is_true
from ....classad.python_environment import PROGRAMS, VERSIONS
from ....classad.vocabulary import PYTHON_ARCHIVES, Universe
from ....config import knobs
from ....protocol.auth.acl import Policy
from ....protocol.auth.local_handshake import local_address
from ....protocol.auth.tokens import read_claims
from ....protocol.commands.membership import PoolNews
from ....protocol.errors import Cause, Refused
from ....protocol.identity import Peer, Role, Service
from ....protocol.rpc.dispatch import Dispatcher
from ...core.jobs.accounts import foreign_user, is_foreign_user
from ...core.jobs.attributes import text
from ...core.jobs.sandboxes import Sandboxes
from ...core.platform.apptainer import Apptainer
from ...core.platform.isolation import SHARED_MEMORY, TEMPORARY_FOLDERS, Confinement
from ...core.platform.world import Account
from ...core.pool.membership import Membership
from ...core.runtime.context import Context
from ...core.runtime.user_processes import UserProcesses, log_folder, serve_registrations
from ...core.storage.keys import KEYS_FOLDER

_SYSTEM_FOLDERS = (
    *("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32", "/usr", "/etc", "/opt", "/sys"),
    *("/nix/store", "/cvmfs", "/var/lib/apptainer", "/var/apptainer", "/var/cache/fontconfig"),
)
# A starter loads some of it on first use.
_CODE = [str(Path(__file__).parents[3] / name) for name in ("classad", "config", "protocol", "daemons")]
_EVERYONE = "*"
_UNTRIED = "its trial has not ended"
_IS_OTHERS = "member(TARGET.User, MY.UnconfinedUsers) =!= true"
_IS_STANDARD = (
    f"TARGET.JobUniverse =?= {Universe.STANDARD.value}"  # CRIU cannot dump past the seccomp filter.
)
_HAS_IMAGE = "TARGET.ContainerImage =!= undefined || TARGET.DockerImage =!= undefined"
_CONFINED_STARTER = Peer("a confined starter", frozenset())


def private_folders(context: Context) -> list[str]:
    """Those that each sandboxed job is to have to itself, where its starter can mount."""
    config = context.config
    wanted = config[knobs.MOUNT_UNDER_SCRATCH] + [SHARED_MEMORY] * config[knobs.MOUNT_PRIVATE_DEV_SHM]
    if not context.world.is_privileged:
        wanted += TEMPORARY_FOLDERS  # Or a confined job would use its starter's, which outlive it.
    present = {Path(each).resolve() for each in wanted if os.path.isdir(each)}
    # The path of one inside another would be the job's own, and could lead a mount anywhere.
    return sorted(str(each) for each in present if present.isdisjoint(each.parents))


class Confinements:
    def __init__(
        self, context: Context, membership: Membership, sandboxes: Sandboxes, on_change: Callable[[], None]
    ) -> None:
        self._on_change = on_change
        self._context, self._membership, self._sandboxes = context, membership, sandboxes
        trusts_all = _EVERYONE in context.config[knobs.UNCONFINED_USERS]
        self._is_needed = not (context.world.is_privileged or context.launch.is_personal or trusts_all)
        self._error = _UNTRIED
        self._unfit = Expr.parse(_IS_STANDARD)  # True of the jobs that do not run confined.
        self._manager_users: list[str] = []
        self._trial: asyncio.Task[None] | None = None

    async def start(self, starters: UserProcesses) -> None:
        """Listens for confined starters, follows who runs the manager, and begins the trial."""
        if not self._is_needed:
            return
        context = self._context
        # On the startd's own socket, the account would make a confined starter or job an administrator.
        registrations = Dispatcher(Policy(allow={}, deny={}), context.log)
        serve_registrations(registrations, starters)
        await context.endpoint.listen_local(
            context.home, Service.STARTER, lambda _: _CONFINED_STARTER, registrations
        )
        self._membership.on_news.append(self._note_manager_users)
        if self._membership.news:
            self._note_manager_users(self._membership.news)
        self._context.on_reconfig.append(self._begin_trial)
        self._begin_trial()

    def attributes(self, machine: ClassAd) -> dict[str, object]:
        """For the slots, whose ad is otherwise complete."""
        if not self._is_needed:
            return {}
        account, config = self._context.world.account, self._context.config
        own = {
            f"{account}@{domain.lower()}"
            for domain in (self._membership.claims.domain, config[knobs.UID_DOMAIN])
        }
        unfit = _IS_STANDARD if self._runs_containers(machine) else f"{_IS_STANDARD} || {_HAS_IMAGE}"
        pythons = dict(zip(machine[VERSIONS], machine[PROGRAMS], strict=True))
        if len(shown := [version for version, path in pythons.items() if self.shows(path)]) < len(pythons):
            starts = (f"{machine['OpSys']}/{machine['Arch']}/{version}/" for version in shown)
            fits = f'regexp("{"|".join(starts) or "^$"}", TARGET.{PYTHON_ARCHIVES})'
            unfit += f" || (isString(TARGET.{PYTHON_ARCHIVES}) && !{fits})"
        self._unfit = Expr.parse(unfit)
        attributes: dict[str, object] = {
            "UnconfinedUsers": sorted(own | self._trusted_users()),
            "CannotConfine": Expr.parse(_IS_OTHERS if self._error else f"({unfit}) && {_IS_OTHERS}"),
            "Requirements": Expr.parse(f"!CannotConfine && {machine['Requirements']}"),
        }
        if self._error != _UNTRIED:
            attributes["HasConfinement"] = not self._error
            attributes |= {"ConfinementError": self._error} if self._error else {}
        return attributes

    def shows(self, path: str) -> bool:
        """Whether every job here can see a path that has no links."""
        if not self._is_needed:
            return True
        confinement = self._confinement([])
        readable, hidden = (
            max(
                (len(real) for real in map(os.path.realpath, each) if Path(path).is_relative_to(real)),
                default=0,
            )
            for each in (confinement.readable, confinement.hidden)
        )
        return readable > (hidden if hidden > len(os.sep) else 0)

    def owner_for(self, owner: str, schedd: Peer, *, by_name_only: bool) -> str:
        """Gives the owner to run a job for: `owner`, or a separate one whose jobs are confined.

        Any submit node can say that a job is from whoever runs the manager. That is believed only of the
        manager, and of a node that shares its accounts.
        """
        is_by_default = self._is_needed and not self._context.config.is_set(knobs.UNCONFINED_USERS.name)
        if not is_by_default or owner not in map(foreign_user, self._manager_users):
            return owner
        knows_them = Role.MANAGER in schedd.roles or read_claims(schedd.claims).uid_domain
        return owner if knows_them and not by_name_only else f"{owner}:{schedd.host}"

    def check(self, owner: str, job: ClassAd) -> None:
        """Refuses a job that cannot be confined. The slots go by its User, which may be a false one."""
        if not self._confines(owner):
            return
        if self._error == _UNTRIED:
            raise Refused(Cause.DECLINED, "the machine is finding out whose jobs it can take")
        if self._error or is_true(self._unfit.evaluate(ClassAd(), job)):
            cause = self._error or "this kind of job does not run confined there"
            raise Refused(
                Cause.INVALID,
                f"the machine runs this submit node's jobs only confined, and cannot confine this: {cause}. "
                f"To trust every submit node with its account's files and keys, "
                f"add {text(job, 'User'):.100} to UNCONFINED_USERS there, and run `pycondor restart -startd`",
            )

    def account_for(self, owner: str) -> Account | None:
        """Gives the confined account for the owner's starter, or None if their jobs are not confined."""
        if not self._confines(owner):
            return None
        if self._error:
            raise OSError(f"it cannot be confined: {self._error}")
        name = "job-" + hashlib.sha256(ascii(owner).encode()).hexdigest()[:16]
        folders = (self._sandboxes.user_folder(name), log_folder(self._context.launch.log, name))
        confinement = self._confinement(list(map(str, folders)))
        return Account(name, -1, -1, is_ordinary=False, confinement=confinement)

    def _confines(self, owner: str) -> bool:
        return (
            self._is_needed
            and is_foreign_user(owner)
            and owner not in map(foreign_user, self._trusted_users())
        )

    def _trusted_users(self) -> set[str]:
        """Besides the master's own account."""
        config = self._context.config
        if config.is_set(knobs.UNCONFINED_USERS.name):
            return set(config[knobs.UNCONFINED_USERS])
        return set(self._manager_users)

    def _confinement(self, writable: list[str]) -> Confinement:
        context, home = self._context, self._context.home
        hidden = [
            Path.home(),
            home,
            *(context.config[knob] for knob in (knobs.SPOOL, knobs.LOG, knobs.EXECUTE)),
        ]
        socket, seen_as = (str(local_address(home, each)) for each in (Service.STARTER, Service.STARTD))
        return Confinement([*self._readable(), *_CODE], list(map(str, hidden)), writable, socket, seen_as)

    def _readable(self) -> list[str]:
        return [*_SYSTEM_FOLDERS, *self._context.config[knobs.CONFINED_JOB_FOLDERS]]

    def _runs_containers(self, machine: ClassAd) -> bool:
        apptainer = Apptainer.of(machine)
        if not apptainer or not apptainer.uses_namespaces:  # Setuid programs gain nothing in there.
            return False
        return any(Path(apptainer.path).is_relative_to(folder) for folder in self._readable())

    def _note_manager_users(self, news: PoolNews) -> None:
        if news.manager_users != self._manager_users:
            self._manager_users = news.manager_users
            self._on_change()

    def _begin_trial(self) -> None:
        if self._trial:
            self._trial.cancel()
        self._trial = self._context.spawn(self._try(), "confinement")

    async def _try(self) -> None:
        context = self._context
        trial = self._confinement([]), context.home / KEYS_FOLDER
        # Twice, as clearing up after a starter kills a trial that is under way.
        error = await context.world.try_confinement(*trial) and await context.world.try_confinement(*trial)
        if error == self._error:
            return
        if error:
            context.log.info("Other people's jobs are refused, as they cannot be confined: %s", error)
        else:
            context.log.info("Other people's jobs run confined")
        self._error = error
        self._on_change()
