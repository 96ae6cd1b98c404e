import itertools
import os
import random

import pytest

from kprof.trace.diff import sequences
from kprof.trace.diff.matching import match
from kprof.trace.diff.model import Kernel
from kprof.trace.reader import Location

SEEDS = int(os.environ.get("KPROF_SEEDS", 1))
LAYER = (("norm", 1), ("matmul", 30), ("softmax", 2), ("matmul", 10), ("norm", 1), ("matmul_gelu", 40), ("matmul", 40))
KINDS = {
    "identical": LAYER,
    "wider": (*LAYER[:5], ("matmul_gelu", 80), ("matmul", 80)),
    "other": (("conv", 7), ("norm", 1)),
}


def kernels(rows):
    return [
        Kernel(at + 1, name, region, Location(file, line), 0, flops, flops, 8, "compute")
        for at, (name, flops, region, file, line) in enumerate(rows)
    ]


def model(layers, steps, region, unrolled, head, file="m.py", first_line=10):
    return kernels(
        row
        for step in range(steps)
        for row in [
            *(
                (name, flops, region.format(step=step, layer=at), file, first_line + (at if unrolled else k))
                for at, layer in enumerate(layers)
                for k, (name, flops) in enumerate(layer)
            ),
            *[("loss", 5, "", file, first_line + 50)] * head,
        ]
    )


def left_over(old, new):
    pairs = match(old, new)
    assert len({i for i, _ in pairs}) == len({j for _, j in pairs}) == len(pairs)
    olds, news = (sorted(set(range(len(side))) - {pair[at] for pair in pairs}) for at, side in enumerate((old, new)))
    return olds, news, [(i, j) for i, j in pairs if old[i].flops != new[j].flops]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("region", ["", "h.{layer}/block", "step {step}/h.{layer}"])
def test_an_added_layer_is_that_layer_in_every_step(kind, region):
    for at, steps, unrolled, head in itertools.product((0, 2, 4), (1, 5), (False, True), (0, 1)):
        layers = [*[LAYER] * at, KINDS[kind], *[LAYER] * (4 - at)]
        old = model([LAYER] * 4, steps, region, unrolled, head)
        new = model(layers, steps, region, unrolled, head, file="renamed.py", first_line=13)
        removed, added, changed = left_over(old, new)
        case = (at, steps, unrolled, head)
        assert (removed, changed, len(added)) == ([], [], steps * len(KINDS[kind])), case
        if region or unrolled:  # else nothing says where a layer begins
            first = len(LAYER) * (4 if kind == "identical" else at)  # a copy cannot be told from the last layer
            step = len(new) // steps
            assert added == [s * step + first + k for s in range(steps) for k in range(len(KINDS[kind]))], case
            assert left_over(new, old) == (added, [], []), case


@pytest.mark.parametrize("at", [0, 2, 4])
def test_a_copy_of_a_layer_on_a_line_of_its_own_is_found_by_its_line(at):
    old = kernels([("matmul", 9, "", "m.py", 10)] * 4)
    rows = [("matmul", 9, "", "m.py", 11)] * 4
    rows.insert(at, ("matmul", 9, "", "m.py", 10 if at == 0 else 13))
    assert left_over(old, kernels(rows)) == ([], [at], [])


def test_kernels_keep_their_partners_when_every_size_doubles():
    old, new = (kernels(("matmul", size << k, "", "m.py", 3) for k in (0, 1, 0, 1, 3)) for size in (8, 16))
    assert match(old, new) == [(k, k) for k in range(5)]


def test_a_kernel_that_moved_is_neither_added_nor_removed():
    rows = [(name, 4, "", "m.py", 1) for name in "abcdef"]
    assert match(kernels(rows), kernels(rows[1:] + rows[:1])) == [(1, 0), (2, 1), (3, 2), (4, 3), (5, 4), (0, 5)]


def test_a_long_loop_with_more_steps_and_another_layer_loses_no_kernel():
    old = model([LAYER] * 4, 110, "", False, 1)
    new = model([LAYER, KINDS["other"], LAYER, LAYER, LAYER], 120, "", False, 1)
    removed, added, changed = left_over(old, new)
    assert (removed, changed, len(added)) == ([], [], len(new) - len(old))


def longest(a, b):
    row = [0] * (len(b) + 1)
    for x in a:
        last, row = row, [0]
        for j, y in enumerate(b):
            row.append(last[j] + 1 if x == y else max(last[j + 1], row[j]))
    return row[-1]


@pytest.mark.parametrize("exact", [2048, 3])
def test_a_common_subsequence_is_one_and_short_ones_are_the_longest(exact, monkeypatch):
    monkeypatch.setattr(sequences, "_EXACT", exact)
    for seed in range(150 * SEEDS):
        rng = random.Random(seed)
        a, b = (rng.choices(range(rng.randint(1, 6)), k=rng.randrange(40)) for _ in "ab")
        pairs = sequences.common(a, b)
        assert all(a[i] == b[j] for i, j in pairs), seed
        assert all(i < k and j < m for (i, j), (k, m) in itertools.pairwise(pairs)), seed
        assert exact == 3 or len(pairs) == longest(a, b), seed


def test_a_kernel_is_not_taken_for_one_of_another_region_unless_that_was_renamed():
    def run(*regions):
        return kernels((name, 4, region, "m.py", 1) for name, region in regions)

    old = run(("norm", "h.0"), ("norm", "head"), ("matmul", "head"))
    assert left_over(old, run(("norm", "h.0"), ("norm", "h.1"), ("matmul", "head"))) == ([1], [1], [])
    assert left_over(old, run(("norm", "h.0"), ("norm", "top"), ("matmul", "top"))) == ([], [], [])


def test_a_kernel_outside_the_layers_is_no_edge_of_one():
    def gradients(count):
        parts = (("sum", "backward/h.{}/mlp"), ("copy", "backward"), ("matmul", "backward/h.{}/attention"))
        layers = (("norm", "backward/top"), *((n, r.format(at)) for at in reversed(range(count)) for n, r in parts))
        return kernels((name, 4, region, "m.py", 1) for name, region in layers)

    assert left_over(gradients(3), gradients(4)) == ([], [1, 2, 3], [])
