"""A graph as it is run: steps in order, each checked against the schema of its op."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx

from kprof.engine.frontends.model import ModelError
from kprof.engine.frontends.onnx.ops.table import Op, snake_case
from kprof.engine.frontends.onnx.values import Known, Unsupported

NEWEST_OPSET = 29  # the last one whose changes the table of ops follows


@dataclass(frozen=True)
class Step:
    """A node. It runs an op of the table, which has a `schema`, or the `body` of one of the model's functions."""

    node: Any  # its attributes no longer refer to those of a function around it
    opset: int
    attributes: Mapping[str, Any]
    reads: tuple[str, ...]  # its inputs, and what its subgraphs take from around them
    op: Op | None = None
    schema: Any = None
    body: "Graph | None" = None
    last_uses: tuple[str, ...] = ()

    def __str__(self) -> str:
        return describe(self.node)


@dataclass(frozen=True)
class Graph:
    inputs: tuple[str, ...]
    outputs: tuple[str, ...]
    constants: Mapping[str, Known]
    steps: tuple[Step, ...]
    captured: tuple[str, ...]  # the names that it takes from the graphs around it
    declared_outputs: tuple[Any, ...] = ()


def shape_sources(graph: Graph) -> set[str]:
    """The names whose values end up as shapes, axes and the like, through ops that the host can fold."""
    found: set[str] = set()
    for step in reversed(graph.steps):
        if step.op:
            is_needed = not found.isdisjoint(step.node.output)
            for at, name in enumerate(step.node.input):
                if step.op.binds(at) or (is_needed and step.op.folds(at)):
                    found.add(name)
    return found


def checked_schema(step: Step, op: Op, domain: str) -> Any:
    """The op as the step's opset defines it, once the step has been checked against that."""
    node, defs = step.node, onnx.defs
    if not domain and step.opset > defs.onnx_opset_version():
        raise Unsupported(f"opset {step.opset} (the newest is {min(NEWEST_OPSET, defs.onnx_opset_version())})")
    if not 0 < step.opset <= np.iinfo(np.int32).max or not defs.has(node.op_type, step.opset, domain):
        raise ModelError(f"opset {step.opset} has no op {node.op_type}")
    schema = defs.get_schema(node.op_type, step.opset, domain)
    if not op.oldest <= schema.since_version <= (1 if domain else NEWEST_OPSET):
        raise Unsupported(f"{node.op_type} of opset {schema.since_version}")
    for what, names, formal, least, most in (
        ("input", node.input, schema.inputs, schema.min_input, schema.max_input),
        ("output", node.output, schema.outputs, schema.min_output, schema.max_output),
    ):
        if not least <= len(names) <= most:
            bound = f"at least {least}" if len(names) < least else f"at most {most}"
            raise ModelError(f"{step} has {len(names)} {what}s, and takes {bound}")
        for name, parameter in zip(names, formal, strict=False):
            if not name and parameter.option.name == "Single":
                raise ModelError(f"{step} lacks its {what} {parameter.name}")
    given, declared = {each.name: each.type for each in node.attribute}, schema.attributes
    for name, attribute in declared.items():
        if attribute.required and name not in given:
            raise ModelError(f"{step} lacks its attribute {name}")
        if name in given and given[name] != int(attribute.type):
            raise ModelError(f"the attribute {name} of {step} must be of the type {attribute.type.name.lower()}")
    for name in given:
        if name not in declared:
            raise ModelError(f"{step} has the attribute {name}, which that op lacks in opset {step.opset}")
        if not op.takes(snake_case(name)):
            raise Unsupported(f"{node.op_type} with {name}")
    for name, choices in op.choices.items():
        if name in step.attributes and step.attributes[name] not in choices:
            raise Unsupported(f"{node.op_type} with {name}={step.attributes[name]}")
    return schema


def describe(node: Any) -> str:
    if node.name or not node.output:
        return f"the {node.op_type} node {node.name!r}"
    return f"the {node.op_type} node that makes {node.output[0]!r}"
