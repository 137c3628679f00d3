"""File-transfer plugins, outputs to URLs, chirp, ON_SUCCESS, cron and the signals for hold and removal."""

import http.server
import re
import subprocess
import sys
import threading
import time
from pathlib import Path

import pytest
from uv import find_uv_bin

from pycondor.classad.vocabulary import HoldCode
from pycondor.daemons.schedd.handlers.chirp import is_settable
from tests.pool.harness import SANDBOXED, Node, lines, names, until

# Its URLs are paths. One with `broken` in it fails.
PLUGIN = r"""#!{python} -IS
import os, re, shutil, sys
if sys.argv[1] == "-classad":
    print('MultipleFileSupport = true\nPluginType = "FileTransfer"\nSupportedMethods = "osdf,s3"')
    sys.exit()
with open(sys.argv[4], "r+") as report:
    for ad in open(sys.argv[2]).read().split("]")[:-1]:
        url, local = (re.search(rf'{{name}} = "(.*?)"', ad)[1] for name in ("Url", "LocalFileName"))
        if "broken" in url:
            report.write(f'[TransferUrl = "{{url}}"; TransferSuccess = false; TransferError = "no {{url}}"]')
            sys.exit(11)
        remote = url.partition("://")[2]
        os.makedirs(os.path.dirname(remote), exist_ok=True)
        shutil.copy(*((local, remote) if "-upload" in sys.argv else (remote, local)))
        report.write(f'[TransferUrl = "{{url}}"; TransferSuccess = true]\n')
""".format(python=sys.executable)  # noqa: UP032
ONE_AT_A_TIME = '#!/bin/sh\n[ "$1" = -classad ] && exec echo \'SupportedMethods = "old"\'\ncp "${1#old://}" "${2#old://}"\n'
# Of the names in the source that chirp may set, those that no code reads from a job's ad.
OF_OTHER_ADS = """
    AdCount AllowedMachines AvailableGPUs CumulativeRemote DaemonMaster DemandSerial FileTransferPlugins
    GlibcVersion LastHeardFrom MyAddress PlacesKeptForOthers TotalJobAds TotalLocalJobsRunning
    TotalSchedulerJobsRunning WasStopped HasJobDeferral HasJobTransferPlugins HasPoolExecutor OwnerJobsRunning
""".split()  # noqa: SIM905
SOURCE = Path(__file__).parents[3]


@pytest.fixture(scope="module")
def shared_node(tmp_path_factory, plain_environment):
    folder = tmp_path_factory.mktemp("plugins")
    for name, text in {"many": PLUGIN, "one": ONE_AT_A_TIME}.items():
        (folder / name).write_text(text), (folder / name).chmod(0o755)
    node = Node(
        folder / "home", FILETRANSFER_PLUGINS=f"{folder}/many, {folder}/one", PERIODIC_EXPR_INTERVAL=1
    )
    try:
        yield node.start()
    finally:
        node.close()


def test_plugins_fetch_inputs_and_send_outputs(user, tmp_path):
    store = tmp_path / "store"
    for name in "abc":
        user.write(f"../store/{name}", name)
    user.run(
        "cat a b c > all; mkdir -p deep/er; echo 1 > deep/er/x; echo 2 > apart; echo 3 > home; echo said",
        transfer_input_files=f"osdf://{store}/a, old://{store}/b, own://{store}/c",
        transfer_plugins=f"own = {user.write('../plugin', PLUGIN)}",
        output_destination=f"s3://{store}/to",
        transfer_output_remaps=f'"apart = old://{store}/moved; home = {user.folder}/kept"',
    )
    sent = {
        str(path.relative_to(store)): path.read_text() for path in store.glob("[mt]*/**/*") if path.is_file()
    }
    assert sent == {"to/all": "abc", "to/deep/er/x": "1\n", "to/out": "said\n", "to/err": ""}
    assert (store / "moved").read_text() == "2\n" and names(user.folder) == ["err", "kept", "out"]


def test_a_failed_transfer_holds_the_job_keeps_its_outputs_and_shows_no_secret(user):
    ad = user.held(user.submit("true", transfer_input_files="osdf://me:secret@broken/a"))
    assert (ad["HoldReasonCode"], ad["HoldReasonSubCode"]) == (HoldCode.TRANSFER_INPUT_ERROR, 11)
    assert "said: no osdf://***@broken/a" in ad["HoldReason"] and "secret" not in ad["HoldReason"]
    ad = user.held(user.submit("echo work > result", output_destination="s3://broken/to?key=secret"))
    assert ad["HoldReasonCode"] == HoldCode.TRANSFER_OUTPUT_ERROR and "secret" not in ad["HoldReason"]
    assert user.read("result") == "work\n"
    job = user.submit("true", transfer_input_files="gopher://host/a")
    assert "gopher" in until(lambda: user.pool.jobs(job)[0].get("WaitReason", "").partition("gopher")[1])


