"""A host function bound to its arguments, ready to run any number of times."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Literal, get_args

import numpy as np

from kprof.engine.core.dtypes import I64, DType
from kprof.engine.host import symbols
from kprof.engine.host.interpreter import Interpreter, Watch
from kprof.engine.host.ir import Number, Traced, mistake
from kprof.engine.host.numbers import FORMATS, fit, pack, wrapper
from kprof.engine.host.program import OPERANDS, RESULT, SLOT_BYTES, Failure, Program, explain, lay_out
from kprof.engine.host.render import ENTRY, ENTRY_TYPE, render
from kprof.engine.host.tracer import STORAGE_ALIGNMENT
from kprof.engine.native import toolchain

Mode = Literal["auto", "compiled", "interpreted"]
_MODES = get_args(Mode)

# By fingerprint. They hold code, and never an argument.
_programs: dict[str, Program] = {}
_interpreters: dict[str, Interpreter] = {}
_built: dict[str, Callable[[int], int]] = {}


class Linked:
    """Calling it runs the function, with its variables as keywords. It keeps its arguments alive."""

    def __init__(self, traced: Traced, args: Sequence[Any], mode: Mode) -> None:
        if mode not in _MODES:
            raise mistake(f"mode must be 'auto', 'compiled' or 'interpreted', not {mode!r}")
        key = traced.fingerprint
        program = _programs.get(key) or _programs.setdefault(key, lay_out(traced))
        self._traced, self._program, self._args = traced, program, tuple(args)
        self._inputs = _inputs(traced, args)
        self._turn = threading.Lock()  # runs share the frame

        memory = np.zeros(program.frame_bytes + STORAGE_ALIGNMENT, np.uint8)
        start = memory.ctypes.data
        padding = -start % STORAGE_ALIGNMENT
        self._frame, self._address = memory.data[padding:], start + padding
        self._patch()

        self.compiled = mode == "compiled" or (mode == "auto" and (key in _built or bool(toolchain.compiler())))
        if self.compiled:
            self._entry = _built.get(key) or _built.setdefault(key, _build(program))
            for op, offset, number in zip(traced.ops, program.inputs, self._inputs, strict=False):
                self._write(offset, op.dtype or I64, number)
            for symbol, offset in program.externs.items():
                self._write(offset, I64, symbols.address(symbol))
        else:
            self._interpreter = _interpreters.get(key) or _interpreters.setdefault(key, Interpreter(program))

    def watch(self, watch: Watch) -> None:
        """From now on it is interpreted, and tells of each load and store."""
        self.compiled, self._interpreter = False, Interpreter(self._program, watch)

    def __call__(self, /, **variables: Any) -> Any:
        if variables.keys() != self._traced.variables:
            raise _wrong_variables(self._traced, variables)
        with self._turn:
            for (name, dtype), offset in self._program.variables.items():
                FORMATS[dtype].pack_into(self._frame, offset, fit(variables[name], dtype, f"the variable {name!r}"))
            outcome = self._run_c() if self.compiled else self._interpreter.run(self._inputs, self._address)
        if isinstance(outcome, Failure):
            raise explain(self._traced, outcome)
        return outcome

    def _run_c(self) -> Number | Failure | None:
        calls, result = self._entry(self._address), self._traced.result
        if calls:
            trail = self._slots(self._program.trail, calls)
            return Failure(trail[::-1], self._slots(OPERANDS, 3))
        return FORMATS[result].unpack_from(self._frame, RESULT)[0] if result else None

    def _patch(self) -> None:
        """Write constants and addresses into the image of each of the entry's structs."""
        ops, storage = self._traced.ops, self._program.storage[self._traced.fingerprint]
        for position in self._program.patches:
            _, dtype, (struct, source), (offset, addend) = ops[position]
            assert dtype is not None
            kind, _, _, data = ops[source]
            if kind == "const":
                number = data
            else:
                base = self._inputs[source] if kind == "input" else self._address + storage + data[0]
                number = wrapper(I64)(base + addend)
            start, size_bytes = ops[struct].data
            self._write(storage + start + size_bytes + offset, dtype, number)

    def _write(self, offset: int, dtype: DType, number: Number) -> None:
        self._frame[offset : offset + dtype.itemsize] = pack(dtype)(number)

    def _slots(self, offset: int, count: int) -> list[int]:
        return self._frame[offset : offset + count * SLOT_BYTES].cast("q").tolist()


def _build(program: Program) -> Callable[[int], int]:
    library = toolchain.build(render(program), f"the host function {program.entry.name}")
    entry: Callable[[int], int] = library.function(ENTRY, ENTRY_TYPE)
    return entry


def _inputs(traced: Traced, args: Sequence[Any]) -> list[Number]:
    """A number for each number, and an address and a length for each buffer."""
    found: list[Number] = []
    for position, (arg, param, label) in enumerate(zip(args, traced.params, traced.labels, strict=True)):
        if param.kind == "number":
            found.append(fit(arg, param.dtype or I64, label))
        elif not isinstance(arg, np.ndarray):
            raise mistake(f"{label} must be a NumPy array or a number, not {arg!r}")
        elif not arg.flags.c_contiguous:
            raise mistake(f"{label} is not contiguous; pass np.ascontiguousarray(array)")
        elif position in traced.stored and not arg.flags.writeable:
            raise mistake(f"{label} is read-only, but the function stores to it")
        else:
            found += arg.ctypes.data, arg.size
    return found


def _wrong_variables(traced: Traced, variables: dict[str, Any]) -> Exception:
    missing = sorted(traced.variables - variables.keys())
    unknown = sorted(variables.keys() - traced.variables)
    if unknown:
        known = ", ".join(map(repr, sorted(traced.variables))) or "none"
        return mistake(f"{traced.name} reads no variable {unknown[0]!r}; it reads {known}")
    return mistake(f"{traced.name} reads the variable {missing[0]!r}, which is not bound; pass it as a keyword")
