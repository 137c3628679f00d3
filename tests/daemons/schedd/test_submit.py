import asyncio

import pytest

from pycondor.classad import Expr
from pycondor.classad.parallel import NODE_PLACEHOLDER
from pycondor.classad.vocabulary import HoldCode
from pycondor.daemons.schedd.submit.validate import NewCluster, SharedParents
from pycondor.protocol.commands.queue import MAX_JOB_AD_BYTES, ReserveCluster, SubmitJobs
from pycondor.protocol.errors import ProtocolError, Refused
from pycondor.protocol.identity import Service
from tests.daemons.samples import job_ad, local_user
from tests.sim.simulation import Simulation


def submit(*jobs, **shared):
    ad = job_ad()
    ad.update(shared)
    new = NewCluster(7, ad, local_user(), "submit1", limit=3, now=1000)
    for job in jobs:
        new.add(job)
    return new.finish().jobs


@pytest.mark.parametrize(
    ("own", "shared"),
    [({}, {"Owner": "user2"}), ({"OWNER": "user2"}, {}), ({}, {"Owner": Expr.parse('strcat("user", 2)')})],
)
def test_a_job_cannot_name_another_owner(own, shared):
    with pytest.raises(Refused, match="user1@lab may not submit a job whose Owner is"):
        submit(own, **shared)


def test_what_the_schedd_records_cannot_be_supplied():
    ad = submit({"user": "user2@lab", "ProcId": 9, "ExitCode": 0}, ClusterId=1, NumJobStarts=5)[0].ad
    names = ("User", "ClusterId", "ProcId", "NumJobStarts", "ExitCode")
    assert [ad.get(name) for name in names] == ["user1@lab", 7, 0, 0, None]


def test_a_job_submitted_on_hold_says_so():
    assert submit({"JobStatus": 5})[0].ad["HoldReasonCode"] == HoldCode.SUBMITTED_ON_HOLD


@pytest.mark.parametrize(
    ("later_jobs", "message"),
    [
        ([{"JobStatus": 2}], "must start idle"),
        ([{"JobStatus": True}], "must start idle"),
        ([{"Iwd": "relative"}], "Iwd is not an absolute path"),
        ([{"Cmd": ""}], "no executable"),
        ([{"UserLog": "a\0b"}], "UserLog contains a NUL"),
        ([{"Out": "a\0b"}], "Out contains a NUL"),
        ([{"TransferInput": "a\0b"}], "TransferInput contains a NUL"),
        ([{"JobUniverse": 9}], "only the vanilla, standard, parallel, local and scheduler universes"),
        ([{"JobUniverse": 11}], "cannot mix it with other universes"),
        ([{"Data": "x" * MAX_JOB_AD_BYTES}], "pass large data in files"),
        ([{}] * 3, "at most 3 jobs"),
    ],
)
def test_an_unsound_job_is_refused_wherever_it_is_in_the_cluster(later_jobs, message):
    with pytest.raises(Refused, match=message):
        submit({}, *later_jobs)


def test_a_job_is_checked_when_it_changes_what_a_path_refers_to():
    with pytest.raises(Refused, match=r"job 7\.1 cannot be queued"):
        submit({}, {"Folder": "relative"}, Iwd=Expr.parse("Folder"), Folder="/work")


def test_a_job_that_is_not_an_ad_is_refused():
    with pytest.raises(ProtocolError, match="malformed"):
        submit(["not", "an", "ad"])


def test_a_submit_that_breaks_off_queues_nothing():
    async def send_half(schedd):
        cluster = (await schedd.call(ReserveCluster())).cluster
        await schedd.open(SubmitJobs(cluster, job_ad())).send([{}, {}])
        await asyncio.sleep(1)

    with Simulation() as sim:
        user = sim.add_user()
        user.node.command(Service.SCHEDD, send_half)
        sim.run_for(10)
        assert user.queue() == user.history() == []


def test_a_parallel_job_whose_nodes_would_swamp_the_queue_is_refused():
    with pytest.raises(Refused, match="nodes differ in over 8 MiB"):
        submit({}, JobUniverse=11, MinHosts=1000, Environment="x" * 9000 + NODE_PLACEHOLDER)


def test_small_clusters_come_to_share_what_an_earlier_one_did_not():
    parents = SharedParents()
    for number in range(1, 100):
        ad = job_ad()
        ad["Iwd"] = "/first" if number < 3 else "/later"
        new = NewCluster(number, ad, local_user(), "submit1", limit=3, now=1000)
        new.add({})
        parents.share_parent(cluster := new.finish())
    assert cluster.ad.parent["Iwd"] == "/later"
