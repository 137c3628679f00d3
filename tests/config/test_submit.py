import os
import re

import pytest

from pycondor.classad import UNDEFINED, ClassAd, Expr
from pycondor.config.job_text import job_arguments, job_environment
from pycondor.config.submit import SubmitDescription, SubmitError, complete_job_ad
from pycondor.config.submit.commands import BY_SPELLING, COMMANDS, OTHER_COMMANDS, Support
from pycondor.config.submit.values import READERS

PLATFORM = '(TARGET.Arch == "X86_64") && (TARGET.OpSys == "LINUX")'
SIZES = "(TARGET.Disk >= RequestDisk) && (TARGET.Memory >= RequestMemory)"
SHARED = "(TARGET.FileSystemDomain == MY.FileSystemDomain)"


def test_jobs_own_only_what_differs(folder):
    folder.write("in.txt", "x" * 3000)
    cluster, jobs, warnings = folder.submit("queue transfer_input_files, priority from (\nin.txt 1\n, 1\n)")
    assert (cluster["ClusterId"], cluster["Owner"], cluster["QDate"]) == (7, "user1", 1000)
    assert (cluster["DiskUsage"], "ProcId" in cluster, warnings) == (3, False, [])
    assert jobs[0].own() == {"ProcId": 0}
    assert jobs[1].own() == {"ProcId": 1, "TransferInput": UNDEFINED, "DiskUsage": 1}


def test_a_custom_attribute_overrides_a_command_in_every_job(folder):
    jobs = folder.submit("request_memory = 1$(Process)\n+requestmemory = 5\nqueue 2").jobs
    assert [job["RequestMemory"] for job in jobs] == [5, 5]


def test_an_item_may_refer_to_other_macros(folder):
    folder.write("items", "$(stem)-$(Process)\nplain\n")
    jobs = folder.submit("stem = s\narguments = $(x)\nqueue x from items").jobs
    assert [job_arguments(job) for job in jobs] == [["s-0"], ["plain"]]


def test_a_matched_file_name_is_taken_literally(folder):
    folder.write("$(Process).dat")
    assert folder.submit("queue input matching *.dat").jobs[0]["In"] == "$(Process).dat"


def test_a_random_value_is_drawn_for_each_job(folder):
    jobs = folder.submit("+Seed = $RANDOM_INTEGER(0, 1000000000000)\nqueue 3").jobs
    assert len({job["Seed"] for job in jobs}) == 3


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("", f"{PLATFORM} && {SIZES} && ({SHARED} || (TARGET.HasFileTransfer))"),
        (
            "request_cpus = 2\nrequest_Seats = 1\nshould_transfer_files = NO",
            f"{PLATFORM} && {SIZES} && (TARGET.Cpus >= RequestCpus) && (TARGET.Seats >= RequestSeats)"
            f" && {SHARED}",
        ),
        (
            'requirements = OpSysAndVer == "Debian12" || Arch == "x"\nshould_transfer_files = YES\n'
            "request_disk = 0\nrequest_memory = undefined",
            '(OpSysAndVer == "Debian12" || Arch == "x") && (TARGET.HasFileTransfer)',
        ),
    ],
)
def test_generated_requirements(folder, text, expected):
    assert str(folder.submit(text).cluster_ad["Requirements"]) == expected


def test_getenv_leaves_out_the_join_token(folder):
    environ = {"A": "it's so", "PYCONDOR_JOIN": "token", "TWO_LINES": "a\nb"}
    assert job_environment(folder.submit("getenv = true", environ=environ).jobs[0]) == {"A": "it's so"}


REFUSALS = {
    "request_memory = 1,5GB": "decimal point",
    "request_memory = 1,024": "thousands separator",
    "request_memory = -1": "zero or more",
    'request_memory = "2GB"': "zero or more",
    "request_cpus = 1/0": "zero or more",
    "request_memory = 2GB # plenty": "Move the comment",
    "request_memroy = 2GB": "Did you mean request_memory?",
    "request_cpu = 2": "Did you mean request_cpus?",
    "requirements = Name == \u201cx\u201d": "curly quotes",
    "input = dta.txt": "Did you mean 'data.txt'?",
    "input = sub": "is a folder",
    "transfer_input_files = data.txt, absent": "absent' does not exist",
    "transfer_input_files = *.txt": "Wildcards are not expanded",
    "output = ~/out": "A ~ is not expanded",
    "output = a.sh/new/out": "a.sh' is a file, not a folder",
    "error = sub": "is a folder",
    "log = data.txt/log": "is a file",
    "output_destination = results": "is a URL",
    "transfer_plugins = s3": "scheme = program",
    "cron_minute = 60": "numbers from 0 to 59",
    "initialdir = data.txt": "is a file",
    "executable = sub": "is a folder",
    "output = out$(Process)\nqueue 200": "out150' is a folder",
    "universe = java": "the java universe is not supported",
    "output = osdf://store/file": "a URL as the output, error or log is not supported",
    "kill_sig = SIGNONE": "is not a signal",
    "queue 1000000000000": "the limit for one submission is 1,000,000",
    "queue -1": "not a number of jobs",
    "queue x form data.txt": "not a number of jobs",
    "queue x in [::0] (a)": "step",
    "queue a, b from (1;2)": "semicolons",
    "qeue 5": "Did you mean queue",
}


