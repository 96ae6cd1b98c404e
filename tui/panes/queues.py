"""What the host and each queue are doing, and what each signal holds."""

from rich.text import Text

from kprof.trace import text
from kprof.trace.state import QueueState, SignalState, describe_schedule
from kprof.tui.frame import Frame
from kprof.tui.lines import cell, columns, flow, line, mark, spread, widest
from kprof.tui.panes.pane import Pane

_LOOKS = {
    "running": ("▶", "running ", "good"),
    "waiting": ("◐", "waits ", "waiting"),
    "idle": ("·", "idle", "muted"),
}


class QueuesPane(Pane):
    TITLE = "Queues and signals"

    def draw(self, frame: Frame) -> None:
        width, height = self.room
        state, changes = frame.state, frame.changes
        names = widest(["host", *(queue.name for queue in state.queues)], width // 4)
        queues = [self._queue(frame, queue, names) for queue in state.queues]
        notes = _notes(frame, names)
        if len(queues) + len(notes) + len(state.signals) + 2 <= height:
            longest = widest((signal.name for signal in state.signals), width // 2)
            signals = [spread(self._signal(frame, s, longest), _age(frame, s), width) for s in state.signals]
            self.set_rows([self._host(frame, names), *queues, *notes, Text(), *signals])
            return
        # Short of room, what is at work or has just changed comes first, and signals share lines.
        busy = [queue.state != "idle" or queue.id in changes.queues for queue in state.queues]
        ordered = sorted(state.signals, key=lambda signal: signal.id not in changes.signals)
        self.set_rows(
            [
                *(row for row, shown in zip(queues, busy, strict=True) if shown),
                *flow((self._signal(frame, signal, 0) for signal in ordered), width, gap=1),
                *notes,
                self._host(frame, names),
                *(row for row, shown in zip(queues, busy, strict=True) if not shown),
            ]
        )

    def _host(self, frame: Frame, names: int) -> Text:
        span = frame.state.host
        if span is None:
            doing = line(("· idle", "muted"))
        elif span.kind == "wait":
            doing = line(("◐ waits: ", "waiting"), span.name)
        else:
            doing = line(("▶ ", "good"), span.name)
        return line(mark(frame.changes.host), (cell("host", names), "muted"), " ", doing)

    def _queue(self, frame: Frame, queue: QueueState, names: int) -> Text:
        glyph, word, ink = _LOOKS[queue.state]
        # Without room for the word, the glyph alone tells the state.
        wordy = not queue.detail or names + 5 + columns(word + queue.detail) <= self.room.width
        row = line(
            mark(queue.id in frame.changes.queues),
            (cell(queue.name, names), "strong"),
            (f" {glyph} {word if wordy else ''}", ink),
            queue.detail if wordy or queue.state != "waiting" else queue.detail.removeprefix("for "),
        )
        notes = (f"{queue.pending:,} pending", f"+{queue.pending}") if queue.pending else ()
        note = next((note for note in notes if row.cell_len + 1 + len(note) <= self.room.width), "")
        return spread(row, line((note, "muted")), self.room.width)

    def _signal(self, frame: Frame, signal: SignalState, names: int) -> Text:
        was = frame.changes.signals.get(signal.id)
        value = (str(signal.value), "strong") if was is None else (f"{was} → {signal.value}", "changed")
        return line(mark(was is not None), cell(signal.name, names) if names else signal.name, " ", value)


def _notes(frame: Frame, names: int) -> list[Text]:
    """The replay that is under way, and the traffic between chips."""
    notes = [("jit", describe_schedule(run)) for run in frame.state.schedules if run.replay][:1]
    if busy := [each.size_bytes for each in frame.state.links if each.link.kind == "chip"]:
        notes.append(("links", f"{text.size(sum(busy))} on {text.counted(len(busy), 'chip link')}"))
    return [line(mark(False), (cell(name, names), "muted"), (" ▶ ", "good"), doing) for name, doing in notes]


def _age(frame: Frame, signal: SignalState) -> Text:
    if signal.set_ps is None:
        return Text()
    age_ps = frame.cursor.time_ps - signal.set_ps
    return line((f"set {text.duration(age_ps)} ago" if age_ps else "set now", "muted"))
