import asyncio
import itertools
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import traceback
import zlib
from concurrent.futures import CancelledError, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import suppress
from pathlib import Path

import pytest

from pycondor.client import (
    ConnectionLostError,
    NoPoolError,
    Pool,
    PoolError,
    PoolExecutor,
    SubmitError,
)
from pycondor.client._executor.worker import Worker
from pycondor.protocol.commands.workers import Kind
from tests.bindings.support import daemon_process, until


@pytest.fixture
def executor(pool, workplace):
    executor = PoolExecutor()
    yield executor
    executor.shutdown(cancel_futures=True)
    assert pool.jobs() == []


def running(executor):
    future = executor.submit(signal.pause)
    until(future.running)
    return future


def latest(pool, count):
    return pool.history(limit=count)


def test_a_call_runs_as_it_would_here(executor, workplace, tmp_path, monkeypatch, capsys):
    (tmp_path / "nearby.py").write_text("VALUE = 40")
    monkeypatch.syspath_prepend(tmp_path)
    Path("queue.py").write_text("raise SystemExit")
    offset = 2

    def function(data, *, times):
        import nearby

        import pycondor.classad  # noqa: F401 - It may be an editable install.

        print("to stdout", end="")
        __import__("ctypes").CDLL(None).printf(b" from C")
        print("to stderr", file=sys.stderr)
        return nearby.VALUE + offset, sys.executable, os.getcwd(), sys.stdin.read(), data * times

    data = os.urandom(1_000_000)
    result = executor.submit(function, data, times=2).result()
    assert result == (42, sys.executable, str(workplace), "", data * 2)
    assert capsys.readouterr() == ("to stdout from C", "to stderr\n")


def test_an_exception_comes_back_with_its_traceback(executor):
    class Mistake(Exception):
        pass

    def stumble():
        raise Mistake("on purpose")

    mistake, leaving = executor.submit(stumble), executor.submit(sys.exit, 4)
    with pytest.raises(Mistake, match="on purpose") as caught:
        mistake.result()
    assert "in stumble" in "".join(traceback.format_exception(caught.value))
    assert leaving.exception().code == 4


def test_what_cannot_be_pickled_fails_its_future(executor):
    class TwoPartError(Exception):
        def __init__(self, first, second):
            super().__init__(f"{first} and {second}")

    def throw(make):
        raise make()

    argument = executor.submit(id, threading.Lock())
    result = executor.submit(lambda: threading.Lock())
    exception = executor.submit(throw, lambda: ValueError(threading.Lock()))
    odd = executor.submit(throw, type("Odd", (Exception,), {"__reduce__": lambda _: (int, ())}))
    assert isinstance(odd.exception(), pickle.UnpicklingError)
    unreadable = executor.submit(throw, lambda: TwoPartError("this", "that"))
    with pytest.raises(TypeError, match="cannot pickle"):
        argument.result()
    with pytest.raises(pickle.PicklingError, match=r"result cannot be pickled.*lock"):
        result.result()
    with pytest.raises(pickle.PicklingError, match=r"exception \(ValueError"):
        exception.result()
    with pytest.raises(pickle.UnpicklingError, match="this and that") as caught:
        unreadable.result()
    assert "in throw" in str(caught.value.__cause__)


def test_map_gives_its_results_in_order_from_warm_interpreters(pool):
    with PoolExecutor(max_workers=2) as executor:
        results = executor.map(
            lambda a, b: (a * b, "pycondor" in sys.modules), range(7), range(1, 99), chunksize=3
        )
        assert list(results) == [(n * (n + 1), False) for n in range(7)]
        assert list(executor.map(abs, [])) == []
        numbers, pids = zip(*executor.map(lambda n: (n, os.getpid()), range(3000)), strict=True)
        assert numbers == tuple(range(3000)) and len(set(pids)) <= 2
        results = executor.map(str, [1, threading.Lock(), 3])
        assert next(results) == "1"
        with pytest.raises(TypeError, match="cannot pickle"):
            next(results)


