"""What a submit makes of python_environment before anything is built."""

import contextlib
import random
import sys

import pytest

from pycondor.classad import ClassAd, Expr
from pycondor.classad.python_environment import Target, parse_targets, titles_in
from pycondor.client import Description, _caller
from pycondor.client._description import ExpansionInputs
from pycondor.config import load_config
from pycondor.config.errors import SourceError
from pycondor.config.job_text import job_environment
from pycondor.config.python_sources import Kind, read_source, script_metadata
from pycondor.config.submit.local_imports import imported_names
from pycondor.protocol.transfer.job_files import JobFiles

SCRIPT = (
    '# /// script\n# requires-python = ">=3.11.4,<3.13"\n#\n# dependencies = ["café"]\n# ///\nimport os\n'
)


@pytest.fixture
def job(tmp_path):
    def expand(files, command=None, **commands):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())
        commands = {"python_environment": "current", **commands}
        description = (
            Description.from_command(command, commands, cwd=tmp_path)
            if command
            else Description.from_mapping(commands, cwd=tmp_path)
        )
        config = load_config(environ={"PYCONDOR_HOME": str(tmp_path / "home")})
        return description._expand(ExpansionInputs(config, 1, "me", dry_run=True)).jobs[0]

    return expand


def sent(ad):
    return sorted(source.name for source in JobFiles.of(ad).sources)


NEIGHBOURS = {
    "src/fit.py": "import json, numpy, helper\nfrom space.part import x\ndef f(): from pack import sub\n",
    "src/helper.py": "import importlib\nimportlib.import_module('late')\nimport helper",
    "src/late.py": "type Later[T] = ??\nfrom deep import (\n  a,\n  b)",
    "src/deep.py": "",
    "src/pack/__init__.py": "from . import sub",
    "src/pack/sub.py": "import of_pack",
    "src/of_pack.py": "",
    "src/space/part.py": "from .sibling import y",
    "src/space/sibling.py": "",
    **dict.fromkeys(("src/space/unused.py", "src/unrelated.py", "src/numpy/results.csv", "helper.py"), ""),
}
IMPORTED = [
    "deep.py",
    "fit.py",
    "helper.py",
    "late.py",
    "of_pack.py",
    "pack",
    "space/part.py",
    "space/sibling.py",
]


def test_a_scripts_imports_arrive_beside_it_and_nothing_else_does(job):
    as_executable = job(NEIGHBOURS, executable="src/fit.py")
    assert sent(as_executable) == IMPORTED and not JobFiles.of(as_executable).depends_on_transfer
    assert sent(job({}, ["python", "-X", "utf8", "-u", "src/fit.py"])) == [f"src/{each}" for each in IMPORTED]
    assert sent(job({}, shell="python fit.py", transfer_input_files="src/fit.py")) == IMPORTED
    assert sent(job({}, executable="python3", arguments="-m fit", initialdir="src")) == IMPORTED
    assert sent(job({}, executable="python", arguments="fit.py", initialdir="src")) == IMPORTED
    assert "PythonModules" not in job({}, executable="src/fit.py", should_transfer_files="NO")


def test_a_packages_hidden_files_stay_at_home(job):
    names = ("pack/__init__.py", "pack/.git/config", "pack/data/a.csv", "pack/sub/.env", "pack/sub/b.py")
    ad = job(dict.fromkeys(names, "") | {"fit.py": "import pack"}, executable="fit.py")
    assert sent(ad) == ["fit.py", "pack/__init__.py", "pack/data", "pack/sub/b.py"]
    assert sent(job({}, executable="fit.py", transfer_input_files="pack")) == ["fit.py", "pack"]


def test_a_python_that_is_named_by_its_path_is_the_environments(job):
    ad = job({}, executable="/home/me/venv/bin/python3.12")
    assert (ad["Cmd"], ad["TransferExecutable"]) == ("python3.12", False)


def test_no_password_of_an_index_is_copied_into_the_ad(job, monkeypatch):
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter2@index.test/simple")
    monkeypatch.setenv("UV_INDEX_OURS_PASSWORD", "hunter2")
    variables = job({}, ["python", "-V"])["Environment"]
    assert "hunter2" not in variables and "PIP_INDEX_URL=https://index.test/simple" in variables


