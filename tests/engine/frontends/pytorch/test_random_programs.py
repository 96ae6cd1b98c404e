"""Seeded programs of views, writes and reads give what plain PyTorch gives."""

import contextlib
import os
import random

import pytest
import torch

SEEDS = range(int(os.environ.get("KPROF_SEEDS", 24)))


def view(rng, x):
    if not x.dim():
        return x[None]
    axis = rng.randrange(x.dim())
    n = x.shape[axis]
    return rng.choice(
        [
            lambda: x.transpose(axis, rng.randrange(x.dim())),
            lambda: x.narrow(axis, n // 2, n - n // 2),
            lambda: x[(slice(None),) * axis + (slice(None, None, 2),)],
            lambda: x.select(axis, rng.randrange(n)),
            lambda: x.unsqueeze(axis),
            lambda: x.reshape(-1),
            lambda: x.view(n, -1),  # which PyTorch refuses for some strides
            lambda: x.diagonal(),
            lambda: x.chunk(2, axis)[-1],
            lambda: x.detach(),
            lambda: x.contiguous(),
        ]
    )()


def partner(rng, x, pool):
    """Something to combine with `x`. PyTorch leaves most overlaps undefined, so this has none but the exact one."""
    apart = [each for each in pool if each.shape == x.shape and not torch._C._is_alias_of(each, x)]
    return rng.choice(
        [*apart, x, x.flip(list(range(x.dim()))), torch.tensor(2.0), torch.randint(-3, 4, x.shape).float()]
    )


def write(rng, x, y):
    rng.choice(
        [
            lambda: x.add_(y, alpha=2),
            lambda: x.mul_(-1),
            lambda: x.copy_(y),
            lambda: x.fill_(3),
            lambda: x.zero_(),
            lambda: x.relu_(),
            lambda: x.clamp_(-4, 4),
            lambda: x.masked_fill_(y > 0, 1),
            lambda: x.cumsum_(0),
            lambda: x.random_(5),
            lambda: x.tril_(),
            lambda: x.__setitem__(torch.tensor([0]), 7.0),
            lambda: x[0].add_(x[-1]),
            lambda: torch.sub(y, x, out=x),
            lambda: torch._foreach_add_([x, y], 1),
        ]
    )()


def compute(rng, x, y):
    return rng.choice(
        [
            lambda: x + y,
            lambda: x.clone(),
            lambda: x.long().float(),
            lambda: x.sum(0),
            lambda: x.amax(-1, keepdim=True).expand_as(x) - x,
            lambda: torch.cat([x, x * 2]),
            lambda: x.sign() @ x.sign().mT,
            lambda: torch.where(x > y, x, y),
        ]
    )()


def program(seed):
    rng, seen, arrays = random.Random(seed), [], []
    torch.manual_seed(seed)
    pool = [torch.randint(-5, 6, shape).float() for shape in ((4, 4), (2, 4, 4), (6,))]
    for _ in range(50):
        x, kind = rng.choice(pool), rng.random()
        try:
            if kind < 0.3:
                pool.append(view(rng, x))
            elif kind < 0.6:
                write(rng, x, partner(rng, x, pool))
            elif kind < 0.82:
                pool.append(compute(rng, x, partner(rng, x, pool)))
            elif kind < 0.9:
                seen.append((x.tolist(), [array.tolist() for array in arrays]))
            elif kind < 0.92:
                arrays.append(x.numpy())
            elif kind < 0.95 and arrays:
                rng.choice(arrays)[...] += 1
            elif len(pool) > 3:
                del pool[rng.randrange(len(pool))]
        except (RuntimeError, IndexError) as error:
            seen.append(type(error).__name__)
    return seen, [each.tolist() for each in pool]


@pytest.mark.parametrize("seed", SEEDS)
def test_views_writes_and_reads_equal_pytorch(capture, seed):
    with torch.inference_mode() if seed % 3 == 0 else contextlib.nullcontext():
        with capture(tile_values=seed % 4 == 1) as run:
            found = program(seed)
        assert found == program(seed)
    assert run.trace.kernel_count
