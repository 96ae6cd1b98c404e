"""Kernels that are decorated before any capture."""

import triton
import triton.language as tl
from triton.language import novelty

FACTOR = tl.constexpr(1.5)


@triton.jit
def times(x):
    return x * FACTOR


@triton.jit
def scale(x, KIND: tl.constexpr):
    at = x + tl.program_id(0) * 4 + tl.arange(0, 4)
    tl.store(at, times(tl.load(at)).to(KIND))


@triton.jit
def novel():
    novelty()
