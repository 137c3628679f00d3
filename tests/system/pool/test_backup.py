"""Losing a node, and bringing it back."""

import asyncio
import contextlib
import hashlib
import io
import os
import shutil
import sqlite3
import tarfile

import psutil
import pytest

from pycondor.client import AsyncPool, Pool, PoolError
from pycondor.client._backup import restore
from pycondor.daemons.schedd.storage.sqlite import Batch, Store
from pycondor.protocol.formats.home_locks import BACKUP_LOCK, RESTORE_MARK, locked
from tests.daemons.schedd.test_storage import Disk
from tests.pool.harness import SANDBOXED, Node, is_alive, lines, names, until


def lose(node):
    processes = node.processes()
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.kill()
    until(lambda: not any(map(is_alive, processes)))
    shutil.rmtree(node.home)


def spooled(user, body, **commands):
    description = {"executable": str(user.script(body)), "initialdir": str(user.folder), "output": "spooled"}
    return user.pool.submit(description | commands, spool=True)


def test_a_lost_manager_comes_back_with_its_workers_jobs_and_history(site):
    manager = site.found()
    worker, user = site.join("worker"), site.user(manager)
    done = user.run("true", **SANDBOXED)
    running = user.submit("pause gate; echo adopted", log="log", **SANDBOXED)
    user.write("input", "from the spool\n")
    held = spooled(user, "cat input", transfer_input_files="input", hold="true")
    user.started(running)
    made = manager.command("pycondor", "backup", archive := site.root / "cm.backup")
    assert "2 queued job(s)" in made.stdout, made.stderr
    assert archive.stat().st_mode & 0o777 == 0o600
    assert "a master is running" in manager.command("pycondor", "restore", archive).stderr

    lose(manager)
    user.resume()
    restored = manager.command("pycondor", "restore", archive)
    assert "come back held" in restored.stdout, restored.stderr
    assert manager.start().pool.confirm_restore().witnesses == ("worker",)
    assert user.finished(running)["NumJobStarts"] == 1
    assert (user.read("out"), user.events()) == ("adopted\n", [0, 1, 5])
    assert user.pool.history(done["ClusterId"])
    user.pool.release(held)
    until(lambda: user.pool.jobs(held, constraint="JobStatus == 4"))
    user.pool.transfer_data(held)
    assert user.read("spooled") == "from the spool\n"
    assert worker.master.poll() is None


def test_a_jobs_files_outlast_the_backup_and_come_back_in_another_spool(new_node, user_of, tmp_path):
    node = new_node().start()
    user = user_of(node)
    job, removed = user.submit("pause gate", **SANDBOXED), spooled(user, "true", hold="true")
    user.started(job)
    node.pool.backup(tmp_path / "backup")
    with locked(node.home / BACKUP_LOCK, wait=True):
        node.pool.remove(removed)
        user.resume()
        user.finished(job)
        assert list(node.home.glob("spool/jobs/*/*/inputs/*"))
    assert user.run("true")["ClusterId"] == 3
    until(lambda: not list(node.home.glob("spool/jobs/*/*")))
    node.stop()

    again = new_node("elsewhere", SPOOL=tmp_path / "other" / "spool")
    assert "Kept" in asyncio.run(AsyncPool(again.home).restore(tmp_path / "backup")).notes[0]
    user.pool = again.start().pool
    assert user.held(job)["HoldReasonCode"] == 900
    assert list(tmp_path.glob("other/spool/jobs/*/*/inputs/*"))
    assert user.run("true")["ClusterId"] > 100_000


def test_checkpoints_outlast_the_loss_of_the_queue_and_of_the_node(new_node, user_of, tmp_path):
    node = new_node().start()
    user = user_of(node)
    job = user.submit(
        """
        step=$(cat state 2> /dev/null || echo 0); echo "from $step"
        echo $((step + 1)) > state
        [ $step = 2 ] && pause first
        [ $step = 4 ] && pause second && exit
        exit 85
        """,
        checkpoint_exit_code=85,
        transfer_checkpoint_files="state",
        **SANDBOXED,
    )
    until(lambda: node.pool.jobs(job, constraint="CheckpointNumber == 1"))
    assert node.pool.backup(tmp_path / "backup").notes == []
    user.resume("first")
    until(lambda: node.pool.jobs(job, constraint="CheckpointNumber == 3"))
    node.stop()

    for path in node.home.glob("spool/queue.sqlite*"):
        path.write_bytes(b"")
    assert not node.start().pool.jobs()
    (kept,) = node.home.glob("spool/jobs.without-queue.1/*/checkpoints-*")
    assert "3.checkpoint" in names(kept)
    assert any(str(kept.parents[1]) in entry for entry in node.complaints())

    lose(node)
    node.pool.restore(tmp_path / "backup")
    user.resume("second")
    node.start()
    user.held(job)
    node.pool.release(job)
    user.finished(job)
    assert user.read("out") == "".join(f"from {step}\n" for step in range(5))
    assert len(lines(user.signs / "first.reached")) == 2
    assert node.complaints() == []


