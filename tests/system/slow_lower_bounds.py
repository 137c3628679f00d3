"""pycondor with each dependency at the lowest version that pyproject.toml allows, on Linux and under Wine."""

import os
import shutil
import sys
import tomllib

import pytest
from packaging.requirements import Requirement

from tests.pool.conftest import plain_environment, site  # noqa: F401
from tests.pool.wheels import greet, project
from tests.system.test_install import ROOT, SHIPPED, run
from tests.system.windows.harness import Pc, on_windows, why_no_wine
from tests.system.windows.test_service import install_use_and_remove
from tests.system.windows.test_unit_tests import passed_on

pytestmark = pytest.mark.timeout(1800)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
TEST_TOOLS = ["colorama", "noiseprotocol", "pytest", "pytest-timeout"]
# They cover regex, webencodings, msgpack and cryptography, and on Windows pywin32.
UNIT_TESTS = ["tests/classad", "tests/config", "tests/protocol", "--ignore-glob=*against_htcondor.py"]

# It is given the bounds. It imports every module, and has a pool use each library.
TOUR = r"""
import importlib, importlib.metadata, os, pathlib, pkgutil, psutil, subprocess, sys, urllib.request
from packaging.version import Version
from pycondor.client import Pool, PoolExecutor

for name, _, bound in (word.partition("==") for word in sys.argv[1:]):
    assert Version(importlib.metadata.version(name)) == Version(bound), name

def import_all(name):
    for each in pkgutil.iter_modules(getattr(importlib.import_module(name), "__path__", [])):
        if each.name != "__main__" and ("linux" if sys.platform == "win32" else "windows") not in each.name:
            import_all(f"{name}.{each.name}")

for package in ("classad", "config", "protocol", "daemons", "client"):
    import_all(f"pycondor.{package}")
importlib.import_module("pynvml")

work = pathlib.Path.cwd()
(work / "job.py").write_text("import shutil; shutil.copy('input', 'copy')")
(work / "input").write_bytes(data := bytes(range(256)) * 20_000)
with Pool.temporary() as pool:
    job = pool.submit({
        "executable": sys._base_executable, "transfer_executable": "false", "arguments": "job.py",
        "transfer_input_files": "job.py, input", "should_transfer_files": "YES",
        "requirements": 'regexp("^(linux|windows)$", OpSys, "i")',
    })
    pool.wait(job, timeout_s=120)
    assert pool.history(job)[0]["ExitCode"] == 0 and (work / "copy").read_bytes() == data
    for source, module in (("requirements.txt", "greet, mine"), ("current", "msgpack")):
        job = pool.submit({"executable": "python", "arguments": ["-c", f"import {module}"],
            "python_environment": source, "should_transfer_files": "YES"})
        pool.wait(job, timeout_s=300)
        assert pool.history(job)[0]["ExitCode"] == 0
    with PoolExecutor(pool) as executor:
        assert list(executor.map(lambda number: number**2, range(4), timeout=120)) == [0, 1, 4, 9]
    words = [sys.executable, "-u", "-m", "pycondor.client", "web", "-listen", "0"]
    variables = {**os.environ, "PYCONDOR_HOME": str(pool.home)}
    with subprocess.Popen(words, env=variables, stdout=subprocess.PIPE, text=True) as web:
        try:
            url = web.stdout.readline().split()[-1]
            token = {"Authorization": "Bearer " + (pool.home / "web-token").read_text().strip()}
            direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
            assert b"pycondor_" in direct.open(urllib.request.Request(url + "metrics", headers=token)).read()
        finally:
            for child in psutil.Process(web.pid).children():
                child.kill()  # On Windows the environment's python.exe has started the real one.
            web.kill()
    logs = "".join(path.read_text() for path in (pool.home / "log").rglob("*Log"))
    assert "Traceback" not in logs and " ERROR: " not in logs, logs
print("all is well")
"""


def lowest(requirements, platform):
    pins = []
    for each in map(Requirement, requirements):
        if not each.marker or each.marker.evaluate({"sys_platform": platform}):
            bounds = [specifier.version for specifier in each.specifier if specifier.operator == ">="]
            assert len(bounds) == 1, f"{each} needs one lower bound"
            pins.append(f"{each.name}=={bounds[0]}")
    return pins


def add_packages(work):
    """For the tour's python_environment. Under Wine, uv trusts no certificate of this machine's."""
    greet(work, "1.0")
    project(work / "code", "")
    (work / "requirements.txt").write_text("--no-index\n--find-links .\n./code\n")


def test_on_linux(tmp_path):
    source, work, python = tmp_path / "source", tmp_path / "work", tmp_path / "venv/bin/python"
    source.mkdir()
    work.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    pins = lowest([*PROJECT["project"]["dependencies"], *PROJECT["build-system"]["requires"]], "linux")
    run(sys.executable, "-m", "venv", tmp_path / "venv")
    run(python, "-m", "pip", "install", "--only-binary=:all:", *pins, *TEST_TOOLS)
    run(python, "-m", "pip", "install", "--no-build-isolation", source)
    add_packages(work)
    assert run(python, "-c", TOUR, *pins, cwd=work) == "all is well\n"
    pytest_words = "-m", "pytest", "-q", "--no-skips", "-p", "no:cacheprovider"
    run(python, *pytest_words, *UNIT_TESTS, cwd=ROOT, env=os.environ | {"PYCONDOR_TEST_EFFORT": "5"})


@pytest.fixture(scope="module")
def windows_libraries(tmp_path_factory):
    if obstacle := why_no_wine():
        pytest.skip(obstacle)
    folder, pins = tmp_path_factory.mktemp("libraries"), lowest(PROJECT["project"]["dependencies"], "win32")
    for_windows = "--platform", "win_amd64", "--python-version", "3.11", "--only-binary=:all:"
    run(sys.executable, "-m", "pip", "install", "--target", folder, *for_windows, *pins, *TEST_TOOLS)
    return folder, pins


@pytest.fixture
def pc(site, windows_libraries):  # noqa: F811
    pc = Pc(site.root / "pc")
    try:
        pc.libraries = pc.enter_venv(on_windows(windows_libraries[0]))
        yield pc
    finally:
        pc.switch_off()


def test_a_pool_on_windows(pc, windows_libraries, tmp_path):
    (tmp_path / "tour.py").write_text(TOUR)
    add_packages(tmp_path)
    result = pc.python("tour.py", *windows_libraries[1], cwd=tmp_path, timeout=600)
    assert (result.returncode, result.stdout) == (0, "all is well\n"), result.stderr


def test_the_unit_tests_on_windows(pc):
    assert passed_on(pc, *UNIT_TESTS, "tests/windows") > 1000


def test_the_windows_service(site, pc):  # noqa: F811
    install_use_and_remove(site, pc, pc.libraries)
