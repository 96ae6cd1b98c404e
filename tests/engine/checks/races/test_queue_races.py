import gc
from collections import Counter

import numpy as np
import pytest

import kprof
from kprof import Queue, Signal, Tensor, host, ir


@kprof.kernel
def twice(src, dst, tl):
    at = tl.program_id(0) * 256
    tl.store(dst + at, tl.load(src + at, (64,)) * 2)


@host.function
def first_of(out, source):
    out[0] = source[0]


def tensors(*values):
    made = [Tensor(np.full(256, value, np.float32), name=f"t{at}").realize() for at, value in enumerate(values)]
    kprof.synchronize()
    return made


@pytest.mark.parametrize(
    "options", [{}, {"values": "none"}, {"values": "tiles"}, {"device": "cpu"}, {"device": "npu-x4"}], ids=str
)
def test_a_missing_wait_is_found_although_the_copy_is_long_done(races, this_line, options):
    def script(waits):
        (a, b, c), ready, late = tensors(1, 2, 3), Signal(), Signal()
        Queue("copy", "loader").copy(b, a).signal(ready, 1).submit()
        for _ in range(20):
            assert not late.value  # which takes time
        Queue("compute", "worker").wait(ready, waits).launch(twice, 4, b, c).submit()
        kprof.synchronize()

    copied, launched, loaded = this_line() - 6, this_line() - 3, twice.function.__code__.co_firstlineno + 3
    assert not races(script, 1, **options)
    ((finding, lines),) = races(script, 0, **options)
    assert (finding.severity, finding.repeats, lines) == ("error", 3, [loaded, copied, launched])
    for words in ("program 0 of kernel 1 (twice) on queue worker", "reads src[0]", "a copy on queue loader writes"):
        assert words in finding.message


@pytest.mark.parametrize(("wanted", "expected"), [(1, ["error"]), (2, [])])
def test_a_wait_follows_the_first_set_that_is_high_enough_and_not_the_last(severities, wanted, expected):
    def script():
        (a, b, c), done, other = tensors(1, 2, 3), Signal(), Signal()
        Queue("copy").signal(done, 1).copy(b, a).signal(done, 2).submit()
        for _ in range(20):
            assert not other.value
        Queue("copy").wait(done, wanted).copy(c, b).submit()
        kprof.synchronize()

    assert severities(script) == expected


@pytest.mark.parametrize(("shared", "expected"), [(True, ["error"]), (False, [])])
def test_a_slower_setter_might_have_come_first(severities, shared, expected):
    def script():
        (a, b, c), done, slow = tensors(1, 2, 3), Signal(), Queue("compute")
        Queue("copy").copy(b, a).signal(done, 1).submit()
        Queue("copy").wait(done, 1).copy(c, b).submit()
        for _ in range(10):
            slow.call(int)
        slow.signal(done if shared else Signal(), 1).submit()
        kprof.synchronize()

    assert severities(script) == expected


@pytest.mark.parametrize("resetter", ["consumer", "host", "producer", "nobody"])
def test_a_signal_can_be_used_again_after_a_reset_that_the_waiter_follows(races, resetter):
    def script():
        (a, b, c), full, empty = tensors(1, 2, 3), Signal(), Signal()
        producer, consumer = Queue("copy"), Queue("copy")
        for turn in range(3):
            producer.wait(empty, turn)
            if resetter == "producer":
                producer.signal(full, 0)
            producer.copy(b, a).signal(full, 1).submit()
            consumer.wait(full, 1).copy(c, b)
            if resetter == "consumer":
                consumer.signal(full, 0)
            consumer.signal(empty, turn + 1).submit()
            if resetter == "host":
                empty.wait(turn + 1)
                full.set(0)
        kprof.synchronize()

    assert bool(races(script)) == (resetter in ("producer", "nobody"))


@pytest.mark.parametrize("how", ["wait", "poll", "synchronize", "luck"])
def test_the_host_reads_a_tensor_once_it_knows_that_the_queue_is_done(races, how):
    def script():
        (a, b), done, other = tensors(1, 2), Signal(), Signal()
        Queue("copy").copy(b, a).signal(done, 1).submit()
        for _ in range(20):
            assert not other.value
        {"wait": lambda: done.wait(1), "poll": lambda: done.value, "synchronize": kprof.synchronize, "luck": int}[how]()
        assert b.numpy()[0] == 1

    assert [finding.message[:20] for finding, _ in races(script)] == ["the host reads t1[0]"] * (how == "luck")


