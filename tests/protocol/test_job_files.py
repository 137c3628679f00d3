"""A job's files, read by its submitter's rules, and arriving on a system with others."""

import contextlib
import errno
import os
import stat
import threading

import pytest

from pycondor.classad import ClassAd
from pycondor.config.paths import WINDOWS, long_path
from pycondor.daemons.core.jobs.job_files import runs_in_place
from pycondor.protocol.host import remove_tree, sync
from pycondor.protocol.transfer import Names
from pycondor.protocol.transfer import staging as staging_module
from pycondor.protocol.transfer.checkpoints import CheckpointPlan
from pycondor.protocol.transfer.job_files import JobFiles
from pycondor.protocol.transfer.returned_files import ReturnedFiles
from pycondor.protocol.transfer.spooling import input_key
from pycondor.protocol.transfer.staging import Staging

LISTS = {
    "Cmd": "bin\\run",
    "Out": "OUT",
    "Err": "out",
    "In": "nul",
    "TransferInput": "data\\a.csv,D:\\b.csv,c\\",
    "TransferOutput": "results\\r.txt",
    "TransferOutputRemaps": "results\\r.txt = x\\y.txt",
    "TransferCheckpoint": "state\\s",
    "SuccessCheckpointExitCode": 85,
}


@pytest.mark.parametrize(
    "home",
    [
        {"Iwd": "C:\\w"},
        {"Iwd": "\\\\host\\share"},
        {"Iwd": "/spool", "SUBMIT_Iwd": "C:\\w", "PycondorSpool": "1-a"},
    ],
)
def test_a_job_from_windows_is_read_by_its_rules(home):
    files = JobFiles.of(job := ClassAd(LISTS | home))
    assert [source.name for source in files.sources] == ["a.csv", "b.csv", "", "run"]
    assert (files.outputs, files.remaps) == (["results/r.txt"], {"results/r.txt": "x\\y.txt"})
    assert files.merges_stderr and not files.stdin.path and CheckpointPlan.of(job).files == ["state/s"]


def test_a_name_from_linux_may_hold_a_backslash():
    files = JobFiles.of(ClassAd(LISTS | {"Iwd": "/w"}))
    assert [source.name for source in files.sources] == ["data\\a.csv", "D:\\b.csv", "c\\", "bin\\run", "nul"]
    assert files.outputs == ["results\\r.txt"] and not files.merges_stderr


def test_both_systems_give_a_spooled_input_one_key():
    assert input_key("C:\\w\\sub\\..\\a") == input_key("C:/w/a") != input_key("C:/w/b")
    assert input_key("/w/sub\\..\\a") != input_key("/w/a")


@pytest.mark.parametrize(("iwd", "own"), [("/w", "LINUX"), ("C:\\w", "WINDOWS")])
@pytest.mark.parametrize("system", ["LINUX", "WINDOWS"])
def test_a_job_runs_in_place_only_on_its_own_system(iwd, own, system):
    job = ClassAd({"Iwd": iwd, "Cmd": "run", "FileSystemDomain": "lab"})
    assert runs_in_place(job, ClassAd({"FileSystemDomain": "lab", "OpSys": system})) == (system == own)


def test_windows_takes_a_name_again_but_not_another_spelling_of_it():
    names = Names("Rename it", WINDOWS)
    assert names.place("C:\\s", ["a", "Data"]) == names.place("C:\\s", ["a", "Data"])
    with pytest.raises(OSError, match=r"cannot tell it from a/Data, as it ignores case\. Rename it"):
        names.place("C:\\s", ["a", "data"])


def staging(folder, **attributes):
    return Staging(sync, "1", ClassAd({"Iwd": str(folder), "Cmd": "run", **attributes}))


def stage(outputs, name, text="new"):
    path = outputs.place(name.split("/"))
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(path, "w") as file:
        file.write(text)
    return path


