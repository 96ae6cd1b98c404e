"""The Diff view's two lists: what changed, and the kernels of the chosen entry."""

from collections.abc import Callable

from rich.text import Text

from kprof.trace import text
from kprof.trace.diff.model import Kernel
from kprof.trace.errors import TraceError
from kprof.trace.reader import Trace
from kprof.tui import cursor as moves
from kprof.tui.cursor import Cursor, NoSuchPlace
from kprof.tui.diff import looks
from kprof.tui.diff.differences import Differences, Pair
from kprof.tui.diff.entries import Entries, Entry
from kprof.tui.frame import Frame
from kprof.tui.lines import bar, cell, fit, line, region_path, shortened, spread, widest, wrapped
from kprof.tui.panes.choices import ChoicesPane
from kprof.tui.selection import Go, Say

_MARKS = {"added": looks.ADDED, "removed": looks.REMOVED, "kernel": looks.REMOVED}
_ROOMY_COLUMNS, _MOST_NAME = 110, 32


class _GoingPane(ChoicesPane):
    def place(self, differences: Differences) -> Cursor:
        """Where the chosen row leads."""
        raise NotImplementedError

    def action_open(self) -> None:
        try:
            if self.count and self.frame and self.frame.differences:
                self.post_message(Go(self.place(self.frame.differences), view="Step"))
        except NoSuchPlace as reason:
            self.post_message(Say(str(reason)))
        except TraceError as error:
            self.post_message(self.Unreadable(error))

    def follow(self, frame: Frame) -> None:
        self.reveal(self.chosen)

    def _at_pair(self, differences: Differences, pair: Pair) -> Cursor:
        if number := pair.new.number if pair.new else pair.old and differences.place_of(pair.old.number):
            return moves.at_kernel(self.trace, number)
        raise NoSuchPlace("The new run has no kernels to go to.")

    def _margin(self, index: int) -> tuple[str, str]:
        return "› " if index == self.chosen else "  ", "accent"


class ChangesPane(_GoingPane):
    TITLE = "Changes"

    def __init__(self, trace: Trace, on_choice: Callable[[], None]) -> None:
        super().__init__(trace)
        self._on_choice = on_choice
        self._entries: Entries | None = None
        self.entry: Entry | None = None  # the chosen one

    def show(self, frame: Frame) -> None:
        if frame.differences and not (self._entries and self._entries.differences is frame.differences):
            entries = Entries(frame.differences)
            self.chosen = min(self.chosen, entries.count - 1) if self._entries else entries.first
            self._entries, self.count, self.entry = entries, entries.count, entries[self.chosen]
        super().show(frame)

    def draw(self, frame: Frame) -> None:
        self.head = [] if self._entries else wrapped("Comparing the two runs…", self.room.width)
        if frame.differences:
            self.set_titles(self.TITLE, subtitle=_census(frame.differences))
        self.set_extent(self.count)

    def row(self, index: int) -> Text:
        assert self._entries is not None
        entry, width = self._entries[index], self.room.width - 2
        if entry.kind == "caveat":
            return self.lit(line(self._margin(index), (f"! {entry.title}", "waiting")), index)
        if entry.total:
            heading = line((entry.title, "strong"), "  ", entry.total, " ")
            return self.lit(line(self._margin(index), heading, ("─" * (width - heading.cell_len - 1), "faint")), index)
        roomy = width >= _ROOMY_COLUMNS
        mark, ink, _ = _MARKS.get(entry.kind, looks.trend(entry.change))
        trend, length = looks.trend(entry.change)[1], width // 10 if roomy else 4
        row = line(
            self._margin(index),
            (f"{mark} ", ink),
            (f"{looks.signed(entry.change, entry.unit):>9} ", trend),
            (cell(bar(entry.share, length), length + 1), trend),
            entry.title,
            (f"  {entry.why}", "muted"),
        )
        return self.lit(row, index)

    def choose(self, index: int) -> None:
        assert self._entries is not None
        self.entry = self._entries[index]
        self.redraw()
        self._on_choice()

    def place(self, differences: Differences) -> Cursor:
        assert self.entry is not None
        entry, new = self.entry, differences.comparison.new
        if entry.pairs:
            return self._at_pair(differences, next((pair for pair in entry.pairs if pair.new), entry.pairs[0]))
        if entry.source:
            kernel = next(
                (moves.at_kernel(self.trace, k.number) for k in new.kernels if k.source == entry.source), None
            )
            copies = (copy for copy in new.copies or () if copy.source == entry.source)
            copy = next((moves.at_time(self.trace, each.start_ps) for each in copies), None)
            if found := (copy or kernel) if entry.kind == "copies" else (kernel or copy):
                return found
        raise NoSuchPlace("No kernel or copy of the new run belongs to this entry.")


class PairsPane(_GoingPane):
    TITLE = "Kernels"

    def __init__(self, trace: Trace, entry: Callable[[], Entry | None]) -> None:
        super().__init__(trace)
        self._entry = entry
        self._pairs: list[Pair] = []
        self._digits = self._names = 0  # columns

    def draw(self, frame: Frame) -> None:
        pairs = entry.pairs if (entry := self._entry()) else []
        if pairs is not self._pairs:
            self._pairs, self.count, self.chosen = pairs, len(pairs), 0
            kernels = [kernel for pair in pairs for kernel in pair if kernel]
            self._digits = len(str(max((kernel.number for kernel in kernels), default=0)))
            self._names = widest({kernel.name for kernel in kernels}, _MOST_NAME)
        heading = line(("    " + cell("old", self._half + 2) + cell("new", self._half) + "  change", "muted"))
        self.head = [heading] if pairs else wrapped("This entry is about no kernel in particular.", self.room.width)
        self.set_titles(self.TITLE, subtitle=f"{self.chosen + 1:,} of {self.count:,}" if pairs else "")
        self.set_extent(self.count)

    def row(self, index: int) -> Text:
        pair = self._pairs[index]
        mark, ink, _ = looks.look(pair)
        sides = self._side(pair.old), "  ", self._side(pair.new)
        return self.lit(line(self._margin(index), (f"{mark} ", ink), *sides, (f" {looks.brief(pair):>7}", ink)), index)

    def choose(self, index: int) -> None:
        self.redraw()

    def place(self, differences: Differences) -> Cursor:
        return self._at_pair(differences, self._pairs[self.chosen])

    @property
    def _half(self) -> int:
        return (self.room.width - 15) // 2

    def _side(self, kernel: Kernel | None) -> Text:
        if kernel is None:
            return fit(line(("·", "faint")), self._half)
        names = max(4, min(self._names, self._half - self._digits - 10))
        region = f"  {region_path(kernel.region)}" * (self._half - self._digits - names > 20)
        number = f"{kernel.number:>{self._digits}} "
        left = line((number, "muted"), cell(shortened(kernel.name, names), names), (region, "muted"))
        return spread(left, line(f"{text.duration(kernel.duration_ps):>8}"), self._half)


def _census(differences: Differences) -> str:
    found = differences.comparison
    counts = {"added": len(found.added), "removed": len(found.removed), "changed": differences.altered}
    said = " · ".join(f"{count:,} {what}" for what, count in counts.items() if count)
    return f"kernels: {said}" if said else "no kernel has changed"
