"""What `--check` finds in a Triton kernel. Each faulty kernel has a twin, chosen by a constexpr, that is clean."""

import inspect
import json
import os

import numpy as np
import pytest

import kprof
from kprof import Tensor

INF = float("inf")


@pytest.fixture
def checked(capture):
    """Runs `script(triton, tl, *args)` under the checks, and gives the findings."""

    def run(script, *args, **options):
        with capture(check=True, **options) as recording:
            import triton
            import triton.language as tl

            script(triton, tl, *args)
            kprof.synchronize()
        return recording.trace.findings

    return run


def at(script, words):
    """`file.py:line` of the line of a function that has these words."""
    lines, first = inspect.getsourcelines(script)
    return f"test_checks.py:{first + next(n for n, line in enumerate(lines) if words in line)}"


def padded_uses(triton, tl, use, other):
    @triton.jit
    def plus(a, b):
        return a + b

    @triton.jit
    def larger(a, b):
        if a > b:
            b = a
        return b

    @triton.jit
    def kernel(x, indexes, out, USE: tl.constexpr, OTHER: tl.constexpr):
        lanes = tl.arange(0, 16)
        inside = lanes < 11
        v, i = tl.load(x + lanes, mask=inside, other=OTHER), tl.load(indexes + lanes, mask=inside, other=OTHER)
        rows, square = tl.broadcast_to(v[:, None], 16, 16), lanes[:, None] * 16 + lanes[None, :]
        ones = tl.full((16, 16), 1.0, tl.float32)
        if USE == "store":
            tl.store(out + lanes, plus(v, 1.0).to(tl.float16))
        elif USE == "sum":
            tl.store(out, v.sum())
        elif USE == "reduce":
            tl.store(out, tl.reduce(v, 0, plus))
        elif USE == "reduce with a branch":
            tl.reduce(v, 0, larger)
        elif USE == "backward scan":
            tl.store(out + lanes, tl.cumsum(v, reverse=True), mask=inside)
        elif USE == "sort":
            tl.store(out + lanes, tl.sort(v), mask=inside)
        elif USE == "flip":
            tl.store(out + lanes, tl.flip(v), mask=inside)
        elif USE == "depth of a dot":
            ones += tl.dot(rows.T, ones)
            tl.store(out + square, ones, mask=inside[:, None])
        elif USE == "address":
            tl.load(x + i)
        elif USE == "mask":
            tl.load(x + lanes, mask=v > 0)
        elif USE == "branch":
            if tl.max(i) > 99:
                tl.store(out, 1.0)
        elif USE == "loop":
            for _ in range(tl.max(i) + 1):
                pass
        elif USE == "atomic":
            tl.atomic_add(out + lanes, v)
        elif USE == "clean":
            tl.store(out + lanes, tl.exp(v) / v, mask=inside)
            tl.store(out, tl.sum(tl.where(inside, v, 0)) + tl.sum(i * inside))
            tl.store(out + lanes, tl.load(x + i, mask=inside & (v > 0), other=0))
            tl.store(out + lanes, (~inside | (v > 0)).to(tl.int8) + (inside and v > 0))
            tl.store(out + lanes, tl.cumsum(v) + tl.associative_scan(v, 0, plus), mask=inside)
            tl.store(out + lanes, tl.flip(v), mask=lanes >= 5)
            tl.store(out + lanes, tl.gather(v, lanes % 11, 0) + tl.histogram(i, 16, inside) + tl.zeros_like(v))
            tl.store(out + square, tl.dot(rows, ones) + tl.dot(ones, rows.T).T, mask=inside[:, None])
            tl.store(out + lanes, tl.sum(rows, axis=1) + tl.max(rows, 1, return_indices=True)[1], mask=inside)
            tl.store(out + lanes, tl.split(tl.join(v, 1.0))[1])

    x = Tensor(np.arange(1, 17, dtype=np.float32))
    kernel[(1,)](x, Tensor(np.arange(16, dtype=np.int32)), Tensor(np.zeros(256, np.float32)), use, other)


