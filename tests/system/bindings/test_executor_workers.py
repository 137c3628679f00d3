"""A PoolExecutor's workers as ordinary jobs: limits, fair share, drains, crashes and a lost client."""

import asyncio
import os
import signal
import subprocess
import sys
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from pycondor.client import Pool, PoolError, PoolExecutor, RefusedError
from pycondor.client._executor.worker import Worker
from pycondor.protocol.commands.workers import ABANDONED, Kind
from tests.bindings.support import daemon_process, until


def running(pool):
    return pool.jobs(constraint="JobStatus == 2")


def test_workers_leave_when_their_client_has_gone_or_is_idle(pool):
    script = "import signal; from pycondor.client import PoolExecutor; PoolExecutor().submit(signal.pause)"
    with subprocess.Popen([sys.executable, "-c", script]) as client, PoolExecutor() as executor:
        (orphan,) = until(lambda: running(pool))
        client.kill()
        first = executor.submit(os.getpid).result()
        until(lambda: not pool.jobs())
        assert pool.history(orphan["ClusterId"])[0]["RemoveReason"] == "its PoolExecutor has gone"
        assert executor.submit(os.getpid).result() != first


def test_only_the_call_that_needs_too_much_memory_fails(pool):
    def take(mib):
        sys.kept = [*getattr(sys, "kept", []), b"x" * (mib << 20)]
        while sum(map(len, sys.kept)) > 128 << 20:
            time.sleep(0.1)
        return mib

    with PoolExecutor(max_workers=1, request_memory=128, retry_request_memory=False) as executor:
        first, second, greedy, last = [executor.submit(take, mib) for mib in (80, 81, 200, 1)]
    assert [first.result(), second.result(), last.result()] == [80, 81, 1]
    with pytest.raises(PoolError, match=r"\(take\) was held: The job reached"):
        greedy.result()


def test_a_busy_executor_gives_way_to_another_user_and_to_a_drain(pool):
    with PoolExecutor(accounting_group_user="first") as executor:
        results = executor.map(time.sleep, [0.05] * 100_000)
        until(lambda: len(running(pool)) == 2)
        pool.wait(pool.submit({"executable": "/bin/true", "accounting_group_user": "second"}))
        until(lambda: running(pool))
        machine = pool.ads()[0]["Machine"]
        pool.drain(machine)
        until(lambda: not running(pool))
        pool.cancel_drain(machine)
        until(lambda: running(pool))
        assert next(results) is None
        results.close()
    assert pool.history(constraint='AcctGroupUser == "first" && NumJobStarts > 1') == []


def test_each_call_runs_once_through_crashes_of_the_shadow_and_the_schedd(pool):
    def note(n):
        with open("ran", "a") as file:
            file.write(f"{n}\n")
        print(n)
        return n

    with PoolExecutor(max_workers=2) as executor:
        for n, result in enumerate(executor.map(note, range(20_000))):
            assert result == n
            if n in (2000, 8000):
                until(lambda n=n: daemon_process(pool, "shadow" if n == 2000 else "schedd")).kill()
    assert sorted(map(int, Path("ran").read_text().split())) == list(range(20_000))


def test_a_call_whose_starter_dies_runs_again(pool):
    def kill_the_starter_at_first():
        if not os.path.exists("tried"):
            os.mkdir("tried")
            os.kill(os.getppid(), signal.SIGKILL)
            signal.pause()
        return "again"

    with PoolExecutor() as executor:
        assert executor.submit(kill_the_starter_at_first).result() == "again"


def test_every_file_of_a_sandboxed_call_is_home_before_its_result(pool):
    with PoolExecutor(should_transfer_files="YES", max_workers=2) as executor:
        for n in executor.map(lambda n: Path(f"{n}.txt").write_text(str(n)) and n, range(200)):
            assert Path(f"{n}.txt").read_text() == str(n)
    assert len(os.listdir()) == 200


def test_another_interpreter_is_sent_the_modules_that_it_lacks(pool, tmp_path, monkeypatch):
    for name, text in {
        "colorsys.py": "MINE = 1",
        "kit/__init__.py": "",
        "kit/data.txt": "2",
        "parts/a.py": "A = 3",
    }.items():
        (path := tmp_path / "code" / name).parent.mkdir(exist_ok=True, parents=True)
        path.write_text(text)
    monkeypatch.syspath_prepend(tmp_path / "code")

    def function():
        import colorsys

        import kit
        import parts.a

        with suppress(ModuleNotFoundError):
            import nowhere  # noqa: F401
        return colorsys.MINE, Path(kit.__file__).with_name("data.txt").read_text(), parts.a.A, sys.prefix

    with PoolExecutor(executable=sys._base_executable, should_transfer_files="YES") as executor:
        assert executor.submit(function).result() == (1, "2", 3, sys.base_prefix)
    assert os.listdir() == []


def test_a_worker_waits_for_an_argument_that_is_slow_to_arrive(pool, monkeypatch):
    hear = Worker.hear

    def hear_late(worker, kind, *rest):
        if kind == Kind.WANTED:  # Until another worker, which was idle later, has left.
            asyncio.get_running_loop().run_in_executor(None, other_has_left.wait).add_done_callback(
                lambda _: hear(worker, kind, *rest)
            )
        else:
            hear(worker, kind, *rest)

    monkeypatch.setattr(Worker, "hear", hear_late)
    other_has_left = threading.Event()
    with PoolExecutor() as executor, PoolExecutor(batch_name="other") as other:
        pid = executor.submit(os.getpid).result()
        future = executor.submit(lambda data: os.getpid(), bytes(500_000))
        other.submit(abs, 1).result()
        until(lambda: not pool.jobs("other"))
        other_has_left.set()
        assert future.result() == pid


def test_calls_run_again_if_their_jobs_were_removed_while_the_client_slept(pool):
    def stuck_at_first():
        with suppress(FileExistsError):
            os.mkdir("tried")
            signal.pause()

    with PoolExecutor(max_workers=1) as executor:
        futures = [executor.submit(stuck_at_first) for _ in range(2)]
        until(lambda: os.path.exists("tried"))
        pool.remove(constraint="true", reason=ABANDONED)
        assert [future.result() for future in futures] == [None, None]
    with pytest.raises(RefusedError, match="was a PoolExecutor's"):
        pool.rerun(pool.history(limit=1)[0]["ClusterId"], all_jobs=True)


def test_an_executor_makes_do_with_the_jobs_that_its_user_may_queue():
    with (
        Pool.temporary(config={"MAX_JOBS_PER_OWNER": 3}) as pool,
        PoolExecutor(pool, should_transfer_files="YES", transfer_output_files="") as executor,
    ):
        assert list(executor.map(lambda n: Path("scratch").write_text("x" * n), range(20))) == list(range(20))
    assert os.listdir() == []
