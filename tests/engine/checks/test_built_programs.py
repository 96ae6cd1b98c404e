"""Faults of built programs that show only as they run."""

import contextlib
import itertools
import os

import numpy as np
import pytest

import kprof
from kprof import Tensor, ir

SEEDS = range(int(os.environ.get("KPROF_SEEDS", "15")))
MODES = [{}, {"tile_values": True}, {"device": "npu-x4"}, {"values": False}]


@pytest.fixture
def findings(capture):
    def run(program, *args, launches=1, **options):
        with capture(check=True, **options) as recorded:
            for _ in range(launches):
                ir.launch(program, *(arg() if callable(arg) else arg for arg in args))
        return recorded.trace.findings

    return run


def ints(*numbers):
    return lambda: Tensor(numbers, "i32")


def per_thread(body, count=8, **buffers):
    b = ir.Builder("probe")
    views = [b.buffer(name, dtype) for name, dtype in buffers.items()]
    with b.domain(count, threads=4) as (i,):
        body(b, i, *views)
    return b.finish()


def scatter(b, i, at, x, out):
    out[at[i]] = x[i]


def histogram(b, i, at, out):
    out[at[i]] = out[at[i]] + 1


@pytest.mark.parametrize("options", MODES)
def test_a_race_through_loaded_indexes_names_both_threads(findings, options):
    program, x = per_thread(scatter, at="i32", x="i32", out="i32"), ints(*range(10, 18))
    (found,) = findings(program, ints(0, 1, 2, 3, 4, 5, 1, 7), x, ints(*[0] * 8), launches=3, **options)
    assert (found.kind, found.severity, found.repeats, found.program) == ("race", "error", 2, 0)
    assert "thread 1 of program 0 stores 11 to out[1]" in found.message
    assert "thread 2 of program 1 stores 16 to out[1]" in found.message
    assert not findings(program, ints(*range(7, -1, -1)), x, ints(*[0] * 8), **options)


def test_two_stores_of_one_value_are_a_warning_unless_another_element_gets_two(findings):
    program, at = per_thread(scatter, at="i32", x="i32", out="i32"), ints(0, 0, 2, 3, 4, 5, 6, 6)
    assert [f.severity for f in findings(program, at, ints(1, 1, 2, 3, 4, 5, 6, 6), ints(*[0] * 8))] == ["warning"]
    (found,) = findings(program, at, ints(1, 1, 2, 3, 4, 5, 6, 7), ints(*[0] * 8))
    assert found.severity == "error" and "out[6]" in found.message


def test_a_histogram_races_although_its_threads_store_the_same_count(findings):
    program = per_thread(histogram, at="i32", out="i32")
    (found,) = findings(program, ints(0, 1, 2, 3, 4, 5, 6, 0), ints(*[0] * 8))
    assert found.severity == "error" and "loads out[0]" in found.message
    assert not findings(program, ints(*range(8)), ints(*[0] * 8))


