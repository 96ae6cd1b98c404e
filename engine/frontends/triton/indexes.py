"""Arithmetic that keeps integers affine and masks boxes. Each function gives `None` where that cannot be."""

import operator
from collections.abc import Callable

from kprof.engine.frontends.triton.types import Shape, dtype
from kprof.engine.frontends.triton.values import Affine, Box, tensor
from kprof.engine.sim.footprint import reach


def truncated(a: int, b: int) -> int:
    """C's division. By zero it gives all ones, as NVIDIA's GPUs do."""
    return -1 if not b else abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1)


COMPARISONS = {name: getattr(operator, name) for name in ("lt", "le", "gt", "ge", "eq", "ne")}
SCALARS: dict[str, Callable[[int, int], int]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "floordiv": truncated,
    "mod": lambda a, b: a - truncated(a, b) * b,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": lambda a, b: a << b if 0 <= b < 64 else 0,
    "shr": lambda a, b: a >> (b if 0 <= b < 64 else 64),
    "maximum": max,
    "minimum": min,
}


def combined(op: str, a: Affine, b: Affine, kind: dtype, shape: Shape) -> tensor | None:
    """`a` and `b` are within `kind`."""
    if not shape:
        if op in COMPARISONS:
            return Box.uniform((), COMPARISONS[op](a.base, b.base))
        number = SCALARS[op](a.base, b.base)
        return Affine(kind, number if kind.low <= number <= kind.high else kind.wrapped(number))
    if op in COMPARISONS:
        return _compared(op, added(a, b, -1, kind, shape))
    if op in ("add", "sub"):
        result = added(a, b, 1 if op == "add" else -1, kind, shape)
    elif op == "mul" and not (any(a.strides) and any(b.strides)):
        a, factor = (a, b.base) if any(a.strides) else (b, a.base)
        result = Affine(kind, a.base * factor, a.shape, tuple([stride * factor for stride in a.strides]))
    elif op in ("mod", "floordiv") and not any(b.strides) and b.base > 0:
        low, high = a.extremes
        if low < 0 or low // b.base != high // b.base:
            return None
        whole = low // b.base
        result = Affine(kind, a.base - whole * b.base, a.shape, a.strides) if op == "mod" else Affine(kind, whole)
    else:
        return None
    below, above = reach(result.shape, result.strides)
    if result.base + below < kind.low or result.base + above > kind.high:
        return None
    return result if result.shape == shape else result._stretched(shape)


def added(a: Affine, b: Affine, sign: int, kind: dtype, shape: Shape) -> Affine:
    """With no regard for the range of `kind`."""
    if not b.shape:
        return Affine(kind, a.base + sign * b.base, shape, a.strides)
    if not a.shape and sign == 1:
        return Affine(kind, a.base + b.base, shape, b.strides)
    strides = [0] * len(shape)
    for each, scale in ((a, 1), (b, sign)):
        for axis, length in enumerate(each.shape, -len(each.shape)):
            if length > 1:
                strides[axis] += each.strides[axis] * scale
    return Affine(kind, a.base + sign * b.base, shape, tuple(strides))


def _compared(op: str, difference: Affine) -> Box | None:
    shape, (low, high) = difference.shape, difference.extremes
    if op in ("eq", "ne"):
        is_uniform = low == high or low > 0 or high < 0
        return Box.uniform(shape, COMPARISONS[op](low, 0)) if is_uniform else None
    if (holds := COMPARISONS[op](low, 0)) == COMPARISONS[op](high, 0):
        return Box.uniform(shape, holds)
    moving = [axis for axis, stride in enumerate(difference.strides) if stride and shape[axis] > 1]
    if len(moving) != 1:
        return None
    # It holds where base + stride × index < 0.
    (axis,), sign = moving, 1 if op in ("lt", "le") else -1
    base, stride = sign * difference.base - (op in ("le", "ge")), sign * difference.strides[axis]
    ranges = [(0, length) for length in shape]
    ranges[axis] = (0, -(base // stride)) if stride > 0 else (base // -stride + 1, shape[axis])
    return Box(shape, tuple(ranges))


def intersection(a: Box, b: Box, shape: Shape) -> tensor:
    if a.is_whole or b.is_whole:
        return (b if a.is_whole else a)._stretched(shape)
    first, second = a._stretched(shape).ranges, b._stretched(shape).ranges
    if first is None or second is None:
        return Box(shape, None)
    ranges = tuple([(max(p[0], q[0]), min(p[1], q[1])) for p, q in zip(first, second, strict=True)])
    return Box(shape, ranges if all(start < stop for start, stop in ranges) else None)
