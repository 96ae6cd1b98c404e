"""Host functions: tracing one for the types of its arguments, and calling it from Python or from another."""

import contextlib
import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import greenlet
import numpy as np

from kprof.engine.core.dtypes import I64, U8, DType, as_dtype
from kprof.engine.core.site import user_line
from kprof.engine.host.control import check_closed
from kprof.engine.host.ir import Number, Op, Param, Traced, asked_at, mistake
from kprof.engine.host.link import Linked, Mode
from kprof.engine.host.numbers import default_type
from kprof.engine.host.structs import Struct
from kprof.engine.host.tracer import Tracer, Value, Variable, tracing
from kprof.engine.host.views import View

MAX_DEPTH = 20_000  # it stops a chain that never ends, and leaves room on the C stack

Params = tuple[Param, ...]


class HostFunction:
    """A Python function that is traced once for each set of argument types, and then runs without Python."""

    def __init__(self, body: Callable[..., Any], name: str, number_types: Sequence[DType | None] = ()) -> None:
        self.name = name
        self._body = body
        self._number_types = dict(enumerate(number_types))  # what Python's numbers become, where it is declared
        self._traces: dict[Params, Traced] = {}

    def __repr__(self) -> str:
        return f"<host function {self.name}>"

    def __call__(self, /, *args: Any, **variables: Any) -> Any:
        """Inside another host function this is a call. Elsewhere it links and runs at once."""
        tracer = tracing.get()
        if tracer is None:
            return self.link(args)(**variables)
        if variables:
            raise mistake(f"{self.name} takes its arguments by position; variables are bound once, for the whole run")
        return self._call(tracer, args)

    def trace(self, kinds: Sequence[DType | Number]) -> Traced:
        """The function for buffers of these dtypes and numbers like these."""
        params = tuple(self._param(position, kind) for position, kind in enumerate(kinds))
        return self._traces.get(params) or _run_chain(self._recorder(params, {}))

    def link(self, args: Sequence[Any], mode: Mode = "auto") -> Linked:
        """Bind it to arrays, bytes and numbers. `mode` is "compiled", "interpreted", or "auto" for C if possible."""
        # A copy, which ends in a zero byte for C, and is all that an extern could overwrite.
        args = [np.frombuffer(arg + b"\0", np.uint8)[:-1] if isinstance(arg, bytes) else arg for arg in args]
        kinds = [_element_type(arg.dtype) if isinstance(arg, np.ndarray) else arg for arg in args]
        return Linked(self.trace(kinds), args, mode)

    def _param(self, position: int, kind: Any) -> Param:
        if isinstance(kind, DType | bytes):
            return Param("buffer", kind if isinstance(kind, DType) else U8)
        dtype = default_type(kind)
        if dtype is None:
            hint = "pass text as `text.encode()`" if isinstance(kind, str) else "tensors are passed by Queue.call"
            raise mistake(
                f"argument {position + 1} of {self.name} must be a NumPy array or a number, not "
                f"{type(kind).__name__}; {hint}"
            )
        return Param("number", self._number_types.get(position) or dtype)

    def _call(self, tracer: Tracer, args: tuple[Any, ...]) -> Value | None:
        passed = [_pass(tracer, arg, f"argument {index + 1} of {self.name}") for index, arg in enumerate(args)]
        params = tuple(param for param, _, _ in passed)
        callee = self._traces.get(params) or _ask_chain(self._recorder(params, tracer.callers))
        tracer.loaded.update(passed[position][2] for position in callee.loaded)
        tracer.stored.update(passed[position][2] for position in callee.stored)
        tracer.escaped.update(passed[position][2] for position in callee.escaped)
        inputs = tracer.positions(*(value for _, values, _ in passed for value in values))
        position = tracer.effect(Op("call", callee.result, inputs, callee))
        return Value(tracer, position, callee.result) if callee.result else None

    def _labels(self, count: int) -> tuple[str, ...]:
        """What errors call each of `count` arguments."""
        signature = inspect.signature(self._body)
        try:
            bound = signature.bind(*range(count)).arguments
        except TypeError as error:
            raise mistake(f"{self.name}{signature} was given {count} arguments: {error}") from None
        names = {position: name for name, position in bound.items() if isinstance(position, int)}
        return tuple(f"argument {names.get(position, position + 1)!r} of {self.name}" for position in range(count))

    def _recorder(self, params: Params, callers: dict[object, str]) -> Callable[[], Traced]:
        """What traces it. `callers` has the name of each function whose trace is under way, outermost first."""
        if self in callers:
            names = [*list(callers.values())[list(callers).index(self) :], self.name]
            chain = " -> ".join(names if len(names) < 9 else [*names[:4], "...", *names[-4:]])
            raise mistake(f"a host function cannot be recursive ({chain}); use host.loop")
        if len(callers) >= MAX_DEPTH:
            raise mistake(f"{self.name} is called more than {MAX_DEPTH:,} host functions deep")
        labels, line = self._labels(len(params)), user_line() or asked_at.get()

        def record() -> Traced:
            tracer, callers[self] = Tracer(self.name, callers), self.name
            tracing.set(tracer)  # a greenlet has its own context
            asked_at.set(line)
            try:
                result = self._body(*[_receive(tracer, param, labels[at], at) for at, param in enumerate(params)])
                check_closed(tracer)
                if result is not None or not tracer.ops or tracer.ops[-1].kind != "return":
                    tracer.leave(result)
                return self._traces.setdefault(params, tracer.finish(params, labels))
            finally:
                del callers[self]

        return record


