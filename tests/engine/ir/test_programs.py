import dataclasses
import subprocess
import sys

import numpy as np
import pytest

import kprof
from kprof import Tensor, ir
from kprof.engine.ir.program import Bind
from kprof.engine.ir.verifier import verify
from kprof.trace.spans import Kind


def guarded_copy(threads=64, guarded=True):
    b = ir.Builder("guarded_copy")
    src, dst, n = b.buffer("src", "f32"), b.buffer("dst", "f32"), b.size("n")
    i = b.global_id(n, threads)
    with b.guard(i < n if guarded else i >= 0):
        b.store(dst, i, b.load(src, i))
    return b.finish()


def test_the_oracle_runs_a_per_thread_program():
    src, dst = np.arange(100, dtype=np.float32), np.full(128, -1, np.float32)
    ir.run_oracle(guarded_copy(), src, dst, 100)
    assert dst.tolist() == [*range(100), *[-1] * 28]


@pytest.mark.parametrize("tile_values", [False, True])
def test_the_pes_run_the_same_program_and_move_only_the_active_lanes(capture, tile_values):
    with capture(tile_values=tile_values) as run:
        dst = Tensor.full(1100, -1.0)
        ir.launch(guarded_copy(), Tensor(np.arange(1050, dtype=np.float32)), dst, 1050)
        assert dst.tolist() == [*range(1050), *[-1] * 50]
    kernel = run.trace.kernels[-1]
    writes = np.sort((spans := run.trace.detail(kernel))[spans["kind"] == Kind.WRITE], order="program")
    assert (kernel.name, kernel.programs) == ("guarded_copy", 17)
    assert writes["bytes"].tolist() == [256] * 16 + [26 * 4]
    assert writes["offset"].tolist() == [256 * program for program in range(17)]


@pytest.mark.parametrize("tile_values", [False, True])
def test_scalars_and_loaded_indexes_work_on_a_queue(capture, tile_values):
    b = ir.Builder("scaled_pick")
    table, picks, out = b.buffer("table", "f32", 8), b.buffer("picks", "i32", 4), b.buffer("out", "f32", 4)
    scale, i = b.scalar("scale", "f32"), b.axis("i", 4)
    pick = b.load(picks, i)
    with b.guard(pick >= 0):
        b.store(out, 3 - i, b.load(table, pick) * scale + 1)
    with capture(tile_values=tile_values) as run:
        result = Tensor.zeros(4)
        args = Tensor.arange(8, dtype="f32"), Tensor([7, -1, 2, 0], "i32"), result, 0.5
        kprof.Queue("compute").launch(b.finish(), None, *args).submit()
    assert result.tolist() == [1, 2, 0, 4.5]
    assert run.trace.kernels[-1].estimated


def test_without_its_guard_the_copy_is_out_of_bounds():
    with pytest.raises(kprof.OutOfBounds, match=r"load of src\[100\] is outside its 100 elements, at test_programs.py"):
        ir.run_oracle(guarded_copy(guarded=False), np.zeros(100, np.float32), np.zeros(128, np.float32), 100)


@pytest.mark.parametrize(
    ("args", "words"),
    [
        ((np.zeros(4, np.float32),), r"takes 3 arguments \(src, dst, n\)"),
        ((np.zeros(4), np.zeros(4, np.float32), 4), "src must be a buffer of f32, not float64"),
        ((np.zeros(4, np.float32), np.zeros(8, np.float32)[::2], 4), "dst must be a contiguous"),
        ((np.zeros(4, np.float32), np.zeros(4, np.float32), 1.5), "n must be a size"),
    ],
)
def test_a_wrong_argument_is_named(args, words):
    with pytest.raises(ir.ProgramError, match=words):
        ir.run_oracle(guarded_copy(), *args)


def test_the_printer_shows_the_schedule_and_the_body():
    assert ir.format_program(guarded_copy()).splitlines() == [
        "kernel guarded_copy(src: f32[?], dst: f32[?], n: size):",
        "  axis program_x < ceil(n / 64) on grid.x",
        "  axis thread_x < 64 on thread.x",
        "  %0: i64 = 64*program_x + thread_x",
        "  %1: i64 = n",
        "  %2: bool = lt(%0, %1)",
        "  %3: f32 = src[64*program_x + thread_x] if %2",
        "  dst[64*program_x + thread_x] = %3 if %2",
        "  return",
    ]


def with_op(program, position, **changes):
    ops = list(program.ops)
    ops[position] = ops[position]._replace(**changes)
    return dataclasses.replace(program, ops=tuple(ops))


@pytest.mark.parametrize(
    ("damage", "words"),
    [
        (lambda p: with_op(p, 2, args=(0, 3)), r"op %2 \(lt\) at test_programs.py:\d+ uses %3, which is not a value"),
        (lambda p: with_op(p, 4, args=(0,)), r"op %4 \(store\) .* needs f32, and was given i64"),
        (lambda p: with_op(p, 3, guard=1), "guard of type i64"),
        (lambda p: with_op(p, 3, param=2), "needs a buffer parameter"),
        (lambda p: with_op(p, 2, name="frobnicate"), "is not an op"),
        (lambda p: dataclasses.replace(p, ops=p.ops[:-1]), "does not end with a return"),
        (lambda p: dataclasses.replace(p, schedule=(*p.schedule, Bind(0, "grid.y"))), "axis program_x is bound twice"),
        (lambda p: dataclasses.replace(p, params=p.params[:2]), "uses the size 'n', which is not a parameter"),
    ],
)
def test_the_verifier_names_the_op_and_the_line(damage, words):
    with pytest.raises(ir.ProgramError, match=words):
        verify(damage(guarded_copy()))


def test_the_builder_does_not_mix_types_silently(this_line):
    b = ir.Builder("mixed")
    i = b.axis("i", 4)
    _, line = b.load(b.buffer("a", "f32"), i) + b.load(b.buffer("c", "i32"), i), this_line()
    with pytest.raises(ir.ProgramError, match=rf"\(add\) at test_programs.py:{line} cannot make"):
        b.finish()


def test_a_new_schedule_leaves_the_bodys_fingerprint():
    program = guarded_copy()
    moved = dataclasses.replace(program, schedule=(Bind(0, "grid.y"), Bind(1, "thread.x"))).fingerprints
    assert moved.body == program.fingerprints.body != guarded_copy(guarded=False).fingerprints.body
    assert moved.schedule != program.fingerprints.schedule and moved.combined != program.fingerprints.combined


def test_fingerprints_are_the_same_in_another_process():
    code = f"import runpy; print(runpy.run_path({__file__!r})['guarded_copy']().fingerprints.combined)"
    other = subprocess.run([sys.executable, "-P", "-c", code], capture_output=True, text=True, check=True)
    assert other.stdout.strip() == guarded_copy().fingerprints.combined
