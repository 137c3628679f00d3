"""HIBERNATE: an idle machine leaves its slots with the collector, and sleeps."""

import shutil
from collections.abc import Awaitable, Callable, Iterable

from ....classad import UNDEFINED, ClassAd, Expr
from ....classad.printing import format_value
from ....config import Config, knobs
from ....protocol.commands.power import Adapter, GoOffline
from ....protocol.errors import PeerError, Refused
from ....protocol.identity import Role, Service
from ...core.jobs.attributes import number
from ...core.platform.world import SleepState
from ...core.pool.collector_client import CollectorClient
from ...core.runtime.context import Backoff, Context, monotonic
from ..slots.state import Slots
from .offline_ads import offline_ads

_STATES: dict[str, SleepState | None] = {
    **dict.fromkeys(("NONE", "S0", "0")),
    **{name: state for state in SleepState for name in (state.name, state.value, state.value[1:])},
    **dict.fromkeys(("MEM", "SUSPEND"), SleepState.RAM),
    "HIBERNATE": SleepState.DISK,
    "OFF": SleepState.SHUTDOWN,
}
_SINCE = ("EnteredCurrentState", "EnteredCurrentActivity")
_AFTER_FAILURE_S = (600.0, 86400.0)


class _StaysAwake(Exception):
    pass


def wanted_state(rule: Expr, slots: Iterable[ClassAd], now: float) -> SleepState | None:
    """The deepest, if every slot wants one. Raises ValueError."""
    states = []
    for slot in slots:
        value = rule.evaluate(slot, now=now)
        if value is UNDEFINED or value is False:
            return None
        if (name := str(value).upper()) not in _STATES:
            raise ValueError(
                f'HIBERNATE gives {format_value(value):.60}, and not "NONE", "RAM", "DISK" or "SHUTDOWN"'
            )
        if not (state := _STATES[name]):
            return None
        states.append(state)
    return max(states, default=None)


def check_hibernation(config: Config) -> None:
    """Raises ConfigError for a value that is wrong whatever the machine's state."""
    rule = config[knobs.HIBERNATE]
    if str(rule).upper() in _STATES.keys() - {"0", "1", "2", "3", "4", "5"}:
        raise config.error("HIBERNATE", f'HIBERNATE is an expression, so write "{rule}" in quotes.')
    try:
        wanted_state(rule, [ClassAd()], 0)
    except ValueError as error:
        raise config.error("HIBERNATE", f"{error}.") from None


def warn_of_missing_plugin(context: Context) -> None:
    """At `reconfig`, or it would show only in the log, when the machine is first idle."""
    config, name = context.config, knobs.HIBERNATION_PLUGIN.name
    if (plugin := config[knobs.HIBERNATION_PLUGIN]) and not shutil.which(plugin):
        cause = "is no program, so the machine cannot sleep. Give a program's path, without arguments"
        context.log.warning("%s: %s %s.", config.origin(name), name, cause)


def _adapter_to_wake(adapters: list[Adapter], own_ip: str) -> Adapter:
    """It may reach the pool by IPv6 or a tunnel. A guess might be Docker's bridge, which every PC has."""
    if not adapters:
        raise _StaysAwake("it has no adapter with an IPv4 subnet, through which it could be woken")
    chosen = [each for each in adapters if each.ip == own_ip] or adapters
    if len(chosen) > 1:
        raise _StaysAwake(
            f"it reaches the manager from {own_ip}, which does not tell through which of "
            f"{', '.join(each.ip for each in chosen)} it could be woken"
        )
    return chosen[0]


