"""Parallel jobs under real daemons."""

import os
import re
import shutil

import pytest

from pycondor.classad.vocabulary import HoldCode
from pycondor.client import Description
from tests.pool.harness import SANDBOXED, WITH_MPI, is_alive, lines, names, until

PARALLEL = {"universe": "parallel", "log": "log", "output": "out.$(Node)", "error": "err.$(Node)"}


def states(ad):
    return [node["State"] for node in ad["ParallelNodes"]]


def test_every_nodes_output_and_status_come_back_though_node_0_exits_first(user):
    ad = user.run(
        """
        echo "$1 $_CONDOR_PROCNO of $_CONDOR_NPROCS"; echo $1 > mine; echo same > shared
        [ $1 = 0 ] && { touch "$SIGNS/first"; exit 0; }
        pause first
        [ $1 = 1 ] && exit 7
        [ $1 = 2 ] && { trap 'echo last words; exit 1' TERM; pause never; }
        exit 0
        """,
        machine_count=4,
        arguments="$(Node)",
        **PARALLEL | SANDBOXED,
    )
    expected = [f"{node} {node} of 4\n" + "last words\n" * (node == 2) for node in range(4)]
    assert [user.read(f"out.{node}") for node in range(4)] == expected
    assert [user.read(name) for name in ("mine", "mine.node3", "shared")] == ["0\n", "3\n", "same\n"]
    assert "shared.node1" not in names(user.folder)
    assert (ad["ExitCode"], ad["FailedNodes"], ad["RenamedOutputs"]) == (0, [1], 3)
    assert states(ad) == ["done", "failed", "stopped", "done"]
    assert sorted(user.events()) == [0, 1, 5, *[14] * 4, *[15] * 4]
    assert "Failed nodes: 1." in user.read("log")


def test_groups_are_one_job_and_share_no_output_file(user):
    text = f"""
        universe = parallel
        executable = {user.script("echo $_CONDOR_PROCNO $1 $OMP_NUM_THREADS")}
        initialdir = {user.folder}
        output = out
        +ParallelShutdownPolicy = "WAIT_FOR_ALL"
        machine_count = 1
        request_cpus = 2
        arguments = head
        queue
        machine_count = 2
        request_cpus = 1
        arguments = hand$(Node)
        queue
    """
    job = user.pool.submit(Description.from_text(text))
    assert job.count == 1 and states(user.finished(job)) == ["done"] * 3
    outputs = [user.read(name) for name in ("out", "out.node1", "out.node2")]
    assert outputs == ["0 head 2\n", "1 hand1 1\n", "2 hand2 1\n"]


def test_no_node_starts_if_one_lacks_its_input(user):
    user.write("in.0"), user.write("in.1")
    job = user.submit('touch "$SIGNS/ran"', machine_count=3, input="in.$(Node)", **PARALLEL | SANDBOXED)
    ad = user.held(job)
    assert ad["HoldReasonCode"] == HoldCode.TRANSFER_INPUT_ERROR and ad["HoldReason"].startswith("Node 2: ")
    assert not (user.signs / "ran").exists()


def test_a_listed_output_need_come_from_one_node_only(user):
    options = PARALLEL | {"machine_count": 2, "+ParallelShutdownPolicy": '"WAIT_FOR_ALL"'} | SANDBOXED
    user.run("[ $_CONDOR_PROCNO = 0 ] || echo 42 > result", transfer_output_files="result", **options)
    assert user.read("result") == "42\n"
    held = user.held(user.submit("true", transfer_output_files="absent", **options))
    assert "did not create absent" in held["HoldReason"]


