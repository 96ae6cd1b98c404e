"""Finding a kernel by its name or its region."""

from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.widgets import Input

from kprof.trace import schema, text
from kprof.trace.errors import TraceError
from kprof.trace.reader import Trace
from kprof.tui.canvas import Canvas
from kprof.tui.cursor import NoSuchPlace
from kprof.tui.dialogs.prompt import Prompt
from kprof.tui.lines import cell, line, region_path, spread, widest

_MOST_MATCHES = 200


def matching_kernels(trace: Trace, typed: str, after: int) -> list[schema.Launch]:
    """Kernels with every word in their name or region, from the one past `after` round to `after` itself."""
    words = typed.replace("›", " ").split()[:16]
    tests = "".join(" AND instr(lower(name || ' ' || region), lower(?))" for _ in words)
    found: list[schema.Launch] = []
    for side in (">", "<="):
        clause = f"WHERE id {side} ?{tests} ORDER BY id LIMIT ?"
        found += trace.rows(schema.Launch, clause, after, *words, _MOST_MATCHES - len(found))
    return found


class Matches(Canvas, can_focus=False):
    def __init__(self) -> None:
        super().__init__()
        self.kernels: list[schema.Launch] = []
        self.chosen = 0

    def arrange_rows(self) -> None:
        digits = widest((str(launch.id) for launch in self.kernels), 12)
        names = widest((launch.name for launch in self.kernels), self.room.width // 2)
        rows = []
        for at, launch in enumerate(self.kernels):
            left = line(
                ("▶ " if at == self.chosen else "  ", "accent"),
                (f"{launch.id:>{digits}} ", "muted"),
                cell(launch.name, names),
                (f"  {region_path(launch.region)}", "muted"),
            )
            rows.append(spread(left, line(text.duration(launch.duration_ps)), self.room.width))
            if at == self.chosen:
                rows[-1].stylize_before("current")
        self.set_rows(rows)
        self.reveal(self.chosen)


class Find(Prompt[int]):
    """Answers with a kernel's number. The first match is the next after the cursor, so a repeat moves on."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "choose(1)", show=False),
        Binding("up", "choose(-1)", show=False),
    ]

    def __init__(self, trace: Trace, after: int, typed: str) -> None:
        super().__init__("Find a kernel", "", self._chosen, typed)
        self._trace, self._after = trace, after
        self._matches = Matches()
        self._searched: str | None = None

    def compose_extras(self) -> ComposeResult:
        yield self._matches

    def on_mount(self) -> None:
        self._search(self.field.value)

    def on_input_changed(self, event: Input.Changed) -> None:
        self._search(self.field.value)  # the field may be ahead of the event

    def action_choose(self, direction: int) -> None:
        self._matches.chosen = (self._matches.chosen + direction) % max(1, len(self._matches.kernels))
        self._matches.redraw()

    def _search(self, typed: str) -> None:
        if typed == self._searched:
            return
        self._searched = typed
        try:
            found = matching_kernels(self._trace, typed, self._after)
        except TraceError as error:
            found = []
            self.tell(str(error), refusal=True)
        else:
            count = text.counted(len(found), "match", "matches") + " or more" * (len(found) == _MOST_MATCHES)
            self.tell(f"{count} by name or region, from the cursor on. ↑ ↓ choose.")
        self._matches.kernels, self._matches.chosen = found, 0
        self._matches.redraw()

    def _chosen(self, typed: str) -> int:
        self._search(typed)
        if not self._matches.kernels:
            raise NoSuchPlace("No kernel has that in its name or region.")
        return self._matches.kernels[self._matches.chosen].id
