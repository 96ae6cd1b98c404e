"""A plane of the array as numbers. Only the cells in sight are formatted."""

from typing import Any

import numpy as np
from rich.text import Text
from textual import events

from kprof.tui.frame import Frame
from kprof.tui.lines import line
from kprof.tui.values.viewer import PlanePane, number

_FIXED_COLUMNS, _FLOAT_COLUMNS = len("-10.234"), len("-1.234e-05")


class TablePane(PlanePane):
    TITLE = "Table"

    _left = _gutter = 0
    _width = _fitting = 1
    _followed: object = None

    _shown: object = None

    def draw(self, frame: Frame) -> None:
        viewer, array, slicing = self.viewer, self.viewer.array, self.viewer.slicing
        if array is None:
            self.say()
            return
        self._plane, (rows, columns), (_, column) = slicing.plane(array), slicing.size, slicing.cell
        self._gutter = len(str(viewer.real(slicing.down, rows - 1)))
        self._decimals = _decimals(viewer.bounds) if array.dtype.kind == "f" else None
        self._width = 2 + max(self._widest(), len(str(viewer.real(slicing.across, columns - 1))))
        self._fitting = max(1, (self.room.width - self._gutter) // self._width)
        self._left = min(max(self._left, column + 1 - self._fitting), column, max(0, columns - self._fitting))
        labels = (
            (f"{viewer.real(slicing.across, at):>{self._width - 1}} ", "key" if at == column else "muted")
            for at in self._columns
        )
        self.head = [] if slicing.across is None else [line(" " * self._gutter, *labels)]
        more = "‹" * (self._left > 0) + "›" * (self._columns.stop < columns)
        self.set_titles(
            self.TITLE + " of a sample" * viewer.values.sampled,
            f"{viewer.place} = {number(array[slicing.index], 0)}",
            f"more columns {more}" if more else "",
        )
        self.set_extent(rows)
        self._follow |= self._followed != slicing or self._shown is not array
        self._shown = array
        self._followed = slicing

    def follow(self, frame: Frame) -> None:
        self.reveal(self.viewer.slicing.cell[0] if self.viewer.array is not None else 0, margin=1)

    def row(self, index: int) -> Text:
        slicing = self.viewer.slicing
        if self.viewer.array is None or slicing != self._followed:
            return Text()  # hidden or about to be drawn again
        label = "" if slicing.down is None else self.viewer.real(slicing.down, index)
        row = line((f"{label:>{self._gutter}}", "key" if index == slicing.cell[0] else "muted"))
        for at, value in zip(self._columns, self._plane[index, self._left : self._columns.stop], strict=True):
            if (index, at) == slicing.cell:
                row.append(f"[{self._written(value)}]".rjust(self._width), "badge")
            else:
                ink = "bad" if not np.isfinite(value) else "plain" if value else "faint"
                row.append(f"{self._written(value)} ".rjust(self._width), ink)
        return row

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and offset.y >= len(self.head):
            column = self._left + min(self._fitting - 1, max(0, offset.x - self._gutter) // self._width)
            self.go_to(self.scroll_offset.y + offset.y - len(self.head), column)

    def on_mouse_scroll_right(self) -> None:
        self.go_to(self.viewer.slicing.cell[0], self._left + self._fitting)

    def on_mouse_scroll_left(self) -> None:
        self.go_to(self.viewer.slicing.cell[0], self._left - 1)

    @property
    def _columns(self) -> range:
        return range(self._left, min(self._left + self._fitting, self._plane.shape[1]))

    def _written(self, value: Any) -> str:
        if self._decimals is None or not np.isfinite(value):
            return number(value)
        fixed = f"{float(value):.{self._decimals}f}"
        return fixed if float(fixed) or not value else f"{float(value):.0e}"  # only zero may look like zero

    def _widest(self) -> int:
        kind = self._plane.dtype.kind
        if kind == "f":
            return _FIXED_COLUMNS if self._decimals else _FLOAT_COLUMNS + (self._plane.itemsize == 8)
        return len("False") if kind == "b" else max(len(str(bound)) for bound in self.viewer.bounds or (0,))


def _decimals(bounds: tuple[float, float] | None) -> int | None:
    """Values of an ordinary size get a fixed point, which lines up and takes less room."""
    peak = max(map(abs, bounds or (1,)))
    return 4 if peak == 0 or 0.01 <= peak < 1 else 3 if 1 <= peak < 99 else None
