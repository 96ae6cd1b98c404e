"""A comparison, indexed so that a frame can look up a kernel. Nothing here knows of the screen."""

import bisect
from collections import Counter
from typing import NamedTuple

from kprof.trace.diff.model import Cause, Comparison, Kernel
from kprof.tui.cursor import NoSuchPlace


class Pair(NamedTuple):
    """One kernel in both runs. An added one has no `old`, and a removed one no `new`."""

    old: Kernel | None
    new: Kernel | None

    @property
    def change_ps(self) -> int:
        return (self.new.duration_ps if self.new else 0) - (self.old.duration_ps if self.old else 0)

    @property
    def differs(self) -> bool:
        """Its start, region and line do not count: one edit moves those of all that follows."""
        old, new = self
        if old is None or new is None:
            return True
        return bool(self.change_ps) or (old.name, old.flops, old.bytes) != (new.name, new.flops, new.bytes)


class Differences:
    def __init__(self, comparison: Comparison) -> None:
        self.comparison = comparison
        runs = {"OLD": comparison.old, "NEW": comparison.new}
        cut = [name for name, run in runs.items() if not run.complete]
        self.caveats = [f"{name} is incomplete, so its figures are of only a part of its run." for name in cut]
        self.caveats += [caveat.message for caveat in comparison.caveats]
        self._old_of = {new: old for old, new in comparison.matched}
        self._new_of = dict(comparison.matched)
        self._kept = sorted(self._new_of)
        #: The kernels that now stand where removed ones were, each with how many those are.
        self.gaps = Counter(filter(None, map(self.place_of, comparison.removed)))
        altered = [new for _, new in comparison.matched if self._pair(new).differs]
        self.altered = len(altered)
        self.changed = sorted({*altered, *comparison.added, *self.gaps})

    def pair(self, number: int) -> Pair | None:
        """For a kernel of the new run, unless the trace has grown by it since the comparison."""
        return self._pair(number) if 1 <= number <= len(self.comparison.new.kernels) else None

    def removed(self, number: int) -> Pair:
        return Pair(self.comparison.old.kernels[number - 1], None)

    def pairs(self, cause: Cause) -> list[Pair]:
        """A cause's kernels: the old ones that are gone, and then the new ones beside what they were."""
        own = {self._old_of.get(number) for number in cause.new_kernels}
        olds = [number for number in cause.old_kernels if number not in own]
        news = sorted({*cause.new_kernels, *(self._new_of[number] for number in olds if number in self._new_of)})
        gone = [self.removed(number) for number in olds if number not in self._new_of]
        return [*gone, *(self._pair(number) for number in news)]

    def place_of(self, removed: int) -> int:
        """The new kernel that follows the last one kept before a removed one, or the run's last; 0 without kernels."""
        before = bisect.bisect_left(self._kept, removed)
        return min((self._new_of[self._kept[before - 1]] if before else 0) + 1, len(self.comparison.new.kernels))

    def next_changed(self, number: int, direction: int) -> int:
        if not self.changed:
            raise NoSuchPlace("No kernel has changed.")
        at = (
            bisect.bisect_right(self.changed, number) if direction > 0 else bisect.bisect_left(self.changed, number) - 1
        )
        if not 0 <= at < len(self.changed):
            raise NoSuchPlace(f"No {'later' if direction > 0 else 'earlier'} kernel has changed.")
        return self.changed[at]

    def _pair(self, number: int) -> Pair:
        old = self._old_of.get(number)
        return Pair(self.comparison.old.kernels[old - 1] if old else None, self.comparison.new.kernels[number - 1])
