"""`np.exp(tensor)` and `np.concatenate(tensors)` stay lazy. What kprof lacks is given the tensor's values."""

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from kprof.engine.core.ops import ELEMENTWISE
from kprof.engine.runtime import context
from kprof.engine.tensor.base import TensorBase

_UFUNCS = {op.compute: name for name, op in ELEMENTWISE.items() if isinstance(op.compute, np.ufunc)}
_METHODS = {
    *("sum", "prod", "max", "min", "any", "all", "mean", "var", "std", "argmax", "argmin", "clip", "copy"),
    *("reshape", "ravel", "transpose", "swapaxes", "squeeze", "expand_dims", "broadcast_to", "split"),
    *("take", "take_along_axis", "astype"),
}
_ATTRIBUTES = {np.shape: "shape", np.ndim: "ndim"}
_WRITERS = (np.copyto, np.put, np.place, np.putmask, np.put_along_axis, np.fill_diagonal)


def apply_ufunc(tensor: Any, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
    kind = type(tensor)
    if method == "__call__" and not options:
        if ufunc in _UFUNCS:
            return kind._apply(_UFUNCS[ufunc], *inputs)
        if ufunc is np.matmul:
            return (inputs[0] if isinstance(inputs[0], kind) else kind(inputs[0])) @ inputs[1]
    written = inputs[:1] if method == "at" else ()
    return _on_host(getattr(ufunc, method), ufunc.__name__, inputs, options, written)


def apply_function(
    tensor: Any, function: Callable[..., Any], _: object, args: tuple[Any, ...], options: dict[str, Any]
) -> Any:
    kind, name = type(tensor), function.__name__
    if function is getattr(np, name, None) and not {"out", "dtype", "where", "order", "mode"} & options.keys():
        if function in _ATTRIBUTES:
            return getattr(tensor, _ATTRIBUTES[function])
        if name in ("concatenate", "stack"):
            return getattr(kind, name)(*args, **options)
        if name == "where" and len(args) == 3:
            return kind._apply("where", *args)
        if name == "dot" and len(args) == 2 and all(np.ndim(operand) in (1, 2) for operand in args):
            return apply_ufunc(tensor, np.matmul, "__call__", *args)
        if name in _METHODS and args and args[0] is tensor and _accepts(getattr(tensor, name), args[1:], options):
            return getattr(tensor, name)(*args[1:], **options)
    return _on_host(function, name, args, options, args[:1] if function in _WRITERS else ())


def _accepts(method: Callable[..., Any], args: tuple[Any, ...], options: dict[str, Any]) -> bool:
    try:
        inspect.signature(method).bind(*args, **options)
    except TypeError:
        return False
    return True


def _on_host(
    function: Callable[..., Any], name: str, args: tuple[Any, ...], options: dict[str, Any], written: tuple[Any, ...]
) -> Any:
    out = options.get("out")
    if any(isinstance(target, TensorBase) for target in (*written, *(out if isinstance(out, tuple) else (out,)))):
        raise TypeError(f"NumPy's {name} cannot write into a tensor; assign to tensor[...] instead")
    result = function(*_downloaded(args), **{key: _downloaded(value) for key, value in options.items()})
    if isinstance(result, np.ndarray | np.generic | tuple) and name != "isclose":  # a check is no part of a model
        context.current().note_fallback(f"numpy.{name}")
    return result


def _downloaded(value: Any) -> Any:
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_downloaded, value))
    return value.numpy() if isinstance(value, TensorBase) else value
