"""The templates behind `use CATEGORY : NAME(arguments)`."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from .errors import SourceError, shown, suggestion
from .functions import split_at_commas


class Template(NamedTuple):
    """`text` has `{0}` for the first argument, and so on; the last argument takes any further commas."""

    text: str
    defaults: tuple[str | None, ...] = ()  # None marks an argument that must be given.


def _role(daemons: str, extra: str = "", defaults: tuple[str | None, ...] = ()) -> Template:
    return Template(f"DAEMON_LIST = $(DAEMON_LIST) {daemons}\n{extra}", defaults)


def _preempt_if(trigger: str, *defaults: str | None) -> Template:
    text = f"""
        PREEMPT = ({trigger}) =?= true || ($(PREEMPT:false))
        WANT_SUSPEND = ({trigger}) =!= true && ($(WANT_SUSPEND:false))
        MAXJOBRETIREMENTTIME = ifThenElse(({trigger}) =?= true, -1, $(MAXJOBRETIREMENTTIME:0))
    """
    return Template(text, defaults)


def _hold_if(trigger: str, subcode: str, reason: str, *defaults: str | None) -> Template:
    text = f"""
        WANT_HOLD = ({trigger}) =?= true || ($(WANT_HOLD:false))
        WANT_HOLD_SUBCODE = ifThenElse(({trigger}) =?= true, {subcode}, $(WANT_HOLD_SUBCODE:undefined))
        WANT_HOLD_REASON = ifThenElse(({trigger}) =?= true, "{reason}", $(WANT_HOLD_REASON:undefined))
    """
    return Template(_preempt_if(trigger).text + text, defaults)


def _cron(mode: str, *parts: str) -> Template:
    lines = [f"STARTD_CRON_{{0}}_{part} = {{{index}}}" for index, part in enumerate(parts, 1)]
    lines += ["STARTD_CRON_JOBLIST = $(STARTD_CRON_JOBLIST) {0}", f"STARTD_CRON_{{0}}_MODE = {mode}"]
    return Template("\n".join(lines), (*[None] * len(parts), ""))


_OWNERS_LOAD = "(TotalLoadAvg - TotalCondorLoadAvg) / DetectedCpus"
_DESKTOP = Template(
    f"""
    START = KeyboardIdle > ($(StartIdleTime:900)) && {_OWNERS_LOAD} <= ($(BackgroundLoad:0.5))
    IS_OWNER = Start =?= false
    WANT_SUSPEND = true
    SUSPEND = KeyboardIdle < ($(KeyboardBusyTime:60)) || {_OWNERS_LOAD} > ($(HighLoad:0.75))
    CONTINUE = KeyboardIdle > ($(ContinueIdleTime:300)) && {_OWNERS_LOAD} <= ($(BackgroundLoad:0.5))
    PREEMPT = Activity == "Suspended" && time() - EnteredCurrentActivity > ($(MaxSuspendTime:600))
    """
)
_OVER_CPUS = "CpusUsage > Cpus + 0.8"
_OVER_MEMORY = "MemoryUsage > Memory"
_OVER_DISK = "DiskUsage > Disk"
_OVER_TIME = 'Activity == "Busy" && time() - JobStart > ({0})'
_ONE_DAY = "24 * 3600"
# Every connection is authenticated and encrypted, so there is nothing to switch on.
_ALWAYS_SO = Template("")

TEMPLATES = {
    "ROLE:Personal": Template("DAEMON_LIST = MASTER COLLECTOR NEGOTIATOR SCHEDD STARTD"),
    "ROLE:CentralManager": _role("COLLECTOR NEGOTIATOR"),
    "ROLE:Submit": _role("SCHEDD"),
    "ROLE:Execute": _role("STARTD"),
    "ROLE:get_htcondor_central_manager": _role(
        "COLLECTOR NEGOTIATOR", "CONDOR_HOST = {0}", ("$(CONDOR_HOST)",)
    ),
    "ROLE:get_htcondor_submit": _role("SCHEDD", "CONDOR_HOST = {0}", ("$(CONDOR_HOST)",)),
    "ROLE:get_htcondor_execute": _role("STARTD", "CONDOR_HOST = {0}", ("$(CONDOR_HOST)",)),
    "FEATURE:PartitionableSlot": Template(
        "NUM_SLOTS_TYPE_{0} = 1\nSLOT_TYPE_{0} = {1}\nSLOT_TYPE_{0}_PARTITIONABLE = true",
        ("1", "100%"),
    ),
    "FEATURE:StaticSlots": Template(
        "NUM_SLOTS_TYPE_{0} = {1}\nSLOT_TYPE_{0} = {2}\nSLOT_TYPE_{0}_PARTITIONABLE = false",
        ("1", "$(NUM_CPUS:$(DETECTED_CPUS))", ""),
    ),
    "FEATURE:StartdCronOneShot": _cron("OneShot", "EXECUTABLE", "ARGS"),
    "FEATURE:StartdCronPeriodic": _cron("Periodic", "PERIOD", "EXECUTABLE", "ARGS"),
    "FEATURE:GPUs": Template(""),  # They are always looked for.
    "POLICY:Desktop": _DESKTOP,
    "POLICY:UWCS_Desktop": _DESKTOP,
    "POLICY:Always_Run_Jobs": Template(
        "START = true\nSUSPEND = false\nCONTINUE = true\nPREEMPT = false\nKILL = false\n"
        "WANT_SUSPEND = false\nIS_OWNER = false",
    ),
    "POLICY:Sleep_When_Idle": Template(
        "HIBERNATE = ifThenElse(KeyboardIdle > ({0}) && time() - EnteredCurrentState > ({0})"
        f' && {_OWNERS_LOAD} <= ($(BackgroundLoad:0.5)), "{{1}}", "NONE")',
        ("1800", "RAM"),
    ),
    "POLICY:Limit_Job_Runtimes": _preempt_if(_OVER_TIME, _ONE_DAY),
    "POLICY:Preempt_If": _preempt_if("$({0})", None),
    "POLICY:Preempt_If_Cpus_Exceeded": _preempt_if(_OVER_CPUS),
    "POLICY:Preempt_If_Memory_Exceeded": _preempt_if(_OVER_MEMORY),
    "POLICY:Preempt_If_Disk_Exceeded": _preempt_if(_OVER_DISK),
    "POLICY:Preempt_If_Runtime_Exceeds": _preempt_if(_OVER_TIME, _ONE_DAY),
    "POLICY:Want_Hold_If": _hold_if("$({0})", "{1}", "{2}", None, None, None),
    "POLICY:Hold_If_Cpus_Exceeded": _hold_if(_OVER_CPUS, "101", "the job used more than request_cpus"),
    "POLICY:Hold_If_Memory_Exceeded": _hold_if(_OVER_MEMORY, "102", "the job used more than request_memory"),
    "POLICY:Hold_If_Runtime_Exceeds": _hold_if(_OVER_TIME, "103", "the job ran over {0} seconds", _ONE_DAY),
    "POLICY:Hold_If_Disk_Exceeded": _hold_if(_OVER_DISK, "104", "the job used more than request_disk"),
    "SECURITY:Strong": _ALWAYS_SO,
    "SECURITY:With_Authentication": _ALWAYS_SO,
    "SECURITY:Recommended": _ALWAYS_SO,
    "SECURITY:Recommended_v9_0": _ALWAYS_SO,
    "SECURITY:Recommended_v24_0": _ALWAYS_SO,
    "SECURITY:get_htcondor_idtokens": _ALWAYS_SO,
}

# Carrying on without these would break a promise to the machine's owner.
REFUSED = ("POLICY:Desktop_Idle", "POLICY:Desktop_Hours", "SECURITY:FIPS")

_SKIPPED_FEATURES = """
    Adstash AssignAccountingGroup AssignProjectName ChildCollector CommonCloudAttributesAWS
    CommonCloudAttributesGoogle ContinuousCronHook DefaultCheckpointDestination Ganglia GPUsMonitor
    HPC_Annex JobsHaveInstanceIDs KRB Librarian Monitor OAuth OneShotCronHook PelicanCache PelicanRetryPolicy
    PeriodicCronHook Policy_Expr_Fragments Policy_Hours_To_Start Remote_Config Remote_Runtime_Config
    ScheddCronContinuous ScheddCronOneShot ScheddCronPeriodic ScheddUserMapFile SetJobAttrFromUserMap
    StartdCronContinuous TestingMode_Policy_Values
    UWCS_Desktop_Policy_Values VMware
