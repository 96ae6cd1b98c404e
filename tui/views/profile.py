"""The Profile view: where the kernels' time went, what limited them, and what to change."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal

from kprof.trace.reader import Trace
from kprof.tui.panes.pane import Pane
from kprof.tui.profile.advice import AdvicePane
from kprof.tui.profile.engines import EnginesPane
from kprof.tui.profile.path import PathPane
from kprof.tui.profile.peak import PeakPane
from kprof.tui.profile.roofline import RooflinePane
from kprof.tui.profile.table import TotalsPane
from kprof.tui.views.view import View

_ROOMY = (160, 44)  # the columns and rows in which every pane fits at once


class ProfileView(View):
    TITLE = "Profile"
    ABOUT = (
        "The kernels that ended, added up by name, region or line. The roofline and the engines compare the "
        "chosen row with the cursor's kernel. A row's roof is that of its launch with the most FLOPs. "
        "The advice, the critical path and the memory peak are those of kprof report."
    )
    KEYS: ClassVar = [
        ("↑ ↓", "choose a row", ""),
        ("enter", "go to its kernel, the slowest if it has many", "go"),
        ("a", "advice, critical path, memory peak, and back", "advice"),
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
        ("┃", "changed", "the cursor, on the critical path"),
    ]
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("a", "turn", show=False),
        Binding("t", "regroup", show=False),
        Binding("minus", "reverse", show=False),
    ]

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._totals = TotalsPane(trace, self._compare)
        self._details = RooflinePane(trace, self._totals), EnginesPane(trace, self._totals)
        self._decisions: tuple[Pane, ...] = AdvicePane(trace), PathPane(trace), PeakPane(trace)
        self._page = 0  # the roofline and the engines, or else one of the decisions, counting from 1

    def compose(self) -> ComposeResult:
        yield self._totals
        yield Horizontal(*self._decisions, id="decisions")
        yield Horizontal(*self._details, id="details")

    def on_mount(self) -> None:
        self._arrange()

    def on_resize(self) -> None:
        self._arrange()

    def enter(self) -> None:
        (self._totals, *self._decisions)[self._page].focus()

    def action_turn(self) -> None:
        panes = (self._totals, *self._decisions)
        focused = next((at for at, pane in enumerate(self._decisions, 1) if pane.has_focus), None)
        self._page = ((focused or (0 if self.has_class("-roomy") else self._page)) + 1) % len(panes)
        self._arrange()
        self.enter()

    def _arrange(self) -> None:
        roomy = self.size.width >= _ROOMY[0] and self.size.height >= _ROOMY[1]
        self.set_class(roomy, "-roomy")
        self.query_one("#details").display = roomy or not self._page
        self.query_one("#decisions").display = roomy or bool(self._page)
        for page, pane in enumerate(self._decisions, 1):
            pane.display = roomy or page == self._page

    def action_regroup(self) -> None:
        self._totals.regroup()

    def action_reverse(self) -> None:
        self._totals.reverse()

    def _compare(self) -> None:
        self._totals.styles.height = max(5, len(self._totals.groups) + 4)
        for pane in self._details:
            pane.redraw()
