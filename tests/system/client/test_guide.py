"""The user guide's recipes and the README's first commands, run as they are written."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tests.client.conftest import live, module_pool  # noqa: F401

ROOT = Path(__file__).resolve().parents[3]


def in_shell(line, **variables):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    done = subprocess.run(
        ["bash", "-c", line],
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env=os.environ | {"PATH": path, "LC_ALL": "C"} | variables,
    )
    assert done.returncode == 0, f"{line}\n{done.stdout}"
    return done.stdout


def as_pattern(shown):
    """`...` stands for any lines. A time and a machine's size may differ."""
    lines = ("(?s:.*)" if line == "...\n" else re.escape(line) for line in shown.splitlines(keepends=True))
    return re.sub(r"0\\\.2(?=\\ s)|16000", "[0-9.]+", "".join(lines))


def test_the_guide(live):  # noqa: F811
    guide = (ROOT / "docs/guide.md").read_text()
    for name, text in re.findall(r"(?ms)Save this as `(.*?)`:\n\n```ini\n(.*?)^```", guide):
        Path(name).write_text(text)
    steps = re.findall(r"(?ms)^\$ (.*?)\n(.*?)(?=^\$ |^```)", guide)
    assert len(steps) == guide.count("\n$ ") > 0
    for line, shown in steps:
        output = in_shell(line)
        assert re.fullmatch(as_pattern(shown), output), f"{line}\n{output}"


def test_the_readme(live, tmp_path_factory):  # noqa: F811
    _, alone, with_pool, *_ = re.findall(r"(?ms)^```sh\n(.*?)^```", (ROOT / "README.md").read_text())
    no_pool = str(tmp_path_factory.mktemp("home"))
    assert in_shell(alone, PYCONDOR_HOME=no_pool) == "12: 2 2 3\n91: 7 13\n1001: 7 11 13\n"
    shutil.copytree(ROOT / "examples/sweep", "examples/sweep")
    master, _, others = with_pool.partition("\n")
    assert master.startswith("pycondor-master ")  # `live` has started one.
    assert "succeeded" in in_shell(f"set -e\n{others}")
