"""Submitting with -spool from a user's own machine, and fetching the results."""

import asyncio
import os
import re
import shutil
from contextlib import contextmanager

import pytest

from pycondor.classad import ClassAd, Expr
from pycondor.classad.vocabulary import JobId
from pycondor.client import (
    AsyncPool,
    ConnectionLostError,
    Description,
    Pool,
    RefusedError,
    SubmitError,
    htcondor2,
)
from pycondor.client._jobs import transfer_data
from pycondor.client._spool import upload
from tests.pool.harness import PATIENCE_S, is_alive, names, until
from tests.pool.site import Site

# Root passes for an ordinary account there, and can still read the interpreter.
AS_ORDINARY_ACCOUNT = ["unshare", "--map-user=4242", "--map-group=4242"] if os.geteuid() == 0 else []


@pytest.fixture(scope="module")
def pool(plain_environment):
    """A manager with a schedd, a submit node that is not root's, and two users' machines."""
    with Site() as site:
        site.found("manager,submit,execute")
        site.desk = site.node("desk")
        site.desk.prefix = AS_ORDINARY_ACCOUNT
        site.desk.start("--join", site.token("submit").text)
        site.laptops = [
            site.join(f"laptop{n}", token=site.token("user", user=f"user{n}"), SCHEDD_HOST="cm")
            for n in (1, 2)
        ]
        yield site


@pytest.fixture
def user(pool):
    """Whatever the jobs do, they must leave nothing in a spool or at home, and upset no daemon."""
    earlier, user = set(pool.complaints()), pool.user(pool.laptops[0])
    user.upsets = ()
    yield user
    for schedd in ("cm", "desk"):
        Pool(pool.manager.home, schedd=schedd).remove(constraint="true")
    until(lambda: not spooled(pool.manager) and not spooled(pool.desk))
    assert not list(user.folder.rglob(".pycondor-*"))
    assert not [each for each in set(pool.complaints()) - earlier if not any(x in each for x in user.upsets)]


def spooled(node, pattern=""):
    return sorted((node.home / "spool" / "jobs").glob(f"*/*{pattern}"))


def said(user, *words, status=0, node=None):
    done = (node or user.node).command("pycondor", *words, cwd=user.folder)
    assert done.returncode == status and "Traceback" not in done.stderr, done.stdout + done.stderr
    return done.stdout + done.stderr


def completed(user, *arguments, **commands):
    job = user.submit(*arguments, **commands)
    user.pool.wait(job, timeout_s=PATIENCE_S)
    return job


@contextmanager
def after_items(monkeypatch, count, act):
    """Acts in the middle of an upload."""
    usual = upload.Upload.items

    def items(self):
        for number, item in enumerate(usual(self)):
            if number == count:
                act()
            yield item

    with monkeypatch.context() as patch:
        patch.setattr(upload.Upload, "items", items)
        yield


@pytest.mark.parametrize("schedd", ["cm", "desk"])
def test_files_go_with_the_submit_and_come_back_where_the_submit_file_said(pool, user, schedd):
    user.write("data/a", "A")
    user.write("loose/b", "B")
    user.write("stdin", "C")
    (user.folder / "results").mkdir()
    script = user.script("cat data/a b - > sum; mkdir tree; echo $1 > tree/$1; echo out $1; echo err >&2")
    user.write(
        "job.sub",
        f"executable = {script}\narguments = $(Process)\ninput = stdin\ntransfer_input_files = data, loose/\n"
        "output = results/$(Process).out\nerror = err\nlog = log\ntransfer_output_files = sum, tree\n"
        'transfer_output_remaps = "sum = results/$(Process).sum"\nhold = true\nqueue 2\n',
    )
    cluster = said(user, "submit", "-terse", "-remote", schedd, "job.sub").partition(".")[0]
    for path in (script, user.folder / "data/a", user.folder / "loose/b", user.folder / "stdin"):
        path.unlink()
    said(user, "release", "-name", schedd, "-all")
    assert said(user, "wait", "-name", schedd, "log") == "All jobs done.\n"
    assert said(user, "tail", "-name", schedd, f"{cluster}.1") == "out 1\n"
    listed = said(user, "q", "-name", schedd, "-af", "JobStatus", "SUBMIT_Iwd", "SUBMIT_UserLog")
    assert listed == f"4 {user.folder} {user.folder}/log\n" * 2
    assert names(user.folder / "results") == []

    assert said(user, "transfer-data", "-name", schedd, cluster) == "Fetched the outputs of 2 job(s).\n"
    assert [user.read(name) for name in ("results/0.sum", "results/1.out", "err")] == [
        "ABC",
        "out 1\n",
        "err\n",
    ]
    assert names(user.folder / "tree") == ["0", "1"]
    assert sorted(user.events()) == [0, 0, 1, 1, 5, 5, 13, 13]
    assert said(user, "history", "-name", schedd, cluster, "-af", "StageOutFinish > 0") == "true\n" * 2
    assert "was already fetched" in said(user, "transfer-data", "-name", schedd, cluster, status=1)


