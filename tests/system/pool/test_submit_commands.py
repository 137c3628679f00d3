"""The submit commands that need real files, processes or servers."""

import collections
import http.server
import threading
import time

import pytest

from pycondor.classad import ClassAd, Expr
from pycondor.classad.vocabulary import HoldCode, JobStatus
from pycondor.client import JobsHeldError, RefusedError
from tests.pool.harness import PATIENCE_S, SANDBOXED, is_alive, lines, names, until


class _Files(http.server.BaseHTTPRequestHandler):
    stalled, resume = collections.deque(), threading.Event()

    def do_GET(self):
        name = self.path.partition("?")[0]
        if name == "/drip":
            self.send_response(200)
            self.end_headers()
            self.stalled.append(name)
            self.resume.wait()
            return
        if name == "/priv%C3%A9.txt" and self.headers["Authorization"] != "Basic dXNlcjE6cEBzcw==":
            name = "/absent"
        self.send_response({"/absent": 404, "/moved.txt": 302}.get(name, 200))
        self.send_header("Location", "/data.txt")
        self.send_header("Content-Length", "100" if name == "/short" else "7")
        self.end_headers()
        self.wfile.write(b"served\n")

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def site():
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), _Files) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def test_urls_are_fetched_and_do_not_come_back(user, site):
    local = user.write("elsewhere/local.txt", "copied\n")
    inputs = f"{site}/data.txt?signature=1, {site}/moved.txt, {local.as_uri()}"
    user.run("cat data.txt moved.txt local.txt -", transfer_input_files=inputs, input=f"{site}/stdin")
    assert lines(user.folder / "out") == ["served", "served", "copied", "served"]
    assert names(user.folder) == ["elsewhere", "err", "out"]


@pytest.mark.parametrize(
    ("path", "cause"),
    [
        ("absent?secret=1", "the server answered 404"),
        ("short", "stopped 93 bytes short"),
        ("", "a file's name"),
    ],
)
def test_a_url_that_cannot_be_fetched_holds_the_job_and_keeps_its_secrets(user, site, path, cause):
    ad = user.held(user.submit("true", transfer_input_files=f"{site}/{path}"))
    assert ad["HoldReasonCode"] == HoldCode.TRANSFER_INPUT_ERROR
    assert cause in ad["HoldReason"]
    assert "secret" not in ad["HoldReason"]


def test_relative_paths_are_preserved_both_ways(user):
    user.write("data/a/in.txt", "in\n")
    user.write("data/a/unlisted.txt")
    user.write("results/earlier.txt")
    user.run(
        "find data -type f; mkdir -p results/x new/y; "
        "touch results/x/kept results/unlisted new/y/z new/renamed",
        transfer_input_files="data/a/in.txt",
        transfer_output_files="results/x/kept, new/y, new/renamed",
        transfer_output_remaps='"new/renamed = other"',
        preserve_relative_paths=True,
        **SANDBOXED,
    )
    assert user.read("out") == "data/a/in.txt\n"
    returned = {str(path.relative_to(user.folder)) for path in user.folder.rglob("*") if path.is_file()}
    earlier = {"data/a/in.txt", "data/a/unlisted.txt", "results/earlier.txt"}
    assert returned - earlier == {"out", "err", "results/x/kept", "new/y/z", "other"}


@pytest.mark.parametrize("error", ["err", "out"])
def test_streamed_output_arrives_while_the_job_runs(user, error):
    body = "echo early; echo trouble >&2; pause gate; echo late"
    job = user.submit(body, error=error, stream_output=True, stream_error=True, **SANDBOXED)
    until(lambda: "early" in lines(user.folder / "out") and "trouble" in lines(user.folder / error))
    with open(user.folder / "out") as follower:
        user.resume()
        user.finished(job)
        assert follower.read() == user.read("out")
    assert lines(user.folder / "out")[-1] == "late"


def test_references_to_the_machine_are_filled_in(user):
    (user.signs / "run.LINUX").write_text('#!/bin/sh\necho "$@" "$WHERE"\n')
    ad = user.run(
        executable=user.signs / "run.$$(OpSys)",
        arguments="$$(Cpus) $$(Absent:none) $$([TARGET.Cpus * 10 + ProcId])",
        environment="WHERE=$$(OpSys)",
        output="out.$$(OpSys)",
        request_cpus=2,
        **SANDBOXED,
    )
    assert user.read("out.LINUX") == "2 none 20 LINUX\n"
    assert (ad["MATCH_OpSys"], ad["Out"]) == ("LINUX", "out.$$(OpSys)")


def test_a_reference_that_the_machine_cannot_fill_holds_the_job(user):
    ad = user.held(user.submit("true", arguments="$$(Absent)"))
    assert ad["HoldReason"].startswith("$$(Absent) is undefined on slot1_")
    assert ad["NumJobStarts"] == 0


