"""Two queues that hand a buffer back and forth. The loader waits for one use too many."""

import sys
from typing import Any

import numpy as np

import kprof
from kprof import Tensor

FIXED = "--fixed" in sys.argv


@kprof.kernel
def accumulate(batch: Any, total: Any, tl: Any) -> None:
    tl.store(total, tl.load(total, (256,)) + tl.load(batch, (256,)))


if __name__ == "__main__":
    staged, total = Tensor.empty(256), Tensor(np.zeros(256, np.float32))
    loader, worker = kprof.Queue("copy", "loader"), kprof.Queue("compute", "worker")
    loaded, used = kprof.Signal("loaded"), kprof.Signal("used")
    for step in range(1, 4):
        loader.wait(used, step - 1 if FIXED else step)
        loader.copy(staged, np.full(256, step, np.float32)).signal(loaded, step).submit()
        worker.wait(loaded, step)
        worker.launch(accumulate, 1, staged, total).signal(used, step).submit()
    kprof.synchronize()
    print("total:", total.numpy()[0])
