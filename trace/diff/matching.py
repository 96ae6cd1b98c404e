"""Which kernel of the new run is which of the old.

Kernels are aligned in stages, each in the gaps that the last one left and by a looser likeness. Regions and lines
never have to agree, since an edit renumbers both. They decide between alignments that are otherwise as good.
"""

import itertools
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Hashable, Iterator, Sequence

from kprof.trace.diff import sequences
from kprof.trace.diff.model import Kernel
from kprof.trace.diff.regions import around, forward, own_layers, shared_depth, unnumbered
from kprof.trace.diff.sequences import Pair

Likeness = Callable[[Kernel], Hashable]
Kernels = Sequence[Kernel]

_FUSED_SHARE = 0.1  # the most of a kernel's FLOPs that are taken to be those of the ops fused into it


def _work(kernel: Kernel) -> Hashable:
    return kernel.name, kernel.flops, kernel.bytes


def _work_in_region(kernel: Kernel) -> Hashable:
    return kernel.name, kernel.flops, kernel.bytes, unnumbered(kernel.region)


def _name(kernel: Kernel) -> Hashable:
    return kernel.name


def _name_in_region(kernel: Kernel) -> Hashable:
    return kernel.name, unnumbered(kernel.region)


def _first_op(kernel: Kernel) -> Hashable:
    """A fused kernel is named after its ops, so `matmul_add` is what became of `matmul_add_relu`."""
    return kernel.name.partition("_")[0], unnumbered(kernel.region).rpartition("/")[2]  # its module may be wrapped


_BY_WORK = (_work_in_region, _work, _name_in_region, _first_op, _name)
_BY_NAME = (_name_in_region, _first_op, _name)


def match(old: Kernels, new: Kernels) -> list[Pair]:
    """Positions in `old` and `new` of the same kernel, in the order of `new`."""
    pairs = _best(old, new)
    # An added layer's gradients are like those of its neighbours, but its forward pass has said which layer it is.
    olds, news = (_outside_layers(side, [pair[at] for pair in pairs]) for at, side in enumerate((old, new)))
    if len(olds) + len(news) == len(old) + len(new):
        return pairs
    again = [(olds[i], news[j]) for i, j in _best([old[i] for i in olds], [new[j] for j in news])]
    return max(again, pairs, key=lambda each: _merit(old, new, each))


def _best(old: Kernels, new: Kernels) -> list[Pair]:
    most = min(len(old), len(new))
    found = [_matched(old, new, _BY_WORK, placed=True)]
    if len(found[0]) < most:
        # When sizes change, a kernel may come to do just the work of another, and would be taken for it.
        found.append(_matched(old, new, _BY_NAME, placed=True))
    if any(old[i].name != new[j].name for i, j in found[0]):
        # So may a kernel that is no longer fused.
        found.append(_matched(old, new, (_first_op,), placed=True))
    if min(map(_breaks, found)) > 1:
        # Places mislead where an added layer shares some kernels with the layers that it renumbers.
        found.append(_matched(old, new, _BY_WORK, placed=False))
    pairs = max(found, key=lambda pairs: _merit(old, new, pairs)) if len(found) > 1 else found[0]
    olds, news = [i for i, _ in pairs], [j for _, j in pairs]
    news = _nearer(new, news, [old[i] for i in olds])
    return list(zip(_nearer(old, olds, [new[j] for j in news]), news, strict=True))


def _nearer(kernels: Kernels, paired: Sequence[int], partners: Kernels) -> list[int]:
    """A layer put before an activation takes its neighbour's name, `conv_relu`. The FLOPs tell which is which."""
    taken, better = set(paired), list(paired)
    for k, (at, partner) in enumerate(zip(paired, partners, strict=True)):
        if at and at - 1 not in taken and _about_as(kernels[at - 1], partner) and not _about_as(kernels[at], partner):
            better[k] = at - 1
    return better


def _about_as(kernel: Kernel, other: Kernel) -> bool:
    return _first_op(kernel) == _first_op(other) and abs(kernel.flops - other.flops) < _FUSED_SHARE * other.flops


def _outside_layers(kernels: Kernels, paired: Sequence[int]) -> list[int]:
    """All positions, or those outside the unpaired layers if some of their gradients have partners."""
    unpaired = (kernels[at].region for at in _others(len(kernels), paired))
    regions = {kernels[at].region for at in paired}
    layers = {layer for layer in own_layers(unpaired, regions).values() if layer and layer == forward(layer)}
    inside = {
        region for region in {kernel.region for kernel in kernels} if layers.intersection(around(forward(region)))
    }
    if not inside & regions:
        inside.clear()
    return [at for at, kernel in enumerate(kernels) if kernel.region not in inside]


