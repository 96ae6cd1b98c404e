"""A sweep's times, drawn with characters: bars for one axis, and a grid of bars or of heights for several."""

import itertools
import math
from collections.abc import Sequence

from kprof.trace import tables, text

Axes = Sequence[tuple[str, Sequence[str]]]

_EIGHTHS, _HEIGHTS, _PLAIN_HEIGHTS = " ▏▎▍▌▋▊▉", "▁▂▃▄▅▆▇█", "12345678"
_TITLE = "Work (shorter is faster; * is the best)"
_LONGEST_BAR, _LEAST_BAR = 50, 4
_LABEL = len(" 1.23 ms *  ")


def draw(axes: Axes, times_ps: Sequence[int | None], best_ps: int | None, width: int, blocks: bool) -> list[str]:
    """`times_ps` is in the order of the points, with `None` for a failure. Bars begin at zero, and share a scale."""
    most_ps = max(filter(None, times_ps), default=0)
    if not most_ps or len(times_ps) < 2:
        return []
    # The last of several axes runs across the page, and the others down it.
    down, (name, across) = (axes[:-1], axes[-1]) if len(axes) > 1 else (axes, ("", [""]))
    labels = list(itertools.product(*(values for _, values in down)))
    rows = [times_ps[at : at + len(across)] for at in range(0, len(times_ps), len(across))]
    room = width - 2 - sum(2 + max(map(len, (each, *values))) for each, values in down)
    length = min(_LONGEST_BAR, room // len(across) - _LABEL)
    if length >= _LEAST_BAR or not name:
        title, heads = _TITLE, [f"{name}={value}" if name else "" for value in across]
        length = max(length, _LEAST_BAR)
        cells = [[_bar(each, most_ps, length, blocks) + " *" * (each == best_ps) for each in row] for row in rows]
    else:
        least_ps, heights = min(filter(None, times_ps)), _HEIGHTS if blocks else _PLAIN_HEIGHTS
        scale = f"{heights[0]} {text.duration(least_ps)} to {heights[-1]} {text.duration(most_ps)}"
        title, heads = f"Work ({scale}, by ratio; * is the best, x failed)", [f"{name}={across[0]} to {across[-1]}"]
        marks = {None: "x", best_ps: "*"}
        wide = max(1, min(4, room // len(across)))
        cells = [
            ["".join((marks.get(each) or _height(each or 0, least_ps, most_ps, heights)) * wide for each in row)]
            for row in rows
        ]
    header = [*(each for each, _ in down), *heads]
    body = [[*label, *row] for label, row in zip(labels, cells, strict=True)]
    return tables.plain(tables.Table(title, header, "<" * len(header), body))


def _bar(time_ps: int | None, most_ps: int, length: int, blocks: bool) -> str:
    if time_ps is None:
        return "failed"
    whole, part = divmod(max(bool(time_ps), round(8 * length * time_ps / most_ps)), 8)
    bar = "█" * whole + _EIGHTHS[part].strip() if blocks else "#" * (whole + bool(part))
    return f"{bar} {text.duration(time_ps)}"


def _height(time_ps: int, least_ps: int, most_ps: int, heights: str) -> str:
    share = math.log(time_ps / least_ps) / math.log(most_ps / least_ps) if time_ps > least_ps else 0
    return heights[round(share * (len(heights) - 1))]
