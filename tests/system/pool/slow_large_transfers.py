"""Files of hundreds of megabytes, and transfers that end half-way."""

import re
from pathlib import Path

import pytest

from tests.pool.harness import PATIENCE_S, SANDBOXED, names, until


def peak_mib(process):
    return int(re.search(r"VmHWM:\s*(\d+)", Path(f"/proc/{process.pid}/status").read_text())[1]) / 1024


def test_a_large_file_passes_both_ways_in_constant_memory_and_lands_whole(user):
    size = 300 * 2**20
    with open(user.folder / "large", "wb") as file:
        file.seek(size - 3)
        file.write(b"end")
    user.run("true", **SANDBOXED)
    movers = [user.node.daemons()[name] for name in ("shadow", "starter")]
    before = list(map(peak_mib, movers))
    job = user.submit("mv large back", transfer_input_files="large", **SANDBOXED)
    back = user.folder / "back"
    until(back.exists)
    assert back.stat().st_size == size
    assert user.finished(job)["BytesRecvd"] == size
    with open(back, "rb") as file:
        file.seek(size - 4)
        assert file.read() == b"\0end"
    back.unlink()
    assert all(peak_mib(mover) - earlier < 30 for mover, earlier in zip(movers, before, strict=True))


@pytest.mark.parametrize("ending", ["removal", "shutdown", "hurried shutdown"])
def test_outputs_that_are_given_up_on_the_way_leave_no_parts_behind(new_node, user_of, ending):
    user = user_of(new_node(SHUTDOWN_GRACEFUL_TIMEOUT=0, JOB_DEFAULT_MAX_VACATE_TIME=0).start())
    job = user.submit("truncate -s 4G result", **SANDBOXED)  # Only its beginning is ever sent.
    until(lambda: list(user.folder.glob(".pycondor-*/result")))
    if ending == "removal":
        user.pool.remove(job)
        user.finished(job)
    elif ending == "shutdown":
        user.node.stop()
    else:
        user.node.master.stdin.close()
        user.node.master.wait(PATIENCE_S)
    assert names(user.folder) == (["err", "out"] if ending == "removal" else [])


@pytest.mark.parametrize("victim", ["shadow", "schedd"])
def test_a_transfer_that_is_cut_short_is_done_again(new_node, user_of, victim):
    user = user_of(new_node().start())
    job = user.submit("pause gate; truncate -s 100M result", **SANDBOXED)
    user.paused()
    daemon = user.node.daemons()[victim]
    user.resume()
    until(lambda: any(name.startswith(".pycondor-") or name == "result" for name in names(user.folder)))
    daemon.kill()
    until(lambda: user.node.daemons().get(victim) != daemon)
    assert user.finished(job)["NumJobStarts"] == 1
    assert names(user.folder) == ["err", "out", "result"]
    assert (user.folder / "result").stat().st_size == 100 * 2**20
    (user.folder / "result").unlink()
