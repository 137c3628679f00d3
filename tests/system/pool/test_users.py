"""Two real Unix users, and root, under masters that run as root."""

import ast
import os
import re
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import pycondor.daemons
from pycondor.daemons.host.linux.accounts import LATE_IMPORTS
from tests.pool.harness import PATIENCE_S, SANDBOXED, is_alive, until
from tests.pool.site import Site
from tests.system.pool.unix_users import UnixUsers

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")


class Lab:
    """A manager that takes jobs and runs them, a worker in its UID domain, and a worker outside it."""

    def __init__(self, site):
        self.site, self.users = site, UnixUsers(site, "user1", "user2")
        self.cm = site.found("manager,submit,execute", UID_DOMAIN="lab")
        self.inside, self.outside = site.join("inside", UID_DOMAIN="lab"), site.join("outside")
        self.root = site.user(self.cm)

    def pycondor(self, name, *words):
        return self.users.pycondor(name, self.cm, *words)

    def submit(self, name, body, on="cm", **commands):
        self.users.write(name, "job.sh", self.root.script(body).read_text())
        commands = {"output": "out", "error": "err", "requirements": f'Machine == "{on}"'} | commands
        lines = "".join(f"{command} = {value}\n" for command, value in commands.items())
        self.users.write(name, "job.sub", f"executable = job.sh\n{lines}queue\n")
        submitted = self.pycondor(name, "submit", "job.sub")
        assert submitted.returncode == 0, submitted.stderr
        return int(re.search(r"cluster (\d+)", submitted.stdout)[1])

    def output(self, name, body, **commands):
        self.root.finished(self.submit(name, body, **commands))
        return (self.users.folder(name) / "out").read_text()


@pytest.fixture(scope="module")
def shared_lab():
    with Site() as site:
        yield Lab(site)


@pytest.fixture
def lab(shared_lab):
    shared_lab.root = shared_lab.site.user(shared_lab.cm)
    yield shared_lab
    shared_lab.cm.pool.remove(constraint="true")
    shared_lab.cm.pool.wait(timeout_s=PATIENCE_S)
    until(lambda: not any(node.sandboxes() for node in shared_lab.site.nodes))
    assert not any("Traceback" in log for node in shared_lab.site.nodes for log in node.logs().values())


@pytest.mark.parametrize("machine", ["cm", "inside"])
def test_in_the_uid_domain_a_job_runs_as_its_owner_and_its_files_are_theirs(lab, machine):
    uid = lab.users.uids["user1"]
    assert lab.output("user1", "id -u; id -G; echo $HOME", on=machine, log="log").split() == [
        str(uid),
        str(uid),
        str(lab.users.folder("user1")),
    ]
    assert {path.stat().st_uid for path in lab.users.folder("user1").iterdir()} == {uid}
    assert lab.site.complaints() == []


def test_what_a_starter_leaves_running_as_root_takes_nothing_from_the_owners_home(lab):
    assert lab.output("user1", "test -O /tmp && echo own", on="inside", **SANDBOXED) == "own\n"
    uid = lab.users.uids["user1"]
    [starter] = (each for each in lab.inside.daemons()["startd"].children() if each.uids().real == uid)
    [mounter] = starter.children()
    assert mounter.environ().get("HOME") == lab.inside.daemons()["startd"].environ().get("HOME")


def test_elsewhere_and_for_root_each_owner_keeps_a_spare_id_of_their_own(lab):
    body = 'id -u; test "$HOME" = "$_CONDOR_SCRATCH_DIR" -a -n "$USER" || echo homeless'
    first, second, again = (int(lab.output(name, body, on="outside")) for name in ("user1", "user2", "user1"))
    lab.root.run(body, requirements='Machine == "cm"')
    roots = int(lab.root.read("out"))
    assert first == again
    assert len({0, first, second, roots, *lab.users.uids.values()}) == 6


def test_roots_local_job_does_not_run_as_root_and_a_hold_says_why_it_cannot_write(lab):
    job = lab.root.submit("id -u", universe="local")
    assert "spare account" in lab.root.held(job)["HoldReason"]
    lab.root.folder.chmod(0o777)
    lab.cm.pool.release(job)
    lab.root.finished(job)
    assert int(lab.root.read("out")) >= 1000