@pytest.fixture
def stopped(tmp_path):
    """As much of a node as a backup reads, with a user who has left traps in the spool."""
    node = Node(tmp_path / "stopped")
    folder = node.home / "spool" / "jobs" / "user1:example.org" / "1-ab"
    folder.mkdir(parents=True)
    (node.home / "keys").mkdir()
    (node.home / "keys" / "pool.json").write_text("{}")
    (tmp_path / "secret").write_text("not for the backup")
    (folder / "input").write_text("data")
    (folder / "link").symlink_to(tmp_path / "secret")
    (folder / "linked folder").symlink_to(tmp_path)
    os.mkfifo(folder / "pipe")
    if os.geteuid() == 0:
        os.link(tmp_path / "secret", folder / "hard link")
        for path in (folder.parent, folder, folder / "input"):
            os.chown(path, 61001, 61001)
    return node


def test_owners_are_kept_and_links_are_not_followed(stopped, tmp_path):
    backup = stopped.pool.backup(tmp_path / "backup")
    assert b"not for the backup" not in backup.path.read_bytes()
    assert sum("it is a link" in note for note in backup.notes) == 2
    Pool(tmp_path / "new").restore(backup.path)
    (folder,) = tmp_path.glob("new/spool/jobs/*/*")
    assert (names(folder), (folder / "input").read_text()) == (["input"], "data")
    owners = {path.stat().st_uid for path in (folder.parent, folder, folder / "input")}
    assert owners == {os.geteuid() or 61001}


def test_restored_files_are_synced_together(stopped, tmp_path, monkeypatch):
    for number in range(100):
        (stopped.home / "keys" / f"{number}.json").write_text("{}")
    backup, syncs = stopped.pool.backup(tmp_path / "backup"), []
    monkeypatch.setattr(restore, "sync", lambda *paths: syncs.append(paths))
    monkeypatch.setattr(os, "fsync", lambda descriptor: syncs.append(()))
    Pool(tmp_path / "new").restore(backup.path)
    restored = {path for folder in ("keys", "spool") for path in (tmp_path / "new" / folder).rglob("*")}
    assert restored <= set().union(*syncs)
    assert len(syncs) < 20


def test_nothing_is_overwritten_but_an_earlier_backup(stopped, tmp_path):
    with pytest.raises(PoolError, match="not an earlier backup"):
        stopped.pool.backup(tmp_path / "secret")
    for _ in range(2):
        stopped.pool.backup(tmp_path / "backup")
    with pytest.raises(PoolError, match="overwrites nothing"):
        stopped.pool.restore(tmp_path / "backup")
    sharing = Node(tmp_path / "sharing", SPOOL=stopped.home / "spool")
    with pytest.raises(PoolError, match="overwrites nothing"):
        sharing.pool.restore(tmp_path / "backup")
    assert names(sharing.home) == ["condor_config", "run"]
    assert names(stopped.home / "keys") and list(stopped.home.glob("spool/jobs/*/*/input"))


def test_a_killed_backup_leaves_nothing_after_the_next(stopped, tmp_path):
    if not (child := os.fork()):
        tarfile.TarFile.close = lambda _: os._exit(0)
        try:
            stopped.pool.backup(tmp_path / "backup")
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0 and list(tmp_path.glob(".pycondor-*/draft"))
    stopped.pool.backup(tmp_path / "backup")
    assert not list(tmp_path.glob(".pycondor-*"))


def test_a_damaged_queue_neither_replaces_a_good_backup_nor_is_harmed(stopped, tmp_path):
    queue, log = (stopped.home / "spool" / name for name in ("queue.sqlite", "queue.sqlite-wal"))
    with Disk() as disk:
        Store(disk, queue).commit(Batch(jobs=[(1, 0, b"some arguments", None)]))
        logged = log.read_bytes()
    good = stopped.pool.backup(tmp_path / "backup").path.read_bytes()
    for data, log_data in ((queue.read_bytes().replace(b"arguments", b"arguMents"), b""), (b"", logged)):
        queue.write_bytes(data), log.write_bytes(log_data)
        with pytest.raises(PoolError, match="keep your earlier backups"):
            stopped.pool.backup(tmp_path / "backup")
        assert [path.read_bytes() for path in (queue, log, tmp_path / "backup")] == [data, log_data, good]


