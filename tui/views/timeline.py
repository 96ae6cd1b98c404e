"""The Timeline view: the run along time, from the whole of it to one command."""

from typing import ClassVar

from textual.app import ComposeResult

from kprof.trace.reader import Trace
from kprof.tui.frame import Frame
from kprof.tui.timeline.detail import DetailPane
from kprof.tui.timeline.tracks import TracksPane
from kprof.tui.views.view import View


class TimelineView(View):
    TITLE = "Timeline"
    ABOUT = "The host, the queues, the links and each PE's engines along time. The window follows the cursor."
    KEYS: ClassVar = [
        ("+ -", "zoom about the cursor; the wheel zooms about the pointer", "zoom"),
        ("] [", "next, previous item on the track", "item"),
        ("← →", "pan, or drag; with shift, a whole window", "pan"),
        ("k", "fit the cursor's kernel", "fit kernel"),
        ("0", "fit the run", "fit run"),
        ("f", "fit the chosen item", ""),
        ("↑ ↓", "choose a track", ""),
        ("enter", "open or close a group; from a wait, go to what ended it; show a kernel or a program", "open"),
        ("esc", "back to the wait", ""),
        ("click", "move the cursor, and choose what is there", ""),
    ]
    GLYPHS: ClassVar = [
        ("▼ │", "changed", "the cursor"),
        ("[ ]", "accent", "the window, in the whole run"),
        ("▏ ‹", "accent", "an item begins, or began earlier"),
        ("▶", "accent", "the chosen item"),
        ("◐ ╌", "waiting", "a wait"),
        ("▁▄▇", "accent", "how much of a column is busy"),
        ("≈", "muted", "averaged over kernels and all PEs"),
        ("░", "muted", "may be busy: zoom in to see"),
        ("✗ !", "bad", "a finding"),
        ("▸ ▾", "muted", "a closed and an open group"),
    ]

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self._detail: DetailPane = DetailPane(trace, lambda: (self._tracks.track, self._tracks.item))
        self._tracks: TracksPane = TracksPane(trace, self._detail.redraw)

    def compose(self) -> ComposeResult:
        yield self._tracks
        yield self._detail

    def show(self, frame: Frame) -> None:
        self._detail.frame = frame  # it is redrawn as the tracks choose their item
        self._tracks.show(frame)
