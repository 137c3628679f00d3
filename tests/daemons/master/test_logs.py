"""The master's side of `pycondor logs`."""

import asyncio
from types import SimpleNamespace

import pytest

from pycondor.daemons.master import logs
from pycondor.protocol.commands.master import ReadLog
from pycondor.protocol.errors import Refused


class Enough(Exception):
    pass


def read(folder, daemon="startd", user="", lines=100, then=()):
    """It follows the log if there are things to do `then`, one after each piece that arrives."""
    seen, steps = [], iter(then)

    async def offload(work):
        return work()

    async def send(item):
        seen.extend(item)
        if then:
            if not (step := next(steps, None)):
                raise Enough
            step()

    launch = SimpleNamespace(log=SimpleNamespace(folder=folder))
    context = SimpleNamespace(world=SimpleNamespace(offload=offload), launch=launch)
    request = ReadLog(daemon, user, lines, follow=bool(then))
    try:
        asyncio.run(logs.read_log(context, request, SimpleNamespace(send=send)))
    except Enough:
        assert then
    return seen


@pytest.mark.parametrize("count", [0, 1, 5, 6, 10, 11])
def test_the_last_whole_lines_come_from_rotated_logs_too(tmp_path, monkeypatch, count):
    monkeypatch.setattr(logs, "_BLOCK_BYTES", 3)
    (tmp_path / "StartLog.1").write_bytes(b"0\n1\n2\n3\n4\n")
    (tmp_path / "StartLog").write_bytes(b"5\r\n6\n7\n8\n9\nhalf")
    assert read(tmp_path, lines=count) == list("0123456789")[max(0, 10 - count) :]


def test_a_long_line_is_cut_and_bytes_that_are_no_text_are_escaped(tmp_path):
    (tmp_path / "StartLog").write_bytes(b"x" * 10**6 + b"\n\xff\n")
    assert read(tmp_path) == ["x" * 8192 + "...", "\\xff"]


@pytest.mark.linux_only
def test_following_loses_no_line_at_a_rotation(tmp_path, monkeypatch):
    def rotate():
        with open(log, "a") as file:
            file.write("lf\n")
        log.rename(tmp_path / "StartLog.1")
        log.write_text("new\n")

    monkeypatch.setattr(logs, "_POLL_S", 0)
    (log := tmp_path / "StartLog").write_text("first\nha")
    assert read(tmp_path, then=[rotate, lambda: None]) == ["first", "half", "new"]


def test_a_users_log_is_chosen_by_name_if_there_are_several(tmp_path):
    (tmp_path / "StarterLog.ada@cm").write_text("hers\n")
    (tmp_path / "StarterLog.ada@cm.1").write_text("")
    assert read(tmp_path, "starter") == ["hers"]
    (tmp_path / "StarterLog.bob@cm").write_text("his\n")
    assert read(tmp_path, "starter", "bob") == ["his"]
    for user in ("", "../StarterLog.bob@cm"):
        with pytest.raises(Refused, match="Name one of these users: ada@cm, bob@cm"):
            read(tmp_path, "starter", user)


@pytest.mark.linux_only
@pytest.mark.parametrize("link", ["symlink_to", "hardlink_to"])
def test_a_link_in_a_users_folder_is_not_followed(tmp_path, link):
    (tmp_path / "private").write_text("not a log\n")
    (tmp_path / "users/ada").mkdir(parents=True)
    getattr(tmp_path / "users/ada/ShadowLog.ada", link)(tmp_path / "private")
    with pytest.raises(Refused, match="it is not a plain file"):
        read(tmp_path, "shadow")


@pytest.mark.parametrize(("daemon", "lines"), [("keys", 1), ("startd", -1), ("startd", 10**6), ("ccb", 1)])
def test_a_bad_request_is_refused(tmp_path, daemon, lines):
    with pytest.raises(Refused, match=r"name one of master, |no ccb has run on this node"):
        read(tmp_path, daemon, lines=lines)
