"""The files in deploy/, as far as they can be run with neither systemd nor Docker."""

import configparser
import os
import queue
import shlex
import shutil
import socket
import subprocess
import sys
import threading
from pathlib import Path

import pytest
import yaml

from tests.pool.harness import PATIENCE_S, until
from tests.pool.site import ON_FREE_PORTS

DEPLOY = Path(__file__).resolve().parents[3] / "deploy"
UNIT = DEPLOY / "systemd" / "pycondor.service"
PROGRAMS = Path(sys.executable).parent


class Systemd:
    """Starts a node as the unit would, and hears what it says."""

    def __init__(self, node, options, address):
        unit = configparser.ConfigParser(interpolation=None)
        unit.read(UNIT)
        self.service, self.options, self.heard = unit["Service"], options, queue.Queue()
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(address.replace("@", "\0"))
        self.reader = threading.Thread(target=self._read, daemon=True)  # The socket holds only 10 messages.
        self.reader.start()
        node.environment = {"NOTIFY_SOCKET": address, "WATCHDOG_USEC": "900000"}
        program, *words = self.command("ExecStart")
        assert program == "pycondor-master"
        node.launch(*words)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.socket.shutdown(socket.SHUT_RDWR)
        self.reader.join()
        self.socket.close()

    def command(self, name):
        program, *words = shlex.split(self.service[name].replace("$PYCONDOR_OPTIONS", self.options))
        return [Path(program).name, *words]

    def hears(self, *wanted):
        for start in wanted:
            until(lambda start=start: self.heard.get(timeout=PATIENCE_S).startswith(start))

    def _read(self):
        while message := self.socket.recv(4096):
            for line in message.decode().splitlines():
                self.heard.put(line)


def example_options(kind):
    text = (DEPLOY / "systemd" / "environment.example").read_text()
    return next(line.partition("=")[2] for line in text.splitlines() if f"PYCONDOR_OPTIONS={kind}" in line)


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    (tmp_path / UNIT.name).write_text(UNIT.read_text().replace("/opt/pycondor/bin", str(PROGRAMS)))
    result = subprocess.run(
        ["systemd-analyze", "verify", tmp_path / UNIT.name], capture_output=True, text=True
    )
    assert result.returncode == 0 and UNIT.name not in result.stdout + result.stderr, result.stderr


def test_compose_starts_every_service_again_after_a_reboot():
    services = yaml.safe_load((DEPLOY / "docker" / "compose.yaml").read_text())["services"]
    assert {service["restart"] for service in services.values()} == {"unless-stopped"}


def test_systemd_hears_of_each_stage_and_only_from_the_master(site):
    node = site.node("cm", **ON_FREE_PORTS)
    with Systemd(node, example_options("--role") + ",execute", str(site.root / "notify")) as systemd:
        systemd.hears("STATUS=Running: negotiator, startd, schedd", "READY=1")
        assert node.pool.ads()
        systemd.hears("WATCHDOG=1", "WATCHDOG=1")
        assert node.command(*systemd.command("ExecReload")).returncode == 0
        systemd.hears("RELOADING=1", "MONOTONIC_USEC=", "READY=1")
        restart = subprocess.Popen([PROGRAMS / "pycondor", "restart"], env={"PYCONDOR_HOME": str(node.home)})
        systemd.hears("RELOADING=1", "READY=1", "WATCHDOG=1")
        assert restart.wait(PATIENCE_S) == 0
        user = site.user(node)
        user.run("env")
        seen = user.read("out") + str([process.environ() for process in node.daemons().values()])
        assert not any(name in seen for name in ("NOTIFY_SOCKET", "WATCHDOG_", "PYCONDOR_RESTARTED"))
        node.master.terminate()
        systemd.hears("STOPPING=1", "EXTEND_TIMEOUT_USEC=")
        assert (node.master.wait(PATIENCE_S), node.complaints()) == (0, [])


def test_a_unit_becomes_ready_while_its_manager_is_down_before_and_after_it_has_joined(site):
    manager, worker, token = site.found("manager"), site.node("worker"), site.root / "join-token"
    token.touch(0o600)
    token.write_text(site.token().text)
    options = example_options("--join").replace("/etc/pycondor", str(site.root))
    for waiting in ("STATUS=Waiting for the manager", "STATUS=Running: startd. Waiting for the manager"):
        manager.stop()
        with Systemd(worker, options, f"@{site.root}/notify") as systemd:
            systemd.hears(waiting, "READY=1", "WATCHDOG=1")
            manager.start()
            until(manager.pool.ads)
            worker.master.terminate()
            systemd.hears("STOPPING=1")
            assert worker.master.wait(PATIENCE_S) == 0


def test_a_node_starts_with_each_sample_configuration_and_no_warning(site):
    samples = {path.stem: path for path in (DEPLOY / "config").iterdir()}
    nodes = {name: site.node(name, **ON_FREE_PORTS if name == "manager" else {}) for name in samples}
    for name, node in nodes.items():
        (node.home / "config.d").mkdir()
        shutil.copy(samples[name], node.home / "config.d")
    manager = nodes.pop("manager")
    manager.environment = {"_CONDOR_CONDOR_HOST": "127.0.0.1"}
    token = manager.start("--role", "manager,submit").pool.create_token("execute")
    for node in nodes.values():
        node.start("--join", token.text)
    assert site.user(manager).run("true", requirements='Rack == "a1"')["LastRemoteHost"].endswith("@worker")
    assert (len(manager.pool.ads(constraint="PartitionableSlot")), site.complaints()) == (len(nodes), [])


def test_the_compose_services_form_a_pool_whose_jobs_cannot_read_the_token(site):
    services = yaml.safe_load((DEPLOY / "docker" / "compose.yaml").read_text())["services"]
    volume = site.root / "join"
    volume.mkdir()

    def up(name, node):
        service = services[name]
        [mount] = [each.split(":")[1] for each in service["volumes"] if each.startswith("join:")]
        program, *words = (word.replace(mount, str(volume)) for word in service["command"])
        environment = {**os.environ, **service["environment"], "PYCONDOR_HOME": str(node.home)}
        if "_CONDOR_CONDOR_HOST" in environment:  # Docker's name service.
            environment["_CONDOR_CONDOR_HOST"] = "127.0.0.1"
        environment["PATH"] = f"{PROGRAMS}:{environment['PATH']}"
        environment.pop("PYTHONDONTWRITEBYTECODE", None)
        node.master = subprocess.Popen(
            [DEPLOY / "docker" / program, *words], env=environment, stdin=subprocess.PIPE
        )
        node.master.stdin.close()

    manager = site.node("manager", **ON_FREE_PORTS)
    workers = [site.node(f"worker{number}") for number in range(services["worker"]["deploy"]["replicas"])]
    for worker in workers:
        up("worker", worker)
    for _ in ("up", "up again"):
        up("manager", manager)
        until(lambda: manager.pool.is_running() and len(manager.pool.ads(constraint="Cpus == 1")) == 2)
        job = site.user(manager).run(f"cat {volume}/token")
        assert job["ExitCode"] == (1 if os.geteuid() == 0 else 0)  # In the containers it is root.
        assert (len(manager.pool.tokens()), os.listdir(volume)) == (3, ["token"])
        assert manager.stop() == 0
