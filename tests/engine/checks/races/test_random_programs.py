"""Random accesses, locks and atomics of one launch, against the transitive closure of their order."""

import itertools
import os
import random

import numpy as np
import pytest

from kprof.engine.checks.races.accesses import Access, Party
from kprof.engine.checks.races.programs import Programs
from kprof.engine.sim.footprint import Footprint
from kprof.engine.sim.memory import Extent, Mapping

BYTES, FLAGS = 96, 3


def scattered(rng, mapping):
    """A footprint of any form and width, and its bytes."""
    size, count, step = rng.choice([1, 2, 4, 4, 4]), rng.randint(1, 3), rng.choice([1, 2, -1])
    first = rng.randrange(4, BYTES // size - 4)
    offsets = np.arange(count) * step * size
    form = {"strides": (step * size,)} if rng.random() < 0.6 else {"offsets": offsets}
    covered = {first * size + offset + byte for offset in offsets.tolist() for byte in range(size)}
    return Footprint("x", 0, mapping, size, first * size, (count,), **form), covered


@pytest.mark.parametrize("seed", range(int(os.environ.get("KPROF_SEEDS", 60))))
def test_every_race_is_real_and_the_first_on_each_byte_is_found(seed):
    rng, found = random.Random(seed), []
    data, flags = (Mapping(0, BYTES, (Extent(0, 0, BYTES),)) for _ in range(2))
    programs, party, count = Programs(found.append), Party("compute", "kernel 1 (k)", None, 1), rng.randint(2, 5)
    pasts = [set() for _ in range(count)]  # the accesses that each program follows
    left = {}  # at each flag and lock, by releases
    made, raced, chatty = [], set(), rng.uniform(0.3, 0.9)
    for _ in range(rng.randint(20, 150)):
        program, at = rng.randrange(count), rng.randrange(FLAGS)
        if rng.random() > chatty:
            kind = rng.choice(["read", "read", "write", "atomic", "atomic read"])
            footprint, covered = scattered(rng, data)
            rivals = {
                number: other_bytes & covered
                for number, (other, other_bytes) in enumerate(made)
                if number not in pasts[program] and other_bytes & covered and conflict(kind, other.kind)
            }
            access = Access(party, kind, "x", ("k.py", rng.randrange(2)), program)
            found.clear()
            programs.access(access, program, footprint)
            named = {number for number in rivals for race in found if race.earlier is made[number][0]}
            assert all(any(race.earlier is made[number][0] for number in rivals) for race in found)
            assert named or not set().union(*rivals.values()) - raced
            raced.update(*rivals.values())
            pasts[program].add(len(made))
            made.append((access, covered))
        elif rng.random() < 0.3:
            programs.acquire(program, at)
            programs.release(program, at)
            pasts[program] |= left.get(("lock", at), set())
            left["lock", at] = set(pasts[program])
        else:
            ordering, wrote = rng.choice(["relaxed", "acquire", "release", "acq_rel"]), rng.random() < 0.8
            flag = Footprint("flags", 0, flags, 4, 4 * at, ())
            programs.synchronize(program, flag, flag if wrote else None, ordering)
            if ordering in ("acquire", "acq_rel"):
                pasts[program] |= left.get(at, set())
            if ordering in ("release", "acq_rel") and wrote:
                left[at] = left.get(at, set()) | pasts[program]


def conflict(*kinds):
    return any(kind in ("write", "atomic") for kind in kinds) and not all("atomic" in kind for kind in kinds)


def test_the_oldest_of_ten_thousand_readers_is_not_forgotten():
    found, data = [], Mapping(0, 4, (Extent(0, 0, 4),))
    programs, party, cell = Programs(found.append), Party("q", "k", None, 1), Footprint("x", 0, data, 4, 0, ())
    for program, kind in itertools.chain(zip(range(10_000), itertools.repeat("read")), [(9_999, "write")]):
        programs.access(Access(party, kind, "x", None, program), program, cell)
        if program:
            programs.acquire(program, "lock")
            programs.release(program, "lock")
    assert [race.earlier.program for race in found] == [0]
