"""Sums squares on two dask workers, which dask-jobqueue starts as jobs."""

import json
import os

from dask_jobqueue import HTCondorCluster
from distributed import Client

if __name__ == "__main__":
    with (
        HTCondorCluster(
            cores=1,
            memory="512MiB",
            disk="10MiB",
            log_directory="logs",
            nanny=False,
            scheduler_options={"host": "127.0.0.1", "dashboard": False, "dashboard_address": "127.0.0.1:0"},
            worker_extra_args=["--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"],
        ) as cluster,
        Client(cluster) as client,
    ):
        cluster.scale(jobs=2)
        client.wait_for_workers(2)
        total = client.submit(sum, client.map(lambda n: n * n, range(10))).result()
        sandboxes = list(client.run(lambda: os.environ["_CONDOR_SCRATCH_DIR"]).values())
    print(json.dumps({"total": total, "sandboxes": sandboxes}))
