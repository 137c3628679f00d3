"""The doctor's look at this node's folders. It blocks, and writes nothing."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from ....config import Config, knobs
from ....protocol.commands.diagnosis import Check, Diagnosis
from ....protocol.identity import Service
from ...core.pool.membership import Unconfirmed
from ...core.storage.files import nearest_existing
from ...core.storage.keys import KEYS_FOLDER
from ...core.storage.losses import losses_in
from ...host.system import advice, folders

_MIB = 2**20
_LEAST_FREE_BYTES, _LITTLE_FREE_BYTES = 16 * _MIB, 256 * _MIB
_HOME = "PYCONDOR_HOME"

_Fault = tuple[str, str]


def examine_folders(config: Config, services: list[Service], *, has_role: bool, is_live: bool) -> Diagnosis:
    diagnosis, home = Diagnosis(), config.home
    places = {_HOME: home, knobs.LOG.name: config[knobs.LOG]}
    for service, knob in ((Service.SCHEDD, knobs.SPOOL), (Service.STARTD, knobs.EXECUTE)):
        if service in services:
            places[knob.name] = config[knob]
    for knob_name, folder in places.items():
        try:
            faults = _faults(home, folder, knob_name, has_role=has_role, is_live=is_live)
            if fault := next(faults, None):
                diagnosis.fail(Check.FOLDERS, *fault)
            elif knob_name == _HOME or not folder.is_relative_to(home):
                _note_risks(diagnosis, folder, knob_name)
        except OSError as error:
            fix = f"Run the doctor as the folder's owner, or set {knob_name} to another folder."
            diagnosis.fail(Check.FOLDERS, f"{folder} cannot be examined: {error.strerror}.", fix)
    if exposed := _exposed(home / KEYS_FOLDER):
        fix = f"{advice.to_guard_folder(home / KEYS_FOLDER)}. If anyone may have read the keys, replace them."
        diagnosis.fail(Check.FOLDERS, f"Other users have access to {exposed}.", fix)
    if not diagnosis.observations:
        diagnosis.ok(Check.FOLDERS, f"{', '.join(places)} are fit for use, and the keys are private.")
    for folder in dict.fromkeys([places.get(knobs.SPOOL.name, home), home, home / KEYS_FOLDER]):
        with contextlib.suppress(OSError):  # It may be private from this user.
            for loss in losses_in(folder):
                diagnosis.warn(Check.FOLDERS, f"T{loss.summary[1:]}.", f"{loss.remedy}.")
    with contextlib.suppress(OSError):
        if Unconfirmed(home).why():
            cause = "The keys came from a backup, so this manager admits no other node or user yet."
            diagnosis.fail(Check.FOLDERS, cause, "Run `pycondor token confirm`.")
    return diagnosis


def _faults(home: Path, folder: Path, knob: str, *, has_role: bool, is_live: bool) -> Iterator[_Fault]:
    """Yields a folder's faults and fixes. Before the master starts, what it will make or mend is none."""
    there, elsewhere = nearest_existing(folder), f"set {knob} to another folder."
    if not there.is_dir():
        yield f"{there} is not a folder.", f"Remove it, or {elsewhere}"
    if there != folder and is_live:
        yield f"{folder} is missing.", "Put it back, or restart the master, which makes it."
    mount = folders.mount_of(there)
    if mount.is_read_only:
        yield f"{there} is on a read-only file system.", f"Mount it for writing, or {elsewhere}"
    is_settled = is_live or there != folder
    faults = folders.access_faults(home, there, has_role=has_role, is_settled=is_settled, is_live=is_live)
    for fault, fix in faults:
        yield fault, f"{fix} {elsewhere}"
    if mount.free_bytes < _LEAST_FREE_BYTES or not mount.has_free_inodes:
        free_mib = mount.free_bytes // _MIB
        lack = f"only {free_mib} MiB free" if mount.has_free_inodes else "no room for more files"
        yield f"{there} has {lack}.", f"Free some space, or {elsewhere}"
    if knob == knobs.EXECUTE.name and not mount.runs_programs:
        fix = f"Mount it with exec, or {elsewhere}"
        yield f"{there} is mounted noexec, so no job's program can run.", fix


def _note_risks(diagnosis: Diagnosis, folder: Path, knob: str) -> None:
    there = nearest_existing(folder)
    if (free_bytes := folders.mount_of(there).free_bytes) < _LITTLE_FREE_BYTES:
        diagnosis.warn(Check.FOLDERS, f"{there} has only {free_bytes // _MIB} MiB free.", "Free some space.")
    if knob in (_HOME, knobs.SPOOL.name) and (kind := folders.remote_kind(there)):
        diagnosis.warn(
            Check.FOLDERS,
            f"{folder} is on a file server ({kind}), where locks may fail and other machines can use it too.",
            f"Set {knob} to a folder on this machine's own disk.",
        )


def _exposed(keys: Path) -> Path | None:
    try:
        return next(iter(folders.exposed_in(keys)), None)
    except OSError:  # Not made yet, or private from this user too.
        return None
