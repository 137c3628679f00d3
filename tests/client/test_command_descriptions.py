"""What a command after `--`, `-after` and a file of the wrong kind come to. These need no pool."""

import os
from pathlib import Path

import pytest

from pycondor.client import Description, Pool
from pycondor.client.cli.args.given_file import Kind, kind_of
from pycondor.config.errors import SubmitError
from pycondor.config.job_text import job_arguments, job_environment
from tests.client.commands import write_submit_file


def jobs_of(command, commands=None, **options):
    return Pool().dry_run(Description.from_command(command, commands, **options)).jobs


def test_only_the_users_own_macros_are_replaced_in_words():
    words = ["$(f)", "$Fn(f).$(Process)", "$(seed)", "$(date)", "$(cat $(f))", "$ENV(HOME)", "$(DOLLAR)(f)"]
    (job,) = jobs_of(["echo", *words], {"seed": 7}, items=[{"f": "it's a.dat"}])
    assert job_arguments(job) == [
        *("it's a.dat", "it's a.0", "7", "$(date)", "$(cat it's a.dat)", "$ENV(HOME)", "$(f)")
    ]


def test_the_lines_of_a_list_are_plain_text():
    Path("list").write_text("it's $(Process)\n")
    assert job_arguments(jobs_of(["echo", "$(line)"], queue="line from list")[0]) == ["it's $(Process)"]


def test_a_queue_variable_with_a_commands_name_does_not_replace_the_words():
    (job,) = jobs_of(["echo", "-n", "$(arguments)"], queue="arguments in (a)")
    assert job_arguments(job) == ["-n", "a"]


def test_a_command_has_the_environment_and_files_unless_told_otherwise(monkeypatch):
    monkeypatch.setenv("MARK", "a b")
    (job,) = jobs_of(["true"], {"stdout": "mine"})
    assert (job["Out"], job["Err"], job_environment(job)["MARK"]) == ("mine", "pycondor-1.0.err", "a b")
    assert job_environment(jobs_of(["true"], append=["getenv = false"])[0]) == {}


def test_the_users_own_program_and_the_files_that_it_names_travel():
    Path("data").mkdir()
    for name in ("fit", "sort", "data/a.csv", "b.csv", "../outside"):
        Path(name).write_text("#!/bin/sh\n")
    (job,) = jobs_of(["./fit", "data/a.csv", "--also=b.csv", "data", "../outside", "new.csv"])
    assert (job["TransferInput"], job.get("TransferExecutable", True)) == ("data/a.csv,b.csv", True)
    assert [jobs_of([name])[0].get("TransferExecutable") for name in ("cat", "/bin/cat")] == [False, False]
    assert jobs_of(["sort"])[0]["Cmd"].endswith("/bin/sort")


def test_a_command_is_a_list_of_words():
    with pytest.raises(TypeError, match="list of words"):
        Description.from_command("ls -l")
    with pytest.raises(SubmitError, match="args cannot be set for a command"):
        Description.from_command(["ls"], {"args": "-l"})


@pytest.mark.parametrize(
    ("words", "said"),
    [
        ("run --", "no program follows"),
        ("run job.sub -- true", "either a submit file or a command"),
        ("run echo hi", "put `--` before its name"),
        ("run -force job.sub", "-force is for a DAG"),
        ("run work.dag x=1", "Leave out 'x=1'"),
        ("submit fit.py a", "Use `pycondor submit -- python3 fit.py a`"),
        ("submit work.dag", "Use `pycondor submit-dag work.dag`"),
        ("submit -interactive -dry-run - -- true", "use `pycondor run -- COMMAND`"),
        ("submit -dry-run - -after , -- true", "-after is not a list of jobs"),
    ],
)
def test_mistakes_are_explained(cli, words, said):
    Path("fit.py").write_text("import queue\nqueue.Queue()\n")
    Path("work.dag").write_text("JOB a job.sub\n")
    write_submit_file("executable = /bin/true")
    status, _, err = cli(*words.split())
    assert (status, said in err) == (1, True), err


@pytest.mark.parametrize(
    ("name", "text", "kind"),
    [
        ("job", "#!/usr/bin/env condor_submit\ninclude : other\n", Kind.SUBMIT_FILE),
        ("job.sh", "#!/bin/sh\nexecutable = x\nqueue 2\n", Kind.SUBMIT_FILE),
        ("job.sub", "executable = x\nqueue a from (\njob one two\n)\n", Kind.SUBMIT_FILE),
        ("job", "#!/bin/sh\nexecutable=x\nrun $executable\n", Kind.SCRIPT),
        ("flow", "JOB a {\nexecutable = x\nqueue\n}\nJOB b b.sub\n", Kind.DAG),
    ],
)
def test_a_files_kind_goes_by_its_contents(name, text, kind):
    Path(name).write_text(text)
    assert kind_of(name) is kind


def test_after_flags_and_commands_set_one_list_for_the_cluster(cli):
    out = cli(
        "submit", "-dry-run", "-", "-after", "12,13.2", "-after", "my fit", "-after-any", 7, "--", "true"
    )
    assert {'AfterJobs = "12,13.2,my fit"', 'AfterAnyJobs = "7"'} <= set(out.out.splitlines())
    (job,) = jobs_of(["true"], {"after": "12 13, fit", "after_any": [3, 4]})
    assert (job["AfterJobs"], job["AfterAnyJobs"]) == ("12,13,fit", "3,4")
    with pytest.raises(SubmitError, match="after must be the same for all jobs"):
        jobs_of(["true"], {"after": "1$(Process)"}, count=2)


def test_a_file_may_still_have_a_macro_named_after():
    text = "executable = /bin/echo\narguments = $(after)\nqueue after in (1, 2)"
    jobs = Pool().dry_run(Description.from_text(text)).jobs
    assert [(job["Args"], "AfterJobs" in job) for job in jobs] == [("1", False), ("2", False)]


def test_copy_to_spool_says_when_there_is_nothing_to_copy_and_a_dry_run_copies_nothing():
    assert "has no effect" in Pool().dry_run({"shell": "true", "copy_to_spool": True}).warnings[0]
    Path("fit").write_text("#!/bin/sh\n")
    assert Pool().dry_run({"executable": "fit", "copy_to_spool": True}).warnings == ()
    assert os.listdir() == ["fit"]
