"""Submit commands that change a job which exists already, for `qedit` and `rerun`."""

import time
from collections.abc import Mapping

from ...classad import UNDEFINED, ClassAd, Expr
from ...classad.matching import conjuncts, references
from ...classad.printing import format_value
from ..errors import SubmitError, closest
from ..job_text import job_environment, join_words
from ..settings import Config
from ..statements import MacroAssignment, Queue, Statement
from .commands import BY_SPELLING, Support
from .description import SubmitDescription
from .expansion import Submission
from .python_values import as_text

_CONTEXT = ("Requirements", "ShouldTransferFiles", "JobMaxRetries", "JobSuccessExitCode", "OnExitRemove")

_PLACE = "the command line"
# A job's other attributes were worked out from these.
_FIXED = (
    *("universe", "executable", "shell", "initialdir", "machine_count", "mpi", "skip_filechecks"),
    *("transfer_executable", "copy_to_spool", "python_environment"),
)
_PLATFORM = {"arch", "opsys"}


class Amendments:
    """What some commands set, for one job after another. It raises SubmitError."""

    def __init__(self, commands: Mapping[str, object], config: Config, environ: Mapping[str, str]) -> None:
        self.warnings: dict[str, None] = {}
        self._commands = {name: as_text(name, value) for name, value in commands.items()}
        self._config, self._environ, self._now = config, environ, time.time()
        self._known: dict[tuple[str, ...], ClassAd] = {}
        for name, value in self._commands.items():
            _check(name, value)
        names = {BY_SPELLING[key].name for key in map(str.lower, commands) if key in BY_SPELLING}
        self._sets_variables = not names.isdisjoint(("environment", "getenv"))
        # The attributes of a job that `of` reads.
        self.context = [*_CONTEXT, *(("Environment", "Env", "EnvDelim") if self._sets_variables else ())]
        self._sets_log = "log" in names
        self.context += ["Iwd"] * self._sets_log
        self.of(ClassAd())

    def of(self, job: ClassAd) -> ClassAd:
        """The attributes to set. Jobs that are alike in the `context` get the same object."""
        key = tuple(str(job.get(name)) for name in self.context)
        if key not in self._known:
            self._known[key] = self._work_out(job)
        return self._known[key]

    def _work_out(self, job: ClassAd) -> ClassAd:
        context, folder = _context(job), str(job.get("Iwd", ".")) if self._sets_log else "."
        before, after = self._expand(context, folder), self._expand(context | self._commands, folder)
        self.warnings.update(dict.fromkeys(after.warnings))
        old, new = before.jobs[0], after.jobs[0]
        named = {BY_SPELLING[key].attribute for key in map(str.lower, self._commands) if key in BY_SPELLING}
        changed = ClassAd(
            (name, new.get(name, UNDEFINED))
            for name in sorted({*old, *new})
            if name in named or format_value(old.get(name)) != format_value(new.get(name))
        )
        if "Requirements" in changed:
            changed["Requirements"] = _requirements(job, old, new, is_replaced="Requirements" in named)
        if self._sets_variables:
            changed["Environment"] = _environment(job, new)
        return changed

    def _expand(self, commands: dict[str, str], folder: str) -> Submission:
        statements: list[Statement] = [MacroAssignment(_PLACE, *each) for each in commands.items()]
        return SubmitDescription(_PLACE, folder, [*statements, Queue(_PLACE, "")]).expand(
            self._config,
            cluster=1,
            owner=self._config.text("USERNAME") or "",
            environ=self._environ,
            now=self._now,
            checks_policies=False,
        )


def _check(name: str, value: str) -> None:
    if name.lower() not in BY_SPELLING and not name.lower().startswith(("request_", "+", "my.")):
        match = closest(name.lower(), BY_SPELLING)
        remedy = f"Did you mean {match}?" if match else f"To set an attribute, write +{name}."
        raise SubmitError(_PLACE, f"{name} is not a submit command, and would have no effect. {remedy}")
    command = BY_SPELLING.get(name.lower())
    if command and command.name in _FIXED:
        raise SubmitError(_PLACE, f"{name} cannot be changed in a job that was submitted. Submit a new one.")
    if command and command.support is not Support.YES:
        raise SubmitError(_PLACE, f"{name} is not supported, and would have no effect. Leave it out.")
    if "$(" in value.replace("$$(", "").replace("$(DOLLAR)", ""):
        raise SubmitError(_PLACE, f"{name} has a $(macro), and those end with the submit. Write the value.")


def _context(job: ClassAd) -> dict[str, str]:
    """The job's own settings that bear on how other commands are read."""
    given = {
        "should_transfer_files": job.get("ShouldTransferFiles"),
        "max_retries": job.get("JobMaxRetries"),
        "success_exit_code": job.get("JobSuccessExitCode"),
    }
    own = {name: str(value) for name, value in given.items() if isinstance(value, int | str)}
    if "max_retries" not in own and "OnExitRemove" in job:  # Or that is part of what max_retries has written.
        own["on_exit_remove"] = format_value(job["OnExitRemove"], old_syntax=True)
    return {"executable": "program", "transfer_executable": "false", "skip_filechecks": "true", **own}


def _environment(job: ClassAd, after: ClassAd) -> str:
    """The job's variables with the new ones. Many came from `getenv`, so nobody could list them again."""
    if not (added := job_environment(after)):
        raise SubmitError(
            _PLACE,
            "this sets no variable, and the job keeps those that it has. Write environment=NAME=VALUE.",
        )
    try:
        return join_words(f"{name}={value}" for name, value in (job_environment(job) | added).items())
    except ValueError as error:
        raise SubmitError(_PLACE, f"the job's Environment cannot be added to: {error}.") from None


def _requirements(job: ClassAd, before: ClassAd, after: ClassAd, *, is_replaced: bool) -> Expr:
    """The job's clauses, with those that the commands have added and without those that they have removed."""
    own, old, new = (
        list(map(str, conjuncts(_as_expr(ad.get("Requirements", True))))) for ad in (job, before, after)
    )
    if is_replaced:  # The user's own clauses come before those about the platform, or else the resources.
        first = next((n for n, clause in enumerate(own) if clause in old), 0)
        own = [each for each in own[first:] if not references(Expr.parse(each)) & _PLATFORM]
        old = [each for each in old if not references(Expr.parse(each)) & _PLATFORM]
    kept = [clause for clause in own if clause in new or clause not in old]
    added = [clause for clause in new if clause not in old and clause not in kept]
    clauses = [*added, *kept] if is_replaced else [*kept, *added]
    return Expr.parse(" && ".join(f"({clause})" for clause in clauses) or "true")


def _as_expr(value: object) -> Expr:
    return value if isinstance(value, Expr) else Expr.parse(format_value(value))
