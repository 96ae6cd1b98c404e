"""Which element of a node a kernel wants at each position of its axes, and following that through views."""

from collections.abc import Sequence
from functools import lru_cache

from kprof.engine.core import symbolic
from kprof.engine.core.symbolic import Size
from kprof.engine.graph.node import Operand
from kprof.engine.graph.view import REMEMBERED, Shape, View, dense
from kprof.engine.ir.program import Index

Element = tuple[Index, ...]  # an element of a node, in terms of a kernel's axes


@lru_cache(REMEMBERED)
def along(axis: int) -> Index:
    return Index(0, ((axis, 1),))


def in_terms_of(axes: Sequence[Index], element: Element) -> Element:
    found = []
    for index in element:
        found.append(Index(index.offset))
        for axis, stride in index.terms:
            found[-1] = found[-1].plus(axes[axis], stride)
    return tuple(found)


@lru_cache(REMEMBERED)
def flatten(view: View, element: Element) -> Index:
    """An element of a view, as a position in the storage."""
    flat = Index(view.offset)
    for index, stride in zip(element, view.strides, strict=True):
        flat = flat.plus(index, stride)
    return flat


def axes_of(element: Element, shape: Shape, extents: Sequence[Size]) -> set[int] | None:
    """The axes that an element runs over, if they cover the node exactly once."""
    used, covered = set(), 1
    for index in element:
        for axis, _ in index.terms:
            if axis in used:
                return None
            used.add(axis)
            covered *= extents[axis]  # type: ignore[assignment]
    return used if covered == symbolic.product(shape) else None


def through(source: Operand, element: Element, extents: Sequence[Size]) -> Element | None:
    """The element of a source's node behind an element of its view, if no division is needed to find it."""
    return _through(source.node.shape, source.view, element, tuple(extents))


@lru_cache(REMEMBERED)
def _through(shape: Shape, view: View, element: Element, extents: Shape) -> Element | None:
    whole = dense(shape)
    if view == whole and 1 not in extents:
        return element
    flat = flatten(view, element)
    dims = [dim for dim, n in enumerate(shape) if n != 1]
    found, rest = [Index() for _ in shape], flat.offset
    for dim in dims:
        stride = whole.strides[dim]
        if isinstance(rest, int) and isinstance(stride, int):
            start, rest = divmod(rest, stride)
            found[dim] = Index(start)
    if rest != 0:
        return None
    for axis, step in (term for term in flat.terms if extents[term[0]] != 1):
        for dim in dims:
            if isinstance(scale := symbolic.divide(step, whole.strides[dim]), int):
                found[dim] = found[dim].plus(Index(0, ((axis, scale),)))
                break
        else:
            return None
    return tuple(found) if all(_stays_within(i, n, extents) for i, n in zip(found, shape, strict=True)) else None


def _stays_within(index: Index, length: Size, extents: Sequence[Size]) -> bool:
    low = high = index.offset
    for axis, scale in index.terms:
        reach = (extents[axis] - 1) * scale
        low, high = (low, high + reach) if symbolic.at_most(0, scale) else (low + reach, high)
    return symbolic.bounds(low)[0] >= 0 and symbolic.bounds(length - 1 - high)[0] >= 0
