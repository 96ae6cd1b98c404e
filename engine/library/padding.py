"""Padding: a border of one value, which costs nothing, or of the tensor's own elements."""

from collections.abc import Callable, Sequence

from kprof.engine.core import ops
from kprof.engine.graph.node import Node, composite
from kprof.engine.tensor.tensor import Tensor

Pads = Sequence[tuple[int, int]]  # what to add before and after each axis


def _reflected(at: Tensor, length: int) -> Tensor:
    return at * 0 if length == 1 else length - 1 - (at % (2 * length - 2) - (length - 1)).abs()


#: For each mode, the element that a position outside an axis repeats.
_REPEATED: dict[str, Callable[[Tensor, int], Tensor]] = {
    "reflect": _reflected,
    "edge": lambda at, length: at.clip(0, length - 1),
    "wrap": lambda at, length: at % length,
}


def pad(x: Tensor, pads: Pads, mode: str = "constant", value: bool | int | float = 0) -> Tensor:
    """A new tensor. `pads` has a pair for every axis, and a negative number cuts elements off."""
    if mode != "constant" and mode not in _REPEATED:
        raise ValueError(f"pad: the mode is one of constant, {', '.join(_REPEATED)}, not {mode!r}")
    if len(pads) != x.ndim:
        raise ValueError(f"pad: shape {x.shape} needs {x.ndim} pairs of pads, not {len(pads)}")
    if any(n + before + after < 0 for n, (before, after) in zip(x.shape, pads, strict=True)):
        raise ValueError(f"pad: the pads {tuple(pads)} cut off more than shape {x.shape} has")
    with composite("pad"):
        result = bordered(x, pads, value) if mode == "constant" else _repeating(x, pads, mode)
        return result.copy() if result._storage is x._storage else result


def bordered(x: Tensor, pads: Pads, value: bool | int | float = 0) -> Tensor:
    """`x` in a border of `value`, on its last axes. With nothing to add, it is a view."""
    pads = [*[(0, 0)] * (x.ndim - len(pads)), *pads]
    if not any(before or after for before, after in pads):
        return x
    shape = tuple(n + before + after for n, (before, after) in zip(x.shape, pads, strict=True))
    kept = [slice(max(0, -a), max(0, n + min(0, b))) for n, (a, b) in zip(x.shape, pads, strict=True)]
    inside = x[tuple(kept)]
    if inside.shape == shape:
        return inside
    if 0 in shape or 0 in inside.shape:
        return Tensor.full(shape, value, x.dtype)
    starts = tuple(max(0, before) for before, _ in pads)
    data = starts, ops.constant(value, x.dtype).tobytes()
    return Tensor._new(Node("pad", "pad", shape, x.dtype, (inside._operand,), data).whole)


def _repeating(x: Tensor, pads: Pads, mode: str) -> Tensor:
    changed = [axis for axis, pair in enumerate(pads) if any(pair)]
    if not changed:
        return x
    key: list[Tensor | slice] = [slice(None)] * x.ndim
    for axis in range(changed[0], changed[-1] + 1):
        length, (before, after) = x.shape[axis], pads[axis]
        if not length and length + before + after:
            raise ValueError(f"pad: axis {axis} of shape {x.shape} has nothing to repeat in the mode {mode}")
        at = Tensor.arange(-before, length + after).reshape(-1, *[1] * (changed[-1] - axis))
        key[axis] = _REPEATED[mode](at, length) if axis in changed else at
    return x[tuple(key)]
