"""Whole programs as C, against the oracle, the simulator and NumPy."""

import contextlib
import functools
import math
import os
import re
import runpy
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest

import kprof
from kprof import Tensor, ir
from kprof.engine.compiler import kernel as compiled
from kprof.engine.compiler.c import kernel
from kprof.engine.compiler.c.kernel import NativeKernel
from kprof.engine.core.dtypes import as_dtype
from kprof.engine.core.errors import BuildError
from kprof.engine.hcq import native as measuring
from kprof.engine.native import toolchain

pytestmark = pytest.mark.skipif(toolchain.compiler() is None, reason="there is no C compiler")

TESTS = Path(__file__).parents[1]
random_case = runpy.run_path(str(TESTS / "ir" / "random_programs.py"))["random_case"]
Twins = runpy.run_path(str(TESTS / "tensor" / "test_random_graphs.py"))["Twins"]
SEEDS = int(os.environ.get("KPROF_SEEDS", 2))


@pytest.fixture
def only_c(monkeypatch):
    monkeypatch.setattr(kernel, "oracle", None)  # which a kernel would fall back on


@pytest.fixture
def tensors_in_c(capture, monkeypatch, only_c):
    """A recording in which C computes every kernel."""

    @contextlib.contextmanager
    def start():
        built = functools.cache(NativeKernel)
        with monkeypatch.context() as patch, capture():
            patch.setattr(compiled, "_on_oracle", lambda program, args: lambda: lambda: built(program)(args))
            yield
        assert built.cache_info().currsize

    return start


def flat(args):
    return [arg.reshape(-1) if isinstance(arg, np.ndarray) else arg for arg in args]


def numbers(*shape, dtype="f32"):
    return np.random.default_rng(shape).integers(-4, 5, shape).astype(as_dtype(dtype).dtype)


@pytest.mark.parametrize("seed", range(2, 2 + SEEDS))
def test_random_built_programs_agree_on_the_oracle_the_simulator_and_c(capture, seed):
    case = random_case(seed)
    ir.run_oracle(case.program, *(on_oracle := case.fresh()))
    NativeKernel(case.program)(flat(in_c := case.fresh()))
    with capture(tile_values=True):
        tensors = [Tensor(arg) if isinstance(arg, np.ndarray) else arg for arg in case.args]
        ir.launch(case.program, *tensors)
        simulated = [arg.numpy() if isinstance(arg, Tensor) else arg for arg in tensors]
    for results in (in_c, on_oracle, simulated):
        for result, expected in zip(results, case.expected, strict=True):
            np.testing.assert_array_equal(result, expected)


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_random_fused_programs_agree_on_the_oracle_the_simulator_and_c(capture, tensors_in_c, seed):
    for start in (tensors_in_c, capture, lambda: capture(tile_values=True)):
        with start():
            Twins(seed, [np.float64, np.int64][seed % 2]).run(20)  # each equals NumPy


@pytest.mark.parametrize("axis", [0, 2])
def test_a_masked_softmax_along_any_axis_computes_each_exp_once(tensors_in_c, monkeypatch, axis):
    sources, build = [], toolchain.build
    monkeypatch.setattr(toolchain, "build", lambda source, *rest: sources.append(source) or build(source, *rest))
    x = np.where(numbers(37, 3, 50) > 2, -np.inf, numbers(37, 3, 50) * 9)
    with tensors_in_c():
        got = Tensor(x).softmax(axis=axis).numpy()
    exps = np.exp(x.astype(float) - x.max(axis, keepdims=True))
    np.testing.assert_allclose(got, exps / exps.sum(axis, keepdims=True), rtol=5e-7)
    assert [len(re.findall(r"f32_exp\(v", source)) for source in sources] == [1]


@pytest.mark.parametrize("axis", [0, 1])
def test_long_f32_sums_are_rounded_once(tensors_in_c, axis):
    x = np.random.default_rng(0).random((2**19, 2), np.float32)
    with tensors_in_c():
        got = Tensor(x if axis == 0 else x.T.copy()).sum(axis=axis).numpy()
    assert got.tolist() == [np.float32(math.fsum(column)) for column in x.T.tolist()]


