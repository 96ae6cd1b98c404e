"""Every op on every dtype, at the edges of its range, against NumPy."""

import itertools
import math

import numpy as np
import pytest

from kprof import ir
from kprof.engine.compiler.c.kernel import NativeKernel
from kprof.engine.core import ops
from kprof.engine.core.dtypes import as_dtype
from kprof.engine.ir import oracle
from kprof.engine.native import toolchain

pytestmark = pytest.mark.skipif(toolchain.compiler() is None, reason="there is no C compiler")

NAMES = ("bool", "i8", "i16", "i32", "i64", "u8", "u16", "u32", "u64", "f16", "bf16", "f32", "f64")
DTYPES = [as_dtype(name) for name in NAMES]
INEXACT = ("exp", "log", "sin", "cos", "tanh", "erf", "sigmoid", "pow", "tan", "asin", "acos", "atan")
EDGES = 32


def edges(dtype):
    if dtype.kind == "f":
        info = pytest.importorskip("ml_dtypes").finfo(dtype.dtype)
        sizes = [0, info.smallest_subnormal, info.tiny, info.max, np.inf, 0.1, 0.5, 1, 2, 3, 7.5, 88.5, 100, 65519.9]
        values = [*sizes, *(-float(size) for size in sizes), np.nan, 1 + 2**-11 + 2**-40, 2**31, 2**63]
        return np.array([float(value) for value in values]).astype(dtype.dtype)
    bits = 8 * dtype.itemsize
    sizes = [0, 1, 2, 3, 7, bits - 1, bits, bits + 1, 100, 2049, 2**24 + 1, 2 ** (bits - 1) - 1, 2 ** (bits - 1)]
    values = np.array([sign * size % 2**64 for size in sizes for sign in (1, -1)], np.uint64)
    return np.resize(values.astype(dtype.dtype), EDGES)


def table(inputs, compute):
    """Each value that `compute` makes from elements of the inputs, as C gives it and as the oracle does."""
    b, length = ir.Builder("table"), len(inputs[0])
    i = b.axis("i", length)
    values = compute(b, *(b.load(b.buffer(f"in{nth}", array.dtype), i) for nth, array in enumerate(inputs)))
    for name, value in values.items():
        b.store(b.buffer(name, value.dtype), i, value)
    program = b.finish()
    got, wanted = ([np.zeros(length, value.dtype.dtype) for value in values.values()] for _ in range(2))
    NativeKernel(program)([*inputs, *got])
    ir.run_oracle(program, *inputs, *wanted)
    return zip(values, got, wanted, strict=True)


def ulps(got, wanted):
    """How many floats apart they are. Zeros of unlike sign are 1 apart, and NaNs 0."""
    assert (np.isnan(got) == np.isnan(wanted)).all()
    a, b = (x[~np.isnan(got)].view(f"i{x.itemsize}") for x in (got, wanted))
    a, b = (np.where(x < 0, x ^ np.iinfo(x.dtype).max, x).astype(np.int64) for x in (a, b))
    return np.abs(a - b).max(initial=0)


def takes(name, *types):
    try:
        return ops.signature(name, *types)[:-1] == types
    except TypeError:
        return False


@pytest.fixture(autouse=True)
def _only_c(monkeypatch):
    monkeypatch.delattr(oracle, "begin")  # which a kernel would fall back on
    with np.errstate(all="ignore"):
        yield


