"""`kprof.Queue` and `kprof.Signal`: hardware queues whose order among themselves is the user's job."""

import operator
from collections.abc import Callable
from typing import Any, Protocol, Self, runtime_checkable

import numpy as np

from kprof.engine.core import symbolic
from kprof.engine.core.errors import KprofError
from kprof.engine.core.site import Site, here, warn
from kprof.engine.hcq import commands, signal
from kprof.engine.hcq.queue import HardwareQueue, QueueSpec
from kprof.engine.ir.program import Program
from kprof.engine.ir.schedules import with_launch
from kprof.engine.runtime import context, tape
from kprof.engine.runtime.runtime import Runtime
from kprof.engine.tensor import polling
from kprof.engine.tensor.base import TensorBase
from kprof.engine.tensor.batch import Batch, Use
from kprof.engine.tensor.calls import add_call
from kprof.engine.tensor.kernel import kernels


@runtime_checkable
class Launchable(Protocol):
    """A tile kernel or a Triton kernel."""

    def add_to(self, batch: Batch, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> object: ...


class Signal:
    """A number that queues set and wait for. A wait passes at or above its value."""

    def __init__(self, name: str = "signal", value: int = 0) -> None:
        self._runtime = context.current()
        with self._runtime.call():
            self._signal = self._runtime.driver.signal(str(name), _signal_value(value))

    def __repr__(self) -> str:
        return f"<kprof signal {self.name}>"

    @property
    def name(self) -> str:
        return self._signal.name

    @property
    def value(self) -> int:
        """Its value now. Looking takes a trip over the host's link, so a loop that polls it gets on."""
        value = self._looked_at().value
        with self._runtime.alone():
            self._runtime.driver.saw(self._signal, value, exactly=True)
        return value

    @property
    def time_ns(self) -> float:
        """When it was last set or timestamped."""
        return self._looked_at().time_ps / 1000

    def set(self, value: int) -> None:
        """Set it from the host."""
        tape.unrepeatable("sets a signal")
        runtime = context.current()
        with runtime.call():
            runtime.driver.set_signal(self._on(runtime), _signal_value(value), here())

    def wait(self, value: int) -> None:
        """Block the host until it reaches `value`."""
        runtime = context.current()
        runtime.wait((self._on(runtime), _signal_value(value)), f"wait {self.name} ≥ {value}")

    def _looked_at(self) -> signal.Signal:
        tape.unrepeatable("reads a signal")
        if not self._runtime.stopped:
            with self._runtime.call():
                self._runtime.driver.catch_up(f"read {self.name}", here())
                polling.poll(self._runtime.driver, self._signal, {Signal: Signal._state})
        return self._signal

    def _state(self) -> object:
        return self._signal.id, self._signal.value, self._signal.time_ps

    def _on(self, runtime: Runtime) -> signal.Signal:
        """It follows the script into a new recording, with its value."""
        if runtime is not self._runtime:
            self._runtime, self._signal = runtime, runtime.driver.signal(self.name, self._signal.value)
        return self._signal


class Queue:
    """A new `compute` or `copy` queue. Commands chain, and reach the device at `submit()`."""

    def __init__(self, kind: str, name: str | None = None) -> None:
        self._batch = Batch()
        if kind not in ("compute", "copy"):
            raise ValueError(f'a queue is "compute" or "copy", not {kind!r}')
        self._spec = QueueSpec(kind if name is None else str(name), kind, explicit=True)
        self._made: tuple[Runtime, HardwareQueue] | None = None

    def __del__(self) -> None:
        if site := self._batch.first_site:
            message = "this queue was dropped with commands that never ran; end the chain with .submit()"
            warn(message, site)

    def __repr__(self) -> str:
        return f"<kprof {self._spec.kind} queue {self._made[1].name if self._made else self._spec.name}>"

    def wait(self, signal: Signal, value: int) -> Self:
        """Go on once the signal is at or above `value`."""
        on, wanted = _checked(signal), _signal_value(value)
        self._batch.add(lambda runtime, site, _: commands.Wait(site=site, signal=on(runtime), value=wanted))
        return self

    def signal(self, signal: Signal, value: int) -> Self:
        on, new = _checked(signal), _signal_value(value)
        self._batch.add(lambda runtime, site, _: commands.SetSignal(site=site, signal=on(runtime), value=new))
        return self

    def timestamp(self, signal: Signal) -> Self:
        """Set the signal's `time_ns`, and leave its value."""
        on = _checked(signal)
        self._batch.add(lambda runtime, site, _: commands.Timestamp(site=site, signal=on(runtime)))
        return self

    def barrier(self) -> Self:
        self._batch.add(lambda runtime, site, _: commands.Barrier(site=site))
        return self

    def call(self, function: Callable[..., object], /, *args: Any, **variables: Any) -> Self:
        """Call a function on the host when the queue gets here.

        A `kprof.host` function is given the memory of tensors and arrays, and its variables by name. Any other is
        called as it is, and cannot use tensors, queues or signals.
        """
        if not callable(function):
            raise TypeError(f"call() needs a function, not {type(function).__name__}")
        add_call(self._batch, function, args, variables)
        return self

    def launch(self, kernel: Launchable | str | Program, grid: Any, *args: Any, **kwargs: Any) -> Self:
        """A tile kernel or its name, or a Triton kernel, on a grid. A built program takes `None` for its own."""
        if self._spec.kind != "compute":
            raise KprofError('a copy queue cannot launch kernels; use Queue("compute")')
        if isinstance(kernel, Program) and not kwargs:
            self._batch.launch_program(with_launch(kernel, grid), args)
        elif isinstance(kernel, Launchable | str):
            (kernels[kernel] if isinstance(kernel, str) else kernel).add_to(self._batch, grid, args, kwargs)
        else:
            raise TypeError(
                "launch() needs a @kprof.kernel function or its name, a @triton.jit function, "
                "or a built program and its arguments by position"
            )
        return self

    def copy(self, dst: Any, src: Any) -> Self:
        """Copy between tensors, or between a tensor and a NumPy array. An array `src` is read now."""
        kinds = [isinstance(end, TensorBase) for end in (dst, src)]
        if not any(kinds) or not all(isinstance(end, TensorBase | np.ndarray) for end in (dst, src)):
            raise TypeError("copy(dst, src) needs two tensors, or a tensor and a NumPy array")
        if np.dtype(dst.dtype) != np.dtype(src.dtype) or symbolic.value(dst.size) != symbolic.value(src.size):
            raise ValueError(f"copy: dst is {dst.dtype} of shape {dst.shape}, and src {src.dtype} of shape {src.shape}")
        if not kinds[0] and not (dst.flags.c_contiguous and dst.flags.writeable):
            raise ValueError("copy: an array dst must be contiguous and writable")
        host = (
            None
            if all(kinds)
            else commands.HostMemory(np.array(src, order="C") if kinds[0] else dst, must_arrive=kinds[1])
        )
        uses = [Use(dst, "dst", False, True, False)] * kinds[0] + [Use(src, "src", True, False, False)] * kinds[1]

        def make(runtime: Runtime, site: Site, slots: tuple[commands.Slot, ...]) -> commands.Command:
            return commands.Copy(site=site, slots=slots, host=host)

        self._batch.add(make, uses)
        return self

    def submit(self) -> Self:
        """Hand over the commands so far. They run after earlier implicit work on their tensors."""
        runtime = context.current()
        if self._made is None or self._made[0] is not runtime:
            with runtime.call():
                self._made = runtime, runtime.driver.queue(self._spec)
        self._batch.submit(self._made[1])
        return self


def synchronize() -> None:
    """Realise each held tensor that no op has used, and wait until every queue is idle."""
    context.flush()
    context.current().synchronize()


def _checked(given: Signal) -> Callable[[Runtime], signal.Signal]:
    if not isinstance(given, Signal):
        raise TypeError(f"expected a kprof.Signal, not {type(given).__name__}")
    return given._on


def _signal_value(value: int) -> int:
    if not 0 <= operator.index(value) < 2**63:
        raise ValueError(f"a signal holds 0 to 2**63 - 1, not {value}")
    return int(value)
