"""What the builder offers, against NumPy and against fusion."""

import dataclasses

import numpy as np
import pytest

import kprof
from kprof import Tensor, ir
from kprof.engine.compiler import emit
from kprof.engine.compiler.kernel import Compiler
from kprof.engine.sim.device import load_device
from kprof.trace.spans import Kind
from kprof.trace.writer import Recorder


@pytest.fixture(params=["oracle", "whole", "tiles"])
def run(request, capture):
    """Runs a program on arrays, in place, in each of the three ways."""

    def on_the_pes(program, *args, scratchpad="1 MiB"):
        with capture({"pe.scratchpad": scratchpad}, tile_values=request.param == "tiles"):
            given = [Tensor(arg) if isinstance(arg, np.ndarray) else arg for arg in args]
            ir.launch(program, *given)
            for arg, tensor in zip(args, given, strict=True):
                if tensor is not arg:
                    arg[...] = tensor.numpy()

    return on_the_pes if request.param != "oracle" else lambda program, *args, **_: ir.run_oracle(program, *args)


def floats(*shape):
    return np.random.default_rng(sum(shape)).integers(-9, 10, shape).astype(np.float32)


def commands(capture, program, *args, **options):
    """The PE commands of a launch, by kind."""
    with capture(**options) as recording:
        ir.launch(program, *(Tensor(arg) if isinstance(arg, np.ndarray) else arg for arg in args))
    kernel = recording.trace.kernels[-1]
    spans = np.sort(recording.trace.detail(kernel), order=["program", "start_ps"])
    return kernel, {kind: spans[spans["kind"] == kind] for kind in Kind}


def matmul_add(b):
    a, w, bias, out = (
        b.buffer(*each)
        for each in zip(["in0", "in1", "in2", "out"], ["f32"] * 4, [(8, 16), (16, 4), 4, (8, 4)], strict=True)
    )
    i, j, k = b.axis("i0", 8), b.axis("i1", 4), b.axis("k0", 16)
    out[i, j] = b.contract(a[i, k], w[k, j], k) + bias[j]
    return Tensor(floats(8, 16)) @ Tensor(floats(16, 4)) + Tensor(floats(4))


def softmax(b):
    x, out = b.buffer("in0", "f32", (8, 16)), b.buffer("out", "f32", (8, 16))
    i, k = b.axis("i0", 8), b.axis("k0", 16)
    powers = b.apply("exp", (row := x[i, k]) - b.reduce("max", row, k))
    out[i, k] = powers / b.reduce("sum", powers, k)
    return Tensor(floats(8, 16)).softmax()


def gather(b):
    picks, table, out = b.buffer("in0", "i64", 3), b.buffer("in1", "f32", (16, 4)), b.buffer("out", "f32", (3, 4))
    i, j = b.axis("i0", 3), b.axis("i1", 4)
    out[i, j] = table[b.wrap(picks[i], 16), j]
    return Tensor(floats(16, 4))[Tensor([1, -2, 3])]


@pytest.mark.parametrize("write", [matmul_add, softmax, gather])
def test_it_makes_the_same_programs_as_fusion(capture, monkeypatch, write):
    fused, make = [], emit.Fused
    monkeypatch.setattr(emit, "Fused", lambda program, *rest: fused.append(program) or make(program, *rest))
    with capture():
        write(b := ir.Builder("by hand")).realize()
    assert b.finish().fingerprints == fused[-1].fingerprints


@pytest.mark.parametrize("threads", [None, (4, 2, 3)])
def test_a_domain_reaches_each_point_once(run, threads):
    b = ir.Builder("points")
    width, out = b.size("width"), b.buffer("out", "i64")
    with b.domain(width, 5, 2, threads=threads) as (x, y, z):
        out.view((2, 5, width))[z, y, x] += 100 * z + 10 * y + x
    run(b.finish(), 7, result := np.ones((2, 5, 7), np.int64))
    assert (result == 1 + np.tensordot([100, 10, 1], np.indices((2, 5, 7)), 1)).all()


