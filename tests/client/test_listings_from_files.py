"""`q`, `history`, `status` and `watch` on files of ads and on event logs, and `submit -dry-run`: no pool."""

import json
import shlex
from pathlib import Path
from xml.etree import ElementTree

import pytest

from pycondor.classad import ClassAd, Expr, parse_ads
from pycondor.classad.printing import format_long
from pycondor.client import JobId
from pycondor.protocol.formats import event_log
from tests.client.commands import write_submit_file

NOW = 1_800_000_000
JOB = {"Owner": "ann", "QDate": NOW, "Cmd": "/bin/sleep", "Args": "9" * 200, "RemoteWallClockTime": 100.0}
JOBS = [
    {"ClusterId": 1, "ProcId": 0, "JobStatus": 4, "CompletionDate": NOW + 10, "BytesSent": 2048.0},
    {"ClusterId": 1, "ProcId": 1, "JobStatus": 3, "EnteredCurrentStatus": NOW + 20, "Owner": "bob"},
    {"ClusterId": 2, "ProcId": 0, "JobStatus": 4, "CompletionDate": NOW + 30, "LastRemoteWallClockTime": 7},
    {"ClusterId": 3, "ProcId": 0, "JobStatus": 2, "JobCurrentStartDate": NOW, "ServerTime": NOW + 5},
    {"ClusterId": 4, "ProcId": 0, "JobStatus": 5, "HoldReasonCode": 1, "HoldReason": "a<b\x01"},
    {"ClusterId": 4, "ProcId": 1, "JobStatus": 5, "HoldReasonCode": 1, "RemoteUserCpu": 3.0},
]
SLOT = {
    "MyType": "Machine",
    "Arch": "X86_64",
    "OpSys": "LINUX",
    "OpSysShortName": "Debian",
    "OpSysMajorVer": 13,
}
GPU = ClassAd({"DeviceName": "A100", "GlobalMemoryMb": 40960})
WHOLE = {"PartitionableSlot": True, "State": "Unclaimed", "Activity": "Idle", "TotalSlotMemory": 4096}
SLOTS = [
    {"Name": "slot1@a", "Machine": "a", "TotalSlotCpus": 8, "Cpus": 6, "Memory": 3072, **WHOLE},
    {"Name": "slot1_1@a", "Machine": "a", "DynamicSlot": True, "State": "Claimed", "Activity": "Busy"}
    | {"Cpus": 2, "Memory": 1024},
    {"Name": "slot1@b", "Machine": "b", "TotalSlotCpus": 4, "Cpus": 4, "Memory": 4096, **WHOLE}
    | {"GPUs": 1, "TotalSlotGPUs": 1, "TotalSlotGPUList": [GPU], "QuarantineReason": "jobs fail"},
]


@pytest.fixture
def out(cli):
    """What a command line prints, beside the files `jobs` and `slots`."""
    Path("jobs").write_text("".join(format_long(ClassAd(JOB | job)) + "*** Offset = 0\n" for job in JOBS))
    Path("slots").write_text("".join(format_long(ClassAd(SLOT | slot)) + "\n" for slot in SLOTS))

    def run(line):
        status, printed, err = cli(*shlex.split(line))
        assert (status, err) == (0, "")
        return printed

    return run


def row_of(printed, start):
    return next(line.split() for line in printed.splitlines() if line.strip().startswith(start))


@pytest.mark.parametrize(
    ("flags", "ids"),
    [
        ("", "4.1 4.0 3.0 2.0 1.1 1.0"),
        ("-forwards -limit 2", "1.0 1.1"),
        ("-since 2", "4.1 4.0 3.0"),
        ("-since 1.0 -constraint 'ProcId == 1'", "4.1 1.1"),
        ("-since 'Owner == \"bob\"' ann -limit -1", "4.1 4.0 3.0 2.0"),
        ("-since 2 -forwards -limit 2", "3.0 4.0"),
        ("-limit 0 -scanlimit 0 1", "1.1 1.0"),
        (f"-completedsince {NOW}+10", "2.0 1.1"),
        (f"-completedsince {NOW}+10 -forwards", "1.1 2.0"),
        ("-scanlimit 3 3 2", "3.0"),
        (f"-completedsince {NOW}+20 1 2", "2.0"),
        (f"-completedsince {NOW}+10 1 2", "2.0 1.1"),
    ],
)
def test_history_stops_at_a_job_even_if_that_is_not_selected(out, flags, ids):
    assert out(f"history -file jobs {flags} -af:j 0").split()[::2] == ids.split()


def test_an_extract_keeps_the_order_of_the_history_and_overwrites_no_other_file(out, cli):
    assert out("history -file jobs -limit 2 -extract some 1 2") == "Wrote 2 job(s) to some.\n"
    assert out("history -file some -af:j Owner") == "2.0 ann\n1.1 bob\n"
    assert out("history -file jobs -extract some 2") == "Wrote 1 job(s) to some.\n"
    assert "no earlier extract" in cli("history", "-file", "some", "-extract", "jobs").err
    assert "which -file reads" in cli("history", "-file", "some", "-extract", "./some").err
    assert row_of(out("q -jobads some"), "ann")[-1] == "2.0"