def with_member(name, kind=tarfile.REGTYPE):
    def spoil(data):
        changed = io.BytesIO()
        with tarfile.open(fileobj=io.BytesIO(data)) as old, tarfile.open(fileobj=changed, mode="w") as new:
            for member in old:
                new.addfile(member, old.extractfile(member))
            extra = tarfile.TarInfo(name)
            extra.type, extra.linkname = kind, "../../../../secret"
            new.addfile(extra)
        return resealed(changed.getvalue())

    return spoil


def resealed(body):
    return body + f"\npycondor backup, sha256 {hashlib.sha256(body).hexdigest()}\n".encode()


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda data: data[:-1000], "cut short"),
        (lambda data: data.replace(b"data", b"dada"), "does not match its checksum"),
        (lambda data: resealed(data.replace(b'"format": 1', b'"format": 9')), "later pycondor"),
        (lambda data: resealed(b"not a tar file"), "not made by"),
        (with_member("config/../../escaped"), "it holds"),
        (with_member("config/run/master.lock"), "it holds"),
        (with_member("spool/jobs/user1:example.org/link", tarfile.SYMTYPE), "it holds"),
        (with_member("spool/jobs/user1:example.org/link", tarfile.LNKTYPE), "it holds"),
        (with_member("spool/jobs/user2/file"), "lacks the folder"),
        (with_member("spool/jobs/user1:example.org/1-ab/input"), "nothing was restored"),
    ],
)
def test_a_bad_backup_restores_nothing(stopped, tmp_path, spoil, message):
    path = stopped.pool.backup(tmp_path / "backup").path
    path.write_bytes(spoil(path.read_bytes()))
    with pytest.raises(PoolError, match=message):
        Pool(tmp_path / "new").restore(path)
    assert {each.name for each in tmp_path.glob("new/**/*")} <= {"run", "master.lock"}


def test_a_restore_that_was_killed_stops_the_master_and_can_be_repeated(stopped, new_node, tmp_path):
    path, node = stopped.pool.backup(tmp_path / "backup").path, new_node()
    if not (child := os.fork()):
        shutil.copyfileobj = lambda source, file: "pool.json" in str(file.name) and os._exit(0)
        try:
            node.pool.restore(path)
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0
    assert "has not finished" in node.refusal()
    mark = (node.home / RESTORE_MARK).read_text()
    (node.home / RESTORE_MARK).write_text(mark.replace('"format": 1', '"format": 2'))
    with pytest.raises(PoolError, match="A later pycondor"):
        node.pool.restore(path)
    (node.home / RESTORE_MARK).write_text(mark)
    node.pool.restore(path)
    assert (node.home / "keys" / "pool.json").read_text() == "{}"
    assert not (node.home / RESTORE_MARK).exists()


def test_a_submit_node_comes_back_in_another_home_and_a_manager_at_another_address(site):
    manager = site.found("manager")
    submitter = site.join("submitter", "submit,execute")
    user = site.user(submitter)
    job = user.submit("echo kept", hold="true", **SANDBOXED)
    for name, node in (("submitter", submitter), ("cm", manager)):
        node.pool.backup(site.root / f"{name}.backup")
        lose(node)

    manager = site.node("cm2", NETWORK_INTERFACE="127.0.0.2", COLLECTOR_PORT=0, CCB_PORT=0)
    manager.pool.restore(site.root / "cm.backup")
    address = (manager.start().home / "run" / "collector.address").read_text().strip()
    manager.pool.confirm_restore()
    submitter = site.node("submitter", CONDOR_HOST=f"127.0.0.2:{address.rpartition(':')[2]}")
    user.pool = submitter.pool
    user.pool.restore(site.root / "submitter.backup")
    submitter.start().pool.release(job)
    user.finished(job)
    assert user.read("out") == "kept\n"


def test_a_store_that_stays_locked_ends_the_backup_and_frees_its_lock(stopped, tmp_path, monkeypatch):
    monkeypatch.setattr("pycondor.client._backup.create._LOCK_TIMEOUT_S", 0.1)
    with contextlib.closing(sqlite3.connect(stopped.home / "keys" / "tokens.sqlite")) as store:
        store.execute("BEGIN EXCLUSIVE")
        with pytest.raises(PoolError, match=r"tokens\.sqlite cannot be copied: database is locked\. Look"):
            stopped.pool.backup(tmp_path / "backup")
    assert not list(tmp_path.glob("*backup*"))
    assert stopped.pool.backup(tmp_path / "backup").path.exists()
