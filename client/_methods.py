"""The API's methods, written once as coroutines. `AsyncPool` inherits them, and `Pool` wraps each.

A method imports what only it needs, so that a short command does not load the rest.
"""

from __future__ import annotations

import os
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ..classad import ClassAd
from ..classad.vocabulary import AdType, JobId
from ..protocol.commands.queue import JobAction, QueryHistory, QueryJobs
from . import _admin
from ._errors import JobsFailedError
from ._jobs import operations
from ._jobs.selection import Constraint, Jobs, only_failed, select
from ._results import ActionResult, DryRun, Executed, Explanation, Fetched, JobCounts, StoryEntry, Submitted
from ._rpc.connect import LocalNode

if TYPE_CHECKING:
    from pathlib import Path

    from ..protocol.formats.event_log import JobEvent
    from ._admin.users import DisabledUser, UserChange
    from ._admin_results import (
        Backup,
        CentralNode,
        CentralRevision,
        Finding,
        NewToken,
        NodeResult,
        RestoredRecord,
        Token,
        UsageReport,
    )
    from ._backup.restore import Folders
    from ._description import Describable, Description, Items, PathName
    from ._report_results import Report, Rerun


class BasePool:
    def __init__(self, node: LocalNode) -> None:
        self._node = node

    def __repr__(self) -> str:
        schedd = f", schedd={self._node.schedd!r}" if self._node.schedd else ""
        return f"{type(self).__name__}({str(self.home)!r}{schedd})"

    @property
    def home(self) -> Path:
        return self._node.home


