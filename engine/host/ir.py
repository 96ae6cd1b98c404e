"""A traced host function: a flat list of ops on numbers. An address is an i64, and a view adds a length."""

import hashlib
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal, NamedTuple

from kprof.engine.core.dtypes import DType
from kprof.engine.core.errors import HostError
from kprof.engine.core.site import Line, describe, user_line

Number = bool | int | float

#: The line that asked for the trace under way. A trace has a stack of its own, which may hold no line of the user's.
asked_at: ContextVar[Line | None] = ContextVar("kprof_host_asked_at", default=None)


class Field(NamedTuple):
    name: str
    offset_bytes: int
    dtype: DType
    is_pointer: bool


class Param(NamedTuple):
    """What a trace knows of an argument. Only another host function passes the last three kinds."""

    kind: Literal["number", "buffer", "pointer", "struct", "variable"]
    dtype: DType | None = None
    fields: tuple[Field, ...] = ()  # a struct's
    name: str = ""  # an untyped variable's


class Symbol(NamedTuple):
    """A C function and its signature."""

    name: str
    library: str | None
    result: DType | None
    params: tuple[DType, ...]


class Op(NamedTuple):
    """One value, or one effect. `args` are positions of earlier ops.

    | kind     | meaning                                                                                      |
    |----------|----------------------------------------------------------------------------------------------|
    | input    | a number passed by the caller. Inputs come first, in the order of the parameters             |
    | const    | the number `data`                                                                            |
    | variable | the variable named `data`, as `dtype`                                                        |
    | cast     | `args[0]` as `dtype`                                                                         |
    | map      | the elementwise op `data`                                                                    |
    | scratch  | the address of the function's storage from `data[0]`, after zeroing `data[1]` bytes there    |
    | struct   | likewise, but those bytes are restored from the image that follows them                      |
    | patch    | a store of `args[1] + data[1]` at `data[0]` in the struct `args[0]`, which link may do ahead |
    | index    | a fault unless `0 <= args[0] < args[1]`                                                      |
    | slice    | a fault unless `0 <= args[0] <= args[1] <= args[2]`                                          |
    | load     | element `args[1]`, counted from the address `args[0] + data`                                 |
    | store    | `args[2]` written to that element                                                            |
    | extern   | a call of the `Symbol` in `data`                                                             |
    | call     | a call of the `Traced` in `data`                                                             |
    | when     | the ops up to its `end` run if `args[0]` holds                                               |
    | loop     | the ops up to its `end` run `args[0]` times. Its value counts them from 0                    |
    | end      | closes the `when` or `loop` at `args[0]`                                                     |
    | return   | leaves the function, with `args[0]` if it has a result                                       |
    """

    kind: str
    dtype: DType | None = None
    args: tuple[int, ...] = ()
    data: Any = None


class Note(NamedTuple):
    """What an error says of an op: the user's line, and the name of the view that it checks."""

    line: Line | None
    label: str = ""


@dataclass(frozen=True, eq=False)
class Traced:
    name: str
    params: tuple[Param, ...]
    labels: tuple[str, ...] = field(repr=False)  # what errors call each parameter
    result: DType | None
    ops: tuple[Op, ...] = field(repr=False)
    notes: tuple[Note, ...] = field(repr=False)
    storage_bytes: int
    # These include what its callees do. Arguments are named by their positions.
    loaded: frozenset[int]
    stored: frozenset[int]
    escaped: frozenset[int]  # their addresses were taken, so anything may happen to them
    variables: frozenset[str]
    depth: int  # the longest chain of calls, itself included
    fingerprint: str

    @cached_property
    def reads(self) -> frozenset[int]:
        return self.loaded | self.escaped

    @cached_property
    def writes(self) -> frozenset[int]:
        return self.stored | self.escaped


def fingerprint(params: tuple[Param, ...], ops: tuple[Op, ...]) -> str:
    """Equal for functions that do the same, in any process. Their names and lines do not count."""
    flat = [op._replace(data=op.data.fingerprint) if op.kind == "call" else op for op in ops]
    return hashlib.blake2b(ascii((params, flat)).encode(), digest_size=16).hexdigest()


def mistake(problem: str) -> HostError:
    line = user_line() or asked_at.get()
    return HostError(f"at {describe(line)}: {problem}" if line else problem)