@pytest.mark.parametrize(
    ("use", "sink"),
    [
        *((use, "the store to out") for use in ("store", "sum", "reduce", "backward scan", "sort", "flip")),
        ("depth of a dot", "lane (0, 0) of the store to out"),
        ("address", "lane 11 of the address of the load"),
        ("mask", "lane 11 of the mask of the load"),
        ("branch", "the branch"),
        ("reduce with a branch", "the branch"),
        ("loop", "a bound of the loop"),
        ("atomic", "the atomic_add to out"),
    ],
)
def test_a_masked_lane_without_other_is_found_where_it_matters(checked, use, sink):
    (finding,) = checked(padded_uses, use, None)
    assert finding.kind == "undefined-read" and sink in finding.message and "other" in finding.hint
    assert "lane 11 of the load of" in finding.message and at(padded_uses, "other=OTHER") in finding.message
    assert len(json.loads(finding.source_ids)) == 2
    assert not checked(padded_uses, use, 0)


@pytest.mark.parametrize("values", [True, False])
def test_undefined_lanes_that_never_matter_are_clean(checked, values):
    assert not checked(padded_uses, "clean", None, values=values)


def test_a_block_needs_a_padding_option_and_a_descriptor_has_one(checked):
    def script(triton, tl, option):
        @triton.jit
        def kernel(x, out, OPTION: tl.constexpr):
            block = tl.make_block_ptr(x, (12,), (1,), (0,), (16,), (0,))
            tl.store(out, tl.sum(tl.load(block, boundary_check=(0,), padding_option=OPTION)))
            tl.store(out, tl.sum(tl.make_tensor_descriptor(x, [12], [1], [16]).load([0])))

        kernel[(1,)](np.ones(12, np.float32), np.zeros(1, np.float32), option)

    (finding,) = checked(script, "")
    assert "has no padding_option" in finding.message
    assert not checked(script, "zero")


def test_memory_that_nothing_wrote_is_named_by_the_element_that_mattered(checked):
    def script(triton, tl, written):
        @triton.jit
        def fill(x, count):
            tl.store(x + tl.arange(0, 16), 1.0, mask=tl.arange(0, 16) < count)

        @triton.autotune([triton.Config({}, num_warps=n) for n in (1, 2)], key=[])
        @triton.jit
        def pick(x, out):
            lanes = tl.arange(0, 16)
            tl.store(out + lanes, tl.load(x + lanes), mask=lanes == 13)
            tl.store(x + lanes, 2.0)  # which a trial must not make defined

        x = Tensor.empty(16)
        fill[(1,)](x, written)
        pick[(1,)](x, Tensor.empty(16))

    (finding,) = checked(script, 10)
    assert (finding.kind, finding.repeats) == ("undefined-read", 0) and "x[13]" in finding.message
    assert not checked(script, 14)


def test_programs_that_add_to_one_element_need_an_atomic_and_a_first_value(checked):
    def script(triton, tl, is_atomic, is_cleared):
        @triton.jit
        def kernel(total, ATOMIC: tl.constexpr):
            if ATOMIC:
                tl.atomic_add(total, 1.0)
            else:
                tl.store(total, tl.load(total) + tl.program_id(0))

        kernel[(4,)](Tensor(np.zeros(1, np.float32)) if is_cleared else Tensor.empty(1), is_atomic)

    assert {finding.kind for finding in checked(script, False, True)} == {"race"}
    (finding,) = checked(script, True, False)
    assert finding.kind == "undefined-read" and "starts from total[0]" in finding.message
    assert not checked(script, True, True)


