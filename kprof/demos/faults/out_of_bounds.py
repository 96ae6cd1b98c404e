"""A Triton kernel whose last block runs past the end of its tensors."""

import sys
from typing import Any

import numpy as np
import triton
import triton.language as tl

from kprof import Tensor

FIXED = "--fixed" in sys.argv
COUNT, BLOCK = 1000, 256


@triton.jit
def scale(x: Any, out: Any, count: int, BLOCK: tl.constexpr, MASKED: tl.constexpr) -> None:
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    doubled = 2 * tl.load(x + at, mask=at < count)
    tl.store(out + at, doubled, mask=at < count if MASKED else None)


if __name__ == "__main__":
    x, out = Tensor(np.ones(COUNT, np.float32), name="x"), Tensor.empty(COUNT)
    scale[(triton.cdiv(COUNT, BLOCK),)](x, out, COUNT, BLOCK, MASKED=FIXED)
    print("sum:", out.numpy().sum())
