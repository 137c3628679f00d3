"""Refuses a job two of whose declared files would arrive under one name, so that one would be lost."""

import os
import posixpath
from collections.abc import Iterator
from contextlib import suppress
from typing import NamedTuple

from ...classad import ClassAd
from ...classad.privacy import public_url
from ...classad.vocabulary import SHARES_DESTINATION
from ..errors import shown
from ..job_text import parse_remaps, split_file_list, url_scheme
from ..paths import HERE, long_path
from ..transfer_names import arrival_name, is_pattern, listed_name
from . import file_rules, values
from .job import JobCursor
from .program_rules import program, universe
from .values import Attributes

_INPUTS, _OUTPUTS, _REMAPS = "transfer_input_files", "transfer_output_files", "transfer_output_remaps"
_URL_ATTRIBUTES = ("OutputDestination", "TransferOutput", "TransferOutputRemaps")
_SHARED_DESTINATION = (
    "several jobs have the same output_destination, where files with one name replace each other, so their "
    "outputs also come home. To avoid that, put $(Process) in it, or list the outputs."
)
_STREAMS = ("output", "error")


class _Declared(NamedTuple):
    command: str
    path: str  # As it is written.
    destination: str  # For an input, its name in the sandbox. For the others, a path from initialdir.

    def __str__(self) -> str:
        is_listed = self.command in (_INPUTS, _OUTPUTS, _REMAPS)
        return shown(self.path) if is_listed else f"the {self.command} {shown(self.path)}"


def inputs(job: JobCursor) -> Attributes:
    """A rule that sets nothing."""
    if not job.derive(_is_transferred):
        return {}
    arrivals: dict[str, _Declared] = {}
    for declared in _declared_inputs(job):
        rival = arrivals.setdefault(HERE.identity(declared.destination), declared)
        if rival.path != declared.path and (name := _clash_of_inputs(job, rival, declared)):
            _refuse(
                job,
                declared,
                f"{rival} and {declared} would both reach the job as {shown(name)}. Rename one, "
                "list their folders, or set preserve_relative_paths = true.",
            )
    return {}


def outputs(job: JobCursor) -> Attributes:
    """A rule that sets nothing."""
    returned, log = job.derive(_declared_outputs), job.derive(_last_name_of_log)
    if not returned and not (log and log in f"{job.text('output')}/{job.text('error')}".lower()):
        return {}  # The usual case, which a large sweep must pass quickly.
    written = [
        _Declared(command, path, path) for command in (*_STREAMS, "log") if (path := job.text(command))
    ]
    folder = job.derive(file_rules.initial_dir)
    stream_names = {HERE.with_slashes(each.path) for each in written if each.command in _STREAMS}
    places: dict[str, _Declared] = {}
    for declared in (*written, *returned):
        if declared.command == _OUTPUTS and declared.path in stream_names:
            continue  # It means the stream.
        if HERE.is_null(declared.destination):
            continue
        path = os.path.join(folder, declared.destination)
        rival = places.setdefault(HERE.identity(path), declared)
        if rival is not declared and _clash_at_home(rival, declared, path):
            cure = "Give one of them another name."
            if declared.command == _OUTPUTS:
                other = declared.path.strip("/").replace("/", "_")
                other += ".2" * (other == declared.destination)
                cure = f'Add transfer_output_remaps = "{declared.path} = {other}"'
                cure += (
                    ", or set preserve_relative_paths = true." if "/" in declared.path + rival.path else "."
                )
            _refuse(
                job,
                declared,
                f"{rival} and {declared} would both be saved as {shown(declared.destination)}. {cure}",
            )
    return {}


def _last_name_of_log(job: JobCursor) -> str:
    return HERE.split(job.text("log"))[1].lower()


def _refuse(job: JobCursor, declared: _Declared, message: str) -> None:
    job.context.refuse(job.place(declared.command), "clash", message)


def _is_transferred(job: JobCursor) -> bool:
    return job.derive(file_rules.transfer_mode) != "NO" and job.derive(universe) not in ("local", "scheduler")


def _keeps_folders(job: JobCursor) -> bool:
    return bool(job.read("preserve_relative_paths", values.boolean))


