"""The rules that every kernel program keeps. Whatever reads a program may rely on them."""

from collections import Counter
from collections.abc import Iterator

from kprof.engine.core import ops, symbolic
from kprof.engine.core.dtypes import BOOL, I64
from kprof.engine.core.errors import ProgramError
from kprof.engine.core.site import describe
from kprof.engine.core.symbolic import Size
from kprof.engine.ir.program import DIMENSIONS, Op, Program

_ARITY = {"const": 0, "scalar": 0, "index": 0, "load": 0, "return": 0}
_ARITY |= {"store": 1, "cast": 1, "wrap": 1, "reduce": 1, "contract": 2}


def verify(program: Program) -> None:
    """Raise `ProgramError` for the first broken rule, naming the op and the user's line."""
    for problem in _program_problems(program):
        raise ProgramError(f"kernel {program.name}: {problem}")
    for position, op in enumerate(program.ops):
        for problem in _op_problems(program, position, op):
            line = program.line(position)
            where = f" at {describe(line)}" if line else ""
            raise ProgramError(f"kernel {program.name}: op %{position} ({op.name or op.kind}){where} {problem}")


def _program_problems(program: Program) -> Iterator[str]:
    for what, names in (("parameter", program.params), ("axis", program.axes)):
        for name, count in Counter(item.name for item in names).items():
            if count > 1:
                yield f"the {what} name {name!r} is used twice"
    for axis in program.axes:
        yield from (f"axis {axis.name} {problem}" for problem in _size_problems(program, axis.extent))
        if axis.per < 1 or (isinstance(axis.extent, int) and axis.extent < 0):
            yield f"axis {axis.name} has a negative extent or step"
    for at, (position, dimension) in enumerate(program.schedule):
        if not 0 <= position < len(program.axes):
            yield f"the schedule binds axis {position}, which does not exist"
        name = program.axes[position].name
        if dimension not in DIMENSIONS:
            yield f"axis {name} is bound to {dimension!r}, which is not one of {', '.join(DIMENSIONS)}"
        if any(position == earlier for earlier, _ in program.schedule[:at]):
            yield f"axis {name} is bound twice"
        if any(dimension == earlier for _, earlier in program.schedule[:at]):
            yield f"two axes are bound to {dimension}"
        if dimension.startswith("grid") and position in program.reduced:
            yield f"axis {name} is reduced over, so it cannot be spread over {dimension}"
    if not program.ops or program.ops[-1].kind != "return":
        yield "it does not end with a return"


def _op_problems(program: Program, position: int, op: Op) -> Iterator[str]:
    """Each check may assume that those before it passed: only the first problem is ever drawn."""
    arity = ops.ELEMENTWISE[op.name].arity if op.name in ops.ELEMENTWISE else _ARITY.get(op.kind)
    if arity is None or (op.kind == "reduce" and op.name not in ops.REDUCTIONS):
        yield "is not an op"
    if len(op.args) != arity:
        yield f"takes {arity} operands, not {len(op.args)}"
    for operand in op.operands:
        if not 0 <= operand < position or program.ops[operand].kind in ("store", "return"):
            yield f"uses %{operand}, which is not a value defined before it"
    for axis in (*op.axes, *(axis for axis, _ in op.index.terms)):
        if not 0 <= axis < len(program.axes):
            yield f"uses axis {axis}, which does not exist"
    for size in (op.index.offset, *(stride for _, stride in op.index.terms)):
        yield from _size_problems(program, size)
    if op.kind == "return" and position != len(program.ops) - 1:
        yield "is not the last op"
    if op.axes not in ((), program.reduced):
        yield "runs over other axes than the program's first reduction"
    if op.kind in ("load", "store", "scalar"):
        yield from _param_problems(program, op)
    yield from _type_problems(program, op)


def _param_problems(program: Program, op: Op) -> Iterator[str]:
    wanted = "scalar" if op.kind == "scalar" else "buffer"
    if not 0 <= op.param < len(program.params) or program.params[op.param].kind != wanted:
        yield f"needs a {wanted} parameter"
    param = program.params[op.param]
    if op.dtype is not param.dtype:
        yield f"has type {op.dtype}, but {param.name} holds {param.dtype}"


def _type_problems(program: Program, op: Op) -> Iterator[str]:
    types = tuple(program.ops[arg].dtype for arg in op.args)
    listed = " and ".join(map(str, types))
    if op.guard is not None and program.ops[op.guard].dtype is not BOOL:
        yield f"has a guard of type {program.ops[op.guard].dtype}, not bool"
    if op.shift is not None and program.ops[op.shift].dtype is not I64:
        yield f"has an index of type {program.ops[op.shift].dtype}, not i64"
    if op.kind == "map":
        try:
            fits = ops.signature(op.name, *types) == (*types, op.dtype)
        except TypeError:
            fits = False
        if not fits:
            yield f"cannot make {op.dtype} from {listed}; cast the operands first"
    elif op.kind in ("store", "reduce", "contract") and any(dtype is not op.dtype for dtype in types):
        yield f"needs {op.dtype}, and was given {listed}"
    elif op.kind == "wrap" and (types[0].kind not in "iu" or op.dtype is not I64):
        yield f"turns an integer into i64, not {listed} into {op.dtype}"
    elif op.kind == "const" and len(op.data) != op.dtype.itemsize:
        yield f"holds {len(op.data)} bytes, which is no {op.dtype}"


def _size_problems(program: Program, size: Size) -> Iterator[str]:
    for atom in symbolic.atoms(size):
        if not any(param.kind == "size" and param.name == atom.name for param in program.params):
            yield f"uses the size {atom.name!r}, which is not a parameter"
