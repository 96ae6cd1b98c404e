"""An ONNX model that is ready to run, from a file or from a `ModelProto`."""

import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from kprof.engine.core.dtypes import Array
from kprof.engine.core.errors import NoValuesError
from kprof.engine.core.site import here
from kprof.engine.frontends.model import Dim, Input, ModelError
from kprof.engine.frontends.onnx import weights
from kprof.engine.frontends.onnx.building import Scope, build
from kprof.engine.frontends.onnx.reading import Reader
from kprof.engine.frontends.onnx.steps import shape_sources
from kprof.engine.frontends.onnx.values import Known, Unsupported, Value, dtype_of
from kprof.engine.runtime import context
from kprof.engine.tensor.tensor import Tensor

_MOST_AXES = 16


class OnnxModel:
    def __init__(self, model: Any, path: Path | None = None) -> None:
        self.graph = Reader(model.functions, path).model(model)
        self.types = {info.name: info.type for info in model.graph.input}
        self._shape_sources = shape_sources(self.graph)

    @property
    def inputs(self) -> Sequence[Input]:
        return [declared(name, kind, name in self.graph.constants) for name, kind in self.types.items()]

    def run(self, feeds: Mapping[str, Array]) -> Mapping[str, Array | None]:
        """The tensors of a sequence `s` come back as `s.0`, `s.1` and so on."""
        named = zip(self.graph.outputs, self.compute(feeds), strict=True)
        found: dict[str, Array | None] = {}
        for name, leaf in (pair for output in named for pair in _leaves(*output)):
            try:
                found[name] = read(leaf)
            except NoValuesError:
                found[name] = None
        return found

    def compute(self, feeds: Mapping[str, Any]) -> list[Value]:
        """Schedule all the outputs as one. A feed is an array, a list of them for a sequence, or `None`."""
        values = {name: _fed(name, feed, name in self._shape_sources) for name, feed in feeds.items()}
        outputs = [_contiguous(output) for output in build(self.graph, values, Scope(here()))]
        nodes = []
        for name, leaf in (
            pair for output in zip(self.graph.outputs, outputs, strict=True) for pair in _leaves(*output)
        ):
            if isinstance(leaf, Tensor):
                nodes.append(leaf._storage.node)
                nodes[-1].name = nodes[-1].name or name
        context.current().realize(nodes)
        return outputs


def load(path: str | os.PathLike[str]) -> OnnxModel:
    """A file, for the command line: every input is a tensor."""
    model = from_file(Path(path))
    _ = model.inputs
    return model


def from_file(path: Path) -> OnnxModel:
    try:
        data = path.read_bytes()
    except OSError as error:
        raise ModelError(f"cannot read {path}: {error.strerror}") from None
    if not data:
        raise ModelError(f"{path} is empty")
    if data.startswith(b"version https://git-lfs"):
        raise ModelError(f"{path} is a Git LFS pointer, and not the model; fetch it with `git lfs pull`")
    try:
        model = weights.left_in_file(onnx.load_model_from_string(data), data, path)
    except (DecodeError, ValueError):
        raise ModelError(
            f"{path} is cut off, or is not an ONNX model: its {len(data):,} bytes cannot be parsed"
        ) from None
    try:
        return OnnxModel(model, path.absolute())
    except Unsupported as error:
        raise Unsupported(f"{path} uses what is {error}") from None
    except ModelError as error:
        raise ModelError(f"{path} is not a valid ONNX model: {error}") from None


def declared(name: str, kind: Any, optional: bool = False) -> Input:
    """An input of the `TypeProto` `kind`."""
    if kind.WhichOneof("value") not in ("tensor_type", None):
        raise Unsupported(f"the input {name!r} is not a tensor; kprof.onnx.Backend takes sequences and optionals")
    if not kind.tensor_type.elem_type:
        raise ModelError(f"the input {name!r} has no element type")
    shape = tuple(
        dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else Dim(_dim_name(dim) or f"{name}.{axis}")
        for axis, dim in enumerate(kind.tensor_type.shape.dim)
    )
    dtype = dtype_of(kind.tensor_type.elem_type)
    return Input(name, dtype, shape if kind.tensor_type.HasField("shape") else None, optional=optional)


def read(value: Value) -> Any:
    """An output as an array of the caller's own, a list of them, or `None`."""
    if isinstance(value, tuple):
        return [read(item) for item in value]
    if isinstance(value, Known):
        return np.array(value.read(), order="C")
    return None if value is None else value.numpy()


def _dim_name(dim: Any) -> str:
    return "" if dim.dim_param == "?" else str(dim.dim_param)  # some exporters call every open size "?"


def _fed(name: str, feed: Any, makes_shapes: bool) -> Value:
    """Only a few integers are taken for a shape. Any other input is data, and the work on it is the device's."""
    if isinstance(feed, list):
        return tuple(_fed(f"{name}.{at}", item, makes_shapes) for at, item in enumerate(feed))
    if feed is None:
        return None
    return Known.of(feed, name, makes_shapes and feed.dtype.kind in "iu" and feed.ndim <= 1 and feed.size <= _MOST_AXES)


def _contiguous(value: Value) -> Value:
    if isinstance(value, tuple):
        return tuple(map(_contiguous, value))
    return value.contiguous() if isinstance(value, Tensor) else value


def _leaves(name: str, value: Value) -> Iterator[tuple[str, Tensor | Known]]:
    if isinstance(value, tuple):
        for at, item in enumerate(value):
            yield from _leaves(f"{name}.{at}", item)
    elif value is not None:
        yield name, value
