"""The phrases that causes are made of. Each stays short, however many things it stands for."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence

from kprof.trace.diff.matching import Kernels
from kprof.trace.diff.regions import unnumbered
from kprof.trace.reader import Location

_MOST_NAMES = 3


def signed(change: int, written: Callable[[int], str]) -> str:
    """`+19.9 µs`, given `text.duration`."""
    return f"{'-' if change < 0 else '+' if change else ''}{written(abs(change))}"


def step(old: int, new: int, written: Callable[[int], str]) -> str:
    """`1.20 µs → 2.40 µs`, with the change too if rounding hides it."""
    hidden = f" ({signed(new - old, written)})" if old != new and written(old) == written(new) else ""
    return f"{written(old)} → {written(new)}{hidden}"


def listed(items: Sequence[str], most: int = _MOST_NAMES) -> str:
    if len(items) <= most + 1:  # to count one more takes the room of naming it
        return ", ".join(items)
    return f"{', '.join(items[:most])} and {len(items) - most:,} more"


def regions(paths: Iterable[str]) -> str:
    """A few regions by name; of many, each family once: `step */h.4`."""
    names = [path for path in dict.fromkeys(paths) if path]
    if len(names) > _MOST_NAMES:
        families = defaultdict(list)
        for name in names:
            families[unnumbered(name)].append(name)
        names = [_pattern(family) for family in families.values()]
    return listed(names)


def _pattern(family: list[str]) -> str:
    pieces = zip(*(re.split("([0-9]+)", name) for name in family), strict=False)
    return "".join(each[0] if len(set(each)) == 1 else "*" for each in pieces)


def at(source: Location | None) -> str:
    return f" at {source}" if source else ""


def place(region: str, kernels: Kernels) -> str:
    """` in h.4 at model.py:28-39`, or as much of that as is known."""
    files = defaultdict(set)
    for source in dict.fromkeys(kernel.source for kernel in kernels):
        if source:
            files[os.path.basename(source.file)].add(source.line)
    spans = [f"{file}:{min(lines)}" + (f"-{max(lines)}" if len(lines) > 1 else "") for file, lines in files.items()]
    return (f" in {region}" if region else "") + (f" at {listed(spans)}" if spans else "")