"""
SKIPPED = (
    *(f"FEATURE:{name}" for name in _SKIPPED_FEATURES.split()),
    "POLICY:OnlyRegisteredCheckpointDestinations",
    "POLICY:Startd_Publish_CpusUsage",
    "SECURITY:Host_Based",
    "SECURITY:User_Based",
)

_TITLES = {title.lower(): title for title in (*TEMPLATES, *REFUSED, *SKIPPED)}
_REQUEST = re.compile(r"[\s,]*(\w+)\s*(?:\(((?>[^()]|\((?>[^()]|\([^()]*\))*+\))*+)\))?[\s,]*")


def is_template(category: str, name: str | None) -> bool:
    titles = [title.lower().split(":") for title in TEMPLATES]
    return any(category.lower() == first and (name or last).lower() == last for first, last in titles)


def instantiate(category: str, requests: str, place: str, warnings: list[str]) -> Iterator[tuple[str, str]]:
    """The title and text of each template that one `use` line asks for."""
    for name, arguments in split_requests(requests, place):
        title = _TITLES.get(f"{category}:{name}".lower())
        if title is None:
            remedy = suggestion(f"{category}:{name}", _TITLES.values(), "Set the knobs themselves instead.")
            raise SourceError(place, f"there is no template {shown(f'{category}:{name}')}. {remedy}")
        if title in REFUSED:
            raise SourceError(
                place, f"use {title} is not supported, and ignoring it would be unsafe. Remove the line."
            )
        if title in SKIPPED:
            warnings.append(f"{place}: use {title} is not supported and has no effect. Remove the line.")
            continue
        template = TEMPLATES[title]
        yield title, template.text.format(*_fill(template.defaults, arguments, title, place))


def split_requests(text: str, place: str) -> Iterator[tuple[str, str]]:
    position = 0
    while match := _REQUEST.match(text, position):
        yield match[1], match[2] or ""
        position = match.end()
    if position < len(text) or not text:
        raise SourceError(
            place, f"{shown(text)} is not a list of templates. Write, say, 'use ROLE : Execute'."
        )


def _fill(defaults: tuple[str | None, ...], arguments: str, title: str, place: str) -> Iterator[str]:
    given = [word.strip() for word in split_at_commas(arguments, len(defaults) - 1)]
    for index, default in enumerate(defaults):
        value = (given[index] if index < len(given) else "") or default
        if value is None:
            raise SourceError(place, f"use {title} lacks argument {index + 1}. Give it in parentheses.")
        yield value
