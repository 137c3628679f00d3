"""Running a program for the daemon's own purposes."""

import asyncio
import os
import re
import tempfile
from collections.abc import Callable

from ....protocol.commands.attempts import Exit
from ..platform.world import JobProcess, Program

Start = Callable[[Program], JobProcess]
BEGINNING, _END = slice(300), slice(-300, None)


async def run_to_end(start: Start, program: Program, timeout_s: float | None) -> Exit:
    """Runs a program, and gives how it ended. Whatever it has started ends with it.

    Raises TimeoutError, or OSError if it cannot be started.
    """
    process = start(program)
    try:
        async with asyncio.timeout(timeout_s):
            return await process.wait()
    finally:
        process.kill()


class ProgramFailed(OSError):
    def __init__(self, ending: object, said: str) -> None:
        super().__init__(f"it {ending}, saying {said!r}")
        self.said = said


async def output_of(
    start: Start,
    words: list[str],
    environment: dict[str, str],
    timeout_s: float | None,
    *,
    part: slice = _END,
) -> str:
    """Runs a program, and gives part of what it printed, on one line and without ruled lines.

    Raises OSError unless it succeeds.
    """
    ending, printed = await _run(start, words, environment, timeout_s, with_errors=True)
    said = " ".join(re.sub(r"-{20,}|\0", " ", printed).split())[part]
    if ending.code != 0:
        raise ProgramFailed(ending, said)
    return said


async def printed_by(start: Start, words: list[str], environment: dict[str, str], timeout_s: float) -> str:
    """Runs a program, and gives its standard output as it is. Raises OSError unless it succeeds."""
    ending, printed = await _run(start, words, environment, timeout_s, with_errors=False)
    if ending.code != 0:
        raise ProgramFailed(ending, printed[_END])
    return printed


async def _run(
    start: Start, words: list[str], environment: dict[str, str], timeout_s: float | None, *, with_errors: bool
) -> tuple[Exit, str]:
    with tempfile.TemporaryFile() as output:
        files = None, output.fileno(), output.fileno() if with_errors else None
        program = Program(words[0], words[1:], environment, "/", *files, os.urandom(8).hex(), False)
        try:
            ending = await run_to_end(start, program, timeout_s)
        except TimeoutError:
            raise OSError(f"it took over {timeout_s} s") from None
        output.seek(0)
        return ending, output.read(65536).decode("utf-8", "replace")
