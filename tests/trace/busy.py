"""A short run with some of everything that a trace can hold."""

import numpy as np

import kprof
from kprof import Queue, Signal, Tensor


@kprof.kernel
def blend(src, dst, tl):
    at = tl.program_id(0) * 256 * 4
    first = tl.load(src + at, (256,))
    second = tl.load(src, (256,))
    with tl.lock("turn"):
        tl.store(dst + at, first + second)


@kprof.kernel
def square(a, out, tl):
    rows = tl.load(a, (32, 32))
    tl.wait(tl.composite(op="gemm", a=rows, b=tl.ref(a, (32, 32)), out_ptr=out + tl.program_id(0) * 4096))


def main():
    x = Tensor(np.ones((16, 32), np.float32), name="x")
    w = Tensor(np.ones((32, 32), np.float32), name="w")
    with kprof.region("block"):
        for name in ("first", "second"):
            with kprof.region(name):
                x = (x @ w).softmax(axis=-1)
    x.numpy()

    src, dst, out = (Tensor.empty((20 * 256,), name=name) for name in ("src", "dst", "out"))
    go, ready = Signal("go"), Signal("ready", 2)
    Queue("copy", "feed").wait(go, 1).copy(src, np.ones(20 * 256, np.float32)).signal(ready, 5).submit()
    with kprof.region("sides"):
        Queue("compute", "left").wait(ready, 3).launch(blend, 20, src, dst).submit()
        Queue("compute", "right").wait(ready, 4).launch(square, 3, w, out).barrier().submit()
    go.set(1)
    ready.wait(5)


if __name__ == "__main__":
    main()