def test_orders_reach_every_node_and_a_new_schedd_adopts_them(new_node, user_of):
    user = user_of(node := new_node().start())
    job = user.submit("pause gate; echo done", machine_count=3, **PARALLEL | SANDBOXED)
    first = user.processes("gate.reached", 3)
    until(lambda: user.events().count(14) == 3)
    user.pool.suspend(job)
    assert user.pool.jobs(job)[0]["JobStatus"] == 7
    user.pool.resume(job)
    assert user.pool.vacate_jobs(job).changed == job.job_ids
    second = user.processes("gate.reached", 6)[3:]
    assert not any(map(is_alive, first))
    user.pool.hold(job)
    user.held(job)
    assert not any(map(is_alive, filter(None, second))) and node.complaints() == []
    user.pool.release(job)
    user.processes("gate.reached", 9)
    node.daemons()["schedd"].kill()
    user.resume()
    until(lambda: 5 in user.events())
    assert [user.read(f"out.{node}") for node in range(3)] == ["done\n"] * 3
    assert user.events().count(1) == 3


def test_scripts_find_each_other_through_chirp_across_a_restart_of_the_schedd(new_node, user_of):
    user = user_of(node := new_node().start())
    job = user.submit(
        """
        set -e
        chirp=$(condor_config_val libexec)/condor_chirp
        echo "node $_CONDOR_PROCNO" | $chirp put -mode cwa - $_CONDOR_REMOTE_SPOOL_DIR/contact
        [ $_CONDOR_PROCNO != 0 ] || { pause gate; condor_chirp set_job_attr Port 4711; }
        condor_chirp wait_job_attr port
        condor_chirp barrier
        $chirp fetch $_CONDOR_REMOTE_SPOOL_DIR/contact - | sort
        $chirp get_job_attr MinHosts; $chirp get_job_attr Absent; cat $PYCONDOR_HOSTFILE
        $chirp set_job_attr ChirpStep '"done"'; $chirp set_job_attr Cmd '"/bin/false"'
        $chirp ulog "hello from $_CONDOR_PROCNO"
        """,
        machine_count=2,
        **PARALLEL | SANDBOXED,
    )
    user.paused()
    node.daemons()["schedd"].kill()
    user.resume()
    until(lambda: 5 in user.events())
    expected = "4711\nnode 0\nnode 1\n2\nUNDEFINED\n127.0.0.1\n127.0.0.1\n"
    assert [user.read(name) for name in ("out.0", "out.1", "err.0")] == [expected, expected, ""]
    ad = user.finished(job)
    assert (ad["ChirpStep"], ad["NumJobStarts"], "Port" in ad) == ("done", 1, False)
    assert ad["Cmd"].endswith(".sh") and user.read("log").count("hello from") == 2
    assert not [name for name in names(user.folder) if name.startswith(".")]


def test_chirp_says_what_is_wrong_and_never_waits_for_a_node_that_has_ended(user):
    user.run(
        """
        [ $_CONDOR_PROCNO = 0 ] || exit 0
        for words in barrier "wait_job_attr x" "set_job_attr a (" "fetch /etc/passwd -" dance \\
            "fetch $_CONDOR_REMOTE_SPOOL_DIR/x -" "put /dev/zero $_CONDOR_REMOTE_SPOOL_DIR/x"; do
            condor_chirp $words || echo failed
        done
        """,
        machine_count=2,
        **PARALLEL,
    )
    assert user.read("out.0") == "failed\n" * 7
    causes = (
        "node 1 has ended",
        "other nodes have ended",
        "is no value",
        "is not in",
        "commands are",
        "no node",
    )
    assert all(cause in user.read("err.0") for cause in (*causes, "256 KiB"))


def test_a_spooled_job_has_each_nodes_files(user):
    for node in range(2):
        user.write(f"{node}/in", f"for {node}\n")
    options = PARALLEL | {"initialdir": user.folder / "$(Node)", "output": "out", "log": user.folder / "log"}
    commands = {"executable": user.script("cat; echo made > made"), "input": "in", "machine_count": 2}
    job = user.pool.submit({name: str(value) for name, value in (options | commands).items()}, spool=True)
    user.pool.wait(job)
    assert b"".join(user.pool.tail(job.job_ids[0], node=1)) == b"for 1\n"
    assert user.pool.transfer_data(job).changed == job.job_ids
    assert [user.read(name) for name in ("0/out", "1/out", "1/made")] == ["for 0\n", "for 1\n", "made\n"]
    assert user.events().count(15) == 2


