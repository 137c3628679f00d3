"""One owner's spooled files.

    NAME/inputs/KEY     what the cluster's jobs read, each file or folder once
    NAME/log            their events
    NAME/PROC/          a job's outputs, as they were called in the sandbox
    NAME/PROC/NODE/     those of a parallel job's node
    NAME/PROC.ATTEMPT/  the same, until the schedd has committed the attempt's end
    CLUSTER-HASH/       the record of the files that a cluster's jobs have returned, if it is not spooled
    checkpoints-JOB-HASH/  see checkpoint/store.py; these are for any job, spooled or not
    python-DIGEST.zip   see python_archives.py

Every path is built here from a checked name, a number or a hash. None comes from a job's ad, and a transfer
makes no link, so nothing that a job says can lead outside its cluster's folder.
"""

import contextlib
import errno
import os
import posixpath
import re
from functools import lru_cache, partial
from weakref import WeakValueDictionary

from ...classad import ClassAd
from ...classad.parallel import NODE_NUMBER
from ...config.paths import LINUX
from ...protocol.commands.spool import (
    SPOOL_NAME,
    ClearSpool,
    ListSpool,
    SendEvents,
    SendExcerpt,
    SendOutputs,
    SpoolPart,
    StoreInputs,
)
from ...protocol.errors import Cause, ProtocolError, Refused
from ...protocol.formats.file_notes import FileNotes
from ...protocol.host import create_private_folder, long_path, remove_tree, replace
from ...protocol.rpc.connection import Incoming
from ...protocol.rpc.dispatch import Dispatcher
from ...protocol.transfer import Names, Source, receive_files, returned_files, send_files
from ...protocol.transfer.checkpoints import FOLDER_NAME
from ...protocol.transfer.earlier_errors import EARLIER_ERROR
from ...protocol.transfer.job_files import STDERR, STDOUT, JobFiles
from ...protocol.transfer.receiving import split_name
from ...protocol.transfer.returned_files import ReturnedFiles
from ...protocol.transfer.sending import CHUNK_BYTES
from ...protocol.transfer.spooling import as_submitted, input_key
from ...protocol.transfer.staging import RENAMING_REMEDY, Staging, SyncMany
from ...protocol.util.private_folders import ensure_private_folder
from ...protocol.wire.codec import encode
from ...protocol.wire.command import Done
from ..core.jobs.accounts import is_foreign_user
from ..core.runtime.context import Context
from ..core.storage.spool_layout import ARCHIVE_PREFIX, INPUTS, LOG, owner_folder

_NAME = re.compile(r"[0-9]+-[0-9a-f]+")
_REMEDY = "The spool is on Windows, so it needs another name"
_PROCS_PER_ITEM = 10_000
_MOST_EARLIER_ERRORS = 100
_MOST_RECORDS_KEPT = 16


