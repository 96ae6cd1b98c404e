import numpy as np
import pytest
import torch
from torch.nn.functional import scaled_dot_product_attention

import kprof
from kprof import Tensor
from kprof.engine.library.attention import attention, attention_backward
from kprof.engine.runtime import context

SMALL = {"pe.scratchpad": "6 KiB"}  # so that the keys come in several chunks
MODES = {"whole": {}, "tiles": {"overrides": SMALL, "tile_values": True}, "cpu": {"device": "cpu"}}
#: Batch, heads, heads of keys, queries, keys, depth, depth of values; the mask's shape and type; causal.
CASES = {
    "plain": ((2, 3, 3, 9, 70, 8, 8), None, False),
    "causal": ((1, 2, 2, 150, 150, 8, 4), None, True),
    "causal, more queries": ((1, 1, 1, 9, 4, 3, 5), None, True),
    "grouped, bool mask": ((2, 4, 2, 5, 70, 8, 8), ((2, 1, 5, 70), bool), False),
    "one query, added mask": ((1, 4, 1, 1, 70, 8, 8), ((4, 1, 70), np.float32), False),
    "one of everything": ((1, 1, 1, 1, 1, 1, 1), None, True),
}


def inputs(sizes, masking=None):
    batch, heads, shared, queries, keys, depth, width = sizes
    rng = np.random.default_rng(0)
    shapes = (batch, queries, heads, depth), (batch, keys, shared, depth), (batch, keys, shared, width)
    arrays = [rng.standard_normal(shape, np.float32) * 2 for shape in shapes]
    if masking is None:
        return arrays, None
    keep = rng.random(masking[0]) > 0.3
    keep[0, ..., :40] = False  # a whole chunk
    keep[1, ..., 0, :] = False  # a whole row
    return arrays, keep if masking[1] is bool else np.where(keep, rng.random(masking[0]), -np.inf).astype(np.float32)


def on_device(arrays, dtype=None):
    return [Tensor(array, dtype).swapaxes(1, 2) for array in arrays]


def in_torch(arrays, mask, causal):
    leaves = [torch.tensor(array).transpose(1, 2).requires_grad_() for array in arrays]
    given = None if mask is None else torch.tensor(mask)
    return leaves, scaled_dot_product_attention(*leaves, given, is_causal=causal, enable_gqa=True)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("case", CASES)
def test_attention_on_views_is_one_kernel_with_pytorchs_result(capture, case, mode):
    sizes, masking, causal = CASES[case]
    arrays, mask = inputs(sizes, masking)
    with capture(**MODES[mode]) as run:
        out = attention(*on_device(arrays), None if mask is None else Tensor(mask), causal)[0]
        found = out.swapaxes(1, 2).copy().numpy()
    expected = in_torch(arrays, mask, causal)[1].detach().transpose(1, 2)
    np.testing.assert_allclose(found, expected, atol=2e-5)
    assert [launch.name for launch in run.trace.kernels] == ["attention"]


@pytest.mark.parametrize(
    ("case", "mode"), [*((case, "whole") for case in CASES), ("causal", "tiles"), ("causal", "cpu")]
)
def test_gradients_are_pytorchs(capture, case, mode):
    sizes, masking, causal = CASES[case]
    arrays, mask = inputs(sizes, masking)
    leaves, expected = in_torch(arrays, mask, causal)
    grad = np.random.default_rng(1).standard_normal(expected.shape, np.float32)
    expected.backward(torch.tensor(grad))
    with capture(**MODES[mode]):
        given, mask = on_device(arrays), None if mask is None else Tensor(mask)
        out, logsumexp = attention(*given, mask, causal)
        found = [x.numpy() for x in attention_backward(Tensor(grad), *given, out, logsumexp, mask, causal, None)]
    for ours, leaf in zip(found, leaves, strict=True):
        np.testing.assert_allclose(ours, leaf.grad, atol=1e-4)


