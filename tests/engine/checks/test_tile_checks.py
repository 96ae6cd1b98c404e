"""Findings in tile kernels. Each faulty kernel has a corrected twin that is clean."""

import os

import numpy as np
import pytest

import kprof
from kprof import Tensor

SEEDS = range(int(os.environ.get("KPROF_SEEDS", "12")))


@pytest.fixture
def findings(capture):
    """Those of one checked launch. A callable argument is made inside the recording."""

    def run(function, *args, grid=1, **options):
        with capture(check=True, **options) as recording:
            kprof.kernel(function)[grid](*(arg() if callable(arg) else arg for arg in args))
        return recording.trace.findings

    return run


def floats(*values):
    return Tensor(np.array(values, np.float32))


# Out of bounds


def test_a_store_past_the_end_names_the_neighbour_and_writes_nothing(capture, this_line):
    @kprof.kernel
    def spill(x, tl):
        tl.store(x + 60 * 4, tl.full(8, 1.0))

    with capture() as run:
        x = Tensor(np.zeros(64, np.float32), name="x").realize()
        y, line = Tensor(np.zeros(64, np.float32), name="y").realize(), this_line()
        with pytest.raises(kprof.OutOfBounds):
            spill[1](x)
            kprof.synchronize()
        assert not x.numpy().any() and not y.numpy().any()
    (finding,) = run.trace.findings
    assert "lane 4 is x[64], outside its 64 elements" in finding.message and "last tile" in finding.hint
    assert f"in y[0], a neighbouring buffer, made at test_tile_checks.py:{line}" in finding.message


@pytest.mark.parametrize("keep", [int, lambda pointer: pointer])
def test_a_stale_address_names_the_freed_buffer_and_spares_its_successor(capture, this_line, keep):
    kept = []

    @kprof.kernel
    def remember(x, tl):
        kept.append(keep(x))

    @kprof.kernel
    def poke(tl):
        tl.store(kept[0] + 8, tl.full(2, 1.0))

    with capture():
        old, line = Tensor(np.zeros(64, np.float32), name="old"), this_line()
        remember[1](old)
        poke[1]()
        del old
        kprof.synchronize()
        new = Tensor(np.zeros(64, np.float32)).realize()
        with pytest.raises(kprof.OutOfBounds, match=rf"old\[2\], a freed buffer, made at test_tile_checks.py:{line}"):
            poke[1]()
        assert not new.numpy().any()


def test_an_address_of_a_dead_temporary_is_out_of_bounds(capture):
    @kprof.kernel
    def note(x, table, tl):
        tl.store(table, tl.full(1, int(x), "i64"))

    @kprof.kernel
    def follow(table, go, tl):
        if tl.load(go, 1):
            tl.load(int(tl.load(table, 1)), 4, "f32")

    @kprof.jit
    def step(x, table, go):
        note[1](x * 2, table)
        follow[1](table, go + 0)

    with pytest.raises(kprof.OutOfBounds, match="a freed temporary"), capture():
        table = Tensor([0], dtype="i64")
        for go in (0, 0, 1):
            step(floats(1, 2, 3, 4), table, Tensor([go]))


def test_what_is_live_is_summed_by_line(capture, this_line):
    with pytest.raises(kprof.OutOfMemory) as raised, capture({"hbm.capacity": "1 MiB"}):
        line = this_line() + 1
        [Tensor(np.zeros(1 << 14, np.float32)).realize() for _ in range(200)]
    assert f"64 × input, 4.00 MiB, from test_tile_checks.py:{line}" in str(raised.value)
    assert "--set hbm.capacity" in raised.value.hint


# Undefined values


def half_written(tl, x):
    tl.store(x, tl.full(4, 1.0))
    return tl.load(x, 8)


USES = {
    "store": (lambda t, tl: t, lambda t, tl: tl.where(tl.arange(8) < 4, t, 0.0)),
    "sum": (lambda t, tl: tl.sum(t.reshape(2, 4), 0), lambda t, tl: tl.sum(tl.where(tl.arange(8) < 4, t, 0.0))),
    "condition": (
        lambda t, tl: tl.where(t > 0, 1.0, 0.0),
        lambda t, tl: tl.where((t > 0) & (tl.arange(8) < 4), 1.0, 0.0),
    ),
    "data": (lambda t, tl: tl.full(1, t.data[5]), lambda t, tl: tl.full(1, t.data[3] + t.data[:4].sum())),
    "all data": (lambda t, tl: tl.full(1, t.data.sum()), lambda t, tl: tl.full(1, len(t.data))),
    "branch": (lambda t, tl: tl.full(1, bool(tl.max(t) > 0)), lambda t, tl: tl.zeros(1)),
}


@pytest.mark.parametrize("use", USES)
def test_an_undefined_lane_is_reported_where_it_is_used(findings, use):
    for compute, kinds in zip(USES[use], (["undefined-read"], []), strict=True):

        def kernel(x, out, tl, compute=compute):
            tl.store(out, compute(half_written(tl, x), tl).astype("f32"))

        found = findings(lambda x, out, tl: kernel(x, out, tl), lambda: Tensor.empty(8), lambda: Tensor.empty(8))
        assert [each.kind for each in found] == kinds
        assert all(("x[5]" if use == "data" else "x[4]") in each.message and each.hint for each in found)


