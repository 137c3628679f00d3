"""Python work from a laptop, on a worker that can see neither the user's files nor a package index."""

import base64
import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path
from types import SimpleNamespace

import pytest
from uv import find_uv_bin

from pycondor.client import RefusedError
from tests.pool.harness import PATIENCE_S, names, until
from tests.pool.wheels import greet, project, use_only, wheel
from tests.system.networks.lab import Lab, output

EXAMPLE = Path(__file__).resolve().parents[3] / "examples/python-env"
EXECUTOR_SCRIPT = """
import os, pathlib, site, sys
site.addsitedir({site!r})  # For pycondor, so that the environment itself can be small.
import greet, helper
from pycondor.client import PoolExecutor

def work(n, data):
    import later
    pathlib.Path(f"result{{n}}").write_text(str(len(data)))
    return helper.twice(n) + later.ONE, greet.VERSION, os.path.exists({hidden!r})

with PoolExecutor(max_workers=2) as executor:
    print(*executor.map(work, range(2), [bytes(300_000)] * 2), open("result1").read())
PoolExecutor().submit(print, "at the end")
"""


@pytest.fixture(scope="module")
def pool(plain_environment):
    """The worker runs jobs under spare accounts, reaches only the manager, and finds `hidden` empty."""
    with Lab() as lab, pytest.MonkeyPatch.context() as patch:
        (hidden := lab.root / "hidden").mkdir()
        (wheels := hidden / "wheels").mkdir()
        download = [sys.executable, "-m", "pip", "download", "-q", "--only-binary=:all:", "-d", wheels]
        subprocess.run([*download, "numpy"], check=True)
        use_only(wheels, patch)
        lab.found(roles="manager,submit", MAX_SPOOL_PER_OWNER="40MB")
        host = lab.wall_off(lab.host("worker"))
        subprocess.run([*host.prefix, "mount", "-t", "tmpfs", "tmpfs", hidden], check=True)
        (worker,) = lab.join("execute", host, INPUT_CACHE_SIZE=1)
        (laptop,) = lab.join("user", lab.host("laptop"))
        yield SimpleNamespace(lab=lab, worker=worker, laptop=laptop, hidden=hidden, wheels=wheels)
        assert lab.complaints() == []


@pytest.fixture
def user(pool):
    """On the laptop, in a folder that the worker cannot see."""
    user = pool.lab.user(pool.laptop)
    user.folder = user.folder.rename(pool.hidden / user.folder.name)
    return user


def archives(pool):
    return list(pool.lab.manager.home.glob("spool/jobs/*/python-*"))


def trees(pool):
    return list(pool.worker.home.glob("execute/user_*/cache_*.tree"))


def small_environment(pool, user, *wanted):
    greet(pool.wheels, "1.0")
    venv.create(prefix := user.folder / "venv", symlinks=True)
    install = [find_uv_bin(), "pip", "install", "-q", "--no-index", "-f", pool.wheels, "-p", prefix]
    subprocess.run([*install, *wanted], check=True)
    return prefix


def test_a_numpy_sweep_needs_no_set_up_on_the_worker(pool, user):
    shutil.copytree(EXAMPLE, user.folder, dirs_exist_ok=True)
    output(pool.laptop, "run", "eigen.sub", cwd=user.folder)
    for proc in range(2):
        value, origin = user.read(f"eigen-{proc}.out").splitlines()
        assert 35 < float(value) < 45 and f" from {pool.worker.home}/execute/user_" in origin
    (archive,) = archives(pool)
    assert sorted(ad["BytesSent"] > archive.stat().st_size for ad in user.pool.history()) == [False, True]
    assert not any(name.startswith(".condor") for name in names(user.folder))


def test_the_activated_environment_and_local_modules_follow_a_command(pool, user):
    prefix = small_environment(pool, user, "-e", project(user.folder / "code", "WORD = 'editable'"))
    user.write("helper/__init__.py"), user.write("helper/table.txt", "data")
    user.write(
        "fit.py",
        "import errno, os, greet, helper, mine\n"
        "print(mine.WORD, open(f'{helper.__path__[0]}/table.txt').read())\n"
        "try: os.chmod(greet.__file__, 0o644)\n"
        "except OSError as error: print(errno.errorcode[error.errno])\n",
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("VIRTUAL_ENV", str(prefix))
        said = output(
            pool.laptop, "run", "python_environment=current", "--", "python", "fit.py", cwd=user.folder
        )
    assert said == "editable data\nEROFS\n"


def test_an_executor_on_a_laptop_needs_no_settings(pool, user):
    prefix = small_environment(pool, user, "greet")
    user.write("helper.py", "def twice(n): return 2 * n"), user.write("later.py", "ONE = 1")
    text = EXECUTOR_SCRIPT.format(site=sysconfig.get_path("purelib"), hidden=str(user.folder))
    words = [*pool.laptop.prefix, prefix / "bin/python", user.write("script.py", text)]
    environment = os.environ | {"PYCONDOR_HOME": str(pool.laptop.home)}
    done = subprocess.run(words, env=environment, cwd=user.folder, capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("(1, '1.0', False) (3, '1.0', False) 300000\nat the end\n", "")
    assert user.pool.jobs() == []


def test_the_quota_and_the_cache_drop_only_what_no_job_needs(pool, user):
    def submit(name, body, size_mb):
        text = base64.b64encode(os.urandom(size_mb * 2**20)).decode()
        wheel(pool.wheels, name, "1", {f"{name}.py": "", f"{name}.data": text})
        return user.submit(body, python_environment=user.write(f"{name}.txt", name))

    running = submit("first", "pause gate; python -c 'import first'", 3)  # It is larger than the cache.
    user.paused()
    (tree,) = (each for each in trees(pool) if (each / "site/first.py").exists())
    until(lambda: not list(tree.parent.glob("*/site/numpy")))
    user.pool.wait(submit("second", "true", 24), timeout_s=PATIENCE_S)  # Only if numpy's archive goes.
    with pytest.raises(RefusedError, match="do not fit in your spool quota"):
        submit("third", "true", 24)
    assert len(archives(pool)) == 2
    user.resume()
    user.pool.wait(running, timeout_s=PATIENCE_S)
    assert user.pool.jobs(running)[0]["ExitCode"] == 0
    user.pool.remove(constraint="true")
