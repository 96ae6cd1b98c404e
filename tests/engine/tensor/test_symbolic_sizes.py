import numpy as np
import pytest

import kprof
from kprof import Tensor
from kprof.engine.runtime import context
from kprof.trace import schema

N = kprof.Variable("n", 1, 16)


def attend(xp, cache, query, n):
    cache[:, n - 1] = query
    keys = cache[:, :n]
    scores = (keys @ query[:, :, None]).reshape(2, -1)
    powers = xp.exp(scores - scores.max(axis=1, keepdims=True))
    return (powers[:, None] @ keys / powers.sum(axis=1)[:, None, None]).mean(axis=1) + keys.mean(axis=1)


@pytest.mark.parametrize("tile_values", [False, True])
def test_another_value_of_a_variable_compiles_nothing_new(capture, tile_values):
    rng = np.random.default_rng(0)
    expected_cache, compiles = np.zeros((2, 16, 8)), []
    with capture(tile_values=tile_values):
        cache = Tensor(expected_cache).realize()
        for n in (1, 2, 3, 9, 16):
            query = rng.standard_normal((2, 8))
            got = attend(np, cache, Tensor(query), N.bind(n)).numpy()
            np.testing.assert_allclose(got, attend(np, expected_cache, query, n), rtol=1e-12)
            compiles.append(context.current().recorder.count(schema.Compiled))
    assert compiles[0] > 0 and set(compiles) == {compiles[0]}


def test_two_values_of_one_variable_can_meet_in_one_graph():
    x = Tensor(np.arange(16))
    joined = Tensor.concatenate([x[: N.bind(2)], x[N.bind(13) :], Tensor.arange(N.bind(3))])
    assert (joined + N.bind(10)).tolist() == [10, 11, 23, 24, 25, 10, 11, 12]


@pytest.mark.parametrize(
    ("mistake", "words"),
    [
        (lambda: N.bind(17), "runs from 1 to 16, and cannot be 17"),
        (lambda: Tensor.zeros(16)[:N], r"no value; use n\.bind"),
        (lambda: Tensor.zeros(8)[: N.bind(9)], "0:9 is outside an axis of size 8"),
        (lambda: Tensor.zeros(8)[: N.bind(4)] + Tensor.zeros(4), r"\(n,\) and \(4,\)"),
    ],
)
def test_what_would_only_hold_for_this_value_is_refused(mistake, words):
    with pytest.raises((ValueError, IndexError), match=words):
        mistake()


def test_a_size_acts_as_the_number_would_beside_a_narrow_type():
    n, small = kprof.Variable("n", 1, 512).bind(200), Tensor.arange(2, dtype="i8")
    assert (small < n).tolist() == [True, True]
    with pytest.raises(OverflowError):
        small + n
