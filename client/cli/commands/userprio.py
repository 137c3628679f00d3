"""`pycondor userprio`"""

import math

from ....classad import ClassAd
from ..._display.table import Column, Table, as_text, date, number_column, real, text_column, whole
from ..._display.terminal import say, write, write_styled
from ..._pool import Pool
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..output.listing import FORM_FLAGS, chosen_form

_DAY_S = 86400
_CHANGES = ("setfactor", "setprio", "resetusage", "resetall")


def _decimal(heading: str, name: str, scale: float = 1) -> Column:
    return Column(heading, lambda ad: f"{real(ad, name) / scale:.2f}", right=True)


def _last_used(ad: ClassAd) -> str:
    if whole(ad, "ResourcesUsed"):
        return "now"
    return date(when) if (when := whole(ad, "LastUsageTime")) else "never"


_USERS = [
    text_column("USER", "Name"),
    _decimal("PRIORITY", "Priority"),
    _decimal("REAL", "RealPriority"),
    _decimal("FACTOR", "PriorityFactor"),
    number_column("CORES", "ResourcesUsed"),
    _decimal("CORE_HOURS", "WeightedAccumulatedUsage", 3600),
    Column("LAST_USED", _last_used),
]
_GROUPS = [
    text_column("GROUP", "Name"),
    _decimal("QUOTA", "EffectiveQuota"),
    number_column("CORES", "ResourcesUsed"),
    Column("SURPLUS", lambda ad: "yes" if ad.get("AcceptsSurplus") else "no"),
]


def _change(options: Options, flag: str) -> int:
    user, amount = (*options.values(flag), None, None)[:2]
    if user == "":
        raise UsageError(f"-{flag} lacks a user. `pycondor userprio -allusers` lists them.")
    try:
        value = None if amount is None else float(amount)
    except ValueError:
        value = math.nan
    if value is not None and not math.isfinite(value):
        raise UsageError(f"-{flag} takes a user and then a number, not {amount!r}.")
    factor, priority = (value if flag == each else None for each in ("setfactor", "setprio"))
    name = Pool().set_priority(user, factor=factor, real_priority=priority, reset_usage=value is None)
    what = {"setfactor": "priority factor", "setprio": "real priority"}.get(flag)
    say(
        f"The {what} of {name} is now {f'{value:g}' if value else 'the usual one'}."
        if what
        else f"The usage of {name or 'everyone'} was reset."
    )
    return 0


def _userprio(options: Options) -> int:
    if options.one_of(*_CHANGES):
        return _change(options, options.one_of(*options.uses) or "")
    ads = Pool().priorities()
    newest = max((real(ad, "LastUsageTime") for ad in ads), default=0)
    groups = [ad for ad in ads if ad["IsAccountingGroup"]]
    users = [ad for ad in ads if not ad["IsAccountingGroup"] and "quotas" not in options]
    if "allusers" not in options:  # One whose factor was set ahead of their first job has no time.
        users = [ad for ad in users if not 0 < real(ad, "LastUsageTime") < newest - _DAY_S]
    if form := chosen_form(options, of_jobs=False):
        write(form.add(groups + users) + form.end())
        return 0
    lines = Table(_GROUPS).lines(groups) if groups or "quotas" in options else []
    lines += [] if "quotas" in options else [""] * bool(lines) + Table(_USERS).lines(users)
    write_styled(as_text(lines))
    return 0


USERPRIO = Subcommand(
    "userprio",
    _userprio,
    about="REAL is a user's recent use, in cores, and PRIORITY that times their FACTOR. Lower is better: "
    "waiting users get cores in inverse proportion to it. Only the pool's administrator can change them.",
    flags=[
        Flag("allusers", "Also those who ran nothing in the pool's last day of work.", also=["all"]),
        Flag("quotas", "Only the groups."),
        Flag("setfactor USER FACTOR", "Set the factor; 0 for the usual one."),
        Flag("setprio USER VALUE", "Set the real priority."),
        Flag("resetusage USER", "Forget the user's past use."),
        Flag("resetall", "Forget everyone's."),
        *FORM_FLAGS,
    ],
    rare_flags=[POOL],
    examples=["", "-setfactor user1@example.org 500"],
)
