"""What a tensor is: a view of a storage. Making one, and getting its values back."""

import operator
from collections.abc import Iterable
from typing import Any, Self

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from kprof.engine.core import symbolic
from kprof.engine.core.dtypes import F32, F64, I64, Array, DType, as_dtype
from kprof.engine.core.operators import Operators
from kprof.engine.core.split import REPLICATED, Split
from kprof.engine.core.symbolic import Size, Sym
from kprof.engine.graph import build
from kprof.engine.graph.node import HostData, Node, Operand, pending_readers
from kprof.engine.graph.sharding import split_of
from kprof.engine.graph.storage import Storage
from kprof.engine.graph.view import Shape, View
from kprof.engine.hcq.buffers import NO_VALUES, always_computed
from kprof.engine.runtime import context
from kprof.engine.tensor.names import assigned


class TensorBase(Operators):
    __slots__ = ("__weakref__", "_storage", "_view")

    def __init__(self, data: Any, dtype: Any = None, *, name: str | None = None) -> None:
        """A snapshot of an array, a list or a number. `name` is its buffer's in the trace."""
        if isinstance(data, TensorBase):
            made = build.cast(data._operand, data.dtype if dtype is None else as_dtype(dtype), "copy")
        else:
            made = _snapshot(data, None if dtype is None else as_dtype(dtype))
        self._storage, self._view = Storage(_named(made, name).node), made.view

    @classmethod
    def empty(cls, shape: Any, dtype: Any = F32, *, name: str | None = None) -> Self:
        """Memory that nothing has written."""
        return cls._new(_named(build.empty(as_shape(shape), as_dtype(dtype)), name))

    @classmethod
    def full(cls, shape: Any, value: Any, dtype: Any = None, *, name: str | None = None) -> Self:
        """Without a dtype, a Python float gives f32."""
        if dtype is None:
            dtype = F32 if type(value) is float else I64 if isinstance(value, Sym) else np.asarray(value).dtype
        made = build.as_type(as_operand(value, as_dtype(dtype)), as_dtype(dtype)).broadcast_to(as_shape(shape))
        made = build.cast(made, made.dtype, "fill")
        # It is a real buffer. Were it folded into its readers, a model given dummy inputs would not load them.
        made.node.forced = bool(made.shape)
        return cls._new(_named(made, name))

    @classmethod
    def zeros(cls, shape: Any, dtype: Any = F32, *, name: str | None = None) -> Self:
        return cls.full(shape, 0, dtype, name=name)

    @classmethod
    def ones(cls, shape: Any, dtype: Any = F32, *, name: str | None = None) -> Self:
        return cls.full(shape, 1, dtype, name=name)

    @classmethod
    def arange(cls, start: Size, stop: "Size | None" = None, step: int = 1, dtype: Any = I64) -> Self:
        """Integers, as `range` gives them."""
        start, stop = (0, start) if stop is None else (start, stop)
        if isinstance(start, Sym) or isinstance(stop, Sym):
            if step != 1:
                raise ValueError(f"arange with symbolic sizes cannot have the step {step}")
            made = build.arange(start, as_shape(stop - start)[0], 1)
        else:
            made = build.arange(operator.index(start), len(range(start, stop, step)), operator.index(step))
        return cls._new(_named(build.as_type(made, as_dtype(dtype)), None))

    @classmethod
    def mapped(cls, array: Array, *, name: str | None = None) -> Self:
        """The array's own memory, mapped into the device. PEs reach it over the host's link, when they run."""
        if not (isinstance(array, np.ndarray) and array.flags.c_contiguous and array.flags.writeable):
            raise ValueError("only a contiguous, writable NumPy array can be mapped; Tensor(array) uploads a copy")
        if not array.dtype.isnative:
            raise ValueError("an array in another byte order cannot be mapped; Tensor(array) uploads a copy")
        made = _named(build.empty(array.shape, as_dtype(array.dtype)), name)
        context.current().map_host(made.node, array.reshape(-1).view(np.uint8))
        tensor = cls._new(made)
        tensor._storage.is_mapped = True
        return tensor

    @classmethod
    def _new(cls, made: Operand) -> Self:
        """A tensor with a storage of its own."""
        return cls._of(Storage(made.node), made.view)

    @classmethod
    def _of(cls, storage: Storage, view: View) -> Self:
        tensor = object.__new__(cls)
        tensor._storage, tensor._view = storage, view
        return tensor

    @property
    def _operand(self) -> Operand:
        return Operand(self._storage.node, self._view)

    # What it is

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._view.shape

    @property
    def dtype(self) -> DType:
        return self._storage.node.dtype

    @property
    def ndim(self) -> int:
        return len(self._view.shape)

    @property
    def size(self) -> Any:
        return self._view.size

    @property
    def nbytes(self) -> int:
        return symbolic.value(self.size) * self.dtype.itemsize

    def __len__(self) -> int:
        if not self.shape:
            raise TypeError("a tensor with no axes has no len()")
        return symbolic.value(self.shape[0])

    def __repr__(self) -> str:
        split = split_of(self._operand)
        return f"Tensor(shape={self.shape}, dtype={self.dtype}{f', {split}' if split else ''})"

    # Copies

    def astype(self, dtype: Any) -> Self:
        return self._new(build.cast(self._operand, as_dtype(dtype)))

    def copy(self) -> Self:
        return self._new(build.cast(self._operand, self.dtype, "copy"))

    def contiguous(self) -> Self:
        """Itself if its elements are in row-major order with no gaps, and else a copy that is."""
        return self if self._view.is_contiguous else self.copy()

    def __deepcopy__(self, _: object) -> Self:
        return self.copy()

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.numpy(),)

    # Placement

    def shard(self, axis: int = 0) -> Self:
        """A copy cut along an axis into equal shards, one for each cube; the last may be short, or left out."""
        axis, cubes = normalize_axis_index(axis, self.ndim), context.current().device.cube_count
        if isinstance(self.shape[axis], Sym):
            raise ValueError(f"shard: axis {axis} of shape {self.shape} has a symbolic size")
        return self._spread(Split(axis, -(-self.shape[axis] // cubes)))

    def replicate(self) -> Self:
        """A copy in every cube. A write reaches all of them."""
        return self._spread(REPLICATED)

    def _spread(self, split: Split) -> Self:
        spreads = context.current().device.cube_count > 1 and 0 not in self.shape
        return self._new(self._storage.spread(self._view, split if spreads else None))

    def __enter__(self) -> Self:
        return self

    def __exit__(self, failure: object, *_: object) -> None:
        """Free its storage, which its views share, once the ops that were given it have run."""
        runtime = context.current()
        if failure is None and not runtime.stopped:
            runtime.realize(pending_readers(self._storage.node))
        self._storage.free()
        if failure is None and not runtime.stopped:
            runtime.realize([])  # any call carries out the frees that are queued

    # Values

    def realize(self) -> Self:
        """Schedule what it takes to compute it. This does not wait."""
        context.current().realize([self._storage.node])
        return self

    def numpy(self) -> Array:
        """Its values as a new array. This waits for them."""
        source, size = self.contiguous(), self.dtype.itemsize
        shape = tuple(map(symbolic.value, self.shape))
        if 0 in shape:
            return np.empty(shape, self.dtype.dtype)
        data = context.current().read(source._storage.node, symbolic.value(source._view.offset) * size, self.nbytes)
        return data.view(self.dtype.dtype).reshape(shape)

    def item(self) -> Any:
        if symbolic.value(self.size) != 1:
            raise ValueError(f"a tensor of shape {self.shape} is not a single number; use any(), all() or numpy()")
        return self.numpy().item()

    def tolist(self) -> Any:
        return self.numpy().tolist()

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Array:
        if copy is False:
            raise ValueError("a tensor lives on the device, and cannot become an array without a copy")
        return self.numpy() if dtype is None else self.numpy().astype(dtype)

    def __format__(self, spec: str) -> str:
        return format(self.item(), spec) if spec else repr(self)

    def __bool__(self) -> bool:
        return bool(self.item())

    def __int__(self) -> int:
        return int(self.item())

    def __float__(self) -> float:
        return float(self.item())


def as_shape(shape: Any, wildcard: bool = False) -> Shape:
    if type(shape) is tuple and all(type(n) is int and n >= 0 for n in shape):
        return shape
    sizes = tuple(
        n if isinstance(n, Sym) else operator.index(n) for n in (shape if isinstance(shape, Iterable) else (shape,))
    )
    if not all(symbolic.at_most(-wildcard, n) for n in sizes):
        raise ValueError(f"a shape cannot have negative sizes: {sizes}")
    return sizes


def as_operand(value: Any, of_lists: DType | None = None) -> Operand | build.Number:
    """A tensor's operand, or a Python number, which takes the other operand's type. Arrays are uploaded."""
    if isinstance(value, TensorBase):
        return value._operand
    if isinstance(value, np.generic) and not isinstance(value, np.flexible):
        return build.full((), value.item(), as_dtype(value.dtype))
    return (
        value
        if isinstance(value, bool | int | float | Sym)
        else _snapshot(value, of_lists if isinstance(value, list | tuple) else None)
    )


def _snapshot(data: Any, dtype: DType | None) -> Operand:
    array = np.asarray(data)
    if array.dtype.kind in "OSU":
        raise TypeError(f"a tensor holds numbers, and cannot be made from this {type(data).__name__}")
    dtype = dtype or (as_dtype(array.dtype) if array.size or isinstance(data, np.ndarray) else F64)
    if not array.size:
        return build.empty(array.shape, dtype)
    runtime = context.recording()
    if runtime and runtime.values == "none" and not always_computed(dtype, array.size * dtype.itemsize):
        held = HostData(None, NO_VALUES)
    else:
        held = HostData(np.array(array if dtype.kind == "f" else data, dtype.dtype, order="C"))
    return Node("host", "upload", array.shape, dtype, data=held).whole


def _named(made: Operand, name: str | None) -> Operand:
    """With no name given, `w = Tensor(...)` names it `w`."""
    if runtime := context.recording():
        runtime.collector.pause()
    line = made.node.site.line
    made.node.name = assigned(line) if line and name is None else str(name or "")
    return made
