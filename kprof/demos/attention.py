"""Attention as a tile kernel. Each program takes a block of queries, and streams the keys past it."""

from typing import Any

import numpy as np

import kprof
from kprof import Tensor

HEADS, TOKENS, DEPTH, BLOCK = 6, 256, 64, 64
ROW_BYTES = DEPTH * 4


@kprof.kernel
def attention(q: Any, k: Any, v: Any, out: Any, tl: Any) -> None:
    head = tl.program_id(1) * TOKENS * ROW_BYTES
    rows = head + tl.program_id(0) * BLOCK * ROW_BYTES
    queries = tl.load(q + rows, (BLOCK, DEPTH)) * DEPTH**-0.5
    peak = tl.full((BLOCK, 1), -np.inf)
    total = tl.zeros((BLOCK, 1))
    result = tl.zeros((BLOCK, DEPTH))
    for start in range(0, TOKENS, BLOCK):
        keys = tl.load(k + head + start * ROW_BYTES, (BLOCK, DEPTH))
        values = tl.load(v + head + start * ROW_BYTES, (BLOCK, DEPTH))
        scores = tl.dot(queries, tl.trans(keys))
        higher = tl.maximum(peak, tl.max(scores, axis=1))
        fade = tl.exp(peak - higher)
        weights = tl.exp(scores - higher)
        total = total * fade + tl.sum(weights, axis=1)
        result = tl.dot(weights, values, acc=result * fade)
        peak = higher
    tl.store(out + rows, result / total)


def main() -> None:
    q, k, v = np.random.default_rng(0).standard_normal((3, HEADS, TOKENS, DEPTH), np.float32)
    out = Tensor.empty(q.shape, "f32")
    with kprof.region("attention"):
        attention[TOKENS // BLOCK, HEADS](Tensor(q), Tensor(k), Tensor(v), out)

    weights = np.exp(q @ k.mT * DEPTH**-0.5)
    expected = weights / weights.sum(axis=-1, keepdims=True) @ v
    try:
        print(f"largest difference from NumPy: {np.abs(out.numpy() - expected).max():.1e}")
    except kprof.NoValuesError:
        print("nothing to compare: the run has no values")


if __name__ == "__main__":
    main()
