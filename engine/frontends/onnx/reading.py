"""Reading an ONNX graph into steps. All that is invalid or unsupported is found here, before anything runs."""

import contextlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import onnx

from kprof.engine.frontends.model import ModelError
from kprof.engine.frontends.onnx import weights
from kprof.engine.frontends.onnx.idioms import recognised
from kprof.engine.frontends.onnx.ops import OPS
from kprof.engine.frontends.onnx.ops.table import snake_case
from kprof.engine.frontends.onnx.steps import NEWEST_OPSET, Graph, Step, checked_schema, describe
from kprof.engine.frontends.onnx.values import Known, Unsupported, dtype_of

_DTYPE_ATTRIBUTES = ("to", "dtype", "output_dtype", "output_datatype", "output_type")


@dataclass(frozen=True)
class _Context:
    opsets: Mapping[str, int]
    arguments: Mapping[str, Any]  # the attributes of the function that is being read
    callers: tuple[Any, ...] = ()


class Reader:
    """Reads the graphs of one model, and gathers what they use that is not supported."""

    def __init__(self, functions: Sequence[Any] = (), path: Path | None = None) -> None:
        self._functions = {(each.domain, each.name, each.overload): each for each in functions}
        self._path = path
        self._lacking: Counter[str] = Counter()

    def model(self, model: Any) -> Graph:
        if not model.HasField("graph"):
            raise ModelError("it holds no graph")
        if not model.opset_import:
            raise ModelError("it imports no opset")
        if not model.graph.output:
            raise ModelError("its graph has no outputs")
        return self._supported(self._graph(model.graph, _Context(_opsets(model), {}), ()))

    def definition(self, step: Step, types: Sequence[Any]) -> Graph:
        """The function by which ONNX defines a step's op, for inputs of these types."""
        schema, node = step.schema, step.node
        versions = schema.context_dependent_function_opset_versions or schema.function_opset_versions
        version = max((each for each in versions if each <= step.opset), default=min(versions))
        if schema.has_context_dependent_function:
            given = [each.SerializeToString() for each in types]
            data = schema.get_context_dependent_function_with_opset_version(version, node.SerializeToString(), given)
        else:
            data = schema.get_function_with_opset_version(version)
        if not data:
            raise Unsupported("ONNX defines no function for these inputs and attributes")
        function = onnx.FunctionProto.FromString(data)
        opsets = {"": NEWEST_OPSET if schema.domain else version}
        defaults = {name: each.default_value for name, each in schema.attributes.items() if each.default_value.type}
        return self._supported(self._function(function, node, defaults, _Context(opsets, {})))

    def _supported(self, graph: Graph) -> Graph:
        if self._lacking:
            listed = (
                what if count == 1 else f"{what} ({count} times)" for what, count in sorted(self._lacking.items())
            )
            raise Unsupported(f"not supported: {', '.join(listed)}")
        return graph

    @contextlib.contextmanager
    def _noting(self, where: str = "") -> Iterator[None]:
        try:
            yield
        except Unsupported as lack:
            self._lacking[f"{lack}{where}"] += 1

    def _graph(self, graph: Any, context: _Context, outer: Collection[str]) -> Graph:
        users = {name: f" in {node.op_type}" for node in reversed(graph.node) for name in (*node.input, *node.output)}
        for info in (*graph.input, *graph.output):
            with self._noting(users.get(info.name, "")):
                _check_type(info.type)
        constants: dict[str, Any] = {}
        tensors = [(weights.stored, each, each.name) for each in graph.initializer]
        for read, proto, name in tensors + [
            (weights.sparse, each, each.values.name) for each in graph.sparse_initializer
        ]:
            constants[name] = None
            with self._noting(users.get(name, "")):
                constants[name] = read(proto, name, self._path)
        inputs, outputs = ([info.name for info in infos] for infos in (graph.input, graph.output))
        made = self._steps(graph.node, inputs, outputs, constants, context, outer)
        return replace(made, declared_outputs=tuple(info.type for info in graph.output))

    def _function(self, function: Any, call: Any, defaults: Mapping[str, Any], context: _Context) -> Graph:
        key = function.domain, function.name, function.overload
        if key in context.callers:
            raise ModelError(f"the function {function.name} calls itself")
        arguments = {**defaults, **{each.name: each for each in (*function.attribute_proto, *call.attribute)}}
        inner = _Context({**context.opsets, **_opsets(function)}, arguments, (*context.callers, key))
        outputs = [name if used else "" for name, used in zip(function.output, call.output, strict=False)]
        return self._steps(function.node, function.input, outputs, {}, inner, ())

    def _steps(
        self,
        nodes: Sequence[Any],
        inputs: Sequence[str],
        outputs: Sequence[str],
        constants: Mapping[str, Known],
        context: _Context,
        outer: Collection[str],
    ) -> Graph:
        own, steps = {*inputs, *constants}, []
        visible = {"", *outer, *own}
        for node in nodes:
            steps.append(self._step(_with_arguments(node, context.arguments), context, visible))
            for name in node.input:
                if name not in visible:
                    raise ModelError(f"{describe(node)} reads {name!r}, which nothing before it defines")
            for name in filter(None, node.output):
                if name in own:
                    raise ModelError(f"{describe(node)} defines {name!r} a second time")
                own.add(name)
                visible.add(name)
        if missing := [name for name in outputs if name not in visible]:
            raise ModelError(f"nothing defines the output {missing[0]!r}")
        steps = recognised(steps)
        # A tensor that is still held gets memory of its own, so each is dropped after the last step that reads it.
        used = dict.fromkeys(outputs)
        for at, step in reversed(list(enumerate(steps))):
            last = dict.fromkeys(name for name in (*step.reads, *step.node.output) if name not in used)
            steps[at] = replace(step, last_uses=tuple(last))
            used |= last
        captured = tuple(name for name in used if name and name not in own)
        return Graph(tuple(inputs), tuple(outputs), constants, tuple(steps), captured)

    def _step(self, node: Any, context: _Context, visible: Collection[str]) -> Step:
        domain = _domain(node.domain)
        function = self._functions.get((node.domain, node.op_type, node.overload))
        if function is not None:
            if len(node.input) > len(function.input) or len(node.output) > len(function.output):
                raise ModelError(f"{describe(node)} has more inputs or outputs than its function")
            return Step(node, 0, {}, tuple(node.input), body=self._function(function, node, {}, context))
        name = f"{domain}.{node.op_type}" if domain else node.op_type
        attributes = {}
        for attribute in node.attribute:
            with self._noting(f" in {name}"):
                attributes[snake_case(attribute.name)] = self._attribute(attribute, node, context, visible)
        captured = (name for each in attributes.values() if isinstance(each, Graph) for name in each.captured)
        step = Step(node, context.opsets.get(domain, 0), attributes, (*node.input, *captured))
        with self._noting():
            if name not in OPS:
                raise Unsupported(name)
            if domain not in context.opsets:
                raise ModelError(f"{step} is of the domain {domain or 'ai.onnx'}, for which no opset is imported")
            return replace(step, op=OPS[name], schema=checked_schema(step, OPS[name], domain))
        return step

    def _attribute(self, attribute: Any, node: Any, context: _Context, visible: Collection[str]) -> Any:
        kinds, name = onnx.AttributeProto, node.output[0] if node.output else attribute.name
        if attribute.type == kinds.GRAPH:
            return self._graph(attribute.g, context, visible)
        if attribute.type == kinds.TENSOR:
            return weights.stored(attribute.t, name, self._path)
        if attribute.type == kinds.SPARSE_TENSOR:
            return weights.sparse(attribute.sparse_tensor, name, self._path)
        if attribute.type == kinds.STRING:
            return attribute.s.decode(errors="replace")
        if attribute.type == kinds.STRINGS:
            return [each.decode(errors="replace") for each in attribute.strings]
        if attribute.type == kinds.INT and attribute.name in _DTYPE_ATTRIBUTES and not _domain(node.domain):
            return dtype_of(attribute.i) if attribute.i else None
        return onnx.helper.get_attribute_value(attribute)


def _check_type(declared: Any) -> None:
    kind = declared.WhichOneof("value")
    if kind in ("sequence_type", "optional_type"):
        _check_type(getattr(declared, kind).elem_type)
    elif kind == "tensor_type" and declared.tensor_type.elem_type:
        dtype_of(declared.tensor_type.elem_type)
    elif kind not in (None, "tensor_type"):
        raise Unsupported(f"values of {kind.replace('_', ' ')}")


def _with_arguments(node: Any, arguments: Mapping[str, Any]) -> Any:
    """A node of a function, with the caller's attributes in place of its references to them."""
    if not any(attribute.ref_attr_name for attribute in node.attribute):
        return node
    made = onnx.NodeProto()
    made.CopyFrom(node)
    made.ClearField("attribute")
    for attribute in node.attribute:
        if (given := arguments.get(attribute.ref_attr_name) if attribute.ref_attr_name else attribute) is not None:
            made.attribute.append(given)
            made.attribute[-1].name = attribute.name
    return made


def _opsets(owner: Any) -> dict[str, int]:
    return {_domain(each.domain): each.version for each in owner.opset_import}


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name
