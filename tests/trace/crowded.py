"""Programs that share PEs: uneven pipelined loops, four to a PE, under a spin lock; then one program alone."""

import numpy as np
import triton
import triton.language as tl

import kprof
from kprof import Tensor


@triton.jit
def gather(rows, total, lock):
    lanes = tl.arange(0, 1024)
    sums = tl.zeros((1024,), tl.float32)
    for step in range(1 + tl.program_id(0) * 7 % 5):
        sums += tl.exp(tl.load(rows + step * 1024 + lanes))
    if tl.program_id(0) % 8 == 0:
        while tl.atomic_cas(lock, 0, 1) == 1:
            pass
        tl.store(total + lanes, tl.load(total + lanes) + sums)
        tl.atomic_xchg(lock, 0)


rows = Tensor(np.zeros((5, 1024), np.float32))
total = Tensor(np.zeros(1024, np.float32))
lock = Tensor(np.zeros(1, np.int32))
gather[(90,)](rows, total, lock, num_warps=4, num_stages=2)
gather[(1,)](rows, total, lock, num_warps=4, num_stages=2)
kprof.synchronize()
assert total.numpy()[0] == 1 + sum(1 + program * 7 % 5 for program in range(0, 90, 8))
