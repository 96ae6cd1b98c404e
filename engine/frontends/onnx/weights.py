"""The tensors that a model stores, in itself or in files beside it. None is read before it is needed."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from kprof.engine.core.dtypes import Array, DType
from kprof.engine.frontends.model import ModelError
from kprof.engine.frontends.onnx.values import MOST_FOLDED, Known, dtype_of

_MOST_FLOATS_FOLDED = 16  # enough for the scales or the box of a Resize; more floats than this are a weight
_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9  # the numbers of the fields that lead from a model to its weights


def stored(proto: Any, name: str, path: Path | None) -> Known:
    """A `TensorProto` of the model in the file at `path`."""
    dtype, shape = dtype_of(proto.data_type), tuple(proto.dims)
    if any(n < 0 for n in shape):
        raise ModelError(f"the tensor {name!r} has the shape {list(shape)}")
    size = math.prod(shape)
    folds = dtype.kind != "f" or size <= _MOST_FLOATS_FOLDED
    if proto.data_location == onnx.TensorProto.EXTERNAL:
        file, offset = _locate(proto, name, size * dtype.itemsize, path)
        return Known(name, dtype, shape, lambda: _mapped(file, offset, dtype, shape), folds)
    try:
        array = onnx.numpy_helper.to_array(proto)
    except (ValueError, TypeError):
        raise ModelError(f"the data of the tensor {name!r} do not fit its type, {dtype}{list(shape)}") from None
    if size <= MOST_FOLDED:
        return Known.of(array, name, folds)
    return Known(name, dtype, shape, lambda: onnx.numpy_helper.to_array(proto), folds)


def sparse(proto: Any, name: str, path: Path | None) -> Known:
    """A `SparseTensorProto`, written out in full."""
    values, places = (stored(part, name, path).read() for part in (proto.values, proto.indices))
    try:
        array = np.zeros(tuple(proto.dims), values.dtype)
        flat = np.ravel_multi_index(tuple(places.T), array.shape) if places.ndim == 2 else places
        array.reshape(-1)[np.ravel_multi_index((flat,), (array.size,))] = values
    except (ValueError, TypeError):
        raise ModelError(f"the indexes of the sparse tensor {name!r} do not fit its shape and values") from None
    return Known.of(array, name)


def left_in_file(model: Any, data: bytes, path: Path) -> Any:
    """A model, parsed from `data`, whose large weights refer to their places in its file and take no memory."""
    tensors = (
        tensor for graph in _fields(data, range(len(data)), _GRAPH) for tensor in _fields(data, graph, _INITIALIZER)
    )
    for proto, tensor in zip(model.graph.initializer, tensors, strict=True):
        places = list(_fields(data, tensor, _RAW_DATA))
        if places and len(places[-1]) > MOST_FOLDED and proto.data_location != onnx.TensorProto.EXTERNAL:
            proto.ClearField("raw_data")
            proto.ClearField("external_data")
            proto.data_location = onnx.TensorProto.EXTERNAL
            for key, value in (("location", path.name), ("offset", places[-1].start), ("length", len(places[-1]))):
                proto.external_data.add(key=key, value=str(value))
    return onnx.load_model_from_string(model.SerializeToString())  # protobuf frees a message only as a whole


def _fields(data: bytes, message: range, wanted: int) -> Iterator[range]:
    """Where the fields with one number lie in a protobuf message that is known to be whole."""
    at = message.start

    def varint() -> int:
        nonlocal at
        start = at
        while data[at] & 0x80:
            at += 1
        at += 1
        return sum((byte & 0x7F) << 7 * place for place, byte in enumerate(data[start:at]))

    while at < message.stop:
        number, kind = divmod(varint(), 8)
        operand = varint() if kind in (0, 2) else 0
        size_bytes = {1: 8, 2: operand, 5: 4}.get(kind, 0)
        if (number, kind) == (wanted, 2):
            yield range(at, at + size_bytes)
        at += size_bytes


def _locate(proto: Any, name: str, size_bytes: int, path: Path | None) -> tuple[Path, int]:
    entries = {entry.key: entry.value for entry in proto.external_data}
    location = entries.get("location", "")
    subject = f"the tensor {name!r} has external data in {location!r}"
    if path is None:
        raise ModelError(f"{subject}; give the model's path, or load it with its external data")
    try:
        folder, file = path.parent.resolve(), (path.parent / location).resolve()
        # In a hub's cache the model is a link itself, and its data are links into the folder that it really lies in.
        is_inside = file.is_relative_to(folder) or (file.parent == path.resolve().parent and ".." not in location)
        if Path(location).is_absolute() or not is_inside:
            how = "is an absolute path" if Path(location).is_absolute() else f"leads to {file}"
            raise ModelError(f"{subject}, which {how}; data outside the model's folder is refused")
        if not file.is_file():
            raise ModelError(f"{subject}, and there is no such file in {folder}")
        with file.open("rb") as opened:
            available = opened.seek(0, 2)
        offset, length = int(entries.get("offset", 0)), int(entries.get("length", size_bytes))
    except (OSError, RuntimeError, ValueError) as error:
        raise ModelError(f"{subject}, which cannot be read: {error}") from None
    if length != size_bytes:
        raise ModelError(f"the tensor {name!r} has {length:,} bytes of data, but its type takes {size_bytes:,}")
    if offset < 0 or offset + length > available:
        raise ModelError(
            f"{subject}, which is cut off: it has {available:,} bytes, and {length:,} at {offset:,} are needed"
        )
    return file, offset


def _mapped(file: Path, offset: int, dtype: DType, shape: tuple[int, ...]) -> Array:
    """A mapping reads nothing until it is looked at, which a run without values never does."""
    if 0 in shape:
        return np.empty(shape, dtype.dtype)
    try:
        data = np.memmap(file, np.uint8, "r", offset, math.prod(shape) * dtype.itemsize)
    except (OSError, ValueError) as error:
        raise ModelError(f"{file} can no longer be read: {error}") from None
    return np.asarray(data).view(dtype.dtype).reshape(shape)
