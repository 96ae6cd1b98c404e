"""A Triton kernel that takes each row's maximum, over lanes that its load has masked off."""

import sys
from typing import Any

import numpy as np
import triton
import triton.language as tl

from kprof import Tensor

FIXED = "--fixed" in sys.argv
ROWS, COLUMNS = 8, 100


@triton.jit
def row_max(x: Any, out: Any, columns: int, BLOCK: tl.constexpr, PADDED: tl.constexpr) -> None:
    row, at = tl.program_id(0), tl.arange(0, BLOCK)
    values = tl.load(x + row * columns + at, mask=at < columns, other=-float("inf") if PADDED else None)
    tl.store(out + row, tl.max(values))


if __name__ == "__main__":
    x, out = Tensor(np.full((ROWS, COLUMNS), -3, np.float32), name="x"), Tensor.empty(ROWS)
    row_max[(ROWS,)](x, out, COLUMNS, BLOCK=128, PADDED=FIXED)
    print("largest:", out.numpy().max())
