"""`pycondor glidein`"""

import contextlib
import hashlib
import os
import re
import shlex
import signal
import sys
import time

from ....classad import ClassAdSyntaxError, Expr
from ....config.errors import shown, suggestion
from ....config.pilots import RESERVED_MIB
from ....protocol.formats.home_locks import locked
from ....protocol.identity import Role
from ....protocol.net.addresses import Address
from ..._display.terminal import say
from ..._errors import PoolError
from ..._pool import Pool
from ...glidein.clusters import CLUSTERS, BatchSystemError
from ...glidein.factory import Factory
from ...glidein.order import PilotSpec
from ..args.flags import Flag, Options, Subcommand, UsageError

_MIB = {"": 1, "m": 1, "mb": 1, "g": 1024, "gb": 1024}


def _amount(options: Options, flag: str, units: dict[str, int], usual: int, least: int, like: str) -> int:
    if (text := options.value(flag)) is None:
        return usual
    written = re.fullmatch(r"([0-9]{1,7}) *([a-z]*)", text.strip().lower())
    if not written or written[2] not in units or int(written[1]) * units[written[2]] < least:
        raise UsageError(f"-{flag} takes {like}, not {shown(text)}.")
    return int(written[1]) * units[written[2]]


def _time_s(options: Options, flag: str, usual: int, least: int, like: str) -> int:
    if (seconds := options.seconds(flag)) is None:
        return usual
    text = options.values(flag)[0]
    if seconds < least or text.replace(".", "").isdigit():  # To Slurm a bare number is minutes.
        raise UsageError(f"-{flag} takes {like}, not {shown(text)}.")
    return round(seconds)


def _words(flag: str, text: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError:
        raise UsageError(f"-{flag} {shown(text)} has a quote that is not closed. Close it.") from None


def _order(options: Options, kind: str) -> PilotSpec:
    for option in options.values("option"):
        if kind == "slurm":
            _words("option", option)
        if "\n" in option or not CLUSTERS[kind].takes(option):
            like = "--partition=short" if kind == "slurm" else '"request_disk = 10GB"'
            raise UsageError(
                f"-option cannot be {shown(option)}. Give one setting, such as {like}, and not a pilot's "
                "name or files. For its size, use -cpus, -memory, -gpus and -time."
            )
    for address in options.values("address"):
        try:
            Address.parse(address, default_port=1)
        except ValueError:
            raise UsageError(f"-address takes one host's name or address, not {shown(address)}.") from None
    try:
        start = str(Expr.parse(text)) if (text := options.value("start")) is not None else ""
    except ClassAdSyntaxError as error:
        raise UsageError(
            f"-start is not an expression ({error}). Write one like 'RequestCpus > 1'."
        ) from None
    cpus = _amount(options, "cpus", {"": 1}, 1, 1, "a number above 0")
    return PilotSpec(
        most=_amount(options, "max", {"": 1}, PilotSpec.most, 0, "a whole number"),
        cpus=cpus,
        memory_mib=_amount(
            options, "memory", _MIB, 2048 * cpus + RESERVED_MIB, 512, "512M or more, such as 8G"
        ),
        gpus=options.count("gpus") or 0,
        wall_s=_time_s(options, "time", PilotSpec.wall_s, 30, "30s or more, such as 90m or 12h"),
        idle_s=_time_s(options, "idle", PilotSpec.idle_s, 1, "a time such as 30s or 10m"),
        start=start,
        python=options.value("python") or sys.executable,
        setup=tuple(options.values("setup")),
        options=tuple(options.values("option")),
        addresses=tuple(options.values("address")),
    )


def _glidein(options: Options) -> int:
    if len(options.words) != 1 or (kind := options.words[0].lower()) not in CLUSTERS:
        remedy = suggestion(" ".join(options.words), CLUSTERS, "Choose slurm or htcondor.")
        raise UsageError(f"name the kind of cluster, as in `pycondor glidein slurm`. {remedy}")
    order, label, pool = _order(options, kind), options.value("label") or kind, Pool()
    via = _words("via", options.value("via") or "")
    if not re.fullmatch(r"[A-Za-z0-9_]{1,30}", label):
        raise UsageError(f"-label takes up to 30 letters, digits and _, not {shown(label)}.")
    if Role.MANAGER not in pool._node.roles:
        raise PoolError(
            f"pilots get their tokens from a pool's manager, and {pool.home} is not one. Run this there, "
            'with -via "ssh LOGIN_NODE"; or start one here, with `pycondor-master --role manager,submit`.'
        )
    pool.tokens()  # Whoever may not make them hears so now.
    # Another pool may borrow through the same account.
    place = f"{pool._node.config().text('FULL_HOSTNAME')} {pool.home.resolve()}"
    prefix = f"{label}-{hashlib.sha256(os.fsencode(place)).hexdigest()[:6]}-"
    with contextlib.ExitStack() as held:
        try:
            held.enter_context(locked(pool.home / "run" / f"glidein-{label}.lock", wait=False))
        except BlockingIOError:
            raise PoolError(
                f"another `pycondor glidein` has the label {label}. Stop it, or give this one another -label."
            ) from None
        cluster = CLUSTERS[kind](prefix, via)
        try:
            cluster.jobs()
        except BatchSystemError as error:
            raise PoolError(f"the cluster cannot be used: {error}.") from None
        _run(Factory(pool, cluster, prefix, order, _log), order)
    return 0


def _log(text: str) -> None:
    say(f"{time.strftime('%m/%d %H:%M:%S')} {text}")


def _run(factory: Factory, order: PilotSpec) -> None:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt):
        _log(
            f"Keeping up to {order.most} pilot(s) of {order.cpus} core(s) and {order.memory_mib} MiB "
            "while jobs wait. Ctrl-C cancels them."
        )
        while True:
            _try_round(factory, is_stopping=False)
            time.sleep(order.interval_s)
    _log("Cancelling the pilots. Another Ctrl-C leaves the rest to the next `pycondor glidein`.")
    factory.fleet.stop()
    while _try_round(factory, is_stopping=True):
        time.sleep(min(2, order.interval_s))