def test_a_map_that_times_out_removes_its_jobs(executor, pool):
    results = executor.map(lambda _: signal.pause(), range(3), timeout=0)
    until(pool.jobs)
    with pytest.raises(TimeoutError):
        next(results)
    executor.shutdown()
    assert pool.jobs() == []


def test_jobs_keep_to_the_limit_on_a_submit_and_shutdown_removes_them(pool, monkeypatch):
    monkeypatch.setenv("_CONDOR_MAX_JOBS_PER_SUBMISSION", "4")
    executor = PoolExecutor(requirements="false", max_workers=7)
    futures = [executor.submit(abs, n) for n in range(100)]
    until(lambda: len(pool.jobs(attributes=[])) == 7)
    assert max(job["ProcId"] for job in pool.jobs()) == 3
    executor.shutdown(cancel_futures=True)
    assert wait(futures).not_done == set() and all(future.cancelled() for future in futures)
    assert pool.jobs() == []
    with pytest.raises(RuntimeError, match="after shutdown"):
        executor.submit(abs, 1)


def test_calls_behind_a_long_one_go_to_another_worker(pool):
    with PoolExecutor(max_workers=2) as executor:
        for n in range(20):  # One worker, which has seen only brief calls.
            executor.submit(abs, n).result()
        endless, *others = [executor.submit(signal.pause), *(executor.submit(abs, n) for n in range(3))]
        assert [each.result() for each in others] == [0, 1, 2]
        assert endless.running() and endless.cancel()


def test_an_initializer_sets_what_later_calls_see_and_a_worker_can_be_limited_to_some_calls(pool):
    script = """if True:
        import multiprocessing
        from pycondor.client import PoolExecutor

        model, seen, scale = None, [], 1

        def twice(n):
            return 2 * n

        class Model:
            name = None

            def scaled(self, n):
                return n * scale

        def load(name):
            global model, count
            model, count, Model.name = Model(), 0, name.upper()
            seen.append(name)

        def use(n):
            global count
            count += 1
            return Model.name, seen, count, model.scaled(n)

        def in_processes():
            with multiprocessing.get_context("fork").Pool(1) as processes:
                return processes.map(twice, [4]), Model()

        with PoolExecutor(max_workers=1, initializer=load, initargs=["m"], max_tasks_per_child=2) as executor:
            print(executor.submit(use, 1).result(), *executor.map(use, [2, 3]))
            doubled, returned = executor.submit(in_processes).result()
            scale = 10
            print(doubled, type(returned) is Model, Model.name, returned.scaled(1))
    """
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    expected = "('M', ['m'], 1, 1) ('M', ['m'], 2, 2) ('M', ['m'], 1, 3)\n[8] True None 10\n"
    assert finished.stdout == expected, finished.stderr


def test_an_initializer_that_fails_breaks_the_executor(pool):
    with PoolExecutor(initializer=int, initargs=["x"]) as executor:
        with pytest.raises(BrokenProcessPool, match="invalid literal"):
            executor.submit(abs, 1).result()
        with pytest.raises(BrokenProcessPool):
            executor.submit(abs, 1)
    pool.wait()


def test_a_large_argument_crosses_once_for_both_workers_unless_it_changes(pool, monkeypatch):
    wanted, hear = [], Worker.hear
    monkeypatch.setattr(Worker, "hear", lambda *a: (a[1] == Kind.WANTED and wanted.append(a[2]), hear(*a)))
    data = bytearray(os.urandom(2_000_000))

    def spoil(settings, same):
        assert settings["data"] is same
        first, same[0] = same[0], same[0] ^ 1
        Path(str(os.getpid())).touch()
        while len(os.listdir()) < 2:
            time.sleep(0.01)
        return first, zlib.crc32(same[1:])

    with PoolExecutor(max_workers=2) as executor:
        futures = [executor.submit(spoil, {"seed": 300**n, "data": data}, data) for n in range(6)]
        assert {future.result() for future in futures} == {(data[0], zlib.crc32(data[1:]))}
        assert len(wanted) == 1
        data[1] ^= 1
        assert executor.submit(spoil, {"data": data}, data).result() == (data[0], zlib.crc32(data[1:]))
        assert len(wanted) == 2