def test_run_fetches_the_results_and_points_at_a_failure(user):
    user.write("job.sub", "shell = echo $(Process) > r$(Process); exit $(Process)\nerror = err\nqueue 2\n")
    assert re.search(r"(?s)1 failed, exit code 1: .*See err", said(user, "run", "job.sub", status=1))
    assert (user.read("r0"), user.read("r1"), user.pool.jobs()) == ("0\n", "1\n", [])


def test_a_command_from_a_laptop_gets_the_files_that_it_names_and_returns_its_own(user):
    for name in ("a b", "c"):
        user.write(f"data/{name}.txt", name)
    sweep = ["-queue", "f matching data/*.txt", "--", "sh", "-c", 'tee "$0.copy" < "$0"', "$(f)"]
    assert said(user, "run", "input=/dev/null", *sweep) == "a bc"
    assert (user.read("data/a b.txt.copy"), user.pool.jobs(), names(user.node.home / "streams")) == (
        "a b",
        [],
        [],
    )


def test_an_input_that_jobs_share_is_stored_once_and_only_its_owner_can_enter(pool, user):
    user.write("big", "x" * 3_000_000)
    for n in range(3):
        (user.folder / f"run{n}").mkdir()
    folders = f"{user.folder}/run$(Process)"
    job = completed(user, "wc -c < big", count=3, initialdir=folders, transfer_input_files="../big")
    assert len(spooled(pool.manager, "/inputs/*")) == 2
    assert sum(ad["BytesSent"] for ad in user.pool.jobs(job)) // 3_000_000 == 1
    [folder] = spooled(pool.manager)
    assert folder.parent.stat().st_mode & 0o777 == 0o700
    assert 0 not in {path.stat().st_uid for path in [folder, *folder.rglob("*")]}
    assert user.pool.transfer_data(job.job_ids[0]).changed == job.job_ids[:1]
    until(lambda: names(folder) == ["1", "2", "inputs"])
    assert asyncio.run(AsyncPool(user.node.home).transfer_data(job)).changed == job.job_ids[1:]
    assert [user.read(f"run{n}/out") for n in range(3)] == ["3000000\n"] * 3


def test_a_running_job_can_be_tailed_and_a_held_one_gives_its_messages(user):
    job = user.submit("echo so far; pause gate; echo why >&2", transfer_output_files="missing")
    user.paused(), user.started(job)
    assert b"".join(user.pool.tail(job.job_ids[0])) == b"so far\n"
    assert user.pool.transfer_data(job).refused == {job.job_ids[0]: "has not finished"}
    user.resume()
    user.held(job)
    assert "is held" in user.pool.transfer_data(job).refused[job.job_ids[0]]
    assert user.read("err") == "why\n" and user.pool.jobs(job)


def test_another_user_can_neither_fetch_nor_let_go_of_the_outputs(pool, user):
    job, other = completed(user, "echo secret"), pool.laptops[1]
    user.upsets = ["Refused"]
    assert "may not read" in said(user, "transfer-data", job.cluster, node=other, status=1)
    assert said(user, "transfer-data", "-all", node=other) == "Fetched the outputs of 0 job(s).\n"
    assert not other.pool.edit(job, {"StageOutFinish": 1}).changed
    assert names(user.folder) == [] and user.pool.transfer_data(job).changed


