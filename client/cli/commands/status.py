"""`pycondor status`"""

from collections import Counter

from ....classad import ClassAd, Expr
from ....classad.matching import is_true
from ....classad.printing import format_long, quote
from ....classad.vocabulary import AdType
from ....protocol.commands.collector import AD_COUNT, QueryAds
from ....protocol.identity import Service
from ..._display.table import as_text, text
from ..._display.terminal import on_terminal, say, write, write_styled
from ..._jobs.operations import collect, list_outages
from ..._jobs.selection import projection_for, sort_key
from ..._pool import Pool
from ..._rpc.transport import run_blocking
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import CONSTRAINT, constraint, expression
from ..output import status_tables as tables
from ..output.listing import (
    FORM_FLAGS,
    FORM_NAMES,
    RARE_FORM_FLAGS,
    TABLE_FLAGS,
    Form,
    added_columns,
    chosen_form,
    chosen_target,
    chosen_width,
    joined,
)

# Flag: which ads, which of them, and their layout.
_VIEWS = {
    "startd": (AdType.MACHINE, None, tables.SLOTS),
    "available": (AdType.MACHINE, 'State == "Unclaimed" && Cpus > 0', tables.SLOTS),
    "claimed": (AdType.MACHINE, 'State == "Claimed"', tables.CLAIMED_SLOTS),
    "offline": (AdType.MACHINE, 'State == "Offline"', tables.SLOTS),
    "absent": (AdType.MACHINE, None, tables.ABSENT_SLOTS),
    "out": (AdType.OUTAGE, None, tables.OUTAGES),
    "schedd": (AdType.SCHEDULER, None, tables.SCHEDDS),
    "submitters": (AdType.SCHEDULER, None, tables.SCHEDDS),
    "master": (AdType.MASTER, None, tables.MASTERS),
    "negotiator": (AdType.NEGOTIATOR, None, tables.DAEMONS),
    "collector": (AdType.COLLECTOR, None, tables.DAEMONS),
    "any": (None, None, tables.ANY),
}
_SUBSYSTEMS = {
    **{name: name for name in ("startd", "schedd", "master", "negotiator", "collector")},
    "machine": "startd",
    "scheduler": "schedd",
    "daemonmaster": "master",
    "submitter": "submitters",
}
# Flag: which slots it keeps. Each also has a layout in `rare_status_tables`, where the earlier one wins.
_OF_SLOTS = {
    "compact": "DynamicSlot =!= true",
    "server": None,
    "state": None,
    "broken": "QuarantineReason =!= undefined",
    "gpus": "TotalSlotGPUs > 0",
}
_TALLIED = (tables.SLOTS, tables.CLAIMED_SLOTS)


def _is_named(name: str) -> str:
    """A slot's or daemon's name, or a machine's with or without its domain."""
    prefix = quote(f"{name}.")
    return f'Name == {quote(name)} || substr(strcat(Machine, "."), 0, size({prefix})) == {prefix}'


def _view(options: Options) -> str:
    if (subsystem := options.value("subsystem")) is not None:
        if subsystem.lower() not in _SUBSYSTEMS:
            raise UsageError(f"-subsystem takes one of {', '.join(_SUBSYSTEMS)}, not {subsystem!r}.")
        options.uses[_SUBSYSTEMS[subsystem.lower()]] = []
    others = [view for view, (kind, _, _) in _VIEWS.items() if kind is not AdType.MACHINE]
    for flag in ("startd", *_OF_SLOTS):
        options.one_of(flag, *others)
    options.one_of("compact", "server", "state", "broken")
    options.one_of("compact", "claimed")  # A claimed slot is rarely a machine's main one.
    options.one_of("ads", "absent", "submitters")
    for other in ("compact", "total", "limit"):
        options.one_of("merge", other)
    return options.one_of(*list(_VIEWS)[1:]) or "startd"


