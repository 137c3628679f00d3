"""Runs in pycondor's venv: prints the seconds that so many separate submits and one wait take."""

import sys
import time

from pycondor.client import Pool

pool = Pool()
job = {"executable": "/bin/true", "log": "job.log"}
pool.wait(pool.submit(job))  # This one pays for the program's imports.
began = time.perf_counter()
pool.wait([pool.submit(job) for _ in range(int(sys.argv[1]))])
print(time.perf_counter() - began)