def _declared_inputs(job: JobCursor) -> Iterator[_Declared]:
    if (executable := job.derive(program)).is_transferred:
        yield _Declared("executable", executable.command, arrival_name(HERE, executable.command))
    stdin = job.text("input")
    if stdin and not HERE.is_null(stdin) and job.read("transfer_input", values.boolean) is not False:
        yield _Declared("input", stdin, arrival_name(HERE, stdin))
    for path in job.derive(file_rules.inputs).names:
        if name := listed_name(HERE, path, keeps_folders=job.derive(_keeps_folders)):
            yield _Declared(_INPUTS, path, name)
        elif not url_scheme(path):
            for child in _names_in(os.path.join(job.derive(file_rules.initial_dir), path)):
                yield _Declared(_INPUTS, os.path.join(path, child), child)


def _clash_of_inputs(job: JobCursor, one: _Declared, other: _Declared) -> str | None:
    """The name in the sandbox that two different files would have. Folders merge."""
    if url_scheme(one.path) or url_scheme(other.path):
        return other.destination
    folder = job.derive(file_rules.initial_dir)
    pending = [(os.path.join(folder, one.path), os.path.join(folder, other.path), other.destination)]
    compared = set()
    while pending:
        first, second, name = pending.pop()
        pair = os.path.realpath(first), os.path.realpath(second)
        if pair[0] == pair[1] or pair in compared:
            continue
        compared.add(pair)
        if not (os.path.isdir(first) and os.path.isdir(second)):
            return name
        for child in sorted(set(_names_in(first)) & set(_names_in(second))):
            pending.append((os.path.join(first, child), os.path.join(second, child), f"{name}/{child}"))
    return None


def _declared_outputs(job: JobCursor) -> list[_Declared]:
    """Those whose places are known now: not what a wildcard matches, nor the contents of a folder."""
    if not job.derive(_is_transferred):
        return []
    written = parse_remaps(str(job.derive(file_rules.output_remaps).get("TransferOutputRemaps", "")))
    remaps = {HERE.with_slashes(name): target for name, target in written.items()}
    listed = job.derive(file_rules.output_files).get("TransferOutput")
    declared = []
    for path in remaps if listed is None else split_file_list(HERE.with_slashes(str(listed))):
        name = listed_name(HERE, path, keeps_folders=job.derive(_keeps_folders))
        if not name or is_pattern(path):
            continue
        if not (target := remaps.get(path) or remaps.get(name)):
            declared.append(_Declared(_OUTPUTS, path, name))
        elif _is_folder(job, target):
            declared.append(_Declared(_REMAPS, path, os.path.join(target, posixpath.basename(name))))
        else:
            declared.append(_Declared(_REMAPS, path, target))
    return declared


def _is_folder(job: JobCursor, target: str) -> bool:
    path = os.path.join(job.derive(file_rules.initial_dir), target)
    return HERE.with_slashes(target).endswith("/") or os.path.isdir(long_path(path))


def _clash_at_home(one: _Declared, other: _Declared, path: str) -> bool:
    if one.command in _STREAMS and other.command in _STREAMS:
        return False  # They are merged.
    if one.command == other.command and HERE.normal(one.path) == HERE.normal(other.path):
        return False  # It is listed twice.
    return (
        os.path.isfile(path) or os.path.isdir(path) or not os.path.exists(path)
    )  # Or it is a device or a pipe.


def _names_in(folder: str) -> list[str]:
    with suppress(OSError):
        return sorted(os.listdir(long_path(folder)))
    return []


def shared_urls(jobs: list[ClassAd]) -> list[str]:
    """Marks the jobs that may send outputs to one URL, with a warning. Raises ValueError if they must."""
    senders: dict[str, int] = {}
    sharing: dict[str, list[ClassAd]] = {}
    for number, job in enumerate(jobs):
        destination, listed, text = (str(job.get(name, "")) for name in _URL_ATTRIBUTES)
        remaps = parse_remaps(text)
        urls = [
            f"{url}{name}" if url.endswith("/") else url for name, url in remaps.items() if url_scheme(url)
        ]
        names = [name for name in split_file_list(listed) if name not in remaps] if destination else []
        urls += (f"{destination}/{name}" for name in names if not is_pattern(name) and not name.endswith("/"))
        for url in urls:
            if "$$(" not in url and senders.setdefault(url, number) != number:
                raise ValueError(
                    f"jobs {senders[url]} and {number} both send an output to {shown(public_url(url), 200)}, "
                    "so one would be lost. Put $(Process) in the URL or in the file's name."
                )
        is_known = "TransferOutput" in job and not any(
            is_pattern(name) or name.endswith("/") for name in names
        )
        if destination and not is_known:
            sharing.setdefault(destination, []).append(job)
    at_risk = [job for group in sharing.values() if len(group) > 1 for job in group]
    for job in at_risk:
        job[SHARES_DESTINATION] = True
    return [_SHARED_DESTINATION] if at_risk else []
