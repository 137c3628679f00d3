"""The layouts of `pycondor status` that are loaded only for their flags, such as -compact and -gpus."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from ....classad import ClassAd
from ..._display.table import Column, Table, duration, number_column, real, size, text, text_column, whole
from .status_tables import (
    ACTIVITY_TIME,
    LOAD,
    MACHINE,
    NAME,
    PLATFORM,
    SLOTS,
    Layout,
    count_line,
    platform_of,
    slot_totals,
    time_since,
)

_SHORT_ARCHES = {"X86_64": "x64", "INTEL": "x86"}
_STATE_LETTERS = {"Drained": "D", "Offline": "F"}
_OF_PLATFORM = ["Arch", "OpSys", "OpSysShortName", "OpSysMajorVer"]
_SUMMED = ["TotalSlotCpus", "TotalSlotGPUs", "TotalSlotMemory"]
_JOB_COUNTS = ["RunningJobs", "IdleJobs", "HeldJobs"]
_GPU_LIST = "TotalSlotGPUList"

CUT_ATTRIBUTES = ["Machine", "State", "Activity", "Memory", "DynamicSlot", *_OF_PLATFORM]


def short_platform(slot: ClassAd) -> str:
    """Such as x64/Debian13."""
    arch, system = text(slot, "Arch", "?"), text(slot, "OpSysShortName") or text(slot, "OpSys", "?")
    return f"{_SHORT_ARCHES.get(arch, arch)}/{system}{whole(slot, 'OpSysMajorVer') or ''}".replace(" ", "")


def activity_code(*slots: ClassAd) -> str:
    """The first letters of the state and the activity, with * for one in which the slots differ."""
    states = {_STATE_LETTERS.get(state := text(slot, "State", "?"), state[:1]) for slot in slots}
    activities = {text(slot, "Activity", "?")[:1].lower() for slot in slots}
    return "".join(letters.pop() if len(letters) == 1 else "*" for letters in (states, activities))


def by_machine(slots: list[ClassAd], cut: list[ClassAd]) -> tuple[list[ClassAd], list[ClassAd]]:
    """An ad for each machine that has some of `slots`; and those slots, with its dynamic ones from `cut`."""
    machines: dict[str, tuple[list[ClassAd], list[ClassAd]]] = {}
    for slot in slots:
        machines.setdefault(text(slot, "Machine"), ([], []))[0].append(slot)
    for slot in cut:
        machines.get(text(slot, "Machine"), ([], []))[1].append(slot)
    every = [slot for own, dynamic in machines.values() for slot in own + dynamic]
    return [_machine(own, dynamic) for own, dynamic in machines.values()], every


def _machine(own: list[ClassAd], dynamic: list[ClassAd]) -> ClassAd:
    for_jobs = [slot for slot in own if not slot.get("PartitionableSlot")] + dynamic
    free = [slot for slot in own if text(slot, "State") == "Unclaimed"]
    # What is left of a machine that is full says nothing about its state.
    telling = [slot for slot in own if not slot.get("PartitionableSlot") or whole(slot, "Cpus")] + dynamic
    sums: dict[str, object] = {name: sum(whole(slot, name) for slot in own) for name in _SUMMED}
    sums |= {name: sum(whole(slot, name) for slot in free) for name in ("Cpus", "Memory")}
    sums["NumSlots"] = len(for_jobs)
    sums["MaxSlotMemory"] = max((whole(slot, "Memory") for slot in for_jobs), default=0)
    sums["ActivityCode"] = activity_code(*telling or own)
    return ClassAd(sums, parent=own[0])


def _gibibytes(heading: str, name: str) -> Column:
    return Column(heading, lambda ad: f"{real(ad, name) / 1024:.2f}", 8, right=True)


def _largest_slot(machine: ClassAd) -> str:
    return f"{whole(machine, 'MaxSlotMemory') / 1024:.2f}" if whole(machine, "NumSlots") else "*"


def _gpus(slot: ClassAd) -> list[ClassAd]:
    listed = slot.get(_GPU_LIST)
    return [gpu for gpu in listed if isinstance(gpu, ClassAd)] if isinstance(listed, list) else []


def _gpu_memory(slot: ClassAd) -> str:
    most_mib = max((whole(gpu, "GlobalMemoryMb") for gpu in _gpus(slot)), default=0)
    return size(most_mib * 2**20) if most_mib else "?"


def _gpu_names(slot: ClassAd) -> str:
    return ", ".join(dict.fromkeys(text(gpu, "DeviceName", "?") for gpu in _gpus(slot))) or "?"


def _sums(
    label_of: Callable[[ClassAd], str], amounts: dict[str, Callable[[ClassAd], int]], ads: list[ClassAd]
) -> list[str]:
    """A column for each of `amounts`, in a row for each label and one for all."""
    rows: dict[str, Counter[str]] = {}
    for ad in ads:
        rows.setdefault(label_of(ad), Counter()).update({name: of(ad) for name, of in amounts.items()})
    columns = [
        Column("", lambda row: f"  {row['Label']}", right=True),
        *(Column(name, partial(_cell, name), 10, right=True) for name in amounts),
    ]
    heading, *lines, total = Table(columns).lines(
        ClassAd({"Label": label, **sums})
        for label, sums in [*sorted(rows.items()), ("Total", sum(rows.values(), Counter[str]()))]
    )
    return [heading, "", *lines, "", total]


def _cell(name: str, ad: ClassAd) -> int:
    return whole(ad, name)


_STATE_CODE = Column("ST", activity_code)
_SERVER_AMOUNTS: dict[str, Callable[[ClassAd], int]] = {
    "Machines": lambda _: 1,
    "Avail": lambda slot: int(text(slot, "State") in ("Unclaimed", "Claimed")),
    **{name: partial(_cell, name) for name in ("Memory", "Disk")},
}

LAYOUTS = {
    "compact": Layout(
        [
            *CUT_ATTRIBUTES,
            *_SUMMED,
            "Cpus",
            "PartitionableSlot",
            "TotalLoadAvg",
            "TotalCpus",
            "QuarantineReason",
        ],
        [
            MACHINE,
            Column("Platform", short_platform),
            number_column("Slots", "NumSlots"),
            number_column("Cpus", "TotalSlotCpus"),
            number_column("Gpus", "TotalSlotGPUs"),
            _gibibytes("TotalGb", "TotalSlotMemory"),
            number_column("FreCpu", "Cpus"),
            _gibibytes("FreeGb", "Memory"),
            Column(
                "CpuLoad",
                lambda ad: f"{real(ad, 'TotalLoadAvg') / (real(ad, 'TotalCpus') or 1):.2f}",
                right=True,
            ),
            text_column("ST", "ActivityCode"),
            Column("Jobs/Min", lambda _: "_", right=True),  # It is not counted, but scripts go by position.
            Column("MaxSlotGb", _largest_slot, right=True),
        ],
        partial(slot_totals, label_of=short_platform),
    ),
    "gpus": Layout(
        [*SLOTS.attributes, "RemoteUser", "GPUs", _GPU_LIST],
        [
            NAME,
            _STATE_CODE,
            Column("User", lambda ad: text(ad, "RemoteUser", "_")),
            number_column("GPUs", "GPUs"),
            Column("GPU-Memory", _gpu_memory, right=True),
            Column("GPU-Name", _gpu_names),
        ],
        slot_totals,
    ),
    "server": Layout(
        [*SLOTS.attributes, "Disk"],
        [NAME, *PLATFORM, LOAD, number_column("Memory", "Memory", 8), number_column("Disk", "Disk", 9)],
        partial(_sums, platform_of, _SERVER_AMOUNTS),
    ),
    "state": Layout(
        [*SLOTS.attributes, "Cpus", "KeyboardIdle", "EnteredCurrentState"],
        [
            NAME,
            number_column("Cpu", "Cpus"),
            number_column("Mem", "Memory", 5),
            LOAD,
            Column(
                "KbdIdle",
                lambda ad: duration(real(ad, "KeyboardIdle")) if "KeyboardIdle" in ad else "?",
                right=True,
            ),
            text_column("State", "State", 9),
            Column("StateTime", lambda ad: time_since(ad, "EnteredCurrentState"), 11, right=True),
            text_column("Activ", "Activity"),
            ACTIVITY_TIME,
        ],
        partial(slot_totals, label_of=lambda slot: text(slot, "Activity", "?")),
    ),
    "broken": Layout(
        ["State", "Activity", "QuarantineReason"],
        [NAME, _STATE_CODE, text_column("Reason", "QuarantineReason")],
        count_line,
    ),
    "submitters": Layout(
        _JOB_COUNTS,
        [NAME, MACHINE, *(number_column(name, name, 10) for name in _JOB_COUNTS)],
        partial(_sums, lambda ad: text(ad, "Name"), {name: partial(_cell, name) for name in _JOB_COUNTS}),
    ),
}