def test_the_commands_show_a_failed_node_although_node_0_succeeded(user):
    script = user.script("echo from $1; [ $1 = 0 ] && sleep 0.1; exit $((3 * $1))")
    text = f"universe = parallel\nexecutable = {script}\narguments = $(Node)\nmachine_count = 2\n"
    user.write("job.sub", text + "output = out\nerror = err.$(Node)\nqueue\n")
    ran = user.node.command("pycondor", "run", "job.sub", cwd=user.folder)
    assert ran.returncode == 1 and "failed with exit code 3." in ran.stderr and "See err.*" in ran.stderr
    assert "node 1, on slot1_" in ran.stderr and "now end in .nodeN" in ran.stderr
    cluster = user.pool.history(limit=1)[0]["ClusterId"]
    rows = user.node.command("pycondor", "history", "-nodes", cluster).stdout.splitlines()[1:]
    assert [row.split()[1:4] for row in rows] == [["0", "done", "0"], ["1", "failed", "3"]]
    assert user.node.command("pycondor", "tail", "-node", 1, cluster).stdout == "from 1\n"


def test_a_job_that_cannot_fit_or_wants_an_absent_mpi_says_so_and_holds_nothing_up(user):
    large = user.submit("true", machine_count=5, **PARALLEL)
    foreign = user.submit("true", machine_count=1, mpi="msmpi", **PARALLEL)
    assert user.run("true", request_cpus=4)["ExitCode"] == 0
    for job, words in ((large, "needs 5 nodes at once"), (foreign, "HasMSMPI")):
        until(lambda job=job, words=words: words in user.pool.jobs(job)[0].get("LastRejMatchReason", ""))


def in_groups(user, body, *groups, spool=False):
    """A node for each of `groups`, which are lines of the submit file."""
    text = f"universe = parallel\nexecutable = {user.script(body)}\ninitialdir = {user.folder}\n"
    text += 'machine_count = 1\n+ParallelShutdownPolicy = "WAIT_FOR_ALL"\n'
    text += "".join(f"{each}\nqueue\n" for each in groups)
    return user.pool.submit(Description.from_text(text), spool=spool)


@pytest.mark.parametrize("first", ["IF_NEEDED", "NO"])
def test_a_node_with_file_transfer_does_not_overwrite_one_without(user, first):
    os.utime(user.write("old", "of an earlier run"), (0, 0))
    body = (
        "echo $_CONDOR_PROCNO > mine; if [ $_CONDOR_PROCNO = 0 ]; then echo 0 > one; else touch one old; fi"
    )
    modes = (f"should_transfer_files = {mode}" for mode in (first, "YES"))
    assert user.finished(in_groups(user, body, *modes))["RenamedOutputs"] == 1
    assert [user.read(name) for name in ("mine", "mine.node1", "one", "old")] == ["0\n", "1\n", "0\n", ""]


def test_an_edit_reaches_every_group(user):
    groups = ("hold = true\noutput = out.$(Node)\narguments = a", "arguments = b")
    job = in_groups(user, "echo $1", *groups)
    user.pool.edit(job, {"Args": "edited"})
    user.pool.release(job)
    user.finished(job)
    assert [user.read("out.0"), user.read("out.1")] == ["edited\n"] * 2


def test_spooled_groups_have_their_own_files(user):
    user.write("a", "for a\n"), user.write("b", "for b\n")
    job = in_groups(user, "cat", *(f"input = {name}\noutput = {name}.out" for name in "ab"), spool=True)
    user.pool.wait(job)
    assert user.pool.transfer_data(job).warnings == ()
    assert [user.read("a.out"), user.read("b.out")] == ["for a\n", "for b\n"]


