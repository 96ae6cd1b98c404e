"""How `kprof query` grows with a trace: `python benchmarks/query.py`. Times are CPU seconds, of the whole command."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

LAUNCHES = (10_000, 100_000)
SCRIPT = """
import sys, numpy as np, kprof
step, x = kprof.jit(lambda a: a.exp()), kprof.Tensor(np.zeros((16, 2048), np.float32))
for _ in range(int(sys.argv[1])):
    step(x).realize()
"""
QUERIES = {
    "kernels by line": "SELECT line, sum(duration_ns) FROM kernels GROUP BY line",
    "one kernel's commands": "SELECT * FROM pe_commands WHERE kernel = 5000",
    "all programs, summed": "SELECT sum(duration_ns) FROM programs",
    "all kernels, printed": "SELECT * FROM kernels",
}


def cost(*args: object) -> tuple[float, float]:
    """CPU seconds, and MiB at the peak."""
    child = subprocess.Popen([sys.executable, "-m", "kprof", *map(str, args)], stdout=subprocess.DEVNULL)
    _, status, usage = os.wait4(child.pid, 0)
    if status:
        sys.exit(f"kprof {args[0]} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        (script := Path(folder, "loop.py")).write_text(SCRIPT)
        traces = [Path(folder, f"{count}.kprof") for count in LAUNCHES]
        for count, trace in zip(LAUNCHES, traces, strict=True):
            cost("run", script, "--no-values", "-o", trace, "--", count)
        for title, sql in QUERIES.items():
            (small, _), (large, peak) = (cost("query", trace, sql) for trace in traces)
            print(f"{title:<24}{small:6.2f} s {large:6.2f} s  {large / small:4.1f}x  {peak:4.0f} MiB")


if __name__ == "__main__":
    main()
