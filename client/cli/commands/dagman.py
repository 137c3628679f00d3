"""`pycondor dagman`, which a job runs under the name `condor_dagman`.

A submit file that names it as its program never gets here: that job becomes a DAG's job as it is submitted.
This serves a job whose script calls it.
"""

import os

from ..._dag.dagman_arguments import options_from
from ..args.flags import UsageError
from .submit import warn


def main(words: list[str]) -> int:
    """Runs a DAG as the job that this process is part of, and gives the DAG's exit code."""
    if "_CONDOR_JOB_AD" not in os.environ:
        raise UsageError(
            "condor_dagman runs only in a scheduler universe job. Use `pycondor submit-dag FILE`."
        )
    from ...dagman.as_job import run_from_script

    options, warnings = options_from(words, os.environ)
    warn(warnings)
    return run_from_script(options)
