"""A contraction as one call of NumPy's matmul, on strided views of buffers and temporaries."""

import math
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from kprof.engine.compiler.c.nests import Temporary, matrix_axes
from kprof.engine.compiler.c.stages import Stage, Stages
from kprof.engine.core import symbolic
from kprof.engine.core.dtypes import Array, accumulator


class _Matrices(NamedTuple):
    """A view of one of the kernel's arrays, and the shape that makes it a stack of matrices."""

    array: int
    offset_bytes: int
    shape: list[int]
    strides_bytes: list[int]
    stacked: list[int]


class Contraction:
    """A `blas` stage, for given sizes. It is called with the kernel's arguments followed by its temporaries."""

    def __init__(
        self,
        stages: Stages,
        stage: Stage,
        temporaries: Mapping[int, Temporary],
        sizes: Mapping[str, int],
        extents: Sequence[int],
    ) -> None:
        program, op = stages.program, stages.program.ops[stage.at]
        self._dtype = accumulator(op.dtype).dtype
        batch, rows, columns = matrix_axes(stages, stage.at)
        left, right = op.args
        if not set(rows) <= set(program.spans[left]) or not set(columns) <= set(program.spans[right]):
            left, right = right, left

        def matrices(at: int, down: Sequence[int], across: Sequence[int]) -> _Matrices:
            if at in stage.inline or at == stage.out:
                array, index = program.ops[at].param, program.ops[at].index
                offset = symbolic.value(index.offset, sizes)
                strides = {axis: symbolic.value(stride, sizes) for axis, stride in index.terms}
            else:
                array, offset, dense = len(program.params) + list(temporaries).index(at), 0, temporaries[at].axes
                strides = {axis: math.prod(extents[a] for a in dense[nth + 1 :]) for nth, axis in enumerate(dense)}
            axes, itemsize = (*batch, *down, *across), self._dtype.itemsize
            stacked = [*(extents[axis] for axis in batch), *(math.prod(extents[a] for a in s) for s in (down, across))]
            steps = [strides.get(axis, 0) * itemsize for axis in axes]
            return _Matrices(array, offset * itemsize, [extents[axis] for axis in axes], steps, stacked)

        out = stage.at if stage.out is None else stage.out
        self._views = matrices(left, rows, op.axes), matrices(right, op.axes, columns), matrices(out, rows, columns)

    def __call__(self, arrays: Sequence[Array]) -> None:
        views = [
            np.ndarray(m.shape, self._dtype, arrays[m.array], m.offset_bytes, m.strides_bytes) for m in self._views
        ]
        left, right, out = (view.reshape(m.stacked) for view, m in zip(views, self._views, strict=True))
        with np.errstate(all="ignore"):
            np.matmul(left, right, out=out)
        if not np.may_share_memory(out, views[2]):  # its axes could not be merged without a copy
            views[2][...] = out.reshape(views[2].shape)
