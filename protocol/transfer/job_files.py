"""Which files a job reads and writes, as its ad says. Shadows, starters and clients read it the same way.

Its paths follow the rules of the system that it was submitted from, which need not be this one.
"""

import itertools
import posixpath
from collections.abc import Container
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from ...classad import UNDEFINED, ClassAd
from ...classad.sharing import reads_only
from ...classad.vocabulary import PYTHON_MODULES
from ...config import transfer_names
from ...config.job_text import parse_remaps, split_file_list, url_scheme
from ...config.paths import HERE, PathRules, rules_of
from ..commands.queue import STREAM_FILES, UMASK
from ..commands.spool import SPOOL_NAME, SUBMIT_IWD
from ..formats.file_notes import RENAMED_STREAMS, renamed_streams
from .sending import Source

STDOUT, STDERR = STREAM_FILES
PATH_ATTRIBUTES = (
    *("Cmd", "Iwd", "RemoteIwd", "In", "Out", "Err"),
    *("TransferInput", "TransferOutput", "TransferOutputRemaps"),
)
_IMAGES = ("ContainerImage", "DockerImage")  # Each has a program of its own.
FILE_SWITCHES = ("TransferExecutable", "TransferIn", "TransferOut", "TransferErr", "PreserveRelativePaths")


@dataclass(frozen=True)
class StandardFile:
    path: str  # As written; empty for the null device.
    is_transferred: bool


_NO_FILE = StandardFile("", is_transferred=False)
_READ = ("Cmd", "Iwd", "RemoteIwd", "In", "TransferInput", "TransferExecutable", "TransferIn")


