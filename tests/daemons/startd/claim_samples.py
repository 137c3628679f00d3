"""Requests and times for the tests of claims and slots."""

from pycondor.daemons.startd.claims.state import Now
from pycondor.protocol.commands.attempts import Assignment
from pycondor.protocol.commands.claims import ClaimKey, ExtendRun, Follower, RequestClaim
from tests.daemons.samples import job_ad

KEY = ClaimKey("claim1", b"secret")


def at(seconds):
    return Now(seconds, seconds)


def grant(claims, job=None, key=KEY, name="slot1@machine1", now=0):
    return claims.grant(RequestClaim(key, name, job or job_ad(), lease_s=100), "user1", "node1", at(now))


def activate(claim, serial, attempt, job=None, now=0):
    return claim.activate(serial, Assignment(attempt, b"", job or job_ad(), in_place=False), at(now))


def extend(claim, serials, first_needed=1, jobs=None, now=0):
    followers = [
        Follower(serial, Assignment(f"job{serial}", b"", job, in_place=False))
        for serial, job in zip(serials, jobs or [job_ad()] * len(serials), strict=True)
    ]
    return claim.extend(ExtendRun(KEY, followers, first_needed), at(now))
