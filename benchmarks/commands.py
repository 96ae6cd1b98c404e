"""How fast a user's tile kernel issues commands on 64 PEs, traced and with values, beside bare SimPy timeouts.

Only reads, math and writes count. The CPU command before each, and the waits, are recorded too and count
for nothing. The time includes compressing and writing the trace.
"""

import statistics
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import simpy

import kprof
from kprof.trace.spans import Kind

PES, STEPS, TILE, ROUNDS = 64, 500, 256, 7


@kprof.kernel
def add(x: Any, y: Any, out: Any, tl: Any) -> None:
    for step in range(STEPS):
        at = (tl.program_id(0) * STEPS + step) * TILE * 4
        tl.store(out + at, tl.load(x + at, (TILE,), "f32") + tl.load(y + at, (TILE,), "f32"))


def kernel_rate(folder: str) -> float:
    x, y = np.random.default_rng(0).random((2, PES * STEPS * TILE), np.float32)
    with kprof.capture(Path(folder) / "add.kprof", overrides={"pes": PES // 4}) as run:
        tensors = [tensor.realize() for tensor in (kprof.Tensor(x), kprof.Tensor(y), kprof.Tensor.zeros(x.shape))]
        kprof.synchronize()
        start = time.perf_counter()
        add[PES](*tensors)
    seconds = time.perf_counter() - start
    np.testing.assert_array_equal(tensors[2].numpy(), x + y)
    spans = run.trace.detail(run.trace.kernels[-1])
    return np.count_nonzero(np.isin(spans["kind"], [Kind.READ, Kind.MATH, Kind.WRITE])) / seconds


def timeout_rate() -> float:
    env = simpy.Environment()

    def process() -> Iterator[simpy.Event]:
        for _ in range(4 * STEPS):
            yield env.timeout(1)

    for _ in range(PES):
        env.process(process())
    start = time.perf_counter()
    env.run()
    return PES * 4 * STEPS / (time.perf_counter() - start)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        rounds = [(kernel_rate(folder), timeout_rate()) for _ in range(ROUNDS)]
    ours, bare = map(statistics.median, zip(*rounds, strict=True))
    print(f"tile kernel on {PES} PEs: {ours:,.0f} commands/s; SimPy: {bare:,.0f} timeouts/s")
    print(f"  ratio 1/{bare / ours:.1f}  (at least 1/6)")


if __name__ == "__main__":
    main()
