"""No-op jobs a second on a Windows personal pool under Wine, beside bare process starts there. Needs root.

Wine's processes start far more slowly than Windows' own, so the ratio says more than the rate.
"""

import argparse
import statistics
import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))

from tests.pool.site import Site
from tests.system.windows.harness import windows_node

SLOTS = 8
TIMED = f"""
import subprocess, sys, time
from concurrent.futures import ThreadPoolExecutor
from pycondor.client import Pool

program, count, pool = r"C:\\windows\\system32\\hostname.exe", int(sys.argv[1]), Pool(r"C:\\bench")
def through_the_pool():
    job = pool.submit(dict(executable=program, transfer_executable="false", log="log"), count=count)
    pool.wait(job)
    assert [ad["ExitCode"] for ad in pool.history(job)] == [0] * count
def bare():
    options = dict(creationflags=subprocess.CREATE_NEW_CONSOLE, stdout=subprocess.DEVNULL, check=True)
    with ThreadPoolExecutor({SLOTS}) as threads:
        list(threads.map(lambda _: subprocess.run(program, **options), range(count)))
for work in (through_the_pool, bare):
    began = time.monotonic()
    work()
    print(count / (time.monotonic() - began))
"""


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=100)
    parser.add_argument("--runs", type=int, default=3)
    options = parser.parse_args()
    with Site() as site:
        node = windows_node(site, "bench", is_personal=True, NUM_CPUS=SLOTS).start()
        runs = [
            node.pc.python("-c", TIMED, count, cwd=site.root, check=True, timeout=None).stdout.split()
            for count in [SLOTS, *[options.jobs] * options.runs]
        ]
    for name, column in zip(("pycondor", "bare starts"), zip(*runs[1:], strict=True), strict=True):
        rates = sorted(map(float, column))
        print(f"{name:12} {statistics.median(rates):6.1f} jobs/s ({rates[0]:.1f} to {rates[-1]:.1f})")


if __name__ == "__main__":
    main()
