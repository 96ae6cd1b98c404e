"""Keeping a summary and a sample of what each command writes."""

from collections.abc import Callable, Sequence

from kprof.engine.core.dtypes import Array
from kprof.engine.hcq.buffers import Operand
from kprof.trace import samples, schema
from kprof.trace.writer import Recorder, Writer


class Sampler:
    def __init__(self, recorder: Recorder) -> None:
        self._recorder = recorder
        self._room = samples.BUDGET_BYTES

    def record(
        self,
        command_id: int,
        operands: Sequence[Operand],
        now_ps: int,
        written: Callable[[Operand], Array | None] = lambda _: None,
    ) -> bool:
        """`written` may narrow an operand to the part that was written. Returns whether NaNs began here."""
        if not isinstance(self._recorder, Writer):
            return False
        inherited, first = any(operand.reads and operand.buffer.has_nan for operand in operands), False
        for operand in operands:
            buffer = operand.buffer
            if not operand.writes or buffer.missing:
                continue
            part = written(operand)
            array = operand.array if part is None else part
            summary, (steps, thinned) = samples.summarize(array), samples.thinned(array)
            buffer.has_nan = bool(summary.nans) or (buffer.has_nan and array.nbytes < buffer.spec.size_bytes)
            began = bool(summary.nans) and not inherited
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
