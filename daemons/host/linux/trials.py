"""Finding out whether Apptainer, CRIU or an MPI works here, by using it as a job would."""

import asyncio
import dataclasses
import os
import re
import shlex
import shutil
import tempfile
from collections.abc import Callable
from pathlib import Path

from ....protocol.net.addresses import LOOPBACK
from ...core.jobs import mpi
from ...core.platform.apptainer import Apptainer
from ...core.platform.criu import Criu, CriuFailed
from ...core.platform.world import Program
from ...core.runtime.run_program import BEGINNING, Start, output_of
from .criu_namespace import SYSTEM_PATH, LinuxCriuNamespace
from .jobs import Jobs
from .programs import DEFAULT_PATH, as_account

_TIMEOUT_S = 60
_BORROWED = ("/usr", "/bin", "/lib", "/lib64")  # The trial's image is empty but for these.
_VALUE = "a $b `c` \\ \"d\" 'e'"  # A variable must arrive as it is.
_OLDEST_CRIU = (3, 18)  # The first with --unprivileged.


async def try_apptainer(start: Start, chosen: str, spare_uid: int | None) -> Apptainer | None:
    """None if there is none to try. Raises OSError with the cause."""
    path = shutil.which(chosen or "apptainer") or (None if chosen else shutil.which("singularity"))
    if not path:
        if chosen:
            raise OSError(f"SINGULARITY is {chosen}, which is not a program")
        return None
    failures = []
    for uses_namespaces in (True, False):
        try:
            return await _run_container(start, Apptainer(os.path.abspath(path), uses_namespaces), spare_uid)
        except OSError as error:
            failures.append(error)
    raise OSError(f"{path} runs no container ({failures[0]})")


async def _run_container(start: Start, apptainer: Apptainer, uid: int | None) -> Apptainer:
    with tempfile.TemporaryDirectory(prefix="pycondor-trial-", ignore_cleanup_errors=True) as private:
        image, borrowed = f"{private}/image", list(filter(os.path.exists, _BORROWED))
        for folder in (*borrowed, "/dev", "/etc", "/proc", "/sys", "/tmp", "/var/tmp"):
            os.makedirs(image + folder)
        as_job = as_account(uid)
        if uid is not None:
            for folder, _, _ in os.walk(private, topdown=False):
                os.chown(folder, uid, uid)
        is_spare = uid is not None
        words = [*as_job, *apptainer.program(is_spare=is_spare), "--version"]
        environment = apptainer.environment(private, {}, is_spare=is_spare)
        apptainer = apptainer._replace(version=await output_of(start, words, environment, _TIMEOUT_S))
        if apptainer.is_too_old:
            raise OSError(f"it is {apptainer.version}; install Apptainer 1.1 or SingularityCE 3.9, or later")
        environment = apptainer.environment(private, {"TRIAL": _VALUE}, is_spare=is_spare)
        words = apptainer.words("exec", private, is_spare=is_spare)
        words += ["--no-home", "--pwd", "/", "--bind", ",".join(borrowed), image]
        words += ["/bin/sh", "-c", 'printf %s "$TRIAL"']
        if _VALUE not in (said := await output_of(start, [*as_job, *words], environment, _TIMEOUT_S)):
            raise OSError(f"a job would not get its variables: {_VALUE!r} arrived as {said!r}")
        return apptainer


async def try_criu(
    get_jobs: Callable[[], Jobs], chosen: str, prefix: Path, spare_uid: int | None
) -> Criu | None:
    """None if there is none to try. Raises OSError with the cause."""
    if not (path := shutil.which(chosen or "criu", path=f"{os.environ.get('PATH', '')}:{SYSTEM_PATH}")):
        if chosen:
            raise OSError(f"CRIU is {chosen}, which is not a program")
        return None
    path, jobs = os.path.abspath(path), get_jobs()
    said = await output_of(jobs.start, [path, "--version"], {"PATH": SYSTEM_PATH}, _TIMEOUT_S)
    version = re.search(r"(\d+)\.(\d+)[.\d]*", said)
    if not version or (int(version[1]), int(version[2])) < _OLDEST_CRIU:
        raise OSError(f"{path} is too old to run without root; it says {said!r}")
    with tempfile.TemporaryDirectory("", prefix.name, prefix.parent, ignore_cleanup_errors=True) as private:
        os.chmod(private, 0o711)
        sandboxes = [os.path.join(os.path.realpath(private), name) for name in ("first", "second")]
        for sandbox in sandboxes:
            os.mkdir(sandbox, 0o700)
        first, second = (LinuxCriuNamespace(jobs, path, sandbox, spare_uid) for sandbox in sandboxes)
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                await _run_under_criu(first, dump_into=second)
                second.unpack()
                await _run_under_criu(second)
        except TimeoutError:
            raise OSError(f"{path} took over {_TIMEOUT_S} s to dump and restore a process") from None
        except CriuFailed as error:
            raise OSError(f"{path} cannot dump and restore a process without root, as {error}") from None
    return Criu(path, version[0], first.platform)


