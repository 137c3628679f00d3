"""Brief jobs with files on a distant worker, beside the same on a near one, in turns. Needs root.

The nodes are in network namespaces. The distant worker's link is a pair of tunnels, and this program holds
each packet back on its way between them, because not every kernel has netem.
"""

import argparse
import fcntl
import os
import select
import statistics
import struct
import sys
import tempfile
import threading
import time
from collections import deque

from common import ROOT, spread

sys.path.insert(0, str(ROOT))

from tests.system.networks.hosts import why_impossible
from tests.system.networks.lab import Lab

SLOTS = 8
_TUNSETIFF, _TUNNEL_WITHOUT_HEADER = 0x400454CA, 0x1001


def open_tunnel(host) -> int:
    def create() -> int:
        tunnel = os.open("/dev/net/tun", os.O_RDWR)
        fcntl.ioctl(tunnel, _TUNSETIFF, struct.pack("16sH22x", b"slow", _TUNNEL_WITHOUT_HEADER))
        return tunnel

    return host.call(create)


def carry(one: int, other: int, delay_s: float) -> None:
    """Passes packets between two tunnels for as long as they exist."""
    on_the_way: deque[tuple[float, int, bytes]] = deque()
    try:
        while True:
            timeout_s = max(0, on_the_way[0][0] - time.monotonic()) if on_the_way else None
            for tunnel in select.select([one, other], [], [], timeout_s)[0]:
                packet = os.read(tunnel, 65536)
                on_the_way.append((time.monotonic() + delay_s, one if tunnel == other else other, packet))
            while on_the_way and on_the_way[0][0] <= time.monotonic():
                os.write(*on_the_way.popleft()[1:])
    except OSError:
        return


def distant_host(lab: Lab, round_trip_ms: float):
    host = lab.host("far")
    tunnels = open_tunnel(host), open_tunnel(lab.router)
    lab.router.ip(f"link delete {host.link}", "link set slow up", f"route add {host.ipv4} dev slow")
    host.ip("link set slow up", f"address add {host.ipv4}/32 dev slow", "route add default dev slow")
    threading.Thread(target=carry, args=(*tunnels, round_trip_ms / 2000), daemon=True).start()
    return host


def jobs_per_s(user, worker, jobs: int) -> float:
    folder, content = tempfile.mkdtemp(dir=user.folder), os.urandom(4096)
    with open(f"{folder}/input", "wb") as file:
        file.write(content)
    with open(f"{folder}/copy.sh", "w") as file:
        file.write('#!/bin/sh\nexec cp input "out.$1"\n')
    description = {
        "executable": f"{folder}/copy.sh",
        "initialdir": folder,
        "arguments": "$(Process)",
        "should_transfer_files": "YES",
        "transfer_input_files": "input",
        "transfer_output_files": "out.$(Process)",
        "log": "job.log",
        "requirements": f'Machine == "{worker.host.name}"',
    }
    began = time.monotonic()
    user.pool.wait(user.pool.submit(description, count=jobs), timeout_s=600)
    took_s = time.monotonic() - began
    for number in range(jobs):
        with open(f"{folder}/out.{number}", "rb") as file:
            if file.read() != content:
                sys.exit(f"The output of job {number} on {worker.host.name} is wrong.")
    return jobs / took_s


def measure(lab: Lab, options: argparse.Namespace) -> None:
    lab.found()
    [submitter] = lab.join("submit", lab.host("desk"))
    hosts = lab.host("near"), distant_host(lab, options.round_trip_ms)
    workers, user = lab.join("execute", *hosts, NUM_CPUS=SLOTS, MEMORY=2000 * SLOTS), lab.user(submitter)
    for worker in workers:  # Starts the shadow and the starters, and makes their connections.
        jobs_per_s(user, worker, 1)
    rates = [[jobs_per_s(user, worker, options.jobs) for worker in workers] for _ in range(options.runs)]
    near, far = map(list, zip(*rates, strict=True))
    print(f"{options.jobs} jobs on {SLOTS} slots, {os.cpu_count()} cores; median of {options.runs}")
    print(f"near: {spread(near, 0)} jobs/s")
    print(f"with a round trip of {options.round_trip_ms:g} ms: {spread(far, 0)} jobs/s")
    print(f"ratio: {statistics.median(far) / statistics.median(near):.2f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--round-trip-ms", type=float, default=20)
    parser.add_argument("--jobs", type=int, default=2000)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    if reason := why_impossible():
        sys.exit(f"Cannot make the test network: {reason}.")
    if min(options.jobs, options.runs) < 1 or options.round_trip_ms < 0:
        parser.error("--jobs and --runs must be at least 1, and --round-trip-ms at least 0")
    for name in [name for name in os.environ if "CONDOR" in name.upper()]:
        del os.environ[name]
    tempfile.tempdir = "/var/tmp"  # On a disk, as a queue should be.
    with Lab() as lab:
        measure(lab, options)


if __name__ == "__main__":
    main()
