"""The keys, and what the glyphs mean."""

from typing import ClassVar

from rich.text import Text
from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.screen import ModalScreen

from kprof.tui.canvas import Canvas
from kprof.tui.lines import cell, fit, line

_COLUMNS = 36
_KEYS = [
    ("n p", "next, previous kernel"),
    ("s S", "one event forward, back"),
    ("g G", "first, last kernel"),
    ("c C", "on, back to a finding,"),
    ("", "or else to the end, start"),
    ("/", "find by name or region"),
    (":", "go to a kernel or a time"),
    ("e", "export to Perfetto"),
    ("o", "output, errors, findings"),
    ("tab", "next pane; arrows scroll it"),
    ("click", "go to a kernel of the list"),
    ("^p", "commands and themes"),
    ("?", "this help"),
    ("q ^c", "quit, ending the script"),
]
_GLYPHS = [
    ("•", "changed", "changed by the last step"),
    ("+ −", "changed", "buffer became live, or ceased"),
    ("▶", "accent", "the cursor's kernel or line"),
    ("▷", "accent", "another running kernel"),
    ("12×", "waiting", "greenlets on this line"),
    ("▶", "good", "running"),
    ("◐", "waiting", "waiting"),
    ("○", "muted", "queued"),
    ("✓", "accent", "done"),
    ("✗", "bad", "failed"),
    ("·", "muted", "idle, or no buffer here"),
    ("R", "read", "buffer being read"),
    ("W", "written", "buffer being written"),
    ("RW", "both", "buffer that may be both"),
]


class HelpText(Canvas, can_focus=True):
    def on_mount(self) -> None:
        self.set_titles("Help", subtitle="esc closes")

    def arrange_rows(self) -> None:
        keys = [line(("Keys", "strong")), *(line((cell(key, 6), "key"), does) for key, does in _KEYS)]
        glyphs = [line(("Glyphs", "strong")), *(line((cell(glyph, 4), ink), means) for glyph, ink, means in _GLYPHS)]
        if self.room.width >= 2 * _COLUMNS - 3:
            self.set_rows([line(fit(key, _COLUMNS), glyph) for key, glyph in zip(keys, glyphs, strict=True)])
        else:
            self.set_rows([*keys, Text(), *glyphs])


class Help(ModalScreen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [Binding("escape,question_mark,q", "dismiss", show=False, priority=True)]

    def compose(self) -> ComposeResult:
        yield HelpText()