def _merit(old: Kernels, new: Kernels, pairs: Sequence[Pair]) -> tuple[int, int, int]:
    """The better account explains more kernels, then moves each line and region to one place, then has fewer edits."""
    explained = sum(2 + (_work(old[i]) == _work(new[j])) for i, j in pairs)
    regions = {(old[i].region, new[j].region) for i, j in pairs}
    renames = {each for was, now in regions for each in zip(was.split("/"), now.split("/"), strict=False)}
    moves = {(old[i].line, new[j].line) for i, j in pairs}
    return explained, -len(renames) - len(moves), -_breaks(pairs)


def _breaks(pairs: Sequence[Pair]) -> int:
    """How often a pair does not follow on the last, counting one for an end that may be ragged."""
    steps = itertools.pairwise([(-1, -1), *pairs])
    return 1 + sum((next_i, next_j) != (i + 1, j + 1) for (i, j), (next_i, next_j) in steps)


def line_map(old: Kernels, new: Kernels, pairs: Sequence[Pair]) -> dict[str, str]:
    """Where each line went: to the one that most of its kernels now have."""
    votes = Counter((old[i].line, new[j].line) for i, j in pairs)
    return dict(sorted(votes, key=lambda move: (votes[move], move[0] == move[1])))


def _matched(old: Kernels, new: Kernels, stages: Sequence[Likeness], placed: bool) -> list[Pair]:
    pairs = _extended(old, new, [], stages[0], placed)
    # What only moved is set aside, or a later stage would take it for a changed form of something else.
    moved = _moved(old, new, pairs)
    olds, news = (_others(len(side), [pair[at] for pair in moved]) for at, side in enumerate((old, new)))
    if moved:
        old_at, new_at = ({position: k for k, position in enumerate(side)} for side in (olds, news))
        old, new, pairs = [old[i] for i in olds], [new[j] for j in news], [(old_at[i], new_at[j]) for i, j in pairs]
    for likeness in stages[1:]:
        pairs = _extended(old, new, pairs, likeness, placed)
    return sorted([(olds[i], news[j]) for i, j in _settled(old, new, pairs)] + moved, key=lambda pair: pair[1])


def _others(size: int, taken: Sequence[int]) -> list[int]:
    return sorted(set(range(size)).difference(taken))


def _moved(old: Kernels, new: Kernels, pairs: Sequence[Pair]) -> list[Pair]:
    waiting: dict[Hashable, deque[int]] = defaultdict(deque)
    for i in _others(len(old), [i for i, _ in pairs]):
        waiting[_work_in_region(old[i])].append(i)
    left = _others(len(new), [j for _, j in pairs])
    return [(queue.popleft(), j) for j in left if (queue := waiting.get(_work_in_region(new[j])))]


def _extended(old: Kernels, new: Kernels, pairs: list[Pair], likeness: Likeness, placed: bool) -> list[Pair]:
    """`pairs`, and those that a likeness finds between them."""
    gaps = list(sequences.gaps(pairs, len(old), len(new)))
    if not gaps:
        return pairs
    sides = [old[i] for olds, _ in gaps for i in olds], [new[j] for _, news in gaps for j in news]
    a, b = _numbered([[likeness(kernel) for kernel in side] for side in sides])
    if placed and a != b:
        a, b = _with_places(*sides, (a, b))
    found: list[Pair] = []
    a_at = b_at = 0
    for olds, news in gaps:
        inner = sequences.common(a[a_at : a_at + len(olds)], b[b_at : b_at + len(news)])
        found += [(olds.start + i, news.start + j) for i, j in inner]
        a_at, b_at = a_at + len(olds), b_at + len(news)
    # Regions may be renamed, but two that both runs have are not each other.
    kept = {unnumbered(kernel.region) for kernel in old} & {unnumbered(kernel.region) for kernel in new}
    regions = ((unnumbered(old[i].region), unnumbered(new[j].region)) for i, j in found)
    sound = (was == now or was not in kept or now not in kept for was, now in regions)
    return sorted([*pairs, *itertools.compress(found, sound)])


def _with_places(old: Kernels, new: Kernels, loose: tuple[list[int], list[int]]) -> tuple[list[int], list[int]]:
    """Tokens that also stand for as much of each kernel's place as costs no match.

    The place is all that tells one step from the next in a loop over identical layers.
    """
    most = _pairable(*loose)
    if not most:
        return loose
    for places in zip(_places(old, loose[0]), _places(new, loose[1]), strict=True):
        strict = _numbered([list(zip(*side, strict=True)) for side in zip(loose, places, strict=True)])
        if _pairable(*strict) == most:
            return strict
    return loose


