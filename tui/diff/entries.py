"""The rows of the Diff view: caveats, the causes of time and of memory, and removed kernels, in one form."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

from rich.text import Text

from kprof.trace import text
from kprof.trace.diff import wording
from kprof.trace.diff.model import Cause
from kprof.trace.reader import Location
from kprof.tui.diff import looks
from kprof.tui.diff.differences import Differences, Pair
from kprof.tui.lines import line


@dataclass(frozen=True)
class Entry:
    kind: str  # `heading`, `caveat`, `kernel`, or that of a cause
    title: str
    why: str = ""
    total: Text | None = None  # of a heading
    change: int = 0
    unit: looks.Unit = text.duration
    share: float = 0  # of the largest change under its heading
    source: Location | None = None
    find_pairs: Callable[[], list[Pair]] = list

    @cached_property
    def pairs(self) -> list[Pair]:
        return self.find_pairs()

    @property
    def is_gone(self) -> bool:
        """Its line is one of the old run."""
        return bool(self.pairs) and not any(pair.new for pair in self.pairs)


class Entries:
    """An entry is made when it is seen, as every kernel of a run may have been removed."""

    def __init__(self, differences: Differences) -> None:
        self.differences = differences
        self._makers = list(self._sections())
        self._removed = differences.comparison.removed
        self._longest_ps = max([1, *(-differences.removed(number).change_ps for number in self._removed)])
        self.count = len(self._makers) + len(self._removed)

    def __getitem__(self, index: int) -> Entry:
        if index < len(self._makers):
            return self._makers[index]()
        pair = self.differences.removed(self._removed[index - len(self._makers)])
        assert pair.old is not None
        old = pair.old
        title = f"{old.number} {old.name}{wording.place(old.region, [old])}"
        share = old.duration_ps / self._longest_ps
        return Entry("kernel", title, change=pair.change_ps, share=share, find_pairs=[pair].copy)

    @property
    def first(self) -> int:
        """The one to begin on: a caveat, or else the largest cause of time, or else its heading."""
        return int(bool(self.differences.comparison.causes and not self.differences.caveats))

    def _sections(self) -> Iterator[Callable[[], Entry]]:
        found = self.differences.comparison
        for caveat in self.differences.caveats:
            yield partial(Entry, "caveat", caveat)
        for title, old, new, unit, causes in (
            (looks.time_label(found).capitalize(), found.old_ps, found.new_ps, text.duration, found.causes),
            ("Peak memory", found.old.peak_bytes, found.new.peak_bytes, text.size, found.memory_causes),
        ):
            yield partial(Entry, "heading", title, total=looks.shift(old, new, unit))
            largest = max((abs(cause.change) for cause in causes), default=0)
            yield from (partial(self._cause, cause, unit, largest) for cause in causes)
        if found.removed:
            total = line((f"{len(found.removed):,} of {len(found.old.kernels):,}", "muted"))
            yield partial(Entry, "heading", "Removed kernels", total=total)

    def _cause(self, cause: Cause, unit: looks.Unit, largest: int) -> Entry:
        return Entry(
            cause.kind,
            cause.title,
            cause.why,
            change=cause.change,
            unit=unit,
            share=abs(cause.change) / max(1, largest),
            source=cause.source,
            find_pairs=partial(self.differences.pairs, cause),
        )
