"""The same elements in another shape. Only joining two values takes a command."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.triton.commands import (
    common_shape,
    exported,
    issued,
    method,
    static_axis,
    static_int,
    static_shape,
    stretched,
)
from kprof.engine.frontends.triton.errors import Unsupported
from kprof.engine.frontends.triton.running import refusal
from kprof.engine.frontends.triton.types import Shape
from kprof.engine.frontends.triton.values import Affine, Pointer, Tile, as_tensor, tensor


def _listed(items: tuple[Any, ...]) -> tuple[Any, ...]:
    """Lengths and axes come one by one, or in one sequence."""
    return tuple(items[0]) if len(items) == 1 and isinstance(items[0], tuple | list) else items


def rearranged(value: tensor, shape: Shape, arrange: Callable[[Array], Any]) -> tensor:
    """Some or all of its elements, which stay where they are in the scratchpad."""
    if type(value) is Pointer:
        return Pointer(value.dtype, value.argument, rearranged(value.offset, shape, arrange))
    data = value._data
    return Tile(value.dtype, shape, None if data is None else np.asarray(arrange(data)), value._slot)


@method
def reshape(input: Any, *lengths: Any, shape: Any = None, can_reorder: bool = False) -> tensor:
    """The order is always kept."""
    value, wanted = as_tensor(input), static_shape("reshape", _listed(lengths) if shape is None else shape)
    if math.prod(wanted) != value.numel:
        raise refusal(f"reshape: {list(value.shape)} and {list(wanted)} differ in their number of elements")
    if type(value) is Pointer:
        return Pointer(value.dtype, value.argument, reshape(value.offset, wanted))
    if type(value) is Affine and (strides := _strides_as(value, wanted)) is not None:
        return Affine(value.dtype, value.base, wanted, strides)
    long = [axis for axis, length in enumerate(value.shape) if length > 1]
    if type(value) is not Tile and [value.shape[axis] for axis in long] == [n for n in wanted if n > 1]:
        return value._viewed(tuple(long.pop(0) if length > 1 else -1 for length in wanted), wanted)
    return rearranged(value, wanted, lambda data: data.reshape(wanted))


def _strides_as(value: Affine, shape: Shape) -> Shape | None:
    """Lengths are powers of 2, so each bit of an element's number has a stride. Along an axis, those must double."""
    pairs = zip(value.shape[::-1], value.strides[::-1], strict=True)
    steps, strides = [stride << bit for length, stride in pairs for bit in range(length.bit_length() - 1)], []
    for length in shape[::-1]:
        own, steps = steps[: length.bit_length() - 1], steps[length.bit_length() - 1 :]
        if any(step != own[0] << bit for bit, step in enumerate(own)):
            return None
        strides.append(own[0] if own else 0)
    return tuple(strides[::-1])


@method
def view(input: Any, *lengths: Any, shape: Any = None) -> tensor:
    return reshape(input, *lengths, shape=shape)


@method
def ravel(x: Any, can_reorder: bool = False) -> tensor:
    return reshape(x, as_tensor(x).numel)


@method
def item(input: Any) -> tensor:
    return reshape(input, ())


@method
def permute(input: Any, *axes: Any, dims: Any = None) -> tensor:
    value = as_tensor(input)
    order = tuple([static_int("permute: each axis", axis) for axis in (_listed(axes) if dims is None else dims)])
    if sorted(order) != list(range(len(value.shape))):
        raise refusal(f"permute: {list(order)} is no order of the axes of {list(value.shape)}")
    return value._viewed(order, tuple([value.shape[axis] for axis in order]))


@method
def trans(input: Any, *axes: Any, dims: Any = None) -> tensor:
    """With no order given, the last two axes change places."""
    if _listed(axes) or dims:
        return permute(input, *axes, dims=dims)
    value = as_tensor(input)
    if (rank := len(shape := value.shape)) < 2:
        raise refusal(f"trans needs at least two axes, and the shape is {list(shape)}")
    return value._viewed((*range(rank - 2), rank - 1, rank - 2), (*shape[:-2], shape[-1], shape[-2]))


