"""The table from ATen ops to functions on tensors.

An entry is called as `function(out, *args, **kwargs)`, with the op's own arguments. PyTorch's tensors, also in
lists, arrive as `Tensor`s with their strides, and its dtypes as `DType`s. `out` is what PyTorch's meta kernel says
of the result: a `Spec`, or a tuple of them with `None` for a result that is absent. The function returns the same
structure of `Tensor`s. The caller casts each to its dtype, broadcasts it to its shape and lays it out, so an entry
may return a view of an argument.

Only an op's functional form needs an entry. Views, and the in-place, `out=` and `_foreach_` forms, are derived.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import torch

from kprof.engine.core.dtypes import DType, as_dtype

aten = torch.ops.aten
Entry = TypeVar("Entry", bound=Callable[..., Any])

DTYPES: dict[Any, DType] = {
    getattr(torch, name): as_dtype(name)
    for name in (
        *("bool", "float16", "bfloat16", "float32", "float64"),
        *(f"{kind}{bits}" for kind in ("int", "uint") for bits in (8, 16, 32, 64)),
    )
}
TABLE: dict[Any, Callable[..., Any]] = {}
#: Ops that PyTorch itself writes in terms of others. Each function takes and gives PyTorch's tensors.
DECOMPOSITIONS: dict[Any, Callable[..., Any]] = {}


class Spec(NamedTuple):
    shape: tuple[int, ...]
    dtype: DType


class Declined(Exception):
    """An entry leaves this call to PyTorch on the host, which computes it, or refuses it with its own error."""


def entry(*ops: Any) -> Callable[[Entry], Entry]:
    """Put a function in the table, for overloads such as `aten.add.Tensor`."""

    def register(function: Entry) -> Entry:
        TABLE.update(dict.fromkeys(ops, function))
        return function

    return register
