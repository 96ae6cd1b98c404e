"""Races and overlapping arguments, against a search of every thread."""

import itertools
import os
import random

import numpy as np
import pytest

from kprof import Tensor, ir

CASES = 20 * int(os.environ.get("KPROF_SEEDS", 6))


def random_move(seed):
    """`target[store(i, j)] = source[load(i, j)]` where `admits(i, j)`, and the threads that it admits."""
    rng = random.Random(seed)

    def affine(strides, offset):
        a, b = rng.choice(strides), rng.choice(strides)
        return lambda i, j: a * i + b * j + offset

    store = affine([0, 1, -1, 2, 4, 4, -4], 30)
    load = rng.choice([lambda i, j: store(i, j) + seed % 5, affine([0, 1, -1, 4], 30)])
    bounds = [affine([0, 0, 1, -1], rng.randint(-2, 3)) for _ in range(2)]

    def admits(i, j):
        return (bounds[0](i, j) >= 0) & ~(bounds[1](i, j) < 0)

    def build(buffers):
        b = ir.Builder("move")
        views, i, j = [b.buffer(name, "i32") for name in buffers], b.axis("i", 4), b.axis("j", 4)
        with b.guard(admits(i, j)):
            views[-1][store(i, j)] = views[0][load(i, j)]
        return b.finish()

    threads = [at for at in itertools.product(np.arange(4), repeat=2) if admits(*at)]
    return build, store, load, threads


def is_refused(call, *args):
    try:
        call(*args)
    except ir.ProgramError:
        return True
    return False


def test_only_real_races_are_refused():
    refused = 0
    for seed in range(CASES):
        build, store, load, threads = random_move(seed)
        if threads and is_refused(build, "x"):
            refused += 1
            assert any(store(*p) in (store(*q), load(*q)) for p, q in itertools.permutations(threads, 2)), seed
    assert refused > CASES // 20


def test_only_real_overlaps_are_refused_and_nearly_all_of_them():
    real = refused = 0
    for seed in range(CASES):
        build, store, load, threads = random_move(seed)
        if is_refused(build, "xy"):
            continue
        memory, apart = np.zeros(70, np.int32), seed % 2
        crosses = any(
            store(*p) == load(*q) + apart and (load(*p) != load(*q) or store(*p) != store(*q))
            for p, q in itertools.product(threads, repeat=2)
        )
        found = is_refused(ir.run_oracle, build("xy"), memory[apart:], memory)
        assert crosses or not found, seed
        real, refused = real + crosses, refused + found
    assert refused > 0.8 * real


@pytest.mark.parametrize("on_device", [False, True])
def test_arguments_may_share_memory_only_through_the_same_index(capture, on_device):
    b = ir.Builder("shift")
    n, x, y = b.size("n"), b.buffer("x", "f32"), b.buffer("y", "f32")
    with b.domain(n, threads=32) as (i,):
        y[i + 1] = x[i] * 2
    with capture():
        memory, run = (Tensor.ones(999), ir.launch) if on_device else (np.ones(999, np.float32), ir.run_oracle)
        for source, target in ((memory, memory), (memory[100:], memory)):
            with pytest.raises(ir.ProgramError, match="another index of x, since their arguments share memory"):
                run(b.finish(), 100, source, target)
        run(b.finish(), 100, memory[1:], memory)
        run(b.finish(), 100, memory, memory[99:])
        assert memory.tolist()[:201] == [1] + [2] * 100 + [4] * 99 + [1]
