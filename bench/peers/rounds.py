"""Which system does which work, on which pool, and in what order."""

import shutil
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from . import BenchError, dags, footprint, jobs, queues, transfers
from .pools import SYSTEMS, Pool
from .results import Results
from .sizes import SLOTS, Sizes

EVERYONE = tuple(SYSTEMS)
CONDORS = ("pycondor", "HTCondor")
OURS = ("pycondor",)
SCRATCH = "/var/tmp"  # On a disk, as a queue should be. /tmp may be in memory.


@dataclass(frozen=True)
class Work:
    measure: Callable[..., dict[str, float]]
    systems: tuple[str, ...]
    fresh_pool: bool = False
    is_slow: bool = False  # Then only the first round has it.


# The long queue is the last work on the shared pool, so that its aftermath slows no other row.
WORK = {
    "empty": Work(queues.empty, CONDORS),
    "one": Work(jobs.one, CONDORS),
    "noop": Work(jobs.noop, EVERYONE),
    "script": Work(jobs.script, ("pycondor", "HyperQueue")),
    "files": Work(jobs.files, EVERYONE),
    "submits": Work(jobs.submits, OURS),
    "big": Work(transfers.big, CONDORS),
    "small": Work(transfers.small, CONDORS),
    "chain": Work(dags.chain, CONDORS, is_slow=True),
    "fan": Work(dags.fan, CONDORS, is_slow=True),
    "held": Work(queues.held, CONDORS),
    "memory": Work(footprint.memory, CONDORS, fresh_pool=True),
    "idle": Work(footprint.idle, OURS, fresh_pool=True),
    "sleepers": Work(footprint.sleepers, OURS, fresh_pool=True, is_slow=True),
    "long": Work(footprint.long, OURS, fresh_pool=True, is_slow=True),
}


def take_turn(system: str, names: list[str], sizes: Sizes, results: Results) -> None:
    """One system's share of a round. No other pool runs meanwhile."""

    def measure(name: str, pool: Pool) -> None:
        figures = WORK[name].measure(pool)
        results.add(system, pool.form, figures)
        print(
            f"  {system}:", ", ".join(f"{row} {value:.4g}" for row, value in figures.items()), file=sys.stderr
        )

    mine = [name for name, work in WORK.items() if name in names and system in work.systems]
    shared = [name for name in mine if not WORK[name].fresh_pool]
    if shared:
        with _pool(system, sizes, SLOTS) as pool:
            pool.warm()
            for name in shared:
                measure(name, pool)
    for name in mine:
        if name not in shared:
            slots = {"memory": sizes.sleepers[1], "sleepers": sizes.resting_jobs}.get(name, SLOTS)
            with _pool(system, sizes, slots) as pool:
                measure(name, pool)


@contextmanager
def _pool(system: str, sizes: Sizes, slots: int) -> Iterator[Pool]:
    home = Path(tempfile.mkdtemp(prefix="peers-", dir=SCRATCH))
    home.chmod(0o755)
    try:
        with ExitStack() as stack:
            yield SYSTEMS[system](stack, home, sizes, slots)
    except BenchError as error:
        raise BenchError(f"{system}: {error} Its files, and its `stderr`, are kept in {home}.") from None
    except KeyboardInterrupt:
        shutil.rmtree(home)
        raise
    shutil.rmtree(home)
