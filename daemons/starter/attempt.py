"""One attempt on this machine: it carries out the actions of the state machine in state.py.

It outlives any one shadow, and keeps its results until the startd removes it.
"""

import asyncio
import contextlib
from collections import deque
from functools import partial

from ...protocol.commands.attempts import Attach, Exit, Hold, NewAttempt, Progress, Usage
from ...protocol.errors import Cause, Refused
from ...protocol.host import remove_tree
from ...protocol.rpc.connection import Incoming
from ...protocol.transfer import skip_files
from ...protocol.wire.codec import encode
from ..core.jobs.file_servers import FileServers
from ..core.jobs.sandboxes import remove_later
from ..core.runtime.context import Backoff, Context, monotonic, wait_for
from .error_line import last_error_line
from .hooks import hooks_for
from .job import JobContext
from .launch import empty_program, launch, with_advice
from .run import Run
from .sandbox.activity import ActivityWatch
from .sandbox.folder import Sandbox
from .sandbox.full_disk import is_hold_for_disk
from .sandbox.input_cache import GrantedCache
from .sandbox.python_trees import PythonTrees
from .state import Action, CannotStart, StartCalledOff

_BRIEF_JOB_S = 0.03  # The start and the end of such a job are one report.
_FIRST_REPORT_S = 2.0
_LONGEST_REPORT_GAP_S = 300.0


