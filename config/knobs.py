"""Every knob that pycondor acts on."""

from typing import NamedTuple

from ..classad import Expr
from .knob import (
    Knob,
    boolean,
    choice,
    declare,
    expression,
    folders,
    integer,
    inventory,
    message,
    names,
    number_range,
    optional,
    optional_path,
    path,
    real,
    record,
    size,
    text,
    users,
)
from .run_as_owner import node_ids
from .week_times import week_times

# Configuration files
LOCAL_CONFIG_FILE = declare("LOCAL_CONFIG_FILE", text, "", "More configuration files to read, in order.")
LOCAL_CONFIG_DIR = declare(
    "LOCAL_CONFIG_DIR", text, "$(PYCONDOR_HOME)/config.d", "Folders whose files are read in name order."
)
LOCAL_CONFIG_DIR_EXCLUDE_REGEXP = declare(
    "LOCAL_CONFIG_DIR_EXCLUDE_REGEXP",
    text,
    r"^((\..*)|(.*~)|(#.*)|(.*\.rpmsave)|(.*\.rpmnew))$",
    "Names in LOCAL_CONFIG_DIR to skip.",
)
REQUIRE_LOCAL_CONFIG_FILE = declare(
    "REQUIRE_LOCAL_CONFIG_FILE", boolean, "true", "Whether a missing LOCAL_CONFIG_FILE is an error."
)
CENTRAL_CONFIG_TRIAL_TIME = declare(
    "CENTRAL_CONFIG_TRIAL_TIME",
    integer(1, 86400),
    "30",
    "How long after a change of central settings a daemon's death rolls it back.",
    "seconds",
)

# Submit
UID_DOMAIN = declare("UID_DOMAIN", text, "$(FULL_HOSTNAME)", "The domain in which users' names are the same.")
FILESYSTEM_DOMAIN = declare(
    "FILESYSTEM_DOMAIN", text, "$(FULL_HOSTNAME)", "Machines with the same value see the same files."
)
JOB_DEFAULT_REQUESTCPUS = declare(
    "JOB_DEFAULT_REQUESTCPUS", expression, "1", "For a job without request_cpus.", "cores"
)
JOB_DEFAULT_REQUESTMEMORY = declare(
    "JOB_DEFAULT_REQUESTMEMORY", expression, "128", "For a job without request_memory.", "MiB"
)
JOB_DEFAULT_REQUESTDISK = declare(
    "JOB_DEFAULT_REQUESTDISK", expression, "DiskUsage", "For a job without request_disk.", "KiB"
)
INTERACTIVE_SUBMIT_FILE = declare(
    "INTERACTIVE_SUBMIT_FILE",
    optional_path,
    "",
    "The submit file of a `submit -interactive` that names none.",
)
MAX_JOBS_PER_SUBMISSION = declare(
    "MAX_JOBS_PER_SUBMISSION", integer(1), "1000000", "The most jobs that one submit may queue.", "jobs"
)
MAX_JOBS_PER_OWNER = declare(
    "MAX_JOBS_PER_OWNER", optional(integer(1)), "", "The most that one user may have in a queue.", "jobs"
)
MAX_SPOOL_PER_OWNER = declare(
    "MAX_SPOOL_PER_OWNER",
    optional(size(minimum=1024)),
    "",
    "One user's quota in the spool. If empty, it [follows the disk](sharing.md#the-spool-quota).",
    "bytes",
)
SUBMIT_TEMPLATE_NAMES = declare(
    "SUBMIT_TEMPLATE_NAMES", names, "", "The templates that submit files may use."
)
SUBMIT_TEMPLATE = declare(
    "SUBMIT_TEMPLATE_<NAME>", text, "", "That template's submit commands, with $(1) for its first argument."
)
SUBMIT_REQUIREMENT_NAMES = declare(
    "SUBMIT_REQUIREMENT_NAMES",
    names,
    "",
    "The rules that jobs must meet, in the order in which they are tried.",
)
SUBMIT_REQUIREMENT = declare(
    "SUBMIT_REQUIREMENT_<NAME>", optional(expression), "", "What that rule asks of a job."
)
SUBMIT_REQUIREMENT_REASON = declare(
    "SUBMIT_REQUIREMENT_<NAME>_REASON", optional(message), "", "What a user who breaks it is told."
)
SUBMIT_REQUIREMENT_WARNS = declare(
    "SUBMIT_REQUIREMENT_<NAME>_IS_WARNING", boolean, "false", "Whether such a job is queued all the same."
)
SCHEDD_NAME = declare("SCHEDD_NAME", text, "", "The default for SCHEDD_HOST. It renames no schedd.")
SCHEDD_HOST = declare(
    "SCHEDD_HOST",
    text,
    "$(SCHEDD_NAME)",
    "The submit node that commands use on a node with no schedd. If empty, the pool's only one.",
)
Q_QUERY_TIMEOUT = declare(
    "Q_QUERY_TIMEOUT", integer(1, 10**6), "20", "How long `q -global` waits for a silent schedd.", "seconds"
)
MASTER_IDLE_EXIT = declare(
    "MASTER_IDLE_EXIT",
    integer(1),
    "300",
    "How long a master that a command started on a user's machine outlasts the last command.",
    "seconds",
)

