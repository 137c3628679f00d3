"""PoolExecutor beside Dask, Parsl and ProcessPoolExecutor: calls a second, a round trip, and memory.

Every system has the same number of worker processes, on this machine, and is measured in a process of its
own.
"""

import argparse
import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import psutil

from .common import ROOT, spread

US = "pycondor"
ROWS = {"map": "`map`, calls a second", "submit": "`submit`, calls a second", "trip": "A round trip, ms"}
_WINDOW = 1000  # Of futures, in the run that follows memory.


class System(NamedTuple):
    submit: Callable[[int], Any]  # Gives a future.
    map: Callable[[range], Iterable[int]]


def increment(n: int) -> int:
    return n + 1


@contextlib.contextmanager
def pycondor(workers: int) -> Iterator[System]:
    from pycondor.client import Pool, PoolExecutor

    with (
        Pool.temporary(config={"NUM_CPUS": workers}) as pool,
        PoolExecutor(pool, max_workers=workers) as executor,
    ):
        yield System(
            lambda n: executor.submit(increment, n), lambda numbers: executor.map(increment, numbers)
        )


@contextlib.contextmanager
def dask(workers: int) -> Iterator[System]:
    from distributed import Client, LocalCluster

    cluster = LocalCluster(n_workers=workers, threads_per_worker=1, dashboard_address=None, host="127.0.0.1")
    with cluster, Client(cluster) as client:
        yield System(
            lambda n: client.submit(increment, n, pure=False),
            lambda numbers: client.gather(client.map(increment, numbers, pure=False)),
        )


@contextlib.contextmanager
def parsl(workers: int) -> Iterator[System]:
    import parsl
    from parsl.executors import HighThroughputExecutor

    os.environ["PATH"] = os.pathsep.join([os.path.dirname(sys.executable), os.environ["PATH"]])
    executor = HighThroughputExecutor(
        address="127.0.0.1", max_workers_per_node=workers, cores_per_worker=0.001, prefetch_capacity=100
    )
    with parsl.load(parsl.Config(executors=[executor], initialize_logging=False, strategy="simple")):
        # Straight to the executor, which is faster than through an app.
        app = parsl.python_app(increment)
        app(0).result()

        def submit(n: int) -> Any:
            return executor.submit(increment, {}, n)

        yield System(submit, lambda numbers: [each.result() for each in list(map(submit, numbers))])


@contextlib.contextmanager
def processes(workers: int) -> Iterator[System]:
    with ProcessPoolExecutor(workers) as executor:
        yield System(
            lambda n: executor.submit(increment, n), lambda numbers: executor.map(increment, numbers)
        )


SYSTEMS = {US: pycondor, "Dask": dask, "Parsl": parsl, "ProcessPoolExecutor": processes}


def timed(results: Callable[[range], Iterable[int]], calls: int) -> float:
    """Gives the seconds for each call."""
    began = time.perf_counter()
    assert list(results(range(calls))) == list(range(1, calls + 1))
    return (time.perf_counter() - began) / calls


def measure(system: System, calls: int) -> dict[str, float]:
    def submits(numbers: range) -> list[int]:
        return [future.result() for future in [system.submit(n) for n in numbers]]

    warm_until = time.monotonic() + 2  # So that every worker has started.
    while time.monotonic() < warm_until:
        timed(submits, 200)
    return {
        "map": 1 / timed(system.map, calls),
        "submit": 1 / timed(submits, calls),
        "trip": 1000 * timed(lambda numbers: [system.submit(n).result() for n in numbers], 200),
    }


def follow_memory(workers: int, calls: int) -> None:
    def windowed(system: System) -> Iterator[int]:
        futures: deque[Any] = deque()
        for n in range(calls + _WINDOW):
            futures.extend([system.submit(n)] if n < calls else [])
            if n >= _WINDOW:
                yield futures.popleft().result()

    me = psutil.Process()
    for name, results in {"map": lambda system: system.map(range(calls)), "submit": windowed}.items():
        with pycondor(workers) as system:
            sizes = []
            for n, result in enumerate(results(system), 1):
                assert result == n
                if n in (calls // 10, calls - 2 * _WINDOW):
                    pool = sum(each.memory_full_info().pss for each in me.children(recursive=True))
                    sizes.append(f"{me.memory_full_info().pss >> 20} MiB here and {pool >> 20} in the pool")
        print(f"Over {calls:,} calls by `{name}`: {sizes[0]} after a tenth, and {sizes[1]} at the end")


def main() -> None:
    parser = argparse.ArgumentParser("python -m bench.executors", description=__doc__)
    parser.add_argument("--workers", type=int, default=2)
    parser.add_argument("--calls", type=int, default=5000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--long-calls", type=int, default=1_000_000, help="for memory; 0 for none")
    parser.add_argument("--one", choices=SYSTEMS, help="measure one system once, and print JSON")
    options = parser.parse_args()
    if options.one:
        with (
            tempfile.TemporaryDirectory() as folder,
            contextlib.chdir(folder),
            SYSTEMS[options.one](options.workers) as system,
        ):
            figures = measure(system, options.calls)
        print(json.dumps(figures))
        return
    runs: dict[str, list[dict[str, float]]] = {name: [] for name in SYSTEMS}
    for number in range(options.runs):
        for name in list(SYSTEMS)[:: -1 if number % 2 else 1]:
            words = [sys.executable, "-m", "bench.executors", *sys.argv[1:], "--one", name]
            environment = os.environ | {"PYTHONPATH": str(ROOT)}
            said = subprocess.run(words, env=environment, stdout=subprocess.PIPE, check=True).stdout
            runs[name].append(json.loads(said.splitlines()[-1]))
    print(f"| Work | {' | '.join(SYSTEMS)} | Times better than Dask, and Parsl |")
    print("|---" * (len(SYSTEMS) + 2) + "|")
    for row, title in ROWS.items():
        ours, *peers = (statistics.median(run[row] for run in runs[name]) for name in (US, "Dask", "Parsl"))
        ratios = ", ".join(f"{peer / ours if row == 'trip' else ours / peer:.1f}" for peer in peers)
        cells = (spread([run[row] for run in runs[name]], 2 if row == "trip" else 0) for name in SYSTEMS)
        print(f"| {title} | {' | '.join(cells)} | {ratios} |")
    if options.long_calls:
        follow_memory(options.workers, options.long_calls)


if __name__ == "__main__":
    main()
