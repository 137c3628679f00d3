"""Making a node from a backup, in a home that holds none. It blocks.

It only ever makes new files and folders, and first lists each in a mark. So a failure is undone at once, and
a crash by the next restore. No master starts while the mark is there.
"""

import contextlib
import json
import os
import shutil
import sqlite3
import tarfile
import time
from collections.abc import Iterable
from pathlib import Path

from ...config import ConfigError, knobs
from ...config.home import ROLES_FILE, machine_home
from ...config.paths import HERE
from ...protocol.formats.cluster_numbers import last_possible
from ...protocol.formats.home_locks import MASTER_LOCK, RESTORE_MARK, RESTORED_FILE, RESTORED_FORMAT, locked
from ...protocol.formats.queue_file import LAST_CLUSTER, MARK_SUFFIX, why_sqlite_is_unfit
from ...protocol.host import create_folder, create_private_folder, long_path, remove_tree, sync
from ...protocol.identity import Role
from ...protocol.util.files import write_whole
from ...protocol.util.private_folders import ensure_private_folder
from .._admin_results import Backup
from .._errors import PoolError
from .._rpc.connect import LocalNode
from .archive import ADDRESS, ASIDE, JOBS, KEYS, QUEUE, Manifest, opened
from .file_owners import give_to_owner, is_root, own_uid
from .previous_home import NODE_FILE, POOL_KEY_FILE, REGISTRY_FILE, PreviousHome

_MARK_FORMAT = 1

Folders = str | os.PathLike[str] | Iterable[str | os.PathLike[str]]


def restore(
    node: LocalNode, source: str | os.PathLike[str], previous: Folders = (), *, may_choose_home: bool = False
) -> Backup:
    if fault := why_sqlite_is_unfit():
        raise PoolError(f"nothing was restored: {fault}")
    path = Path(os.path.abspath(source))
    folders = [previous] if isinstance(previous, str | os.PathLike) else previous
    try:
        former = PreviousHome(Path(os.path.abspath(folder)) for folder in folders)
        with opened(path) as (manifest, tar, members):
            if may_choose_home and manifest.roles and is_root() and not node.has_role:
                node = LocalNode(machine_home(os.environ), node.transport)  # As root's master would choose.
            notes = _restore(_Restoration(node, tar, manifest, former), node.home, members)
    except BlockingIOError:
        raise PoolError(
            f"a master is running on {node.home}, or another restore is. "
            "Stop it and move that folder aside, or set PYCONDOR_HOME to a new one."
        ) from None
    except (OSError, tarfile.TarError, sqlite3.Error) as error:
        cause = getattr(error, "strerror", None) or error
        place = f" ({name})" if (name := getattr(error, "filename", None)) else ""
        raise PoolError(f"nothing was restored: {cause}{place}. Put that right, and try again.") from None
    return Backup(path=path, home=node.home, notes=[*notes, _age(manifest)], **vars(manifest))


def _restore(work: "_Restoration", home: Path, members: list[tarfile.TarInfo]) -> list[str]:
    ensure_private_folder(home, parents=True)
    if home.stat().st_uid != own_uid():
        raise PoolError(f"{home} belongs to another user. Restore as its owner, or set PYCONDOR_HOME.")
    ensure_private_folder(home / "run")
    with locked(home / MASTER_LOCK, wait=False):
        work.undo()
        try:
            notes = work.carry_out(members)
        except BaseException:
            work.undo()
            raise
        (home / RESTORE_MARK).unlink(missing_ok=True)
        sync(home / "run")
    return notes


