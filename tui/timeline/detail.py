"""What is at the cursor on the chosen track, in words."""

from collections.abc import Callable
from functools import lru_cache

from rich.text import Text

from kprof.trace import text
from kprof.trace.reader import Trace
from kprof.trace.tracks import walk
from kprof.trace.tracks.model import Item, Track
from kprof.tui.cursor import exact_time
from kprof.tui.frame import Frame
from kprof.tui.lines import line, spread, wrapped
from kprof.tui.panes.pane import Pane
from kprof.tui.timeline.cells import hue

_SUMS = {
    "links": "A bar is the share of its column in which any of these links was busy.",
    "pes": "A bar is the mean use, over these PEs, of the busiest engine in its column: gemm, vector or dma.",
    "engine": "A bar is the share of its column in which this engine was busy, as the mean over all PEs.",
}


class DetailPane(Pane, can_focus=False):
    TITLE = "At the cursor"

    def __init__(self, trace: Trace, choice: Callable[[], tuple[Track, Item | None]]) -> None:
        super().__init__(trace)
        self._choice = choice
        self._lines = lru_cache(maxsize=4)(lambda path: trace.file_text(path).split("\n"))

    def draw(self, frame: Frame) -> None:
        track, item = self._choice()
        title = f"pe{track.numbers.start} {track.name}" if track.kind == "pes" and track.has_items else track.name
        if item is None:
            self.set_titles(title)
            about = _SUMS["engine" if track.kind == "pes" and track.part else track.kind] if not track.has_items else ""
            if track.kind in ("pes", "links") and (frame.state.unrecorded or track.part != "programs"):
                about = " ".join(frame.state.left_out) or about
            about = about or "Nothing at the cursor. ] and [ go to the next and the last item on this track."
            self.set_rows(wrapped(about, self.room.width)[: self.room.height])
            return
        owner = f"kernel {item.kernel}" if item.kernel else ""
        owner += f", program {item.program}" if item.program is not None and track.part != "programs" else ""
        self.set_titles(title, owner, "enter: what ended it" if item.role == "wait" and item.ended else "")
        facts = item.facts
        if item.role == "wait" and (release := walk.release(self.trace, track, item)):
            facts = release.sentence
        what = line((item.name, "strong"), "  ", (facts, hue(item.role)))
        what.rstrip()
        rows = [what, _times(item), self._source(item)]
        if self.room.height < len(rows):
            place = self.trace.location(item.source_id)
            rows = [what, spread(rows[1], line((str(place or ""), "accent")), self.room.width)]
        self.set_rows(rows)

    def _source(self, item: Item) -> Text:
        if (place := self.trace.location(item.source_id)) is None:
            return line()
        code = "".join(self._lines(place.file)[place.line - 1 : place.line]).expandtabs().strip()
        return line((str(place), "accent"), "  ", (code, "muted"))


def _times(item: Item) -> Text:
    start = exact_time(item.start_ps)
    if not item.ended:
        return line(("from ", "muted"), start, (", and has not ended", "muted"))
    if item.end_ps == item.start_ps:
        return line(("at ", "muted"), start)
    length = text.duration(item.end_ps - item.start_ps)
    return line(length, (" from ", "muted"), start, (" to ", "muted"), exact_time(item.end_ps))
