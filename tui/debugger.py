"""The main screen. It owns the cursor, turns keys into moves, and hands each new frame to what is shown."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import ClassVar

from textual.app import ComposeResult
from textual.binding import BindingType
from textual.screen import Screen

from kprof.trace.breakpoints import Breakpoint
from kprof.trace.errors import TraceError
from kprof.trace.live import Rerun, Run
from kprof.trace.reader import Trace
from kprof.trace.state import State
from kprof.tui import cursor as moves
from kprof.tui.canvas import Canvas
from kprof.tui.cursor import Cursor, NoSuchPlace, Trail, Unit
from kprof.tui.dialogs.find import Find
from kprof.tui.dialogs.help import Help
from kprof.tui.dialogs.output import Output
from kprof.tui.dialogs.prompt import Prompt
from kprof.tui.exporting import export_target, write_export
from kprof.tui.footer import Footer
from kprof.tui.frame import Frame, read_frame
from kprof.tui.header import Header
from kprof.tui.keys import KEYS, Key, offered
from kprof.tui.notice import Notice
from kprof.tui.panes.pane import KernelChosen
from kprof.tui.progress import Progress, read_progress
from kprof.tui.selection import Go, Say, Selection
from kprof.tui.tabs import Tabs
from kprof.tui.views.step import StepView
from kprof.tui.views.view import View

_POLL_SECONDS = 0.25


class Debugger(Screen[None]):
    BINDINGS: ClassVar[list[BindingType]] = [key.binding for key in KEYS]
    HORIZONTAL_BREAKPOINTS = [(0, "-narrow"), (100, "-wide")]  # noqa: RUF012
    VERTICAL_BREAKPOINTS = [(0, "-short"), (30, "-medium"), (48, "-tall")]  # noqa: RUF012

    def __init__(self, trace: Trace, run: Run | None, rerun: Rerun | None, breakpoints: Sequence[Breakpoint]) -> None:
        super().__init__()
        self.trace = trace
        self.progress = Progress()
        self.frame: Frame | None = None
        self._run, self._rerun, self.breakpoints = run, rerun, tuple(breakpoints)
        self._trail = Trail()
        self._placed = False  # by the user, or on kernel 1 once that had ended
        self._last_search = ""
        self.exporting: set[Path] = set()
        self.selection = Selection()
        self._header, self._tabs, self._notice, self._footer = Header(trace), Tabs(), Notice(), Footer()
        self.view: View = StepView(trace)
        self._views = {self.view.TITLE: self.view}

    @property
    def cursor(self) -> Cursor:
        return self.frame.cursor if self.frame else Cursor()

    @property
    def keys(self) -> list[Key]:
        """Those that can do something now."""
        return offered(())

    def compose(self) -> ComposeResult:
        yield self._header
        yield self._tabs
        yield self.view
        yield self._notice
        yield self._footer

    def on_mount(self) -> None:
        self._footer.offer(self.keys, self.view.KEYS)
        self.poll()
        self.set_interval(_POLL_SECONDS, self.poll)

    # Following the trace

    def poll(self) -> None:
        """Take in what a live run has added. The cursor stays where it is."""
        # Asked first: once the script has ended, the refresh is sure to see its last commit.
        exit_status = self._run.poll() if self._run else None
        try:
            if not self.trace.refresh() and self.frame and exit_status == self.progress.exit_status:
                return
            self.progress = read_progress(self.trace, self._run is not None, exit_status)
            cursor = self.cursor
            if not self._placed and self.progress.kernels:
                self._placed = self.trace.kernel(1).end_ps is not None
                if self._placed or self.progress.status != "running":
                    cursor = moves.first(self.trace)
            self._show(cursor, self.frame.before if self.frame else None)
        except TraceError as error:
            self._notice.say(f"✗ {error}", "bad")
        if isinstance(self.app.screen, Output):
            self.app.screen.show(self.progress)

    def _show(self, cursor: Cursor, before: State | None) -> None:
        if cursor != self.cursor:
            self.selection = replace(self.selection, evaluated=None)
        self.frame = replace(
            read_frame(self.trace, self.progress, cursor, before),
            selection=self.selection,
            breakpoints=self.breakpoints,
        )
        for part in (self._header, self.view, self._notice):
            part.show(self.frame)

    def on_canvas_unreadable(self, event: Canvas.Unreadable) -> None:
        self._notice.say(f"✗ {event.error}", "bad")

    # Views

    async def action_view(self, title: str) -> None:
        if title not in self._views:
            module = importlib.import_module(f"kprof.tui.views.{title.lower()}")
            self._views[title] = getattr(module, f"{title}View")(self.trace)
            await self.mount(self._views[title], before=self._notice)
        self.view = self._views[title]
        for view in self._views.values():
            view.display = view is self.view
        self._tabs.choose(title)
        self._footer.offer(self.keys, self.view.KEYS)
        if self.frame:
            self.view.show(self.frame)
        self.view.enter()

    async def on_go(self, event: Go) -> None:
        if (cursor := event.cursor) is not None:
            self._jump(lambda: cursor)
        if event.picks and self.frame:
            self.selection = replace(self.selection, **event.picks)
            self.frame = replace(self.frame, selection=self.selection)
            self.view.show(self.frame)
        if event.view:
            await self.action_view(event.view)

    def on_say(self, event: Say) -> None:
        self._notice.say(event.message, event.ink)

    # Moving the cursor

    def _move(self, where: Callable[[], Cursor]) -> None:
        try:
            cursor = where()
            if cursor.kernel > self.progress.kernels:  # committed since the last poll
                self.poll()
            self._placed |= cursor != self.cursor
            self._notice.forget()
            self._show(cursor, self.frame.state if self.frame else None)
        except NoSuchPlace as reason:
            self._notice.say(str(reason))
        except TraceError as error:
            self._notice.say(f"✗ {error}", "bad")

    def _jump(self, where: Callable[[], Cursor]) -> None:
        self._trail.clear()
        self._move(where)

    def action_step(self, unit: Unit, direction: int) -> None:
        self._move(partial(self._trail.step, self.trace, self.cursor, unit, direction))

    def action_continue(self, direction: int) -> None:
        self._jump(partial(moves.continued, self.trace, self.cursor, direction))

    def action_first(self) -> None:
        self._jump(partial(moves.first, self.trace))

    def action_last(self) -> None:
        self._jump(partial(moves.last, self.trace))

    def on_kernel_chosen(self, event: KernelChosen) -> None:
        self._jump(partial(moves.at_kernel, self.trace, event.number))

    # Dialogs

    async def action_find(self) -> None:
        dialog = Find(self.trace, self.cursor.kernel, self._last_search)

        def found(number: int | None) -> None:
            if number is not None:
                self._last_search = dialog.field.value
                self._jump(partial(moves.at_kernel, self.trace, number))

        await self.app.push_screen(dialog, found)

    async def action_go_to(self) -> None:
        def go(cursor: Cursor | None) -> None:
            if cursor is not None:
                self._jump(lambda: cursor)

        hint = "A kernel's number, such as 37, or a time, such as 12.5us."
        await self.app.push_screen(Prompt("Go to", hint, partial(moves.parse_place, self.trace)), go)

    async def action_export(self) -> None:
        def start(target: Path | None) -> None:
            if target is not None:
                self._notice.say(f"Exporting to {target}…", "accent")
                self.exporting.add(target)
                self.run_worker(partial(self._export, target), thread=True)

        hint = ".pftrace, .pftrace.gz or .json. A file of that name is replaced."
        await self.app.push_screen(
            Prompt("Export to Perfetto", hint, export_target, f"{self.trace.path.stem}.pftrace"), start
        )

    def _export(self, target: Path) -> None:
        try:
            write_export(self.trace.path, target)
            outcome = f"✓ Exported to {target}. Open it at ui.perfetto.dev.", "good"
        except TraceError as error:
            outcome = f"✗ {error}", "bad"
        self.exporting.discard(target)
        self.call_later(self._notice.say, *outcome)  # safe from any thread, and after the screen has closed

    async def action_output(self) -> None:
        await self.app.push_screen(Output(self.trace, self.progress))

    async def action_help(self) -> None:
        await self.app.push_screen(Help(self.view))
