"""Rules for `after` and `after_any`, which name the jobs that a cluster waits for."""

import re

from ...classad.vocabulary import AFTER, AFTER_ANY
from .job import JobCursor
from .values import Attributes, unquoted

ATTRIBUTES = {"after": AFTER, "after_any": AFTER_ANY}


def job_list(text: str) -> str:
    """Clusters, jobs and batches' names, joined by commas. Raises ValueError."""
    words: list[str] = []
    for entry in (unquoted(entry.strip()) for entry in unquoted(text).split(",")):
        # A batch's name may have blanks.
        words += entry.split() if re.fullmatch(r"[0-9.\s]*", entry) else [entry]
    if not words or not all(word.isprintable() and '"' not in word for word in words):
        raise ValueError("is not a list of jobs. Give clusters, jobs or batches' names, as in 12, 13.2, fit.")
    return ",".join(dict.fromkeys(words))


def awaited_jobs(job: JobCursor) -> Attributes:
    given = (name for name in ATTRIBUTES if name in job.sources and not _is_macro(job, name))
    return {ATTRIBUTES[name]: listed for name in given if (listed := job.read(name, job_list))}


def waits_for_others(job: JobCursor) -> bool:
    """Whether it starts after other jobs, which may yet make its inputs."""
    as_attributes = (f"my.{name.lower()}" for name in ATTRIBUTES.values())
    return bool(job.derive(awaited_jobs)) or any(key in job.sources for key in as_attributes)


def _is_macro(job: JobCursor, name: str) -> bool:
    """HTCondor has no such command, so a file that was written for it may have a macro of that name."""
    reference = rf"(?i)\$\w*\({job.sources[name].name}[):,]"
    return any(re.search(reference, text) for _, text, _ in job.definitions.values())
