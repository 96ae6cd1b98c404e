"""A .pt2 export as a model: its declared inputs, its conditions on their sizes, and one run of its graph."""

import math
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.export.graph_signature import ConstantArgument, InputKind, OutputKind
from torch.utils import _pytree as pytree

from kprof.engine.core.dtypes import BF16, BOOL, F64, I64, Array
from kprof.engine.core.errors import KprofError, NoValuesError
from kprof.engine.core.site import describe
from kprof.engine.frontends.model import Dim, Input, ModelError
from kprof.engine.frontends.pytorch import graphs
from kprof.engine.frontends.pytorch.archive import read_archive
from kprof.engine.frontends.pytorch.mirror import memory_order, mirror_of
from kprof.engine.frontends.pytorch.ops.table import DTYPES
from kprof.engine.frontends.pytorch.phases import phase
from kprof.engine.frontends.pytorch.state import plainly
from kprof.engine.runtime import context

_NUMBERS = {torch.SymInt: I64, torch.SymFloat: F64, torch.SymBool: BOOL}
_WEIGHTS = (InputKind.PARAMETER, InputKind.BUFFER, InputKind.CONSTANT_TENSOR)
_ARGUMENT = re.compile(r"L((?:\[[^\]]+\]|\.(?!size\(|stride\(|storage_offset\()\w+)+)")  # as in L['batch'][0].ids


def load(path: Path) -> "Exported":
    return Exported(path)


