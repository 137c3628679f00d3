import os
import subprocess
from pathlib import Path

import pytest

from tests.pool.conftest import plain_environment  # noqa: F401

# Not the startd's trial, or a fault of pycondor's would pass for the machine's. `criu check` asks too much.
BARE_DUMP = """
mkfifo up; setsid sh -c 'echo >up; exec sleep 100' </dev/null >/dev/null 2>&1 &
read -r _ <up; "$0" dump --unprivileged --no-default-config -v1 --network-lock skip --tree $!
"""


@pytest.fixture(scope="module")
def criu(tmp_path_factory):
    path = subprocess.check_output([Path(__file__).with_name("criu"), "path"], text=True).strip()
    if not os.path.exists(path):
        pytest.skip("CRIU is not set up: run tests/system/standard/criu install")
    if os.geteuid():
        pytest.skip("these jobs move between accounts, which takes root")
    words = ["unshare", "-rmpfT", "--mount-proc", "sh", "-c", BARE_DUMP, path]
    dump = subprocess.run(words, cwd=tmp_path_factory.mktemp("dump"), capture_output=True, text=True)
    if dump.returncode:
        pytest.skip(f"CRIU cannot work in a user namespace here: {' '.join(dump.stderr.split())[-300:]}")
    return path
