"""A log-log plot in a grid of characters: lines in braille, with marks and labels over them."""

import itertools
import math
from collections.abc import Callable

from rich.text import Text

from kprof.tui.lines import line

_DOTS = ((0x40, 0x80), (0x04, 0x20), (0x02, 0x10), (0x01, 0x08))  # by row from the bottom, then column


class LogPlot:
    """Each axis runs from one power of ten to another. Cells count from the bottom left."""

    def __init__(self, width: int, height: int, xs: range, ys: range) -> None:
        self.width, self.height, self._xs, self._ys = width, height, xs, ys
        self._dots: dict[tuple[int, int], int] = {}
        self._cells: dict[tuple[int, int], tuple[str, str]] = {}

    def cell_of(self, x: float, y: float) -> tuple[int, int]:
        """The nearest, for a point that lies outside."""
        across, up = _scale(x, self._xs, self.width), _scale(y, self._ys, self.height)
        return max(0, min(self.width - 1, across)), max(0, min(self.height - 1, up))

    def row_of(self, y_at: Callable[[float], float], across: int) -> int:
        """Where a curve is in a column."""
        return self.cell_of(1, y_at(self._x_at(min(across, self.width))))[1]

    def curve(self, y_at: Callable[[float], float], ink: str) -> None:
        """It must not fall."""
        last = None
        for across in range(2 * self.width):
            up = _scale(y_at(self._x_at((across + 0.5) / 2)), self._ys, 4 * self.height)
            for dot in range(max(0, up if last is None else min(up, last + 1)), min(up + 1, 4 * self.height)):
                at = across // 2, dot // 4
                self._dots[at] = self._dots.get(at, 0) | _DOTS[dot % 4][across % 2]
                self._cells[at] = chr(0x2800 + self._dots[at]), ink
            last = up

    def mark(self, x: float, y: float, glyph: str, ink: str) -> None:
        self._cells[self.cell_of(x, y)] = glyph, ink

    def label(self, words: str, ink: str, *places: tuple[int, int]) -> None:
        """From the first of these cells that has free room to its right. Without one, it is left out."""
        for left, up in places:
            cells = [(left + at, up) for at in range(len(words))]
            inside = 0 <= left <= self.width - len(words) and 0 <= up < self.height
            if inside and not any(at in self._cells for at in cells):
                self._cells |= {at: (char, ink) for at, char in zip(cells, words, strict=True)}
                return

    def rows(self, x_name: Callable[[float], str], y_name: Callable[[float], str], margin: int) -> list[Text]:
        """With the axes, which take `margin + 1` columns and two rows."""
        ticks = {self.cell_of(1, 10.0**power)[1]: y_name(10.0**power) for power in self._ys}
        rows = []
        for up in reversed(range(self.height)):
            cells = (self._cells.get((across, up), (" ", "plain")) for across in range(self.width))
            runs = (("".join(c for c, _ in run), ink) for ink, run in itertools.groupby(cells, lambda each: each[1]))
            rows.append(line((ticks.get(up, "").rjust(margin), "muted"), ("┤" if up in ticks else "│", "faint"), *runs))
        axis, names = ["─"] * self.width, ""
        for power in self._xs:
            across, name = self.cell_of(10.0**power, 1)[0], x_name(10.0**power)
            axis[across] = "┬"
            left = margin + 1 + min(across - len(name) // 2, self.width - len(name))
            if left > len(names):
                names = names.ljust(left) + name
        return [*rows, line((" " * margin + "└" + "".join(axis), "faint")), line((names, "muted"))]

    def _x_at(self, across: float) -> float:
        return math.pow(10, self._xs[0] + (self._xs[-1] - self._xs[0]) * across / self.width)


def decades(values: list[float]) -> range:
    """The powers of ten that enclose some positive numbers."""
    low = math.floor(math.log10(min(values)))
    return range(low, max(low + 1, math.ceil(math.log10(max(values)))) + 1)


def _scale(value: float, powers: range, steps: int) -> int:
    return math.floor((math.log10(value) - powers[0]) / (powers[-1] - powers[0]) * steps)
