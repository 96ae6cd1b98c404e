import itertools
import math
import os
import random

import pytest

from kprof.engine.planner.plan import Request, Use, plan

ALIGNMENT = 256
SEEDS = range(int(os.environ.get("KPROF_SEEDS", 40)))


def random_schedule(seed):
    rng = random.Random(seed)
    requests = [Request(rng.choice([1, 255, 256, 1000, 5000, 70_000]), rng.random() < 0.15) for _ in range(40)]
    steps = []
    for at in range(60):
        near = range(max(0, at * 2 // 3 - 5), min(40, at * 2 // 3 + 2))
        queue = rng.choice(["compute", "compute", "other", "copy"])
        steps.append(Use(queue, tuple(rng.sample(near, min(len(near), rng.randint(1, 3)))), queue == "copy"))
    return requests, steps


def sharing(requests, planned):
    """Every pair of buffers with bytes in common."""
    for (a, (arena_a, at_a)), (b, (arena_b, at_b)) in itertools.combinations(planned.placements.items(), 2):
        if arena_a == arena_b and at_a < at_b + requests[b].size_bytes and at_b < at_a + requests[a].size_bytes:
            yield a, b


@pytest.mark.parametrize("seed", SEEDS)
def test_buffers_that_share_bytes_are_ordered_by_the_queues_and_not_only_by_the_list(seed):
    requests, steps = random_schedule(seed)
    planned = plan(requests, steps, ALIGNMENT)
    users = {b: [at for at, step in enumerate(steps) if b in step.buffers] for b in range(len(requests))}
    before = []  # for each step, all that is certain to have ended when it starts
    for at, step in enumerate(steps):
        direct = [*[e for e in range(at) if steps[e].queue == step.queue][-1:], *planned.after.get(at, ())]
        before.append(set(direct).union(*(before[e] for e in direct)))

    pairs = list(sharing(requests, planned))
    assert pairs
    for a, b in pairs:
        first, second = sorted((users[a], users[b]))
        assert all(set(first) <= before[at] for at in second)

    assert set(planned.placements) == {b for b, used in users.items() if used and not requests[b].pinned}
    for buffer, (arena, offset) in planned.placements.items():
        assert offset % ALIGNMENT == 0
        assert offset + requests[buffer].size_bytes <= planned.arenas[arena].size_bytes
        assert (arena == "copy") == any(steps[at].is_copy for at in users[buffer])
    for arena in planned.arenas.values():
        assert arena.lower_bound_bytes <= arena.size_bytes <= arena.no_reuse_bytes

    computed = [b for b, placement in planned.placements.items() if placement.arena == "compute"]
    aligned = {b: math.ceil(requests[b].size_bytes / ALIGNMENT) * ALIGNMENT for b in computed}
    live = [sum(aligned[b] for b in computed if users[b][0] <= at <= users[b][-1]) for at in range(len(steps))]
    if computed:
        assert planned.arenas["compute"][1:] == (max(live), sum(aligned.values()))


def test_a_chain_needs_two_buffers():
    planned = plan([Request(1000)] * 10, [Use("compute", (at, at + 1)) for at in range(9)], ALIGNMENT)
    assert planned.arenas == {"compute": (2048, 2048, 10240)}
    assert not planned.after


def test_the_next_copy_can_overlap_the_kernel_that_reads_this_one():
    steps = [step for at in range(6) for step in (Use("copy", (at,), True), Use("compute", (at,)))]
    planned = plan([Request(1024)] * 6, steps, ALIGNMENT)
    assert planned.arenas["copy"].size_bytes == 2048
    assert [planned.after.get(copy) for copy in range(0, 12, 2)] == [None, None, {1}, {3}, {5}, {7}]


def test_a_plan_names_the_buffers_that_are_live_at_each_peak():
    requests = [Request(256), Request(9999, pinned=True), Request(512), Request(1024), Request(256), Request(256)]
    steps = [Use("copy", (5,), True), *(Use("compute", pair) for pair in [(0, 1, 5), (0, 2), (2, 3), (3, 4)])]
    planned = plan(requests, steps, ALIGNMENT)
    assert planned.peaks == {"compute": (2, 3), "copy": (5,)}
    assert planned.arenas["compute"].lower_bound_bytes == 1536


def test_a_buffer_stays_alive_until_the_last_use_of_any_view():
    steps = [Use("compute", buffers) for buffers in [(0,), (1,), (2,), (0, 0), (3,)]]
    offsets = {buffer: at.offset for buffer, at in plan([Request(256)] * 4, steps, ALIGNMENT).placements.items()}
    assert offsets[1] == offsets[2] != offsets[0] == offsets[3]


def test_copies_and_kernels_never_reuse_each_other_or_another_space():
    requests = [Request(256), Request(256), Request(256, space="chip1."), Request(256, space="chip1.")]
    steps = [Use("compute", (0,)), Use("copy", (1,), True), Use("compute", (2,)), Use("copy", (3,), True)]
    planned = plan(requests, steps, ALIGNMENT)
    assert [planned.placements[at].arena for at in range(4)] == ["compute", "copy", "chip1.compute", "chip1.copy"]
    assert not planned.after


def test_a_copied_buffer_is_held_past_the_whole_of_the_next_run_of_copies_and_no_longer():
    copy, kernel = (lambda at: Use("copy", (at,), True)), (lambda *buffers: Use("compute", buffers))
    steps = [copy(0), kernel(0), copy(1), copy(2), kernel(1, 2), copy(3)]
    planned = plan([Request(256)] * 4, steps, ALIGNMENT)
    assert planned.peaks["copy"] == (0, 1, 2)
    assert planned.placements[3] == planned.placements[0]


@pytest.mark.parametrize("size", [1, 2**31, 2**53 + 1, 2**64 - 1, 2**128])
def test_sizes_are_exact_however_large(size):
    planned = plan([Request(size), Request(1)] * 5, [Use("compute", (at, at + 1)) for at in range(9)], 1)
    assert planned.arenas == {"compute": (size + 1, size + 1, 5 * size + 5)}