def test_a_shadow_reads_and_writes_only_what_its_user_may(lab):
    secret = lab.users.write("user2", "secret", "of user2")
    for stolen in (secret, lab.cm.home / "keys" / "pool.json"):
        job = lab.submit("user1", "true", on="inside", **{"+TransferInput": f'"{stolen}"'})
        assert "Permission denied" in lab.root.held(job)["HoldReason"]
    remap = {"+TransferOutputRemaps": f'"result = {secret}"'}
    job = lab.submit("user1", "echo forged > result", on="inside", **remap)
    assert "Permission denied" in lab.root.held(job)["HoldReason"]
    assert secret.read_text() == "of user2"


def test_one_user_cannot_change_tail_or_pose_as_another(lab):
    job = lab.submit("user1", "echo private; pause gate", on="inside")
    process = lab.root.paused()
    lab.root.started(job)
    for words in (("rm",), ("hold",), ("prio", "-p", "5"), ("tail",), ("qedit",)):
        result = lab.pycondor("user2", *words, f"{job}.0", *["Cmd", '"/bin/false"'] * (words == ("qedit",)))
        assert (result.returncode, "user1" in result.stderr, "private" in result.stdout) == (
            1,
            True,
            False,
        ), words
    lab.pycondor("user2", "rm", "-all")
    assert lab.pycondor("user2", "token", "create", "-role", "submit").returncode == 1
    assert lab.pycondor("user1", "tail", f"{job}.0").stdout == "private\n"
    assert "cannot be edited" in lab.pycondor("user1", "qedit", job, "Owner", '"user2"').stderr
    posing = lab.submit("user2", "true", hold="true", **{"+Owner": '"user1"', "+User": '"user1@lab"'})
    assert [lab.cm.pool.jobs(posing)[0][name] for name in ("Owner", "User")] == ["user2", "user2@lab"]
    assert is_alive(process)


@pytest.mark.parametrize("machine", ["inside", "outside"])
def test_a_job_reaches_no_other_users_sandbox_or_processes_and_no_key(lab, machine):
    lab.submit("user1", "echo private > data; pause gate", on=machine)
    victim, home = lab.root.paused(), getattr(lab, machine).home
    sandbox = victim.cwd()
    assert Path(sandbox, "data").read_text() == "private\n"
    parents = " ".join(
        f"/proc/{each.pid}/environ" for each in getattr(lab, machine).processes() if each != victim
    )
    attempts = [
        f"cat {sandbox}/data",
        f"ls {Path(sandbox).parent}",
        f"kill -0 {victim.pid}",
        f"cat /proc/{victim.pid}/environ",
        f"cat {home}/keys/node.json",
        f"cat {lab.cm.home}/spool/queue.sqlite",
        "cat /proc/$PPID/environ",
        f"cat {parents} | grep -a PYCONDOR",
    ]
    body = "".join(f"if ({attempt}) > /dev/null; then echo '{attempt}'; fi\n" for attempt in attempts)
    assert (
        lab.output("user2", body + "env | grep -i pycondor_ | grep -v SAVE_REQUEST; echo tried", on=machine)
        == "tried\n"
    )


def test_what_a_killed_starter_leaves_is_removed_without_following_its_links(lab):
    kept = lab.users.write("user2", "kept", "safe")
    deep = "d/" * 1200
    body = f"ln -s {kept.parent} link; mkdir -p {deep}; test -e $SIGNS/gate && exit; pause gate"
    job = lab.submit("user1", body, on="outside")
    lab.root.paused().parent().kill()
    lab.root.resume()
    lab.root.finished(job)
    until(lambda: not lab.outside.sandboxes())
    assert kept.read_text() == "safe"


def test_links_that_a_job_leaves_beside_its_sandbox_mislead_no_daemon(lab):
    job = lab.submit("user2", "pause other")
    other = lab.root.paused("other")
    chain = "for n in $(seq 1100); do echo l$((n + 1)) l$n; done | xargs -n2 ln -s"
    victim = other.environ()["_CONDOR_SCRATCH_DIR"]
    body = f"own=$_CONDOR_SCRATCH_DIR; cd $own/..; {chain}; ln -s l1 $own.a; ln -s {victim} $own.b"
    lab.root.finished(lab.submit("user1", body, universe="local"))
    assert lab.cm.command("pycondor", "restart", "-schedd").returncode == 0
    assert not list(lab.cm.home.glob("spool/local/*"))
    lab.root.resume("other")
    assert lab.root.finished(job)["ExitCode"] == 0


