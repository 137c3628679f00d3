import contextlib
import sqlite3

import pytest

from pycondor.daemons.core.runtime.context import CannotRun
from pycondor.daemons.schedd.storage.group_commit import Journal
from pycondor.daemons.schedd.storage.sqlite import SCHEMA_VERSION, Batch, Store


class Disk(contextlib.ExitStack):
    """As much of a World as the store uses."""

    def open_database(self, path):
        return self.enter_context(contextlib.closing(sqlite3.connect(path, isolation_level=None)))

    def sync(self, path):
        pass


@pytest.fixture
def disk():
    with Disk() as opened:
        yield opened


@pytest.fixture
def path(tmp_path):
    return tmp_path / "spool" / "queue.sqlite"


@pytest.mark.linux_only
def test_a_new_queue_is_private_and_states_its_version(disk, path):
    Store(disk, path)
    assert path.stat().st_mode & 0o077 == 0
    assert disk.open_database(path).execute("PRAGMA user_version").fetchone() == (SCHEMA_VERSION,)


def test_a_cluster_number_is_remembered_after_its_jobs_have_left(disk, path):
    store = Store(disk, path)
    store.commit(Batch(clusters=[(7, "user1", b"")], jobs=[(7, 0, b"idle", None)]))
    store.commit(Batch(finished=[(7, 0, b"done")]))
    disk.close()
    store = Store(disk, path)
    assert (store.last_cluster(), store.job_count()) == (7, 0)
    assert store.history_page(before=99, clusters=[7], size=10) == [(1, 7, 0, b"done")]


def test_only_the_jobs_asked_for_are_read_from_a_long_history(disk, path):
    store = Store(disk, path)
    store.commit(Batch(clusters=[(7, "user1", b"")], finished=[(7, proc, b"done") for proc in range(100)]))
    rows = store.history_page(before=999, clusters=[7], size=10, procs={3, 50})
    assert [row[2] for row in rows] == [50, 3]


def test_large_ads_are_stored_whole_and_in_order(disk, path):
    store, ads = Store(disk, path), [bytes([proc]) * 2**20 * (proc % 2) for proc in range(21)]
    store.commit(Batch(clusters=[(7, "user1", b"")], finished=[(7, *each) for each in enumerate(ads)]))
    assert [row[3] for row in store.history_page(before=99, clusters=[7], size=99)] == ads[::-1]


def test_a_batch_that_fails_changes_nothing(disk, path):
    store, event = Store(disk, path), (1, "user1", b"log", b"text")
    with pytest.raises(sqlite3.IntegrityError):
        store.commit(Batch(clusters=[(1, "user1", b"")], events=[event, event]))
    assert store.last_cluster() == 0


def from_the_future(path):
    with Disk() as disk:
        disk.open_database(path).execute(f"PRAGMA user_version = {SCHEMA_VERSION + 1}")


def overwritten(path):
    path.write_bytes(b"not a database\n" * 1000)


def cut_short(path):
    path.write_bytes(path.read_bytes()[:5000])


def with_a_garbled_ad(path):
    with Disk() as disk:
        Store(disk, path).commit(Batch(clusters=[(1, "user1", b"\xc1")], jobs=[(1, 0, b"\xc1", None)]))


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (from_the_future, "written by a later pycondor"),
        (overwritten, "Restore it from a backup"),
        (cut_short, "Restore it from a backup"),
        (with_a_garbled_ad, "Restore it from a backup"),
    ],
)
def test_a_queue_that_cannot_be_read_is_refused_and_left_untouched(disk, path, spoil, message):
    Store(disk, path)
    disk.close()
    spoil(path)
    before = path.read_bytes()
    with pytest.raises(CannotRun, match=message):
        Journal(disk, Store(disk, path)).recover()
    disk.close()
    assert path.read_bytes() == before


def test_a_path_too_long_for_sqlite_is_refused_with_the_remedy(tmp_path):
    with pytest.raises(CannotRun, match="Set SPOOL"):
        Store(None, tmp_path.joinpath(*["x" * 200] * 3, "queue.sqlite"))


def finish_cluster(store, id):
    store.commit(Batch(clusters=[(id, "user1", b"c" * 900)], jobs=[(id, 0, b"idle", None)]))
    store.commit(Batch(finished=[(id, 0, b"j" * 300)]))


@pytest.mark.heavy_io
def test_the_history_forgets_its_oldest_jobs_and_the_file_stops_growing(disk, path):
    sizes = []
    for first in (2, 402, 802):
        store = Store(disk, path)
        store.max_history_bytes = 100_000
        store.commit(Batch(clusters=[(1, "user1", b"stays")], jobs=[(1, 0, b"idle", None)]))
        for id in range(first, first + 400):
            finish_cluster(store, id)
        kept = [row[1] for row in store.history_page(before=10**6, clusters=None, size=1000)]
        assert kept == list(range(first + 399, first + 319, -1))
        assert (store.cluster(1), store.cluster(first)) == (("user1", b"stays"), None)
        disk.close()
        sizes.append(path.stat().st_size)
    assert sizes[2] <= sizes[0] + 8192 < 200_000


def test_a_cluster_number_outlasts_its_history(disk, path):
    store = Store(disk, path)
    store.max_history_bytes = 10
    finish_cluster(store, 7)
    assert (store.cluster(7), Store(disk, path).last_cluster()) == (None, 7)


@pytest.fixture
def crashed(disk, path, tmp_path):
    """A queue as a crash leaves it, with 20 clusters in its write-ahead log."""
    store = Store(disk, path)
    for id in range(1, 21):
        finish_cluster(store, id)
    for name in ("queue.sqlite", "queue.sqlite-wal"):
        (tmp_path / name).write_bytes((path.parent / name).read_bytes())
    return tmp_path / "queue.sqlite", tmp_path / "queue.sqlite-wal"


def overwrite(path, offset, count=16):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(b"\xa5" * count)


@pytest.mark.parametrize(("share", "count"), [(0, 4), (0.3, 1), (0.5, 20_000), (0.9, 16)])
def test_damage_in_the_write_ahead_log_is_not_taken_for_its_end(disk, crashed, share, count):
    queue, log = crashed
    overwrite(log, int(log.stat().st_size * share), count)
    before = queue.read_bytes(), log.read_bytes()
    with pytest.raises(CannotRun, match=r"-wal is damaged.*Restore it"):
        Store(disk, queue)
    assert (queue.read_bytes(), log.read_bytes()) == before


def test_a_torn_last_commit_is_no_damage(disk, crashed):
    queue, log = crashed
    overwrite(log, log.stat().st_size - 6000)
    assert Store(disk, queue).job_count() == 1


def test_a_log_without_its_queue_is_kept(disk, crashed):
    queue, log = crashed
    queue.write_bytes(b"")
    with pytest.raises(CannotRun, match="missing or empty"):
        Store(disk, queue)
    assert log.stat().st_size


def test_a_changed_byte_in_a_job_is_found(disk, path):
    Store(disk, path).commit(Batch(clusters=[(1, "user1", b"\x80")], jobs=[(1, 0, b"some arguments", None)]))
    disk.close()
    overwrite(path, path.read_bytes().index(b"arguments"), 1)
    with pytest.raises(CannotRun, match="checksum"):
        Journal(disk, Store(disk, path)).recover()
