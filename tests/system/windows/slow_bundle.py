"""The offline bundle, from its build to its removal. It takes minutes, so only `make test-all` runs it.

The PCs are in namespaces. One has no link at all, and the others reach only their manager.
"""

import compileall
import contextlib
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

from deploy.windows import bundle as builder
from pycondor.classad.vocabulary import AdType
from pycondor.client.host.bundles import read_bundle
from pycondor.config.version import VERSION
from tests.pool.harness import until
from tests.pool.wheels import greet
from tests.system.networks.lab import Lab
from tests.system.windows.harness import Pc, on_windows
from tests.system.windows.test_service import NEVER_YIELDS

pytestmark = pytest.mark.timeout(2400)
PATIENCE_S = 400  # An upgrade copies and compiles all of pycondor.
FOLDER = "C:\\Program Files\\pycondor"
PATH_KEY = r"HKLM\SYSTEM\CurrentControlSet\Control\Session Manager\Environment"
SERVICE_KEY = r"HKLM\SYSTEM\CurrentControlSet\Services\pycondor"
APP_KEY = r"HKLM\SOFTWARE\Microsoft\Windows\CurrentVersion\Uninstall\pycondor"
JOB = """
import os, sqlite3, ssl, sys, time, tabulate
open("C:/started", "w").close()
while not os.path.exists("C:/go"):
    time.sleep(0.2)
print(sys.executable)
"""


# Only by these does a PC take jobs at once, and look for upgrades often.
CENTRAL = NEVER_YIELDS + (
    "MASTER_CHECK_NEW_EXEC_INTERVAL = 3\nMASTER_NEW_BINARY_DELAY = 0\nCLAIM_WORKLIFE = 0\n"
)


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("a share") / "bundle"
    subprocess.run([sys.executable, builder.__file__, folder, "--with", "tabulate"], check=True)
    return folder


@pytest.fixture
def lab():
    with Lab() as lab, contextlib.ExitStack() as lab.power:
        yield lab


@pytest.fixture
def pool(lab):
    pool = lab.found(roles="manager,submit").pool
    pool.set_central("classroom", CENTRAL)
    return pool


class Target(Pc):
    """With no checkout to import from."""

    def __init__(self, lab, host, image=None):
        shutil.rmtree(folder := lab.root / host.name, ignore_errors=True)
        super().__init__(folder, host.prefix, image=image)
        lab.power.callback(self.switch_off)
        lab.power.callback(lambda: print(self.logs()))
        shutil.rmtree(self.drive_c / "checkout", ignore_errors=True)
        (self.drive_c / "accounts").mkdir(exist_ok=True)
        self.installed = self.drive_c / "Program Files/pycondor"
        self.home = self.drive_c / "ProgramData/pycondor"

    def run(self, *words, status=0, **options):
        began = time.monotonic()
        command = [*self.prefix, "run", *map(str, words)]
        with open(self.folder / "said", "w+") as said:  # A pipe would stay open for as long as Wine runs.
            result = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=said, stderr=said, **options)
        text = (self.folder / "said").read_text(errors="replace")
        print(f"{time.monotonic() - began:5.1f} s", *words, "\n" + text)
        assert result.returncode == status and "Traceback" not in text, text
        return text

    def install(self, bundle, *words, **options):
        return self.run("cmd", "/c", on_windows(bundle / "install.cmd"), *words, **options)

    def versions(self):
        return sorted(path.name.partition("-")[0] for path in self.installed.glob("versions/*"))

    def logs(self):
        return "".join(f"--- {path.name}\n{path.read_text()}" for path in self.home.glob("log/*Log"))

    def complaints(self):
        return re.findall(r".*(?:WARNING|ERROR|Traceback).*", self.logs())

    def check_is_clean(self):
        assert not self.installed.exists()
        assert "pycondor" not in self.run("reg", "query", PATH_KEY, "/v", "Path")
        self.run("reg", "query", APP_KEY, status=1)


def name_of(bundle):
    return read_bundle(bundle).release.name


def variant(bundle, name, version, *, is_broken=False):
    """With the stand-in for SYSTEM, which the service needs under Wine."""
    shutil.copytree(bundle, copy := bundle.with_name(name))
    packages = copy / "python/Lib/site-packages"
    shutil.copy(Path(__file__).with_name("stand_in_for_system.py"), packages / "sitecustomize.py")
    (path := packages / "pycondor/config/version.py").write_text(path.read_text().replace(VERSION, version))
    compileall.compile_file(path, force=True, quiet=1, invalidation_mode=builder.BY_HASH)
    if is_broken:
        shutil.rmtree(packages / "pycondor/daemons/startd")
    builder.write_manifest(copy, version)
    return copy


