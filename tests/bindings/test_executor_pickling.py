"""A call comes back whole from its parts, and calls share their large ones."""

import os
import random
from array import array

import pytest

from pycondor.client._executor import worker_main
from pycondor.client._executor.pickling import PickledFunction, Pieces


@pytest.fixture
def load(tmp_path, monkeypatch):
    monkeypatch.setattr(worker_main, "_FOLDER", str(tmp_path))

    def load(pickled):
        for piece in pickled.pieces:
            (tmp_path / piece.key).write_bytes(piece.data)
        return worker_main.load(pickled.for_worker(), lambda kind: False)

    return load


def value(rng, depth=0):
    size = rng.choice([0, 3, 70_000, 140_000, 300_000])
    makers = [rng.random, lambda: rng.randbytes(size), lambda: bytearray(size), lambda: "é" * size]
    makers += [lambda: list(range(size // 5)), lambda: array("d", bytes(size // 8 * 8))]
    if depth < 2:
        makers += [lambda: {n: value(rng, depth + 1) for n in range(3)}] * 2
    return rng.choice(makers)()


@pytest.mark.parametrize("seed", range(12))
def test_any_arguments_arrive_as_they_were(load, seed):
    rng, pieces = random.Random(seed), Pieces()
    held, shared = value(rng), [value(rng)]
    arguments, keywords = (value(rng), shared, 7), {"again": shared, "other": value(rng)}
    function, rows, named, _ = load(PickledFunction(lambda: held, pieces).only_call(arguments, keywords))
    assert (function(), rows, named) == (held, [arguments], keywords)
    assert rows[0][1] is named["again"]
    mapped = PickledFunction(lambda: shared, pieces)
    for chunk in ([(value(rng), shared)], [(1, shared), (value(rng), None)]):
        function, rows, *_ = load(mapped.with_arguments(mapped.arguments_of_chunk(chunk)))
        assert rows == chunk and rows[0][1] is function()


@pytest.mark.parametrize(
    "large", [os.urandom(500_000), [n / 7 for n in range(60_000)]], ids=["bytes", "list"]
)
def test_an_argument_is_one_piece_whatever_comes_before_it(large):
    pieces = Pieces()
    calls = [PickledFunction(max, pieces).only_call((300**n, "x" * (n + 2), large), {}) for n in range(4)]
    assert len({piece.key for call in calls for piece in call.pieces}) == 1
