"""What to submit, in any of the forms that the API takes."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, Self, TypeAlias

from ..classad import UNDEFINED, ClassAd
from ..classad.vocabulary import JobId
from ..classad.wire import to_wire
from ..config import Config, knobs
from ..config.submit import Submission, SubmitDescription, complete_job_ad
from ..config.submit.python_values import Supply
from . import _caller
from ._results import Submitted

if TYPE_CHECKING:
    from ._dag.options import DagOptions

PathName: TypeAlias = str | os.PathLike[str]
Items: TypeAlias = Iterable[Mapping[str, object] | str]

NODE_SUFFIX = ".node"  # With its number, after the names of a parallel command's output and error.
_KEPT_STREAMS = {
    "output": "pycondor-$(ClusterId).$(ProcId).out",
    "error": "pycondor-$(ClusterId).$(ProcId).err",
}


class ExpansionInputs(NamedTuple):
    """What a description's ads depend on besides the description itself."""

    config: Config
    cluster: int
    owner: str
    dry_run: bool
    is_interactive: bool = False
    streams: Mapping[str, str] | None = None  # For a command: its default `input`, `output` and `error`.


class Description:
    """The jobs of one cluster. Make one with a `from_` method; it can be submitted any number of times.

    Relative paths start from `cwd`, which is by default the current folder at the time it is made.
    """

    _expand: Callable[[ExpansionInputs], Submission]
    _is_command = False

    def __init__(self) -> None:
        raise TypeError(
            "make a Description with from_file, from_text, from_mapping, from_command, from_ads or from_dag"
        )

    @classmethod
    def from_file(
        cls,
        path: PathName,
        *,
        cwd: PathName | None = None,
        before: Iterable[str] = (),
        append: Iterable[str] = (),
        queue: str | None = None,
    ) -> Self:
        """A submit file. It overrides the lines in `before`, and those in `append` override it.

        `queue` is what follows the word in a queue statement, for a file that has none.
        """
        return cls._parsed(
            SubmitDescription.from_file(
                path, cwd=_folder(cwd), before=_lines(before), append=_lines(append), queue=queue
            )
        )

    @classmethod
    def from_text(
        cls,
        text: str | bytes,
        *,
        name: str = "submit description",
        cwd: PathName | None = None,
        before: Iterable[str] = (),
        append: Iterable[str] = (),
        queue: str | None = None,
    ) -> Self:
        """As `from_file`, given the contents. `name` stands for the file in messages."""
        return cls._parsed(
            SubmitDescription.from_text(
                text, name=name, cwd=_folder(cwd), before=_lines(before), append=_lines(append), queue=queue
            )
        )

    @classmethod
    def from_mapping(
        cls,
        commands: Mapping[str, object],
        *,
        cwd: PathName | None = None,
        count: int = 1,
        items: Items | None = None,
    ) -> Self:
        """Submit commands, with `count` jobs for each item: a mapping of macros, or a string for $(Item).

        An item's values are literal. A list of `arguments` is an argv, and `environment` may be a mapping.
        """
        return cls._parsed(_of_mapping(commands, cwd, count, items))

    @classmethod
    def from_command(
        cls,
        command: Sequence[PathName],
        commands: Mapping[str, object] | None = None,
        *,
        cwd: PathName | None = None,
        count: int = 1,
        items: Items | None = None,
        append: Iterable[str] = (),
        queue: str | None = None,
    ) -> Self:
        """A program and its arguments, to run with this process's environment, as `pycondor submit --` does.

        Each word stays one word, in which `$(name)` is replaced only if it names a macro. `commands`, `count`
        and `items` are as in `from_mapping`, and `append` and `queue` as in `from_file`. Unless they say
        otherwise, job 12.3 writes `pycondor-12.3.out` and `pycondor-12.3.err`.
        """
        if isinstance(command, str | bytes | os.PathLike):
            raise TypeError('a command is a list of words, such as ["gzip", "a.dat"] or ["sh", "-c", LINE]')
        words = [
            os.fsdecode(word) if isinstance(word, bytes | os.PathLike) else str(word) for word in command
        ]
        if not words or not words[0]:
            raise ValueError("the command has no program. Give its name as the first word")
        if queue is not None and (items is not None or count != 1):
            raise TypeError("queue stands for count and items: give one or the other")
        parsed = _of_mapping(commands or {}, cwd, count, items).with_command(words, _lines(append), queue)
        suffix = NODE_SUFFIX + "$(Node)" if (parsed.written("universe") or "").lower() == "parallel" else ""

        def expand(inputs: ExpansionInputs) -> Submission:
            streams = dict(inputs.streams or _KEPT_STREAMS)
            streams |= {name: streams[name] + suffix for name in _KEPT_STREAMS}
            defaults = {"getenv": "true", "preserve_relative_paths": "true", **streams}
            return cls._parsed(parsed.with_defaults(defaults))._expand(inputs)

        description = cls._expanding(expand)
        description._is_command = True
        return description

    @classmethod
    def from_ads(cls, ads: Iterable[Mapping[str, Any]], *, cwd: PathName | None = None) -> Self:
        """A job for each ad. What an ad says is kept; what it lacks gets a submit file's default."""
        if isinstance(ads, Mapping):
            raise TypeError("from_ads takes a list of ads: write [ad]")
        copies, folder = Supply(map(ClassAd, ads), "ads", "submit description"), _folder(cwd)
        return cls._expanding(
            lambda inputs: _cluster_of(
                copies.all(inputs.config[knobs.MAX_JOBS_PER_SUBMISSION]), folder, inputs
            )
        )

    @classmethod
    def from_dag(
        cls,
        path: PathName,
        *,
        cwd: PathName | None = None,
        force: bool = False,
        max_jobs: int | None = None,
        max_idle: int | None = None,
        append: Iterable[str] = (),
    ) -> Self:
        """The job that runs a DAG file. `append` has further submit lines for that job, not for the nodes."""
        from ._dag.launching import PYTHON_VARIABLE
        from ._dag.options import DagOptions

        given = {"max_jobs": max_jobs, "max_idle": max_idle}
        options = DagOptions(
            os.fspath(path), force, settings={k: v for k, v in given.items() if v is not None}
        )
        variables = {} if _caller.is_command else {PYTHON_VARIABLE: sys.executable}
        return cls._of_dag(options, _folder(cwd), list(_lines(append)), variables, [])

    @classmethod
    def _of_dag(
        cls,
        options: "DagOptions",
        cwd: str,
        append: list[str],
        variables: dict[str, str],
        copied: list[str] | None,
    ) -> Self:
        from ._dag.launching import checked_dag, manager_text

        def expand(inputs: ExpansionInputs) -> Submission:
            dag = checked_dag(options, cwd, inputs.config)
            text = manager_text(options, dag, cwd, inputs.config.home, variables, copied)
            submission = cls.from_text(text, name=options.file, cwd=cwd, append=append)._expand(inputs)
            submission.warnings.extend(dag.warnings)
            return submission

        return cls._expanding(expand)

    def _recording(self, streams: Mapping[str, str] | None = None) -> tuple[Self, list[ClassAd]]:
        """The same description, and a list that gets its jobs' ads when it is submitted."""
        jobs: list[ClassAd] = []

        def expand(inputs: ExpansionInputs) -> Submission:
            submission = self._expand(inputs._replace(streams=streams))
            jobs[:] = submission.jobs
            return submission

        return self._expanding(expand), jobs

    @classmethod
    def _parsed(cls, parsed: SubmitDescription) -> Self:
        return cls._expanding(
            lambda inputs: parsed.expand(
                inputs.config,
                cluster=inputs.cluster,
                owner=inputs.owner,
                environ=dict(os.environ),
                now=time.time(),
                dry_run=inputs.dry_run,
                needs_program=not inputs.is_interactive,
            )
        )

    @classmethod
    def _expanding(cls, expand: Callable[[ExpansionInputs], Submission]) -> Self:
        description = object.__new__(cls)
        description._expand = expand
        return description


