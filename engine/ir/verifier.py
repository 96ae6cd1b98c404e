"""The rules that every kernel program keeps. Whatever reads a program may rely on them."""

from collections import Counter
from collections.abc import Iterator

from kprof.engine.core import ops, symbolic
from kprof.engine.core.dtypes import BOOL, I64, accumulator
from kprof.engine.core.errors import ProgramError
from kprof.engine.core.site import describe
from kprof.engine.core.symbolic import Size
from kprof.engine.ir.program import (
    ACROSS,
    DIMENSIONS,
    EFFECTS,
    GUARDED,
    PRODUCTS,
    SOFTMAXES,
    Bind,
    Cut,
    Grid,
    Op,
    Program,
)
from kprof.engine.ir.races import races
from kprof.trace import text

_ARITY = {"const": 0, "scalar": 0, "index": 0, "load": 0, "return": 0, "contract": 2, "assign": 2, "check": 2}
_ARITY |= dict.fromkeys(("store", "cast", "wrap", "reduce", "variable", "read", "loop", "end", *ACROSS), 1)
_ARITY |= {"within": 1, "logsumexp": 1, "log_total": 1, "blend": 2}
_KEEP_TYPE = ("store", "reduce", "logsumexp", "variable", "read", "assign", *ACROSS)
_NAMES = {"cast": ("", "bitcast"), "wrap": ("", "bound"), "store": ("", *ops.REDUCTIONS)}
_NAMES |= dict.fromkeys(("reduce", "scan"), tuple(ops.REDUCTIONS))

Problem = tuple[int | None, str]  # the op at fault, if there is one, and the rest of the sentence


def verify(program: Program) -> None:
    """Raise `ProgramError` for the first broken rule, naming the op and the user's line. A pass is remembered."""
    if not isinstance(program, Program):
        raise ProgramError(f"expected a program, as a builder's finish() gives it, not {type(program).__name__}")
    if "verified" not in program.memo:
        for position, problem in _problems(program):
            raise diagnostic(program, problem, position)
        program.memo["verified"] = True


def diagnostic(program: Program, problem: str, position: int | None = None) -> ProgramError:
    if position is not None:
        op, line = program.ops[position], program.line(position)
        problem = f"op %{position} ({op.name or op.kind}){f' at {describe(line)}' if line else ''} {problem}"
    return ProgramError(text.printable(f"kernel {program.name}: {problem}"))


def _problems(program: Program) -> Iterator[Problem]:
    """Each check may assume that those before it passed: only the first problem is ever drawn."""
    yield from ((None, problem) for problem in _declaration_problems(program))
    yield from _limit_problems(program)
    for position, op in enumerate(program.ops):
        yield from ((position, problem) for problem in _op_problems(program, position, op))
    if not program.ops or program.ops[-1].kind != "return":
        yield (len(program.ops) - 1, "is last: it does not end with a return") if program.ops else (None, "it is empty")
    for position in program.ends:
        yield from _loop_problems(program, position)
    yield from _schedule_problems(program)
    yield from races(program)


def _declaration_problems(program: Program) -> Iterator[str]:
    for what, names in (("parameter", program.params), ("axis", program.axes)):
        for name, count in Counter(item.name for item in names).items():
            if count > 1:
                yield f"the {what} name {name!r} is used twice"
    for param in program.params:
        yield from (f"{param.name} {problem}" for problem in _size_problems(program, param.length or 0))
        if isinstance(param.length, int) and param.length < 0:
            yield f"{param.name} has a negative length"
    for axis in program.axes:
        yield from (f"axis {axis.name} {problem}" for problem in _size_problems(program, axis.extent))
        if axis.per < 1 or (isinstance(axis.extent, int) and axis.extent < 0):
            yield f"axis {axis.name} has a negative extent or step"
        if axis.kind != "plain" and not (isinstance(axis.extent, int) and axis.extent > 0 and axis.per == 1):
            yield f"the {axis.kind} axis {axis.name} needs a fixed extent"


