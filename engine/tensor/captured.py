"""One capture of a jitted function: when it holds, and how its results are made again."""

import weakref
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

from kprof.engine.core import symbolic
from kprof.engine.core.dtypes import DType
from kprof.engine.core.split import Split
from kprof.engine.core.symbolic import Atom, Size, Sym
from kprof.engine.graph.node import Node
from kprof.engine.graph.storage import Storage
from kprof.engine.graph.view import Shape, View
from kprof.engine.hcq.schedule import compile_schedule
from kprof.engine.runtime.runtime import Runtime
from kprof.engine.runtime.tape import Replay, Tape
from kprof.engine.tensor.base import TensorBase
from kprof.engine.tensor.reach import PLAIN, Snapshot
from kprof.engine.tensor.tensor import Tensor

Source = int | weakref.ref[Storage]  # the number of an input, or a tensor that the function reaches by itself


class Unrepeatable(Exception):
    """Says why a call cannot be replayed."""


class _Made(NamedTuple):
    """A storage that each call makes and returns."""

    slot: int
    shape: Shape
    dtype: DType
    split: Split | None


@dataclass(frozen=True)
class _Result:
    storage: _Made | Source
    view: View


@dataclass(eq=False)
class Capture:
    facts: list[object]
    atoms: list[Atom]  # the arguments' variables, with the values that they had
    conditions: list[Sym]  # none of them may be negative
    sources: dict[int, Source]  # by slot
    results: Any
    replay: Replay
    outside: list[Source]  # all that it uses or returns

    def match(self, now: Snapshot) -> tuple[dict[Source, Storage], symbolic.Evaluate] | None:
        """For a call with the same facts: the storages and the values to replay it with, if it can be."""
        values = {old: new.bound[0] for old, new in zip(self.atoms, now.atoms, strict=True)}

        def value(size: Size) -> int:
            return size if isinstance(size, int) else symbolic.evaluate(size, lambda a: values.get(a, a.bound[0]))

        inputs, storages = list(now.inputs), {}
        for source in self.outside:
            storage = inputs[source] if isinstance(source, int) else source()
            # An input that is also reached another way was two buffers in this capture, and now is one.
            if storage is None or (not isinstance(source, int) and storage in now.inputs):
                return None
            storages[source] = storage
        return (storages, value) if all(value(condition) >= 0 for condition in self.conditions) else None

    def run(self, runtime: Runtime, now: Snapshot, outside: dict[Source, Storage], value: symbolic.Evaluate) -> Any:
        nodes = {slot: outside[source].node for slot, source in self.sources.items()}
        residents = runtime.replay(self.replay, nodes, value, {atom.name: atom.bound[0] for atom in now.atoms})
        renamed = dict(zip(self.atoms, now.atoms, strict=True))
        storages: dict[_Made | Source, Storage] = {**outside}  # type: ignore[dict-item]

        def size(old: Size) -> Size:
            return symbolic.substitute(old, lambda atom: symbolic.of_atom(renamed.get(atom, atom)))

        def rebuilt(leaf: Any) -> Any:
            if not isinstance(leaf, _Result):
                return size(leaf) if isinstance(leaf, Sym) else leaf
            made, (shape, strides, offset) = leaf.storage, leaf.view
            if isinstance(made, _Made) and made not in storages:
                node = Node("done", "", tuple(map(size, made.shape)), made.dtype)
                node.split = made.split
                node.finish(residents[made.slot])
                storages[made] = Storage(node)
            return Tensor._of(storages[made], View(tuple(map(size, shape)), tuple(map(size, strides)), size(offset)))

        return mapped(self.results, rebuilt)


def keep(runtime: Runtime, name: str, taped: Tape, call: Snapshot, conditions: list[Sym], result: Any) -> Capture:
    """Compile a call that has just run."""

    def source(reference: "weakref.ref[Storage]") -> Source:
        storage = reference()
        if storage is None or storage.node.kind == "freed":
            raise Unrepeatable("it drops a tensor that it was given")
        return call.inputs.get(storage, reference)

    sources = {slot: source(reference) for slot, reference in taped.outside.items()}
    outside, slots = list(sources.values()), []

    def described(leaf: Any) -> Any:
        if not isinstance(leaf, TensorBase):
            if isinstance(leaf, (*PLAIN, Sym, DType)):
                return leaf
            raise Unrepeatable(f"it returns a {type(leaf).__name__}; return tensors in a tuple, a list or a dict")
        storage, node = leaf._storage, leaf._storage.node
        if storage.serial < taped.watch.since:
            outside.append(source(weakref.ref(storage)))
            return _Result(outside[-1], leaf._view)
        slot = taped.slots.get(node.resident.buffer)
        if slot is None or slot in taped.outside:
            raise Unrepeatable("it returns a tensor that another thread computed")
        slots.append(slot)
        return _Result(_Made(slot, node.shape, node.dtype, node.split), leaf._view)

    results = mapped(result, described)
    schedule, atoms, cubes = taped.schedule(slots), list(call.atoms), runtime.device.cube_count
    compiled = compile_schedule(schedule, cubes, _largest(atoms, conditions))
    if sum(arena.size_bytes for arena in compiled.plan.arenas.values()) > runtime.device.hbm.capacity // 4:
        # Room for the variables' whole ranges would crowd the device, so larger values get another capture.
        room = (2 * atom.bound[0] - symbolic.of_atom(atom) for atom in atoms)
        conditions = [*conditions, *(size for size in room if isinstance(size, Sym))]
        compiled = compile_schedule(schedule, cubes, _largest(atoms, conditions))
    replay = runtime.keep_link(name, compiled, taped.region)
    return Capture(call.facts, atoms, conditions, sources, results, replay, outside)


def mapped(tree: Any, function: Callable[[Any], Any]) -> Any:
    """Nested tuples, lists and dicts, with each leaf replaced."""
    if type(tree) is dict:
        return {key: mapped(item, function) for key, item in tree.items()}
    if type(tree) in (tuple, list) or (isinstance(tree, tuple) and hasattr(tree, "_make")):
        return getattr(tree, "_make", type(tree))([mapped(item, function) for item in tree])
    return function(tree)


def _largest(atoms: list[Atom], conditions: list[Sym]) -> symbolic.Evaluate:
    """The most that a size can be in a replay. A slice often holds a variable well below its declared limit."""
    highs = {atom: atom.high for atom in atoms}
    for condition in conditions:
        atom, *others = symbolic.atoms(condition)
        at_zero, at_one = (symbolic.evaluate(condition, lambda _, at=at: at) for at in (0, 1))  # type: ignore[misc]
        if atom in highs and not others and at_one < at_zero:
            highs[atom] = min(highs[atom], at_zero // (at_zero - at_one))

    def ranged(atom: Atom) -> Size:
        return symbolic.of_atom(atom._replace(high=highs[atom])) if atom in highs else atom.bound[0]

    return lambda size: symbolic.bounds(symbolic.substitute(size, ranged))[1]
