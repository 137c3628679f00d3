"""Rules for what a job asks of a machine: its requests, and the Requirements made from them."""

import re
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise

from ...classad import Expr, lazy_re
from ...classad.matching import references
from ...classad.parallel import MPI_NAMES
from ...classad.printing import quote
from ...classad.vocabulary import HAS_PLUGINS, RETRY_MEMORY, STATED_REQUESTS
from .. import knobs
from ..errors import closest, shown
from . import values
from .checkpoint_rules import standard_clauses
from .commands import BY_SPELLING, CRON_COMMANDS
from .file_rules import inputs, output_schemes, own_plugins, transfer_mode
from .job import JobCursor
from .program_rules import mpi, universe
from .values import Attributes, AttributeValue

_UNITS = {"Memory": values.MIB, "Disk": values.KIB}
_DEFAULTS = {
    "Cpus": knobs.JOB_DEFAULT_REQUESTCPUS,
    "Memory": knobs.JOB_DEFAULT_REQUESTMEMORY,
    "Disk": knobs.JOB_DEFAULT_REQUESTDISK,
}
_STANDARD = ("Disk", "Memory", "Cpus", "GPUs")
_NICKNAMES = {"mem": "memory", "ram": "memory", "cores": "cpus", "threads": "cpus"}
_GPU_BOUNDS = {
    "gpus_minimum_capability": "Capability >= GPUsMinCapability",
    "gpus_maximum_capability": "Capability <= GPUsMaxCapability",
    "gpus_minimum_memory": "GlobalMemoryMb >= GPUsMinMemory",
    "gpus_minimum_runtime": "MaxSupportedVersion >= GPUsMinRuntime",
}
_WINDOWS_ONLY = (".bat", ".ps1")  # Linux programs end in .exe and .cmd too.
_PLATFORM_NAMES = {"opsys", "opsysandver", "opsyslongname", "opsysshortname", "opsysname", "opsyslegacy"}
_MEASURE = lazy_re.compile(r"(cpus|gpus|memory|disk|usage|size)$", re.I)
_SHARED_FILES = "TARGET.FileSystemDomain == MY.FileSystemDomain"


def _standard_request(job: JobCursor, resource: str) -> AttributeValue | None:
    command = f"request_{resource.lower()}"
    text = job.text(command)
    if not text:
        return _default_request(job, resource)
    if text.lower() == "undefined":
        return None
    if text.isidentifier() and f"my.{text.lower()}" not in job.sources and not _MEASURE.search(text):
        remedy = f"Did you mean $({text})?" if text.lower() in job.definitions else "Write a number."
        job.warn(command, "word", f"{shown(text)} is read as an attribute, which the job lacks. {remedy}")
    if resource not in _UNITS:
        return job.read(command, values.amount)
    if "," in text and values.is_size_list(text):
        if resource != "Memory":
            job.uses(command, "retry_sizes")
        return job.read(command, lambda sizes: values.size(sizes.split(",")[0].strip(), _UNITS[resource]))
    return job.read(command, lambda size: values.size(size, _UNITS[resource]))


def _default_request(job: JobCursor, resource: str) -> AttributeValue | None:
    return values.expression(str(job.context.config[_DEFAULTS[resource]])) if resource in _DEFAULTS else None


@cache
def _request_step(resource: str) -> Callable[[JobCursor], AttributeValue | None]:
    return partial(_standard_request, resource=resource)


def _custom_resources(job: JobCursor) -> dict[str, str]:
    """The name of the resource in each `request_X` that is not a standard one."""
    resources = {}
    for key, definition in job.sources.items():
        if not key.startswith("request_") or key in BY_SPELLING:
            continue
        resource = definition.name[len("request_") :]
        if not (resource.isidentifier() and resource.isascii()):
            raise job.fault(key, f"{definition.name} names no resource. Use letters, digits and _.")
        if meant := _misspelt_resource(resource.lower()):
            message = (
                f"{definition.name} asks for a resource that no machine has. Did you mean request_{meant}?"
            )
            job.context.refuse(definition.place, key, message)
        resources[key] = resource
    return resources


