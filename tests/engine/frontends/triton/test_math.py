"""`tl.math`, libdevice and the random numbers."""

import math
from fractions import Fraction

import numpy as np
import pytest
import torch
from ml_dtypes import bfloat16
from numpy.testing import assert_allclose, assert_array_equal

EDGES = [0, -0.0, 1, -1, 0.5, -0.5, 1.5, 2.5, -2.5, 1e-6, 30, np.inf, -np.inf, np.nan]
LIKE_TORCH = "exp exp2 log log2 sin cos tanh sqrt rsqrt erf floor ceil abs".split()  # noqa: SIM905


@pytest.fixture
def libdevice(triton):
    from triton.language.extra import libdevice

    return libdevice


def samples(dtype, seed=0):
    rng = np.random.default_rng(seed)
    return rng.permutation(np.concatenate([EDGES, rng.normal(size=50) * np.repeat([0.5, 3], 25)])).astype(dtype)


def agree(evaluate, module, references, *arrays):
    found = evaluate(lambda *tiles: [getattr(module, name)(*tiles) for name in references], *arrays)
    tolerance = 2e-6 if arrays[0].itemsize == 4 else 1e-11
    for (name, reference), result in zip(references.items(), found, strict=True):
        assert result.dtype == arrays[0].dtype, name
        expected = reference(*(torch.tensor(each.tolist(), dtype=torch.float64) for each in arrays)).numpy()
        with np.errstate(over="ignore"):
            assert_allclose(result, expected.astype(result.dtype), tolerance, tolerance / 10, err_msg=name)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_math_functions_match_pytorch(evaluate, tl, dtype):
    agree(evaluate, tl, {name: getattr(torch, name) for name in [*LIKE_TORCH, "sigmoid"]}, samples(dtype))


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_libdevice_matches_pytorch(evaluate, libdevice, dtype):
    names = "trunc expm1 log1p log10 erfc erfinv tan asin acos atan sinh cosh asinh acosh atanh lgamma".split()  # noqa: SIM905
    unary = {name: getattr(torch, name) for name in LIKE_TORCH + names} | {
        "rint": torch.round,
        "round": lambda x: torch.floor(x.abs() + 0.5).copysign(x),
        "exp10": lambda x: 10**x,
        "cbrt": lambda x: (x.abs() ** (1 / 3)).copysign(x),
        "sinpi": lambda x: torch.sin(x * math.pi),
        "cospi": lambda x: torch.cos(x * math.pi),
        "erfcx": torch.special.erfcx,
        "erfcinv": lambda x: torch.erfinv(1 - x),
        "normcdf": torch.special.ndtr,
        "normcdfinv": torch.special.ndtri,
        "rcp_rn": torch.reciprocal,
        "logb": lambda x: x.abs().log2().floor(),
    }
    agree(evaluate, libdevice, unary, samples(dtype))
    binary = {name: getattr(torch, name) for name in ("pow", "atan2", "fmod", "copysign", "hypot")} | {
        "div_rn": torch.div,
        "fdim": lambda x, y: torch.where(x <= y, 0, x - y),
    }
    agree(evaluate, libdevice, binary, samples(dtype), samples(dtype, 1))
    positive = {"tgamma": lambda x: x.lgamma().exp(), "cyl_bessel_i0": torch.i0}
    agree(evaluate, libdevice, positive, np.linspace(0.1, 9, 8, dtype=dtype))


def test_libdevice_classifies_rounds_and_reinterprets(evaluate, libdevice):
    x = np.array([0.5, 1.5, -2.5, 0.49999997, -1.25, np.inf, np.nan, 1e30], np.float32)
    names = ["llrint", "llround", "float2int_rd", "isnan", "isinf", "finitef", "signbit", "float_as_int", "saturatef"]
    *found, cubes, scaled = evaluate(
        lambda x: [*(getattr(libdevice, name)(x) for name in names), libdevice.pow(x, 3), libdevice.ldexp(x, 3)], x
    )
    long, short = 2**63 - 1, 2**31 - 1
    assert found[0].tolist() == [0, 2, -2, 0, -1, long, 0, long]
    assert found[1].tolist() == [1, 2, -3, 0, -1, long, 0, long]
    assert found[2].tolist() == [0, 1, -3, 0, -2, short, 0, short]
    expected = np.isnan(x), np.isinf(x), np.isfinite(x), x < 0, x.view(np.int32), np.nan_to_num(x).clip(0, 1)
    for result, wanted in zip(found[3:], expected, strict=True):
        assert_array_equal(result, wanted)
    assert cubes[:3].tolist() == [0.125, 3.375, -15.625]
    assert_array_equal(scaled, x * 8)


@pytest.mark.parametrize("dtype", [np.int32, np.uint32, np.int64, np.uint64])
def test_bit_functions_match_pythons_integers(evaluate, tl, libdevice, dtype):
    bits = 8 * np.dtype(dtype).itemsize
    x, y = np.frombuffer(np.random.default_rng(0).bytes(4 * bits), dtype).reshape(2, 16).copy()
    x[:3] = 0, 1, 96
    counts, leading, first, mirrored, high, unsigned_high = evaluate(
        lambda x, y: [
            *(getattr(libdevice, name)(x) for name in ("popc", "clz", "ffs", "brev")),
            *(libdevice.mulhi(x, y), tl.umulhi(x, y)),
        ],
        x,
        y,
    )
    words, others = ([number % 2**bits for number in each.tolist()] for each in (x, y))
    assert counts.tolist() == [word.bit_count() for word in words]
    assert leading.tolist() == [bits - word.bit_length() for word in words]
    assert first.tolist() == [(word & -word).bit_length() for word in words]
    assert [each % 2**bits for each in mirrored.tolist()] == [int(f"{word:0{bits}b}"[::-1], 2) for word in words]
    assert high.tolist() == [a * b >> bits for a, b in zip(x.tolist(), y.tolist(), strict=True)]
    assert [n % 2**bits for n in unsigned_high.tolist()] == [a * b >> bits for a, b in zip(words, others, strict=True)]


