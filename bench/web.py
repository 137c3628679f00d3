"""How quickly the dashboard answers with a long queue and history, and what its viewers cost."""

import argparse
import os
import statistics
import subprocess
import sys
import time
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from pycondor.client import Pool

CLUSTERS, PAST_BATCHES, VIEWERS, ROUNDS, REFRESH_S = 20, 1000, 20, 8, 2.0
WAITING = {"executable": "/bin/true", "arguments": "$(Process)", "request_cpus": "9999"}


def fill_history(pool: Pool, count: int) -> None:
    """Half of the jobs are in one batch. All are removed, as running them would take minutes."""
    pool.submit(WAITING | {"batch_name": "large"}, count=count // 2)
    for number in range(PAST_BATCHES):
        pool.submit(WAITING | {"batch_name": f"small-{number}"}, count=count // 2 // PAST_BATCHES)
    pool.remove(constraint="true")
    pool.wait()


def measure(pool: Pool, url: str, server: psutil.Process, count: int) -> None:
    token = (pool.home / "web-token").read_text().strip()

    def fetch(path: str, *awaited: bytes) -> float:
        """Until there is something to show."""
        request = urllib.request.Request(url + path, headers={"Authorization": f"Bearer {token}"})
        began = time.monotonic()
        while True:
            with urllib.request.urlopen(request) as response:
                body = response.read()
            if not any(sign in body for sign in (b'"pending"', b'"value":null', b"are not shown", *awaited)):
                return time.monotonic() - began
            if time.monotonic() > began + 60:
                sys.exit(f"{path} gives {body[:500]!r}")
            time.sleep(0.05)

    print(f"the first overview took {fetch('api/overview') * 1000:.0f} ms")
    print(f"the rest of the history took {fetch('api/overview', b'still being read'):.1f} s")
    print(f"the server has {server.memory_info().rss / 2**20:.0f} MiB")
    for path in (
        "api/overview",
        "api/batches?state=failed",
        "api/batches?find=small-7",
        "api/jobs?state=idle",
        f"api/jobs?state=idle&page={count // 50}",
        "api/jobs?state=finished&page=3000",
        "api/jobs?batch=small-7",
        "api/jobs?batch=large",
        f"api/job?id={1 + PAST_BATCHES + CLUSTERS}.{count // CLUSTERS - 1}",
        "metrics",
    ):
        time.sleep(2 * REFRESH_S)  # So that the shared results are due again.
        print(f"{path:40} first {fetch(path) * 1000:5.0f} ms, again {fetch(path) * 1000:4.0f} ms")

    def watch(_: int) -> list[float]:
        return [(fetch("api/overview"), time.sleep(REFRESH_S))[0] for _ in range(ROUNDS)]

    daemons = psutil.Process().children(recursive=True)
    schedd = next(each for each in daemons if each.cmdline()[-1].endswith(".schedd"))
    schedd.cpu_percent(), server.cpu_percent()
    with ThreadPoolExecutor(VIEWERS) as viewers:
        waits = [wait for each in viewers.map(watch, range(VIEWERS)) for wait in each]
    median_ms, longest_ms = statistics.median(waits) * 1000, max(waits) * 1000
    print(f"{VIEWERS} viewers: median {median_ms:.0f} ms, longest {longest_ms:.0f} ms")
    print(f"the schedd meanwhile used {schedd.cpu_percent():.1f}% of a core")
    print(f"the server used {server.cpu_percent():.1f}%, and has {server.memory_info().rss / 2**20:.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100_000)
    parser.add_argument("--history", type=int, default=200_000)
    options = parser.parse_args()
    with Pool.temporary() as pool:
        fill_history(pool, options.history)
        for _ in range(CLUSTERS):
            pool.submit(WAITING, count=options.jobs // CLUSTERS)
        command = [Path(sys.executable).with_name("pycondor"), "web", "-listen", "0"]
        environment = os.environ | {"PYCONDOR_HOME": str(pool.home)}
        with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as web:
            try:
                measure(pool, web.stdout.readline().split()[-1], psutil.Process(web.pid), options.jobs)
            finally:
                web.terminate()


if __name__ == "__main__":
    main()