async def _run_under_criu(
    criu_namespace: LinuxCriuNamespace, dump_into: LinuxCriuNamespace | None = None
) -> None:
    streams = None, None, None
    process = criu_namespace.start(
        Program("/bin/sleep", ["1000"], {}, "/", *streams, os.urandom(8).hex(), False)
    )
    try:
        await criu_namespace.until_running()
        if dump_into:
            await criu_namespace.freeze()
            process.kill()
            await process.wait()
            image = criu_namespace.pack([], ())[0]
            os.rename(image.path, dump_into.place([image.name]))
    finally:
        process.kill()
    await process.wait()


async def try_mpi(
    start: Start, kind: str, mpiexec: str, prefix: Path, interfaces: dict[str, list[str]], uid: int | None
) -> str:
    """Gives its version. `uid` stands for a job's account. Raises OSError with the cause."""
    as_job = as_account(uid)

    async def run(words: list[str], environment: dict[str, str]) -> str:
        return await output_of(start, [*as_job, *words], environment, _TIMEOUT_S, part=BEGINNING)

    with tempfile.TemporaryDirectory("", prefix.name, prefix.parent, ignore_cleanup_errors=True) as private:
        os.chmod(private, 0o711)
        try:
            version = _mpi_version_in(
                await run([mpiexec, "--version"], {"PATH": DEFAULT_PATH, "HOME": private})
            )
            count = 2 if mpi.can_launch_nodes(kind, version, interfaces) else 1
            setting = mpi.Setting(kind, mpiexec, version, 0, [1] * count, [LOOPBACK] * count, "lo", "")
            setting.is_root = not (uid or os.geteuid())
            head, *others = (_prepare_node(setting, node, private, uid) for node in range(count))
            for other in others:
                _write(f"{private}/{mpi.LAUNCH_COMMAND}", _launch_script(other))
            said = await run([head.path, *head.arguments], head.environment)
        except OSError as error:
            raise OSError(f"{mpiexec} launches no ranks for a job's account ({error})") from None
        if not all(os.path.exists(f"{private}/{node}/ran") for node in range(count)):
            raise OSError(f"{mpiexec} did not launch a rank on each of {count} nodes, saying {said!r}")
    return version


def _mpi_version_in(said: str) -> str:
    if not (version := re.search(r"(?:\)|Version:) (\d+\.\d+\S*)", said)):
        raise OSError(f"asked for its version, it said {said!r}")
    return version[1]


def _prepare_node(common: mpi.Setting, node: int, private: str, uid: int | None) -> Program:
    """Writes a node's files, and gives what it runs. Its rank makes the file `ran`."""
    os.mkdir(own_folder := f"{private}/{node}", 0o700)
    setting = dataclasses.replace(common, node=node, own_folder=own_folder)
    if node:
        setting.order, setting.alias = 'eval "$1"', f"node{node}"
    environment = {"PATH": f"{DEFAULT_PATH}:{private}", "HOME": own_folder, "TMPDIR": own_folder}
    rank = Program("touch", ["ran"], environment, own_folder, None, None, None, "", False)
    plan = mpi.plan(setting, rank)
    for path, contents in plan.files.items():
        _write(path, contents)
    _write(mpi.RankFiles.at(own_folder).stopping, "")  # Or MPICH's rank lingers, as it has not used MPI.
    if uid:
        os.chown(own_folder, uid, uid)
    return plan.program


def _launch_script(node: Program) -> str:
    """Does what the schedd and that node's starter do for a job: runs mpiexec's command there."""
    variables = (f"{name}={value}" for name, value in node.environment.items())
    command = shlex.join(["env", "-i", *variables, node.path, *node.arguments])
    answer = f'[ "$*" != {shlex.quote(mpi.SHELL_QUESTION)} ] || exec echo {mpi.SHELL_ANSWER}'
    return f'#!/bin/sh\nshift\n{answer}\nexec {command} sh "$*"\n'


def _write(path: str, contents: str) -> None:
    Path(path).write_bytes(os.fsencode(contents))
    os.chmod(path, 0o755)
