"""A model's feeds: the given arrays checked against its inputs, its dimensions bound, and the missing inputs made."""

import re
import shlex
import zlib
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from kprof.engine.core.dtypes import BF16, F32, U8, Array, DType, as_dtype
from kprof.engine.frontends.model import Dim, Input, ModelError

SEED = 0
_LISTED = 8  # inputs in a note; a decoder with its cache has dozens

_MASK = re.compile("mask", re.IGNORECASE)
_POSITIONS = re.compile(r"position|(?<![a-z])pos(?![a-z])", re.IGNORECASE)
_SEGMENTS = re.compile("type_id|segment", re.IGNORECASE)


@dataclass(frozen=True)
class Feeds:
    arrays: dict[str, Array]
    notes: list[str]  # what was not given, and so was chosen here


class _Bound(NamedTuple):
    value: int
    by: str


def make_feeds(inputs: Sequence[Input], given: Mapping[str, Array], dims: Mapping[str, int]) -> Feeds:
    """An array for each input that needs one. Every refusal ends with what the model expects."""
    try:
        return _feeds(inputs, given, dims)
    except ModelError as error:
        raise ModelError(f"{error}\n{expected(inputs)}") from None


def expected(inputs: Sequence[Input]) -> str:
    if not inputs:
        return "The model has no inputs."
    lines = [f"  {each}{' (optional)' * each.optional}" for each in inputs]
    ranges = {dim.name: _range(dim) for _, _, dim in _open_axes(inputs) if dim.low or dim.high is not None}
    return "\n".join(["The model expects:", *lines, *(f"  where {name} is {span}" for name, span in ranges.items())])


def describe(name: str, array: Array) -> str:
    return f"{name}: {_type_name(array)}[{', '.join(map(str, array.shape))}]"


def _feeds(inputs: Sequence[Input], given: Mapping[str, Array], dims: Mapping[str, int]) -> Feeds:
    declared = {each.name: each for each in inputs}
    if unknown := [name for name in given if name not in declared]:
        raise ModelError(f"the model has no input called {' or '.join(map(repr, unknown))}")
    bound: dict[str, _Bound] = {}
    for name, size in dims.items():
        _bind(bound, _dim_called(name, inputs), size, f"--dim {name}={size}")
    arrays = {name: _checked(declared[name], array, bound) for name, array in given.items()}
    notes = []
    if rounded := [name for name in given if declared[name].dtype is BF16 and given[name].dtype.kind == "f"]:
        notes.append(f"rounded to bf16: {_some(rounded)}")

    missing = [each for each in inputs if each.name not in given and not each.optional]
    unbound = {dim.name: dim for _, _, dim in _open_axes(missing) if dim.name not in bound}
    if needed := [name for name, dim in unbound.items() if dim.example is None]:
        flags = " ".join(f"--dim {shlex.quote(f'{name}=N')}" for name in needed)
        which = f"dimension {needed[0]} is" if len(needed) == 1 else f"dimensions {', '.join(needed)} are"
        raise ModelError(f"the {which} unbound; give {flags}, or the inputs with --input NAME=FILE.npy")
    sizes = {name: dim.example or 0 for name, dim in unbound.items()}
    if sizes:
        notes.append(f"sizes as in the file's example (see --dim): {_some(f'{k}={n}' for k, n in sizes.items())}")
    sizes |= {name: each.value for name, each in bound.items()}

    arrays |= {each.name: _made(each, _shape(each, sizes)) for each in missing}
    stored = {each.name for each in missing if arrays[each.name] is each.example}
    if generated := [describe(each.name, arrays[each.name]) for each in missing if each.name not in stored]:
        notes.append(f"inputs generated from seed {SEED} (see --input): {_some(generated)}")
    if kept := [describe(each.name, arrays[each.name]) for each in missing if each.name in stored]:
        notes.append(f"inputs from the file's example, not generated from a seed (see --input): {_some(kept)}")
    return Feeds({name: arrays[name] for name in declared if name in arrays}, notes)


# Dimensions


def _open_axes(inputs: Sequence[Input]) -> list[tuple[Input, int, Dim]]:
    return [(each, axis, dim) for each in inputs for axis, dim in enumerate(each.shape or ()) if isinstance(dim, Dim)]


def _dim_called(name: str, inputs: Sequence[Input]) -> Dim:
    """A dimension by its own name, or as `INPUT.AXIS`."""
    axes = _open_axes(inputs)
    own = {dim.name: Dim(dim.name, dim.low, dim.high) for _, _, dim in axes}
    known = {f"{each.name}.{axis}": dim for each, axis, dim in axes} | own
    if name not in known:
        has = (
            f"it has {', '.join(own)}, or name an axis, as in {next(iter(known))}" if own else "all its sizes are fixed"
        )
        raise ModelError(f"the model has no dimension called {name!r}; {has}")
    return known[name]


