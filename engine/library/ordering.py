"""Sorting and the largest few.

A PE only sorts integers. So each element becomes a word with its key in the high half and its position in the low:
no two words are equal, which makes any sort of them stable. Keys of 64 bits take two sorts, the low half first.
"""

from collections.abc import Callable

from kprof.engine.core import ops
from kprof.engine.core.dtypes import F32, I32, I64, U32, U64
from kprof.engine.graph.node import composite
from kprof.engine.library.elementwise import bitcast
from kprof.engine.library.indexed import gather_elements
from kprof.engine.library.lanes import across, blocks_of, joined, most_lanes, rows_along
from kprof.engine.tensor.tensor import Tensor

_BLOCK = 16384  # the longest row that one PE sorts
_SELECTING_BLOCK = 2048  # shorter, to spread a vocabulary over the PEs
_HALF = 32
_LOW = (1 << _HALF) - 1


def sort(x: Tensor, axis: int, descending: bool = False) -> tuple[Tensor, Tensor]:
    """The values in order, and where each came from. Equal ones keep their order, and NaN is the largest."""
    with composite("sort"):
        return _ordered(x, axis, descending, _sorted)


def topk(x: Tensor, k: int, axis: int, largest: bool = True) -> tuple[Tensor, Tensor]:
    """The first `k` of what `sort` gives."""
    if not 0 <= k <= (rows_along(x, axis).shape[-1] if x.ndim else 1):
        raise ValueError(f"topk: shape {x.shape} does not have {k} elements along axis {axis}")
    with composite("topk"):
        return _ordered(x, axis, largest, lambda words: _least(words, k))


def _ordered(x: Tensor, axis: int, descending: bool, choose: Callable[[Tensor], Tensor]) -> tuple[Tensor, Tensor]:
    if not x.ndim:
        return x.copy(), Tensor.zeros((), I64)
    keys = _keys(rows_along(x, axis))
    keys = ~keys if descending else keys
    if keys.dtype is I32:
        order = choose(_words(keys)) & _LOW
    else:
        first = _sorted(_words((keys & _LOW) - (1 << _HALF - 1))) & _LOW
        order = gather_elements(first, choose(_words(gather_elements(keys, first, -1) >> _HALF)) & _LOW, -1)
    indexes = order.swapaxes(axis, -1).contiguous()
    return gather_elements(x, indexes, axis), indexes


def _keys(x: Tensor) -> Tensor:
    """Signed integers in the order of the values."""
    key = I64 if x.dtype.itemsize == 8 else I32
    top = (1 << 8 * key.itemsize - 1) - 1
    if x.dtype.kind != "f":
        return x.astype(key) ^ ~top if x.dtype is U32 or x.dtype is U64 else x.astype(key)
    wide = x.astype(F32) if x.dtype.itemsize < 4 else x
    bits = bitcast(wide, key)
    return wide.isnan().where(top, (bits < 0).where(-(bits & top), bits))  # which also makes the two zeros equal


def _words(keys: Tensor) -> Tensor:
    if keys.shape[-1] > _LOW:
        raise ValueError(f"sort: an axis of {keys.shape[-1]} elements is longer than the {_LOW} that can be sorted")
    return keys.astype(I64) << _HALF | Tensor.arange(keys.shape[-1])


def _sorted(rows: Tensor) -> Tensor:
    """Leighton's columnsort, for a long row: four sorts of its blocks, with a fixed shuffle between each two."""
    *batch, length = rows.shape
    if length <= most_lanes(_BLOCK):
        return across("sort", rows)
    # It needs blocks of at least 2 (count - 1)² elements, and of a multiple of 2 and of the count.
    count = int((length / 2) ** (1 / 3))
    size = 2 * count * -(-length // (2 * count * count))
    blocks = _sorted(blocks_of(rows, count, size, ops.neutral("min", I64)))
    dealt = _sorted(blocks.reshape((*batch, size, count)).mT)
    whole = joined(_sorted(dealt.mT.reshape((*batch, count, size)))).contiguous()
    seams = whole[..., size // 2 : -size // 2]
    seams[...] = joined(_sorted(seams.reshape((*batch, count - 1, size))))
    return whole[..., :length]


def _least(rows: Tensor, k: int) -> Tensor:
    """The least `k` of a row are among the least `k` of each of its blocks."""
    length, most = rows.shape[-1], most_lanes(min(_BLOCK, max(_SELECTING_BLOCK, 8 * k)))
    if length <= most or 4 * k > most:
        return _sorted(rows)[..., :k]
    count = -(-length // most)
    blocks = blocks_of(rows, count, -(-length // count), ops.neutral("min", I64))
    return _least(joined(across("sort", blocks)[..., :k]), k)
