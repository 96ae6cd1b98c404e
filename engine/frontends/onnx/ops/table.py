"""The table of ops. An op is a function, and its signature says how it is called.

Inputs are given by position and attributes by their names in snake case, so one parameter serves an `axes` that is
an attribute in one opset and an input in the next. A node with an attribute that has no parameter, or with a value
outside a parameter's `Literal`, is refused as the model loads. An input arrives as its annotation says:

| Annotation                      | The op gets                                                                      |
|---------------------------------|----------------------------------------------------------------------------------|
| `Tensor`                        | a tensor                                                                         |
| `Data`                          | NumPy arrays if all its data are small constants, so that it folds; else tensors |
| `Single`                        | as `Data`, but a constant of one element is always an array                      |
| `int`, `float`, `Ints`, `Array` | the values, read from the device if it computes them                             |
| `Any`                           | the `Value` as it is                                                             |

An op may also ask for `version` (the opset that last changed it), `outputs` (how many, up to the last one that is
used) and `declared` (how many the node lists). It returns one result or a list of them, or `NotImplemented` to be
computed by the function that defines it in ONNX.
"""

import inspect
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from kprof.engine.core.dtypes import Array
from kprof.engine.frontends.onnx.values import Known, Value, on_device, on_host
from kprof.engine.tensor.tensor import Tensor

Data = Annotated[Any, "data"]
Single = Annotated[Any, "single"]
Ints = Sequence[int]
Function = TypeVar("Function", bound=Callable[..., Any])

_BOUND: dict[Any, Callable[[Array], Any]] = {
    int: lambda array: int(array.item()),
    float: lambda array: float(array.item()),
    Ints: lambda array: [int(n) for n in array.reshape(-1)],
    Array: lambda array: array,
}


@dataclass(frozen=True)
class Body:
    """A subgraph, which sees the values around its node."""

    run: Callable[..., list[Value]]
    output_types: Sequence[Any]  # as `TypeProto`s


class Op:
    def __init__(self, function: Callable[..., Any], label: str, oldest: int) -> None:
        self.function, self.label, self.oldest = function, label, oldest
        self._parameters = inspect.signature(function).parameters
        every = self._parameters.values()
        self._kinds = [_required(p.annotation) for p in every if p.kind not in (p.KEYWORD_ONLY, p.VAR_KEYWORD)] or [Any]
        self._defaults = [p.default for p in every if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
        self._takes_all = any(p.kind is p.VAR_KEYWORD for p in every)
        self.choices = {
            p.name: typing.get_args(p.annotation) for p in every if typing.get_origin(p.annotation) is Literal
        }

    def takes(self, attribute: str) -> bool:
        return self._takes_all or attribute in self._parameters

    def binds(self, at: int) -> bool:
        """Whether it needs the values of an input as the graph is built."""
        return self._kind(at) in _BOUND

    def folds(self, at: int) -> bool:
        return self._kind(at) in (Data, Single)

    def operands(self, inputs: Sequence[Value]) -> list[Any]:
        data = [value for at, value in enumerate(inputs) if value is not None and self.folds(at)]
        folded = Tensor not in self._kinds and all(isinstance(value, Known) and value.folds for value in data)

        def operand(at: int, value: Value) -> Any:
            kind = self._kind(at)
            if value is None:
                default = self._defaults[at] if at < len(self._defaults) else None
                return None if default is inspect.Parameter.empty else default
            if kind is Any:
                return value
            if kind in _BOUND:
                return _BOUND[kind](on_host(value))
            is_single = kind == Single and isinstance(value, Known) and value.folds and value.size == 1
            return on_host(value) if is_single or (folded and self.folds(at)) else on_device(value)

        return [operand(at, value) for at, value in enumerate(inputs)]

    def call(self, operands: Sequence[Any], attributes: Mapping[str, Any], **facts: int) -> Any:
        return self.function(
            *operands, **attributes, **{name: n for name, n in facts.items() if name in self._parameters}
        )

    def _kind(self, at: int) -> Any:
        return self._kinds[min(at, len(self._kinds) - 1)]


OPS: dict[str, Op] = {}


def op(*names: str, label: str | None = None, oldest: int = 1) -> Callable[[Function], Function]:
    """Enter a function in the table, for the versions of these ops from `oldest` on.

    Its kernels are named after the op, or `label`. With an empty label they keep the names of their own steps.
    """

    def enter(function: Function) -> Function:
        for name in names:
            OPS[name] = Op(function, snake_case(name.rpartition(".")[2]) if label is None else label, oldest)
        return function

    return enter


def snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z])", "_", name).lower()


def _required(annotation: Any) -> Any:
    """`Ints` for `Ints | None`."""
    is_union = typing.get_origin(annotation) in (typing.Union, types.UnionType)
    return typing.get_args(annotation)[0] if is_union else annotation
