"""A kernel program as text."""

import numpy as np

from kprof.engine.ir.program import Index, Param, Program
from kprof.trace import text


def format_program(program: Program) -> str:
    lines = [f"kernel {program.name}({', '.join(map(_param, program.params))}):"]
    lines += [f"  {_axis(program, at)}" for at, axis in enumerate(program.axes) if axis.kind != "loop"]
    if program.grid:
        lines.append(f"  grid {' × '.join(map(str, program.grid))}")
    for position, op in enumerate(program.ops):
        depth = len(program.loops[position]) - (op.kind in ("loop", "end"))
        lines.append("  " * (depth + 1) + format_op(program, position))
    return "\n".join(map(text.printable, lines))


def format_op(program: Program, position: int) -> str:
    op = program.ops[position]
    args = ", ".join(f"%{arg}" for arg in op.args)
    guard = "" if op.guard is None else f" if %{op.guard}"
    match op.kind:
        case "return" | "end":
            return op.kind
        case "assign":
            return f"%{op.args[0]} <- %{op.args[1]}{guard}"
        case "loop":
            estimate = f" (about {op.index.offset} trips)" if op.index.offset != 0 else ""
            value = f"loop {program.axes[op.counter].name} < {args}{estimate}"
        case "store":
            return f"{_element(program, position)} {op.name}= {args}{guard}"
        case "load":
            value = _element(program, position) + guard
        case "const":
            value = str(np.frombuffer(op.data, op.dtype.dtype)[0])
        case "scalar":
            value = program.params[op.param].name
        case "index":
            value = _index(program, op.index)
        case "wrap":
            value = f"{op.name or op.kind}({args}, {op.index.offset})"
        case "scan" | "sort":
            value = f"{op.kind}({args}){op.name and f' by {op.name}'} along {program.axes[op.counter].name}"
        case "within":
            value = f"0 <= {_index(program, op.index)} < {args}"
        case "reduce" | "contract" | "blend" | "logsumexp":
            value = f"{op.name or op.kind}({args}) over {', '.join(program.axes[a].name for a in op.axes)}"
        case _:
            value = f"{op.name or op.kind}({args})"
    return f"%{position}: {op.dtype} = {value}"


def _axis(program: Program, position: int) -> str:
    axis = program.axes[position]
    extent = f"{axis.extent}" if axis.per == 1 else f"ceil({axis.extent} / {axis.per})"
    bound = f" on {program.bindings[position]}" if position in program.bindings else ""
    cut = f" in tiles of {program.cuts[position]}" if position in program.cuts else ""
    return f"{'lanes' if axis.kind == 'lane' else 'axis'} {axis.name} < {extent}{bound}{cut}"


def _param(param: Param) -> str:
    if param.kind == "buffer":
        return f"{param.name}: {param.dtype}[{'?' if param.length is None else param.length}]"
    return f"{param.name}: {'size' if param.kind == 'size' else param.dtype}"


def _element(program: Program, position: int) -> str:
    op = program.ops[position]
    where = _index(program, op.index)
    if op.shift is not None:
        where = f"%{op.shift}" if op.index == Index() else f"{where} + %{op.shift}"
    return f"{program.params[op.param].name}[{where}]"


def _index(program: Program, index: Index) -> str:
    parts = [f"{'' if stride == 1 else f'{stride}*'}{program.axes[axis].name}" for axis, stride in index.terms]
    if index.offset != 0 or not parts:
        parts.append(str(index.offset))
    return " + ".join(parts)
