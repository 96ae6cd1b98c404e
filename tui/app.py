"""The application: themes, the palette, and leaving the terminal as it was found."""

import asyncio
import os
import signal
import sys
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from textual.app import App, SystemCommand
from textual.binding import Binding, BindingType
from textual.screen import Screen

from kprof.trace.reader import Trace
from kprof.trace.text import printable
from kprof.tui import themes
from kprof.tui.debugger import KEYS, Debugger, ScriptStatus


class KprofApp(App[None]):
    TITLE = "kprof"
    CSS_PATH = ["kprof.tcss", *sorted(Path(__file__).parent.glob("*/*.tcss"))]  # noqa: RUF012
    BINDINGS: ClassVar[list[BindingType]] = [Binding("ctrl+c", "quit", show=False, priority=True)]

    def __init__(self, trace: Trace, script_status: ScriptStatus | None = None) -> None:
        super().__init__()
        self.animation_level = "none"
        self.debugger = Debugger(trace, script_status)
        self.register_theme(themes.DARK)
        self.register_theme(themes.LIGHT)
        wanted = os.environ.get("TEXTUAL_THEME", "")
        self.theme = wanted if wanted in self.available_themes else themes.DARK.name

    def get_default_screen(self) -> Screen[None]:
        return self.debugger

    def get_system_commands(self, screen: Screen[Any]) -> Iterable[SystemCommand]:
        if screen is self.debugger:
            for key in KEYS:
                run = partial(self.run_action, key.action, screen)
                yield SystemCommand(key.tooltip, f"Key: {self.get_key_display(key)}", run)
        yield SystemCommand("Switch between light and dark", "kprof's two themes", self.action_toggle_dark)
        yield SystemCommand("Theme", "Choose among all themes", self.action_change_theme)

    def action_toggle_dark(self) -> None:
        self.theme = (themes.LIGHT if self.current_theme.dark else themes.DARK).name


def run_app(path: Path, script_status: ScriptStatus | None = None) -> None:
    """Open the debugger on a trace, and return when the user quits.

    For a live run, `script_status` gives `None` while the script runs and then its exit status, negative for
    a signal. If a signal or a fault ends the debugger, this restores the terminal and raises `SystemExit`.
    """
    with Trace(path) as trace:
        app = KprofApp(trace, script_status)
        asyncio.run(_run_until_signalled(app))
    if app.return_code:
        raise SystemExit(app.return_code)


async def _run_until_signalled(app: KprofApp) -> None:
    loop = asyncio.get_running_loop()
    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        loop.add_signal_handler(number, partial(app.exit, return_code=128 + number))
    await app.run_async()
    for target in list(app.debugger.exporting):  # leaving the event loop waits for its threads
        print(f"kprof: finishing the export to {printable(str(target))}", file=sys.stderr, flush=True)
