"""Runs in HyperQueue's venv: keeps a LocalCluster, and times the batch that each line of input asks for."""

import json
import sys
import time
from importlib.metadata import version
from pathlib import Path

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(str(Path.cwd()), WorkerConfig(cores=int(sys.argv[1]))) as cluster:
    client = cluster.client()
    print("ready", version("hyperqueue"))
    for line in sys.stdin:
        folder, program, count, has_streams = json.loads(line)
        job = Job(default_workdir=folder)
        for number in range(count):
            stdout, stderr = (f"out.{number}", f"err.{number}") if has_streams else (None, None)
            job.program([program, str(number)], stdout=stdout, stderr=stderr)
        # The client looks only once a second, so a last task reads the clock instead.
        # It starts a few milliseconds early; one that depended on the others would start 40 ms late.
        job.program(["date", "+%s.%N"], priority=-1, stdout="ended", stderr=None)
        began = time.time()
        client.wait_for_jobs([client.submit(job)])  # Raises if a task failed.
        print("ran", float(Path(folder, "ended").read_text()) - began)
