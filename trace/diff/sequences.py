"""A long common subsequence of two lists of tokens, in near linear time however much they repeat.

Short stretches are solved exactly. Long ones are first cut at anchors: a token that both sides hold equally often,
such as the loss of each training step, has its nth occurrence paired with the other side's nth.
"""

import bisect
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence

Pair = tuple[int, int]

_EXACT = 2048  # tokens on the shorter side, up to which a stretch is solved exactly
_EXACT_BITS = 1 << 27  # and the size of its table
_DEEPEST = 4  # rounds of anchors, after which a stretch is cut evenly


def common(old: Sequence[int], new: Sequence[int]) -> list[Pair]:
    """Positions that hold equal tokens, ascending on both sides. What is left over lies in few runs."""
    pairs = _common(old, new, 0)
    olds, news = [i for i, _ in pairs], [j for _, j in pairs]
    _gather(new, news, olds, len(old))
    _gather(old, olds, news, len(new))
    return list(zip(olds, news, strict=True))


def gaps(pairs: Sequence[Pair], old_size: int, new_size: int) -> Iterator[tuple[range, range]]:
    """The stretches between ascending pairs in which both sides have something."""
    for (i, j), (next_i, next_j) in itertools.pairwise([(-1, -1), *pairs, (old_size, new_size)]):
        if next_i - i > 1 and next_j - j > 1:
            yield range(i + 1, next_i), range(j + 1, next_j)


def _common(old: Sequence[int], new: Sequence[int], depth: int) -> list[Pair]:
    shared = set(old) & set(new)
    olds, news = ([at for at, token in enumerate(side) if token in shared] for side in (old, new))
    a, b = [old[at] for at in olds], [new[at] for at in news]
    most = min(len(a), len(b))
    head = next((k for k in range(most) if a[k] != b[k]), most)
    tail = next((k for k in range(most - head) if a[-1 - k] != b[-1 - k]), most - head)
    middle = _middle(a[head : len(a) - tail], b[head : len(b) - tail], depth) if head + tail < most else []
    return [
        *zip(olds[:head], news[:head], strict=True),
        *((olds[head + i], news[head + j]) for i, j in middle),
        *zip(olds[len(a) - tail :], news[len(b) - tail :], strict=True),
    ]


def _middle(a: Sequence[int], b: Sequence[int], depth: int) -> list[Pair]:
    if min(len(a), len(b)) <= _EXACT and len(a) * len(b) <= _EXACT_BITS:
        return _exact(a, b) if len(a) <= len(b) else [(i, j) for j, i in _exact(b, a)]
    pairs = _anchors(a, b) if depth < _DEEPEST else []
    for olds, news in list(gaps(pairs, len(a), len(b)) if pairs else _even_cuts(len(a), len(b))):
        inner = _common(a[olds.start : olds.stop], b[news.start : news.stop], depth + 1)
        pairs += [(olds.start + i, news.start + j) for i, j in inner]
    return sorted(pairs)


def _exact(short: Sequence[int], long: Sequence[int]) -> list[Pair]:
    """The usual table, with a row in one integer: bit i is clear where `short[i]` makes the subsequence longer."""
    places: dict[int, int] = defaultdict(int)
    for i, token in enumerate(short):
        places[token] |= 1 << i
    row = full = (1 << len(short)) - 1
    rows = []
    for token in long:
        hits = row & places.get(token, 0)
        row = ((row + hits) | (row - hits)) & full
        rows.append(row)
    pairs, i, j = [], len(short) - 1, len(long) - 1
    while i >= 0 and j >= 0:
        if short[i] == long[j]:
            pairs.append((i, j))
            i, j = i - 1, j - 1
        elif rows[j] >> i & 1:
            i -= 1
        else:
            j -= 1
    return pairs[::-1]


def _anchors(a: Sequence[int], b: Sequence[int]) -> list[Pair]:
    in_a, in_b = _positions(a), _positions(b)
    most = min(len(a), len(b))
    even = [token for token in in_a if len(in_a[token]) == len(in_b.get(token, ()))]
    # With another number of steps no count agrees. A step is then marked by the rarest token that cuts finely enough.
    frequent = [token for token in in_a if min(len(in_a[token]), len(in_b.get(token, ()))) > most // _EXACT]
    rarest = sorted(frequent, key=lambda token: len(in_a[token]) + len(in_b[token]))[:1]

    def reach(pairs: list[Pair]) -> int:
        """The most that could be paired around these. One kernel that moved far would be a ruinous anchor."""
        return len(pairs) + sum(min(len(olds), len(news)) for olds, news in gaps(pairs, len(a), len(b)))

    chains = [
        _ascending(sorted(pair for token in tokens for pair in zip(in_a[token], in_b[token], strict=False)))
        for tokens in (even, rarest)
    ]
    return next((chain for chain in chains if chain and 2 * reach(chain) > most), [])


def _positions(tokens: Sequence[int]) -> dict[int, list[int]]:
    found = defaultdict(list)
    for at, token in enumerate(tokens):
        found[token].append(at)
    return found


def _ascending(pairs: list[Pair]) -> list[Pair]:
    """The longest chain of them that ascends on the second side too."""
    ends: list[int] = []
    lengths = []
    for _, j in pairs:
        length = bisect.bisect_left(ends, j)
        ends[length : length + 1] = [j]
        lengths.append(length)
    chain: list[Pair] = []
    for pair, length in zip(reversed(pairs), reversed(lengths), strict=True):
        if length == len(ends) - 1 - len(chain):
            chain.append(pair)
    return chain[::-1]


def _even_cuts(old_size: int, new_size: int) -> Iterator[tuple[range, range]]:
    parts = max(old_size, new_size) // _EXACT + 1
    for k in range(parts):
        olds, news = (range(size * k // parts, size * (k + 1) // parts) for size in (old_size, new_size))
        yield olds, news


def _gather(tokens: Sequence[int], mine: list[int], theirs: list[int], their_size: int) -> None:
    """Slide one side's unpaired runs up and then down over equal tokens, so that the pieces of an insertion join.

    A run that faces one of the other side stays: those two are likely one thing that changed.
    """
    at, other = [-1, *mine, len(tokens)], [-1, *theirs, their_size]
    for step, order in ((1, range(len(mine), 0, -1)), (-1, range(1, len(mine) + 1))):
        for k in order:
            to = at[k + step] - step
            if to != at[k] and other[k + step] - step == other[k] and tokens[to] == tokens[at[k]]:
                at[k] = to
    mine[:] = at[1:-1]