def _status(options: Options) -> int:
    view = _view(options)
    kind, condition, layout = _VIEWS[view]
    of_slots = [flag for flag in _OF_SLOTS if flag in options]
    if of_slots or view == "submitters":
        from ..output.rare_status_tables import LAYOUTS

        layout = LAYOUTS[of_slots[0] if of_slots else view]
    form = chosen_form(options, "total", of_jobs=False)
    options.one_of("total", "aaf")
    width, (added, for_added) = chosen_width(options), added_columns(options)
    names = " || ".join(map(_is_named, [*options.words, *options.values("direct")]))
    chosen = constraint(
        options, condition, names, *map(_OF_SLOTS.get, of_slots), form.constraint if form else None
    )
    wanted = joined(
        layout.attributes if not form or form.has_totals else [], form.projection if form else for_added
    )
    if "diagnose" in options:
        described = {"TargetType": str(kind or "Any"), "Requirements": chosen or True}
        write(format_long(ClassAd(described | ({"Projection": " ".join(wanted)} if wanted else {}))))
        return 0

    has_failed, given = False, _read_ads(options, "ads", kind)
    is_plain = not {"limit", "ads", "target"} & options.uses.keys()
    if "total" in options and layout in _TALLIED and is_plain:
        # The collector counts them, as a large pool has too many to fetch.
        request = QueryAds(AdType.MACHINE, chosen, tables.TALLIED_ATTRIBUTES, tallied=True)
        ads = run_blocking(collect(Pool()._node, Service.MASTER, request))
    elif view == "submitters":
        from .submitters import submitter_ads

        every, has_failed = submitter_ads()
        ads = _arranged(options, _matching(options, every, chosen))
    elif given is not None:
        ads = _arranged(options, _matching(options, given, chosen))
    else:
        ads = _arranged(options, _fetch(options, kind, chosen, wanted))
    if "merge" in options:
        _print_merged(options, ads, kind, layout)
        return int(has_failed)
    if form:
        write(_in_form(form, layout, ads))
        return int(has_failed)
    rows = ads
    if "compact" in options:
        from ..output.rare_status_tables import CUT_ATTRIBUTES, by_machine

        if given is None:  # The constraint chooses machines, whatever it says of their dynamic slots.
            given = Pool().ads(
                constraint="DynamicSlot", attributes=CUT_ATTRIBUTES, absent="absent" in options
            )
        rows, ads = by_machine(ads, [slot for slot in given if slot.get("DynamicSlot")])
    if not ads:
        if on_terminal() and kind is AdType.OUTAGE and not chosen:
            say("No machine is out of service.")
        elif on_terminal():
            say("Nothing matches." if options.words or options.uses else "No machine is in the pool.")
    elif "total" in options:
        write_styled(as_text(["", *layout.totals(ads)]))
    else:
        write_styled(as_text(layout.lines(rows, width, added) + _totals(kind, layout, ads)))
    if on_terminal() and "broken" not in options:
        _mention_quarantines(ads, chosen)
    if not options.uses and on_terminal():
        _mention_outages()
        _mention_upgrades()
    return int(has_failed)


def _in_form(form: Form, layout: tables.Layout, ads: list[ClassAd]) -> str:
    return form.add(ads) + form.end() + as_text(["", *layout.totals(ads)] if form.has_totals else [])


def _totals(kind: AdType | None, layout: tables.Layout, ads: list[ClassAd]) -> list[str]:
    return ["", *layout.totals(ads)] if kind in (AdType.MACHINE, AdType.SCHEDULER) else []


def _print_merged(options: Options, ads: list[ClassAd], kind: AdType | None, layout: tables.Layout) -> None:
    from ..output.merged import merged

    def shown(part: list[ClassAd]) -> str:
        if form := chosen_form(options, of_jobs=False):  # A form makes only one document.
            return _in_form(form, layout, part)
        lines = layout.lines(part, chosen_width(options), added_columns(options)[0])
        return as_text(lines + _totals(kind, layout, part))

    # A submitter's ad is made from a schedd's answer, and is of another type.
    filed = _read_ads(options, "merge", "Submitter" if "submitters" in options else kind) or []
    keys = _sort_keys(options) or [Expr.parse(name) for name in (["Name"] if kind else ["MyType", "Name"])]
    key = sort_key(keys, chosen_target(options))
    is_json = "json" in options or options.letters("long").lower() == "json"
    path, filed = options.values("merge")[0], _arranged(options, filed)
    whole = merged(ads, filed, lambda ad: tuple(key(ad)), shown, path=path, is_json=is_json)
    (write if set(FORM_NAMES) & options.uses.keys() else write_styled)(whole)


def _sort_keys(options: Options) -> list[Expr]:
    return [expression(source, "sort") for source in options.values("sort")]


def _fetch(
    options: Options, kind: AdType | None, chosen: Expr | None, wanted: list[str] | None
) -> list[ClassAd]:
    absent, keys = "absent" in options, _sort_keys(options)
    if "target" in options:  # The collector knows of no target, and the target may ask for any attribute.
        return _matching(options, Pool().ads(kind, absent=absent), chosen)
    attributes = joined(wanted, tables.SORT_ATTRIBUTES, projection_for(keys) if keys else [])
    limit = None if keys else options.count("limit")
    return Pool().ads(kind, constraint=chosen, attributes=attributes, limit=limit, absent=absent)


def _read_ads(options: Options, flag: str, kind: str | None) -> list[ClassAd] | None:
    if (path := options.value(flag)) is None:
        return None
    from ..args.ad_files import read_ads

    ads = read_ads(path, flag)
    if kind and ads and all(text(ad, "MyType") == "Job" for ad in ads):
        raise UsageError(f"{path} has only jobs' ads. To list those, use `pycondor q -jobads`.")
    return [ad for ad in ads if kind is None or text(ad, "MyType", kind) == kind]


def _matching(options: Options, ads: list[ClassAd], chosen: Expr | None) -> list[ClassAd]:
    target = chosen_target(options)
    return [ad for ad in ads if chosen is None or is_true(chosen.evaluate(ad, target))]


