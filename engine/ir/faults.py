"""Finding a kernel's bad indexes when it cannot run, because only some of its buffers have values."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from kprof.engine.ir.evaluator import Evaluator, Values, sizes_of
from kprof.engine.ir.program import Program

_FAULTING = ("wrap", "check")
_MOST_ELEMENTS = 1 << 24  # of one value; a run without values must stay small


def can_fault(program: Program) -> bool:
    return bool(_deciders(program))


def check_known(program: Program, args: Sequence[Any]) -> None:
    """Raise the fault of any `wrap` or `check` that the known buffers decide. `args` has `None` for the others."""
    ops, extents = program.ops, program.extents(sizes_of(program, args))
    evaluator, box = Evaluator(program, args), [range(extent) for extent in extents]
    values: Values = {}

    def is_known(at: int) -> bool:
        is_small = math.prod(extents[axis] for axis in program.spans[at]) <= _MOST_ELEMENTS
        return is_small and (ops[at].kind != "load" or args[ops[at].param] is not None)

    for position, cone in _deciders(program).items() if all(extents) else ():
        if all(map(is_known, cone)):
            with np.errstate(all="ignore"):
                for at in (at for at in cone if at not in values):
                    evaluator.run(at, values, box)
            if ops[position].kind == "check":
                evaluator.check(position, values[ops[position].args[1]])


def _deciders(program: Program) -> dict[int, list[int]]:
    """For each op that may fault, the ops that decide it, if those follow from the buffers as they are at the start."""
    if "deciders" not in program.memo:
        ops, stored = program.ops, program.accessed("store")
        roots = {at: op.args[1] if op.kind == "check" else at for at, op in enumerate(ops) if op.kind in _FAULTING}
        cones = {at: program.cone(root) for at, root in roots.items()}
        changing = {
            at
            for at, op in enumerate(ops)
            if program.loops[at] or op.kind == "variable" or (op.kind == "load" and op.param in stored)
        }
        program.memo["deciders"] = {at: cone for at, cone in cones.items() if changing.isdisjoint((at, *cone))}
    found: dict[int, list[int]] = program.memo["deciders"]
    return found
