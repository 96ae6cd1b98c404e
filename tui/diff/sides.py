"""The chosen entry in full, with the old figures beside the new."""

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import NamedTuple

from rich.text import Text

from kprof.trace import text
from kprof.trace.diff.model import Comparison, Figures, Kernel
from kprof.trace.reader import Trace
from kprof.tui.diff import looks
from kprof.tui.diff.entries import Entry
from kprof.tui.frame import Frame
from kprof.tui.lines import cell, line, region_path, shortened, wrapped
from kprof.tui.panes.pane import Pane

_LABEL, _CHANGE, _MOST_SIDE = 9, 12, 34  # columns
_NONE = "–"


class _Fact(NamedTuple):
    label: str
    old: str
    new: str
    change: tuple[str, str] = ("", "plain")


def _count(number: float) -> str:
    return f"{number:,.0f}"


#: Of a kernel, and of a run. With a unit it is an amount; `None` is what a saved report does not hold.
_OF_KERNELS: list[tuple[str, Callable[[Kernel], object], looks.Unit | None]] = [
    ("kernels", lambda kernel: 1, _count),
    ("time", lambda kernel: kernel.duration_ps, text.duration),
    ("FLOPs", lambda kernel: kernel.flops, text.scaled),
    ("bytes", lambda kernel: kernel.bytes, text.size),
    ("bound", lambda kernel: kernel.bound, None),
    ("name", lambda kernel: kernel.name, None),
    ("programs", lambda kernel: kernel.programs, _count),
    ("links", lambda kernel: kernel.link_bytes, text.size),
    ("tiling", lambda kernel: kernel.tiling, None),
    ("region", lambda kernel: region_path(kernel.region), None),
    ("line", lambda kernel: kernel.source, None),
]
_OF_RUNS: list[tuple[str, Callable[[Figures], object], looks.Unit | None]] = [
    ("file", lambda run: os.path.basename(run.path), None),
    ("device", lambda run: " ".join([run.device, *map("=".join, (run.overrides or {}).items())]), None),
    ("time", lambda run: run.work_ps, text.duration),
    ("peak", lambda run: run.peak_bytes, text.size),
    ("kernels", lambda run: len(run.kernels), _count),
    ("setup", lambda run: run.setup_ps, text.duration),
    ("links", lambda run: run.link_bytes, text.size),
    ("on host", lambda run: sum(run.host_fallbacks.values()), _count),
    ("findings", lambda run: len(run.findings), _count),
    ("clock", lambda run: run.clock, None),
    ("status", lambda run: run.status or ("complete" if run.complete else "incomplete"), None),
]


class SidesPane(Pane):
    TITLE = "Old and new"

    def __init__(self, trace: Trace, entry: Callable[[], Entry | None]) -> None:
        super().__init__(trace)
        self._entry = entry
        self._known: tuple[Entry, list[_Fact]] | None = None  # summing 100,000 kernels is not for each frame

    def follow(self, frame: Frame) -> None:
        """It does not depend on the cursor."""

    def draw(self, frame: Frame) -> None:
        entry, width = self._entry(), self.room.width
        if entry is None or frame.differences is None:
            return
        if self._known is None or self._known[0] is not entry:
            self._known = entry, list(_facts(entry, frame.differences.comparison))
        rows = wrapped(entry.title, width, "waiting" if entry.kind == "caveat" else "strong") * (not entry.total)
        rows += wrapped(entry.why, width, "plain")
        facts = self._known[1]
        if rows and len(rows) + len(facts) + 2 <= self.room.height:
            rows.append(Text())
        side = min(_MOST_SIDE, (width - _LABEL - _CHANGE - 2) // 2)
        rows.append(
            line((" " * _LABEL + cell("old", side + 1) + cell("new", side + 1) + "change".rjust(_CHANGE), "key"))
        )
        for label, old, new, (change, ink) in facts:
            sides = (
                cell(cell(each, side - 1) if label == "tiling" else shortened(each, side - 1), side + 1)
                for each in (old, new)
            )
            inks = ("muted", "muted") if old == new else ("plain", "strong")
            rows.append(
                line((cell(label, _LABEL), "muted"), *zip(sides, inks, strict=True), (change.rjust(_CHANGE), ink))
            )
        self.set_titles(self.TITLE, "its kernels" if entry.pairs else "the whole run")
        self.set_rows(rows)


def _facts(entry: Entry, comparison: Comparison) -> Iterator[_Fact]:
    """Those of its kernels, or without any, of the two runs. What neither side has is left out."""
    if entry.pairs:
        olds, news = [old for old, _ in entry.pairs if old], [new for _, new in entry.pairs if new]
        table = ((label, list(map(get, olds)), list(map(get, news)), unit) for label, get, unit in _OF_KERNELS)
    else:
        table = ((label, [get(comparison.old)], [get(comparison.new)], unit) for label, get, unit in _OF_RUNS)
    for label, old, new, unit in table:
        if any(old) or any(new):
            yield _amounts(label, old, new, unit) if unit else _Fact(label, _kinds(old), _kinds(new))


def _amounts(label: str, olds: Sequence[object], news: Sequence[object], unit: looks.Unit) -> _Fact:
    old, new = (sum(each for each in side if isinstance(each, int)) for side in (olds, news))
    shown = (unit(total) if side and None not in side else _NONE for total, side in ((old, olds), (new, news)))
    if None in olds or None in news:
        return _Fact(label, next(shown), next(shown))
    return _Fact(label, next(shown), next(shown), (looks.signed(new - old, unit), looks.trend(new - old)[1]))


def _kinds(values: Iterable[object]) -> str:
    """`matmul_add`, `compute, memory`, or `matmul +5 more`."""
    kinds = [str(each) for each in dict.fromkeys(values) if each]
    return (", ".join(kinds) if len(kinds) <= 2 else f"{kinds[0]} +{len(kinds) - 1} more") or _NONE
