"""An access with a computed index, as rows: one strided block at each of many starts, which is moved whole."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from kprof.engine.core.dtypes import Array

_LONG = 256  # from this many elements in a row, a call for each row beats `ufunc.at`


class Rows(NamedTuple):
    """`blocks[start]` is a row. The access has `shape` once its axes are put in `order`, with a row's last."""

    buffer: Array
    blocks: Array
    starts: Array  # flat
    order: list[int]
    shape: list[int]

    def load(self) -> Array:
        found = self.blocks.take(self.starts) if self.blocks.ndim == 1 else self.blocks[self.starts]
        return found.reshape(self.shape).transpose(np.argsort(self.order).tolist())

    def store(self, value: Array, combine: np.ufunc | None) -> None:
        blocks, starts = self.blocks, self.starts
        rows = np.broadcast_to(value.transpose(self.order), self.shape).reshape(len(starts), *blocks.shape[1:])
        if combine is None:
            blocks[starts] = rows
        elif rows[0].size >= _LONG and _is_one_to_one(blocks[0]):
            for start, row in zip(starts.tolist(), rows, strict=True):
                combine(blocks[start], row, out=blocks[start])
        else:  # `ufunc.at` is only fast with one dimension
            positions = starts + (blocks.ctypes.data - self.buffer.ctypes.data) // blocks.itemsize
            for length, stride in zip(blocks.shape[1:], blocks.strides[1:], strict=True):
                positions = np.add.outer(positions, np.arange(length) * (stride // blocks.itemsize))
            combine.at(self.buffer, positions.ravel(), rows.ravel())


def rows_at(buffer: Array, starts: Array, along: Mapping[int, tuple[int, int]]) -> Rows | None:
    """`along` has the length and the stride of each axis of a row. None if a row reaches outside the buffer."""
    along = {axis: dim for axis, dim in along.items() if dim[0] > 1}
    reaches = [(length - 1) * stride for length, stride in along.values()]
    before, after = -sum(min(reach, 0) for reach in reaches), sum(max(reach, 0) for reach in reaches)
    flat, count, size = starts.ravel() - before, len(buffer) - before - after, buffer.itemsize
    if flat.min() < 0 or flat.max() >= count:
        return None
    lengths, strides = [length for length, _ in along.values()], [stride * size for _, stride in along.values()]
    blocks: Array = np.ndarray([count, *lengths], buffer.dtype, buffer.view(np.uint8), before * size, [size, *strides])
    others = [axis for axis in range(starts.ndim) if axis not in along]
    return Rows(buffer, blocks, flat, [*others, *along], [*(starts.shape[axis] for axis in others), *lengths])


def _is_one_to_one(row: Array) -> bool:
    reach = 0
    for stride, length in sorted(zip(map(abs, row.strides), row.shape, strict=True)):
        if stride <= reach:
            return False
        reach += stride * (length - 1)
    return True