@pytest.mark.parametrize("text", REFUSALS)
def test_a_refusal_names_the_line_and_cause(folder, text):
    for name in ("data.txt", "sub/x", "out150/x"):
        folder.write(name)
    assert re.match(r"job\.sub:2: .*" + re.escape(REFUSALS[text]), folder.refusal(text))


@pytest.mark.linux_only
def test_an_unwritable_output_folder_is_refused(folder, monkeypatch):
    folder.write("locked/x")
    # Permissions do not bind root, who may be running the tests.
    monkeypatch.setattr(os, "access", lambda path, mode: not path.endswith("locked"))
    assert "you may not write in the folder" in folder.refusal("output = locked/out")


def test_a_misspelt_executable_command_is_pointed_out(folder):
    with pytest.raises(SubmitError, match=r"job\.sub:1: .*Did you mean executable\?"):
        folder.expand(
            SubmitDescription.from_text("exectuable = a.sh\nqueue", name="job.sub", cwd=folder.path)
        )


def test_a_dry_run_skips_file_checks_and_only_warns_of_the_unsupported(folder):
    submission = folder.submit("universe = java\ninput = absent\noutput = absent/out", dry_run=True)
    assert submission.cluster_ad["JobUniverse"] == 10
    assert [warning[:28] for warning in submission.warnings] == ["job.sub:2: the java universe"]


WARNINGS = {
    "concurrency_limits = matlab\nuniverse = local": "no effect on a job that takes no slot",
    "ouptut = x": "Did you mean output?",
    "memory = 2GB": "Did you mean request_memory?",
    "output = o.$(Proces).txt": "Did you mean $(process)?",
    "arguments = $(pwd)": "unset macro",
    "stack_size = 1": "stack_size is not supported",
    "log_xml = true\nqueue 3": "log_xml is not supported",
    "+UserLogUseXML = true": "+UserLogUseXML is not supported",
    "stdout = a\noutput = b": "output is set too",
    "request_cpus = two": "read as an attribute",
    "request_disk = 1GB, 4GB": "a list of disk sizes",
    "transfer_executable = no": "Write true or false",
    '+Owner = "root"': "the queue sets it",
    "queue argumnets in (a)": "Did you mean arguments?",
    "queue arguments from (\narguments\n1\n)": "looks like a heading",
    "queue input matching *.absent": "queues no jobs",
}


@pytest.mark.parametrize("text", WARNINGS)
def test_nothing_is_ignored_in_silence(folder, text):
    (warning,) = folder.submit(text).warnings
    assert re.match(r"job\.sub:2: .*" + re.escape(WARNINGS[text]), warning)


def test_a_line_after_the_last_queue_is_pointed_out(folder):
    assert folder.submit("queue\noutput = late").warnings == [
        "job.sub:3: output has no effect after the last queue statement. Move it above."
    ]


def test_asking_for_what_happens_anyway_draws_no_warning(folder):
    text = "notification = NEVER\nlog_xml = False\nmachine_count = 1\nskip_filechecks = true\nrank ="
    assert folder.submit(f"{text}\narguments = $(optional)").warnings == []


SAMPLES = {"boolean": "true", "signal": "9", "limits": "db"}


@pytest.mark.parametrize(
    "command", [c for c in COMMANDS.values() if c.support != Support.YES], ids=lambda c: c.name
)
def test_every_unsupported_command_is_named(folder, command):
    text = f"docker_image = x\nuniverse = docker\n{command.name} = {SAMPLES.get(command.reader, '3')}"
    warnings = folder.submit(text, dry_run=True).warnings
    assert any(warning.startswith(f"job.sub:4: {command.name} is not supported") for warning in warnings)


