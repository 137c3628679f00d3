"""`pycondor status`"""

from collections import Counter

from ....classad.printing import quote
from ....classad.vocabulary import AdType
from ....protocol.commands.collector import AD_COUNT, QueryAds
from ....protocol.identity import Service
from ..._display.table import as_text, text
from ..._display.terminal import on_terminal, say, write, write_styled
from ..._jobs.operations import collect, list_outages
from ..._pool import Pool
from ..._rpc.transport import run_blocking
from ..args.flags import Flag, Options, Subcommand
from ..args.selectors import CONSTRAINT, constraint
from ..output import status_tables as tables
from ..output.listing import FORM_FLAGS, chosen_form

# Flag: which ads, which of them, and their layout.
_VIEWS = {
    "startd": (AdType.MACHINE, None, tables.SLOTS),
    "available": (AdType.MACHINE, 'State == "Unclaimed" && Cpus > 0', tables.SLOTS),
    "claimed": (AdType.MACHINE, 'State == "Claimed"', tables.CLAIMED_SLOTS),
    "offline": (AdType.MACHINE, 'State == "Offline"', tables.SLOTS),
    "absent": (AdType.MACHINE, None, tables.ABSENT_SLOTS),
    "out": (AdType.OUTAGE, None, tables.OUTAGES),
    "schedd": (AdType.SCHEDULER, None, tables.SCHEDDS),
    "master": (AdType.MASTER, None, tables.MASTERS),
    "negotiator": (AdType.NEGOTIATOR, None, tables.DAEMONS),
    "collector": (AdType.COLLECTOR, None, tables.DAEMONS),
    "any": (None, None, tables.ANY),
}
_TALLIED = (tables.SLOTS, tables.CLAIMED_SLOTS)


def _is_named(name: str) -> str:
    """A slot's or daemon's name, or a machine's with or without its domain."""
    prefix = quote(f"{name}.")
    return f'Name == {quote(name)} || substr(strcat(Machine, "."), 0, size({prefix})) == {prefix}'


def _status(options: Options) -> int:
    options.one_of("startd", *(view for view, (kind, _, _) in _VIEWS.items() if kind is not AdType.MACHINE))
    kind, condition, layout = _VIEWS[options.one_of(*list(_VIEWS)[1:]) or "startd"]
    form = chosen_form(options, "total", of_jobs=False)
    wanted = form.projection if form else layout.attributes
    chosen = constraint(options, condition, " || ".join(map(_is_named, options.words)))
    if "total" in options and not form and layout in _TALLIED and options.count("limit") is None:
        # The collector counts them, as a large pool has too many to fetch.
        request = QueryAds(AdType.MACHINE, chosen, tables.TALLIED_ATTRIBUTES, tallied=True)
        ads = run_blocking(collect(Pool()._node, Service.MASTER, request))
    else:
        attributes = None if wanted is None else wanted + tables.SORT_ATTRIBUTES
        limit, absent = options.count("limit"), "absent" in options
        ads = tables.in_order(
            Pool().ads(kind, constraint=chosen, attributes=attributes, limit=limit, absent=absent)
        )
    if form:
        write(form.add(ads) + form.end())
    elif not ads:
        if on_terminal() and kind is AdType.OUTAGE and not chosen:
            say("No machine is out of service.")
        elif on_terminal():
            say("Nothing matches." if options.words or options.uses else "No machine is in the pool.")
    elif "total" in options:
        write_styled(as_text(["", *layout.totals(ads)]))
    else:
        has_totals = kind in (AdType.MACHINE, AdType.SCHEDULER)
        write_styled(as_text(layout.lines(ads) + (["", *layout.totals(ads)] if has_totals else [])))
    if not form and on_terminal():
        if any(AD_COUNT in ad for ad in ads):
            in_quarantine = f"({chosen or 'true'}) && QuarantineReason =!= undefined"
            ads = Pool().ads(constraint=in_quarantine, attributes=["Machine", "QuarantineReason"])
        for machine, reason in {
            ad["Machine"]: ad["QuarantineReason"] for ad in ads if "QuarantineReason" in ad
        }.items():
            say(f"{machine} is in quarantine: {reason}. `pycondor reconfig {machine}` ends that.")
    if not options.uses and on_terminal() and (out := run_blocking(list_outages(Pool()._node))):
        count = len({ad["Machine"] for ad in out})
        say(f"{count} machine(s) are out of service; see `pycondor status -out`.")
    if not options.uses and on_terminal():
        _mention_upgrades()
    return 0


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
        Flag("startd", "The slots. This is the default."),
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
    examples=["", "-available -af:h Name Cpus Memory", "-constraint 'Memory >= 4096'", "-schedd"],
)
