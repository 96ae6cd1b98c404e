"""A lane as a row of the screen: blocks where there is room for them, and bars of density where there is not."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Self

import numpy as np
from rich.cells import cell_len

from kprof.trace.tracks.model import Item, Lane
from kprof.trace.tracks.window import Window, in_turn
from kprof.tui.lines import cell

#: The ink of each role. Its blocks lie on `tint-` and its bars are in `bar-` before that name.
_HUES = {
    **dict.fromkeys(("compute", "kernel", "gemm"), "compute"),
    **dict.fromkeys(("memory", "dma"), "memory"),
    **dict.fromkeys(("link", "write", "warning", "wait"), "link"),
    **dict.fromkeys(("copy", "vector"), "good"),
    **dict.fromkeys(("submit", "replay", "region", "scheduler"), "keyword"),
    **dict.fromkeys(("failed", "error"), "bad"),
}
#: What stands for a role that takes no engine's time, or whose time is not known.
SIGNS = {"wait": ("╌", "waiting"), "unknown": ("░", "faint"), "error": ("✗", "bad"), "warning": ("!", "waiting")}
_BARS = np.array(list(" ▁▂▃▄▅▆▇"))
_STROKES = dict.fromkeys(_BARS.tolist(), "┃") | dict.fromkeys(" ·╌░", "│")
_LEAST_BLOCK = 2  # columns
_CHOSEN = -2


def hue(role: str) -> str:
    return _HUES.get(role, "launch")


@dataclass
class Cells:
    """For each column a character and its inks, separated by spaces. A wide character is followed by an empty one."""

    chars: list[str]
    inks: list[str]

    @classmethod
    def blank(cls, width: int) -> Self:
        return cls([" "] * width, ["plain"] * width)

    def write(self, column: int, chars: str, ink: str) -> None:
        """What does not fit is left out."""
        pieces = list(chars) if chars.isascii() else _by_column(chars)
        pieces = pieces[: max(0, len(self.chars) - column)]
        self.chars[column : column + len(pieces)] = pieces
        self.inks[column : column + len(pieces)] = [ink] * len(pieces)

    def with_cursor(self, column: int) -> Self:
        """A line, which is heavy where it hides a bar; or a ground behind a label."""
        marked = type(self)(self.chars.copy(), self.inks.copy())
        if 0 <= column < len(self.chars) and "chosen" not in self.inks[column]:
            stroke = _STROKES.get(self.chars[column])
            marked.chars[column] = stroke or self.chars[column]
            marked.inks[column] += " changed" if stroke else " cursor"
        return marked


def paint(lane: Lane, window: Window, chosen: Item | None = None) -> Cells:
    cells = _density(lane, window.columns)
    if not (chosen or len(lane.starts)):
        return cells
    owners = np.full(window.columns, -1)  # the item whose block takes each column
    fronts, ends = window.places(in_turn(lane.starts, lane.ends)), window.places(lane.ends)
    shares_last_column = np.append(fronts[1:] < np.ceil(ends[:-1]), False)
    works = np.array([ink.startswith("bar") for ink in cells.inks])
    items = {at: lane.item(at) for at in np.flatnonzero(ends - fronts >= _LEAST_BLOCK).tolist()}
    for at, item in items.items():
        taken = slice(int(fronts[at]), round(ends[at]) if shares_last_column[at] else math.ceil(ends[at]))
        owners[taken] = np.where(works[taken], owners[taken], at) if item.role == "wait" else at
    if chosen and chosen.start_ps < window.end_ps and chosen.end_ps >= window.start_ps:
        left, right = window.places(np.array([chosen.start_ps, chosen.end_ps]))
        owners[int(left) : max(int(left) + 1, round(right))] = _CHOSEN
        owners[np.isin(owners, [at for at, item in items.items() if item == chosen])] = _CHOSEN
        items[_CHOSEN] = chosen
    for first, stop in pairwise(np.flatnonzero(np.diff(owners, prepend=-3, append=-3)).tolist()):
        if (at := int(owners[first])) != -1:
            item = items[at]
            _block(cells, item, first, stop - first, item.start_ps >= window.start_ps, at == _CHOSEN)
    return cells


def _density(lane: Lane, width: int) -> Cells:
    """Each column in the role that takes most of it. Any work shows, even beside a wait."""
    chars, inks = np.full(width, " "), np.full(width, "plain", object)
    for role, (sign, ink) in reversed(SIGNS.items()):
        if role in lane.shares:
            here = (lane.shares[role] > 0) & (chars != "✗")
            chars[here], inks[here] = sign, ink
    if roles := [role for role in lane.shares if role not in SIGNS]:
        shares = np.array([lane.shares[role] for role in roles])
        busy = shares.max(axis=0) if lane.parallel else shares.sum(axis=0)
        here = busy > 0
        chars[here] = _BARS[np.clip(np.rint(busy[here] * 7), 1, 7).astype(int)]
        inks[here] = np.array([f"bar-{hue(role)}" for role in roles], object)[shares.argmax(axis=0)[here]]
    return Cells(chars.tolist(), inks.tolist())


def _block(cells: Cells, item: Item, first: int, width: int, begins: bool, chosen: bool) -> None:
    ground = "chosen" if chosen else "plain" if item.role == "wait" else f"tint-{hue(item.role)}"
    sign = SIGNS[item.role][0] if item.role in SIGNS else ""
    edge = "▶" if chosen else "‹" if not begins else "◐" if item.role == "wait" else "▏"
    name = f"✗ {item.name}" if item.role == "failed" else item.name
    name = f" {name}" if sign or chosen or not begins else name
    label = cell(name, width - 1).rstrip() if len(name) < width or width > 4 else ""
    cells.write(first, (sign or " ") * width, f"waiting {ground}")
    cells.write(first, edge, f"{hue(item.role)} {ground}")
    if label:
        cells.write(
            first + 1, label + " " * (cell_len(label) < width - 1), f"{'waiting' if sign else 'plain'} {ground}"
        )


def _by_column(chars: str) -> list[str]:
    pieces: list[str] = []
    for char in chars:
        if width := cell_len(char):
            pieces += [char, *[""] * (width - 1)]
        elif pieces and char not in "\u200d\ufe0f":  # these two would change the width of what they follow
            pieces[-1] += char
    return pieces
