"""Which runtime tensors use: that of the innermost recording, or one that records nothing."""

import contextlib
from collections.abc import Callable, Iterator

from kprof.engine.runtime.runtime import Runtime
from kprof.engine.sim.device import load_device
from kprof.trace.writer import Recorder

DEFAULT_DEVICE = "npu"

_active: list[Runtime] = []
_unrecorded: Runtime | None = None
_backlogs: list[tuple[Callable[[], None], Callable[[], int]]] = []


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
def flushing(flush: Callable[[], None], count: Callable[[], int]) -> Iterator[None]:
    """For a front end that holds ops back: `flush` schedules them, and `count` says how many there are."""
    _backlogs.append((flush, count))
    try:
        yield
    finally:
        _backlogs.remove((flush, count))


def flush() -> None:
    for each, _ in _backlogs:
        each()


def held_back() -> int:
    """How many ops the front ends have yet to schedule. It is safe from any thread."""
    return sum(count() for _, count in list(_backlogs))
