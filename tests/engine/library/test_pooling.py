import numpy as np
import pytest
import torch
from torch.nn import functional

from kprof import Tensor
from kprof.engine.library import pooling

MODES = {"whole": {}, "tiles": {"tile_values": True}, "cpu": {"device": "cpu"}}
SEEDS = [*(("whole", seed) for seed in range(18)), ("tiles", 1), ("tiles", 4), ("cpu", 1)]


def random_case(seed):
    rng, rank = np.random.default_rng(seed), 1 + seed % 3
    window, strides = rng.integers(1, 4, (2, rank)).tolist()
    pads = [int(rng.integers(0, k // 2 + 1)) for k in window]
    x = rng.integers(-3, 3, (2, 2, *rng.integers(5, 9, rank))).astype(np.float32)  # with many ties
    return rng, x, window, strides, pads, bool(rng.integers(2))


def gradient(pool, x):
    leaf = torch.tensor(x, requires_grad=True)
    out = pool(leaf)
    grad = np.random.default_rng(0).standard_normal(out.shape, np.float32)
    out.backward(torch.tensor(grad))
    return out.detach(), grad, leaf.grad


@pytest.mark.parametrize(("mode", "seed"), SEEDS)
def test_max_pools_and_their_indexes_are_pytorchs(capture, mode, seed):
    rng, x, window, strides, pads, ceil = random_case(seed)
    dilations = rng.integers(1, 3, len(window)).tolist()
    x[rng.random(x.shape) < 0.05], x[0, 0] = np.nan, -np.inf
    pool = getattr(functional, f"max_pool{len(window)}d")
    expected = pool(torch.tensor(x), window, strides, pads, dilations, ceil, return_indices=True)
    with capture(**MODES[mode]) as run:
        found = pooling.max_pool(Tensor(x), window, strides, [(n, n) for n in pads], dilations, ceil)
        for ours, theirs in zip(found, expected, strict=True):
            np.testing.assert_array_equal(ours.numpy(), theirs)
    assert [launch.name for launch in run.trace.kernels] == ["max_pool", "max_pool_indexes"]


@pytest.mark.parametrize(("mode", "seed"), SEEDS)
def test_average_pools_and_their_gradients_are_pytorchs(capture, mode, seed):
    rng, x, window, strides, pads, ceil = random_case(seed)
    counted, pool = bool(rng.integers(2)), getattr(functional, f"avg_pool{len(window)}d")
    expected, grad, of_x = gradient(lambda leaf: pool(leaf, window, strides, pads, ceil, counted), x)
    how = window, strides, [(n, n) for n in pads], [1] * len(pads), ceil, counted
    with capture(**MODES[mode]) as run:
        np.testing.assert_allclose(pooling.avg_pool(Tensor(x), *how).numpy(), expected, atol=1e-6)
        np.testing.assert_allclose(pooling.avg_pool_backward(Tensor(grad), x.shape, *how).numpy(), of_x, atol=1e-5)
    assert [launch.name for launch in run.trace.kernels].count("avg_pool") == 1


@pytest.mark.parametrize("sizes", [(1, 1), (3, 4), (4, 3), (6, 5), (9, 8), (6, 8)])
def test_adaptive_pools_and_their_gradients_are_pytorchs(capture, sizes):
    x = np.random.default_rng(0).standard_normal((2, 3, 6, 8), np.float32)
    expected, grad, of_x = gradient(lambda leaf: functional.adaptive_avg_pool2d(leaf, sizes), x)
    with capture() as run:
        np.testing.assert_allclose(pooling.adaptive_avg_pool(Tensor(x), sizes).numpy(), expected, atol=1e-6)
        np.testing.assert_allclose(pooling.adaptive_avg_pool_backward(Tensor(grad), x.shape).numpy(), of_x, atol=1e-6)
    assert [launch.name for launch in run.trace.kernels].count("avg_pool") == 1
