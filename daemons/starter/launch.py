"""From a job's ad to its running program, or to a reason why there can be none."""

import contextlib
import errno
import os
import re
import stat
from functools import partial

from ...classad import ClassAd, dags
from ...classad.vocabulary import HoldCode
from ...config.job_text import job_arguments, job_environment
from ...config.pinning import pinned_like_us
from ...protocol.commands.attempts import Hold
from ...protocol.host import python_command
from ..core.jobs.attributes import number, text
from ..core.jobs.file_servers import NO_ANSWER, JobDisk
from ..core.jobs.job_files import SCRATCH_PLACEHOLDER, STDERR, STDOUT, umask_to_set
from ..core.jobs.resources import GPUS, extra_names, gpus_of
from ..core.platform.isolation import SHARED_MEMORY, PrivateFolders, names_shared_memory, real_paths
from ..core.platform.programs import STREAM_FLAGS, Programs
from ..core.platform.world import JobProcess, Program
from .job import JobContext
from .sandbox.folder import JOB_AD, MACHINE_AD, SAVE_REQUEST
from .state import CannotStart

_THREAD_COUNTS = (
    *(
        "OMP_NUM_THREADS",
        "OMP_THREAD_LIMIT",
        "OPENBLAS_NUM_THREADS",
        "MKL_NUM_THREADS",
        "NUMEXPR_NUM_THREADS",
    ),
    *("JULIA_NUM_THREADS", "GOMAXPROCS", "CUBACORES", "PYTHON_CPU_COUNT", "ROOT_MAX_THREADS"),
    *("TF_NUM_THREADS", "TF_LOOP_PARALLEL_ITERATIONS"),
)
_MOST_INTERPRETERS = 5  # Linux follows no longer a chain.
_NO_GPU = "-1"  # On Windows an empty variable is none at all.


async def launch(job: JobContext, *, resumes: bool) -> JobProcess:
    """Starts the job's program, or raises CannotStart. It waits only for a file server or the mounter.

    A job that `resumes` from a checkpoint goes on writing to its output and error files.
    """
    for hook in job.hooks if resumes else ():
        if process := hook.restore():
            return process
    await job.workspace.check()
    files, path_of = job.files, job.workspace.path_of
    keep = resumes or job.options.keeps_streams
    with contextlib.ExitStack() as opened:
        # The input first, so that its absence does not cost the last run's output.
        stdin = await _open_stream(job, opened, path_of(files.stdin), "input")
        stdout = stderr = await _open_stream(job, opened, path_of(files.stdout, STDOUT), "output", keep=keep)
        if not files.merges_stderr:
            stderr = await _open_stream(job, opened, path_of(files.stderr, STDERR), "error", keep=keep)
        path = path_of(files.executable)
        disk = job.disk.at(path)
        try:
            program = empty_program(job)
            program.stdin, program.stdout, program.stderr = stdin, stdout, stderr
            path, *leading = await _first_words(job, disk, path, program)
            if job.options.checks_executable:
                disk = _disk_of_program(job, path)
                if not disk.is_local:
                    await disk.run(partial(check_runnable, path))
            _fill_in(job, program, path, leading)
            return await _start_through_hooks(job, disk, program)
        except OSError as error:
            reason = (
                f"The executable {files.executable.path} cannot be started on {job.machine}: {NO_ANSWER}."
            )
            with contextlib.suppress(OSError):
                reason = await disk.run(partial(_why_not_started, job, error, path))
            raise CannotStart(HoldCode.FAILED_TO_CREATE_PROCESS, error.errno, reason) from None
        except ValueError as error:
            reason = f"The job's arguments or environment cannot be used: {error}."
            raise CannotStart(HoldCode.FAILED_TO_CREATE_PROCESS, errno.EINVAL, reason) from None


def empty_program(job: JobContext) -> Program:
    """Gives a program with the job's environment, folder and umask, but as yet nothing to run."""
    programs, folder = job.context.world.programs, job.workspace.folder
    environment = programs.environment(_environment_layers(job), job.sandbox.path, job.spare_account)
    umask = umask_to_set(job.ad)
    return Program("", [], environment, folder, None, None, None, job.assignment.attempt, False, umask)


async def _first_words(job: JobContext, disk: JobDisk, path: str, program: Program) -> list[str]:
    """Gives the path to run, and any words that come before the job's arguments."""
    for hook in job.hooks:
        if words := await hook.locate(program, path, disk):
            return words
    return [await _locate_executable(job, disk, path, program.environment)]