@dataclass(frozen=True)
class JobFiles:
    """A job's executable, streams, inputs and outputs."""

    rules: PathRules
    iwd: str
    executable: StandardFile
    stdin: StandardFile
    inputs: list[str]
    keeps_folders: bool
    remote_iwd: str
    umask: int | None  # The submitter's. A job from Windows or from 0.1.0 has none.
    modules: list[
        tuple[str, str]
    ]  # Of Python, beside its scripts: each one's path, and its name in a sandbox.
    stdout: StandardFile = _NO_FILE
    stderr: StandardFile = _NO_FILE
    # These, and the remaps' keys, are in the sandbox, and have `/` between their parts on every system.
    outputs: list[str] | None = None  # None for whatever the job has written.
    remaps: dict[str, str] = field(default_factory=dict)
    # Its `output` and `error` as submitted, if an earlier job has those names.
    shared_streams: list[str] = field(default_factory=list)
    _without_outputs: "JobFiles | None" = None  # Which its siblings are more likely to share.
    destination: str = ""  # A URL, for all of its outputs.
    url_remaps: dict[str, str] = field(default_factory=dict)  # These are not among `remaps`.
    returns_on_failure: bool = True  # False for ON_SUCCESS.

    @staticmethod
    @reads_only(
        (
            *PATH_ATTRIBUTES,
            *FILE_SWITCHES,
            *_IMAGES,
            PYTHON_MODULES,
            SUBMIT_IWD,
            SPOOL_NAME,
            RENAMED_STREAMS,
            UMASK,
            *("OutputDestination", "WhenToTransferOutput"),
        )
    )
    def of(job: ClassAd) -> "JobFiles":
        """Reads them from a job's ad. Raises ValueError if its file attributes make no sense."""
        common = JobFiles._read_all_but_outputs(job)
        rules = common.rules
        declares_outputs = isinstance(job.evaluate("TransferOutput"), str)
        remaps = parse_remaps(text) if (text := _path(job, "TransferOutputRemaps")) else {}
        remaps = {rules.with_slashes(name): target for name, target in remaps.items()}
        return JobFiles(
            rules,
            common.iwd,
            common.executable,
            common.stdin,
            common.inputs,
            common.keeps_folders,
            common.remote_iwd,
            common.umask,
            common.modules,
            _standard_file(job, rules, "Out", "TransferOut"),
            _standard_file(job, rules, "Err", "TransferErr"),
            split_file_list(rules.with_slashes(_path(job, "TransferOutput"))) if declares_outputs else None,
            {name: target for name, target in remaps.items() if not url_scheme(target)},
            list(renamed_streams(job)),
            common,
            _path(job, "OutputDestination"),
            {name: target for name, target in remaps.items() if url_scheme(target)},
            _path(job, "WhenToTransferOutput").upper() != "ON_SUCCESS",
        )

    @staticmethod
    @reads_only((*_READ, "PreserveRelativePaths", *_IMAGES, PYTHON_MODULES, SUBMIT_IWD, SPOOL_NAME, UMASK))
    def _read_all_but_outputs(job: ClassAd) -> "JobFiles":
        iwd, rules = _path(job, "Iwd"), path_rules(job)
        if not rules_of(iwd).is_absolute(iwd):
            raise ValueError("the job's Iwd is not an absolute path")
        executable = _standard_file(job, rules, "Cmd", "TransferExecutable")
        if not executable.path and not any(name in job for name in _IMAGES):
            raise ValueError("the job has no executable (Cmd)")
        return JobFiles(
            rules,
            iwd,
            executable,
            _standard_file(job, rules, "In", "TransferIn"),
            split_file_list(_path(job, "TransferInput")),
            _flag(job, "PreserveRelativePaths", default=False),
            _path(job, "RemoteIwd"),
            _checked_umask(job),
            _modules(job),
        )

    def at_home(self, path: str) -> str:
        """Gives a path as it is on the submit node, where a relative one starts from the Iwd."""
        return self.rules.join(self.iwd, path)

    def check_is_at_home(self) -> None:
        """Raises ValueError on a system where its paths mean nothing."""
        if self.rules is not HERE:
            raise ValueError(
                f"the job's Iwd is a path on {self.rules.system}, and this machine runs {HERE.system}"
            )

    def arrival_name(self, path: str) -> str:
        """What a listed file is called at the other end; empty for `folder/`, which means its contents."""
        return transfer_names.arrival_name(self.rules, path)

    @cached_property
    def sources(self) -> list[Source]:
        """The inputs that are sent from home."""
        if self._without_outputs:
            return self._without_outputs.sources
        named = [*self.modules, *((path, self.listed_name(path)) for path in self.inputs)]
        named += [
            (file.path, self.arrival_name(file.path))
            for file in (self.executable, self.stdin)
            if file.is_transferred
        ]
        local = ((self.at_home(path), name) for path, name in named if not url_scheme(path))
        return list(dict.fromkeys(Source(path, name, path) for path, name in local))

    @property
    def folder_in_place(self) -> str:
        return self.at_home(self.remote_iwd) if self.remote_iwd else self.iwd

    @cached_property
    def urls(self) -> list[str]:
        if self._without_outputs:
            return self._without_outputs.urls
        return [name for name in (*self.inputs, self.stdin.path) if url_scheme(name)]

    @property
    def uploads(self) -> bool:
        return bool(self.destination or self.url_remaps)

    def listed_name(self, path: str) -> str:
        """What a listed input or output is called at the other end."""
        return transfer_names.listed_name(self.rules, path, keeps_folders=self.keeps_folders)

    @cached_property
    def output_names(self) -> dict[str, str]:
        """The name under which each listed output is sent, which differs even if only remaps part two."""
        names: dict[str, str] = {}
        paths_by_name: dict[str, str] = {}
        for path in self.outputs or ():
            name, normal = self.listed_name(path), posixpath.normpath(path)
            if name and not transfer_names.is_pattern(path):
                if paths_by_name.get(name, normal) != normal:
                    name = unused_name(name, paths_by_name)
                paths_by_name[name] = normal
            names[path] = name
        return names

    @cached_property
    def output_patterns(self) -> list[str]:
        return list(filter(transfer_names.is_pattern, self.outputs or ()))

    def remap_of(self, output: str) -> str | None:
        """Where a listed output is sent. A remap may give it as it is listed, or by its last name."""
        return self.remaps.get(output) or self.remaps.get(self.listed_name(output))

    def _keeps_folders_of(self, path: str) -> bool:
        return self.keeps_folders and transfer_names.can_keep_folders(self.rules, path)

    def _identity(self, path: str) -> str:
        return _identity(self.rules, self.iwd, path)

    @cached_property
    def merges_stderr(self) -> bool:
        out, err = self.stdout.path, self.stderr.path
        return bool(out and err) and self._identity(out) == self._identity(err)

    @cached_property
    def overwritten_input(self) -> str | None:
        """A file that the job reads, and that opening its output or error in place would empty first."""
        written = {self._identity(file.path) for file in (self.stdout, self.stderr) if file.path}
        read = (self.stdin.path, self.executable.path, *self.inputs) if written else ()
        return next((path for path in read if path and self._identity(path) in written), None)

    @cached_property
    def depends_on_transfer(self) -> bool:
        """Whether a transfer would rename or gather files, which running in the Iwd could not do."""
        iwd = self.rules.identity(self.iwd)
        moved = (path for path in self.inputs if not self._keeps_folders_of(path))
        return bool(self.remaps or self.urls or self.uploads or self.overwritten_input) or any(
            self._identity(self.rules.split(path)[0]) != iwd for path in moved
        )


