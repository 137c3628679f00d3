"""Rules for the job's files: its folder, standard streams, event log and transfers."""

import os
from contextlib import suppress
from typing import NamedTuple

from ...classad.parallel import NODE_PLACEHOLDER
from ..errors import shown
from ..host import may_read
from ..job_text import parse_arguments, parse_plugins, parse_remaps, split_file_list, url_scheme
from ..paths import HERE, NULL_FILE
from ..transfer_names import with_choices_listed
from . import values
from .after_rules import waits_for_others
from .command_words import can_be_listed, named_files
from .container_rules import image
from .job import JobCursor
from .program_rules import program, universe
from .values import Attributes

_MODES = {"YES": "YES", "NO": "NO", "IF_NEEDED": "IF_NEEDED", "TRUE": "YES", "FALSE": "NO"}
SENDS_TO_URLS = "sends to URLs"  # Among the memos, once any job does.
_OCCASIONS = ("ON_EXIT", "ON_EXIT_OR_EVICT", "ON_SUCCESS")


class Inputs(NamedTuple):
    names: list[str]
    size: int
    url_schemes: list[str]


def initial_dir(job: JobCursor) -> str:
    name = job.text("initialdir")
    path = os.path.join(job.context.cwd, name) if name else job.context.cwd
    # Other machines tell the system by it, and //host/share could be either's.
    path = path.replace("/", os.sep)
    try:
        if NODE_PLACEHOLDER not in path:
            job.context.files.initial_dir(path)
    except ValueError as error:
        raise job.fault("initialdir", str(error)) from None
    return path


def _checks_files(job: JobCursor) -> bool:
    return not job.read("skip_filechecks", values.boolean) and not job.context.dry_run


def _is_known_later(job: JobCursor, name: str) -> bool:
    """Once the job has its machine, or a node its number."""
    is_in_a_nodes_folder = NODE_PLACEHOLDER in job.derive(initial_dir) and not os.path.isabs(name)
    return "$$(" in name or NODE_PLACEHOLDER in name or is_in_a_nodes_folder


def _input_size(job: JobCursor, command: str, name: str) -> int:
    if _is_known_later(job, name):
        return 0
    folder = job.derive(initial_dir)
    may_be_missing = not job.derive(_checks_files) or job.derive(waits_for_others)
    if may_be_missing and not may_read(os.path.join(folder, name)):
        return 0
    try:
        return job.context.files.input_size(folder, name)
    except ValueError as error:
        raise job.fault(command, str(error)) from None


def _input_scheme(job: JobCursor, command: str, name: str) -> str | None:
    if scheme := url_scheme(name):
        job.uses(command, "url_input")
        _needs_transfer(job, command)
        if job.derive(universe) in ("local", "scheduler"):
            job.warn(command, "url", "a job on the submit machine fetches no URL. Use the vanilla universe.")
    return scheme


def _check_output(job: JobCursor, command: str, name: str, *, may_be_folder: bool = False) -> None:
    if url_scheme(name):
        job.uses(command, "url_remap" if may_be_folder else "url_output")
    elif job.derive(_checks_files) and "$$(" not in name and not HERE.is_null(name):
        if _is_known_later(job, os.path.dirname(name)):
            return
        try:
            job.context.files.output(job.derive(initial_dir), name, may_be_folder=may_be_folder)
        except ValueError as error:
            raise job.fault(command, f"{job.spelling(command)} cannot be written: {error}") from None


def folder_attributes(job: JobCursor) -> Attributes:
    return {"Iwd": job.derive(initial_dir)}


def _standard_input_size(job: JobCursor) -> int:
    name = job.text("input")
    if not name or HERE.is_null(name) or job.read("transfer_input", values.boolean) is False:
        return 0
    if _input_scheme(job, "input", name):
        return 0
    if job.derive(_checks_files) and os.path.isdir(os.path.join(job.derive(initial_dir), name)):
        raise job.fault("input", f"the input {shown(name)} is a folder. List it in transfer_input_files.")
    return _input_size(job, "input", name)


