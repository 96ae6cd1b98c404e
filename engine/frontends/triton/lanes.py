"""An access: which elements its active lanes touch, whether those are its argument's, and the DMA that it takes."""

import math
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.core.errors import OutOfBounds
from kprof.engine.core.site import describe
from kprof.engine.frontends.triton.running import line, running
from kprof.engine.frontends.triton.types import Shape
from kprof.engine.frontends.triton.values import Affine, Box, Pointer, tensor
from kprof.engine.sim.costs import contiguous_run
from kprof.engine.sim.footprint import Footprint, reach
from kprof.engine.sim.marks.codes import lane_name
from kprof.engine.sim.mmu import Access, Dims
from kprof.engine.sim.scratchpad import Slot
from kprof.trace import text


class _Window(NamedTuple):
    """A strided access, wherever it starts. But for its strides, it counts elements."""

    shape: Shape
    strides: Shape
    count: int  # type: ignore[assignment]
    run: int
    below: int
    above: int


@lru_cache(maxsize=4096)
def _window(shape: Shape, strides: Shape, size: int) -> _Window:
    dims = [(length, stride) for length, stride in zip(shape, strides, strict=True) if stride]
    count = math.prod(length for length, _ in dims)
    return _Window(
        shape, tuple(stride * size for stride in strides), count, contiguous_run(dims), *reach(shape, strides)
    )


class Lanes:
    """Making one checks it. `pointer` and `mask` have one shape.

    `active` indexes the active lanes in an array of that shape, and `of(bytes)[where]` their elements in memory.
    `is_known` is false if the addresses or the mask have no values; the access is then costed as scattered.
    """

    __slots__ = (
        "_first",
        "_run",
        "_size",
        "_window",
        "active",
        "count",
        "is_block",
        "is_known",
        "mask",
        "pointer",
        "verb",
        "where",
    )

    def __init__(self, verb: str, pointer: Pointer, mask: tensor | None, is_block: bool = False) -> None:
        self.verb, self.pointer, self.mask, self.is_known, self.is_block = verb, pointer, mask, True, is_block
        self._size = pointer.dtype.element_ty.itemsize
        self._window: _Window | None = None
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
                raise self._fault()

    def _strided(self, offset: Affine, mask: Box | None) -> tuple[int, int]:
        first, lengths = offset.base, offset.shape
        if mask is not None and not mask.is_whole:
            if mask.ranges is None:
                return 0, 0
            lengths = tuple([stop - start for start, stop in mask.ranges])
            self.active = tuple([slice(*each) for each in mask.ranges]) or ...
            first += sum([start * stride for (start, _), stride in zip(mask.ranges, offset.strides, strict=True)])
        self._window = window = _window(lengths, offset.strides, self._size)
        self._first, self.count, self._run = first, window.count, window.run
        return first + window.below, first + window.above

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
        if (window := self._window) is None:
            return np.ndarray(data.size // size, kind, data, 0, size)
        return np.ndarray(window.shape, kind, data, self._first * size, window.strides)

    def footprint(self) -> Footprint | None:
        """What the checks are told of, if it is known to touch anything. It has the shape of the active lanes."""
        if not (self.count and self.is_known):
            return None
        argument, size = self.pointer.argument, self._size
        whose = argument.name, argument.address + argument.origin, argument.mapping, size
        if window := self._window:
            return Footprint(*whose, argument.address + self._first * size, window.shape, window.strides)
        return Footprint(*whose, argument.address, self.where.shape, offsets=np.asarray(self.where * size))

    def move(self, write: bool, slot: Slot | None, is_atomic: bool = False) -> None:
        """Issue its DMA, on the line that was last marked.

        No other program runs between this and the next command, so the caller moves the data then.
        """
        run, argument, size = running(), self.pointer.argument, self._size
        port, mapping = run.port, argument.mapping
        if self._window is None:
            for needed in (self.pointer.offset._slot, None if self.mask is None else self.mask._slot):
                if needed is not None:
                    port.use(needed)
        if not self.count:
            return
        offset, size_bytes = self._first * size if self._first >= 0 else -1, self.count * size
        if mapping.hbm is not None:
            port.transfer(write, slot, mapping.hbm, argument.position, offset, size_bytes, self._run * size)
        else:
            dims: Dims = ()
            if window := self._window:
                dims = (*(dim for dim in zip(window.shape, window.strides, strict=True) if dim[1]), (size, 1))
            access = Access(mapping, argument.address + offset, dims, size_bytes, every_copy=write)
            port.transfer_spread(write, slot, access, argument.position, offset, self._run * size)
        if run.seen is not None and (is_atomic or not write) and mapping not in run.seen:
            run.seen[mapping] = argument.name, mapping.changes

    def _members(self) -> Array:
        assert self.pointer.argument.members is not None
        return np.asarray(self.of(self.pointer.argument.members, np.dtype(bool))[self.where])

    def _fault(self) -> OutOfBounds:
        argument, size, offsets = self.pointer.argument, self._size, np.asarray(self.pointer.offset._data)
        inside = (offsets >= 0) & (offsets < argument.size_bytes // size)
        own = inside if argument.members is None else inside & argument.members[np.where(inside, offsets, 0) * size]
        bad = ~own & (True if self.mask is None else np.asarray(self.mask._data))
        lane = tuple(np.argwhere(bad)[0].tolist()) if bad.shape else ()
        element, where, others = int(offsets[lane]) - argument.origin // size, line(), int(bad.sum()) - 1
        more = f" (and {text.counted(others, 'other lane')})" if others else ""
        place = "between the elements of" if inside[lane] else "outside"
        stray = np.asarray(offsets[bad] * size + argument.address)
        landing = running().port.tenants.landing(stray, argument.address) if argument.address else None
        message = (
            f"{running().who}: {f'{lane_name(lane)}{more} of ' if lane else ''}the {self.verb} at "
            f"{describe(where)} touches {argument.name}[{element}], which is {place} its {argument.describe}; "
            f"{'it has no mask' if self.mask is None else 'its mask lets that through'}"
        )
        if landing and landing.text != "in no buffer":
            message += f"; it lands {landing.text}"
        return OutOfBounds(text.printable(message), where, landing and landing.line, hint=self._hint(bad, inside[lane]))

    def _hint(self, bad: Array, is_between: bool) -> str:
        name = self.pointer.argument.name
        if is_between:
            return f"{name} is a strided view; pass its strides to the kernel and use them, or pass {name}.contiguous()"
        if bad.all() or (self.mask is not None and (bad == self.mask._data).all()):
            return f"every lane is outside {name}; check the grid and the strides, and that no offset wraps (--check)"
        if self.is_block:
            return f"give the {self.verb} a boundary_check for each axis that can overrun, and the block {name}'s shape"
        if self.mask is None:
            return f"give the {self.verb} a mask, such as `mask=offsets < count`"
        return f"bound each axis in the mask, with `<` and the sizes of {name} itself"