class SpoolStaging:
    """As a Staging, for a job whose files are in the spool."""

    def __init__(self, folder: str, attempt: str, job: ClassAd) -> None:
        if type(proc := job.get("ProcId")) is not int:
            raise ValueError("the job has no ProcId")
        self.files = JobFiles.of(as_submitted(job))
        self.has_begun, self._names = False, Names(_REMEDY)
        self._names_at_home = Names(RENAMING_REMEDY, self.files.rules)
        self._remapped = {name.rstrip("/") for name in self.files.remaps}
        self._remapped |= {
            name for path, name in self.files.output_names.items() if self.files.remap_of(path)
        }
        self.returned: list[str] = []  # Its files get their places when they are fetched.
        self._folder = folder
        self._final = os.path.join(folder, str(proc))
        self._staged = f"{self._final}.{input_key(attempt)}"
        if type(node := job.get(NODE_NUMBER)) is int:
            self._final = os.path.join(self._final, str(node))

    def stored(self, source: Source) -> Source:
        path = os.path.join(self._folder, INPUTS, input_key(source.path))
        return source._replace(path=path, label=f"{source.label} (in the spool)")

    def place(self, parts: list[str]) -> str:
        if not self.has_begun:
            try:
                create_private_folder(self._staged)
            except FileExistsError:  # From a transfer that was cut short.
                _remove(self._staged)
                create_private_folder(self._staged)
            self.has_begun = True
        if self.files.rules is not LINUX:  # Which can hold any name.
            self._check_name_at_home(parts)
        return self._names.place(self._staged, parts)

    def _check_name_at_home(self, parts: list[str]) -> None:
        """What its submitter could never fetch must hold the job now."""
        renamed = next((n for n in range(len(parts), 0, -1) if "/".join(parts[:n]) in self._remapped), 0)
        if kept := parts[renamed:]:
            self._names_at_home.place(os.path.join(self._staged, *parts[:renamed]), kept)

    def prepare(self) -> None:
        """Files keep their names from the sandbox here, so none can clash until they are fetched."""

    def take_notes(self) -> FileNotes | None:
        return None

    def make_durable(self, paths: list[str], sync: SyncMany) -> None:
        sync(*paths, self._staged, self._folder)

    def move(self) -> None:
        if os.path.isdir(self._staged):
            if os.access(self._final, os.F_OK):  # From an earlier run.
                self._keep_earlier_errors()
                _remove(self._final)
            ensure_private_folder(os.path.dirname(self._final), parents=True)
            replace(self._staged, self._final)

    def _keep_earlier_errors(self) -> None:
        """Moves the earlier runs' standard error in with this run's outputs."""
        for name in filter(EARLIER_ERROR.fullmatch, os.listdir(self._final)):
            replace(os.path.join(self._final, name), os.path.join(self._staged, name))
        last = os.path.join(self._final, STDOUT if self.files.merges_stderr else STDERR)
        run = 1 + sum(1 for _ in filter(EARLIER_ERROR.fullmatch, os.listdir(self._staged)))
        if run <= _MOST_EARLIER_ERRORS and os.path.isfile(last) and os.path.getsize(last):
            replace(last, os.path.join(self._staged, f"{STDERR}.{run}"))

    def settle(self, sync: SyncMany) -> None:
        sync(*dict.fromkeys((os.path.dirname(self._final), self._folder)))

    def discard(self) -> None:
        with contextlib.suppress(OSError):
            remove_tree(self._staged)
        self.has_begun = False


AnyStaging = Staging | SpoolStaging