# Every daemon
DAEMON_LIST = declare(
    "DAEMON_LIST",
    names,
    "MASTER",
    "The daemons to run. With none but MASTER, all that the node's roles need.",
)
LOG = declare("LOG", path, "$(PYCONDOR_HOME)/log", "The folder for the daemons' logs.")
SPOOL = declare("SPOOL", path, "$(PYCONDOR_HOME)/spool", "The folder for the queue and history.")
EXECUTE = declare("EXECUTE", path, "$(PYCONDOR_HOME)/execute", "The folder for jobs' sandboxes.")
MAX_DEFAULT_LOG = declare(
    "MAX_DEFAULT_LOG", size(minimum=1024), "10 MB", "The size at which a daemon's log is rotated.", "bytes"
)
MAX_NUM_DEFAULT_LOG = declare(
    "MAX_NUM_DEFAULT_LOG", integer(1, 1000), "1", "How many rotated logs each daemon keeps.", "files"
)
MASTER_BACKOFF_CEILING = declare(
    "MASTER_BACKOFF_CEILING",
    integer(1),
    "60",
    "The longest wait before a dead daemon is restarted.",
    "seconds",
)
MASTER_NEW_BINARY_RESTART = declare(
    "MASTER_NEW_BINARY_RESTART",
    choice("peaceful", "graceful", "fast", "never"),
    "PEACEFUL",
    "What an upgrade does to jobs: PEACEFUL waits or checkpoints, GRACEFUL evicts, FAST kills. Or NEVER.",
)
MASTER_CHECK_NEW_EXEC_INTERVAL = declare(
    "MASTER_CHECK_NEW_EXEC_INTERVAL",
    real(0.1),
    "60",
    "How often a master looks for a new version.",
    "seconds",
)
MASTER_NEW_BINARY_DELAY = declare(
    "MASTER_NEW_BINARY_DELAY", real(0), "30", "How long a new version must lie unchanged first.", "seconds"
)
NOT_RESPONDING_TIMEOUT = declare(
    "NOT_RESPONDING_TIMEOUT",
    integer(1, 10**8),
    "300",
    "How long a daemon may ignore its parent before it is replaced; 12 times as long while it is busy.",
    "seconds",
)
SHUTDOWN_GRACEFUL_TIMEOUT = declare(
    "SHUTDOWN_GRACEFUL_TIMEOUT", integer(0), "10", "How long jobs get to exit when the node stops.", "seconds"
)
SHUTDOWN_CHECKPOINT_TIMEOUT = declare(
    "SHUTDOWN_CHECKPOINT_TIMEOUT",
    integer(0),
    "600",
    "The same, if longer, for a job that saves itself. It includes sending the checkpoint.",
    "seconds",
)