def _limit_problems(program: Program) -> Iterator[Problem]:
    if (limits := program.limits) is None:
        return
    if len(program.ops) > limits.ops:
        yield limits.ops, f"passes the limit of {limits.ops} ops"
    for position, loops in enumerate(program.loops):
        if len(loops) > limits.loop_depth:
            yield position, f"passes the limit of {limits.loop_depth} on the depth of loops"
    if len(program.params) > limits.params:
        first = next((at for at, op in enumerate(program.ops) if op.param >= limits.params), None)
        yield first, f"passes the limit of {limits.params} parameters, with {program.params[limits.params].name}"
    threads = 1
    for at, axis in enumerate(program.axes):
        extent = axis.extent if isinstance(axis.extent, int) else 1
        threads *= extent if program.bindings.get(at, "").startswith("thread") else 1
        lanes = extent if axis.kind == "lane" else 0
        for what, count in (("axes", at + 1), ("threads", threads), ("lanes", lanes)):
            if count > (limit := getattr(limits, what)):
                yield _first_use(program, at), f"passes the limit of {limit} {what}: axis {axis.name} makes {count}"


def _schedule_problems(program: Program) -> Iterator[Problem]:
    placed: set[int] = set()
    dimensions: set[str] = set()
    for entry in program.schedule:
        if isinstance(entry, Grid):
            if min(entry.shape) < 1:
                yield None, f"the grid {entry.shape} has no programs"
            continue
        if not 0 <= entry.axis < len(program.axes):
            yield None, f"the schedule names axis {entry.axis}, which does not exist"
        for problem in _placement_problems(program, entry, placed, dimensions):
            position, subject = _first_use(program, entry.axis), f"axis {program.axes[entry.axis].name} {problem}"
            yield position, subject if position is None else f"uses a misplaced axis: {subject}"
        placed.add(entry.axis)
        dimensions.update([entry.dimension] if isinstance(entry, Bind) else [])


def _placement_problems(program: Program, entry: Bind | Cut, placed: set[int], dimensions: set[str]) -> Iterator[str]:
    if (kind := program.axes[entry.axis].kind) != "plain":
        yield f"is a {kind} axis, which cannot be bound or tiled"
    if entry.axis in placed:
        yield "is bound twice" if entry.axis not in program.cuts else "has a tile already, from its binding"
    if isinstance(entry, Cut):
        if entry.length < 1:
            yield f"cannot have tiles of {entry.length}"
    elif entry.dimension not in DIMENSIONS:
        yield f"is bound to {entry.dimension!r}, which is not one of {', '.join(DIMENSIONS)}"
    elif entry.dimension in dimensions:
        yield f"is the second to be bound to {entry.dimension}"
    elif entry.dimension.startswith("grid") and entry.axis in program.reduced:
        yield f"is reduced over, so it cannot be spread over {entry.dimension}"


def _first_use(program: Program, axis: int) -> int | None:
    return next((at for at, op in enumerate(program.ops) if axis in op.axes or axis in dict(op.index.terms)), None)


def _op_problems(program: Program, position: int, op: Op) -> Iterator[str]:
    arity = ops.ELEMENTWISE[op.name].arity if op.kind == "map" and op.name in ops.ELEMENTWISE else _ARITY.get(op.kind)
    if arity is None or op.name not in _NAMES.get(op.kind, (op.name,)):
        yield "is not an op"
    if len(op.args) != arity:
        yield f"takes {arity} operands, not {len(op.args)}"
    if op.guard is not None and op.kind not in GUARDED:
        yield "cannot have a guard"
    yield from _operand_problems(program, position, op)
    yield from _axis_problems(program, position, op)
    for size in (op.index.offset, *(stride for _, stride in op.index.terms)):
        yield from _size_problems(program, size)
    if op.kind == "return" and position != len(program.ops) - 1:
        yield "is not the last op"
    if op.kind == "return" and program.loops[position]:
        yield "is in a loop that has no end"
    if op.kind == "end" and program.loops[position][-1:] != op.args:
        yield "does not close the innermost loop"
    if op.kind in ("load", "store", "scalar"):
        yield from _param_problems(program, op)
    yield from _type_problems(program, op)