class Spool:
    """Serves the schedd's commands on the spool, and keeps a confined shadow from every other path."""

    def __init__(self, context: Context) -> None:
        self._context, self._world = context, context.world
        self._folder = str(owner_folder(context.launch.spool, context.launch.account))
        # On a node that is not root's, this process can read the pool's keys.
        self._is_confined = is_foreign_user(context.launch.account)
        # All who use a record must share one object, which has the locks. Recent ones need not be read again.
        self._records: WeakValueDictionary[str, ReturnedFiles] = WeakValueDictionary()
        self._record = lru_cache(_MOST_RECORDS_KEPT)(self._open_record)

    def serve(self, dispatcher: Dispatcher) -> None:
        dispatcher.add(StoreInputs, self._store_inputs)
        dispatcher.add(SendOutputs, self._send_outputs)
        dispatcher.add(SendExcerpt, self._send_excerpt)
        dispatcher.add(SendEvents, self._send_events)
        dispatcher.add(ListSpool, self._list)
        dispatcher.add(ClearSpool, self._clear)

    def staging(self, attempt: str, job: ClassAd, *, in_place: bool = False) -> AnyStaging:
        """Gives where an attempt's outputs are staged. Raises PermissionError if it may not touch them."""
        name = job.get(SPOOL_NAME)
        if name is None and not self._is_confined:
            is_recorded = not in_place and returned_files.has_siblings(job)
            record = self._record(returned_files.folder_name(job)) if is_recorded else None
            return Staging(self._world.sync, attempt, job, record)
        if in_place or not isinstance(name, str) or not _NAME.fullmatch(name):
            raise PermissionError(errno.EPERM, "it may use no file outside the spool", "of the job")
        return SpoolStaging(self._path(name), attempt, job)

    def log_path(self, path: str) -> str | None:
        """Gives a log's full path, or None if it has gone with its jobs. A spooled one's is relative."""
        if os.path.isabs(path) and not self._is_confined:
            return path
        name, _, rest = path.partition("/")
        if rest != LOG or not _NAME.fullmatch(name):
            raise PermissionError(errno.EPERM, "it is outside the spool")
        return self._path(name, LOG) if os.path.isdir(self._path(name)) else None

    def _open_record(self, name: str) -> ReturnedFiles:
        return self._records.setdefault(name, ReturnedFiles(self._path(name)))

    def _path(self, name: str, *parts: str) -> str:
        if not _NAME.fullmatch(name):
            raise ProtocolError(f"{name!r:.80} is not a spool folder's name")
        return long_path(os.path.join(self._folder, name, *parts))

    def _outputs(self, request: SendOutputs | SendExcerpt) -> str:
        numbers = (request.proc, request.node)
        return self._path(request.name, *(str(each) for each in numbers if each is not None))

    async def _store_inputs(self, request: StoreInputs, call: Incoming) -> Done:
        folder, inputs = self._path(request.name), self._path(request.name, INPUTS)

        try:
            create_private_folder(folder)
            create_private_folder(inputs)
            received = await receive_files(call, partial(Names(_REMEDY).place, inputs), is_to_be_synced=True)
            for problem in received.unsent:
                raise Refused(Cause.INVALID, f"{problem.name} was not sent: {problem.cause}")
            for problem in received.unwritten:
                if problem.cause.endswith(_REMEDY):
                    name = problem.name.partition("/")[2]
                    raise Refused(
                        Cause.INVALID, f"{name}, in an input folder, cannot be spooled: {problem.cause}"
                    )
                raise OSError(problem.errno, problem.cause)
            await self._world.offload(
                partial(self._world.sync, *received.paths, inputs, folder, self._folder)
            )
        except OSError as error:
            raise Refused(Cause.UNAVAILABLE, f"the spool cannot be written: {error.strerror}") from None
        return Done()

    async def _send_outputs(self, request: SendOutputs, call: Incoming) -> Done:
        outputs = self._outputs(request)
        if not os.path.isdir(self._path(request.name)):
            raise Refused(Cause.UNKNOWN, "its files are no longer in the spool")
        await send_files(call, [Source(outputs, "", os.curdir)] if os.path.lexists(outputs) else [])
        return Done()

    async def _send_excerpt(self, request: SendExcerpt, call: Incoming) -> Done:
        name = posixpath.normpath(request.excerpt.name)
        if name.partition("/")[0] in ("", os.curdir, os.pardir):
            raise Refused(Cause.INVALID, "that is no file in the job's working folder.")
        try:
            path = Names(_REMEDY).place(self._outputs(request), split_name(name))
            await _send_bytes(call, path, request.excerpt.offset)
        except OSError as error:
            raise Refused(
                Cause.INVALID, f"the job has ended, and that is not among its outputs ({error.strerror})."
            ) from None
        return Done()

    async def _send_events(self, request: SendEvents, call: Incoming) -> Done:
        try:
            await _send_bytes(call, self._path(request.name, LOG), 0)
        except OSError as error:
            raise Refused(
                Cause.UNAVAILABLE, f"its spooled event log cannot be read: {error.strerror}"
            ) from None
        return Done()

    async def _list(self, request: ListSpool, call: Incoming) -> Done:
        if any(name.startswith(ARCHIVE_PREFIX) for name in _names_in(self._folder)):
            await call.send(encode(SpoolPart(ARCHIVE_PREFIX)))
        for name in filter(FOLDER_NAME.fullmatch, _names_in(self._folder)):
            await call.send(encode(SpoolPart(name)))
        for name in filter(_NAME.fullmatch, _names_in(self._folder)):
            await call.send(encode(SpoolPart(name)))
            procs = [int(each) for each in _names_in(self._path(name)) if re.fullmatch("[0-9]{1,9}", each)]
            for start in range(0, len(procs), _PROCS_PER_ITEM):
                await call.send(encode(SpoolPart(name, procs[start : start + _PROCS_PER_ITEM])))
        return Done()

    async def _clear(self, request: ClearSpool, call: Incoming) -> Done:
        name, procs = request.part.name, request.part.procs
        folder = os.path.join(self._folder, name) if FOLDER_NAME.fullmatch(name) else self._path(name)

        def clear() -> None:
            for path in [folder] if procs is None else [os.path.join(folder, str(proc)) for proc in procs]:
                _remove(path)

        try:
            await self._world.offload(clear)
        except OSError as error:
            self._context.log.warning("Cannot clear %s: %s", folder, error)
        return Done()


async def _send_bytes(call: Incoming, path: str, offset: int) -> None:
    with open(path, "rb") as file:
        size = os.fstat(file.fileno()).st_size
        file.seek(max(0, size + offset) if offset < 0 else min(offset, size))
        while data := file.read(CHUNK_BYTES):
            await call.send(data)


def _names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except OSError:
        return []


def _remove(path: str) -> None:
    with contextlib.suppress(FileNotFoundError):
        remove_tree(path)