@pytest.mark.parametrize(
    ("start", "second", "expected"), [(128, 5, []), (127, 5, ["error"]), (127, 1, ["warning"]), (0, 1, ["warning"])]
)
@pytest.mark.parametrize("apart", [0, 20])
def test_writes_race_where_their_bytes_meet_and_equal_ones_are_a_warning(severities, start, second, expected, apart):
    def script():
        (a, b, out), other = tensors(1, second, 3), Signal()
        Queue("copy").copy(out[:128], a[:128]).submit()
        for _ in range(apart):
            assert not other.value
        Queue("copy").copy(out[start : start + 128], b[:128]).submit()
        kprof.synchronize()

    assert severities(script) == expected


@pytest.mark.parametrize(("second", "expected"), [(100, []), (99, ["error"])])
def test_a_built_program_touches_only_what_its_guard_lets_through(severities, second, expected):
    b = ir.Builder("fill")
    out, start, value = b.buffer("out", "f32"), b.size("start"), b.scalar("value", "f32")
    lane = b.global_id(covering=100, threads=64)
    with b.guard(lane < 100):
        out[start + lane] = value
    fill = b.finish()

    def script():
        (out,) = tensors(0)
        Queue("compute").launch(fill, None, out, 0, 1.0).submit()
        Queue("compute").launch(fill, None, out, second, 2.0).submit()
        kprof.synchronize()

    assert severities(script) == expected


@pytest.mark.parametrize("waits", [0, 1])
@pytest.mark.parametrize("through", ["tensor", "array"])
def test_a_host_function_races_by_what_it_reads_and_writes(severities, through, waits):
    def script():
        (a, b), done = tensors(1, 2), Signal()
        between = b if through == "tensor" else np.zeros(256, np.float32)
        Queue("copy").copy(between, a).signal(done, 1).submit()
        Queue("compute").wait(done, waits).call(first_of, np.zeros(1, np.float32), between).submit()
        kprof.synchronize()

    assert severities(script) == ["error"] * (not waits)


@pytest.mark.parametrize(
    ("when", "at", "count"), [("before", 3, 0), ("during", 3, 1), ("during", 200, 0), ("after", 3, 0)]
)
def test_the_host_may_change_a_mapped_array_until_it_lets_the_queue_go(races, when, at, count):
    def script():
        (out,), array, go, done = tensors(0), np.zeros(256, np.float32), Signal(), Signal()
        Queue("compute").wait(go, 1).launch(twice, 2, Tensor.mapped(array), out).signal(done, 1).submit()
        array[at] += when == "before"
        go.set(1)
        array[at] += when == "during"
        done.wait(1)
        array[at] += when == "after"
        kprof.synchronize()

    assert ["the host writes" in each.message and "[3]" in each.message for each, _ in races(script)] == [True] * count


@pytest.mark.parametrize(("start", "expected"), [(128, []), (126, ["error"])])
def test_two_mappings_of_one_array_are_the_same_bytes(severities, start, expected):
    def script():
        (a, b), array = tensors(1, 2), np.zeros(256, np.float32)
        Queue("compute").launch(twice, 2, a, Tensor.mapped(array[:128])).submit()
        Queue("compute").launch(twice, 2, b, Tensor.mapped(array[start : start + 128])).submit()
        kprof.synchronize()

    assert severities(script) == expected


def test_implicit_work_replays_and_reused_memory_need_no_signal(races):
    def script():
        step, array = kprof.jit(lambda x: ((x * 2).softmax(axis=-1) + 1).realize()), np.ones(256, np.float32)
        for _ in range(6):
            a, b = step(Tensor(array)), Tensor.empty(256)
            Queue("compute").launch(twice, 4, a, b).submit()
            total = step(b).sum().item()
            mapped = Tensor.mapped(array)
            mapped += total
            mapped.numpy()
            array[:] = 1

    assert not races(script)


@pytest.mark.parametrize("fresh", [False, True])
def test_what_is_kept_does_not_grow_with_launches(capture, fresh):
    """The host never sees the device idle."""
    with capture(check=True):
        (a, b, c), done, held = tensors(1, 2, 3), Signal(), []
        queues = [Queue("compute"), Queue("compute")]
        for turn in range(60):
            queue = Queue("compute") if fresh else queues[turn % 2]
            queue.wait(done, turn).copy(b, a).launch(twice, 1, b, c).signal(done, turn + 1).submit()
            done.wait(turn)
            if turn in (9, 59):
                gc.collect()
                kinds = Counter(map(type, gc.get_objects()))
                held.append(sum(count for kind, count in kinds.items() if ".checks.races." in str(kind)))
    assert 0 < held[1] < 2 * held[0]
