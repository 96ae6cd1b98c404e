"""Conditions, loops, returns and variables: what a host function decides as it runs."""

import contextlib
import sys
from collections.abc import Iterator
from types import FrameType
from typing import Any

from kprof.engine.core import blocks
from kprof.engine.core.dtypes import I64
from kprof.engine.core.errors import HostError
from kprof.engine.core.site import describe
from kprof.engine.host.ir import Op, mistake
from kprof.engine.host.numbers import number_type
from kprof.engine.host.tracer import Tracer, Value, Variable, current


def variable(name: str, dtype: Any = None) -> Variable:
    """A number that each run binds by name. With no dtype it takes the type of each place where it is used."""
    if not isinstance(name, str):
        raise mistake(f"a variable's name must be a string, not {name!r}")
    return Variable(name, None if dtype is None else number_type(dtype))


def where(condition: Any, a: Any, b: Any) -> Value:
    """`a` if the condition holds, and else `b`. Both are computed."""
    tracer = current()
    return tracer.apply("where", tracer.condition(condition), a, b)


def return_(value: Any = None) -> None:
    """Leave the function here when it runs. Python's `return` would leave while it is traced."""
    current().leave(value)


def when(condition: Any) -> contextlib.AbstractContextManager[None]:
    """The body of `with host.when(condition):` runs only if the condition holds."""
    _check_source(sys._getframe(1), repeats=False)
    return _when(condition)


def loop(count: Any) -> Iterator[Value]:
    """The body of `for i in host.loop(count):` is traced once, and runs with i from 0 up to `count`."""
    _check_source(sys._getframe(1), repeats=True)
    tracer = current()
    position = _open(tracer, Op("loop", I64, tracer.positions(tracer.assign(count, I64, "a loop's count"))))
    yield Value(tracer, position, I64)
    _close(tracer, position)


def check_closed(tracer: Tracer, innermost: int = -1) -> None:
    if tracer.blocks[-1] != innermost:
        raise HostError(
            f"at {describe(tracer.notes[tracer.blocks[-1]].line)}: Python left this block early, while it was "
            "traced; to leave it when the function runs, call host.return_"
        )


def _check_source(frame: FrameType, repeats: bool) -> None:
    path, block = frame.f_code.co_filename, blocks.entered(frame)
    if block is None:
        return
    if not repeats and (jump := next(blocks.jumps(block), None)):
        raise HostError(
            f"at {describe((path, jump.lineno))}: Python's `{type(jump).__name__.lower()}` would leave host.when "
            "whatever the condition; call host.return_, or put what follows under the opposite condition"
        )
    for name in blocks.carried(block, repeats):
        if name.id in frame.f_locals:
            raise HostError(
                f"at {describe((path, name.lineno))}: the Python variable {name.id!r} would change once, while "
                "the block is traced, and not when it runs; keep it in host.scratch"
            )


@contextlib.contextmanager
def _when(condition: Any) -> Iterator[None]:
    tracer = current()
    position = _open(tracer, Op("when", args=tracer.positions(tracer.condition(condition))))
    yield
    _close(tracer, position)


def _open(tracer: Tracer, op: Op) -> int:
    tracer.blocks.append(tracer.effect(op))
    return tracer.blocks[-1]


def _close(tracer: Tracer, position: int) -> None:
    check_closed(tracer, position)
    tracer.effect(Op("end", args=(tracer.blocks.pop(),)))
