"""Memory as a host function sees it: arguments, views of them, scratch storage and raw pointers."""

import operator
from dataclasses import dataclass, replace
from typing import Any, NoReturn

from kprof.engine.core.dtypes import I64, DType
from kprof.engine.host.ir import Op, mistake
from kprof.engine.host.numbers import number_type
from kprof.engine.host.tracer import Scalar, Value, current

MAX_STORAGE_BYTES = 1 << 30


@dataclass(frozen=True, eq=False)
class View:
    """Elements of one type, from the address `base + offset_bytes`. Index it to load and store, and slice it."""

    dtype: DType
    base: Value
    length: Value | int | None  # None for a raw pointer, which is not checked
    label: str
    argument: int | None = None  # the position of the argument that it lies in
    offset_bytes: int = 0

    @property
    def address(self) -> Value:
        """The address of its first element, as an i64."""
        current().escaped.add(self.argument)
        return self.start()

    @property
    def size(self) -> Value:
        """How many elements it has."""
        if self.length is None:
            raise mistake("a raw pointer has no size; give host.pointer a length")
        return current().cast(self.length, I64)

    def view(self, dtype: Any) -> "View":
        """The same bytes as another type. Those left over at the end are out of its bounds."""
        dtype = number_type(dtype)
        length = None if self.length is None else self.length * self.dtype.itemsize // dtype.itemsize
        return replace(self, dtype=dtype, length=length)

    def start(self) -> Value:
        """Its address, for a use whose reads and writes the caller accounts for."""
        return self.base + self.offset_bytes if self.offset_bytes else self.base

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, slice):
            return self._slice(index)
        tracer = current()
        tracer.loaded.add(self.argument)
        return tracer.emit("load", number_type(self.dtype), self.base, self._checked(index), data=self.offset_bytes)

    def __setitem__(self, index: Any, operand: Any) -> None:
        tracer = current()
        tracer.stored.add(self.argument)
        value = tracer.assign(operand, number_type(self.dtype), f"what is stored in {self.label}")
        tracer.emit("store", self.dtype, self.base, self._checked(index), value, data=self.offset_bytes)

    def __iter__(self) -> NoReturn:
        raise mistake(f"{self.label} is only known when the function runs; use `for i in host.loop(view.size)`")

    __len__ = __iter__

    def _checked(self, index: Any) -> Value:
        value = current().assign(index, I64, "an index")
        if not (isinstance(index, int) and isinstance(self.length, int) and 0 <= index < self.length):
            self._check("index", value)
        return value

    def _slice(self, span: slice) -> "View":
        if span.step is not None:
            raise mistake("a view in a host function is contiguous, so its slice has no step")
        start, stop = (_bound(end, "a slice's bound") for end in (span.start, span.stop))
        start, stop = 0 if start is None else start, self.length if stop is None else stop
        if stop is not None:
            self._check("slice", *(current().cast(end, I64) for end in (start, stop)))
        # The length is a value even when it is constant, so that the view cannot outlive the block that checked it.
        length = None if stop is None else current().cast(stop - start, I64)
        part = replace(self, length=length, label=f"a view of {self.label.removeprefix('a view of ')}")
        if isinstance(start, int) and abs(start) < 1 << 48:  # a constant offset lets link patch in its address
            return replace(part, offset_bytes=self.offset_bytes + start * self.dtype.itemsize)
        return replace(part, base=self.base + current().cast(start, I64) * self.dtype.itemsize)

    def _check(self, kind: str, *bounds: Value) -> None:
        if self.length is not None:
            tracer = current()
            tracer.effect(Op(kind, args=tracer.positions(*bounds, self.size)), self.label)


def scratch(dtype: Any, length: int = 1) -> View:
    """Storage of the function's own. It is zeroed whenever this line runs, and lasts until the function returns."""
    tracer, dtype = current(), number_type(dtype)
    length = whole_number(length, "the length of scratch storage", 1, MAX_STORAGE_BYTES // dtype.itemsize)
    size_bytes = length * dtype.itemsize
    base = tracer.emit("scratch", I64, data=(tracer.reserve(size_bytes), size_bytes))
    return View(dtype, base, length, "scratch storage")


def pointer(address: Any, dtype: Any, length: Any = None) -> View:
    """The elements at an integer address. Accesses are checked against `length` alone, and with none not at all."""
    base = current().assign(address, I64, "an address")
    return View(number_type(dtype), base, _bound(length, "a pointer's length"), "a pointer's memory")


def whole_number(number: Any, what: str, low: int, high: int) -> int:
    """An integer that must be known while tracing."""
    if not isinstance(number, Scalar) and hasattr(number, "__index__") and low <= operator.index(number) <= high:
        return operator.index(number)
    raise mistake(f"{what} must be a constant from {low} to {high}, not {number!r}")


def _bound(number: Any, what: str) -> Value | int | None:
    return number if number is None or isinstance(number, int) else current().assign(number, I64, what)
