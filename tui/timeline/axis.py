"""The rows above the tracks: where the window lies in the run, and its time."""

from collections.abc import Mapping

from kprof.trace.tracks.model import Lane
from kprof.trace.tracks.window import Shares, Window
from kprof.tui.cursor import exact_time
from kprof.tui.timeline.cells import SIGNS, Cells, paint

_TICK_COLUMNS = 11  # at least, from one tick to the next
_LONGEST_LABEL = 9


def minimap(run: Window, kernels: Shares, window: Window, cursor_ps: int, findings: Mapping[int, str]) -> Cells:
    """The kernels of the whole run, with the window in brackets."""
    cells = paint(Lane({"other": kernels}), run)
    cells.chars = [char.replace(" ", "·") for char in cells.chars]
    cells.inks = ["faint"] * run.columns
    if window.span_ps < run.span_ps and run.columns > 2:
        left = max(0, min(run.column(window.start_ps) - 1, run.columns - 3))
        right = min(run.columns - 1, max(left + 2, run.column(window.end_ps - 1) + 1))
        cells.inks[left : right + 1] = ["accent tint-compute"] * (right + 1 - left)
        cells.chars[left], cells.chars[right] = "[", "]"
    _mark(cells, findings)
    return cells.with_cursor(run.column(cursor_ps))


def ruler(window: Window, cursor_ps: int, findings: Mapping[int, str]) -> tuple[str, Cells, Cells]:
    """What to add to every label if whole times would be too long, the labels, and the line of ticks."""
    step_ps = round_step(window.span_ps * _TICK_COLUMNS // window.columns + 1)
    ticks = range(-(-window.start_ps // step_ps) * step_ps, window.end_ps, step_ps)
    base_ps = 0
    if any(len(exact_time(tick)) > _LONGEST_LABEL for tick in ticks):
        base_ps = window.start_ps - window.start_ps % 10 ** len(str(window.span_ps))
    labels, line = Cells.blank(window.columns), Cells(["─"] * window.columns, ["faint"] * window.columns)
    for tick in ticks:
        column = window.column(tick)
        label = f"+{exact_time(tick - base_ps)}" if base_ps else exact_time(tick) if tick else "0"
        line.write(column, "┴", "faint")
        if column + len(label) <= window.columns:
            labels.write(column, label, "muted")
    column = window.column(cursor_ps)
    sign = "◀" if column < 0 else "▶" if column >= window.columns else "▼"
    line.write(max(0, min(column, window.columns - 1)), sign, "changed")
    _mark(line, findings)
    return exact_time(base_ps) if base_ps else "", labels, line


def round_step(least_ps: int) -> int:
    """The first of 1, 2, 5, 10, 20 and so on that is large enough."""
    power: int = 10 ** (len(str(least_ps)) - 1)
    return next(power * factor for factor in (1, 2, 5, 10) if power * factor >= least_ps)


def _mark(cells: Cells, findings: Mapping[int, str]) -> None:
    for column, severity in findings.items():
        cells.write(column, *SIGNS.get(severity, SIGNS["warning"]))
