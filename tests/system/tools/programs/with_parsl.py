"""Sums squares in a Parsl block, then asks the provider about the block and cancels it."""

import json
import os
import shlex

import parsl
from parsl.executors import HighThroughputExecutor
from parsl.providers import CondorProvider


@parsl.python_app
def square(n):
    return n * n


@parsl.python_app
def sandbox():
    import os

    return os.environ["_CONDOR_SCRATCH_DIR"]


if __name__ == "__main__":
    provider = CondorProvider(
        cores_per_slot=1, mem_per_slot=0.5, worker_init=f"export PATH={shlex.quote(os.environ['PATH'])}"
    )
    executor = HighThroughputExecutor(address="127.0.0.1", max_workers_per_node=1, provider=provider)
    with parsl.load(parsl.Config(executors=[executor], usage_tracking=0, strategy_period=0.2)):
        total = sum(future.result() for future in [square(n) for n in range(10)])
        report = {"total": total, "sandboxes": [sandbox().result()]}
        blocks = list(provider.resources)
        report["states"] = [status.state.name for status in provider.status(blocks)]
        report["cancelled"] = provider.cancel(blocks)
    print(json.dumps(report))
