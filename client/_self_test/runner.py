"""Where each check runs, and in what order. Written once for Pool and AsyncPool."""

import os
from collections.abc import Callable, Iterable
from contextlib import AsyncExitStack, closing
from typing import NamedTuple

from ...config import Config, knobs
from ...config.errors import SourceError
from ...config.scope import knob_named
from ...protocol.commands.diagnosis import Status
from ...protocol.commands.master import DescribeNode, NodeDescribed
from ...protocol.errors import PeerError
from ...protocol.formats.temporary_homes import TemporaryHome
from ...protocol.identity import Role, Service
from .._admin.doctor import ANSWER_S, connect_promptly, machine_names
from .._admin_results import Finding
from .._errors import NoPoolError, PoolError
from .._rpc.connect import LocalNode
from .._rpc.transport import DaemonSilent
from .._temporary_pool import TemporaryPool
from .checks import CHECKS, DISK, MEMORY, MOST_PROCESSES, PROCESSES, Check
from .machine import Machine
from .outcomes import CouldNotRun, Failed, NoJobRuns, NotPassed, sentence
from .trial import MARK, trial_on

_NODE = "node"  # The step that says where the jobs run.
_QUERY_S = 20.0
_ASK_THE_DOCTOR = "`pycondor doctor` says which step to the pool fails."
_FOR_LOGS = (
    "A temporary pool's logs go with it. Start `pycondor-master` with PYCONDOR_HOME set to an empty folder, "
    "and run the self-test there too: `pycondor story` can then show what became of the job."
)
_SETBACKS = (NotPassed, PoolError, SourceError, OSError)
# Only these are taken over. A node's scripts, power saving and mail would act on the machine and its users,
# and its names, ports and access lists are for its own pool.
_SIZES = (knobs.NUM_CPUS, knobs.MEMORY, knobs.RESERVED_MEMORY, knobs.RESERVED_DISK)
_POLICY = (
    *(knobs.START, knobs.IS_OWNER, knobs.WANT_SUSPEND, knobs.SUSPEND, knobs.CONTINUE, knobs.PREEMPT),
    *(knobs.WANT_HOLD, knobs.WANT_HOLD_REASON, knobs.WANT_HOLD_SUBCODE, knobs.MAX_JOB_RETIREMENT_TIME),
    *(knobs.WANT_VACATE, knobs.MACHINE_MAX_VACATE_TIME, knobs.KILL, knobs.POLLING_INTERVAL),
    *(knobs.CONSOLE_DEVICES, knobs.CLOSING_TIME, knobs.OPENING_TIME, knobs.CLOSING_DRAIN_TIME),
    *(knobs.ASSUMED_JOB_DURATION, knobs.STARTD_ATTRS),
)
_LIMITS = (
    *(knobs.CGROUP_MEMORY_LIMIT_POLICY, knobs.STARTD_ENFORCE_DISK_LIMITS, knobs.MAX_BORROWED_PERCENT),
    *(knobs.ENFORCE_LIMITS, knobs.MOUNT_UNDER_SCRATCH, knobs.MOUNT_PRIVATE_DEV_SHM),
)
_UNNEEDED = (knobs.SINGULARITY, knobs.CRIU, *knobs.MPI_INSTALL_PATHS.values())  # A startd would try each.
_PREFIX = "_CONDOR_"


class _Place(NamedTuple):
    node: LocalNode  # Whose queue takes the jobs.
    machine: Machine
    config: Config | None  # The machine's, if it is this one.
    is_temporary: bool = False


async def self_test(
    node: LocalNode, machines: Iterable[str], progress: Callable[[Finding], object] | None
) -> list[Finding]:
    names, findings = machine_names(machines), []

    def report(step: str, status: Status, detail: str, fix: str = "") -> None:
        findings.append(Finding(step=step, status=status.value, detail=detail, fix=fix))
        if progress:
            progress(findings[-1])

    prompt = LocalNode(node.home, node.transport, node.schedd)
    prompt.extra_environ, prompt.query_timeout_s = node.extra_environ, _QUERY_S
    for name in list[str | None](dict.fromkeys(names)) or [None]:
        async with AsyncExitStack() as undo:
            await _SelfTest(prompt, name, report, undo).run()
    return findings


