"""Prepares a ready-made job ad for the queue, with the defaults and checks that a description gets."""

import time
from typing import Any

from ...classad import UNDEFINED, ClassAd
from ...classad.printing import format_value
from ...classad.vocabulary import JobStatus
from ..errors import SubmitError
from ..job_text import job_arguments, job_environment
from ..references import literal
from ..settings import Config
from ..statements import MacroAssignment, Queue, Statement
from .commands import BY_ATTRIBUTE
from .description import PathName, SubmitDescription
from .expansion import Submission
from .policy_names import undefined_names
from .program_rules import UNIVERSES
from .rules import ASSIGNED_BY_THE_QUEUE
from .values import NOTIFICATIONS

_NAME = "job ad"
_DECODED = ("args", "arguments", "env", "environment")
# These are made absolute, put in one spelling, or belong to the new submission.
_REWRITTEN = ("cmd", "iwd", "userlog", "shouldtransferfiles", "enteredcurrentstatus", *ASSIGNED_BY_THE_QUEUE)


def complete_job_ad(
    ad: ClassAd,
    config: Config,
    *,
    cwd: PathName,
    cluster: int = 1,
    owner: str | None = None,
    now: float | None = None,
    dry_run: bool = False,
) -> Submission:
    """A cluster of one job. What the ad says is kept, Requirements included; what it lacks is added."""
    try:
        job_arguments(ad), job_environment(ad)
    except ValueError as error:
        raise SubmitError(_NAME, f"{error}. Correct the attribute.") from None
    given = {name: value for name, value in ad.items() if value is not UNDEFINED}
    statements: list[Statement] = [
        MacroAssignment(f"{_NAME}[{name!r}]", command, literal(text))
        for name, value in given.items()
        for command, text in _as_commands(name, value).items()
    ]
    submission = SubmitDescription(_NAME, cwd, [*statements, Queue(_NAME, "")]).expand(
        config,
        cluster=cluster,
        owner=owner or config.text("USERNAME") or "",
        environ={},
        now=time.time() if now is None else now,
        dry_run=dry_run,
        checks_policies=False,  # The ad's own attributes are yet to be added.
    )
    if "args" in map(str.lower, given):
        submission.cluster_ad.pop("Arguments", None)
    if "env" in map(str.lower, given):
        submission.cluster_ad.pop("Environment", None)
    submission.cluster_ad.update({name: given[name] for name in given if name.lower() not in _REWRITTEN})
    submission.warnings.extend(undefined_names(submission.jobs, {}, _NAME))
    return submission


def _as_commands(name: str, value: Any) -> dict[str, str]:
    key = name.lower()
    if key == "jobstatus":
        return {"hold": str(value == JobStatus.HELD)}
    if key == "jobuniverse":
        return {"universe": next((word for word, number in UNIVERSES.items() if number == value), str(value))}
    if key == "maxhosts":
        return {"machine_count": str(value)}
    if key == "jobnotification" and value in range(len(NOTIFICATIONS)):
        return {"notification": NOTIFICATIONS[value]}
    command = BY_ATTRIBUTE.get(key)
    if command is None or key in _DECODED:
        is_request = key.startswith("request") and isinstance(value, int)
        return {f"request_{name[len('request') :]}": str(value)} if is_request else {}
    is_text = isinstance(value, str) and command.reader not in ("expression", "duration")
    return {command.name: value if is_text else format_value(value, old_syntax=True)}
