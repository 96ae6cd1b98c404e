"""How much faster a sweep of long points is with two jobs than with one. It needs two idle cores."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """
import numpy as np
from kprof import Tensor

x = Tensor(np.ones((128, 128), np.float32))
for _ in range(3000):
    x = (x @ x).softmax(axis=-1).realize()
"""


def seconds(folder: str, jobs: int) -> float:
    command = ["sweep", "model.py", "--set", "pe.clock=1GHz,2GHz,3GHz,4GHz", "--fresh", "--jobs", str(jobs)]
    start = time.perf_counter()
    subprocess.run([sys.executable, "-P", "-m", "kprof", *command], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - start


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "model.py").write_text(SCRIPT)
        one, two = seconds(folder, 1), seconds(folder, 2)
    print(f"4 points: {one:.1f} s with one job, {two:.1f} s with two; ratio {one / two:.2f}, at least 1.7")


if __name__ == "__main__":
    main()
