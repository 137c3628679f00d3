"""What waiting clients cost a schedd, and how long a small query waits while it changes many jobs."""

import argparse
import contextlib
import multiprocessing
import os
import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import psutil
from common import spread

from pycondor.client import Pool


class Wait(NamedTuple):
    constraint: str  # With a place for the client's number.
    shows_progress: bool = False


WAITERS = 30
WAITS = {
    "other jobs": Wait('JobBatchName == "lasting" && ProcId == {}'),
    "all the jobs": Wait('JobBatchName != "{}"'),
    "a part each": Wait('JobBatchName == "lasting" || ProcId % 30 == {}'),
    "all the jobs, with progress": Wait('JobBatchName != "{}"', shows_progress=True),
}
_QUERY_GAP_S = 0.01
_processes = multiprocessing.get_context("fork")


@contextlib.contextmanager
def fresh_pool() -> Iterator[tuple[Pool, dict[str, str]]]:
    """Gives a pool, and the description of a no-op job."""
    with tempfile.TemporaryDirectory() as folder, Pool.temporary(config={"NUM_CPUS": 8}) as pool:
        job = {"executable": "/bin/true", "initialdir": folder, "log": "log"}
        pool.wait(pool.submit(job))
        yield pool, job


@contextlib.contextmanager
def clients(tasks: list[Callable[[], object]]) -> Iterator[None]:
    started = [_processes.Process(target=task) for task in tasks]
    try:
        for process in started:
            process.start()
        time.sleep(1)
        yield
    finally:
        for process in started:
            process.kill()
            process.join()


def cpu_s() -> float:
    """Of the daemons, their jobs and the clients."""
    used = 0.0
    for process in psutil.Process(os.getpid()).children(recursive=True):
        with contextlib.suppress(psutil.Error):
            used += sum(process.cpu_times()[:4])
    return used


def sit_in(home: Path, wait: Wait, number: int) -> None:
    Pool(home).wait(constraint=wait.constraint.format(number), progress=str if wait.shows_progress else None)


def time_jobs(pool: Pool, job: dict[str, str], count: int, wait: Wait | None) -> tuple[float, float]:
    """Gives the time that the jobs take, and the processor time."""
    with clients([partial(sit_in, pool.home, wait, number) for number in range(WAITERS)] if wait else []):
        began, used = time.perf_counter(), cpu_s()
        pool.wait(pool.submit(job, count=count))
        return time.perf_counter() - began, cpu_s() - used


def beside_waiters(options: argparse.Namespace) -> None:
    ratios: dict[str, list[tuple[float, float]]] = {name: [] for name in WAITS}
    with fresh_pool() as (pool, job):
        # These keep the clients waiting, before and after the jobs that are timed.
        pool.submit(job | {"batch_name": "lasting", "deferral_time": "time() + 86400"}, count=WAITERS)
        job |= {"batch_name": "brief"}
        for _ in range(options.runs):
            alone_s, alone_cpu_s = time_jobs(pool, job, options.jobs, None)
            for name, wait in WAITS.items():
                took_s, used_s = time_jobs(pool, job, options.jobs, wait)
                ratios[name].append((took_s / alone_s, used_s / alone_cpu_s))
    for name, pairs in ratios.items():
        slower, dearer = (spread(list(each), 2) for each in zip(*pairs, strict=True))
        print(f"Beside {WAITERS} clients that wait for {name}: {slower} times as long, {dearer} the CPU time")


def keep_asking(home: Path, longest_s) -> None:
    pool = Pool(home)
    while True:
        began = time.perf_counter()
        pool.jobs(attributes=["JobStatus"], limit=1)
        longest_s.value = max(longest_s.value, time.perf_counter() - began)
        time.sleep(_QUERY_GAP_S)


def during_changes(options: argparse.Namespace) -> None:
    many, longest_s = options.queued, _processes.Value("d", lock=False)
    with fresh_pool() as (pool, job), clients([partial(keep_asking, pool.home, longest_s)]):
        job |= {"requirements": "false"}

        def submit_large(count: int, value: str) -> None:
            pool.submit(job | {"+Data": value}, count=count)

        words = ", ".join(f'"word{n}"' for n in range(20_000))
        changes = {
            f"submit of {many} jobs": partial(pool.submit, job, count=many),
            "qedit": partial(pool.edit, None, {"Project": "another"}, constraint="true"),
            "hold": partial(pool.hold, constraint="true"),
            "release": partial(pool.release, constraint="true"),
            "rm": partial(pool.remove, constraint="true"),
            "submit of texts of 500 kB": partial(submit_large, many // 500, f'"$(Process){"x" * 500_000}"'),
            "submit of lists of 20,000": partial(submit_large, many // 10_000, f"{{$(Process), {words}}}"),
        }
        for name, change in changes.items():
            began, longest_s.value = time.perf_counter(), 0
            change()
            took_s = time.perf_counter() - began
            time.sleep(1)  # For what the change has set off.
            print(f"{name}: {took_s:.1f} s, and a query waits at most {longest_s.value:.2f} s", flush=True)


PARTS = {"waiters": beside_waiters, "changes": during_changes}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    parser.add_argument("--jobs", type=int, default=2000, help="that run beside the waiting clients")
    parser.add_argument("--queued", type=int, default=200_000, help="jobs that are changed at once")
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    for name in [options.only] if options.only else PARTS:
        PARTS[name](options)


if __name__ == "__main__":
    main()