def function(body: Callable[..., Any]) -> HostFunction:
    """Make a host function. Buffers arrive as views and numbers as values, and it may return a number."""
    if not callable(body):
        raise mistake(f"host.function takes a function, not {type(body).__name__}")
    made = HostFunction(body, getattr(body, "__name__", type(body).__name__))
    made.__doc__ = body.__doc__
    return made


def _run_chain(record: Callable[[], Traced]) -> Traced:
    """Trace a function and those that it calls.

    Each is traced in a greenlet, which comes back here when it needs a callee traced. So a chain of calls
    grows this list, and not Python's stack.
    """
    stack: list[greenlet.greenlet] = []
    outcome: Any = record
    while True:
        if callable(outcome):
            stack.append(greenlet.greenlet(outcome))
            resume = stack[-1].switch
        else:
            stack.pop()
            if not stack:
                break
            resume = functools.partial(stack[-1].switch if isinstance(outcome, Traced) else stack[-1].throw, outcome)
        try:
            outcome = resume()
        except BaseException as error:
            outcome = error
    if isinstance(outcome, Traced):
        return outcome
    raise outcome


def _ask_chain(record: Callable[[], Traced]) -> Traced:
    parent = greenlet.getcurrent().parent
    assert parent is not None
    traced: Traced = parent.switch(record)
    return traced


def _pass(tracer: Tracer, arg: Any, what: str) -> tuple[Param, tuple[Value, ...], int | None]:
    """How a callee takes an argument: its parameter, its inputs, and the caller's argument that it lies in."""
    if isinstance(arg, Struct):
        return Param("struct", fields=arg.fields), (arg.bytes.start(), arg.bytes.size), arg.bytes.argument
    if isinstance(arg, View) and arg.length is None:
        return Param("pointer", arg.dtype), (arg.start(),), arg.argument
    if isinstance(arg, View):
        return Param("buffer", arg.dtype), (arg.start(), arg.size), arg.argument
    if isinstance(arg, Variable) and arg.dtype is None:
        return Param("variable", name=arg.name), (), None
    value = tracer.value(arg, what)
    return Param("number", value.dtype), (value,), None


def _receive(tracer: Tracer, param: Param, label: str, position: int) -> Any:
    """The stand-in for an argument, over the inputs that `_pass` gives."""
    if param.kind == "variable":
        return Variable(param.name, None)
    dtype = param.dtype or U8
    if param.kind == "number":
        return tracer.emit("input", dtype)
    base = tracer.emit("input", I64)
    view = View(dtype, base, None if param.kind == "pointer" else tracer.emit("input", I64), label, position)
    return Struct(param.fields, view) if param.kind == "struct" else view


@functools.cache
def _element_type(dtype: np.dtype[Any]) -> DType:
    if dtype.isnative:
        with contextlib.suppress(TypeError):
            return as_dtype(dtype)
    raise mistake(f"a host function cannot take an array of {dtype}; pass array.view(np.uint8)")
