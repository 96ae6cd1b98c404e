"""Running a whole kernel program on NumPy arrays."""

import numbers
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from kprof.engine.core import symbolic
from kprof.engine.core.errors import ProgramError
from kprof.engine.ir.evaluator import Evaluator, Values, sizes_of
from kprof.engine.ir.program import Program
from kprof.engine.ir.verifier import verify


def run(program: Program, *args: Any) -> None:
    """Run a program on the host. Buffers are contiguous NumPy arrays, and are written in place."""
    verify(program)
    check_arguments(program, args)
    for param, arg in zip(program.params, args, strict=True):
        if param.kind == "buffer" and not (isinstance(arg, np.ndarray) and arg.flags.c_contiguous):
            raise ProgramError(f"kernel {program.name}: {param.name} must be a contiguous NumPy array")
    begin(program, [arg.reshape(-1) if isinstance(arg, np.ndarray) else arg for arg in args])()


def check_arguments(program: Program, args: Sequence[Any]) -> None:
    """Check the count, types and lengths of arguments. A buffer is anything with a dtype and a size."""

    def wrong(problem: str) -> ProgramError:
        return ProgramError(f"kernel {program.name}: {problem}")

    if len(args) != len(program.params):
        names = ", ".join(param.name for param in program.params)
        raise wrong(f"it takes {len(program.params)} arguments ({names}), and was given {len(args)}")
    pairs = list(zip(program.params, args, strict=True))
    for param, arg in pairs:
        wanted = numbers.Real if param.dtype.kind == "f" else numbers.Integral
        if param.kind != "buffer" and (not isinstance(arg, wanted) or (param.kind == "size" and arg < 0)):
            raise wrong(f"{param.name} must be a {'size' if param.kind == 'size' else param.dtype}, not {arg!r}")
    for param, arg in pairs:
        if param.kind != "buffer":
            continue
        if param.dtype != getattr(arg, "dtype", None):
            given = getattr(arg, "dtype", type(arg).__name__)
            raise wrong(f"{param.name} must be a buffer of {param.dtype}, not {given}")
        length = None if param.length is None else symbolic.value(param.length, sizes_of(program, args))
        if length is not None and symbolic.value(arg.size) != length:
            raise wrong(f"{param.name} must have {length} elements, not {arg.size}")


def begin(program: Program, args: Sequence[Any]) -> Callable[[], None]:
    """Run a verified program up to its last stores, and return a function that carries those out.

    A launch reads when it starts and writes when it ends, so that a missing wait shows in the values.
    """
    evaluator = Evaluator(program, args)
    box = [range(extent) for extent in program.extents(sizes_of(program, args))]
    ops = program.ops[:-1]
    tail = max((at + 1 for at, op in enumerate(ops) if op.kind != "store"), default=0)
    last_use = {operand: at for at, op in enumerate(ops) for operand in op.operands}
    stores = [at for at, op in enumerate(ops) if op.kind == "store"]
    values: Values = {}

    with np.errstate(all="ignore"):
        for at, op in enumerate(ops[:tail]):
            if op.kind == "store":
                evaluator.store(at, values, box)
            else:
                values[at] = evaluator.evaluate(at, values, box)
                if op.kind == "load" and stores and last_use.get(at, at) >= stores[0]:
                    values[at] = values[at].copy()  # it is a view, and memory may change before its last use
            for operand in op.operands:
                if last_use[operand] == at:
                    values.pop(operand, None)

    def finish() -> None:
        for at in range(tail, len(ops)):
            evaluator.store(at, values, box)

    return finish
