"""Panes whose rows can be picked by key or mouse."""

from collections.abc import Sequence
from typing import ClassVar, Literal, NamedTuple

from textual import events
from textual.binding import Binding, BindingType
from textual.geometry import Offset
from textual.message import Message

from kprof.trace.reader import Trace
from kprof.tui.panes.pane import Pane


class Subject(NamedTuple):
    """What the Details pane is about."""

    kind: Literal["queue", "signal", "buffer", "pe"]
    id: int


class Picked(Message):
    def __init__(self, subject: Subject, enter: bool = False) -> None:
        """With `enter`, the focus goes on to its details."""
        super().__init__()
        self.subject, self.enter = subject, enter


class PickingPane(Pane):
    """Its items are numbered in reading order. A subclass remembers the picked one by what it is, not by number."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("down", "pick(1, True)", show=False),
        Binding("up", "pick(-1, True)", show=False),
        Binding("right", "pick(1, False)", show=False),
        Binding("left", "pick(-1, False)", show=False),
        Binding("enter", "enter", show=False),
    ]

    def __init__(self, trace: Trace) -> None:
        super().__init__(trace)
        self.places: Sequence[Offset] = []  # where each item begins among the rows that scroll
        self.current: int | None = None

    def pick(self, index: int, enter: bool) -> None:
        raise NotImplementedError

    def action_pick(self, direction: int, by_row: bool) -> None:
        if self.current is None:
            self._choose(next((at for at, place in enumerate(self.places) if place.y >= self.scroll_offset.y), 0))
            return
        here = self.places[self.current]
        beside = self._item_at(Offset(here.x, here.y + direction)) if by_row else None
        index = self.current + direction if beside is None else beside
        if 0 <= index < len(self.places):
            self._choose(index)
        else:  # rows that are no items may lie beyond
            self.scroll_relative(y=direction, animate=False)

    def action_enter(self) -> None:
        self._choose(self.current or 0, enter=True)

    def on_click(self, event: events.Click) -> None:
        if (at := self.clicked(event)) is not None and (index := self._item_at(at)) is not None:
            self._choose(index, enter=event.chain > 1)

    def _item_at(self, point: Offset) -> int | None:
        found = (at for at, place in enumerate(self.places) if place.y == point.y and place.x <= point.x)
        return max(found, default=None)

    def _choose(self, index: int, enter: bool = False) -> None:
        if index < len(self.places):
            self.pick(index, enter)
            self.redraw()
            if self.current is not None:
                self.reveal(self.places[self.current].y)
