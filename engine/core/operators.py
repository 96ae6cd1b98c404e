"""Python's operators, for any class whose instances can apply an elementwise op."""

from collections.abc import Callable
from typing import Any, Self, TypeVar

T = TypeVar("T", bound="Operators")


def unary(op: str) -> Callable[[T], T]:
    def method(self: T) -> T:
        return self._apply(op, self)

    method.__doc__ = f"Elementwise {op}."
    return method


def binary(op: str) -> Callable[[T, Any], T]:
    def method(self: T, other: Any) -> T:
        return self._apply(op, self, other)

    method.__doc__ = f"Elementwise {op}, with broadcasting."
    return method


def _reflected(op: str) -> Callable[[T, Any], T]:
    def method(self: T, other: Any) -> T:
        return self._apply(op, other, self)

    return method


class Operators:
    """Maps each operator to `_apply` with the name of an op from `ops.ELEMENTWISE`."""

    __slots__ = ()
    __array_ufunc__ = None  # `array + self` must come here, not loop over self in NumPy

    def _apply(self, op: str, *operands: Any) -> Self:
        raise NotImplementedError

    __neg__, __abs__, __invert__ = unary("neg"), unary("abs"), unary("not")
    __add__, __radd__ = binary("add"), _reflected("add")
    __sub__, __rsub__ = binary("sub"), _reflected("sub")
    __mul__, __rmul__ = binary("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = binary("div"), _reflected("div")
    __floordiv__, __rfloordiv__ = binary("floordiv"), _reflected("floordiv")
    __mod__, __rmod__ = binary("mod"), _reflected("mod")
    __pow__, __rpow__ = binary("pow"), _reflected("pow")
    __and__, __rand__ = binary("and"), _reflected("and")
    __or__, __ror__ = binary("or"), _reflected("or")
    __xor__, __rxor__ = binary("xor"), _reflected("xor")
    __lshift__, __rlshift__ = binary("shl"), _reflected("shl")
    __rshift__, __rrshift__ = binary("shr"), _reflected("shr")
    __lt__, __le__, __gt__, __ge__ = binary("lt"), binary("le"), binary("gt"), binary("ge")
    __eq__ = binary("eq")  # type: ignore[assignment]
    __ne__ = binary("ne")  # type: ignore[assignment]
    __hash__ = object.__hash__