class _Restoration:
    def __init__(
        self, node: LocalNode, tar: tarfile.TarFile, manifest: Manifest, previous: PreviousHome
    ) -> None:
        self._node, self._home, self._tar = node, node.home, tar
        self._manifest, self._previous = manifest, previous
        self._mark = node.home / RESTORE_MARK
        self._made: list[Path] = []
        self._files: list[Path] = []  # Those taken from the archive, which are synced together.
        self._folders: set[Path] = {node.home.parent}

    def carry_out(self, members: list[tarfile.TarInfo]) -> list[str]:
        def section(name: str) -> list[tuple[Path, tarfile.TarInfo]]:
            return [(Path(each.name).relative_to(name), each) for each in members if _section(each) == name]

        home = self._home
        for member in members:
            for cause in filter(None, map(HERE.why_unfit, member.name.split("/"))):
                raise PoolError(
                    f"nothing was restored: the backup holds {member.name!r:.200}, and {cause}. "
                    "Restore it on Linux."
                )
        self._refuse_if_used(home, [home / KEYS, home / ROLES_FILE])
        notes = self._put_configuration(section("config"), section("elsewhere"))
        (home / ADDRESS).unlink(missing_ok=True)
        create_private_folder(self._claim(home / KEYS))
        for name, member in section("node"):
            target = home / name if name.parts[0] == KEYS else self._claim(home / name)
            self._put(target, member, 0o644 if str(name) == ROLES_FILE else 0o600)
        self._previous.check_is_same_node(home / KEYS)
        if spooled := section("spool"):
            self._put_spool(self._spool(), spooled)
        sync(*self._files)
        if spooled and (queue := self._spool() / QUEUE).exists():
            notes += self._prepare_queue(queue)
        if Role.MANAGER in self._manifest.roles:
            notes += self._prepare_membership(home / KEYS)
        sync(*self._folders)
        for name, member in spooled if is_root() else ():
            if len(name.parts) == 2:  # Last of all, as its owner can then get inside.
                give_to_owner(folder := self._spool() / name, member)
                sync(folder)
        return notes

    def undo(self) -> None:
        if not self._mark.exists():
            return
        try:
            mark = json.loads(self._mark.read_bytes())
            if mark["format"] > _MARK_FORMAT:
                raise PoolError(f"A later pycondor began a restore in {self._home}. Finish it with that one.")
            made = [Path(name) for name in mark["made"]]
        except (ValueError, KeyError, TypeError):
            raise PoolError(f"{self._mark} is damaged. Move {self._home} aside, and try again.") from None
        for path in reversed(made):
            remove_tree(str(path))
        self._mark.unlink()

    def _claim(self, path: Path) -> Path:
        if os.path.lexists(path):
            raise PoolError(f"nothing was restored, as {path} is in the way. Move it aside.")
        self._made.append(path)
        write_whole(
            self._mark, json.dumps({"format": _MARK_FORMAT, "made": list(map(str, self._made))}), None
        )
        self._folders.add(path.parent)
        return path

    def _refuse_if_used(self, folder: Path, signs: list[Path]) -> None:
        for path in signs:
            with contextlib.suppress(OSError):
                path.rmdir()
            if os.path.lexists(path):
                raise PoolError(
                    f"{folder} holds a node's state already ({path.name}), and a restore overwrites nothing. "
                    "Move that folder aside, and name it with -previous, as it knows what has happened since."
                )

    def _put_configuration(
        self, own: list[tuple[Path, tarfile.TarInfo]], outside: list[tuple[Path, tarfile.TarInfo]]
    ) -> list[str]:
        home, notes = self._home, []
        kept = {name.parts[0] for name, _ in own if os.path.lexists(home / name.parts[0])}
        places = [(Path(ASIDE, name) if name.parts[0] in kept else name, member) for name, member in own]
        places += [(Path(ASIDE, name), member) for name, member in outside]
        for top in {name.parts[0] for name, _ in places}:
            self._claim(home / top)
        for name, member in places:
            for folder in reversed(name.parents[:-1]):
                (home / folder).mkdir(exist_ok=True)
                (home / folder).chmod(0o700 if folder.parts[0] == ASIDE else 0o755)
                self._folders.add(home / folder)
            self._put(home / name, member, member.mode & 0o755)
        notes += [f"Kept {home / name}; the backup's is in {home / ASIDE}." for name in sorted(kept)]
        notes += [f"/{name} was outside the home: copy it from {home / ASIDE}." for name, _ in outside]
        return notes

    def _spool(self) -> Path:
        try:
            return self._node.config()[knobs.SPOOL]
        except ConfigError as error:
            raise PoolError(
                f"nothing was restored, as the configuration cannot be used here: {str(error).rstrip('.')}. "
                f"If you write {self._home / 'condor_config'} first, it is kept in place of the backup's."
            ) from None

    def _put_spool(self, spool: Path, members: list[tuple[Path, tarfile.TarInfo]]) -> None:
        self._refuse_if_used(spool, [*sorted(spool.glob(f"{QUEUE}*")), spool / JOBS])
        (spool / QUEUE).with_suffix(MARK_SUFFIX).unlink(missing_ok=True)  # It counts another queue's commits.
        if missing := [each for each in (spool, *spool.parents) if not each.exists()]:
            self._claim(missing[-1])
            for folder in reversed(missing):
                create_private_folder(folder)
                folder.chmod(0o700 if folder == spool else 0o711)
            self._folders.update(missing)
        owners: dict[str, tarfile.TarInfo] = {}
        for name, member in members:
            path = spool / name if len(name.parts) > 1 else self._claim(spool / name)
            if name.parts[0] == JOBS and len(name.parts) > 1 and path.parent not in self._folders:
                raise PoolError(f"the backup lacks the folder of {member.name!r:.200}. Use another.")
            if member.isdir():
                reachable = long_path(str(path))
                if len(name.parts) == 1:
                    create_private_folder(reachable)
                else:  # On Windows it must inherit, as the service opens an owner's folder to its account.
                    create_folder(reachable, 0o700)
                os.chmod(reachable, member.mode & {1: 0o011, 2: 0}.get(len(name.parts), 0o777) | 0o700)
                self._folders.add(path)
            else:
                self._put(path, member, 0o600 if len(name.parts) == 1 else member.mode & 0o777)
            if is_root() and len(name.parts) == 2:
                owners[name.parts[1]] = member
            elif is_root() and len(name.parts) > 2:
                give_to_owner(path, owners[name.parts[1]])

    def _prepare_queue(self, queue: Path) -> list[str]:
        """Leaves the note that has the schedd review the jobs before any of them runs."""
        for suffix in ("-wal", "-shm"):
            self._claim(queue.with_name(QUEUE + suffix))
        with contextlib.closing(sqlite3.connect(queue)) as database, database:
            (last,) = database.execute(LAST_CLUSTER).fetchone()
            jobs = self._previous.compare_queue(database)
            # A number that was given out since the backup names outputs, which a new job would overwrite.
            last = max(
                last_possible(last, _age_s(self._manifest)), last_possible(self._previous.last_cluster, 0)
            )
            database.execute("UPDATE forgotten SET last_cluster = ?", (last,))
        sync(queue)
        note = queue.with_name(RESTORED_FILE)
        note.unlink(missing_ok=True)  # Of a queue that has been moved away.
        self._write_note(self._claim(note), jobs=jobs)
        return [
            "Before you start the master, make sure that users' folders are there: their event logs show "
            "which jobs have ended. Jobs that are still running go on.",
            "Jobs that cannot be shown to be still wanted come back held. `pycondor q -hold` says why, "
            "and `pycondor release -restored` releases them all.",
            f"Jobs submitted since are lost: submit them again. Cluster numbers go on from {last + 1}.",
        ]

    def _prepare_membership(self, keys: Path) -> list[str]:
        """Takes the previous home's record of who belongs, or leaves the note that keeps everyone out."""
        central = "Nodes go back to the central settings in the backup: see `pycondor central status`."
        if (later := self._previous.keys) and self._previous.has_later_membership(keys):
            for name in (NODE_FILE, POOL_KEY_FILE, REGISTRY_FILE, RESTORED_FILE):
                (keys / name).unlink(missing_ok=True)
                if (later / name).exists():
                    self._write(keys / name, (later / name).read_bytes())
            notes = [
                f"The pool keys and the record of tokens and nodes are those of {later.parent}.",
                central,
            ]
        else:
            if not (keys / RESTORED_FILE).exists():  # The backup itself may be of an unconfirmed manager.
                self._write_note(keys / RESTORED_FILE)
            notes = [central, "Nodes that have joined, or taken a new pool key, since must join again."]
            if later:
                notes.append(
                    f"The keys in {later} are damaged or older than the backup's, and were not used."
                )
        if (keys / RESTORED_FILE).exists():
            notes.append(
                "The backup may admit nodes and users that were revoked since, so the manager admits none "
                "until you run `pycondor token confirm`. Do that as soon as it has started: running jobs "
                "wait only until their leases end."
            )
        return notes

    def _write_note(self, path: Path, **fields: object) -> None:
        note = {"format": RESTORED_FORMAT, "created": self._manifest.created, **fields}
        self._write(path, json.dumps(note).encode())

    def _write(self, path: Path, data: bytes) -> None:
        with open(path, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            file.write(data)
        sync(path)
        self._folders.add(path.parent)

    def _put(self, path: Path, member: tarfile.TarInfo, mode: int) -> None:
        contents = self._tar.extractfile(member)
        assert contents
        reachable = long_path(str(path))
        with open(reachable, "xb", opener=lambda name, flags: os.open(name, flags, 0o600)) as file:
            shutil.copyfileobj(contents, file)
            file.flush()
            itself = file.fileno() if os.utime in os.supports_fd else reachable
            if member.mtime:
                os.utime(itself, (member.mtime, member.mtime))
            os.chmod(itself, mode)
        self._files.append(path)
        self._folders.add(path.parent)


def _section(member: tarfile.TarInfo) -> str:
    return member.name.partition("/")[0]


def _age_s(manifest: Manifest) -> int:
    return max(0, int(time.time()) - manifest.created)


def _age(manifest: Manifest) -> str:
    minutes = _age_s(manifest) // 60
    return f"The backup is {f'{minutes} min' if minutes < 120 else f'{minutes // 60} h'} old."
