"""The causes that are no kernel: copies, overlap and idle time, and the buffers that are live at the peak."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

from kprof.trace import text, totals
from kprof.trace.diff import wording
from kprof.trace.diff.matching import Kernels
from kprof.trace.diff.model import Cause, Copy, Figures, Kernel, Live, line_of
from kprof.trace.diff.regions import unnumbered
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
        source = _most_changed(tallies[0], tallies[1], lines, after > before)
        yield Cause("copies", after - before, _COPIES[direction] + _at(source), "; ".join(why), source=source)


def idle(old: Figures, new: Figures, old_ps: int, new_ps: int, lines: Mapping[str, str]) -> Cause:
    """`old_ps` and `new_ps` are the time that no work accounts for."""
    why, source = [wording.step(old_ps, new_ps, text.duration)], None
    if old.copies is None or new.copies is None:
        return Cause("idle", new_ps - old_ps, "copies and idle time", why[0])
    title = "idle time"
    if old.waits is not None and new.waits is not None:
        before, after = (sum(wait.times for wait in side) for side in (old.waits, new.waits))
        if (after - before) * (new_ps - old_ps) > 0:
            source = _most_changed(old.waits, new.waits, lines, after > before)
            title += f", as the host waits {'more' if after > before else 'less'} often{_at(source)}"
            why.append(f"host waits {before:,} → {after:,}")
    return Cause("idle", new_ps - old_ps, title, "; ".join(why), source=source)


def _most_changed(old: Tally, new: Tally, lines: Mapping[str, str], grew: bool) -> Location | None:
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


def _at(source: Location | None) -> str:
    return f" at {source}" if source else ""


def memory(old: Figures, new: Figures) -> list[Cause]:
    """What is live at one peak and not at the other. Buffers that differ only in a number, as layers do, are one."""
    kinds: dict[str, tuple[list[Live], list[Live]]] = defaultdict(lambda: ([], []))
    if old.live is not None and new.live is not None:
        for side, buffers in enumerate((old.live, new.live)):
            for live in buffers:
                kinds[unnumbered(_module(live.name))][side].append(live)
    causes = [_buffers(*sides) for sides in kinds.values()]
    rest = new.peak_bytes - old.peak_bytes - sum(cause.change for cause in causes)
    title = "buffers that a saved report does not list"
    return [*causes, Cause("other", rest, title)]


def _buffers(old: list[Live], new: list[Live]) -> Cause:
    change = sum(live.size_bytes for live in new) - sum(live.size_bytes for live in old)
    before, after = _types(old), _types(new)
    came, went = after - before, before - after
    (side, other), extra = ((new, old), came) if change > 0 else ((old, new), went)
    suspects = [live for live in side if live.type in extra] or side or other
    known = {(live.name, live.type) for live in other}
    suspects = [live for live in suspects if (live.name, live.type) not in known] or suspects
    source = max(suspects, key=lambda live: live.size_bytes).source
    why = [
        f"{label} {wording.listed([kind if count == 1 else f'{kind} ×{count:,}' for kind, count in types.items()])}"
        for label, types in (("now live:", came), ("no longer live:", went))
        if types
    ]
    # Among renumbered layers, the new one is that with buffers of a type that no layer had.
    types = {live.type for live in other}
    suspects = [live for live in suspects if live.type not in types] or suspects
    names = list(dict.fromkeys(live.name for live in suspects))
    if len(names) > 2:
        names = [name if name == _module(name) else f"{_module(name)}.*" for name in names]
    name = wording.regions(names) or "unnamed buffers"
    return Cause("buffers", change, name + _at(source), "; ".join(why), source=source)


def _module(name: str) -> str:
    """`h.3` for `h.3.mlp.weight`, so that a layer's parameters are one cause."""
    found = re.match(r"(.*\.)?[0-9]+(?=\.)", name)
    return found[0] if found else name


def _types(buffers: list[Live]) -> Counter[str]:
    """Their numbers by type, the largest first."""
    counts = Counter[str]()
    for live in sorted(buffers, key=lambda live: -live.size_bytes):
        counts[live.type] += 1
    return counts
