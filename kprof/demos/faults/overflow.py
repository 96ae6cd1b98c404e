"""A Triton kernel whose 32-bit offsets wrap on a tensor of 2³² elements and more. It runs with --no-values."""

import sys
from typing import Any

import triton
import triton.language as tl

import kprof
from kprof import Tensor

FIXED = "--fixed" in sys.argv
ROWS, COLUMNS = 5, 1 << 30


@triton.jit
def clear_heads(table: Any, stride: int, BLOCK: tl.constexpr, WIDE: tl.constexpr) -> None:
    row = tl.program_id(0).to(tl.int64) if WIDE else tl.program_id(0)
    start = row * stride
    tl.store(table + start + tl.arange(0, BLOCK), 0.0)


if __name__ == "__main__":
    table = Tensor.empty((ROWS, COLUMNS), "f16")
    clear_heads[(ROWS,)](table, COLUMNS, BLOCK=128, WIDE=FIXED)
    kprof.synchronize()
    print("rows:", ROWS)