@pytest.mark.parametrize("dtype", ["f32", "bf16"])
def test_contractions_of_guarded_and_computed_operands_go_to_blas(only_c, monkeypatch, dtype):
    b = ir.Builder("contractions")
    left, right = b.buffer("left", dtype, (2, 5, 6)), b.buffer("right", dtype, (7, 6))
    plain, fused, n = b.buffer("plain", dtype, (5, 7, 2)), b.buffer("fused", dtype, (2, 5, 7)), b.size("n")
    h, i, j, k = b.axis("h", 2), b.axis("i", 5), b.axis("j", 7), b.axis("k", 6)
    plain[i, j, h] = b.contract(left[h, i, k], right[j, 5 - k], k)
    with b.guard(k < n):
        guarded = right[j, k]
    fused[h, i, j] = b.contract(guarded, left[h, i, k] * 2, k) + 1
    x, y, outs = numbers(2, 5, 6, dtype=dtype), numbers(7, 6, dtype=dtype), numbers(2, 70, dtype=dtype)
    calls, matmul = [], np.matmul
    monkeypatch.setattr(np, "matmul", lambda *args, out: calls.append(matmul(*args, out=out)))
    NativeKernel(b.finish())([x.ravel(), y.ravel(), *outs, 4])
    x, y, outs = x.astype(float), y.astype(float), outs.astype(float)
    np.testing.assert_array_equal(outs[0], np.einsum("hik,jk->ijh", x, y[:, ::-1]).ravel())
    np.testing.assert_array_equal(outs[1], np.einsum("hik,jk->hij", 2 * x[..., :4], y[:, :4]).ravel() + 1)
    assert len(calls) == 2


def doubling(name="doubling", src="src", dst="dst", size="n", guarded=True):
    b = ir.Builder(name)
    source, target, n = b.buffer(src, "f32"), b.buffer(dst, "f32"), b.size(size)
    i = b.global_id(n, 64)
    with b.guard(i < n) if guarded else contextlib.nullcontext():
        target[i] = source[i] * 2
    return b.finish()


def test_one_build_serves_every_size_and_alignment(only_c):
    native, memory = NativeKernel(doubling()), numbers(400)
    for n in (1, 63, 64, 65, 333):
        dst = np.zeros(n + 3, np.float32)
        native([memory[1 : n + 1], dst[1:-2], n])
        assert dst.tolist() == [0, *(memory[1 : n + 1] * 2), 0, 0]


def test_an_empty_axis_does_nothing():
    NativeKernel(doubling())([numbers(3), dst := np.zeros(3, np.float32), 0])
    assert not dst.any()


def test_buffers_may_overlap(only_c):
    native = NativeKernel(doubling())
    for src, dst in ((0, 0), (0, 1), (1, 0), (0, 199)):
        memory, expected = numbers(400), numbers(400)
        native([memory[src : src + 200], memory[dst : dst + 200], 200])
        expected[dst : dst + 200] = expected[src : src + 200] * 2
        np.testing.assert_array_equal(memory, expected)


@pytest.mark.parametrize("fails", [False, True])
def test_a_build_for_arguments_that_overlap_is_not_timed(capture, monkeypatch, fails):
    events, build, clock = [], toolchain.build, time.perf_counter_ns

    def building(*args):
        events.append("build")
        if fails and events.count("build") == 2:
            raise BuildError("no room")
        return build(*args)

    monkeypatch.setattr(toolchain, "build", building)
    monkeypatch.setattr(measuring, "time", SimpleNamespace(perf_counter_ns=lambda: events.append("clock") or clock()))
    with pytest.raises(BuildError, match="no room") if fails else contextlib.nullcontext(), capture(device="cpu"):
        ir.launch(doubling(), x := Tensor(numbers(8)), x, 8)
        assert x.tolist() == (2 * numbers(8)).tolist()
    assert [events[:at].count("clock") % 2 for at, event in enumerate(events) if event == "build"] == [0, 0]


def test_threads_may_share_a_kernel(only_c):
    b = ir.Builder("centred")
    x, y, k = b.buffer("x", "f64"), b.buffer("y", "f64"), b.axis("k", 50_000)
    y[k] = (root := b.apply("sqrt", x[k])) - b.reduce("max", root, k)
    native = NativeKernel(b.finish())

    def run(seed):
        native([given := np.random.default_rng(seed).random(50_000), out := np.empty(50_000)])
        return np.array_equal(out, np.sqrt(given) - np.sqrt(given).max())

    with ThreadPoolExecutor(4) as pool:
        assert all(pool.map(run, range(40)))


