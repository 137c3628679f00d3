"""`pycondor qedit` and `prio`"""

import re

from ....classad import ClassAd, ClassAdSyntaxError, Expr
from ....classad.printing import quote
from ....classad.vocabulary import JobId
from ....protocol.commands.queue import EditJobs
from ..._display.terminal import one_line, say, say_on_stderr
from ..._jobs.edit import is_submit_name
from ..._jobs.operations import change, chosen
from ..._pool import Pool
from ..._results import ActionResult
from ..._rpc.transport import run_blocking
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import CONSTRAINT, JOBS, NAME, constraint, require_jobs, schedd_name, selectors
from ..output.listing import local_node

_NAME = re.compile(r"\+?[A-Za-z_][A-Za-z0-9_]*")
_WITH_UNIT = re.compile(r"[0-9][0-9.]* ?[A-Za-z][A-Za-z0-9]*|[0-9][0-9-]*(:[0-9]+){2}")
_ID = re.compile(r"[0-9]+(\.[0-9]*)?")
_PRIORITY = re.compile(r"[+-]?[0-9]{1,9}")
_MAX_REFUSALS_SHOWN = 3
_QEDIT_EXAMPLE = "`pycondor qedit 12.0 request_memory 4GB`"


def _qedit(options: Options) -> int:
    words = list(options.words)
    ids = []
    while words and _ID.fullmatch(words[0]):
        ids.append(words.pop(0))
    owner = options.value("owner")
    if not ids and owner is None and "constraint" not in options:
        if not words or "=" in words[0] or (len(words) == 2 and "=" not in words[1]):
            raise UsageError(f"name the jobs first, and then the attributes, as in {_QEDIT_EXAMPLE}.")
        ids.append(words.pop(0))
    attributes, named = _assignments(words), selectors(ids)
    narrowing = constraint(
        options, None if owner is None else f"{'User' if '@' in owner else 'Owner'} == {quote(owner)}"
    )
    result = Pool(schedd=schedd_name(options)).edit(named or None, attributes, constraint=narrowing)
    if result.changed:
        for name in sorted(each.removeprefix("+") for each in attributes):
            say(f'Set attribute "{name}" for {len(result.changed)} matching jobs.')
    for line in _when_in_effect(result):
        say(line)
    for warning in result.warnings:
        say_on_stderr(f"WARNING: {one_line(warning)}")
    return _report_shortfall(named, result)


def _when_in_effect(result: ActionResult) -> list[str]:
    """Nothing needs saying of a job that waits, as its next run is its only one to come."""
    if not (running := list(result.from_next_run)):
        return []
    if len(running) == 1:
        subject, start = f"Job {running[0]} is running", "when it next starts"
    else:
        subject, start = f"{len(running)} of them are running", "when each next starts"
    if not (later := result.from_next_run[running[0]]):
        return [f"{subject}, and the edit takes effect at once."]
    verb = "takes" if len(later) == 1 else "take"
    return [
        f"{subject}: {', '.join(later)} {verb} effect {start}. Until then only policies see the change.",
        f"To end a run and start again now: `pycondor hold {running[0]}; pycondor release {running[0]}`.",
    ]


def _assignments(words: list[str]) -> dict[str, object]:
    if not words:
        raise UsageError(f"no attribute was given. Write a name and a value, as in {_QEDIT_EXAMPLE}.")
    attributes: dict[str, object] = {}
    pending = iter(words)
    for word in pending:
        name, equals, attached = word.partition("=")
        if not _NAME.fullmatch(name := name.strip()):
            raise UsageError(
                f"{word[:80]!r} is not an attribute's name. Jobs come first, and a value is one word: "
                "put quotes around one that has spaces."
            )
        if (source := attached if equals else next(pending, None)) is None:
            raise UsageError(f"{name} lacks a value. Write it after the name, as in {_QEDIT_EXAMPLE}.")
        try:
            attributes[name] = source if is_submit_name(name) else Expr.parse(source, old_syntax=True)
        except ClassAdSyntaxError as error:
            from ....config.submit.commands import BY_ATTRIBUTE

            if _WITH_UNIT.fullmatch(source) and (command := BY_ATTRIBUTE.get(name.lower())):
                attributes[command.name] = source
                continue
            raise UsageError(
                f"the value of {name}, {source[:200]!r}, column {error.column}: {error.reason}. "
                "Write a ClassAd expression, in which strings are written '\"text\"'."
            ) from None
    return attributes


