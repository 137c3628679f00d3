"""`pycondor report`"""

import shlex

from ..._display.terminal import say
from ..._pool import Pool
from ..args.flags import Options, Subcommand, UsageError
from ..args.selectors import CONSTRAINT, JOBS, NAME, constraint, schedd_name, selectors
from ..output.report_text import long_form


def selecting_words(options: Options) -> str:
    """The part of a command line that names the jobs, for advice on a further command."""
    flags = [
        word
        for name in ("name", "constraint")
        for each in options.values(name)
        for word in (f"-{name}", each)
    ]
    return shlex.join([*flags, *options.words])


def _report(options: Options) -> int:
    named, narrowing = selectors(options.words), constraint(options)
    if not named and narrowing is None:
        raise UsageError(
            "name a cluster or a batch, as in `pycondor report 12`. `pycondor history` lists them."
        )
    report = Pool(schedd=schedd_name(options)).report(named or None, constraint=narrowing)
    if not report.total:
        raise UsageError(
            "no such job is in the queue or the history. `pycondor history` lists those that are."
        )
    for line in long_form(report, selecting_words(options)):
        say(line)
    return 0


REPORT = Subcommand(
    "report",
    _report,
    arguments=JOBS,
    about="It counts the jobs, groups the failures by cause and by the last line of standard error, compares "
    "what the jobs used with what they asked for, and gives the requests to use next time. Of a job that was "
    "rerun, the latest run counts.",
    flags=[NAME, CONSTRAINT],
    examples=["12", "sweep"],
)