def _misspelt_resource(name: str) -> str | None:
    standard = [resource.lower() for resource in _STANDARD]
    shuffled = (resource for resource in standard if sorted(resource) == sorted(name))
    return _NICKNAMES.get(name) or next(shuffled, None) or closest(name, standard)


def _requests(job: JobCursor) -> Attributes:
    asked = {resource: job.derive(_request_step(resource)) for resource in _STANDARD}
    for key, resource in job.derive(_custom_resources).items():
        asked[resource] = job.read(key, values.expression)
    return {resource: amount for resource, amount in asked.items() if amount is not None}


def _gpu_condition(job: JobCursor) -> Expr | None:
    written = job.read("require_gpus", values.parse)
    bounds = [bound for command, bound in _GPU_BOUNDS.items() if job.text(command)]
    if not bounds:
        return written
    return Expr.parse(" && ".join([f"({written})", *bounds] if written else bounds))


def requests(job: JobCursor) -> Attributes:
    attributes: Attributes = {f"Request{name}": amount for name, amount in job.derive(_requests).items()}
    if (condition := job.derive(_gpu_condition)) is not None:
        attributes["RequireGPUs"] = condition
        if not attributes.get("RequestGPUs"):
            command = next(filter(job.text, ("require_gpus", *_GPU_BOUNDS)))
            job.warn(command, "none", f"{command} has no effect on a job without GPUs. Add request_gpus = 1.")
    if job.text("concurrency_limits") and job.derive(universe) in ("local", "scheduler"):
        advice = "concurrency_limits has no effect on a job that takes no slot. Use the vanilla universe."
        job.warn("concurrency_limits", "local", advice)
    return attributes


def _rising_sizes(text: str) -> Expr:
    sizes = [values.size(entry.strip(), values.MIB) for entry in text.split(",")]
    if any(isinstance(a, int) and isinstance(b, int) and a >= b for a, b in pairwise(sizes)):
        raise ValueError("does not rise. List the sizes from small to large, as in 2GB, 8GB.")
    return values.parse("{" + ", ".join(map(str, sizes)) + "}")


def memory_retries(job: JobCursor) -> Attributes:
    command, attributes = "retry_request_memory", Attributes()
    for part in ("Max", "Increase"):
        if size := job.read(f"{command}_{part.lower()}", lambda text: values.size(text, values.MIB)):
            attributes[RETRY_MEMORY + part] = size
    if attributes and job.text(command):
        raise job.fault(command, f"{command} cannot be used with {command}_max or _increase. Keep one.")
    if job.text(command).lower() in ("false", "no"):
        return {RETRY_MEMORY: False}
    is_listed = not job.text(command) and values.is_size_list(job.text("request_memory"))
    sizes = job.read("request_memory" if is_listed else command, _rising_sizes)
    return attributes if sizes is None else {RETRY_MEMORY: sizes}


def stated_requests(job: JobCursor) -> Attributes:
    return {
        mark: bool(job.text(f"request_{resource.lower()}") or job.text(f"my.request{resource.lower()}"))
        for resource, mark in STATED_REQUESTS.items()
    }


def _written_requirements(job: JobCursor) -> tuple[list[str], frozenset[str]]:
    """The user's clause, if any, and the machine attributes that it mentions."""
    written = job.read("requirements", values.parse)
    if written is None:
        return [], frozenset()
    return [f"({written})"], references(written)


