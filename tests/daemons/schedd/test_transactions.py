"""Other tasks run during a large change, and it is still stored whole."""

import asyncio
import contextlib

import pytest

from pycondor.classad.wire import from_wire
from pycondor.daemons.core.pool import queries
from pycondor.daemons.schedd.storage import group_commit
from pycondor.daemons.schedd.storage.group_commit import Draft, Journal
from pycondor.protocol.wire.frames import unpack
from tests.daemons.schedd.test_queue import Bench


class Disk:
    """As much of a World and a Store as the journal uses. It notes the jobs' tags at each commit."""

    def __init__(self):
        self.commits = []

    async def offload(self, work):
        await asyncio.sleep(0)
        return work()

    def commit(self, batch):
        self.commits.append({proc: from_wire(unpack(ad)).get("Tag") for _, proc, ad, _ in batch.jobs})

    def mark_commits(self):
        pass


@pytest.fixture(autouse=True)
def everything_is_large(monkeypatch):
    for module, name in ((queries, "_TURN_S"), (group_commit, "_LARGE_S"), (group_commit, "_LARGE_BYTES")):
        monkeypatch.setattr(module, name, 0)


@contextlib.asynccontextmanager
async def running_journal():
    journal = Journal(disk := Disk(), disk)
    commits = asyncio.create_task(journal.run(lambda events, changed: None, print, None))
    yield journal, disk
    commits.cancel()


def tag(journal, jobs, value):
    for job in jobs:
        job.ad["Tag"] = value
        journal.save_job(job)
        yield


def test_a_transaction_is_one_commit_which_only_a_patient_query_waits_for():
    async def play():
        jobs = Bench().submit(*[{}] * 50)
        async with running_journal() as (journal, disk):
            change = asyncio.create_task(journal.transact(tag(journal, jobs, 1)))
            await asyncio.sleep(0)
            await journal.catch_up(is_patient=False)
            assert not change.done() and not disk.commits
            await journal.catch_up(is_patient=True)
            assert disk.commits == [dict.fromkeys(range(50), 1)]

    asyncio.run(play())


def test_a_commit_has_the_jobs_as_they_were_at_one_moment():
    async def play():
        jobs = Bench().submit(*[{}] * 50)
        async with running_journal() as (journal, disk):
            list(tag(journal, jobs, 1))
            for _ in range(10):  # The first job has been encoded, and the last has not.
                await asyncio.sleep(0)
            list(tag(journal, [jobs[0], jobs[-1]], 2))
            await journal.committed()
            assert disk.commits == [dict.fromkeys(range(50), 1) | {0: 2, 49: 2}]

    asyncio.run(play())


def test_a_cluster_is_arriving_until_it_is_on_disk():
    async def play():
        (job,), draft = Bench().submit(), Draft()
        draft.save_cluster(job.cluster)
        async with running_journal() as (journal, _):
            journal.adopt(draft)
            assert journal.is_any_arriving([1]) and not journal.is_any_arriving([2])
            await journal.committed()
            assert not journal.is_any_arriving([1])

    asyncio.run(play())
