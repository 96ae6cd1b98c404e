"""Ten times the launches, or ten times the ops in a chain, against the time and the memory that they take.

    python benchmarks/scaling.py [--launches N] [--chain N] [NAME ...]

Each run is `kprof run` in a process of its own, summary included. Times are CPU time, less that of a run of one launch.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import textwrap
from pathlib import Path
from typing import NamedTuple

MOST_TIME = 12
LEVELS = ("full", "programs", "kernels")

PRELUDE = """
import sys, numpy as np, kprof
from kprof import Tensor
N = int(sys.argv[1])
x, y = Tensor(np.ones(1024, np.float32)), Tensor.empty((1024,), "f32")
"""
TILE = """
@kprof.kernel
def double(src, dst, tl):
    at = tl.program_id(0) * 1024
    tl.store(dst + at, tl.load(src + at, shape=(256,), dtype="f32") * 2)
"""
LOOPS = {
    "tensor": "for _ in range(N): x = (x * 0.5 + 1).realize()",
    "tile": TILE + "for _ in range(N): double[4](x, y)",
    "triton": textwrap.dedent("""
        import triton, triton.language as tl
        @triton.jit
        def double(src, dst, BLOCK: tl.constexpr):
            at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
            tl.store(dst + at, tl.load(src + at) * 2)
        for _ in range(N): double[(4,)](x, y, BLOCK=256)
    """),
    "queues": TILE
    + textwrap.dedent("""
        copy, compute, ready, done = kprof.Queue("copy"), kprof.Queue("compute"), kprof.Signal("a"), kprof.Signal("b")
        for step in range(1, N + 1):
            copy.wait(done, step - 1).copy(x, y if step > 1 else x * 1).signal(ready, step).submit()
            compute.wait(ready, step).launch(double, 4, x, y).signal(done, step).submit()
            if step % 100 == 0: done.wait(step)
    """),
    "jit": "step = kprof.jit(lambda a: a * 0.5 + 1)\nfor _ in range(N): x = step(x)",
}
CHAINS = {
    "chain of maps": "for _ in range(N): x = x + 1\nx.realize()",
    "chain of writes": "x.realize()\nfor i in range(N): x[i % 1024] = 1\nx.realize()",
    "chain of views": "x = x.reshape(32, 32)\nfor _ in range(N // 2): x = x.T + 1\nx.realize()",
    "chain of matmuls": "x = w = Tensor(np.eye(8, dtype=np.float32))\nfor _ in range(N): x = x @ w\nx.realize()",
    "chain under jit": textwrap.dedent("""
        @kprof.jit
        def step(a):
            for _ in range(N): a = a + 1
            return a
        step(step(step(x))).realize()
    """),
    "chain in torch": "import torch\nt = torch.ones(64)\nfor _ in range(N): t = t + 1\nt.sum().item()",
    "chain dropped": "for _ in range(N): x = x + 1\ndel x",
}


class Cost(NamedTuple):
    seconds: float
    peak_mib: float
    trace_bytes: int


def cost(body: str, count: int, *flags: str) -> Cost:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "loop.py").write_text(PRELUDE + body)
        command = [sys.executable, "-P", "-m", "kprof", "run", "loop.py", *flags, "--", str(count)]
        with subprocess.Popen(command, cwd=folder, stdout=subprocess.DEVNULL) as process:
            _, status, used = os.wait4(process.pid, 0)
        if status:
            raise SystemExit(f"this failed with N = {count}:\n{body}")
        peak_mib = used.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
        return Cost(used.ru_utime + used.ru_stime, peak_mib, Path(folder, "loop.kprof").stat().st_size)


def growth(name: str, body: str, count: int) -> tuple[Cost, Cost]:
    """Prints a row, and returns the costs of one and of `count`."""
    one, few, many = (cost(body, each) for each in (1, count, 10 * count))
    seconds = [each.seconds - one.seconds for each in (few, many)]
    times = f"{seconds[0]:8.2f}{seconds[1]:8.2f}{seconds[1] / seconds[0]:7.1f}"
    print(f"{name:<18}{times}{few.peak_mib:9.0f}{many.peak_mib:7.0f}", flush=True)
    return one, few


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--launches", type=int, default=2_000, help="the smaller count")
    parser.add_argument("--chain", type=int, default=10_000, help="the shorter length")
    parser.add_argument("names", nargs="*", metavar="NAME", help=", ".join([*LOOPS, *CHAINS]))
    args = parser.parse_args()
    loops, chains = ({k: v for k, v in table.items() if k in (args.names or table)} for table in (LOOPS, CHAINS))

    print(f"{'':<18}{'N, s':>8}{'10 N, s':>8}{'ratio':>7}{'N, MiB':>9}{'10 N':>7}   ratios at most {MOST_TIME}")
    measured = {name: growth(name, body, args.launches) for name, body in loops.items()}
    for name, body in chains.items():
        growth(name, body, args.chain)
    print(f"\n{'for each launch':<18}" + "".join(f"{level:>20}" for level in LEVELS))
    for name, (one, full) in measured.items():
        costs = [full, *(cost(loops[name], args.launches, "--detail", level) for level in LEVELS[1:])]
        each = [((c.trace_bytes - one.trace_bytes), (c.seconds - one.seconds) * 1e6) for c in costs]
        print(f"{name:<18}" + "".join(f"{b / args.launches:9,.0f} B{us / args.launches:6,.0f} µs" for b, us in each))


if __name__ == "__main__":
    main()
