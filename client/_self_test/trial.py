"""One job of the self-test, from its submit until it has left the queue."""

import secrets
import time
from collections.abc import AsyncIterator, Mapping
from contextlib import aclosing, asynccontextmanager, suppress
from pathlib import Path

from ...classad import ClassAd
from ...classad.printing import quote
from ...classad.vocabulary import WAIT_REASON, HoldCode, JobId, JobStatus, Shortage, VacateCode
from ...protocol.commands.queue import JobAction, QueryJobs
from .._description import Description
from .._errors import PoolError, RefusedError
from .._jobs.edit import edit
from .._jobs.operations import act, find_job, list_jobs, wait
from .._jobs.submit import submit
from .._jobs.tail import tail
from .._jobs.transfer_data import transfer_data
from .._results import JobCounts
from .._rpc.connect import LocalNode
from .machine import JOB_DISK_MIB, JOB_MEMORY_MIB, ON_DEFAULTS, SLOTS_SEEN, Machine, Room
from .outcomes import CouldNotRun, Failed, NoJobRuns, NotPassed, sentence
from .programs import program_for

MARK = "PycondorSelfTest"
_LIFE_S = 600  # After that a job removes itself, in case the self-test was killed.
_MATCH_S = 30.0
_FIRST_VERDICT_S = 2.0
_OVERHEAD_S = 90.0  # For a starter to start and files to move, on a slow machine.
_REMOVAL_S = 20.0
_MOST_FALSE_STARTS = 3
_PREEMPTED = "the machine's PREEMPT is true"  # In the startd's words.
_LOOK_AGAIN_S = 0.1
_FOR_OTHERS = (  # Evictions that say nothing against the machine.
    *(VacateCode.STARTD_VACATE_COMMAND, VacateCode.STARTD_SHUTDOWN, VacateCode.STARTD_DRAINING),
    *(VacateCode.STARTD_PREEMPTING_CLAIM_RANK, VacateCode.STARTD_PREEMPTING_CLAIM_USER_PRIO),
)
_TOO_MANY_PROCESSES = (HoldCode.JOB_OUT_OF_RESOURCES, Shortage.PROCESSES)
_RECONFIG = "then run `pycondor reconfig` there. If its owner was using it, try again when it is idle."


