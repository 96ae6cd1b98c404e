"""ONNX's own interface to a runtime."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx.backend import base

from kprof.engine.frontends.model import Dim, ModelError
from kprof.engine.frontends.onnx import loading
from kprof.engine.frontends.onnx.steps import NEWEST_OPSET
from kprof.engine.frontends.onnx.values import Unsupported


class PreparedModel(base.BackendRep):  # type: ignore[misc]
    """A model whose weights stay on the device from one run to the next."""

    def __init__(self, model: loading.OnnxModel) -> None:
        self._model = model
        self._outputs = base.namedtupledict("Outputs", model.graph.outputs)

    def run(self, inputs: Any, **kwargs: Any) -> tuple[Any, ...]:
        """`inputs` is a dict, a list in the graph's order, or one array. Outputs are found by place or by name."""
        types, defaults = self._model.types, self._model.graph.constants
        required = [name for name in types if name not in defaults]
        expected = f"the model takes {', '.join(required) or 'none'}"
        if not isinstance(inputs, Mapping):
            given = [inputs] if isinstance(inputs, np.ndarray | np.generic) else list(inputs)
            if len(given) not in (len(required), len(types)):
                raise ModelError(f"{len(given)} inputs were given; {expected}")
            inputs = dict(zip(required if len(given) == len(required) else types, given, strict=True))
        for name in inputs:
            if name not in types:
                raise ModelError(f"there is no input {name!r}; {expected}")
        inputs = {name: None for name in required if types[name].HasField("optional_type")} | dict(inputs)
        for name in required:
            if name not in inputs:
                raise ModelError(f"the input {name!r} is missing; {expected}")
        feeds = {name: _checked(name, types[name], feed) for name, feed in inputs.items()}
        outputs: tuple[Any, ...] = self._outputs(*map(loading.read, self._model.compute(feeds)))
        return outputs


class Backend(base.Backend):  # type: ignore[misc]
    """Runs ONNX models on kprof's device, and so in the trace of a `kprof.capture` or a `kprof run` around it.

    What is not supported raises `NotImplementedError`, by name. An invalid model or input raises `kprof.KprofError`.
    """

    @classmethod
    def prepare(cls, model: Any, device: str = "CPU", **kwargs: Any) -> PreparedModel:
        """`model` is a `ModelProto`, or the path of a file."""
        if not cls.supports_device(device):
            raise Unsupported(f"not supported: the device {device}; give CPU, and choose a device in kprof.capture")
        if isinstance(model, str | os.PathLike):
            return PreparedModel(loading.from_file(Path(model)))
        if not isinstance(model, onnx.ModelProto):
            raise TypeError(f"a model is a ModelProto or a path, not {type(model).__name__}")
        return PreparedModel(loading.OnnxModel(model))

    @classmethod
    def run_model(cls, model: Any, inputs: Any, device: str = "CPU", **kwargs: Any) -> tuple[Any, ...]:
        return cls.prepare(model, device, **kwargs).run(inputs)

    @classmethod
    def run_node(
        cls, node: Any, inputs: Any, device: str = "CPU", outputs_info: Any = None, **kwargs: Any
    ) -> tuple[Any, ...]:
        """One node, as `opset_version` defines it; the newest by default."""
        names, helper = [name for name in node.input if name], onnx.helper
        if not isinstance(inputs, Mapping):
            if len(inputs) not in (len(names), len(set(names))):
                raise ModelError(f"{len(inputs)} inputs were given; the node takes {', '.join(names) or 'none'}")
            inputs = dict(zip(names if len(inputs) == len(names) else dict.fromkeys(names), inputs, strict=True))
        given = [helper.make_value_info(name, _type_of(feed)) for name, feed in inputs.items()]
        results = [helper.make_empty_tensor_value_info(name) for name in node.output if name]
        version = kwargs.get("opset_version", 1 if "." in node.domain.removeprefix("ai.onnx") else NEWEST_OPSET)
        opsets = [helper.make_opsetid(node.domain, version)]
        model = helper.make_model(helper.make_graph([node], node.op_type, given, results), opset_imports=opsets)
        return cls.run_model(model, inputs, device)

    @classmethod
    def supports_device(cls, device: str) -> bool:
        """ONNX's name for where the arrays are. Which device is simulated is the recording's choice."""
        return device.partition(":")[0] == "CPU"

    @classmethod
    def is_compatible(cls, model: Any, device: str = "CPU", **kwargs: Any) -> bool:
        try:
            cls.prepare(model, device, **kwargs)
        except ModelError:
            return False
        return True


def _checked(name: str, kind: Any, feed: Any) -> Any:
    if kind.HasField("optional_type"):
        return None if feed is None else _checked(name, kind.optional_type.elem_type, feed)
    if kind.HasField("sequence_type"):
        if not isinstance(feed, Sequence):
            raise ModelError(f"the input {name!r} is a sequence, and takes a list of arrays")
        return [_checked(f"{name}.{at}", kind.sequence_type.elem_type, item) for at, item in enumerate(feed)]
    wanted = loading.declared(name, kind)
    array = onnx.numpy_helper.to_array(feed) if isinstance(feed, onnx.TensorProto) else np.asarray(feed)
    shape = array.shape if wanted.shape is None else wanted.shape
    fits = len(shape) == array.ndim and all(
        isinstance(n, Dim) or n == m for n, m in zip(shape, array.shape, strict=True)
    )
    if not fits or wanted.dtype != array.dtype:
        raise ModelError(f"the input {name!r} is {array.dtype}{list(array.shape)}; the model expects {wanted}")
    return array


def _type_of(feed: Any) -> Any:
    helper = onnx.helper
    if feed is None:
        return helper.make_optional_type_proto(onnx.TypeProto())
    if isinstance(feed, list) and all(isinstance(item, np.ndarray) for item in feed):
        return helper.make_sequence_type_proto(_type_of(feed[0]) if feed else onnx.TypeProto())
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(np.asarray(feed).dtype), None)
