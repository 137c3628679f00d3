"""The parts of `pycondor web` that need no pool."""

import threading

import pytest

from pycondor.client import PoolError
from pycondor.client.cli import main
from pycondor.client.web.admission import is_own_host
from pycondor.client.web.graphs import checked_graph
from pycondor.client.web.server import _announce
from pycondor.client.web.sharing import LatestAnswer, Shared
from pycondor.client.web.token import SESSION_S, ViewerToken
from pycondor.protocol.net.addresses import Address


def test_viewers_share_one_question_and_none_waits_long_for_it():
    asked, gate = [], threading.Event()
    shared = Shared(lambda: (asked.append(1), gate.wait(), "answer")[-1], fresh_s=600)
    assert [shared.get(0) for _ in range(20)] == [LatestAnswer()] * 20
    gate.set()
    assert [shared.get(60) for _ in range(20)] == [LatestAnswer("answer")] * 20
    assert asked == [1]


def test_a_session_ends_with_its_time_or_its_token(tmp_path):
    token, other = ViewerToken(tmp_path / "one"), ViewerToken(tmp_path / "other")
    session = token.new_session(0)
    assert token.text not in session
    assert ViewerToken(tmp_path / "one").admits_session(session, SESSION_S - 1)
    assert not token.admits_session(session, SESSION_S + 1)
    assert not other.admits_session(session, 0)
    assert not any(token.admits_session(each, 0) for each in ("", ".", "é.é", f"9{session}", token.text))


@pytest.mark.parametrize(
    ("text", "mode", "cause"), [("short", 0o600, "20 to 200"), ("x" * 30, 0o644, "every account has access")]
)
def test_a_weak_or_public_token_is_refused(tmp_path, text, mode, cause):
    (path := tmp_path / "token").write_text(text)
    path.chmod(mode)
    with pytest.raises(PoolError, match=cause):
        ViewerToken(path)


def test_listening_beyond_loopback_gets_a_warning(tmp_path, capsys):
    for host, is_warned in (("127.0.0.1", False), ("::1", False), ("0.0.0.0", True)):
        _announce(Address(host, 9720), ViewerToken(tmp_path / "token"), tmp_path / "token")
        assert ("plain HTTP" in capsys.readouterr().err) == is_warned


def test_only_addresses_and_known_names_are_hosts():
    good, bad = ["localhost:1", "LOCALHOST.", "127.0.0.1:9", "[::1]:9"], ["", "[", "localhost.example.org"]
    assert [host for host in good + bad if is_own_host(host, {"localhost"})] == good


@pytest.mark.parametrize(
    "source", ["", "{}", "[1]", '[["a",[0]]]', '[["a",[-1]]]', "[[1,[]]]", "[" * 9999], ids=len
)
def test_a_graph_that_its_owner_has_spoilt_is_not_drawn(source):
    assert checked_graph(source) is None


@pytest.mark.parametrize("words", [["-listen", "99999"], ["-listen", "a b:1"], ["-host", "http://a"]])
def test_a_bad_flag_is_named(words, capsys):
    assert main(["web", *words]) == 1
    assert f"{words[0]} takes" in capsys.readouterr().err