# Network
CONDOR_HOST = declare(
    "CONDOR_HOST",
    text,
    "",
    "The manager's name or address, with a port if it is not the usual one. A manager puts it in its tokens; "
    "on another node it replaces the token's.",
)
COLLECTOR_PORT = declare(
    "COLLECTOR_PORT", integer(0, 65535), "9718", "The collector's port on a manager; 0 for any free one."
)
CCB_PORT = declare(
    "CCB_PORT", integer(0, 65535), "9719", "The broker's port on a manager; 0 for any free one."
)
NETWORK_INTERFACE = declare(
    "NETWORK_INTERFACE",
    text,
    "*",
    "Where a node with a role listens: an address, an interface's name, or a pattern such as `10.1.*`.",
)
LOWPORT = declare("LOWPORT", optional(integer(1, 65535)), "", "The lowest port for the other daemons.")
HIGHPORT = declare("HIGHPORT", optional(integer(1, 65535)), "", "The highest port for the other daemons.")

# Security
MOUNT_UNDER_SCRATCH = declare(
    "MOUNT_UNDER_SCRATCH",
    folders,
    "/tmp, /var/tmp",
    "The folders that a sandboxed job has to itself, on Linux, if it is confined or its master is root. "
    "If empty, only a confined job has any.",
)
MOUNT_PRIVATE_DEV_SHM = declare(
    "MOUNT_PRIVATE_DEV_SHM",
    boolean,
    "true",
    "Whether such a job also has a `/dev/shm` of its own, and a root master keeps all jobs' shared memory "
    "apart from the machine's.",
)
UNCONFINED_USERS = declare(
    "UNCONFINED_USERS",
    users,
    "",
    "Under a master that is not root, the users besides its own whose jobs get full use of its account, as "
    "`NAME@DOMAIN` or `*`. If unset, whoever runs the manager.",
)
CONFINED_JOB_FOLDERS = declare(
    "CONFINED_JOB_FOLDERS", folders, "", "The folders that confined jobs may read, besides the system's."
)
JOB_UID_RANGE = declare(
    "JOB_UID_RANGE",
    optional(number_range(1000, 2**31 - 1)),
    "",
    "The user ids, as `FIRST-LAST`, for jobs that cannot run as their owner. "
    "If unset, 2000000000-2000099999, or 60706-61183 in a container that lacks those.",
)
ALLOW_RUN_AS_OWNER = declare(
    "ALLOW_RUN_AS_OWNER",
    node_ids,
    "",
    "On a submit node: the ids of the Windows machines that may be given its users' passwords.",
)
STARTER_ALLOW_RUNAS_OWNER = declare(
    "STARTER_ALLOW_RUNAS_OWNER", boolean, "false", "Whether the Windows service takes `run_as_owner` jobs."
)
PASSWORD_KEY_FILE = declare(
    "PASSWORD_KEY_FILE", path, "$(PYCONDOR_HOME)/keys/passwords.key", "The key of users' stored passwords."
)
_LEVELS = ("READ", "WRITE", "DAEMON", "NEGOTIATOR", "ADMINISTRATOR")
ALLOW = {
    level: declare(f"ALLOW_{level}", names, "", f"Who has {level} access. If unset, the peer's role decides.")
    for level in _LEVELS
}
DENY = {
    level: declare(f"DENY_{level}", names, "", f"Who is refused {level} access, whatever is allowed.")
    for level in _LEVELS
}

