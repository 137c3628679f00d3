"""Short jobs: many at once, and one at a time."""

import os
import shlex
import time

from . import check, usage
from .pools import COPY, DRIVERS, NOOP, SAY, CondorPool, HTCondor, Pool, Pycondor, check_log, describe

PAUSE_S = HTCondor.rest_s  # Before a single job, in both systems, so that neither finds a warmer claim.


def noop(pool: Pool) -> dict[str, float]:
    jobs = pool.sizes.noop_jobs[pool.name]
    time.sleep(pool.rest_s)
    if not isinstance(pool, Pycondor):
        return {"noop": jobs / pool.batch(pool.folder(), NOOP, jobs)}
    before = _cpu_s(pool)
    figures = {"noop": jobs / pool.batch(pool.folder(), NOOP, jobs)}
    used_ms = {name: (now - before.get(name, 0)) * 1000 / jobs for name, now in _cpu_s(pool).items()}
    return figures | {"cpu": sum(used_ms.values())} | {f"cpu.{name}": ms for name, ms in used_ms.items()}


def _cpu_s(pool: Pycondor) -> dict[str, float]:
    return {**usage.cpu_s(pool.root_pid), "commands": usage.reaped_cpu_s(pool.shell.bash.process.pid)}


def script(pool: Pool) -> dict[str, float]:
    jobs, folder = pool.sizes.noop_jobs[pool.name], pool.folder()
    (folder / SAY).write_text('#!/bin/sh\necho "out $1"\necho "err $1" >&2\n')
    (folder / SAY).chmod(0o755)
    time.sleep(pool.rest_s)
    seconds = pool.batch(folder, SAY, jobs)
    names = [(stream, number) for stream in ("out", "err") for number in range(jobs)]
    right = sum(
        (folder / f"{stream}.{number}").read_text() == f"{stream} {number}\n" for stream, number in names
    )
    check("Right outputs", right, 2 * jobs)
    return {"script": jobs / seconds}


def files(pool: Pool) -> dict[str, float]:
    jobs, folder, content = pool.sizes.file_jobs[pool.name], pool.folder(), os.urandom(4096)
    (folder / "input").write_bytes(content)
    (folder / COPY).write_text('#!/bin/sh\nexec cp input "out.$1"\n')
    (folder / COPY).chmod(0o755)
    time.sleep(pool.rest_s)
    seconds = pool.batch(folder, COPY, jobs)
    check("Right outputs", sum(path.read_bytes() == content for path in folder.glob("out.*")), jobs)
    return {"files": jobs / seconds}


def one(pool: CondorPool) -> dict[str, float]:
    """The best of a few, in both systems: even after a pause, one of HTCondor's in three waits 1 s more."""
    count = pool.sizes.single_jobs
    by_command = []
    for _ in range(count):
        time.sleep(PAUSE_S)
        by_command.append(pool.batch(pool.folder(), NOOP, 1))
    command_ms = min(by_command) * 1000
    if not isinstance(pool, Pycondor):
        return dict.fromkeys(("one.command", "one.run", "one.api"), command_ms)
    return {
        "one.command": command_ms,
        "one.run": min(_by_run(pool) for _ in range(count)) * 1000,
        "one.api": min(_by_api(pool, count)) * 1000,
    }


def _by_run(pool: Pycondor) -> float:
    folder = pool.folder()
    describe(folder, {"executable": NOOP}, 1)
    time.sleep(PAUSE_S)
    seconds = pool.shell.run("pycondor run job.sub", folder).seconds
    check_log(folder, 1)
    return seconds


def _by_api(pool: Pycondor, count: int) -> list[float]:
    folder = pool.folder()
    driver = shlex.quote(str(DRIVERS / "one_job.py"))
    ran = pool.shell.run(f"python {driver} {count} {PAUSE_S}", folder)
    check_log(folder, count + 1)
    return [float(word) for word in ran.output.split()]


def submits(pool: Pycondor) -> dict[str, float]:
    count, folder = pool.sizes.submits, pool.folder()
    time.sleep(pool.rest_s)
    ran = pool.shell.run(f"python {shlex.quote(str(DRIVERS / 'submits.py'))} {count}", folder)
    check_log(folder, count + 1)
    return {"submits": float(ran.output) * 1000 / count}
