"""Times the commands, the API and the dashboard at a size N and at 10 N, to find what outgrows its input.

Each scene has a fresh pool for each size, and its rows run in order. A ratio near 10 is linear, and one
near 1 is a fixed cost, such as a command's start. CPU time is that of the clients, the daemons and the jobs.
"""

import argparse
import asyncio
import os
import resource
import shlex
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, chdir, contextmanager, nullcontext, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import psutil
from peers.usage import own_cpu_s, reaped_cpu_s

from pycondor.client import AsyncPool, Description, Pool, PoolError, PoolExecutor, htcondor2

TIMEOUT_S = 120.0
SUSPECT_RATIO = 15.0
KIB, MIB = 2**10, 2**20
NO_OP = {"executable": "/bin/true"}
UNMATCHED = NO_OP | {"request_cpus": "9999"}
SANDBOXED = {"should_transfer_files": "YES"}


class WrongResult(Exception):
    pass


@dataclass
class Stage:
    """A scene at one size. The current folder is its own, and PYCONDOR_HOME is its pool's."""

    n: int
    pool: Pool
    cleanup: ExitStack
    dashboard_url: str = ""


class Row(NamedTuple):
    name: str
    run: Callable[[Stage], object]  # Gives something true if the result is right.
    prepare: Callable[[Stage], object] = lambda stage: None  # Not timed.


class Scene(NamedTuple):
    n: int
    counts: str  # What N is the number of.
    rows: list[Row]
    pool: Callable[[int], AbstractContextManager[Pool]] = lambda n: Pool.temporary()


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float


# Kinds of pool


def no_pool(n: int) -> AbstractContextManager[Pool]:
    return nullcontext(Pool())


