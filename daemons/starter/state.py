"""An attempt's life in the starter, as a state machine without I/O.

Each event is a method of `Lifecycle`, which gives the actions that are now due. The driver in attempt.py
carries them out, and the end of one action is the next event.

    State             Event             Next state         Actions
    NEW               shadow_attached   STAGING_IN         STAGE_IN
    STAGING_IN        staged_in         WAITING_TO_START   AWAIT_START
    WAITING_TO_START  may_start         LAUNCHING          LAUNCH
    LAUNCHING         launched          RUNNING            SUPERVISE, which begins with WAIT
    (these four)      shadow_attached   STAGING_IN         STAGE_IN
    (these four)      start_failed      STAGING_OUT        JUDGE_START, CLOSE
    (these four)      start_called_off  STAGING_OUT        CLOSE
    (these four)      stop_requested    STAGING_OUT        CLOSE
    (these four)      recalled          STAGING_OUT        CLOSE
    RUNNING           exited            EXITED             DECIDE_RESTART
    EXITED            restart_decided   RELAUNCHING        RELAUNCH
                                        or FINISHING       MEASURE
    RELAUNCHING       launched          RUNNING            WAIT
    RELAUNCHING       start_failed      FINISHING          MEASURE
    (these three)     stop_requested    the same           EVICT and, with a grace, ASK_TO_STOP
    FINISHING         measured          the same           JUDGE_END
    FINISHING         judged            STAGING_OUT        CLOSE
    STAGING_OUT       released          CLEANING_UP        CLEAN_UP
    (any)             grace_expired     the same           KILL

Until the job is launched, the attempt needs its shadow, and begins again with each new one. From then on it
runs by itself. In STAGING_OUT it sends its results to every shadow that attaches, as one may die before it
has synced them. Only the startd, by releasing the attempt, ends that.

A request to stop does not change a running job's state. It is noted as an *eviction*, and the job goes the
usual way to its end. So does a job that has gone over a limit, and a suspended job is still RUNNING. What
has been noted decides, in `measured`, whether the program's exit counts as the job's.
"""

from enum import Enum, auto

from ...classad.vocabulary import HoldCode, VacateCode
from ...protocol.commands.attempts import Exit, Hold, Overrun, Progress, Usage, means_suspended


class State(Enum):
    NEW = auto()  # It has a sandbox, and waits for a shadow.
    STAGING_IN = auto()
    WAITING_TO_START = auto()  # For its turn on the slot (run.py), or for its start time.
    LAUNCHING = auto()
    RUNNING = auto()
    EXITED = auto()  # Its program has, but perhaps only to be saved and started again.
    RELAUNCHING = auto()
    FINISHING = auto()  # It has ended for good, and its last report is being made.
    STAGING_OUT = auto()
    CLEANING_UP = auto()


class Action(Enum):
    STAGE_IN = auto()
    AWAIT_START = auto()
    LAUNCH = auto()
    SUPERVISE = auto()  # Go on in a task that outlives the shadow's call.
    WAIT = auto()
    DECIDE_RESTART = auto()
    RELAUNCH = auto()
    EVICT = auto()
    ASK_TO_STOP = auto()
    KILL = auto()
    MEASURE = auto()
    JUDGE_START = auto()  # These two may shift the blame from the job to the machine.
    JUDGE_END = auto()
    CLOSE = auto()  # The report is final. Wake all who wait for it.
    CLEAN_UP = auto()


_STARTING = (State.NEW, State.STAGING_IN, State.WAITING_TO_START, State.LAUNCHING)
_ACTIVE = (State.RUNNING, State.EXITED, State.RELAUNCHING)
_OVER = (State.STAGING_OUT, State.CLEANING_UP)


class CannotStart(Exception):
    """The job is to be held."""

    def __init__(self, code: HoldCode, subcode: int | None, reason: str) -> None:
        super().__init__(reason)
        self.hold = Hold(code.value, subcode or 0, reason)


class StartCalledOff(Exception):
    """The job goes back to the queue. The exception's text says why."""


