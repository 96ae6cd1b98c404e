"""`kprof.capture`: recording what a block of Python does on the device."""

import contextlib
import os
import sys
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path

from kprof.engine.hcq.commands import ValueMode
from kprof.engine.runtime import context
from kprof.session.recording import Recording
from kprof.trace.reader import Trace


class Run:
    """What a capture gives: the `path` of its trace, and that `trace`, which is whole once the block has ended."""

    def __init__(self, path: Path) -> None:
        self.path = path

    @cached_property
    def trace(self) -> Trace:
        return Trace(self.path)


@contextlib.contextmanager
def capture(
    path: str | os.PathLike[str] = "run.kprof",
    device: str | os.PathLike[str] = context.DEFAULT_DEVICE,
    *,
    overrides: Mapping[str, object] | None = None,
    values: bool = True,
    tile_values: bool = False,
    check: bool = False,
) -> Iterator[Run]:
    """Record the block to `path`. `device` is a name or a TOML file, and `overrides` changes its fields.

    `values=False` is `--no-values`, `tile_values=True` is `--tile-values`, and `check=True` is `--check`.
    Tensors from before the block are uploaded when it uses them, and tensors from inside can be read afterwards.
    """
    if tile_values and not values:
        raise ValueError("tile_values computes values, so it cannot go with values=False")
    mode: ValueMode = "tiles" if tile_values else "whole" if values else "none"
    recording = Recording(Path(path), device, overrides or {}, mode, sys.argv[0], check)
    recording.runtime.collector.pause()
    run = Run(recording.writer.path)
    try:
        with recording.active():
            yield run
    finally:
        run.trace.refresh()  # opened now, so that a later capture to the same path cannot take its place
