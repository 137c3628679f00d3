"""The ways to name jobs, which the API and the commands share."""

from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from ...classad import ClassAd, Expr
from ...classad.vocabulary import JobId
from ...protocol.commands.queue import Selection
from .._results import Submitted


class OwnJobs:
    """The caller's jobs, whatever the caller is called at that schedd."""


Selector: TypeAlias = Submitted | JobId | int | str | OwnJobs
Jobs: TypeAlias = Selector | Iterable[Selector]
Constraint: TypeAlias = Expr | str

_MAX_DIGITS = 18


def parse_selector(word: str) -> JobId | int | str:
    """A job for `12.3`, a cluster for `12` or `12.`, and an owner or a batch for a name."""
    cluster, _, proc = word.partition(".")
    if _is_number(cluster) and not proc:
        return int(cluster)
    if _is_number(cluster) and _is_number(proc):
        return JobId(int(cluster), int(proc))
    # A name may begin with a digit, but is no mistyped id, and no expression.
    if not _is_mistyped_id(word) and word.isprintable() and set(word).isdisjoint('=<>!&|"'):
        return word
    raise ValueError(f"{word[:80]!r} is not a cluster (12), a job (12.3), an owner or a batch's name")


def _is_mistyped_id(word: str) -> bool:
    first, dot, _ = word.partition(".")
    return not any(map(str.isalpha, word)) or bool(dot and (_is_number(first) or not first))


def _is_number(text: str) -> bool:
    return text.isascii() and text.isdigit() and len(text) <= _MAX_DIGITS


def as_list(words: Iterable[str]) -> list[str]:
    """One string stands for itself, and not for its letters."""
    return [words] if isinstance(words, str) else list(words)


def as_expr(constraint: Constraint | None) -> Expr | None:
    if constraint is None or isinstance(constraint, Expr):
        return constraint
    if not isinstance(constraint, str):
        raise TypeError(f"a constraint is a str or an Expr, not {type(constraint).__name__}")
    return Expr.parse(constraint)


def only_failed(constraint: Constraint | None) -> Expr:
    from ...classad.endings import HAS_FAILED

    return Expr.parse(HAS_FAILED if constraint is None else f"({HAS_FAILED}) && ({as_expr(constraint)})")


def projection_for(exprs: Iterable[Expr], *more: str) -> list[str] | None:
    """The attributes that the expressions need."""
    from ...classad.matching import closure

    # `closure` gives every name in the ad when an expression computes a name, and then all are needed.
    probe = ClassAd({" wanted": list(exprs), " unwanted": 0})
    names = closure(probe, [" wanted"])
    return None if " unwanted" in names else sorted({*names, *more} - {" wanted"})


def sort_key(
    keys: Sequence[Expr], target: ClassAd | None
) -> Callable[[ClassAd], list[tuple[int, float, str]]]:
    """Numbers come first, then strings in any case, and then all else, such as undefined."""

    def comparable(value: object) -> tuple[int, float, str]:
        if isinstance(value, int | float) and value == value:  # A NaN has no place among the numbers.
            return 0, value, ""
        return (1, 0, value.lower()) if isinstance(value, str) else (2, 0, "")

    return lambda ad: [comparable(key.evaluate(ad, target)) for key in keys]


def select(jobs: Jobs | None, constraint: Constraint | None) -> Selection:
    selection = Selection(constraint=as_expr(constraint))
    if jobs is None:
        return selection
    if type(jobs) is tuple and len(jobs) == 2 and all(type(part) is int for part in jobs):
        raise TypeError(f"{jobs} could be a job or two clusters: write JobId{jobs} or {list(jobs)}")
    selectors = list(jobs) if isinstance(jobs, Iterable) and not isinstance(jobs, JobId | str) else [jobs]
    if not selectors:
        # To the schedd, naming no job means all of them.
        return Selection(constraint=Expr.parse("false"))
    for selector in selectors:
        match parse_selector(selector) if isinstance(selector, str) else selector:
            case Submitted(cluster=cluster):
                selection.clusters.append(cluster)
            case JobId() as job:
                selection.jobs.append(job)
            case int(cluster) if not isinstance(cluster, bool):
                if not 0 <= cluster < 10**_MAX_DIGITS:
                    raise ValueError(f"{cluster} is not a cluster's number")
                selection.clusters.append(cluster)
            case str(owner):
                selection.owners.append(owner)
            case OwnJobs():
                selection.mine = True
            case other:
                raise TypeError(
                    f"a job is named by a Submitted, JobId, int or str, not {type(other).__name__}"
                )
    return selection


def one_job(job: JobId | str) -> JobId:
    job_id = parse_selector(job) if isinstance(job, str) else job
    if not isinstance(job_id, JobId):
        raise ValueError(f'{job!r} is not one job: write JobId(12, 0) or "12.0"')
    return job_id