def test_cancel_stops_a_running_job(executor, pool):
    future = running(executor)
    assert future.cancel()
    pool.wait()
    with pytest.raises(CancelledError):
        future.result()
    assert latest(pool, 1)[0]["RemoveReason"] == "its future was cancelled"


def test_ctrl_c_removes_the_jobs(pool):
    with pytest.raises(KeyboardInterrupt), PoolExecutor() as executor:
        future = running(executor)
        raise KeyboardInterrupt
    assert future.cancelled() and pool.jobs() == []


@pytest.mark.parametrize("action", [Pool.hold, Pool.vacate_jobs])
def test_a_call_whose_job_is_held_or_evicted_runs_again(executor, pool, action):
    def stuck_at_first():
        signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
        with suppress(FileExistsError):
            os.mkdir("tried")
            signal.pause()
        return "again"

    future = executor.submit(stuck_at_first)
    until(lambda: os.path.exists("tried"))
    action(pool, constraint="true")
    assert future.result() == "again"


def test_removing_all_of_the_jobs_fails_all_of_the_calls(pool):
    with PoolExecutor(max_workers=1) as executor:
        future, waiting = running(executor), executor.submit(abs, 1)
        pool.remove(constraint="true", reason="to make room")
        with pytest.raises(PoolError, match=r"\(pause\) was removed: to make room"):
            future.result()
        with pytest.raises(PoolError, match="was removed: to make room"):
            waiting.result()


def test_a_call_that_kills_its_interpreter_fails_alone(pool):
    def note(n):
        with open("ran", "a") as file:
            file.write(f"{n} ")
        if n == 20:
            os.kill(os.getpid(), signal.SIGKILL)
        if n == 40:
            os.write(2, b"last words")
            os._exit(0)
        return n

    with PoolExecutor(max_workers=1) as executor:
        futures = [executor.submit(note, n) for n in range(50)]
    with pytest.raises(PoolError, match="killed by signal 9"):
        futures.pop(20).result()
    with pytest.raises(PoolError, match=r"(?s)exited with status 0.*last words"):
        futures.pop(39).result()
    assert [future.result() for future in futures] == [n for n in range(50) if n not in (20, 40)]
    assert Path("ran").read_text().split() == [str(n) for n in range(50)]


@pytest.mark.parametrize(
    ("program", "words"), [("/bin/false", "exited with status 1"), ("/none", "not exist")]
)
def test_calls_fail_when_no_job_can_start(pool, program, words):
    with PoolExecutor(executable=program) as executor, pytest.raises(PoolError, match=words):
        executor.submit(abs, 1).result()


def test_a_job_that_fits_no_machine_is_made_known(pool, caplog):
    with PoolExecutor(request_cpus=64) as executor:
        future = executor.submit(abs, 1)
        assert "64 cores" in until(lambda: caplog.text)
        assert future.cancel()


def test_commands_apply_and_a_sandbox_works(pool):
    Path("sent.py").write_text("VALUE = 5")

    def function():
        Path("made.txt").write_text("made")
        return __import__("sent").VALUE, os.path.samefile(".", os.environ["_CONDOR_SCRATCH_DIR"])

    commands = {"should_transfer_files": "YES", "transfer_input_files": "sent.py", "+Project": '"x"'}
    with PoolExecutor(pool, executable=sys.executable, request_memory="100MB", **commands) as executor:
        assert executor.submit(function).result() == (5, True)
        assert sorted(os.listdir()) == ["made.txt", "sent.py"]
    (job,) = latest(pool, 1)
    assert (job["RequestMemory"], job["Project"], job["JobBatchName"]) == (100, "x", "function")


def test_max_retries_runs_a_call_again_after_an_exception(pool):
    def second_time_lucky():
        if not os.path.exists("tried"):
            Path("tried").touch()
            raise ValueError
        return "lucky"

    with PoolExecutor(max_retries=1) as executor:
        assert executor.submit(second_time_lucky).result() == "lucky"