@pytest.mark.parametrize("width", [4, 8])
def test_guarded_loads_in_short_rows_keep_their_own_guards(only_c, width):
    b = ir.Builder("short_rows")
    masks, x, y = (b.buffer(name, "i64", (64, width)) for name in ("masks", "x", "y"))
    at = b.axis("i", 64), b.axis("j", width)
    with b.guard(masks[at] > 0):
        picked = x[at]
    y[at] = picked
    given, out = numbers(2, 64 * width, dtype="i64"), np.zeros(64 * width, np.int64)
    NativeKernel(b.finish())([*given, out])
    np.testing.assert_array_equal(out, np.where(given[0] > 0, given[1], 0))


def test_the_last_lane_of_a_scatter_wins(tensors_in_c):
    picks, values, expected = np.array([[1, 2, 1], [2, 0, -3]]), numbers(3, 2).T, np.zeros(4, np.float32)
    expected[picks] = values.copy()
    with tensors_in_c():
        got = Tensor(np.zeros(4, np.float32))
        got[Tensor(picks)] = Tensor(values.T).T
        assert got.tolist() == expected.tolist()


def chasing(wrap=False):
    """Each trip stores an index that the next one loads through."""
    b = ir.Builder("chasing")
    links, at, i = b.buffer("links", "i32"), b.buffer("at", "i32"), b.axis("i", 2)
    with b.loop(3):
        at[i] = links[b.wrap(at[i], 4) if wrap else at[i]]
    return b.finish()


def counted():
    b = ir.Builder("counted")
    counts, x, i = b.buffer("counts", "i64"), b.buffer("x", "i32"), b.axis("i", 2)
    with b.loop(counts[i], estimate=2) as trip:
        x[2 * trip + i] = x[2 * trip + i] ** x[2 * trip + i]
    return b.finish()


FAULTS = {
    "affine": (lambda: doubling(guarded=False), lambda: [numbers(100), numbers(128), 100]),
    "guarded": (doubling, lambda: [numbers(100), numbers(99), 100]),
    "huge": (doubling, lambda: [numbers(0), numbers(0), 10**5]),
    "indexed after a store": (chasing, lambda: [np.int32([1, 2, 3, -1]), np.int32([0, 1]) + 1]),
    "wrapped after a store": (lambda: chasing(wrap=True), lambda: [np.int32([1, -1, 0, 4]), np.int32([0, 1])]),
    "counted": (counted, lambda: [np.int64([1, 9]), np.full(8, 2, np.int32)]),
    "negative power": (counted, lambda: [np.int64([2, 2]), np.int32([2, 2, 2, -1])]),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_is_the_oracles_and_nothing_outside_is_touched(fault):
    program, args = FAULTS[fault][0](), FAULTS[fault][1]
    with pytest.raises((kprof.OutOfBounds, ValueError)) as expected:
        ir.run_oracle(program, *args())
    padded = [np.pad(arg, 64) if isinstance(arg, np.ndarray) else arg for arg in args()]
    with pytest.raises(expected.type, match=re.escape(str(expected.value))):
        NativeKernel(program)([arg[64:-64] if isinstance(arg, np.ndarray) else arg for arg in padded])
    assert not any(arg[:64].any() or arg[-64:].any() for arg in padded if isinstance(arg, np.ndarray))


def test_a_read_only_array_is_not_written():
    dst = np.zeros(8, np.float32)
    dst.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        NativeKernel(doubling())([numbers(8), dst, 8])


def test_no_name_reaches_the_c():
    names = '*/ #error "k', "int", "p0[0]; }\n//\\", "n0 + 1"
    assert NativeKernel(doubling(*names)).source == NativeKernel(doubling()).source


def test_a_failed_build_names_the_kernel(monkeypatch):
    monkeypatch.setenv("CC", "false")
    with pytest.raises(BuildError, match=r"cannot build the kernel doubling: `false .*status 1"):
        NativeKernel(doubling())
