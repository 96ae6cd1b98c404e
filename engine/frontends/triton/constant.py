"""`tl.constexpr`. Inside a kernel a constexpr is a plain Python value, so this class only serves outside."""

import operator
from collections.abc import Callable
from typing import Any

from kprof.engine.frontends.triton.running import running


class constexpr:
    value: Any

    def __new__(cls, value: Any) -> Any:
        if running().is_kernel:
            return plain(value)
        made = super().__new__(cls)
        made.value = plain(value)
        return made

    def __repr__(self) -> str:
        return f"constexpr[{self.value}]"

    def __hash__(self) -> int:
        return hash(self.value)

    def __bool__(self) -> bool:
        return bool(self.value)

    def __index__(self) -> int:
        return operator.index(self.value)

    def __float__(self) -> float:
        return float(self.value)

    def __neg__(self) -> Any:
        return constexpr(-self.value)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.value(*args, **kwargs)


def plain(value: Any) -> Any:
    return value.value if isinstance(value, constexpr) else value


def _operator(function: Callable[[Any, Any], Any], reflected: bool) -> Callable[[constexpr, Any], Any]:
    def method(self: constexpr, other: Any) -> Any:
        return constexpr(function(plain(other), self.value) if reflected else function(self.value, plain(other)))

    return method


for _name in "add sub mul truediv floordiv mod pow and or xor lshift rshift lt le gt ge eq ne".split():  # noqa: SIM905
    setattr(constexpr, f"__{_name}__", _operator(getattr(operator, f"__{_name}__"), False))
    setattr(constexpr, f"__r{_name}__", _operator(getattr(operator, f"__{_name}__"), True))
