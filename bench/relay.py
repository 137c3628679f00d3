"""A job's file transfer through the broker's relay, beside a direct one, in turns. Needs root.

The manager, the submit node and two workers are in network namespaces; one worker can reach only the manager.
Files are kept in memory, since a slow disk would flatter the relay.
"""

import argparse
import filecmp
import os
import re
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from pathlib import Path

from common import ROOT, spread

sys.path.insert(0, str(ROOT))

from tests.system.networks.hosts import why_impossible
from tests.system.networks.lab import Lab, ways

MIB = 2**20
PATIENCE_S = 600
WAYS = ("direct", "relayed")
DIRECTIONS = ("input", "output")


def cpu_s(*nodes) -> dict[str, float]:
    found = {name: process for node in nodes for name, process in node.daemons().items()}
    return {name: sum(found[name].cpu_times()[:2]) for name in ("shadow", "ccb", "starter")}


def transfer(lab, user, worker, source: Path, direction: str) -> tuple[float, dict[str, float]]:
    """Seconds from submit to the job's end, and each daemon's CPU seconds. The job only renames or links."""
    copy = (user.signs if direction == "input" else user.folder) / "copy"
    script = f'mv {source.name} "{copy}"' if direction == "input" else f'ln "{source}" copy'
    nodes = (user.node, worker, lab.manager)
    cpu_before, began = cpu_s(*nodes), time.monotonic()
    run_job(user, worker, script, **({"transfer_input_files": source} if direction == "input" else {}))
    took_s, cpu_after = time.monotonic() - began, cpu_s(*nodes)
    if not copy.exists() or not filecmp.cmp(source, copy, shallow=False):
        sys.exit(f"The {direction} did not arrive intact.")
    copy.unlink()
    return took_s, {name: cpu_after[name] - cpu_before[name] for name in cpu_after}


def run_job(user, worker, script: str, **commands) -> None:
    place = f'Machine == "{worker.host.name}"'
    job = user.submit(script, should_transfer_files="YES", requirements=place, **commands)
    user.pool.wait(job, timeout_s=PATIENCE_S)


def peak_rss_mib(process) -> float:
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def measure(lab: Lab, size_mib: int, runs: int) -> None:
    manager = lab.found()
    [submitter] = lab.join("submit", lab.host("desk"))
    hosts = lab.host("direct"), lab.wall_off(lab.host("relayed"))
    workers = dict(zip(WAYS, lab.join("execute", *hosts), strict=True))
    user = lab.user(submitter)
    source = user.signs / "source"
    with source.open("wb") as file:
        file.writelines(os.urandom(MIB) for _ in range(size_mib))
    source.chmod(0o666)  # So that the job's account may link to it.
    for way, worker in workers.items():  # Starts the shadow and starters, and makes their connections.
        run_job(user, worker, "true")
        if ways(submitter) != (way, way):
            sys.exit(f"The connections that should be {way} are {' and '.join(ways(submitter))}.")
    rates, costs = defaultdict(list), defaultdict(list)
    for _ in range(runs):
        for direction in DIRECTIONS:
            for way, worker in workers.items():
                took_s, cost = transfer(lab, user, worker, source, direction)
                rates[direction, way].append(size_mib / took_s)
                costs[direction, way].append(cost)
                print(f"  {direction}, {way}: {size_mib / took_s:.0f} MiB/s", file=sys.stderr)
    print(f"{size_mib} MiB, {os.cpu_count()} cores; median of {runs}")
    for direction in DIRECTIONS:
        for way in WAYS:
            each = costs[direction, way]
            cpu = ", ".join(f"{name} {statistics.median(c[name] for c in each):.2f}" for name in each[0])
            print(f"{direction}, {way}: {spread(rates[direction, way], 0)} MiB/s; CPU seconds: {cpu}")
        direct, relayed = (statistics.median(rates[direction, way]) for way in WAYS)
        print(f"{direction}, ratio: {relayed / direct:.2f}")
    print(f"the broker's peak RSS: {peak_rss_mib(manager.daemons()['ccb']):.0f} MiB")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--mib", type=int, default=1024, help="the file's size")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--folder", default="/dev/shm", help="for all files; needs three times that size")
    options = parser.parse_args()
    if reason := why_impossible():
        sys.exit(f"Cannot make the test network: {reason}.")
    if min(options.mib, options.runs) < 1:
        parser.error("--mib and --runs must be at least 1")
    if not os.path.isdir(options.folder) or shutil.disk_usage(options.folder).free < 3 * options.mib * MIB:
        parser.error(
            f"{options.folder} is no folder with {3 * options.mib} MiB free; choose one with --folder"
        )
    for name in [name for name in os.environ if "CONDOR" in name.upper()]:
        del os.environ[name]
    tempfile.tempdir = options.folder
    with Lab() as lab:
        measure(lab, options.mib, options.runs)


if __name__ == "__main__":
    main()
