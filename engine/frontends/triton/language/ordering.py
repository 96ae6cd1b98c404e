"""Ops that move elements between lanes."""

from typing import Any

import numpy as np

from kprof.engine.core.errors import OutOfBounds
from kprof.engine.core.site import describe
from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.commands import exported, issued, method, static_axis, static_shape, stretched
from kprof.engine.frontends.triton.language.elementwise import typed
from kprof.engine.frontends.triton.language.reductions import carried, numbers
from kprof.engine.frontends.triton.running import line, refusal, running
from kprof.engine.frontends.triton.values import Affine, Pointer, as_tensor, converted, tensor
from kprof.trace import text


def _sorted(op: str, x: Any, k: Any, dim: Any, descending: bool) -> tensor:
    """It costs the passes of a bitonic network. A NaN counts as the largest."""
    value = numbers(op, x)
    last, kind = len(value.shape) - 1, value.dtype
    if static_axis(op, last if dim is None else dim, last + 1) != last:
        raise refusal(f"{op} only works along the last axis")
    length = value.shape[-1]
    (kept,) = static_shape(op, length if k is None else k)
    if kept > length:
        raise refusal(f"{op}: k is {kept}, and the axis has {length} elements")
    if kept < length and kind.itemsize < 4:  # as `max` does
        kind = types.float32 if kind.kind == "f" else types.int32
    if (data := value._data) is not None:
        data = np.sort(converted(data, value.dtype, carried(kind)))[..., :: -1 if descending else 1]
        data = converted(data[..., :kept], carried(kind), kind)
    stages = length.bit_length() - 1
    return issued(op, (value,), kind, (*value.shape[:-1], kept), data, value.numel * stages * (stages + 1) // 2, last)


@method
def sort(x: Any, dim: Any = None, descending: bool = False) -> tensor:
    return _sorted("sort", x, None, dim, descending)


@exported
def topk(x: Any, k: int, dim: Any = None, descending: bool = True) -> tensor:
    return _sorted("topk", x, k, dim, descending)


@method
def flip(x: Any, dim: Any = None) -> tensor:
    value = numbers("flip", x)
    axis = static_axis("flip", -1 if dim is None else dim, len(value.shape))
    if type(value) is Affine:
        strides = tuple(-stride if at == axis else stride for at, stride in enumerate(value.strides))
        return Affine(value.dtype, value.base + (value.shape[axis] - 1) * value.strides[axis], value.shape, strides)
    data = value._data
    return issued("flip", (value,), value.dtype, value.shape, None if data is None else np.flip(data, axis))


@method
def histogram(input: Any, num_bins: int, mask: Any = None) -> tensor:
    """Each bin counts one integer, from 0. Other values are dropped."""
    value, shape = typed("histogram", input, (types.int32, types.uint32)), static_shape("histogram", (num_bins,))
    if len(value.shape) != 1:
        raise refusal(f"histogram takes a value of one axis, not {value!r}")
    active = stretched(
        "histogram", typed("histogram's mask", True if mask is None else mask, (types.int1,)), value.shape
    )
    data, counted, counts = value._data, active._data, None
    if data is not None and counted is not None:
        counts = np.bincount(data[counted & (data >= 0) & (data < num_bins)], minlength=num_bins).astype(np.int32)
    return issued("histogram", (value, active), types.int32, shape, counts, value.numel + num_bins)


@method
def gather(src: Any, index: Any, axis: int) -> tensor:
    """A GPU gives anything for an index outside the axis, so here that is a fault."""
    value, picks = as_tensor(src), as_tensor(index)
    if type(value) is Pointer:
        return Pointer(value.dtype, value.argument, gather(value.offset, picks, axis))
    at, ours, theirs = static_axis("gather", axis, len(value.shape)), value.shape, picks.shape
    if not picks.dtype.is_int():
        raise refusal(f"gather: its index must be integers, not {picks.dtype}")
    if len(ours) != len(theirs) or ours[:at] + ours[at + 1 :] != theirs[:at] + theirs[at + 1 :]:
        raise refusal(f"gather: {list(ours)} and its index's {list(theirs)} may only differ along axis {at}")
    data, places = value._data, picks._data
    if places is not None and (outside := (places < 0) | (places >= ours[at])).any():
        lane, where = tuple(np.argwhere(outside)[0].tolist()), line()
        message = (
            f"{running().who}: lane {lane[0] if len(lane) == 1 else lane} of the gather at {describe(where)} "
            f"asks for index {places[lane]} of an axis of length {ours[at]}"
        )
        raise OutOfBounds(text.printable(message), where, hint=f"clamp the index to the range 0 to {ours[at] - 1}")
    picked = None if data is None or places is None else np.take_along_axis(data, places.astype(np.intp), at)
    return issued("gather", (value, picks), value.dtype, theirs, picked)
