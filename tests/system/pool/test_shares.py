"""Jobs, DAGs and backups on a share that takes no mode, time, link or lock."""

import contextlib
import json
import sqlite3
import subprocess
import sys

import pytest

from pycondor.client import Pool
from pycondor.protocol.formats.queue_file import QUEUE_FILE
from tests.pool.harness import PATIENCE_S, SANDBOXED, Node, lines, names, until
from tests.system.pool.file_server import Namespace, Share

MAKE_RESULTS = "cat input > result; mkdir folder; echo inner > folder/inner; chmod 444 result; echo said"
RESULTS = {"result": "data\n", "folder/inner": "inner\n", "out": "said\n"}


@pytest.fixture(scope="module")
def namespace():
    namespace = Namespace()
    yield namespace
    namespace.close()


@pytest.fixture(scope="module")
def shared_node(tmp_path_factory, namespace, plain_environment):
    """Its sandboxes are on such a share too."""
    folder = tmp_path_factory.mktemp("shared")
    execute = Share(namespace, folder / "execute", 0o700)
    node = Node(folder / "home", EXECUTE=execute.folder)
    node.prefix = namespace.prefix
    try:
        yield node.start()
    finally:
        node.close()
        execute.close()


@pytest.fixture
def new_share(namespace, site, shared_node):
    """Under a folder that everyone can enter."""
    shares = []

    def mount(mode, **options):
        site.root.chmod(0o755)
        shares.append(Share(namespace, site.root / f"share{len(shares)}", mode, **options))
        return shares[-1].folder

    yield mount
    until(lambda: not unsynced_events(shared_node))
    for share in shares:
        share.close()


def unsynced_events(node):
    with contextlib.closing(sqlite3.connect(node.home / "spool" / QUEUE_FILE)) as queue:
        return queue.execute("SELECT count(*) FROM outbox").fetchone()[0]


def in_folder(node, folder, *words):
    """The folder is entered inside the namespace, where it is the share."""
    command = [*node.prefix, "env", "-C", folder, *node._command("pycondor", *words)[len(node.prefix) :]]
    return subprocess.run(
        command, env=node._environment(), capture_output=True, text=True, timeout=PATIENCE_S
    )


def read(folder):
    return {name: (folder / name).read_text() for name in RESULTS}


def test_outputs_and_events_arrive_and_replace_earlier_ones(user, new_share):
    share = new_share(0o777)
    (share / "input").write_text("data\n")
    (share / "result").write_text("earlier\n")
    commands = {"transfer_input_files": "input", "transfer_output_files": "result, folder", "log": "log"}
    job = user.submit(MAKE_RESULTS, initialdir=share, **commands, **SANDBOXED)
    until(lambda: not (ads := user.pool.jobs(job)) or ads[0].get("HoldReason"))
    assert [ad["HoldReason"] for ad in user.pool.jobs(job)] == []
    assert read(share) == RESULTS
    user.pool.wait(job, timeout_s=PATIENCE_S)  # Until its log is synced, which must come before the unmount.
    assert "Job terminated" in (share / "log").read_text()
    assert names(share) == ["err", "folder", "input", "log", "out", "result"]


def test_spooled_outputs_are_fetched(user, new_share):
    share = new_share(0o777)
    (share / "input").write_text("data\n")
    files = "transfer_input_files = input\ntransfer_output_files = result, folder\noutput = out\nlog = log"
    (share / "job.sub").write_text(f"executable = {user.script(MAKE_RESULTS)}\n{files}\nqueue\n")
    assert in_folder(user.node, share, "submit", "-spool", "job.sub").returncode == 0
    until(lambda: user.pool.jobs(constraint="JobStatus == 4"))
    fetched = in_folder(user.node, share, "transfer-data", "-all")
    assert fetched.returncode == 0, fetched.stderr
    assert read(share) == RESULTS and "Job terminated" in (share / "log").read_text()


def test_a_dag_runs_and_a_second_run_is_refused(user, new_share):
    share = new_share(0o777)
    (share / "node.sub").write_text(f"executable = {user.script('pause gate')}\nqueue\n")
    (share / "t.dag").write_text("JOB a node.sub\n")
    assert in_folder(user.node, share, "submit-dag", "t.dag").returncode == 0
    user.paused()
    assert in_folder(user.node, share, "submit-dag", "t.dag").returncode == 0
    until(lambda: "another job is running this DAG" in (share / "t.dag.dagman.out").read_text())
    user.resume()
    user.pool.wait(timeout_s=PATIENCE_S)
    said = (share / "t.dag.dagman.out").read_text()
    assert "refused only on this machine" in said and "EXITING WITH STATUS 0" in said
    assert len(lines(user.signs / "gate.reached")) == 1


def test_a_backup_is_made_without_locks(user, new_share, tmp_path):
    job = user.submit("true", hold=True)
    share = new_share(0o700)
    made = user.node.command("pycondor", "backup", share / "a ?#%é.backup")
    assert made.returncode == 0, made.stderr
    assert names(share) == ["a ?#%é.backup"]
    restored = Pool(tmp_path / "restored").restore(share / "a ?#%é.backup")
    assert restored.jobs == len(user.pool.jobs(job)) == 1


@pytest.mark.parametrize("folders_have_modes", [False, True])  # True is Samba's `force create mode`.
def test_no_backup_is_made_where_others_could_read_its_keys(user, new_share, folders_have_modes):
    share = new_share(0o755, folders_have_modes=folders_have_modes)
    refused = user.node.command("pycondor", "backup", share / "backup")
    assert refused.returncode == 1 and "would give other users access" in refused.stderr
    assert names(share) == []


@pytest.mark.parametrize(("mode", "is_made"), [(0o700, True), (0o755, False)])
def test_a_clients_key_is_made_without_a_link_but_never_for_others_to_read(
    namespace, new_share, mode, is_made
):
    share = new_share(mode)
    make = "import pathlib, sys, pycondor.client._spool.path_signature as s\n"
    make += "s.PathSigner(pathlib.Path(sys.argv[1]), create=True)"
    made = subprocess.run(
        [*namespace.prefix, sys.executable, "-c", make, share], capture_output=True, text=True
    )
    assert ("other users have access to it" not in made.stderr, made.returncode == 0) == (is_made, is_made)
    assert [len(json.loads(path.read_text())["key"]) for path in (share / "keys").iterdir()] == [64] * is_made


def test_no_sandbox_is_made_where_others_could_read_it(namespace, new_node, new_share):
    node = new_node(EXECUTE=(share := new_share(0o755)))
    node.prefix = namespace.prefix
    assert "would give other users access to jobs' files. Set EXECUTE" in node.refusal()
    assert names(share) == []
