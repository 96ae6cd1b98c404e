import numpy as np
import pytest

import kprof
from kprof import Tensor
from kprof.engine.core.dtypes import as_dtype
from kprof.engine.library.scans import cumulative

UFUNCS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
SMALL = {"pe.scratchpad": "256 B"}  # rows of 16, so that 300 elements take three levels of blocks


@pytest.mark.parametrize("op", UFUNCS)
@pytest.mark.parametrize("dtype", ["i64", "u8", "bool", "f32"])
def test_a_scan_of_any_length_along_any_axis_equals_numpys(capture, op, dtype):
    rng = np.random.default_rng(0)
    with capture(SMALL):
        for shape, axis in [((2, 7), -1), ((17, 2), 0), ((300,), 0), ((3, 1), 1), ((0, 4), 1), ((4, 0), 1)]:
            x = rng.choice([-1, 1, 1, 1, 2] if op == "prod" else 9, shape).astype(as_dtype(dtype).dtype)
            got = cumulative(op, Tensor(x), axis).numpy()
            np.testing.assert_array_equal(got, UFUNCS[op].accumulate(x, axis, x.dtype), strict=True)


def test_an_infinity_or_a_nan_leaves_earlier_elements_alone(each_way):
    x = np.ones((2, 1500), np.float32)
    x[0, 700], x[0, 1200], x[1, 1100] = np.inf, -np.inf, np.nan
    with each_way, np.errstate(invalid="ignore"):
        for op in ("sum", "max"):
            np.testing.assert_array_equal(cumulative(op, Tensor(x), 1).numpy(), UFUNCS[op].accumulate(x, 1))


def test_half_floats_are_summed_in_f32_and_rounded_once(capture):
    with capture():
        got = cumulative("sum", Tensor.ones(5000, "f16"), 0).numpy()
    np.testing.assert_array_equal(got, np.arange(1, 5001).astype(np.float16), strict=True)


def test_a_product_stays_finite_though_that_of_one_block_is_not(capture):
    x = np.ones(48, np.float32)
    x[0], x[20:22] = 2.0**-100, 2.0**100
    with capture(SMALL):
        np.testing.assert_array_equal(cumulative("prod", Tensor(x), 0).numpy(), x.cumprod())


def test_a_long_scan_is_a_few_kernels_that_move_each_element_a_few_times(capture):
    x = np.random.default_rng(0).random(50_257, np.float32)
    with capture() as run:
        np.testing.assert_allclose(cumulative("sum", Tensor(x), 0).numpy(), x.cumsum(dtype=np.float64), rtol=2e-6)
    assert len(run.trace.kernels) <= 5
    assert sum(kernel.dma_bytes for kernel in run.trace.kernels) < 8 * x.nbytes


def test_a_jit_follows_a_length_that_varies(capture):
    @kprof.jit
    def running(x, n):
        return cumulative("sum", x[:n, :n], 1)

    x, length = np.arange(36).reshape(6, 6), kprof.Variable("n", 1, 6)
    with capture():
        for n in (4, 4, 4, 1, 6):
            np.testing.assert_array_equal(running(Tensor(x), length.bind(n)).numpy(), x[:n, :n].cumsum(1))
