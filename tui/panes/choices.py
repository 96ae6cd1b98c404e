"""A pane whose rows can be chosen, by key or by mouse."""

from typing import ClassVar

from rich.text import Text
from textual import events
from textual.actions import SkipAction
from textual.binding import Binding, BindingType

from kprof.tui.lines import fit
from kprof.tui.panes.pane import Pane


class ChoicesPane(Pane):
    """A subclass sets `count` as it draws, and acts on `choose` and `action_open`."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "move(1)", show=False),
        Binding("up", "move(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("end", "edge(1)", show=False),
        Binding("home", "edge(-1)", show=False),
        Binding("enter", "open", show=False),
    ]
    count = 0
    chosen = 0  # -1 for none

    def choose(self, index: int) -> None:
        """The user has moved to a row."""
        raise NotImplementedError

    def action_open(self) -> None:
        """Enter, or a double click."""
        raise SkipAction  # the key is left to the view

    def action_move(self, rows: int) -> None:
        if self.count:
            self.chosen = max(0, min(self.count - 1, self.chosen + rows))
            self.choose(self.chosen)
            self.reveal(self.chosen)

    def action_page(self, direction: int) -> None:
        self.action_move(direction * max(1, self.room.height - len(self.head)))

    def action_edge(self, direction: int) -> None:
        self.action_move(direction * self.count)

    async def on_click(self, event: events.Click) -> None:
        if (at := self.clicked(event)) is not None and at.y < self.count:
            if event.chain > 1 and at.y == self.chosen:
                await self.run_action("open")
            else:
                self.action_move(at.y - self.chosen)

    def lit(self, row: Text, index: int) -> Text:
        """The row at full width, with a background if it is the chosen one."""
        row = fit(row, self.room.width)
        if index == self.chosen:
            row.stylize_before("current")
        return row