def test_jobs_from_a_file_are_put_in_order(out):
    Path("latest").write_text(out("history -file jobs -long"))
    assert out("q -jobads latest -af:j 0") == out("q -jobads jobs -af:j 0")


def test_jobs_that_ask_the_same_are_one_autocluster(out):
    ask = {"Requirements": Expr.parse("TARGET.Memory > Need"), "RequestCpus": 1}
    needs = enumerate([5, 7, 5])
    Path("asks").write_text("\n".join(format_long(ClassAd(ask | {"ProcId": p, "Need": n})) for p, n in needs))
    assert out("q -jobads asks -autocluster -af JobCount Need JobIds") == "2 5 0.0 0.2\n1 7 0.1\n"
    assert out("q -jobads asks -autocluster -limit 1").split()[-9:-3] == ["1", "2", "?", "1", "0", "0"]


def test_a_merge_tells_where_each_ad_was_found(out):
    Path("old").write_text('Name = "slot1@a"\n\nName = "slot1@gone"\n')
    parts = json.loads(out("status -ads slots -merge old -json"))
    names = {label: [ad["Name"] for ad in ads] for label, ads in parts.items()}
    assert names == {"query-only": ["slot1_1@a", "slot1@b"], "both": ["slot1@a"], "file-only": ["slot1@gone"]}
    assert out("status -ads slots -merge old -af Name").endswith(" only in 'old':\nslot1@gone\n")


def test_the_time_column_and_the_width(out):
    assert row_of(out("q -jobads jobs -nobatch"), "3.0")[4] == "0+00:01:45"
    assert row_of(out("q -jobads jobs -currentrun"), "3.0")[4] == "0+00:00:05"
    assert row_of(out("q -jobads jobs -currentrun"), "2.0")[4] == "0+00:00:07"
    assert row_of(out("q -jobads jobs -cputime"), "4.1")[4] == "0+00:00:03"
    assert max(map(len, out("q -jobads jobs -nobatch -wide:120").splitlines())) == 120
    assert max(map(len, out("history -file jobs -wide:70").splitlines())) == 70
    assert "9" * 200 in out("history -file jobs -wide")


def test_other_views_of_the_queue(out):
    assert row_of(out("q -jobads jobs -io"), "1.0")[4:8] == ["2.0", "KB", "0.0", "B"]
    codes = out("q -jobads jobs -hold-codes")
    assert "4.0" in codes and " 4.1 " not in codes
    assert row_of(out("q -jobads jobs -aaf:T RemoteWallClockTime -aaf:V Owner"), "1.1")[-2:] == [
        "0+00:01:40",
        '"bob"',
    ]
    assert out("q -jobads jobs 1.0 -format '%T|' 61 -format %Y Nope") == "0+00:01:01|"


def test_every_syntax_of_whole_ads_reads_back(out):
    for flag in ("-long", "-long:new", "-long:json", "-jsonl"):
        assert [ad["ClusterId"] for ad in parse_ads(out(f"q -jobads jobs {flag}"))] == [1, 1, 2, 3, 4, 4]
    lines = out("history -file jobs 1 -jsonl -attributes Owner,ProcId").splitlines()
    assert lines == ['{"Owner": "bob", "ProcId": 1}', '{"Owner": "ann", "ProcId": 0}']
    assert json.loads(out("q -jobads jobs 99 -json")) == []
    document = ElementTree.fromstring(out("q -jobads jobs 4 -xml"))
    assert document.find("c/a[@n='HoldReason']/s").text == "a<b\ufffd"
    assert len(ElementTree.fromstring(out("q -jobads jobs 99 -xml"))) == 0
    Path("odd").write_text(json.dumps([{"A": "x\r\n"}]))
    assert ElementTree.fromstring(out("q -jobads odd -xml")).find("c/a/s").text == "x\r\n"
    Path("table").write_text("SELECT BARE\n A PRINTF <%s>\n")
    assert out("q -jobads odd -pr table") == "<x\\r\\n>\n"


def test_a_print_format(out, cli):
    Path("table").write_text(
        "# A comment\nSELECT BARE\n ClusterId AS ID NOSUFFIX WIDTH 3\n ProcId PRINTF '.%-2d'\n"
        ' strcat(Owner, " AS x") WIDTH -5 TRUNCATE\n JobStatus PRINTAS JOB_STATUS PRINTF <%s>\n'
        " BytesSent OR ?\nWHERE ClusterId < 3\nGROUP BY\n Owner DESCENDING\n ClusterId\n"
    )
    expected = "  1.1  bob A <X> ?\n  1.0  ann A <C> 2048.0\n  2.0  ann A <C> ?\n"
    assert out("q -jobads jobs -pr table") == out("history -file jobs -pr table") == expected
    Path("table").write_text("SELECT\n Owner AS 'THE USER'\nWHERE ProcId == 1\n")
    assert "\nTHE USER\nbob\nann\n\nTotal for query: 2 jobs" in out("q -jobads jobs -pr table")
    Path("table").write_text("SELECT\n ClusterId\n Owner\nWHERE ClusterId == 2\n")
    assert out("history -file jobs -pr table") == "ClusterId Owner\n        2 ann\n"
    Path("table").write_text("SELECT\n Owner PRINTAS GRID_STATUS\n")
    assert "table, line 2: PRINTAS GRID_STATUS is not supported" in cli("q", "-pr", "table").err


