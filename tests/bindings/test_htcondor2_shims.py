"""HTCondor's modules, imported from the shims by programs in other environments."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from pycondor.client.cli import main
from pycondor.client.shims import modules

# With -S, Python has none of this environment's packages.
STRANGER = """
import importlib.util, pickle, sys
import msgpack
path = list(sys.path)
assert importlib.util.find_spec("htcondor2.dags")
import classad, classad2, htcondor.dags.exceptions, htcondor2.dags
from htcondor2 import Submit, dags, htchirp

assert dags is htcondor.dags and issubclass(htcondor.Submit, Submit) and htchirp.OWNER == "HTCondor"
assert classad2.ExprTree('regexp("^a+$", "aa") && !regexp("b", "a")').eval() is True
assert classad.parseOne(b"a = 1")["a"] == 1
assert htcondor2.param["DETECTED_MEMORY"]
try:
    htcondor.Schedd()
except htcondor.HTCondorLocateError as error:
    assert "pycondor-master" in str(error)
open("pickled", "wb").write(pickle.dumps([Submit(a="1"), classad.ClassAd({"b": 2})]))

assert sys.path == path and sys.modules["msgpack"] is msgpack
assert not {"pycondor", "psutil", "regex", "packaging", "webencodings"} & set(sys.modules)
assert not [name for name in sys.modules if name.startswith(("msgpack.", "regex.", "psutil."))]
assert not importlib.util.find_spec("regex")
assert "theirs" in importlib.util.find_spec("pycondor").origin
"""


def python(*words, **variables):
    environ = {**os.environ, "PYTHONPATH": os.pathsep.join(["shims", "theirs"]), **variables}
    done = subprocess.run([sys.executable, *words], env=environ, capture_output=True, text=True)
    return done.stdout + done.stderr


@pytest.fixture(autouse=True)
def theirs(workplace):
    """Packages of the client's own, whose names are also ours or our libraries'."""
    texts = {
        "pycondor": "raise SystemExit('the unrelated pycondor')",
        "msgpack": "",
        "htcondor2": "OWNER = 'HTCondor'",
        "htcondor2/htchirp": "OWNER = 'HTCondor'",
    }
    for name, text in texts.items():
        Path("theirs", name).mkdir(parents=True)
        Path("theirs", name, "__init__.py").write_text(text)


def test_a_program_without_pycondor_gets_the_modules_and_nothing_else():
    assert main(["shims", "shims"]) == 0
    assert python("-S", "-c", STRANGER) == ""
    read = "import pickle; print(*map(dict, pickle.load(open('pickled', 'rb'))))"
    assert python("-S", "-c", read) == "{'a': '1'} {'b': 2}\n"
    same = "import htcondor2, pycondor.client.htcondor2 as own; print(htcondor2.Submit is own.Submit); "
    assert python("-c", same + read, PYTHONPATH="shims") == "True\n{'a': '1'} {'b': 2}\n"


def test_where_the_installation_is_missing_only_a_job_gets_htcondors_own_module():
    main(["shims", "shims"])
    entry = Path("shims/_pycondor.py")
    entry.write_text(entry.read_text().replace(str(Path(modules.__file__).parents[1]), "/moved"))
    program = ("-S", "-c", "import htcondor2; print(htcondor2.OWNER)")
    assert "run `pycondor shims` again" in python(*program)
    assert python(*program, _CONDOR_JOB_AD=".job.ad") == "HTCondor\n"


@pytest.mark.parametrize("name", ["classad.py", "htcondor/__init__.py"])
def test_nothing_is_written_beside_a_strangers_module(name, capsys):
    Path("shims", name).parent.mkdir(parents=True)
    Path("shims", name).touch()
    assert main(["shims", "shims"]) == 1
    assert "nothing was written" in capsys.readouterr().err
    assert os.listdir("shims") == [name.partition("/")[0]]