class Trial:
    """Its methods raise NotPassed for whatever no check expects, and PoolError."""

    def __init__(self, node: LocalNode, machine: Machine, room: Room, folder: Path) -> None:
        self.machine, self.folder, self.slot = machine.name, folder, room.slot
        self.program = program_for(room.slot["OpSys"])
        self.word = f"two words {secrets.token_hex(8)}"  # The job's last argument, and its mark.
        self.job: JobId | None = None
        self._node, self._machine, self._room = node, machine, room
        self._is_submitted = self._is_spooled = False
        self._seconds = self._own_evictions = self._false_starts = 0

    async def start(self, task: str, seconds: int, amount: int, commands: Mapping[str, object]) -> None:
        path = self.folder / self.program.name
        path.write_text(self.program.text, "ascii", newline="\n")
        path.chmod(0o755)
        usual = {
            "executable": self.program.name,
            "arguments": [task, str(seconds), str(amount), self.word],
            "batch_name": "self-test",
            "output": "out",
            "error": "err",
            "should_transfer_files": "YES",
            "transfer_output_files": '""',
            "requirements": self._room.requirements,
            "request_cpus": 1,
            "request_memory": f"{JOB_MEMORY_MIB}MB",
            "request_disk": f"{JOB_DISK_MIB}MB",
            "retry_request_memory": "false",
            "notification": "never",
            "periodic_remove": f"time() - QDate > {_LIFE_S}",
            f"MY.{MARK}": quote(self.word),
            f"MY.{SLOTS_SEEN}": self._room.dynamic_slots,
        }
        description = Description.from_mapping(usual | dict(commands), cwd=self.folder)
        self._seconds, self._is_submitted = seconds, True
        try:
            submitted = await submit(self._node, description, None, None, None)
        except RefusedError as error:
            self._is_submitted = False
            raise NoJobRuns(
                f"The queue refuses the job: {sentence(error)}",
                f"Run the self-test from an account and a node that may submit. {ON_DEFAULTS}",
            ) from None
        self.job, self._is_spooled = JobId(submitted.cluster, 0), submitted.spooled

    async def ended(self) -> ClassAd:
        """Waits until the job has completed, with its outputs here, or is held."""
        ad = await self._follow(printed=None)
        if self._is_spooled and ad["JobStatus"] == JobStatus.COMPLETED:
            fetched = await transfer_data(self._node, self.job, None)
            if why_not := next(iter(fetched.refused.values()), None):
                raise Failed(f"The job {sentence(why_not)}")
        return ad

    async def completed(self, exit_code: int = 0) -> ClassAd:
        ad = await self.ended()
        if ad["JobStatus"] == JobStatus.HELD or ad.get("ExitCode") != exit_code:
            raise self.wrong_ending(ad)
        return ad

    async def evict_when_it_prints(self, text: str) -> None:
        ad = await self._follow(printed=text.encode())
        if ad["JobStatus"] != JobStatus.RUNNING:
            raise self.wrong_ending(ad)
        self._own_evictions += 1
        await act(self._node, JobAction.VACATE, self.job, None, "The self-test evicts its own job")

    def read(self, name: str) -> bytes | None:
        path = self.folder / name
        return path.read_bytes() if path.is_file() else None

    def wrong_ending(self, ad: ClassAd) -> Failed:
        if ad["JobStatus"] == JobStatus.HELD:
            cause, fix = str(ad.get("HoldReason")), ""
            if (ad.get("HoldReasonCode"), ad.get("HoldReasonSubCode")) == _TOO_MANY_PROCESSES:
                cause = cause.partition(". ")[0]  # The rest is advice for a user's job.
                fix = f"Raise MAX_PROCESSES_PER_JOB on {self.machine}; then run `pycondor reconfig` there."
            elif ad.get("HoldReasonCode") == HoldCode.STARTD_HELD_JOB:
                fix = f"Check PREEMPT and WANT_HOLD on {self.machine}; {_RECONFIG}"
            return Failed(f"The job was held: {sentence(cause)}", fix)
        ending = f"exited with code {ad.get('ExitCode')}"
        if ad.get("ExitBySignal"):
            ending = f"was killed by signal {ad.get('ExitSignal')}"
        said = " ".join((self.read("err") or b"").decode(errors="replace").split())[-300:]
        return Failed(f"The job {ending}." + (f" It wrote: {said}" if said else ""))

    async def _follow(self, printed: bytes | None) -> ClassAd:
        """Until it has ended or, if that is given, its standard output has `printed`."""
        assert self.job
        waiting_since = began = time.monotonic()
        while True:
            ad, now = await find_job(self._node, self.job), time.monotonic()
            if failure := self._failure_in(ad):
                raise failure
            status = ad["JobStatus"]
            if status in (JobStatus.COMPLETED, JobStatus.HELD):
                return ad
            if status != JobStatus.IDLE:
                waiting_since = now
            elif now > waiting_since + _FIRST_VERDICT_S:
                await self._judge_wait(ad, now - waiting_since)
            if printed and ad.get("NumJobStarts") and printed in await self._output():
                return ad
            if now > began + _MATCH_S + self._seconds + _OVERHEAD_S:
                state = JobStatus(status).name.lower().replace("_", " ")
                raise Failed(f"After {now - began:.0f} s the job was still {state}.")
            await self._node.transport.sleep(_LOOK_AGAIN_S)

    def _failure_in(self, ad: ClassAd) -> NotPassed | None:
        check_preempt = f"Check PREEMPT on {self.machine}; {_RECONFIG}"
        if ad["JobStatus"] == JobStatus.REMOVED:
            return CouldNotRun(f"The job was removed: {sentence(ad.get('RemoveReason'))}", "Try again.")
        if failures := ad.get("NumClaimFailures"):
            step, cause = ad.get("LastClaimFailureStep"), str(ad.get("LastClaimFailureReason"))
            if _PREEMPTED in cause:
                return Failed(f"The job was evicted before it had started: {_PREEMPTED}.", check_preempt)
            # An eviction may also look like this. The next run shows it for what it is.
            if failures < _MOST_FALSE_STARTS and "no such attempt" in cause:
                self._false_starts = ad.get("NumVacatesPreExecution", 0)
            else:
                fix = f"Run `pycondor doctor` on {self.machine}."
                return Failed(f"The job failed at {step}: {sentence(cause)}", fix)
        evictions = ad.get("NumVacates", 0) - self._false_starts
        if ad.get("TotalSuspensions"):
            fix = f"Check SUSPEND and WANT_SUSPEND on {self.machine}; {_RECONFIG}"
            return Failed("The job was suspended.", fix)
        if evictions > self._own_evictions:
            code = ad.get("VacateReasonCode")
            detail = f"The job was evicted: {sentence(ad.get('VacateReason'))}"
            if code in _FOR_OTHERS:
                return CouldNotRun(detail, "Try again when the machine is free.")
            is_policy = code == VacateCode.STARTD_PREEMPT_EXPRESSION
            return Failed(detail, check_preempt if is_policy else "")
        if evictions and not ad.get("NumCkpts"):
            cause = ad.get("LastCheckpointError") or "it was killed, or did not get the signal to save"
            fix = (
                f"On {self.machine}, check that WANT_VACATE is true, that KILL is not, and that "
                "MachineMaxVacateTime leaves time to save. The submit node needs 128 MiB free in SPOOL."
            )
            return Failed(f"The evicted job left no checkpoint: {sentence(cause)}", fix)
        return None

    async def _judge_wait(self, ad: ClassAd, waited_s: float) -> None:
        """Raises NoJobRuns if an idle job is not going to start."""
        assert self.job
        try:
            room = await self._machine.room()
            if waited_s > _MATCH_S:
                raise self._machine.refusal(f"after {_MATCH_S:g} s it still waits, as {ad.get(WAIT_REASON)}")
            if room.dynamic_slots > self._room.dynamic_slots:  # Others have started, and there is still room.
                self._room = room
                await edit(self._node, self.job, {SLOTS_SEEN: room.dynamic_slots}, None)
                await self._node.transport.sleep(_FIRST_VERDICT_S)
            elif not ad.get("NumClaimFailures") and (cause := await self._why_no_machine_takes_it()):
                raise self._machine.refusal(cause)
        except NoJobRuns:
            # It may be our own job that has just taken the last core.
            if (await find_job(self._node, self.job, ["JobStatus"]))["JobStatus"] == JobStatus.IDLE:
                raise

    async def _why_no_machine_takes_it(self) -> str | None:
        """None for a job that only waits its turn."""
        counts: list[JobCounts] = []
        with suppress(TimeoutError):
            await wait(self._node, self.job, None, 0, counts.append, through_holds=True)
        return counts[-1].idle_reason if counts else None

    async def _output(self) -> bytes:
        assert self.job
        try:
            async with aclosing(tail(self._node, self.job, "stdout", 1024, False, 0)) as pieces:
                return b"".join([piece async for piece in pieces])
        except RefusedError:  # It is between two states.
            return b""

    async def clear(self) -> None:
        """Removes the job, found by its mark, as an interrupted submit gives no id.

        Those that a killed self-test left in the queue go too.
        """
        if not self._is_submitted:
            return
        node, ours = self._node, f"{MARK} =?= {quote(self.word)}"
        stale = f"isString({MARK}) && time() - QDate > {_LIFE_S}"
        await act(node, JobAction.REMOVE, None, f"{ours} || {stale}", "The self-test is over")
        deadline = time.monotonic() + _REMOVAL_S
        while await list_jobs(node, QueryJobs, None, ours, ["JobStatus"], 1):
            if time.monotonic() > deadline:
                await act(node, JobAction.FORCE_REMOVE, None, ours, None)
                return
            await node.transport.sleep(_LOOK_AGAIN_S / 2)


@asynccontextmanager
async def trial_on(node: LocalNode, machine: Machine, folder: Path, left: list[str]) -> AsyncIterator[Trial]:
    """A Trial that leaves the queue with the block. If it cannot, `left` gets the cause."""
    trial = Trial(node, machine, await machine.room(), folder)
    try:
        yield trial
    finally:
        try:
            await trial.clear()
        except PoolError as error:
            left.append(sentence(error))
