"""No result is lost: what comes home, what is named as left, and files that have one name."""

import os
import tarfile

import pytest

from pycondor.client import PoolError, SubmitError
from pycondor.client._jobs import transfer_data
from tests.pool.harness import PATIENCE_S, SANDBOXED, names, until
from tests.pool.sweeps import Sweep

IN_EACH_PLACE = pytest.mark.parametrize("place", [{}, SANDBOXED], ids=["in place", "sandboxed"])


def files(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def left(ad):
    return {each["Name"]: each["Reason"] for each in ad.get("FilesLeft", [])}


def tail(user, job, *file):
    return b"".join(user.pool.tail(job.job_ids[0], *file)).decode()


def stopped(user, job):
    until(lambda: not user.pool.jobs(job, constraint="RemoteHost isnt undefined"))
    return (user.pool.jobs(job) or user.pool.history(job))[0]


def test_what_a_job_wrote_comes_home_and_its_software_is_named_as_left(user):
    with tarfile.open(user.signs / "tool.tar", "w") as archive:
        archive.add(user.write(user.signs / "program", "software"), "tool/bin/program")
        archive.add(user.signs / "program", "README")
    user.write("data/x.txt", "input"), user.write("work/kept", "same"), user.write("work/changed", "old")
    script = user.script(
        "mkdir -p results/empty env/lib code/__pycache__; echo a > results/a.txt; tar xf tool.tar\n"
        "echo made > tool/made; echo new > work/changed; echo new > work/new\n"
        "gzip x.txt; mv x.txt.gz results\n"
        'touch env/pyvenv.cfg; echo x > env/lib/x.py; echo x > code/__pycache__/x.pyc; echo x > "$TMPDIR/x"\n'
        "ln -s /etc results/link; mkfifo pipe"
    )
    inputs = f"data/x.txt, work, {user.signs}/tool.tar"
    user.write("job.sub", f"executable = {script}\ntransfer_input_files = {inputs}\nlog = log\nqueue\n")
    kept = (user.folder / "work/kept").stat().st_ino
    ran = user.node.command("pycondor", "run", "job.sub", cwd=user.folder)
    assert ran.returncode == 0
    assert names(user.folder) == ["data", "job.sub", "log", "results", "tool", "work"]
    assert names(user.folder / "results") == ["a.txt", "empty", "x.txt.gz"]
    assert files(user.folder / "tool") == {"made": "made\n"}
    assert files(user.folder / "work") == {"kept": "same", "changed": "new\n", "new": "new\n"}
    assert (user.folder / "work/kept").stat().st_ino == kept
    expected = ["README", "tool/bin/", "env/", "code/", "._tmp/", "results/link", "pipe"]
    assert sorted(left(user.pool.history(limit=1)[0])) == sorted(expected)
    for name in expected:
        assert f" {name} (" in ran.stderr and f"\tLeft behind {name} (" in user.read("log")


def test_packages_that_pip_installed_among_the_results_stay(user):
    body = (
        "mkdir bin pkg pkg-1.dist-info; echo x | tee bin/tool pkg/a.py six.py pkg/made result\n"
        "printf '%s,,\\r\\n' ../../bin/tool pkg/a.py six.py pkg-1.dist-info/RECORD > pkg-1.dist-info/RECORD"
    )
    assert sorted(left(user.run(body, **SANDBOXED))) == ["bin/", "pkg-1.dist-info/", "pkg/a.py", "six.py"]
    assert sorted(files(user.folder)) == ["err", "out", "pkg/made", "result"]


def test_braces_in_a_list_of_outputs_stand_for_each_choice(user):
    body = "touch a.png b.pdf c.csv d.csv '{e}'"
    ad = user.run(body, transfer_output_files="*.{png, pdf}, {c,d}.csv, {e}", **SANDBOXED)
    assert ad["TransferOutput"] == "*.png,*.pdf,c.csv,d.csv,{e}"
    assert names(user.folder) == ["a.png", "b.pdf", "c.csv", "d.csv", "err", "out", "{e}"]


def test_an_old_file_at_the_top_comes_home_if_nothing_was_there_to_unpack(user):
    assert not left(user.run("echo data > download; touch -d 2001-01-01 download", **SANDBOXED))
    assert user.read("download") == "data\n"


def test_a_job_in_place_is_told_of_its_temporary_files_but_not_of_our_copy_of_its_program(user):
    script = user.write("plain.sh", '#!/bin/sh\necho x > "$TMPDIR/scratch"\n', mode=0o644)
    assert left(user.run(executable=script)) == {"scratch": "temporary"}


def test_a_private_folder_stays_private_when_only_part_of_it_comes_home(user):
    user.run("mkdir -m 700 mine; echo a > mine/a; mkfifo mine/pipe", **SANDBOXED)
    assert (user.folder / "mine").stat().st_mode & 0o777 == 0o700


def test_what_a_list_of_outputs_omits_is_named_in_a_few_entries_that_count_it_all(user):
    body = "mkdir kept; touch kept/a; mkfifo kept/pipe; for n in $(seq 50); do printf 1234 > extra$n; done"
    ad = user.run(body, transfer_output_files="kept", **SANDBOXED)
    assert len(ad["FilesLeft"]) == 20 and "./" in left(ad)
    assert [sum(each[name] for each in ad["FilesLeft"]) for name in ("Files", "Bytes")] == [51, 200]


def test_outputs_of_one_name_are_refused_and_the_cure_works(user):
    body = "mkdir a b; echo 1 > a/x; echo 2 > b/x"
    with pytest.raises(SubmitError, match="'a/x' and 'b/x' would both be saved as 'x'") as refusal:
        user.submit(body, transfer_output_files="a/x, b/x")
    cure = str(refusal.value).split("transfer_output_remaps = ")[1].split(",")[0]
    user.run(body, transfer_output_files="a/x, b/x", transfer_output_remaps=cure)
    assert (user.read("x"), user.read("b_x")) == ("1\n", "2\n")
    user.run(body, transfer_output_files="a/x, b/x", transfer_output_remaps='"a/x = first"')
    assert (user.read("first"), user.read("x")) == ("1\n", "2\n")


def test_a_clash_that_shows_only_at_run_time_keeps_both(user):
    user.write("logs/old", "old"), user.write("folder", "a file")
    ad = user.run(
        "echo said; echo file > out; echo only > err; mkdir logs folder; echo spoilt > logs/log\n"
        "echo a > a; echo b > b; echo in > folder/in",
        log="logs/log",
        transfer_output_remaps='"b = a"',
    )
    assert user.events("logs/log") == [0, 1, 5]
    assert "Saved out as out.proc0" in user.read("logs/log")
    assert files(user.folder) | {"logs/log": ""} == {
        "out": "said\n",
        "out.proc0": "file\n",
        "err": "only\n",
        "a": "b\n",
        "a.proc0": "a\n",
        "logs/log": "",
        "logs/log.proc0": "spoilt\n",
        "logs/old": "old",
        "folder": "a file",
        "folder.proc0/in": "in\n",
    }
    assert ad["NumFilesRenamed"] == 4


@IN_EACH_PLACE
def test_five_jobs_with_one_output_and_one_result_keep_them_all(user, place):
    def run_five(word):
        body = f"echo said {word} $1; echo {word} $1 > result; echo same > same; touch empty"
        commands = {"arguments": "$(Process)", "transfer_output_files": "result, same, empty", **place}
        user.finished(jobs := user.submit(body, count=5, **commands))
        assert "'out.proc1'" in jobs.warnings[0]
        for ad in user.pool.history(jobs):
            (saved_as,) = [each["SavedAs"] for each in ad.get("FilesRenamed", [])] or ["result"]
            assert user.read(saved_as) == f"{word} {ad['ProcId']}\n"
            assert user.read(ad["Out"]) == f"said {word} {ad['ProcId']}\n"
            assert (
                b"".join(user.pool.tail(jobs.job_ids[ad["ProcId"]], "result")) == user.read(saved_as).encode()
            )

    run_five("first")
    assert len(names(user.folder)) == 5 + 5 + 5 + 2
    run_five("second")  # A later cluster replaces them.
    assert user.read("result").startswith("second") and "same.proc1" not in names(user.folder)
    until(lambda: not list(user.node.home.glob("spool/jobs/*/*")))


def test_a_shared_output_may_be_listed_and_no_other_jobs_file_takes_its_name(user):
    body = "echo said $1; case $1 in 0) pause last;; 1) echo file > out;; esac"
    jobs = user.submit(body, count=3, arguments="$(Process)", transfer_output_files="out")
    until(lambda: len(user.pool.history(jobs)) == 2)
    user.resume("last")
    user.finished(jobs)
    assert tail(user, jobs) == "said 0\n"
    assert (user.read("out.proc1"), user.read("out.proc1.proc1")) == ("said 1\n", "file\n")


def test_run_says_where_each_jobs_files_went(user):
    script = user.script("echo said $1; echo $1 > result")
    commands = f"executable = {script}\narguments = $(Process)\noutput = out\ntransfer_output_files = result"
    user.write("job.sub", f"{commands}\nqueue 2\n")
    said = user.node.command("pycondor", "run", "job.sub", cwd=user.folder).stderr
    (second,) = (name for name in names(user.folder) if name.startswith("result."))
    assert "saved out as out.proc1" in said and f"result as {second}." in said


def test_a_rerun_replaces_its_own_files_and_no_others(user):
    body = 'echo >> "$SIGNS/$1"; run=$(wc -l < "$SIGNS/$1"); mkdir r; echo $1 $run > r/x; exit $((run < 2))'
    user.finished(user.submit(body, count=3, arguments="$(Process)", max_retries=1, **SANDBOXED))
    assert sorted(files(user.folder / "r").values()) == ["0 2\n", "1 2\n", "2 2\n"]


def test_spooled_jobs_share_their_syncs_and_one_that_cannot_land_stops_no_other(user, monkeypatch):
    commands = {"executable": "/bin/echo", "arguments": "$(Process)", "output": "$(Process)/out"}
    for proc in range(6):
        (user.folder / str(proc)).mkdir()
    jobs = user.pool.submit(commands | {"initialdir": str(user.folder)}, count=6, spool=True)
    user.pool.wait(jobs, timeout_s=PATIENCE_S)
    (user.folder / "5").rmdir()
    syncs = []

    def note_sync(*paths):
        syncs.append((sum(map(os.path.isfile, paths)), len(list(user.folder.glob("*/out")))))

    monkeypatch.setattr(transfer_data, "sync", note_sync)
    monkeypatch.setattr(transfer_data, "_BATCH_S", PATIENCE_S)
    fetched = user.pool.transfer_data(jobs)
    assert (fetched.changed, list(fetched.refused)) == (jobs.job_ids[:5], jobs.job_ids[5:])
    (staged, in_place_before), (_, in_place_after) = syncs
    assert staged >= 5 and (in_place_before, in_place_after) == (0, 5)
    (user.folder / "5").mkdir()
    assert user.pool.transfer_data(jobs).changed == jobs.job_ids[5:]
    assert files(user.folder) == {os.path.join(str(proc), "out"): f"{proc}\n" for proc in range(6)}


def test_spooled_jobs_that_are_fetched_one_by_one_keep_their_results(user):
    script = user.script("echo said $1; echo $1 > result")
    commands = {"executable": script, "arguments": "$(Process)", "output": "out", "initialdir": user.folder}
    jobs = user.pool.submit({name: str(value) for name, value in commands.items()}, count=2, spool=True)
    user.pool.wait(jobs, timeout_s=PATIENCE_S)
    assert not user.pool.transfer_data(jobs.job_ids[1]).warnings
    assert "Saved result as result.proc0" in user.pool.transfer_data(jobs.job_ids[0]).warnings[0]
    assert files(user.folder) == {
        "out": "said 0\n",
        "out.proc1": "said 1\n",
        "result": "1\n",
        "result.proc0": "0\n",
    }
    assert tail(user, jobs, "result") == "0\n"


@IN_EACH_PLACE
def test_wildcards_bring_their_matches_and_a_missing_output_costs_no_other(user, place):
    body = "echo a > a.png; echo b > b.png; echo r > result"
    user.run(body, transfer_output_files="*.png", **place)
    assert (user.read("a.png"), user.read("b.png")) == ("a\n", "b\n")
    ad = user.held(user.submit(body, transfer_output_files="absent, *.jpg, result", **place))
    assert "did not create absent, *.jpg" in ad["HoldReason"]
    assert user.read("result") == "r\n"


def test_matches_of_one_name_are_all_kept_and_may_be_remapped(user):
    (user.folder / "figures").mkdir()
    user.write("given.png", "input")
    ad = user.run(
        "mkdir a b; echo 1 > a/x.png; echo 2 > b/x.png; echo 3 > 'c[1].txt'\n"
        "mkdir env; touch env/pyvenv.cfg env/icon.png",
        transfer_input_files="given.png",
        transfer_output_files="**/*.png, c[1].txt",
        transfer_output_remaps='"**/*.png = figures/"',
    )
    assert files(user.folder / "figures") == {"x.png": "1\n", "x.png.2": "2\n"}
    assert user.read("c[1].txt") == "3\n"
    assert [(each["Name"], each["SavedAs"]) for each in ad["FilesRenamed"]] == [("b/x.png", "x.png.2")]


@pytest.mark.parametrize("action", ["remove", "hold"])
def test_a_job_that_is_stopped_brings_its_streams_home(user, action):
    user.write("out", "an older run"), user.write("half", "an older run")
    body = "trap 'echo last; exit' TERM; echo said; echo warned >&2; echo x > half; pause never"
    job = user.submit(body, **SANDBOXED)
    user.paused("never")
    getattr(user.pool, action)(job)
    assert (tail(user, job), tail(user, job, "stderr")) == ("said\nlast\n", "warned\n")
    assert left(stopped(user, job)) == {"half": "the job was stopped"}
    with pytest.raises(PoolError, match="half did not come back"):
        tail(user, job, "half")


def test_tail_never_shows_another_jobs_file(user):
    user.finished(first := user.submit("echo first"))
    assert tail(user, first) == "first\n"
    user.pool.remove(unstarted := user.submit("echo never", hold="true"))
    with pytest.raises(PoolError, match="never started"):
        tail(user, unstarted)
    user.finished(second := user.submit("echo second", **SANDBOXED))
    assert tail(user, second) == "second\n"
    with pytest.raises(PoolError, match=f"job {second.cluster}.0 has since written over"):
        tail(user, first)
    evicted = user.submit("echo lost; pause never", requirements="NumJobStarts == 0", **SANDBOXED)
    user.started(evicted)
    user.pool.vacate_jobs(evicted)
    stopped(user, evicted)
    user.pool.remove(evicted)
    with pytest.raises(PoolError, match="nothing came back from its last run"):
        tail(user, evicted)


def test_htcondors_reader_finds_the_same_in_an_event_that_names_files(user):
    import htcondor2

    body = "echo said; echo x > out; mkfifo 'Cpus : 7 7 7' \"$(printf 'a\\n...\\nb')\"; exit 3"
    user.run("echo said; exit 3", log="plain", **SANDBOXED)
    assert len(left(user.run(body, log="log", **SANDBOXED))) == 2
    plain, noted = (
        dict(list(htcondor2.JobEventLog(os.fspath(user.folder / name)).events(0))[-1])
        for name in ("plain", "log")
    )
    assert noted.keys() == plain.keys()
    assert (noted["MyType"], noted["ReturnValue"], noted["Cpus"]) == ("JobTerminatedEvent", 3, 1)


@pytest.mark.parametrize("seed", range(5))
def test_every_byte_that_a_job_wrote_is_at_home_or_named_as_left(user, seed):
    Sweep(user, seed).run().check()