@pytest.mark.parametrize("dtype", DTYPES, ids=NAMES)
def test_every_op_and_cast_equals_numpys(dtype):
    def compute(b, x, y):
        found = {f"to {target}": x.astype(target) for target in DTYPES}
        for name, op in ops.ELEMENTWISE.items():
            operands = (x > y, x, y)[-op.arity :]
            if name == "pow" and dtype.kind == "i":
                operands = x, b.apply("maximum", y, 0)
            if takes(name, *(operand.dtype for operand in operands)):
                found[name] = b.apply(name, *operands)
        return found | {f"pow {n}": x**n for n in (-2, 2, 3) if dtype.kind == "f"}

    x, y = np.repeat(edges(dtype), EDGES), np.tile(edges(dtype), EDGES)
    for name, got, wanted in table([x, y], compute):
        if as_dtype(got.dtype).kind == "f":
            either_zero = name in ("maximum", "minimum")  # NumPy's choice between 0 and -0 depends on the CPU
            got, wanted = (v + v.dtype.type(0) if either_zero else v for v in (got, wanted))
            assert ulps(got, wanted) <= (0 if not name.startswith(INEXACT) else 4 if got.itemsize > 2 else 1), name
            continue
        if name.startswith("to") and dtype.kind == "f" and got.dtype != bool:  # outside the range, NumPy has no rule
            info = np.iinfo(got.dtype)
            got, wanted = (v[[info.min <= float(each) <= info.max for each in x]] for v in (got, wanted))
        np.testing.assert_array_equal(got, wanted, name)


def test_signed_and_unsigned_integers_compare_by_value():
    x, y = np.repeat(edges(as_dtype("i64")), EDGES), np.tile(edges(as_dtype("u64")), EDGES)
    for name, got, wanted in table([x, y], lambda b, x, y: {"lt": x < y, "ge": y >= x, "eq": b.apply("eq", x, y)}):
        np.testing.assert_array_equal(got, wanted, name)


@pytest.mark.parametrize("name", ["f16", "bf16"])
def test_half_floats_round_to_even_at_every_boundary(name):
    halves = np.tile(np.arange(2**16, dtype=np.uint16).view(as_dtype(name).dtype), 3)
    wide = halves.astype(np.float32)
    ties = wide / 2 + np.roll(wide, -1) / 2
    near = (ties.view(np.int32) + np.repeat(np.int32([-1, 0, 1]), 2**16)).view(np.float32)
    for _, got, wanted in table([halves, near], lambda b, h, x: {"up": h.astype("f32"), "down": x.astype(name)}):
        assert ulps(got, wanted) == 0


def test_f32_functions_are_within_three_ulps_of_the_truth():
    rng = np.random.default_rng(0)
    x = np.concatenate([np.arange(0, 2**32, 65521).astype(np.uint32).view(np.float32), rng.normal(0, 2, 2**16)])
    x = x.astype(np.float32)
    truths = {"exp": np.exp, "log": np.log, "tanh": np.tanh, "erf": np.vectorize(math.erf)}
    for name, got, _ in table([x], lambda b, x: {op: b.apply(op, x) for op in truths}):
        assert ulps(got, truths[name](x.astype(np.float64)).astype(np.float32)) <= 3, name


@pytest.mark.parametrize("name", ["bool", "i8", "u32", "i64", "f16", "f32", "f64"])
def test_reductions_equal_numpys(name):
    dtype, b = as_dtype(name), ir.Builder("reductions")
    i, k = b.axis("i", 3 * EDGES), b.axis("k", 40)
    element = b.load(b.buffer("x", dtype), i * 40 + k)
    for reduction in ops.REDUCTIONS:
        b.store(b.buffer(reduction, dtype), i, b.reduce(reduction, element, k))
    rows = [np.full(40, fill).astype(dtype.dtype) for fill in (-1, 0, 1) for _ in range(EDGES)]
    for nth, (row, edge) in enumerate(zip(rows, itertools.cycle(edges(dtype)))):
        row[nth % 40] = edge
    x, outs = np.array(rows), [np.zeros(len(rows), dtype.dtype) for _ in ops.REDUCTIONS]
    NativeKernel(b.finish())([x.ravel(), *outs])
    for reduction, got in zip(ops.REDUCTIONS, outs, strict=True):
        wanted = ops.reduce(reduction, x, (1,), dtype).ravel()
        if reduction == "sum" and dtype.kind == "f":
            np.testing.assert_allclose(got, wanted, rtol=4 * np.finfo(got.dtype).eps)
        else:
            np.testing.assert_array_equal(got, wanted, reduction)