async def _locate_executable(job: JobContext, disk: JobDisk, path: str, environment: dict[str, str]) -> str:
    """Gives the path to run: on the PATH for a bare name that is not in the job's folder."""
    programs, executable = job.context.world.programs, job.files.executable
    is_ours = job.workspace.has_copy_of(executable)
    is_bare = not is_ours and not os.path.dirname(executable.path)
    if is_bare and not await disk.run(partial(os.path.isfile, path)):
        if not job.options.searches_path:
            return executable.path
        return await find_on_path(programs, job.disk, executable.path, environment) or path
    if executable.is_transferred:
        return await disk.run(partial(programs.runnable, path, job.sandbox.path, is_ours=is_ours))
    return path


def _fill_in(job: JobContext, program: Program, path: str, leading: list[str]) -> None:
    """Sets what the program runs, and how it is isolated."""
    program.path = path
    program.arguments = leading + [
        word.replace(SCRATCH_PLACEHOLDER, job.sandbox.path) for word in job_arguments(job.ad)
    ]
    program.is_paused = job.uses_cgroup  # Until the startd has put it in its cgroup.
    # A DAG's manager is pycondor's own program, so it runs the version that its node does.
    # A user who submitted it from an installation of their own keeps that.
    if dags.DAG_FILE in job.ad and os.path.dirname(path) == os.path.dirname(python_command("")[0][0]):
        program.environment = pinned_like_us(program.environment)
    if folders := job.options.private_folders:
        named = [text(job.ad, "Iwd"), job.files.executable.path]
        program.private = PrivateFolders(folders, job.sandbox.path, named)
    if job.context.launch.has_own_ipc and SHARED_MEMORY not in folders:
        program.names_shared_memory = _needs_machines_shared_memory(job, program)


def _needs_machines_shared_memory(job: JobContext, program: Program) -> bool:
    """Whether the job names a file in the machine's /dev/shm, which its user's own would hide."""
    # A DAG's manager submits for its user, and so has to see the files that they do.
    if dags.DAG_FILE in job.ad:
        return True
    named, paths = job.workspace.shared_names(program.arguments), [program.folder, program.path]
    words = [*program.arguments, *program.environment.values()]
    if job.options.runs_from is not None:
        named.append(job.options.runs_from)
    elif job.disk.at(program.path).is_local:
        words.append(interpreter := job.context.world.programs.interpreter_of(program.path))
        paths.append(os.path.join(program.folder, interpreter))
    return names_shared_memory(paths, [*words, *named, *real_paths(program.folder, named)])


async def _start_through_hooks(job: JobContext, disk: JobDisk, program: Program) -> JobProcess:
    streams = [each for each in (program.stdin, program.stdout, program.stderr) if isinstance(each, str)]
    for hook in job.hooks:
        program = hook.add_environment(program)
    job.program = program
    for hook in job.hooks:
        program = hook.wrap(program)
    inputs = job.workspace.shared_inputs() if job.context.world.has_file_servers() else []
    disk = disk.at(*streams, job.workspace.folder, *inputs)
    for hook in job.hooks:
        if process := await hook.start(program, disk):
            return process
    return await start_process(job, disk, program)


async def start_process(job: JobContext, disk: JobDisk, program: Program) -> JobProcess:
    """Starts a program, and watches the file servers of `disk`, which is for all the paths that it uses."""
    process = await disk.start(program, may_yield=job.lifecycle.is_starting)

    async def report_silent_servers() -> None:
        with disk.in_use():
            await process.wait()

    if not disk.is_local:
        job.context.spawn(report_silent_servers(), "watch file servers")
    return process


async def find_on_path(
    programs: Programs, disk: JobDisk, name: str, environment: dict[str, str]
) -> str | None:
    """Seeks a program on the PATH. Raises OSError if the wait for a file server is called off."""
    candidates = (os.path.join(folder, name) for folder in programs.search_path(environment))
    return await disk.at(*candidates).run(partial(programs.find, name, environment))


def check_runnable(path: str) -> None:
    """Raises OSError."""
    os.stat(path)
    if not os.access(path, os.X_OK):
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))


def _disk_of_program(job: JobContext, path: str) -> JobDisk:
    """Gives the disk for a program, and for the interpreter or loader that the system reads to start it."""
    world, disk = job.context.world, job.disk
    for _ in range(_MOST_INTERPRETERS if world.has_file_servers() else 0):
        path = os.path.join(job.workspace.folder, path)
        disk = disk.at(path)
        if not disk.is_local or not (path := world.programs.interpreter_of(path)):
            break
    return disk