def test_views_have_offsets_and_strides(run):
    b = ir.Builder("corner")
    src, dst, skip = b.buffer("src", "f32"), b.buffer("dst", "f32", (3, 2)), b.scalar("skip", "i32")
    with b.domain(2, 3) as (x, y):
        dst[y, x] = src.view((4, 6), offset=skip).view((3, 2), offset=2, strides=(-1, 12))[y, x]
    run(b.finish(), source := floats(5, 6), result := floats(3, 2), 6)
    assert (result == source[1::2, 2::-1].T).all()


def test_a_vector_guard_masks_the_tail(run):
    b = ir.Builder("quads")
    n = b.size("n")
    x, sums, seconds = b.buffer("x", "f32", n), b.buffer("sums", "f32"), b.buffer("seconds", "f32")
    i = b.axis("i", 3, on="thread.x")
    with b.guard(4 * i + b.lanes(4) < n):
        quad = b.load(x, 4 * i, lanes=4)
        x[4 * i] = quad * b.vector(b.const(1, "f32"), 2, 3, 4)
    sums[i], seconds[i] = quad.sum(), quad[1]
    data, totals, picked = floats(10), floats(3), floats(3)
    before = np.pad(data, (0, 2)).reshape(3, 4)
    run(b.finish(), 10, data, totals, picked)
    assert (data == (before * [1, 2, 3, 4]).ravel()[:10]).all()
    assert (totals == before.sum(1)).all() and (picked == before[:, 1]).all()


