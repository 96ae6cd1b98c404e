"""`kprof.capture`: recording what a block of Python does on the device."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

import kprof
from kprof.engine.hcq.commands import ValueMode
from kprof.engine.runtime import context
from kprof.engine.runtime.runtime import Runtime
from kprof.engine.sim.device import Device, load_device
from kprof.session.tracebacks import format_error
from kprof.trace.reader import Trace
from kprof.trace.writer import Writer


class Run:
    """A recording. `trace` opens it, and is whole once the `with` block has ended."""

    def __init__(self, path: Path, device: Device, values: ValueMode, target: str) -> None:
        self.writer = Writer(
            path,
            kprof=kprof.__version__,
            target=target,
            device=device.name,
            description=device.model_dump(by_alias=True),
            topology=(device.chips, device.cubes, device.pes),
            clock="simulated",
            values=values,
        )
        self.path = self.writer.path
        self.closing = False  # the trace is being written out
        self.runtime = Runtime(device, self.writer, values)

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.path)

    @contextlib.contextmanager
    def recording(self) -> Iterator[None]:
        """Send the block's work to this run's device. However the block ends, the trace is finished."""
        status, error = "complete", ""
        try:
            with context.using(self.runtime):
                try:
                    yield
                except SystemExit as leaving:
                    if not leaving.code:
                        self._finish()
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
                self.runtime.close(drain=status == "failed")
            finally:
                self.closing = True
                self.writer.close(status, error)
            if "trace" in vars(self):
                self.trace.refresh()

    def _finish(self) -> None:
        if not self.runtime.stopped:
            self.runtime.synchronize("end of the run")


@contextlib.contextmanager
def capture(
    path: str | os.PathLike[str] = "run.kprof",
    device: str | os.PathLike[str] = context.DEFAULT_DEVICE,
    *,
    overrides: Mapping[str, object] | None = None,
    values: bool = True,
    tile_values: bool = False,
) -> Iterator[Run]:
    """Record the block to `path`. `device` is a name or a TOML file, and `overrides` changes its fields.

    `values=False` is `--no-values`, and `tile_values=True` is `--tile-values`. Tensors from before the block
    are uploaded when it uses them, and tensors from inside can be read afterwards.
    """
    run = Run(Path(path), load_device(device, overrides), value_mode(values, tile_values), sys.argv[0])
    run.runtime.collector.pause()
    with run.recording():
        yield run


def value_mode(values: bool, tile_values: bool) -> ValueMode:
    if tile_values and not values:
        raise ValueError("tile_values computes values, so it cannot go with values=False")
    return "tiles" if tile_values else "whole" if values else "none"
