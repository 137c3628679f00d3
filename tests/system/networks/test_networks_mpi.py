"""Real MPIs, over workers that share no network namespace. Root submits, so the ranks have spare accounts."""

import re
import shutil
import subprocess
from pathlib import Path

import pytest

from tests.pool.harness import SANDBOXED, until
from tests.system.networks.lab import REFUSED, Lab

EXAMPLES = Path(__file__).parents[3] / "examples" / "mpi"
KINDS = ["openmpi", "mpich"]
# Open MPI says so when its child gets to exec first. The child has by then set its own group.
HARMLESS = re.compile(r".* Warning: setpgid\(\d+,\d+\) failed in parent with errno=.*\(13\)\n")

pytestmark = pytest.mark.skipif(
    not all(shutil.which(name) for name in ("gcc", "mpicc.openmpi", "mpicc.mpich")),
    reason="needs gcc, libopenmpi-dev, libmpich-dev and python3-mpi4py",
)


@pytest.fixture(scope="module")
def lab():
    with Lab() as lab:
        lab.found(roles="manager,submit")
        hosts = lab.host("left"), lab.host("right")
        for host in hosts:  # As Docker gives every machine, and as misleads an MPI that is left to choose.
            host.ip("link add docker0 type veth peer name other", "address add 172.17.0.1/16 dev docker0")
            host.ip("link set docker0 up", "link set other up")
        lab.workers = lab.join("execute", *hosts, NUM_CPUS=2)
        for kind in KINDS:
            subprocess.run([f"mpicc.{kind}", "-o", lab.root / kind, EXAMPLES / "allreduce.c"], check=True)
        yield lab


@pytest.fixture
def user(lab):
    user = lab.user(lab.manager)
    yield user
    user.pool.remove(constraint="true")
    until(lambda: not user.pool.jobs() and not any(node.sandboxes() for node in lab.workers))
    assert lab.complaints() == []


def options(kind, nodes, cpus=1):
    return {"universe": "parallel", "mpi": kind, "machine_count": nodes, "request_cpus": cpus, **SANDBOXED}


@pytest.mark.parametrize(("nodes", "cpus"), [(2, 2), (4, 1)])
@pytest.mark.parametrize("kind", KINDS)
def test_an_all_reduce_gives_the_right_sum(lab, user, kind, nodes, cpus):
    ad = user.run(executable=lab.root / kind, **options(kind, nodes, cpus))
    assert HARMLESS.sub("", user.read("err")) == ""
    assert sorted(user.read("out").splitlines()) == [f"rank {rank} of 4: the sum is 6" for rank in range(4)]
    assert [node["State"] for node in ad["ParallelNodes"]] == ["done"] * nodes
    assert {node["RemoteHost"].partition("@")[2] for node in ad["ParallelNodes"]} == {"left", "right"}
    assert sorted(path.name for path in user.folder.iterdir()) == ["err", "out"]


@pytest.mark.parametrize("kind", KINDS)
def test_ranks_run_in_their_own_nodes_sandbox_and_a_failure_ends_the_job(user, kind):
    body = """[ "$PWD" = "$_CONDOR_SCRATCH_DIR" ] || exit 1
        echo "$1 $OMP_NUM_THREADS $(hostname)" >> "rank.$_CONDOR_PROCNO" """
    user.run(body, arguments="\"'node  $(Node)'\"", **options(kind, 2, 2))
    lines = [user.read(f"rank.{node}").splitlines() for node in range(2)]
    assert [[line[:9] for line in each] for each in lines] == [["node  0 1"] * 2, ["node  1 1"] * 2]
    assert lines[0][0][10:] != lines[1][0][10:]
    assert user.run("exit $((5 * _CONDOR_PROCNO))", **options(kind, 2, 2))["ExitCode"] == 5


def test_the_examples_run_in_a_personal_pool_of_roots(lab):
    node = lab.node(lab.host("laptop")).start()
    shutil.copytree(EXAMPLES, folder := lab.root / "examples")
    shutil.copy(lab.root / "openmpi", folder / "allreduce")
    for name in ("allreduce", "pi"):
        ran = node.command("pycondor", "run", f"{name}.sub", cwd=folder)
        assert ran.returncode == 0, ran.stderr + (folder / f"{name}.err").read_text()
    assert (folder / "allreduce.out").read_text().count("of 2: the sum is 1") == 2
    assert (folder / "pi.out").read_text() == "2 ranks say that pi is 3.141593\n"


def test_machines_that_cannot_talk_are_named(lab, user):
    lab.wall_off(lab.workers[1].host, REFUSED)
    ad = user.held(user.submit(executable=lab.root / "mpich", **options("mpich", 2, 2)))
    assert "cannot connect to" in ad["HoldReason"] and "(Connection refused)" in ad["HoldReason"]
    assert ad["NumJobStarts"] == 0
