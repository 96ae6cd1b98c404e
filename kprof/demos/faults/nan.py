"""Attention over a batch in which one sequence is all padding. The -inf mask is fine; an empty row is not."""

import sys

import numpy as np

import kprof
from kprof import Tensor

FIXED = "--fixed" in sys.argv
LENGTHS = np.array([8, 5, 0, 3])

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    q, k, v = (Tensor(rng.standard_normal((4, 8, 16), np.float32), name=name) for name in "qkv")
    kept = np.arange(8) < (np.maximum(LENGTHS, 1) if FIXED else LENGTHS)[:, None, None]
    mask = Tensor(np.where(kept, 0, -np.inf).astype(np.float32), name="mask")
    with kprof.region("attention"):
        weights = (q @ k.transpose(0, 2, 1) / 4 + mask).softmax(axis=-1)
        mixed = weights @ v
    print("mean:", mixed.mean().item())
