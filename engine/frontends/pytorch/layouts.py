"""The shapes, strides and dtypes of an op's results, from PyTorch's meta kernels."""

from collections.abc import Hashable
from typing import Any, NamedTuple

import torch

from kprof.engine.frontends.pytorch.mirror import META
from kprof.engine.frontends.pytorch.ops.table import aten

_REMEMBERED = 8192  # a meta kernel is mostly Python, and takes ten times as long as the rest of an op


class Layout(NamedTuple):
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    dtype: Any


_known: dict[Hashable, Any] = {}


def layouts(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any], pointwise: bool) -> Any:
    """The op's results with a `Layout` for each tensor. It raises what the meta kernel raises."""
    key = (op, torch.get_default_dtype(), _key(args, pointwise), *((k, _key(v, pointwise)) for k, v in kwargs.items()))
    found = _known.get(key)
    if found is None:
        named = {name: _on_meta(value) for name, value in kwargs.items() if name != "pin_memory"}
        if any(argument.name == "device" and argument.kwarg_only for argument in op._schema.arguments):
            named["device"] = META
        result = op(*_on_meta(args), **named)
        found = _described(_channels_as_given(result, *args[:2]) if op is aten.convolution.default else result)
        if len(_known) >= _REMEMBERED:
            _known.clear()
        _known[key] = found
    return found


def layout_of(tensor: Any) -> Layout:
    return Layout(tuple(tensor.shape), tensor.stride(), tensor.dtype)


def _key(value: Any, pointwise: bool) -> Any:
    kind = type(value)
    if kind is int or value is None:
        return value
    if kind is float:  # an optimizer's differ on every step, and a pointwise op's shape cannot depend on them
        return float if pointwise else (float, value)
    if kind is list or kind is tuple:
        return tuple([_key(item, pointwise) for item in value])
    if isinstance(value, torch.Tensor):
        return value.dtype, value.shape, value.stride()
    return kind, value


def _on_meta(value: Any) -> Any:
    if isinstance(value, torch.Tensor):
        return torch.empty_strided(value.shape, value.stride(), dtype=value.dtype, device=META)
    return type(value)(map(_on_meta, value)) if type(value) in (list, tuple) else value


def _channels_as_given(result: Any, *operands: Any) -> Any:
    """A convolution keeps `channels_last` on real devices, and not on the meta device."""
    formats = {torch._prims_common.suggest_memory_format(each) for each in operands} - {torch.contiguous_format}
    return torch.empty_like(result, memory_format=formats.pop()) if formats else result


def _described(result: Any) -> Any:
    if isinstance(result, torch.Tensor):
        return layout_of(result)
    if isinstance(result, list | tuple):
        return list(map(_described, result))
    return result
