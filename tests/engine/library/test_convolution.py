import numpy as np
import pytest
import torch
from torch.nn import functional

from kprof import Tensor
from kprof.engine.library.convolution import conv, conv_backward_input, conv_backward_weight, conv_transpose

MODES = {
    "whole": {},
    "tiles": {"overrides": {"pe.scratchpad": "2 KiB"}, "tile_values": True},
    "cpu": {"device": "cpu"},
}
SEEDS = [*(("whole", seed) for seed in range(24)), *(("tiles", seed) for seed in range(4)), ("cpu", 1)]


def random_case(seed):
    rng = np.random.default_rng(seed)
    rank, groups, batch, ins, outs = 1 + seed % 3, *rng.integers(1, 4, 4).tolist()
    window, strides, dilations = rng.integers(1, 4, (3, rank)).tolist()
    pads = rng.integers(0, 3, rank).tolist()
    plane = [(k - 1) * d + int(rng.integers(1, 5)) for k, d in zip(window, dilations, strict=True)]
    shapes = (batch, groups * ins, *plane), (groups * outs, ins, *window), (groups * outs,)
    return [rng.standard_normal(shape, np.float32) for shape in shapes], strides, pads, dilations, groups


@pytest.mark.parametrize(("mode", "seed"), SEEDS)
def test_convolutions_and_their_gradients_are_pytorchs(capture, mode, seed):
    arrays, strides, pads, dilations, groups = random_case(seed)
    leaves = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = torch.convolution(*leaves, strides, pads, dilations, False, [0] * len(pads), groups)
    grad = np.random.default_rng(0).standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(grad))
    with capture(**MODES[mode]):
        x, weight, bias = map(Tensor, arrays)
        how = strides, [(n, n) for n in pads], dilations, groups
        found = conv(x, weight, bias, *how).numpy()
        of_x = conv_backward_input(Tensor(grad), weight, x.shape, *how).numpy()
        of_weight = conv_backward_weight(Tensor(grad), x, weight.shape, *how).numpy()
    for ours, theirs in [(found, expected.detach()), (of_x, leaves[0].grad), (of_weight, leaves[1].grad)]:
        np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("seed", range(8))
def test_transposed_convolutions_are_pytorchs(capture, seed):
    (_, weight, _), strides, pads, dilations, groups = random_case(seed)
    rng, extra = np.random.default_rng(seed), [stride - 1 for stride in strides]
    x = rng.standard_normal((2, len(weight), *[5] * len(pads)), np.float32)
    bias = rng.standard_normal(weight.shape[1] * groups, np.float32)
    expected = torch.convolution(*map(torch.tensor, (x, weight, bias)), strides, pads, dilations, True, extra, groups)
    with capture():
        found = conv_transpose(
            *map(Tensor, (x, weight, bias)), strides, [(n, n) for n in pads], extra, dilations, groups
        )
        np.testing.assert_allclose(found.numpy(), expected, atol=1e-4)


@pytest.mark.parametrize("groups", [1, 2, 8])
def test_a_convolution_and_its_epilogue_are_one_kernel_with_no_other_buffer(capture, groups):
    with capture(values=False) as run:
        x, weight = Tensor.empty((2, 8, 20, 20)), Tensor.empty((8, 8 // groups, 3, 3))
        bias, gain = Tensor.empty(8), Tensor.empty((8, 1, 1))
        (conv(x, weight, bias, (1, 1), [(1, 1)] * 2, (1, 1), groups) * gain + x).relu().realize()
    (launch,) = run.trace.kernels
    assert (launch.name, launch.flops) == ("conv_mul_add_relu", 2 * x.size * (8 // groups) * 9)
    assert len(run.trace.select("SELECT * FROM buffers")) == 5


@pytest.mark.parametrize("mode", MODES)
def test_16_bit_floats_are_rounded_once_and_a_nan_stays_in_its_windows(capture, mode):
    rng = np.random.default_rng(0)
    arrays = [rng.integers(-99, 99, shape).astype(np.float16) for shape in [(1, 3, 5, 6), (4, 3, 3, 3), (4,)]]
    arrays[0][0, 0, 2, 5] = np.nan  # in memory it is next to the start of a row, where the border lies
    with capture(**MODES[mode]):
        found = conv(*map(Tensor, arrays), (1, 1), [(1, 1)] * 2, (1, 1), 1).numpy()
    expected = functional.conv2d(*(torch.tensor(array).double() for array in arrays), padding=1)
    np.testing.assert_array_equal(found, expected.numpy().astype(np.float16))


def test_a_sharded_image_gives_the_same(capture):
    x, weight = (np.random.default_rng(0).standard_normal(n, np.float32) for n in [(4, 2, 6, 6), (3, 2, 3, 3)])
    with capture():
        found = conv(Tensor(x).shard(0), Tensor(weight).replicate(), None, (1, 1), [(1, 1)] * 2, (1, 1), 1).numpy()
    np.testing.assert_allclose(found, functional.conv2d(torch.tensor(x), torch.tensor(weight), padding=1), atol=1e-5)


@pytest.mark.parametrize(("window", "stride"), [(3, 1), (3, 2), (1, 2)])
def test_the_input_is_moved_about_once_and_in_rows(capture, window, stride):
    with capture(values=False) as run:
        x, weight = Tensor.empty((1, 16, 128, 128)), Tensor.empty((16, 16, window, window))
        out = conv(x, weight, None, (stride, stride), [(window // 2,) * 2] * 2, (1, 1), 1).realize()
        (x + 1).realize()
    convolution, copy = run.trace.kernels
    assert convolution.dma_bytes < 1.5 * (x.nbytes + out.nbytes)
    assert convolution.end_ps - convolution.start_ps < (2 + window) / stride * (copy.end_ps - copy.start_ps)
