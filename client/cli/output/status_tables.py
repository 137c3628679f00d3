"""The layouts of `pycondor status`, which are condor_status's."""

import re
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import NamedTuple

from ....classad import ClassAd
from ....protocol.commands.collector import AD_COUNT
from ..._display.table import Column, Table, date, duration, number_column, real, text, text_column, whole
from ..._display.terminal import Style

_DIGITS = re.compile(r"([0-9]{1,18})")
_STATE_HEADINGS = {
    "Owner": "Owner",
    "Claimed": "Claimed",
    "Unclaimed": "Unclaimed",
    "Matched": "Matched",
    "Preempting": "Preempting",
    "Drained": " Drain",
    "Backfill": "Backfill",
    "BackfillIdle": "BkIdle",
}
_JOB_TOTALS = ["TotalRunningJobs", "TotalIdleJobs", "TotalHeldJobs"]

TALLIED_ATTRIBUTES = ["Arch", "OpSys", "State"]
SORT_ATTRIBUTES = ["MyType", "Machine", "Name"]


class Layout(NamedTuple):
    attributes: list[str]
    columns: list[Column]
    totals: Callable[[list[ClassAd]], list[str]]

    def lines(
        self, ads: list[ClassAd], max_width: int | None = None, added: Sequence[Column] = ()
    ) -> list[str]:
        heading, *rows = Table([*self.columns, *added], max_width=max_width).lines(ads)
        return [heading, "", *rows]


def in_order(ads: list[ClassAd]) -> list[ClassAd]:
    """By machine, with slot1 before slot1_2 before slot1_10."""

    def natural(name: str) -> list[str | int]:
        return [int(part) if index % 2 else part for index, part in enumerate(_DIGITS.split(name))]

    return sorted(
        ads,
        key=lambda ad: (
            text(ad, "MyType"),
            natural(text(ad, "Machine")),
            natural(text(ad, "Name").split("@")[0]),
        ),
    )


def platform_of(slot: ClassAd) -> str:
    return f"{text(slot, 'Arch', '?')}/{text(slot, 'OpSys', '?')}"


def slot_totals(slots: list[ClassAd], label_of: Callable[[ClassAd], str] = platform_of) -> list[str]:
    """The number in each state, in a row for each label."""
    platforms: dict[str, Counter[str]] = {}
    for slot in slots:
        platforms.setdefault(label_of(slot), Counter())[text(slot, "State")] += whole(slot, AD_COUNT) or 1
    counted = [*sorted(platforms.items()), ("Total", sum(platforms.values(), Counter[str]()))]
    columns = [
        Column("", lambda row: f"  {row['Label']}", right=True),
        number_column("Total", "Total"),
        *(number_column(heading, state) for state, heading in _STATE_HEADINGS.items()),
    ]
    heading, *rows, total = Table(columns).lines(
        ClassAd(
            {**{state: states[state] for state in _STATE_HEADINGS}, "Label": label, "Total": states.total()}
        )
        for label, states in counted
    )
    return [heading, "", *rows, "", total]


def _schedd_totals(schedds: list[ClassAd]) -> list[str]:
    sums = ClassAd({name: float(sum(whole(ad, name) for ad in schedds)) for name in _JOB_TOTALS})
    label = Column("", lambda _: "Total", 13, right=True)
    heading, total = Table([label, *(number_column(name, name, 18) for name in _JOB_TOTALS)]).lines([sums])
    return [heading, "", total]


def count_line(ads: list[ClassAd]) -> list[str]:
    return [f"Total {len(ads)}"]


def versions_in_use(masters: list[ClassAd]) -> str:
    counts = Counter(text(ad, "PycondorVersion", "?") for ad in masters)
    return ", ".join(f"{count} on {version}" for version, count in counts.most_common())


def _upgrade(master: ClassAd) -> str:
    state, version = text(master, "UpgradeState"), text(master, "UpgradeVersion")
    return f"{state}{version and f' ({version})'}: {text(master, 'UpgradeReason')}" if state else ""


def _activity(slot: ClassAd) -> str:
    activity = text(slot, "Activity", "?")
    return "Quarantined" if activity == "Idle" and "QuarantineReason" in slot else activity