Describable: TypeAlias = Description | PathName | Mapping[str, object]


def expander(
    description: Describable, count: int | None, items: Items | None
) -> Callable[[ExpansionInputs], Submission]:
    """Reads and parses at once, so that a fault in the syntax costs no cluster number."""
    if isinstance(description, Mapping):
        return Description.from_mapping(description, count=1 if count is None else count, items=items)._expand
    if count is not None or items is not None:
        raise TypeError("count and items go with a mapping of commands; a file has its queue statement")
    if isinstance(description, Description):
        return description._expand
    if not isinstance(description, str | os.PathLike):
        raise TypeError(f"a {type(description).__name__} is not a path, a mapping or a Description")
    if isinstance(description, str) and "\n" in description:
        raise ValueError("a string is a submit file's path; for its contents use Description.from_text")
    return Description.from_file(description)._expand


def _of_mapping(
    commands: Mapping[str, object], cwd: PathName | None, count: int, items: Items | None
) -> SubmitDescription:
    if isinstance(commands, ClassAd):
        raise TypeError("a ClassAd holds attributes, not submit commands: use Description.from_ads([ad])")
    if isinstance(items, str | Mapping):
        raise TypeError("items is a list with an entry for each job, such as [{'n': 1}, {'n': 2}]")
    commands = {name: _with_cluster_numbers(value) for name, value in commands.items()}
    return SubmitDescription.from_mapping(commands, cwd=_folder(cwd), count=count, items=items)


def _with_cluster_numbers(value: object) -> object:
    """For `after`, which takes what a submit has returned."""
    if isinstance(value, JobId | Submitted):
        return str(value.cluster if isinstance(value, Submitted) else value)
    return list(map(_with_cluster_numbers, value)) if type(value) is list else value


def _folder(cwd: PathName | None) -> str:
    return os.getcwd() if cwd is None else os.path.abspath(cwd)


def _lines(lines: Iterable[str]) -> Iterable[str]:
    return [lines] if isinstance(lines, str) else lines


def _cluster_of(ads: list[ClassAd], cwd: str, inputs: ExpansionInputs) -> Submission:
    """The first job stands for the cluster, and each job keeps only how it differs."""
    config, cluster, owner, dry_run, *_ = inputs
    now, shared, shared_wire = time.time(), ClassAd(), {}
    jobs: list[ClassAd] = []
    warnings: dict[str, None] = {}
    for proc, ad in enumerate(ads):
        completed = complete_job_ad(
            ad, config, cwd=cwd, cluster=cluster, owner=owner, now=now, dry_run=dry_run
        )
        warnings |= dict.fromkeys(completed.warnings)
        whole = completed.jobs[0]
        if not jobs:
            shared = completed.cluster_ad
            shared_wire = {name: repr(value) for name, value in to_wire(shared).items()}
        job = ClassAd({name: UNDEFINED for name in shared if name not in whole}, parent=shared)
        # By repr, because 1, 1.0 and True are equal to Python.
        job.update(
            {
                name: whole[name]
                for name, value in to_wire(whole).items()
                if shared_wire.get(name) != repr(value)
            }
        )
        job["ProcId"] = proc
        jobs.append(job)
    return Submission(shared, jobs, list(warnings))
