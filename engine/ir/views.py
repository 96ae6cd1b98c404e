"""Buffers as a program that is being built sees them: through an offset, a shape and strides."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from kprof.engine.core.dtypes import DType
from kprof.engine.ir.draft import Draft
from kprof.engine.ir.program import Index, Op
from kprof.engine.ir.values import Value, as_count, as_index, as_value, emit, lane_numbers, position, width


@dataclass(frozen=True, eq=False)
class View:
    """`view[i, j]` loads, and `view[i, j] = value` stores. It is index arithmetic, and adds no op of its own."""

    _draft: Draft
    _param: int
    dtype: DType
    shape: tuple[Any, ...]  # `None` for the length of a buffer that takes any
    strides: tuple[Any, ...] = (1,)
    offset: Any = 0

    __iter__ = None  # or Python would load from it for ever

    def view(self, shape: Any, *, offset: int | Value = 0, strides: Sequence[int | Value] | None = None) -> "View":
        """`offset` counts from this view's first element. It and `strides` count elements of the buffer."""
        shape = as_tuple(shape)
        for each in (*shape, offset, *as_tuple(() if strides is None else strides)):
            as_index(self._draft, each)
        if strides is None:
            lengths = [as_index(self._draft, n) for n in shape]
            strides = [math.prod(lengths[dim + 1 :]) for dim in range(len(shape))]
        if len(strides := as_tuple(strides)) != len(shape):
            raise self._draft.error(f"a view of {len(shape)} dimensions needs as many strides, not {len(strides)}")
        start = as_index(self._draft, self.offset) + as_index(self._draft, offset)
        return replace(self, shape=shape, strides=strides, offset=start)

    def __getitem__(self, index: Any) -> Value:
        return self._load(index, 1)

    def __setitem__(self, index: Any, value: Value | float) -> None:
        draft = self._draft
        stored = as_value(draft, value, self.dtype)
        address = self._address(index, stored.lanes)
        if width(draft, address.lanes, draft.guard_lanes) != address.lanes:
            raise draft.error("a scalar cannot be stored under a vector's guard")
        draft.emit(self._access("store", address, position(stored)))

    def _load(self, index: Any, lanes: int) -> Value:
        address = self._address(index, as_count(self._draft, lanes, "lanes"))
        return emit(
            self._draft, self._access("load", address), width(self._draft, address.lanes, self._draft.guard_lanes)
        )

    def _access(self, kind: str, address: Value, *args: int) -> Op:
        index, guard = address._index or Index(), self._draft.guard
        return Op(kind, self.dtype, args, param=self._param, index=index, shift=address._held, guard=guard)

    def _address(self, index: Any, lanes: int) -> Value:
        """A vector at a scalar index lies along the last dimension."""
        draft, given = self._draft, as_tuple(index)
        name = draft.params[self._param].name
        if len(given) != len(self.shape):
            raise draft.error(f"this view of {name} takes {len(self.shape)} indexes, not {len(given)}")
        total = as_index(draft, self.offset)
        for dim, (each, length, stride) in enumerate(zip(given, self.shape, self.strides, strict=True)):
            if isinstance(each, int) and isinstance(length, int) and not 0 <= each < length and draft.guard is None:
                raise draft.error(f"index {each} is outside dimension {dim} of {name}, which has {length}")
            total += as_index(draft, each) * as_index(draft, stride)
        if width(draft, total.lanes, lanes) != total.lanes:
            total += lane_numbers(draft, lanes) * as_index(draft, self.strides[-1] if self.strides else 0)
        return total


def as_tuple(given: Any) -> tuple[Any, ...]:
    return tuple(given) if isinstance(given, tuple | list) else (given,)