async def _open_stream(
    job: JobContext, opened: contextlib.ExitStack, path: str, purpose: str, *, keep: bool = False
) -> int | str | None:
    """Opens a standard stream. A file on a server is only tried, and left for the job's process to open."""
    if not path:
        return None
    programs, umask = job.context.world.programs, umask_to_set(job.ad)
    flags = STREAM_FLAGS[0 if purpose == "input" else 1]
    emptying = os.O_TRUNC if purpose != "input" and not keep else 0
    try:
        if not (disk := job.disk.at(path)).is_local:
            # In two steps. A call that outlives its job must not empty the file of the job that follows.
            if await disk.run(partial(_try_opening, programs, path, flags, umask)) and emptying:
                await disk.run(partial(os.truncate, path, 0))
            return path
        descriptor = programs.open_stream(path, flags | emptying, umask)
    except OSError as error:
        code = HoldCode.UNABLE_TO_OPEN_INPUT if purpose == "input" else HoldCode.UNABLE_TO_OPEN_OUTPUT
        reason = f"The job's {purpose} file {path} cannot be opened on {job.machine}: {error.strerror}."
        raise CannotStart(code, error.errno, reason) from None
    opened.callback(os.close, descriptor)
    return descriptor


def _try_opening(programs: Programs, path: str, flags: int, umask: int | None) -> bool:
    """Opens and closes a file. Gives whether it is a plain one with something in it."""
    with contextlib.suppress(FileNotFoundError):
        if stat.S_ISFIFO(os.stat(path).st_mode):  # Its other end would take a close for the end.
            return False
    descriptor = programs.open_stream(path, flags, umask)
    try:
        status = os.fstat(descriptor)
    finally:
        os.close(descriptor)
    return stat.S_ISREG(status.st_mode) and status.st_size > 0


def _environment_layers(job: JobContext) -> list[dict[str, str]]:
    """Gives the defaults, the job's own variables, and those that it cannot override."""
    slot, sandbox = job.slot, job.sandbox
    threads = job.options.threads or int(number(slot, "Cpus", 1))
    usual = dict.fromkeys(_THREAD_COUNTS, str(threads))
    usual |= dict.fromkeys(("TMPDIR", "TMP", "TEMP"), job.workspace.temporary_folder())
    given = {
        name: value.replace(SCRATCH_PLACEHOLDER, sandbox.path)
        for name, value in job_environment(job.ad).items()
    }
    fixed = {
        "BATCH_SYSTEM": "HTCondor",  # Programs test for this to learn which conventions hold.
        "_CONDOR_SCRATCH_DIR": sandbox.path,
        "_CONDOR_JOB_IWD": job.workspace.folder,
        "_CONDOR_SLOT": text(slot, "Name").partition("@")[0],
        "_CONDOR_JOB_AD": sandbox.inside(JOB_AD),
        "_CONDOR_MACHINE_AD": sandbox.inside(MACHINE_AD),
        "PYCONDOR_SAVE_REQUEST": sandbox.inside(SAVE_REQUEST),
    }
    return [usual, given, fixed | _device_variables(slot)]


def _device_variables(slot: ClassAd) -> dict[str, str]:
    """Gives the variables that tell a job which of the machine's devices are its own."""
    variables = {}
    for name in (name for name in extra_names(slot) if f"Assigned{name}" in slot):
        ids = variables[f"_CONDOR_Assigned{name}"] = text(slot, f"Assigned{name}")
        if name == GPUS:
            ids = variables["CUDA_VISIBLE_DEVICES"] = ",".join(map(_for_cuda, gpus_of(slot))) or _NO_GPU
        variables |= dict.fromkeys(text(slot, f"EnvironmentFor{name}").split(), ids)
    return variables


def _for_cuda(gpu: ClassAd) -> str:
    uuid = text(gpu, "DeviceUuid")
    if uuid.startswith("MIG-"):
        return uuid
    return f"GPU-{uuid}" if uuid else re.sub(r"^(CUDA|GPU)(?=\d+$)", "", text(gpu, "Id"))


def _why_not_started(job: JobContext, error: OSError, path: str) -> str:
    written, machine = job.files.executable.path, job.machine
    if not os.path.exists(path):
        where = "" if os.path.dirname(written) else ", neither in the job's folder nor on its PATH"
        return (
            f"The executable {written} does not exist on {machine}{where}. Correct its path, or transfer it."
        )
    return job.context.world.programs.why_not_started(error, path, written, machine)


def with_advice(job: JobContext, hold: Hold) -> Hold:
    """Explains a failed launch if the job lacks a permission that its owner has, and would not think of."""
    account = job.context.launch.run_as
    if account and account.confinement and hold.subcode in (errno.EACCES, errno.ENOENT, errno.EROFS):
        advice = "The job was confined to its sandbox and the system's folders, so transfer its other files."
    elif hold.subcode == errno.EACCES and job.spare_account:
        advice = (
            "The job ran under a spare account, not its owner's, "
            "so its files must be transferred or open to all."
        )
    else:
        return hold
    return Hold(hold.code, hold.subcode, f"{hold.reason} {advice}")
