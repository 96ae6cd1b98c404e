"""Reductions, scans, sorting, `dot` and changes of shape, against NumPy."""

import ml_dtypes
import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

import kprof

#: Each type, with those of its sum and of its maximum.
TYPES = [
    (np.bool_, np.uint32, np.int32),
    (np.int8, np.int32, np.int32),
    (np.uint16, np.uint32, np.int32),
    *((each, each, each) for each in (np.int32, np.uint64, np.float32, np.float64)),
    *((each, each, np.float32) for each in (np.float16, bfloat16)),
]


def samples(dtype, *shape, seed=0):
    """Small integers, whose sums are exact in f32."""
    low, high = {"b": (0, 2), "u": (0, 100)}.get(np.dtype(dtype).kind, (-100, 100))
    return np.random.default_rng(seed).integers(low, high, shape).astype(dtype)


def same(found, expected):
    for number, (result, wanted) in enumerate(zip(found, expected, strict=True)):
        assert (result.dtype, result.shape) == (wanted.dtype, wanted.shape), number
        assert_array_equal(result.astype(np.float64), wanted.astype(np.float64), err_msg=str(number))


@pytest.mark.parametrize(("dtype", "summed", "largest"), TYPES)
def test_reductions_and_scans_have_tritons_types(evaluate, tl, dtype, summed, largest):
    x = samples(dtype, 2, 4, 32)
    found = evaluate(
        lambda x: [
            *(tl.sum(x), x.sum(-1), tl.sum(x, 1, keep_dims=True), tl.sum(x, keep_dims=True), x.sum(0, dtype=tl.int64)),
            *(tl.max(x), x.min(1), *tl.max(x, 2, return_indices=True), x.argmin(-1, keep_dims=True)),
            *(tl.cumsum(x, 2), tl.cumsum(x, 1, reverse=True), tl.cumprod(x)),
            *(tl.sort(x), tl.sort(x, descending=True), tl.topk(x, 4), tl.flip(x, 1)),
        ],
        x,
    )
    wide = x.astype(np.int64)
    sums = wide.sum(), wide.sum(-1), wide.sum(1, keepdims=True), wide.sum(keepdims=True)
    same(found[:5], [*(each.astype(summed) for each in sums), wide.sum(0)])
    same(found[5:8], [wide.max().astype(largest), wide.min(1).astype(largest), wide.max(2).astype(dtype)])
    same(found[8:10], [wide.argmax(2).astype(np.int32), wide.argmin(2, keepdims=True).astype(np.int32)])
    scans = wide.cumsum(2), wide[:, ::-1].cumsum(1)[:, ::-1], wide.cumprod(0)
    same(found[10:13], [each.astype(summed) for each in scans])
    rising = np.sort(wide).astype(dtype)
    same(found[13:], [rising, rising[..., ::-1], rising[..., :-5:-1].astype(largest), x[:, ::-1]])


def test_a_nan_loses_a_maximum_and_spoils_a_sum(evaluate, tl):
    x = np.array([[1, np.nan, 3, 3], [np.nan] * 4], np.float32)
    found = evaluate(lambda x: (tl.max(x, 1), tl.min(x, 1), tl.argmax(x, 1), tl.sum(x, 0)), x)
    assert_array_equal(np.concatenate(found), [3, np.nan, 1, np.nan, 2, 0, *[np.nan] * 4])


def test_softmax_bitwise_reductions_histogram_and_gather(evaluate, tl):
    x, index = samples(np.int32, 4, 16), samples(np.uint8, 4, 8).astype(np.int32) % 16
    soft, *found = evaluate(
        lambda x, index: [
            *(tl.softmax(x / 8, 1), tl.xor_sum(x, 1), tl.reduce_or(x, 0), tl.gather(x, index, 1)),
            tl.histogram(x.ravel(), 64, mask=x.ravel() % 2 == 0),
        ],
        x,
        index,
    )
    assert_allclose(soft, np.exp(x / 8) / np.exp(x / 8).sum(1, keepdims=True), rtol=1e-5)
    counts = np.array([(x == n).sum() * (n % 2 == 0) for n in range(64)], np.int32)
    same(found, [np.bitwise_xor.reduce(x, 1), np.bitwise_or.reduce(x, 0), np.take_along_axis(x, index, 1), counts])
    with pytest.raises(kprof.OutOfBounds, match=r"lane 3 of the gather .* index 4 of an axis of length 4"):
        evaluate(lambda: tl.gather(tl.arange(0, 4), tl.arange(1, 5), 0))


