"""Block pointers. An access through one is an affine pointer with a box for a mask."""

import math
from dataclasses import dataclass
from typing import Any

from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.checks import marks
from kprof.engine.frontends.triton.commands import NAMES, exported, static_axis, static_shape
from kprof.engine.frontends.triton.lanes import Lanes
from kprof.engine.frontends.triton.running import refusal
from kprof.engine.frontends.triton.types import Shape, dtype, pointer_type
from kprof.engine.frontends.triton.values import Affine, Argument, Box, Pointer, tensor
from kprof.engine.sim.marks import sinks


@dataclass(slots=True)
class BlockPointer:
    """A block at `offsets` in an array of `shape`, which starts `first` elements into its argument."""

    dtype: pointer_type
    argument: Argument
    first: int
    shape: Shape
    strides: Shape
    offsets: Shape
    block_shape: Shape

    def __repr__(self) -> str:
        return f"<block{list(self.block_shape)} of {self.argument.name}{list(self.shape)} at {list(self.offsets)}>"

    @property
    def type(self) -> pointer_type:
        return self.dtype

    def at(self, offsets: Shape) -> "BlockPointer":
        return BlockPointer(self.dtype, self.argument, self.first, self.shape, self.strides, offsets, self.block_shape)

    def advance(self, offsets: Any) -> "BlockPointer":
        steps = integers("advance: offsets", offsets, len(self.shape))
        return self.at(tuple([offset + step for offset, step in zip(self.offsets, steps, strict=True)]))

    def load(self, *args: Any, **options: Any) -> Any:
        return NAMES["load"](self, *args, **options)

    def store(self, *args: Any, **options: Any) -> None:
        NAMES["store"](self, *args, **options)

    def lanes(self, verb: str, boundary_check: Any) -> Lanes:
        """Along an axis that is not checked, lanes past the array's edge are active, and must be in the argument."""
        first, block, mask = self.first, self.block_shape, None
        for offset, stride in zip(self.offsets, self.strides, strict=True):
            first += offset * stride
        if boundary_check is not None and boundary_check != ():
            ranges = [(0, length) for length in block]
            for each in boundary_check if isinstance(boundary_check, tuple | list) else (boundary_check,):
                axis = static_axis(f"{verb}: boundary_check", each, len(block))
                ranges[axis] = max(0, -self.offsets[axis]), min(block[axis], self.shape[axis] - self.offsets[axis])
            mask = Box(block, tuple(ranges) if all(start < stop for start, stop in ranges) else None)
        return Lanes(
            verb, Pointer(self.dtype, self.argument, Affine(types.int64, first, block, self.strides)), mask, True
        )

    def check_stored(self, verb: str, value: Any) -> None:
        if isinstance(value, tensor) and value.shape and value.shape != self.block_shape:
            raise refusal(f"{verb}: the block is {list(self.block_shape)}, and the value is {list(value.shape)}")


def integers(what: str, given: Any, count: int) -> Shape:
    """Constexprs or run-time scalars, one for each axis."""
    items = given if isinstance(given, tuple | list) else (given,)
    if len(items) != count:
        raise refusal(f"{what} must have one entry for each of the block's {count} axes, and has {len(items)}")
    return tuple([each if type(each) is int else _integer(what, each) for each in items])


def _integer(what: str, value: Any) -> int:
    if not (isinstance(value, tensor) and value.dtype.is_int()):
        raise refusal(f"{what} must be integers, not {value!r}")
    if value._marks is not None:
        marks.reach(value, sinks.IN_ADDRESSES, "the address of the block")
    return int(value._number(what))


def padding(option: str, kind: dtype) -> float | None:
    """What the lanes past an array's edge read, if that is defined."""
    if option not in ("", "zero", "nan", None):
        raise refusal(f'padding_option is "zero" or "nan", not {option!r}')
    if option == "nan" and kind.kind != "f":
        raise refusal(f'{kind} cannot be padded with "nan"')
    return {"nan": math.nan, "zero": 0}.get(option)


def block_of(op: str, base: Any, shape: Any, strides: Any, block_shape: Any) -> BlockPointer:
    """The one at an array's first corner."""
    if type(base) is not Pointer or base.shape:
        raise refusal(f"{op}: its base must be one pointer, not {base!r}")
    if base._marks is not None:
        marks.reach(base, sinks.IN_ADDRESSES, "the address of the block")
    block = static_shape(op, block_shape)
    lengths, steps = integers(f"{op}: shape", shape, len(block)), integers(f"{op}: strides", strides, len(block))
    return BlockPointer(base.dtype, base.argument, _integer(op, base.offset), lengths, steps, (0,) * len(block), block)


@exported
def make_block_ptr(base: Any, shape: Any, strides: Any, offsets: Any, block_shape: Any, order: Any) -> BlockPointer:
    block = block_of("make_block_ptr", base, shape, strides, block_shape)
    rank = len(block.shape)
    if sorted(integers("make_block_ptr: order", order, rank)) != list(range(rank)):
        raise refusal(f"make_block_ptr: {order} is no order of {rank} axes")
    block.offsets = integers("make_block_ptr: offsets", offsets, rank)
    return block


@exported
def advance(base: Any, offsets: Any) -> BlockPointer:
    if type(base) is not BlockPointer:
        raise refusal(f"advance needs a block pointer, not {base!r}")
    return base.advance(offsets)
