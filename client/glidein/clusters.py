"""The other cluster's commands. Each is a script on a shell's standard input, so `ps` shows no token."""

import os
import re
import shlex
import subprocess
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cached_property
from typing import ClassVar

from .._errors import PoolError
from .fleet import BatchJob, Phase
from .order import PilotSpec

_TIMEOUT_S = 120
_FOLDER = '"$HOME/.pycondor-glidein"'
_BEGIN = "-- pycondor --"  # What a login prints before this is not the answer.

# What Slurm's states and reasons for waiting mean for a pilot. They are those of Slurm 22.05 to 26.05.
_SLURM_PHASES = {
    # CONFIGURING: its node is booting, so it still needs a fresh token.
    **dict.fromkeys(("PENDING", "CONFIGURING", "REQUEUED", "REQUEUE_FED", "EXPEDITING"), Phase.WAITING),
    **dict.fromkeys(("RUNNING", "SUSPENDED", "STOPPED", "SIGNALING", "RESIZING"), Phase.RUNNING),
    **dict.fromkeys(("REQUEUE_HOLD", "RESV_DEL_HOLD", "SPECIAL_EXIT"), Phase.STUCK),
}
# Where Slurm has a sentence for a reason, squeue prints that and not the code.
_ENDED_OR_HELD = re.compile(
    r"JobHeld(Admin|User)|JobHoldMaxRequeue|.* requeued held|job requeued in .* state"
    r"|DependencyNeverSatisfied|DeadLine|Reservation(Deleted|Invalid| .* (is invalid|was deleted|has ended))"
)
# Limits on one job only. Those on a user, an account or a group pass when other jobs end, or at the next
# accounting period. PartitionNodeLimit also stands for nodes that are down.
_UNFIT_FOR_PARTITION = re.compile(
    r"(Assoc|QOS)Max\w+Per(Job|Node)(Limit)?|QOSMin\w+|MaxMemPerLimit"
    r"|Partition(TimeLimit|Config)|BadConstraints"
    r"|(QOS|Account)NotAllowed|Job's (QOS|account) not .*|uid \d+ not in group permitted .*"
)
# Slurm 23.11 shows InvalidAccount for any waiting job where there is no accounting, and then runs it.
_NEED_ACCOUNTING = ("InvalidAccount", "InvalidQOS")


class BatchSystemError(PoolError):
    pass


