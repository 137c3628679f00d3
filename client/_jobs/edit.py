"""Editing queued jobs, by their attributes' names or by submit commands."""

import os
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import replace

from ...classad import ClassAd
from ...classad.job_attributes import POLICIES, SET_LATER
from ...classad.vocabulary import JobId, JobStatus
from ...config.errors import SubmitError, closest
from ...protocol.commands.queue import EditJobs, QueryJobs, Selection
from ...protocol.identity import Service
from .._display.job_columns import job_id
from .._errors import PoolError
from .._results import ActionResult
from .._rpc.connect import LocalNode
from .operations import change, chosen, collect, find_job
from .selection import Constraint, Jobs

# Their attributes count only through OnExitRemove, which the commands also set.
_RETRIES = ("jobmaxretries", "jobsuccessexitcode")
_IN_LOWER_CASE = ("arguments", "args", "environment", "env")  # Spelt otherwise, they are attributes.
_AMOUNTS = {f"request{each}": f"request_{each}" for each in ("memory", "disk", "cpus", "gpus")}
_HIDDEN_BY = {"args": "Arguments", "env": "Environment"}
_ONE_LETTER_OFF = 0.9
_HAS_ENDED = "not edited, because it has ended. `pycondor rerun` runs it again, with other settings"


def is_submit_name(name: str) -> bool:
    """Whether the name stands for a submit command. If it is an attribute too, that mostly wins."""
    key = name.lower()
    if key in _RETRIES or name in _IN_LOWER_CASE or key.startswith("request_"):
        return True
    if not name.islower() and "_" not in name:  # Most edits are spared the slow import.
        return False
    from ...config.submit.commands import BY_ATTRIBUTE, BY_SPELLING

    return key in BY_SPELLING and key not in BY_ATTRIBUTE and key not in ("arguments", "env")


async def edit(
    node: LocalNode, jobs: Jobs | None, changes: Mapping[str, object], constraint: Constraint | None
) -> ActionResult:
    if not isinstance(changes, Mapping):
        raise TypeError('attributes maps names to values, as in {"RequestMemory": 2048}')
    if not changes:
        raise ValueError("there are no attributes to set")
    selection = chosen(jobs, constraint)
    changes = {
        _AMOUNTS.get(name.lower(), name) if isinstance(value, str) else name: value  # As in "4GB".
        for name, value in changes.items()
    }
    if "hold" in changes:
        raise SubmitError("hold", "it is read only at submit. Use `pycondor hold` or `pycondor release`.")
    commands = {name: value for name, value in changes.items() if is_submit_name(name)}
    given = {name: value for name, value in changes.items() if name not in commands}
    await _refuse_misspelt(node, selection, [name for name in given if not name.startswith("+")])
    attributes = ClassAd((name.removeprefix("+"), value) for name, value in given.items())
    if commands:
        result = await _edit_by_commands(node, selection, commands, attributes)
    else:
        result = await change(node, EditJobs(selection, attributes))
    if not result.changed:
        return result
    return replace(
        result, warnings=(*result.warnings, *await _warnings(node, result.changed[0], list(changes)))
    )


async def _refuse_misspelt(node: LocalNode, selection: Selection, names: list[str]) -> None:
    """A job may have any attribute. But a new one that is nearly a known name would only be ignored."""
    hidden = {name: _HIDDEN_BY[name.lower()] for name in names if name.lower() in _HIDDEN_BY}
    request = QueryJobs(selection, [*names, *hidden.values()], 1)
    if not names or not (first := await collect(node, Service.SCHEDD, request)):
        return
    for name, other in hidden.items():
        if isinstance(first[0].get(other), str) and other.lower() not in map(str.lower, names):
            raise SubmitError(name, f"the job reads {other} in its place, so the edit would have no effect.")
    if not (new := [name for name in names if name not in first[0]]):
        return
    from ...config.submit.commands import COMMANDS

    known = [*COMMANDS, *filter(None, (command.attribute for command in COMMANDS.values()))]
    lowered = set(map(str.lower, (*known, *SET_LATER)))
    for name in new:
        meant = _AMOUNTS.get(f"request{name.lower()}") or closest(name, known, _ONE_LETTER_OFF)
        if name.lower() not in lowered and meant:
            raise SubmitError(
                name,
                f"no job reads this, so the edit would have no effect. Did you mean {meant}? "
                f"To set an attribute of your own, write +{name}.",
            )


async def _edit_by_commands(
    node: LocalNode, selection: Selection, commands: Mapping[str, object], attributes: ClassAd
) -> ActionResult:
    """What a command sets depends on the job, so each kind of job gets an edit of its own."""
    from ...config.submit.amendments import Amendments

    config = await node.transport.offload(node.config)
    amendments = Amendments(commands, config, os.environ)
    request = QueryJobs(selection, ["ClusterId", "ProcId", "JobStatus", *amendments.context])
    total = ActionResult(changed=[], refused={})
    alike: dict[int, tuple[ClassAd, list[JobId]]] = {}
    for job in await collect(node, Service.SCHEDD, request):
        if job["JobStatus"] in (JobStatus.COMPLETED, JobStatus.REMOVED):
            total.refused[job_id(job)] = _HAS_ENDED
        else:
            amended = amendments.of(job)
            alike.setdefault(id(amended), (amended, []))[1].append(job_id(job))
    for amended, ids in alike.values():
        # Whole clusters, if that is how they were named, take in the jobs that max_idle still holds back.
        is_all = len(alike) == 1 and not total.refused
        result = await change(
            node, EditJobs(selection if is_all else Selection(ids), ClassAd({**amended, **attributes}))
        )
        total.changed.extend(result.changed)
        total.refused.update(result.refused)
        total.from_next_run.update(result.from_next_run)
    return replace(total, warnings=tuple(amendments.warnings))


async def _warnings(node: LocalNode, job: JobId, names: list[str]) -> list[str]:
    """The names that an edited policy reads and nothing defines, judged by one of the jobs."""
    spellings = {name.lower().replace("_", "") for name in names}
    if policies := [policy for policy in POLICIES if policy.lower() in spellings]:
        from ...config.submit.policy_names import undefined_names

        with suppress(PoolError):  # The edit is made, and must not seem to have failed.
            return list(undefined_names([await find_job(node, job)], {}, f"job {job}", policies))
    return []
