"""How the startd measures and stops jobs by itself, so that no limit rests on a starter's word.

Methods block unless they say otherwise. Jobs are named by their attempts.
"""

from dataclasses import dataclass
from typing import NamedTuple, Protocol


class Caps(NamedTuple):
    """What the kernel is to refuse, where it can. None is no cap."""

    memory_kib: int | None = None
    tasks: int | None = None  # Processes and threads.
    cpus: int | None = None  # Not a cap: busy jobs share the processors in this proportion.


@dataclass
class Reading:
    memory_kib: int = 0  # Without files' pages, which the kernel can take back.
    tasks: int = 0
    # The kernel has refused more, and the figure above is the peak.
    hit_memory_cap: bool = False
    hit_task_cap: bool = False
    is_at_rest: bool = False  # The job has done nothing since the last survey.


class CannotConfine(Exception):
    """Says why, to the administrator."""


class JobMonitor(Protocol):
    def add(self, attempt: str, starter_pid: int, caps: Caps) -> None:
        """Before the starter hears of the attempt. It does not block."""

    def drop(self, attempt: str) -> None:
        """It does not block."""

    def survey(self) -> dict[str, Reading]:
        """Of the jobs that have processes or have hit a cap. Quick, so shared memory may count many times."""

    def exact_memory_kib(self, attempt: str) -> int: ...

    def available_memory_kib(self) -> int:
        """What the machine could still give without swapping."""

    def nameless_files_kib(self, attempt: str, folder: str) -> int:
        """The space of files that the job has deleted from the folder, but keeps open."""

    def freeze(self, attempt: str) -> None: ...

    def thaw(self, attempt: str) -> None: ...

    def kill(self, attempt: str) -> None: ...

    def wake(self, starter_pid: int) -> None:
        """Undoes a user's stopping of their starter. It does not block."""


class JobLimiter(JobMonitor, Protocol):
    """A monitor that has the kernel's help. Its methods may raise OSError."""

    @property
    def place(self) -> str:
        """What holds the jobs, for the log."""

    def admit_starter(self, pid: int, caps: Caps) -> None:
        """Before its first job. The caps bind whatever it starts, until that is enclosed."""

    def dismiss_starter(self, pid: int) -> None: ...

    def enclose(self, attempt: str) -> None:
        """Puts the job's processes under its caps."""

    def close(self, attempt: str) -> Reading:
        """Kills what is left of the job, and gives its last reading. It may be repeated."""

    def dissolve(self) -> None:
        """Leaves the machine as it was found."""