def _outage_state(outage: ClassAd) -> str:
    state, notes = text(outage, "State"), []
    if text(outage, "Daemons") not in ("", "startd"):
        notes.append(text(outage, "Daemons"))
    if jobs := whole(outage, "RunningJobs"):
        notes.append(f"{jobs} job" + "s" * (jobs != 1))
    if text(outage, "User") and outage.get("Responding") is False:
        notes.append("not responding")
    return f"{state} ({', '.join(notes)})" if notes else state


def time_since(slot: ClassAd, attribute: str) -> str:
    """By the machine's own clock."""
    entered = real(slot, attribute)
    since_heard_s = (real(slot, "ServerTime") or time.time()) - real(slot, "LastHeardFrom")
    now_there = (real(slot, "MyCurrentTime") or real(slot, "LastHeardFrom")) + since_heard_s
    return duration(max(now_there - entered, 0) if entered else 0)


NAME, MACHINE = text_column("Name", "Name"), text_column("Machine", "Machine")
PLATFORM = [text_column("OpSys", "OpSys", 10), text_column("Arch", "Arch", 6)]
LOAD = Column("LoadAv", lambda ad: f"{real(ad, 'LoadAvg'):.3f}", right=True)
ACTIVITY_TIME = Column("ActvtyTime", lambda ad: time_since(ad, "EnteredCurrentActivity"), 11, right=True)
_EVERY_SLOT = ["OpSys", "Arch", "State", "LoadAvg"]

SLOTS = Layout(
    [
        *_EVERY_SLOT,
        "Activity",
        "QuarantineReason",
        "Memory",
        "EnteredCurrentActivity",
        "MyCurrentTime",
        "LastHeardFrom",
        "ServerTime",
    ],
    [
        NAME,
        *PLATFORM,
        text_column("State", "State", 9, {"Unclaimed": Style.GREEN, "Claimed": Style.CYAN, "": Style.YELLOW}),
        Column("Activity", _activity, styles={"Quarantined": Style.RED}),
        LOAD,
        number_column("Mem", "Memory", 4),
        ACTIVITY_TIME,
    ],
    slot_totals,
)
CLAIMED_SLOTS = Layout(
    [*_EVERY_SLOT, "RemoteUser", "JobId"],
    [
        NAME,
        *PLATFORM,
        LOAD,
        text_column("RemoteUser", "RemoteUser"),
        Column("JobId", lambda ad: text(ad, "JobId")),
    ],
    slot_totals,
)
ABSENT_SLOTS = Layout(
    ["OpSys", "Arch", "LastHeardFrom", "ServerTime"],
    [
        NAME,
        *PLATFORM,
        Column("LastHeard", lambda ad: date(whole(ad, "LastHeardFrom")), right=True),
        Column(
            "SilentFor", lambda ad: duration(real(ad, "ServerTime") - real(ad, "LastHeardFrom")), right=True
        ),
    ],
    count_line,
)
OUTAGES = Layout(
    ["State", "Responding", "RunningJobs", "Daemons", "Since", "User", "Reason"],
    [
        MACHINE,
        Column("State", _outage_state),
        Column("Since", lambda ad: date(whole(ad, "Since")), right=True),
        Column("User", lambda ad: text(ad, "User") or "-"),
        Column("Reason", lambda ad: text(ad, "Reason") or "-"),
    ],
    count_line,
)
SCHEDDS = Layout(
    _JOB_TOTALS,
    [NAME, MACHINE, *(number_column(name.removeprefix("Total"), name, 10) for name in _JOB_TOTALS)],
    _schedd_totals,
)
_VERSION = text_column("Version", "PycondorVersion")
_ADDRESS = Column("Address", lambda ad: text(ad, "MyAddress"))
DAEMONS = Layout(["PycondorVersion", "MyAddress"], [NAME, MACHINE, _VERSION, _ADDRESS], count_line)
MASTERS = Layout(
    [*DAEMONS.attributes, "UpgradeState", "UpgradeVersion", "UpgradeReason"],
    [NAME, _VERSION, _ADDRESS, Column("Upgrade", _upgrade)],
    lambda masters: [f"Total {len(masters)}: {versions_in_use(masters)}"],
)
ANY = Layout(
    ["TargetType"],
    [
        text_column("MyType", "MyType", 18),
        Column("TargetType", lambda ad: text(ad, "TargetType", "None"), 18),
        NAME,
    ],
    count_line,
)
