"""Which compile a kernel is, how many launches share it, and the stages that it went through."""

from collections import Counter
from collections.abc import Callable
from functools import partial

from rich.text import Text
from textual import events
from textual.message import Message

from kprof.trace import schema, text
from kprof.trace.reader import Trace
from kprof.tui.background import Background
from kprof.tui.frame import Frame
from kprof.tui.lines import flow, line, region_path, wrapped
from kprof.tui.panes.pane import Pane

_QUICK_LAUNCHES = 4096
_DIGITS = 12  # of a fingerprint, where all of them will not fit


class IdentityPane(Pane, can_focus=False):
    TITLE = "Compile"

    class StageChosen(Message):
        def __init__(self, index: int) -> None:
            super().__init__()
            self.index = index

    def __init__(self, trace: Trace, ready: Callable[[], object]) -> None:
        super().__init__(trace)
        self.stages: list[str] = []
        self.stage = 0
        self._counting: Background[Counter[int]] = Background(ready)
        self._launches: Counter[int] = Counter()  # by compile, of the first `_counted`
        self._counted = self._counting_to = 0

    def draw(self, frame: Frame) -> None:
        launch, width = frame.launch, self.room.width
        if launch is None:
            self.set_titles(self.TITLE)
            why = "No kernel has begun. n goes to the first." if frame.progress.kernels else ""
            rows = wrapped(why or frame.progress.why_no_kernels, width)
        elif launch.compiled_id is None:
            self.set_titles(f"#{launch.id} {launch.name}", region_path(launch.region))
            why = "A tile kernel is not compiled: its Python gives the commands, so it has no ops, IR or fingerprints."
            rows = [self._pipeline(), *wrapped(why, width)]
        else:
            compiled = self.trace.row(schema.Compiled, launch.compiled_id)
            self.set_titles(f"#{launch.id} {launch.name}", region_path(launch.region), self._shared(frame, compiled))
            prints = {name: getattr(compiled, name) for name in ("body", "schedule", "combined", "stamp")}
            for digits in (None, _DIGITS, 8):
                items = [line((f"{name} ", "muted"), value[:digits]) for name, value in prints.items() if value]
                if len(rows := flow(items, width)) == 1:
                    break
            rows = [self._pipeline(), *rows]
        self.set_rows(rows)
        self.styles.height = len(rows) + 2

    def on_click(self, event: events.Click) -> None:
        if (offset := event.get_content_offset(self)) and offset.y == 0:
            self.post_message(self.StageChosen(self._pipeline().plain[: offset.x].count("→")))

    def _pipeline(self) -> Text:
        names = (
            line((f"[{name}]", "badge") if at == self.stage else f" {name} ") for at, name in enumerate(self.stages)
        )
        return line((" → ", "faint")).join(names)

    def _shared(self, frame: Frame, compiled: schema.Compiled) -> str:
        """Each launch is counted once, however the trace grows."""
        while self._counted < frame.progress.kernels:
            if self._counting_to == self._counted:
                self._counting_to = frame.progress.kernels
            span = self._counted, self._counting_to
            quick = span[1] - span[0] <= _QUICK_LAUNCHES
            job = partial(_count, self.trace, *span) if quick else partial(_count_apart, self.trace, *span)
            if (more := self._counting.get(span, job, quick)) is None:
                return "counting its launches…"
            self._launches += more
            self._counted = self._counting_to
        return f"compiled once, for {text.counted(self._launches[compiled.id], 'launch', 'launches')}"


def _count(trace: Trace, after: int, last: int) -> Counter[int]:
    sql = "SELECT compiled_id, count(*) FROM launches WHERE id > ? AND id <= ? GROUP BY 1"
    return Counter(dict(trace.select(sql, after, last)))


def _count_apart(shown: Trace, after: int, last: int) -> Counter[int]:
    with shown.apart() as trace:
        return _count(trace, after, last)
