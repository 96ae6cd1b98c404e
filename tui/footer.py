"""The row of keys at the bottom: as many as fit, and always help and quit."""

from collections.abc import Sequence

from textual import events

from kprof.tui.canvas import Canvas
from kprof.tui.keys import Key, key_name
from kprof.tui.lines import line

_FIRST_TO_GO = ("palette", "export", "go to", "output", "back", "find", "prev")
_LAST_TO_GO = ("break", "run again", "step", "continue", "next", "change", "evaluate", "resume")


class Footer(Canvas, can_focus=False):
    """Textual's own footer cuts off its last keys on a narrow terminal, and those are the ones a newcomer needs."""

    def __init__(self) -> None:
        super().__init__()
        self._shared: list[tuple[str, str]] = []
        self._own: list[tuple[str, str]] = []
        self._presses: list[str] = []  # the key that a click on each column presses

    def offer(self, keys: Sequence[Key], view_keys: Sequence[tuple[str, str, str]]) -> None:
        shared = [(key.key, key.short) for key in keys if key.short]
        own = [(key, short) for key, _, short in view_keys if short]
        if (shared, own) != (self._shared, self._own):
            self._shared, self._own = shared, own
            self.redraw()

    def arrange_rows(self) -> None:
        shared = [*self._shared, ("^p", "palette")]
        entries = [*shared[:-3], *self._own, *shared[-3:]]  # help, quit and the palette stay at the end
        shown = {entry: line((entry[0], "key"), (f" {entry[1]}  ", "muted")) for entry in entries}

        def named(shorts: Sequence[str]) -> list[tuple[str, str]]:
            return [entry for short in shorts for entry in shared if entry[1] == short]

        for entry in (*named(_FIRST_TO_GO), *self._own[:1:-1], *named(_LAST_TO_GO), *self._own[1::-1]):
            if sum(label.cell_len for label in shown.values()) - 2 > self.room.width:
                shown.pop(entry, None)
        self._presses = [key for (key, _), label in shown.items() for _ in range(label.cell_len)]
        row = line(*shown.values())
        row.rstrip()
        self.set_rows([row])

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.x < len(self._presses) and (key := key_name(self._presses[offset.x])):
            self.app.simulate_key(key)