def test_a_job_is_told_about_itself_and_its_machine(user):
    user.run(
        'cd "$_CONDOR_SCRATCH_DIR"; cat .job.ad; cat .machine.ad >&2', request_cpus=2, **{"+Topic": '"tides"'}
    )
    assert ClassAd.parse(user.read("out"))["Topic"] == "tides"
    assert ClassAd.parse(user.read("err"))["Cpus"] == 2


def test_remote_initialdir_is_the_working_folder_of_a_job_in_place(user):
    user.write("there/.keep")
    user.run("pwd", remote_initialdir=user.folder / "there", should_transfer_files="NO")
    assert user.read("there/out") == f"{user.folder / 'there'}\n"


def test_a_failing_job_is_retried_until_it_succeeds(user):
    ad = user.run('echo >> "$SIGNS/tries"; [ $(wc -l < "$SIGNS/tries") = 3 ]', max_retries=5, log="log")
    assert (ad["NumJobStarts"], ad["ExitCode"]) == (3, 0)
    assert user.events() == [0, 1, 4, 1, 4, 1, 5]


def test_a_deferred_job_does_not_start_early(user):
    start = int(time.time()) + 2
    user.run("date +%s", deferral_time=start, deferral_window=600)
    assert int(user.read("out")) >= start


@pytest.mark.parametrize("universe", ["local", "scheduler"])
def test_a_job_of_the_submit_node_needs_no_free_slot(user, universe):
    user.submit("pause busy", request_cpus=4, output="/dev/null")
    user.paused("busy")
    ad = user.run("pwd; exit 3", universe=universe, log="log")
    assert (user.read("out"), ad["ExitCode"], user.events()) == (f"{user.folder}\n", 3, [0, 1, 5])
    job = user.submit("pause gate", universe=universe)
    process = user.paused()
    user.pool.remove(job)
    assert user.finished(job)["JobStatus"] == JobStatus.REMOVED
    assert not is_alive(process)


def test_local_jobs_keep_to_their_limit_and_run_again_after_the_schedd_dies(new_node, user_of):
    node = new_node(START_LOCAL_UNIVERSE="TotalLocalJobsRunning < 1").start()
    user = user_of(node)
    jobs = user.submit("pause gate", universe="local", count=2)
    first = user.paused()
    assert "START_LOCAL_UNIVERSE" in until(lambda: user.pool.jobs(jobs)[1].get("LastRejMatchReason"))
    node.daemons()["schedd"].kill()
    user.paused(times=2)
    assert not is_alive(first)
    user.resume()
    user.finished(jobs)
    assert [ad["ExitCode"] for ad in user.pool.history(jobs)] == [0, 0]
    assert names(node.home / "spool" / "local") == []


def test_an_edit_lets_a_stuck_job_run(user):
    job = user.submit("true", request_memory="1TB")
    until(lambda: user.pool.jobs(job)[0].get("LastRejMatchReason"))
    assert user.pool.edit(job, {"RequestMemory": Expr.parse("50 * 2")}).changed == job.job_ids
    assert user.finished(job)["MemoryProvisioned"] == 128


def test_an_edit_does_not_lose_the_outputs_of_a_run_under_way(user):
    job = user.submit("pause gate; echo done", **SANDBOXED)
    user.paused()
    user.pool.edit(job, {"Iwd": str(user.signs)})
    user.resume()
    user.finished(job)
    assert user.read("out") == "done\n"


@pytest.mark.parametrize("name", ["Owner", "jobstatus", "ProcId", "two words"])
def test_what_makes_a_job_itself_cannot_be_edited(user, name):
    job = user.submit("true", hold=True)
    with pytest.raises(RefusedError, match=name):
        user.pool.edit(job, {name: 1, "Harmless": 1})
    assert "Harmless" not in user.pool.jobs(job)[0]


def test_the_usual_templates_work_without_a_warning(new_node, user_of):
    node = new_node()
    node.configure(
        "use ROLE : CentralManager, Submit, Execute\nuse FEATURE : StaticSlots\n"
        "use POLICY : Hold_If_Memory_Exceeded\nNUM_CPUS = 2\nMEMORY = 2\nPOLLING_INTERVAL = 1\n"
        "CGROUP_MEMORY_LIMIT_POLICY = none\n"
    )
    user = user_of(node.start())
    assert [slot["SlotType"] for slot in user.pool.ads()] == ["Static", "Static"]
    ad = user.held(user.submit("pause gate", request_memory=1))
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (HoldCode.STARTD_HELD_JOB, 102)
    assert ad["HoldReason"].endswith("the job used more than request_memory")
    assert node.complaints() == []


def test_a_path_that_is_an_expression_is_fixed_when_the_attempt_begins(user):
    user.write("0/.keep")
    moving = {"+Out": 'strcat(NumJobStarts, "/out")'}
    user.run("echo landed", **moving, **SANDBOXED)
    assert user.read("0/out") == "landed\n"