def _prio(options: Options) -> int:
    changes = [word for word in options.words if word.startswith(("+", "-"))]
    named = selectors(word for word in options.words if word not in changes)
    amounts = changes + options.values("priority")
    if len(amounts) != 1:
        raise UsageError("give one new priority, as `-p 5`, or one change, as `+5` or `-5`.")
    if not _PRIORITY.fullmatch(amounts[0]):
        raise UsageError(f"a priority is a whole number of at most nine digits, not {amounts[0][:80]!r}.")
    narrowing = constraint(options)
    require_jobs(options, named, "prio +5 12", is_narrowed=narrowing is not None)
    # The schedd does the sum, so that two changes at once both count.
    priority = Expr.parse(f"JobPrio + {int(amounts[0])}") if changes else int(amounts[0])
    node = local_node(schedd_name(options))
    request = EditJobs(
        chosen(named or None, narrowing or "true"), ClassAd({"JobPrio": priority}), evaluate=True
    )
    return _report_shortfall(named, run_blocking(change(node, request)))


def _report_shortfall(named: list[JobId | int | str], result: ActionResult) -> int:
    """A job must change if it was named. A group succeeds if any of it did, and no edit was objected to."""
    changed = set(result.changed)
    found = {each for job in (*changed, *result.refused) for each in (job, job.cluster)}
    problems = [
        f"{'Job' if isinstance(each, JobId) else 'Cluster'} {each} not found"
        for each in named
        if not isinstance(each, str) and each not in found
    ]
    one_by_one = set(named)
    refused = [
        job
        for job, why in result.refused.items()
        if job in one_by_one or not changed or why.startswith("not edited")
    ]
    problems += [f"Job {job} {result.refused[job]}" for job in refused[:_MAX_REFUSALS_SHOWN]]
    if not changed and not problems:
        problems.append("No job in the queue matches. `pycondor q` lists your jobs.")
    for problem in problems:
        say_on_stderr(one_line(problem))
    return 1 if problems else 0


QEDIT = Subcommand(
    "qedit",
    _qedit,
    arguments="[CLUSTER | CLUSTER.PROC]... | BATCH | OWNER  (NAME VALUE | NAME=VALUE)...",
    about="A NAME is a submit command, with its VALUE as in a submit file, or else an attribute. That takes "
    "a ClassAd expression, so a string needs double quotes inside the shell's quotes. "
    "A run that is under way goes on as it began: policies and time limits change at once, and requests, "
    "arguments and the like from the job's next start.",
    flags=[CONSTRAINT, NAME, Flag("owner OWNER", "Only that owner's jobs.")],
    rare_flags=[POOL],
    examples=[
        "12.0 request_memory 4GB",
        "12 JobBatchName '\"second try\"' RequestCpus=2",
        "-constraint 'JobStatus == 5' RequestDisk 1048576",
    ],
    takes_negative_numbers=True,
)
PRIO = Subcommand(
    "prio",
    _prio,
    arguments=f"[+N | -N] {JOBS}",
    about="Among one user's idle jobs, those with a higher priority start first. The default is 0.",
    flags=[
        Flag("priority N", "Set the priority to N, where +N and -N would change it.", also=["p"]),
        Flag("all", "Every job that you may change.", also=["a"]),
        CONSTRAINT,
        NAME,
    ],
    rare_flags=[POOL],
    examples=["-p 10 12.3", "+5 12", "-5 -all"],
    takes_negative_numbers=True,
)