def test_the_bundle_as_it_is_built_runs_jobs_on_a_pc_with_no_network(lab, bundle):
    pc = Target(lab, lab._new_host("island"))
    assert "--no-service" in pc.install(bundle, "/?")
    assert "Did you mean -join" in pc.install(bundle, "--joyn", "x", status=1)
    assert not pc.installed.exists()
    assert "is installed" in pc.install(bundle, "--no-service")
    assert f"{FOLDER}\\bin" in pc.run("reg", "query", PATH_KEY, "/v", "Path")
    assert VERSION in pc.run("reg", "query", APP_KEY, "/v", "DisplayVersion")

    (lost := next(pc.installed.glob("versions/*/DLLs/_sqlite3.pyd"))).unlink()
    assert "Replaced 1 damaged" in pc.install(bundle, "--no-service", "--force") and lost.exists()
    (work := pc.drive_c / "work").mkdir()
    (pc.drive_c / "go").touch()
    (work / "job.py").write_text(JOB)
    (work / "job.sub").write_text("executable = job.py\noutput = out\nerror = err\nqueue\n")
    pc.run(f"{FOLDER}\\bin\\pycondor.exe", "run", "job.sub", cwd=work)
    assert (work / "out").read_text().startswith(f"{FOLDER}\\versions\\{VERSION}-")
    greet(work, "1.0")
    (work / "requirements.txt").write_text("--no-index\n--find-links .\ngreet\n")
    (work / "job.py").write_text("import sqlite3, ssl, greet; greet.main()")
    pc.run(f"{FOLDER}\\bin\\pycondor.exe", "run", "python_environment=requirements.txt", "job.sub", cwd=work)
    assert (work / "out").read_text() == "hello 1.0\n", (work / "err").read_text()
    assert "--join" in pc.run(f"{FOLDER}\\bin\\pycondor-master.exe", "--help")

    assert "is uninstalled" in pc.run("cmd", "/c", f"{FOLDER}\\uninstall.cmd")
    pc.check_is_clean()


def test_a_service_joins_is_upgraded_around_a_running_job_and_is_removed(lab, bundle, pool):
    pc, user = Target(lab, lab.wall_off(lab.host("pc-17"))), lab.user(lab.manager)
    old, new, newest = (variant(bundle, f"v{each}", f"1.{each}") for each in (9, 10, 11))
    token = lab.root / "token.txt"
    options = ["--join", f"@{on_windows(token)}", "--accept-config", "--keep-awake", "--no-fast-startup"]

    def node():
        return {(ad["NodeId"], ad["PycondorVersion"]) for ad in pool.ads(AdType.MACHINE)}

    def master():
        return next(iter(pool.ads(AdType.MASTER, constraint='Name == "pc-17"')), {})

    def submit():
        (pc.drive_c / "go").unlink(missing_ok=True)
        job = user.submit(executable=user.write("job.py", JOB), requirements='OpSys == "WINDOWS"')
        until((pc.drive_c / "started").exists, PATIENCE_S)
        (pc.drive_c / "started").unlink()
        return job

    def finish(job):
        """Gives how often it started, and the folder of its Python."""
        (pc.drive_c / "go").touch()
        (ended,) = until(lambda: pool.history(job), PATIENCE_S)
        assert ended["ExitCode"] == 0
        return ended["NumJobStarts"], user.read("out").split("\\")[-2]

    token.write_text("not a token")
    assert "this is no join token" in pc.install(old, *options, status=1) and pc.versions() == []
    assert "this is no join token" in (pc.installed / "install.log").read_text()
    token.write_text(lab.token("execute", "-group", "classroom"))
    pc.install(old, *options)
    ((identity, version),) = until(node, PATIENCE_S)
    assert version == "1.9"
    job = submit()

    token.write_text(lab.token("execute"))  # As a start-up script would, after the token was renewed.
    assert pc.install(old, *options).strip().splitlines() == [f"pycondor {name_of(old)} is installed."]
    assert "moves to this version by itself" in pc.install(new, *options)
    until(lambda: "1 must finish" in master().get("UpgradeReason", ""), PATIENCE_S)
    assert master()["UpgradeVersion"] == "1.10" and node() == {(identity, "1.9")}
    assert "1.10" in pc.run(f"{FOLDER}\\bin\\pycondor.exe", "version")
    assert finish(job) == (1, name_of(old))
    until(lambda: node() == {(identity, "1.10")}, PATIENCE_S)
    assert "is older than the installed 1.10" in pc.install(old, *options, status=1)

    job = submit()
    pc.install(variant(bundle, "broken", "1.12", is_broken=True))
    until(lambda: master().get("UpgradeState") == "Failed", PATIENCE_S)
    assert "1.12 is not wholly installed" in master()["UpgradeReason"]
    pc.install(new, "--force")
    until(lambda: "UpgradeState" not in master(), PATIENCE_S)
    damaged = newest / "python/elsewhere"
    (stub := newest / "python/launcher.stub").rename(damaged)
    assert "launcher.stub is missing" in pc.install(newest, status=1) and "1.11" not in pc.versions()
    damaged.rename(stub)
    assert "has moved to this version" in pc.install(newest, "--now")
    until((pc.drive_c / "started").exists, PATIENCE_S)
    (pc.drive_c / "started").unlink()
    assert pc.install(newest, "--now").strip() == f"pycondor {name_of(newest)} is installed."
    assert finish(job) == (2, name_of(newest)) and node() == {(identity, "1.11")}
    assert pc.versions() == ["1.11", "1.9"]  # The service's own process is still the first.

    (newest / "python/Lib/site-packages/another_library.py").touch()
    builder.write_manifest(newest, "1.11")
    began = master()["DaemonStartTime"]
    pc.install(newest)
    until(lambda: master().get("DaemonStartTime", began) != began, PATIENCE_S)
    assert finish(submit()) == (1, name_of(newest))
    assert "--keep-awake" in pc.run("reg", "query", SERVICE_KEY)
    assert "Stopping the service" in pc.install(newest, *options[:2])
    assert "--keep-awake" not in pc.run("reg", "query", SERVICE_KEY)
    assert not re.search(r"pycondor1\.\w", (pc.installed / "install.log").read_text())

    assert "is uninstalled" in pc.run("cmd", "/c", on_windows(newest / "uninstall.cmd"))
    pc.check_is_clean()
    until(lambda: not node())
    assert (pc.home / "keys/node.json").exists() and not list((pc.drive_c / "accounts").iterdir())
    assert [each for each in pc.complaints() if "1.12 has failed" not in each] == []


