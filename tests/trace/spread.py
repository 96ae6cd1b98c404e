"""A small run with shards, copies between them, replays, a mapped array and a host call."""

import numpy as np

import kprof
from kprof import Tensor, host

w = Tensor(np.ones((16, 16), np.float32)).shard(0)
x = Tensor(np.ones((8, 16), np.float32)).replicate()
rows = kprof.Variable("rows", 1, 8)


@kprof.jit
def layer(a):
    return a @ w


for count in (2, 8, 5):
    layer(x[: rows.bind(count)])
out = Tensor.mapped(np.zeros((16, 16), np.float32))
columns = Tensor.empty((16, 16)).shard(1)
kprof.Queue("copy").copy(columns, w).copy(out, columns).call(host.extern("ffs", "i32", ["i32"]), 40).submit()
