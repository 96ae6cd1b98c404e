import numpy as np
import pytest

from kprof import Tensor
from kprof.engine.library.norms import normalize, normalize_backward


def by_formula(x, axes, centre):
    mean = x.mean(axes, keepdims=True) * centre
    rstd = (((x - mean) ** 2).mean(axes, keepdims=True) + 1e-3) ** -0.5
    return (x - mean) * rstd, mean, rstd


@pytest.mark.parametrize("centre", [True, False])
@pytest.mark.parametrize("axes", [(2,), (0, 2)])
def test_a_norm_follows_its_formula_and_its_gradient_follows_differences(capture, axes, centre):
    x, grad = np.random.default_rng(0).normal(1, 2, (2, 2, 3, 4))
    steps = 1e-6 * np.eye(x.size).reshape(-1, *x.shape)
    slopes = [((by_formula(x + h, axes, centre)[0] - by_formula(x - h, axes, centre)[0]) * grad).sum() for h in steps]
    with capture():
        y, _, rstd = found = normalize(Tensor(x), axes, 1e-3, centre)
        for got, wanted in zip(found, by_formula(x, axes, centre), strict=True):
            np.testing.assert_allclose(got.numpy(), wanted, rtol=1e-12, strict=True)
        got = normalize_backward(Tensor(grad), y, rstd, axes, centre).numpy()
    np.testing.assert_allclose(got.ravel(), np.array(slopes) / 2e-6, atol=1e-7)


def test_a_norm_of_half_floats_is_one_kernel_in_f32(capture):
    x = np.random.default_rng(0).normal(1000, 300, (4, 64)).astype(np.float16)  # whose squares overflow an f16
    with capture() as run:
        got = normalize(Tensor(x), (1,), 1e-3)[0].numpy()
    np.testing.assert_allclose(got, by_formula(x.astype(np.float32), 1, True)[0], atol=1e-5, strict=True)
    assert [kernel.name for kernel in run.trace.kernels] == ["layer_norm"]
