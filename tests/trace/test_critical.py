"""The critical path, against what happens to a run's time when one of its commands gets longer."""

import itertools
import os
import random

import numpy as np
import pytest

import kprof
from kprof import Queue, Signal, Tensor
from kprof.trace import schema
from kprof.trace.critical import critical_path

SEEDS = range(int(os.environ.get("KPROF_SEEDS", 12)))
US = 10**6
# A cycle of the vector engine for each element, and a byte of a copy for each picosecond or ten.
DEVICE = {"cubes": 1, "pes": 4, "pe.vector.lanes": 1}


@kprof.kernel
def spend(cycles, tl):
    tl.zeros((cycles + 50 * tl.program_id(0),)) + 1


def whole(trace):
    """The path, once it is known to cover the run with no gap and no overlap."""
    path = critical_path(trace)
    assert [0, *(part.end_ps for part in path)] == [*(part.start_ps for part in path), trace.time_ps]
    assert all(part.duration_ps > 0 for part in path)
    return path


def random_run(capture, seed, longer=None):
    """Queues that wait for each other, share PEs and copy engines, and are waited for. `longer` grows one command."""
    rng, numbers = random.Random(seed), itertools.count()
    with capture(DEVICE | {"pe.mmu.entry": rng.choice(["5 ns", "3 us"])}) as run:
        queues = [Queue(kind, f"q{at}") for at, kind in enumerate(["compute", "compute", "compute", "copy", "copy"])]
        raised, kept = [], []
        for _ in range(rng.randint(6, 14)):
            at, number = rng.randrange(len(queues)), next(numbers)
            queue, size = queues[at], rng.randrange(500, 9000) + (number == longer)
            if raised and rng.random() < 0.5:
                queue.wait(rng.choice(raised), 1)
            if at < 3:
                queue.launch(spend, rng.randint(1, 7), size)
            else:
                kept.append(Tensor.empty((size * 16,), name=f"b{number}"))
                queue.copy(kept[-1], np.zeros(size * 16, np.float32))
            raised.append(Signal(f"s{number}"))
            queue.signal(raised[-1], 1).submit()
            if rng.random() < 0.15:
                rng.choice([lambda signal: signal.wait(1), lambda signal: signal.value])(rng.choice(raised))
    return run.trace


@pytest.mark.parametrize("seed", SEEDS)
def test_a_run_gets_longer_with_the_commands_on_its_path_and_with_no_others(capture, seed):
    with random_run(capture, seed) as trace:
        path, time_ps = whole(trace), trace.time_ps
        work = trace.rows(schema.Command, "WHERE kind IN ('launch', 'copy') ORDER BY id")
    assert "idle" not in {part.kind for part in path}
    on_path = {part.command_id for part in path}
    for number in random.Random(seed).sample(range(len(work)), 4):
        with random_run(capture, seed, longer=number) as again:
            assert (again.time_ps > time_ps) == (work[number].id in on_path), work[number]


def story(trace):
    return [(part.kind, part.queue, part.after) for part in whole(trace)]


def test_a_wait_leads_to_the_queue_that_signals(capture):
    with capture(DEVICE) as run:
        ready = Signal("ready")
        Queue("compute", "late").wait(ready, 1).launch(spend, 1, 100).submit()
        Queue("compute", "early").launch(spend, 1, 9000).signal(ready, 1).submit()
    with run.trace as trace:
        assert story(trace)[2:] == [
            ("kernel", "early", "host"),
            ("signal", "early", "queue"),
            ("kernel", "late", "signal"),
        ]


def test_a_copy_is_charged_only_from_when_it_had_the_engine(capture):
    with capture(DEVICE) as run:
        targets = [Tensor.empty((80_000,)).realize() for _ in "ab"]
        for name, target in zip("ab", targets, strict=True):
            Queue("copy", name).copy(target, np.zeros(80_000, np.float32)).submit()
    with run.trace as trace:
        assert story(trace)[-2:] == [("copy", "a", "host"), ("copy", "b", "copy engine")]
        assert [part.duration_ps for part in whole(trace)[-2:]] == [11_700_000] * 2  # 10 µs at 32 GB/s, and latencies


@pytest.mark.parametrize("detail", ["full", "kernels"])
def test_a_launch_that_waits_for_pes_leads_to_the_one_that_held_them(capture, detail):
    with capture(DEVICE, detail=detail) as run:
        Queue("compute", "hog").launch(spend, 4, 50_000).submit()
        Queue("compute", "next").launch(spend, 4, 2000).submit()
    with run.trace as trace:
        assert story(trace)[-2:] == [("kernel", "hog", "host"), ("kernel", "next", "PEs")]
        last = whole(trace)[-1]
        assert last.duration_ps < 5 * US and last.estimated == (detail == "kernels")


def test_slow_map_messages_are_on_the_path(capture):
    with capture({"pe.mmu.entry": "40 us"}) as run:
        (Tensor.empty((64,)) + Tensor.empty((64,))).realize()
    with run.trace as trace:
        maps = trace.scalar("SELECT count(*) FROM messages WHERE kind = 'map'")
        assert maps > 1 and [kind for kind, *_ in story(trace)] == ["map"] * maps + ["kernel"]


def test_a_loop_that_polls_a_signal_leads_to_the_kernel_that_it_waited_for(capture):
    with capture(DEVICE) as run:
        done = Signal("done")
        Queue("compute", "work").launch(spend, 1, 30_000).signal(done, 1).submit()
        while not done.value:
            pass
    with run.trace as trace:
        assert [kind for kind, *_ in story(trace)] == ["submit", "kernel", "signal", "trip"]


def test_a_measured_run_and_a_deadlocked_one_add_up(capture):
    with capture(device="cpu") as run:
        x = Tensor(np.ones((8, 8), np.float32))
        (x @ Tensor(np.ones((8, 8), np.float32))).softmax(axis=-1).numpy()
    with run.trace as trace:
        assert {"kernel", "copy"} <= {part.kind for part in whole(trace)} <= {"kernel", "copy", "submit"}
    with pytest.raises(kprof.KprofError), capture(DEVICE) as run:
        Queue("compute", "stuck").launch(spend, 1, 5000).wait(Signal("never"), 1).submit()
    with run.trace as trace:
        assert story(trace)[-1][:2] == ("kernel", "stuck")


def test_the_stored_runs_add_up(busy, spread, crowded):
    for trace in (busy, spread, crowded):
        assert "idle" not in {part.kind for part in whole(trace)}


def test_rows_that_lead_in_a_circle_end_as_idle_time(handmade, row):
    trace = handmade(
        row(schema.Queue, 1),
        row(schema.Signal, 1),
        row(schema.Command, 1, queue_id=1, kind="wait", start_ps=0, end_ps=US, signal_id=1, value=1, released_by=1),
        schema.SignalChange(1, 1, 1, US, 1),
        time_ps=US,
    )
    assert [part.kind for part in whole(trace)] == ["idle"]