class _SelfTest:
    """The checks of one machine. With no `name`, of this one."""

    def __init__(
        self,
        node: LocalNode,
        name: str | None,
        report: Callable[[str, Status, str, str], None],
        undo: AsyncExitStack,
    ) -> None:
        self._node, self._name, self._report, self._undo = node, name, report, undo
        self._offload = node.transport.offload
        self._temporary: _Place | None = None
        self._left: list[str] = []

    async def run(self) -> None:
        place, obstacle = None, ""
        try:
            place, status, detail, fix = await self._choose_place()
        except _SETBACKS as error:
            outcome = _outcome_of(error)
            status, detail, fix = outcome.status, outcome.detail, outcome.fix
            obstacle = "No job could be run."
        self._report(_NODE, status, detail, fix)
        # Only this node's settings can be read, and its limit on processes needs them.
        is_elsewhere = self._name is not None and not (place and place.config)
        for check in (each for each in CHECKS if not (is_elsewhere and each is PROCESSES)):
            if obstacle or not place:
                self._report(check.step, Status.SKIPPED, obstacle, "")
                continue
            try:
                status, detail, fix = Status.OK, await self._try(check, place), ""
            except _SETBACKS as error:
                outcome = _outcome_of(error)
                status, detail, fix = outcome.status, outcome.detail, outcome.fix
                if check.is_basic or isinstance(error, NoJobRuns | PoolError):
                    obstacle = f"It depends on the step '{check.step}', which did not pass."
            self._report(check.step, status, detail, fix)
        if self._left:
            fix = f"Run `pycondor rm -constraint 'isString({MARK})'` when the queue is back."
            self._report(_NODE, Status.WARNING, f"A job may still be in the queue: {self._left[0]}", fix)

    async def _choose_place(self) -> tuple[_Place, Status, str, str]:
        """Also gives what to report of the choice."""
        node = self._node
        described = await self._describe()
        if self._name is not None:
            machine = await Machine.named(node, self._name)
            if not described or machine.name.lower() != described.name.lower():
                await machine.room()
                detail = (
                    f"The jobs go through the pool to {machine.name}. Its limit on processes can be tried "
                    "only by a self-test there."
                )
                return _Place(node, machine, None), Status.OK, detail, ""
        if node.has_role and Role.EXECUTE not in node.roles:
            fix = "Name a machine that does: `pycondor doctor -self-test MACHINE`."
            raise CouldNotRun("This node is not meant to run jobs.", fix)
        config = await self._offload(self._read_config)
        stand_in = "so the jobs run in a temporary pool, as you, with this node's policy and limits"
        if not described:
            place = await self._temporary_place(config)
            detail = f"No master is running in {node.home}, {stand_in}."
            return place, Status.WARNING, detail, "To test the node itself, start it and run this again."
        machine = Machine(node, described.name)
        if Service.SCHEDD in described.daemons or node.schedd:
            await machine.room()
            detail = f"The jobs go through the running daemons of {machine.name}."
            return _Place(node, machine, config), Status.OK, detail, ""
        await machine.room()  # The temporary pool would not know that the machine is busy or drained.
        place = await self._temporary_place(config)
        fix = f"To test its own daemons, run `pycondor doctor -self-test {machine.name}` on a submit node."
        return place, Status.WARNING, f"This node has no queue, {stand_in}.", fix

    async def _describe(self) -> NodeDescribed | None:
        """None if no master is running."""
        if not await self._offload(self._node.is_running):
            return None
        asked = Service.MASTER
        try:
            with closing(await connect_promptly(self._node, asked)) as master:
                described = await master.call(DescribeNode(), next_timeout_s=lambda: ANSWER_S)
            if (asked := Service.SCHEDD) in described.daemons:
                (await connect_promptly(self._node, asked)).close()
        except (PeerError, DaemonSilent, OSError) as error:
            detail = f"This node's {asked} does not answer: {sentence(str(error) or 'it is silent')}"
            raise Failed(detail, _ASK_THE_DOCTOR) from None
        return described

    def _read_config(self) -> Config:
        config = self._node.config().seen_by(Service.STARTD)
        config.check()
        return config

    async def _temporary_place(self, config: Config) -> _Place:
        if not self._temporary:
            pool = _TrialPool(self._node, config)
            self._undo.push_async_callback(self._offload, pool.stop)
            try:
                await pool.start()
            except PoolError as error:
                fix = "Check this node's settings with `pycondor doctor`, and that TMPDIR can be written."
                raise Failed(f"T{sentence(error)[1:]}", fix) from None
            own = await self._offload(pool.node.config)
            machine = Machine(pool.node, own.text("FULL_HOSTNAME") or "localhost")
            self._temporary = _Place(pool.node, machine, own, is_temporary=True)
        return self._temporary

    async def _try(self, check: Check, place: _Place) -> str:
        aside = ""
        if cause := await _why_not_there(check, place):
            assert place.config
            place = await self._temporary_place(place.config)
            aside = f" That was in a temporary pool, as {cause}."
        home = TemporaryHome("self-test-")
        try:
            await self._offload(home.remove_abandoned_neighbours)
            left = [] if place.is_temporary else self._left
            async with trial_on(place.node, place.machine, home.path, left) as trial:
                try:
                    return await check.run(trial, place.config) + aside
                except Failed as failure:
                    story = f"`pycondor story {trial.job}` shows what each daemon did with the job."
                    failure.detail += aside
                    failure.fix = failure.fix or (_FOR_LOGS if place.is_temporary else story)
                    raise
        finally:
            home.remove()