class BatchSystem(ABC):
    """`prefix` begins the name of each of our pilots, and of nobody else's."""

    _PRELUDE: ClassVar[str]

    def __init__(self, prefix: str, via: Sequence[str]) -> None:
        self._prefix, self._via = prefix, list(via)

    def jobs(self) -> dict[str, BatchJob]:
        rows = (line.split("|", 3) for line in self._run(self._listing()).splitlines())
        ours = (row for row in rows if len(row) == 4 and re.fullmatch(rf"{self._prefix}[0-9a-f]+", row[1]))
        return {name: BatchJob(id, *self._phase(state, reason)) for id, name, state, reason in ours}

    def submit(self, pilot: str, token: str, order: PilotSpec) -> None:
        files = _write(f"{pilot}.token", token) + _write(f"{pilot}.sh", order.script(pilot))
        self._run(
            f"mask=$(umask); umask 077; mkdir -p {_FOLDER}; cd {_FOLDER}\n{files}: >{pilot}.log\n"
            f'chmod 700 {pilot}.sh; umask "$mask"\n{self._submission(pilot, order)}'
        )

    def replace_token(self, pilot: str, token: str) -> None:
        self._run(f"umask 077; cd {_FOLDER}\n{_write(f'{pilot}.new', token)}mv {pilot}.new {pilot}.token")

    def remove_token(self, pilot: str) -> None:
        self._run(f"rm -f {_FOLDER}/{pilot}.token")

    def collect(self, pilot: str) -> str:
        """Gives the end of its log, and deletes its files."""
        return self._run(
            f"tail -n 20 {_FOLDER}/{pilot}.log 2>/dev/null || :\n"
            f"rm -f {_FOLDER}/{pilot}.*; rmdir {_FOLDER} 2>/dev/null || :"
        )

    @classmethod
    @abstractmethod
    def takes(cls, option: str) -> bool:
        """Some options are ours to set."""

    @abstractmethod
    def cancel(self, job: BatchJob, *, only_if_waiting: bool) -> None: ...

    @abstractmethod
    def _listing(self) -> str:
        """Prints `id|name|state|reason` for each of the user's jobs."""

    @abstractmethod
    def _phase(self, state: str, reason: str) -> tuple[Phase, str]: ...

    @abstractmethod
    def _submission(self, pilot: str, order: PilotSpec) -> str: ...

    def _run(self, script: str) -> str:
        # The pool's settings are not for HTCondor's tools, nor for the pilots, to which Slurm passes them.
        environ = {k: v for k, v in os.environ.items() if not k.upper().startswith(("_CONDOR_", "PYCONDOR_"))}
        words = [*self._via, "sh", "-s"]
        whole = f"set -e; echo '{_BEGIN}'\n{{\n{self._PRELUDE}\n{script}\n}} </dev/null\n"
        try:
            done = subprocess.run(
                words,
                input=os.fsencode(whole),
                capture_output=True,
                env=environ,
                timeout=_TIMEOUT_S,
                start_new_session=True,  # With no terminal, ssh fails where it would wait for a password.
            )
        except subprocess.TimeoutExpired:
            raise BatchSystemError(f"`{shlex.join(words)}` did not finish within {_TIMEOUT_S} s") from None
        except OSError as error:
            raise BatchSystemError(f"{words[0]} cannot be run ({error.strerror}). Correct -via") from None
        _, began, output = done.stdout.decode("utf-8", "replace").partition(f"{_BEGIN}\n")
        if done.returncode or not began:
            said = " ".join(done.stderr.decode("utf-8", "replace").split())[-500:].rstrip(".")
            said = said or f"`{shlex.join(words)}` exited with {done.returncode}, and said nothing"
            raise BatchSystemError(
                said if began else f"-via gave no shell: {said}. It must ask for no password"
            )
        return output


def _write(name: str, text: str) -> str:
    return f"printf %s {shlex.quote(text)} >{name}\n"  # Built into every shell.


def _missing(command: str, note: str = "") -> str:
    remedy = 'To use a login node, add -via "ssh HOST"'
    return f"{{ echo 'there is no {command} on the PATH{note}. {remedy}' >&2; exit 1; }}"


class Slurm(BatchSystem):
    _RESERVED = (
        *("--array", "--chdir", "--clusters", "--cpus-per-task", "--error", "--job-name", "--mem"),
        *("--nodes", "--ntasks", "--output", "--time", "--wait", "--wrap"),
    )
    _PRELUDE = (
        f"command -v sbatch >/dev/null || {_missing('sbatch')}\n"
        "unset SQUEUE_STATES SQUEUE_PARTITION SQUEUE_ACCOUNT SQUEUE_NAMES SQUEUE_QOS"
    )

    @classmethod
    def takes(cls, option: str) -> bool:
        """It may hold several, and sbatch lets a long one be cut short."""
        words = shlex.split(option)
        long = [word.partition("=")[0] for word in words if word.startswith("--")]
        return (
            option.lstrip().startswith("-")
            and not any(re.match("-[aDMceJNnotW]", word) for word in words)
            and not any(ours.startswith(name) for name in long for ours in cls._RESERVED)
        )

    def cancel(self, job: BatchJob, *, only_if_waiting: bool) -> None:
        self._run(f"scancel {'--state=PENDING ' * only_if_waiting}{shlex.quote(job.id)}")

    def _listing(self) -> str:
        return """squeue --all --noheader --user "$(id -u)" --format '%i|%j|%T %Q %P|%r'"""

    def _phase(self, state: str, reason: str) -> tuple[Phase, str]:
        state, priority, partitions = (*state.split(), "", "", "")[:3]
        phase = _slurm_phase(state, reason, is_held=priority == "0", partitions=partitions.count(",") + 1)
        if phase is Phase.WAITING and reason in _NEED_ACCOUNTING:
            return (Phase.STUCK, reason) if self._enforces_accounts else (phase, "")
        if phase is Phase.STUCK:
            return phase, state if reason == "None" else reason
        return phase, reason if state == "PENDING" and reason != "None" else ""

    @cached_property
    def _enforces_accounts(self) -> bool:
        settings = self._run("scontrol show config 2>/dev/null || :")
        return bool(re.search(r"^AccountingStorageEnforce *=.*associations", settings, re.M))

    def _submission(self, pilot: str, order: PilotSpec) -> str:
        own = [word for option in order.options for word in shlex.split(option)]
        has_memory = any(word.startswith("--mem-per-") for word in own)
        words = [
            *(
                "sbatch",
                f"--job-name={pilot}",
                f"--output={pilot}.log",
                "--no-requeue",
                "--nodes=1",
                "--ntasks=1",
            ),
            f"--cpus-per-task={order.cpus}",
            f"--time={-(-order.wall_s // 60)}",
            *[f"--mem={order.memory_mib}M"] * (not has_memory),
            *[f"--gres=gpu:{order.gpus}"] * (order.gpus > 0),
        ]
        return shlex.join([*words, *own, f"{pilot}.sh"])


