import dataclasses

import numpy as np
import pytest

from kprof import Tensor
from kprof.engine.core.dtypes import U8
from kprof.engine.core.site import Site
from kprof.engine.hcq import schedule
from kprof.engine.hcq.buffers import BufferSpec
from kprof.engine.hcq.commands import After, Copy, Slot
from kprof.engine.planner.plan import Placement


def copies(*steps):
    """A schedule of copies `(queue, target, source)` between four buffers, of which the last is temporary."""
    specs = tuple(BufferSpec(f"b{at}", U8, (64,), 64, None, pinned=at < 3) for at in range(4))
    made = [
        schedule.Step(
            queue, Copy(site=Site(None), slots=(Slot(dst, 0, 64, False, True), Slot(src, 0, 64, True, False)))
        )
        for queue, dst, src in steps
    ]
    return schedule.Schedule(specs, tuple(made))


def test_waits_follow_from_reads_and_writes_and_none_is_spare():
    steps = [("a", 1, 0), ("b", 2, 1), ("b", 3, 0), ("a", 0, 1), ("b", 2, 1), ("a", 2, 1)]
    streams = schedule.compile_schedule(copies(*steps)).streams
    shown = {
        q: [(c.queue, c.count) if isinstance(c, After) else "copy" for c in stream] for q, stream in streams.items()
    }
    assert shown == {
        "a": ["copy", ("b", 2), "copy", ("b", 3), "copy"],  # write after read, then write after write
        "b": [("a", 1), "copy", "copy", "copy"],  # read after write, once
    }


def deep_model(wrap):
    """Its weights are dropped, so they pass through the copy arena; its activations, through the compute arena."""
    rng = np.random.default_rng(0)
    x = wrap(rng.standard_normal((512, 64)))
    for _ in range(6):
        x = np.tanh(x @ wrap(rng.standard_normal((64, 64)) / 8)) @ wrap(rng.standard_normal((64, 64)) / 8) + x
    return x


def without_waits(plan):
    return dataclasses.replace(plan, after={})


def all_at_zero(plan):
    moved = {b: Placement(arena, 0 if arena == "compute" else at) for b, (arena, at) in plan.placements.items()}
    return dataclasses.replace(plan, placements=moved)


@pytest.mark.parametrize("tile_values", [False, True])
@pytest.mark.parametrize("corrupt", [None, all_at_zero, without_waits])
def test_a_corrupted_plan_gives_wrong_values_so_the_addresses_are_real(capture, monkeypatch, corrupt, tile_values):
    plan = schedule.plan
    monkeypatch.setattr(schedule, "plan", lambda *args: (corrupt or (lambda same: same))(plan(*args)))
    with capture({"host.latency": "0 ns"}, tile_values=tile_values):  # so that uploads can outrun the kernels
        got = deep_model(Tensor).numpy()
    assert np.allclose(got, deep_model(np.asarray)) == (corrupt is None)


def test_uploads_overlap_compute_and_live_buffers_never_overlap(capture):
    with capture() as run:
        deep_model(Tensor).realize()
    trace = run.trace
    overlapped = [
        c for c in trace.copies if any(c.start_ps < k.end_ps and k.start_ps < c.end_ps for k in trace.kernels)
    ]
    assert len(overlapped) >= 9
    clashes = (
        "SELECT count(*) FROM buffers a JOIN buffers b ON a.id < b.id "
        "AND a.address < b.address + b.size_bytes AND b.address < a.address + a.size_bytes"
    )
    assert trace.scalar(clashes) > 0
    assert trace.scalar(clashes + " AND a.start_ps < b.end_ps AND b.start_ps < a.end_ps") == 0