def test_mistakes_show_when_the_executor_is_made(pool, tmp_path):
    with pytest.raises(NoPoolError):
        PoolExecutor(Pool(tmp_path / "none"))
    with pytest.raises(SubmitError, match="request_memory"):
        PoolExecutor(request_memory="1,5GB")
    with pytest.raises(ValueError, match="output"):
        PoolExecutor(Output="out")
    with pytest.raises(TypeError, match="is a Pool"):
        PoolExecutor(4)
    with pytest.raises(ValueError, match="max_workers"):
        PoolExecutor(max_workers=0)
    with pytest.warns(UserWarning, match="mp_context"):
        PoolExecutor(mp_context=2).shutdown()
    assert os.listdir() == []


def test_a_submit_that_is_refused_fails_its_futures(pool):
    with (
        PoolExecutor(transfer_input_files="absent.txt") as executor,
        pytest.raises(SubmitError, match="absent"),
    ):
        executor.submit(abs, 1).result()


@pytest.mark.parametrize("was_queued", [True, False])
def test_a_submit_whose_answer_is_lost_runs_once(executor, pool, monkeypatch, was_queued):
    before, submit = len(pool.history(attributes=[])), Pool.submit

    def cut_off(self, description):
        monkeypatch.setattr(Pool, "submit", submit)
        error = ConnectionLostError()
        # In the second case, its number went to somebody else's job.
        error.cluster = submit(self, description if was_queued else {"executable": "/bin/true"}).cluster
        raise error

    monkeypatch.setattr(Pool, "submit", cut_off)
    assert executor.submit(abs, -1).result() == 1
    executor.shutdown()
    pool.wait()
    assert len(pool.history(attributes=[])) - before == (1 if was_queued else 2)


def test_futures_outlast_a_crash_of_the_schedd(executor, pool):
    os.mkfifo("gate")
    first = executor.submit(lambda: Path("gate").read_text())
    until(first.running)
    daemon_process(pool, "schedd").kill()
    second = executor.submit(abs, -2)
    Path("gate").write_text("opened")
    assert (first.result(), second.result()) == ("opened", 2)


def test_asyncio_can_await_and_cancel(executor, pool):
    async def scenario():
        loop = asyncio.get_running_loop()
        endless = loop.run_in_executor(executor, signal.pause)
        assert await loop.run_in_executor(executor, pow, 2, 5) == 32
        endless.cancel()
        await asyncio.to_thread(executor.shutdown)

    asyncio.run(scenario())
    assert pool.jobs() == []


def test_a_script_that_never_shuts_down_finishes_its_calls_and_tidies_up(pool):
    script = """if True:
        from dataclasses import dataclass
        from pycondor.client import PoolExecutor

        @dataclass
        class Point:
            x: int

        def shifted(point):
            return Point(point.x + 1)

        future = PoolExecutor().submit(shifted, Point(1))
        future.add_done_callback(lambda done: print(done.result() == Point(2)))
    """
    finished = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (finished.stdout, finished.stderr, os.listdir()) == ("True\n", "", [])


def test_futures_fail_when_their_pool_is_gone():
    with Pool.temporary() as pool:
        executor = PoolExecutor(pool, requirements="false")
        future = executor.submit(abs, 1)
        until(pool.jobs)
    with pytest.raises(NoPoolError):
        future.result()
    executor.shutdown()
    assert os.listdir() == []


def test_map_refuses_an_endless_iterator_and_queues_nothing(executor, pool, monkeypatch):
    monkeypatch.setattr("pycondor.client._executor.executor._MOST_CALLS_FROM_ITERATORS", 2)
    with pytest.raises(ValueError, match="the iterator gives over 2 items"):
        executor.map(abs, itertools.count())
    assert pool.jobs() == []
    assert list(executor.map(max, itertools.count(), [5, 0, 0], chunksize=3)) == [5, 1, 2]
