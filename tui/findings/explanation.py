"""The chosen finding in full: its message, and the source around its lines."""

from collections.abc import Callable, Sequence
from functools import lru_cache

from rich.text import Text

from kprof.trace.reader import Location, Trace
from kprof.tui.cursor import exact_time
from kprof.tui.findings.entries import Entry
from kprof.tui.frame import Frame
from kprof.tui.lines import columns, fit, line, region_path, wrapped
from kprof.tui.panes.pane import Pane
from kprof.tui.progress import worded
from kprof.tui.syntax import highlighted


class _ChosenPane(Pane):
    def follow(self, frame: Frame) -> None:
        """It does not depend on the cursor."""


class ExplanationPane(_ChosenPane):
    TITLE = "Explanation"

    def __init__(self, trace: Trace, entry: Callable[[], Entry | None]) -> None:
        super().__init__(trace)
        self._entry = entry

    def draw(self, frame: Frame) -> None:
        if entry := self._entry():
            width, (glyph, ink) = self.room.width, entry.look
            where = f"at {exact_time(entry.time_ps)}"
            if launch := entry.launch:
                where += f", in kernel {launch.id} ({launch.name})"
                where += f" of {region_path(launch.region)}" if launch.region else ""
            rows = [line((f"{glyph} {entry.kind} ", ink), (where, "muted"))]
            if rows[0].cell_len > width:
                rows = [line((f"{glyph} {entry.kind}", ink)), *wrapped(where, width)]
            for paragraph in entry.message.rstrip().expandtabs(4).split("\n"):
                rows += _folded(paragraph, width)
            if entry.count > 1:
                rows += wrapped(f"It happened {entry.count:,} times, and this was the first.", width)
            if entry.finding and entry.finding.hint:
                advice = wrapped(entry.finding.hint, width - 5, "plain")
                rows += [Text(), *(line(("     " if at else "Try  ", "good"), row) for at, row in enumerate(advice))]
            self.set_rows(rows)


class ExcerptsPane(_ChosenPane):
    TITLE = "Source"

    def __init__(self, trace: Trace, places: Callable[[], Sequence[Location]], none: str) -> None:
        """`none` is said when there are no places."""
        super().__init__(trace)
        self._places, self._none = places, none
        self._file = lru_cache(maxsize=8)(self._read_file)

    def draw(self, frame: Frame) -> None:
        places, (width, height) = self._places(), self.room
        self.set_titles(self.TITLE, str(places[0]) if len(places) == 1 else "")
        if not places:
            self.set_rows(wrapped(worded(self._none, self.trace), width))
            return
        titled = len(places) > 1
        reach = max(1, (height // len(places) - 1 - titled) // 2)
        rows: list[Text] = []
        for path in dict.fromkeys(where.file for where in places):
            here = [where for where in places if where.file == path]
            source = self._file(path, frame.progress.status)
            marked, last = {where.line for where in here}, None
            if titled:
                rows.append(line((str(here[0]).rpartition(":")[0], "strong")))
            if not source:
                rows += wrapped(f"The trace holds no text for {path}.", width)
            around = {near for number in marked for near in range(number - reach, number + reach + 1)}
            for number in sorted(near for near in around if 1 <= near <= len(source)):
                if last is not None and number > last + 1:
                    rows.append(line(("⋮".rjust(len(str(len(source)))), "faint")))
                rows.append(_numbered(source, number, number in marked, width))
                last = number
        self.set_rows(rows)
        self.set_extent(len(rows), max((row.cell_len for row in rows), default=0))

    def _read_file(self, path: str, _status: str) -> list[Text]:
        """The status is in the cache's key, as a running script may yet embed the file."""
        source = self.trace.file_text(path)
        return highlighted(source) if source else []


def _numbered(source: list[Text], number: int, marked: bool, width: int) -> Text:
    margin = f"{number:>{len(str(len(source)))}}{' ▶ ' if marked else '   '}"
    row = line((margin, "accent" if marked else "faint"), source[number - 1])
    if marked:
        row = fit(row, max(width, row.cell_len))
        row.stylize_before("current")
    return row


def _folded(paragraph: str, width: int) -> list[Text]:
    """Wrapped under its own indentation, which gives lists and tracebacks their shape."""
    if columns(paragraph) <= width:
        return [line(paragraph)]
    indent = min(len(paragraph) - len(paragraph.lstrip(" ")), width // 4)
    hang = 2 * bool(indent)
    rows = wrapped(paragraph, width - indent - hang, "plain")
    return [line(" " * (indent + hang * bool(at)), row) for at, row in enumerate(rows)]
