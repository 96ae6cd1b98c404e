import random

import pytest

from kprof.engine.core import symbolic


@pytest.mark.parametrize("seed", range(20))
def test_arithmetic_division_and_bounds_agree_with_integers(seed):
    rng = random.Random(seed)
    values = [rng.randint(1, 9) for _ in "ab"]
    pool = [(symbolic.Variable(name, 1, 9).bind(value), value) for name, value in zip("ab", values, strict=True)]
    pool += [(n, n) for n in (2, -3)]
    for _ in range(8):
        (x, x_value), (y, y_value) = rng.choice(pool), rng.choice(pool[:6])
        pool.append(rng.choice([(x + y, x_value + y_value), (x - y, x_value - y_value), (x * y, x_value * y_value)]))
        size, value = pool[-1]
        low, high = symbolic.bounds(size)
        assert low <= symbolic.value(size) == value <= high
        assert y == 0 or symbolic.divide(size * y, y) == size


def test_sizes_have_one_form():
    n = symbolic.Variable("n", 1, 9)
    assert (n + 1) * (n - 1) == n * n - 1
    assert type(n - n) is int
    assert symbolic.divide(2 * n + 1, 2) is None
    assert symbolic.divide(4, n) is None