@pytest.mark.parametrize("dtype", [np.float16, bfloat16, np.float32, np.float64])
def test_a_nan_loses_unless_it_is_to_propagate(evaluate, tl, dtype):
    x, y, every = samples(dtype), samples(dtype, 1), tl.PropagateNan.ALL
    found = evaluate(
        lambda x, y: [
            *(tl.maximum(x, y), tl.minimum(x, y), tl.maximum(x, y, every), tl.minimum(x, y, propagate_nan=every)),
            *(tl.clamp(x, -1, 0.5), tl.clamp(x, -1, 0.5, every), tl.abs(x)),
        ],
        x,
        y,
    )
    x, y = x.astype(np.float64), y.astype(np.float64)
    expected = np.fmax(x, y), np.fmin(x, y), np.maximum(x, y), np.minimum(x, y)
    expected += np.nan_to_num(x, nan=-1).clip(-1, 0.5), x.clip(-1, 0.5), np.abs(x)
    for result, wanted in zip(found, expected, strict=True):
        assert result.dtype == dtype
        assert_array_equal(result.astype(np.float64), wanted)


@pytest.mark.parametrize("dtype", [np.float16, np.float32, np.float64])
def test_fma_keeps_what_rounding_the_product_would_lose(evaluate, tl, dtype):
    x = np.random.default_rng(0).uniform(1, 2, 16).astype(dtype)
    lost, mixed = evaluate(lambda x: (tl.fma(x, x, -(x * x)), tl.fma(2, x, 0.5)), x)
    assert lost.any()
    assert lost.tolist() == [Fraction(a) ** 2 - Fraction(b) for a, b in zip(x.tolist(), (x * x).tolist(), strict=True)]
    assert_array_equal(mixed, 2 * x + 0.5, strict=True)


def test_swizzle2d_walks_bands_column_by_column(evaluate, tl):
    rows, columns = evaluate(lambda: tl.swizzle2d(tl.arange(0, 8)[:, None], tl.arange(0, 4)[None, :], 8, 4, 3))
    walk = [(i, j) for top in (0, 3, 6) for j in range(4) for i in range(top, min(top + 3, 8))]
    assert list(zip(rows.ravel(), columns.ravel(), strict=True)) == walk


def test_philox_gives_the_published_words(evaluate, tl):
    def words():
        zeros, ones, counter = tl.zeros((1,), tl.uint32), tl.full((1,), -1, tl.int32), tl.full((1,), 8, tl.uint64)
        return *tl.randint4x(0, zeros), *tl.philox(-1, *[ones] * 4), *tl.philox(77, counter, *[counter * 0] * 3)

    found = [each.item() for each in evaluate(words)]
    assert found[:4] == [0x6627E8D5, 0xE169C58D, 0xBC57AC4C, 0x9B00DBD8]
    assert found[4:8] == [0x408F276D, 0x41C83B0E, 0xA20BC7C6, 0x6D5451FD]
    assert found[8:] == np.random.Philox(key=77, counter=7).random_raw(4).tolist()


def test_random_floats_have_their_distributions(evaluate, tl):
    def draws(extremes):
        at = tl.arange(0, 4096)
        return (
            tl.uint_to_uniform_float(extremes),
            tl.rand(1, at),
            tl.randn(1, at),
            *tl.rand4x(1, at),
            *tl.randn4x(1, at),
        )

    ends, uniform, normal, *fours = evaluate(draws, np.array([0, 2**31 - 1, 2**31, 2**32 - 1], np.uint32))
    assert ends.tolist() == [0, 1 - 2**-24, 1 - 2**-24, 0]
    assert_array_equal([uniform, normal], fours[::4])
    assert_allclose(np.mean(fours, 1), [0.5] * 4 + [0] * 4, atol=0.05)
    assert_allclose(np.std(fours, 1), [12**-0.5] * 4 + [1] * 4, rtol=0.05)


def test_what_triton_refuses_and_what_kprof_lacks_are_named(evaluate, triton, tl, libdevice):
    for function, message in [
        (tl.exp, "exp takes fp32 or fp64, not fp16"),
        (libdevice.tanh, "libdevice.tanh takes fp32 or fp64, not fp16"),
        (lambda x: libdevice.pow(x), "takes 2 operands"),
        (lambda x: tl.fdiv(1, 2), "fdiv takes floats"),
        (lambda x: tl.rand(0.5, 0), "a seed is an integer"),
        (libdevice.j0, "does not have libdevice.j0"),
        (libdevice.add_rz, "does not have libdevice.add_rz"),
        (tl.inline_asm_elementwise, "does not have tl.inline_asm_elementwise"),
    ]:
        with pytest.raises(triton.CompilationError, match=message):
            evaluate(function, np.ones(4, np.float16))