def _slurm_phase(state: str, reason: str, *, is_held: bool, partitions: int) -> Phase:
    """A job that may use several partitions shows the reason of only one of them."""
    if state != "PENDING":
        return _SLURM_PHASES.get(state, Phase.LEAVING)
    is_unfit = partitions <= 1 and _UNFIT_FOR_PARTITION.fullmatch(reason)
    return Phase.STUCK if is_held or is_unfit or _ENDED_OR_HELD.fullmatch(reason) else Phase.WAITING


class HTCondor(BatchSystem):
    _RESERVED = re.compile(
        r"\s*(queue\b|(arguments|batch_name|error|executable|initialdir|input|output|request_(cpus|gpus|memory))\s*=)"
        r"|[^=]*$",
        re.I,
    )
    # Our shims may come first on the PATH, and would submit the pilots to the pool itself.
    _PRELUDE = f"""real=; IFS=:
for folder in $PATH; do
  if [ -x "$folder/condor_submit" ] && ! head -c 200 "$folder/condor_submit" | grep -q 'pycondor shims'
  then real=$(cd "$folder" && pwd); break; fi
done; unset IFS
[ -n "$real" ] || {_missing("condor_submit", ", other than a shim")}"""

    @classmethod
    def takes(cls, option: str) -> bool:
        return not cls._RESERVED.match(option)

    def cancel(self, job: BatchJob, *, only_if_waiting: bool) -> None:
        which = f"ClusterId == {int(job.id)}" + " && JobStatus == 1" * only_if_waiting
        # It fails if the job has just gone or started. The next listing shows what became of it.
        self._run(f'"$real/condor_rm" -constraint {shlex.quote(which)} || :')

    def _listing(self) -> str:
        row = 'strcat(ClusterId, "|", JobBatchName, "|", JobStatus, "|", HoldReason ?: "")'
        ours = f'substr(JobBatchName, 0, {len(self._prefix)}) == "{self._prefix}"'
        return f""""$real/condor_q" -constraint '{ours}' -af '{row}'"""

    def _phase(self, state: str, reason: str) -> tuple[Phase, str]:
        phases = {"1": Phase.WAITING, "2": Phase.RUNNING, "5": Phase.STUCK, "7": Phase.RUNNING}
        return phases.get(state, Phase.LEAVING), reason

    def _submission(self, pilot: str, order: PilotSpec) -> str:
        lines = [
            f"executable = {pilot}.sh",
            f"batch_name = {pilot}",
            f"input = {pilot}.token",  # This leaves transfer_input_files to the user.
            f"output = {pilot}.log",
            f"error = {pilot}.log",
            "should_transfer_files = YES",
            'transfer_output_files = ""',
            f"request_cpus = {order.cpus}",
            f"request_memory = {order.memory_mib}",
            f"request_disk = {2 * order.cpus}GB",
            *[f"request_gpus = {order.gpus}"] * (order.gpus > 0),
            "want_graceful_removal = true",
            "periodic_remove = JobStatus == 1 && NumJobStarts > 0",  # Its token is spent.
            *order.options,
            "queue\n",
        ]
        return _write(f"{pilot}.sub", "\n".join(lines)) + f'"$real/condor_submit" {pilot}.sub'


CLUSTERS: dict[str, type[BatchSystem]] = {"slurm": Slurm, "htcondor": HTCondor}
