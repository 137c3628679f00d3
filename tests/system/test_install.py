"""The package as users get it: built, installed into an environment of its own, and run elsewhere."""

import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import psutil
import pytest

ROOT = Path(__file__).resolve().parents[2]
SHIPPED = ("pyproject.toml", "README.md", "classad", "config", "protocol", "daemons", "client")

pytestmark = pytest.mark.timeout(600)


def run(*command, **options):
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def as_wheel(source):
    run(sys.executable, "-m", "build", "--wheel", "--no-isolation", cwd=source)
    wheel = next(source.glob("dist/*.whl"))
    assert "pycondor/client/web/static/index.html" in zipfile.ZipFile(wheel).namelist()
    return wheel


def environment_for(commands, folder):
    kept = {
        name: value for name, value in os.environ.items() if not name.startswith(("PYCONDOR_", "_CONDOR_"))
    }
    path = f"{commands}{os.pathsep}{os.environ['PATH']}"
    return kept | {"PATH": path, "TMPDIR": str(folder), "PYCONDOR_HOME": str(folder / "home")}


def processes_using(folder):
    found = psutil.process_iter(["environ", "cmdline"])
    return [
        each.info["cmdline"] for each in found if (each.info["environ"] or {}).get("TMPDIR") == str(folder)
    ]


def test_the_demo_runs_from_an_installed_package_and_leaves_nothing_behind(tmp_path):
    install_and_run_the_demo(as_wheel, tmp_path)


def install_and_run_the_demo(package, tmp_path):
    source, venv, scratch = tmp_path / "source", tmp_path / "venv", tmp_path / "scratch"
    source.mkdir()
    scratch.mkdir()
    for name in SHIPPED:
        (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, source / name)
    run(sys.executable, "-m", "venv", "--without-pip", venv)
    run(sys.executable, "-m", "pip", "--python", venv / "bin" / "python", "install", package(source))
    shutil.rmtree(source)
    shutil.copytree(ROOT / "examples", tmp_path / "examples")

    shown = run("sh", "examples/demo.sh", cwd=tmp_path, env=environment_for(venv / "bin", scratch))

    assert "10 job(s) submitted to cluster 1." in shown
    results = [line.split() for line in shown.splitlines() if " m/s " in line]
    assert len(results) == 10
    # Drag brings the best angle down from 45 degrees.
    assert max(results, key=lambda words: float(words[4]))[:3] == ["50", "m/s", "40"]
    assert processes_using(scratch) == []
    assert list(scratch.iterdir()) == []


@pytest.mark.parametrize(
    ("example", "output", "expected"),
    [("hello", "hello.out", "Hello from job 1.0\n"), ("folders", "counts/first.txt", "9\n")],
)
def test_an_example_runs_with_no_pool_started(example, output, expected, tmp_path):
    folder = shutil.copytree(ROOT / "examples" / example, tmp_path / example)
    run(
        "pycondor",
        "run",
        f"{example}.sub",
        cwd=folder,
        env=environment_for(Path(sys.executable).parent, tmp_path),
    )
    assert (folder / output).read_text() == expected
    assert processes_using(tmp_path) == []