def _arranged(options: Options, ads: list[ClassAd]) -> list[ClassAd]:
    """Sorted, and then cut to the limit."""
    ads, keys, target = tables.in_order(ads), _sort_keys(options), chosen_target(options)
    if keys:
        ads.sort(key=sort_key(keys, target))
    return ads[: options.count("limit")]


def _mention_quarantines(ads: list[ClassAd], chosen: Expr | None) -> None:
    if any(AD_COUNT in ad for ad in ads):
        in_quarantine = f"({chosen or 'true'}) && QuarantineReason =!= undefined"
        ads = Pool().ads(constraint=in_quarantine, attributes=["Machine", "QuarantineReason"])
    reasons = {text(ad, "Machine"): ad["QuarantineReason"] for ad in ads if "QuarantineReason" in ad}
    for machine, reason in reasons.items():
        say(f"{machine} is in quarantine: {reason}. `pycondor reconfig {machine}` ends that.")


def _mention_outages() -> None:
    if out := run_blocking(list_outages(Pool()._node)):
        count = len({ad["Machine"] for ad in out})
        say(f"{count} machine(s) are out of service; see `pycondor status -out`.")


def _mention_upgrades() -> None:
    masters = Pool().ads(AdType.MASTER, attributes=["PycondorVersion", "UpgradeState"])
    states = Counter(text(ad, "UpgradeState").lower() for ad in masters if "UpgradeState" in ad)
    if states or len({text(ad, "PycondorVersion") for ad in masters}) > 1:
        upgrades = "".join(f"; {count} upgrade(s) {state}" for state, count in sorted(states.items()))
        say(f"Nodes: {tables.versions_in_use(masters)}{upgrades}. See `pycondor status -master`.")


STATUS = Subcommand(
    "status",
    _status,
    arguments="[NAME]...",
    about="A NAME is a slot's, a daemon's or a machine's. A machine's slot1 holds what is still free, "
    "and each running job has a slot cut from it, such as slot1_2. Mem is in MiB.",
    flags=[
        Flag("startd", "The slots. This is the default.", also=["slots"]),
        Flag("available", "Only slots that could take a job."),
        Flag("claimed", "Only claimed slots, with their users and jobs.", also=["run"]),
        Flag("offline", "Only machines that sleep."),
        Flag("absent", "Machines that have fallen silent, and when each was last heard."),
        Flag("out", "Machines that are out of service: drained, off, failed or absent, and why."),
        Flag("schedd", "The submit nodes, with their counts of jobs."),
        Flag("master", "The masters: one for each node, with its version and any upgrade."),
        Flag("negotiator", "The negotiator."),
        Flag("collector", "The collector."),
        Flag("any", "Ads of every type."),
        Flag("total", "Only the totals.", also=["totals"]),
        CONSTRAINT,
        Flag("limit N", "At most N ads."),
        *FORM_FLAGS,
    ],
    rare_flags=[
        Flag("compact", "A line for each machine, with its size and what is free."),
        Flag("gpus", "Only slots that have GPUs, with their models and users."),
        Flag("server", "The slots' memory and disk."),
        Flag("state", "How long each slot has been in its state, and its keyboard idle."),
        Flag("broken", "Only slots that are in quarantine, with the reasons."),
        Flag("submitters", "Each user's counts of jobs on each submit node."),
        Flag("subsystem TYPE", "The same as -TYPE, such as -schedd.", shortest="subs"),
        Flag("direct NAME", "The same as NAME. Daemons tell the collector of each change.", repeats=True),
        Flag("sort EXPR", "In rising order of EXPR, before any -limit. May be repeated.", repeats=True),
        Flag("ads FILE", "The ads in FILE (- for stdin), as -long or -json wrote them. It needs no pool."),
        Flag("merge FILE", "Compare with the ads in FILE, by their names or by the keys of -sort."),
        Flag("target FILE", "The ad, such as a job's, that TARGET means in the expressions."),
        Flag("diagnose", "Print the query, and do not send it.", shortest="dia"),
        *TABLE_FLAGS,
        *RARE_FORM_FLAGS,
        POOL,
    ],
    refused={
        "annex": "There are no annexes. `pycondor glidein` borrows machines, which are listed as any other.",
        "cod": "There are no claims for computing on demand.",
        "defrag": "There is no defrag daemon. `pycondor why JOB` says where room is kept for a job.",
        "expert": "Errors have only one form.",
        **{name: f"There is no {name} universe." for name in ("grid", "java", "vm")},
        "healthy": "Machines have no health expressions. Use -broken, or -out.",
        **{name: f"There are no {name} ads." for name in ("license", "storage")},
        "lvm": "Disk limits do not use LVM. -server shows each slot's disk.",
        **dict.fromkeys(
            ("snapshot", "statistics"),
            "-long shows all that a daemon publishes, and `pycondor web` serves metrics.",
        ),
    },
    examples=["", "-available -af:h Name Cpus Memory", "-constraint 'Memory >= 4096'", "-schedd", "-compact"],
)
