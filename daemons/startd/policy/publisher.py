"""Keeps the slots' ads and states up to date, and tells the collector of the changes that matter."""

import contextlib
import re
from collections.abc import Callable, Sequence

from ....classad import ClassAd
from ....classad.matching import closure, references
from ....classad.vocabulary import AdType
from ....config import knobs
from ...core.jobs.attributes import number
from ...core.pool.collector_client import Ads, CollectorClient
from ...core.runtime.context import Context, monotonic
from ..claims.confinement import Confinements
from ..claims.state import ClaimTable
from ..probes.capabilities import Capabilities
from ..probes.cron import Cron
from ..probes.pythons import Pythons
from ..probes.transfer_plugins import TransferPlugins
from ..slots.layout import machine_size
from ..slots.state import OF_THE_CLAIM, Slots
from .activity import IDLE_NAMES, ActivityMonitor
from .closing_time import check_closing
from .drain import MachineDrain
from .expressions import OwnerPolicy
from .quarantine import Quarantine

_LEAST_DISK_KIB = 1024  # No slot is cut smaller.
# Attributes of the startd's that a slot has only at times.
_OCCASIONAL = re.compile(
    r"(dynamic|partitionable)slot|drain(ing|reason)|diskfullsince|offline|wakeerror|(is)?quarantine\w*|"
    + "|".join(OF_THE_CLAIM),
    re.I,
)


class Publisher:
    def __init__(
        self,
        context: Context,
        link: CollectorClient,
        slots: Slots,
        claims: ClaimTable,
        drain: MachineDrain,
        activity: ActivityMonitor,
        confinements: Confinements,
        machine_ad: Callable[[], ClassAd],
    ) -> None:
        self.quarantine = Quarantine()
        self._context, self._link, self._slots, self._claims = context, link, slots, claims
        self._drain, self._activity, self._confinements = drain, activity, confinements
        self._machine_ad, self._machine = machine_ad, machine_ad()
        self._cron = Cron(context, self._is_own_name, self.republish)
        self._capabilities = Capabilities(context, link.membership.node, self.republish)
        self._plugins = TransferPlugins(context, self.republish)
        self._pythons = Pythons(context, confinements.shows, self.republish)
        self._disk_full_since = 0
        self._built_from: object = None  # The facts by which the slots' shared attributes were last built.
        self._needs_idle_time = False
        self._starts: Sequence[object] = []  # START's value on each slot, for no job in particular.
        self._capabilities.start_trials()
        self._plugins.ask()
        self._pythons.search()
        self.publish()
        self._own_names = {name.lower() for slot in slots.slots.values() for name in slot.ad}
        self._own_names -= {name.lstrip("+").lower() for name in context.config[knobs.STARTD_ATTRS]}
        self._cron.follow_configuration()
        context.world.clock.follow(self._move_dates)
        context.on_reconfig.append(self._reconfigured)
        context.on_draining.append(self.republish)

    def ads(self) -> Ads:
        slots = {} if self._slots.closed else self._slots.slots
        return {(AdType.MACHINE, name): slot.ad for name, slot in slots.items()}

    def publish(self) -> None:
        """Updates the slots. Idle times and loads always change, so only what they alter is sent at once."""
        now = self._context.world.now()
        slots, drain, activity = self._slots, self._drain, self._activity
        drain.update(now, has_claims=bool(self._claims))
        is_disk_full = number(next(iter(slots.slots.values())).ad, "TotalDisk") < _LEAST_DISK_KIB
        self._disk_full_since = (self._disk_full_since or int(now)) if is_disk_full else 0
        reason = drain.reason()
        facts = reason, drain.closing, self.quarantine.users(monotonic()), self._disk_full_since
        if facts != self._built_from:
            self._build_shared_attributes(reason)
            self._built_from = facts
        measured = activity.attributes(needs_idle_time=self._needs_idle_time)
        slots.share_load(activity.load, activity.jobs_load, **measured)
        self._update_states(reason, now)
        starts = [slot.ad.evaluate("Start", now=now) for slot in slots.slots.values() if not slot.parent]
        if starts != self._starts:
            self._starts = starts
            self._link.changed(urgent=True)

    def republish(self) -> None:
        """Publishes after a change to the attributes that all slots share."""
        self._built_from = None
        self.publish()

    def claim_ended(self) -> None:
        """Moves a slot that has just been freed from Unclaimed to Drained or Owner, if need be."""
        if self._drain.reason() or self._context.config.is_set(knobs.IS_OWNER.name):
            self.publish()

    async def keep_measuring_disk(self, free_disk_kib: Callable[[], int]) -> None:
        while True:
            config = self._context.config
            with contextlib.suppress(OSError):  # A sandbox that cannot be made says what is wrong.
                self._slots.set_free_disk(machine_size(config, free_disk_kib()).disk_kib)
            self._link.changed()
            await self._context.pause(config[knobs.UPDATE_INTERVAL])

    def _build_shared_attributes(self, drain_reason: str) -> None:
        config, machine = self._context.config, self._machine.copy()
        machine.update(
            self._capabilities.attributes() | self._pythons.attributes() | self._plugins.attributes()
        )
        machine.update(self._cron.attributes())
        machine.update(self._drain.closing.attributes() if self._drain.closing else {})
        machine.update(self._confinements.attributes(machine))
        machine.update(self.quarantine.attributes(machine["Requirements"], monotonic()))
        if self._disk_full_since:
            machine["DiskFullSince"] = self._disk_full_since
        if drain_reason:
            machine.update(Draining=True, DrainReason=drain_reason, Requirements=False)
        names = OwnerPolicy(config).names.union(
            ["Start"], references(config[knobs.IS_OWNER]), references(config[knobs.HIBERNATE])
        )
        read = closure(machine, names)
        self._needs_idle_time = not IDLE_NAMES.isdisjoint(read)
        self._activity.warn_of_misspellings(name for name in read if name not in machine)
        self._slots.set_shared_attributes(machine)
        self._link.changed(urgent=True)

    def _update_states(self, drain_reason: str, now: float) -> None:
        before = {slot: slot.state for slot in self._slots.slots.values()}
        for claim in self._claims:
            claim.set_draining(self._drain.order is not None, now)
        self._slots.update_unclaimed(self._context.config[knobs.IS_OWNER], now)
        for slot, state in before.items():
            if slot.state is not state:
                why = drain_reason and f", as {drain_reason}"
                self._context.log.info("%s: now %s%s", slot.name, "/".join(slot.state.value), why)
                self._link.changed(urgent=True)

    def _is_own_name(self, name: str) -> bool:
        return name.lower() in self._own_names or bool(_OCCASIONAL.fullmatch(name.lower()))

    def _reconfigured(self) -> None:
        check_closing(self._context.config, self._context.world.now())
        started = self._machine["DaemonStartTime"]
        self._machine = self._machine_ad()
        self._machine["DaemonStartTime"] = started
        self._cron.follow_configuration()
        self._plugins.ask()
        self._pythons.search()
        self._capabilities.start_trials()
        self.quarantine.lift()
        self.republish()

    def _move_dates(self, step_s: int) -> None:
        self._context.log.info("The clock was set by %+d s, and the slots' dates are moved with it", step_s)
        self._slots.move_dates(step_s)
        self._claims.move_dates(step_s)
        self.quarantine.move_dates(step_s)
        self._machine = self._machine.copy()
        self._machine["DaemonStartTime"] += step_s
        self._disk_full_since = self._disk_full_since and self._disk_full_since + step_s
        self.republish()
