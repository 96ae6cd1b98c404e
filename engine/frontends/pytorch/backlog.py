"""The ops that have yet to be scheduled. PyTorch is eager, so each runs even if its result is dropped."""

import contextlib
import functools
import sys
import weakref
from collections.abc import Iterator

import torch

from kprof.engine.core.errors import OutOfBounds, OutOfMemory
from kprof.engine.frontends.pytorch.ops import table
from kprof.engine.frontends.pytorch.state import thread
from kprof.engine.graph.node import Node, alive
from kprof.engine.runtime import context

_MOST_LOOSE, _MOST_IN_A_PHASE = 1_000, 20_000  # results that wait; the second is several passes of a large model


class OutOfMemoryError(OutOfMemory, torch.OutOfMemoryError):  # type: ignore[misc]
    """As both libraries know it. Scripts that search for a batch size also look for its first words."""

    __module__ = "torch"


class Backlog:
    def __init__(self) -> None:
        self._results: list[weakref.ref[Node]] = []
        self._owed: list[Node] = []
        self._modules = _torch_modules(len(sys.modules))

    @property
    def size(self) -> int:
        """How many results wait to be scheduled. It is safe from any thread."""
        return len(self._results)

    def add(self, node: Node, owed: bool) -> None:
        """Unless it is `owed`, it runs only if something still holds it or reads it."""
        self._results.append(weakref.ref(node))
        if owed:
            self._owed.append(node)

    def flush_if_long(self) -> None:
        if len(self._results) > (_MOST_IN_A_PHASE if thread.phases else _MOST_LOOSE):
            self.flush()

    def flush(self) -> None:
        """Schedule it all. This waits only if an op checks its values, so that its error is raised here."""
        runtime = context.current()
        with runtime.alone(), raising_as_pytorch():
            if self._results and self._modules != (modules := _torch_modules(len(sys.modules))):
                # PyTorch imports much as it first needs it. That leaves cycles of frames, which hold tensors.
                self._modules = modules
                runtime.collector.collect()
            held = [node for node in alive(self._results) if node.held and node.kind != "done"]
            dropped = [node for node in self._owed if not (node.held or node.readers or node.kind == "done")]
            self._results, self._owed = [], []
            if (held or dropped) and runtime.realize(held, dropped):
                runtime.finish_compute("check indexes")


@functools.lru_cache(maxsize=1)
def _torch_modules(of: int) -> int:
    """How many of so many modules are PyTorch's. The others may be the debugger's, which must not change a run."""
    return sum(name.startswith("torch") for name in list(sys.modules))


backlog = Backlog()


@contextlib.contextmanager
def raising_as_pytorch() -> Iterator[None]:
    try:
        yield
    except OutOfMemory as fault:
        if isinstance(fault, OutOfMemoryError):
            raise
        error: Exception = OutOfMemoryError(f"CUDA out of memory: {fault}", *fault.sources, hint=fault.hint)
        vars(error).update(vars(fault))  # its notes, and whether it is in the trace
        raise error from None
    except OutOfBounds as fault:
        if not fault.op:  # a hand-written kernel's
            raise
        kind = table.VALUE_ERRORS.get(fault.op, IndexError)
        error = kind(str(fault))
        for note in getattr(fault, "__notes__", ()):
            error.add_note(note)
        raise error from None