def offsets(triton, tl, how, is_wide):
    @triton.jit
    def kernel(x, stride, HOW: tl.constexpr, WIDE: tl.constexpr):
        row, lanes = tl.program_id(0).to(tl.int64 if WIDE else tl.int32) + 4, tl.arange(0, 8)
        if HOW == "scalar":
            start = row * stride
            tl.load(x + start.to(tl.int64) + lanes)
        elif HOW == "lanes":
            table = (row + lanes * 4) * stride
            tl.load(x + table[:, None] + lanes[None, :], mask=lanes[:, None] < 2)
        elif HOW == "cast":
            narrow = (row.to(tl.int64) * stride).to(row.dtype)
            tl.load(tl.make_block_ptr(x + narrow, (8,), (1,), (0,), (8,), (0,)))
        elif HOW == "mask":
            tl.load(x + lanes, mask=row * stride + lanes < 8)
        else:
            tl.load(x + (row * stride + lanes - row * stride))
            tl.load(x + lanes * stride, mask=lanes < 2)
            mixed = lanes.to(tl.uint32) * 2654435761
            tl.load(x + mixed % 64 + (mixed >> 26) + (mixed & 7) + mixed.to(tl.uint8), mask=mixed > 99)
            tl.load(x + (tl.randint(7, lanes * stride) & 63), mask=lanes * 1103515245 + 12345 > 0)

    kernel[(1,)](Tensor.empty(9 << 30, "f16"), 1 << 30, how, is_wide)


@pytest.mark.parametrize(
    ("how", "words"), [("scalar", "start ="), ("lanes", "table ="), ("cast", "narrow ="), ("mask", "lanes < 8")]
)
def test_an_offset_that_wraps_is_found_where_it_wrapped(checked, how, words):
    (finding,) = checked(offsets, how, False, values=False, overrides={"hbm.capacity": "32 GiB"})
    assert finding.kind == "overflow" and f"at {at(offsets, words)}, " in finding.message
    assert "4,294,967,296" in finding.message and "wraps to 0" in finding.message and "tl.int64" in finding.hint
    assert not checked(offsets, how, True, values=False, overrides={"hbm.capacity": "32 GiB"})


def test_hashes_masked_lanes_and_wraps_that_cancel_are_clean(checked):
    assert not checked(offsets, "on purpose", False, values=False, overrides={"hbm.capacity": "32 GiB"})


def test_a_wrap_that_leaves_its_argument_is_found_with_the_fault(capture):
    with pytest.raises(kprof.OutOfBounds), capture(check=True) as run:
        import triton
        import triton.language as tl

        @triton.jit
        def kernel(x, stride):
            tl.store(x + (tl.program_id(0) + 2) * stride, 1.0)

        kernel[(1,)](np.zeros(4, np.float32), 1 << 30)
    assert [finding.kind for finding in run.trace.findings] == ["overflow", "out-of-bounds"]


def floats(triton, tl, how, values):
    @triton.jit
    def kernel(x, out, HOW: tl.constexpr):
        lanes = tl.arange(0, 8)
        v = tl.load(x + lanes)
        if HOW == "root":
            root = tl.sqrt(v)
            tl.store(out + lanes, tl.flip(root * 2), mask=lanes < 6)
        elif HOW == "exp":
            power = tl.exp(v)
            tl.store(out + lanes, power / tl.sum(power))
        elif HOW == "softmax":
            tl.store(out + lanes, tl.softmax(tl.where(v > 0, v, -float("inf"))))
        elif HOW == "dot":
            square = tl.broadcast_to(v[None, :], 8, 8)
            tl.store(out, tl.sum(tl.dot(square, tl.zeros_like(square))))
        else:
            tl.store(out + lanes, tl.where(v > 0, tl.log(v), float("nan")) + tl.maximum(tl.sqrt(v), 0) + v)

    kernel[(1,)](np.array(values, np.float32), np.zeros(8, np.float32), how)


@pytest.mark.parametrize(
    ("how", "bad", "good", "words"),
    [
        ("root", [-1, 1, 1, -4, 1, 1, 1, 1], [-1] + [1] * 7, "from sqrt(-4), in lane 3 of kernel, program 0"),
        ("exp", [1] * 7 + [100], [1] * 8, f"the inf came from exp at {at(floats, 'power =')}: exp(100) overflows"),
        ("softmax", [-1] * 8, [-1] * 7 + [1], "a row that is all -inf"),
        ("dot", [1] * 7 + [INF], [1] * 7 + [np.nan], "from inf * 0"),
    ],
)
def test_the_op_that_made_a_stored_nan_is_found_with_its_inputs(checked, how, bad, good, words):
    (finding,) = checked(floats, how, bad)
    assert finding.kind == "nan" and words in finding.message and finding.hint
    assert not checked(floats, how, good)


