"""A small run under `--check --detail-kernel 1`: a repeated race, and a transposed load."""

import numpy as np

import kprof
from kprof import Tensor


@kprof.kernel
def first_column(src, dst, tl):
    tl.store(dst, tl.load(src + tl.program_id(0) * 4, (64,), strides=(256,)))


x = Tensor(np.arange(64 * 64, dtype=np.float32).reshape(64, 64))
out = Tensor.empty(64)
for _ in range(3):
    first_column[2](x, out)