@pytest.mark.parametrize(
    ("files", "commands", "said"),
    [
        ({"poetry.lock": ""}, {}, "cannot read 'poetry.lock'. Name the pyproject.toml"),
        ({"environment.yml": ""}, {}, "Pack a conda environment"),
        ({"fit.py": "import os"}, {}, "has no `# /// script` block"),
        ({"fit.py": "# /// script\n# dependencies = []\n"}, {}, "fit.py:1: this block has no end"),
        ({"pyproject.toml": "[project"}, {}, "is not valid TOML"),
        ({"pyproject.toml": "[tool.ruff]"}, {}, r"with a \[project\] table"),
        (
            {"pyproject.toml": '[project]\nrequires-python = "new"'},
            {},
            "requires-python = 'new' is not valid",
        ),
        ({}, {"python_environment": "absent.txt"}, "does not exist"),
        ({}, {"python_environment": "."}, "names the folder"),
        ({}, {"python_environment": "$$(OpSys).txt"}, "cannot depend on the machine"),
        ({}, {"container_image": "docker://python"}, "cannot be used in the container universe"),
        ({}, {"universe": "standard"}, "cannot be used in the standard universe"),
        ({}, {"universe": "local"}, "cannot be used in the local universe"),
    ],
)
def test_what_cannot_work_is_refused_with_the_remedy(job, files, commands, said):
    with pytest.raises(SourceError, match=said):
        job(files, executable="python", **(commands or {"python_environment": min(files)}))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("line_end", ["\n", "\r\n"])
def test_a_script_reads_the_same_however_it_was_saved(tmp_path, encoding, line_end):
    (path := tmp_path / "fit.py").write_bytes(SCRIPT.replace("\n", line_end).encode(encoding))
    source = read_source(str(path), "here")
    assert (source.kind, source.table["dependencies"]) == (Kind.SCRIPT, ["café"])
    assert [each for each in ("3.10", "3.11", "3.12", "3.13") if source.allows(each)] == ["3.11", "3.12"]


def mutated(rng, text):
    for _ in range(rng.randrange(1, 4)):
        at = rng.randrange(len(text))
        text = (
            text[:at]
            + rng.choice(["", "\n", "\0", "#", "/", ",", "+", "(", "."])
            + text[at + rng.randrange(3) :]
        )
    return text


def test_damaged_text_gives_a_result_or_the_readers_own_error():
    rng = random.Random(20)
    targets = [
        Target("LINUX", "X86_64", "3.11", 228, ("a" * 64, "b" * 64)),
        Target("W", "X", "3.9", 0, ("c" * 64,)),
    ]
    conditions = Expr.parse(" || ".join(f"({each.condition})" for each in targets))
    assert titles_in(conditions) == [each.title for each in targets]
    text = ",".join(map(str, targets))
    assert parse_targets(text) == targets
    for _ in range(300):
        with contextlib.suppress(SourceError):
            assert not any(
                "\n" in line for line in script_metadata(mutated(rng, SCRIPT).split("\n"), "fit.py")
            )
        assert all(isinstance(name, str) for name in imported_names(mutated(rng, NEIGHBOURS["src/fit.py"])))
        with contextlib.suppress(ValueError):
            for target in (read := parse_targets(mutated(rng, text))):
                assert not target.suits(ClassAd()) and all(len(each) == 64 for each in target.archives)
            assert parse_targets(",".join(map(str, read))) == read


@pytest.mark.parametrize("is_command", [False, True])
def test_a_dag_is_told_which_environment_is_current(tmp_path, monkeypatch, is_command):
    monkeypatch.setattr(_caller, "is_command", is_command)
    monkeypatch.setenv("VIRTUAL_ENV", "/my/venv")
    monkeypatch.setenv("PIP_INDEX_URL", "https://me:hunter2@index.test")
    (tmp_path / "flow.dag").write_text("JOB A a.sub NOOP\n")
    config = load_config(environ={"PYCONDOR_HOME": str(tmp_path / "home")})
    dag = Description.from_dag("flow.dag", cwd=tmp_path)._expand(ExpansionInputs(config, 1, "me", True))
    variables = job_environment(dag.jobs[0])
    assert (variables["VIRTUAL_ENV"], variables["PIP_INDEX_URL"]) == ("/my/venv", "https://index.test")
    assert variables.get("_PYCONDOR_PYTHON") == (None if is_command else sys.executable)