def test_a_priority_must_stay_a_number(user):
    job = user.submit("true", hold=True)
    (refusal,) = user.pool.edit(job, {"JobPrio": "high"}).refused.values()
    assert "JobPrio must be a whole number" in refusal


def test_listings_show_a_description_in_place_of_the_command(user):
    job = user.submit("true", hold=True, description="tide tables")
    assert "(tide tables)" in user.node.command("pycondor", "q", "-nobatch").stdout
    user.pool.remove(job)
    assert "(tide tables)" in user.node.command("pycondor", "history", job.cluster).stdout


def test_a_url_may_have_a_password_and_accents(user, site):
    user.run("cat privé.txt", transfer_input_files=site.replace("//", "//user1:p%40ss@") + "/privé.txt")
    assert user.read("out") == "served\n"


def test_stalled_downloads_hold_up_no_other_job(new_node, user_of, site):
    user = user_of(new_node(NUM_CPUS=41, MEMORY=10000).start())
    try:
        user.submit("true", transfer_input_files=f"{site}/drip", count=40)
        until(lambda: len(_Files.stalled) == 40)
        assert user.run("mkdir made; cat data.txt", transfer_input_files=f"{site}/data.txt")["ExitCode"] == 0
    finally:
        _Files.resume.set()


def test_a_removed_jobs_last_words_are_streamed(user):
    body = "trap 'echo last; exit' USR1; echo first; pause gate"
    job = user.submit(body, kill_sig="SIGUSR1", stream_output=True, **SANDBOXED)
    until(lambda: lines(user.folder / "out"))
    user.pool.remove(job)
    assert until(lambda: lines(user.folder / "out")[1:]) == ["last"]


def test_the_sandbox_can_be_named_in_arguments_and_the_environment(user):
    body = 'echo "$1"; echo "$A"; echo "$_CONDOR_SCRATCH_DIR/x"'
    user.run(body, arguments="$$(CondorScratchDir)/x", environment="A=$$(CondorScratchDir)/x")
    first, *others = lines(user.folder / "out")
    assert others == [first, first]


def test_a_list_of_arguments_arrives_as_it_was_given(user):
    arguments = ["[%s]", "a b", 'say "it\'s"', ""]
    job = user.pool.submit(
        {"executable": "/usr/bin/printf", "arguments": arguments, "output": user.folder / "out"}
    )
    user.finished(job)
    assert user.read("out") == '[a b][say "it\'s"][]'


def test_a_wait_ends_when_held_jobs_block_the_rest_of_a_paced_cluster(user):
    job = user.submit("true", on_exit_hold=True, max_materialize=1, count=4)
    with pytest.raises(JobsHeldError, match="keep 3 more waiting"):
        user.pool.wait(job, timeout_s=PATIENCE_S)


def test_run_waits_for_a_release_that_will_come_and_passes_on_configuration_warnings(new_node, tmp_path):
    node = new_node(PERIODIC_EXPR_INTERVAL=1, NUM_CPU=1)
    (tmp_path / "job.sub").write_text(
        "shell = false\non_exit_hold = true\nqueue\n"
        "periodic_release = NumJobStarts < 2 && time() > EnteredCurrentStatus\n"
        'on_exit_hold_reason = strcat("after run ", NumJobStarts)\nqueue\n'
    )
    result = node.command("pycondor", "run", "job.sub", cwd=tmp_path)
    assert result.returncode == 1
    assert "after run 2" in result.stderr
    assert "Did you mean NUM_CPUS?" in result.stderr


@pytest.mark.parametrize(
    ("command", "value"),
    [("leave_in_queue", "yes"), ("deferral_time", "tomorrow"), ("allowed_execute_duration", '"60"')],
)
def test_a_policy_that_could_never_take_effect_draws_a_warning(user, command, value):
    (warning,) = user.submit("true", hold=True, **{command: value}).warnings
    assert command in warning


@pytest.mark.parametrize("transfer", ["YES", "NO"])
def test_a_template_and_a_table_make_jobs_whose_missing_folders_are_created(user, monkeypatch, transfer):
    monkeypatch.setitem(user.node.environment, "_CONDOR_SUBMIT_TEMPLATE_NAMES", "Echo")
    monkeypatch.setitem(user.node.environment, "_CONDOR_SUBMIT_TEMPLATE_Echo", "arguments = $(1)")
    user.write("rows.txt", "title\nname|word\na|one\nb|two\n")
    user.write(
        "job.sub",
        f"executable = /bin/echo\nshould_transfer_files = {transfer}\noutput = new/$(name)/out\n"
        "use template : Echo($(word))\nqueue from table(sep=|, header=1) rows.txt\n",
    )
    submitted = user.node.command("pycondor", "submit", "-terse", "job.sub", cwd=user.folder)
    assert submitted.returncode == 0, submitted.stderr
    user.finished(submitted.stdout.partition(".")[0])
    assert [user.read(f"new/{name}/out") for name in "ab"] == ["one\n", "two\n"]