def _or_null(name: str) -> str:
    return name if name and not HERE.is_null(name) else NULL_FILE


def standard_input(job: JobCursor) -> Attributes:
    return {"In": _or_null(job.text("input"))}


def _output_stream(job: JobCursor, command: str, switch: str) -> str:
    name = job.text(command)
    if name and not (switch in job.sources and job.read(switch, values.boolean) is False):
        _check_output(job, command, name)
    return _or_null(name)


def standard_output(job: JobCursor) -> Attributes:
    return {"Out": _output_stream(job, "output", "transfer_output")}


def standard_error(job: JobCursor) -> Attributes:
    return {"Err": _output_stream(job, "error", "transfer_error")}


def event_log(job: JobCursor) -> Attributes:
    name = job.text("log")
    if not name or HERE.is_null(name):
        return {}
    _check_output(job, "log", name)
    return {"UserLog": os.path.join(job.derive(initial_dir), name).replace(NODE_PLACEHOLDER, "0")}


def _occasion(job: JobCursor) -> str | None:
    return job.read("when_to_transfer_output", lambda text: values.choice(text, _OCCASIONS))


def transfer_mode(job: JobCursor) -> str:
    written = job.read("should_transfer_files", lambda text: _MODES[values.choice(text, tuple(_MODES))])
    if job.derive(_occasion) != "ON_EXIT_OR_EVICT":
        # A container would not see all the files that a job in place does, nor would a checkpoint hold them.
        if job.derive(image) or job.derive(universe) == "standard" or job.derive(output_schemes):
            return "NO" if written == "NO" else "YES"
        return written or "IF_NEEDED"
    if written == "IF_NEEDED":
        raise job.fault(
            "when_to_transfer_output",
            "ON_EXIT_OR_EVICT needs a sandbox, which IF_NEEDED does not promise. "
            "Set should_transfer_files = YES.",
        )
    return written or "YES"


def _needs_transfer(job: JobCursor, command: str) -> None:
    if job.derive(transfer_mode) == "NO":
        raise job.fault(
            command,
            f"{job.spelling(command)} is set, but should_transfer_files is NO. "
            "Remove it, or set should_transfer_files = YES.",
        )


def transfer_settings(job: JobCursor) -> Attributes:
    mode, occasion = job.derive(transfer_mode), job.derive(_occasion)
    if occasion:
        _needs_transfer(job, "when_to_transfer_output")
        job.uses("when_to_transfer_output", occasion)
    if mode == "YES" and job.text("remote_initialdir"):
        job.warn("remote_initialdir", "sandbox", "remote_initialdir has no effect in a sandbox. Remove it.")
    if mode == "NO":
        return {"ShouldTransferFiles": mode}
    return {"ShouldTransferFiles": mode, "WhenToTransferOutput": occasion or "ON_EXIT"}


def inputs(job: JobCursor) -> Inputs:
    command = "transfer_input_files"
    text = job.text(command)
    names = split_file_list(values.unquoted(text) if text.count('"') == 2 else text)
    size, schemes = 0, set()
    if names:
        _needs_transfer(job, command)
    sources = [(name, command) for name in names]
    if (found := job.derive(image)) and found.is_transferred and found.name not in names:
        _needs_transfer(job, "transfer_container" if job.text("transfer_container") else "container_image")
        sources.append((found.name, "container_image"))
        names.append(found.name)
    for plugin in dict.fromkeys(job.derive(own_plugins).values()):
        if plugin not in names:
            _needs_transfer(job, "transfer_plugins")
            sources.append((plugin, "transfer_plugins"))
            names.append(plugin)
    for name, source in sources:
        if scheme := _input_scheme(job, source, name):
            schemes.add(scheme)
        else:
            size += _input_size(job, source, name)
    # These do not count towards the job's disk, which it needs for them only if it gets a sandbox.
    names += [name for name in _files_in_command(job) if name not in names]
    return Inputs(names, size, sorted(schemes))


