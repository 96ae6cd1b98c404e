import itertools
import random
from collections import Counter

import numpy as np
import pytest

from kprof.engine.sim import mmu
from kprof.engine.sim.device import load_device
from kprof.engine.sim.memory import HOST, Memory, Stripes


def allocate(memory, rng):
    """A plain, a replicated, a sharded or a mapped range."""
    size = rng.randint(1, 5_000)
    stripes = Stripes(-(-size // 4), size)
    return rng.choice(
        [
            lambda: memory.allocate(4 * size),
            lambda: memory.spread(size, [size] * 4, None),
            lambda: memory.spread(3 * size, stripes.sizes(3 * size, 4), stripes),
            lambda: memory.map_host(np.zeros(size, np.uint8)),
        ]
    )()


@pytest.mark.parametrize("seed", range(5))
def test_random_allocations_never_overlap_and_leave_each_free_list_one_block(seed):
    rng = random.Random(seed)
    memory = Memory(load_device("npu", {"hbm.capacity": "64 KiB"}))
    untouched = [list(free.blocks) for free in memory.physical]
    live, refused = [], 0
    for _ in range(400):
        mapping = allocate(memory, rng)
        live, refused = live + [mapping] * bool(mapping), refused + (not mapping)
        if rng.random() < 0.4 or not mapping:
            memory.free(live.pop(rng.randrange(len(live))))
        ranges = sorted((hbm, at, at + size) for m in live for hbm, at, size in m.extents if hbm != HOST)
        assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(ranges))
        assert all(memory.translate(m.address + m.size_bytes - 1, 1) is m for m in live)
    assert refused
    for mapping in live:
        memory.free(mapping)
    assert [free.blocks for free in memory.physical] == untouched
    assert memory.used_bytes == 0 and {len(blocks) for blocks in untouched} == {1}


def sharded(memory, shape, axis):
    """A mapping of bytes in this shape, and the cube of each byte."""
    per, step = -(-shape[axis] // 4), int(np.prod(shape[axis + 1 :]))
    stripes, size = Stripes(per * step, shape[axis] * step), int(np.prod(shape))
    return memory.spread(size, stripes.sizes(size, 4), stripes), np.indices(shape)[axis] // per


@pytest.mark.parametrize("seed", range(30))
def test_the_mmu_splits_an_access_as_counting_its_bytes_does(seed):
    rng = random.Random(seed)
    shape = [rng.randint(1, 11) for _ in range(3)]
    mapping, cubes = sharded(Memory(load_device("npu")), shape, rng.randrange(3))
    assert [extent.size_bytes for extent in mapping.extents] == np.bincount(cubes.ravel()).tolist()
    key = tuple(slice(rng.randrange(n), None, rng.choice([1, 1, 2, -1, -3])) for n in shape)
    offsets = np.arange(cubes.size).reshape(shape)[key]
    dims = tuple((n, stride // 8) for n, stride in zip(offsets.shape, offsets.strides, strict=True))
    access = mmu.Access(mapping, mapping.address + int(offsets[0, 0, 0]), dims, offsets.size, False)
    assert dict(mmu.pieces(access, rng.randrange(4))) == Counter(cubes[key].ravel().tolist())


@pytest.mark.parametrize("seed", range(10))
def test_a_copy_moves_each_byte_from_its_cube_to_its_new_one(seed):
    rng, memory = random.Random(seed), Memory(load_device("npu"))
    (source, old), (target, new) = (sharded(memory, (7, 9, 5), rng.randrange(3)) for _ in range(2))
    a, b, size = rng.randrange(100), rng.randrange(100), rng.randint(1, 200)
    flows = mmu.flows((source, source.address + a), (target, target.address + b), size)
    assert {flow[:2]: flow[2] for flow in flows} == Counter(
        zip(old.flat[a : a + size], new.flat[b : b + size], strict=True)
    )
