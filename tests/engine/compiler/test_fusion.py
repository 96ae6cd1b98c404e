import numpy as np
import pytest

import kprof
from kprof import Tensor
from kprof.engine.library.norms import normalize
from kprof.engine.runtime import context


def layer_norm(x, gain, bias):
    mean = x.mean(axis=-1, keepdims=True)
    variance = ((x - mean) ** 2).mean(axis=-1, keepdims=True)
    return (x - mean) / np.sqrt(variance + 1e-5) * gain + bias


def softmax(x):
    powers = np.exp(x - x.max(axis=-1, keepdims=True))
    return powers / powers.sum(axis=-1, keepdims=True)


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x**3)))


def rms_norm(x, gain):
    return x / np.sqrt((x * x).mean(axis=-1, keepdims=True) + 1e-6) * gain


CASES = {
    "chain": (lambda x, w, b: np.exp(x * 0.1 + b) - x, ["mul_add_exp_sub"]),
    "long chain": (lambda x, w, b: np.sin(np.tanh(abs(np.exp(x * 0.1 + b) - x))), ["mul_add_exp_etc"]),
    "chain through views": (lambda x, w, b: (x + 1).T[::2] * 2, ["add_mul"]),
    "epilogue": (lambda x, w, b: x + gelu(x @ w + b), ["matmul_add_gelu"]),
    "softmax": (lambda x, w, b: softmax(x), ["softmax"]),
    "layer norm": (lambda x, w, b: layer_norm(x, b, b), ["layer_norm"]),
    "layer norm over heads": (lambda x, w, b: layer_norm(x.reshape(24, 4, 8), 1, 0), ["layer_norm"]),
    "norm of a product": (lambda x, w, b: rms_norm(x @ w, b), ["matmul", "rms_norm"]),
    "epilogue before a softmax": (lambda x, w, b: softmax(x @ w * 0.1), ["matmul_mul", "softmax"]),
    "two products": (lambda x, w, b: x @ w + x @ w.T, ["matmul", "matmul_add"]),
    "reduction": (lambda x, w, b: np.sqrt((x * x).sum(axis=0)), ["mul_sum_sqrt"]),
    "other axes": (lambda x, w, b: softmax(x).sum(axis=0), ["softmax", "sum"]),
    "a reduction of a reduction": (lambda x, w, b: softmax(x.reshape(24, 4, 8).sum(axis=1)), ["sum", "softmax"]),
}


@pytest.mark.parametrize("case", CASES)
def test_kernels_are_fused_and_named_as_a_person_would(capture, case):
    function, names = CASES[case]
    rng = np.random.default_rng(0)
    arrays = [rng.standard_normal(shape) for shape in ((24, 32), (32, 32), (32,))]
    with capture() as run:
        got = function(*map(Tensor, arrays)).realize()
    assert [kernel.name for kernel in run.trace.kernels] == names
    np.testing.assert_allclose(got.numpy(), function(*arrays), rtol=1e-9, atol=1e-12)


def test_holding_an_intermediate_does_not_break_fusion_and_it_can_still_be_read(capture):
    with capture() as run:
        doubled = Tensor(np.arange(4.0)) * 2
        assert (doubled + 1).tolist() == [1, 3, 5, 7]
        assert doubled.tolist() == [0, 2, 4, 6]
    assert [kernel.name for kernel in run.trace.kernels] == ["mul_add", "mul"]


def test_a_kernel_has_the_region_and_line_of_its_main_op(capture, this_line):
    with capture() as run:
        x = Tensor(np.ones((8, 8), np.float32))
        with kprof.region("h.2"), kprof.region("mlp"):
            product, line = x @ x, this_line()
        (product + 1).realize()
    (kernel,) = run.trace.kernels
    assert (kernel.region, run.trace.location(kernel.source_id)) == ("h.2/mlp", (__file__, line))


def test_flops_and_bytes_are_the_useful_ones_whatever_the_tiles(capture):
    m, k, n = 100, 70, 130
    with capture({"pe.scratchpad": "8 KiB"}) as run:
        (Tensor.empty((m, k)) @ Tensor.empty((k, n))).realize()
    (kernel,) = run.trace.kernels
    assert (kernel.flops, kernel.bytes) == (2 * m * k * n, 4 * (m * k + k * n + m * n))
    assert kernel.dma_bytes > kernel.bytes


def test_a_smaller_scratchpad_gives_smaller_tiles(capture):
    largest = {}
    for size_bytes in (4096, 65536):
        with capture({"pe.scratchpad": f"{size_bytes} B"}, values=False) as run:
            (Tensor.empty((256, 256)) @ Tensor.empty((256, 256))).realize()
        largest[size_bytes] = run.trace.detail(run.trace.kernel(1))["bytes"].max()
    assert largest[4096] <= 4096 < largest[65536] <= 65536


def test_a_kernel_that_fits_no_scratchpad_says_so(capture):
    with pytest.raises(kprof.OutOfMemory, match="smallest tiles, and a PE has 4 B"), capture({"pe.scratchpad": "4 B"}):
        (Tensor.empty(8) + Tensor.empty(8)).realize()


def test_each_product_keeps_its_own_epilogue(capture):
    x, w = (np.random.default_rng(0).standard_normal((8, 8), np.float32) * scale for scale in (1, 0.1))
    with capture() as run:
        found = ((Tensor(x) @ Tensor(w)).tanh() * (Tensor(w) @ Tensor(x))).numpy()
    np.testing.assert_allclose(found, np.tanh(x @ w) * (w @ x), atol=1e-5)
    assert [launch.name for launch in run.trace.kernels] == ["matmul_tanh", "matmul_mul"]


def test_a_product_joins_a_reader_that_has_merged_its_axes(capture):
    x = np.random.default_rng(0).standard_normal((3, 4, 4), np.float32)
    with capture() as run:
        found = ((Tensor(x) @ Tensor(x)).reshape(12, 4).T + 1).numpy()
    np.testing.assert_allclose(found, (x @ x).reshape(12, 4).T + 1, atol=1e-5)
    assert [launch.name for launch in run.trace.kernels] == ["matmul_add"]


@pytest.mark.parametrize(
    "options",
    [{}, {"device": "cpu"}, {"device": "npu-x4"}, {"tile_values": True, "overrides": {"pe.scratchpad": "2 KiB"}}],
)
def test_a_norm_writes_the_statistics_that_are_wanted_too(capture, options):
    x = np.random.default_rng(0).standard_normal((3, 700), np.float32)
    with capture(**options) as run:
        results = normalize(Tensor(x), [1], 1e-5)
        context.current().realize([each._storage.node for each in results])
        y, mean, rstd = (each.numpy() for each in results)
    np.testing.assert_allclose(y, layer_norm(x, 1, 0), atol=1e-5)
    np.testing.assert_allclose([mean[:, 0], rstd[:, 0]], [x.mean(1), (x.var(1) + 1e-5) ** -0.5], atol=1e-5)
    assert [launch.name for launch in run.trace.kernels] == ["layer_norm"]