def _operand_problems(program: Program, position: int, op: Op) -> Iterator[str]:
    for nth, operand in enumerate(op.operands):
        if not 0 <= operand < position or program.ops[operand].kind in EFFECTS:
            yield f"uses %{operand}, which is not a value defined before it"
        if (program.ops[operand].kind == "variable") != (nth == 0 and op.kind in ("read", "assign")):
            yield f"cannot use %{operand}: `read` and `assign` take a variable first, and nothing else takes one"
        if any(loop not in program.loops[position] for loop in program.loops[operand]):
            made = describe(program.line(operand))
            yield f"uses %{operand}, from {made}, after the end of its loop; carry it out in a variable"


def _axis_problems(program: Program, position: int, op: Op) -> Iterator[str]:
    used = [axis for axis, _ in op.index.terms]
    for axis in (*op.axes, *used):
        if not 0 <= axis < len(program.axes):
            yield f"uses axis {axis}, which does not exist"
    if op.kind == "loop" and [program.axes[axis].kind for axis in used] != ["loop"]:
        yield "needs one loop axis for its counter"
    if op.kind in ACROSS and [program.axes[axis].kind for axis in used] != ["lane"]:
        yield "needs one lane axis to run along"
    counters = [program.ops[loop].counter for loop in program.loops[position]]
    if len(set(counters)) < len(counters):
        yield "counts on the axis of a loop around it"
    for axis in used:
        if program.axes[axis].kind == "loop" and axis not in counters:
            yield f"uses the counter {program.axes[axis].name} after the end of its loop"
    kinds = [program.axes[axis].kind for axis in op.axes]
    if bool(kinds) != (op.kind in ("reduce", "contract", *SOFTMAXES)):
        yield "has axes to run over" if kinds else "has no axis to run over"
    if kinds != ["lane"] and any(kind != "plain" for kind in kinds):
        yield "must run over plain axes, or over one vector's lanes"
    if kinds != ["lane"] and op.axes not in ((), program.reduced):
        yield "runs over other axes than the program's first reduction"


def _loop_problems(program: Program, loop: int) -> Iterator[Problem]:
    for axis in program.spans[loop]:
        if axis not in program.free:
            yield loop, f"has a count that differs within a thread, along {program.axes[axis].name}"
    if program.from_memory[loop] and program.ops[loop].index.offset == 0:
        yield loop, "has a count that comes from memory; give `estimate=`, the number of trips to simulate"
    if program.spans[loop] or program.from_memory[loop]:
        for at in range(loop, program.ends[loop]):
            if program.ops[at].kind in GUARDED and loop not in program.conditions(program.ops[at].guard):
                yield at, f"needs %{loop} in its guard, since that loop's count is not the same for all threads"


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
    elif op.kind == "loop" and (types[0] is not I64 or op.dtype is not BOOL):
        yield f"needs a count of type i64, not {listed}"
    elif (op.kind in _KEEP_TYPE and any(dtype is not op.dtype for dtype in types)) or (
        op.kind in PRODUCTS
        and not (
            op.dtype in (types[1], accumulator(types[1])) and types[0] is (op.dtype if op.kind == "blend" else types[1])
        )
    ):
        yield f"needs {op.dtype}, and was given {listed}"
    elif op.kind == "log_total" and program.ops[op.args[0]].kind != "blend":
        yield "needs a blend"
    elif op.kind == "within" and (types[0] is not I64 or op.dtype is not BOOL):
        yield f"makes bool from a length of type i64, not {op.dtype} from {listed}"
    elif op.kind == "wrap" and (types[0].kind not in "iu" or op.dtype is not I64):
        yield f"turns an integer into i64, not {listed} into {op.dtype}"
    elif op.kind == "check" and types != (op.dtype, BOOL):
        yield f"needs {op.dtype} and bool, and was given {listed}"
    elif op.kind == "sort" and op.dtype is not I64:
        yield f"sorts i64, not {listed}"
    elif op.name == "bitcast" and (types[0].itemsize != op.dtype.itemsize or BOOL in (*types, op.dtype)):
        yield f"cannot make {op.dtype} from the bits of {listed}"
    elif op.kind == "const" and len(op.data) != op.dtype.itemsize:
        yield f"holds {len(op.data)} bytes, which is no {op.dtype}"


def _size_problems(program: Program, size: Size) -> Iterator[str]:
    for atom in symbolic.atoms(size):
        if not any(param.kind == "size" and param.name == atom.name for param in program.params):
            yield f"uses the size {atom.name!r}, which is not a parameter"
