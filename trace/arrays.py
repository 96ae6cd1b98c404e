"""Looking over an array that may be far larger than a screen: each pass goes block by block, in little memory."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kprof.trace.samples import Summary, summarize

Array = NDArray[Any]

_BLOCK = 1 << 18  # elements


class Pooled(NamedTuple):
    """For each patch of a plane: its least and greatest finite value, or NaN, and what else is in it."""

    low: NDArray[np.float64]  # from 0 to 1 between the bounds that were given
    high: NDArray[np.float64]
    nan: NDArray[np.bool_]
    above: NDArray[np.bool_]  # +inf
    below: NDArray[np.bool_]


def exact_summary(array: Array) -> Summary:
    """The bounds of integers stay integers, since a float cannot hold all of 64 bits."""
    summary = summarize(array)
    if array.dtype.kind == "f" or not array.size:
        return summary
    return summary._replace(min=int(array.min()), max=int(array.max()))


def histogram(array: Array, low: float, high: float, bins: int) -> NDArray[np.int64]:
    """Counts of the finite values in equal bins from `low` to `high`. Few enough integers get a bin each."""
    whole = array.dtype.kind != "f"
    bins = 1 if low == high else min(bins, int(high - low) + 1) if whole else bins
    counts = np.zeros(bins, np.int64)
    for _, block in _blocks(array):
        if whole:  # each integer is a step wide, or else the last would stand alone on an edge
            places = _above(block, int(low)) * bins / (high - low + 1)
        else:
            places = _scaled(block[np.isfinite(block)], low, high) * bins
        counts += np.bincount(np.clip(places, 0, bins - 1).astype(np.intp), minlength=bins)
    return counts


def pooled(plane: Array, patch: tuple[int, int], low: float, high: float) -> Pooled:
    """A two-dimensional array in patches of so many rows and columns."""
    (height, width), (tall, wide) = plane.shape, patch
    shape = -(-height // tall), -(-width // wide)
    result = Pooled(np.full(shape, np.nan), np.full(shape, np.nan), *np.zeros((3, *shape), bool))
    columns = min(width, _BLOCK)
    rows = _BLOCK // columns
    for top, left in itertools.product(range(0, height, rows), range(0, width, columns)):
        block = plane[top : top + rows, left : left + columns]
        down, across = _cuts(top, block.shape[0], tall), _cuts(left, block.shape[1], wide)
        where = np.s_[top // tall : top // tall + len(down), left // wide : left // wide + len(across)]
        finite = np.isfinite(block)
        scaled = np.where(finite, _scaled(block, low, high), np.nan)
        layers = [(np.fmin, scaled), (np.fmax, scaled)]
        if not finite.all():
            layers += [(np.logical_or, test(block)) for test in (np.isnan, np.isposinf, np.isneginf)]  # type: ignore[misc]
        for into, (merge, layer) in zip(result, layers, strict=False):
            merge(into[where], merge.reduceat(merge.reduceat(layer, across, axis=1), down), out=into[where])
    return result


def next_not_finite(array: Array, after: tuple[int, ...]) -> tuple[int, ...] | None:
    """The index of the next NaN or infinity in row-major order, going round at the end."""
    start = int(np.ravel_multi_index(after, array.shape)) + 1 if array.ndim and array.size else 0
    for span in ((start, array.size), (0, start)):
        for offset, block in _blocks(array, *span):
            for at in np.flatnonzero(~np.isfinite(block))[:1]:
                return tuple(map(int, np.unravel_index(offset + at, array.shape)))
    return None


def _blocks(array: Array, start: int = 0, stop: int | None = None) -> Iterator[tuple[int, Array]]:
    flat = array.reshape(-1) if array.flags.c_contiguous else array.flat
    stop = array.size if stop is None else stop
    for offset in range(start, stop, _BLOCK):
        yield offset, flat[offset : min(stop, offset + _BLOCK)]


def _cuts(start: int, length: int, step: int) -> NDArray[np.intp]:
    """Where the patches begin within a block that itself begins at `start`."""
    return np.maximum(0, np.arange(-(start % step), length, step))


def _scaled(block: Array, low: float, high: float) -> NDArray[np.float64]:
    with np.errstate(all="ignore"):
        if low == high:
            return np.zeros(block.shape)
        if block.dtype.kind != "f":
            return _above(block, int(low)) / float(high - low)
        half = 0.5 if np.isinf(high - low) else 1.0
        return (block.astype(np.float64) * half - low * half) / (high * half - low * half)


def _above(block: Array, low: int) -> NDArray[np.float64]:
    """How far integers lie above `low`. Subtracting first keeps apart large ones that lie close together."""
    return (block.astype(np.uint64) - np.uint64(low % 2**64)).astype(np.float64)
