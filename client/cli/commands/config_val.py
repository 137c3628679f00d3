"""`pycondor config-val`"""

from ....config import Config, load_config
from ....config.errors import closest
from ....config.knob import TABLE
from ....config.loading import overridden
from ....config.scope import DEFAULT, ENVIRONMENT, SUBSYSTEMS
from ..._display.terminal import say_on_stderr, write
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError


def _config_val(options: Options) -> int:
    mode = options.one_of("dump", "config")
    subsystem = options.value("subsystem")
    if subsystem is not None and subsystem.upper() not in SUBSYSTEMS:
        raise UsageError(f"there is no daemon {subsystem!r}. Choose from {', '.join(sorted(SUBSYSTEMS))}.")
    if not mode and not options.words:
        raise UsageError("name a knob, as in `pycondor config-val NUM_CPUS`, or list them all with -dump.")
    config = load_config(subsystem and subsystem.upper())
    if mode == "config":
        options.one_of("config", "verbose")
        if options.words:
            raise UsageError(f"-config takes no names. Remove {options.words[0]!r}.")
        write("".join(f"{path}\n" for path in config.files))
        return 0
    if mode == "dump":
        parts = [word.lower() for word in options.words] or [""]
        for name in config.names():
            if any(part in name.lower() for part in parts):
                write(_explained(config, name) if "verbose" in options else _assignment(config, name))
        return 0
    status = 0
    for name in options.words:
        value = config.text(name)
        if "verbose" in options and config.raw(name) is not None:
            write(_explained(config, name))
        elif value is not None:
            write(f"{value}\n")
        if value is None:
            match = closest(name, config.names()) if config.raw(name) is None else None
            say_on_stderr(f"Not defined: {name}" + (f"\nDid you mean {match}?" if match else ""))
            status = 1
    return status


def _assignment(config: Config, name: str) -> str:
    return f"{name} = {config.text(name) or ''}\n"


def _place(origin: str) -> str:
    path, _, line = origin.rpartition(":")
    return {DEFAULT: "<Default>", ENVIRONMENT: "<Environment>"}.get(origin) or (
        f"{path}, line {line}" if line.isdigit() else origin
    )


def _explained(config: Config, name: str) -> str:
    place = _place(config.origin(name))
    text = f"{_assignment(config, name)} # at: {place}\n # raw: {name} = {config.raw(name) or ''}\n"
    if central := overridden(config).get(name.lower()):
        text += f" # overrides: {_place(central.place)}: {name} = {central.text}\n"
    if knob := TABLE.get(name.upper()):
        text += f" # help: {knob.help}" + (f" Unit: {knob.unit}." if knob.unit else "") + "\n"
    return text + "\n"


CONFIG_VAL = Subcommand(
    "config-val",
    _config_val,
    arguments="[NAME...]",
    about="It reads the files and the environment as a daemon starting now would, and needs no pool.",
    flags=[
        Flag("verbose", "Add where the value was set, its text before expansion, and what it means."),
        Flag("dump", "Show every value, or those whose name contains a NAME."),
        Flag("config", "List the configuration files, in the order they are read."),
        Flag("subsystem DAEMON", "Show what that daemon sees, which includes settings such as SCHEDD.NAME."),
    ],
    rare_flags=[POOL],
    examples=["PYCONDOR_HOME", "-verbose NUM_CPUS", "-dump slot"],
)
