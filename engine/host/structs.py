"""C structs, laid out field by field."""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from kprof.engine.core.dtypes import I64, U8, DType
from kprof.engine.host.ir import Field, mistake
from kprof.engine.host.numbers import number_type
from kprof.engine.host.tracer import Scalar, Value, current
from kprof.engine.host.views import MAX_STORAGE_BYTES, View, whole_number

POINTER = "ptr"


@dataclass(frozen=True, eq=False)
class Struct:
    """One struct in a host function's storage. Index it by a field's name to load and store."""

    fields: tuple[Field, ...]
    bytes: View

    @property
    def address(self) -> Value:
        return self.bytes.address

    def address_of(self, name: str) -> Value:
        return self._view(_find(self.fields, name)).address

    def __getitem__(self, name: str) -> Any:
        return self._view(_find(self.fields, name))[0]

    def __setitem__(self, name: str, operand: Any) -> None:
        field = _find(self.fields, name)
        self._view(field)[0] = c_value(operand, field.dtype, field.is_pointer, f"the field {name!r}")

    def _view(self, field: Field) -> View:
        return replace(self.bytes, dtype=field.dtype, length=1, offset_bytes=field.offset_bytes)


@dataclass(frozen=True)
class Layout:
    """A struct's type. Calling it in a host function makes one, with zeros wherever no value is given."""

    size_bytes: int
    fields: tuple[Field, ...]

    def __call__(self, /, **operands: Any) -> Struct:
        tracer = current()
        base = tracer.emit("struct", I64, data=(tracer.reserve(2 * self.size_bytes), self.size_bytes))
        made = Struct(self.fields, View(U8, base, self.size_bytes, "a struct"))
        for name, operand in operands.items():
            field = _find(self.fields, name)
            known = _known_at_link(operand, field)
            if known is None:
                made[name] = operand
            else:
                tracer.emit("patch", field.dtype, base, known[0], data=(field.offset_bytes, known[1]))
        return made


def struct(size_bytes: int, /, **fields: tuple[int, Any]) -> Layout:
    """A struct's type. Each field is `name=(offset, type)`, where a type is a dtype or `"ptr"`."""
    size_bytes = whole_number(size_bytes, "a struct's size", 1, MAX_STORAGE_BYTES)
    found = sorted((_field(name, spec, size_bytes) for name, spec in fields.items()), key=lambda f: f.offset_bytes)
    for before, after in itertools.pairwise(found):
        if before.offset_bytes + before.dtype.itemsize > after.offset_bytes:
            raise mistake(f"the fields {_describe(before)} and {_describe(after)} overlap")
    return Layout(size_bytes, tuple(found))


def c_type(spec: Any) -> tuple[DType, bool]:
    """The dtype of a field or of a C function's parameter, and whether it is a pointer."""
    if isinstance(spec, str) and spec == POINTER:
        return I64, True
    dtype = number_type(spec)
    if spec is int or spec is float or (isinstance(spec, str) and spec not in (dtype.name, dtype.numpy_name)):
        raise mistake(f"{spec!r} may not be as wide in C as in NumPy; name its bits, as in 'i32' or 'f32'")
    return dtype, False


def c_value(operand: Any, dtype: DType, is_pointer: bool, what: str) -> Value:
    """An operand for such a place. A pointer takes a view, a struct, an address, or None for null."""
    if is_pointer and isinstance(operand, View | Struct):
        return operand.address
    if is_pointer and isinstance(operand, bytes | str | np.ndarray):
        raise mistake(
            f"{what} is a Python {type(operand).__name__}; pass an array or bytes to the function, as an argument"
        )
    return current().assign(0 if is_pointer and operand is None else operand, dtype, what)


def _known_at_link(operand: Any, field: Field) -> tuple[Value, int] | None:
    """A constant or an address that link can write into the field, and the offset to add to it."""
    tracer = current()
    memory = operand.bytes if isinstance(operand, Struct) else operand
    if field.is_pointer and isinstance(memory, View):
        (position,) = tracer.positions(memory.base)
        if tracer.ops[position].kind not in ("input", "scratch", "struct"):
            return None
        tracer.escaped.add(memory.argument)
        return memory.base, memory.offset_bytes
    if isinstance(operand, Scalar):
        return None
    return c_value(operand, field.dtype, field.is_pointer, f"the field {field.name!r}"), 0


def _field(name: str, spec: Any, size_bytes: int) -> Field:
    if not isinstance(spec, tuple | list) or len(spec) != 2:
        raise mistake(f"the field {name!r} must be (offset, type), such as (8, 'u32'), not {spec!r}")
    field = Field(name, whole_number(spec[0], f"the offset of {name!r}", 0, MAX_STORAGE_BYTES), *c_type(spec[1]))
    if field.offset_bytes + field.dtype.itemsize > size_bytes:
        raise mistake(f"the field {_describe(field)} ends beyond the struct's {size_bytes} bytes")
    return field


def _find(fields: tuple[Field, ...], name: Any) -> Field:
    for field in fields:
        if isinstance(name, str) and field.name == name:
            return field
    raise mistake(f"the struct has no field {name!r}; it has {', '.join(repr(field.name) for field in fields)}")


def _describe(field: Field) -> str:
    return f"{field.name!r} (bytes {field.offset_bytes} to {field.offset_bytes + field.dtype.itemsize - 1})"
