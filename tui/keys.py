"""The keys that work in every view: one table for the bindings, the footer, the palette and help."""

from collections.abc import Collection
from typing import NamedTuple

from textual.binding import Binding

from kprof.tui.views import COMPARING_TITLES, TITLES

_NAMES = {
    "←": "left",
    "→": "right",
    "↑": "up",
    "↓": "down",
    "←→": "right",
    "↑↓": "down",
    "esc": "escape",
    "^p": "ctrl+p",
}
_NAMES |= {name: name for name in ("enter", "escape", "home", "end", "space", "tab")}


class Key(NamedTuple):
    key: str
    action: str
    short: str  # in the footer, which leaves out a key that has none
    purpose: str  # in the palette
    needs: str = ""  # it is offered only in this state: running, paused, process, rerun or comparing

    @property
    def binding(self) -> Binding:
        # With priority, a key that opens a prompt has opened it before the next key is read.
        return Binding(self.key, self.action, show=False, priority=True)


KEYS = [
    Key("n", "step('kernel', 1)", "next", "Next kernel"),
    Key("p", "step('kernel', -1)", "prev", "Previous kernel"),
    Key("s", "step('event', 1)", "step", "Step one event forward"),
    Key("S", "step('event', -1)", "back", "Step one event back"),
    Key("c", "continue(1)", "continue", "Continue to the next breakpoint or finding, or the end"),
    Key("C", "continue(-1)", "", "Continue back to the last breakpoint or finding, or the start"),
    Key("d", "changed(1)", "change", "Next changed kernel", "comparing"),
    Key("D", "changed(-1)", "", "Previous changed kernel", "comparing"),
    Key("space", "pause", "pause", "Pause the script", "running"),
    Key("space", "pause", "resume", "Resume the script", "paused"),
    Key("!", "evaluate", "evaluate", "Evaluate an expression in the paused script", "process"),
    Key("r", "rerun", "run again", "Run the script again to here", "rerun"),
    Key("b", "breakpoint", "break", "Set or remove a breakpoint"),
    Key("B", "breakpoints", "", "List the breakpoints"),
    Key("w", "writer", "", "Go to the kernel that last wrote the selected buffer"),
    Key("g", "first", "", "First kernel"),
    Key("G", "last", "", "Last kernel"),
    Key("/", "find", "find", "Find a kernel by name or region"),
    Key(":", "go_to", "go to", "Go to a kernel or a time"),
    *(Key(str(at), f"view({title!r})", "", f"{title} view") for at, title in enumerate(TITLES, 1)),
    Key(str(len(COMPARING_TITLES)), "diff", "", "Diff view", "comparing"),
    Key("e", "export", "export", "Export to Perfetto"),
    Key("o", "output", "output", "Show the script's output"),
    Key("?", "help", "help", "Help on this view, the keys and the glyphs"),
    Key("q", "app.quit", "quit", "Quit"),
]

#: For help, where a key and its opposite share a row.
_SUMMARY = [
    ("n p", "next, previous kernel"),
    ("s S", "one event forward, back"),
    ("c C", "on, back to a breakpoint"),
    ("g G", "first, last kernel"),
    ("/", "find by name or region"),
    (":", "go to a kernel or a time"),
    ("b B", "set, list breakpoints"),
    ("w", "go to the buffer's writer"),
    ("space", "pause, resume the script"),
    ("!", "evaluate, while paused"),
    ("r", "run again to here"),
    ("1-8", "views"),
    ("tab", "next pane"),
    ("e", "export to Perfetto"),
    ("o", "output, errors, findings"),
    ("^p", "commands and themes"),
    ("q ^c", "quit, ending the script"),
]


def summary(comparing: bool) -> list[tuple[str, str]]:
    if not comparing:
        return _SUMMARY
    rows = [("1-9", does) if keys == "1-8" else (keys, does) for keys, does in _SUMMARY]
    return [rows[0], ("d D", "next, previous changed kernel"), *rows[1:]]


def offered(states: Collection[str]) -> list[Key]:
    return [key for key in KEYS if not key.needs or key.needs in states]


def key_name(written: str) -> str:
    """What to press for an entry such as `+ -` or `enter`: its first key. Empty if it names none, as `click` does."""
    first = written.partition(" ")[0]
    if len(first) == 1 and first.isascii():
        return next(iter(Binding.make_bindings([Binding(first, "")]))).key if first != "," else "comma"
    return _NAMES.get(first.lower(), "")
