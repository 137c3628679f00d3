"""A job never gets an input's earlier contents, from a machine's cache or from the job before it."""

import mmap
import tempfile
from pathlib import Path

import pytest

from tests.pool.harness import SANDBOXED

SIZE = 2 * 2**20


@pytest.fixture(params=[None, "/dev/shm"], ids=["disk", "tmpfs"])
def table(request):
    with tempfile.TemporaryDirectory(dir=request.param) as folder:
        (path := Path(folder, "table")).write_bytes(folder.encode().rjust(SIZE, b"a"))
        yield path


def first_letter(user, table):
    """As a job sees it, and whether the file was sent to that job."""
    ad = user.run("head -c 1 table", transfer_input_files=table, **SANDBOXED)
    return user.read("out"), ad["BytesSent"] >= SIZE


def test_a_job_gets_what_was_written_through_a_memory_map(user, table):
    with open(table, "r+b") as file, mmap.mmap(file.fileno(), 0) as mapped:
        assert mapped[:1] == b"a"  # On tmpfs, a page that was read first is written without a trace.
        assert first_letter(user, table) == ("a", True)
        mapped[:1] = b"b"
        assert first_letter(user, table) == ("b", True)
        mapped[:1] = b"c"  # The page is dirty already, so no file system stamps the file.
        assert first_letter(user, table) == ("c", True)
        mapped[:1] = b"d"
        mapped.flush()
    assert first_letter(user, table) == ("d", True)
    assert first_letter(user, table) == ("d", False)


def test_each_of_a_claims_jobs_sees_only_its_own_inputs(user):
    """They take over each other's sandboxes, and the files in those."""
    count = 24
    user.write("common", "as submitted\n")
    for proc in range(count):
        user.write(f"in.{proc}", "x" * (proc * 7 % 10) + "\n", 0o755 if proc % 5 == 0 else 0o644)
    body = "ls in.* common; stat -c %a in.$1; cat in.$1 common; [ $(($1 % 3)) != 0 ] || echo more >> common"
    commands = {"transfer_input_files": "in.$(Process), common", "transfer_output_files": '""'}
    user.finished(
        user.submit(
            body, count=count, arguments="$(Process)", output="out.$(Process)", **commands, **SANDBOXED
        )
    )
    for proc in range(count):
        mode, text = 755 if proc % 5 == 0 else 644, user.read(f"in.{proc}")
        assert user.read(f"out.{proc}") == f"common\nin.{proc}\n{mode}\n{text}as submitted\n"