class Hibernation:
    def __init__(
        self,
        context: Context,
        link: CollectorClient,
        slots: Slots,
        poll_policy: Callable[[], Awaitable[None]],
    ) -> None:
        self._context, self._link, self._slots, self._poll_policy = context, link, slots, poll_policy
        self._idle_since, self._generations = context.world.now(), 0.0
        self._backoff, self._reported = Backoff(*_AFTER_FAILURE_S), ""
        context.on_reconfig.append(lambda: check_hibernation(context.config))
        context.world.clock.follow(self._move_date)
        check_hibernation(context.config)

    async def run(self) -> None:
        context = self._context
        while True:
            began, interval_s = monotonic(), context.config[knobs.HIBERNATE_CHECK_INTERVAL]
            await context.pause(interval_s or 86400)
            # After a whole interval in the pool, so that the job for which it was woken has had its chance.
            is_due = 0 < interval_s <= monotonic() - max(began, self._link.connected_at) + 0.1
            may_sleep = self._link.is_connected and context.config.is_set("HIBERNATE")
            if self._has_been_idle() and is_due and may_sleep:
                try:
                    await self._poll_policy()
                    if self._has_been_idle() and (state := self._wanted()):
                        await self._sleep(state)
                except (_StaysAwake, ValueError) as cause:
                    if str(cause) != self._reported:
                        log = context.log.warning if isinstance(cause, ValueError) else context.log.info
                        log("Staying awake: %s", cause)
                    self._reported = str(cause)

    def _move_date(self, step_s: int) -> None:
        self._idle_since += step_s

    def _has_been_idle(self) -> bool:
        """Whether the machine has had no claim since the last call."""
        before = self._generations
        self._generations = sum(number(slot.ad, "SlotGeneration") for slot in self._slots.slots.values())
        if self._slots.has_claims() or before != self._generations:
            self._idle_since = self._context.world.now()
            self._generations = -1 if self._slots.has_claims() else self._generations
            return False
        return True

    def _wanted(self) -> SleepState | None:
        # A partitionable slot keeps its state while jobs run, and through sleep.
        slots = [
            ClassAd({name: max(int(self._idle_since), slot.ad[name]) for name in _SINCE}, parent=slot.ad)
            for slot in self._slots.slots.values()
        ]
        rule, now = self._context.config[knobs.HIBERNATE], self._context.world.now()
        if self._slots.closed or not (state := wanted_state(rule, slots, now)):
            return None
        if self._link.membership.claims.roles != [Role.EXECUTE]:
            raise ValueError(
                "HIBERNATE is only for nodes whose one role is execute, as the others must answer"
            )
        if any("DrainReason" in slot or "QuarantineReason" in slot for slot in slots):
            raise _StaysAwake("it is drained, closed or in quarantine, and would not be woken when that ends")
        return state

    async def _sleep(self, state: SleepState) -> None:
        context, slots = self._context, self._slots
        slots.closed = closed = "the machine is going to sleep"
        try:
            await self._go_offline(state)
            context.log.info("Going to sleep (%s)", state.name)
            await context.world.power.sleep(state, context.config[knobs.HIBERNATION_PLUGIN])
        except OSError as error:
            pause_s = self._backoff.next_s()
            context.log.warning("Cannot sleep, and will try again in %.0f minutes: %s", pause_s / 60, error)
        else:
            context.log.info("Awake again")
            self._backoff.reset()
            pause_s, self._reported, self._idle_since = 0, "", context.world.now()
            self._link.reconnect("the machine has slept")
            # Its timers stood still, so it would be slow to notice that the broker has dropped it.
            context.endpoint.cut("the machine has slept", lambda peer: peer.user == f"the {Service.CCB}")
            await self._poll_policy()  # Its owner may have woken it.
        finally:
            if slots.closed == closed:  # And not since for a shutdown.
                slots.closed = None
                self._link.changed(urgent=True)
        await context.pause(pause_s)

    async def _go_offline(self, state: SleepState) -> None:
        world = self._context.world
        try:
            collector = await self._link.collector()
            adapters = await world.offload(world.power.adapters)
            adapter = _adapter_to_wake(adapters, collector.own_ip)
            slots = [slot.ad for slot in self._slots.slots.values()]
            ads = offline_ads(self._context.config, slots, world.now())
            await collector.call(GoOffline(ads, adapter, state, world.now()))
        except PeerError as error:
            if not isinstance(error, Refused):  # It may be listed as offline, until its slots come anew.
                self._link.reconnect("the collector did not answer")
            raise _StaysAwake(str(error)) from None
        await self._link.flush()
