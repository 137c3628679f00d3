"""`pycondor usage`"""

import re
from functools import partial

from ....classad import ClassAd
from ..._admin_results import Usage
from ..._display.table import Column, Table, as_text, text
from ..._display.terminal import one_line, say_on_stderr, write_bytes, write_styled
from ..._jobs.usage import KEYS
from ..._pool import Pool
from ..args.flags import Flag, Options, Subcommand, as_usage_errors
from ..args.selectors import schedd_name

_HOURS = ("core_hours", "cpu_hours", "gpu_hours", "wasted_core_hours", "wasted_gpu_hours")
# A leading quote would guard only the start, and a spreadsheet may begin a cell at a space or a semicolon.
_UNSAFE = re.compile(r"[^\w .@-]|(?<!\w)[ @-]")


def csv_cell(name: str) -> str:
    """Percent-encoded where it could start a formula or end the cell."""

    def encoded(match: re.Match[str]) -> str:
        return "".join(f"%{byte:02X}" for byte in match[0].encode(errors="surrogatepass"))

    return _UNSAFE.sub(encoded, name)


def _csv(rows: list[Usage], keys: list[str]) -> str:
    lines = [[*keys, "runs", *_HOURS]]
    for row in rows:
        names = (csv_cell(getattr(row, key)) for key in keys)
        lines.append([*names, str(row.runs), *(f"{getattr(row, name):.6f}" for name in _HOURS)])
    return as_text(map(",".join, lines))


def _table(rows: list[Usage], keys: list[str]) -> list[str]:
    def cells(names: list[str], some: list[Usage]) -> ClassAd:
        ad = ClassAd(zip(keys, names, strict=True))
        ad["runs"] = str(sum(row.runs for row in some))
        ad.update((name, f"{sum(getattr(row, name) for row in some):.2f}") for name in _HOURS)
        return ad

    ads = [cells([getattr(row, key) or "-" for key in keys], [row]) for row in rows]
    if len(rows) > 1:
        ads.append(cells(["Total", *[""] * (len(keys) - 1)], rows))
    headings = {name: name.upper().replace("_HOURS", "_H") for name in (*keys, "runs", *_HOURS)}
    columns = [
        Column(each, partial(text, name=name), right=name not in keys) for name, each in headings.items()
    ]
    return Table(columns, gap="  ").lines(ads)


def _usage(options: Options) -> int:
    written = options.value("by")
    by = ["month", "group", "user"] if written is None else written.lower().replace(",", " ").split() or [""]
    options.one_of("month", "since"), options.one_of("month", "until")
    since, until = (options.value("month" if "month" in options else flag) for flag in ("since", "until"))
    with as_usage_errors():
        report = Pool(schedd=schedd_name(options)).usage(
            options.words, groups=options.values("group"), since=since, until=until, by=by
        )
    keys = [key for key in KEYS if key in by]
    if "csv" in options:
        write_bytes(_csv(report.rows, keys).encode())
    else:
        source = one_line(f"Hours, as recorded by {', '.join(report.schedds) or 'no submit node'}.")
        write_styled(as_text([*_table(report.rows, keys), "", source]))
    for name, why in report.missing.items():
        say_on_stderr(one_line(f"ERROR: these figures lack the jobs of {name}: {why}."))
    return 1 if report.missing else 0


USAGE = Subcommand(
    "usage",
    _usage,
    arguments="[USER]...",
    about="CORE and GPU hours are what jobs held, and CPU hours the processor time that they used. "
    "WASTED hours were held by a run that was cut short, after its last checkpoint. Months are in UTC. "
    "It adds up every submit node, and exits 1 if one does not answer.",
    flags=[
        Flag("by KEYS", "A row for each of these: month, group, user or schedd. By default the first three."),
        Flag("month MONTH", "Only that month, as 2027-01, or that year, as 2027."),
        Flag("since MONTH", "From that month."),
        Flag("until MONTH", "Up to and including that month."),
        Flag("group GROUP", "Only that accounting group and its subgroups.", repeats=True),
        Flag("name SCHEDD", "Only that submit node's jobs."),
        Flag("csv", "Print CSV, in UTF-8, with no cell that a spreadsheet could take for a formula."),
    ],
    examples=["", "-by group -month 2027", "user1 -since 2027-01 -csv"],
)
