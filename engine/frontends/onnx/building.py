"""Turning the steps of a graph into tensors. Nothing runs here, unless a step needs the values of one."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from kprof.engine.core.errors import KprofError, NoValuesError
from kprof.engine.core.site import Region, Site, placed
from kprof.engine.frontends.model import ModelError
from kprof.engine.frontends.onnx.ops.table import Body, Op
from kprof.engine.frontends.onnx.reading import Reader
from kprof.engine.frontends.onnx.steps import Graph, Step
from kprof.engine.frontends.onnx.values import SCHEMA_NAMES, Known, Unsupported, Value, code_of
from kprof.engine.graph.node import composite
from kprof.engine.library.indexed import index_rules
from kprof.engine.runtime import context
from kprof.engine.tensor.tensor import Tensor


class Scope:
    """A region in one run. All the nodes with its path share it, however the file orders them."""

    def __init__(self, site: Site, path: tuple[str, ...] = ()) -> None:
        self.site, self._path = site, path
        self._inner: dict[str, Scope] = {}

    def of(self, node_name: str) -> "Scope":
        """`/encoder/layer.1/MatMul` lies in `encoder/layer.1`. A name that is no path is a region itself."""
        path = tuple(filter(None, node_name.split("/")[:-1] if "/" in node_name else [node_name]))
        if path[: len(self._path)] == self._path:  # exporters give the nodes of a subgraph their whole paths
            path = path[len(self._path) :]
        scope = self
        for part in path:
            if part not in scope._inner:
                site = Site(scope.site.line, Region.inside(scope.site.region, part))
                scope._inner[part] = Scope(site, (*scope._path, part))
            scope = scope._inner[part]
        return scope


def build(graph: Graph, values: dict[str, Value], around: Scope) -> list[Value]:
    """A graph's outputs. `values` has its inputs, and is used up."""
    context.current().recorder.serves("onnx")
    for name, constant in graph.constants.items():
        values.setdefault(name, constant)
    for step in graph.steps:
        scope = around.of(step.node.name)
        with placed(scope.site._replace(op=str(step))), _blamed(step):
            values.update(zip(step.node.output, _results(step, values, scope), strict=False))
        for name in ("", *step.last_uses):
            values.pop(name, None)
    return [values[name] if name else None for name in graph.outputs]


def _results(step: Step, values: Mapping[str, Value], scope: Scope) -> list[Value]:
    inputs = [values[name] if name else None for name in step.node.input]
    if step.op is None:
        assert step.body is not None
        return _called(step.body, inputs, scope)
    _check_types(step, inputs)
    attributes = {
        name: _body(value, values, scope) if isinstance(value, Graph) else value
        for name, value in step.attributes.items()
    }
    results = _applied(step, step.op, inputs, attributes, scope)
    if any(step.node.output[len(results) :]):
        raise ValueError(f"it has {len(step.node.output)} outputs, and gives {len(results)}")
    return [
        Known.of(result, name) if isinstance(result, np.ndarray | np.generic) else result
        for result, name in zip(results, step.node.output, strict=False)
    ]


def _applied(step: Step, op: Op, inputs: list[Value], attributes: dict[str, Any], scope: Scope) -> list[Any]:
    outputs = step.node.output
    wanted = max((at + 1 for at, name in enumerate(outputs) if name), default=0)
    operands = op.operands(inputs)
    named = composite(op.label) if op.label else contextlib.nullcontext()
    with named, index_rules(step.node.name or step.node.op_type, negative=True), np.errstate(all="ignore"):
        results = op.call(
            operands, attributes, version=step.schema.since_version, outputs=wanted, declared=len(outputs)
        )
        if results is NotImplemented:
            return _called(Reader().definition(step, [_type(value) for value in inputs]), inputs, scope)
    return results if isinstance(results, list) else [results]


def _called(function: Graph, inputs: Sequence[Value], scope: Scope) -> list[Value]:
    return build(function, dict.fromkeys(function.inputs) | dict(zip(function.inputs, inputs, strict=False)), scope)


def _body(graph: Graph, around: Mapping[str, Value], scope: Scope) -> Body:
    def run(*inputs: Value) -> list[Value]:
        if len(inputs) != len(graph.inputs):
            raise ValueError(f"its subgraph takes {len(graph.inputs)} inputs, and is given {len(inputs)}")
        captured = {name: around[name] for name in graph.captured}
        return build(graph, captured | dict(zip(graph.inputs, inputs, strict=True)), scope)

    return Body(run, graph.declared_outputs)


@contextlib.contextmanager
def _blamed(step: Step) -> Iterator[None]:
    try:
        yield
    except NotImplementedError as error:
        raise Unsupported(f"{step}: {error}") from None
    except NoValuesError:
        raise ModelError(f"{step} depends on values, which this run does not compute") from None
    except (ModelError, ValueError, TypeError, IndexError, ArithmeticError) as error:
        if isinstance(error, KprofError) and not isinstance(error, ModelError):
            raise  # a fault of an earlier node's kernel, which this one waited for
        raise ModelError(f"{step}: {error}") from error


def _check_types(step: Step, inputs: Sequence[Value]) -> None:
    """Tensors promote as NumPy does, so without this an invalid model would get an answer."""
    formals = step.schema.inputs
    seen: dict[str, object] = {}
    for at, value in enumerate(inputs):
        formal = formals[min(at, len(formals) - 1)]
        if isinstance(value, tuple) and not any("seq(" in name for name in formal.types):
            raise TypeError(f"its input {formal.name} cannot be a sequence")
        if isinstance(value, Tensor | Known):
            allowed = formal.types
            name = f"tensor({SCHEMA_NAMES[value.dtype]})"
            if name not in allowed and f"optional({name})" not in allowed:
                raise TypeError(f"its input {formal.name} cannot be a tensor of {value.dtype}")
            is_shared = formal.is_homogeneous and "(" not in formal.type_str
            if is_shared and (first := seen.setdefault(formal.type_str, value.dtype)) is not value.dtype:
                raise TypeError(f"its inputs must have one type, and have {first} and {value.dtype}")


def _type(value: Value) -> Any:
    if isinstance(value, tuple):
        return onnx.helper.make_sequence_type_proto(_type(value[0] if value else None))
    return onnx.TypeProto() if value is None else onnx.helper.make_tensor_type_proto(code_of(value.dtype), value.shape)
