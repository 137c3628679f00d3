import gc

from pycondor.daemons.core.runtime.garbage import Freezer


def test_what_survives_a_slow_collection_is_frozen_until_much_has_been(monkeypatch):
    calls, now = [], 0.0
    monkeypatch.setattr(gc, "freeze", lambda: calls.append("freeze"))
    monkeypatch.setattr(gc, "unfreeze", lambda: calls.append("thaw"))
    freezer = Freezer(lambda: now)

    def collect(generation, takes_s):
        nonlocal now
        calls.clear()
        freezer("start", {"generation": generation})
        now += takes_s
        freezer("stop", {"generation": generation})
        return "".join(calls)

    assert collect(2, 0.001) == ""
    assert [collect(1, 1) for _ in range(5)] == ["freeze", "freeze", "freeze", "thaw", ""]
    assert collect(2, 4) == "freeze"
    assert [collect(1, 1) for _ in range(8)] == ["freeze"] * 7 + ["thaw"]
