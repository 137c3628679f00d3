"""`pycondor exec`"""

from ....protocol.commands.queue import Visit, VisitJob
from ..._pool import Pool
from ..._rpc.connect import LocalNode
from ..args.flags import POOL, Flag, Options, Subcommand, UsageError
from ..args.selectors import NAME, NODE, one_job, schedd_name
from .console import StdioConsole, exit_status


def _exec(options: Options) -> int:
    if not options.words or not (job := one_job(Pool(schedd=schedd_name(options)), options.words[0])):
        raise UsageError("name one job first, as in `pycondor exec 12.0 -- ls -l`.")
    request = VisitJob(job, Visit(options.words[1:]), options.count("node") or 0)
    return visit(
        schedd_name(options), request, wants_terminal="tty" in options, needs_terminal="tty" in options
    )


def visit(
    schedd: str | None, request: VisitJob, *, wants_terminal: bool, needs_terminal: bool = False
) -> int:
    """Runs the request's command, or a shell, on this console. Gives its exit status."""
    import asyncio

    from ..._interactive.exec import exec_in_job
    from ..._rpc.async_transport import AsyncTransport

    console = StdioConsole()
    if needs_terminal and not console.terminal():
        raise UsageError("-tty needs a terminal on Linux. Leave it out.")
    if wants_terminal or not request.visit.words:
        request.visit.terminal = console.terminal()

    async def talk() -> int:
        node, stdin = LocalNode(None, AsyncTransport(), schedd), console.stdin
        with console.attached(as_terminal=request.visit.terminal is not None):
            stdin.start()
            try:
                return await exec_in_job(node, request, stdin.items(), console.on_output)
            finally:
                stdin.stop()

    return exit_status(lambda: asyncio.run(talk()))


EXEC = Subcommand(
    "exec",
    _exec,
    arguments="CLUSTER[.PROC] [-- COMMAND...]",
    about="With no command it opens a shell. Either has the job's folder, account and environment, counts "
    "against its limits, and ends with it. It exits as the command does. Only the job's owner may use it.",
    flags=[NODE, Flag("tty", "Give the command a terminal, as a shell gets.", also=["t"]), NAME],
    rare_flags=[POOL],
    examples=["12.3", "12.3 -- ls -l", "-node 2 -tty 14 -- top"],
)
