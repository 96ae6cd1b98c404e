"""Sequences and optionals. They are the host's bookkeeping: a tuple of values, and a value or `None`."""

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.onnx.ops.shapes import parts_of
from kprof.engine.frontends.onnx.ops.table import Body, op
from kprof.engine.frontends.onnx.values import Value, on_device
from kprof.engine.tensor.tensor import Tensor


@op("SequenceConstruct", "SequenceEmpty")
def construct(*items: Any, dtype: Any = None) -> Value:
    return items


@op("SequenceLength")
def length(items: Any) -> Array:
    return np.array(len(items), np.int64)


@op("SequenceAt")
def item_at(items: Any, position: int) -> Any:
    return items[_place(items, position)]


@op("SequenceInsert")
def insert(items: Any, item: Any, position: int | None = None) -> Value:
    at = len(items) if position in (None, len(items)) else _place(items, position)
    return (*items[:at], item, *items[at:])


@op("SequenceErase")
def erase(items: Any, position: int = -1) -> Value:
    at = _place(items, position)
    return (*items[:at], *items[at + 1 :])


@op("SequenceMap", label="")
def mapped(*inputs: Any, body: Body) -> list[Value]:
    columns = (each if isinstance(each, tuple) else [each] * len(inputs[0]) for each in inputs)
    rows = [body.run(*row) for row in zip(*columns, strict=True)]
    return [tuple(row[at] for row in rows) for at in range(len(body.output_types))]


@op("SplitToSequence")
def split_to_sequence(x: Tensor, split: Array | None = None, *, axis: int = 0, keepdims: int = 1) -> Value:
    total = x.shape[normalize_axis_index(axis, x.ndim)]
    if split is None:
        return tuple(part if keepdims else part.squeeze(axis) for part in parts_of(x, axis, [1] * total))
    lengths = split.tolist() if split.ndim else [min(int(split), total - at) for at in range(0, total, int(split))]
    return tuple(parts_of(x, axis, lengths))


@op("ConcatFromSequence", label="")
def concat_from_sequence(items: Any, *, axis: int, new_axis: int = 0) -> Tensor:
    parts = [on_device(item) for item in items]
    return Tensor.stack(parts, axis) if new_axis else Tensor.concatenate(parts, axis)


@op("Optional")
def optional(item: Any = None, *, type: Any = None) -> Any:
    return item


@op("OptionalHasElement")
def has_element(item: Any = None) -> Array:
    return np.array(item is not None)


@op("OptionalGetElement")
def get_element(item: Any) -> Any:
    if item is None:
        raise ValueError("its optional has no element")
    return item


def _place(items: Any, position: Any) -> int:
    if not -len(items) <= position < len(items):
        raise IndexError(f"position {position} is out of bounds for a sequence of {len(items)}")
    return int(position % len(items))
