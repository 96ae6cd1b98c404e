"""Commands on tensors that are written out by hand, collected for one submit."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from kprof.engine.core import symbolic
from kprof.engine.core.site import Site, here
from kprof.engine.core.symbolic import Sym, peek
from kprof.engine.graph.node import Node
from kprof.engine.hcq import commands
from kprof.engine.hcq.queue import HardwareQueue
from kprof.engine.ir.aliases import Place, check_overlaps
from kprof.engine.ir.oracle import check_arguments
from kprof.engine.ir.program import Program
from kprof.engine.runtime import context
from kprof.engine.runtime.runtime import Runtime
from kprof.engine.tensor.base import TensorBase


class Use(NamedTuple):
    tensor: TensorBase
    name: str
    reads: bool
    writes: bool
    is_parameter: bool = True  # its name is the user's own, and will do for a buffer that has none


Maker = Callable[[Runtime, Site, tuple[commands.Slot, ...]], commands.Command]


class Batch:
    def __init__(self) -> None:
        self._entries: list[tuple[Maker, Site, Sequence[Use]]] = []
        self._callbacks: list[Callable[[], None]] = []

    @property
    def first_site(self) -> Site | None:
        return self._entries[0][1] if self._entries else None

    def add(self, make: Maker, uses: Sequence[Use] = ()) -> None:
        for tensor, name, *_ in uses:
            if not tensor._view.is_contiguous:
                raise ValueError(
                    f"{name} is a strided view (shape {tensor.shape}), and an address only stands for contiguous "
                    "bytes; pass its base, or .contiguous() for a copy"
                )
        self._entries.append((make, here(), uses))

    def launch(self, kernel: Callable[[Runtime], commands.Kernel], uses: Sequence[Use]) -> None:
        self.add(lambda runtime, site, slots: commands.Launch(site=site, slots=slots, kernel=kernel(runtime)), uses)

    def after_submit(self, callback: Callable[[], None]) -> None:
        self._callbacks.append(callback)

    def launch_program(self, program: Program, args: Sequence[Any]) -> None:
        given = [peek(arg) if isinstance(arg, Sym) else arg for arg in args]
        check_arguments(program, given)
        loaded, stored, uses = program.accessed("load"), program.accessed("store"), []
        for at, (param, arg) in enumerate(zip(program.params, args, strict=True)):
            if param.kind == "buffer":
                if not isinstance(arg, TensorBase):
                    raise TypeError(f"kernel {program.name}: {param.name} must be a Tensor")
                uses.append(Use(arg, param.name, at in loaded, at in stored))
        places = {
            at: Place(arg._storage, peek(arg._view.offset) * arg.dtype.itemsize, peek(arg.size) * arg.dtype.itemsize)
            for at, arg in enumerate(args)
            if isinstance(arg, TensorBase)
        }
        check_overlaps(program, given, places)
        self.launch(lambda runtime: runtime.compiler.kernel(program, args), uses)

    def submit(self, queue: HardwareQueue | None) -> None:
        """Realise the tensors, and hand the commands to a queue or, with `None`, to the compute queue."""
        runtime = context.current()
        nodes: dict[Node, int] = {}
        written: list[Node] = []
        steps = []
        for make, site, uses in self._entries:
            slots = []
            for tensor, name, reads, writes, is_parameter in uses:
                node = tensor._storage.node
                if is_parameter and not node.name and node.label in ("upload", "empty", "fill") and node.kind != "done":
                    node.name = name
                size = tensor.dtype.itemsize
                offset = tensor._view.offset * size if symbolic.at_most(1, tensor.size) else 0
                slot = nodes.setdefault(node, len(nodes))
                slots.append(commands.Slot(slot, offset, tensor.size * size, reads, writes))
                written += [node] * writes
            steps.append(make(runtime, site, tuple(slots)))
        if steps:
            runtime.submit(steps, list(nodes), written, queue)
        self._entries = []  # only now: an earlier kernel's error may come up first, and these must not be lost
        while self._callbacks:
            self._callbacks.pop(0)()
