"""Tensor descriptors. One is a block pointer that checks every edge, and is told its offsets at each access."""

from collections.abc import Callable
from typing import Any

from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.checks import marks
from kprof.engine.frontends.triton.commands import exported
from kprof.engine.frontends.triton.lanes import Lanes
from kprof.engine.frontends.triton.language.arithmetic import cast
from kprof.engine.frontends.triton.language.atomics import update
from kprof.engine.frontends.triton.language.blocks import BlockPointer, block_of, integers, padding
from kprof.engine.frontends.triton.language.making import arange
from kprof.engine.frontends.triton.language.memory import checked, read, write
from kprof.engine.frontends.triton.running import refusal
from kprof.engine.frontends.triton.values import Affine, Pointer, tensor
from kprof.engine.sim.marks import sinks

ALIGNMENT = 16  # in bytes, of a descriptor's rows


@exported
class tensor_descriptor:
    def __init__(self, block: BlockPointer, padding_option: str) -> None:
        self._block, self.dtype, self.block_shape = block, block.dtype.element_ty, block.block_shape
        self._padding = padding(padding_option or "zero", self.dtype)
        self.block_type = types.block_type(self.dtype, self.block_shape)
        self.shape = tuple(Affine(types.int32, length) for length in block.shape)
        self.strides = tuple(Affine(types.int64, stride) for stride in block.strides)

    def __repr__(self) -> str:
        return f"<descriptor{list(self.block_shape)} of {self._block.argument.name}{list(self._block.shape)}>"

    def _lanes(self, verb: str, offsets: Any, value: Any = None) -> Lanes:
        rank = len(self.block_shape)
        self._block.check_stored(verb, value)
        return self._block.at(integers(f"{verb}: offsets", offsets, rank)).lanes(verb, tuple(range(rank)))

    def load(self, offsets: Any) -> tensor:
        return read(self._lanes("load", offsets), self._padding)

    def store(self, offsets: Any, value: Any) -> None:
        write(self._lanes("store", offsets, value), value)

    def _rows(self, verb: str, x_offsets: Any, y_offset: Any) -> Lanes:
        block = self._block
        if len(block.shape) != 2 or block.block_shape[0] != 1 or len(getattr(x_offsets, "shape", ())) != 1:
            raise refusal(f"{verb} needs a descriptor whose block is [1, n], and row numbers of one axis")
        for each in (x_offsets, y_offset):
            marks.reach(each, sinks.IN_ADDRESSES, f"the address of the {verb}")
        rows, columns = cast(x_offsets, types.int64)[:, None], arange(0, block.block_shape[1])[None, :]
        at: Any = (rows, y_offset + columns)
        first: Any = Pointer(block.dtype, block.argument, Affine(types.int64, block.first))
        inside = (at[0] >= 0) & (at[0] < block.shape[0]) & (at[1] >= 0) & (at[1] < block.shape[1])
        return checked(verb, first + at[0] * block.strides[0] + at[1], inside)

    def gather(self, x_offsets: Any, y_offset: Any) -> tensor:
        return read(self._rows("gather", x_offsets, y_offset), self._padding)

    def scatter(self, value: Any, x_offsets: Any, y_offset: Any) -> None:
        write(self._rows("scatter", x_offsets, y_offset), value)


def _atomic(op: str) -> Callable[[tensor_descriptor, Any, Any], None]:
    def atomic(self: tensor_descriptor, offsets: Any, value: Any) -> None:
        update(op, self._lanes(f"atomic_{op}", offsets, value), (value,), "relaxed")

    return atomic


for _op in ("add", "min", "max", "and", "or", "xor"):
    setattr(tensor_descriptor, f"atomic_{_op}", _atomic(_op))


@exported
def make_tensor_descriptor(
    base: Any, shape: Any, strides: Any, block_shape: Any, padding_option: str = "zero"
) -> tensor_descriptor:
    op = "make_tensor_descriptor"
    block = block_of(op, base, shape, strides, block_shape)
    size = block.dtype.element_ty.itemsize
    if not 1 <= len(block.shape) <= 5 or block.strides[-1] != 1:
        raise refusal(f"{op} takes 1 to 5 axes, the last with a stride of 1, and the strides are {list(block.strides)}")
    if block.block_shape[-1] * size < ALIGNMENT:
        raise refusal(f"{op}: a block's last axis must span at least {ALIGNMENT} bytes")
    if any(type(stride) is int and stride * size % ALIGNMENT for stride in strides[:-1]):
        raise refusal(f"{op}: each stride but the last must be a multiple of {ALIGNMENT} bytes")
    return tensor_descriptor(block, padding_option)


def _descriptor(op: str, desc: Any) -> tensor_descriptor:
    if not isinstance(desc, tensor_descriptor):
        raise refusal(f"{op} needs a tensor descriptor, not {desc!r}")
    return desc


@exported
def load_tensor_descriptor(desc: Any, offsets: Any) -> tensor:
    return _descriptor("load_tensor_descriptor", desc).load(offsets)


@exported
def store_tensor_descriptor(desc: Any, offsets: Any, value: Any) -> None:
    _descriptor("store_tensor_descriptor", desc).store(offsets, value)