def test_outputs_merge_into_folders_replace_read_only_files_and_may_have_long_paths(tmp_path):
    (tmp_path / "r" / "sub").mkdir(parents=True)
    (tmp_path / "r" / "sub" / "old").write_text("old")
    (tmp_path / "locked").write_text("old")
    (tmp_path / "locked").chmod(stat.S_IREAD)
    outputs, deep = staging(tmp_path, TransferOutputRemaps="junk = NUL"), "/".join(["d" * 100] * 3)
    paths = [stage(outputs, name) for name in ("r/sub/new", "locked", "junk", deep)]
    os.chmod(paths[0], stat.S_IREAD)
    outputs.make_durable(paths)
    outputs.publish()
    assert sorted(os.listdir(tmp_path)) == ["d" * 100, "locked", "r"]
    assert sorted(os.listdir(tmp_path / "r" / "sub")) == ["new", "old"]
    assert (tmp_path / "locked").read_text() == "new" and os.path.isfile(long_path(str(tmp_path / deep)))
    remove_tree(str(tmp_path))


@pytest.mark.windows_only
@pytest.mark.parametrize(
    "name", ["..\\up", "C:up", "a:stream", "CON", "dir/nul.txt", "dir/..\\..\\up", "taken.", "TAKEN"]
)
def test_an_output_that_windows_cannot_hold_is_refused_unless_it_is_remapped(tmp_path, name):
    outputs = staging(tmp_path)
    stage(outputs, "taken")
    with pytest.raises(OSError, match=r"Windows .*transfer_output_remaps"):
        stage(outputs, name)
    if "\\" not in name:
        remapped = staging(tmp_path, TransferOutputRemaps=f"{name} = plain")
        stage(remapped, name)
        remapped.publish()
        assert os.listdir(tmp_path) == ["plain"]


@pytest.mark.windows_only
def test_an_output_reaches_a_file_that_is_being_read_and_is_kept_if_that_is_locked(tmp_path):
    import win32file

    outputs = staging(tmp_path)
    for name in ("viewed", "locked"):
        (tmp_path / name).write_text("old")
        stage(outputs, name)
    lock = win32file.CreateFile(
        str(tmp_path / "locked"), win32file.GENERIC_READ, 0, None, win32file.OPEN_EXISTING, 0, None
    )
    with (
        open(tmp_path / "viewed") as viewed,
        pytest.raises(OSError, match="another program has it open") as raised,
    ):
        try:
            outputs.publish()
        finally:
            assert viewed.read() == "new"
    assert (raised.value.errno, raised.value.filename) == (
        errno.EBUSY,
        str(tmp_path / ".pycondor-1" / "locked"),
    )
    lock.close()
    outputs.publish()
    assert (tmp_path / "locked").read_text() == "new" and len(os.listdir(tmp_path)) == 2


def test_a_staging_whose_folder_does_not_answer_holds_up_no_other(tmp_path, monkeypatch):
    has_hung, may_answer = threading.Event(), threading.Event()

    def real_path(path, usual=staging_module.real_path):
        if path.endswith("dead"):
            has_hung.set()
            may_answer.wait(60)
        return usual(path)

    monkeypatch.setattr(staging_module, "real_path", real_path)
    (stuck := threading.Thread(target=staging(tmp_path / "dead").publish)).start()
    has_hung.wait()
    outputs = staging(tmp_path)
    stage(outputs, "result")
    outputs.publish()
    assert stuck.is_alive() and os.listdir(tmp_path) == ["result"]
    may_answer.set()
    stuck.join()


def test_a_records_folders_are_synced_until_that_has_once_succeeded(tmp_path):
    record, synced = ReturnedFiles(str(tmp_path / "spool" / "cluster")), []

    def sync(*paths):
        synced.append({os.path.basename(path) for path in paths} & {"spool", "cluster", "returned-files"})
        if len(synced) == 1:
            raise OSError(errno.EIO, "the disk has failed")

    for proc in range(3):
        job = ClassAd({"Iwd": str(tmp_path), "Cmd": "run", "ProcId": proc})
        outputs = Staging(sync, str(proc), job, record)
        with contextlib.suppress(OSError):
            outputs.make_durable([stage(outputs, f"out.{proc}")])
    assert synced == [{"spool", "cluster", "returned-files"}] * 2 + [{"returned-files"}]


def test_siblings_share_their_inputs_only_while_their_ads_agree_on_them():
    cluster = ClassAd({"Iwd": "/home", "Cmd": "run", "TransferInput": "a"})
    one, two, three = (
        JobFiles.of(ClassAd(own, parent=cluster))
        for own in ({"Out": "1"}, {"Out": "2"}, {"TransferInput": "b"})
    )
    assert (one.stdout.path, two.stdout.path) == ("1", "2") and one.sources is two.sources
    assert [source.name for source in three.sources] == ["b", "run"]
