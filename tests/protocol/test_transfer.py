import asyncio
import errno
import os
import tracemalloc
from random import Random

import pytest

from pycondor.config.host import IS_WINDOWS
from pycondor.config.paths import HERE
from pycondor.protocol.errors import ProtocolError
from pycondor.protocol.transfer import Source, receive_files, send_files
from pycondor.protocol.transfer.sending import CHUNK_BYTES, is_within
from pycondor.protocol.transfer.spare_files import SpareFiles
from tests.effort import rounds
from tests.protocol.wires import Converse, on_loop, served


@pytest.fixture
def here(tmp_path):
    (tmp_path / "here").mkdir()
    return tmp_path / "here"


@pytest.fixture
def there(tmp_path):
    (tmp_path / "there").mkdir()
    return tmp_path / "there"


async def receive_from(send, there, **options):
    async with served(send) as wires:
        with (await wires.connect()).open(Converse()) as call:
            return await receive_files(call, lambda parts: str(there.joinpath(*parts)), **options)


async def transfer(here, there, *names, confined=False):
    sources = [Source(os.path.join(here, name), os.path.basename(name), name) for name in names]
    return await receive_from(
        lambda call: send_files(call, sources, confine=str(here) if confined else None), there
    )


def picture(folder):
    return {
        str(path.relative_to(folder)): (path.stat().st_mode, path.is_file() and path.read_bytes())
        for path in folder.rglob("*")
    }


@pytest.mark.parametrize("seed", range(rounds(5)))
@on_loop
async def test_a_tree_arrives_with_its_names_contents_and_modes(seed, here, there):
    rng, folders = Random(seed), [here]
    names = [name for name in ["a b", "é", "\udcff", "-x\n", "..a", "c\\d"] if not HERE.why_unfit(name)]
    for number in range(40):
        path = rng.choice(folders) / (rng.choice(names) + str(number))
        if rng.random() < 0.3:
            path.mkdir(rng.choice([0o700, 0o755]))
            folders.append(path)
        else:
            path.write_bytes(rng.randbytes(rng.choice([0, 1, 256 * 1024, 256 * 1024 + 1])))
            path.chmod(rng.choice([0o600 if IS_WINDOWS else 0o400, 0o640, 0o755]))
    received = await transfer(here, there, "./")
    assert (received.unsent, received.unwritten) == ([], [])
    assert picture(there) == picture(here)


@pytest.mark.heavy_io
@on_loop
async def test_a_large_file_moves_in_constant_memory(here, there):
    with open(here / "large", "wb") as file:
        file.truncate(100 * 2**20)
    tracemalloc.start()
    try:
        await transfer(here, there, "large")
        assert tracemalloc.get_traced_memory()[1] < 10 * 2**20
    finally:
        tracemalloc.stop()
    assert (there / "large").stat().st_size == 100 * 2**20
    (there / "large").unlink()


@pytest.mark.linux_only
@on_loop
async def test_a_file_that_cannot_be_sent_is_reported_and_the_rest_arrive(here, there):
    (here / "good").write_text("good")
    os.mkfifo(here / "pipe")
    (here / "loop").mkdir()
    (here / "loop" / "again").symlink_to(".")
    received = await transfer(here, there, "absent", "pipe", "loop", "good")
    problems = [(problem.name, problem.errno) for problem in received.unsent]
    assert problems == [("absent", errno.ENOENT), ("pipe", errno.EINVAL), ("loop/again", errno.ELOOP)]
    assert (there / "good").read_text() == "good"


@on_loop
async def test_a_file_that_cannot_be_written_is_reported_and_the_rest_arrive(here, there):
    (here / "clash").write_bytes(bytes(600_000))
    (here / "good").write_text("good")
    (there / "clash").mkdir()
    received = await transfer(here, there, "clash", "good")
    assert [problem.name for problem in received.unwritten] == ["clash"]
    assert (there / "good").read_text() == "good"