@pytest.mark.parametrize("mode", MODES)
def test_scores_of_16_bit_floats_are_f32(capture, mode):
    arrays = [(array * 150).astype(np.float16) for array in inputs((1, 2, 2, 5, 70, 8, 8))[0]]  # products overflow f16
    with capture(**MODES[mode]):
        found = attention(*on_device(arrays))[0].numpy()
    expected = in_torch([array.astype(np.float64) for array in arrays], None, False)[1].detach()
    assert found.dtype == np.float16
    np.testing.assert_allclose(found, expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("mode", ["whole", "tiles"])
def test_a_nan_spoils_only_its_own_row(capture, mode):
    arrays, _ = inputs((1, 1, 1, 3, 70, 8, 8))
    arrays[0][0, 1, 0, 2] = np.nan
    with capture(**MODES[mode]):
        found = attention(*on_device(arrays))[0].numpy()
    assert np.isnan(found[0, 0]).all(axis=1).tolist() == [False, True, False]


def test_long_rows_are_read_once_and_a_causal_mask_saves_nearly_half(capture):
    length, depth, launches = 4096, 128, {}
    for name, dtype, causal in [("f32", "f32", False), ("causal", "f32", True), ("bf16", "bf16", False)]:
        with capture(values=False) as run:
            attention(*(Tensor.empty((1, 4, length, depth), dtype) for _ in "qkv"), None, causal)[0].realize()
        (launches[name],) = run.trace.kernels
        assert len(run.trace.select("SELECT * FROM buffers")) == 4
    time_ps = {name: launch.end_ps - launch.start_ps for name, launch in launches.items()}
    assert launches["f32"].flops == 4 * 4 * length * length * depth
    assert launches["causal"].flops == 4 * 4 * length * (length + 1) // 2 * depth
    assert time_ps["causal"] < 0.75 * time_ps["f32"] and time_ps["bf16"] < 0.6 * time_ps["f32"]


def test_with_no_keys_it_gives_zeros(capture):
    with capture():
        out, _ = attention(Tensor.ones((1, 2, 3, 4)), Tensor.ones((1, 2, 0, 4)), Tensor.ones((1, 2, 0, 5)))
        assert out.numpy().tolist() == np.zeros((1, 2, 3, 5)).tolist()


def test_heads_that_cannot_be_shared_are_refused():
    with pytest.raises(ValueError, match="do not go together"):
        attention(Tensor.ones((1, 3, 2, 4)), Tensor.ones((1, 2, 2, 4)), Tensor.ones((1, 2, 2, 4)))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("together", [True, False])
def test_a_logsumexp_that_is_wanted_in_time_comes_from_the_same_kernel(capture, mode, together):
    (q, k, v), keep = inputs(*CASES["grouped, bool mask"][:2])
    scores = torch.einsum("bqhd,bkhd->bhqk", torch.tensor(q), torch.tensor(k).repeat_interleave(2, 2)) / 8**0.5
    expected = scores.masked_fill(~torch.tensor(keep), -np.inf).logsumexp(-1).nan_to_num(neginf=0)
    with capture(**MODES[mode]) as run:
        out, logsumexp = attention(*on_device([q, k, v]), Tensor(keep))
        if together:
            context.current().realize([out._storage.node, logsumexp._storage.node])
        out.realize()
        np.testing.assert_allclose(logsumexp.numpy(), expected, atol=1e-5)
    names = [launch.name for launch in run.trace.kernels if launch.name != "copy"]
    assert names == ["attention", *["attention_logsumexp"] * (not together)]


def test_one_kernel_serves_every_length_of_a_cache(capture):
    arrays, _ = inputs((1, 4, 2, 1, 70, 8, 8))
    length = kprof.Variable("length", 1, 70)
    with capture() as run:
        q, k, v = on_device(arrays)
        found = {n: attention(q, *(x[:, :, : length.bind(n)] for x in (k, v)))[0].numpy() for n in (1, 33, 70)}
    for n, ours in found.items():
        expected = in_torch([arrays[0], arrays[1][:, :n], arrays[2][:, :n]], None, False)[1].detach()
        np.testing.assert_allclose(ours, expected, atol=1e-5)
    assert len(run.trace.select("SELECT * FROM compiled")) == 1
