"""An access: which elements its active lanes touch, whether those are its argument's, and the DMA that it takes."""

import math
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.errors import OutOfBounds
from kprof.engine.core.site import describe
from kprof.engine.frontends.triton.running import line, running
from kprof.engine.frontends.triton.values import Affine, Box, Pointer, tensor
from kprof.engine.sim.costs import contiguous_run
from kprof.engine.sim.mmu import Access, Dims
from kprof.engine.sim.scratchpad import Slot
from kprof.trace import text


class Lanes:
    """Making one checks it. `pointer` and `mask` have one shape.

    `active` indexes the active lanes in an array of that shape, and `of(bytes)[where]` their elements in memory.
    `is_known` is false if the addresses or the mask have no values; the access is then costed as scattered.
    """

    __slots__ = ("_dims", "_first", "_run", "_size", "active", "count", "is_known", "mask", "pointer", "where")

    def __init__(self, verb: str, pointer: Pointer, mask: tensor | None) -> None:
        self.pointer, self.mask, self.is_known = pointer, mask, True
        self._size = pointer.dtype.element_ty.itemsize
        self._dims: Dims = ()  # of a strided access
        self.active: Any = ...
        self.where: Any = ...
        self.count = self._first = 0  # of the elements that it moves
        self._run = 1
        offset, argument = pointer.offset, pointer.argument
        if type(offset) is Affine and (mask is None or type(mask) is Box):
            low, high = self._strided(offset, mask)
        else:
            low, high = self._scattered(offset._data, None if mask is None else mask._data)
        if self.count and self.is_known:
            inside = low >= 0 and (high + 1) * self._size <= argument.size_bytes
            if not inside or (argument.members is not None and not self._members().all()):
                raise self._fault(verb)

    def _strided(self, offset: Affine, mask: Box | None) -> tuple[int, int]:
        first, lengths = offset.base, offset.shape
        if mask is not None:
            if mask.ranges is None:
                return 0, 0
            if (lengths := tuple([stop - start for start, stop in mask.ranges])) != offset.shape:
                self.active = tuple([slice(*each) for each in mask.ranges])
                first += sum([start * stride for (start, _), stride in zip(mask.ranges, offset.strides, strict=True)])
        self._dims = dims = tuple(zip(lengths, offset.strides, strict=True)) or ((1, 1),)
        self._first = low = high = first
        count = 1
        for length, stride in dims:
            if stride:
                count *= length
                low, high = (low, high + (length - 1) * stride) if stride > 0 else (low + (length - 1) * stride, high)
        self.count, self._run = count, count if len(dims) == 1 == dims[0][1] else contiguous_run(dims)
        return low, high

    def _scattered(self, offsets: Array | None, mask: Array | None) -> tuple[int, int]:
        if offsets is None or (mask is None and self.mask is not None):
            self.is_known, self.count, self._first = False, math.prod(self.pointer.shape), -1
            running().launch.estimated = True
            return 0, 0
        if mask is not None and not mask.all():
            self.active = mask
        self.where = offsets[self.active]
        flat = self.where.reshape(-1)
        if not flat.size:
            return 0, 0
        # Lanes that share an element or are neighbours are served together, in whatever order they come.
        steps = flat[1:] - flat[:-1]
        if steps.size and steps.min() < 0:
            flat = np.sort(flat)
            steps = flat[1:] - flat[:-1]
        self.count, runs = 1 + int(np.count_nonzero(steps)), 1 + int(np.count_nonzero(steps > 1))
        self._run, self._first = -(-self.count // runs), int(flat[0]) if runs == 1 else -1
        return int(flat[0]), int(flat[-1])

    def of(self, data: Array, kind: Any = None) -> Array:
        """An array over an argument's bytes, for `where` to index."""
        kind, size = kind or self.pointer.dtype.element_ty.numpy, self._size
        if not self._dims:
            return np.ndarray(data.size // size, kind, data, 0, size)
        shape = [length for length, _ in self._dims] if self.pointer.shape else []
        return np.ndarray(
            shape, kind, data, self._first * size, [stride * size for _, stride in self._dims[: len(shape)]]
        )

    def move(self, write: bool, slot: Slot | None) -> None:
        """Issue its DMA. No other program runs between this and the next command, so the caller moves the data then."""
        run, argument, size = running(), self.pointer.argument, self._size
        port, mapping = run.port, argument.mapping
        run.mark()
        for needed in (self.pointer.offset._slot, None if self.mask is None else self.mask._slot):
            if needed is not None:
                port.use(needed)
        if not self.count:
            return
        offset, size_bytes = self._first * size if self._first >= 0 else -1, self.count * size
        if mapping.hbm is not None:
            port.transfer(write, slot, mapping.hbm, argument.position, offset, size_bytes, self._run * size)
        else:
            dims = self._dims and (*((length, stride * size) for length, stride in self._dims if stride), (size, 1))
            access = Access(mapping, argument.address + offset, dims, size_bytes, every_copy=write)
            port.transfer_spread(write, slot, access, argument.position, offset, self._run * size)
        if run.seen is not None and mapping not in run.seen:
            run.seen[mapping] = argument.name, mapping.changes

    def _members(self) -> Array:
        assert self.pointer.argument.members is not None
        return np.asarray(self.of(self.pointer.argument.members, np.dtype(bool))[self.where])

    def _fault(self, verb: str) -> OutOfBounds:
        argument, size, offsets = self.pointer.argument, self._size, np.asarray(self.pointer.offset._data)
        inside = (offsets >= 0) & (offsets < argument.size_bytes // size)
        own = inside if argument.members is None else inside & argument.members[np.where(inside, offsets, 0) * size]
        bad = ~own & (True if self.mask is None else np.asarray(self.mask._data))
        lane = tuple(np.argwhere(bad)[0].tolist()) if bad.shape else ()
        element, where, others = int(offsets[lane]) - argument.origin // size, line(), int(bad.sum()) - 1
        more = f" (and {text.counted(others, 'other lane')})" if others else ""
        place = "between the elements of" if inside[lane] else "outside"
        message = (
            f"{running().who}: {f'lane {lane[0] if len(lane) == 1 else lane}{more} of ' if lane else ''}the {verb} at "
            f"{describe(where)} touches {argument.name}[{element}], which is {place} its {argument.describe}; "
            f"{'it has no mask' if self.mask is None else 'its mask lets that through'}"
        )
        return OutOfBounds(text.printable(message), where)