@pytest.mark.linux_only
@on_loop
async def test_a_confined_sender_follows_no_link_out_of_its_folder(here, there, tmp_path):
    (tmp_path / "here-too").mkdir()
    (tmp_path / "here-too" / "secret").write_text("secret")
    (here / "folder").mkdir()
    (here / "real").write_text("real")
    (here / "inner").symlink_to("real")
    (here / "outer").symlink_to("../here-too/secret")
    (here / "folder" / "way-out").symlink_to(tmp_path / "here-too")
    names = ("inner", "outer", "folder", "folder/way-out/secret", "../here-too/secret")
    received = await transfer(here, there, *names, confined=True)
    assert [problem.name for problem in received.unsent] == ["outer", "folder/way-out", *names[3:]]
    assert sorted(picture(there)) == ["folder", "inner"]
    assert not (there / "inner").is_symlink()


@pytest.mark.parametrize(
    "name", ["../escaped", "a/../../escaped", "/escaped", "", ".", "a//b", "a\0b", "\ud800"]
)
@pytest.mark.parametrize("kind", ["file", "folder"])
@on_loop
async def test_a_name_that_could_leave_the_folder_ends_the_transfer(name, kind, there):
    item = ["file", name, 0o644, 0, b"x", False] if kind == "file" else ["folder", name, 0o755]
    with pytest.raises(ProtocolError, match="could leave its folder"):
        await receive_from(lambda call: call.send(item), there)
    assert sorted(picture(there.parent)) == ["there"]


@pytest.mark.linux_only
@on_loop
async def test_a_received_file_replaces_a_link_and_never_gets_the_setuid_bit(there, tmp_path):
    (tmp_path / "victim").write_text("untouched")
    (there / "name").symlink_to(tmp_path / "victim")

    async def send(call):
        await call.send(["file", "name", 0o6755, 2**64 - 1, b"new", False])
        await call.send(["end", []])

    await receive_from(send, there)
    assert (tmp_path / "victim").read_text() == "untouched"
    assert (there / "name").stat().st_mode & 0o7777 == 0o755


@on_loop
async def test_a_file_whose_reading_fails_halfway_is_not_left_behind(there):
    async def send(call):
        for item in (["file", "half", 0o644, 0, b"begun", True], ["drop"], ["end", []]):
            await call.send(item)
        await asyncio.sleep(0)

    assert (await receive_from(send, there)).paths == []
    assert picture(there) == {}


@pytest.mark.linux_only
@pytest.mark.parametrize("seed", range(rounds(20)))
@on_loop
async def test_files_that_are_written_over_spare_ones_show_nothing_of_those(here, there, seed):
    random = Random(seed)
    for folder in (here, there):
        for name in random.sample(["a", "A", "b", "c", "d"], random.randint(1, 5)):
            if folder is here and random.random() < 0.1:
                (folder / name).mkdir()
                continue
            (folder / name).write_bytes(random.randbytes(random.choice([0, 10, 5000, CHUNK_BYTES + 1])))
            (folder / name).chmod(random.choice([0o644, 0o644, 0o644, 0o755, 0o444]))
    spares = SpareFiles({str(path): path.stat() for path in there.iterdir()})
    await receive_from(lambda call: send_files(call, [Source(str(here), "", ".")]), there, spares=spares)
    assert picture(there) == picture(here)


@pytest.mark.linux_only
def test_a_path_is_within_a_folder_only_if_no_link_or_step_back_leads_out(here, there):
    (here / "sub").mkdir()
    (here / "sub" / "out").symlink_to(there)
    (here / "in").symlink_to("sub")
    (swapped := here.parent / "swapped").symlink_to(there)
    assert all(is_within(f"{here}/{path}", str(here)) for path in ("a", "sub/a", "in/a", "sub/../a", "./a"))
    assert not any(
        is_within(f"{here}/{path}", str(here)) for path in ("..", "sub/out", "in/out/a", "../there")
    )
    assert not is_within(f"{swapped}/a", str(swapped))
