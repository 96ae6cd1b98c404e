"""The planner's quality on hard problems, and how its time grows from 10,000 buffers to 100,000.

The problems are benchmarks/challenging of github.com/google/minimalloc (Apache-2.0), named NAME.CAPACITY.csv.
The planner is not told the capacity.
"""

import argparse
import bisect
import csv
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from kprof.engine.planner.blocks import Block
from kprof.engine.planner.greedy import largest_first
from kprof.engine.planner.plan import Request, Use, plan

ALIGNMENT = 256
SMALL, LARGE = 10_000, 100_000

# The first and the last step of buffer `at` of `count`.
SHAPES: dict[str, Callable[[random.Random, int, int], tuple[int, int]]] = {
    "short lives": lambda rng, at, count: (at, at + rng.randint(1, 20)),
    "training": lambda rng, at, count: (at, 2 * count - at) if at % 3 == 0 else short_in_either_pass(rng, at, count),
    "random lives": lambda rng, at, count: (min(ends := rng.sample(range(count), 2)), max(ends)),
    "all at once": lambda rng, at, count: (0, 1),
}


def short_in_either_pass(rng: random.Random, at: int, count: int) -> tuple[int, int]:
    first = at if at % 3 == 1 else 2 * count - at
    return first, first + rng.randint(1, 6)


def verified_size(blocks: Sequence[Block], offsets: Sequence[int]) -> int:
    """The size of a placement, once a sweep through time has shown that no two live blocks share a byte."""
    placed = [(block, (offset, offset + block.size)) for block, offset in zip(blocks, offsets, strict=True)]
    events = [(block.upper, False, at) for block, at in placed] + [(block.lower, True, at) for block, at in placed]
    live: list[tuple[int, int]] = []
    for step, begins, (start, end) in sorted(events):
        at = bisect.bisect_left(live, (start, end))
        if not begins:
            del live[at]
        elif start < (live[at - 1][1] if at else 0) or (at < len(live) and live[at][0] < end):
            raise SystemExit(f"the block at offset {start} overlaps another at step {step}")
        else:
            live.insert(at, (start, end))
    return max(end for _, (_, end) in placed)


def columns(path: Path, *names: str) -> list[list[int]]:
    with path.open(newline="", encoding="utf-8-sig") as file:
        return [[int(row[name]) for name in names] for row in csv.DictReader(file)]


def hard_problems(folder: Path, seconds: float) -> None:
    paths = sorted(folder.glob("*.*.csv"))
    if not paths:
        raise SystemExit(f"{folder} has no file named NAME.CAPACITY.csv")
    print(f"Size over capacity, with {seconds:g} s a problem")
    print(f"{'problem':<16}{'buffers':>8}{'largest first':>15}{'kprof plan':>12}{'seconds':>9}")
    plain, searched = [], []
    for path in paths:
        name, capacity, _ = path.name.rsplit(".", 2)
        blocks = [Block(*row) for row in columns(path, "lower", "upper", "size")]
        with tempfile.TemporaryDirectory() as scratch:
            output, start = Path(scratch, "out.csv"), time.perf_counter()
            command = ["-P", "-m", "kprof", "plan", str(path), "-o", str(output), "--seconds", str(seconds)]
            subprocess.run([sys.executable, *command], check=True, stdout=subprocess.DEVNULL)
            took = time.perf_counter() - start
            offsets = [offset for (offset,) in columns(output, "offset")]
        plain.append(verified_size(blocks, largest_first(blocks)) / int(capacity))
        searched.append(verified_size(blocks, offsets) / int(capacity))
        print(f"{name:<16}{len(blocks):>8}{plain[-1]:>15.3f}{searched[-1]:>12.3f}{took:>9.1f}")
    means = [statistics.geometric_mean(ratios) for ratios in (plain, searched)]
    print(f"{'geometric mean':<24}{means[0]:>15.3f}{means[1]:>12.3f}\n")


def timed_plan(shape: str, count: int) -> tuple[float, float]:
    """The mean CPU time of a whole plan, and its size over the lower bound."""
    rng = random.Random(count)
    lives = [SHAPES[shape](rng, at, count) for at in range(count)]
    sizes = [ALIGNMENT * int(2 ** rng.uniform(0, 12)) for _ in lives]
    used: list[list[int]] = [[] for _ in range(max(last for _, last in lives) + 1)]
    for buffer, life in enumerate(lives):
        for step in life:
            used[step].append(buffer)
    requests = [Request(size) for size in sizes]
    steps = [Use(f"compute{at % 2}", tuple(buffers)) for at, buffers in enumerate(used)]
    repeats = 2 * LARGE // count  # both sizes are timed for about as long, so that noise favours neither
    start = time.process_time()
    for _ in range(repeats):
        planned = plan(requests, steps, ALIGNMENT)
    seconds = (time.process_time() - start) / repeats
    blocks = [Block(first, last + 1, size) for (first, last), size in zip(lives, sizes, strict=True)]
    size = verified_size(blocks, [planned.placements[buffer].offset for buffer in range(count)])
    return seconds, size / planned.arenas["compute"].lower_bound_bytes


def scaling() -> None:
    print("The default planner: CPU seconds, and size over the lower bound")
    print(f"{'lifetimes':<16}{SMALL:>16,}{LARGE:>16,}{'time ratio':>12}")
    for shape in SHAPES:
        small, large = timed_plan(shape, SMALL), timed_plan(shape, LARGE)
        cells = "".join(f"{seconds:>7.2f} s {excess:>6.3f}" for seconds, excess in (small, large))
        print(f"{shape:<16}{cells}{large[0] / small[0]:>12.1f}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", nargs="?", type=Path, help="the hard problems; without it that part is skipped")
    parser.add_argument("--seconds", type=float, default=10, help="for each problem (default: 10)")
    options = parser.parse_args()
    if options.folder:
        hard_problems(options.folder, options.seconds)
    scaling()


if __name__ == "__main__":
    main()
