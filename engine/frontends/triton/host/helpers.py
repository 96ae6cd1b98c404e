"""The small functions at the top of `triton`."""

import functools
import operator
from collections.abc import Callable
from typing import Any

from kprof.engine.frontends.triton import types
from kprof.engine.frontends.triton.arguments import Reinterpreted, is_tensor
from kprof.engine.frontends.triton.constant import plain
from kprof.engine.frontends.triton.running import refusal
from kprof.engine.frontends.triton.values import tensor


def cdiv(x: Any, y: Any) -> Any:
    return (plain(x) + plain(y) - 1) // plain(y)


def next_power_of_2(n: Any) -> int:
    return 1 << (operator.index(n) - 1).bit_length() if n > 0 else 0


def constexpr_function(function: Callable[..., Any]) -> Callable[..., Any]:
    """Plain Python, which a kernel may call with constexprs."""

    @functools.wraps(function)
    def called(*args: Any, **kwargs: Any) -> Any:
        if any(isinstance(each, tensor) for each in (*args, *kwargs.values())):
            raise refusal(f"{function.__name__} is a constexpr function, and was given a run-time value")
        return function(*map(plain, args), **{name: plain(value) for name, value in kwargs.items()})

    return called


def reinterpret(value: Any, dtype: Any) -> Any:
    if not is_tensor(value):
        raise TypeError(f"reinterpret takes a tensor, not a {type(value).__name__}")
    kind = dtype if isinstance(dtype, types.dtype) else types.BY_NUMPY_NAME.get(str(dtype).removeprefix("torch."))
    if kind is None:
        raise TypeError(f"reinterpret takes a type such as tl.int8, not {dtype!r}")
    return Reinterpreted(value.base if isinstance(value, Reinterpreted) else value, kind)


def set_allocator(allocator: Callable[..., Any]) -> None:
    """A descriptor takes none of the device's memory here, so the allocator is never called."""
