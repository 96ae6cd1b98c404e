"""A runtime joined to a trace file, from its first row to how the run ended."""

import contextlib
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

import kprof
from kprof.engine.core.errors import DeviceError
from kprof.engine.debug.ahead import Ahead
from kprof.engine.debug.provisional import Glimpse
from kprof.engine.debug.slate import Slate
from kprof.engine.frontends.attach import attached
from kprof.engine.hcq.commands import ValueMode
from kprof.engine.hcq.signal import Mark
from kprof.engine.runtime import context
from kprof.engine.runtime.runtime import Runtime
from kprof.engine.sim.device import load_device
from kprof.session.tracebacks import format_error
from kprof.trace.writer import Writer


class _Recorded(Runtime):
    recorder: Writer

    def wait(self, mark: Mark | None, why: str) -> None:
        super().wait(mark, why)
        self.recorder.hurry()  # what the script does next may keep the writer's thread from running


class Recording:
    def __init__(
        self,
        path: Path,
        device_name: str | os.PathLike[str],
        overrides: Mapping[str, object],
        values: ValueMode,
        target: str,
        check: bool = False,
    ) -> None:
        device = load_device(device_name, overrides)
        if device.measured and values != "whole":
            flag = "--no-values" if values == "none" else "--tile-values"
            raise DeviceError(
                f"{device.name} measures kernels as they compute their values, so it cannot go with {flag}"
            )
        self.writer = Writer(
            path,
            kprof=kprof.__version__,
            target=target,
            device=device.name,
            description={"memory": device.hbm.capacity} if device.measured else device.model_dump(by_alias=True),
            overrides={key: str(value) for key, value in overrides.items()},
            topology=(device.chips, device.cubes, device.pes),
            clock="measured" if device.measured else "simulated",
            values=values,
            checked=check,
        )
        self.ending: Callable[[], None] = lambda: None  # called after the last event, unless the run was interrupted
        self.closing = False  # the trace is being written out
        self.runtime = _Recorded(device, self.writer, values, check)
        self.runtime.driver.executor.monitors.insert(0, Slate(self.writer))
        self.ahead = Ahead(self.runtime, self.writer, context.held_back)
        self.writer.glimpse = Glimpse(self.runtime.driver.machine)
        if device.measured and not self.runtime.compiler.native:
            note = (
                "no C compiler was found (cc, or $CC), so kernels run on the NumPy oracle, and its times are measured"
            )
            self.writer.note(note)
            print(f"kprof: {note}", file=sys.stderr)

    @contextlib.contextmanager
    def active(self, until_exit: bool = False) -> Iterator[None]:
        """Send the block's work to this run's device. However the block ends, the trace is finished.

        With `until_exit`, the process ends with the block, and PyTorch's tensors need not be given their values back.
        """
        context.flush()
        with attached(until_exit), self._recording():
            yield

    @contextlib.contextmanager
    def _recording(self) -> Iterator[None]:
        status, error = "complete", ""
        try:
            with context.using(self.runtime), self.ahead.watching():
                try:
                    yield
                except SystemExit as leaving:
                    if not leaving.code:
                        self._finish()
                    raise
                except Exception:
                    with contextlib.suppress(Exception):  # the trace should have what led up to the script's error
                        context.flush()
                    raise
                self._finish()
        except SystemExit as leaving:
            status, error = ("failed", f"the script exited with {leaving.code!r}") if leaving.code else (status, "")
            raise
        except BaseException as raised:
            status, error = ("interrupted" if isinstance(raised, KeyboardInterrupt) else "failed", format_error(raised))
            raise
        finally:
            if status == "complete" and self.runtime.stopped:
                status, error = "failed", f"the device stopped early: {self.runtime.stopped}"
            try:
                self.runtime.close(self.ending if status != "interrupted" else None)
            finally:
                self.closing = True
                self.writer.close(status, error)

    def _finish(self) -> None:
        if not self.runtime.stopped:
            context.flush()
            self.runtime.synchronize("end of the run")