class Lifecycle:
    def __init__(self) -> None:
        self.state = State.NEW
        self.progress = Progress()  # The last report, as far as it is known.
        self.exit = Exit()  # Of the program's latest run.
        self.eviction: str | None = None  # Why the job is being stopped.
        self.was_evicted_after_exit = False
        self.why_killed: str | None = None  # Set if the program was still running when its grace expired.
        self.overrun: Overrun | None = None
        self._hold_on_eviction: Hold | None = None

    @property
    def is_starting(self) -> bool:
        return self.state in _STARTING

    @property
    def is_active(self) -> bool:
        """Whether the job has been launched, and has not ended for good."""
        return self.state in _ACTIVE

    @property
    def is_over(self) -> bool:
        return self.state in _OVER

    @property
    def is_suspended(self) -> bool:
        return means_suspended(self.progress.suspension_serial)

    def shadow_attached(self) -> list[Action]:
        return self._enter(State.STAGING_IN, Action.STAGE_IN) if self.is_starting else []

    def staged_in(self) -> list[Action]:
        return self._enter(State.WAITING_TO_START, Action.AWAIT_START) if self.is_starting else []

    def may_start(self) -> list[Action]:
        return self._enter(State.LAUNCHING, Action.LAUNCH) if self.is_starting else []

    def launched(self) -> list[Action]:
        self.progress.started = True
        if self.is_over:  # It was stopped while the launch waited.
            return [Action.KILL]
        return self._enter(State.RUNNING, Action.SUPERVISE if self.is_starting else Action.WAIT)

    def start_failed(self, hold: Hold) -> list[Action]:
        if self.is_over:
            return []
        self.progress.hold = hold
        if self.state is State.RELAUNCHING:
            return self._enter(State.FINISHING, Action.MEASURE)
        return self._enter(State.STAGING_OUT, Action.JUDGE_START, Action.CLOSE)

    def start_called_off(self, reason: str) -> list[Action]:
        if not self.is_starting:
            return []
        self.progress.evicted = reason
        return self._enter(State.STAGING_OUT, Action.CLOSE)

    def recalled(self) -> list[Action]:
        self.progress.is_recalled = self.is_starting
        return self.start_called_off("it was called back before its turn")

    def exited(self, ending: Exit) -> list[Action]:
        self.exit = ending
        return self._enter(State.EXITED, Action.DECIDE_RESTART)

    def restart_decided(self, *, is_wanted: bool) -> list[Action]:
        if is_wanted and not self.eviction and not self.overrun:
            return self._enter(State.RELAUNCHING, Action.RELAUNCH)
        return self._enter(State.FINISHING, Action.MEASURE)

    def stop_requested(
        self, reason: str, hold: Hold | None, grace_s: float, *, is_running: bool, works_after_exit: bool
    ) -> list[Action]:
        """A job whose program has exited keeps its result, unless it `works_after_exit`, as by a restart."""
        if self.is_starting:
            return self.start_called_off(reason)
        if self.eviction or not self.is_active or not (is_running or works_after_exit):
            return []
        self.eviction, self._hold_on_eviction = reason, hold
        self.was_evicted_after_exit = not is_running
        return [Action.EVICT, Action.ASK_TO_STOP] if grace_s else [Action.EVICT]

    def grace_expired(self, grace_s: float, *, is_running: bool) -> list[Action]:
        if is_running and grace_s:
            self.why_killed = f"it had not exited when its {round(grace_s, 1):g} s to vacate were up"
        elif is_running:
            self.why_killed = "it was given no time to save"
        return [Action.KILL]

    def measured(self, usage: Usage) -> list[Action]:
        progress = self.progress
        progress.usage = usage
        if self.eviction:
            progress.evicted, progress.hold = self.eviction, self._hold_on_eviction
            progress.was_stopped = False  # Its outputs are lost, so its job has to run again.
        elif not self.overrun and not progress.hold:
            progress.exit = self.exit
        if self.overrun:
            self.overrun.apply_to(progress)
            if self.overrun.disk_kib:
                progress.evicted = "it went over its limit on disk"
        return [Action.JUDGE_END]

    def judged(self) -> list[Action]:
        return self._enter(State.STAGING_OUT, Action.CLOSE)

    def released(self) -> list[Action]:
        return self._enter(State.CLEANING_UP, Action.CLEAN_UP)

    # These events call for no action. They only change what is reported.

    def suspension_changed(self, serial: int) -> None:
        self.progress.suspension_serial = serial

    def limit_exceeded(self, overrun: Overrun) -> None:
        """The startd is about to kill the job."""
        self.overrun = overrun

    def fault_found(self, hold: Hold) -> None:
        """A hook has found that the job is to be held, once its program has ended."""
        self.progress.hold = hold

    def finished_by_itself(self) -> None:
        """The job's work is done, so an eviction that came meanwhile does not count."""
        self.eviction = None

    def interrupted(self, reason: str) -> None:
        """The program has exited, but what had to follow was cut short, so the job has to run again."""
        self.eviction = reason

    def drained(self, reason: str) -> None:
        """The job leaves, as the startd has asked it to once its work is saved."""
        self.eviction = reason
        self.progress.vacate_code = VacateCode.STARTD_DRAINING.value

    def _enter(self, state: State, *actions: Action) -> list[Action]:
        self.state = state
        return list(actions)