def test_the_command_table_is_consistent():
    for command in COMMANDS.values():
        assert command.reader == "rule" or (command.reader in READERS and command.attribute)
        assert all(BY_SPELLING[spelling] is command for spelling in command.spellings)
    assert not OTHER_COMMANDS & BY_SPELLING.keys()


@pytest.mark.parametrize("encoding", ["utf-16", "utf-8-sig"])
def test_an_item_file_reads_the_same_however_it_is_saved(folder, encoding):
    folder.write("items.csv", "é,\xa01\r\n,\r\n\r\nb\t2\r\n".encode(encoding))
    jobs = folder.submit("arguments = $(y) $(x)\nqueue x, y from items.csv").jobs
    assert [job_arguments(job) for job in jobs] == [["1", "é"], ["2", "b"]]


@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ("# doses\n1,2", "has no comments"),
        ('"a b",2', "do not group"),
        ("Doses\n1,2\n3,4", "too few fields"),
        ("1,2,\n3,4,", "part of the last variable"),
    ],
)
def test_an_item_file_that_is_probably_misread_draws_a_warning(folder, rows, cause):
    folder.write("items.txt", rows)
    (warning,) = folder.submit("description = $(x) $(y)\nqueue x, y from items.txt").warnings
    assert cause in warning


def test_appended_lines_act_before_every_queue_statement(folder):
    text = "executable = a.sh\narguments = a\nqueue\narguments = b\nqueue"
    options = {"name": "job.sub", "cwd": folder.path}
    description = SubmitDescription.from_text(text, append=["arguments = $(arguments) z"], **options)
    assert [job["Args"] for job in folder.expand(description).jobs] == ["a z", "b z"]
    with pytest.raises(SubmitError, match=r"job\.sub:3: the command line gives a queue statement too"):
        SubmitDescription.from_text(text, queue="2", **options)


def test_a_mapping_gives_the_same_ads_as_a_file(folder):
    commands = {"executable": "a.sh", "arguments": "$(x) $(Step)", "hold": True, "+Size": "$(y:0)"}
    items = iter([{"x": "a", "y": 1}, {"x": "b"}])
    description = SubmitDescription.from_mapping(commands, cwd=folder.path, count=2, items=items)
    text = "arguments = $(x) $(Step)\nhold = true\n+Size = $(y:0)\nqueue 2 x, y from (\na 1\nb\n)"
    expected = [dict(job) for job in folder.submit(text).jobs]
    assert [dict(job) for job in folder.expand(description).jobs] == expected
    assert [dict(job) for job in folder.expand(description).jobs] == expected


def test_a_raw_ad_gets_defaults_and_checks(folder):
    ad = ClassAd(
        {"Cmd": "a.sh", "Args": "$(x) y", "RequestCpus": 2, "Note": Expr.parse("a + 1"), "ProcId": 9}
    )
    (job,) = complete_job_ad(ad, folder.config, cwd=folder.path, cluster=3, owner="user1").jobs
    assert (job["Cmd"], job["ClusterId"], job["ProcId"]) == (str(folder.path / "a.sh"), 3, 0)
    assert (job_arguments(job), str(job["Note"])) == (["$(x)", "y"], "a + 1")
    assert "TARGET.Cpus >= RequestCpus" in str(job["Requirements"])
    with pytest.raises(SubmitError, match=r"job ad\['In'\]: .* does not exist"):
        complete_job_ad(ClassAd({"Cmd": "a.sh", "In": "absent"}), folder.config, cwd=folder.path)


def test_the_ad_of_a_dry_run_can_be_submitted_as_it_is(folder):
    text = 'arguments = "a \'b c\'"\nenvironment = A=1\nlog = log\nhold = true\ntransfer_output_files = ""'
    (first,) = folder.submit(text, dry_run=True).jobs
    again = complete_job_ad(first, folder.config, cwd="/", cluster=7, owner="user1", now=1000)
    assert (dict(again.jobs[0]), again.warnings) == (dict(first), [])


@pytest.mark.parametrize(
    ("text", "stated"),
    [
        ("", (False, False)),
        ("request_memory = 128", (True, False)),
        ("RequestDisk = 1GB\nrequest_memory =", (False, True)),
        ("+RequestMemory = 500", (True, False)),
    ],
)
def test_the_ad_says_which_requests_the_user_stated(folder, text, stated):
    (job,) = folder.submit(f"{text}\nqueue").jobs
    assert (job["RequestMemoryStated"], job["RequestDiskStated"]) == stated
