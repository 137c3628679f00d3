"""`pycondor dagman`, which a submit file runs under the name `condor_dagman`."""

from ..args.flags import UsageError


def main(words: list[str]) -> int:
    """Runs a DAG as the job that this process is. `words` are the arguments of HTCondor's `condor_dagman`."""
    raise UsageError("this is the program of a DAG's job. Use `pycondor submit-dag FILE`.")