# Negotiator and schedd
NEGOTIATOR_INTERVAL = declare(
    "NEGOTIATOR_INTERVAL",
    integer(1),
    "60",
    "How often waiting jobs are tried when nothing changes.",
    "seconds",
)
CLAIM_WORKLIFE = declare(
    "CLAIM_WORKLIFE", integer(-1), "1200", "How long a claim takes further jobs; -1 for no limit.", "seconds"
)
JOB_DEFAULT_LEASE_DURATION = declare(
    "JOB_DEFAULT_LEASE_DURATION",
    integer(20),
    "2400",
    "How long a job runs on without word from its schedd, unless it sets job_lease_duration.",
    "seconds",
)
MISSING_ACCOUNT_PATIENCE = declare(
    "MISSING_ACCOUNT_PATIENCE",
    integer(1),
    "300",
    "Seconds for which an account of `/etc/passwd` may be missing before it counts as deleted.",
)
DIRECTORY_OUTAGE_PATIENCE = declare(
    "DIRECTORY_OUTAGE_PATIENCE",
    integer(1),
    "86400",
    "The same for an account of a directory service, such as LDAP, which may only be down.",
)
SILENT_MACHINE_PATIENCE = declare(
    "SILENT_MACHINE_PATIENCE",
    integer(30),
    "30",
    "The least time that a job waits for a silent machine before it runs elsewhere.",
    "seconds",
)
ABSENT_EXPIRE_ADS_AFTER = declare(
    "ABSENT_EXPIRE_ADS_AFTER",
    integer(0),
    "2592000",
    "How long a machine is listed as absent or stopped.",
    "seconds",
)
JOB_DEFAULT_MAX_VACATE_TIME = declare(
    "JOB_DEFAULT_MAX_VACATE_TIME",
    integer(0),
    "10",
    "How long a held or removed job gets to exit, unless it sets job_max_vacate_time.",
    "seconds",
)
MAX_HISTORY_LOG = declare(
    "MAX_HISTORY_LOG",
    size(minimum=1024),
    "100 MB",
    "The size of the history, beyond which its oldest jobs are forgotten.",
    "bytes",
)
PERIODIC_EXPR_INTERVAL = declare(
    "PERIODIC_EXPR_INTERVAL", integer(1), "5", "How often periodic expressions are evaluated.", "seconds"
)
START_LOCAL_UNIVERSE = declare(
    "START_LOCAL_UNIVERSE",
    expression,
    "OwnerJobsRunning == 0 || TotalLocalJobsRunning + PlacesKeptForOthers < 200",
    "When a [local job](sharing.md#local-jobs-and-dags) may start.",
)
START_SCHEDULER_UNIVERSE = declare(
    "START_SCHEDULER_UNIVERSE",
    expression,
    "OwnerJobsRunning == 0 || ((DAG_Depth ?: 0) > 0 ? OwnerJobsRunning : TotalSchedulerJobsRunning)"
    " + PlacesKeptForOthers < 200 + 20 * (DAG_Depth ?: 0)",
    "When a scheduler job may start. Sub-DAGs get more room, or their parents could take it all.",
)


class SystemPeriodic(NamedTuple):
    condition: Knob[Expr | None]
    reason: Knob[Expr | None]
    subcode: Knob[Expr | None] | None
    names: Knob[list[str]]


def _system_periodic(action: str) -> SystemPeriodic:
    base, read = f"SYSTEM_PERIODIC_{action.upper()}", optional(expression)
    return SystemPeriodic(
        declare(base, read, "", f"When to {action} any job."),
        declare(f"{base}_REASON", read, "", "The reason that it gives."),
        declare(f"{base}_SUBCODE", read, "", "The subcode that it gives.") if action == "hold" else None,
        declare(
            f"{base}_NAMES", names, "", f"Further rules, each set as `{base}_NAME`, with its own reason."
        ),
    )


SYSTEM_PERIODIC = {action: _system_periodic(action) for action in ("hold", "release", "remove")}

MAX_MEMORY_GROWTH = declare(
    "MAX_MEMORY_GROWTH",
    real(1),
    "4",
    "A job over its memory runs again with up to this many times its request; 1 to hold it instead.",
)

