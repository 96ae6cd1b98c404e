"""What a trace keeps of the values that a kernel or a copy wrote: a summary of all, and an even grid of a few."""

import functools
import json
import math
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from kprof.trace import schema
from kprof.trace.reader import Trace

ELEMENTS = 256  # at most, in one sample
BUDGET_BYTES = 16 << 20  # of all the samples in a trace; after that it keeps summaries alone
_BLOCK = 1 << 16


class Summary(NamedTuple):
    """The least, the greatest and the mean are those of the finite values, or `None` if there is none."""

    min: float | None
    max: float | None
    mean: float | None
    nans: int
    infs: int


def summarize(array: NDArray[Any]) -> Summary:
    """It goes block by block, so that it needs little memory and each block is read from the cache."""
    low, high, total, finite, nans = math.inf, -math.inf, 0.0, 0, 0
    blocks: Any = (array,)
    if array.size > _BLOCK and array.flags.c_contiguous:
        flat = array.reshape(-1)
        blocks = (flat[at : at + _BLOCK] for at in range(0, flat.size, _BLOCK))
    elif array.size > _BLOCK:
        blocks = np.nditer(array, ["external_loop", "buffered"], buffersize=_BLOCK)
    with np.errstate(all="ignore"):
        for block in blocks if array.size else ():
            block = plain(block) if block.dtype != np.float16 else block.astype(np.float32)
            part = float(block.sum(dtype=None if block.dtype.kind == "f" else np.float64))
            if not math.isfinite(part):
                nans += int(np.isnan(block).sum())
                block = block[np.isfinite(block)]
                part = float(block.sum(dtype=np.float64))
            if block.size:
                low, high = min(low, float(block.min())), max(high, float(block.max()))
                total, finite = total + part, finite + block.size
    infs = array.size - finite - nans
    if not finite:
        return Summary(None, None, None, nans, infs)
    return Summary(low, high, min(high, max(low, total / finite)), nans, infs)


def plain(array: NDArray[Any]) -> NDArray[Any]:
    """In a type that NumPy itself has."""
    return array if array.dtype.kind in "biuf" else array.astype(np.float32)


def thinned(array: NDArray[Any]) -> tuple[list[int], NDArray[Any]]:
    """A step for each axis, and the elements at multiples of them. The last two axes keep the most."""
    grid = _grid(array.shape)
    return [each.step for each in grid], plain(np.asarray(array[grid]))


@functools.lru_cache(maxsize=1024)
def _grid(shape: tuple[int, ...]) -> tuple[slice, ...]:
    rank, steps, lengths = len(shape), [1] * len(shape), list(shape)
    while math.prod(lengths) > ELEMENTS:
        axis = max(range(rank), key=lambda at: (lengths[at] > 1) * lengths[at] * (1 if at >= rank - 2 else 8))
        steps[axis] *= 2
        lengths[axis] = -(-shape[axis] // steps[axis])
    return tuple(slice(None, None, step) for step in steps)


def values(trace: Trace, sample: schema.Sample) -> tuple[list[int], NDArray[Any]] | None:
    """A sample's steps and elements; `None` if the trace's budget was spent."""
    if not sample.data:
        return None
    try:
        steps, shape = [int(step) for step in json.loads(sample.steps)], json.loads(sample.shape)
        name = {"bf16": "f32", "bool": "b8"}.get(sample.dtype, sample.dtype)
        elements = np.frombuffer(sample.data, f"<{name[0]}{int(name[1:]) // 8}")
        return steps, elements.reshape([-(-length // step) for length, step in zip(shape, steps, strict=True)])
    except (ArithmeticError, IndexError, TypeError, ValueError):
        raise trace.damaged(f"sample {sample.id} cannot be read") from None


def of_command(trace: Trace, command_id: int) -> list[schema.Sample]:
    return trace.rows(schema.Sample, "WHERE command_id = ? ORDER BY id", command_id)


def latest(trace: Trace, buffer_id: int, time_ps: int) -> schema.Sample | None:
    """That of the last command to write a buffer, of those that had ended by an instant."""
    clause = "WHERE buffer_id = ? AND time_ps <= ? ORDER BY time_ps DESC, id DESC LIMIT 1"
    return next(iter(trace.rows(schema.Sample, clause, buffer_id, time_ps)), None)
