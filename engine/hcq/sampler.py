"""Keeping a summary and a sample of what each command writes."""

import math
from collections.abc import Callable, Sequence

from kprof.engine.core.dtypes import Array
from kprof.engine.hcq.buffers import Operand
from kprof.engine.sim.keeper import Keeper
from kprof.trace import samples, schema
from kprof.trace.writer import Writer


class Sampler:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper, self._recorder = keeper, keeper.recorder
        self._room = samples.BUDGET_BYTES

    def record(
        self,
        command_id: int,
        operands: Sequence[Operand],
        now_ps: int,
        written: Callable[[Operand], Array | None] = lambda _: None,
    ) -> bool:
        """`written` may narrow an operand to the part that was written. Returns whether NaNs began here.

        A sample in which they did is kept at any level of detail, as the breakpoint `nan` looks for it.
        """
        is_kept = self._keeper.ends(command_id)
        if not isinstance(self._recorder, Writer):
            return False
        inherited, first = any(operand.reads and operand.buffer.has_nan for operand in operands), False
        for operand in operands:
            buffer = operand.buffer
            if not operand.writes or buffer.missing:
                continue
            part = written(operand)
            array = operand.array if part is None else part
            summary = samples.summarize(array) if is_kept else None
            has_nan = bool(summary.nans) if summary else _has_nan(array)
            buffer.has_nan = has_nan or (buffer.has_nan and array.nbytes < buffer.spec.size_bytes)
            began = has_nan and not inherited
            if not (is_kept or began):
                continue
            summary, (steps, thinned) = summary or samples.summarize(array), samples.thinned(array)
            first, self._room = first or began, self._room - thinned.nbytes
            self._recorder.put(
                schema.Sample(
                    self._recorder.next_id(schema.Sample),
                    command_id,
                    buffer.id,
                    now_ps,
                    buffer.spec.dtype.name,
                    str(list(array.shape)),
                    *summary,
                    began,
                    str(steps),
                    thinned.tobytes() if self._room >= 0 else b"",
                )
            )
        return first


def _has_nan(array: Array) -> bool:
    if array.dtype.kind in "biu" or not array.size:
        return False
    if array.dtype.itemsize < 4:  # NumPy compares those slowly
        return bool(samples.summarize(array).nans)
    return math.isnan(array.max())
