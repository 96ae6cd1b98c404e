"""Launch shapes, schedules and plans."""

import numpy as np
import pytest

from kprof import Tensor, ir
from kprof.trace.spans import Kind


def increment(threads=(8, 4)):
    b = ir.Builder("increment")
    width = b.size("width")
    out = b.buffer("out", "f32", (10, width))
    with b.domain(width, 10, threads=threads) as (x, y):
        out[y, x] += 1
    return b.finish()


def matmul(n=256):
    b = ir.Builder("matmul")
    left, right, out = (b.buffer(name, "f32", (n, n)) for name in ("left", "right", "out"))
    i, j, k = (b.axis(name, n) for name in "ijk")
    out[i, j] = b.contract(left[i, k], right[k, j], k)
    return b.finish()


def test_the_launch_shape_follows_from_the_schedule():
    assert ir.launch_shape(increment(), {"width": 33}) == ((5, 3, 1), (8, 4, 1))
    moved = ir.reschedule(increment(None), ir.Schedule(bindings={"y": "thread.z"}, tiles={"x": 4}))
    assert ir.launch_shape(moved, {"width": 33}) == ((9, 1, 1), (1, 1, 10))


@pytest.mark.parametrize(
    ("shape", "programs"),
    [
        ({}, 15),
        ({"grid": 1}, 1),
        ({"grid": (2, 2)}, 4),
        ({"grid": 40}, 40),
        ({"threads": (5, 10)}, 7),
        ({"threads": 64, "grid": 3}, 3),
    ],
)
def test_another_shape_changes_the_programs_and_leaves_no_element_out(capture, shape, programs):
    ir.run_oracle(increment(), 33, array := np.zeros((10, 33), np.float32), **shape)
    with capture(tile_values=True) as run:
        ir.launch(increment(), 33, out := Tensor(array), **shape)
        assert (out.numpy() == 2).all()
    spans = run.trace.detail(kernel := run.trace.kernels[-1])
    assert kernel.programs == programs and spans[spans["kind"] == Kind.WRITE]["bytes"].sum() == array.nbytes


def test_other_threads_give_the_program_built_with_them():
    assert ir.with_launch(increment(), threads=(1, 7)) == increment((1, 7))
    assert ir.with_launch(increment((1, 7)), threads=(8, 4)) == increment()


def test_a_snapshot_restores_a_schedule_and_the_body_never_changes():
    program = increment(None)
    schedules = [ir.Schedule(), ir.Schedule(bindings={"x": "grid.x"}), ir.Schedule(tiles={"x": 2}), ir.Schedule(grid=2)]
    variants = [ir.reschedule(program, schedule) for schedule in schedules]
    bodies, *others = map(set, zip(*(variant.fingerprints for variant in variants), strict=True))
    assert bodies == {program.fingerprints.body} and [len(each) for each in others] == [4, 4]
    for variant in variants:
        assert ir.reschedule(variants[1], ir.snapshot(variant)).fingerprints == variant.fingerprints


def row_per_program():
    return ir.reschedule(matmul(8), ir.Schedule(bindings={"i": "grid.x", "j": "thread.x"}))


@pytest.mark.parametrize(
    ("change", "words"),
    [
        (lambda: ir.launch(ir.Builder("unfinished")), "expected a program, .* not Builder"),
        (lambda: ir.with_launch(increment(), grid=0), "grid must be one to three positive integers"),
        (lambda: ir.with_launch(increment(), threads=(1, 1, 2)), "no axis is bound to thread.z"),
        (lambda: ir.with_launch(increment(), threads=(1024, 1024)), "passes the limit of 65536 threads"),
        (lambda: ir.with_launch(row_per_program(), threads=4), "thread.x is the axis j of 8; only a global id"),
        (lambda: ir.launch_shape(increment()), "it takes a size for each of width"),
        (lambda: ir.check_plan(matmul(), ir.Plan(tiles={"z": 4})), "no axis 'z' to schedule; it has i, j, k"),
        (lambda: ir.check_plan(matmul(), ir.Plan(tiles={"i": 0})), "axis i cannot have tiles of 0"),
        (lambda: ir.check_plan(matmul(), ir.Plan(tiles={"i": 1.5})), "must be an integer"),
        (lambda: ir.check_plan(row_per_program(), ir.Plan(tiles={"i": 2})), "axis i has a tile already"),
        (lambda: ir.check_plan(matmul(), ir.Plan(scratchpad_bytes=2**30)), "claims 1073741824 bytes of scratchpad"),
        (lambda: ir.check_plan(matmul(), ir.Plan(tiles={"i": 64}, scratchpad_bytes=64)), "it allows 64 B"),
        (
            lambda: ir.check_plan(matmul(512), ir.Plan(tiles=dict.fromkeys("ijk", 512)), device="npu"),
            r"needs 3.00 MiB of scratchpad, and a PE of npu has 1.00 MiB .* 1 × f32\[512, 512\] .* test_schedules.py",
        ),
    ],
)
def test_a_shape_or_a_plan_that_does_not_suit_says_why(change, words):
    with pytest.raises(ir.ProgramError, match=words):
        change()


def test_a_plan_cannot_cut_the_reduced_axis_of_a_program_with_loops():
    b = ir.Builder("looping")
    x, k = b.buffer("x", "f32"), b.axis("k", 8)
    with b.loop(2):
        x[k] = b.reduce("sum", x[k], k)
    with pytest.raises(ir.ProgramError, match="axis k cannot be cut into tiles, since the program has loops"):
        ir.check_plan(b.finish(), ir.Plan(tiles={"k": 4}))


def test_a_plan_is_made_and_checked_for_the_device_in_use(capture):
    with capture({"pe.scratchpad": "8 B"}):
        assert ir.make_plan(matmul()).tiles == {"i": 1, "j": 1, "k": 1}
        with pytest.raises(ir.ProgramError, match="does not fit"):
            ir.make_plan(matmul(), check=True)
        assert ir.make_plan(matmul(), device="npu", check=True).scratchpad_bytes > 8


def test_plans_drive_the_launch_and_the_stamp(capture):
    data = np.random.default_rng(0).integers(-3, 4, (256, 256)).astype(np.float32)
    with capture(tile_values=True) as run:
        made, budgeted = ir.make_plan(matmul()), ir.Plan(scratchpad_bytes=32 * 1024)
        for plan in (None, made, ir.Plan(tiles={"i": 128, "j": 32, "k": 64}, grid=5), budgeted):
            ir.launch(matmul(), Tensor(data), Tensor(data), out := Tensor.empty((256, 256), "f32"), plan=plan)
            assert (out.numpy() == data @ data).all()
        within = ir.check_plan(matmul(), budgeted)
    free, planned, mine, small = run.trace.kernels
    assert (planned.tiling, planned.programs) == (free.tiling, free.programs) and made.grid == (free.programs, 1, 1)
    gemms = (spans := run.trace.detail(mine))[spans["kind"] == Kind.GEMM]
    assert mine.programs == 5 and gemms[["m", "k", "n"]].tolist() == [(128, 64, 32)] * (2 * 8 * 4)
    assert within.scratchpad_bytes <= 32 * 1024 < made.scratchpad_bytes and small.programs == within.grid[0]
    assert len(run.trace.select("SELECT DISTINCT stamp FROM compiled")) == 4
