"""A question with a one-line answer."""

import asyncio
from collections.abc import Callable
from typing import ClassVar, TypeVar

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Vertical
from textual.content import Content
from textual.screen import ModalScreen
from textual.widgets import Input, Static

from kprof.trace.errors import TraceError
from kprof.trace.text import printable
from kprof.tui.cursor import NoSuchPlace

Answer = TypeVar("Answer")


async def typed_in(field: Input) -> str:
    """A field's text, for the action of Enter.

    Over a slow link keys come in bursts. Those before Enter may still be on their way to the field, and those
    after it must wait: the app reads no further key until the action returns.
    """
    caught_up = asyncio.Event()
    if field.call_later(caught_up.set):
        await caught_up.wait()
    return field.value


class Prompt(ModalScreen[Answer | None]):
    """`parse` turns the text into the answer. If it refuses, the prompt says why and stays open."""

    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("enter", "accept", show=False, priority=True),
        Binding("escape", "dismiss", show=False, priority=True),
    ]

    def __init__(self, title: str, hint: str, parse: Callable[[str], Answer], value: str = "") -> None:
        super().__init__()
        self._question, self._hint, self._parse = title, hint, parse
        self.field = Input(printable(value))
        self.field.cursor_blink = False

    def compose(self) -> ComposeResult:
        with Vertical(classes="dialog") as dialog:
            dialog.border_title, dialog.border_subtitle = self._question, "enter accepts · esc cancels"
            yield self.field
            yield from self.compose_extras()
            yield Static(Content(self._hint), id="hint")

    def compose_extras(self) -> ComposeResult:
        yield from ()

    def on_mount(self) -> None:
        # Automatic focus comes a moment later, and would lose the keys of a fast typist.
        self.set_focus(self.field)

    async def action_accept(self) -> None:
        try:
            answer = self._parse(await typed_in(self.field))
        except (NoSuchPlace, TraceError) as error:
            self.tell(str(error), refusal=True)
        else:
            self.dismiss(answer)

    def tell(self, message: str, refusal: bool = False) -> None:
        hint = self.query_one("#hint", Static)
        hint.update(Content("\n".join(map(printable, message.split("\n")))))
        hint.set_class(refusal, "refusal")
