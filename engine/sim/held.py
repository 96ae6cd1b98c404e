"""What the values of all kernel languages have in common."""

from typing import Any

from kprof.engine.core.dtypes import Array, DType
from kprof.engine.sim.marks.codes import Marks
from kprof.engine.sim.scratchpad import Shape, Slot


class Held:
    """A value of a running kernel, as the debugger and the checks read it."""

    __slots__ = ()
    shape: Shape
    dtype: Any  # the language's own, which has a `kind` and an `itemsize`
    _data: Array | None
    _slot: Slot | None
    _marks: Marks | None

    @property
    def _engine_dtype(self) -> DType:
        return self.dtype  # type: ignore[no-any-return]