def _bind(bound: dict[str, _Bound], dim: Dim, size: int, by: str) -> None:
    value, left = divmod(size - dim.offset, dim.scale)
    if left:
        raise ModelError(f"{by} does not fit: {size} is not {dim} for any whole {dim.name}")
    if value < dim.low or (dim.high is not None and value > dim.high):
        raise ModelError(f"{by} makes {dim.name} {value}, but it must be {_range(dim)}")
    first = bound.setdefault(dim.name, _Bound(value, by))
    if first.value != value:
        raise ModelError(f"{by} makes the dimension {dim.name} {value}, but {first.by} makes it {first.value}")


def _range(dim: Dim) -> str:
    return f"at least {dim.low}" if dim.high is None else f"from {dim.low} to {dim.high}"


def _shape(declared: Input, sizes: Mapping[str, int]) -> tuple[int, ...]:
    if declared.shape is None:
        raise ModelError(f"the file gives no shape for {declared.name}; give it with --input {declared.name}=FILE.npy")
    return tuple(dim.scale * sizes[dim.name] + dim.offset if isinstance(dim, Dim) else dim for dim in declared.shape)


# Given inputs


def _checked(declared: Input, array: Array, bound: dict[str, _Bound]) -> Array:
    name, dtype = declared.name, declared.dtype
    array = array.astype(array.dtype.newbyteorder("="), order="C", copy=False)
    if dtype is BF16 and array.dtype == np.dtype("V2"):  # how NumPy saves a type that it does not know
        array = array.view(BF16.dtype)
    elif dtype is BF16 and array.dtype == F32.dtype:
        array = array.astype(BF16.dtype)
    if array.dtype != dtype.dtype:
        wanted = f"{dtype} ({dtype.numpy_name}{', or float32 to be rounded' * (dtype is BF16)})"
        raise ModelError(f"the input {name} has the dtype {_type_name(array)} ({array.dtype}), not {wanted}")
    if declared.shape is None:
        return array
    has = f"the input {name} has the shape {list(array.shape)}"
    if array.ndim != len(declared.shape):
        raise ModelError(f"{has}, whose rank is {array.ndim} and not {len(declared.shape)}")
    for axis, (size, dim) in enumerate(zip(array.shape, declared.shape, strict=True)):
        if isinstance(dim, Dim):
            _bind(bound, dim, size, f"the shape {list(array.shape)} of the input {name}")
        elif size != dim:
            raise ModelError(f"{has}, but its axis {axis} must be {dim}")
    return array


def _type_name(array: Array) -> str:
    try:
        return as_dtype(array.dtype).name
    except TypeError:
        return array.dtype.name


# Missing inputs


def _made(declared: Input, shape: tuple[int, ...]) -> Array:
    """Any floats will do, but integers and masks have a meaning, which an example in the file is sure to respect."""
    example = declared.example
    meaningful = declared.dtype.kind != "f" or _MASK.search(declared.name)
    if meaningful and example is not None and example.shape == shape:
        return example
    try:
        return np.array(np.broadcast_to(_generated(declared, shape), shape), declared.dtype.dtype, order="C")
    except (MemoryError, ValueError, OverflowError):
        raise ModelError(f"the input {declared.name} would have the shape {list(shape)}, which is too large") from None


def _generated(declared: Input, shape: tuple[int, ...]) -> Array | int:
    name, dtype, example = declared.name, declared.dtype, declared.example
    # A stream for each name, so that giving one input does not change the others.
    random = np.random.default_rng([SEED, zlib.crc32(name.encode(errors="replace"))])
    if example is not None and example.size and dtype.kind != "f" and example.min() == example.max():
        return int(example.min())
    if _MASK.search(name):
        return 1 if example is None or not example.size else example.flat[0]  # the first place is rarely padding
    if dtype.kind == "f":
        return random.standard_normal(shape, np.float32)
    if _POSITIONS.search(name) and shape and dtype.kind != "b":
        return np.arange(shape[-1])
    if example is not None and example.size:
        return np.asarray(random.choice(example.ravel(), shape))
    return 0 if _SEGMENTS.search(name) else np.asarray(random.integers(0, _limit(dtype), shape))


def _limit(dtype: DType) -> int:
    """Bytes are pixels. Other integers may index a table of any size, and times do not depend on which row."""
    return 256 if dtype is U8 else 2


def _some(items: Iterable[str]) -> str:
    listed = list(items)
    return ", ".join(listed[:_LISTED]) + (f" and {len(listed) - _LISTED} more" if len(listed) > _LISTED else "")