def test_a_user_who_stops_their_starter_and_shadow_keeps_no_slot_and_delays_nobody(lab):
    job = lab.submit("user1", "pause gate", on="inside", log="log", job_max_vacate_time=0)
    process = lab.root.paused()
    lab.root.started(job)
    helpers = [each for each in lab.cm.processes() if each.uids().real == lab.users.uids["user1"]]
    [shadow] = [each for each in helpers if each.cmdline()[-1].endswith("shadow")]
    process.parent().suspend()
    shadow.suspend()
    with ThreadPoolExecutor() as background:
        try:
            background.submit(lab.cm.pool.hold, job)
            until(lambda: not is_alive(process) and not lab.cm.pool.ads(constraint='State != "Unclaimed"'))
            other = lab.submit("user2", "pause other")
            waiting = background.submit(lab.cm.pool.wait, other, timeout_s=15)
            lab.root.resume("other")
            waiting.result()
        finally:
            shadow.resume()


def test_in_a_shared_scratch_folder_nobody_can_plant_anothers_private_folder(site):
    users, scratch = UnixUsers(site, "user1"), site.root / "scratch"
    scratch.mkdir()
    scratch.chmod(0o1777)
    cm = site.found("manager,submit,execute", EXECUTE=scratch)
    user = site.user(cm)
    user.run("pwd")
    folder = Path(user.read("out")).parent
    cm.stop()
    cm.start()
    folder.symlink_to(users.folder("user1"))
    os.lchown(folder, users.uids["user1"], -1)
    job = user.submit("true")
    assert "is in the way" in until(lambda: user.pool.jobs(job)[0].get("LastClaimFailureReason"))
    assert not os.listdir(users.folder("user1"))


def test_a_token_on_the_command_line_of_the_masters_parent_is_hidden_from_jobs(site):
    user, worker = site.user(site.found()), site.node("worker")
    worker.prefix = ["sh", "-c", '"$@"; exit', "sh"]  # It stays, as sudo does.
    worker.start("--join", site.token().text)
    user.run("cat /proc/[0-9]*/cmdline")
    assert "job1.sh" in user.read("out")
    assert "pycondor1." not in user.read("out")
    assert "though not to jobs" in worker.logs()["MasterLog"]


def test_a_user_is_not_told_to_start_the_machines_master(site):
    users, cm = UnixUsers(site, "user1"), site.found()
    cm.stop()
    assert "Ask its administrator" in users.pycondor("user1", cm, "q").stderr


def test_a_home_that_jobs_could_not_reach_is_refused_with_the_remedy(site):
    site.root.chmod(0o700)
    assert f"chmod o+x {site.root}" in site.node("cm").refusal("--role", "manager,execute")


def test_all_that_helpers_import_late_is_loaded_before_privileges_drop():
    daemons = Path(pycondor.daemons.__path__[0])
    folders = [daemons / name for name in ("core", "host", "shadow", "starter")]
    late = {
        name
        for folder in (*folders, daemons.parent / "classad", daemons.parent / "protocol")
        for path in folder.rglob("*.py")
        if "/host/windows" not in path.as_posix()  # There a helper starts under its account.
        for function in ast.walk(ast.parse(path.read_text()))
        if isinstance(function, ast.FunctionDef | ast.AsyncFunctionDef)
        for node in ast.walk(function)
        for name in _imported(node, is_preloaded=folder.name == "classad")
    }
    assert "urllib.request" in late
    never_in_helpers = {"config.changes", "core.config_check"}  # They have no configuration.
    never_in_helpers.add("classad.job_attributes")  # For `qedit`.
    loaded = {name.removeprefix("pycondor.protocol.") for name in LATE_IMPORTS}
    for helper in ("shadow", "starter"):  # Their own imports bring the host's calls on files.
        check = f"import sys, pycondor.daemons.{helper}.daemon; sys.modules['pycondor.protocol.host.disk']"
        subprocess.run([sys.executable, "-c", check], check=True)
    loaded.add("disk")
    assert late - never_in_helpers <= {*loaded, *sys.builtin_module_names}


def _imported(node, is_preloaded):
    if isinstance(node, ast.ImportFrom):
        if node.level and is_preloaded:
            return []
        return [node.module] if node.module else [alias.name for alias in node.names]
    return [alias.name for alias in node.names] if isinstance(node, ast.Import) else []


def test_a_cached_input_is_its_users_alone(lab):
    lab.users.write("user1", "big", "x" * 2**21)
    body = "mkdir many; seq 100 | split -l 1 - many/; wc -c < big; stat -c '%U %a' ../cache_*"
    options = {"on": "inside", "should_transfer_files": "YES"}
    said = lab.output("user1", body, transfer_input_files="big", transfer_output_files="many", **options)
    assert re.fullmatch(r"2097152\n\S*user1\S* 600\n", said)
    assert lab.output("user2", "ls ../cache_* ../../*/cache_*; true", **options) == ""
