"""What happens at the spool quota to checkpoints, and to events that cannot be written."""

from pycondor.classad import ClassAd
from pycondor.protocol.identity import Service
from tests.sim.simulation import Simulation


def test_a_checkpoint_may_replace_earlier_ones_but_a_first_one_needs_room():
    with Simulation(MAX_SPOOL_PER_OWNER="8K") as sim:
        user = sim.add_personal_pool(cores=2)
        sim.fault("the spool quota is met")
        early = user.submit(runs_for_s=100, saves_every_s=10)
        late = user.submit(runs_for_s=100, saves_every_s=60)
        sim.run_until(lambda: len(early.checkpoint_files) == 2)
        (early.checkpoint_files[0].parent / "ballast").write_bytes(b"x" * 10_000)
        sim.run_for(45)
        assert "no room in the spool quota of 8.0 KiB" in late.ad()["LastCheckpointError"]
        assert late.is_running and not late.checkpoint_files
        assert len(early.checkpoint_files) == 1 and "LastCheckpointError" not in early.ad()
        sim.finish()


def test_events_that_cannot_be_written_count_also_after_a_restart():
    with Simulation(MAX_SPOOL_PER_OWNER="8K") as sim:
        user = sim.add_personal_pool(cores=1)
        (user.folder / "away").mkdir()
        job = user.submit(log="away/log", requirements="false")
        (user.folder / "away").rename(user.folder / "gone")
        job.edit(ClassAd({"Data": "x" * 1_000_000}))
        job.edit(ClassAd({"PeriodicHoldReason": "y" * 4000, "PeriodicHold": True, "PeriodicRelease": True}))
        sim.run_for(200)
        user.node.kill(Service.SCHEDD)
        sim.run_for(200)
        holds = job.ad()["NumHolds"]
        sim.run_for(100)
        assert job.ad()["NumHolds"] == holds < 40
        (user.folder / "gone").rename(user.folder / "away")
        sim.run_for(45)
        assert job.ad()["NumHolds"] > holds
