"""Operators give what a GPU gives: Triton's types, C's integers, and real rounding."""

import operator
import os
import random

import ml_dtypes
import numpy as np
import pytest
import torch

FLOATS = [np.float16, ml_dtypes.bfloat16, np.float32, np.float64]
INTEGERS = [np.int8, np.int16, np.int32, np.int64, np.uint8, np.uint16, np.uint32, np.uint64]


@pytest.fixture
def apply(triton, tl):
    """Runs `function` on whole arrays in a kernel, and gives its result in the type that it has there."""

    @triton.jit
    def kernel(a, b, out, FUNCTION: tl.constexpr, SEEN: tl.constexpr, N: tl.constexpr):
        at = tl.arange(0, N)
        result = FUNCTION(tl.load(a + at), tl.load(b + at))
        SEEN(result.dtype.numpy)
        tl.store(out.to(tl.pointer_type(result.dtype)) + at, result)

    def run(function, a, b=None):
        out, seen = np.zeros(8 * len(a), np.uint8), []
        kernel[(1,)](a, a if b is None else b, out, function, lambda kind: seen.append(kind), len(a))
        return out.view(seen[-1])[: len(a)]

    return run


def same(found, expected):
    assert found.dtype == expected.dtype
    np.testing.assert_array_equal(
        *(each.astype(np.float64) if each.dtype.kind == "V" else each for each in (found, expected))
    )


@pytest.mark.parametrize("dtype", FLOATS)
def test_floats_round_after_each_op(apply, dtype):
    a, b = np.random.default_rng(0).normal(size=(2, 64)).astype(dtype)
    a[:3], b[:3] = (1, np.inf, np.nan), (1, np.inf, 0)
    with np.errstate(all="ignore"):
        for op in (operator.add, operator.sub, operator.mul, operator.lt, operator.ge, operator.ne, lambda x, y: -x):
            same(apply(op, a, b), op(a, b))
        wide = [each.astype(np.float64 if dtype is np.float64 else np.float32) for each in (a, b)]
        same(apply(operator.truediv, a, b), wide[0] / wide[1])
        same(apply(operator.mod, a, b), np.fmod(*wide))
    assert apply(operator.add, a, b)[0] == 2


