"""`undefined-read` for generated kernels, copies, host calls and the host."""

import os

import numpy as np
import pytest

import kprof
from kprof import Tensor, host
from kprof.engine.runtime import context

SEEDS = range(int(os.environ.get("KPROF_SEEDS", "12")))
MODES = [{}, {"tile_values": True}, {"device": "npu-x4"}, {"device": "cpu"}]


@pytest.fixture
def findings(capture):
    def run(script, **options):
        with capture(check=True, **options) as recorded:
            held = script()
        del held
        return recorded.trace.findings

    return run


def half_written(rows=2):
    cache = Tensor.empty((4, 8), name="cache")
    cache[:rows] = 1
    return cache


@pytest.mark.parametrize("options", MODES)
def test_a_result_names_the_buffer_the_element_and_the_kernel_that_read_it(findings, options):
    (found,) = findings(lambda: (half_written() @ Tensor.ones((8, 3))).numpy(), **options)
    assert (found.kind, found.severity) == ("undefined-read", "error")
    made = half_written.__code__.co_firstlineno + 1
    for words in ("matmul[2, 0]", "cache[2, 0]", f"made at test_undefined.py:{made}", "(matmul)", "6 of the 12"):
        assert words in found.message
    assert "zeros" in found.hint
    assert not findings(lambda: (half_written(4) @ Tensor.ones((8, 3))).numpy(), **options)


LEFT_OUT = {
    "slice": lambda x: x[:2].sum(),
    "slice of a result": lambda x: (x * 2).realize()[:2],
    "where": lambda x: (Tensor.arange(4).reshape(4, 1) < 2).where(x, 0.0).sum(),
    "where from memory": lambda x: Tensor(np.array([[True], [True], [False], [False]])).where(x.exp(), 1.0),
    "and": lambda x: (Tensor.arange(4).reshape(4, 1) < 2) & (x > 0),
    "gather": lambda x: x[Tensor([1, 0, 1], "i32")],
    "rows of a product": lambda x: (x @ Tensor.ones((8, 8))).realize()[:2],
    "rows of a softmax": lambda x: x.softmax(axis=-1).realize()[:2],
}


@pytest.mark.parametrize("use", LEFT_OUT.values(), ids=LEFT_OUT)
def test_leaving_the_undefined_part_out_is_clean_and_one_row_too_many_is_not(findings, use):
    assert not findings(lambda: use(half_written()).numpy())
    assert [found.kind for found in findings(lambda: use(half_written(1)).numpy())] == ["undefined-read"]


@pytest.mark.parametrize("seed", SEEDS)
def test_the_undefined_elements_are_those_that_nans_would_reach(findings, seed):
    rng = np.random.default_rng(seed)
    steps = [
        lambda x, lib, mask, rows: x.T,
        lambda x, lib, mask, rows: x * 2 + 1,
        lambda x, lib, mask, rows: x[rows],
        lambda x, lib, mask, rows: mask.where(x, 0.0) if lib is Tensor else np.where(mask, x, 0),
        lambda x, lib, mask, rows: x + x[:, :2].sum(axis=1, keepdims=True),
        lambda x, lib, mask, rows: x[:, 3:] @ lib.ones((3, 6)),
    ]
    chosen, written = rng.integers(len(steps), size=3), [rng.integers(0, 3, 2) for _ in range(2)]
    mask, rows = rng.random((6, 6)) < 0.5, rng.integers(6, size=6)

    def compute(x, lib, mask, rows):
        for row, column in written:
            x[row : row + 4, column:] = 1
        for step in chosen:
            x = steps[step](x, lib, mask, rows)
        return x

    expected = np.isnan(compute(np.full((6, 6), np.nan), np, mask, rows)).sum()
    found = findings(lambda: compute(Tensor.empty((6, 6)), Tensor, Tensor(mask), Tensor(rows)).numpy())
    assert [f"; {expected} of the 36 " in each.message for each in found] == [True] * bool(expected)


def test_an_undefined_index_is_found_where_it_is_used_even_without_values(findings):
    def script(picks):
        return Tensor.ones(8)[picks].realize()

    for options in ({}, {"values": False}):
        (found,) = findings(lambda: script(Tensor.empty(4, "i32", name="picks")), **options)
        assert "the index of a load depends on picks[0]" in found.message
        assert not findings(lambda: script(Tensor.zeros(4, "i32")), **options)


