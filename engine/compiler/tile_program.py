"""One program of a generated kernel: the function that a greenlet runs to issue its PE commands."""

import itertools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from kprof.engine.compiler.geometry import Geometry
from kprof.engine.compiler.lowering import Phase
from kprof.engine.compiler.tiling import Tiling
from kprof.engine.core.ops import ELEMENTWISE, REDUCTIONS
from kprof.engine.ir.evaluator import Box, Evaluator, Values
from kprof.engine.sim.port import Port
from kprof.engine.sim.scratchpad import Slot

#: Issues the DMA of a load or a store: its position, its box, its slot, its bytes, and those of each run.
Move = Callable[[Port, int, Box, Slot | None, int, int], None]


class TileProgram:
    """With `values` it computes each tile as it goes; without, only the guards that decide what is moved.

    The commands are the same either way.
    """

    def __init__(self, geometry: Geometry, tiling: Tiling, evaluator: Evaluator, move: Move, values: bool) -> None:
        self._geometry, self._tiling, self._evaluator, self._move = geometry, tiling, evaluator, move
        self._program = program = geometry.program
        self._guards = {op.guard for op in program.ops if op.guard is not None and not program.from_memory[op.guard]}
        self._computed = set(range(len(program.ops)) if values else program.cone(*self._guards))

    def __call__(self, port: Port, number: int, part: Box) -> None:
        """Run one of the programs that cover `part`, which is all of the axes or one cube's share of them."""
        slots: dict[int, Slot] = {}
        values: Values = {}
        box = self._box(number, part)
        for phase in self._tiling.phases:
            for chunk in self._chunks(box) if phase.chunked else (box,):
                self._run(port, phase, chunk, slots, values)
            sink = phase.steps[-1].op
            if phase.chunked and sink in values:
                values[sink] = values[sink].astype(self._program.ops[sink].dtype.dtype)
            _drop(phase.drops, slots, values)

    def _box(self, number: int, whole: Box) -> list[range]:
        box = list(whole)
        for axis in reversed(self._tiling.grid):
            length = self._tiling.tile[axis]
            number, part = divmod(number, -(-len(box[axis]) // length))
            box[axis] = box[axis][part * length : (part + 1) * length]
        return box

    def _chunks(self, box: list[range]) -> Iterator[list[range]]:
        inner, tile = self._program.reduced, self._tiling.tile
        for starts in itertools.product(*(range(0, len(box[axis]), tile[axis]) for axis in inner)):
            part = list(box)
            for axis, start in zip(inner, starts, strict=True):
                part[axis] = box[axis][start : start + tile[axis]]
            yield part

    def _run(self, port: Port, phase: Phase, box: Box, slots: dict[int, Slot], values: Values) -> None:
        tile = [len(part) for part in box]
        for position, drops in phase.steps:
            if not self._geometry.immediate[position]:
                self._issue(port, position, box, tile, slots, values)
            if position in self._computed:
                self._compute(position, phase.chunked, box, values)
            _drop(drops, slots, values)

    def _issue(
        self, port: Port, position: int, box: Box, tile: Sequence[int], slots: dict[int, Slot], values: Values
    ) -> None:
        geometry, op = self._geometry, self._program.ops[position]
        operands = [slots[operand] for operand in op.operands if operand in slots]
        if op.kind == "store":
            self._transfer(port, position, box, tile, slots.get(op.args[0]), operands, values)
            return
        total = slots.get(position) if op.axes else None  # what the chunks before have added up to
        if op.kind == "contract" and total is not None:
            result, operands = total, [*operands, total]
        else:
            shape = tuple(tile[axis] for axis in self._program.spans[position])
            result = port.reserve(geometry.slot_bytes(position, tile), shape, op.dtype)
        if op.kind == "load":
            self._transfer(port, position, box, tile, result, operands, values)
        elif op.kind == "contract":
            port.gemm(operands, result, *geometry.gemm_shape(position, tile), op.dtype.itemsize)
        else:
            port.math(
                op.name or op.kind, operands, result, *geometry.work(position, tile), op.axes[0] if op.axes else -1
            )
            if total is not None:
                port.math(
                    REDUCTIONS[op.name], (total, result), result, geometry.elements(position, tile), op.dtype.itemsize
                )
        slots[position] = result

    def _transfer(
        self,
        port: Port,
        position: int,
        box: Box,
        tile: Sequence[int],
        slot: Slot | None,
        operands: list[Slot],
        values: Values,
    ) -> None:
        geometry, op = self._geometry, self._program.ops[position]
        for operand in operands:
            port.use(operand)
        elements = geometry.elements(position, tile)
        if op.guard in self._guards:
            elements = elements * int(np.count_nonzero(values[op.guard])) // max(1, values[op.guard].size)
        if elements:
            size_bytes = elements * op.dtype.itemsize
            self._move(port, position, box, slot, size_bytes, min(size_bytes, geometry.run_bytes(position, tile)))

    def _compute(self, position: int, chunked: bool, box: Box, values: Values) -> None:
        op, evaluator = self._program.ops[position], self._evaluator
        if op.axes and chunked:
            part = evaluator.partial(position, values, box)
            combine = ELEMENTWISE[REDUCTIONS[op.name or "sum"]].compute
            values[position] = np.asarray(combine(values[position], part)) if position in values else part
        else:
            evaluator.run(position, values, box)
            if op.kind == "load":
                values[position] = values[position].copy()


def _drop(dead: tuple[int, ...], slots: dict[int, Slot], values: Values) -> None:
    for position in dead:
        slots.pop(position, None)
        values.pop(position, None)
