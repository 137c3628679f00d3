"""Jobs that are submitted on one system and run on the other, and the commands on Windows."""

import subprocess
from pathlib import Path

import pytest

from pycondor.classad import Expr
from pycondor.classad.vocabulary import HoldCode
from pycondor.client import PoolExecutor
from tests.pool.harness import names, until
from tests.pool.site import ON_FREE_PORTS
from tests.pool.wheels import small_index
from tests.system.windows.harness import PATIENCE_S, WindowsNode, on_windows, windows_node

ON_WINDOWS = {"requirements": 'OpSys == "WINDOWS"'}


def play(node, scene):
    (folder := node.pc.drive_c / f"{scene} work").mkdir()
    script = on_windows(Path(__file__).with_name("client_scenes.py"))
    environment = node._environment() | {"PYTHONUTF8": "0"}
    # Not a pipe, which Wine leaves open in a master that outlives the scene.
    with open(node.home / "scene.out", "w+", errors="replace") as output:
        streams = {"capture_output": False, "stdout": output, "stderr": output}
        status = node.pc.python(script, scene, cwd=folder, env=environment, **streams).returncode
        output.seek(0)
        assert status == 0, output.read()


def test_a_windows_manager_and_submit_node_with_a_linux_worker(site):
    manager = windows_node(site, "cm", **ON_FREE_PORTS).start("--role", "manager,submit")
    site.node("worker").start("--join", manager.said("token", "create", "--role", "execute").strip())
    play(manager, "submit_node")

    token = manager.command("pycondor", "token", "create", "--role", "user", "--user", "user1").stdout
    user = site.user(site.node("laptop").start("--join", token.strip()))
    user.write("in/aux.h")
    refused = user.node.command(
        "pycondor", "submit", input="shell = true\ntransfer_input_files = in\nqueue", cwd=user.folder
    )
    assert "aux.h, in an input folder, cannot be spooled: Windows keeps the name aux" in refused.stderr
    user.write("a\\b", "kept\n")
    job = user.submit("cat 'a\\b'; touch a:b", transfer_input_files="a\\b")
    assert "The output a:b cannot be written on the submit machine: Windows" in user.held(job)["HoldReason"]
    user.pool.transfer_data(job)
    assert user.read("out") == "kept\n"
    assert manager.complaints() == []
    assert [path.name for path in manager.home.glob("keys/*") if path.stat().st_mode & 0o007] == []


def test_a_linux_submit_node_with_a_windows_worker(site):
    user = site.user(site.found("manager,submit,execute"))
    worker = windows_node(site, "pc").start("--join", site.token().text)
    program = user.write("run.WINDOWS", "@echo from Windows\r\n")
    user.write("run.LINUX", "#!/bin/sh\necho from Linux\n")
    for system in ("Linux", "Windows"):
        user.run(executable=user.folder / "run.$$(OpSys)", requirements=f'OpSys == "{system}"')
        assert user.read("out") == f"from {system}\n"

    with pytest.MonkeyPatch.context() as patch:
        small_index(site.root / "wheels", patch)
        user.write("requirements.txt", "greet\nfast\n"), user.write("helper.py", "WORD = 'near'\n")
        script = user.write(
            "fit.py",
            "import subprocess, sys, fast, helper\nprint(fast.PLATFORM, helper.WORD, flush=True)\n"
            "subprocess.run('greet', shell=True)\nsubprocess.run([sys.executable, '-m', 'greet'])\n",
        )
        ad = user.run(executable=script, python_environment=user.folder / "requirements.txt", **ON_WINDOWS)
        wanted = {"python_environment": user.folder / "requirements.txt", **ON_WINDOWS}
        with PoolExecutor(user.pool, **wanted) as executor:
            future = executor.submit(lambda data: (__import__("fast").PLATFORM, len(data)), bytes(200_000))
            assert future.result(PATIENCE_S) == ("win_amd64", 200_000)
    assert user.read("out").split() == ["win_amd64", "near", "hello", "2.0", "hello", "2.0"], user.read("err")
    assert ad["PythonArchives"].startswith("WINDOWS/X86_64/3.11/0/") and "," not in ad["PythonArchives"]

    def held(code=HoldCode.TRANSFER_INPUT_ERROR, **commands):
        ad = user.held(user.submit(executable=program, **ON_WINDOWS, **commands))
        assert ad["HoldReasonCode"] == code and 'add OpSys == "LINUX"' in ad["HoldReason"], ad["HoldReason"]
        return ad["HoldReason"]

    for name in ("CON", "a:b", "..\\up", "end."):
        user.write(name)
        assert f"The input file {name} cannot be written on pc: Windows" in held(transfer_input_files=name)
    user.write("both/Data/a"), user.write("both/data/b")
    assert "both/data cannot be written on pc: Windows cannot tell it from both/Data" in held(
        transfer_input_files="both"
    )
    assert "cannot create nul.txt on pc" in held(
        HoldCode.TRANSFER_OUTPUT_ERROR, transfer_output_files="nul.txt"
    )

    user.write("run.LINUX", "#!/bin/sh\n[ -e a:b ] && exec sleep 100\ntouch a:b; exit 85\n")
    job = user.submit(
        executable=user.folder / "run.$$(OpSys)", requirements='OpSys == "LINUX"', checkpoint_exit_code=85
    )
    until(lambda: user.pool.jobs(job, constraint="CheckpointNumber >= 0"))
    user.pool.edit(job, {"Requirements": Expr.parse(ON_WINDOWS["requirements"])})
    user.node.command("pycondor", "vacate-job", job.cluster, check=True)
    assert "The checkpoint's file a:b cannot be written on pc: Windows" in user.held(job)["HoldReason"]

    deep = "in/" + "/".join(["d" * 100] * 3)
    user.write("in/данные.txt", "read\n", mode=0o444), user.write(deep, "deep")
    user.write(
        "run.py",
        "import os, time\nopen('ready', 'w').close()\n"
        "while not os.path.exists('go'): time.sleep(0.05)\nos.rename('in', 'résumé')\n",
    )
    job = user.submit(
        executable=user.folder / "run.py",
        transfer_input_files="in",
        transfer_output_files="résumé",
        error="NUL",
        output="a:b.out",
        **ON_WINDOWS,
    )
    (ready,) = until(lambda: list(worker.home.glob("execute/**/ready")), PATIENCE_S)
    hold_open = "import sys; file = open(sys.argv[1]); print(flush=True); sys.stdin.read()"
    with subprocess.Popen(
        [*worker.pc.prefix, "python", "-c", hold_open, on_windows(ready)],
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
    ) as viewer:
        viewer.stdout.readline()
        ready.with_name("go").touch()
        assert user.finished(job)["ExitCode"] == 0
        until(lambda: any("will keep trying" in entry for entry in worker.complaints()))
    until(lambda: not worker.sandboxes())
    assert (user.read("résumé/данные.txt"), user.read(deep.replace("in", "résumé"))) == ("read\n", "deep")
    assert (user.folder / "résumé").stat().st_mode & 0o777 == 0o755 and "NUL" not in names(user.folder)
    assert not list(worker.home.rglob("up"))

    laptop = WindowsNode(worker.pc, "laptop", NETWORK_INTERFACE="127.0.0.1")
    laptop.start("--join", site.token("user", user="user1").text).master.communicate(timeout=PATIENCE_S)
    play(laptop, "laptop")
    play(laptop, "without_a_pool")