@pytest.mark.parametrize("dtype", INTEGERS)
def test_integers_wrap_and_divide_as_in_c(apply, dtype):
    rng, limits = np.random.default_rng(0), np.iinfo(dtype)
    a, b = rng.integers(limits.min, limits.max, (2, 64), dtype)
    b = (b >> (limits.bits - 4)) | 1
    for op in (operator.add, operator.sub, operator.mul, operator.and_, operator.or_, operator.xor, operator.le):
        same(apply(op, a, b), op(a, b))
    quotients = np.array(
        [abs(x) // abs(y) * (-1) ** ((x < 0) != (y < 0)) for x, y in zip(a.tolist(), b.tolist(), strict=True)], dtype
    )
    same(apply(operator.floordiv, a, b), quotients)
    same(apply(operator.mod, a, b), a - quotients * b)
    same(apply(lambda x, y: (x >> 3) ^ ~(x << 2), a), (a >> 3) ^ ~(a << 2))
    same(apply(operator.truediv, a, b), a.astype(np.float32) / b.astype(np.float32))


def test_types_combine_by_tritons_rules(apply):
    for left, right, result in [
        (np.int32, np.uint32, np.uint32),
        (np.int64, np.uint32, np.int64),
        (np.int8, bool, np.int8),
        (np.int64, np.float16, np.float16),
        (np.float16, ml_dtypes.bfloat16, np.float16),
        (np.int8, ml_dtypes.bfloat16, np.float32),
        (ml_dtypes.float8_e5m2, ml_dtypes.float8_e4m3fn, np.float16),
        (np.float16, 2.5, np.float16),
        (np.uint8, 3, np.uint8),
        (np.int8, 2.5, np.float32),
        (bool, 3, np.int32),
    ]:
        a = np.ones(2, left)
        is_number = isinstance(right, int | float)
        found = (
            apply(lambda x, y, right=right: x * right, a) if is_number else apply(operator.mul, a, np.ones(2, right))
        )
        same(found, np.full(2, right if is_number else 1, result))


def test_casts_round_and_saturate(apply, tl):
    x = np.array([0.3, -2.7, 1e10, -1e10, np.nan, 449, 1.00390625, 1.01171875], np.float32)
    same(apply(lambda a, _: a.to(tl.int32), x), np.array([0, -2, 2**31 - 1, -(2**31), 0, 449, 1, 1], np.int32))
    same(apply(lambda a, _: a.to(tl.bfloat16).to(tl.float32), x), torch.tensor(x).bfloat16().float().numpy())
    for ours, theirs, largest in ((tl.float8e4nv, torch.float8_e4m3fn, 448), (tl.float8e5, torch.float8_e5m2, 57344)):
        expected = torch.tensor(x).clamp(-largest, largest).to(theirs).float().numpy()
        same(apply(lambda a, _, kind=ours: a.to(kind).to(tl.float32), x), expected)
    chopped = (x.view(np.uint32) & 0xFFFF0000).view(np.float32)
    same(apply(lambda a, _: a.to(tl.bfloat16, fp_downcast_rounding="rtz").to(tl.float32), x), chopped)
    same(apply(lambda a, _: a.to(tl.int32, bitcast=True), x), x.view(np.int32))


def test_only_a_constexpr_divides_as_python_does(triton, tl):
    @triton.jit
    def kernel(out, number, STATIC: tl.constexpr):
        for turn in range(-7, -6):
            tl.store(out, turn // 2)
        variable = -7
        tl.store(out + 1, variable // 2)
        tl.store(out + 2, number // 2)
        tl.store(out + 3, number % 2)
        tl.store(out + 4, STATIC // 2)
        for step in tl.static_range(-7, -6):
            tl.store(out + 5, step // 2)
        tl.store(out + 6, (STATIC if number < 0 else 0) // 2)
        tl.store(out + 7, number >> tl.cast(1, tl.uint32))

    out = np.zeros(8, np.int32)
    kernel[(1,)](out, -7, -7)
    assert out.tolist() == [-3, -3, -3, -1, -4, -4, -3, -4]


def test_each_scalar_argument_is_a_typed_value(triton, tl):
    @triton.jit
    def kernel(out, small, large, fraction, flag, declared: tl.int64):
        tl.store(out, small.dtype == tl.int32 and large.dtype == tl.int64 and declared.dtype == tl.int64)
        tl.store(out + 1, fraction.dtype == tl.float32 and flag.dtype == tl.int1)
        tl.store(out + 2, fraction.to(tl.float16))
        tl.store(out + 3, small * 2)

    out = np.zeros(4)
    kernel[(1,)](out, 2**30, 2**31, 0.1, True, 1)
    assert out.tolist() == [1, 1, float(np.float16(0.1)), -(2**31)]


def expression(rng, depth):
    """A random function of two integer tiles and a scalar."""
    if not depth:
        number = rng.choice([0, 1, 2, 3, 5, 8, 17, -1, -4, 2**30])
        return rng.choice([lambda i, j, n: i, lambda i, j, n: j, lambda i, j, n: n, lambda i, j, n: n * 0 + number])
    left, right = expression(rng, depth - 1), expression(rng, rng.randrange(depth))
    op = rng.choice([operator.add] * 3 + [operator.sub, operator.mul] * 2 + [operator.mod, operator.floordiv])
    return lambda *given: op(left(*given), right(*given))


def test_symbolic_indexes_and_masks_equal_loaded_ones(triton, tl):
    @triton.jit
    def kernel(counting, out, n, INDEX: tl.constexpr, MASK: tl.constexpr):
        i, j = tl.arange(0, 4)[:, None], tl.arange(0, 8)[None, :]
        for half in tl.static_range(2):
            at = out + half * 64 + tl.arange(0, 4)[:, None] * 8 + tl.arange(0, 8)[None, :]
            tl.store(at, INDEX(i, j, n))
            tl.store(at + 32, 1, mask=MASK(i, j, n))
            i, j, n = tl.load(counting + i), tl.load(counting + j), tl.load(counting + n + 0 * i)

    for seed in range(5 * int(os.environ.get("KPROF_SEEDS", 16))):
        rng, out = random.Random(seed), np.zeros((2, 2, 4, 8), np.int32)
        a, b, c, d = (expression(rng, rng.randrange(3)) for _ in range(4))
        first, second = (rng.choice([operator.lt, operator.le, operator.gt, operator.ge, operator.ne]) for _ in "12")

        def mask(*given, a=a, b=b, c=c, d=d, first=first, second=second):
            return first(a(*given), b(*given)) & second(c(*given), d(*given))

        kernel[(1,)](np.arange(8, dtype=np.int32), out, rng.randrange(8), expression(rng, 3), mask)
        np.testing.assert_array_equal(out[0], out[1], err_msg=f"seed {seed}")
