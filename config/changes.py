"""Which settings a running daemon takes up, and what differs between two readings of the configuration."""

import re
from typing import Any, TypeVar

from .errors import ConfigError
from .host import FACTS
from .knob import Knob, names
from .scope import knob_named
from .settings import Config

T = TypeVar("T")

# A knob is listed only if every daemon that uses it reads it at each use, or again in `Context.on_reconfig`.
_LIVE = re.compile(
    r"""(ALLOW|DENY)_\w+ | SYSTEM_PERIODIC_\w+ | JOB_DEFAULT_\w+ | LOCAL_CONFIG_\w+
    | INTERACTIVE_SUBMIT_FILE | SUBMIT_TEMPLATE_.* | FILETRANSFER_PLUGINS | PYTHON_INTERPRETERS
    | MAX_JOBS_PER_SUBMISSION | MASTER_BACKOFF_CEILING | SHUTDOWN_GRACEFUL_TIMEOUT | NEGOTIATOR_INTERVAL
    | SHUTDOWN_CHECKPOINT_TIMEOUT | NOT_RESPONDING_TIMEOUT | MAX_HISTORY_LOG
    | MAX_(JOBS|SPOOL)_PER_OWNER | SUBMIT_REQUIREMENT_.* | SMTP_\w+ | E?MAIL_\w+ | MAX_MAILS_PER_HOUR
    | MASTER_NEW_BINARY_(RESTART|DELAY) | MASTER_CHECK_NEW_EXEC_INTERVAL
    | SILENT_MACHINE_PATIENCE | ABSENT_EXPIRE_ADS_AFTER | STARTER_ALLOW_RUNAS_OWNER
    | CLAIM_WORKLIFE | PERIODIC_EXPR_INTERVAL | START_(LOCAL|SCHEDULER)_UNIVERSE | FILESYSTEM_DOMAIN
    | START | RANK | PREEMPT | WANT_HOLD\w* | POLLING_INTERVAL | MACHINEMAXVACATETIME | STARTD_ATTRS
    | IS_OWNER | WANT_(SUSPEND|VACATE) | SUSPEND | CONTINUE | KILL | MAXJOBRETIREMENTTIME | STARTD_CRON_\w+
    | JOB_PROLOG | JOB_EPILOG | JOB_SCRIPT_TIMEOUT
    | \w+_INSTALL_PATH | CONSOLE_DEVICES | (CLOSING|OPENING)_TIME | CLOSING_DRAIN_TIME
    | HIBERNAT\w+ | OFFLINE_EXPIRE_ADS_AFTER | ASSUMED_JOB_DURATION | CRIU | SINGULARITY | UPDATE_INTERVAL
    | PRIORITY_HALFLIFE | \w+_PRIO_FACTOR | GROUP_.* | ACCOUNTING_DELEGATES | .*_LIMIT | CONCURRENCY_LIMIT_.*
    | PREEMPTION_REQUIREMENTS | NEGOTIATOR_CONSIDER_PREEMPTION | MAX_MEMORY_GROWTH | QUARANTINE_TIME
    | DAGMAN_\w+ | INPUT_CACHE_SIZE | REQUIRE_LOCAL_CONFIG_FILE | SCHEDD_(NAME|HOST) | Q_QUERY_TIMEOUT
    | MISSING_ACCOUNT_PATIENCE | DIRECTORY_OUTAGE_PATIENCE | CENTRAL_CONFIG_TRIAL_TIME""",
    re.VERBOSE,
)
_READ_AT_START = {
    "startd": re.compile(
        r"""NUM_CPUS | MEMORY | RESERVED_\w+ | EXECUTE | NUM_SLOTS.* | SLOT_TYPE_.* | ENFORCE_LIMITS
        | CGROUP_MEMORY_LIMIT_POLICY | STARTD_ENFORCE_DISK_LIMITS | MAX_PROCESSES_PER_JOB
        | MOUNT_UNDER_SCRATCH | MOUNT_PRIVATE_DEV_SHM | UNCONFINED_USERS | CONFINED_JOB_FOLDERS
        | MAX_BORROWED_PERCENT | MACHINE_RESOURCE_.* | GPU_PROPERTIES.* | ENVIRONMENT_FOR_.*""",
        re.VERBOSE,
    ),
    "collector": re.compile("COLLECTOR_PORT"),
    "ccb": re.compile("CCB_PORT"),
}


def restart_for(name: str) -> str | None:
    """The daemon that has to restart for a change to count. Restarting the master restarts them all."""
    name = name.upper()
    if name not in FACTS and (_LIVE.fullmatch(name) or not knob_named(name)):
        return None
    return next((daemon for daemon, read in _READ_AT_START.items() if read.fullmatch(name)), "master")


def changed_settings(old: Config, new: Config) -> list[str]:
    """Other macros count by what they make of these."""
    return sorted(name for name in _settings(old) | _settings(new) if _value(old, name) != _value(new, name))


def _settings(config: Config) -> set[str]:
    bare = {(name if knob_named(name) else name.rpartition(".")[2]).upper() for name in config.names()}
    found = {
        name for name in bare if knob_named(name) or name.startswith(("SYSTEM_PERIODIC_", "STARTD_CRON_"))
    }
    found |= {name for name in FACTS if config.is_set(name)}
    return found | {name.lstrip("+").upper() for name in names(_value(config, "STARTD_ATTRS") or "")}


def _value(config: Config, name: str) -> str | None:
    try:
        return config.text(name)
    except ConfigError:  # Nothing uses it, or the daemon would have refused it.
        return None


class Reread(Config):
    """The latest reading, but for the settings that keep their first value until the daemon restarts."""

    def __init__(self, first: Config, latest: Config, daemon: str) -> None:
        super().__init__(latest.home_name, latest._macros, latest._record)
        self._first, self._latest, self._daemon = first, latest, daemon

    def keeps(self, name: str) -> bool:
        return restart_for(name) in (self._daemon, "master")

    def __getitem__(self, knob: Knob[T]) -> T:
        return self._source(knob.name)[knob]

    def text(self, name: str) -> str | None:
        return self._source(name).text(name)

    def origin(self, name: str) -> str:
        return self._source(name).origin(name)

    def is_set(self, name: str) -> bool:
        return self._source(name).is_set(name)

    def numbers(self, family: Knob[T]) -> list[int]:
        return self._source(family.name).numbers(family)

    def words(self, family: Knob[Any]) -> list[str]:
        return self._source(family.named("X").name).words(family)

    def _source(self, name: str) -> Config:
        return self._first if self.keeps(name) else self._latest
