"""Constants that change between otherwise equal kernels become scalar parameters.

An optimiser's step size would else give a new program on every step, each to be compiled, tiled and simulated.
"""

import dataclasses
from typing import Any

import numpy as np

from kprof.engine.ir.program import Op, Param, Program


class Constants:
    """Remembers, for each shape of program, its first constants and which of them have differed since."""

    def __init__(self) -> None:
        self._seen: dict[object, list[bytes | None]] = {}

    def generalise(self, program: Program) -> tuple[Program, tuple[Any, ...]]:
        """The program to compile, and the values of the parameters that it has gained."""
        places = [at for at, op in enumerate(program.ops) if op.kind == "const"]
        if not places:
            return program, ()
        ops, given = list(program.ops), [program.ops[at].data for at in places]
        for at in places:
            ops[at] = Op("const", ops[at].dtype)
        fixed = self._seen.setdefault((program.params, program.axes, tuple(ops), program.schedule), [*given])
        if fixed == given:
            return program, ()
        ops, params, values = list(program.ops), list(program.params), list[Any]()
        for nth, (at, data) in enumerate(zip(places, given, strict=True)):
            if fixed[nth] != data:
                fixed[nth], dtype = None, ops[at].dtype
                ops[at] = Op("scalar", dtype, param=len(params))
                params.append(Param(f"c{len(values)}", "scalar", dtype))
                values.append(np.frombuffer(data, dtype.dtype)[0])
        return dataclasses.replace(program, params=tuple(params), ops=tuple(ops)), tuple(values)


def timed_params(program: Program) -> tuple[int, ...]:
    """The numbers that can change a launch's commands: its sizes, and scalars behind a guard or a loop's count."""
    guards = [at for op in program.ops for at in program.conditions(op.guard)]
    deciding = program.cone(*(at for at in (*guards, *program.ends) if not program.from_memory[at]))
    scalars = {program.ops[at].param for at in deciding if program.ops[at].kind == "scalar"}
    return tuple(at for at, param in enumerate(program.params) if param.kind == "size" or at in scalars)
