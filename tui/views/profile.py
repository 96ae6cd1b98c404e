"""The Profile view: where the kernels' time went, and what limited them."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from kprof.trace.reader import Trace
from kprof.tui.profile.engines import EnginesPane
from kprof.tui.profile.roofline import RooflinePane
from kprof.tui.profile.table import TotalsPane
from kprof.tui.views.view import View


class ProfileView(View):
    TITLE = "Profile"
    ABOUT = (
        "The kernels that ended, added up by name, region or line. The roofline and the engines compare the "
        "chosen row with the cursor's kernel. A row's roof is that of its launch with the most FLOPs."
    )
    KEYS: ClassVar = [
        ("↑ ↓", "choose a row", ""),
        ("enter", "go to its slowest launch", "slowest"),
        ("t", "by kernel, region or line", "by"),
        ("← →", "sort by another column", "sort"),
        ("-", "reverse the order", ""),
        ("click", "a heading sorts by it", ""),
    ]
    GLYPHS: ClassVar = [
        ("▶", "accent", "the cursor's kernel, its row"),
        ("› ◆", "changed", "the chosen row, its point"),
        ("◈", "accent", "both at one point"),
        ("•", "muted", "another row's point"),
        ("~", "plain", "an estimate"),
    ]
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("t", "regroup", show=False),
        Binding("minus", "reverse", show=False),
    ]

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._totals = TotalsPane(trace, self._compare)
        self._details = RooflinePane(trace, self._totals), EnginesPane(trace, self._totals)

    def compose(self) -> ComposeResult:
        yield self._totals
        yield Horizontal(*self._details, id="details")

    def action_regroup(self) -> None:
        self._totals.regroup()

    def action_reverse(self) -> None:
        self._totals.reverse()

    def _compare(self) -> None:
        self._totals.styles.height = max(5, len(self._totals.groups) + 4)
        for pane in self._details:
            pane.redraw()
