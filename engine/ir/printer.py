"""A kernel program as text."""

import numpy as np

from kprof.engine.ir.program import Index, Param, Program


def format_program(program: Program) -> str:
    lines = [f"kernel {program.name}({', '.join(map(_param, program.params))}):"]
    for position, axis in enumerate(program.axes):
        extent = f"{axis.extent}" if axis.per == 1 else f"ceil({axis.extent} / {axis.per})"
        bound = "".join(f" on {dimension}" for which, dimension in program.schedule if which == position)
        lines.append(f"  axis {axis.name} < {extent}{bound}")
    lines += [f"  {format_op(program, position)}" for position in range(len(program.ops))]
    return "\n".join(lines)


def format_op(program: Program, position: int) -> str:
    op = program.ops[position]
    args = ", ".join(f"%{arg}" for arg in op.args)
    guard = "" if op.guard is None else f" if %{op.guard}"
    match op.kind:
        case "return":
            return "return"
        case "store":
            return f"{_element(program, position)} = {args}{guard}"
        case "load":
            value = _element(program, position) + guard
        case "const":
            value = str(np.frombuffer(op.data, op.dtype.dtype)[0])
        case "scalar":
            value = program.params[op.param].name
        case "index":
            value = _index(program, op.index)
        case "wrap":
            value = f"wrap({args}, {op.index.offset})"
        case "reduce" | "contract":
            value = f"{op.name or op.kind}({args}) over {', '.join(program.axes[a].name for a in op.axes)}"
        case _:
            value = f"{op.name or op.kind}({args})"
    return f"%{position}: {op.dtype} = {value}"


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