def _files_in_command(job: JobCursor) -> list[str]:
    if not job.context.macros.has_command or job.derive(transfer_mode) == "NO":
        return []
    names = named_files(job.read("arguments", parse_arguments) or [], job.derive(initial_dir))
    for name in [name for name in names if not can_be_listed(name)]:
        names.remove(name)
        job.warn(
            "arguments",
            "unsent",
            f"a file with a name such as {shown(name)} cannot be sent to a job's sandbox. "
            "Rename it, or add should_transfer_files=NO.",
        )
    keeps_folders = job.read("preserve_relative_paths", values.boolean)
    return [HERE.with_slashes(name) for name in names if keeps_folders or not os.path.dirname(name)]


def input_files(job: JobCursor) -> Attributes:
    names, size, _ = job.derive(inputs)
    size += job.derive(_standard_input_size) + job.derive(program).size
    attributes: Attributes = {
        "DiskUsage": max(1, -(-size // values.KIB)),
        "TransferInputSizeMB": size // values.MIB,
    }
    if names:
        attributes["TransferInput"] = ",".join(names)
    return attributes


def output_files(job: JobCursor) -> Attributes:
    text = job.text("transfer_output_files")
    names = split_file_list(with_choices_listed(values.unquoted(text) if text.count('"') == 2 else text))
    if names:
        _needs_transfer(job, "transfer_output_files")
    return {"TransferOutput": ",".join(names)} if text else {}


def output_remaps(job: JobCursor) -> Attributes:
    command = "transfer_output_remaps"
    text = values.unquoted(job.text(command))
    if not text:
        return {}
    try:
        remaps = parse_remaps(text)
    except ValueError as error:
        raise job.fault(command, f'{error}. Write "a.txt = out/a.txt; b.txt = out/b.txt".') from None
    if job.derive(transfer_mode) == "NO":
        job.warn(
            command, "off", f"{command} has no effect without transfers. Set should_transfer_files = YES."
        )
    for target in remaps.values():
        if not job.derive(_destination) or HERE.leads_outside(target):
            _check_output(job, command, target, may_be_folder=True)
    return {"TransferOutputRemaps": text}


def own_plugins(job: JobCursor) -> dict[str, str]:
    """Gives the path of each, by its scheme."""
    if "transfer_plugins" not in job.sources:
        return {}
    return job.read("transfer_plugins", lambda text: parse_plugins(values.unquoted(text))) or {}


def _destination(job: JobCursor) -> str:
    return values.unquoted(job.text("output_destination")) if "output_destination" in job.sources else ""


def output_schemes(job: JobCursor) -> list[str]:
    targets = [_destination(job)]
    if "://" in (remaps := job.text("transfer_output_remaps")):
        with suppress(ValueError):  # `output_remaps` reports it.
            targets += parse_remaps(values.unquoted(remaps)).values()
    return sorted(set(filter(None, map(url_scheme, targets))))


def url_settings(job: JobCursor) -> Attributes:
    destination, plugins = job.derive(_destination), job.derive(own_plugins)
    command = "output_destination" if destination else "transfer_output_remaps"
    if destination and not url_scheme(destination):
        raise job.fault(
            command, f"{command} is a URL, such as file:///data/out. For a folder, use initialdir."
        )
    if job.derive(output_schemes):
        _needs_transfer(job, command)
        job.context.memos[SENDS_TO_URLS] = True
        if (kind := job.derive(universe)) in ("local", "scheduler", "parallel"):
            raise job.fault(
                command, f"a job of the {kind} universe cannot send outputs to a URL. Let them come home."
            )
    attributes: Attributes = {"OutputDestination": destination} if destination else {}
    return attributes | (
        {"TransferPlugins": values.unquoted(job.text("transfer_plugins"))} if plugins else {}
    )
