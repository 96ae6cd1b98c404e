"""Running a host function with no compiler.

Each op becomes a step: a closure that updates the call's registers, one for each op, and returns the position
of the next step. Calls, returns and failed checks return `~position` instead, and `run` deals with them on a
stack of its own.
"""

import ctypes
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from kprof.engine.core.dtypes import I64, DType
from kprof.engine.host import numbers, symbols
from kprof.engine.host.ir import Number, Op, Traced
from kprof.engine.host.program import Failure, Program

Registers = list[Any]
Step = Callable[[Registers], int]
Watch = Callable[[int, int, bool], None]  # told the address and size of each access, and whether it is a store

_FRAME = -1  # the last register holds the frame's address
#: The process's memory, indexed by address. Only the ops that check an access keep it safe, just as in C.
_MEMORY = memoryview((ctypes.c_char * sys.maxsize).from_address(0)).cast("B")


class _Code(NamedTuple):
    ops: tuple[Op, ...]
    steps: list[Step]
    start: int
    constants: Registers  # the registers after the inputs, as a call finds them


class Interpreter:
    def __init__(self, program: Program, watch: Watch | None = None) -> None:
        self._code = {key: _Translator(program, function).code(watch) for key, function in program.functions.items()}
        self._entry = self._code[program.entry.fingerprint]

    def run(self, inputs: list[Number], frame: int) -> Number | Failure | None:
        stack: list[tuple[_Code, Registers, int]] = []
        code = self._entry
        registers, at = [*inputs, *code.constants, frame], code.start
        while True:
            steps = code.steps
            while at >= 0:
                at = steps[at](registers)
            op = code.ops[~at]
            operands: Registers = [registers[arg] for arg in op.args]
            if op.kind == "call":
                stack.append((code, registers, ~at))
                code = self._code[op.data.fingerprint]
                registers, at = [*operands, *code.constants, frame], code.start
            elif op.kind == "return":
                result = operands[0] if operands else None
                if not stack:
                    return result
                code, registers, call = stack.pop()
                registers[call], at = result, call + 1
            else:
                return Failure([*(call for _, _, call in stack), ~at], operands)