def test_what_cannot_be_spooled_is_refused_with_the_remedy(pool, user):
    user.upsets = ["Refused"]
    with pytest.raises(RefusedError, match=r"no account on cm.*-spool"):
        user.pool.submit({"executable": "/bin/true"}, spool=False)
    for commands, cause in [
        ({"universe": "local"}, "only the vanilla"),
        ({"universe": "scheduler"}, "only the vanilla"),
        ({"should_transfer_files": "NO"}, "needs file transfer"),
        ({"transfer_input_files": "$$(Arch).dat"}, r"cannot hold \$\$"),
        ({"transfer_input_files": "absent", "skip_filechecks": "true"}, "absent.*cannot be read"),
    ]:
        with pytest.raises((RefusedError, SubmitError), match=cause):
            user.submit("true", **commands)
    assert user.pool.jobs() == []


def test_no_attribute_or_edit_leads_the_shadow_outside_the_spool(pool, user, monkeypatch):
    """With a client that sends no file, to the schedd whose shadows can read its keys."""
    remote, home = Pool(user.node.home, schedd="desk"), pool.desk.home
    monkeypatch.setattr(upload.Upload, "_add", lambda self, path: None)
    monkeypatch.setattr(upload, "_settle_paths", lambda job: None)
    usual = {"Cmd": "/bin/sh", "TransferExecutable": False, "Iwd": str(home), "PycondorSpool": "../../keys"}
    usual["JobUniverse"] = Expr.parse("Turn ?: 5")

    def submit(line, **attributes):
        ad = usual | {"Arguments": f"-c '{line}'", "JobStatus": 5, "SUBMIT_Iwd": str(home), **attributes}
        with monkeypatch.context() as patch:  # As the file checks are the client's own.
            patch.setattr("pycondor.client._description._cluster_of", _unchecked)
            return remote.submit(Description.from_ads([ad]))

    before = names(home)
    reads = [submit("cat *", TransferInput=name) for name in ("keys/node.json", '$$(["keys"])', str(home))]
    writes = submit(
        "echo x > a; echo y",
        Out=f"{home}/o",
        Err='$$(["e"])',
        UserLog=f"{home}/l",
        StreamOut=True,
        TransferOutputRemaps=f"a = {home}/a",
    )
    for name in ("Iwd", "UserLog", "Out", "TransferInput", "ShouldTransferFiles"):
        assert "was fixed" in remote.edit(writes, {name: str(home)}).refused[writes.job_ids[0]]
    for name in ("PycondorSpool", "submit_iwd", "JobUniverse"):
        with pytest.raises(RefusedError, match="cannot be edited"):
            remote.edit(writes, {name: 12})
    assert remote.edit(writes, {"Turn": 12}).changed
    remote.release(constraint="true")
    remote.wait(writes, timeout_s=PATIENCE_S)
    assert remote.jobs(writes)[0]["LastRemoteHost"].endswith("@cm")
    until(lambda: len(remote.jobs(reads, constraint="HoldReasonCode == 13")) == 3)
    assert names(home) == before


def _unchecked(ads, cwd, occasion):
    from pycondor.config.submit import Submission

    shared = ClassAd({"Requirements": True, "RequestCpus": 1, "RequestMemory": 64, "RequestDisk": 1024})
    shared.update(ads[0])
    return Submission(shared, [ClassAd(parent=shared)], [])


def test_places_that_the_submitter_did_not_choose_are_not_believed(user, monkeypatch):
    job = completed(user, "echo x > made; echo y", log="log")
    usual, victim = transfer_data.list_jobs, user.write("victim/out", "mine")

    async def altered(*arguments):
        return [ClassAd({"SUBMIT_Iwd": str(victim.parent)}, parent=ad) for ad in await usual(*arguments)]

    monkeypatch.setattr(transfer_data, "list_jobs", altered)
    monkeypatch.chdir(user.folder)
    [warning] = user.pool.transfer_data(job).warnings
    apart = user.folder / f"cluster{job.cluster}.proc0"
    assert str(apart) in warning and names(apart) == [
        "_condor_log",
        "_condor_stderr",
        "_condor_stdout",
        "made",
    ]
    assert (names(victim.parent), victim.read_text()) == (["out"], "mine")


def test_a_file_that_was_not_asked_for_does_not_land(pool, user):
    job = completed(user, "echo x > made", transfer_output_files="made")
    [outputs] = spooled(pool.manager, "/0")
    (outputs / ".profile").write_text("planted")
    assert "not one of the job's outputs" in user.pool.transfer_data(job).refused[job.job_ids[0]]
    assert names(user.folder) == []