# Mail
SMTP_SERVER = declare(
    "SMTP_SERVER", text, "", "The mail server, as `HOST` or `HOST:PORT`. If empty, no mail."
)
SMTP_TLS = declare(
    "SMTP_TLS",
    choice("auto", "starttls", "implicit", "none"),
    "auto",
    "`starttls`, `implicit` or `none`; `auto` is `implicit` on port 465, and else `starttls`.",
)
SMTP_CA_FILE = declare("SMTP_CA_FILE", optional(path), "", "Certificates to trust, in place of the system's.")
SMTP_USERNAME = declare("SMTP_USERNAME", text, "", "The name with which to log in to the mail server.")
SMTP_PASSWORD_FILE = declare("SMTP_PASSWORD_FILE", optional(path), "", "A private file with its password.")
MAIL_FROM = declare("MAIL_FROM", text, "", "The sender. If empty, `pycondor` at EMAIL_DOMAIN or this host.")
EMAIL_DOMAIN = declare(
    "EMAIL_DOMAIN", text, "", "The domain of users' addresses. If empty, it is worked out."
)
MAIL_ALLOWED_DOMAINS = declare(
    "MAIL_ALLOWED_DOMAINS", names, "", "The domains that get mail in place of the site's; `*` for any."
)
MAIL_DELAY = declare(
    "MAIL_DELAY",
    integer(0, 86400),
    "300",
    "How long news of an unfinished cluster waits for more.",
    "seconds",
)
MAX_MAILS_PER_HOUR = declare(
    "MAX_MAILS_PER_HOUR", integer(1, 10**6), "20", "For one user's jobs. Further news waits, and is merged."
)

# DAGs. A DAG's CONFIG file may set these too.
DAGMAN_MAX_JOBS_SUBMITTED = declare(
    "DAGMAN_MAX_JOBS_SUBMITTED",
    integer(0),
    "0",
    "The most nodes that a DAG has in the queue; 0 for no limit.",
)
DAGMAN_MAX_JOBS_IDLE = declare(
    "DAGMAN_MAX_JOBS_IDLE",
    integer(0),
    "1000",
    "A DAG with this many idle or held jobs submits no more.",
    "jobs",
)
DAGMAN_MAX_PRE_SCRIPTS = declare("DAGMAN_MAX_PRE_SCRIPTS", integer(0), "20", "The most PRE scripts at once.")
DAGMAN_MAX_POST_SCRIPTS = declare(
    "DAGMAN_MAX_POST_SCRIPTS", integer(0), "20", "The most POST scripts at once."
)
DAGMAN_ALWAYS_RUN_POST = declare(
    "DAGMAN_ALWAYS_RUN_POST", boolean, "false", "Whether a POST script runs after its PRE script has failed."
)
DAGMAN_DEFAULT_APPEND_VARS = declare(
    "DAGMAN_DEFAULT_APPEND_VARS", boolean, "false", "Whether VARS override a submit file's own lines."
)
DAGMAN_NODE_JOB_FAILURE_TOLERANCE = declare(
    "DAGMAN_NODE_JOB_FAILURE_TOLERANCE",
    integer(0),
    "0",
    "How many of a node's jobs may fail while the node succeeds.",
)
DAGMAN_REMOVE_JOB_LIST_ON_FAILURE = declare(
    "DAGMAN_REMOVE_JOB_LIST_ON_FAILURE",
    boolean,
    "true",
    "Whether a node's other jobs are removed once too many have failed.",
)

