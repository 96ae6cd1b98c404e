"""A kernel reads a buffer that another queue fills, with no wait between them.

The result is right, because the copy happens to be over by then. A larger batch would change that.
"""

import sys
from typing import Any

import numpy as np

import kprof
from kprof import Tensor

FIXED = "--fixed" in sys.argv


@kprof.kernel
def warm_up(tl: Any) -> None:
    tl.cycles(20_000)


@kprof.kernel
def double(src: Any, dst: Any, tl: Any) -> None:
    at = tl.program_id(0) * 256 * 4
    tl.store(dst + at, tl.load(src + at, (256,)) * 2)


if __name__ == "__main__":
    batch = Tensor(np.ones(1024, np.float32), name="batch")
    staged, out = Tensor(np.zeros(1024, np.float32), name="staged"), Tensor.empty(1024)
    loaded = kprof.Signal("loaded")
    kprof.Queue("copy", "loader").copy(staged, batch).signal(loaded, 1).submit()
    worker = kprof.Queue("compute", "worker").launch(warm_up, 1)
    if FIXED:
        worker.wait(loaded, 1)
    worker.launch(double, 4, staged, out).submit()
    kprof.synchronize()
    print("sum:", out.numpy().sum())
