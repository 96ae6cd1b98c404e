import numpy as np
import pytest

from kprof import Tensor
from kprof.engine.library.resampling import resample, resample_backward


@pytest.mark.parametrize(("taps", "weighted"), [(1, False), (2, True), (3, False), (6, True)])
@pytest.mark.parametrize("axis", [0, -1])
def test_resampling_is_a_product_with_a_sparse_matrix_and_its_gradient_with_the_transpose(
    capture, axis, taps, weighted
):
    rng = np.random.default_rng(0)
    indexes, weights = rng.integers(0, 5, (7, taps)), rng.random((7, taps)) if weighted else None
    matrix = np.zeros((7, 5))
    np.add.at(matrix, (np.arange(7)[:, None], indexes), 1 if weights is None else weights)
    x, grad = (rng.normal(size=(n, 3)).astype(np.float32) for n in (5, 7))
    with capture():
        forward = resample(Tensor(x).swapaxes(0, axis), axis, indexes, weights)
        backward = resample_backward(Tensor(grad).swapaxes(0, axis), axis, 5, indexes, weights)
        for got, wanted in [(forward, matrix @ x), (backward, matrix.T @ grad)]:
            assert got.dtype == "f32"
            np.testing.assert_allclose(got.numpy().swapaxes(0, axis), wanted, atol=1e-5)
