"""Job ids, owners and expressions on the command line."""

from collections.abc import Iterable, Sequence

from ....classad import ClassAdSyntaxError, Expr
from ....classad.vocabulary import JobId
from ..._jobs.selection import parse_selector
from .flags import Flag, Options, UsageError

JOBS = "[CLUSTER | CLUSTER.PROC | BATCH | OWNER]..."
CONSTRAINT = Flag(
    "constraint EXPR", "Only those for which this ClassAd expression is true.", also=["c"], repeats=True
)
NODE = Flag("node N", "That node of a parallel job, in place of node 0.")
NAME = Flag("name SCHEDD", "Use that submit node's queue. `pycondor status -schedd` lists them.")


def schedd_name(options: Options, flag: str = "name") -> str | None:
    if (name := options.value(flag)) == "":
        raise UsageError(f"-{flag} lacks a value. Write -{flag} SCHEDD")
    return name


def selectors(words: Iterable[str]) -> list[JobId | int | str]:
    try:
        return [parse_selector(word) for word in words]
    except ValueError as error:
        raise UsageError(f"{error}. To select by an expression, use -constraint.") from None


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
