"""The shims and completion, in real shells."""

import os
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from pycondor.client.cli import COMMANDS
from pycondor.client.cli.commands.shims import COMMANDS_BY_SHIM


def test_every_shim_is_a_command():
    assert set(COMMANDS_BY_SHIM.values()) <= set(COMMANDS)


def test_a_shim_needs_no_path_and_passes_on_arguments_and_failure(cli, monkeypatch):
    python = Path("an env's folder", "python").absolute()
    python.parent.mkdir()
    python.write_text(f'#!/bin/sh\nexec {shlex.quote(sys.executable)} "$@"\n')
    python.chmod(0o755)
    monkeypatch.setattr(sys, "executable", str(python))
    status, out, _ = cli("shims", "my tools/bin")
    assert status == 0
    assert f"export PATH='{Path.cwd()}/my tools/bin'" in out
    assert {name for name in os.listdir("my tools/bin") if not name.endswith(".py")} == set(COMMANDS_BY_SHIM)

    Path("pycondor.py").write_text("raise SystemExit('the wrong pycondor')")
    done = subprocess.run(
        ["my tools/bin/condor_q", "-limit", "a b"], env={"PATH": "/nowhere"}, capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1, "ERROR: -limit takes a whole number, not 'a b'.\n")


def test_shims_replace_their_own_files(cli, monkeypatch):
    cli("shims", "bin")
    monkeypatch.setattr(sys, "executable", "/moved/python")
    assert cli("shims", "bin").status == 0
    assert "exec /moved/python " in Path("bin/condor_q").read_text()


@pytest.mark.parametrize(
    "make", [lambda path: path.write_text("#!/bin/sh\n"), lambda path: path.symlink_to("gone"), Path.mkdir]
)
def test_shims_write_nothing_beside_a_stranger_of_the_same_name(cli, make):
    make(Path("condor_submit"))
    status, _, err = cli("shims", ".")
    assert status == 1
    assert "condor_submit exists and is not one of pycondor's shims" in err
    assert os.listdir() == ["condor_submit"]


def test_shims_warn_of_hiding_another_condor_submit(cli, monkeypatch):
    Path("condor_submit").touch(0o755)
    monkeypatch.setenv("PATH", os.getcwd())
    assert "another condor_submit" in cli("shims", "bin").err


@pytest.mark.parametrize(
    ("line", "offered"),
    [
        ("h", ["history", "hold", "help"]),
        ("q -nob", ["-nobatch"]),
        ("submit job.sub --te", ["--terse"]),
        ("tail -f", ["-follow", "-f"]),
        ("help sh", ["shims"]),
        ("completion ''", ["bash", "zsh", "fish"]),
        ("submit jo", []),  # Then bash offers files.
    ],
)
def test_completion_in_bash(cli, line, offered):
    script = cli("completion", "bash").out + (
        f"COMP_WORDS=(pycondor {line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))\n"
        'read -r _ _ _ _ function _ < <(complete -p pycondor); $function; echo "${COMPREPLY[@]}"'
    )
    done = subprocess.run(["bash", "--norc", "-c", script], capture_output=True, text=True)
    assert (done.stdout.split(), done.stderr) == (offered, "")


@pytest.mark.parametrize(("shell", "flag"), [("zsh", "'-nobatch:A line"), ("fish", "q' -o nobatch -d")])
def test_the_other_shells_get_the_flags_with_their_help(cli, shell, flag):
    assert flag in cli("completion", shell).out
