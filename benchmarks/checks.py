"""What `--check` costs beside the plain run, and whether its memory grows with the launches.

Each side has a process of its own, on one thread, and a time is the least CPU time of three passes.
"""

import functools
import json
import os
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import pytorch
import sides
import triton_speed

ROUNDS, LAUNCHES = 3, 2_000
Case = tuple[str, Callable[[], object]]


def explicit_queues() -> Callable[[], None]:
    """One step of a double-buffered pipeline of tile kernels."""
    import numpy as np

    import kprof

    @kprof.kernel
    def accumulate(batch: Any, total: Any, tl: Any) -> None:
        at = tl.program_id(0) * 1024
        tl.store(total + at, tl.load(total + at, (256,)) + tl.load(batch + at, (256,)))

    batch, total = kprof.Tensor.ones(1024).realize(), kprof.Tensor(np.zeros(1024, np.float32))
    staged, steps = [kprof.Tensor.empty(1024) for _ in range(2)], iter(range(1, sys.maxsize))
    loader, worker = kprof.Queue("copy"), kprof.Queue("compute")
    loaded, used = kprof.Signal("loaded"), kprof.Signal("used")

    def step() -> None:
        n = next(steps)
        loader.wait(used, max(0, n - 2)).copy(staged[n % 2], batch).signal(loaded, n).submit()
        worker.wait(loaded, n).launch(accumulate, 4, staged[n % 2], total).signal(used, n).submit()
        used.wait(max(0, n - 2))

    return step


def cases() -> Iterator[Case]:
    import torch
    import transformers

    step = explicit_queues()
    yield "tile kernels on two queues", lambda: [step() for _ in range(500)]
    for name, (launch, _, args) in triton_speed.cases().items():
        if name != "add 10M":
            yield f"Triton {name}", functools.partial(lambda launch, args: launch(*args).numpy(), launch, args)
    for name, build in pytorch.MODELS.items():
        yield name, torch.no_grad()(functools.partial(lambda call: call().numpy(), build(torch, transformers)))


def measure(what: str, check: bool) -> dict[str, float]:
    import kprof

    found: dict[str, float] = {}
    with tempfile.TemporaryDirectory() as folder, kprof.capture(Path(folder, "run.kprof"), check=check) as run:
        if what == "memory":
            step = explicit_queues()
            for count in range(1, 10 * LAUNCHES + 1):
                step()
                if count in (LAUNCHES, 10 * LAUNCHES):
                    found[f"{count:,} launches"] = pytorch.resident_mib()
        for name, call in cases() if what == "time" else ():
            found[name] = min(cpu_seconds(call) for _ in range(ROUNDS))
    if run.trace.findings:
        sys.exit(f"correct code has a finding: {run.trace.findings[0].message}")
    return found


def cpu_seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def main() -> None:
    sides.THREADS = "1"
    for what, title in (("time", "CPU seconds; the ratio is at most 3"), ("memory", "Resident MiB")):
        plain, checked = (sides.in_process(os.path.abspath(__file__), what, side) for side in ("plain", "check"))
        print(f"{title:<36}{'plain':>9}{'--check':>9}{'ratio':>7}")
        for name in plain:
            print(f"  {name:<34}{plain[name]:>9.3f}{checked[name]:>9.3f}{checked[name] / plain[name]:>7.2f}")


if __name__ == "__main__":
    if sys.argv[1:]:
        print(json.dumps(measure(sys.argv[1], sys.argv[2] == "check")))
    else:
        main()
