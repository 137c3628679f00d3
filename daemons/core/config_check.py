"""Finding out whether a daemon could start with the configuration, while another still runs."""

import logging
import os
from collections.abc import Callable

from ...config import Config, ConfigError, knobs
from .platform.control_pipe import ControlReply
from .platform.world import Launch, World
from .pool.manager_address import condor_host
from .pool.serving import load_policy
from .runtime.context import CannotRun, Context

# Reads what the daemon reads at its start, and alters nothing. Raises ConfigError or CannotRun.
Check = Callable[[Context], object]
SCRIPT_REMEDY = "Give a program's path, without arguments"


class _Warnings(logging.Handler):
    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self.messages: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        self.messages.append(record.getMessage())


def try_configuration(
    launch: Launch, world: World, load: Callable[[], Config], check: Check | None
) -> ControlReply:
    log, warnings = logging.Logger("trial"), _Warnings()
    log.addHandler(warnings)
    context = Context(launch, world, log, load)
    try:
        context.config.check()
        load_policy(context)
        if not launch.is_personal:
            condor_host(context.config, 1)
        if check:
            check(context)
    except (ConfigError, CannotRun) as error:
        return ControlReply(error=str(error))
    return ControlReply(warnings=warnings.messages)


def missing_scripts(config: Config) -> list[str]:
    """Finds a JOB_PROLOG or JOB_EPILOG that cannot be run, before a job does and takes the machine out.

    Gives the names of those knobs.
    """
    return [
        knob.name
        for knob in (knobs.JOB_PROLOG, knobs.JOB_EPILOG)
        if (script := config[knob]) and not (os.path.isfile(script) and os.access(script, os.X_OK))
    ]
