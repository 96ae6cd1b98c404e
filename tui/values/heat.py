"""A plane of the array as colours, all of it at once."""

from functools import partial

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
_MOST_ROWS, _MOST_COLUMNS = 3, 7  # for one element
#: Without colour: from the most negative, through zero, to the most positive.
_SHADES = "≡=-·░▒█"


class HeatPane(PlanePane):
    """A patch shows its value of the greatest magnitude, as a mean would hide an outlier."""

    TITLE = "Heat map"

    def __init__(self, trace: Trace, viewer: Viewer) -> None:
        super().__init__(trace, viewer)
        self._pooling: Background[Pooled] = Background(viewer.ready)
        self._looks: list[tuple[str, Style | str]] = []  # by level
        self._patch = self._zoom = (1, 1)  # elements to a patch, and a patch's rows and columns on the screen
        self._drawn = False

    def draw(self, frame: Frame) -> None:
        array, slicing, (width, height) = self.viewer.array, self.viewer.slicing, self.room
        self._drawn = False
        if array is None:
            self.say()
            return
        plane = slicing.plane(array).T if self._flat else slicing.plane(array)
        height = max(1, height - 1)
        self._patch = tall, wide = -(-plane.shape[0] // height), -(-plane.shape[1] // width)
        low, high = self._bounds()
        key = self.viewer.values, slicing.fixed, slicing.down, self._patch
        job = partial(pooled, plane, self._patch, low, high)
        if (patches := self._pooling.get(key, job, quick=plane.size <= QUICK_ELEMENTS)) is None:
            self.say("Reading the values…")
            return
        self._patches, self._levels, self._drawn = patches, _levels(patches, low, high), True
        rows, columns = self._levels.shape
        self._zoom = min(_MOST_ROWS, height // rows), min(_MOST_COLUMNS, width // columns)
        pooling = f"the greatest magnitude of each {tall}×{wide}" if self._patch != (1, 1) else ""
        self.set_titles(self.TITLE + " of a sample" * self.viewer.values.sampled, subtitle=pooling)
        self.head = []
        self.set_extent(rows * self._zoom[0] + 1)

    def row(self, index: int) -> Text:
        if not self._drawn:
            return Text()
        (tall, wide), patches = self._zoom, self._patches
        at, within = divmod(index, tall)
        if at == len(self._levels):
            return self._legend()
        chosen = tuple(place // size for place, size in zip(self._cell, self._patch, strict=True))
        row = Text(end="")
        for column, level in enumerate(self._levels[at].tolist()):
            marks = (("N", patches.nan), ("▲", patches.above), ("▼", patches.below))
            mark = next((glyph for glyph, found in marks if found[at, column]), "")
            glyph, style = (mark, self._look(_LEVELS + 1)[1]) if mark else self._look(level)
            chars = glyph * wide
            if (at, column) == chosen and within == (tall - 1) // 2 and (wide > 1 or not mark):
                chars = f"{chars[: wide // 2]}◆{chars[wide // 2 + 1 :]}"
            row.append(chars, style)
        return row

    def action_move(self, down: int, right: int) -> None:
        """By a patch."""
        down, right = down * self._patch[0], right * self._patch[1]
        super().action_move(*((down + right, 0) if self._flat else (down, right)))

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and self._drawn:
            row, column = offset.y // self._zoom[0] * self._patch[0], offset.x // self._zoom[1] * self._patch[1]
            self.go_to(*((column, 0) if self._flat else (row, column)))

    def notify_style_update(self) -> None:
        super().notify_style_update()
        self._looks = []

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
            legend.append(*self._look(level))
        legend = line(legend, (f" {number(high, 3)}  " if low != high else "throughout  ", "muted"))
        keys = [("N", "NaN")] * bool(summary and summary.nans) + [("▲▼", "±inf")] * bool(summary and summary.infs)
        found = (line((glyph, "bad"), (f" {means}  ", "muted")) for glyph, means in keys)
        return line(legend if self.viewer.bounds else "", *found)

    def _look(self, level: int) -> tuple[str, Style | str]:
        """One more than the last level is the look of what is not finite."""
        if not self._looks:
            self._looks = [self._shade(each) for each in range(-_LEVELS, _LEVELS + 1)]
            self._looks.append(("", "bad" if self.app.no_color else self._ink("ink--bad") + Style(reverse=True)))
        return self._looks[level + _LEVELS]

    def _shade(self, level: int) -> tuple[str, Style | str]:
        if self.app.no_color:
            return _SHADES[3 + int(np.sign(level)) * -(-abs(level) * 3 // _LEVELS)], "plain"
        hue = Color.from_rich_color(self._ink("ink--waiting" if level > 0 else "ink--accent").color)
        colour = self.background_colors[1].blend(Color.from_rich_color(self.rich_style.color), 0.06)
        colour = colour.blend(hue, abs(level) / _LEVELS)
        return " ", Style(bgcolor=colour.rich_color, color=colour.get_contrast_text(1).rich_color)


def _levels(patches: Pooled, low: float, high: float) -> NDArray[np.int64]:
    """Signed if the bounds are, and then 0 is zero. Otherwise they run from the bound that is nearer to zero."""
    if low < 0 < high:
        least, most = low / max(-low, high), high / max(-low, high)
        lows, highs = (least + share * (most - least) for share in (patches.low, patches.high))
        shares = np.where(highs >= -lows, highs, lows)
    else:
        shares = patches.high if low >= 0 else patches.low - 1
    return np.asarray(np.rint(np.nan_to_num(shares).clip(-1, 1) * _LEVELS), np.int64)
