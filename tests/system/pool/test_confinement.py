"""The README's pool, with no master run as root: whose jobs get the account, and what others' can reach."""

import json
import os
import shutil
import socket
from functools import partial
from types import SimpleNamespace

import pytest

from pycondor.daemons.collector.membership.users import FOUNDER_FILE, read_founder
from tests.pool.harness import PATIENCE_S, WITH_MPI, until
from tests.pool.site import ON_FREE_PORTS, Site
from tests.pool.wheels import small_index
from tests.system.pool.unix_users import UnixUsers

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as other users")

# Prints, for each expression in a file, whether it could be evaluated.
PROBE = """#!/usr/bin/python3
import ctypes, json, multiprocessing, os, resource, socket, subprocess

def connect(name):
    socket.socket(socket.AF_UNIX).connect(name)

def keyring():
    number = {"x86_64": 250, "aarch64": 219}[os.uname().machine]
    if ctypes.CDLL(None).syscall(*map(ctypes.c_long, (number, 0, -4, 1))) < 0:
        raise OSError

def works(expression):
    try:
        eval(expression)
    except (OSError, subprocess.SubprocessError):
        return False
    return True

print(json.dumps([each for each in json.load(open("probes")) if works(each)]))
"""
# The account has used up its user namespaces.
WITHOUT_NAMESPACES = [
    *("unshare", "--map-current-user", "--keep-caps", "sh", "-c"),
    'echo 0 > /proc/sys/user/max_user_namespaces; exec setpriv --inh-caps=-all --ambient-caps=-all "$@"',
    "sh",
]


@pytest.fixture(scope="module")
def lab(plain_environment):
    """User1 runs the manager, and a worker as the account `mine`. User2 and user3 have laptops."""
    with Site() as site:
        users = UnixUsers(site, "user1", "mine")
        manager = users.give("user1", site.node("cm", **ON_FREE_PORTS)).start("--role", "manager,submit")

        def token(*words):
            return manager.command("pycondor", "token", "create", *words).stdout.strip()

        (data := site.root / "data").mkdir()
        (data / "table").write_text("rows")
        for path in (data, data / "table"):
            os.chown(path, users.uids["mine"], -1)
        worker = users.give("mine", site.node("pc", CONFINED_JOB_FOLDERS=data, LOG=data / "log", **WITH_MPI))
        worker.environment["CLOUD_KEY"] = "secret"
        worker.start("--join", token())
        user2, user3 = (
            site.user(site.node(f"{name}-laptop").start("--join", token("-user", name)))
            for name in ("user2", "user3")
        )
        yield SimpleNamespace(**locals())


def submit(user, body, **commands):
    usual = {"initialdir": user.folder, "executable": user.script(body), "output": "out", "error": "err"}
    return user.pool.submit({name: str(value) for name, value in (usual | commands).items()}, spool=True)


def output(user, body, **commands):
    job = submit(user, body, **commands)
    user.pool.wait(job, timeout_s=PATIENCE_S)
    user.pool.transfer_data(job)
    assert user.read("err") == ""
    return user.read("out")


def possible(user, probes):
    user.write("probes", json.dumps(probes))
    user.write("probe", PROBE, 0o755)
    return json.loads(output(user, "./probe", transfer_input_files="probe, probes"))


def test_another_persons_job_reaches_nothing_of_the_account_or_of_other_jobs(lab):
    home, secret = lab.worker.home, lab.users.write("mine", "id_rsa", "key")
    neighbour = submit(lab.user3, "echo $$ > mine; exec sleep 600")
    theirs = until(
        lambda: next((each for each in home.glob("execute/*/dir_*/mine") if each.read_text()), None)
    )
    startd, other_job = lab.worker.daemons()["startd"].pid, int(theirs.read_text())
    with socket.socket(socket.AF_UNIX) as agent, socket.socket(socket.AF_UNIX) as bus:
        agent.bind(agent_path := str(lab.site.root / "agent"))
        os.chmod(agent_path, 0o777)
        bus.bind("")
        agent.listen()
        bus.listen()
        files = (
            home / "keys/node.json",
            lab.manager.home / "roles",
            lab.data / "log/StartLog",
            secret,
            theirs,
        )
        probes = [f"os.stat({str(path)!r})" for path in files]
        probes += [f"open({str(path)!r}, 'w')" for path in (home / "condor_config", lab.data / "table")]
        probes += [f"os.chmod({str(lab.data / 'table')!r}, 0o666)"]
        names = (agent_path, bus.getsockname(), str(home / "run/master.sock"))
        probes += [f"connect({name!r})" for name in names]
        for pid in (startd, other_job):
            probes += [f"os.kill({pid}, 0)", f"os.listdir('/proc/{pid}/root')"]
            probes += [f"open('/proc/{pid}/{name}')" for name in ("environ", "mem")]
            probes += [f"resource.prlimit({pid}, resource.RLIMIT_CORE, (0, 0))"]
        starter = "int(open(f'/proc/{os.getppid()}/stat').read().split()[3])"
        probes += [f"open('/proc/%d/environ' % {starter})", "keyring()"]
        probes += ["subprocess.run(['unshare', '-U', '--cgroup', 'true'], check=True, capture_output=True)"]
        assert possible(lab.user2, probes) == []
    lab.user3.pool.remove(neighbour)


