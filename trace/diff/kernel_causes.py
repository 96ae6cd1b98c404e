"""The kernels' part of a change in time: those added, removed, fused otherwise or changed, in groups.

Every kernel's change is in exactly one cause.
"""

import itertools
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import Literal

from kprof.trace import text
from kprof.trace.diff import wording
from kprof.trace.diff.matching import Kernels
from kprof.trace.diff.model import Cause, Kernel
from kprof.trace.diff.regions import around, forward, own_layers, unnumbered
from kprof.trace.diff.sequences import Pair
from kprof.trace.reader import Location


@dataclass
class _Group:
    old: list[Kernel] = field(default_factory=list)
    new: list[Kernel] = field(default_factory=list)


def kernel_causes(old: Kernels, new: Kernels, pairs: Sequence[Pair], same_device: bool) -> list[Cause]:
    removed = set(range(len(old))).difference(i for i, _ in pairs)
    added = set(range(len(new))).difference(j for _, j in pairs)
    changed: dict[Hashable, _Group] = defaultdict(_Group)
    fused: dict[Hashable, _Group] = defaultdict(_Group)
    for i, j in pairs:
        before, after = old[i], new[j]
        if before.name != after.name:
            group = fused[before.name, after.name, after.line, unnumbered(after.region)]
            group.old += _with_pieces(old, i, removed, after)
            group.new += _with_pieces(new, j, added, before)
        elif before.work_ps != after.work_ps:
            group = changed[after.name, after.line, unnumbered(after.region), after.work_ps > before.work_ps]
            group.old.append(before)
            group.new.append(after)
    return [
        *_unpaired("added", new, added),
        *_unpaired("removed", old, removed),
        *map(_fusion, fused.values()),
        *(_changed(group, same_device) for group in changed.values()),
    ]


def _with_pieces(kernels: Kernels, at: int, unpaired: set[int], partner: Kernel) -> list[Kernel]:
    """A kernel, and the unpaired ones next to it that do the ops which its partner has and it lacks."""
    lacking = Counter(partner.name.split("_")) - Counter(kernels[at].name.split("_"))
    taken = [at]
    for step in (1, -1):
        near = at + step
        # One that begins with another op is an added layer, into which the lacking ones are now fused.
        while near in unpaired and (ops := kernels[near].name.split("_"))[0] in lacking:
            lacking -= Counter(ops)
            unpaired.remove(near)
            taken.append(near)
            near += step
    return [kernels[position] for position in sorted(taken)]


def _unpaired(kind: Literal["added", "removed"], kernels: Kernels, unpaired: set[int]) -> Iterator[Cause]:
    """A layer is one cause, however many steps it comes in."""
    working = [(at, kernel) for at, kernel in enumerate(kernels) if not kernel.setup]
    stayed = (kernel.region for at, kernel in working if at not in unpaired)
    layer = own_layers((kernels[at].region for at in unpaired), stayed)
    launched = Counter((kernel.name, kernel.line) for at, kernel in working if at not in unpaired)
    groups: dict[Hashable, list[list[Kernel]]] = defaultdict(list)
    for is_unpaired, members in itertools.groupby(working, lambda each: each[0] in unpaired):
        for run in _layers([kernel for _, kernel in members], layer) if is_unpaired else ():
            layers = frozenset(unnumbered(forward(layer[kernel.region])) for kernel in run) - {""}
            places = frozenset((unnumbered(kernel.region), kernel.line) for kernel in run)
            groups[layers or places].append(run)
    for runs in groups.values():
        group = [kernel for run in runs for kernel in run]
        layers_named = [layer[kernel.region] for kernel in group if layer[kernel.region]]
        forwards = [path for path in layers_named if path == forward(path)]
        whole = _whole_names(group, layer)
        region = wording.regions([whole[path] for path in forwards or layers_named] or [k.region for k in group])
        title = f"{text.counted(len(group), 'kernel')} {kind}{wording.place(region, group)}"
        why = [_names(group)]
        if forwards and len(forwards) < len(layers_named):
            why.append("forward and backward")
        elif len(runs) > 1 and len(set(map(len, runs))) == 1:
            why.append(f"{len(runs[0]):,} in each of {len(runs):,} places")
        kinds = {(kernel.name, kernel.line) for kernel in group}
        if not layers_named and all(launched[each] for each in kinds):
            count = sum(launched[each] for each in kinds)
            counts = (count, count + len(group)) if kind == "added" else (count + len(group), count)
            why.append("launches {:,} → {:,}".format(*counts))
        sides = _Group(new=group) if kind == "added" else _Group(old=group)
        yield _cause(kind, sides, title, "; ".join(why), region)