@pytest.mark.skipif(not shutil.which("mpiexec.mpich"), reason="needs mpich")
def test_static_slots_get_the_ranks_requested_and_the_first_a_long_input(new_node, user_of):
    user = user_of(new_node(NUM_CPUS=4, NUM_SLOTS=2, **WITH_MPI).start())
    user.write("long input", "x" * 3_000_000)
    body = "echo $PMI_RANK of $PMI_SIZE $([ $PMI_RANK != 0 ] || wc -c)"
    user.run(body, universe="parallel", mpi="mpich", machine_count=2, input="long input", **SANDBOXED)
    assert sorted(user.read("out").splitlines()) == ["0 of 2 3000000", "1 of 2"]


@pytest.mark.skipif(
    not shutil.which("mpiexec.mpich") or not shutil.which("orterun"), reason="needs both MPIs"
)
def test_every_rank_gets_the_kill_signal_and_time_for_it_in_a_home_with_a_space(new_node, user_of):
    user = user_of(new_node("my home", NUM_CPUS=4, **WITH_MPI).start())
    for kind in ("openmpi", "mpich"):
        body = f"trap 'pause {kind}-saving; echo $$ >> $SIGNS/{kind}-saved; exit' USR1; pause {kind}"
        job = user.submit(
            body, universe="parallel", mpi=kind, machine_count=2, request_cpus=2, kill_sig="USR1"
        )
        user.paused(kind, times=4)
        user.pool.hold(job)
        user.paused(f"{kind}-saving", times=4)
        user.resume(f"{kind}-saving")
        user.held(job)
        assert len(lines(user.signs / f"{kind}-saved")) == 4


@pytest.mark.skipif(not shutil.which("mpiexec.mpich"), reason="needs mpich")
def test_an_mpi_is_advertised_only_once_its_trial_has_worked(new_node, user_of, tmp_path):
    (folder := tmp_path / "mpich").mkdir()
    (folder / "hydra_pmi_proxy").touch()
    fault, mpiexec = tmp_path / "fault", folder / "mpiexec.hydra"
    mpiexec.write_text(
        f"""#!/bin/sh
        until [ -e {fault} ]; do sleep 0.03; done
        [ "$1" = --version ] || [ ! -s {fault} ] || {{ cat {fault} >&2; exit 3; }}
        exec {shutil.which("mpiexec.mpich")} "$@"
        """
    )
    mpiexec.chmod(0o755)
    user = user_of(new_node(MPICH_INSTALL_PATH=folder).start())
    job = user.submit("echo $PMI_RANK", universe="parallel", mpi="mpich", machine_count=2)

    def reason():
        return user.pool.jobs(job)[0].get("LastRejMatchReason", "")

    until(lambda: "is still trying whether its mpich works" in reason())
    user.write("fault", "libpmi is missing").rename(fault)
    until(lambda: "no machine has a working mpich (HasMPICH)" in reason())
    assert "exited with code 3, saying 'libpmi is missing'" in user.node.complaints()[0]
    fault.write_text("")
    assert user.node.command("pycondor", "reconfig").returncode == 0
    assert user.finished(job)["ExitCode"] == 0 and sorted(user.read("out").split()) == ["0", "1"]
    assert re.fullmatch(r"\d+\.\d+\S*", user.pool.ads()[0]["MPICHVersion"])


def test_a_startd_clears_the_trial_that_it_was_killed_in(new_node, tmp_path):
    (folder := tmp_path / "mpich").mkdir()
    (folder / "hydra_pmi_proxy").touch()
    (folder / "mpiexec.hydra").write_text("#!/bin/sh\nexec sleep 999\n")
    (folder / "mpiexec.hydra").chmod(0o755)
    node = new_node(MPICH_INSTALL_PATH=folder, CRIU="false").start()
    [trial] = until(lambda: list(node.home.glob("execute/trial_*")))
    node.daemons()["startd"].kill()
    until(lambda: not trial.exists())
    assert node.stop() == 0 and not list(node.home.glob("execute/trial_*"))