def test_a_confined_job_does_what_ordinary_jobs_do(lab):
    probes = [
        f"open({str(lab.data / 'table')!r}).read()",
        *("open('/etc/passwd')", "open('/dev/null', 'w')", "os.openpty()", "os.listdir('/sys/devices')"),
        *("open('/tmp/a', 'w')", "open('/var/tmp/a', 'w')", "open(os.path.expanduser('~/.rc'), 'w')"),
        "multiprocessing.Manager().Lock().acquire() and multiprocessing.Lock()",
        "resource.setrlimit(resource.RLIMIT_CORE, (0, 0))",
        # What a container does.
        "subprocess.run('unshare -Urm mount -t tmpfs tmpfs /usr/share'.split(), check=True)",
    ]
    assert possible(lab.user2, probes) == probes
    assert output(lab.user2, "ls /var/tmp; test ! -e /tmp/a") == ""


@pytest.mark.skipif(not shutil.which("orterun"), reason="needs Open MPI")
def test_a_confined_parallel_job_has_mpi_and_chirp(lab):
    body = """
        [ $OMPI_COMM_WORLD_RANK = 0 ] || {
            echo 42 > /tmp/sent; condor_chirp put /tmp/sent $_CONDOR_REMOTE_SPOOL_DIR/answer
        }
        condor_chirp barrier
        [ $OMPI_COMM_WORLD_RANK = 0 ] || exit 0
        condor_chirp fetch $_CONDOR_REMOTE_SPOOL_DIR/answer /tmp/got; cat /tmp/got
    """
    assert output(lab.user2, body, universe="parallel", machine_count=2, mpi="openmpi") == "42\n"


@pytest.mark.parametrize("path", ["{home}/keys/node.json", "/proc/self/environ"])
def test_the_starter_reads_nothing_for_a_job_that_the_job_could_not(lab, path):
    job = submit(lab.user2, "true", transfer_input_files="file://" + path.format(home=lab.worker.home))
    assert "cannot be fetched" in lab.user2.held(job)["HoldReason"]
    lab.user2.pool.remove(job)


def test_the_socket_that_a_confined_job_sees_takes_no_commands(lab):
    run = lab.site.root / "through" / "run"
    run.mkdir(parents=True)
    (run / "startd.sock").symlink_to(lab.worker.home / "run" / "starter.sock")
    os.chown(run, lab.users.uids["mine"], -1)
    code = (
        "import asyncio, pathlib, sys\n"
        "from pycondor.client._rpc.transport import BlockingTransport, run_blocking\n"
        "from pycondor.protocol.commands.machine import Vacate\n"
        "from pycondor.protocol.identity import Service\n"
        "channel = run_blocking(BlockingTransport().connect(pathlib.Path(sys.argv[1]), Service.STARTD))\n"
        "run_blocking(channel.call(Vacate('', False)))"
    )
    assert "Refused" in lab.worker.command("python", "-c", code, run.parent).stderr


def test_the_person_who_runs_the_manager_has_their_account_on_the_worker_with_no_settings(lab):
    notes = lab.users.write("mine", "notes", "my own")
    lab.users.write("user1", "job.sub", f"executable = /bin/cat\narguments = {notes}\noutput = out\nqueue")
    assert lab.users.pycondor("user1", lab.manager, "submit", "job.sub").returncode == 0
    out = lab.users.folder("user1") / "out"
    until(lambda: out.exists() and out.read_text() == "my own")
    assert "user1@cm run here as mine" in (lab.worker.home / "stdout").read_text()


def test_so_has_whoever_first_used_sudo_on_a_manager_that_is_root(plain_environment):
    with Site() as site:
        users = UnixUsers(site, "user1", "user2", "mine")
        manager = site.node("cm", **ON_FREE_PORTS)

        def token(person):
            manager.environment = {"SUDO_USER": person}
            return manager.command("pycondor", "token", "create").stdout.strip()

        manager.environment = {"SUDO_USER": "root"}  # As under systemd, it is started for nobody.
        manager.start("--role", "manager,submit")
        token("user1")
        manager.stop()
        manager.environment = {"SUDO_USER": "user2"}
        manager.start()
        users.give("mine", site.node("pc")).start("--join", token("user2"))
        notes = users.write("mine", "notes", "my own")

        def read_notes(name):
            users.write(name, "job.sub", f"executable = /bin/cat\narguments = {notes}\noutput = out\nqueue")
            assert users.pycondor(name, manager, "submit", "job.sub").returncode == 0
            manager.pool.wait(timeout_s=PATIENCE_S)
            return (users.folder(name) / "out").read_text()

        assert (read_notes("user1"), read_notes("user2")) == ("my own", "")
        manager.stop()
        (manager.home / FOUNDER_FILE).unlink()
        manager.start()
        assert read_founder(manager.home) == ("user2", users.uids["user2"])


