"""What a user does on a Windows machine. Each scene is one process, as a start costs a second."""

import contextlib
import io
import os
import subprocess
import sys
from pathlib import Path

from pycondor.client import JobsHeldError, Pool
from pycondor.client.cli import COMMANDS, main

ANYWHERE = 'requirements = OpSys == "LINUX" || OpSys == "WINDOWS"\n'


def said(*words, status=0):
    output = io.TextIOWrapper(io.BytesIO(), "utf-8")
    with contextlib.redirect_stdout(output), contextlib.redirect_stderr(output):
        ended = main(words)
    text = output.buffer.getvalue().decode()
    assert ended == status, (words, text)
    return text


def write(name, text):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(text.encode())


def read(name):
    return Path(name).read_bytes().decode()


def describe_job_for_linux(executable):
    write(
        "bin/run.LINUX",
        '#!/bin/sh\nmkdir res; ./tool > res/ü.txt; cat - данные.csv\nprintf "%s\\n" "$A $B $1"; echo x >&2\n',
    )
    write("bin/tool", "#!/bin/sh\necho made\n")
    write("data/данные.csv", "1\r\n\x1a2\n")
    write("data/in", "in\n")
    os.makedirs("logs", exist_ok=True)
    write(
        "job.sub",
        f"executable = bin\\{executable}\narguments = a\\b\nenvironment = A=1;2|B=3\n{ANYWHERE}"
        f"transfer_input_files = data\\данные.csv, {os.path.abspath('bin/tool')}\ninput = data\\in\n"
        "output = logs\\out\nerror = NUL\nlog = logs\\log\ntransfer_output_files = res\\ü.txt\n"
        'transfer_output_remaps = "res\\ü.txt = logs\\é.txt"\nqueue\n',
    )


def check_job_for_linux():
    found = read("logs/out"), read("logs/é.txt")
    assert found == ("in\n1\r\n\x1a2\n1;2 3 a\\b\n", "made\n"), found
    assert "Job terminated" in read("logs/log") and "\r" not in read("logs/log")


def submit_node():
    describe_job_for_linux("run.$$(OpSys)")
    said("submit", "job.sub")
    said("wait", "-wait", "60", "LOGS/LOG")
    check_job_for_linux()
    assert said("tail", "1").endswith("a\\b\n") and "kept no stderr" in said("tail", "-stderr", "1", status=1)

    write("make.sh", '#!/bin/sh\ntouch good "$@"\n')
    write(
        "names.sub",
        f"executable = make.sh\n{ANYWHERE}queue arguments from (\nCON\na:b\n..\\up\nend.\nX x\n)\n",
    )
    said("submit", "names.sub")
    with contextlib.suppress(JobsHeldError):
        Pool().wait(2, timeout_s=60)
    reasons = [job["HoldReason"] for job in Pool().jobs(2)]
    for name, reason in zip(["CON", "a:b", "..\\up", "end.", "x"], reasons, strict=True):
        assert reason.startswith(f"The output {name} cannot be written on the submit machine: Windows "), (
            reason
        )
        assert "transfer_output_remaps" in reason
    assert sorted(os.listdir()) == ["X", "bin", "data", "good", "job.sub", "logs", "make.sh", "names.sub"]
    assert "up" not in os.listdir("..")
    assert "5 held" in said("q") and "worker" in said("status") and said("rm", "2") and said("watch")

    said("submit", "-spool", "job.sub", "-append", "executable = bin\\run.LINUX")
    said("wait", "-wait", "60", "3")
    said("backup", "node.backup")
    os.remove("logs/out")
    said("transfer-data", "3")
    check_job_for_linux()

    os.environ["PYCONDOR_HOME"] = home = os.path.abspath("restored")
    said("restore", "node.backup")
    assert [path.read_bytes() for path in Path(home).glob("spool/jobs/*/3-*/0/ü.txt")] == [b"made\n"]


def laptop():
    """It has joined with a user's token, and no master is running."""
    describe_job_for_linux("run.LINUX")
    assert "All 1 job(s) succeeded" in said("run", "job.sub", "-append", 'requirements = OpSys == "LINUX"')
    check_job_for_linux()


def without_a_pool():
    for command in COMMANDS:
        assert command in said(command, "-help")
    said("shims", "shims 100%")
    shim = os.path.abspath("shims 100%/condor_config_val.cmd")
    assert subprocess.run([shim, "OPSYS"], capture_output=True).stdout == b"WINDOWS\n"


if __name__ == "__main__":
    globals()[sys.argv[1]]()
