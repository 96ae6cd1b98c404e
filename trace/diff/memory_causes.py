"""A change in the peak of memory: what is live at one run's peak and not at the other's."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

from kprof.trace.diff import wording
from kprof.trace.diff.model import Cause, Figures, Live
from kprof.trace.diff.regions import around, unnumbered

_Sides = tuple[list[Live], list[Live]]

_OUTERMOST = re.compile(r"([^.]*\.)*?[0-9]+(?=\.)")
_INNERMOST = re.compile(r"(.*\.)?[0-9]+(?=\.)")
_MOST_NAMES = 2


def memory_causes(old: Figures, new: Figures, went: set[str], came: set[str]) -> list[Cause]:
    """`went` and `came` are the regions of the kernels that only one run has."""
    kinds: dict[str, _Sides] = defaultdict(lambda: ([], []))
    if old.live is not None and new.live is not None:
        for side, buffers in enumerate((old.live, new.live)):
            for live in buffers:  # those that differ only in a number, as layers do, are one cause
                kinds[unnumbered(_layer(_OUTERMOST, live.name))][side].append(live)
    modules = _modules(went), _modules(came)
    kernels = set(map(unnumbered, {kernel.name for run in (old, new) for kernel in run.kernels}))
    results = [kinds.pop(name) for name in list(kinds) if name in kernels]
    causes = [_buffers(*sides, modules) for sides in (*kinds.values(), *_without_swaps(results))]
    rest = new.peak_bytes - old.peak_bytes - sum(cause.change for cause in causes)
    return [*causes, Cause("other", rest, "buffers that a saved report does not list")]


def _without_swaps(kinds: Iterable[_Sides]) -> list[_Sides]:
    """A result is named after its kernel. One that only stands in for another of its type is no cause."""
    kept: dict[tuple[frozenset[object], ...], list[_Sides]] = defaultdict(list)
    for sides in kinds:
        before, after = (Counter((live.type, live.size_bytes) for live in side) for side in sides)
        went, came = frozenset((before - after).items()), frozenset((after - before).items())
        if opposites := kept.get((came, went)):
            opposites.pop()
        else:
            kept[went, came].append(sides)
    return [sides for alike in kept.values() for sides in alike]


def _modules(regions: set[str]) -> set[str]:
    """What parameters may be named after: `Net/h.3` gives `Net.h.3` and `h.3`."""
    paths = {path for region in regions for path in around(region)}
    return {name.replace("/", ".") for path in paths for name in (path, path.partition("/")[2])}


def _buffers(old: list[Live], new: list[Live], modules: tuple[set[str], set[str]]) -> Cause:
    change = sum(live.size_bytes for live in new) - sum(live.size_bytes for live in old)
    before, after = _types(old), _types(new)
    came, went = after - before, before - after
    side, other, extra = (new, old, came) if change > 0 else (old, new, went)
    known, types = {(live.name, live.type) for live in other}, {live.type for live in other}
    suspects = [live for live in side if live.type in extra] or side or other
    # An added layer renumbers those after it, so a name that is new is the weakest sign of it.
    suspects = (
        [live for live in suspects if _layer(_INNERMOST, live.name) in modules[change > 0]]
        or [live for live in suspects if live.type not in types]
        or [live for live in suspects if (live.name, live.type) not in known]
        or suspects
    )
    source = max(suspects, key=lambda live: live.size_bytes).source
    why = [
        f"{label} {wording.listed([kind if count == 1 else f'{kind} ×{count:,}' for kind, count in counts.items()])}"
        for label, counts in (("now live:", came), ("no longer live:", went))
        if counts
    ]
    return Cause("buffers", change, _title(suspects) + wording.at(source), "; ".join(why), source=source)


def _title(buffers: Sequence[Live]) -> str:
    names = list(dict.fromkeys(live.name for live in buffers))
    if len(names) <= _MOST_NAMES:
        return wording.regions(names) or "unnamed buffers"
    layers = wording.regions(name if name == (layer := _layer(_INNERMOST, name)) else f"{layer}.*" for name in names)
    return wording.listed(names) if layers == "*.*" else layers  # the layers of a `Sequential` are only numbers


def _layer(pattern: re.Pattern[str], name: str) -> str:
    """`h.3` for `h.3.mlp.weight`, so that a layer's parameters are one cause."""
    found = pattern.match(name)
    return found[0] if found else name


def _types(buffers: list[Live]) -> Counter[str]:
    """Their numbers by type, the largest first."""
    return Counter(live.type for live in sorted(buffers, key=lambda live: -live.size_bytes))
