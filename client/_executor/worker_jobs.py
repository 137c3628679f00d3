"""A PoolExecutor's jobs: their submit commands, the Python that they run, and submitting them. It blocks."""

import logging
import math
import os
import secrets
import sys
from collections.abc import Mapping
from contextlib import suppress

from ...classad import ClassAd
from ...classad.printing import format_value
from ...classad.python_environment import CURRENT, VERSIONS
from ...classad.vocabulary import JobId, Universe
from ...config import knobs
from ...config.errors import SubmitError
from ...config.references import literal
from ...config.submit.commands import BY_SPELLING
from ...protocol.commands.workers import EXECUTOR, HAS_WORKERS, WORKER
from .._description import Description
from .._errors import PoolError
from .._pool import Pool
from .._python.machines import OWN_VERSION
from .worker import ARGUMENTS

_REFUSED_COMMANDS = {
    "the executor sets that itself": "arguments shell input output error log log_xml",
    "the executor replaces a job that is held": "hold periodic_release",
    "one job runs many calls": "on_exit_hold on_exit_remove retry_until success_exit_code leave_in_queue",
    "a call cannot go on from a checkpoint": "checkpoint_exit_code checkpoint_interval",
}
_UNIVERSES = (Universe.VANILLA, Universe.LOCAL, Universe.SCHEDULER)
_LOCALE_VARIABLES = "LANG, LC_*, TZ"
# What it takes to start the same interpreter.
_INTERPRETER_VARIABLES = f"PATH, LD_LIBRARY_PATH, PYTHON*, VIRTUAL_ENV, CONDA_PREFIX, {_LOCALE_VARIABLES}"
_PORTABLE_VARIABLES = f"PYTHONHASHSEED, PYTHONWARNINGS, {_LOCALE_VARIABLES}"
_SHARE_OF_TIME_LIMIT = 0.1  # A call that begins later in a job's life might run out of time for that alone.

_log = logging.getLogger("pycondor.client")


class WorkerJobs:
    def __init__(self, pool: Pool, given: Mapping[str, object]) -> None:
        """Raises what a submit would, for a faulty command or a missing pool."""
        self.id = secrets.token_hex(8)
        self.constraint = f'{EXECUTOR} == "{self.id}"'
        self._pool, self._cwd, self._config = pool, os.getcwd(), pool._node.config()
        self.most_per_submit = max(1, self._config[knobs.MAX_JOBS_PER_SUBMISSION])
        self._given = {_usual_name(name): value for name, value in given.items()}
        for why, names in _REFUSED_COMMANDS.items():
            for name in self._given.keys() & names.split():
                raise ValueError(f"a PoolExecutor does not take the command {name}: {why}")
        if self._given.get("transfer_output_files") in ("", [], ()):
            self._given["transfer_output_files"] = '""'  # Or it would count as not set.
        pool.jobs([])
        trial = pool.dry_run(self._description(self._own_python(), self._given))
        self.warnings, ad = trial.warnings, trial.jobs[0]
        if ad["JobUniverse"] not in _UNIVERSES:
            raise ValueError("a PoolExecutor's jobs are of the vanilla, container or local universe")
        self.retries = int(ad.get("JobMaxRetries", 0))
        self._given.pop("max_retries", None)  # They are a call's, and not a job's.
        limits = (ad.evaluate(name) for name in ("AllowedExecuteDuration", "AllowedJobDuration"))
        limit_s = min((each for each in limits if isinstance(each, int | float)), default=math.inf)
        self.life_s = _SHARE_OF_TIME_LIMIT * limit_s
        self._is_local = ad["JobUniverse"] != Universe.VANILLA
        self._needs = [] if self._is_local else [f"TARGET.{HAS_WORKERS}"]
        self._has_sharing_machines = False
        self.has_own_python = self._choose_python(ad)

    def submit(self, count: int, name: str) -> int:
        """Gives the cluster."""
        try:
            return self._submit(count, name)
        except SubmitError as error:
            if self.has_own_python or not self._has_sharing_machines:
                raise
            _log.warning("A PoolExecutor uses only the machines that share your files. %s", error)
        self.has_own_python = True
        return self._submit(count, name)

    def fetch(self, job: JobId) -> PoolError | None:
        """Brings a spooled job's outputs home. Gives why that cannot be done."""
        fetched = self._pool.transfer_data(job)
        for warning in fetched.warnings:
            _log.warning("%s", warning)
        if job not in fetched.refused:
            return None
        self._pool.remove(job, reason="its outputs could not be fetched")
        return PoolError(f"job {job} {fetched.refused[job]}")

    def _submit(self, count: int, name: str) -> int:
        python, needs = self._own_python(), list(self._needs)
        if not self.has_own_python and "executable" not in self._given:
            python |= {
                "executable": f"python{OWN_VERSION}",  # Pickled code needs the same version.
                "python_environment": CURRENT,
                "getenv": _PORTABLE_VARIABLES,
            }
        elif self.has_own_python and self._has_sharing_machines:
            needs.append(f"TARGET.FileSystemDomain == {format_value(self._config[knobs.FILESYSTEM_DOMAIN])}")
        if given := self._given.get("requirements"):
            needs.insert(0, f"({given})")
        commands = {"batch_name": literal(name), "description": literal(name)} | self._given
        if needs:
            commands["requirements"] = " && ".join(needs)
        return self._pool.submit(self._description(python, commands, count)).cluster

    def _own_python(self) -> dict[str, object]:
        if "executable" in self._given:
            return {}
        return {"executable": literal(sys.executable), "getenv": _INTERPRETER_VARIABLES}

    def _description(
        self, python: dict[str, object], commands: Mapping[str, object], count: int = 1
    ) -> Description:
        usual = {"arguments": ARGUMENTS, "transfer_executable": False}
        marks = {f"+{WORKER}": True, f"+{EXECUTOR}": f'"{self.id}"'}
        return Description.from_mapping({**usual, **python, **commands, **marks}, cwd=self._cwd, count=count)

    def _choose_python(self, job: ClassAd) -> bool:
        """Whether the jobs run this very interpreter. If a copy of its packages reaches more cores, not."""
        node = self._pool._node
        if self._given.keys() & {"executable", "python_environment"}:
            return False
        if self._is_local or self._given.keys() & {"container_image", "docker_image"}:
            return True
        if node.is_user_node:
            return False
        if not node.has_role or job.get("ShouldTransferFiles") == "NO":
            return True
        sharing = fitting = 0
        attributes = ["Cpus", "FileSystemDomain", VERSIONS]
        with suppress(PoolError):  # The manager is away.
            for slot in self._pool.ads(attributes=attributes):
                domain, cores = str(slot.get("FileSystemDomain")), slot.get("Cpus", 0)
                sharing += cores * (domain.lower() == self._config[knobs.FILESYSTEM_DOMAIN].lower())
                fitting += cores * (OWN_VERSION in slot.get(VERSIONS, ()))
        self._has_sharing_machines = sharing > 0
        return sharing >= max(1, fitting)


def _usual_name(name: str) -> str:
    command = BY_SPELLING.get(name.lower())
    return command.name if command else name