class Exported:
    """A `Model`."""

    def __init__(self, path: Path) -> None:
        archive = read_archive(path)
        self._path, self._program, self._output_names = path, archive.program, archive.output_names
        program, signature = archive.program, archive.program.graph_signature
        unsupported = graphs.unsupported(program.graph_module)
        unsupported += [s.arg.name for s in signature.input_specs if s.kind not in (*_WEIGHTS, InputKind.USER_INPUT)]
        if unsupported:
            raise ModelError(f"{path} uses what kprof cannot run: {', '.join(unsupported)}")
        self._weights = {**program.state_dict, **program.constants}
        self._arguments = [spec.arg for spec in signature.input_specs if spec.kind is InputKind.USER_INPUT]
        self._fixed = {each.name: each.value for each in self._arguments if isinstance(each, ConstantArgument)}
        self._traced = {node.name: node.meta.get("val") for node in program.graph.find_nodes(op="placeholder")}
        examples = archive.examples if len(archive.examples) == len(self._arguments) else [None] * len(self._arguments)
        self.inputs = [
            self._declared(argument.name, example)
            for argument, example in zip(self._arguments, examples, strict=True)
            if argument.name not in self._fixed
        ]

    def run(self, feeds: Mapping[str, Array]) -> dict[str, Array | None]:
        weightless = any(tensor.is_meta for tensor in self._weights.values())
        if weightless and context.current().values != "none":
            raise ModelError(f"{self._path} was exported without its weights, so it runs only with --no-values")
        with plainly():
            given = {name: self._fed(name, array) for name, array in feeds.items()}
            self._check_guards(given)
            for name, value in (*self._weights.items(), *given.items()):
                if isinstance(value, torch.Tensor):
                    mirror_of(value).name = mirror_of(value).name or name
        interpreter = graphs.Interpreter()
        try:
            with phase():
                outputs = self._outputs(interpreter, given, weightless)
        except (KprofError, RuntimeError, ValueError, TypeError, IndexError, AssertionError) as error:
            if fault := next((each for each in (error, error.__context__) if isinstance(each, KprofError)), None):
                raise fault.with_traceback(None) from None  # it names its line, and no frame is the user's
            if interpreter.at is None:
                raise
            node, place = interpreter.at
            raise ModelError(f"{node.target} at {describe(place.line)} cannot run on these inputs: {error}") from None
        named = zip(self._output_names, outputs, strict=True)
        return {name: _read(value) for name, value in named if value is not None}

    def _outputs(self, interpreter: graphs.Interpreter, given: dict[str, Any], weightless: bool) -> list[Any]:
        signature, weights = self._program.graph_signature, self._weights
        if weightless:
            given, weights = pytree.tree_map_only(torch.Tensor, lambda each: each.to("meta"), (given, weights))
        given = self._fixed | given
        arguments = [weights[s.target] if s.kind in _WEIGHTS else given[s.arg.name] for s in signature.input_specs]
        results = interpreter.run(self._program.graph_module, *arguments)
        outputs = []
        for spec, result in zip(signature.output_specs, results, strict=True):
            if spec.kind is OutputKind.USER_OUTPUT:
                outputs.append(result)
            elif spec.kind is OutputKind.USER_INPUT_MUTATION:
                given[spec.target].copy_(result)
            elif spec.kind in (OutputKind.BUFFER_MUTATION, OutputKind.PARAMETER_MUTATION):
                weights[spec.target].copy_(result)
        return outputs

    def _declared(self, name: str, example: Any) -> Input:
        traced = self._traced[name]
        if type(traced) in _NUMBERS:
            value = traced.node.hint if example is None else example
            dtype = _NUMBERS[type(traced)]
            return Input(name, dtype, (), None if value is None else np.array(value, dtype.dtype))
        if not isinstance(traced, torch.Tensor) or traced.dtype not in DTYPES:
            kind = getattr(traced, "dtype", type(traced).__name__)
            raise ModelError(f"the input {name} of {self._path} is a {kind}, which kprof does not have")
        shape = tuple(self._size(size, f"{name}.{axis}") for axis, size in enumerate(traced.shape))
        stored = isinstance(example, torch.Tensor) and not example.is_meta and example.dtype == traced.dtype
        return Input(name, DTYPES[traced.dtype], shape, _array(example) if stored else None)

    def _size(self, size: Any, axis: str) -> int | Dim:
        if isinstance(size, int) or size.node.expr.is_number:
            return int(size)
        expression, hint = size.node.expr, size.node.hint
        offset, rest = expression.as_coeff_Add()
        scale, symbol = rest.as_coeff_Mul()
        if not (symbol.is_Symbol and scale.is_Integer and offset.is_Integer):
            return Dim(axis, example=hint)  # the guards tie it to the others
        span = {str(key): each for key, each in self._program.range_constraints.items()}.get(str(symbol))
        # PyTorch traces as if no size were 0 or 1, and so records a least size of 2 that it does not enforce.
        low = int(span.lower) if span and span.lower > 2 else 0
        high = int(span.upper) if span and span.upper.is_Integer else None
        example = None if hint is None else (hint - int(offset)) // int(scale)
        return Dim(str(symbol), low, high, example, int(scale), int(offset))

    def _fed(self, name: str, array: Array) -> Any:
        """A tensor is laid out as the export's was, since the graph's views rely on that."""
        traced = self._traced[name]
        if not isinstance(traced, torch.Tensor):
            return array.item()
        strides = tuple(map(_hint, traced.stride()))
        order = range(array.ndim) if 0 in strides else memory_order(strides)
        data = torch.tensor(array.view(f"i{array.itemsize}")).view(traced.dtype)  # PyTorch has no NumPy type for bf16
        return torch.empty_permuted(array.shape, list(order), dtype=traced.dtype).copy_(data)

    def _check_guards(self, given: Mapping[str, Any]) -> None:
        """The graph is right only for sizes on which the traced Python would have gone the same way."""
        values = self._fixed | dict(given)
        for guard in self._program._guards_code:
            condition = _ARGUMENT.sub(lambda found: self._argument_name(found[1]) or found[0], guard)
            try:
                holds = eval(condition, {"math": math, "torch": torch, "inf": math.inf}, values)
            except ZeroDivisionError:
                holds = False
            except (NameError, AttributeError, TypeError, SyntaxError):
                context.current().recorder.note(f"a condition of the export could not be checked: {guard}")
                continue
            if not holds:
                shapes = ", ".join(f"{name} is {list(np.shape(value)) or value}" for name, value in given.items())
                raise ModelError(f"the export holds only if {condition}, but {shapes}")

    def _argument_name(self, path: str) -> str | None:
        """PyTorch names an input by joining the keys that lead to it, less the name of a `**kwargs`."""
        keys = [re.sub(r"\W", "_", key.strip("[]'\".")).lower() for key in re.findall(r"\[[^\]]+\]|\.\w+", path)]
        names = [argument.name for argument in self._arguments]
        if keys[0] == "flat_args":
            return str(names[int(keys[1])])
        return next((name for name in ("_".join(keys), "_".join(keys[1:])) if name in names), None)


def _hint(size: Any) -> int:
    return size if isinstance(size, int) else size.node.hint or 0


def _read(value: Any) -> Array | None:
    try:
        return _array(value) if isinstance(value, torch.Tensor) else np.array(value)
    except NoValuesError:
        return None


def _array(tensor: Any) -> Array:
    if tensor.dtype is torch.bfloat16:
        return _array(tensor.view(torch.int16)).view(BF16.dtype)
    return np.asarray(tensor.numpy(force=True))
