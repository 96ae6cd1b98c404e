"""`kprof.capture`: recording what a block of Python does on the device."""

import contextlib
import os
import sys
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from pathlib import Path

from kprof.engine.hcq.commands import ValueMode
from kprof.engine.runtime import context
from kprof.session.recording import Recording
from kprof.trace.keeping import Choice
from kprof.trace.reader import Trace


class Run:
    """What a capture gives: the `path` of its trace, and that `trace`, which is whole once the block has ended."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.path)

    def __repr__(self) -> str:
        return f"<kprof capture to {self.path}>"

    def _repr_html_(self) -> str:
        return self.trace._repr_html_()


@contextlib.contextmanager
def capture(
    path: str | os.PathLike[str] = "run.kprof",
    device: str | os.PathLike[str] = context.DEFAULT_DEVICE,
    *,
    overrides: Mapping[str, object] | None = None,
    values: bool = True,
    tile_values: bool = False,
    check: bool = False,
    detail: str | None = None,
    detail_kernels: Iterable[str | int] | str | int = (),
    detail_regions: Iterable[str] | str = (),
    max_trace_bytes: int | None = None,
) -> Iterator[Run]:
    """Record the block to `path`. `device` is a name or a TOML file, and `overrides` changes its fields.

    `values=False` is `--no-values`, `tile_values=True` is `--tile-values`, and `check=True` is `--check`.
    The last four are `--detail`, `--detail-kernel`, `--detail-region` and `--max-trace-size`.
    Tensors from before the block are uploaded when it uses them, and tensors from inside can be read afterwards.
    """
    if tile_values and not values:
        raise ValueError("tile_values computes values, so it cannot go with values=False")
    mode: ValueMode = "tiles" if tile_values else "whole" if values else "none"
    keeping = Choice(detail, _specs(detail_kernels), _specs(detail_regions), max_trace_bytes)
    recording = Recording(Path(path), device, overrides or {}, mode, sys.argv[0], check)
    recording.runtime.driver.machine.keeper.follow(keeping)
    recording.runtime.collector.pause()
    run = Run(recording.writer.path)
    try:
        with recording.active():
            yield run
    finally:
        run.trace.refresh()  # opened now, so that a later capture to the same path cannot take its place


def _specs(given: Iterable[str | int] | str | int) -> tuple[str, ...]:
    if isinstance(given, range) and given.step == 1 and given:
        return (f"{given[0]}-{given[-1]}",)
    return (str(given),) if isinstance(given, str | int) else tuple(dict.fromkeys(map(str, given)))