class PoolMethods(BasePool):
    async def is_running(self) -> bool:
        """Whether a master is running on the home."""
        return await self._node.transport.offload(self._node.is_running)

    async def submit(
        self,
        description: Describable,
        *,
        count: int | None = None,
        items: Items | None = None,
        spool: bool | None = None,
    ) -> Submitted:
        """Queues one cluster, all or nothing, and returns once it is on disk.

        `description` is a submit file's path, a mapping of submit commands, or a Description.
        With a mapping, `count` jobs are queued for each of `items`, whose keys are macros.
        `spool` sends the inputs along, and is the default on a machine that joined with a user's token.
        """
        from ._jobs.submit import submit

        return await submit(self._node, description, count, items, spool)

    async def run(
        self,
        command: Sequence[PathName] | Description,
        *,
        input: bytes = b"",
        on_output: Callable[[int, bytes], object] | None = None,
        spool: bool | None = None,
    ) -> Executed:
        """Runs a program with its arguments, or `Description.from_command`'s jobs, as `pycondor run --` does.

        `on_output` gets 1 or 2 and the bytes as they come, in place of the result's `stdout` and `stderr`.
        Raises JobsHeldError or PoolError if a job does not get to exit. Any exception removes the jobs.
        """
        from ._jobs.run_command import run_command

        return await run_command(self._node, command, input, on_output, spool)

    async def dry_run(
        self, description: Describable, *, count: int | None = None, items: Items | None = None
    ) -> DryRun:
        """What `submit` would queue. The pool need not be running."""
        from ._jobs.submit import dry_run

        return await dry_run(self._node, description, count, items)

    async def jobs(
        self,
        jobs: Jobs | None = None,
        *,
        constraint: Constraint | None = None,
        attributes: Iterable[str] | None = None,
        limit: int | None = None,
    ) -> list[ClassAd]:
        """The jobs in the queue, in id order; by default everyone's."""
        return await operations.list_jobs(self._node, QueryJobs, jobs, constraint, attributes, limit)

    async def history(
        self,
        jobs: Jobs | None = None,
        *,
        constraint: Constraint | None = None,
        attributes: Iterable[str] | None = None,
        limit: int | None = None,
        failed: bool = False,
    ) -> list[ClassAd]:
        """The jobs that have left the queue, the latest first. A personal pool need not be running.

        With `failed`, only those that ended with a bad exit code or a signal, or were removed by a policy.
        """
        constraint = only_failed(constraint) if failed else constraint
        return await operations.list_jobs(self._node, QueryHistory, jobs, constraint, attributes, limit)

    async def ads(
        self,
        type: AdType | None = AdType.MACHINE,
        *,
        constraint: Constraint | None = None,
        attributes: Iterable[str] | None = None,
        limit: int | None = None,
        absent: bool = False,
    ) -> list[ClassAd]:
        """The collector's ads: by default the slots, and with None every type.

        With `absent`, the slots of machines that have fallen silent or, for `AdType.SCHEDULER`, the names of
        submit nodes that are off. `AdType.OUTAGE` gives the nodes that are out of service, and why.
        """
        return await operations.list_ads(self._node, type, constraint, attributes, limit, absent)

    async def remove(
        self,
        jobs: Jobs | None = None,
        *,
        constraint: Constraint | None = None,
        reason: str | None = None,
        force: bool = False,
    ) -> ActionResult:
        """Stops jobs and moves them to the history. `force` drops removed ones that linger in the queue."""
        action = JobAction.FORCE_REMOVE if force else JobAction.REMOVE
        return await operations.act(self._node, action, jobs, constraint, reason)

    async def hold(
        self, jobs: Jobs | None = None, *, constraint: Constraint | None = None, reason: str | None = None
    ) -> ActionResult:
        """Stops jobs, and keeps them in the queue until they are released."""
        return await operations.act(self._node, JobAction.HOLD, jobs, constraint, reason)

    async def release(
        self, jobs: Jobs | None = None, *, constraint: Constraint | None = None, reason: str | None = None
    ) -> ActionResult:
        """Lets held jobs run again."""
        return await operations.act(self._node, JobAction.RELEASE, jobs, constraint, reason)

    async def vacate_jobs(
        self,
        jobs: Jobs | None = None,
        *,
        constraint: Constraint | None = None,
        reason: str | None = None,
        fast: bool = False,
    ) -> ActionResult:
        """Evicts running jobs, which then run again. Unless `fast`, they get time to save and exit."""
        action = JobAction.VACATE_FAST if fast else JobAction.VACATE
        return await operations.act(self._node, action, jobs, constraint, reason)

    async def suspend(
        self, jobs: Jobs | None = None, *, constraint: Constraint | None = None
    ) -> ActionResult:
        """Pauses running jobs. They keep their slots and their memory."""
        return await operations.act(self._node, JobAction.SUSPEND, jobs, constraint, None)

    async def resume(self, jobs: Jobs | None = None, *, constraint: Constraint | None = None) -> ActionResult:
        """Undoes `suspend`, as `pycondor continue` does."""
        return await operations.act(self._node, JobAction.CONTINUE, jobs, constraint, None)

    async def edit(
        self, jobs: Jobs | None, attributes: Mapping[str, object], *, constraint: Constraint | None = None
    ) -> ActionResult:
        """Sets attributes in the jobs' ads. A str is stored as a string: for an expression, pass an Expr.

        A submit command's name takes its value as in a submit file: {"request_memory": "4GB"}.
        """
        from ._jobs.edit import edit

        return await edit(self._node, jobs, attributes, constraint)

    async def transfer_data(
        self, jobs: Jobs | None = None, *, constraint: Constraint | None = None
    ) -> Fetched:
        """Brings spooled jobs' outputs and events to where they were asked for. Completed jobs then leave."""
        from ._jobs.transfer_data import transfer_data

        return await transfer_data(self._node, jobs, constraint)

    def tail(
        self,
        job: JobId | str,
        file: str = "stdout",
        *,
        max_bytes: int | None = 1024,
        follow: bool = False,
        node: int = 0,
    ) -> AsyncGenerator[bytes, None]:
        """The last `max_bytes` of a job's "stdout", "stderr" or a file in its working folder, in pieces.

        With `follow` it waits for the job to start, and goes on until that run ends. `node` is one of a
        parallel job's.
        """
        from ._jobs.tail import tail

        return tail(self._node, job, file, max_bytes, follow, node)

    async def exec(
        self, job: JobId | str, command: Sequence[str], *, node: int = 0, input: bytes = b""
    ) -> Executed:
        """Runs a program with its arguments beside one of your running jobs, in its folder and slot."""
        from ._interactive.exec import execute

        return await execute(self._node, job, command, node, input)

    async def interact(
        self, description: Describable | None = None, *, input: bytes, spool: bool | None = None
    ) -> Executed:
        """Gives `input` to the shell of an interactive job, and returns when the job's outputs are home."""
        from ._interactive.session import run_script

        return await run_script(self._node, description, input, spool)

    async def wait(
        self,
        jobs: Jobs | None = None,
        *,
        constraint: Constraint | None = None,
        timeout_s: float | None = None,
        progress: Callable[[JobCounts], object] | None = None,
        through_holds: bool = False,
        check: bool = False,
    ) -> None:
        """Returns when the jobs have left the queue, however they ended: `history` says how.

        A cluster includes the reruns of its jobs that are queued by then.
        A completed job that `leave_in_queue` keeps counts as having left; `jobs` still lists it.
        Raises TimeoutError, or JobsHeldError when only held jobs remain (unless `through_holds`).
        `progress` is called at once and after changes; an exception from it ends the wait.
        With `check`, it raises JobsFailedError unless every job has succeeded.
        """
        jobs = list(jobs) if isinstance(jobs, Iterator) else jobs
        await operations.wait(
            self._node,
            jobs,
            constraint,
            timeout_s,
            progress,
            through_holds,
            is_check=check and not through_holds,
        )
        if not check:
            return
        if (report := await self.report(jobs, constraint=constraint)).succeeded < report.total:
            raise JobsFailedError(f"not every job succeeded: {report.counts}")
        if jobs and constraint is None and not report.total:
            raise JobsFailedError(
                "no such job is in the queue or the history, so none is known to have succeeded"
            )

    async def events(
        self, log: str | os.PathLike[str], *, timeout_s: float | None = None
    ) -> AsyncGenerator[JobEvent, None]:
        """Follows a job event log from its start, even one that is not there yet. It needs no pool.

        It ends at the end of the log once `timeout_s` has passed, so 0 gives what is there now.
        """
        from ._jobs.event_log import EventLog, deadline_after

        reader, deadline = EventLog(log), deadline_after(timeout_s)
        while events := await reader.next_events(self._node.transport, deadline):
            for event in events:
                yield event

    async def report(self, jobs: Jobs | None = None, *, constraint: Constraint | None = None) -> Report:
        """Sums up jobs, finished or not: counts, failures by cause, and use against requests.

        A personal pool need not be running.
        """
        from ._jobs.report import report

        return await report(self._node, select(jobs, constraint))

    async def rerun(
        self,
        jobs: Jobs | None = None,
        commands: Mapping[str, object] | None = None,
        *,
        constraint: Constraint | None = None,
        all_jobs: bool = False,
    ) -> Rerun:
        """Queues failed jobs again, or with `all_jobs` all that have ended. Submit `commands` change them."""
        from ._jobs.rerun import carry_out, plan_rerun

        selection = operations.chosen(jobs, constraint)
        return await carry_out(
            self._node, await plan_rerun(self._node, selection, commands or {}, is_for_all=all_jobs)
        )

    async def why(self, subject: JobId | str) -> Explanation:
        """Why a job ("12.3") waits, with a change that would let it run; or why a machine is idle."""
        from ._jobs.why import why

        return await why(self._node, subject)

    async def story(self, job: JobId | str) -> list[StoryEntry]:
        """What every daemon has logged of a job, in order."""
        from ._jobs.story import story

        return await story(self._node, job)

    async def usage(
        self,
        users: Iterable[str] = (),
        *,
        groups: Iterable[str] = (),
        since: str | None = None,
        until: str | None = None,
        by: Iterable[str] = ("month", "group", "user"),
    ) -> UsageReport:
        """What jobs have used, over all submit nodes unless this pool names one. Months are as "2027-01".

        `by` may also have "schedd". A node that does not answer raises nothing: see the report's `missing`.
        """
        from ._jobs.usage import usage

        return await usage(self._node, users, groups, since, until, by)

    async def store_credential(self, password: str, *, account: str | None = None) -> ClassAd:
        """Keeps your Windows password for jobs that have run_as_owner. `account` is by default your name."""
        return await _admin.credentials.store_credential(self._node, password, account)

    async def delete_credential(self, user: str | None = None) -> bool:
        """Gives whether there was one. An administrator may name another user."""
        return await _admin.credentials.delete_credential(self._node, user)

    async def credentials(self, *, all_users: bool = False) -> list[ClassAd]:
        """Ads with User, Account, StoredTime, AllowedMachines and, if the password is unusable, Fault."""
        return await _admin.credentials.credentials(self._node, all_users)

    async def priorities(self) -> list[ClassAd]:
        """An ad for each accounting group, and then for each user, the best priority first."""
        return await _admin.priorities.priorities(self._node)

    async def set_priority(
        self,
        user: str | None,
        *,
        factor: float | None = None,
        real_priority: float | None = None,
        reset_usage: bool = False,
    ) -> str:
        """For the pool's administrator. A `factor` of 0 is the usual one. Gives the user's full name.

        With None for `user`, it can reset everyone's usage.
        """
        return await _admin.priorities.set_priority(self._node, user, factor, real_priority, reset_usage)

    async def control(
        self,
        action: str,
        nodes: Iterable[str] | None = None,
        *,
        constraint: Constraint | None = None,
        daemons: Iterable[str] = (),
        manner: str | None = None,
        reason: str = "",
    ) -> list[NodeResult]:
        """Does "on", "off", "restart" or "reconfig", by default to this node, and waits for the outcome.

        `constraint` selects by the masters' ads, so "true" is every node. `manner` is "graceful", "fast" or,
        as by default for "off", "peaceful", which lets jobs finish and does not wait for them. "off" lasts
        until "on", and keeps a `reason`. A node that fails raises nothing: see its result's `error`.
        """
        return await _admin.control.control(self._node, action, nodes, constraint, daemons, manner, reason)

    def logs(
        self,
        node: str | None = None,
        daemon: str = "master",
        *,
        user: str | None = None,
        lines: int = 100,
        follow: bool = False,
    ) -> AsyncGenerator[str, None]:
        """The last lines of a daemon's log, by default on this node. For an administrator.

        `user` chooses among the logs of a "shadow", "starter" or "local-starter". Lines come as they are in
        the file, so escape them before you show them.
        """
        return _admin.logs.logs(self._node, node, daemon, user, lines, follow)

    async def vacate(
        self,
        machines: Iterable[str] | None = None,
        *,
        constraint: Constraint | None = None,
        fast: bool = False,
    ) -> list[NodeResult]:
        """Evicts the jobs of machines or slots, by default this machine's. `constraint` selects slots.

        It does not wait for the jobs to leave. A machine that fails raises nothing: see its result's `error`.
        """
        return await _admin.machines.vacate(self._node, machines, constraint, fast)

    async def drain(
        self,
        machines: Iterable[str] | None = None,
        *,
        constraint: Constraint | None = None,
        manner: str = "graceful",
        reason: str = "",
        resume: bool = False,
        wait: bool = False,
    ) -> list[NodeResult]:
        """Like `vacate`, but no job starts until `cancel_drain` or, with `resume`, until the last has left.

        Jobs finish, or leave at a checkpoint. If `manner` is "quick" they are evicted, and if it is "fast"
        they get no time to save. With `wait` it returns when the machines are empty.
        """
        return await _admin.machines.drain(self._node, machines, constraint, manner, reason, resume, wait)

    async def cancel_drain(
        self, machines: Iterable[str] | None = None, *, constraint: Constraint | None = None
    ) -> list[NodeResult]:
        """Lets drained machines take jobs again."""
        return await _admin.machines.cancel_drain(self._node, machines, constraint)

    async def wake(self, machines: Iterable[str] | None = None) -> list[NodeResult]:
        """On the manager, has sleeping machines woken: by default, all. It does not wait for them."""
        return await _admin.machines.wake(self._node, machines)

    async def doctor(self, machines: Iterable[str] = ()) -> list[Finding]:
        """Checks each step from this node to its pool. It changes nothing, and needs no running master.

        With `machines`, only the routes to those peers are tried.
        """
        return await _admin.doctor.doctor(self._node, machines)

    async def self_test(
        self, machines: Iterable[str] = (), *, progress: Callable[[Finding], object] | None = None
    ) -> list[Finding]:
        """Runs a few real jobs through this node, or else through `machines`. It needs no running master.

        `progress` gets each finding as it is made. A check that could not run has the status "skipped".
        """
        from ._self_test.runner import self_test

        return await self_test(self._node, machines, progress)

    async def backup(self, path: str | os.PathLike[str]) -> Backup:
        """Copies this node's state into one private file. It is for the node's owner, and needs no master."""
        from ._backup.create import back_up

        return await self._node.transport.offload(lambda: back_up(self._node, path))

    async def restore(self, path: str | os.PathLike[str], *, previous: Folders = ()) -> Backup:
        """Makes a node in the home, which must hold none, from a backup. It does not start it.

        `previous` is the node's former home, its SPOOL, or both: they show what has happened since.
        """
        from ._backup.restore import restore

        return await self._node.transport.offload(lambda: restore(self._node, path, previous))

    async def create_token(
        self,
        role: str,
        *,
        lifetime_s: float | None = None,
        max_uses: int | None = None,
        subnets: Iterable[str] = (),
        user: str = "",
        uid_domain: str = "",
        addresses: Iterable[str] = (),
        note: str = "",
        group: str = "",
    ) -> NewToken:
        """A token with which machines join as "execute", "submit", "execute,submit" or "user".

        Like the other methods for tokens, it is for the manager's administrator. By default a token lasts
        7 days, and a user's 365; `math.inf` never expires. `addresses` replace the manager's own.
        """
        return await _admin.tokens.create(
            self._node, role, lifetime_s, max_uses, subnets, user, uid_domain, addresses, note, group
        )

    async def tokens(self) -> list[Token]:
        """Every join token, and every node that came by one, the oldest first."""
        return await _admin.tokens.listing(self._node)

    async def revoke_token(self, which: str, *, keep_nodes: bool = False) -> list[str]:
        """Revokes a token by its id, or a node by its name. Gives the nodes that have lost their place."""
        return await _admin.tokens.revoke(self._node, which, keep_nodes)

    async def renew_token(self, which: str, *, lifetime_s: float | None = None) -> Token:
        """Gives a join token, even an expired one, a new lifetime from now: by default 7 days."""
        return await _admin.tokens.renew(self._node, which, lifetime_s)

    async def readmit(self, node: str) -> None:
        """Lets the machine of a revoked node join again with the token that it has."""
        await _admin.tokens.readmit(self._node, node)

    async def confirm_restore(self, *, dry_run: bool = False) -> RestoredRecord | None:
        """Has a restored manager admit those that `tokens` lists. None if it was not waiting."""
        return await _admin.tokens.confirm_restore(self._node, dry_run)

    async def disable_user(self, name: str, *, reason: str = "", force: bool = False) -> UserChange:
        """Stops a person's tokens and submits in the whole pool, and holds their waiting jobs.

        A name without a domain means that name in all. One that the pool does not know needs `force`.
        """
        return await _admin.users.disable(self._node, name, reason, force)

    async def enable_user(self, name: str) -> UserChange:
        """Undoes `disable_user`, and releases the jobs that it held."""
        return await _admin.users.enable(self._node, name)

    async def disabled_users(self) -> list[DisabledUser]:
        """Who is disabled, by whom and why, the earliest first."""
        return await _admin.users.disabled_users(self._node)

    async def set_central(self, group: str, text: str, *, source: str = "settings") -> CentralRevision:
        """Checks and stores a group's settings, which its nodes then try. `source` names them in errors."""
        return await _admin.central.store(self._node, group, text, source)

    async def undo_central(self, group: str) -> CentralRevision:
        """Brings back the group's settings from before the last change, as a new revision."""
        return await _admin.central.undo(self._node, group)

    async def central_revisions(self, group: str | None = None) -> list[CentralRevision]:
        """Those that are kept of a group, the oldest first; or the newest of each group."""
        return await _admin.central.revisions(self._node, group)

    async def central_nodes(self, group: str | None = None) -> list[CentralNode]:
        """Which node has which revision, and why any has failed."""
        return await _admin.central.nodes(self._node, group)

    async def move_to_group(self, group: str | None, which: Iterable[str]) -> list[str]:
        """Moves nodes, or join tokens with all their nodes. None is no group. Gives the nodes' names."""
        return await _admin.central.move(self._node, group, which)

    async def accept_central(self, accepts: bool = True) -> None:
        """Gives or withdraws this node's consent to central settings. It is for the node's own account."""
        await _admin.central.consent(self._node, accepts)

    async def rotate_key(self) -> int:
        """Makes a new pool key, which nodes take by themselves. Gives how many tokens have an older one."""
        return await _admin.tokens.rotate_key(self._node)

    async def retire_keys(self) -> int:
        """Drops the older pool keys without waiting. Gives how many tokens that made useless."""
        return await _admin.tokens.retire_keys(self._node)