def test_a_nan_that_is_discarded_loaded_or_written_out_is_clean(checked):
    assert not checked(floats, "clean", [-1, 0, 1, np.nan, -INF, INF, 2, 3])


def test_a_store_past_the_end_names_the_neighbour_and_changes_nothing(triton, tl):
    @triton.jit
    def kernel(x, y):
        tl.store(x + tl.arange(0, 128), 7.0)

    x, y = (Tensor(np.zeros(64, np.float32), name=name) for name in "xy")
    with pytest.raises(kprof.OutOfBounds, match=r"it lands in y\[0\], a neighbouring buffer") as caught:
        kernel[(1,)](x, y)
    assert "mask" in caught.value.hint and not y.numpy().any()


def test_queues_launch_kernels_and_race_without_a_signal(checked):
    def script(triton, tl, waits):
        @triton.autotune([triton.Config({"BLOCK": 8})], key=[])
        @triton.heuristics({"STEP": lambda named: named["BLOCK"] // 8})
        @triton.jit
        def bump(x, out, BLOCK: tl.constexpr, STEP: tl.constexpr):
            tl.store(out + tl.arange(0, BLOCK), tl.load(x + tl.arange(0, BLOCK)) + STEP)

        (a, b, c), done = (Tensor(np.zeros(8, np.float32)) for _ in range(3)), kprof.Signal()
        kprof.Queue("compute").launch(bump, (1,), a, b).signal(done, 1).submit()
        kprof.Queue("compute").wait(done, int(waits)).launch(bump, lambda meta: (8 // meta["BLOCK"],), b, c).submit()
        kprof.synchronize()
        assert not waits or c.numpy().tolist() == [2] * 8
        with pytest.raises(TypeError, match="NumPy's memory"):
            kprof.Queue("compute").launch(bump, (1,), np.zeros(8, np.float32), b)

    assert {finding.kind for finding in checked(script, False)} == {"race"}
    assert not checked(script, True)


@pytest.mark.parametrize("seed", range(int(os.environ.get("KPROF_SEEDS", "3"))))
def test_a_lane_is_undefined_exactly_where_a_nan_in_its_place_would_spread(checked, seed):
    random = np.random.default_rng(seed)
    steps, active = tuple(random.integers(0, 9, 4).tolist()), random.random((8, 8)) > 0.04
    out = np.zeros((8, 8), np.float32)

    def script(triton, tl, other, stored):
        @triton.jit
        def kernel(x, active, stored, out, STEPS: tl.constexpr, OTHER: tl.constexpr):
            at = tl.arange(0, 8)[:, None] * 8 + tl.arange(0, 8)[None, :]
            v, sound = tl.load(x + at, mask=tl.load(active + at), other=OTHER), tl.load(x + at)
            for step in tl.static_range(len(STEPS)):
                a, b = tl.split(tl.reshape(v, 8, 4, 2))
                choices = (
                    *(v.T, tl.flip(v, 0), tl.cumsum(v, 1, reverse=True), tl.interleave(b, a), tl.dot(sound, v)),
                    *(tl.where(at % 3 == 0, sound, v), tl.gather(v, at * 5 % 7, 0), v * v.T),
                    tl.where(at % 2 == 0, tl.sum(v, 0)[None, :], sound),
                )
                v = tl.sin(choices[STEPS[step]])
            tl.store(out + at, v, mask=tl.load(stored + at))

        kernel[(1,)](np.ones((8, 8), np.float32), active, stored, out, steps, other)

    active[tuple(random.integers(0, 8, 2))] = False
    assert not checked(script, np.nan, np.ones((8, 8), bool))
    spread = np.isnan(out)
    assert not checked(script, None, ~spread)
    for row, column in random.permutation(np.argwhere(spread))[:1]:
        (finding,) = checked(script, None, np.arange(64).reshape(8, 8) == row * 8 + column)
        assert f"lane ({row}, {column}) of the store" in finding.message
