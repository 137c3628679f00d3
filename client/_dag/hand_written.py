"""Making a DAG's job of a scheduler universe job whose program is `condor_dagman`."""

import os
import time

from ...classad import ClassAd, dags
from ...classad.printing import format_value
from ...config import Config
from ...config.errors import SubmitError
from ...config.job_text import job_arguments, job_environment, join_words
from ...config.submit import Submission, SubmitDescription
from .dagman_arguments import options_from
from .launching import checked_dag, manager_text

_REPLACED = (
    *("Cmd", "Arguments", "Iwd", "OnExitRemove"),
    *(dags.DAG_FILE, dags.DEPTH, dags.TOTAL),
)
_DEFAULTS = ("JobBatchName", "JobDescription", "JobMaxVacateTime")
_HOLD_POLICY = ("OnExitHold", "OnExitHoldReason")


def adopt(submission: Submission, config: Config, cluster: int, owner: str) -> None:
    """Checks the DAG, and changes the ad to what `submit-dag` would queue. Raises SubmitError."""
    if len(submission.jobs) > 1:
        raise SubmitError("condor_dagman", "a DAG has one job of its own. Write `queue` with no number.")
    (job,), shared = submission.jobs, submission.cluster_ad
    environment = job_environment(job)
    options, warnings = options_from(job_arguments(job), environment)
    cwd = options.settle_folder(job["Iwd"])
    dag = checked_dag(options, cwd, config)
    text = manager_text(options, dag, cwd, config.home, {}, [])
    description = SubmitDescription.from_text(text, name=options.file, cwd=cwd)
    usual = description.expand(
        config, cluster=cluster, owner=owner, environ=os.environ, now=time.time()
    ).jobs[0]

    policy = format_value(job.get("OnExitRemove", True))
    if policy != "true" and "exitcode" not in policy.lower():  # HTCondor's own goes by the exit code.
        warnings.append("on_exit_remove has no effect, because a DAG's job leaves when the DAG has ended.")
    names = [*_REPLACED, *dag.attributes, *(name for name in _DEFAULTS if name not in job)]
    names += _HOLD_POLICY if job.get("OnExitHold", False) is False else ()
    changes = ClassAd((name, usual[name]) for name in names if name in usual)
    variables = job_environment(usual) | environment | {"PYCONDOR_HOME": str(config.home)}
    changes["Environment"] = join_words(f"{name}={value}" for name, value in variables.items())
    for name in ("Out", "Err", "UserLog"):
        if cwd != job["Iwd"] and isinstance(path := job.get(name), str):
            changes[name] = os.path.join(job["Iwd"], path)
    for name in ("Args", "Env", "RemoveKillSig"):
        shared.pop(name, None)
    shared.update(changes)
    submission.warnings.extend([*warnings, *dag.warnings])