# Sharing the pool
PRIORITY_HALFLIFE = declare(
    "PRIORITY_HALFLIFE", real(1), "86400", "The time in which past usage loses half its weight.", "seconds"
)
DEFAULT_PRIO_FACTOR = declare("DEFAULT_PRIO_FACTOR", real(1), "1000", "The usual priority factor.")
NICE_USER_PRIO_FACTOR = declare("NICE_USER_PRIO_FACTOR", real(1), "1e10", "The factor for nice_user jobs.")
GROUP_NAMES = declare(
    "GROUP_NAMES", names, "", "The accounting groups that have quotas; `a.b` is within `a`."
)
GROUP_QUOTA = declare("GROUP_QUOTA_<NAME>", optional(real(0)), "", "That group's quota.", "cores")
GROUP_QUOTA_DYNAMIC = declare(
    "GROUP_QUOTA_DYNAMIC_<NAME>",
    optional(real(0, 1)),
    "",
    "Its quota as a part of the pool, or of its parent's.",
)
declare("GROUP_ACCEPT_SURPLUS", boolean, "false", "Whether groups may use what others leave of their quotas.")
GROUP_ACCEPT_SURPLUS = declare(
    "GROUP_ACCEPT_SURPLUS_<NAME>", boolean, "$(GROUP_ACCEPT_SURPLUS)", "The same, for that group."
)
GROUP_PRIO_FACTOR = declare(
    "GROUP_PRIO_FACTOR_<NAME>", optional(real(1)), "", "The usual priority factor in that group."
)
GROUP_USERS = declare(
    "GROUP_USERS_<NAME>", names, "", "Who may use that group. Once one is set, unlisted groups are refused."
)
ACCOUNTING_DELEGATES = declare(
    "ACCOUNTING_DELEGATES", names, "", "Who may then still name another in accounting_group_user."
)
# Read as a number only when a job names it, as any macro's name may end so.
CONCURRENCY_LIMIT = declare("<NAME>_LIMIT", text, "", "The size of that concurrency limit.")
CONCURRENCY_LIMIT_DEFAULT = declare(
    "CONCURRENCY_LIMIT_DEFAULT", optional(real(0)), "", "The size of any other; no bound if empty."
)
CONCURRENCY_LIMIT_SET_DEFAULT = declare(
    "CONCURRENCY_LIMIT_DEFAULT_<NAME>",
    optional(real(0)),
    "",
    "The size of any other that is called `NAME.*`.",
)
NEGOTIATOR_CONSIDER_PREEMPTION = declare(
    "NEGOTIATOR_CONSIDER_PREEMPTION",
    boolean,
    "true",
    "Whether a waiting job may ever displace a running one.",
)
PREEMPTION_REQUIREMENTS = declare(
    "PREEMPTION_REQUIREMENTS", expression, "false", "When a user below their share may displace one above."
)

