"""Sums squares on two ipyparallel engines. The controller is a job too."""

import json

import ipyparallel
from traitlets.config import Config


def sandbox():
    import os

    return os.environ["_CONDOR_SCRATCH_DIR"]


if __name__ == "__main__":
    config = Config()
    # The stock templates name ipengine and ipcontroller bare, so the jobs need our PATH.
    config.HTCondorLauncher.submit_command = ["condor_submit", "getenv=true"]
    cluster = ipyparallel.Cluster(
        n=2,
        controller="htcondor",
        engines="htcondor",
        controller_ip="127.0.0.1",
        controller_location="127.0.0.1",
        delay=0,
        config=config,
    )
    with cluster as client:
        total = sum(client[:].map_sync(lambda n: n * n, range(10)))
        sandboxes = client[:].apply_sync(sandbox)
    print(json.dumps({"total": total, "sandboxes": sandboxes}))
