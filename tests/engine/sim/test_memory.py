import itertools
import random

import pytest

from kprof.engine.sim.device import load_device
from kprof.engine.sim.memory import Memory


@pytest.mark.parametrize("seed", range(5))
def test_random_allocations_never_overlap_and_leave_one_free_block(seed):
    rng = random.Random(seed)
    memory = Memory(load_device("npu", {"hbm.capacity": "64 KiB"}))
    untouched = [list(free.blocks) for free in (memory.virtual, *memory.physical)]
    live = []
    for _ in range(300):
        mapping = memory.allocate(rng.randint(1, 20_000))
        live += [mapping] if mapping else []
        if rng.random() < 0.4 or not mapping:
            memory.free(live.pop(rng.randrange(len(live))))
        ranges = sorted((m.hbm, m.physical, m.physical + m.size_bytes) for m in live)
        assert all(a[0] != b[0] or a[2] <= b[1] for a, b in itertools.pairwise(ranges))
        assert all(memory.translate(m.address + m.size_bytes - 1, 1) is m for m in live)
    assert {mapping.hbm for mapping in live} == {0, 1, 2, 3}
    for mapping in live:
        memory.free(mapping)
    assert [free.blocks for free in (memory.virtual, *memory.physical)] == untouched
