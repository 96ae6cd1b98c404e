"""How long `kprof --help` takes, beside starting Python and importing NumPy."""

import statistics
import subprocess
import sys
import time


def seconds(*args: str) -> float:
    samples = []
    for _ in range(9):
        start = time.perf_counter()
        subprocess.run([sys.executable, "-P", *args], check=True, capture_output=True)
        samples.append(time.perf_counter() - start)
    return statistics.median(samples)


def main() -> None:
    ours, numpy = seconds("-m", "kprof", "--help"), seconds("-c", "import numpy")
    print(
        f"kprof --help: {ours * 1000:.0f} ms; python -c 'import numpy': {numpy * 1000:.0f} ms; ratio {ours / numpy:.2f}"
    )


if __name__ == "__main__":
    main()