def own_pool(site, *token_flags, can_confine=True):
    """One person's. The manager runs jobs, `twin` shares its account and files, and `pc` has another account.

    Gives the users, and a submit node of its own.
    """
    users = UnixUsers(site, "user1", "mine")
    accounts = {"cm": "user1", "twin": "user1", "pc": "mine"}
    for name, account in accounts.items():
        node = users.give(account, site.node(name, **(ON_FREE_PORTS if name == "cm" else {})))
        node.prefix += [] if can_confine else WITHOUT_NAMESPACES
        if name == "cm":
            manager = node.start("--role", "manager,submit,execute")
        else:
            node.start("--join", manager.command("pycondor", "token", "create").stdout.strip())
        notes = users.write(account, "notes", "my own")
        commands = f'shell = cat {notes} || echo hidden\noutput = seen\nrequirements = Machine == "{name}"'
        users.write("user1", f"{name}.sub", f"{commands}\nqueue")
    token = manager.command("pycondor", "token", "create", "-role", "submit", *token_flags)
    assert "can act as any user" in token.stderr
    return users, users.give("user1", site.node("desk")).start("--join", token.stdout.strip())


def seen_by_job(users, node, *words):
    (seen := users.folder("user1") / "seen").unlink(missing_ok=True)
    assert users.pycondor("user1", node, "run", *words).returncode == 0
    return seen.read_text().strip()


def test_their_jobs_from_another_submit_node_are_confined(plain_environment):
    with Site() as site:
        users, desk = own_pool(site)
        for queue in ([], ["-name", "cm", "-spool"]):
            for name in ("cm", "twin", "pc"):
                assert seen_by_job(users, desk, *queue, f"{name}.sub") == "hidden"


def test_a_machine_that_cannot_confine_refuses_them_and_gives_the_remedy(plain_environment):
    def refusal(cluster):
        said = " ".join(users.pycondor("user1", desk, "why", cluster).stdout.split())
        return "cannot confine" in said and said

    with Site() as site:
        users, desk = own_pool(site, can_confine=False)
        for cluster, name in (("1", "pc"), ("2", "cm"), ("3", "twin")):
            assert users.pycondor("user1", desk, "submit", f"{name}.sub").returncode == 0
            said = until(partial(refusal, cluster))
            assert "may not use user namespaces" in said and "START" not in said
            assert "files and keys, add user1@cm to UNCONFINED_USERS" in said


def test_a_submit_node_whose_token_has_the_pools_domain_is_believed(plain_environment):
    with Site() as site:
        users, desk = own_pool(site, "-uid-domain", "cm", can_confine=False)
        assert seen_by_job(users, desk, "pc.sub") == "my own"


def test_a_confined_job_has_its_own_tmp_even_if_no_folder_is_listed(lab):
    bare = lab.users.give("mine", lab.site.node("bare", MOUNT_UNDER_SCRATCH="")).start("--join", lab.token())
    for _ in range(2):
        body = "ls /tmp/left /var/tmp/left 2>/dev/null; touch /tmp/left /var/tmp/left"
        assert output(lab.user2, body, requirements='Machine == "bare"') == ""
    bare.stop()


def test_a_laptop_user_runs_nothing_on_a_submit_node_that_is_not_root(lab):
    with pytest.raises(Exception, match="can be spooled"):
        submit(lab.user2, "true", universe="local")


def test_a_machine_that_cannot_confine_takes_no_job_of_others_and_says_why(lab):
    old = lab.users.give("mine", lab.site.node("old"))
    old.prefix += WITHOUT_NAMESPACES
    old.start("--join", lab.token())
    job = submit(lab.user2, "true", requirements='Machine == "old"')

    def why():
        return lab.user2.node.command("pycondor", "why", job.cluster).stdout

    said = " ".join(until(lambda: "cannot confine" in (said := why()) and said).split())
    assert "may not use user namespaces" in said and "UNCONFINED_USERS" in said
    old.stop()
    with (old.home / "condor_config").open("a") as config:
        config.write("UNCONFINED_USERS = user2@CM\n")
    old.start()
    lab.user2.pool.wait(job, timeout_s=PATIENCE_S)
    old.stop()


def test_a_confined_job_has_its_python_environment_and_cannot_change_it(lab, monkeypatch):
    small_index(lab.site.root / "wheels", monkeypatch)
    body = "greet; chmod u+w $(python -c 'import greet; print(greet.__file__)') 2>&1 | grep -o Read-only"
    source = lab.user2.write("requirements.txt", "greet\n")
    assert output(lab.user2, body, python_environment=source) == "hello 2.0\nRead-only\n"