async def _why_not_there(check: Check, place: _Place) -> str:
    """Says why a limit is too high to be passed on the node itself, if it is."""
    config = place.config
    if not config or place.is_temporary or config[knobs.ENFORCE_LIMITS] == "none":
        return ""
    if check is PROCESSES and (limit := config[knobs.MAX_PROCESSES_PER_JOB]) > MOST_PROCESSES:
        return f"the node's own limit, {limit}, is too high to try"
    if check in (MEMORY, DISK) and not (await place.machine.room()).slot.get("PartitionableSlot"):
        return "a job here has a whole static slot, which is too much to fill"
    return ""


def _outcome_of(error: Exception) -> NotPassed:
    if isinstance(error, NotPassed):
        return error
    if isinstance(error, SourceError):
        return Failed(sentence(error), "Correct that, and run the self-test again.")
    if isinstance(error, OSError):
        fix = "Set TMPDIR (on Windows, TEMP) to a folder that you can write."
        return CouldNotRun(f"The self-test's own files cannot be used: {sentence(error)}", fix)
    if isinstance(error, NoPoolError):
        return CouldNotRun(f"The pool cannot be used: {sentence(error)}")
    return Failed(f"The pool cannot be used: {sentence(error)}", _ASK_THE_DOCTOR)


class _TrialPool(TemporaryPool):
    """A temporary pool that treats jobs as a node does, for what cannot be tried on the node's own daemons.

    It reads and writes nothing in the node's home. `config` is the node's, as its startd sees it.
    """

    def __init__(self, usual: LocalNode, config: Config) -> None:
        self._settings = _settings(config)
        super().__init__(usual, None, keep_history=False)

    def _share_usual_home(self) -> dict[str, str]:
        return {}

    def _inherit_configuration(self) -> None:
        unset = {name: "" for name in os.environ if name.upper().startswith(_PREFIX)}
        own = {
            _PREFIX + name.upper(): text.replace("$", "$(DOLLAR)") for name, text in self._settings.items()
        }
        self.node.extra_environ = {"PYCONDOR_CONFIG": ""} | unset | own


def _settings(config: Config) -> dict[str, str]:
    names = ["FULL_HOSTNAME", *(knob.name for knob in (*_SIZES, *_POLICY, *_LIMITS))]
    advertised = (name.removeprefix("+") for name in config[knobs.STARTD_ATTRS])
    names += [name for name in advertised if not knob_named(name)]  # A listed knob stays the node's.
    settings = {name: config.text(name) or "" for name in names}
    if config[knobs.ENFORCE_LIMITS] == "cgroup":  # Only the node's own master is given one.
        settings[knobs.ENFORCE_LIMITS.name] = "auto"
    limit = min(config[knobs.MAX_PROCESSES_PER_JOB], MOST_PROCESSES)
    settings[knobs.MAX_PROCESSES_PER_JOB.name] = str(limit)
    return settings | {knob.name: "false" for knob in _UNNEEDED}
