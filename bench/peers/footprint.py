"""What the daemons use. Each of these has a fresh pool, since a heap that has grown before hides growth."""

import time

from . import BenchError, usage
from .pools import NOOP, CondorPool, describe

SETTLE_S = 1
STEPS = 10


def memory(pool: CondorPool) -> dict[str, float]:
    few, many = pool.sizes.sleepers
    with_few = _submit_side_mib(pool, few)
    with_many = _submit_side_mib(pool, many - few)
    return {"memory": (with_many - with_few) * 1024 / (many - few)}


def _submit_side_mib(pool: CondorPool, more_jobs: int) -> float:
    _start_sleepers(pool, more_jobs)
    time.sleep(SETTLE_S)
    return usage.pss_mib(pool.root_pid, ("schedd", "shadow"))


def sleepers(pool: CondorPool) -> dict[str, float]:
    _start_sleepers(pool, pool.sizes.resting_jobs)
    time.sleep(pool.sizes.resting_s)  # A new job is sampled and reported on more often.
    percent = _cpu_percent(pool, pool.sizes.resting_s)
    return {"sleepers": sum(percent.values())} | {f"sleepers.{name}": each for name, each in percent.items()}


def _start_sleepers(pool: CondorPool, more_jobs: int) -> None:
    folder = pool.folder()
    describe(folder, {"executable": "/bin/sleep", "arguments": "3600"}, more_jobs)
    pool.shell.run(f"{pool.prefix}submit job.sub", folder)
    deadline = time.monotonic() + pool.sizes.timeout_s
    while (running := (folder / "job.log").read_text().count("Job executing")) < more_jobs:
        if time.monotonic() > deadline:
            raise BenchError(f"Only {running} of {more_jobs} sleeping jobs started.")
        time.sleep(0.2)


def idle(pool: CondorPool) -> dict[str, float]:
    new_cpu, new_mib = _idle(pool)
    pool.warm()
    used_cpu, used_mib = _idle(pool)
    return {
        "idle.new_cpu": new_cpu,
        "idle.new_pss": new_mib,
        "idle.used_cpu": used_cpu,
        "idle.used_pss": used_mib,
    }


def _idle(pool: CondorPool) -> tuple[float, float]:
    time.sleep(SETTLE_S)
    return sum(_cpu_percent(pool, pool.sizes.idle_s).values()), usage.pss_mib(pool.root_pid)


def _cpu_percent(pool: CondorPool, seconds: float) -> dict[str, float]:
    """Waits that long, and gives each daemon's share of a core meanwhile."""
    before_s = usage.cpu_s(pool.root_pid)
    time.sleep(seconds)
    return {name: 100 * used_s / seconds for name, used_s in (usage.cpu_s(pool.root_pid) - before_s).items()}


def long(pool: CondorPool) -> dict[str, float]:
    jobs = pool.sizes.long_jobs // STEPS
    mib = []
    for _ in range(STEPS):
        pool.batch(pool.folder(), NOOP, jobs)
        time.sleep(SETTLE_S)
        mib.append(usage.pss_mib(pool.root_pid))
    steps = {f"long.{jobs * step:,}": figure for step, figure in enumerate(mib, 1)}
    return {"long": 100 * (mib[-1] / mib[0] - 1)} | steps