@pytest.mark.parametrize("values", [True, False])
def test_a_composite_reads_and_defines_memory(findings, values):
    def kernel(a, out, copy, tl):
        tl.wait(tl.composite("gemm", tl.ref(a, (4, 4)), tl.ref(a, (4, 4)), out))
        tl.store(copy, tl.load(out, 16))

    blank, options = (lambda: Tensor.empty(16)), {"values": values}
    assert [each.kind for each in findings(kernel, blank, blank, blank, **options)] == ["undefined-read"]
    assert not findings(kernel, floats(*range(16)), blank, blank, **options)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_store_is_reported_exactly_if_a_nan_in_place_of_the_undefined_lane_would_reach_it(findings, seed):
    rng = np.random.default_rng(seed)
    hole, masks, steps = int(rng.integers(16)), rng.random((4, 4, 4)) < 0.5, rng.integers(5, size=3).tolist()

    def compute(t, masks, xp, dot, trans):
        ones = masks[3] * 1.0
        for step, mask in zip(steps, masks, strict=False):
            moves = (trans, lambda t: dot(t, t), xp.tanh, lambda t: xp.sum(t, 0).reshape(1, 4) + ones, lambda t: t * t)
            t = xp.where(mask > 0, moves[step](t), ones)
        return t

    def kernel(x, given, out, tl):
        for at in set(range(16)) - {hole}:
            tl.store(x + 4 * at, tl.full(1, 0.5))
        tiles = [tl.load(given + 64 * at, (4, 4)) for at in range(4)]
        tl.store(out, compute(tl.load(x, (4, 4)), tiles, tl, tl.dot, tl.trans))

    poisoned = np.where(np.arange(16) == hole, np.nan, 0.5).reshape(4, 4)
    reaches = np.isnan(compute(poisoned, masks, np, np.matmul, np.transpose)).any()
    blank = lambda: Tensor.empty(16)  # noqa: E731
    assert bool(findings(kernel, blank, Tensor(masks.astype(np.float32)), blank)) == reaches


# NaNs


def test_a_nan_names_the_inputs_of_the_lane_that_is_stored(findings):
    def kernel(x, out, floor, tl):
        t = tl.load(x, 4)
        tl.store(out, tl.where(t > floor, tl.log(t), 0.0) * 2)

    (finding,) = findings(kernel, floats(-9, 1, -2, 3), floats(0, 0, 0, 0), -5)
    assert finding.kind == "nan" and "log(-2), in lane 2" in finding.message and "out[2]" in finding.message
    assert not findings(kernel, floats(-9, 1, -2, 3), floats(0, 0, 0, 0), 0)


@pytest.mark.parametrize("dtype", ["f32", "f16", "bf16"])
def test_a_nan_from_an_overflow_names_the_op_that_overflowed_and_a_mask_is_fine(findings, dtype):
    def softmax(x, out, shift, tl):
        t = tl.where(tl.arange(4) < 3, tl.load(x, 4), -np.inf).astype(dtype)
        powers = tl.exp(t - tl.max(t) if shift else t)
        tl.store(out, (powers / tl.sum(powers)).astype("f32"))

    (finding,) = findings(softmax, floats(1, 100, 2, 3), floats(0, 0, 0, 0), False)
    assert "inf / inf" in finding.message and "exp(100) overflows" in finding.message and "maximum" in finding.hint
    assert not findings(softmax, floats(1, 100, 2, 3), floats(0, 0, 0, 0), True)


def test_a_nan_that_was_loaded_is_not_blamed_on_the_kernel(findings):
    def kernel(x, tl):
        tl.store(x, tl.dot(tl.load(x, (2, 2)), tl.zeros((2, 2))))

    assert not findings(kernel, floats(np.nan, 1, 1, 1))
    assert "inf * 0" in findings(kernel, floats(np.inf, 1, 1, 1))[0].message


# Offsets that wrap


def as_tile(x, rows, dtype, tl):
    return x + tl.load(rows, 1).astype(dtype) * 256 * 4


def through_int(x, rows, dtype, tl):
    start = int(tl.load(rows, 1).astype(dtype) * 256)
    return x + start * 4


def through_data(x, rows, dtype, tl):
    starts = tl.load(rows, 1).astype(dtype) * 256
    return x + int(starts.data[0]) * 4


def in_numpy(x, rows, dtype, tl):
    row = tl.load(rows, 1).astype(dtype).data[0]
    start = row * 256
    return x + start * 4


@pytest.mark.parametrize("address", [as_tile, through_int, through_data, in_numpy])
def test_an_offset_that_wraps_is_reported_though_it_lands_in_bounds(findings, address):
    def kernel(x, rows, dtype, tl):
        tl.store(address(x, rows, dtype, tl), tl.zeros(4))

    x = lambda: Tensor.empty(257 * 256)  # noqa: E731
    (finding,) = findings(kernel, x, Tensor([256]), "i16")
    assert finding.kind == "overflow" and "to x[0]" in finding.message
    assert not findings(kernel, x, Tensor([256]), "i64")


def test_a_hash_and_a_wrap_that_cancels_are_no_overflow(findings):
    def kernel(x, keys, tl):
        key = tl.load(keys, 1).astype("i32")
        mixed = key.data[0] * np.int32(1_000_003)
        for offset in (key * 1_000_003 % 8, (key * 100_000 - key * 100_000), mixed & 7, int(key * 1_000_003) % 8):
            tl.store(x + offset * 4, tl.zeros(1))

    assert not findings(kernel, lambda: Tensor.empty(8), Tensor([123_456]))


def test_checking_changes_no_event(capture, events):
    @kprof.kernel
    def mixed(x, out, tl):
        t = tl.load(x, (8, 8))
        with tl.lock():
            tl.store(out, tl.dot(tl.log(t - 1), t) + float(t.data[0, 0]))

    seen = []
    for check in (False, True):
        with capture(check=check) as run:
            mixed[20](Tensor.empty(64), Tensor.empty(64))
        seen.append(events(run.trace))
    assert seen[0] == seen[1]
