"""A jitted function's arguments, in the form in which one capture serves the most calls."""

import contextlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from kprof.engine.core import symbolic
from kprof.engine.graph.node import Node
from kprof.engine.graph.storage import Storage
from kprof.engine.runtime import tape
from kprof.engine.tensor.base import TensorBase
from kprof.engine.tensor.tensor import Tensor

Named = list[tuple[str, Any]]


@contextlib.contextmanager
def as_inputs(arguments: Named) -> Iterator[tuple[Named, dict[str, tuple[Storage, Node]]]]:
    """Arrays are uploaded, and are given by name too. Where a slice starts becomes a variable.

    A list or a dict stays the caller's own, since the function may change it. Its slices are put back afterwards.
    """
    swapped: list[tuple[Any, Any, Any, Any]] = []
    seen: set[int] = set()

    def converted(name: str, value: Any) -> Any:
        if isinstance(value, TensorBase):
            return value if tape.current.get() else _movable(name, value)
        if type(value) is tuple:
            return tuple(converted(f"{name}[{at}]", item) for at, item in enumerate(value))
        if type(value) in (list, dict) and id(value) not in seen:
            seen.add(id(value))
            for key, item in _items(value):
                if not isinstance(item, tuple) and (new := converted(f"{name}[{key!r}]", item)) is not item:
                    value[key] = new
                    swapped.append((value, key, item, new))
        return value

    tensors = {name: Tensor(value, name=name) for name, value in arguments if isinstance(value, np.ndarray)}
    try:
        given = [(name, tensors[name] if name in tensors else converted(name, value)) for name, value in arguments]
        yield given, {name: (tensor._storage, tensor._storage.node) for name, tensor in tensors.items()}
    finally:
        for container, key, old, new in swapped:
            if (key in container if isinstance(container, dict) else key < len(container)) and container[key] is new:
                container[key] = old


def _items(container: Any) -> list[tuple[Any, Any]]:
    return list(container.items() if isinstance(container, dict) else enumerate(container))


def _movable(name: str, tensor: TensorBase) -> TensorBase:
    view, whole = tensor._view, symbolic.product(tensor._storage.node.shape)
    if not (isinstance(view.offset, int) and isinstance(tensor.size, int) and isinstance(whole, int)):
        return tensor
    if not 0 < tensor.size < whole or getattr(tensor, "__dict__", None):
        return tensor
    start = symbolic.Variable(f"start of {name}", 0, whole).bind(view.offset)
    return tensor._of(tensor._storage, view._replace(offset=start))
