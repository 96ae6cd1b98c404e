"""The Compile view: the cursor's kernel, from the user's ops to what the device runs."""

from dataclasses import replace
from typing import ClassVar

from textual import events
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal, Vertical

from kprof.trace import schema
from kprof.trace.errors import TraceError
from kprof.trace.reader import Location, Trace
from kprof.tui.compile.code import CodePane
from kprof.tui.compile.identity import IdentityPane
from kprof.tui.compile.stages import IrPane, OpsPane, TilingPane
from kprof.tui.frame import Frame
from kprof.tui.panes.pane import Pane
from kprof.tui.panes.source import SourcePane
from kprof.tui.selection import Say
from kprof.tui.views.view import View

_WIDE_COLUMNS = 116  # for the stages side by side


class CompileView(View):
    TITLE = "Compile"
    ABOUT = "The cursor's kernel from its tensor ops, through the fused IR and the tiling, to PE commands or C."
    KEYS: ClassVar = [("] [", "next, previous stage", "stage"), ("←↑↓→", "scroll it", "")]
    GLYPHS: ClassVar = [("╭ ╰", "keyword", "commands that repeat"), ("━", "accent", "one tile's share of its axis")]
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("]", "stage(1)", show=False),
        Binding("[", "stage(-1)", show=False),
    ]

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._frame: Frame | None = None
        self._identity = IdentityPane(trace, self._ready)
        self._ops, self._ir, self._source = OpsPane(trace), IrPane(trace), SourcePane(trace)
        self._tiling, self._code = TilingPane(trace), CodePane(trace, self._ready)
        self._last = Vertical(self._tiling, self._code, id="device")
        self._stages: dict[Pane, str] = {}
        self._stage: Pane = self._ops

    def compose(self) -> ComposeResult:
        yield self._identity
        yield Horizontal(self._ops, self._ir, self._source, self._last)

    def show(self, frame: Frame) -> None:
        self._frame, launch = frame, frame.launch
        self._stages = {}
        if launch:
            tiled = launch.compiled_id is None
            self._stages = {self._source: "Source"} if tiled else {self._ops: "Tensor ops", self._ir: "Fused IR"}
            self._stages |= {
                self._tiling: "Tiling",
                self._code: "PE commands" if self.trace.clock == "simulated" else "C",
            }
            if self._stage not in self._stages:
                self._stage = next(iter(self._stages))
        self._lay_out()
        try:
            source = self._first_line(launch) if launch and self._source in self._stages else None
        except TraceError as error:
            source = None
            self.post_message(Say(f"✗ {error}", "bad"))
        super().show(replace(frame, source=source))

    def enter(self) -> None:
        if self._stages:
            self.screen.set_focus(self._stage)
        else:
            self.screen.set_focus(None)

    def on_resize(self) -> None:
        self._again()

    def on_descendant_focus(self, event: events.DescendantFocus) -> None:
        if event.widget.has_focus and isinstance(event.widget, Pane) and event.widget in self._stages:
            self._stage = event.widget
            self._again()

    def on_identity_pane_stage_chosen(self, event: IdentityPane.StageChosen) -> None:
        if self._stages:
            self._stage = list(self._stages)[event.index % len(self._stages)]
            self._again()

    def action_stage(self, direction: int) -> None:
        self.on_identity_pane_stage_chosen(IdentityPane.StageChosen(self._identity.stage + direction))

    def _lay_out(self) -> None:
        wide = self.size.width >= _WIDE_COLUMNS
        panes = self._ops, self._ir, self._source, self._tiling, self._code
        shown = [pane for pane in self._stages if wide or pane is self._stage]
        for pane in panes:
            pane.display = pane in shown
        self._last.display = self._tiling in shown or self._code in shown
        self._tiling.set_class(wide, "-stacked")
        self.set_class(self.trace.clock != "simulated", "-native")
        self._identity.stages = list(self._stages.values())
        self._identity.stage = list(self._stages).index(self._stage) if self._stages else 0
        if self._stages and self.display and self.screen.focused in (None, *panes):
            self.screen.set_focus(self._stage)

    def _first_line(self, launch: schema.Launch) -> Location | None:
        """The first line of a tile kernel to give a command, or else the one that launched it."""
        sql = "SELECT source_id FROM detail_lines WHERE detail_id = ? ORDER BY start_ps, id LIMIT 1"
        return self.trace.location(self.trace.scalar(sql, launch.detail_id) or launch.source_id)

    def _ready(self) -> None:
        self.call_later(self._again)

    def _again(self) -> None:
        if self._frame and self.display:
            self.show(self._frame)