class _Translator:
    """Makes the steps of one function. The method for a kind of op takes its position and the next step's."""

    def __init__(self, program: Program, function: Traced) -> None:
        self._program, self._ops = program, function.ops
        self._storage = program.storage[function.fingerprint]
        self._ends = {op.args[0]: position for position, op in enumerate(function.ops) if op.kind == "end"}
        self._idle = ("input", "const", "patch") if function is program.entry else ("input", "const")
        self._after = [0] * len(function.ops)  # for each position, the next one with something to do

    def code(self, watch: Watch | None) -> _Code:
        ops, following = self._ops, len(self._ops)
        for position in reversed(range(len(ops))):
            self._after[position] = following
            op = ops[position]
            if op.kind not in self._idle and not (op.kind == "end" and ops[op.args[0]].kind == "when"):
                following = position
        steps = [
            getattr(self, "_skip" if op.kind in self._idle else f"_{op.kind}")(op, position, self._after[position])
            for position, op in enumerate(ops)
        ]
        for position, op in enumerate(ops):
            if watch and op.kind in ("load", "store"):
                steps[position] = _watched(steps[position], op, self._type(position).itemsize, watch)
        constants = [op.data if op.kind == "const" else None for op in ops if op.kind != "input"]
        return _Code(ops, steps, following, constants)

    def _type(self, position: int) -> DType:
        dtype = self._ops[position].dtype
        assert dtype is not None
        return dtype

    def _skip(self, op: Op, at: int, then: int) -> Step:
        return lambda r: then

    def _call(self, op: Op, at: int, then: int) -> Step:
        return lambda r: ~at

    _return = _call

    def _variable(self, op: Op, at: int, then: int) -> Step:
        offset, unpack = self._program.variables[op.data, self._type(at)], numbers.FORMATS[self._type(at)].unpack_from
        return _compute(lambda frame: unpack(_MEMORY, frame + offset)[0], (_FRAME,), at, then)

    def _cast(self, op: Op, at: int, then: int) -> Step:
        return _compute(numbers.cast(self._type(op.args[0]), self._type(at)), op.args, at, then)

    def _map(self, op: Op, at: int, then: int) -> Step:
        dtype = self._type(at)
        exact, wrap = numbers.exact(op.data, dtype), numbers.wrapper(dtype)
        if len(op.args) != 2:
            return _compute(lambda *operands: wrap(exact(*operands)), op.args, at, then)
        a, b = op.args

        def step(r: Registers) -> int:
            r[at] = wrap(exact(r[a], r[b]))
            return then

        return step

    def _extern(self, op: Op, at: int, then: int) -> Step:
        return _compute(symbols.resolve(op.data), op.args, at, then)

    def _scratch(self, op: Op, at: int, then: int) -> Step:
        offset, size_bytes = self._storage + op.data[0], op.data[1]
        return _compute(lambda frame: ctypes.memset(frame + offset, 0, size_bytes), (_FRAME,), at, then)

    def _struct(self, op: Op, at: int, then: int) -> Step:
        offset, size_bytes = self._storage + op.data[0], op.data[1]

        def restore(frame: int) -> int:
            return ctypes.memmove(frame + offset, frame + offset + size_bytes, size_bytes)

        return _compute(restore, (_FRAME,), at, then)

    def _patch(self, op: Op, at: int, then: int) -> Step:
        (offset, addend), size_bytes, pack = op.data, self._type(at).itemsize, numbers.pack(self._type(at))

        def store(struct: int, number: Number) -> None:
            start = struct + offset
            _MEMORY[start : start + size_bytes] = pack(numbers.wrapper(I64)(number + addend) if addend else number)

        return _compute(store, op.args, at, then)

    def _index(self, op: Op, at: int, then: int) -> Step:
        index, length = op.args
        return lambda r: then if 0 <= r[index] < r[length] else ~at

    def _slice(self, op: Op, at: int, then: int) -> Step:
        start, stop, length = op.args
        return lambda r: then if 0 <= r[start] <= r[stop] <= r[length] else ~at

    def _load(self, op: Op, at: int, then: int) -> Step:
        (base, index), offset, size_bytes = op.args, op.data, self._type(at).itemsize
        unpack = numbers.FORMATS[self._type(at)].unpack_from

        def step(r: Registers) -> int:
            (r[at],) = unpack(_MEMORY, r[base] + offset + r[index] * size_bytes)
            return then

        return step

    def _store(self, op: Op, at: int, then: int) -> Step:
        (base, index, value), offset, size_bytes = op.args, op.data, self._type(at).itemsize
        pack = numbers.pack(self._type(at))

        def step(r: Registers) -> int:
            start = r[base] + offset + r[index] * size_bytes
            _MEMORY[start : start + size_bytes] = pack(r[value])  # `pack_into` would first write zeros there
            return then

        return step

    def _when(self, op: Op, at: int, then: int) -> Step:
        (condition,), otherwise = op.args, self._after[self._ends[at]]
        return lambda r: then if r[condition] else otherwise

    def _loop(self, op: Op, at: int, then: int) -> Step:
        (count,), otherwise = op.args, self._after[self._ends[at]]

        def step(r: Registers) -> int:
            r[at] = 0
            return then if r[count] > 0 else otherwise

        return step

    def _end(self, op: Op, at: int, then: int) -> Step:
        (counter,) = op.args
        if self._ops[counter].kind == "when":
            return self._skip(op, at, then)
        (count,), again = self._ops[counter].args, self._after[counter]

        def step(r: Registers) -> int:
            r[counter] += 1
            return again if r[counter] < r[count] else then

        return step


def _watched(access: Step, op: Op, size_bytes: int, watch: Watch) -> Step:
    def step(r: Registers) -> int:
        watch(r[op.args[0]] + op.data + r[op.args[1]] * size_bytes, size_bytes, op.kind == "store")
        return access(r)

    return step


def _compute(function: Callable[..., Any], args: tuple[int, ...], at: int, then: int) -> Step:
    def step(r: Registers) -> int:
        r[at] = function(*[r[arg] for arg in args])
        return then

    return step
