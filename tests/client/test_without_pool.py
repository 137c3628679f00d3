import inspect
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from pycondor import client
from pycondor.classad import ClassAd, parse_ads
from pycondor.classad.wire import own_to_wire
from pycondor.client import AsyncPool, Description, EventType, JobId, NoPoolError, Pool, Submitted
from pycondor.client._interactive.exec import run_in_event_loop
from pycondor.client._jobs.selection import select
from pycondor.client._jobs.submit import BATCH_BYTES, batches
from pycondor.config.home import Roles, roles_text
from pycondor.protocol.formats import event_log
from pycondor.protocol.wire.frames import pack
from tests.client.commands import COMMAND, in_child, write_submit_file

SUBMITTED = [str(event_log.submitted(JobId(1, proc), 0, "<here>")) for proc in range(2)]
ABORTED = [str(event_log.aborted(JobId(1, proc), 0, "why")) for proc in range(2)]


def test_the_two_pools_have_the_same_methods_and_arguments():
    def surface(kind):
        methods = inspect.getmembers(kind, callable)
        return {
            name: [(p.name, p.kind, p.default) for p in inspect.signature(method).parameters.values()]
            for name, method in methods
            if not name.startswith("_")
        }

    assert surface(Pool) == surface(AsyncPool)
    assert all(hasattr(client, name) for name in client.__all__)


def test_the_blocking_commands_import_nothing_heavy():
    code = (
        "import sys; from pycondor.client import cli; [cli.load(name) for name in cli.COMMANDS]; "
        "import pycondor.client._temporary_pool, pycondor.client._jobs.submit; print(*sys.modules)"
    )
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"asyncio", "uvloop", "psutil", "cryptography", "rich", "pycondor.daemons"} & set(loaded)


def test_jobs_are_named_in_many_ways():
    selection = select([Submitted(cluster=1, count=2), 2, "3", JobId(4, 0), "4.1", "user1"], "x")
    assert (selection.clusters, selection.jobs, selection.owners) == ([1, 2, 3], [(4, 0), (4, 1)], ["user1"])


def test_no_slip_selects_more_than_was_meant():
    assert select([], None).constraint.evaluate() is False
    with pytest.raises(TypeError, match="JobId"):
        Pool().remove((12, 3))
    with pytest.raises(ValueError, match="name the jobs"):
        Pool().remove()


def test_jobs_travel_in_bounded_batches():
    jobs = [ClassAd({"ProcId": proc, "Arguments": "x" * 10_000}) for proc in range(100)]
    sent = list(batches(jobs))
    assert [wire for batch in sent for wire in batch] == list(map(own_to_wire, jobs))
    assert max(len(pack(batch)) for batch in sent) <= BATCH_BYTES + 3
    with pytest.raises(client.SubmitError, match="Shorten Arguments"):
        list(batches([ClassAd({"ProcId": 0, "Arguments": "x" * 2**21})]))


@pytest.mark.parametrize("line", ["q", "status", "history", "rm 1", "wait 1", "submit job.sub"])
def test_with_no_pool_a_command_says_how_to_start_one(cli, line):
    write_submit_file("executable = /bin/true", "queue")
    status, out, err = cli(*line.split())
    assert (status, out) == (1, "")
    assert f"no pool is running in {os.environ['PYCONDOR_HOME']}. Start one with `pycondor-master`" in err
    with pytest.raises(NoPoolError):
        Pool().jobs()


def test_run_starts_no_pool_on_a_node_with_a_role():
    Pool().home.mkdir()
    (Pool().home / "roles").write_text(roles_text(Roles(["submit"])))
    status, out, err = in_child("run", write_submit_file("executable = /bin/true", "queue"))
    assert (status, out) == (1, "")
    assert "pycondor-master" in err
    assert "temporary" not in err


def test_a_dry_run_follows_the_command_line(cli):
    name = write_submit_file(
        "executable = /bin/echo", "b = file", "c = file", "arguments = $(a) $(b) $(c) $(d)"
    )
    flags = ["-append", "c = flag", "-batch-name", "my sweep", "-queue", "d in (x, y)", "-dry-run", "-"]
    status, out, err = cli("submit", name, "a=word", "b=word", *flags)
    assert (status, err) == (0, "")
    assert [(ad["ProcId"], ad["Args"], ad["JobBatchName"]) for ad in parse_ads(out)] == [
        (0, "word file flag x", "my sweep"),
        (1, "word file flag y", "my sweep"),
    ]


