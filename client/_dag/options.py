"""How a DAG is to be run. Its job carries this as JSON, so a field may be added, with a default."""

import json
import os
from dataclasses import asdict, dataclass, field, fields
from typing import Any, NamedTuple, Self

from ...config import Config, knobs
from ...config.dag import Dag, read_dag
from ...config.errors import SubmitError
from ...config.knob import Knob
from ...config.reading import decode_lines, read_file
from ...config.statements import MacroAssignment, parse_statements
from .records import log_path

# HTCondor's flags, and the settings that they stand for.
LIMITS = {"maxjobs": "max_jobs", "maxidle": "max_idle", "maxpre": "max_pre", "maxpost": "max_post"}
_KNOBS: dict[str, Knob[Any]] = {
    "max_jobs": knobs.DAGMAN_MAX_JOBS_SUBMITTED,
    "max_idle": knobs.DAGMAN_MAX_JOBS_IDLE,
    "max_pre": knobs.DAGMAN_MAX_PRE_SCRIPTS,
    "max_post": knobs.DAGMAN_MAX_POST_SCRIPTS,
    "always_run_post": knobs.DAGMAN_ALWAYS_RUN_POST,
    "append_vars": knobs.DAGMAN_DEFAULT_APPEND_VARS,
    "tolerated_jobs": knobs.DAGMAN_NODE_JOB_FAILURE_TOLERANCE,
    "removes_siblings": knobs.DAGMAN_REMOVE_JOB_LIST_ON_FAILURE,
}


class Settings(NamedTuple):
    max_jobs: int
    max_idle: int
    max_pre: int
    max_post: int
    always_run_post: bool
    append_vars: bool
    tolerated_jobs: int
    removes_siblings: bool


@dataclass
class DagOptions:
    file: str
    force: bool = False
    rescue: int | None = None  # The number of the rescue file to start from: 0 for none, None for the latest.
    late_files: bool = False
    priority: int = 0
    config_file: str = ""
    depth: int = 0  # Of sub-DAGs.
    settings: dict[str, Any] = field(default_factory=dict)
    more_files: list[str] = field(default_factory=list)  # Further DAGs, which run with it as one.
    uses_dag_dirs: bool = False  # Whether the paths in each file start from that file's folder.
    log_file: str = ""  # In place of FILE.dagman.out.
    debug_level: int = 3
    save_file: str = ""  # A save point to start from.
    max_hold: int = 20  # HOLD scripts at once.
    suppresses_mail: bool = False  # Of the nodes' jobs.

    def read(self, cwd: str) -> Dag:
        """Raises SubmitError."""
        return read_dag(self.file, cwd, self.more_files, uses_dag_dirs=self.uses_dag_dirs)

    def log_path(self, cwd: str) -> str:
        return os.path.join(cwd, self.log_file or log_path(self.file))

    def log_in(self, folder: str) -> None:
        self.log_file = os.path.join(folder, log_path(os.path.basename(self.file)))

    def settle_folder(self, cwd: str) -> str:
        """Gives the folder that the DAG runs in. Paths that started from `cwd` then work from there."""
        if not self.uses_dag_dirs:
            return cwd
        folder, self.file = os.path.split(os.path.normpath(os.path.join(cwd, self.file)))
        self.more_files = [os.path.join(cwd, each) for each in self.more_files]
        self.config_file = self.config_file and os.path.join(cwd, self.config_file)
        self.log_file = self.log_file and os.path.join(cwd, self.log_file)
        if os.path.dirname(self.save_file):
            self.save_file = os.path.join(cwd, self.save_file)
        return folder

    def as_text(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def from_text(cls, text: str) -> Self:
        known = {each.name for each in fields(cls)}
        return cls(**{key: value for key, value in json.loads(text).items() if key in known})

    def resolve(self, dag: Dag, cwd: str, config: Config) -> Settings:
        """The command line wins over the DAG's CONFIG file, and that over the node's configuration."""
        values = {key: config[knob] for key, knob in _KNOBS.items()}
        if self.config_file and dag.config_file not in ("", self.config_file):
            raise SubmitError(
                self.file, f"it has the CONFIG file {dag.config_file} already. Leave out -config."
            )
        if name := self.config_file or dag.config_file:
            values |= _read_config(os.path.join(cwd, name), name, dag.warnings)
        return Settings(**values | self.settings)


def _read_config(path: str, name: str, warnings: list[str]) -> dict[str, Any]:
    values, keys = {}, {knob.name: key for key, knob in _KNOBS.items()}
    lines = decode_lines(read_file(path, "the DAG's CONFIG file", name), name)
    for line in parse_statements(lines, name, submit=False):
        if not isinstance(line, MacroAssignment):
            raise SubmitError(
                getattr(line, "place", name), "a DAG's CONFIG file takes only NAME = value lines."
            )
        if not (key := keys.get(line.name.upper())):
            warnings.append(f"{line.place}: {line.name} has no effect on a DAG. Remove the line.")
            continue
        try:
            values[key] = _KNOBS[key].read(line.text.strip())
        except ValueError as error:
            raise SubmitError(line.place, f"{line.name} must be {error}. Correct the value.") from None
    return values
