"""Streams and events. Every stream is the one implicit queue, and an event holds a time of the device's."""

import contextlib
import functools
from typing import Any, Self

import torch

from kprof.engine.frontends.pytorch.cuda import devices
from kprof.engine.frontends.pytorch.placement import CUDA, names_cuda
from kprof.engine.hcq.signal import Mark, Signal
from kprof.engine.runtime import context
from kprof.engine.runtime.runtime import Runtime

_PS_PER_MS = 10**9


def synchronize(device: Any = None) -> None:
    devices.check(device)
    context.flush()
    context.current().wait(None, "torch.cuda.synchronize")


class Event:
    """Recording does not block: the event learns its time when the queues get to it."""

    def __init__(self, enable_timing: bool = False, *_: object, **__: object) -> None:
        self._timed = enable_timing
        self._runtime: Runtime | None = None
        self._marks: list[Mark] = []
        self._times_ps: list[int] = []

    @property
    def device(self) -> Any:
        return CUDA if self._runtime else None

    def record(self, stream: object = None) -> None:
        context.flush()
        self._runtime = context.current()
        with self._runtime.call():
            driver = self._runtime.driver
            self._marks = [(timeline, driver.queues[timeline].issued) for timeline in driver.implicit.values()]
            self._times_ps = [driver.now_ps]
            for timeline, value in self._marks:
                if timeline.value < value:
                    timeline.when(value, functools.partial(_note_time, timeline, self._times_ps))

    def synchronize(self) -> None:
        for timeline, value in self._marks:
            if self._runtime and timeline.value < value:
                self._runtime.wait((timeline, value), "wait for an event")

    def query(self) -> bool:
        """The device moves only while the host waits, so a script that polls would never see it finish."""
        self.synchronize()
        return True

    def wait(self, stream: object = None) -> None:
        """One queue is in order already."""

    def elapsed_time(self, end_event: "Event") -> float:
        """In milliseconds."""
        for event in (self, end_event):
            if not event._timed:
                raise ValueError("elapsed_time needs two events made with enable_timing=True")
            if not event._runtime:
                raise ValueError("elapsed_time needs two events that have been recorded")
            event.synchronize()
        return (max(end_event._times_ps) - max(self._times_ps)) / _PS_PER_MS


class AcceleratorEvent(Event):
    """`torch.Event`, whose first argument is a device."""

    def __init__(self, device: Any = None, *, enable_timing: bool = False, **_: object) -> None:
        super().__init__(enable_timing)


def _note_time(timeline: Signal, times_ps: list[int], _: int) -> None:
    times_ps.append(timeline.time_ps)


class Stream:
    cuda_stream = 0

    def __init__(self, device: Any = None, priority: int = 0, **_: object) -> None:
        self.device, self.priority = CUDA if device is None or names_cuda(device) else torch.device(device), priority

    def __enter__(self) -> Self:
        if self is not _DEFAULT:
            context.current().recorder.note("the script's CUDA streams ran in order on one queue, with no overlap")
        _entered.append(self)
        return self

    def __exit__(self, *_: object) -> None:
        _entered.pop()

    def synchronize(self) -> None:
        synchronize()

    def query(self) -> bool:
        synchronize()
        return True

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record(self)
        return event

    def wait_event(self, event: Event) -> None:
        """One queue is in order already."""

    def wait_stream(self, stream: "Stream") -> None:
        """One queue is in order already."""

    def is_capturing(self) -> bool:
        return False


_DEFAULT = Stream()
_entered = [_DEFAULT]


def _set_stream(stream: Stream) -> None:
    _entered[-1] = stream


STAND_INS: dict[str, Any] = {
    "Event": AcceleratorEvent,
    "Stream": Stream,
    "cuda.Event": Event,
    "cuda.Stream": Stream,
    "cuda.stream": lambda stream: stream or contextlib.nullcontext(),
    "cuda.default_stream": lambda device=None: _DEFAULT,
    "cuda.is_current_stream_capturing": lambda: False,
    "_C._cuda_getCurrentRawStream": lambda device: 0,
    "Tensor.record_stream": lambda self, stream: None,
}
for _module in ("cuda", "accelerator"):
    STAND_INS[f"{_module}.synchronize"] = synchronize
    STAND_INS[f"{_module}.current_stream"] = lambda device=None: _entered[-1]
    STAND_INS[f"{_module}.set_stream"] = _set_stream
