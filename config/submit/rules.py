"""The rules that turn commands into attributes. A later rule overrides an earlier one."""

import re
from collections.abc import Callable
from functools import partial
from typing import TypeAlias

from ...classad import Expr
from ...classad.job_attributes import POLICIES, RECORDED
from ...classad.vocabulary import HoldCode, JobStatus
from .. import knobs
from . import (
    after_rules,
    checkpoint_rules,
    container_rules,
    file_rules,
    name_clashes,
    program_rules,
    resource_rules,
    values,
)
from .commands import BY_ATTRIBUTE, COMMANDS, CRON_COMMANDS, SubmitCommand, Support
from .job import JobCursor
from .values import Attributes

Rule: TypeAlias = Callable[[JobCursor], Attributes]

ASSIGNED_BY_THE_QUEUE = ("clusterid", "procid", "owner", "user", "qdate", "jobstatus")
_SET_BY_THE_QUEUE = frozenset({*ASSIGNED_BY_THE_QUEUE, *map(str.lower, RECORDED)})
_DEFAULT_RETRIES = 2
_ANY_TIME = 10**9

_WORDS_WITH_VALUES = ("true", "false", "undefined", "memory", "cpus", "disk", "mips", "kflops")
_EXPRESSION_FORMS = "Write true, false, a number or an expression."


def _defaults(job: JobCursor) -> Attributes:
    return {
        "JobPrio": 0,
        "Rank": 0.0,
        "FileSystemDomain": job.context.config[knobs.FILESYSTEM_DOMAIN],
        # Users' policies compare with these before the job first runs.
        "NumJobStarts": 0,
        "NumJobCompletions": 0,
        "RemoteWallClockTime": 0.0,
        "CumulativeSuspensionTime": 0,
    }


def _status(job: JobCursor) -> Attributes:
    if not job.read("hold", values.boolean):
        return {"JobStatus": JobStatus.IDLE.value}
    return {
        "JobStatus": JobStatus.HELD.value,
        "HoldReason": "submitted on hold at user's request",
        "HoldReasonCode": HoldCode.SUBMITTED_ON_HOLD.value,
    }


def _accounting(job: JobCursor) -> Attributes:
    group, user = job.text("accounting_group"), job.text("accounting_group_user")
    if not group and not user:
        return {}
    user = values.unquoted(user) or job.context.owner
    if not group:
        return {"AcctGroupUser": user, "AccountingGroup": user}
    group = values.unquoted(group)
    return {"AcctGroup": group, "AcctGroupUser": user, "AccountingGroup": f"{group}.{user}"}


def _retries(job: JobCursor) -> Attributes:
    retries, success = job.read("max_retries", values.integer), job.read("success_exit_code", values.integer)
    until, written = job.read("retry_until", values.parse), job.read("on_exit_remove", values.parse)
    if retries is None and success is None and until is None:
        return {} if written is None else {"OnExitRemove": written}
    attributes: Attributes = {"JobMaxRetries": _DEFAULT_RETRIES if retries is None else retries}
    clauses = ["NumJobCompletions > JobMaxRetries", "ExitCode =?= 0"]
    if success is not None:
        attributes["JobSuccessExitCode"] = success
        clauses[1] = "ExitCode =?= JobSuccessExitCode"
    if until is not None:
        clauses.append(f"ExitCode =?= {until}" if re.fullmatch(r"-?\d+", str(until)) else _or_operand(until))
    if written is not None:
        clauses.append(_or_operand(written))
    return attributes | {"OnExitRemove": job.combine("on_exit_remove", " || ".join(clauses))}


def _or_operand(expression: Expr) -> str:
    """Only a conditional binds more loosely than `||`."""
    text = str(expression)
    return f"({text})" if "?" in text.replace("=?=", "") else text


