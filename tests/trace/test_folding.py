import os
import random

import pytest

from kprof.trace.folding import Repeat, folded


def unfolded(items, parts):
    return "".join(unfolded(items, p.body) * p.times if isinstance(p, Repeat) else items[p] for p in parts)


def test_nested_loops_fold_to_their_bodies():
    items = "q" + ("k" + "me" * 3 + "g") * 5 + "w"
    assert folded(items) == [0, Repeat(5, [1, Repeat(3, [2, 3]), 8]), 41]


@pytest.mark.parametrize("seed", range(int(os.environ.get("KPROF_SEEDS", 20))))
def test_folding_loses_nothing(seed):
    rng = random.Random(seed)
    items = "".join("".join(rng.choices("abc", k=rng.randint(1, 5))) * rng.randint(1, 4) for _ in range(seed % 9))
    assert unfolded(items, folded(items)) == items
