"""Real patterns of Triton and tile kernels, each with a fault that it can be given."""

import numpy as np
import pytest

import kprof
from kprof import Queue, Tensor

PROGRAMS = 24


def zeros(count, dtype=np.int32):
    return Tensor(np.zeros(count, dtype)).realize()


def layer_norm_lock(right):
    import triton
    import triton.language as tl

    @triton.jit
    def add_row(sums, locks, SEM: tl.constexpr):
        group = tl.program_id(0) % 2
        lock, count, at = locks + group, locks + 2 + group, sums + group * 16 + tl.arange(0, 16)
        partial = tl.full((16,), 1, tl.int32)
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        if tl.load(count) == 0:
            tl.atomic_xchg(count, 1)
        else:
            partial += tl.load(at)
        tl.store(at, partial)
        tl.atomic_xchg(lock, 0, sem=SEM)

    add_row[(PROGRAMS,)](sums := zeros(32), zeros(4), "release" if right else "relaxed")
    assert (sums.numpy() == PROGRAMS // 2).all()


def split_k(right):
    import triton
    import triton.language as tl

    @triton.jit
    def accumulate(out, CLEAR: tl.constexpr):
        at = out + tl.arange(0, 8)[:, None] * 8 + tl.arange(0, 8)[None, :]
        if CLEAR and tl.program_id(0) == 0:
            tl.store(at, 0)
        tl.atomic_add(at, 1)

    accumulate[(PROGRAMS,)](zeros(64), not right)


def last_block_done(right):
    import triton
    import triton.language as tl

    @triton.jit
    def total(parts, counter, out, SEM: tl.constexpr):
        tl.store(parts + tl.program_id(0), 1)
        if tl.atomic_add(counter, 1, sem=SEM) == tl.num_programs(0) - 1:
            lanes = tl.arange(0, 32)
            tl.store(out, tl.sum(tl.load(parts + lanes, lanes < tl.num_programs(0), 0)))
            tl.store(counter, 0)

    total[(PROGRAMS,)](zeros(PROGRAMS), zeros(1), out := zeros(1), "acq_rel" if right else "release")
    assert out.item() == PROGRAMS


def stream_k(right):
    import triton
    import triton.language as tl

    @triton.jit
    def fix_up(parts, flags, out, EARLY: tl.constexpr):
        me, lanes = tl.program_id(0), tl.arange(0, 8)
        if me % 2:
            if EARLY:
                tl.atomic_xchg(flags + me, 1)
            tl.store(parts + me * 8 + lanes, me)
            if not EARLY:
                tl.atomic_xchg(flags + me, 1)
        else:
            while tl.load(flags + me + 1, volatile=True) != 1:
                pass
            tl.store(out + me * 8 + lanes, tl.load(parts + (me + 1) * 8 + lanes))

    fix_up[(8,)](zeros(64), zeros(8), zeros(64), not right)


def look_back(right):
    import triton
    import triton.language as tl

    @triton.jit
    def scan(flags, own, prefixes, SEM: tl.constexpr):
        me = tl.program_id(0)
        tl.store(own + me, me)
        tl.atomic_xchg(flags + me, 1, sem="release")
        at, total = me - 1, me
        while at >= 0:
            flag = tl.atomic_add(flags + at, 0, sem=SEM)
            if flag == 2:
                total += tl.load(prefixes + at)
                at = -1
            elif flag == 1:
                total += tl.load(own + at)
                at -= 1
        tl.store(prefixes + me, total)
        tl.atomic_xchg(flags + me, 2, sem="release")

    scan[(PROGRAMS,)](zeros(PROGRAMS), zeros(PROGRAMS), prefixes := zeros(PROGRAMS), "acquire" if right else "relaxed")
    assert (prefixes.numpy() == np.arange(PROGRAMS).cumsum()).all()


def tile_lock(right):
    @kprof.kernel
    def count(total, tl):
        with tl.lock("total" if right else f"mine{tl.program_id(0)}"):
            tl.store(total, tl.load(total, (4,)) + 1)

    count[PROGRAMS](zeros(4, np.float32))


def in_place_stencil(right):
    @kprof.kernel
    def shift(src, dst, tl):
        at = tl.program_id(0) * 16
        tl.store(dst + at, tl.load(src + at + 4, (4,)))

    shift[PROGRAMS](line := zeros(100, np.float32), zeros(100, np.float32) if right else line)


def flag_between_queues(right):
    import triton
    import triton.language as tl

    @triton.jit
    def produce(data, flag):
        tl.store(data + tl.arange(0, 8), 7)
        tl.atomic_xchg(flag, 1, sem="release")

    @triton.jit
    def consume(data, flag, out, SEM: tl.constexpr):
        while tl.atomic_add(flag, 0, sem=SEM) == 0:
            pass
        tl.store(out + tl.arange(0, 8), tl.load(data + tl.arange(0, 8)))

    data, flag, out, again = zeros(8), zeros(1), zeros(8), zeros(8)
    sem = "acquire" if right else "relaxed"
    Queue("compute").launch(consume, (1,), data, flag, out, SEM=sem).copy(again, data).submit()
    Queue("compute").launch(produce, (1,), data, flag).submit()
    kprof.synchronize()
    assert out.tolist() == again.tolist() == [7] * 8


def flag_from_the_host(right):
    import triton
    import triton.language as tl

    @triton.jit
    def consume(data, flag, out, SEM: tl.constexpr):
        while tl.atomic_load(flag, sem=SEM) == 0:
            pass
        tl.store(out, tl.load(data))

    data, flag, out = np.zeros(1, np.int32), np.zeros(1, np.int32), zeros(1)
    mapped = Tensor.mapped(data), Tensor.mapped(flag)
    Queue("compute").launch(consume, (1,), *mapped, out, "acquire" if right else "relaxed").submit()
    data[0], flag[0] = 7, 1
    kprof.synchronize()
    assert out.item() == 7


PATTERNS = [
    *(layer_norm_lock, split_k, last_block_done, stream_k, look_back),
    *(tile_lock, in_place_stencil, flag_between_queues, flag_from_the_host),
]


@pytest.mark.parametrize("pattern", PATTERNS)
def test_a_pattern_is_clean_and_its_faulty_twin_is_not(severities, pattern):
    assert severities(pattern, True) == []
    assert "error" in severities(pattern, False)


@pytest.mark.parametrize("options", [{"values": "none"}, {"device": "cpu"}, {"device": "npu-x4"}], ids=str)
def test_a_race_between_programs_names_both_on_any_device(races, options):
    assert not races(in_place_stencil, True, **options)
    ((finding, lines),) = races(in_place_stencil, False, **options)
    assert lines == [in_place_stencil.__code__.co_firstlineno + 4]
    assert finding.message.count("program ") == 2
    assert "(shift)" in finding.message


@pytest.mark.parametrize(
    ("values", "expected"), [([[5], [5]], ["warning"]), ([[5], [6]], ["error"]), ([[5], [5, 6]], ["error", "warning"])]
)
def test_writes_of_one_value_are_a_warning_that_hides_no_error(severities, values, expected):
    @kprof.kernel
    def put(out, tl):
        tl.cycles(10_000 * tl.program_id(0))
        for value in values[tl.program_id(0)]:
            tl.store(out, tl.full((2,), value, "f32"))

    assert severities(lambda: put[2](zeros(2, np.float32))) == expected