def test_pcs_that_are_reset_to_an_image_keep_their_identities_and_take_central_settings(lab, bundle, pool):
    bundle, token = variant(bundle, "for a classroom", "1.0"), lab.root / "token.txt"
    token.write_text(lab.token("execute", "-uses", "2", "-expires", "never", "-group", "classroom"))
    options = ["--join", f"@{on_windows(token)}", "--accept-config"]
    first, second = (lab.wall_off(lab.host(name)) for name in ("pc-01", "pc-02"))

    def image_of(pc, name):
        pc.switch_off()
        return pc.folder.rename(lab.root / name)

    def identity_of(host, since):
        """Once it has started, with its group's settings."""
        wanted = f'Machine == "{host.name}" && DaemonStartTime >= {int(since)} && Start =?= true'
        return until(lambda: pool.ads(AdType.MACHINE, constraint=wanted), PATIENCE_S)[0]["NodeId"]

    # The image has only the files, and a start-up script joins.
    (pc := Target(lab, first)).install(bundle, "--no-service")
    image, identities = image_of(pc, "files"), []
    for _ in range(2):
        pc.switch_off()
        began, pc = time.time(), Target(lab, first, image)
        assert "Copied" not in pc.install(bundle, *options)
        identities.append(identity_of(first, began))

    # The image has the first PC's service and identity, and the token.
    pc.run("net", "stop", "pycondor")
    until(lambda: not pool.ads(AdType.MACHINE), PATIENCE_S)
    pc.run("cmd", "/c", "copy", on_windows(token), r"C:\ProgramData\pycondor\keys\join-token")
    image, began = image_of(pc, "service"), time.time()
    original = Target(lab, first, image)
    identities.append(identity_of(first, began))
    began, copy = time.time(), Target(lab, second, image)
    identities.append(identity_of(second, began))
    assert not (copy.home / "keys/join-token").exists()
    copy.switch_off()

    # The token was forgotten.
    (image / "drive_c/ProgramData/pycondor/keys/join-token").unlink()
    until(lambda: len(pool.ads(AdType.MASTER)) == 2, PATIENCE_S)
    copy = Target(lab, second, image)
    until(lambda: "The manager refuses this node" in copy.logs(), PATIENCE_S)
    began = time.time()
    copy.install(bundle, *options, "--force")
    identities.append(identity_of(second, began))

    assert identities == [identities[0]] * 3 + [identities[3]] * 2 and identities[0] != identities[3]
    assert [each.node for each in pool.central_nodes()] == ["pc-01", "pc-02"]
    assert len(pool.tokens()) == 3 and original.complaints() == []