def test_a_file_that_is_of_the_wrong_kind_is_named(out, cli):
    assert "jobs has no job's events" in cli("q", "-userlog", "jobs").err
    assert "jobs has no job's events" in cli("watch", "-files", "jobs").err
    assert "slots has no job's ad" in cli("q", "-jobads", "slots").err
    Path("odd").write_text("A = 1\nnot an ad\n")
    assert "odd, line 2: " in cli("status", "-ads", "odd").err
    assert "slots has 3 ads" in cli("status", "-ads", "slots", "-target", "slots").err


def test_views_of_slots(out):
    compact = out("status -ads slots -compact -constraint 'Cpus > 3'")
    assert " ".join(row_of(compact, "a ")) == "a x64/Debian13 1 8 0 4.00 6 3.00 0.00 ** _ 1.00"
    assert row_of(compact, "x64")[:5] == ["x64/Debian13", "3", "0", "1", "2"]
    assert out("status -ads slots -compact -af Name").split() == ["slot1@a", "slot1@b"]
    assert row_of(out("status -ads slots -gpus"), "slot") == ["slot1@b", "Ui", "_", "1", "40.0", "GB", "A100"]
    assert row_of(out("status -ads slots -broken"), "slot") == ["slot1@b", "Ui", "jobs", "fail"]
    assert row_of(out("status -ads slots -server"), "Total") == ["Total", "3", "3", "8192", "0"]
    assert row_of(out("status -ads slots -state"), "Busy")[:4] == ["Busy", "1", "0", "1"]
    assert 'TargetType = "Scheduler"' in out("status -subsystem Scheduler -diagnose")


def test_slots_are_sorted_before_the_limit_and_matched_against_a_target(out):
    assert out("status -ads slots -sort 0-Memory -limit 2 -af Name").split() == ["slot1@b", "slot1@a"]
    assert out("status -ads slots -sort GPUs -sort Cpus -af Cpus").split() == ["4", "2", "6"]
    Path("job").write_text(format_long(ClassAd({"Need": 2000, "Fits": Expr.parse("TARGET.Memory > Need")})))
    assert out("status -ads slots -target job -const TARGET.Fits -af Memory-TARGET.Need") == "1072\n2096\n"


def test_the_jobs_of_an_event_log(out, cli):
    ended, held, removed = (JobId(7, proc) for proc in range(3))
    events = [
        *(event_log.submitted(job, NOW, "<127.0.0.1:1>") for job in (ended, held, removed)),
        event_log.executing(ended, NOW + 1, "<127.0.0.1:2>", "slot1_1@a"),
        event_log.terminated(ended, NOW + 61, ClassAd({"ExitCode": 3, "RemoteUserCpu": 50}), (0, 0)),
        event_log.held(held, NOW, "for lunch", 1, 0),
        event_log.aborted(removed, NOW, "by hand"),
    ]
    late_eviction = "004 (007.001.000) 2027-01-15 08:00:00 Job was evicted.\n...\n"
    Path("job.log").write_text("".join(map(str, events)) + late_eviction)
    assert out("q -userlog job.log -af:j JobStatus") == "7.0 4\n7.1 5\n7.2 3\n"
    assert "-- Userlog: job.log @" in out("q -userlog job.log") and "for lunch" in out(
        "q -userlog job.log -hold"
    )
    wanted = "ExitCode RemoteWallClockTime RemoteUserCpu LastRemoteHost CompletionDate"
    assert out(f"history -userlog job.log -failed -af {wanted}") == f"3 60.0 50.0 slot1_1@a {NOW + 61}\n"
    status, shown, _ = cli("watch", "-files", "job.log", "-groupby", "log", "-exit", "any,held,4")
    assert (status, shown) == (
        4,
        "job.log: 2 of 3 done (1 failed, 1 removed), 1 held\nJob 7.1 is held: for lunch\n",
    )


def test_submit_limits_and_warnings(cli):
    name = write_submit_file("executable = /bin/true", "zzyzx = 1", "queue 3")
    assert "zzyzx" in cli("submit", name, "-dry-run", "-", "-maxjobs", -1).err
    assert cli("submit", name, "-dry-run", "-", "-unused", "-single-cluster", "-maxjobs", 3)[::2] == (0, "")
    assert "makes 3 jobs, and -maxjobs allows 2" in cli("submit", name, "-dry-run", "-", "-maxjobs", 2).err