# Startd
NUM_CPUS = declare("NUM_CPUS", integer(1), "$(DETECTED_CPUS_LIMIT)", "The cores to offer.", "cores")
MEMORY = declare("MEMORY", integer(1), "$(DETECTED_MEMORY)", "The machine's memory.", "MiB")
RESERVED_MEMORY = declare("RESERVED_MEMORY", integer(0), "0", "Memory that is not offered.", "MiB")
RESERVED_DISK = declare("RESERVED_DISK", integer(0), "0", "Free disk space that is not offered.", "MiB")
INPUT_CACHE_SIZE = declare(
    "INPUT_CACHE_SIZE",
    integer(0),
    "10240",
    "The most that is kept of large inputs for later jobs, for all users together; 0 for none.",
    "MiB",
)
NUM_SLOTS = declare(
    "NUM_SLOTS", optional(integer(1, 10_000)), "", "Divide the machine into this many equal static slots."
)
SLOT_TYPE = declare("SLOT_TYPE_<N>", text, "", "A kind of slot, such as `cpus=2, memory=25%, disk=auto`.")
NUM_SLOTS_TYPE = declare(
    "NUM_SLOTS_TYPE_<N>", integer(0, 10_000), "0", "How many slots of that kind to make."
)
SLOT_TYPE_PARTITIONABLE = declare(
    "SLOT_TYPE_<N>_PARTITIONABLE", boolean, "false", "Whether such a slot is cut to fit each job."
)
MACHINE_RESOURCE = declare(
    "MACHINE_RESOURCE_<NAME>",
    inventory,
    "",
    "A further resource: how many, or their ids. For GPUs, in place of those found.",
)
GPU_PROPERTIES = declare("GPU_PROPERTIES", record, "[]", "Attributes to add to every GPU.")
GPU_OWN_PROPERTIES = declare(
    "GPU_PROPERTIES_<NAME>", record, "[]", "Attributes to add to the GPU with that id."
)
ENVIRONMENT_FOR_ASSIGNED = declare(
    "ENVIRONMENT_FOR_Assigned<NAME>", names, "", "Variables that tell a job which of that resource it has."
)
QUARANTINE_TIME = declare(
    "QUARANTINE_TIME",
    integer(0),
    "600",
    "How long a first quarantine of this machine lasts; 0 for none.",
    "seconds",
)
START = declare("START", expression, "true", "Which jobs this machine will start.")
RANK = declare("RANK", expression, "0", "Which jobs this machine prefers, even to one that runs.")
IS_OWNER = declare("IS_OWNER", expression, "false", "When a slot without a job shows Owner, and takes none.")
WANT_SUSPEND = declare(
    "WANT_SUSPEND", expression, "false", "Whether a running job is asked SUSPEND, instead of PREEMPT."
)
SUSPEND = declare("SUSPEND", expression, "false", "When to suspend a running job.")
CONTINUE = declare("CONTINUE", expression, "true", "When to let a suspended job go on.")
PREEMPT = declare("PREEMPT", expression, "false", "When to evict a running job.")
WANT_HOLD = declare("WANT_HOLD", expression, "false", "Whether a job that PREEMPT evicts is held.")
WANT_HOLD_REASON = declare("WANT_HOLD_REASON", expression, "undefined", "The reason for that hold.")
WANT_HOLD_SUBCODE = declare("WANT_HOLD_SUBCODE", expression, "0", "The subcode for that hold.")
MAX_JOB_RETIREMENT_TIME = declare(
    "MaxJobRetirementTime",
    expression,
    "0",
    "The run time before which no job is preempted.",
    "seconds",
)
WANT_VACATE = declare(
    "WANT_VACATE", expression, "true", "Whether an evicted job gets a signal, and time to exit."
)
MACHINE_MAX_VACATE_TIME = declare(
    "MachineMaxVacateTime", expression, "600", "The most time that an evicted job gets to exit.", "seconds"
)
KILL = declare("KILL", expression, "false", "When to kill an evicted job before that time is up.")
POLLING_INTERVAL = declare(
    "POLLING_INTERVAL", integer(1), "5", "How often the owner's policy is evaluated.", "seconds"
)
CONSOLE_DEVICES = declare(
    "CONSOLE_DEVICES",
    names,
    "",
    "Files, absolute or in /dev, whose access times give ConsoleIdle, in place of keyboards and mice.",
)
CLOSING_TIME = declare(
    "CLOSING_TIME", week_times, "", "When the machine closes: `21:45`, or `Mon-Fri 21:45, Sat 16:00`."
)
OPENING_TIME = declare(
    "OPENING_TIME", week_times, "", "When it opens again. If empty, an hour after closing."
)
CLOSING_DRAIN_TIME = declare(
    "CLOSING_DRAIN_TIME", integer(1, 86400), "600", "How long before closing the jobs are evicted.", "seconds"
)
ASSUMED_JOB_DURATION = declare(
    "ASSUMED_JOB_DURATION",
    integer(0),
    "3600",
    "Before closing, the run time of a job that states none.",
    "seconds",
)
HIBERNATE = declare(
    "HIBERNATE", expression, '"NONE"', 'How an idle machine sleeps: "NONE", "RAM", "DISK" or "SHUTDOWN".'
)
HIBERNATE_CHECK_INTERVAL = declare(
    "HIBERNATE_CHECK_INTERVAL", integer(0), "300", "How often HIBERNATE is asked; 0 for never.", "seconds"
)
HIBERNATION_PLUGIN = declare(
    "HIBERNATION_PLUGIN", text, "", "A program that puts the machine to sleep, in place of the system's way."
)
OFFLINE_EXPIRE_ADS_AFTER = declare(
    "OFFLINE_EXPIRE_ADS_AFTER",
    integer(1),
    "31536000",
    "How long a sleeping machine is listed, and can be woken.",
    "seconds",
)
STARTD_CRON_JOBLIST = declare(
    "STARTD_CRON_JOBLIST",
    names,
    "",
    "Scripts that add attributes, each set as `STARTD_CRON_NAME_EXECUTABLE`.",
)
JOB_PROLOG = declare(
    "JOB_PROLOG", optional_path, "", "A program to run before each job. If it fails, the machine is drained."
)
JOB_EPILOG = declare(
    "JOB_EPILOG", optional_path, "", "A program to run after each job. If it fails, the machine is drained."
)
JOB_SCRIPT_TIMEOUT = declare(
    "JOB_SCRIPT_TIMEOUT", integer(1), "300", "How long a prolog or an epilog may take.", "seconds"
)
STARTD_ATTRS = declare("STARTD_ATTRS", names, "", "Settings to publish as attributes of the slots.")
MPI_INSTALL_PATHS = {
    kind: declare(
        f"{kind.upper()}_INSTALL_PATH",
        text,
        "",
        f"Where {name} is, if not on the master's PATH; `false` to take no jobs for it.",
    )
    for kind, name in (("openmpi", "Open MPI"), ("mpich", "MPICH"), ("msmpi", "MS-MPI"))
}
CRIU = declare(
    "CRIU", text, "", "The `criu` program, if not on the master's PATH; `false` for no standard universe."
)
FILETRANSFER_PLUGINS = declare(
    "FILETRANSFER_PLUGINS", text, "", "The full paths of this machine's file-transfer plugins, with commas."
)
PYTHON_INTERPRETERS = declare(
    "PYTHON_INTERPRETERS",
    text,
    "",
    "More Pythons to offer to jobs: programs or their folders, with commas; `false` to offer none.",
)
SINGULARITY = declare(
    "SINGULARITY",
    text,
    "",
    "The `apptainer` program, if not on the master's PATH; `false` for no containers.",
)
UPDATE_INTERVAL = declare(
    "UPDATE_INTERVAL", integer(1), "30", "How often load, idle time and free disk are advertised.", "seconds"
)

# Limits on jobs
ENFORCE_LIMITS = declare(
    "ENFORCE_LIMITS",
    choice("auto", "cgroup", "watch", "none"),
    "auto",
    "How jobs are kept to their limits: `cgroup`, `watch`, `none`, or `auto` for the first that works.",
)
CGROUP_MEMORY_LIMIT_POLICY = declare(
    "CGROUP_MEMORY_LIMIT_POLICY",
    choice("hard", "soft", "none"),
    "hard",
    "By either method: `hard` enforces request_memory, `soft` lets every job borrow, `none` sets no limit.",
)
STARTD_ENFORCE_DISK_LIMITS = declare(
    "STARTD_ENFORCE_DISK_LIMITS", boolean, "true", "Whether the size of sandboxes is limited."
)
MAX_PROCESSES_PER_JOB = declare(
    "MAX_PROCESSES_PER_JOB",
    integer(0, 4_000_000),
    "10000",
    "The most processes and threads that a job may have at once; 0 for no limit.",
)
MAX_BORROWED_PERCENT = declare(
    "MAX_BORROWED_PERCENT",
    integer(0, 100),
    "90",
    "How much of the spare memory or disk the jobs that state no request may take beyond their slots.",
    "percent",
)
