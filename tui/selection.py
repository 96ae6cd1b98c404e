"""What the user has picked, which every view shares as it shares the cursor; and how a pane asks for a change."""

from dataclasses import dataclass
from typing import Any

from numpy.typing import NDArray
from textual.message import Message

from kprof.tui.cursor import Cursor


@dataclass(frozen=True, eq=False)
class Evaluated:
    """The values of a local or of an expression, as a paused run gave them."""

    name: str
    array: NDArray[Any]


@dataclass(frozen=True)
class Selection:
    """It outlasts moves of the cursor. A view falls back on what suits the cursor where a pick does not."""

    buffer: int | None = None  # the id of its first part
    program: tuple[int, int] | None = None  # a launch's number, and one of its programs
    depth: int = 0  # the frame of that program's stack, or of the script's, in which the prompt evaluates
    evaluated: Evaluated | None = None  # the Values view shows it in place of a buffer; a move drops it


class Go(Message):
    """Asks to move the cursor, to change fields of the selection, to show a view by its title, or any of these."""

    def __init__(self, cursor: Cursor | None = None, view: str | None = None, **picks: Any) -> None:
        super().__init__()
        self.cursor, self.view, self.picks = cursor, view, picks


class Say(Message):
    """Asks for a sentence on the notice line."""

    def __init__(self, message: str, ink: str = "plain") -> None:
        super().__init__()
        self.message, self.ink = message, ink