def test_a_scatter_defines_the_rows_that_it_names_and_may_repeat_them(findings):
    def script(rows):
        x = Tensor.empty((3, 4), name="x")
        x[Tensor(rows, "i32")] = Tensor.arange(16, dtype="f32").reshape(4, 4)
        x.numpy()

    assert not findings(lambda: script([2, 0, 1, 0]))
    assert "x[1, 0]" in findings(lambda: script([2, 0, 2, 0]))[0].message


def test_a_computed_result_that_is_held_at_the_end_is_an_output_but_a_cache_is_not(findings):
    (found,) = findings(lambda: half_written() + 1)
    assert found.message.startswith("the run ends with the result add[2, 0]")
    assert not findings(half_written)
    assert not findings(lambda: Tensor(half_written()))


def test_a_temporary_names_the_buffer_whose_bytes_it_holds(findings):
    def script():
        total = (Tensor(np.ones((16, 16), np.float32)) @ Tensor.ones((16, 16)) @ Tensor.ones((16, 16))).sum()
        scratch = Tensor.empty((16, 16), name="scratch")
        scratch[0] = total
        result = scratch.sum()
        del total, scratch
        result.item()

    (found,) = findings(script)
    assert "scratch[1, 0]" in found.message and "holds stale bytes of " in found.message


def test_a_copy_passes_on_just_the_undefined_part(findings):
    def script(count):
        target = Tensor.zeros(40, name="target")
        kprof.Queue("copy").copy(target[8:], half_written().reshape(32)).submit()
        kprof.synchronize()
        target[:count].numpy()

    assert not findings(lambda: script(24))
    (found,) = findings(lambda: script(25))
    assert "target[24], which comes from cache[2, 0]" in found.message and "the copy" in found.message


@host.function
def last(result, x, count):
    for i in host.loop(count):
        result[0] = x[i]


def test_a_host_function_reads_and_defines_just_the_elements_that_it_touches(findings):
    def script(count, shown):
        result = Tensor.empty(2, name="result")
        kprof.Queue("compute").call(last, result, half_written(), count).submit()
        kprof.synchronize()
        result[:shown].numpy()

    assert not findings(lambda: script(16, 1))
    assert "the host function last reads cache[2, 0]" in findings(lambda: script(17, 1))[0].message
    assert "result[1], which nothing has written" in findings(lambda: script(16, 2))[0].message


def test_a_mapped_array_is_an_output(findings):
    def script(rows):
        out = Tensor.mapped(np.zeros((4, 8), np.float32))
        out[:] = half_written(rows) * 2
        out.realize()

    assert "the host's array gets" in findings(lambda: script(2))[0].message
    assert not findings(lambda: script(4))


def test_a_replay_is_checked_as_its_capture_was(findings):
    def script(rows):
        step = kprof.jit(lambda x: (x * 2).sum())
        for each in (4, 4, 4, rows, rows):
            step(half_written(each).realize()).item()

    (found,) = findings(lambda: script(3))
    assert "cache[3, 0]" in found.message and found.repeats == 1
    assert not findings(lambda: script(4))


def test_only_buffers_that_are_live_and_partly_written_have_holes(capture):
    with capture(check=True):
        memory = context.current().driver.machine.checks.shadow._memory
        filled = Tensor.empty((4, 8))
        for row in range(4):
            filled[row] = half_written()[0]
            filled.realize()
        kept = half_written().realize()
        kprof.synchronize()
        assert [buffer.spec.name for buffer in memory.holes] == ["cache"]
        del kept
        kprof.synchronize()
        assert not memory.holes


def test_a_finding_names_each_tensor_of_a_line_that_makes_several(findings):
    def script():
        left, scale, right = Tensor.empty(4), 2 * Tensor.empty(4), kprof.Tensor.empty(4)
        left.numpy()
        right.numpy()
        scale.numpy()

    left, right, scale = (each.message for each in findings(script))
    assert "reads left[0]" in left and "reads right[0]" in right and "comes from empty[0]" in scale
