"""Where a mark becomes a finding."""

from collections.abc import Callable, Iterable, Iterator
from functools import partial

import numpy as np

from kprof.engine.core.dtypes import Array
from kprof.engine.sim.marks.codes import SOUND, Explanation, Kind, Marks, Sink, lane_at
from kprof.engine.sim.port import Port
from kprof.engine.sim.scratchpad import Shape
from kprof.trace import text

IN_ADDRESSES: tuple[Kind, ...] = ("undefined-read", "overflow")
IN_STORES: tuple[Kind, ...] = ("undefined-read", "nan")
IN_BRANCHES: tuple[Kind, ...] = ("undefined-read",)

Cause = Callable[[Sink], Explanation]


def faults(
    marks: Marks | None, kinds: Iterable[Kind], shape: Shape = (), active: Array | None = None
) -> Iterator[tuple[Kind, Shape, Cause]]:
    """The first thing of each kind that is wrong with the active lanes of a value, and the lane that has it now."""
    for kind in kinds:
        if marks and (mark := marks.get(kind)):
            codes = mark.codes if active is None else np.where(active, mark.codes, SOUND)
            if codes.shape != shape:
                codes = np.broadcast_to(codes, np.broadcast_shapes(codes.shape, shape))
            if (first := codes.item(at := int(codes.argmin()))) != SOUND:
                origin, lane = mark.source(first)
                yield kind, lane_at(at, codes.shape) if codes.size > 1 else (), partial(origin.explain, lane)


def report(port: Port, kind: Kind, explanation: Explanation) -> None:
    message, hint, (line, *others) = explanation
    if port.checks is not None:
        port.checks.report(port.actor()._replace(line=line), kind, lambda: text.printable(message), hint, others)