@pytest.mark.parametrize("axis", [0, 1, -1])
def test_a_combine_function_need_not_commute(evaluate, triton, tl, axis):
    @triton.jit
    def then(scale, shift, next_scale, next_shift):
        return scale * next_scale, shift * next_scale + next_shift

    a, b = samples(np.int64, 2, 4, 8) % 5, samples(np.int64, 2, 4, 8, seed=1)
    found = evaluate(
        lambda *pair: [
            *(tl.associative_scan(pair, axis, then, reverse=reverse)[1] for reverse in (False, True)),
            *(tl.reduce(pair, axis, then)[1], tl.reduce(pair, None, then, keep_dims=True)[1]),
        ],
        a,
        b,
    )

    def recurrence(a, b, axis):
        states = [0]
        for scale, shift in zip(np.moveaxis(a, axis, 0), np.moveaxis(b, axis, 0), strict=True):
            states.append(states[-1] * scale + shift)
        return np.stack(states[1:], axis)

    forward, backward = recurrence(a, b, axis), np.flip(recurrence(np.flip(a, axis), np.flip(b, axis), axis), axis)
    same(found, [forward, backward, forward.take(-1, axis), recurrence(a.ravel(), b.ravel(), 0)[-1].reshape(1, 1, 1)])


def test_a_function_of_scalars_may_branch(evaluate, triton, tl):
    @triton.jit
    def larger(a, b):
        if a > b:
            return a
        return b

    x = samples(np.float32, 2, 8)
    found = evaluate(
        lambda x: (x.reduce(1, larger), x.associative_scan(1, larger), tl.map_elementwise(larger, x, -x)), x
    )
    same(found, [x.max(1), np.maximum.accumulate(x, 1), np.abs(x)])


@pytest.mark.parametrize(
    "dtype", [np.int8, ml_dtypes.float8_e4m3fn, ml_dtypes.float8_e5m2, np.float16, bfloat16, np.float32, np.float64]
)
def test_dot_accumulates_in_a_wide_type(evaluate, tl, dtype):
    a, b = samples(dtype, 2, 16, 32), samples(dtype, 2, 32, 8, seed=1)
    wide = {np.int8: np.int32, np.float64: np.float64}.get(dtype, np.float32)
    acc, x, y = samples(wide, 2, 16, 8), a.astype(np.float64), b.astype(np.float64)
    found = evaluate(lambda a, b, acc, m: (tl.dot(a, b), tl.dot(a, b, acc), tl.dot(m, m.T)), a, b, acc, a[0])
    same(found, [each.astype(wide) for each in (x @ y, x @ y + acc, x[0] @ x[0].T)])


def test_dot_is_only_as_narrow_as_it_is_asked_to_be(evaluate, tl):
    x, eye = np.full((16, 16), 1 + 2**-10 + 2**-12, np.float32), np.eye(16, dtype=np.float32)
    found = evaluate(
        lambda x, eye: [
            *(tl.dot(x, eye), tl.dot(x, eye, allow_tf32=False), tl.dot(x, eye, input_precision="tf32x3")),
            *(tl.dot(x, eye, allow_tf32=True), tl.dot(x, eye, input_precision="tf32")),
            tl.dot(x.to(tl.float16), eye.to(tl.float16), out_dtype=tl.float16),
        ],
        x,
        eye,
    )
    same(found, [x, x, x, x - 2**-12, x - 2**-12, x.astype(np.float16)])


def test_a_long_int8_dot_is_exact(evaluate, tl):
    x = 127 - samples(np.uint8, 2, 4096).astype(np.int8) % 8
    same([evaluate(lambda x: tl.dot(x, x.T), x)], [x.astype(np.int32) @ x.T])