def _schedule(job: JobCursor) -> Attributes:
    given = [name for name in CRON_COMMANDS if name in job.sources and job.text(name)]
    if not given:
        return {}
    from ..cron import next_start, parse_field

    fields = {COMMANDS[name].attribute or "": values.unquoted(job.text(name)) for name in given}
    for name, field in zip(given, fields.items(), strict=True):
        try:
            parse_field(*field)
        except ValueError as error:
            raise job.fault(name, f"{name} {error}.") from None
    try:
        next_start(fields, _ANY_TIME)
    except ValueError as error:
        raise job.fault(given[-1], f"{error}. Correct one of them.") from None
    if job.text("deferral_time"):
        raise job.fault("deferral_time", f"{given[0]} also says when the job starts. Remove one of them.")
    return dict(fields)


def _python_source(job: JobCursor) -> Attributes:
    if "python_environment" not in job.sources:
        return {}
    from . import python_rules  # It is slow to import.

    return python_rules.source(job)


def _python_modules(job: JobCursor) -> Attributes:
    if "python_environment" not in job.sources:
        return {}
    from . import python_rules

    return python_rules.modules(job)


RULES: tuple[Rule, ...] = (
    program_rules.universe_attributes,
    _defaults,
    _status,
    after_rules.awaited_jobs,
    container_rules.container_attributes,
    _python_source,
    program_rules.program_attributes,
    program_rules.arguments,
    program_rules.environment,
    file_rules.folder_attributes,
    file_rules.standard_input,
    file_rules.standard_output,
    file_rules.standard_error,
    file_rules.event_log,
    file_rules.transfer_settings,
    file_rules.input_files,
    _python_modules,
    file_rules.output_files,
    file_rules.output_remaps,
    file_rules.url_settings,
    name_clashes.inputs,
    name_clashes.outputs,
    checkpoint_rules.checkpoints,
    resource_rules.requests,
    resource_rules.stated_requests,
    resource_rules.memory_retries,
    resource_rules.requirements,
    _accounting,
    _retries,
    _schedule,
)


def _admit(job: JobCursor, key: str, command: SubmitCommand) -> None:
    if command.support is not Support.YES:
        text = job.text(key).lower()
        if text and text != command.harmless_value:
            job.context.admit(job.place(key), job.spelling(key), command.support)


def _plain_command(job: JobCursor, command: SubmitCommand) -> Attributes:
    is_plain = command.attribute and command.reader != "rule"
    value = job.read(command.name, values.READERS[command.reader]) if is_plain else None
    if command.reader in ("expression", "duration") and not command.name.endswith("_reason"):
        _check_can_take_effect(job, command.name)
    _admit(job, command.name, command)
    return {command.attribute: value} if command.attribute and value is not None else {}


def _check_can_take_effect(job: JobCursor, name: str) -> None:
    text = job.text(name)
    is_word = text.isalpha() and (text.islower() or text.lower() in ("yes", "no"))
    is_word = is_word and COMMANDS[name].attribute not in POLICIES  # Those get a closer look.
    if is_word and text not in _WORDS_WITH_VALUES and f"my.{text}" not in job.sources:
        job.warn(
            name, "word", f"{name} reads {text} as an attribute, which the job lacks. {_EXPRESSION_FORMS}"
        )
    elif text.startswith('"') and text.count('"') == 2 and text.endswith('"'):
        job.warn(name, "quoted", f"{name} has no effect in quotes. Remove them.")


def _custom_attribute(job: JobCursor, key: str) -> Attributes:
    name = job.sources[key].name[len("my.") :]
    if not (name.isidentifier() and name.isascii()):
        raise job.fault(key, f"{name!r} is not an attribute name. Use letters, digits and _.")
    value = job.read(key, values.expression)
    if name.lower() in _SET_BY_THE_QUEUE:
        job.warn(key, "fixed", f"+{name} has no effect, because the queue sets it. Remove or rename it.")
        return {}
    if command := BY_ATTRIBUTE.get(name.lower()):
        _admit(job, key, command)
    return {name: Expr.parse("undefined") if value is None else value}


def rules_for(job: JobCursor) -> list[Rule]:
    commands = (COMMANDS[key] for key in job.sources if key in COMMANDS)
    needed = (
        command for command in commands if command.reader != "rule" or command.support is not Support.YES
    )
    return [
        *RULES,
        *(partial(_plain_command, command=command) for command in needed),
        *(partial(_custom_attribute, key=key) for key in job.sources if key.startswith("my.")),
    ]
