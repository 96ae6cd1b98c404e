"""The row of keys at the bottom: as many as fit, and always help and quit."""

from collections.abc import Sequence

from textual import events
from textual.binding import Binding

from kprof.tui.canvas import Canvas
from kprof.tui.lines import line

_PALETTE = Binding("ctrl+p", "app.command_palette", "palette")
_FIRST_TO_GO = ("palette", "go to", "export", "continue", "back", "output", "find", "prev")


class Footer(Canvas, can_focus=False):
    """Textual's own footer cuts off its last keys on a narrow terminal, and those are the ones a newcomer needs."""

    def __init__(self, keys: Sequence[Binding]) -> None:
        super().__init__()
        self._keys = [*(key for key in keys if key.show), _PALETTE]
        self._actions: list[str] = []  # what a click on each column does

    def arrange_rows(self) -> None:
        shown = {
            key: line((self.app.get_key_display(key), "key"), (f" {key.description}  ", "muted")) for key in self._keys
        }
        for name in _FIRST_TO_GO:
            if sum(label.cell_len for label in shown.values()) - 2 > self.room.width:
                shown = {key: label for key, label in shown.items() if key.description != name}
        self._actions = [key.action for key, label in shown.items() for _ in range(label.cell_len)]
        row = line(*shown.values())
        row.rstrip()
        self.set_rows([row])

    async def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset and offset.x < len(self._actions):
            await self.app.run_action(self._actions[offset.x], self.screen)
