"""A function with all that it calls, and the layout of the frame: the memory that one link of it owns."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

from kprof.engine.core.dtypes import DType
from kprof.engine.core.errors import OutOfBounds
from kprof.engine.core.site import describe
from kprof.engine.host.ir import Symbol, Traced
from kprof.engine.host.tracer import STORAGE_ALIGNMENT

SLOT_BYTES = 8
#: The frame starts with slots for the result and for the operands of a check that failed.
RESULT, OPERANDS, _HEAD_BYTES = 0, SLOT_BYTES, 4 * SLOT_BYTES
_SHOWN_CALLERS = 3


class Failure(NamedTuple):
    """A check that failed. `trail` has the position of each call on the way, and last that of the check."""

    trail: list[int]
    operands: list[int]


@dataclass(frozen=True, eq=False)
class Program:
    """It depends only on the entry's fingerprint. Each number is an offset in the frame."""

    entry: Traced
    functions: dict[str, Traced]  # by fingerprint, each after those that it calls
    trail: int
    inputs: tuple[int, ...]
    variables: dict[tuple[str, DType], int]
    externs: dict[Symbol, int]
    storage: dict[str, int]  # by fingerprint
    frame_bytes: int

    @cached_property
    def patches(self) -> tuple[int, ...]:
        """The ops that link carries out. A callee's arguments differ from call to call, so it stores its own."""
        return tuple(position for position, op in enumerate(self.entry.ops) if op.kind == "patch")


def lay_out(entry: Traced) -> Program:
    functions = _callees_first(entry)
    ops = [op for function in functions.values() for op in function.ops]
    end = _HEAD_BYTES

    def take(size_bytes: int, alignment: int = SLOT_BYTES) -> int:
        nonlocal end
        end += -end % alignment + size_bytes
        return end - size_bytes

    trail = take(entry.depth * SLOT_BYTES)
    inputs = tuple(take(SLOT_BYTES) for op in entry.ops if op.kind == "input")
    uses = dict.fromkeys((op.data, op.dtype) for op in ops if op.kind == "variable" and op.dtype)
    variables = {use: take(SLOT_BYTES) for use in uses}
    externs = {symbol: take(SLOT_BYTES) for symbol in dict.fromkeys(op.data for op in ops if op.kind == "extern")}
    storage = {key: take(function.storage_bytes, STORAGE_ALIGNMENT) for key, function in functions.items()}
    return Program(entry, functions, trail, inputs, variables, externs, storage, end)


def explain(entry: Traced, failure: Failure) -> OutOfBounds:
    """The error for a failed check. Functions that share their code do not share their lines, hence the trail."""
    function, callers = entry, []
    *calls, check = failure.trail
    for position in calls:
        callers.append(function.notes[position].line)
        function = function.ops[position].data
    line, label = function.notes[check]
    first, second, *rest = failure.operands
    what, length = (f"index {first}", second) if function.ops[check].kind == "index" else (f"{first}:{second}", rest[0])
    shown = [caller for caller in reversed(callers) if caller][:_SHOWN_CALLERS]
    places = "".join([f", at {describe(line)}" if line else "", *(f", called from {describe(at)}" for at in shown)])
    return OutOfBounds(f"{what} is out of bounds for {label}, of length {length}{places}", line, *shown)


def _callees_first(entry: Traced) -> dict[str, Traced]:
    found, pending = {entry.fingerprint: entry}, [entry]
    while pending:
        for op in pending.pop().ops:
            if op.kind == "call" and op.data.fingerprint not in found:
                found[op.data.fingerprint] = op.data
                pending.append(op.data)
    return dict(sorted(found.items(), key=lambda item: item[1].depth))
