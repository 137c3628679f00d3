"""`condor_chirp`, for a job's scripts. The schedd refuses a job that is not parallel what only nodes need."""

import os
import re
from functools import partial

from ....classad import Expr
from ....classad.printing import format_value
from ....protocol.commands.parallel import MOST_VALUE_BYTES, Section, Verb
from ....protocol.errors import Refused
from ....protocol.host import open_promptly
from ...core.jobs.file_servers import JobDisk
from ...core.jobs.job_files import umask_to_set
from ...core.platform.isolation import PrivateFolders
from ...core.platform.world import JobCommand, JobCommandReply
from ..job import JobContext
from .kv_client import KvClient

SHARED_FOLDER = "/pycondor-board"  # _CONDOR_REMOTE_SPOOL_DIR. No machine has it.
COMMANDS = ["condor_chirp", "condor_config_val"]
_USAGE = """the commands are:
  set_job_attr NAME VALUE, get_job_attr NAME, wait_job_attr NAME, barrier, ulog TEXT,
  put [-mode cwa] LOCAL REMOTE, fetch REMOTE LOCAL, remove REMOTE"""


def with_commands(environment: dict[str, str], folder: str) -> dict[str, str]:
    """Gives a job's environment, with the folder of its commands on the PATH."""
    path = next((name for name in environment if name.upper() == "PATH"), "PATH")
    # The second is for another condor_config_val, earlier on the PATH.
    return environment | {path: environment.get(path, "") + os.pathsep + folder, "_CONDOR_LIBEXEC": folder}


async def serve_command(store: KvClient, job: JobContext, call: JobCommand, folder: str) -> JobCommandReply:
    """Answers one of COMMANDS."""
    try:
        if call.command == COMMANDS[0]:
            return JobCommandReply(output=await chirp(store, job, call))
        if [word.upper() for word in call.words] != ["LIBEXEC"]:  # HTCondor's scripts find condor_chirp so.
            raise ValueError("only LIBEXEC is known inside a job")
        return JobCommandReply(output=os.fsencode(folder) + b"\n")
    except (ValueError, OSError, Refused) as error:
        return refusal(call, error)


def refusal(call: JobCommand, error: Exception) -> JobCommandReply:
    return JobCommandReply(1, error=f"{call.command}: {error}\n".encode("utf-8", "replace"))


async def chirp(store: KvClient, context: JobContext, call: JobCommand) -> bytes:
    """Carries out one command, and gives what to print. Raises ValueError, OSError or Refused."""
    job, disk = context.ad, context.exec_disk
    private = context.program.private if context.program else None
    match call.words:
        case ["set_job_attr" | "set_job_attr_delayed", name, value]:
            await store.change(Verb.SET, _attribute(name), _expression(value))
        case ["get_job_attr" | "get_job_attr_delayed", name]:
            own = format_value(job[name]).encode("utf-8", "replace") if name in job else b"UNDEFINED"
            return (await store.get(_attribute(name)) or own) + b"\n"
        case ["wait_job_attr", name]:
            return await store.wait(_attribute(name)) + b"\n"
        case ["barrier"]:
            await store.barrier()
        case ["ulog", remark]:
            await store.change(Verb.LOG, "", os.fsencode(remark))
        case ["put", *options, local, remote]:
            verb = Verb.APPEND if _appends(options) else Verb.SET
            await store.change(verb, _file(remote), await _read(call, local, disk, private))
        case ["fetch", remote, local]:
            if (data := await store.get(_file(remote))) is None:
                raise ValueError(f"no node has put {remote}")
            if local == "-":
                return data
            path = _located(call, local, private)
            await disk.at(path).run(partial(_write_file, path, data, umask_to_set(job)))
        case ["remove", remote]:
            await store.change(Verb.REMOVE, _file(remote))
        case _:
            raise ValueError(_USAGE)
    return b""


def _located(call: JobCommand, local: str, private: PrivateFolders | None) -> str:
    path = os.path.join(call.folder, local)
    return private.real_path(path) if private else path


def _attribute(name: str) -> str:
    if not (name.isascii() and name.isidentifier()):
        raise ValueError(f"{name!r:.80} is not an attribute's name. Use letters, digits and _")
    return Section.ATTRIBUTE + name


def _expression(text: str) -> bytes:
    try:
        Expr.parse(text)
    except ValueError as error:
        raise ValueError(f"{text!r:.80} is no value ({error}). Text needs quotes, as in '\"a b\"'") from None
    return os.fsencode(text)


def _file(path: str) -> str:
    if not (match := re.fullmatch(rf"{SHARED_FOLDER}[/\\]+(.+)", path)):
        raise ValueError(
            f"{path!r:.200} is not in $_CONDOR_REMOTE_SPOOL_DIR. Other files travel by file transfer"
        )
    return Section.FILE + match[1]


def _appends(options: list[str]) -> bool:
    given = dict(zip(options[::2], options[1::2], strict=False))
    if (
        len(options) % 2
        or not given.keys() <= {"-mode", "-perm"}
        or set(given.get("-mode", "")) - set("cwat")
    ):
        raise ValueError("put takes -mode with the letters c, w, a and t, and -perm")
    return "a" in given.get("-mode", "")


async def _read(call: JobCommand, local: str, disk: JobDisk, private: PrivateFolders | None) -> bytes:
    data = call.given
    if local != "-":
        path = _located(call, local, private)
        data = await disk.at(path).run(partial(_read_file, path))
    if len(data) > MOST_VALUE_BYTES:
        raise ValueError(f"a file may have {MOST_VALUE_BYTES // 1024} KiB")
    return data


def _read_file(path: str) -> bytes:
    with open(path, "rb", opener=open_promptly) as file:
        return file.read(MOST_VALUE_BYTES + 1) or b""


def _write_file(path: str, data: bytes, umask: int | None) -> None:
    with open(path, "wb", opener=partial(open_promptly, umask=umask)) as file:
        file.write(data)