@lru_cache(maxsize=256)  # Each path is compared several times, and siblings share most of theirs.
def _identity(rules: PathRules, folder: str, path: str) -> str:
    return rules.identity(rules.join(folder, path))


def unused_name(name: str, used: Container[str]) -> str:
    """The first of `name.2`, `name.3` and so on that is free."""
    return next(each for number in itertools.count(2) if (each := f"{name}.{number}") not in used)


def path_rules(job: ClassAd) -> PathRules:
    """Gives the rules for paths on the system that the job was submitted from."""
    folder = job.evaluate(SUBMIT_IWD if SPOOL_NAME in job else "Iwd")
    return rules_of(folder if isinstance(folder, str) else "")


def umask_of(job: ClassAd) -> int | None:
    """Gives the job's umask, if any.

    It spares the owner's rights, without which no output could come home.
    """
    umask = job.get(UMASK)
    return umask & 0o077 if type(umask) is int else None


def _checked_umask(job: ClassAd) -> int | None:
    umask = job.get(UMASK, UNDEFINED)
    if umask is not UNDEFINED and (type(umask) is not int or not 0 <= umask <= 0o777):
        raise ValueError(f"the job's {UMASK} is not a number from 0 to 511. For the umask 077, write 63")
    return umask_of(job)


def _modules(job: ClassAd) -> list[tuple[str, str]]:
    listed, modules = job.get(PYTHON_MODULES, UNDEFINED), []
    for pair in () if listed is UNDEFINED else listed if isinstance(listed, list) else [None]:
        match pair:
            case [str(path), str(name)] if "\0" not in path + name and {"", ".", ".."}.isdisjoint(
                name.split("/")
            ):
                modules.append((path, name))
            case _:
                raise ValueError(f"the job's {PYTHON_MODULES} is not as `pycondor submit` writes it")
    return modules


def _path(job: ClassAd, name: str) -> str:
    path = job.evaluate(name)
    if not isinstance(path, str):
        return ""
    if b"\0" in path.encode("utf-8", "surrogateescape"):
        raise ValueError(f"the job's {name} contains a NUL character")
    return path


def _standard_file(job: ClassAd, rules: PathRules, name: str, switch: str) -> StandardFile:
    path = _path(job, name)
    if not path or rules.is_null(path):
        return _NO_FILE
    return StandardFile(path, _flag(job, switch, default=True))


def _flag(job: ClassAd, name: str, default: bool) -> bool:
    value = job.evaluate(name)
    return bool(value) if isinstance(value, int | float) else default