class Attempt:
    _attach: tuple[Incoming, Attach]  # The latest shadow's call. Until the launch, actions run in its task.

    def __init__(
        self,
        context: Context,
        request: NewAttempt,
        sandbox: Sandbox,
        cache: GrantedCache | None,
        servers: FileServers,
        python_trees: PythonTrees,
        run: Run,
    ) -> None:
        """Creates the sandbox. Raises Refused."""
        try:
            self.job = job = JobContext(context, request, sandbox, cache, servers, python_trees)
            job.hooks = hooks_for(job)
            job.workspace.inputs.urls.like = partial(empty_program, job)
            sandbox.create(job.ad, job.slot, job.assignment.machine_ahead_s)
        except (ValueError, OSError) as error:
            with contextlib.suppress(OSError):
                remove_tree(sandbox.path)  # It may have taken over an earlier job's folder.
            if not isinstance(error, OSError):
                raise Refused(Cause.INVALID, str(error)) from None
            raise Refused(Cause.UNAVAILABLE, f"cannot create {error.filename}: {error.strerror}") from None
        self.id, self.cache, self.run = request.assignment.attempt, cache, run
        self.turn = asyncio.Event()  # Set when it has the slot, or needs it no more.
        self.detached_at = monotonic()  # When a shadow last left.
        self._lifecycle = job.lifecycle
        self._activity = ActivityWatch(context.world, sandbox.path)
        self._shadow: asyncio.Task[None] | None = None
        self._is_removed = False

    @property
    def has_shadow(self) -> bool:
        return self._shadow is not None and not self._shadow.done()

    async def serve(self, call: Incoming, request: Attach) -> None:
        """Serves a shadow's Attach: starts the job if need be, reports on it, and sends its results."""
        job = self.job
        job.workspace.results.shadow_attached(request)
        if request.is_stopping:
            job.stop_signal = "RemoveKillSig" if request.is_removed else "HoldKillSig"
        for hook in job.hooks:
            hook.shadow_attached(call, request)
        try:
            await self._replace_shadow(call, request)
            if actions := self._lifecycle.shadow_attached():
                await self._carry_out(actions)
            elif request.with_inputs:  # The shadow has not heard that the job is past needing them.
                await skip_files(call)
                if request.with_checkpoint:
                    await skip_files(call)
            await self._report_until_over(call)
            await self.run.await_report()
            await job.workspace.results.send(call, request, self._lifecycle.progress)
        except asyncio.CancelledError:
            # A cancelled call gets no answer, and the shadow would wait for one.
            if self._is_removed:
                raise Refused(Cause.UNKNOWN, "the machine has ended the attempt") from None
            if self._shadow is not call.task:  # Perhaps by a dead one's call, which was long on its way.
                raise Refused(Cause.UNAVAILABLE, "another shadow has taken its place") from None
            raise
        finally:
            self.detached_at = monotonic()
            for hook in job.hooks:
                hook.shadow_detached(call)

    async def stop(self, reason: str, grace_s: float, hold: Hold | None = None) -> None:
        """Ends the job's processes. Within the grace, a shadow may still learn how it ended."""
        job, lifecycle = self.job, self._lifecycle
        deadline = monotonic() + grace_s
        job.disk.call_off()
        if hold:
            job.stop_signal = "HoldKillSig"
        if not any(hook.take_over_stop(reason, grace_s, hold) for hook in job.hooks):
            actions = lifecycle.stop_requested(
                reason,
                hold,
                grace_s,
                is_running=job.is_running,
                works_after_exit=job.options.works_after_exit,
            )
            await self._carry_out(actions)
        if not await wait_for(job.over, grace_s):
            await self._carry_out(lifecycle.grace_expired(grace_s, is_running=job.is_running))
            for hook in job.hooks:
                await hook.killed(grace_s)
            await job.over.wait()
        await job.workspace.results.await_streams(lifecycle.progress)
        if self._shadow and not self._shadow.done():
            await asyncio.wait([self._shadow], timeout=max(0.5, deadline - monotonic()))
            self._is_removed = True
            self._shadow.cancel()

    def recall(self) -> None:
        """Calls off an attempt that has not had its turn."""
        if self._lifecycle.recalled():
            self.job.disk.call_off()
            self._close()

    def recycle_sandbox(self, successor: Sandbox) -> bool:
        """Hands a stopped attempt's folder on, if that is quick. If it has, there is nothing to release."""
        return self.job.options.recycles_sandbox and successor.recycle(self.job.sandbox)

    async def release(self) -> None:
        """Deletes a stopped attempt's results."""
        await self._carry_out(self._lifecycle.released())

    def note_suspension(self, serial: int) -> None:
        self._lifecycle.suspension_changed(serial)
        for hook in self.job.hooks:
            hook.suspension_changed()
        self.job.report_due.set()

    async def note_full_disk(self, for_s: float) -> None:
        if self.job.process and not self._lifecycle.is_over:
            await self.job.workspace.full_disk.note(for_s)

    async def measure(self) -> Usage:
        usage = self.job.usage()
        usage.disk_kib = await self.job.sandbox.size_kib(self.job.context.world)
        return usage

    async def _carry_out(self, actions: list[Action]) -> None:
        """Performs the actions, and those that follow from them, until none is left."""
        due = deque(actions)
        while due:
            try:
                due += await self._perform(due.popleft())
            except CannotStart as failure:
                due += self._lifecycle.start_failed(failure.hold)
            except StartCalledOff as reason:
                due += self._lifecycle.start_called_off(str(reason))

    async def _perform(self, action: Action) -> list[Action]:
        """Performs one action. If its end is an event, gives what the state machine makes of that."""
        job, lifecycle = self.job, self._lifecycle
        match action:
            case Action.STAGE_IN:
                await self._stage_in(*self._attach)
                return lifecycle.staged_in()
            case Action.AWAIT_START:
                await self.turn.wait()
                for hook in job.hooks:
                    if lifecycle.is_starting:
                        await hook.await_start(*self._attach)
                return lifecycle.may_start()
            case Action.LAUNCH:
                await self._launch(resumes=self._attach[1].with_checkpoint)
                return lifecycle.launched()
            case Action.SUPERVISE:
                self._supervise()
            case Action.WAIT:
                return lifecycle.exited(await self._wait())
            case Action.DECIDE_RESTART:
                return lifecycle.restart_decided(is_wanted=await self._is_restart_wanted())
            case Action.RELAUNCH:
                job.sandbox.withdraw_save_request()
                await self._launch(resumes=True)
                return lifecycle.launched()
            case Action.EVICT:
                job.log(f"stopping, as {lifecycle.eviction}")
                for hook in job.hooks:
                    hook.evicted()
            case Action.ASK_TO_STOP:
                if not any(hook.ask_to_stop() for hook in job.hooks):
                    job.ask_to_exit()
            case Action.KILL:
                assert job.process
                job.process.kill()
            case Action.MEASURE:
                for hook in job.hooks:
                    await hook.before_measuring()
                job.sandbox.note_end()
                return lifecycle.measured(await self.measure())
            case Action.JUDGE_START:
                assert lifecycle.progress.hold
                job.log(f"not started. {lifecycle.progress.hold.reason}")
                job.workspace.full_disk.judge_start(lifecycle.progress)
            case Action.JUDGE_END:
                await self._judge_end()
                return lifecycle.judged()
            case Action.CLOSE:
                self._close()
            case Action.CLEAN_UP:
                await self._clean_up()
        return []

    async def _stage_in(self, call: Incoming, request: Attach) -> None:
        for hook in self.job.hooks:
            if await hook.stage_in(call, request):
                return
        await self.job.workspace.stage_in(call, request)

    async def _launch(self, *, resumes: bool) -> None:
        job = self.job
        usage_so_far = job.usage()
        try:
            job.process = await launch(job, resumes=resumes)
        except CannotStart as failure:
            failure.hold = with_advice(job, failure.hold)
            raise
        job.earlier_usage = usage_so_far
        for hook in job.hooks:
            hook.launched(job.process)

    def _supervise(self) -> None:
        job = self.job
        job.log(f"started {job.options.program_name} in {job.workspace.folder}")
        job.context.spawn(self._carry_out([Action.WAIT]), job.name)

    async def _wait(self) -> Exit:
        job = self.job
        assert job.process
        for hook in job.hooks:
            await hook.before_wait(job.process)
        ending = await job.process.wait()
        for hook in job.hooks:
            ending = await hook.after_wait(ending)
        return ending

    async def _is_restart_wanted(self) -> bool:
        for hook in self.job.hooks:
            if not self._lifecycle.progress.hold and await hook.wants_restart(self._lifecycle.exit):
                return True
        return False

    async def _judge_end(self) -> None:
        job, lifecycle, progress = self.job, self._lifecycle, self._lifecycle.progress
        if progress.exit:
            for hook in job.hooks:
                hook.judge_exit()
            job.workspace.full_disk.judge_end(progress)
        if (progress.exit or progress.hold) and not progress.is_success(job.ad):
            progress.error_line = await last_error_line(job)
        if is_hold_for_disk(progress.hold):
            # Unless the startd has ordered the hold, it must yet see the disk full, to tell the other jobs.
            await job.workspace.results.hold_for_disk(frees_disk=lifecycle.overrun is not None)
        job.log(f"{lifecycle.exit} after {progress.usage.wall_s:.2f} s")

    def _close(self) -> None:
        for hook in self.job.hooks:
            hook.close()
        self.job.over.set()
        self.job.report_due.set()
        self.turn.set()
        self.run.pass_turn()

    async def _clean_up(self) -> None:
        context, sandbox = self.job.context, self.job.sandbox
        for hook in self.job.hooks:
            await hook.clean_up()
        try:
            if sandbox.is_small():
                remove_tree(sandbox.path)
            else:
                await context.world.offload(partial(remove_tree, sandbox.path))
        except OSError as error:
            remove_later(context, sandbox.path, error)

    async def _replace_shadow(self, call: Incoming, request: Attach) -> None:
        earlier, self._shadow = self._shadow, call.task
        if earlier and not earlier.done():
            earlier.cancel()
            await asyncio.wait([earlier])
        self._attach = call, request

    async def _report_until_over(self, call: Incoming) -> None:
        """Sends the shadow the job's progress, at growing intervals and whenever a report is due."""
        job, lifecycle = self.job, self._lifecycle
        gaps = Backoff(_FIRST_REPORT_S, _LONGEST_REPORT_GAP_S)
        if not lifecycle.is_over and not job.options.reports_start_at_once:
            timer = asyncio.get_running_loop().call_later(_BRIEF_JOB_S, job.report_due.set)
            await job.report_due.wait()
            timer.cancel()
        while not lifecycle.is_over:
            job.report_due.clear()
            for hook in job.hooks:
                await hook.before_report(call)
            activity = await self._activity.sample(job.usage().wall_s)
            progress = Progress(started=True, usage=job.usage(), checkpoint=lifecycle.progress.checkpoint)
            progress.usage.sandbox, progress.is_uploading = activity, lifecycle.progress.is_uploading
            progress.suspension_serial = lifecycle.progress.suspension_serial
            await call.send(encode(progress))
            await wait_for(job.report_due, gaps.next_s())
