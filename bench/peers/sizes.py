"""How much work each row does."""

from dataclasses import dataclass

SLOTS = 8


@dataclass(frozen=True)
class Sizes:
    noop_jobs: dict[str, int]
    file_jobs: dict[str, int]
    samples: int  # Of something that takes milliseconds; a round's figure is their median.
    single_jobs: int
    submits: int
    held_jobs: int
    sleepers: tuple[int, int]
    resting_jobs: int
    resting_s: float
    big_mib: int
    small_files: int
    idle_s: float
    long_jobs: int
    chain_nodes: int
    fan_nodes: int
    timeout_s: float


FULL = Sizes(
    noop_jobs={"pycondor": 5000, "HTCondor": 400, "HyperQueue": 4000, "Slurm": 80, "xargs": 5000},
    file_jobs={"pycondor": 2000, "HTCondor": 300, "HyperQueue": 1500, "Slurm": 40, "xargs": 2000},
    samples=15,
    single_jobs=3,
    submits=2000,
    held_jobs=20_000,
    sleepers=(10, 210),
    resting_jobs=500,
    resting_s=60,
    big_mib=1024,
    small_files=10_000,
    idle_s=10,
    long_jobs=200_000,
    chain_nodes=200,
    fan_nodes=2000,
    timeout_s=900,
)
QUICK = Sizes(
    noop_jobs={"pycondor": 100, "HTCondor": 16, "HyperQueue": 100, "Slurm": 16, "xargs": 100},
    file_jobs={"pycondor": 40, "HTCondor": 16, "HyperQueue": 40, "Slurm": 8, "xargs": 40},
    samples=3,
    single_jobs=2,
    submits=20,
    held_jobs=200,
    sleepers=(2, 14),
    resting_jobs=14,
    resting_s=1,
    big_mib=8,
    small_files=50,
    idle_s=1,
    long_jobs=200,
    chain_nodes=5,
    fan_nodes=20,
    timeout_s=60,
)
