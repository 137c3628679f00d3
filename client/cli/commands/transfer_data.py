"""`pycondor transfer-data`"""

import time

from ....classad.vocabulary import JobId
from ....protocol.commands.spool import SPOOL_NAME
from ..._display.terminal import one_line, say, say_on_stderr
from ..._jobs.selection import OwnJobs
from ..._pool import Pool
from ..args.flags import POOL, Flag, Options, Subcommand
from ..args.selectors import CONSTRAINT, JOBS, NAME, constraint, require_jobs, schedd_name, selectors

_MAX_LISTED = 10
_LAST_DATE = 2**34  # A job's owner can edit the date to one that cannot be printed.


def _transfer_data(options: Options) -> int:
    named = selectors(options.words)
    require_jobs(options, options.words, "transfer-data 12", is_narrowed="constraint" in options)
    is_by_id = named and not any(isinstance(each, str) for each in named)
    narrowing = constraint(options, None if is_by_id else f"{SPOOL_NAME} =!= undefined")
    result = Pool(schedd=schedd_name(options)).transfer_data(named or OwnJobs(), constraint=narrowing)
    known = (*result.changed, *result.refused, *result.fetched_before)
    found = {each for job in known for each in (job, job.cluster)}
    problems = [
        f"{'Job' if isinstance(each, JobId) else 'Cluster'} {each} not found. "
        "No such spooled job is in the queue or the history."
        for each in named
        if not isinstance(each, str) and each not in found
    ]
    problems += [f"Job {job} {why}" for job, why in result.refused.items()]
    problems += [
        f"Job {job} was already fetched, at {time.strftime('%Y-%m-%d %H:%M', time.localtime(date))}"
        for job, date in result.fetched_before.items()
        if 0 <= date < _LAST_DATE
    ]
    warn_briefly([f"WARNING: {warning}" for warning in result.warnings])
    warn_briefly(problems)
    if result.changed or not problems:
        say(f"Fetched the outputs of {len(result.changed)} job(s).")
    return 1 if problems else 0


def warn_briefly(lines: list[str]) -> None:
    for line in lines[:_MAX_LISTED]:
        say_on_stderr(one_line(line))
    if len(lines) > _MAX_LISTED:
        say_on_stderr(f"... and {len(lines) - _MAX_LISTED} more.")


TRANSFER_DATA = Subcommand(
    "transfer-data",
    _transfer_data,
    arguments=JOBS,
    about="Outputs and events land where the submit file said, and each completed job then leaves the queue. "
    "It exits 1 if a job has not finished or could not be fetched; it is always safe to run again.",
    flags=[Flag("all", "All of your spooled jobs."), CONSTRAINT, NAME],
    rare_flags=[POOL],
    examples=["12", "-all", "-name submit2 12.3"],
)
