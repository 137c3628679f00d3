"""Job ids, owners and expressions on the command line."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ....classad import ClassAdSyntaxError, Expr
from ....classad.vocabulary import JobId
from ..._errors import PoolError
from ..._jobs.selection import parse_selector
from .flags import Flag, Options, UsageError

if TYPE_CHECKING:
    from ..._pool import Pool

JOBS = "[CLUSTER | CLUSTER.PROC | BATCH | OWNER]..."
CONSTRAINT = Flag(
    "constraint EXPR", "Only those for which this ClassAd expression is true.", also=["c"], repeats=True
)
NODE = Flag("node N", "That node of a parallel job, in place of node 0.")
NAME = Flag(
    "name SCHEDD", "Use that submit node's queue. `pycondor status -schedd` lists them.", shortest="n"
)


def schedd_name(options: Options, flag: str = "name") -> str | None:
    if (name := options.value(flag)) == "":
        raise UsageError(f"-{flag} lacks a value. Write -{flag} SCHEDD")
    return name


def selectors(words: Iterable[str]) -> list[JobId | int | str]:
    try:
        return [parse_selector(word) for word in words]
    except ValueError as error:
        raise UsageError(f"{error}. To select by an expression, use -constraint.") from None


def _first_of_batch(pool: "Pool", word: str) -> JobId | None:
    """The first job of one of the caller's clusters with that batch name. None also if no pool can say."""
    from ....classad.printing import format_value

    is_named = f"JobBatchName =?= {format_value(word)}"
    for find in (pool.jobs, pool.history):  # The history may be readable although no pool is running.
        with suppress(PoolError, ValueError):
            if ads := find(word, constraint=is_named, attributes=["ClusterId"], limit=1):
                return JobId(ads[0]["ClusterId"], 0)
    return None


def is_batch(pool: "Pool", word: str) -> bool:
    return _first_of_batch(pool, word) is not None


def one_job(pool: "Pool", word: str) -> JobId | None:
    """The job that a word names. A cluster or a batch stands for its first."""
    selector = selectors([word])[0] if word else ""
    if isinstance(selector, str):
        return _first_of_batch(pool, selector) if selector else None
    return JobId(selector, 0) if isinstance(selector, int) else selector


def name_flag(schedd: str | None) -> list[str]:
    """The words that have a suggested command go to the same queue."""
    return ["-name", schedd] if schedd else []


def require_jobs(options: Options, named: Sequence[object], example: str, *, is_narrowed: bool) -> None:
    """A command that changes jobs takes them by name, by a constraint, or with -all."""
    if "all" in options and named:
        raise UsageError(f"-all and {str(named[0])!r} cannot be used together. Choose one.")
    if not named and not is_narrowed and "all" not in options:
        raise UsageError(f"you did not specify any jobs. Name them, as in `pycondor {example}`, or use -all.")


def expression(text: str, flag: str) -> Expr:
    try:
        return Expr.parse(text, old_syntax=True)
    except ClassAdSyntaxError as error:
        raise UsageError(
            f"-{flag} {text[:200]!r}, column {error.column}: {error.reason}. "
            "Write a ClassAd expression in single quotes, such as 'Owner == \"user1\"'."
        ) from None


def constraint(options: Options, *more: str | None) -> Expr | None:
    """Every -constraint and every one of `more`, joined by &&."""
    clauses = [expression(text, "constraint") for text in options.values("constraint")]
    clauses += [Expr.parse(text) for text in more if text]
    if len(clauses) <= 1:
        return clauses[0] if clauses else None
    try:
        return Expr.parse(" && ".join(f"({clause})" for clause in clauses))
    except ClassAdSyntaxError as error:
        raise UsageError(f"-constraint: {error.reason}. Simplify the expression.") from None