def _places(kernels: Kernels, tokens: Sequence[int]) -> Iterator[Sequence[Hashable]]:
    """Ways to say where each kernel is, the strictest first."""
    regions, sites = [kernel.region for kernel in kernels], [(kernel.region, kernel.line) for kernel in kernels]
    yield sites
    yield list(zip(regions, _ranks(list(zip(tokens, regions, strict=True)), sites), strict=True))
    yield _ranks(tokens, sites)
    yield regions


def _ranks(kinds: Sequence[Hashable], sites: Sequence[Hashable]) -> list[int]:
    """For each, how many other sites had launched its kind before its own did. Moving lines does not change that."""
    seen: dict[Hashable, dict[Hashable, int]] = defaultdict(dict)
    return [seen[kind].setdefault(site, len(seen[kind])) for kind, site in zip(kinds, sites, strict=True)]


def _numbered(sides: Sequence[Sequence[Hashable]]) -> tuple[list[int], list[int]]:
    numbers: dict[Hashable, int] = {}
    old, new = ([numbers.setdefault(key, len(numbers)) for key in side] for side in sides)
    return old, new


def _pairable(old: Sequence[int], new: Sequence[int]) -> int:
    return (Counter(old) & Counter(new)).total()


def _settled(old: Kernels, new: Kernels, pairs: list[Pair]) -> list[Pair]:
    """An added layer can be any of several like it. Choose a whole one, that leaves the others most as they were."""
    if len(pairs) == len(old) == len(new):
        return pairs
    lines = line_map(old, new, pairs)

    def fit(before: Kernel, after: Kernel) -> tuple[int, int]:
        return (
            2 * (_work(before) == _work(after)) + (unnumbered(before.region) == unnumbered(after.region)),
            4 * (lines.get(before.line) == after.line) + (before.region == after.region),
        )

    olds, news = [i for i, _ in pairs], [j for _, j in pairs]
    _slide(new, news, lambda k, j: fit(old[olds[k]], new[j]))
    _slide(old, olds, lambda k, i: fit(old[i], new[news[k]]))
    return list(zip(olds, news, strict=True))


def _slide(kernels: Kernels, paired: list[int], fit: Callable[[int, int], tuple[int, int]]) -> None:
    """Move each unpaired run of one side to where the pairs are most alike, then to where it splits least.

    `fit` says how alike the kth pair would be with the kernel at a position, and how well their places would agree.
    """
    at = [-1, *paired, len(kernels)]
    runs = [k for k in range(1, len(at)) if at[k] - at[k - 1] > 1]  # each lies just before `at[k]`
    cuts = _cuts(kernels) if runs else []
    floor = 1
    for run, ceiling in zip(runs, [*runs[1:], len(at) - 1], strict=False):
        size = at[run] - at[run - 1] - 1
        best, moves = (0, -max(cuts[at[run] - size], cuts[at[run]]), 0), range(0)
        for reach, shift in ((range(run, ceiling), -size), (range(run - 1, floor - 1, -1), size)):
            alike = agreeing = 0
            for count, k in enumerate(reach, 1):
                to = at[k] + shift
                if kernels[to].name != kernels[at[k]].name:
                    break
                there, here = fit(k - 1, to), fit(k - 1, at[k])
                alike, agreeing = alike + there[0] - here[0], agreeing + there[1] - here[1]
                start = to + 1 if shift < 0 else at[k]
                if alike >= best[0] and (score := (alike, -max(cuts[start], cuts[start + size]), agreeing)) > best:
                    best, moves = score, reach[:count]
        for k in moves:
            at[k] -= size * moves.step
        floor = max(run, moves.stop)
    paired[:] = at[1:-1]


def _cuts(kernels: Kernels) -> list[int]:
    """For each place between kernels, and both ends, how deep inside regions and lines it is."""
    # Amid a layer's gradients come kernels that are only in `backward`, and they are no edge of the layer.
    regions = {kernel.region for kernel in kernels}
    outer = {"", *(path for region in regions for path in around(region) if path != region)}
    inner = ["" if kernel.region in outer else kernel.region for kernel in kernels]
    last, following = _filled(inner), _filled(inner[::-1])
    within = (
        2 * shared_depth(last[at - 1], following[-1 - at]) + (kernels[at - 1].line == kernels[at].line)
        for at in range(1, len(kernels))
    )
    return [0, *within, 0]


def _filled(regions: list[str]) -> list[str]:
    """Each empty one replaced by the last that is not."""
    last = ""
    return [last := region or last for region in regions]
