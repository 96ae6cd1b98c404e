"""The causes of a change in time that are no kernel: copies, overlap and idle time."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kprof.trace import text, totals
from kprof.trace.diff import wording
from kprof.trace.diff.matching import Kernels
from kprof.trace.diff.model import Cause, Copy, Figures, Kernel, line_of
from kprof.trace.reader import Location

Tally = Iterable[tuple[Location | None, int]]

_COPIES = {"upload": "uploads", "download": "downloads", "device": "copies within the device"}


@dataclass(frozen=True)
class Work:
    """What ran in one run, or in one of its regions."""

    kernels: Kernels
    copies: Sequence[Copy]  # without first uploads

    @cached_property
    def busy_ps(self) -> int:
        """The time in which any of it ran."""
        return self.covered_ps(self.copies)

    def covered_ps(self, copies: Sequence[Copy] = ()) -> int:
        """The time in which a kernel or one of these copies ran."""
        work: list[Kernel | Copy] = [*self.kernels, *copies]
        return totals.covered_ps((each.start_ps, each.start_ps + each.duration_ps) for each in work if not each.setup)


def overlap(old: Work, new: Work) -> Cause:
    """Kernels of several queues may run at once, and their times then add up to more than passed."""
    before, after = (sum(kernel.work_ps for kernel in side.kernels) - side.covered_ps() for side in (old, new))
    why = f"time hidden behind other kernels {wording.step(before, after, text.duration)}"
    return Cause("overlap", before - after, f"kernels overlap {'less' if after < before else 'more'}", why)


def copies(old: Work, new: Work, lines: Mapping[str, str]) -> Iterator[Cause]:
    """For each direction, the time of its copies that neither a kernel nor an earlier direction hides."""
    present = {copy.direction for copy in (*old.copies, *new.copies)}
    directions = [direction for direction in _COPIES if direction in present]
    reached = [side.covered_ps() for side in (old, new)] if directions else []
    for count, direction in enumerate(directions, 1):
        covered = [
            side.covered_ps([c for c in side.copies if c.direction in directions[:count]]) for side in (old, new)
        ]
        before, after = (now - was for now, was in zip(covered, reached, strict=True))
        reached = covered
        olds, news = ([copy for copy in side.copies if copy.direction == direction] for side in (old, new))
        sizes = [sum(copy.bytes for copy in side) for side in (olds, news)]
        why = [f"not hidden behind kernels {wording.step(before, after, text.duration)}"]
        why += [f"copies {len(olds):,} → {len(news):,}"] * (len(olds) != len(news))
        why += [f"bytes {wording.step(sizes[0], sizes[1], text.size)}"] * (sizes[0] != sizes[1])
        tallies = [[(copy.source, copy.duration_ps) for copy in side] for side in (olds, news)]
        source = most_changed(tallies[0], tallies[1], lines, after > before)
        yield Cause("copies", after - before, _COPIES[direction] + wording.at(source), "; ".join(why), source=source)


def idle(old: Figures, new: Figures, old_ps: int, new_ps: int, lines: Mapping[str, str]) -> Cause:
    """`old_ps` and `new_ps` are the time that no work accounts for."""
    why, source = [wording.step(old_ps, new_ps, text.duration)], None
    if old.copies is None or new.copies is None:
        return Cause("idle", new_ps - old_ps, "copies and idle time", why[0])
    title = "idle time"
    if old.waits is not None and new.waits is not None:
        before, after = (sum(wait.times for wait in side) for side in (old.waits, new.waits))
        if (after - before) * (new_ps - old_ps) > 0:
            source = most_changed(old.waits, new.waits, lines, after > before)
            title += f", as the host waits {'more' if after > before else 'less'} often{wording.at(source)}"
            why.append(f"host waits {before:,} → {after:,}")
    return Cause("idle", new_ps - old_ps, title, "; ".join(why), source=source)


def most_changed(old: Tally, new: Tally, lines: Mapping[str, str], grew: bool) -> Location | None:
    """The line whose tally grew most, or shrank most. An amount that the other run has too is a line that moved."""
    sources: dict[str, Location | None] = {}
    before, after = Counter[str](), Counter[str]()
    for tally, counts, moves in ((old, before, lines), (new, after, {})):
        for source, amount in tally:
            line = moves.get(line_of(source), line_of(source))
            counts[line] += amount
            if (counts is after) == grew:
                sources[line] = source
    more, less = (after - before, before - after) if grew else (before - after, after - before)
    moved = Counter(less.values())
    for line, amount in more.most_common():
        if not moved[amount]:
            return sources[line]
        moved[amount] -= 1
    return None
