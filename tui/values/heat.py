"""A plane of the array as colours, all of it at once."""

from functools import cache, partial

import numpy as np
from numpy.typing import NDArray
from rich.style import Style
from rich.text import Text
from textual import events
from textual.color import Color

from kprof.trace.arrays import Pooled, pooled
from kprof.trace.reader import Trace
from kprof.tui.background import Background
from kprof.tui.frame import Frame
from kprof.tui.lines import line
from kprof.tui.values.viewer import QUICK_ELEMENTS, PlanePane, Viewer, number

_LEVELS = 12  # of each sign
_MOST_ROWS, _MOST_COLUMNS = 4, 8  # for one element
_MARKS = "N▲▼"
#: Without colour: from the most negative, through zero, to the most positive.
_SHADES = "≡=-·░▒█"


class HeatPane(PlanePane):
    """A patch shows its value of the greatest magnitude, as a mean would hide an outlier."""

    TITLE = "Heat map"

    def __init__(self, trace: Trace, viewer: Viewer) -> None:
        super().__init__(trace, viewer)
        self._pooling: Background[Pooled] = Background(viewer.ready)
        self._style, self._colour = cache(self._mix), cache(self._blend)
        self._patch = self._zoom = (1, 1)  # elements to a patch, and a patch's stripes and columns
        self._drawn = False

    def draw(self, frame: Frame) -> None:
        array, slicing, (width, height) = self.viewer.array, self.viewer.slicing, self.room
        self._drawn = False
        if array is None:
            self.say()
            return
        plane = slicing.plane(array).T if self._flat else slicing.plane(array)
        height = max(1, height - 1) * self._stripes
        self._patch = tall, wide = -(-plane.shape[0] // height), -(-plane.shape[1] // width)
        low, high = self._bounds()
        key = self.viewer.values, slicing.fixed, slicing.down, self._patch
        job = partial(pooled, plane, self._patch, low, high)
        if (patches := self._pooling.get(key, job, quick=plane.size <= QUICK_ELEMENTS)) is None:
            self.say("Reading the values…")
            return
        self._levels, self._drawn = _levels(patches, low, high), True
        self._marks = np.select([patches.nan, patches.above, patches.below], [0, 1, 2], len(_MARKS))
        rows, columns = self._levels.shape
        self._zoom = min(_MOST_ROWS * self._stripes, height // rows), min(_MOST_COLUMNS, width // columns)
        pooling = f"the greatest magnitude of each {tall}×{wide}" if self._patch != (1, 1) else ""
        self.set_titles(self.TITLE + " of a sample" * self.viewer.values.sampled, subtitle=pooling)
        self.head = []
        self._height = -(-rows * self._zoom[0] // self._stripes)
        self.set_extent(min(self._height + 2, max(2, self.room.height)))

    def row(self, index: int) -> Text:
        if not self._drawn:
            return Text()
        if index >= self._height:
            return self._legend() if index == self._row_count - 1 else Text()
        (tall, wide), stripes = self._zoom, self._stripes
        upper, lower = index * stripes // tall, (index * stripes + stripes - 1) // tall
        at, chosen = (place // size for place, size in zip(self._cell, self._patch, strict=True))
        has_chosen = (at * tall + (tall - 1) // 2) // stripes == index
        below = self._levels[lower].tolist() if lower < len(self._levels) else [None] * self._levels.shape[1]
        marks = self._marks[upper : lower + 1].min(axis=0).tolist()
        row = Text(end="")
        for column, (top, bottom, mark) in enumerate(zip(self._levels[upper].tolist(), below, marks, strict=True)):
            marked = mark < len(_MARKS)
            glyph, style = (
                (_MARKS[mark], self._style(None, None) if mark == 0 else "bad") if marked else self._look(top, bottom)
            )
            row.append(glyph * wide, style)
            if has_chosen and column == chosen and marked and wide == 1:
                row.stylize("badge", column)
            elif has_chosen and column == chosen:
                level, middle = int(self._levels[at, column]), column * wide + wide // 2
                row = row[:middle].append("◆", style if marked else self._look(level, level)[1]) + row[middle + 1 :]
        return row

    def action_move(self, down: int, right: int) -> None:
        """By a patch."""
        down, right = down * self._patch[0], right * self._patch[1]
        super().action_move(*((down + right, 0) if self._flat else (down, right)))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and self._drawn:
            row, column = (
                offset.y * self._stripes // self._zoom[0] * self._patch[0],
                offset.x // self._zoom[1] * self._patch[1],
            )
            self.go_to(*((column, 0) if self._flat else (row, column)))

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._style, self._colour = cache(self._mix), cache(self._blend)

    @property
    def _stripes(self) -> int:
        """With colour, a row of the screen has an upper and a lower half."""
        return 1 if self.app.no_color else 2

    @property
    def _flat(self) -> bool:
        """A vector lies across."""
        return self.viewer.slicing.across is None

    @property
    def _cell(self) -> tuple[int, int]:
        row, column = self.viewer.slicing.cell
        return (column, row) if self._flat else (row, column)

    def _bounds(self) -> tuple[float, float]:
        """Those of the whole array, so that its slices compare."""
        return self.viewer.bounds or (0, 0)

    def _legend(self) -> Text:
        (low, high), summary = self._bounds(), self.viewer.values.summary
        levels = range(-_LEVELS if low < 0 else 0, (_LEVELS if high > 0 or low >= 0 else 0) + 1, 2)
        if low < 0 < high:
            low, high = -max(-low, high), max(-low, high)
        legend = line((f"{number(low, 3)} ", "muted"))
        for level in levels if low != high else ():
            legend.append(*self._look(level, level))
        legend = line(legend, (f" {number(high, 3)}  " if low != high else "throughout  ", "muted"))
        keys = [("N", "NaN")] * bool(summary and summary.nans) + [("▲▼", "±inf")] * bool(summary and summary.infs)
        found = (line((glyph, "bad"), (f" {means}  ", "muted")) for glyph, means in keys)
        return line(legend if self.viewer.bounds else "", *found)

    def _look(self, top: int, bottom: int | None) -> tuple[str, Style | str]:
        if self.app.no_color:
            return _SHADES[3 + int(np.sign(top)) * -(-abs(top) * 3 // _LEVELS)], "plain"
        return " " if top == bottom else "▀", self._style(top, bottom)

    def _mix(self, top: int | None, bottom: int | None) -> Style:
        if top is None:  # a NaN, which is louder than an infinity: masks are full of those
            return self._ink("ink--bad") + Style(reverse=not self.app.no_color)
        colour = self._colour(top)
        if top == bottom:
            return Style(color=colour.get_contrast_text(1).rich_color, bgcolor=colour.rich_color)
        return Style(color=colour.rich_color, bgcolor=None if bottom is None else self._colour(bottom).rich_color)

    def _blend(self, level: int) -> Color:
        hue = Color.from_rich_color(self._ink("ink--waiting" if level > 0 else "ink--accent").color)
        ground = self.background_colors[1].blend(Color.from_rich_color(self.rich_style.color), 0.06)
        return ground.blend(hue, abs(level) / _LEVELS)


def _levels(patches: Pooled, low: float, high: float) -> NDArray[np.int64]:
    """Signed if the bounds are, and then 0 is zero. Otherwise they run from the bound that is nearer to zero."""
    if low < 0 < high:
        least, most = low / max(-low, high), high / max(-low, high)
        lows, highs = (least + share * (most - least) for share in (patches.low, patches.high))
        shares = np.where(highs >= -lows, highs, lows)
    else:
        shares = patches.high if low >= 0 else patches.low - 1
    return np.asarray(np.rint(np.nan_to_num(shares).clip(-1, 1) * _LEVELS), np.int64)