def test_adding_a_dot_takes_as_long_as_accumulating_it(triton, tl):
    @triton.jit
    def kernel(x, FORM: tl.constexpr):
        at = x + tl.arange(0, 32)[:, None] * 32 + tl.arange(0, 32)[None, :]
        a = acc = tl.load(at)
        if FORM == "argument":
            acc = tl.dot(a, a, acc)
        elif FORM == "sum":
            acc += tl.dot(a, a)
        else:
            product = tl.dot(a, a)
            acc += product
        tl.store(at, acc)

    x = samples(np.float32, 32, 32)
    times = [kernel.time_ps(x, form, grid=(1,)) for form in ("argument", "sum", "apart")]
    assert times[0] == times[1] < times[2]
    expected = x + x @ x
    kernel[(1,)](x, "sum")
    assert_array_equal(x, expected)


@pytest.mark.parametrize("made", ["loaded", "index", "mask"])
def test_shapes_change_as_numpys_do(evaluate, tl, made):
    def changed(x):
        index = tl.arange(0, 4)[:, None] * 16 + tl.arange(0, 8)[None, :]
        x = {"loaded": x, "index": index, "mask": tl.broadcast_to(tl.arange(0, 8)[None, :] < 3, 4, 8)}[made]
        y = tl.flip(x)
        return [
            *(x, y, x.reshape(2, 2, 8), tl.reshape(x, (8, 4)), x.view(4, 1, 8), x.ravel(), x.T, tl.trans(x[None])),
            *(x.reshape(2, 4, 4).permute(2, 0, 1), tl.expand_dims(x, (0, -1)), x[:, None].broadcast_to((4, 2, 8))),
            *(tl.join(x, y), tl.interleave(x, y), tl.cat(x, y), tl.cat(x, y, dim=1), *x.reshape(4, 4, 2).split()),
            tl.multiple_of(tl.squeeze(tl.unsqueeze(x, 1), 1), [1, 1]),
        ]

    x, *found = evaluate(changed, samples(bfloat16, 4, 8))
    y = x[:, ::-1]
    same(
        found,
        [
            *(y, x.reshape(2, 2, 8), x.reshape(8, 4), x[:, None], x.ravel(), x.T, x.T[None]),
            *(x.reshape(2, 4, 4).transpose(2, 0, 1), x[None, ..., None], np.stack([x, x], 1), np.stack([x, y], -1)),
            *(np.stack([x, y], -1).reshape(4, 16), np.vstack([x, y]), np.hstack([x, y]), x[:, ::2], x[:, 1::2], x),
        ],
    )


def test_mismatched_shapes_and_types_are_refused(evaluate, triton, tl):
    for function, message in [
        (lambda x: tl.dot(x, x), r"\[4, 16\] and \[4, 16\] are not"),
        (lambda x: tl.dot(x.T, x), "k must be at least 16"),
        (lambda x: tl.dot(x, x.T.to(tl.float32)), "not fp16 and fp32"),
        (lambda x: tl.dot(x, x.T, x), r"acc is fp16\[4, 16\]"),
        (lambda x: tl.dot(x, x.T, out_dtype=tl.bfloat16), "cannot accumulate in bf16"),
        (lambda x: tl.sum(x, 2), "has no axis 2"),
        (lambda x: tl.sum(x, tl.program_id(0)), "must be a tl.constexpr"),
        (lambda x: tl.xor_sum(x), "takes integers"),
        (lambda x: tl.sort(x, 0), "last axis"),
        (lambda x: tl.reduce((x, x.T), 0, max), "values of one shape"),
        (lambda x: tl.reduce(x, 0, lambda a, b: a < b), r"combines \[fp16\], and returns \[int1\]"),
        (lambda x: x.reshape(8, 4), "number of elements"),
        (lambda x: x.permute(0, 0), "no order"),
        (lambda x: x.broadcast_to(8, 16), "do not broadcast"),
        (lambda x: x.split(), "length 2"),
        (lambda x: tl.join(x, x > 0), "one type"),
    ]:
        with pytest.raises(triton.CompilationError, match=message):
            evaluate(function, np.ones((4, 16), np.float16))
