"""The DMAs of a generated kernel, aimed at the memory that its arguments are mapped to."""

from collections.abc import Mapping

from kprof.engine.compiler.geometry import Geometry
from kprof.engine.hcq.buffers import Operand
from kprof.engine.ir.evaluator import Box
from kprof.engine.sim.port import Port
from kprof.engine.sim.scratchpad import Slot


class Transfers:
    def __init__(self, geometry: Geometry, buffers: Mapping[int, Operand]) -> None:
        self._geometry = geometry
        self._places = {at: (position, each.mapping.hbm) for position, (at, each) in enumerate(buffers.items())}
        self.key = tuple(self._places.values())

    def __call__(self, port: Port, position: int, box: Box, slot: Slot | None, size_bytes: int, run_bytes: int) -> None:
        op = self._geometry.program.ops[position]
        arg, hbm = self._places[op.param]
        offset = self._geometry.offset_bytes(position, box)
        port.transfer(op.kind == "store", slot, hbm, arg, offset, size_bytes, run_bytes)
