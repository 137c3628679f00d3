"""Real MPIs, over workers that share no network namespace. Root submits, so the ranks have spare accounts."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest

from pycondor.classad.parallel import MPI_NAMES
from tests.pool.harness import SANDBOXED, lines, until
from tests.system.networks.lab import REFUSED, Lab, output

HERE = Path(__file__).parent
EXAMPLES = HERE.parents[2] / "examples" / "mpi"
BUILDS = list(map(Path, subprocess.check_output([HERE / "mpis", "list"], text=True).splitlines()))
# Open MPI says so when its child gets to exec first. The child has by then set its own group.
HARMLESS = re.compile(r".* Warning: setpgid\(\d+,\d+\) failed in parent with errno=.*\(13\)\n")

pytestmark = pytest.mark.skipif(
    not all(map(shutil.which, ("gcc", "mpicc.openmpi"))) or not all(map(Path.exists, BUILDS)),
    reason="needs gcc, libopenmpi-dev, python3-mpi4py and `tests/system/networks/mpis install`",
)


class Build:
    def __init__(self, folder, lab):
        self.folder, (self.kind, _, self.version) = folder, folder.name.partition("-")
        self.knob = f"{self.kind.upper()}_INSTALL_PATH"
        self._programs = lab.root / folder.name
        self._programs.mkdir(exist_ok=True)

    def program(self, source):
        if not (path := self._programs / source.stem).exists():
            compiler = os.environ | {"MPICH_CC": "gcc", "OMPI_CC": "gcc"}
            subprocess.run([self.folder / "bin" / "mpicc", "-o", path, source], env=compiler, check=True)
        return path

    def options(self, nodes, cpus=1):
        parallel = {"universe": "parallel", "mpi": self.kind, "machine_count": nodes, "request_cpus": cpus}
        libraries = f'"PYTHONPATH={self.folder}/python LD_LIBRARY_PATH={self.folder}/lib"'
        return parallel | SANDBOXED | {"environment": libraries}

    def install_on(self, *nodes):
        for node in nodes:
            settings, line = (node.home / "condor_config").read_text(), f"{self.knob} = {self.folder}\n"
            if not settings.endswith(line):
                node.configure(settings + line)
                output(node, "reconfig")

    def slots(self, pool):
        return pool.ads(constraint=f'{MPI_NAMES[self.kind]}Version == "{self.version}" && PartitionableSlot')


@pytest.fixture(scope="module")
def lab():
    with Lab() as lab:
        lab.found(roles="manager,submit")
        hosts = lab.host("left", families=(4, 6)), lab.host("right", families=(4, 6))
        for host in hosts:  # As Docker gives every machine, and as misleads an MPI that is left to choose.
            host.ip("link add docker0 type veth peer name other", "address add 172.17.0.1/16 dev docker0")
            host.ip("link set docker0 up", "link set other up")
        lab.workers = lab.join("execute", *hosts, NUM_CPUS=2)
        yield lab


@pytest.fixture(scope="module", params=BUILDS, ids=lambda folder: folder.name)
def mpi(request, lab):
    build = Build(request.param, lab)
    build.install_on(*lab.workers)
    until(lambda: len(build.slots(lab.manager.pool)) == 2 or lab.complaints())
    assert lab.complaints() == []
    return build


@pytest.fixture
def user(lab):
    user = lab.user(lab.manager)
    yield user
    user.pool.remove(constraint="true")
    until(lambda: not user.pool.jobs() and not any(node.sandboxes() for node in lab.workers))
    assert lab.complaints() == []


def machines(ad):
    return {node["RemoteHost"].partition("@")[2] for node in ad["ParallelNodes"]}


ONE_MACHINE = {"requirements": 'Machine == "left"'}


@pytest.mark.parametrize(("nodes", "cpus", "where"), [(2, 2, {}), (4, 1, {}), (2, 1, ONE_MACHINE)])
def test_the_c_example_gives_the_right_sum(mpi, user, nodes, cpus, where):
    ad = user.run(executable=mpi.program(EXAMPLES / "allreduce.c"), **mpi.options(nodes, cpus), **where)
    assert HARMLESS.sub("", user.read("err")) == ""
    size = nodes * cpus
    expected = [f"rank {rank} of {size}: the sum is {sum(range(size))}" for rank in range(size)]
    assert sorted(user.read("out").splitlines()) == expected
    assert [node["State"] for node in ad["ParallelNodes"]] == ["done"] * nodes
    assert machines(ad) == ({"left"} if where else {"left", "right"})
    assert sorted(path.name for path in user.folder.iterdir()) == ["err", "out"]


@pytest.mark.parametrize(("cpus", "where"), [(2, {}), (1, ONE_MACHINE)])
def test_the_mpi4py_example_gives_pi(mpi, user, cpus, where):
    ad = user.run(executable=shutil.copy(EXAMPLES / "pi.py", user.folder), **mpi.options(2, cpus), **where)
    assert user.read("out") == f"{2 * cpus} ranks say that pi is 3.141593\n", user.read("err")
    assert ad["ExitCode"] == 0 and len(machines(ad)) == cpus


def test_ranks_run_in_their_own_nodes_sandbox_on_any_core(mpi, user):
    body = """[ "$PWD" = "$_CONDOR_SCRATCH_DIR" ] || exit 1
        echo "$1 $OMP_NUM_THREADS $(env -i nproc) $(hostname)" >> "rank.$_CONDOR_PROCNO" """
    ad = user.run(body, arguments="\"'node  $(Node)'\"", **mpi.options(2, 2))
    cores = len(os.sched_getaffinity(0))
    for node in ad["ParallelNodes"]:
        line = f"node  {node['Node']} 1 {cores} {node['RemoteHost'].partition('@')[2]}\n"
        assert user.read(f"rank.{node['Node']}") == line * 2
    assert ad["ExitCode"] == 0


@pytest.mark.parametrize(("moment", "status"), [("init", 5), ("finalize", 6), ("finalize", 0), ("end", 7)])
def test_a_rank_that_exits_early_ends_the_job(mpi, user, moment, status):
    program = mpi.program(HERE / "early_exit.c")
    ad = user.run(executable=program, arguments=f"{moment} {status}", **mpi.options(2), **ONE_MACHINE)
    if ad["ExitBySignal"]:  # Under load, its own mpiexec now and then aborts or hangs while it ends the job.
        assert mpi.folder.name.startswith("openmpi-5") and moment == "init"
    else:
        assert ad["ExitCode"] == status if status else ad["ExitCode"] != 0
    assert "my last words" in user.read("err")
    assert status or user.read("err") != "my last words\n"  # The cause, from pycondor or from MPI.


def test_a_rank_that_crashes_is_reported_without_pycondors_script(mpi, user):
    ad = user.run("echo my last words >&2; ulimit -c 0; kill -SEGV $$", **mpi.options(1))
    report = "pycondor: rank 0 exited with status 139, which stands for SIGSEGV.\n"
    assert ad["ExitCode"] == 139 and user.read("err").startswith("my last words\n")
    assert mpi.kind == "openmpi" or user.read("err") == f"my last words\n{report}"  # Open MPI has its own.


@pytest.mark.parametrize("folder", [each for each in BUILDS if "openmpi" in each.name], ids=lambda f: f.name)
def test_open_mpi_tells_nodes_on_one_machine_apart_despite_its_name_and_slurms_variables(lab, folder):
    build = Build(folder, lab)
    user = lab.user(lab.node(lab.host("node-1"), NUM_CPUS=4, **{build.knob: folder}).start())
    allocation = "SLURM_JOBID=7 SLURM_NODELIST=c01 SLURM_TASKS_PER_NODE=1 PBS_JOBID=7 PBS_ENVIRONMENT=x"
    options = build.options(2, 2)
    options["environment"] = f'{options["environment"][:-1]} {allocation}"'
    ad = user.run(executable=build.program(HERE / "neighbours.c"), **options)
    assert sorted(user.read("out").splitlines()) == ["0: 0 1", "1: 0 1", "2: 2 3", "3: 2 3"], user.read("err")
    assert ad["ExitCode"] == 0


def test_every_rank_gets_the_kill_signal_and_time_for_it_though_another_fails_of_it(mpi, user):
    ending = "exit 0" if mpi.kind == "openmpi" else "exit 1"  # Open MPI kills the others if one fails.
    body = f"""trap '[ $_CONDOR_PROCNO = 0 ] || pause saving; echo $$ >> $SIGNS/saved; {ending}' TERM
        pause started"""
    job = user.submit(body, **mpi.options(2, 2))
    user.paused("started", times=4)
    user.pool.hold(job)
    user.paused("saving", times=2)
    until(lambda: len(lines(user.signs / "saved")) == 2)
    user.resume("saving")
    user.held(job)
    assert len(lines(user.signs / "saved")) == 4


def test_the_examples_run_at_once_in_a_temporary_pool_with_debians_open_mpi(lab):
    node = lab.node(lab.host("laptop"), OPENMPI_INSTALL_PATH="")
    shutil.copytree(EXAMPLES, folder := lab.root / "examples")
    subprocess.run(["mpicc.openmpi", "-o", "allreduce", "allreduce.c"], cwd=folder, check=True)
    for name in ("allreduce", "pi"):
        ran = node.command("pycondor", "run", f"{name}.sub", cwd=folder)
        assert ran.returncode == 0, ran.stderr + (folder / f"{name}.err").read_text()
    assert (folder / "allreduce.out").read_text().count("of 2: the sum is 1") == 2
    assert (folder / "pi.out").read_text() == "2 ranks say that pi is 3.141593\n"


def test_open_mpi_5_on_a_machine_with_no_network_runs_one_node_and_says_why_not_two(lab):
    build = Build(next(each for each in BUILDS if each.name.startswith("openmpi-5")), lab)
    (host := lab.host("offline")).ip("link delete eth0")
    user = lab.user(lab.node(host, **{build.knob: build.folder}).start())
    program = build.program(EXAMPLES / "allreduce.c")
    assert user.run(executable=program, **build.options(1, 2))["ExitCode"] == 0
    reason = user.held(user.submit(executable=program, **build.options(2)))["HoldReason"]
    assert "no network but loopback" in reason


def test_an_open_mpi_5_that_outlives_its_ranks_is_killed(lab):
    build = Build(next(each for each in BUILDS if each.name.startswith("openmpi-5")), lab)
    (folder := lab.root / "stuck").mkdir()
    (folder / "ompi_info").touch()
    (folder / "mpiexec").write_text(
        f'#!/bin/sh\n{build.folder}/bin/mpiexec "$@" || exit\n[ -z "$_CONDOR_PROCNO" ] || exec sleep 999\n'
    )
    (folder / "mpiexec").chmod(0o755)
    user = lab.user(lab.node(lab.host("stuck"), OPENMPI_INSTALL_PATH=folder).start())
    ad = user.run("echo ran", log="log", **build.options(2))
    assert ad["ExitSignal"] == 9 and user.read("out") == "ran\n" * 2
    assert "All ranks have ended, but mpiexec has not" in user.read("log")


def test_machines_that_cannot_talk_are_named(lab, user):
    build = Build(BUILDS[-1], lab)
    build.install_on(*lab.workers)
    lab.wall_off(lab.workers[1].host, REFUSED)
    ad = user.held(user.submit("true", **build.options(2, 2)))
    assert "cannot connect to" in ad["HoldReason"] and "(Connection refused)" in ad["HoldReason"]
    assert ad["NumJobStarts"] == 0