@pytest.mark.parametrize(
    "extent", [lambda n: (n + 3) // 4, lambda n: -(-n // 4), lambda n: 1 + n // 2 // 3, lambda n: n // 3 - 1]
)
def test_an_extent_may_be_a_quotient(run, extent):
    b = ir.Builder("quotient")
    n, out = b.size("n"), b.buffer("out", "i64")
    out[b.global_id(covering=extent(n), threads=2)] = 1
    for threads, size in ((2, 0), (1, 8), (1, 9), (3, 13)):
        run(ir.with_launch(b.finish(), threads=threads), size, result := np.zeros(9, np.int64))
        assert result.sum() == max(0, -(-extent(size) // threads) * threads)


def test_a_numpy_number_may_be_on_the_left():
    b = ir.Builder("left")
    x, i = b.buffer("x", "f32"), b.axis("i", 3)
    with b.guard(np.int64(0) < i):
        x[i] = np.float32(2) - x[i]
    ir.run_oracle(b.finish(), result := np.float32([5, 6, 7]))
    assert result.tolist() == [5, -4, -5]


def test_an_argument_of_the_same_rank_must_have_the_declared_shape(run):
    b = ir.Builder("shaped")
    b.buffer("x", "f32", (b.size("rows"), 3))[1, 0] = 99
    with pytest.raises(ir.ProgramError, match=r"x must have the shape \(2, 3\), not \(3, 2\)"):
        run(b.finish(), 2, floats(3, 2))
    run(b.finish(), 2, flat := floats(6))
    assert flat[3] == 99


def test_a_small_scratchpad_that_makes_millions_of_commands_is_warned_of_once(this_line):
    compiler = Compiler(load_device("npu", {"pe.scratchpad": "64 B"}), Recorder())
    b = ir.Builder("large")
    n, x, out = b.size("n"), b.buffer("x", "f32"), b.buffer("out", "f32")
    i, j, k = (b.axis(name, n) for name in "ijk")
    out[i * n + j] = b.contract(x[i * n + k], x[k * n + j], k)
    program, line = b.finish(), this_line()
    with pytest.warns(RuntimeWarning, match="a scratchpad of 64 B cuts it into about .* million PE commands") as caught:
        for size in (8, 256, 512):
            compiler.kernel(program, [size, None, None])
    assert [(each.lineno, "of 256" in str(each.message)) for each in caught] == [(line, True)]


def test_a_load_is_not_changed_by_a_later_store_and_sees_earlier_trips(run):
    b = ir.Builder("running_sum")
    rows, firsts = b.buffer("rows", "f32", (5, 9)), b.buffer("firsts", "f32", 5)
    i = b.axis("i", 5)
    last = rows[i, 8]
    with b.loop(8) as k:
        rows[i, k + 1] += rows[i, k]
    firsts[i] = last
    data, kept = floats(5, 9), floats(5)
    before = data.copy()
    run(b.finish(), data, kept)
    assert (data == before.cumsum(1)).all() and (kept == before[:, 8]).all()


def test_variables_swap_and_threads_leave_a_loop_early(run):
    b = ir.Builder("gcd")
    xs, ys, out = (b.buffer(name, "i32", 50) for name in ("xs", "ys", "out"))
    with b.domain(50, threads=16) as (i,):
        x, y = b.variable(xs[i]), b.variable(ys[i])
        with b.loop(20):
            with b.guard(y.value == 0):
                out[i] += x.value
                b.return_()
            x.value, y.value = y.value, x.value % y.value
        out[i] = -1
    first, second = np.random.default_rng(0).integers(0, 1000, (2, 50), np.int32)
    run(b.finish(), first, second, result := np.zeros(50, np.int32))
    assert (result == np.gcd(first, second)).all()


def blocked_matmul():
    b = ir.Builder("blocked")
    blocks = b.size("blocks")
    left, right = b.buffer("left", "f32", (8, 16 * blocks)), b.buffer("right", "f32", (16 * blocks, 8))
    out, total = b.buffer("out", "f32", (8, 8)), b.variable(0, "f32")
    i, j, k = b.axis("i", 8, "thread.y"), b.axis("j", 8, "thread.x"), b.axis("k", 16)
    with b.loop(blocks, "block") as block:
        total.value += b.contract(left[i, 16 * block + k], right[16 * block + k, j], k)
    out[i, j] = total.value
    return b.finish()


@pytest.mark.parametrize("blocks", [0, 3])
def test_a_loop_can_hold_a_contraction(run, blocks):
    left, right, out = floats(8, 16 * blocks), floats(16 * blocks, 8), floats(8, 8)
    run(blocked_matmul(), blocks, left, right, out)
    assert (out == left @ right).all()


def test_a_loop_is_not_unrolled_and_issues_its_commands_on_each_trip(capture):
    kernel, issued = commands(capture, blocked_matmul(), 3, floats(8, 48), floats(48, 8), floats(8, 8))
    assert issued[Kind.READ][["arg", "offset", "bytes"]].tolist() == [
        read for block in range(3) for read in ((0, 64 * block, 512), (1, 512 * block, 512))
    ]
    assert [len(issued[kind]) for kind in (Kind.GEMM, Kind.MATH, Kind.WRITE)] == [3, 3, 1]
    assert (kernel.flops, kernel.bytes) == (2 * 8 * 8 * 48, 4 * (2 * 8 * 48 + 64))
    assert ir.format_program(blocked_matmul()).splitlines()[4:] == [
        "  %0: f32 = 0.0",
        "  %1: f32 = variable(%0)",
        "  %2: i64 = blocks",
        "  %3: bool = loop block < %2",
        "    %4: f32 = read(%1)",
        "    %5: f32 = left[16*blocks*i + k + 16*block]",
        "    %6: f32 = right[j + 8*k + 128*block]",
        "    %7: f32 = contract(%5, %6) over k",
        "    %8: f32 = add(%4, %7)",
        "    %1 <- %8",
        "  end",
        "  %11: f32 = read(%1)",
        "  out[8*i + j] = %11",
        "  return",
    ]


@pytest.mark.parametrize("count", [0, 2, 9])
def test_a_loaded_count_is_costed_at_its_estimate(capture, count):
    b = ir.Builder("counted")
    counts, out = b.buffer("counts", "i32"), b.buffer("out", "f32")
    with b.loop(counts[0], estimate=4) as k:
        out[k] = 1
    kernel, issued = commands(capture, b.finish(), np.array([count], np.int32), floats(9), tile_values=True)
    assert kernel.estimated and len(issued[Kind.WRITE]) == 4


def test_a_count_that_a_guard_rules_out_is_not_waited_for(run):
    b = ir.Builder("sentinel")
    counts, i = b.buffer("counts", "i64", 2), b.axis("i", 2)
    with b.guard((count := counts[i]) < 10), b.loop(count, estimate=1):
        counts[i] += 1
    run(b.finish(), given := np.array([3, 2**62]))
    assert given.tolist() == [6, 2**62]


def test_a_vector_load_is_one_contiguous_read(capture):
    b = ir.Builder("copy4")
    src, dst = b.buffer("src", "f32"), b.buffer("dst", "f32")
    i = b.global_id(64, 32)
    dst[4 * i] = b.load(src, 4 * i, lanes=4)
    _, issued = commands(capture, b.finish(), floats(256), floats(256))
    assert issued[Kind.READ][["offset", "bytes"]].tolist() == [(0, 512), (512, 512)]


def test_long_rows_are_chunked_only_where_that_keeps_the_result(run, capture):
    def program(reverse):
        b = ir.Builder("centre")
        x, i, k = b.buffer("x", "f32", (2, 600)), b.axis("i", 2), b.axis("k", 600)
        x[i, k] = (row := x[i, 599 - k if reverse else k]) - b.reduce("max", row, k)
        return b.finish()

    before = floats(2, 600)
    run(program(False), data := before.copy(), scratchpad="1 KiB")
    assert (data == before - 9).all()
    run(program(True), data := before.copy())
    assert (data == before[:, ::-1] - 9).all()
    with pytest.raises(kprof.OutOfMemory, match="made again after a store"), capture({"pe.scratchpad": "1 KiB"}):
        ir.launch(program(True), Tensor(before))


def test_an_empty_axis_has_no_threads_and_an_empty_reduction_gives_its_identity(run):
    b = ir.Builder("empty")
    threads, depth, out = b.size("threads"), b.size("depth"), b.buffer("out", "f32", 1)
    b.axis("i", threads - 1)
    out[0] = b.reduce("max", (k := b.axis("k", depth)).astype("f32"), k)
    for sizes, expected in (((0, 3), 7), ((1, 3), 7), ((2, 3), 2), ((2, 0), -np.inf)):
        run(b.finish(), *sizes, result := np.full(1, 7, np.float32))
        assert result[0] == expected


def test_it_can_have_as_many_axes_as_the_limit_says(run):
    b = ir.Builder("many")
    out, i = b.buffer("out", "i32"), b.axis("i", 4)
    for _ in range(ir.Limits().axes - 1):
        with b.loop(i):
            out[i % 4] += 1
    run(b.finish(), result := np.zeros(4, np.int32))
    assert result.tolist() == [0, 59, 118, 177]


def test_names_are_only_text(run):
    def program(name, offset):
        b = ir.Builder(name)
        size, out = b.size(name), b.buffer(name + "'", "i64")
        with b.loop(2, name) as k:
            out[b.axis(name + "'", 1) + k] = size if offset else k * 0 + 2
        return b.finish()

    hostile = program("*/ %s {0} \n\x1b[2J\udc80", True)
    run(hostile, 5, result := np.zeros(2, np.int64))
    assert result.tolist() == [5, 5]
    assert len((lines := ir.format_program(hostile)).splitlines()) == len(hostile.ops) + 2 and "\x1b" not in lines
    assert program("2", True).fingerprints.body != program("2", False).fingerprints.body
    assert dataclasses.replace(hostile, name="other", lines=()).fingerprints == hostile.fingerprints
