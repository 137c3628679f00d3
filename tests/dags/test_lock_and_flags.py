"""A DAG's lock, and the flags of `submit-dag`, with no pool."""

from pathlib import Path

import pytest

from pycondor.classad import ClassAd
from pycondor.protocol.formats.dag_lock import DagLock, is_running, remove_unused_lock
from pycondor.protocol.transfer.earlier_errors import keep_error_file
from tests.dags.steps import write, write_step_files


@pytest.fixture(autouse=True)
def files(workplace):
    write_step_files()


def test_a_lock_keeps_two_apart_and_its_file_stays_until_the_dag_has_ended():
    with DagLock("t.dag"):
        with pytest.raises(BlockingIOError), DagLock("t.dag", patience_s=0):
            pass
        remove_unused_lock("t.dag")
        assert is_running("t.dag")
    assert Path("t.dag.lock").exists() and not is_running("t.dag")
    remove_unused_lock("t.dag")
    assert not Path("t.dag.lock").exists()


def test_several_files_are_one_dag_and_sub_dags_get_their_submit_files(cli):
    Path("b").mkdir()
    write(nodes="A")
    write("JOB A inner.dag.condor.sub", name="b/u.dag"), write("JOB A none NOOP", name="b/inner.dag")
    Path("lines").write_text("+Colour = 3\n")
    flags = ["-no_submit", "-usedagdir", "-do_recurse", "-insert_sub_file", "lines", "-notification", "never"]
    assert "2 node(s)" in cli("submit-dag", *flags, "t.dag", "b/u.dag").out
    assert "notification = never\n+Colour = 3\nqueue\n" in Path("t.dag.condor.sub").read_text()


@pytest.mark.parametrize(("name", "flag"), [("t.dag", "-update_submit"), ("u.dag", "-force")])
def test_an_edited_submit_file_is_replaced_only_when_asked_and_then_kept(cli, name, flag):
    write("SUBDAG EXTERNAL inner u.dag"), write(nodes="A", name="u.dag")
    words, file = ["submit-dag", "-no_submit", "-do_recurse", "t.dag"], Path(f"{name}.condor.sub")
    assert cli(*words).status == cli(*words).status == 0
    file.write_text(edited := "priority = 5\n" + file.read_text())
    assert "add -update_submit" in cli(*words).err and file.read_text() == edited
    assert cli(*words, flag).status == 0 and Path(f"{file}.old").read_text() == edited != file.read_text()


def test_a_dag_that_runs_itself_twice_is_refused_with_do_recurse(cli):
    write("SUBDAG EXTERNAL a t.dag", "SUBDAG EXTERNAL b t.dag")
    assert "runs itself" in cli("submit-dag", "-no_submit", "-do_recurse", "t.dag").err


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ("-Valgrind", "does not support HTCondor's -valgrind"),
        ("-schedd-address-file f", "with -name"),
        ("-SubmitMethod 0", "can only be 1"),
        ("-debug 8", "from 0 to 7"),
        ("-force -DoRecovery", "cannot be used together"),
        ("-outfile_dir missing", "Make that folder"),
        ("-load_save missing", "missing"),
        ("-append queue", "no queue line"),
        ("-append a=1\nqueue", "no queue line"),
        ("-notification sometimes", "sometimes"),
    ],
)
def test_a_faulty_flag_leaves_nothing_written(cli, flags, words):
    write(nodes="A")
    status, _, err = cli("submit-dag", "-no_submit", *flags.split(" "), "t.dag")
    assert status == 1 and words in err and not Path("t.dag.condor.sub").exists()


def test_the_copy_of_an_error_file_is_no_program():
    """Root's manager copies files whose modes a job under a spare account has chosen."""
    Path("err").write_text("text"), Path("err").chmod(0o6700)
    assert Path(keep_error_file("err", ClassAd())).stat().st_mode & 0o7111 == 0