@pytest.mark.parametrize("seed", SEEDS)
def test_races_are_those_of_a_comparison_of_all_pairs(findings, seed):
    def body(b, i, source, target, on, memory):
        with b.loop(2) as trip, b.guard(on[i * 2 + trip] > 0):
            memory[target[i * 2 + trip]] = memory[source[i * 2 + trip]] + i.astype("i32")

    rng = np.random.default_rng(seed)
    (source, target), on = rng.integers(60, size=(2, 12)), rng.integers(3, size=12)
    source = np.where(rng.random(12) < 0.5, target, source)
    pairs = [(a, b) for a, b in itertools.permutations(np.flatnonzero(on), 2) if a // 2 != b // 2]
    expected = any(target[a] in (source[b], target[b]) for a, b in pairs)
    program = per_thread(body, 6, source="i32", target="i32", on="i32", memory="i32")
    assert bool(findings(program, ints(*source), ints(*target), ints(*on), ints(*range(60)))) == expected


def test_a_launch_like_a_clean_one_is_looked_at_again_if_a_scalar_moves_its_addresses(capture):
    b = ir.Builder("strided")
    out, stride = b.buffer("out", "i64", 64), b.scalar("stride", "i64")
    with b.domain(4, 4) as (x, y):
        out[y * stride + x] = y
    program = b.finish()
    with capture(check=True) as run:
        for each in (4, 4, 3, 4):
            ir.launch(program, Tensor.zeros(64, "i64"), each)
    assert [(found.kind, found.repeats) for found in run.trace.findings] == [("race", 0)]


OFFSETS = {
    "wraps": (lambda row: row * 2**30, "the mul at"),
    "is narrowed": (lambda row: (row.astype("i64") * 64).astype("u8"), "the cast at"),
    "is undone": (lambda row: row * 2**30 - row * 2**30 + row, None),
    "is a hash": (lambda row: row * 1_103_515_245 % 7, None),
    "is wide": (lambda row: row.astype("i64") * 64, None),
}


@pytest.mark.parametrize(("offset", "words"), OFFSETS.values(), ids=OFFSETS)
def test_an_offset_is_an_overflow_if_the_address_is_not_what_it_would_have_been(findings, offset, words):
    def body(b, i, rows, x, out):
        out[i] = x[offset(rows[i])]

    program = per_thread(body, 2, rows="i32", x="f32", out="f32")
    found = findings(program, ints(0, 4), lambda: Tensor.ones(512), lambda: Tensor.empty(2))
    assert [(each.kind, words in each.message) for each in found] == [("overflow", True)] * bool(words)
    assert all("thread 1 of program 0" in each.message and "reaches x[0] and not" in each.message for each in found)


def stored(b, i, x, out):
    out[i] = x[i] + 1


def addressed(b, i, x, out):
    out[i] = out[i + x[i].astype("i64") * 0]


def branched(b, i, x, out):
    with b.guard(x[i] > 5):
        out[i] = 1


def carried(b, i, x, out):
    total = b.variable(0, "i32")
    with b.loop(i + 1) as trip:
        total.value += x[trip]
    out[i] = total.value


def counted(b, i, x, out):
    with b.loop(x[i], estimate=1):
        out[i] = 1


def written(count):
    def make():
        x = Tensor.empty(8, "i32", name="x")
        x[:count] = 1
        return x

    return make


@pytest.mark.parametrize(
    ("body", "words"),
    [(stored, "a store to out"), (addressed, "index"), (branched, "guard"), (carried, "a store"), (counted, "count")],
)
def test_an_undefined_value_is_found_at_a_store_an_address_or_a_branch(findings, body, words):
    program = per_thread(body, x="i32", out="i32")
    (found,) = findings(program, written(6), ints(*[0] * 8))
    assert found.kind == "undefined-read" and words in found.message and found.program == 1
    assert "thread 2 of program 1" in found.message and "x[6], which nothing has written" in found.message
    assert not findings(program, written(8), ints(*[0] * 8))


def test_a_load_that_a_guard_rules_out_or_that_follows_a_store_is_defined(findings):
    def body(b, i, x, scratch, out):
        with b.guard(i < 6):
            loaded = x[i]
        scratch[i] = loaded
        out[i] = scratch[i]

    program, empty = per_thread(body, x="i32", scratch="i32", out="i32"), lambda: Tensor.empty(8, "i32")
    assert not findings(program, written(6), empty, empty)
    assert findings(program, written(5), empty, empty)


def test_an_output_that_a_guard_left_partly_unwritten_is_found_when_it_is_read(capture):
    def run(count):
        with capture(check=True) as recorded:
            out = Tensor.empty(8, "i32")
            ir.launch(per_thread(stored, count, x="i32", out="i32"), Tensor.ones(8, "i32"), out)
            out.numpy()
        return recorded.trace.findings

    (found,) = run(7)
    assert "out[7], which nothing has written" in found.message and "(probe)" in found.message
    assert not run(8)


@pytest.mark.parametrize("options", [{}, {"tile_values": True}, {"device": "cpu"}])
def test_a_stray_store_names_its_thread_and_where_it_lands_and_is_not_carried_out(capture, options):
    program = per_thread(scatter, at="i32", x="i32", out="i32")
    with capture(**options) as run:
        memory = Tensor.zeros(16, "i32", name="memory")
        ir.launch(program, Tensor([0, 1, 2, 3, 4, 9, 6, 7], "i32"), Tensor.ones(8, "i32"), memory[:8])
        with pytest.raises(kprof.OutOfBounds, match=r"out\[9\] .* thread 1 of program 1 .* lands in memory\[9\]"):
            kprof.synchronize()
        assert not memory._storage.node.resident.buffer.mapping.data[32:].any()
    (found,) = run.trace.findings
    assert found.program == 1 and "guard" in found.hint


def test_launches_on_two_queues_race_only_where_their_indexes_meet(capture):
    def run(*picks):
        program = per_thread(scatter, 2, at="i32", x="i32", out="i32")
        with capture(check=True) as recorded:
            out = Tensor.zeros(8, "i32").realize()
            for at in picks:
                kprof.Queue("compute").launch(program, 1, Tensor(at, "i32"), Tensor([1, 2], "i32"), out).submit()
        return [found.kind for found in recorded.trace.findings]

    assert not run([0, 2], [1, 3])
    assert run([0, 2], [2, 3]) == ["race"]


STRAYS = {
    "a loose guard": lambda i, n, picks, slip: (i < n + slip, i),
    "an offset": lambda i, n, picks, slip: (i < n, i + slip),
    "a reversal": lambda i, n, picks, slip: (i < n, n - 1 - slip - i),
    "a loaded index": lambda i, n, picks, slip: (i < n, picks[i % n].astype("i64") + slip),
}


@pytest.mark.parametrize("stray", STRAYS.values(), ids=STRAYS)
def test_a_stray_store_is_the_same_finding_without_values(capture, stray):
    def messages(slip, values):
        b = ir.Builder("fill")
        n = b.size("n")
        picks, out, i = b.buffer("picks", "i32"), b.buffer("out", "f32"), b.global_id(covering=n, threads=32)
        active, at = stray(i, n, picks, slip)
        with b.guard(active):
            out[at] = 1.0
        with contextlib.suppress(kprof.OutOfBounds), capture(values=values) as run:
            ir.launch(b.finish(), 50, Tensor(np.arange(50, dtype=np.int32)), Tensor.zeros(50))
        return [each.message for each in run.trace.findings]

    (message,) = messages(1, values=False)
    assert "of kernel fill" in message and [message] == messages(1, values=True)
    assert not messages(0, values=False)


def test_an_unguarded_store_is_found_in_a_launch_too_large_to_step_through(capture):
    b = ir.Builder("fill")
    n = b.size("n")
    b.buffer("out", "f32")[b.global_id(covering=n, threads=1 << 16)] = 1.0
    count = (1 << 25) - 1
    with pytest.raises(kprof.OutOfBounds, match=rf"out\[{count}\]"), capture(values=False):
        ir.launch(b.finish(), count, Tensor.empty(count))
