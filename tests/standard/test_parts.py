"""What needs no CRIU."""

import asyncio
import os
import random
import stat
from unittest.mock import AsyncMock, Mock

import pytest

from pycondor.classad import ClassAd
from pycondor.client.glidein.demand import Model
from pycondor.client.glidein.order import PilotSpec
from pycondor.config.errors import SourceError
from pycondor.daemons.host.linux import criu_images
from pycondor.daemons.host.linux.world import LinuxWorld
from pycondor.daemons.schedd.queue.job_attributes import checkpoint_seen
from pycondor.daemons.schedd.queue.model import Attempt
from pycondor.daemons.startd.policy.closing_time import Closing
from pycondor.daemons.starter.checkpoint import criu
from pycondor.daemons.starter.state import Lifecycle
from pycondor.protocol.commands.attempts import Checkpointing, Exit
from tests.config.test_submit_checkpoints import expand


@pytest.mark.parametrize(
    ("line", "said"),
    [
        ("checkpoint_exit_code = 85", "for a program that saves itself"),
        ("checkpoint_sig = USR1", "for a program that saves itself"),
        ("transfer_checkpoint_files = a", "for a program that saves itself"),
        ("should_transfer_files = NO", "moves with its sandbox"),
        ("checkpoint_interval = 0", "is too short"),
        ("container_image = docker://a", "cannot run in an image"),
        ("mpi = openmpi", "an MPI job is a parallel one"),
    ],
)
def test_what_the_standard_universe_cannot_do_is_refused_at_its_line(tmp_path, line, said):
    with pytest.raises(SourceError, match=f"job.sub:2.*{said}"):
        expand(tmp_path, f"{line}\nuniverse = Standard")


def test_a_job_matches_only_machines_that_can_restore_its_checkpoint(tmp_path):
    job = expand(tmp_path, "universe = standard").cluster_ad
    job.update(RemoteHost="slot1@a", DiskUsage=1, RequestMemory=1)
    usual = {"Arch": os.uname().machine.upper(), "OpSys": "LINUX", "Disk": 2**30, "Memory": 2**20}
    machines = [ClassAd({**usual, "HasFileTransfer": True, "Machine": name}) for name in "abcd"]
    for machine, platform in zip(machines, ("old", "old", "new"), strict=False):
        machine.update(HasCheckpointing=True, CheckpointPlatform=platform)
    attempt = Attempt("1", b"", "claim", 1, in_place=False)

    def matches(now, **news):
        if news:
            checkpoint_seen(job, attempt, Checkpointing(**news), now)
        return "".join(
            m["Machine"] for m in machines if job["Requirements"].evaluate(job, m, now=now) is True
        )

    assert matches(0) == "abc"
    assert matches(0, number=0, platform="old") == "ab"
    assert matches(100, number=0, unrestorable="failed") == "b"
    assert (matches(3699), matches(3700)) == ("b", "ab")
    assert matches(200, number=1, platform="old") == "ab"
    assert matches(300, number=None, unrestorable="failed") == "abc"


def test_a_long_job_is_taken_by_a_machine_that_closes_and_is_worth_a_pilot(tmp_path):
    jobs = [
        expand(tmp_path, f"universe = {kind}\n+EstimatedDuration = 86400") for kind in ("standard", "vanilla")
    ]
    machine = ClassAd(Closing(drains=3000, closes=3600, assumed_s=60).attributes())
    pilot = Model(PilotSpec(cpus=4, memory_mib=4352), os.uname().machine.upper())
    ads = [job.cluster_ad for job in jobs]
    assert [machine["FitsBeforeClosing"].evaluate(machine, ad, now=0) for ad in ads] == [True, False]
    assert [pilot.objection(ad, 0) for ad in ads] == ["", "it can neither checkpoint nor finish within -time"]


def test_the_user_id_of_the_startds_trials_is_never_lent():
    world = LinuxWorld()
    *_, lendable, kept = world.spare_uids()
    assert world.lent_account(lendable, "a:b") and not world.lent_account(kept, "a:b")


def tree(top):
    def facts(path):
        status = path.lstat()
        is_file = stat.S_ISREG(status.st_mode)
        contents = os.readlink(path) if path.is_symlink() else path.read_bytes() if is_file else None
        return status.st_mode, status.st_nlink, contents

    return {path.relative_to(top): facts(path) for path in top.rglob("*")}


