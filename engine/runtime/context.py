"""Which runtime tensors use: that of the innermost recording, or one that records nothing."""

import contextlib
from collections.abc import Callable, Iterator

from kprof.engine.runtime.runtime import Runtime
from kprof.engine.sim.device import load_device
from kprof.trace.writer import Recorder

DEFAULT_DEVICE = "npu"

_active: list[Runtime] = []
_unrecorded: Runtime | None = None
_flushes: list[Callable[[], None]] = []


def current() -> Runtime:
    global _unrecorded
    if _active:
        return _active[-1]
    # After a deadlock or Ctrl+C, a notebook or a test suite goes on with a new device.
    if _unrecorded is None or _unrecorded.stopped:
        _unrecorded = Runtime(load_device(DEFAULT_DEVICE), Recorder())
    return _unrecorded


def recording() -> Runtime | None:
    return _active[-1] if _active else None


@contextlib.contextmanager
def using(runtime: Runtime) -> Iterator[None]:
    _active.append(runtime)
    try:
        yield
    finally:
        _active.remove(runtime)


@contextlib.contextmanager
def flushing(flush: Callable[[], None]) -> Iterator[None]:
    """For a front end that holds ops back: `flush` schedules them."""
    _flushes.append(flush)
    try:
        yield
    finally:
        _flushes.remove(flush)


def flush() -> None:
    for each in _flushes:
        each()
