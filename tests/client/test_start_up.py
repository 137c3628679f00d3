"""The everyday commands load nothing slow, from their start to their exit."""

import subprocess
import sys

from tests.client.commands import write_submit_file

# With `threading` loaded, a command also takes the interpreter's slow way out.
SLOW_LIBRARIES = {
    *("asyncio", "copy", "cryptography", "csv", "dataclasses", "glob", "hashlib", "inspect", "logging"),
    *("pathlib", "psutil", "socket", "sqlite3", "subprocess", "threading", "webencodings"),
}
ONLY_FOR_FILES = {"pycondor.config.knobs", "pycondor.config.paths", "pycondor.protocol.host.disk"}
# An editable install has loaded some of those libraries before the program begins.
PROGRAM = f"""
import gc, sys, typing
for name in {SLOW_LIBRARIES}:
    sys.modules.pop(name, None)
from pycondor.client.cli import main
status = main(sys.argv[1:])
quoted = [each for each in gc.get_objects() if type(each) is typing.ForwardRef]
assert not quoted, f"typing takes 1 ms to start compiling annotations that are text: {{quoted}}"
print(status, *sys.modules)
"""
SWEEP = """
executable = /bin/sh
arguments = "-c 'echo > result'"
output = out.$(Process)
transfer_output_files = result
periodic_remove = NumJobStarts > 2
log = sweep.log
queue 2
"""


def modules_of(command):
    printed = subprocess.check_output([sys.executable, "-c", PROGRAM, *command.split()], text=True)
    status, *modules = printed.splitlines()[-1].split()
    assert status == "0"
    return set(modules)


def test_everyday_commands_load_nothing_slow(live):
    write_submit_file(SWEEP, name="sweep.sub")
    for command in ("submit -dry-run - sweep.sub", "submit sweep.sub", "run sweep.sub"):
        assert not SLOW_LIBRARIES & modules_of(command), command
    live.wait()  # A wait of over a second starts a thread.
    assert not SLOW_LIBRARIES & modules_of("wait sweep.log")
    for command in ("q", "status", "history", "rm -all"):
        assert not (SLOW_LIBRARIES | ONLY_FOR_FILES) & modules_of(command), command