def test_a_fetch_that_fails_or_is_cut_short_can_be_repeated(user, monkeypatch):
    (user.folder / "sub").mkdir()
    job = completed(user, "echo result", output="sub/out", log="log")
    (user.folder / "sub").rmdir()
    assert re.search("No such file.*sub", user.pool.transfer_data(job).refused[job.job_ids[0]])
    (user.folder / "sub").mkdir()

    def interrupt(*_, **__):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(transfer_data, "EditJobs", interrupt)
        user.pool.transfer_data(job)
    assert user.pool.transfer_data(job).changed == job.job_ids
    assert (user.read("sub/out"), user.events()) == ("result\n", [0, 1, 5])


def test_a_crash_keeps_what_was_acknowledged_and_clears_the_rest(pool, user, monkeypatch):
    user.write("big", "x" * 8_000_000)
    kept, user.upsets = completed(user, "echo kept", count=2), ["The schedd"]
    [folder] = spooled(pool.manager)
    shutil.copytree(folder / "0", folder / "7")  # As if that job had left just before the crash.
    for path in (folder / "7", *(folder / "7").iterdir()):
        os.chown(path, folder.stat().st_uid, -1)

    def crash():
        until(lambda: len(spooled(pool.manager)) == 2)
        daemons = pool.manager.daemons()
        daemons["schedd"].kill()
        until(lambda: not is_alive(daemons["shadow"]))

    with after_items(monkeypatch, 20, crash), pytest.raises(ConnectionLostError):
        user.submit("true", transfer_input_files="big")
    until(lambda: spooled(pool.manager) == [folder] and names(folder) == ["0", "1", "inputs"])
    assert [JobId(ad["ClusterId"], ad["ProcId"]) for ad in user.pool.jobs()] == kept.job_ids
    assert user.pool.transfer_data(kept).changed == kept.job_ids and user.read("out") == "kept\n"


def test_an_upload_that_is_interrupted_leaves_nothing_and_can_be_repeated(pool, user, monkeypatch):
    user.write("big", "x" * 8_000_000)
    commands = {
        "shell": "wc -c < big",
        "initialdir": user.folder,
        "transfer_input_files": "big",
        "output": "out",
    }

    def interrupt():
        until(lambda: spooled(pool.manager))
        raise KeyboardInterrupt

    with after_items(monkeypatch, 20, interrupt), pytest.raises(KeyboardInterrupt):
        user.pool.submit(commands)
    until(lambda: not spooled(pool.manager))
    assert user.pool.jobs() == []
    job = asyncio.run(AsyncPool(user.node.home).submit(commands))
    user.pool.wait(job, timeout_s=PATIENCE_S)
    assert user.pool.transfer_data(job).changed and user.read("out") == "8000000\n"


def test_an_unfetched_job_stays_until_it_is_removed_and_is_then_not_said_to_have_been_fetched(user):
    job = completed(user, "true", leave_in_queue="false")
    [ad] = user.pool.jobs(job)
    assert ad.evaluate("LeaveJobInQueue", now=ad["CompletionDate"] + 10**9) is True
    user.pool.remove(job)
    assert "was never fetched. It was removed" in said(user, "transfer-data", job.cluster, status=1)
    assert "not found" in said(user, "transfer-data", job.cluster + 1000, status=1)


def test_the_binding_spools_and_retrieves_on_the_submit_node_itself(pool, user, monkeypatch):
    monkeypatch.setenv("PYCONDOR_HOME", str(pool.manager.home))
    monkeypatch.chdir(user.folder)
    schedd = htcondor2.Schedd()
    result = schedd.submit(htcondor2.Submit({"shell": "echo hello", "output": "out"}), spool=True)
    schedd.spool(result)
    pool.manager.pool.wait(result.cluster(), timeout_s=PATIENCE_S)
    assert names(user.folder) == []
    schedd.retrieve(result.cluster())
    assert user.read("out") == "hello\n"


def test_an_account_of_the_schedds_own_domain_needs_no_spool(pool, user):
    account = pool.desk.command("python", "-c", "from pycondor.protocol.host import *; print(own_account())")
    token = pool.token("user", user=account.stdout.strip())
    remote = Pool(pool.join("laptop3", token=token).home, schedd="desk")
    job = remote.submit({"shell": "echo hello", "output": "out", "initialdir": user.folder}, spool=False)
    remote.wait(job, timeout_s=PATIENCE_S)
    assert user.read("out") == "hello\n"