def _whole_names(group: Kernels, layer: dict[str, str]) -> dict[str, str]:
    """Each layer, or the one region that has all its kernels: `I/O` may be a name, and `I` alone would mean nothing."""
    inside = defaultdict(set)
    for kernel in group:
        inside[layer[kernel.region]].add(kernel.region)
    return {path: min(regions) if len(regions) == 1 else path for path, regions in inside.items()}


def _layers(run: list[Kernel], layer: dict[str, str]) -> Iterator[list[Kernel]]:
    """A run, without what only borders on its layers: the optimizer's kernels, say, after a layer's gradients."""
    inside = [at for at, kernel in enumerate(run) if layer[kernel.region]]
    if not inside:
        yield run
        return
    parents = {path for at in inside for path in ("", *around(layer[run[at].region]))}
    outside = [kernel for kernel in run if not layer[kernel.region] and kernel.region not in parents]
    yield [kernel for kernel in run if layer[kernel.region] or kernel.region in parents]
    yield from [outside] if outside else ()


def _fusion(group: _Group) -> Cause:
    region = wording.regions([kernel.region for kernel in group.new])
    title = f"{_names(group.old)} became {_names(group.new)}{wording.place(region, group.new)}"
    return _cause("fusion", group, title, "; ".join(_amounts(group)), region)


def _changed(group: _Group, same_device: bool) -> Cause:
    old_ps, new_ps = (sum(kernel.work_ps for kernel in side) for side in (group.old, group.new))
    region = wording.regions([kernel.region for kernel in group.new])
    title = f"{_names(group.new)} {'slower' if new_ps > old_ps else 'faster'}{wording.place(region, group.new)}"
    why = [*_amounts(group), *_manner(group)]
    if not why:
        why = ["the same FLOPs and bytes" if same_device else "the same work on another device"]
    times = wording.step(old_ps, new_ps, text.duration)
    return _cause("changed", group, title, "; ".join([times, *why]), region)


_AMOUNTS: dict[str, tuple[Callable[[Kernel], int | None], Callable[[int], str]]] = {
    "launches": (lambda _: 1, "{:,}".format),
    "FLOPs": (lambda kernel: kernel.flops, text.scaled),
    "bytes": (lambda kernel: kernel.bytes, text.size),
    "link bytes": (lambda kernel: kernel.link_bytes, text.size),
}
_MANNER: dict[str, Callable[[Kernel], object]] = {
    "limit": lambda kernel: kernel.bound or None,  # a measured kernel has none
    "programs": lambda kernel: kernel.programs,
    "setup": lambda kernel: None if kernel.setup is None else "yes" if kernel.setup else "no",
}


def _amounts(group: _Group) -> Iterator[str]:
    for label, (of, written) in _AMOUNTS.items():
        olds, news = ([of(kernel) for kernel in side] for side in (group.old, group.new))
        if None not in olds and None not in news:
            before, after = (sum(filter(None, side)) for side in (olds, news))
            if before != after:
                yield f"{label} {wording.step(before, after, written)}"


def _manner(group: _Group) -> Iterator[str]:
    """How the launch that changed most now runs."""
    pairs = zip(group.old, group.new, strict=True)
    before, after = max(pairs, key=lambda pair: abs(pair[1].work_ps - pair[0].work_ps))
    for label, of in _MANNER.items():
        was, now = of(before), of(after)
        if was != now and None not in (was, now):
            yield f"{label} {was} → {now}"
    if before.tiling and after.tiling:
        olds, news = (tiling.partition(";")[0].split(", ") for tiling in (before.tiling, after.tiling))
        went, came = (", ".join(axis for axis in a if axis not in b) for a, b in ((olds, news), (news, olds)))
        if went or came:
            yield f"tiling {went or 'none'} → {came or 'none'}"


def _names(kernels: Kernels) -> str:
    counts = Counter(kernel.name for kernel in kernels)
    return wording.listed([name if count == 1 else f"{name} ×{count:,}" for name, count in counts.items()], 5)


def _cause(
    kind: Literal["added", "removed", "changed", "fusion"], of: _Group, title: str, why: str, region: str
) -> Cause:
    costs: Counter[Location | None] = Counter()
    for kernel in of.new or of.old:
        costs[kernel.source] += kernel.work_ps
    change = sum(kernel.work_ps for kernel in of.new) - sum(kernel.work_ps for kernel in of.old)
    olds, news = (tuple(kernel.number for kernel in side) for side in (of.old, of.new))
    return Cause(kind, change, title, why, region, costs.most_common(1)[0][0], olds, news)