tensor.T = property(trans)  # type: ignore[attr-defined]


@method
def expand_dims(input: Any, axis: Any) -> tensor:
    value, given = as_tensor(input), _listed((axis,))
    rank = len(value.shape) + len(given)
    new = {static_axis("expand_dims", each, rank) for each in given}
    if len(new) < len(given):
        raise refusal(f"expand_dims: an axis is repeated in {list(given)}")
    return value[tuple(None if at in new else slice(None) for at in range(rank))]


@exported
def unsqueeze(x: Any, dim: int) -> tensor:
    return expand_dims(x, dim)


@exported
def squeeze(x: tensor, dim: int) -> tensor:
    axis = static_axis("squeeze", dim, len(x.shape))
    return reshape(x, x.shape[:axis] + x.shape[axis + 1 :])


@method
def broadcast_to(input: Any, *lengths: Any, shape: Any = None) -> tensor:
    value, wanted = as_tensor(input), static_shape("broadcast_to", _listed(lengths) if shape is None else shape)
    if value.shape and len(value.shape) != len(wanted):
        raise refusal(f"broadcast_to: {list(value.shape)} and {list(wanted)} differ in rank; add axes with None")
    return stretched("broadcast_to", value, wanted)


@exported
def broadcast(input: Any, other: Any) -> tuple[tensor, tensor]:
    a, b = as_tensor(input), as_tensor(other)
    shape = common_shape("broadcast", a.shape, b.shape)
    return a._stretched(shape), b._stretched(shape)


def stacked(op: str, a: tensor, b: tensor, axis: int) -> tensor:
    """Two values of one shape, along a new axis."""
    if a.dtype != b.dtype:
        raise refusal(f"{op} takes two values of one type, not {a.dtype} and {b.dtype}")
    if type(a) is Pointer and type(b) is Pointer:
        if a.argument is not b.argument:
            raise refusal(f"kprof cannot {op} pointers into two arguments", Unsupported)
        return Pointer(a.dtype, a.argument, stacked(op, a.offset, b.offset, axis))
    shape, x, y = common_shape(op, (*a.shape[:axis], 2, *a.shape[axis:])), a._data, b._data
    return issued(op, (a, b), a.dtype, shape, None if x is None or y is None else np.stack((x, y), axis))


@exported
def join(a: Any, b: Any) -> tensor:
    first, second = broadcast(a, b)
    return stacked("join", first, second, len(first.shape))


@exported
def interleave(a: Any, b: Any) -> tensor:
    pairs = join(a, b)
    return reshape(pairs, *pairs.shape[:-2], math.prod(pairs.shape[-2:]))


@exported
def cat(input: tensor, other: tensor, can_reorder: bool = False, dim: int = 0) -> tensor:
    shape, axis = input.shape, static_axis("cat", dim, len(input.shape))
    if shape != other.shape:
        raise refusal(f"cat takes two values of one shape, not {list(shape)} and {list(other.shape)}")
    return reshape(stacked("cat", input, other, axis), *shape[:axis], 2 * shape[axis], *shape[axis + 1 :])


@method
def split(a: tensor) -> tuple[tensor, tensor]:
    if a.shape[-1:] != (2,):
        raise refusal(f"split: the last axis must have length 2, and the shape is {list(a.shape)}")
    shape = a.shape[:-1]
    return rearranged(a, shape, lambda data: data[..., 0]), rearranged(a, shape, lambda data: data[..., 1])


def _hint(name: str) -> None:
    """It steers a real compiler, and changes nothing here."""

    def hint(input: Any, values: Any) -> Any:
        for each in _listed((values,)):
            static_int(f"{name}: each value", each)
        return input

    hint.__name__ = name
    exported(hint)


for _name in ("multiple_of", "max_contiguous", "max_constancy"):
    _hint(_name)


@exported
def to_tensor(x: Any) -> tensor:
    return as_tensor(x)
