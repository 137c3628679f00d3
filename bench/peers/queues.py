"""The commands, on an empty queue and on a long one."""

from pathlib import Path
from statistics import median

from . import check
from .pools import NOOP, CondorPool, Pycondor, describe


def empty(pool: CondorPool) -> dict[str, float]:
    folder = pool.folder()
    _until_empty(pool, folder)
    runs, bare_runs = [], []
    for _ in range(pool.sizes.samples):
        runs.append(pool.shell.run(f"{pool.prefix}q", folder))
        if isinstance(pool, Pycondor):  # In turns, so that a drift in the machine's speed reaches both.
            bare_runs.append(pool.shell.run("python -c pass", folder))
    check(
        "q's totals show no jobs",
        all(" 0 jobs;" in f" {ran.output}".replace("\n", " ") for ran in runs),
        True,
    )
    empty_ms = median(ran.seconds for ran in runs) * 1000
    if not bare_runs:
        return {"empty": empty_ms}
    bare_ms = median(ran.seconds for ran in bare_runs) * 1000
    return {"empty": empty_ms, "bare": bare_ms, "over_bare": empty_ms - bare_ms}


def held(pool: CondorPool) -> dict[str, float]:
    jobs, folder = pool.sizes.held_jobs, pool.folder()
    describe(folder, {"executable": NOOP, "hold": "true"}, jobs)
    submit = pool.shell.run(f"{pool.prefix}submit job.sub", folder)
    cluster = submit.output.split()[-1].rstrip(".")
    batch = pool.shell.run(f"{pool.prefix}q", folder)
    check(f"q's totals show {jobs} held jobs", f" {jobs} held" in batch.output, True)
    nobatch = pool.shell.run(f"{pool.prefix}q -nobatch", folder)
    listed = sum(line.lstrip().startswith(f"{cluster}.") for line in nobatch.output.splitlines())
    check("Jobs that q -nobatch lists", listed, jobs)
    rm = pool.shell.run(f"{pool.prefix}rm {cluster}", folder)
    lingered_s = _until_empty(pool, folder)
    pool.shell.run(f"{pool.prefix}wait job.log", folder)
    check("Removals in the log", (folder / "job.log").read_text().count("Job was aborted"), jobs)
    return {
        "held.submit": submit.seconds,
        "held.q": batch.seconds,
        "held.nobatch": nobatch.seconds,
        "held.rm": rm.seconds,
        "held.gone": rm.seconds + lingered_s,
    }


def _until_empty(pool: CondorPool, folder: Path) -> float:
    query = f"{pool.prefix}q -limit 1 -af ClusterId"
    return pool.shell.run(f"while [[ $({query}) ]]; do sleep 0.1; done", folder).seconds