def _platform_clauses(job: JobCursor) -> list[str]:
    mentioned, kind, config = job.derive(_written_requirements)[1], job.derive(universe), job.context.config
    clauses = [] if "arch" in mentioned else [f"(TARGET.Arch == {quote(config.text('ARCH') or '')})"]
    stays_off_windows = config.text("OPSYS") != "WINDOWS" and not mentioned & _PLATFORM_NAMES
    if job.text("run_as_owner") and (stays_off_windows or kind not in ("vanilla", "parallel")):
        advice = 'It is for vanilla and parallel jobs with requirements = OpSys == "WINDOWS".'
        job.warn("run_as_owner", "system", f"run_as_owner has no effect on this job. {advice}")
    if kind in ("docker", "container"):
        clauses.append(f"TARGET.Has{kind.capitalize()}")
    elif not mentioned & _PLATFORM_NAMES:
        clauses.append(f"(TARGET.OpSys == {quote(config.text('OPSYS') or '')})")
        if "$$(opsys)" in job.text("executable").lower():
            advice = 'add requirements = OpSys == "LINUX" || OpSys == "WINDOWS"'
            job.warn(
                "executable", "system", f"the job runs only on this machine's system. For both, {advice}."
            )
        elif job.text("executable").lower().endswith(_WINDOWS_ONLY) and config.text("OPSYS") != "WINDOWS":
            advice = 'For a Windows program, add requirements = OpSys == "WINDOWS".'
            job.warn("executable", "system", f"the job runs only on this machine's system. {advice}")
    return clauses


def _resource_clauses(job: JobCursor) -> list[str]:
    clauses = []
    for name, amount in job.derive(_requests).items():
        if isinstance(amount, str):
            clauses.append(f"regexp(Request{name}, TARGET.{name})")
        elif isinstance(amount, int) and amount <= (1 if name == "Cpus" else 0):
            continue
        elif name == "GPUs" and job.derive(_gpu_condition) is not None:
            clauses.append("(countMatches(MY.RequireGPUs, TARGET.AvailableGPUs) >= RequestGPUs)")
        elif name != "Cpus" or "cpus" not in job.derive(_written_requirements)[1]:
            clauses.append(f"(TARGET.{name} >= Request{name})")
    return clauses


def _file_clauses(job: JobCursor) -> list[str]:
    mentioned, mode = job.derive(_written_requirements)[1], job.derive(transfer_mode)
    if job.derive(universe) in ("local", "scheduler"):
        return []
    if mode == "NO":
        return [] if "filesystemdomain" in mentioned else [f"({_SHARED_FILES})"]
    if "hasfiletransfer" in mentioned:
        return []
    plugins = job.derive(own_plugins)
    transfers = "TARGET.HasFileTransfer" + "".join(
        f' && stringListIMember("{scheme}", TARGET.HasFileTransferPluginMethods)'
        for scheme in dict.fromkeys((*job.derive(inputs).url_schemes, *job.derive(output_schemes)))
        if scheme not in plugins
    )
    if job.derive(output_schemes) or plugins:
        transfers += f" && TARGET.{HAS_PLUGINS}"
    if mode == "YES":
        return [f"({transfers})"]
    return [] if "filesystemdomain" in mentioned else [f"(({_SHARED_FILES}) || ({transfers}))"]


def _ability_clauses(job: JobCursor) -> list[str]:
    saves = job.text("checkpoint_exit_code") and job.derive(universe) not in ("local", "scheduler")
    clauses = ["TARGET.HasSelfCheckpointTransfers"] if saves else standard_clauses(job)
    if kind := job.derive(mpi):
        clauses.append(f"TARGET.Has{MPI_NAMES[kind]}")
    if job.text("deferral_time") or any(name in job.sources and job.text(name) for name in CRON_COMMANDS):
        clauses += [
            "TARGET.HasJobDeferral",
            "(time() >= DeferralTime - max({DeferralPrepTime ?: 300, 30}))",
            "(time() < DeferralTime + (DeferralWindow ?: 0))",
        ]
    return clauses


def requirements(job: JobCursor) -> Attributes:
    clauses = list(job.derive(_written_requirements)[0])
    for step in (_platform_clauses, _resource_clauses, _file_clauses, _ability_clauses):
        clauses += job.derive(step)
    text = " && ".join(clauses) or "true"
    return {"Requirements": job.combine("requirements", text)}
