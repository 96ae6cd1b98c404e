"""The list of findings. A row is read when it is seen."""

from collections.abc import Callable

from rich.text import Text

from kprof.trace import text
from kprof.trace.errors import TraceError
from kprof.trace.reader import Trace
from kprof.tui import cursor as moves
from kprof.tui.findings.entries import Entry, count_entries, read_entry
from kprof.tui.frame import Frame
from kprof.tui.lines import cell, line, wrapped
from kprof.tui.panes.choices import ChoicesPane
from kprof.tui.selection import Go

_ALWAYS = {
    "out-of-bounds": "a kernel reaches outside its argument, or an index outside its tensor",
    "deadlock": "a queue, the host or a program waits for what can never come",
    "assertion": "an assertion in a Triton kernel fails",
    "out-of-memory": "an HBM has no room for a buffer, or a scratchpad for a tile",
    "script failed": "an exception, or an exit status other than 0",
}
_WITH_CHECK = {
    "race": "nothing orders two accesses to an element, and one is a write",
    "undefined-read": "a value that nothing has set reaches an output, an address or a branch",
    "overflow": "an integer offset wraps",
    "nan": "an op makes a NaN from inputs that had none",
}
_ROOMY_COLUMNS = 120


class FindingsPane(ChoicesPane):
    TITLE = "Findings"

    def __init__(self, trace: Trace, on_choice: Callable[[], None]) -> None:
        super().__init__(trace)
        self._on_choice = on_choice

    def entry(self) -> Entry | None:
        """The chosen one."""
        if self.frame is None or self.chosen >= count_entries(self.frame.progress):
            return None
        return read_entry(self.trace, self.frame.progress, self.chosen)

    def show(self, frame: Frame) -> None:
        last, ids = self.frame, frame.progress.findings
        # A live run may add a finding ahead of the chosen one.
        wanted = last.progress.findings[self.chosen] if last and self.chosen < len(last.progress.findings) else None
        if frame.cursor.finding and (last is None or last.cursor != frame.cursor):
            wanted = frame.cursor.finding.id
        if wanted in ids:
            self.chosen = ids.index(wanted)
        super().show(frame)

    def draw(self, frame: Frame) -> None:
        self.count = count_entries(frame.progress)
        self.set_titles(self.TITLE, subtitle=f"{self.chosen + 1} of {self.count:,}" if self.count else "")
        if self.count:
            heads = self._cells("level", "kind", "", "time", "kernel", "lines")
            self.head = [line(("    " + "".join(heads) + "summary" * self._roomy, "muted"))]
        else:
            self.head = _nothing_found(frame, self.trace.checked, self.room.width)
        self.set_extent(self.count)

    def follow(self, frame: Frame) -> None:
        self.reveal(self.chosen)

    def row(self, index: int) -> Text:
        assert self.frame is not None
        entry = read_entry(self.trace, self.frame.progress, index)
        glyph, ink = entry.look
        kernel = f"{entry.launch.id} {entry.launch.name}" if entry.launch else "–"
        count = "" if entry.count == 1 else f"×{entry.count}" if entry.count < 10_000 else f"×{entry.count // 1000}k"
        cells = self._cells(entry.severity, entry.kind, count, text.duration(entry.time_ps), kernel, _lines(entry))
        row = line(
            ("› " if index == self.chosen else "  ", "accent"),
            (f"{glyph} ", ink),
            *zip(cells, (ink, "strong", "muted", "plain", "plain", "accent"), strict=True),
            (entry.summary[: self.room.width * self._roomy], "muted"),
        )
        return self.lit(row, index)

    def choose(self, index: int) -> None:
        self.redraw()
        self._on_choice()

    def action_open(self) -> None:
        try:
            if entry := self.entry():
                trace, found = self.trace, entry.finding
                cursor = moves.at_finding(trace, found) if found else moves.at_time(trace, entry.time_ps)
                self.post_message(Go(cursor, view="Step"))
        except TraceError as error:
            self.post_message(self.Unreadable(error))

    @property
    def _roomy(self) -> bool:
        return self.room.width >= _ROOMY_COLUMNS

    def _cells(self, severity: str, kind: str, count: str, time: str, kernel: str, lines: str) -> list[str]:
        rest = 22 if self._roomy else self.room.width - 61
        return [
            cell(severity, 8),
            cell(kind, 14),
            f"{count:>6}",
            f"{time:>9}  ",
            cell(kernel, 16) + "  ",
            cell(lines, rest) + "  " * self._roomy,
        ]


def _lines(entry: Entry) -> str:
    """`model.py:12, 31`."""
    pairs = zip((None, *entry.places), entry.places, strict=False)
    return ", ".join(str(where.line if last and last.file == where.file else where) for last, where in pairs) or "–"


def _nothing_found(frame: Frame, checked: bool, width: int) -> list[Text]:
    verdicts = {"finished": ("✓ No findings.", "good"), "running": ("No findings so far.", "accent")}
    verdict, ink = verdicts.get(
        frame.progress.status, ("No findings in the part of the run that was recorded.", "waiting")
    )
    rows = [Text(), *wrapped(verdict, width, ink)]
    lists = {"What is looked for": _ALWAYS | _WITH_CHECK if checked else _ALWAYS}
    for title, kinds in (lists if checked else lists | {"What a run with --check adds": _WITH_CHECK}).items():
        rows += [Text(), line((title, "strong"))]
        for kind, meaning in kinds.items():
            for at, part in enumerate(wrapped(meaning, width - 18)):
                rows.append(line("  ", cell("" if at else kind.replace("script", frame.progress.noun), 16), part))
    return rows