@contextmanager
def manager(n: int) -> Iterator[Pool]:
    os.chmod(".", 0o755)  # Under root, users' processes must be able to reach the home.
    write("home/condor_config", "NETWORK_INTERFACE = 127.0.0.1\nCOLLECTOR_PORT = 0\nCCB_PORT = 0\n")
    words = ["pycondor-master", "--until-stdin-closes", "--role", "manager,submit"]
    with subprocess.Popen(words, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as master:
        if not any("is ready" in line for line in master.stdout):
            raise WrongResult("the manager did not start")
        yield Pool()


# Kinds of row


def output_of(line: str, status: int = 0) -> str:
    done = subprocess.run(shlex.split(line), capture_output=True, text=True, timeout=TIMEOUT_S)
    if done.returncode != status:
        raise WrongResult(f"exit status {done.returncode}: {done.stderr[-300:]}")
    return done.stdout


def command(line: str, says: str = "", *, times: int | None = None, status: int = 0) -> Row:
    """A command whose output has the text `says`: at least once, or `times` for each of N.

    {n} stands for N, {last} for N - 1, {jobs} for the ids 1.0 to 1.{last}, and {clusters} for 1 to N.
    """

    def run(stage: Stage) -> bool:
        n = stage.n
        words = {"n": n, "last": n - 1}
        if "{jobs}" in line or "{clusters}" in line:
            words |= {"jobs": joined("1.{i}", n, " "), "clusters": joined("{next}", n, " ")}
        program = "" if line.startswith("condor_") else "pycondor "
        output = output_of(program + line.format(**words), status)
        if output.count(says.format(**words)) < (times * n if times else 1):
            raise WrongResult(f"it printed {output[-300:]!r}")
        return True

    return Row(line, run)


def listing(line: str) -> Row:
    return command(line, "\n", times=1)


def page(path: str, says: str) -> Row:
    """A page of a dashboard that has just started, and so has no answer to share."""

    def start(stage: Stage) -> None:
        stage.cleanup.close()
        web = subprocess.Popen(["pycondor", "web", "-listen", "0"], stdout=subprocess.PIPE, text=True)
        stage.cleanup.enter_context(web)
        stage.cleanup.callback(web.terminate)
        stage.dashboard_url = web.stdout.readline().split()[-1]

    def run(stage: Stage) -> bool:
        token = (stage.pool.home / "web-token").read_text().strip()
        url = stage.dashboard_url + path.format(last=stage.n - 1)
        request = urllib.request.Request(url, headers={"Authorization": f"Bearer {token}"})
        for _ in polls():
            with urllib.request.urlopen(request) as response:
                body = response.read().decode()
            if not any(sign in body for sign in ('"pending"', '"value":null', "are not shown")):
                break
        return says.format(n=stage.n) in body

    return Row(f"dashboard: /{path}", run, start)


def dry_run(name: str, text: Callable[[int], str], jobs: int | None = None) -> Row:
    """A submit file that makes N jobs, or as many as `jobs` says."""
    return Row(
        f"dry_run: {name}",
        lambda s: len(s.pool.dry_run("job.sub").jobs) == (jobs or s.n),
        lambda s: write("job.sub", f"executable = /bin/true\n{text(s.n)}\n"),
    )


def dag_check(name: str, text: Callable[[int], str]) -> Row:
    def prepare(stage: Stage) -> None:
        write("node.sub", "executable = /bin/true\nqueue\n")
        write("part.dag", "JOB a node.sub\nJOB b node.sub\n")
        write("work.dag", text(stage.n))

    return command("submit-dag -no_submit -force work.dag")._replace(
        name=f"submit-dag -no_submit: {name}", prepare=prepare
    )


def after(prepare: Callable[[Stage], object], row: Row) -> Row:
    return row._replace(prepare=lambda stage: (prepare(stage), row.prepare(stage)))


# Inputs and steps


def joined(pattern: str, n: int, separator: str = "\n") -> str:
    return separator.join(pattern.format(i=i, next=i + 1) for i in range(n))


def write(name: str, text: str) -> None:
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text(text)


def write_files(stage: Stage) -> None:
    for i in range(stage.n):
        write(f"in/{i}.dat", str(i))


def polls() -> Iterator[None]:
    deadline = time.monotonic() + TIMEOUT_S
    while time.monotonic() < deadline:
        yield
        time.sleep(0.05)
    raise TimeoutError


def count(items: Iterable[object]) -> int:
    return sum(1 for _ in items)


def script(text: str) -> dict[str, str]:
    write("job.sh", f"#!/bin/sh\n{text}\n")
    os.chmod("job.sh", 0o755)
    return SANDBOXED | {"executable": "job.sh"}


def succeeds(stage: Stage, description: dict[str, object]) -> bool:
    job = stage.pool.submit(description)
    stage.pool.wait(job, timeout_s=TIMEOUT_S)
    return [ad["ExitCode"] for ad in stage.pool.history(job)] == [0]


def warm_up(stage: Stage) -> None:
    """Starts the shadow and the starter."""
    succeeds(stage, NO_OP | SANDBOXED)


def drain_queue(stage: Stage) -> None:
    stage.pool.wait(timeout_s=TIMEOUT_S, through_holds=True)


def submit_clusters(stage: Stage) -> None:
    for i in range(stage.n):
        differences = {"batch_name": f"batch{i}", "request_memory": str(i + 1), "log": f"{i}.log"}
        stage.pool.submit(UNMATCHED | differences | {"accounting_group_user": f"user{i}"}, count=2)


def enrol_users(stage: Stage) -> None:
    for i in range(stage.n):
        stage.pool.create_token("execute")
        stage.pool.set_priority(f"u{i}@example.org", factor=5)


def checkpoint_rows(what: str, fill: Callable[[int], str]) -> list[Row]:
    """A job fills a folder, exits for a checkpoint and sleeps. It ends only once it resumes from that."""

    def save(stage: Stage) -> bool:
        job = script(
            f"[ -d state ] || {{ mkdir state; cd state; {fill(stage.n)}; touch ../first-run; exit 85; }}\n"
            "[ ! -e first-run ] || exec sleep 999"
        )
        saving = {"checkpoint_exit_code": "85", "transfer_checkpoint_files": "state"}
        stage.pool.submit(job | saving | {"transfer_output_files": "job.sh"})
        return any(stage.pool.jobs(constraint="JobLastCheckpointTime > 0") for _ in polls())

    def resume(stage: Stage) -> bool:
        (job,) = stage.pool.vacate_jobs(constraint="JobStatus == 2", fast=True).changed
        stage.pool.wait(job, timeout_s=TIMEOUT_S)
        return stage.pool.history(job)[0]["ExitCode"] == 0

    return [Row(f"a checkpoint of {what}", save, warm_up), Row("an eviction, and resuming from it", resume)]


def until_all(stage: Stage, constraint: str) -> bool:
    return any(len(stage.pool.jobs(constraint=constraint, attributes=["ProcId"])) == stage.n for _ in polls())


def start_sleepers(stage: Stage) -> bool:
    stage.pool.submit({"executable": "/bin/sleep", "arguments": "999"}, count=stage.n)
    return until_all(stage, "NumJobStarts == 1")


def until_advertised(stage: Stage, constraint: str = "true") -> bool:
    return any(len(stage.pool.ads(constraint=constraint, attributes=["Name"])) == stage.n for _ in polls())


def parallel(stage: Stage, commands: dict[str, str]) -> bool:
    nodes = {"universe": "parallel", "machine_count": stage.n, "+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'}
    return succeeds(stage, commands | nodes | {"log": "log"})


def start_talker(stage: Stage) -> None:
    """Job 1.0 prints N MiB in short lines, and then sleeps."""
    job = script(f"yes 0123456789abcde | head -c {stage.n * MIB}; echo end; exec sleep 999")
    stage.pool.submit(job | {"output": "out"})
    for _ in polls():
        with suppress(PoolError):
            if b"".join(stage.pool.tail("1.0")).endswith(b"end\n"):
                return


def start_dag(stage: Stage) -> None:
    """Job 1.0 is a DAG, all of whose nodes wait for job 2.0, which is held."""
    write("node.sub", "executable = /bin/true\nhold = true\nqueue\n")
    write("work.dag", chain(stage.n))
    stage.pool.submit(Description.from_dag("work.dag"))
    for _ in polls():
        if stage.pool.jobs(2):
            return


def nodes(n: int) -> str:
    return joined("JOB n{i} node.sub", n + 1) + "\n"


def chain(n: int) -> str:
    return nodes(n) + joined("PARENT n{i} CHILD n{next}", n)


def restores(stage: Stage) -> bool:
    return (Pool(Path("restored").absolute()).restore("backup").home / "spool" / "queue.sqlite").exists()


def maps(stage: Stage) -> bool:
    with PoolExecutor(stage.pool) as executor:
        return count(executor.map(abs, range(100 * stage.n), chunksize=50 * stage.n)) == 100 * stage.n


def echoes(stage: Stage) -> bool:
    with PoolExecutor(stage.pool) as executor:
        return len(executor.submit(bytes, bytes(stage.n * KIB)).result()) == stage.n * KIB


BACKUP_ROWS = [command("backup backup"), Row("Pool.restore", restores)]

SCENES = {
    "jobs": Scene(
        1000,
        "idle jobs in one cluster, and then in the history",
        [
            after(
                lambda s: write("job.sub", "executable = /bin/true\nrequest_cpus = 9999\nlog = log\n"),
                command("submit job.sub 'arguments=$(Process)' -queue {n}", "{n} job(s)"),
            ),
            command("q", "{n} idle"),
            listing("condor_q -nobatch"),
            listing("q -idle"),
            listing("q -dag"),
            listing("q -global -af:jh Args 'ProcId * 2'"),
            command("q -long", "ClusterId", times=1),
            command("q -json", "ClusterId", times=1),
            listing("q {jobs} -af ProcId"),
            command("q -better-analyze", "9999"),
            command("why", "9999"),
            command("watch -exit any,idle,0", "{n} idle"),
            Row("Pool.jobs", lambda s: len(s.pool.jobs()) == s.n),
            Row("AsyncPool.jobs", lambda s: len(asyncio.run(AsyncPool().jobs())) == s.n),
            Row("htcondor2 query, read whole", lambda s: count(map(dict, htcondor2.Schedd().query())) == s.n),
            page("api/overview", '"idle":{n}'),
            page("api/job?id=1.{last}", "9999"),
            command("prio -p 5 {jobs}"),
            listing("hold {jobs}"),
            listing("q -hold"),
            Row(
                "htcondor2 act, by ids",
                lambda s: htcondor2.Schedd().act(htcondor2.JobAction.Release, joined("1.{i}", s.n).split()),
            ),
            *BACKUP_ROWS,
            command("condor_rm 1"),
            after(drain_queue, listing("history")),
            command("history -long", "ClusterId", times=1),
            listing("history {jobs} -af ProcId"),
            command("history -limit 1", "1."),
            Row("Pool.history of one job", lambda s: len(s.pool.history("1.0")) == 1),
            command("history -constraint 'ProcId == 0' -af ClusterId", "1"),
            Row("htcondor2 history", lambda s: len(htcondor2.Schedd().history("true", ["ProcId"])) == s.n),
            page("api/jobs?state=finished", "removed"),
            command("story 1.{last}", "emoved"),
            command("usage"),
            command("wait {jobs}", "All jobs done"),
            command("wait -status log", "aborted", times=1),
            Row("Pool.events", lambda s: count(s.pool.events("log", timeout_s=0)) == 4 * s.n),
            Row(
                "htcondor2 JobEventLog",
                lambda s: count(map(dict, htcondor2.JobEventLog("log").events(0))) == 4 * s.n,
            ),
            Row(
                "htcondor2 submit, with itemdata",
                lambda s: htcondor2.Schedd().submit(
                    htcondor2.Submit(UNMATCHED | {"arguments": "$(x)"}),
                    itemdata=({"x": str(i)} for i in range(s.n)),
                ),
            ),
        ],
    ),
    "clusters": Scene(
        50,
        "clusters, each with its own name, user, request and log",
        [
            after(submit_clusters, listing("q")),
            listing("q {clusters}"),
            command("q -better-analyze", "9999"),
            command("why {clusters}", "9999", times=1),
            listing("watch -exit any,idle,0"),
            command("userprio -allusers"),
            page("api/overview", "batch"),
            page("api/jobs?state=idle", "true"),
            page("metrics", "pycondor_"),
            listing("hold {clusters}"),
            listing("release {clusters}"),
            command("qedit {clusters} Colour 1", "Colour"),
            *BACKUP_ROWS,
            listing("rm {clusters}"),
            after(drain_queue, listing("history {clusters}")),
            command("wait {clusters}", "All jobs done"),
            command("transfer-data {clusters}", status=1),
        ],
    ),
    "ads": Scene(
        300,
        "attributes, arguments, variables or clauses, in each of 10 jobs",
        [
            Row(
                "Pool.submit: attributes",
                lambda s: s.pool.submit(UNMATCHED | {f"+A{i}": "$(Process)" for i in range(s.n)}, count=10),
            ),
            Row(
                "Pool.submit: arguments and variables",
                lambda s: s.pool.submit(
                    UNMATCHED
                    | {"arguments": [f"word {i} $(Process)" for i in range(s.n)]}
                    | {"environment": {f"V{i}": "a $(Process)" for i in range(s.n)}},
                    count=10,
                ),
            ),
            Row(
                "Pool.submit: clauses of requirements",
                lambda s: s.pool.submit(
                    NO_OP | {"requirements": joined('Machine != "pc{i}"', s.n, " && ") + " && Cpus > 9999"},
                    count=10,
                ),
            ),
            Row(
                "Pool.submit: one value of 300 N bytes",
                lambda s: s.pool.submit(UNMATCHED | {"+Big": f'"{"ab " * 100 * s.n}"'}, count=10),
            ),
            command("q -nobatch -wide", "40 idle"),
            command("q -long", "\n", times=10),
            command("q -json", "\n", times=10),
            command("why 3.0", "reject"),
            page("api/job?id=1.0", "9999"),
            page("api/job?id=3.0", "reject"),
            Row(
                "Pool.jobs: attributes",
                lambda s: len(s.pool.jobs(1, attributes=joined("A{i}", s.n).split())) == 10,
            ),
            Row(
                "Pool.jobs: clauses of a constraint",
                lambda s: len(s.pool.jobs(constraint=joined("ClusterId == {i}", s.n, " || "))) == 40,
            ),
            Row("Pool.edit: attributes", lambda s: s.pool.edit(1, {f"B{i}": i for i in range(s.n)}).changed),
            Row("htcondor2 query, read whole", lambda s: [dict(ad) for ad in htcondor2.Schedd().query()]),
            command("rm -all"),
            after(drain_queue, command("history -long", "\n", times=10)),
        ],
    ),
    "submit-files": Scene(
        500,
        "items, statements or files",
        [
            dry_run("queue in", lambda n: f"arguments = $(x)\nqueue x in ({joined('w{i}', n, ' ')})"),
            dry_run("queue from", lambda n: f"output = $(x).$(y)\nqueue x,y from (\n{joined('{i} b', n)}\n)"),
            after(
                lambda s: write("rows.csv", "x,y\n" + joined('{i},"b, {i}"', s.n)),
                dry_run("a table's rows", lambda n: "arguments = \"$(x) '$(y)'\"\nqueue from rows.csv"),
            ),
            after(
                lambda s: write("wide.csv", f"{joined('c{i}', s.n, ',')}\n{joined('{i}', s.n, ',')}\n"),
                dry_run("a table's columns", lambda n: "arguments = $(c0)\nqueue from wide.csv", jobs=1),
            ),
            after(
                write_files,
                dry_run("queue matching", lambda n: "transfer_input_files = $(f)\nqueue f matching in/*.dat"),
            ),
            dry_run("queue statements", lambda n: joined("arguments = {i}\nqueue", n)),
            dry_run("a macro for each queue", lambda n: joined("m{i} = {i}\narguments = $(m{i})\nqueue", n)),
            dry_run("unused macros", lambda n: joined("setting{i} = {i}", n), jobs=1),
            dry_run("a growing macro", lambda n: joined("arguments = $(arguments) {i}", n), jobs=1),
            dry_run(
                "input files", lambda n: "transfer_input_files = " + joined("in/{i}.dat", n, ","), jobs=1
            ),
            dry_run(
                "remapped outputs",
                lambda n: (
                    f"transfer_output_files = {joined('o{i}', n, ',')}\n"
                    f'transfer_output_remaps = "{joined("o{i} = in/r{i}", n, ";")}"'
                ),
                jobs=1,
            ),
            Row(
                "dry_run: Python items",
                lambda s: s.pool.dry_run(
                    NO_OP | {"arguments": ["$(x)"]}, items=[{"x": i} for i in range(s.n)]
                ),
            ),
            after(
                lambda s: write(f"{s.pool.home}/condor_config", joined("MINE_{i} = $(LOG)/{i}", s.n)),
                listing("config-val -dump MINE_"),
            ),
        ],
        no_pool,
    ),
    "dag-files": Scene(
        1000,
        "nodes",
        [
            dag_check("a chain", chain),
            dag_check("a fan", lambda n: nodes(n) + f"PARENT n0 CHILD {joined('n{next}', n, ' ')}"),
            dag_check(
                "two full layers",
                lambda n: (
                    f"{nodes(n)}{joined('JOB m{i} node.sub', n)}\n"
                    f"PARENT {joined('n{i}', n, ' ')} CHILD {joined('m{i}', n, ' ')}"
                ),
            ),
            dag_check(
                "settings for each",
                lambda n: (
                    nodes(n)
                    + joined('VARS n{i} x="{i}"\nRETRY n{i} 2\nCATEGORY n{i} c{i}\nMAXJOBS c{i} 1', n)
                ),
            ),
            dag_check("inline descriptions", lambda n: joined("JOB n{i} {{\nexecutable = /bin/true\n}}", n)),
            dag_check(
                "a chain of splices",
                lambda n: (
                    f"{joined('SPLICE s{i} part.dag', n + 1)}\n{joined('PARENT s{i} CHILD s{next}', n)}"
                ),
            ),
            dag_check("sub-DAGs", lambda n: joined("SUBDAG EXTERNAL s{i} part.dag", n)),
        ],
        no_pool,
    ),
    "dag": Scene(
        1000,
        "nodes of a DAG that waits",
        [
            Row("until its first node is queued", lambda s: start_dag(s) is None),
            command("q -dag", "n0"),
            command("watch -exit any,held,0", "held"),
            page("api/job?id=1.0", "work.dag"),
            Row("Pool.remove, until it has left", lambda s: s.pool.remove(1) and not drain_queue(s)),
        ],
    ),
    "spooled-files": Scene(
        200,
        "files that one spooled job takes and returns",
        [
            after(
                write_files,
                Row(
                    "Pool.submit",
                    lambda s: s.pool.submit(
                        script("mkdir out; mv *.dat out; touch out/*")
                        | {"transfer_input_files": joined("in/{i}.dat", s.n).split()}
                        | {"transfer_output_files": "out"},
                        spool=True,
                    ),
                ),
            ),
            after(drain_queue, BACKUP_ROWS[0]),
            BACKUP_ROWS[1],
            Row("Pool.transfer_data", lambda s: s.pool.transfer_data(1) and len(os.listdir("out")) == s.n),
        ],
    ),
    "spooled-jobs": Scene(
        50,
        "spooled jobs, each with an input, an output and a log",
        [
            after(
                write_files,
                Row(
                    "Pool.submit",
                    lambda s: s.pool.submit(
                        {"executable": "/bin/cat", "input": "in/$(Process).dat", "output": "$(Process).out"}
                        | {"log": "log"},
                        count=s.n,
                        spool=True,
                    ),
                ),
            ),
            command("wait log", "All jobs done"),
            *BACKUP_ROWS,
            Row(
                "Pool.transfer_data", lambda s: s.pool.transfer_data(1) and count(Path().glob("*.out")) == s.n
            ),
        ],
        lambda n: Pool.temporary(config={"NUM_CPUS": 8}),
    ),
    "bytes": Scene(
        4,
        "MiB",
        [
            after(start_talker, command("tail 1.0", "end")),
            Row("Pool.tail, whole", lambda s: sum(map(len, s.pool.tail("1.0", max_bytes=None))) > s.n * MIB),
            Row("Pool.exec", lambda s: len(s.pool.exec("1.0", ["cat"], input=bytes(s.n * MIB)).stdout)),
            Row(
                "Pool.interact", lambda s: s.pool.interact(input=f"head -c {s.n}M /dev/zero".encode()).stdout
            ),
            Row(
                "Pool.submit, spooled",
                lambda s: s.pool.submit(
                    {"executable": "/bin/cat", "input": "big", "output": "copy"}, spool=True
                ),
                lambda s: Path("big").write_bytes(os.urandom(s.n * MIB)),
            ),
            after(lambda s: s.pool.wait(3, timeout_s=TIMEOUT_S), BACKUP_ROWS[0]),
            BACKUP_ROWS[1],
            Row(
                "Pool.transfer_data",
                lambda s: s.pool.transfer_data(3) and os.path.getsize("copy") == s.n * MIB,
            ),
        ],
        lambda n: Pool.temporary(config={"NUM_CPUS": 2}),
    ),
    "checkpoints": Scene(
        300,
        "files, or tens of KiB",
        [
            *checkpoint_rows("many files", lambda n: f"seq {n} | xargs touch"),
            *checkpoint_rows("one large file", lambda n: f"head -c {10 * n}K /dev/urandom > data"),
        ],
    ),
    "running": Scene(
        15,
        "running jobs",
        [
            Row("from submit until all run", start_sleepers, warm_up),
            listing("q -run"),
            after(lambda s: until_advertised(s, 'State == "Claimed"'), listing("status -run")),
            command("suspend 2", "suspended"),
            after(lambda s: until_all(s, "JobStatus == 7"), command("continue 2", "continued")),
            Row(
                "Pool.vacate_jobs, until all run again",
                lambda s: s.pool.vacate_jobs(2) and until_all(s, "NumJobStarts == 2"),
            ),
            Row("Pool.remove, until all have left", lambda s: s.pool.remove(2) and not drain_queue(s)),
            after(
                lambda s: write("job.sub", f"executable = /bin/true\nqueue {s.n}"),
                command("run job.sub", "{n}"),
            ),
        ],
        lambda n: Pool.temporary(config={"NUM_CPUS": n, "MEMORY": 128 * n}),
    ),
    "manager": Scene(
        30,
        "tokens, users or settings",
        [
            after(enrol_users, listing("token list")),
            command("token create -role submit", "pycondor1."),
            listing("userprio -allusers"),
            command("userprio -setfactor u0@example.org 7", "u0"),
            command("user disable u0@example.org", "u0"),
            command("user list", "u0"),
            command("user enable u0@example.org", "u0"),
            Row("Pool.set_central", lambda s: s.pool.set_central("lab", joined("MINE_{i} = {i}", s.n))),
            command("central status", "lab"),
            Row("Pool.rotate_key", lambda s: s.pool.rotate_key() >= s.n),
            command("restart -daemon negotiator", "negotiator"),
            *BACKUP_ROWS,
        ],
        manager,
    ),
    "executor": Scene(
        1000,
        "hundreds of calls, or KiB",
        [Row("map, in two chunks", maps, warm_up), Row("a large argument and result", echoes)],
    ),
    "parallel": Scene(
        12,
        "nodes of a parallel job",
        [
            Row(
                "from submit to end",
                lambda s: parallel(s, script("true") | {"output": "out.$(Node)"}),
                warm_up,
            ),
            listing("history -nodes"),
            command("story 2.0", "\n"),
            Row(
                "the same, preempting N jobs",
                lambda s: parallel(s, NO_OP | {"+Urgency": "1"}),
                lambda s: (start_sleepers(s), until_advertised(s, 'Activity == "Busy"')),
            ),
        ],
        lambda n: Pool.temporary(config={"NUM_CPUS": n, "MEMORY": 128 * n, "RANK": "TARGET.Urgency ?: 0"}),
    ),
    "slots": Scene(
        50,
        "static slots",
        [
            after(until_advertised, listing("status")),
            command("status -long", "MyType", times=1),
            command("status -total", "{n}"),
            Row("Pool.ads", lambda s: len(s.pool.ads()) == s.n),
            Row(
                "htcondor2 Collector",
                lambda s: len(htcondor2.Collector().query(htcondor2.AdType.Slot)) == s.n,
            ),
            after(lambda s: s.pool.submit(UNMATCHED), command("why 1.0", "9999")),
            page("api/machines", '"machines"'),
            page("metrics", "pycondor_"),
            Row("one job", lambda s: succeeds(s, NO_OP), warm_up),
            command("doctor"),
            command("reconfig"),
            Row("Pool.drain", lambda s: s.pool.drain(constraint="true")),
            Row("Pool.cancel_drain", lambda s: s.pool.cancel_drain(constraint="true")),
            command("logs -startd", "\n"),
        ],
        lambda n: Pool.temporary(config={"NUM_CPUS": n, "NUM_SLOTS": n, "MEMORY": 128 * n}),
    ),
}


# Measuring


def others_cpu_s() -> float:
    """The processor time so far of all the processes that this one has started, dead or alive."""
    reaped = resource.getrusage(resource.RUSAGE_CHILDREN)
    total = reaped.ru_utime + reaped.ru_stime
    for process in psutil.Process().children(recursive=True):
        with suppress(psutil.NoSuchProcess, OSError):
            total += own_cpu_s(process.pid) + reaped_cpu_s(process.pid)
    return total


def measure(row: Row, stage: Stage) -> Cost:
    row.prepare(stage)
    others_before = others_cpu_s()
    began, own_before = time.monotonic(), time.process_time()
    if not row.run(stage):
        raise WrongResult("its result is not the expected one")
    wall_s, own_s = time.monotonic() - began, time.process_time() - own_before
    return Cost(wall_s, own_s + others_cpu_s() - others_before)


@contextmanager
def staged(scene: Scene, n: int) -> Iterator[Stage]:
    with ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        stack.enter_context(chdir(folder))
        os.environ["PYCONDOR_HOME"] = f"{folder}/home"
        pool = stack.enter_context(scene.pool(n))
        os.environ["PYCONDOR_HOME"] = str(pool.home)
        yield Stage(n, pool, stack.enter_context(ExitStack()))


def play(scene: Scene, n: int) -> Iterator[Cost | Exception]:
    with staged(scene, n) as stage:
        for row in scene.rows:
            try:
                yield measure(row, stage)
            except Exception as error:  # The other rows are still worth having.
                yield error


def report(name: str, scene: Scene, n: int) -> bool:
    """Prints a scene's table, and says whether every result was right."""
    print(f"\n{name}: N = {n:,} {scene.counts}")
    print(f"{'':52}{'wall ms: N':>12}{'10 N':>8}{'ratio':>7}{'CPU ms: N':>12}{'10 N':>8}{'ratio':>7}")
    is_right = True
    for row, small, large in zip(scene.rows, list(play(scene, n)), play(scene, 10 * n), strict=True):
        if errors := [each for each in (small, large) if isinstance(each, Exception)]:
            is_right = False
            print(f"  {row.name:50} FAILED: {errors[0]!r}", flush=True)
            continue
        cells = (f"{a * 1000:12.0f}{b * 1000:8.0f}{b / a:7.1f}" for a, b in zip(small, large, strict=True))
        mark = "  outgrows its input" * (large.cpu_s > SUSPECT_RATIO * small.cpu_s)
        print(f"  {row.name:50}{''.join(cells)}{mark}", flush=True)
    return is_right


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=SCENES, default=list(SCENES), help="the scenes to run")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies each N")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as shims:
        os.environ["PATH"] = os.pathsep.join([shims, str(Path(sys.executable).parent), os.environ["PATH"]])
        output_of(f"pycondor shims {shlex.quote(shims)}")
        sizes = {name: max(2, round(SCENES[name].n * options.scale)) for name in options.only}
        wrong = [name for name, n in sizes.items() if not report(name, SCENES[name], n)]
    if wrong:
        sys.exit(f"Rows failed in: {', '.join(wrong)}")


if __name__ == "__main__":
    main()
