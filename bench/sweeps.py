"""How fast a sweep runs when every job differs, as a ratio to one whose jobs are alike.

Also how soon a plain job starts beside many distinct jobs that match nothing.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from random import Random

from common import spread

from pycondor.classad.vocabulary import JobStatus
from pycondor.client import Pool

SLOTS = 8
POOL = {"NUM_CPUS": SLOTS, "MEMORY": 10**6, "MAX_JOBS_PER_OWNER": 10**6}
TIMED_JOBS = 3000  # Of a longer sweep.
TABLES = 400

Value = Callable[[int, Random], object]

# For each sweep: its commands, and what $(x) is for each job.
SWEEPS: dict[str, tuple[dict[str, str], Value]] = {
    "alike": ({"arguments": "$(x)"}, lambda n, random: n),
    "rising memory": ({"request_memory": "100 + $(x)"}, lambda n, random: n),
    "random memory": ({"request_memory": "$(x)"}, lambda n, random: random.randint(100, 50_000)),
    "scarce memory": ({"request_memory": "$(x)"}, lambda n, random: random.randint(100, 250_000)),
    "random disk": ({"request_disk": "$(x)"}, lambda n, random: random.randint(1, 10**6)),
    "random cores": ({"request_cpus": "$(x)"}, lambda n, random: random.randint(1, 3)),
    "input sizes": ({"transfer_input_files": "table$(x)"}, lambda n, random: random.randrange(TABLES)),
    "priority": ({"priority": "$(x)"}, lambda n, random: n),
    "concurrency limit": ({"concurrency_limits": "sample$(x)"}, lambda n, random: n),
    "requirements": ({"requirements": 'Machine != "node$(x)"'}, lambda n, random: n),
    "rank": ({"rank": "Memory * $(x)"}, lambda n, random: n),
    "own attribute": ({"+Sample": "$(x)", "requirements": "MY.Sample >= 0"}, lambda n, random: n),
    "time limit": ({"allowed_execute_duration": "$(x)"}, lambda n, random: 3600 + n),
    "lease": ({"job_lease_duration": "$(x)"}, lambda n, random: 600 + n),
    "accounting user": ({"accounting_group_user": "user$(x)"}, lambda n, random: n),
}


def write_tables(folder: Path) -> None:
    """Sparse files of 1 KB to 100 MB. The jobs run in place, so only their sizes count."""
    for index in range(TABLES):
        with open(folder / f"table{index}", "wb") as table:
            table.truncate(int(1000 * 100_000 ** (index / (TABLES - 1))))


def rate(name: str, queued: int, folder: Path) -> float:
    """Jobs a second, from the moment that the submit is acknowledged."""
    commands, value = SWEEPS[name]
    random = Random(queued)
    items = [{"x": str(value(n, random))} for n in range(queued)]
    usual = {"executable": "/bin/true", "initialdir": str(folder), "log": f"log{time.time_ns()}"}
    cores = SLOTS * (2 if "request_cpus" in commands else 1)  # So that as many jobs run at once.
    with Pool.temporary(config=POOL | {"NUM_CPUS": cores}) as pool:
        pool.wait(pool.submit(usual))
        pool.submit(usual | commands, items=items)
        began, timed = time.perf_counter(), min(queued, TIMED_JOBS)
        with open(folder / usual["log"], "rb") as log:
            ended = -1
            while ended < timed:
                time.sleep(0.02)
                ended += sum(line.startswith(b"005 ") for line in log)
        return ended / (time.perf_counter() - began)


def starts_s(stuck: int, folder: Path) -> list[float]:
    """For plain jobs, one after another, beginning as soon as the others have been submitted."""
    usual = {"executable": "/bin/true", "initialdir": str(folder)}
    with Pool.temporary(config=POOL) as pool:
        pool.wait(pool.submit(usual))
        pool.submit(usual | {"requirements": 'Machine == "node$(Process)"'}, count=stuck)
        times = []
        for _ in range(20):
            began = time.perf_counter()
            job = pool.submit(usual)
            pool.wait(job)
            times.append(time.perf_counter() - began)
            assert pool.history(job)[0]["JobStatus"] == JobStatus.COMPLETED
            time.sleep(0.5)
        return times


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--queued", type=int, nargs="*", default=[1000, 100_000])
    parser.add_argument("--only", nargs="*", choices=SWEEPS, default=list(SWEEPS), metavar="SWEEP")
    parser.add_argument("--stuck", type=int, default=100_000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        write_tables(folder := Path(name))
        for queued in options.queued:
            rates: dict[str, list[float]] = {name: [] for name in ("alike", *options.only)}
            for _ in range(options.runs):
                for name, measured in rates.items():
                    measured.append(rate(name, queued, folder))
            print(f"With {queued} jobs queued: jobs a second, and the ratio to jobs that are alike")
            for name, measured in rates.items():
                ratio = statistics.median(measured) / statistics.median(rates["alike"])
                print(f"  {name:20}{spread(measured, 0):20}{ratio:.2f}", flush=True)
        if options.stuck:
            times = spread(starts_s(options.stuck, folder), 3)
            print(f"Seconds for a plain job beside {options.stuck} that match nothing: {times}")


if __name__ == "__main__":
    main()