@pytest.mark.parametrize("seed", range(10))
def test_a_sandbox_is_rebuilt_exactly(tmp_path, seed):
    chance = random.Random(seed)
    first, arrived, second = folders = [tmp_path / name for name in ("first", "files", "second")]
    for folder in folders:
        folder.mkdir()
    folders, files = [first], []
    for index in range(30):
        path = chance.choice(folders) / (chance.choice(["a", " ", "\n", "é", "\udcff", "..."]) + str(index))
        match chance.randrange(6):
            case 0:
                path.mkdir(chance.choice([0o700, 0o755]))
                folders.append(path)
            case 1:
                path.symlink_to(chance.choice(["nowhere", "/no/such/place"]))
            case 2:
                os.mkfifo(path, 0o640)
            case 3 if files:
                os.link(chance.choice(files), path)
            case _:
                path.write_bytes(chance.randbytes(5))
                path.chmod(chance.choice([0o400, 0o644, 0o755]))
                files.append(path)
    entries, sources = criu_images.describe(str(first), (), "files")
    for source in sources:
        with open(source.path, "rb") as file:
            (tmp_path / source.name).write_bytes(file.read())
    criu_images.rebuild(entries, arrived, str(second))
    assert tree(second) == tree(first)


@pytest.mark.parametrize(
    "entries",
    [
        [("../out", stat.S_IFDIR, "")],
        [("..", stat.S_IFDIR, "")],
        [("a", stat.S_IFLNK, ".."), ("a/out", stat.S_IFDIR, "")],
        [("a", stat.S_IFLNK, "../kept"), ("a", stat.S_IFREG, "")],
        [("a", stat.S_IFREG, "../kept")],
    ],
)
def test_a_list_of_files_cannot_reach_outside_the_sandbox(tmp_path, entries):
    (tmp_path / "sandbox").mkdir()
    (tmp_path / "kept").touch(0o600)
    with pytest.raises(ValueError, match=r"leave the sandbox|listed twice"):
        criu_images.rebuild(entries, tmp_path, str(tmp_path / "sandbox"))
    assert sorted(os.listdir(tmp_path)) == ["kept", "sandbox"]


def test_any_bytes_are_edited_as_a_core_image_or_refused():
    credentials = b"\x08\xe8\x07\x70\x05"
    whole = b"magic123\x12\0\0\0\x0d1234" + b"\x2a\x0b\x08\x01\x52\x05" + credentials + b"\x10\x02"
    assert criu_images.edited_core(whole, bytes) == whole
    assert (
        criu_images.edited_core(whole, lambda _: b"")[8:]
        == b"\x0d\0\0\0\x0d1234\x2a\x06\x08\x01\x52\0\x10\x02"
    )
    chance, refused = random.Random(1), 0
    for _ in range(2000):
        damaged = bytearray(whole[: chance.randint(1, len(whole))])
        damaged[chance.randrange(len(damaged))] = chance.randrange(256)
        try:
            once = criu_images.edited_core(bytes(damaged), bytes)
        except ValueError:
            refused += 1
        else:
            assert criu_images.edited_core(once, bytes) == once
    assert 0 < refused < 2000


def test_a_restore_that_hangs_is_killed_and_reported(monkeypatch):
    async def restore():
        ended, hanging = asyncio.Future(), asyncio.Event()
        criu_namespace = Mock(until_running=hanging.wait, made_on="x", platform="x")
        process = Mock(wait=lambda: ended, kill=lambda: ended.set_result(Exit(signal=9)))
        world = Mock(criu_namespace=lambda *_: criu_namespace, offload=AsyncMock())
        context = Mock(world=world, spawn=lambda work, _: asyncio.create_task(work))
        job = Mock(context=context, lifecycle=lifecycle, machine="pc", slot=ClassAd())
        job.ad, job.sandbox.path, job.workspace.inputs = ClassAd({"JobUniverse": 1}), "sandbox", AsyncMock()
        hook = criu.CriuCheckpoints(job)
        assert await hook.stage_in(Mock(), Mock())
        await hook.before_wait(process)
        progress.exit = await hook.after_wait(await process.wait())
        hook.judge_exit()

    lifecycle = Lifecycle()
    progress = lifecycle.progress
    monkeypatch.setattr(criu, "_LONGEST_RESTORE_S", 0)
    asyncio.run(restore())
    assert "could not be restored on pc, because it was still not running" in progress.evicted
    assert (progress.exit, progress.hold) == (None, None)
