import os
from fractions import Fraction

import numpy as np
import pytest

from kprof.trace import arrays

SEEDS = range(int(os.environ.get("KPROF_SEEDS", 20)))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(arrays, "_BLOCK", 23)


def spoilt(rng, shape):
    array = rng.standard_normal(shape).astype(rng.choice(["f2", "f4", "f8"]))
    for value in (np.nan, np.inf, -np.inf):
        array[rng.random(shape) < rng.choice([0, 0.02, 0.3])] = value
    return array.T if rng.random() < 0.5 else array


@pytest.mark.parametrize("seed", SEEDS)
def test_a_patch_keeps_its_extremes_and_all_that_is_not_finite(seed):
    rng = np.random.default_rng(seed)
    plane, (tall, wide) = spoilt(rng, rng.integers(1, 40, 2)), rng.integers(1, 9, 2).tolist()
    found = arrays.pooled(plane, (tall, wide), -8, 8)
    assert found.nan.shape == plane[::tall, ::wide].shape
    for row, column in np.ndindex(found.nan.shape):
        patch = plane[row * tall :, column * wide :][:tall, :wide].astype(float)
        finite = [(x + 8) / 16 for x in patch.flat if np.isfinite(x)] or [np.nan]
        expected = min(finite), max(finite), np.isnan(patch).any(), np.inf in patch, -np.inf in patch
        np.testing.assert_allclose([layer[row, column] for layer in found], expected)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_histogram_counts_the_finite_values_in_equal_bins(seed):
    array = spoilt(np.random.default_rng(seed), (9, 5, 7))
    finite, summary = array[np.isfinite(array)].astype(float), arrays.exact_summary(array)
    low, span = Fraction(finite.min()), Fraction(finite.max()) - Fraction(finite.min())
    expected = np.bincount([min(12, int((Fraction(x) - low) / span * 13)) for x in finite])
    assert arrays.histogram(array, summary.min, summary.max, 13).tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("array", "counts"),
    [
        (np.array([0, 1, 1, 3]) + 2**62, [1, 2, 0, 1]),
        (np.array([2**64 - 1, 2**64 - 2, 2**64 - 1], np.uint64), [1, 2]),
        (np.array([-(2**63), 0, 2**63 - 1]), [1, 0, 1, 1]),
        (np.array([-128, -1, 127], np.int8), [1, 1, 0, 1]),
        (np.array([True, False, True]), [1, 2]),
        (np.array([-1.7e308, 1e307, 1.7e308]), [1, 0, 1, 1]),
        (np.array([0, 5e-324]), [1, 0, 0, 1]),
        (np.full((3, 3), 2.5), [9]),
        (np.array(7), [1]),
    ],
)
def test_a_histogram_holds_at_the_ends_of_each_type(array, counts):
    summary = arrays.exact_summary(array)
    assert (summary.min, summary.max) == (array.min().item(), array.max().item())
    assert arrays.histogram(array, summary.min, summary.max, 4).tolist() == counts


@pytest.mark.parametrize("seed", SEEDS)
def test_the_search_visits_each_nan_and_infinity_in_order_and_goes_round(seed):
    array = spoilt(np.random.default_rng(seed), (4, 5, 6))
    places = [tuple(index) for index in np.argwhere(~np.isfinite(array)).tolist()]
    assert [arrays.next_not_finite(array, place) for place in places] == places[1:] + places[:1]
    assert arrays.next_not_finite(np.nan_to_num(array), (1, 2, 3)) is None
