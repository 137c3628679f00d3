"""The collector's view of the pool: its machines, its nodes and the size of each queue."""

from collections import Counter
from dataclasses import dataclass, field

from ...classad import ClassAd
from ...classad.vocabulary import AdType
from .._display.table import text, whole
from .._jobs.operations import list_outages, submit_nodes
from .._pool import Pool
from .._rpc.transport import run_blocking

_RESOURCES = {"cores": "Cpus", "memory": "Memory", "gpus": "GPUs"}
_SLOT_ATTRIBUTES = [
    *("Machine", "State", "OpSys", "RemoteOwner", "DrainReason", "QuarantineReason", "LastHeardFrom"),
    *("Activity", "WakeError"),
    *(prefix + name for name in _RESOURCES.values() for prefix in ("", "Total")),
]
_OUTAGE_ATTRIBUTES = ("Machine", "State", "Since", "User", "Reason")
_NODE_ATTRIBUTES = ["Name", "TotalIdleJobs", "TotalRunningJobs", "TotalHeldJobs"]


@dataclass
class Machine:
    name: str
    system: str
    total: dict[str, int]
    used: dict[str, int] = field(default_factory=lambda: dict.fromkeys(_RESOURCES, 0))
    state: str = "free"
    note: str = ""
    silent_since: int = 0
    can_be_woken: bool = False
    users: dict[str, int] = field(default_factory=dict)  # The cores that each holds.


@dataclass
class Census:
    machines: list[Machine]
    nodes: list[str]
    submit_nodes: list[str]
    jobs: Counter[str]
    outages: list[dict[str, object]] = field(default_factory=list)  # As in `pycondor status -out`.
    has_all_queues: bool = True  # Or else the `jobs` lack those of a submit node that is down.

    @property
    def present(self) -> list[Machine]:
        return [machine for machine in self.machines if machine.state not in ("absent", "offline")]

    @property
    def asleep(self) -> set[str]:
        """Those that are away by design."""
        return {machine.name for machine in self.machines if machine.can_be_woken}


def take_census(pool: Pool) -> Census:
    masters = pool.ads(AdType.MASTER, attributes=_NODE_ATTRIBUTES)
    schedds = pool.ads(AdType.SCHEDULER, attributes=_NODE_ATTRIBUTES)
    machines: dict[str, Machine] = {}
    for slot in pool.ads(attributes=_SLOT_ATTRIBUTES):
        name = text(slot, "Machine")
        _count(machines.get(name) or machines.setdefault(name, _machine(slot)), slot)
    for slot in pool.ads(attributes=_SLOT_ATTRIBUTES, absent=True):
        if (absent := _machine(slot)).name not in machines:
            absent.state, absent.silent_since = "absent", whole(slot, "LastHeardFrom")
            machines[absent.name] = absent
    queues = run_blocking(submit_nodes(pool._node))
    return Census(
        [machines[name] for name in sorted(machines)],
        sorted({text(ad, "Name") for ad in masters}),
        queues,
        Counter(
            {
                state: sum(whole(ad, f"Total{state.title()}Jobs") for ad in schedds)
                for state in ("running", "idle", "held")
            }
        ),
        [
            {name.lower(): ad[name] for name in _OUTAGE_ATTRIBUTES}
            for ad in sorted(
                run_blocking(list_outages(pool._node)), key=lambda ad: (not ad["User"], ad["Machine"])
            )
        ],
        has_all_queues={text(ad, "Name").lower() for ad in schedds} >= set(map(str.lower, queues)),
    )


def _machine(slot: ClassAd) -> Machine:
    total = {key: whole(slot, f"Total{name}") for key, name in _RESOURCES.items()}
    return Machine(text(slot, "Machine"), text(slot, "OpSys").title(), total)


def _count(machine: Machine, slot: ClassAd) -> None:
    state = text(slot, "State")
    if state in ("Claimed", "Preempting"):
        for key, name in _RESOURCES.items():
            machine.used[key] += whole(slot, name)
        user = text(slot, "RemoteOwner").partition("@")[0]
        machine.users[user] = machine.users.get(user, 0) + whole(slot, "Cpus")
        machine.state = "busy" if machine.state == "free" else machine.state
    if state == "Offline":
        machine.state, machine.note = "offline", text(slot, "WakeError") or text(slot, "Activity").lower()
        machine.can_be_woken = "WakeError" not in slot
    elif reason := text(slot, "DrainReason"):
        machine.state, machine.note = "draining", reason
    elif reason := text(slot, "QuarantineReason"):
        machine.state, machine.note = "quarantined", reason
    elif state == "Owner":
        machine.state, machine.note = "owner", "its owner's policy lets no job start"
