"""`kprof report` and `kprof diff` on 100,000 launches, beside 10,000.

The traces are a real loop of kernels, uploads and reads, with its rows repeated along time. `diff` compares it with
the same loop with one more layer, from a trace and from a saved report. Each command has a process of its own, and
its time is that process's CPU time, start included. The exit status is 1 if any is over 12 times or 500 MB.

    python benchmarks/reports.py [--only NAME ...] [--keep FOLDER]
"""

import argparse
import os
import subprocess
import sys
import tempfile
from pathlib import Path

from debugger import apart, repeat

LAUNCHES, MOST_RATIO, MOST_MB = (10_000, 100_000), 12, 500
COMMANDS = {
    **{name: f"report old.kprof --format {name}" for name in ("text", "markdown", "csv", "json")},
    "diff": "diff old.kprof new.kprof",
    "diff-saved": "diff json.out new.kprof",
}
STEPS, LAYERS = 2, 8
PER_ROUND = STEPS * (3 * LAYERS + 1)  # launches


def build(path: Path, launches: int, layers: int) -> None:
    import numpy as np

    import kprof

    with kprof.capture(path) as run:
        w = kprof.Tensor(np.ones((64, 64), np.float32), name="w")
        for _ in range(STEPS):
            x = kprof.Tensor(np.ones((8, 64), np.float32), name="x")
            for layer in range(layers):
                with kprof.region(f"h.{layer}"):
                    x = ((x @ w).relu() @ w).softmax(axis=-1)
            x.sum().item()
    with run.trace as trace:
        assert trace.kernel_count == STEPS * (3 * layers + 1)
    repeat(path, launches // PER_ROUND)


def measure(folder: Path, name: str) -> tuple[float, float]:
    """Seconds and megabytes."""
    with (folder / f"{name}.out").open("w") as out:
        command = [sys.executable, "-P", "-m", "kprof", *COMMANDS[name].split()]
        process = subprocess.Popen(command, cwd=folder, stdout=out)
        _, status, usage = os.wait4(process.pid, 0)
    process.returncode = os.waitstatus_to_exitcode(status)
    if process.returncode:
        raise SystemExit(f"kprof {COMMANDS[name]} ended with status {process.returncode}")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", default=list(COMMANDS), choices=list(COMMANDS))
    parser.add_argument("--keep", type=Path, help="a folder to keep the traces in, and to reuse them from")
    options, missed = parser.parse_args(), False
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(options.keep or scratch, str(launches)) for launches in LAUNCHES]
        for folder, launches in zip(folders, LAUNCHES, strict=True):
            folder.mkdir(parents=True, exist_ok=True)
            for name, layers in (("old", LAYERS), ("new", LAYERS + 1)):
                if not (path := folder / f"{name}.kprof").exists():
                    apart(build, path.with_suffix(".part"), launches, layers)
                    path.with_suffix(".part").rename(path)
        print(f"{'':<12}{''.join(f'{launches:>10,}' for launches in LAUNCHES)}   ratio   peak MB")
        for name in options.only:
            for folder in folders:
                if name == "diff-saved" and not (folder / "json.out").exists():
                    measure(folder, "json")
            (small, _), (large, megabytes) = (measure(folder, name) for folder in folders)
            missed |= large > MOST_RATIO * small or megabytes > MOST_MB
            print(f"{name:<12}{small:8.2f} s{large:8.2f} s{large / small:8.1f}{megabytes:10.0f}", flush=True)
    sys.exit(missed)


if __name__ == "__main__":
    main()
