"""What a submitter and a shadow agree on about a spooled job."""

import hashlib
from functools import lru_cache

from ...classad import ClassAd
from ...config.paths import rules_of
from ..commands.spool import SUBMIT_IWD, SUBMIT_LOG


@lru_cache(maxsize=256)  # A cluster's jobs ask for the same few.
def input_key(path: str) -> str:
    """Gives an input's name in the spool.

    The submitter's paths are only ever hashed there, never followed.
    """
    return hashlib.sha256(rules_of(path).normal(path).encode("utf-8", "surrogatepass")).hexdigest()[:32]


def as_submitted(job: ClassAd) -> ClassAd:
    """Gives a spooled job's ad with its submitter's own Iwd and UserLog."""
    return ClassAd({"Iwd": job.get(SUBMIT_IWD, ""), "UserLog": job.get(SUBMIT_LOG, "")}, parent=job)