def test_file_and_http_destinations_need_no_plugin(user, tmp_path):
    class Keeper(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            kept[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(201), self.end_headers()

    with http.server.HTTPServer(("127.0.0.1", 0), Keeper) as server:
        kept, _ = {}, threading.Thread(target=server.serve_forever, args=[0.01]).start()
        remap = f'"b = http://127.0.0.1:{server.server_port}/put/"'
        try:
            body = "echo 1 > 'a #%.txt'; echo 2 > b"
            user.run(body, output_destination=(tmp_path / "new").as_uri(), transfer_output_remaps=remap)
        finally:
            server.shutdown()
    assert kept == {"/put/b": b"2\n"} and names(tmp_path / "new") == ["a #%.txt", "err", "out"]


def test_jobs_that_share_a_destination_lose_no_output(user, tmp_path):
    commands = {"arguments": "$(Process)", "output_destination": (tmp_path / "to").as_uri()}
    user.run("echo $1 > result", count=2, output="", error="", **commands)
    assert names(tmp_path / "to") == ["result"]
    assert sorted(map(user.read, names(user.folder))) == ["0\n", "1\n"]


def test_a_job_that_is_evicted_during_its_upload_runs_again(user):
    plugin = user.script(
        '[ -e "$SIGNS/stuck.reached" ] || pause stuck; echo "[TransferSuccess = true]" > "$4"'
    )
    commands = {"transfer_plugins": f"own={plugin}", "transfer_output_remaps": '"a = own://x/a"'}
    job = user.submit("touch a", job_max_vacate_time=0, **commands)
    user.paused("stuck")
    user.pool.vacate_jobs(job, fast=True)
    assert user.finished(job)["NumJobStarts"] == 2


def test_an_upload_is_not_the_programs_time_and_a_stream_takes_no_files_url(user):
    plugin = user.script('pause sending; cp "$2" "$SIGNS/orders"; echo "[TransferSuccess = true]" > "$4"')
    commands = {"transfer_plugins": f"own={plugin}", "output_destination": "own://x", "error": "/dev/null"}
    job = user.submit("echo mine > out", **commands)
    until(lambda: user.pool.jobs(job, constraint="TransferringOutput"))
    user.pool.edit(job, {"AllowedExecuteDuration": 0})
    user.held(user.submit("pause other", allowed_execute_duration=1))
    user.resume("sending")
    assert user.finished(job)["ExitCode"] == 0 and "_condor_stdout" not in (user.signs / "orders").read_text()


def test_on_success_brings_only_the_streams_of_a_failed_job(user):
    commands = {"when_to_transfer_output": "ON_SUCCESS", "transfer_output_files": "a, b", **SANDBOXED}
    ad = user.run("echo why >&2; touch a; exit 3", **commands)
    assert (ad["ExitCode"], user.read("err"), names(user.folder)) == (3, "why\n", ["err", "out"])
    user.run("touch a b; exit 3", success_exit_code=3, **commands)
    assert names(user.folder) == ["a", "b", "err", "out"]


@pytest.mark.parametrize(
    ("action", "expected"), [("remove", "USR1"), ("hold", "USR2"), ("vacate_jobs", "TERM")]
)
@pytest.mark.parametrize("mode", [{}, SANDBOXED], ids=["in place", "sandbox"])
def test_each_way_of_stopping_has_its_signal(user, action, expected, mode):
    body = 'for s in USR1 USR2 TERM; do trap "echo $s >> \\"$SIGNS/got\\"; exit 1" $s; done; pause gate'
    job = user.submit(body, remove_kill_sig="SIGUSR1", hold_kill_sig="SIGUSR2", **mode)
    user.paused(), user.started(job)
    getattr(user.pool, action)(job)
    assert until(lambda: lines(user.signs / "got")) == [expected]


def test_a_cron_job_waits_for_each_of_its_times(user):
    hour = (time.localtime()[3] + 12) % 24
    job = user.submit("true", cron_minute=7, cron_hour=hour, on_exit_remove="false", cron_window=60)
    first = user.pool.jobs(job)[0]["DeferralTime"]
    assert time.localtime(first)[3:6] == (hour, 7, 0)
    user.pool.edit(job, {"DeferralTime": int(time.time())})  # As if its time had come.
    (ad,) = until(lambda: user.pool.jobs(job, constraint="NumJobCompletions == 1 && JobStatus == 1"))
    assert ad["DeferralTime"] == first
    user.pool.hold(job), user.pool.release(job)
    user.pool.edit(job, {"CronMinute": "9"})
    user.pool.edit(job, {"DeferralTime": 5})  # It has missed one.
    (ad,) = until(lambda: user.pool.jobs(job, constraint="DeferralTime > 5"))
    assert (ad["JobStatus"], time.localtime(ad["DeferralTime"])[4]) == (1, 9)


def test_slots_tell_of_their_processor(user):
    has_it = "avx2" in Path("/proc/cpuinfo").read_text().split()
    assert user.pool.ads()[0].get("has_avx2", False) == has_it
    assert (
        not has_it or user.run("true", requirements='Microarch >= "x86_64-v2" && has_avx2')["ExitCode"] == 0
    )


def test_condor_chirp_reads_and_sets_a_jobs_own_attributes(user):
    body = """
        condor_chirp set_job_attr Progress 50 && condor_chirp set_job_attr_delayed ChirpStep '"a b"'
        condor_chirp get_job_attr Progress; $(condor_config_val LIBEXEC)/condor_chirp ulog 'half way'
        pause gate; condor_chirp get_job_attr Note
        for words in 'set_job_attr Out "x"' 'set_job_attr A Owner' 'set_job_attr B "$$(C)"' barrier \\
            'set_job_attr Inner 1' 'set_job_attr OpSys 1'; do
            condor_chirp $words || echo refused
        done"""
    attributes = {
        "+WantIOProxy": "true",
        "+Outer": "Inner + 1",
        "+Inner": 1,
        "periodic_hold": "Progress > 99",
    }
    job = user.submit(
        body, log="log", submit_event_notes="a note", arguments="$$([Outer])", **attributes, **SANDBOXED
    )
    user.paused()
    assert [user.pool.jobs(job)[0][name] for name in ("Progress", "ChirpStep")] == [50, "a b"]
    user.pool.edit(job, {"Note": "from home"})
    user.resume()
    assert user.finished(job)["Progress"] == 50
    assert user.read("out") == '50\n"from home"\n' + "refused\n" * 6 and "half way" in user.read("log")
    assert next(user.pool.events(user.folder / "log")).details == ("a note",)
    assert names(user.folder) == ["err", "log", "out"]


def test_htchirp(user, tmp_path):
    install = [find_uv_bin(), "pip", "install", "-q", "-p", sys.executable, "--target", tmp_path / "own"]
    subprocess.run([*install, "htchirp==3.0"], check=True)
    program = """if True:
        import htchirp
        with htchirp.HTChirp() as chirp:
            chirp.set_job_attr("Loss", "0.25")
            chirp.set_job_attr_delayed("ChirpWords", '"a b\\\\\\\\c"')
            chirp.ulog("epoch 1\\ndone")
            print(chirp.get_job_attr("Loss"), chirp.get_job_attr("ProcId"))
            for refused in (lambda: chirp.set_job_attr("Cmd", '"x"'), lambda: chirp.getfile("out", "x")):
                try: refused()
                except chirp.NotAuthorized: print("refused")
        try: htchirp.HTChirp(chirp.host, chirp.port, cookie="wrong")
        except chirp.NotAuthenticated: print("unknown")
    """
    body = f"PYTHONPATH={tmp_path}/own {sys.executable} {user.write('job.py', program)}"
    ad = user.run(body, log="log", want_io_proxy="true")
    assert user.read("out") == "0.25 0\nrefused\nrefused\nunknown\n", user.read("err")
    assert (ad["Loss"], ad["ChirpWords"]) == (0.25, "a b\\c") and "epoch 1 done" in user.read("log")


def test_chirp_can_set_no_attribute_that_the_submit_node_reads():
    folders = ("daemons/schedd", "daemons/shadow", "daemons/core/jobs", "protocol", "classad", "client/_jobs")
    read = re.compile(
        r'(?:(?:job|ad)(?:\.get\(|\.evaluate\(|\[|, )|^[A-Z_, ]+ = )"([A-Z][a-z]+[A-Z]\w+)"', re.M
    )
    found = {
        name
        for each in folders
        for path in (SOURCE / each).rglob("*.py")
        for name in read.findall(path.read_text())
    }
    assert len(found) > 100 and set(filter(is_settable, found)) <= set(OF_OTHER_ADS)
    assert all(map(is_settable, ["Progress", "ChirpJob", "epoch", "JobProgress", "Hash", "UserTime"]))
