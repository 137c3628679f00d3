"""Running a command beside a job, written once for Pool, AsyncPool and the command."""

import asyncio
import copy
from collections.abc import Callable, Coroutine, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any

from ...classad.vocabulary import JobId
from ...protocol.commands.queue import Visit, VisitEnded, VisitJob
from ...protocol.errors import ProtocolError
from ...protocol.identity import Service
from .._jobs.selection import one_job
from .._results import Executed
from .._rpc.async_transport import AsyncTransport
from .._rpc.connect import LocalNode, as_pool_errors
from .._rpc.transport import T
from .stdin_queue import in_chunks


class CapturedOutput:
    """Collects a command's standard output (1) and error (2)."""

    def __init__(self) -> None:
        self._streams = {1: bytearray(), 2: bytearray()}

    def on_output(self, stream: int, data: bytes) -> None:
        self._streams[stream] += data

    def result(self, code: int) -> Executed:
        return Executed(exit_code=code, stdout=bytes(self._streams[1]), stderr=bytes(self._streams[2]))


def run_in_event_loop(node: LocalNode, begin: Callable[[LocalNode], Coroutine[Any, Any, T]]) -> T:
    """Runs an operation under asyncio for a blocking caller, whose transport cannot listen while it sends."""
    node = copy.copy(node)
    node.transport = AsyncTransport()
    results: list[T] = []

    async def operation() -> None:
        # Not returned, as `asyncio.run` may take the repr of its result, which can hold gigabytes of output.
        results.append(await begin(node))

    if _is_in_a_loop():
        with ThreadPoolExecutor(1) as thread:
            thread.submit(asyncio.run, operation()).result()
    else:
        asyncio.run(operation())
    return results[0]


def _is_in_a_loop() -> bool:
    try:
        return asyncio.get_running_loop().is_running()
    except RuntimeError:
        return False


async def execute(
    node: LocalNode, job: JobId | str, command: Sequence[str], part: int, given: bytes
) -> Executed:
    if isinstance(command, str) or not command:
        raise ValueError('the command is a list of words, such as ["ls", "-l"]')
    captured, request = CapturedOutput(), VisitJob(one_job(job), Visit(list(command)), part)
    return captured.result(await exec_in_job(node, request, in_chunks(given), captured.on_output))


async def exec_in_job(
    node: LocalNode, request: VisitJob, items: Iterable[object], on_output: Callable[[int, bytes], object]
) -> int:
    with as_pool_errors(Service.SCHEDD, "The command has been stopped."):
        return (await call_with_streams(node, request, items, on_output)).code


async def call_with_streams(
    node: LocalNode, request: VisitJob, items: Iterable[object], on_output: Callable[[int, bytes], object]
) -> VisitEnded:
    def take(item: object) -> None:
        match item:
            case [int(stream), bytes(data)] if stream in (1, 2):
                on_output(stream, data)
            case _:
                raise ProtocolError("a piece of a command's output is malformed")

    with closing(await node.connect(Service.SCHEDD)) as channel:
        return await channel.call(request, items=items, on_item=take, next_timeout_s=lambda: None)