def _try_round(factory: Factory, *, is_stopping: bool) -> bool:
    try:
        has_pilots = factory.round(is_stopping=is_stopping)
    except PoolError as error:
        if is_stopping:
            raise PoolError(
                f"{str(error).rstrip('.')}. Pilots may remain: they leave when idle, and the next "
                "`pycondor glidein` clears up after them."
            ) from None
        factory.say_once("fault", f"WARNING: {str(error).rstrip('.')}. Still trying.")
        return True
    factory.say_once("fault", "")
    return has_pilots


GLIDEIN = Subcommand(
    "glidein",
    _glidein,
    arguments="slurm|htcondor",
    about="Run it on the manager, and leave it running. While jobs wait that no free slot will take, it "
    "submits pilots to the cluster. They join the pool, and leave when idle. Ctrl-C cancels them.",
    flags=[
        Flag("max N", "At most N pilots, waiting or running; 10 by default."),
        Flag("cpus N", "Each pilot's cores; 1 by default."),
        Flag("memory SIZE", "Its memory; by default 2G a core for jobs, and 256M for itself."),
        Flag("gpus N", "Its GPUs."),
        Flag("time TIME", "Its wall time; 4h by default."),
        Flag("idle TIME", "How long it stays without a job; 5m by default."),
        Flag("start EXPR", "Which jobs it takes, as START."),
        Flag("option TEXT", "An option for sbatch, or a line for HTCondor's submit file.", repeats=True),
        Flag("via COMMAND", 'How to reach the cluster\'s commands, such as "ssh login".'),
        Flag("python PATH", "A Python with pycondor on the cluster's nodes; by default this one."),
        Flag("setup LINE", "A line of bash for a pilot to run first.", repeats=True),
        Flag("address HOST", "The manager's address, as the cluster's nodes reach it.", repeats=True),
        Flag("label NAME", "Tells this run's pilots from another's; by default the kind of cluster."),
    ],
    examples=[
        "slurm -max 20 -cpus 8 -time 12h -option --partition=short",
        'htcondor -via "ssh ap.example.org" -python /shared/pycondor/bin/python',
    ],
)