def test_a_dry_run_writes_a_file_but_never_over_the_submit_file(cli):
    name = write_submit_file("executable = /bin/true", "queue 2")
    assert cli("submit", "-dump", "ads", name) == (0, "2 job(s) dry-run to cluster 1.\n", "")
    assert len(parse_ads(Path("ads").read_text())) == 2
    for words in ([name], [name, name]):
        assert "would overwrite job.sub" in cli("submit", "-dry-run", *words).err
    assert Path(name).read_text().startswith("executable")


def test_faults_and_warnings_name_their_line(cli):
    assert cli("submit", write_submit_file("executable = /bin/true", "what?")).err.startswith(
        "ERROR: job.sub:2: "
    )
    name = write_submit_file("executable = /bin/true", "request_memroy = 1", "queue")
    assert re.match(r"WARNING: job.sub:2: .*request_memory", cli("submit", "-dry-run", "-", name).err)


def test_raw_ads_keep_their_own_attributes_only():
    ads = [{"Cmd": "/bin/true", "Only": 1, "Flag": 1}, {"Cmd": "/bin/false", "Flag": True}]
    first, second = Pool().dry_run(Description.from_ads(ads)).jobs
    assert (first["ProcId"], first["Only"], first["RequestCpus"]) == (0, 1, 1)
    assert (second["ProcId"], second["Cmd"]) == (1, "/bin/false")
    assert second["Flag"] is True
    assert not second.get("Only")


def test_a_closed_pipe_is_no_error():
    name = write_submit_file("executable = /bin/true", "queue 500")
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*COMMAND, "submit", "-dry-run", "-", name], **pipes) as child:
        child.stdout.readline()
        child.stdout.close()
        assert (child.stderr.read(), child.wait()) == (b"", 0)


def test_events_are_followed_across_a_torn_write_and_a_new_log():
    log = Path("job.log")
    assert list(Pool().events(log, timeout_s=0)) == []
    log.write_text(SUBMITTED[0] + ABORTED[0][:30])
    following = Pool().events(log)
    assert next(following).type == EventType.SUBMIT
    with log.open("a") as file:
        file.write(ABORTED[0][30:])
    assert str(next(following)) == ABORTED[0]
    log.write_text(SUBMITTED[1])
    assert next(following).job == JobId(1, 1)


def test_wait_reads_a_log_without_a_pool(cli):
    log = Path("job.log")
    assert "does not exist" in cli("wait", log).err
    log.write_text("".join(SUBMITTED) + ABORTED[0])
    assert cli("wait", "-wait", 0, log) == (1, "Time expired.\n", "")
    assert cli("wait", "-num", 1, log) == (0, "Specified number of jobs (1) done.\n", "1 removed: 1.0\n")
    assert cli("wait", "-status", log, "1.0").out == "1.0.0 submitted\n1.0.0 aborted\nAll jobs done.\n"
    assert cli("wait", "-echo", log, "1.0").out == SUBMITTED[0] + ABORTED[0] + "All jobs done.\n"
    assert "does not mention 7" in cli("wait", log, 7).err


def test_config_val_says_where_a_value_came_from(cli):
    Pool().home.mkdir()
    path = Pool().home / "condor_config"
    path.write_text("SITE = lab\nUID_DOMAIN = $(SITE).example\nSCHEDD.SITE = desk\n")
    assert cli("config-val", "uid_domain") == (0, "lab.example\n", "")
    assert cli("config-val", "-subsystem", "schedd", "SITE").out == "desk\n"
    assert cli("config-val", "-v", "UID_DOMAIN").out.startswith(
        f"UID_DOMAIN = lab.example\n # at: {path}, line 2\n # raw: UID_DOMAIN = $(SITE).example\n"
    )
    assert cli("config-val", "-dump", "uid_dom").out == "UID_DOMAIN = lab.example\n"
    assert cli("config-val", "-config").out == f"{path}\n"
    assert cli("config-val", "UID_DOMIAN") == (1, "", "Not defined: UID_DOMIAN\nDid you mean UID_DOMAIN?\n")


def test_the_version_is_in_htcondors_format(cli):
    assert re.match(r"\$CondorVersion: \d+\.\d+\.\d+ .+ \$\n", cli("--version").out)


def test_a_blocking_call_does_not_spell_out_its_result():
    shown = []

    class Large:
        def __repr__(self):
            shown.append(self)
            return "large"

    async def operation(node):
        return Large()

    assert isinstance(run_in_event_loop(Pool()._node, operation), Large)
    assert not shown
