"""How the finite values of the whole array, or of its sample, are spread."""

from functools import partial

import numpy as np
from numpy.typing import NDArray
from rich.text import Text

from kprof.trace.arrays import histogram
from kprof.trace.reader import Trace
from kprof.tui.background import Background
from kprof.tui.frame import Frame
from kprof.tui.lines import line, spread
from kprof.tui.values.viewer import QUICK_ELEMENTS, ValuesPane, Viewer, number

_EIGHTHS = " ▁▂▃▄▅▆▇█"
_MOST_COLUMNS = 12  # for one bin


class HistogramPane(ValuesPane):
    TITLE = "Histogram"

    def __init__(self, trace: Trace, viewer: Viewer) -> None:
        super().__init__(trace, viewer)
        self._counting: Background[NDArray[np.int64]] = Background(viewer.ready)

    def draw(self, frame: Frame) -> None:
        array, bounds, (width, height) = self.viewer.array, self.viewer.bounds, self.room
        if array is None or bounds is None:
            self.say("" if array is None else "No value is finite.")
            return
        bins = max(1, width // (1 if array.size > 16 * width else 2))
        job = partial(histogram, array, *bounds, bins)
        counts = self._counting.get((self.viewer.values, bins), job, quick=array.size <= QUICK_ELEMENTS)
        if counts is None:
            self.say("Reading the values…")
            return
        (low, high), tallest, wide = bounds, max(1, int(counts.max())), min(_MOST_COLUMNS, width // len(counts))
        height = max(1, height - 1)
        bars = (-(-counts * height * 8 // tallest)).tolist()  # rounded up, so that a lone outlier shows
        negative = 0 if low >= 0 else len(bars) if high <= 0 else round(len(bars) / (1 - high / low))
        rows: list[Text] = []
        for floor in range(8 * (height - 1), -1, -8):
            chars = [(_EIGHTHS[max(0, min(8, bar - floor))] * (wide - (wide > 3))).ljust(wide) for bar in bars]
            rows.append(line(("".join(chars[:negative]), "accent"), ("".join(chars[negative:]), "waiting")))
        span = wide * len(bars)
        self.head = []
        self.set_titles(self.TITLE + " of a sample" * self.viewer.values.sampled, subtitle=f"tallest {tallest:,}")
        self.set_rows([*rows, _axis(low, high, span, negative * wide)])


def _axis(low: float, high: float, width: int, zero: int) -> Text:
    left, right = number(low), number(high) if high != low else ""
    if low < 0 < high and len(left) < zero < width - len(right) - 2:
        left = left.ljust(zero) + "0"
    return spread(line((left, "muted")), line((right, "muted")), max(width, len(left) + len(right) + 1))
